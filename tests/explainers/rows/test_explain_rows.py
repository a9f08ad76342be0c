"""Many rows get what each would get alone, and what the definition gives."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LinearRegression
from support import brute_force, logit
from tabular import AWKWARD, strict_about_dtypes

import chunkwise as cw

GROUPS = {"ab": {"columns": ["a", "b"], "wording": "Both"}, "cn": ["c", "n"]}
MEMBERS = [["a", "b"], ["c", "n"], ["d"]]
rng = np.random.default_rng(0)
TABLE = pd.DataFrame(rng.normal(size=(90, 4)), columns=list("abcd")).assign(
    n=rng.integers(0, 4, 90)
)
X = TABLE.tail(6).set_axis(list("uvwxyz"))
BACKGROUND = TABLE.head(84)


def risk(rows):
    return 1 / (1 + np.exp(0.5 - rows.a * rows.c * rows.d - rows.b - 0.3 * rows.n.fillna(9)))


Y = (risk(TABLE) > 0.5).astype(int)
BOOSTED = GradientBoostingClassifier(n_estimators=8, random_state=0).fit(TABLE, Y)
FOREST = RandomForestClassifier(4, random_state=0).fit(TABLE, Y)


def by_definition(score, row):
    def value(kept):
        cells = {name: row[name] for at in kept for name in MEMBERS[at]}
        return np.mean(score(BACKGROUND.assign(**cells)))

    return brute_force(value, 3)


@pytest.mark.parametrize(
    ("model", "scale", "score"),
    [
        (risk, "log-odds", lambda rows: logit(risk(rows))),
        (BOOSTED, "log-odds", BOOSTED.decision_function),
        (FOREST, "probability", lambda rows: FOREST.predict_proba(rows)[:, 1]),
    ],
)
def test_values_are_shapley_values_of_one_label(model, scale, score):
    found = cw.explain_rows(model, X, BACKGROUND, GROUPS)
    assert (found.label, found.scale, len(found)) == ("1", scale, 6)
    assert set(found.scores.predicted) == {"0", "1"}
    assert list(found.values) == ["ab", "cn", "d"]
    assert found.values.index.equals(X.index)
    truth = [by_definition(score, row) for _, row in X.iterrows()]
    np.testing.assert_allclose(found.values, truth, atol=1e-9)
    np.testing.assert_allclose(found.scores.score, score(X), atol=1e-9)
    np.testing.assert_allclose(found.scores.base, np.mean(score(BACKGROUND)), atol=1e-9)
    assert not found.stderr.to_numpy().any()


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (BOOSTED, {"adverse": 1, "cutoff": 0.4}),
        (BOOSTED, {"adverse": 0, "sample": 45, "seed": 3}),
        (LinearRegression().fit(TABLE, risk(TABLE)), {"adverse": "low", "cutoff": 0.5}),
        (risk, {"label": 0, "estimator": "kernel", "budget": 90, "scale": "probability"}),
    ],
)
def test_each_row_is_what_it_is_alone(model, options):
    found = cw.explain_rows(model, X[:3], BACKGROUND, GROUPS, **options)
    lines = found.reasons(2, columns=True)
    for at in range(3):
        alone = cw.explain_row(model, X.iloc[[at]], BACKGROUND, GROUPS, **options)
        assert at or found[at] == alone
        np.testing.assert_allclose(found.values.iloc[at], alone.values, atol=1e-12)
        np.testing.assert_allclose(found.stderr.iloc[at], alone.stderr, atol=1e-12)
        own = lines[lines.row == X.index[at]].to_dict("records")
        assert len(own) == len(alone.reasons(2))
        for line, reason in zip(own, alone.reasons(2), strict=True):
            assert {name: line[name] for name in vars(reason)} == pytest.approx(vars(reason))
        if alone.decision:
            assert (found.scores.decision.iloc[at] == "Declined") == alone.decision.declined
    assert len(lines)


def test_predictions_are_batched_and_columns_wait_until_asked_for():
    batches = []
    found = cw.explain_rows(
        lambda rows: batches.append(len(rows)) or risk(rows), TABLE, BACKGROUND, GROUPS
    )
    lines = found.reasons()
    assert len(batches) < 10
    # Six coalitions are neither empty nor full, and eight mixtures of each row are asked again.
    assert sum(batches) < 90 * (84 * 6 + 8) + 400
    assert set(lines.column[lines.group == "d"]) == {"d"}
    assert lines.column[lines.group != "d"].isna().all()


def test_sentences_are_summed_for_their_column_and_are_reasons():
    def model(rows):
        return rows.a + 2 * rows.note.str.count("late") - rows.note.str.count("paid")

    rows = pd.DataFrame({"a": [1.0, 0.0], "note": ["It was late. Then paid. Hello.", ""]})
    usual = pd.DataFrame({"a": [0.5, 0.0], "note": ["Fine.", "late"]})
    found = cw.explain_rows(model, rows, usual, text=["note"], adverse="high")
    np.testing.assert_allclose(found.values[["a", "note"]], [[0.75, 1], [-0.25, 0]], atol=1e-12)
    assert found.reasons()[["group", "cell"]].to_numpy().tolist() == [
        ["note", "It was late."],
        ["a", "1"],
    ]


def test_bad_rows_are_recorded_and_change_no_other():
    def picky(rows):
        if (rows.a == 77).any():
            raise ValueError("no sevens")
        return risk(rows) * (1 if rows.n.dtype == int else 0.5)

    rows = X.astype({"b": object, "n": float})
    rows.loc["u", "a"], rows.loc["w", "b"], rows.loc["y", "n"] = 77, "many", np.nan
    with pytest.warns(cw.ChunkwiseWarning, match="Not explained: 2 rows of 6"):
        found = cw.explain_rows(picky, rows, BACKGROUND, GROUPS)
    assert "no sevens" in found.problems["u"]
    assert "'b' is 'many'" in found.problems["w"]
    assert found.values.loc[["u", "w"]].isna().all(axis=None)
    for at in (1, 4):  # the gap in one row makes floats of no other
        alone = cw.explain_row(picky, dict(rows.iloc[at]), BACKGROUND, GROUPS, label=1)
        np.testing.assert_allclose(found.values.iloc[at], alone.values, atol=1e-12)
    assert set(found.importance().rows) == {4}
    with pytest.raises(cw.InputError, match="no sevens"):
        found[0]
    with pytest.raises(cw.InputError, match=r"No row could be explained.*no sevens"):
        cw.explain_rows(picky, rows[:1], BACKGROUND, GROUPS)


@pytest.mark.parametrize("rows", [AWKWARD, AWKWARD.astype(object)])
def test_every_dtype_reaches_the_model_unchanged(rows):
    groups = {"first": list(AWKWARD)[:3], "rest": list(AWKWARD)[3:]}
    found = cw.explain_rows(strict_about_dtypes, rows, AWKWARD, groups, scale="probability")
    own = strict_about_dtypes(AWKWARD)
    np.testing.assert_allclose(found.values.sum(axis=1), own - own.mean(), atol=1e-12)


def test_rows_whose_own_dtypes_get_other_answers_are_a_warning():
    with pytest.warns(cw.ChunkwiseWarning, match="answers otherwise.*'n'"):
        cw.explain_rows(
            lambda rows: risk(rows) / (1 + (rows.n.dtype != int)),
            X.astype(float),
            BACKGROUND,
            GROUPS,
        )


def test_a_noisy_model_is_not_called_exact():
    noise = np.random.default_rng(0)
    with pytest.warns(cw.ChunkwiseWarning, match="not deterministic"):
        found = cw.explain_rows(
            lambda rows: risk(rows) * noise.uniform(0.9, 1, len(rows)), X[:2], BACKGROUND, GROUPS
        )
    assert (found.stderr > 0).all(axis=None)


def test_importance_is_the_mean_size_with_students_interval():
    from scipy import stats

    rows = TABLE.assign(band=np.where(TABLE.a > 0, "up", None))
    found = cw.explain_rows(BOOSTED, rows, BACKGROUND, GROUPS)
    overall, by_band = found.importance(), found.importance("band")
    assert overall.importance.is_monotonic_decreasing
    for table, chosen in [(overall, rows.a < 99), (by_band.loc["(missing)"], rows.a <= 0)]:
        sizes = found.values.ab[chosen].abs()
        ends = stats.ttest_1samp(sizes, 0).confidence_interval()
        assert table.loc["ab", "importance":"high"].tolist() == pytest.approx([sizes.mean(), *ends])
    assert found.importance(rows.band[::-1]).equals(by_band)
    assert found.importance(list(rows.band)).equals(by_band)
    by_number = found.importance(rows.n.where(rows.n > 1))
    assert list(by_number.index.unique("segment")) == [2, 3, "(missing)"]
    with pytest.raises(cw.InputError, match="each of the 90 rows"):
        found.importance(["up"])


def test_of_named_labels_the_least_likely_is_explained_and_a_note_says_so():
    model = RandomForestClassifier(2, random_state=0)
    model.fit(TABLE.to_numpy(), np.select([TABLE.a > 1, TABLE.a > 0], ["late", "fair"], "paid"))
    found = cw.explain_rows(model, X.to_numpy(), BACKGROUND.to_numpy())
    assert found.label == found[-1].label == "late"
    assert "about the label 'late'" in found.notes[0]
    with pytest.raises(cw.InputError, match="leave `label=` out"):
        cw.explain_rows(BOOSTED, X, BACKGROUND, adverse=1, label=0)
    with pytest.raises(cw.InputError, match="X lacks one"):
        cw.explain_rows(BOOSTED, X.drop(columns="a"), BACKGROUND)


def test_a_callback_may_stop_after_a_block(monkeypatch):
    monkeypatch.setattr("chunkwise.explainers.rows.prepared._MOST_ROWS", 4)
    found = cw.explain_rows(BOOSTED, X, BACKGROUND, progress=lambda at: at.calls and at.stop())
    assert list(found.problems.index) == ["y", "z"]
    assert found.values[:4].notna().all(axis=None)
