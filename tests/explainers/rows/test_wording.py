"""A reason's words are true of its row, by every route that gives reasons."""

import json
import tomllib
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from applicants import serving_rows
from borrowers import RULE, TABLE, as_json, black_box, fitted
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from support import ROOT

import chunkwise as cw
from chunkwise.runs.reasons.stored import read_portfolio


def sides(column):
    return {it: f"{column} {it}" for it in ("high", "low")}


GROUPS = {
    "capacity": {
        "columns": ["debt", "income"],
        "wording": "Ability to repay",
        "code": "C",
        "when": {
            "debt": {"high": "debt high", "missing": {"wording": "No debt given", "code": "C0"}},
            "income": sides("income"),
        },
    },
    "work": {"columns": ["years", "job"], "code": 7, "when": {"JOB": {"Self": "Self-employed"}}},
    "history": {"columns": ["late"], "when": {"late": {**sides("late"), 2: "Late twice"}}},
}
OPTIONS = RULE | {"reference": "approved", "min_value": 0.05, "protected": ["years", "late"]}


def words_of(reasons):
    return [(it.group, it.wording, it.code, it.condition, it.protected) for it in reasons]


def words_in(portfolio, k=4):
    lines = portfolio.reasons(k)
    return [words_of(lines[lines.position == at].itertuples()) for at in range(len(portfolio))]


def top_wording(model, row, background, groups, **options):
    """Return the first reason's wording, on which one row, many rows and the service agree."""
    explainer = cw.RowExplainer(model, background, groups, **{"adverse": "high"} | options)
    alone = words_of(explainer.explain(row).reasons())
    assert words_of(explainer.reasons(row)) == alone
    assert words_in(explainer.explain_rows(pd.DataFrame([row]))) == [alone]
    return alone[0][1]


@pytest.mark.parametrize("kind", ["lightgbm", "logistic", "black box"])
def test_every_route_gives_the_same_words_and_marks(kind, tmp_path):
    model = black_box if kind == "black box" else fitted(kind)
    explainer = cw.RowExplainer(model, TABLE[:100], GROUPS, **OPTIONS)
    explainer.save(tmp_path / "saved.zip")
    loaded = cw.RowExplainer.load(tmp_path / "saved.zip", model)
    rows = pd.concat([TABLE[TABLE.debt.isna()].head(2), TABLE.nsmallest(1, "income")])
    portfolio = explainer.explain_rows(rows)
    many = words_in(portfolio)
    conditions = {condition for own in many for *_, condition, _ in own}
    assert conditions >= {"low", "missing" if kind == "black box" else "high"}
    for at, row in enumerate(as_json(rows)):
        e = explainer.explain(row)
        stored = cw.Explanation.from_json(e.to_json())
        assert words_of(e.reasons()) == words_of(stored.reasons()) == many[at]
        facts = portfolio.scores.iloc[at]
        assert facts.trifles == e.trifles == stored.trifles
        assert np.nan_to_num(facts.protected_value) == pytest.approx(sum(e.protected.values()))
        for live in (explainer.reasons(row), loaded.reasons(row)):
            assert (words_of(live), live.trifles) == (many[at], e.trifles)
            assert live.protected == pytest.approx(e.protected)
            assert live.reference == stored.settings.reference == "approved"


def test_no_wording_contradicts_its_cell_on_hmeq(shared_data):
    """The truth comes from the file's own cells and from the model, and none from chunkwise."""
    X = pd.read_csv(shared_data / "hmeq.csv").astype({"REASON": "category", "JOB": "category"})
    bad = X.pop("BAD")
    model = LGBMClassifier(n_estimators=40, n_jobs=1, verbose=-1).fit(X, bad)
    five_cs = tomllib.loads((ROOT / "src/chunkwise/files/mappings/hmeq.toml").read_text())
    by_job = {job: f"JOB {job}" for job in X.JOB.dropna()}
    when = {name: sides(name) for name in X.select_dtypes("number")} | {"JOB": by_job}
    groups = {
        name: {
            "columns": own,
            "wording": "- general",
            "when": {c: when[c] for c in when if c in own},
        }
        for name, own in five_cs.items()
    }
    explainer = cw.RowExplainer(model, X, groups, adverse=1, cutoff=0.2)
    lines = explainer.explain_rows(X).reasons()
    risk, claims = model.predict_proba(X)[:, 1], lines.wording.str.split().str[-1]
    assert claims.value_counts()[["missing", "high", "low", "Sales", "general"]].min() >= 10
    for (column, claim), own in lines.groupby([lines.column, claims]):
        rows = X.iloc[own.position]
        cells = rows[column]
        assert claim == "general" or own.wording.str.startswith(f"{column} ").all()
        assert (cells.isna() == (claim == "missing")).all()
        if claim in ("high", "low"):
            median = X[column].median()
            assert (cells > median if claim == "high" else cells < median).all()
            # Some value on the other side would indeed have scored better.
            shares, rounding = (
                ([0.25, 0.5], "lower") if claim == "high" else ([0.5, 0.75], "higher")
            )
            others = (rows.assign(**{column: it}) for it in X[column].quantile(shares, rounding))
            best = np.min([model.predict_proba(it)[:, 1] for it in others], axis=0)
            assert (best < risk[own.position]).all()
        elif claim not in ("missing", "general"):
            assert (cells == claim).all()


def test_a_bare_booster_is_worded_as_in_a_table():
    numbers = TABLE.drop(columns="job")
    model = LGBMClassifier(n_estimators=8, n_jobs=1, verbose=-1).fit(numbers, numbers.income < 2e4)
    explainer = cw.RowExplainer(model, numbers, {"capacity": GROUPS["capacity"]}, **RULE)
    live = [words_of(explainer.reasons(row)) for row in as_json(numbers[:30])]
    assert live == words_in(explainer.explain_rows(numbers[:30]))
    assert any(own[1] == "income low" for row in live for own in row)


EVEN = pd.DataFrame({"x": np.arange(41.0), "y": np.arange(41) % 2})
SIDED = {"g": {"columns": ["x", "y"], "wording": "general", "when": {"x": sides("x")}}}


@pytest.mark.parametrize(
    ("risk", "x", "expected"),
    [
        (lambda rows: (rows.x - 20) ** 2, 39, "x high"),
        (lambda rows: (rows.x - 20) ** 2, 1, "x low"),
        (lambda rows: 1.0 * (rows.x < 30), 25, "general"),  # above the median, but not too high
        (lambda rows: 1.0 * (rows.x > 15), 35, "x high"),  # though the median is just as bad
        (lambda rows: -((rows.x - 20) ** 2), 22, "general"),  # the middle itself is the worst
        (lambda rows: -((rows.x - 20) ** 2), 20, "general"),
    ],
)
def test_high_and_low_are_said_only_if_the_model_holds_that_against_the_row(risk, x, expected):
    assert top_wording(risk, {"x": x, "y": 1}, EVEN, SIDED) == expected


def test_low_is_said_of_this_row_though_higher_is_worse_on_average():
    groups = {"g": {"columns": ["x"], "when": {"x": sides("x")}}}
    risk = lambda rows: rows.x * (1 - 1.8 * rows.y)  # noqa: E731
    assert top_wording(risk, {"x": 2, "y": 1}, EVEN, groups) == "x low"


def test_high_is_beside_the_rows_that_are_compared_with():
    def risk(rows):
        return rows.x + 0.0

    row, rule = {"x": 15, "y": 0}, {"cutoff": 11, "reference": "approved"}
    assert top_wording(risk, row, EVEN, SIDED, **rule) == "x high"  # and below the whole's median


def test_without_a_rule_the_words_follow_the_label():
    def chances(rows):
        return np.column_stack([(rows.x + 1) / 50, 1 - (rows.x + 1) / 50])

    e = cw.explain_row(chances, {"x": 39, "y": 1}, EVEN, SIDED)
    assert [it.wording for it in e.for_label("0").reasons()] == ["x high"]
    assert e.for_label("1").reasons() == []


def test_a_model_that_refuses_the_lower_number_gets_the_general_wording():
    def risk(rows):
        if ((rows.x == 10) & (rows.y == 7)).any() and len(rows) < 5:
            raise ValueError("an impossible row")
        return rows.x + 0.0

    assert top_wording(risk, {"x": 39, "y": 7}, EVEN, SIDED) == "general"


@pytest.mark.filterwarnings("ignore::chunkwise.ChunkwiseWarning")
@pytest.mark.parametrize("gap", [None, np.nan, pd.NA, "", "  "], ids=repr)
def test_a_missing_cell_is_said_to_be_missing_and_never_gets_the_general_wording(gap):
    background = pd.DataFrame({"job": ["clerk", "nurse"] * 10, "y": 1.0})
    groups = {"work": {"columns": ["y", "job"], "wording": "The job is insecure"}}

    def risk(rows):
        return 1.0 * ~rows.job.isin(["clerk", "nurse"]) + 0.1 * (rows.job.astype(str) == "clerk")

    assert top_wording(risk, {"job": gap, "y": 1}, background, groups) == "job is missing"
    if gap is None:
        assert top_wording(risk, {"job": gap, "y": 1}, background, groups, refine=0) is None
        assert top_wording(risk, {"job": "clerk", "y": 1}, background, groups).endswith("insecure")


def test_a_gap_that_is_not_the_main_column_leaves_the_wording_alone():
    assert top_wording(lambda rows: rows.x + 0.0, {"x": 39, "y": None}, EVEN, SIDED) == "x high"


def test_a_category_may_be_called_high_and_a_flag_true():
    background = pd.DataFrame({"band": ["low", "high"] * 10, "owns": [True] * 19 + [False]})
    when = {"band": {"high": "Top band"}, "owns": {"false": "Rents"}}
    groups = {"g": {"columns": ["band", "owns"], "when": when}}

    def risk(rows):
        return (rows.band == "high") + 5.0 * (rows.owns == 0)

    assert top_wording(risk, {"band": "high", "owns": True}, background, groups) == "Top band"
    assert top_wording(risk, {"band": "low", "owns": False}, background, groups) == "Rents"


def test_a_condition_has_its_own_code_or_else_the_groups():
    explainer = cw.RowExplainer(black_box, TABLE, GROUPS, **RULE)
    row = {"income": 22_000, "debt": None, "late": 4, "job": "self", "years": 1}
    found = {it.group: (it.wording, it.code) for it in explainer.reasons(row)}
    assert (found["capacity"], found["history"]) == (("No debt given", "C0"), ("late high", None))
    found = {it.group: it.code for it in explainer.reasons(row | {"income": 5000, "debt": 0.5})}
    assert (found["capacity"], found["work"]) == ("C", "7")
    assert explainer.reasons(row | {"late": 2.0, "years": 20})[0].wording == "Late twice"


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"when": {"dept": {"high": "x"}}}, "Did you mean 'debt'"),
        ({"when": {"late": {"high": "x"}}}, "'late'; choose from debt, job"),
        ({"when": {"debt": {"hihg": "x"}}}, "Did you mean 'high'"),
        ({"when": {"debt": {"high": "x", "High": "y"}}}, "two wordings"),
        ({"when": {"job": {"sails": "x"}}}, "Did you mean 'sales'"),
        ({"when": {"job": {"high": "x"}}}, "choose from missing, office, sales, self"),
        ({"when": {"debt": "x"}}, "a wording for each condition"),
        ({"when": {"debt": {"high": {"code": "x"}}}}, "no wording for 'high'"),
        ({"when": {"debt": {"high": {"wording": "x", "cod": 1}}}}, "Did you mean 'code'"),
        ({"when": ["debt"]}, "a table by column"),
        ({"wen": {}}, "Did you mean 'when'"),
        ({"code": 1.5}, "must be a text"),
    ],
)
def test_a_misspelling_is_refused_at_the_start(entry, message):
    with pytest.raises(cw.InputError, match=message):
        cw.RowExplainer(black_box, TABLE, {"g": {"columns": ["debt", "job"]} | entry})


def with_ratio(rows):
    return pd.DataFrame({"ratio": rows.x / (1 + rows.y), "z": rows.z})


def test_a_derived_feature_is_opened_for_the_rows_whose_wording_needs_it():
    table = EVEN.assign(z=np.arange(41.0) % 5)
    model = make_pipeline(FunctionTransformer(with_ratio), LogisticRegression())
    model.fit(table, with_ratio(table).ratio > 15)
    assert top_wording(model, {"x": 40, "y": 1, "z": 2}, table, SIDED, adverse=True) == "x high"


def test_the_service_and_the_command_give_the_words(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, rows = fitted("lightgbm"), TABLE[:12]
    model.booster_.save_model("model.txt")
    TABLE.assign(sex="f").to_csv("usual.csv", index=False)
    rows.to_csv("rows.csv", index=False)
    lines = (f"{name} = {json.dumps(it, separators=(',', '='))}" for name, it in GROUPS.items())
    (tmp_path / "groups.toml").write_text("\n".join(lines))
    given = ["rows.csv", "--model", "model.txt", "--background", "usual.csv", "--work", "kept"]
    given += ["--groups", "groups.toml", "--adverse", 1, "--cutoff", 0.3, "--out", "out.csv"]
    given += ["--min-value", 0.05, "--protected", "years,late,SEX", "--reference"]
    status, out, _ = command("reasons", *given, "approved")
    assert status == 0
    assert "not read by the model" in " ".join(out.split())

    explainer = cw.RowExplainer(model, TABLE, GROUPS, **OPTIONS)
    stored, held = read_portfolio(tmp_path / "kept"), explainer.explain_rows(rows)
    assert words_in(stored) == words_in(held)
    pd.testing.assert_frame_equal(stored.scores.reset_index(drop=True), held.scores)
    assert stored.summary.marked == held.summary.marked > 0
    assert stored.info.reference == "approved"
    assert "reference" in command("reasons", *given, "near-cutoff")[2]  # it will not resume

    with serving_rows(explainer) as client:
        reply = client.post("/reasons", json=as_json(rows)[0]).json()
    live = explainer.reasons(as_json(rows)[0])
    assert reply["reasons"] == list(map(asdict, live))
    assert [reply[it] for it in ("protected", "trifles")] == [live.protected, live.trifles]
    assert reply["reference"] == "approved"
