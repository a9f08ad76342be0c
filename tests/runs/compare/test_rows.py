"""Two runs of rows, against the closed form of a linear model's values."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from support import ROOT

import chunkwise as cw

X = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 4)).round(3), columns=list("abcd"))
X.index = [f"L{n}" for n in range(len(X))]
GROUPS = {"debt": ["a", "b"], "age": ["c"], "post": ["d"]}


def old(rows):
    return 1 / (1 + np.exp(-(rows.a + rows.b + rows.c)))


def new(rows):
    return 1 / (1 + np.exp(-(rows.a + rows.b + rows.c + 2 * rows.d)))


def interacting(rows):
    return 1 / (1 + np.exp(-(rows.a * rows.c + np.tanh(rows.b * rows.d) + rows.d)))


def rows_of(model, rows=X[:40], background=X, groups=GROUPS, **options):
    options = {"adverse": 1, "cutoff": 0.5, "progress": False} | options
    return cw.explain_rows(model, rows, background, groups, **options)


def test_changes_equal_the_closed_form():
    """The first model never sees the new column, and the second gets the rows in another order."""
    first = rows_of(old, background=X[["a", "b", "c"]], groups={"debt": ["a", "b"], "age": ["c"]})
    c = cw.compare(first, rows_of(new, X[:40][::-1], X[::-1]))
    flipped = (old(X[:40]) >= 0.5) != (new(X[:40]) >= 0.5)
    assert {it.id for it in c.changes[: c.flipped]} == set(flipped.index[flipped])
    assert (c.compared, sum(c.decisions.values())) == (40, 40)
    truth = 2 * (X.d - X.d.mean())[:40]
    shifts = {it.id: it.shifts for it in c.changes if it.shifts}
    assert set(shifts) >= set(truth.index[abs(truth) > 0.05])
    for name, [shift] in shifts.items():
        assert (shift.text, shift.before, shift.after) == ("post", 0, pytest.approx(truth[name]))
    post, *others = c.groups
    assert (post.name, post.verdict, post.after) == (
        "post",
        "stronger",
        pytest.approx(abs(truth).mean()),
    )
    assert [it.verdict for it in others] == ["unclear"] * 2
    assert c.notes == ("Only the second model reads 'd'.",)
    assert cw.compare(rows_of(new), first).groups[0].verdict == "gone"


def test_another_sample_of_the_background_is_no_change():
    runs = [rows_of(interacting, sample=40, seed=seed) for seed in range(8)]
    assert (runs[0].values != runs[1].values).all(axis=None)
    found = [cw.compare(a, b) for a, b in zip(runs[::2], runs[1::2], strict=True)]
    assert sum(len(c.changes) for c in found) <= 0.05 * 4 * 40
    assert {it.verdict for c in found for it in c.groups} == {"unclear"}


def test_a_new_cutoff_is_named_as_the_cause():
    c = cw.compare(rows_of(old), rows_of(old, cutoff=0.3))
    assert c.flipped == len(c.changes) == old(X[:40]).between(0.3, 0.5, "left").sum()
    assert "The cut-off went from 50% to 30%" in c.notes[0]


def test_a_score_has_no_decisions():
    options = {"adverse": None, "cutoff": None, "scale": "score"}
    c = cw.compare(*(rows_of(lambda it, k=k: 600 + k * it.c, **options) for k in (10, 20)))
    assert (c.decisions, c.changes[0].decisions, c.changes[0].shifts[0].text) == ({}, None, "age")
    assert "decision" not in c.to_html().split("</style>")[-1].split("<script")[0]
    assert json.loads(c.to_json())["changes"][0]["probabilities"] is None


def test_repeated_ids_and_corrected_cells():
    rows = X[:40].set_axis(["same"] * 40)
    corrected = rows[::-1].astype(np.float32).assign(a=lambda it: it.a + (np.arange(40) < 2))
    c = cw.compare(rows_of(old, rows), rows_of(old, corrected))
    assert (c.compared, len(c.changes)) == (38, 0)
    assert c.notes[0].startswith("Left out, since their cells differ between the runs: 2 rows")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"background": X[1:]}, "their backgrounds differ"),
        ({"groups": {"debt": ["a"], "age": ["b", "c"]}}, "the column 'b' is in the group 'debt'"),
        ({"rows": X[40:80]}, "no row of the same id"),
        ({"rows": X[40:80].set_axis(X.index[:40])}, "40 rows of the same id, such as 'L0', hold"),
        ({"scale": "probability"}, "scale is 'log-odds' in the first"),
        ({"adverse": 0}, "label is '1' in the first and '0'"),
    ],
)
def test_refusals(options, reason):
    with pytest.raises(cw.InputError, match=f"cannot be compared: {reason}"):
        cw.compare(rows_of(old), rows_of(new, **options))


def test_what_is_no_run_of_rows_is_refused(tmp_path):
    texts = shutil.copytree(ROOT / "tests" / "formats" / "run-1", tmp_path / "texts")
    with pytest.raises(cw.InputError, match="one explains texts"):
        cw.compare(rows_of(old), texts)
    with pytest.raises(cw.InputError, match="compare takes what explain_corpus"):
        cw.compare(old, new)


def test_stored_runs_give_what_those_in_memory_do(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("chunkwise.explainers.rows.prepared._MOST_ROWS", 16)
    X.to_csv("usual.csv", index=False)
    X[:40].to_csv("old.csv", index_label="id")
    X[:40][::-1].to_csv("new.csv", index_label="id", sep=";", decimal=",")
    (tmp_path / "groups.toml").write_text("\n".join(f"{k} = {v}" for k, v in GROUPS.items()))

    def reasons(name, *more, status=0):
        flags = "--background usual.csv --groups groups.toml --id-column id --out out.csv"
        flags += f" --adverse 1 --cutoff 0.5 --model {__name__}:{name} --work {name}"
        assert command("reasons", f"{name}.csv", *flags.split(), *more)[0] == status

    reasons("old")
    reasons("new", "--max-calls", 0, status=5)
    assert "new is not complete" in command("compare", "old", "new")[2]
    reasons("new")
    stored, held = cw.compare("old", "new"), cw.compare(rows_of(old), rows_of(new))
    pd.testing.assert_frame_equal(stored.to_frame(), held.to_frame())
    assert len(cw.compare("new", rows_of(new)).changes) == 0
    status, out, _ = command("compare", "old", "new", "--html", "changes.html")
    assert (status, "The group “post” is stronger" in out) == (0, True)


def test_a_reference_that_each_model_chose_is_noted_and_must_be_the_same():
    first, second = (rows_of(model, reference="approved") for model in (old, new))
    assert "reference-differs" in [note.code for note in cw.compare(first, second).notes]
    with pytest.raises(cw.InputError, match="Make both with the same reference"):
        cw.compare(rows_of(old), second)


def test_other_rows_are_pointed_to_drift_and_missing_ones_count_against_the_gate():
    with pytest.raises(cw.InputError, match=r"use cw\.drift"):
        cw.compare(rows_of(old), rows_of(old, X[40:80]))
    assert (
        "30 more are not explained"
        in cw.compare(rows_of(old), rows_of(old, X[:10])).objections(0.5)[0]
    )
