"""``chunkwise reasons``: from a file as it was saved to a line for each row."""

import base64
import gzip
import json
import re
import shutil
import tomllib

import joblib
import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
from lightgbm import LGBMClassifier
from support import ROOT, in_a_process
from tabular import LOANS

import chunkwise as cw
from chunkwise.runs.reasons.stored import read_portfolio

WORDED = ROOT / "examples" / "reasons.toml"
ALL = pd.read_csv(LOANS).head(150)
X = ALL.loc[:, "late_payments":"months"].astype({"employment": "category", "security": "category"})
MODEL = LGBMClassifier(n_estimators=4, min_child_samples=5, min_data_per_group=1, verbose=-1)
MODEL.fit(X, ALL.outcome == "default")
RULE = ["--adverse", "1", "--cutoff", "0.25"]


@pytest.fixture
def reasons(command, tmp_path, monkeypatch):
    """Runs on rows.csv, which holds 30 loans in blocks of 16 unless a test rewrites it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("chunkwise.explainers.rows.prepared._MOST_ROWS", 16)
    MODEL.booster_.save_model("model.txt")
    ALL.to_csv("usual.csv", index=False)
    ALL.head(30).to_csv("rows.csv", index=False)

    def ran(*more, file="rows.csv", model="model.txt"):
        fixed = ["--background", "usual.csv", "--groups", WORDED, "--id-column", "loan_id"]
        return command("reasons", file, "--model", model, *fixed, *more)

    return ran


def written(name="out.csv"):
    return pd.read_csv(name, index_col="loan_id")


def test_a_workbook_has_the_models_own_decisions_and_the_librarys_reasons(reasons, tmp_path):
    status, out, _ = reasons(*RULE, "--top", 2, "--by", "branch", "--out", "out.xlsx")
    sheets = pd.read_excel("out.xlsx", sheet_name=None, engine="openpyxl")
    lines, chance = sheets["Reasons"], MODEL.predict_proba(X[:30])[:, 1]
    assert status == 0
    assert f"30 rows: {(chance >= 0.25).sum()} declined" in out
    assert list(lines.loan_id) == list(ALL.loan_id[:30])
    np.testing.assert_allclose(lines.probability, chance)
    assert list(lines.decision == "Declined") == list(chance >= 0.25)
    found = cw.explain_rows(MODEL, X[:30], X, WORDED)
    np.testing.assert_allclose(lines.filter(regex="^value_"), found.values, atol=1e-12)
    second = found.reasons(2).query("rank == 2")
    assert list(lines.reason_2.dropna()) == list(second.wording)
    assert list(lines.reason_2_column.dropna()) == list(second.column)
    assert "reason_3" not in lines
    north = sheets["Importance"].query("segment == 'north'").set_index("group")
    truth = found.importance(ALL.branch[:30]).loc["north"]
    np.testing.assert_allclose(north[list(truth)], truth, atol=1e-9)
    assert not (tmp_path / "out.xlsx.run").exists()


def test_order_format_and_spelling_change_nothing(reasons):
    assert reasons("--out", "out.csv")[0] == 0
    rows = ALL.head(30).iloc[::-1, ::-1]
    rows.to_parquet("rows.parquet")
    rows = rows.assign(security=rows.security.str.upper() + " ")
    rows.to_csv("german.csv", sep=";", decimal=",", na_rep="n/a", index=False)
    for file in ("rows.parquet", "german.csv"):
        assert reasons("--out", "out.parquet", file=file)[0] == 0
        again = pd.read_parquet("out.parquet").set_index("loan_id")[::-1]
        pd.testing.assert_frame_equal(
            again.select_dtypes(float), written()[again.select_dtypes(float).columns]
        )


def test_bad_rows_say_why_and_the_rest_go_on(reasons):
    reasons("--out", "clean.csv")
    rows = ALL.head(30).astype(object)
    rows.loc[1, "income"], rows.loc[9, "debt_ratio"], rows.loc[12, "security"] = "?!", "4%", "boat"
    rows.loc[2, "loan_id"], rows.loc[3, "loan_id"] = "=1+1", "007"
    with open("rows.csv", "w") as file:
        file.write(rows.to_csv(index=False) + "L9" + ",1" * 20 + "\n")
    status, out, _ = reasons("--out", "out.csv")
    lines = written()
    assert status == 3
    assert list(lines.index[lines.status == "failed"]) == ["L0002", "L0010", "L9"]
    assert "Failed: L0002 on line 3. Column 'income' has '?!', which is not a number" in out
    assert "not fitted on 'boat'" in lines.notes["L0013"]
    assert list(lines.index[2:4]) == ["'=1+1", "007"]
    assert lines.score[13:30].equals(written("clean.csv").score[13:])


def test_a_file_of_only_bad_rows_still_says_why(reasons):
    ALL.head(2).assign(income="lots").to_csv("rows.csv", index=False)
    assert reasons(*RULE, "--by", "branch", "--out", "out.csv", "--html", "out.html")[0] == 3
    assert written().notes.str.contains("'income' has 'lots'").all()


def test_the_tables_columns_and_types_are_the_same_whatever_fills_them(reasons, tmp_path):
    worded = tomllib.loads(WORDED.read_text())
    bare = {name: it["columns"] if isinstance(it, dict) else it for name, it in worded.items()}
    (tmp_path / "bare.toml").write_text("".join(f"{k} = {v}\n" for k, v in bare.items()))
    ALL.head(2).assign(income="lots").rename(columns=str.upper).to_csv("bad.csv", index=False)

    def made(*flags, **files):
        reasons(*flags, "--out", "out.parquet", **files)
        table = pyarrow.parquet.read_table("out.parquet")
        (tmp_path / "out.parquet").unlink()
        return table

    usual, unworded = made(*RULE), made(*RULE, "--groups", "bare.toml")
    all_failed, estimated = made(*RULE, file="bad.csv"), made("--sample", 40)
    assert all(it.schema == usual.schema for it in (unworded, all_failed, estimated))
    assert unworded["reason_1"] == unworded["reason_1_group"] == usual["reason_1_group"]
    assert usual["reason_1"] != usual["reason_1_group"]
    assert set(usual["stderr_capacity"].to_pylist()) == {0}
    assert min(estimated["stderr_capacity"].to_pylist()) > 0
    assert estimated["decision"].null_count == 30
    filled = [name for name in all_failed.column_names if not all_failed[name].null_count]
    assert filled == ["loan_id", "status", "notes"]


def test_a_run_that_was_begun_in_smaller_blocks_goes_on_in_them(reasons, monkeypatch, tmp_path):
    reasons("--out", "whole.csv")
    assert reasons("--out", "out.csv", "--max-calls", 5)[0] == 5
    monkeypatch.setattr("chunkwise.explainers.rows.prepared._USUAL_ROWS", 16)
    monkeypatch.setattr("chunkwise.explainers.rows.prepared._MOST_ROWS", 64)
    assert "Resuming after 1. 1 block of up to 16 rows" in reasons("--out", "out.csv")[2]
    assert (tmp_path / "out.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()
    assert "1 block of up to 64 rows" in reasons("--out", "out.csv")[2]


def test_a_stopped_run_resumes_and_refuses_any_change(reasons, tmp_path):
    reasons("--out", "whole.csv")
    status, _, err = reasons("--out", "out.csv", "--max-calls", 5)
    assert (status, "Stopped" in err) == (5, True)
    assert not (tmp_path / "out.csv").exists()
    assert "top was 4, not 3" in reasons("--out", "out.csv", "--top", 3)[2]
    changes = {
        "rows.csv": (lambda: ALL.head(31).to_csv("rows.csv", index=False), "the file was"),
        "usual.csv": (lambda: ALL[1:].to_csv("usual.csv", index=False), "the background was"),
        "model.txt": (lambda: MODEL.booster_.save_model("model.txt", 3), "another model"),
    }
    for name, (change, said) in changes.items():
        shutil.copy(name, "kept")
        change()
        status, _, err = reasons("--out", "out.csv")
        assert (status, said in err) == (1, True)
        shutil.copy("kept", name)
    assert "Resuming after" in reasons("--out", "out.csv")[2]
    assert (tmp_path / "out.csv").read_bytes() == (tmp_path / "whole.csv").read_bytes()


def test_a_model_that_changes_behind_its_name_is_refused(reasons, monkeypatch):
    def model(slope):
        return lambda rows: 1 / (1 + np.exp(1 - slope * rows.debt_ratio))

    flags = "--out", "out.csv", "--drop", "outcome,branch,page_views,applied_online"
    flags += "--groups", WORDED.with_name("loans.toml")
    monkeypatch.setattr(joblib, "lent", model(1), raising=False)
    assert "Stopped" in reasons(*flags, "--max-calls", 700, model="joblib:lent")[2]
    monkeypatch.setattr(joblib, "lent", model(2))
    assert "of the run's blocks differently" in reasons(*flags, model="joblib:lent")[2]


def test_one_applicant(reasons):
    status, out, _ = reasons(*RULE, "--id", "L0004", "--json")
    alone = cw.explain_row(MODEL, X.iloc[[3]], X, WORDED, adverse=1, cutoff=0.25)
    found = cw.Explanation.from_json(out)
    assert status == 0
    np.testing.assert_allclose(found.values, alone.values, atol=1e-12)
    assert found.flip.chunks == alone.flip.chunks


def test_an_applicants_page_has_their_id_and_as_many_reasons_as_were_asked_for(
    reasons, monkeypatch, tmp_path
):
    def points(rows):
        numbers = rows.select_dtypes("number").fillna(0)
        return (numbers == X.iloc[3][numbers.columns].to_numpy()).sum(axis=1) + 0.0

    monkeypatch.setattr(joblib, "lent", points, raising=False)
    (tmp_path / "none.toml").write_text('months = ["months"]')
    flags = ["--drop", "outcome,branch,page_views,applied_online,employment,security"]
    flags += ["--groups", "none.toml", "--adverse", "high", "--cutoff", 3, "--id", "L0004"]
    assert reasons(*flags, "--top", 6, "--html", "one.html", model="joblib:lent")[0] == 0
    page = (tmp_path / "one.html").read_text(encoding="utf-8")
    assert "L0004" in re.search("<title>(.*?)</title>", page)[1]
    assert re.search("<ol.*?</ol>", page, re.DOTALL)[0].count("<li") == 6


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ([], "Give --out"),
        (["--out", "rows.csv"], "would overwrite the input"),
        (["--out", "out.txt"], "does not say its format"),
        (["--out", "out.csv", "--cutoff", "0.2"], "--cutoff needs --adverse"),
        (["--out", "out.csv", "--adverse", "bad"], "one of its labels"),
        (["--id", "L0999"], "has the id 'L0999'"),
    ],
)
def test_refusals_leave_nothing_behind(reasons, tmp_path, flags, said):
    status, _, err = reasons(*flags)
    assert (status, said in err) == (1, True)
    assert not list(tmp_path.glob("out*"))


def test_a_number_that_could_be_a_thousand_is_not_guessed(reasons):
    rows = ALL.head(3).assign(debt_ratio=0, savings=["3.150", "7.240", "950"])
    rows.to_csv("rows.csv", sep=";", index=False)
    # Savings of every size, so that the background settles nothing.
    ALL.assign(savings=np.geomspace(1, 1e5, len(ALL))).to_csv("usual.csv", index=False)
    assert "'3.150' on line 2" in reasons("--out", "out.csv")[2]
    reasons("--out", "out.csv", "--decimal", "comma")
    truth = MODEL.predict_proba(X[:3].assign(debt_ratio=0, savings=[3150, 7240, 950]))[:, 1]
    np.testing.assert_allclose(written().probability, truth)


def test_the_report_draws_any_listed_row_and_says_what_it_leaves_out(
    reasons, open_page, tmp_path, monkeypatch
):
    monkeypatch.setattr("chunkwise.views.reports.portfolio_rows.MOST_LISTED", 20)
    hostile = "</script><img src=x onerror=alert(1)>"
    ALL.head(30).replace({"L0001": hostile}).to_csv("rows.csv", index=False)
    _, out, _ = reasons(*RULE, "--out", "out.csv", "--html", "out.html", "--json")
    page, lines = open_page((tmp_path / "out.html").read_text(encoding="utf-8")), written()
    assert "lists 20 of the 30 rows" in page.inner_text("body")
    assert page.inner_text("[data-id]") == hostile
    page.select_option("#state", "Declined")
    assert page.locator("#rows > li").count() == json.loads(out)["declined"]
    page.fill("#search", last := lines.index[lines.decision == "Declined"][-1])
    page.click("#rows summary")
    assert "against a cut-off of 25%" in page.inner_text("#rows h2")
    figures = page.locator("#rows .cw-value").all_inner_texts()
    drawn = [float(it.split()[0].replace("−", "-")) for it in figures]
    line = lines.loc[last]
    steps = sorted(line.filter(regex="^value_"), key=abs, reverse=True)
    assert drawn == pytest.approx([line.base, *steps, line.score], abs=1e-3)


@pytest.mark.slow
def test_ray_gives_the_same_lines_and_no_table_command_imports_torch(reasons, tmp_path):
    pytest.importorskip("ray")
    reasons("--out", "here.csv")
    given = ["--model", tmp_path / "model.txt", "--groups", WORDED]
    table = [tmp_path / "rows.csv", *given, "--background", tmp_path / "usual.csv"]
    table += ["--id-column", "loan_id"]
    commands = [
        ["reasons", *table, "--out", tmp_path / "out.csv", "--executor", "ray", "--workers", "1"],
        ["reasons", *table, "--out", tmp_path / "out.xlsx", "--html", tmp_path / "out.html"],
        ["reasons", *table, *RULE, "--id", "L0002", "--html", tmp_path / "one.html"],
        ["score", tmp_path / "rows.csv", *given, "--html", tmp_path / "score.html"],
    ]
    script = (
        "import json, sys\nfrom chunkwise.cli import app\n"
        "for each in json.loads(sys.argv[1]): assert not app(each, standalone_mode=False)\n"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    done = in_a_process("-c", script, json.dumps([list(map(str, each)) for each in commands]))
    assert done.returncode == 0, done.stderr
    pd.testing.assert_frame_equal(written(), written("here.csv"))


def test_a_stored_half_done_run_of_format_1_resumes(reasons, command, tmp_path):
    shutil.copytree(ROOT / "tests" / "formats" / "reasons-1", tmp_path, dirs_exist_ok=True)
    given = ["rows.csv", "--model", "model.txt", "--background", "rows.csv"]
    given += ["--id-column", "loan_id"]
    assert "Resuming after" in command("reasons", *given, "--out", "out.csv", "--work", ".")[2]
    command("reasons", *given, "--out", "anew.csv")
    pd.testing.assert_frame_equal(written(), written("anew.csv"))


def test_an_older_blocks_wording_of_a_missing_cell_is_put_right(reasons, command, tmp_path):
    for name in ("reasons-1", "reasons-1-worded"):
        shutil.copytree(ROOT / "tests" / "formats" / name, tmp_path, dirs_exist_ok=True)
    given = ["rows.csv", "--model", "model.txt", "--background", "rows.csv", "--adverse", 0]
    given += ["--id-column", "loan_id", "--groups", "groups.toml"]
    assert "Resuming after" in command("reasons", *given, "--out", "out.csv", "--work", ".")[2]
    command("reasons", *given, "--out", "anew.csv")
    pd.testing.assert_frame_equal(written(), written("anew.csv"))
    assert written().reason_2["L0008"] == "savings is missing"  # stored as "Savings are low"


def test_a_stored_portfolio_reads_and_writes_as_one_in_memory_does(reasons, tmp_path):
    reasons(*RULE, "--top", 2, "--out", "out.csv", "--work", "kept")
    rows = X[:30].set_axis(ALL.loan_id[:30])
    held = cw.explain_rows("model.txt", rows, X, WORDED, adverse=1, cutoff=0.25)
    stored = read_portfolio(tmp_path / "kept")
    for name in ("values", "stderr", "scores"):
        pd.testing.assert_frame_equal(getattr(stored, name), getattr(held, name), check_names=False)
    pd.testing.assert_frame_equal(stored.reasons(2), held.reasons(2))
    pd.testing.assert_frame_equal(
        stored.importance("security"), held.importance(rows.security.astype(str))
    )
    with pytest.raises(cw.InputError, match="holds only 2 reasons"):
        stored.reasons(3)
    with pytest.raises(cw.InputError, match="does not hold its model"):
        stored[0]

    for _ in range(2):  # its own earlier output is replaced
        assert held.export("held.csv", 2) == ()
    pd.testing.assert_frame_equal(written("held.csv"), written())
    with pytest.raises(cw.InputError, match="not one of chunkwise's outputs"):
        held.export("usual.csv")
    packed = re.search(r'<script id="entries"[^>]*>([^<]*)', held.to_html())[1]
    listed = json.loads(gzip.decompress(base64.b64decode(packed)))
    assert [row["id"] for row in listed] == list(rows.index)
