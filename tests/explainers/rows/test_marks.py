"""Protected columns, reasons too small to give, and whom a row is compared with."""

import numpy as np
import pandas as pd
import pytest
from borrowers import BAD, RULE, TABLE, fitted, unfitted
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import chunkwise as cw

_rng = np.random.default_rng(0)
PEOPLE = pd.DataFrame(_rng.normal(size=(40, 4)), columns=["age", "debt", "late", "rent"])
PEOPLE -= PEOPLE.mean()
GROUPS = {"person": ["debt", "age"]}
ROW = {"age": 1.0, "debt": -2.0, "late": 3.0, "rent": 0.05}


def points(rows):
    """With the means at 0, each column's effect is its own term."""
    return 0.01 * rows.age + rows.debt + rows.late + rows.rent


def derived(rows):
    return pd.DataFrame({"blend": 0.01 * rows.age + rows.debt, "rest": rows.late + rows.rent})


MODELS = {
    "function": points,
    "linear": LinearRegression().fit(PEOPLE, points(PEOPLE)),
    "derived": make_pipeline(FunctionTransformer(derived), LinearRegression()).fit(
        PEOPLE, points(PEOPLE)
    ),
}


def codes(notes):
    return [note.code for note in notes]


@pytest.mark.parametrize(("kind", "refine"), [*((it, None) for it in MODELS), ("function", 0)])
def test_a_protected_effect_is_found_inside_a_group_that_counts_for_the_row(kind, refine):
    options = {"adverse": "high", "cutoff": 0, "min_value": 0.5, "refine": refine}
    explainer = cw.RowExplainer(MODELS[kind], PEOPLE, GROUPS, protected="AGE", **options)
    e, live = explainer.explain(ROW), explainer.reasons(ROW, k=1)
    assert e.protected == pytest.approx({"age": 0.01}) == live.protected
    assert [it.group for it in e.reasons()] == [it.group for it in live] == ["late"]
    assert e.trifles == live.trifles == 1
    assert explainer.explain(ROW | {"age": -1}).protected == {}

    rows = PEOPLE[:4]
    found, is_marked = explainer.explain_rows(rows), rows.age > 0
    assert list(found.scores.protected.notna()) == list(is_marked)
    np.testing.assert_allclose(found.scores.protected_value, 0.01 * rows.age.where(is_marked))
    effect, sizes = found.summary.protected["age"], 0.01 * rows.age[is_marked]
    assert (effect.rows, effect.declined) == (len(sizes), (is_marked & (points(rows) >= 0)).sum())
    assert (effect.mean, effect.largest) == pytest.approx((sizes.mean(), sizes.max()))
    assert found.notes[0].code == "protected"
    assert f"'age' counts against {len(sizes)} of 4 rows" in found.notes[0]


def test_protected_changes_no_value_and_no_reason_and_follows_the_adverse_side():
    rule = {"adverse": "low", "cutoff": 0}
    plain, marked = (
        cw.explain_rows(MODELS["linear"], PEOPLE, PEOPLE, GROUPS, **rule, **more)
        for more in ({}, {"protected": ["age"]})
    )
    pd.testing.assert_frame_equal(plain.values, marked.values)
    lines = marked.reasons()
    pd.testing.assert_frame_equal(plain.reasons(), lines.assign(protected=False))
    assert list(marked.scores.protected.notna()) == list(PEOPLE.age < 0)
    is_young = PEOPLE.age.to_numpy()[lines.position] < 0
    assert list(lines.protected) == list(is_young & (lines.group == "person"))


def test_a_row_whose_protected_effect_cannot_be_found_does_not_pass_as_unmarked():
    background = PEOPLE.assign(age=PEOPLE.debt)

    def consistent(rows):
        if (rows.age != rows.debt).any():
            raise ValueError("an impossible row")
        return points(rows)

    explainer = cw.RowExplainer(consistent, background, GROUPS, adverse="high", protected="age")
    with pytest.warns(cw.ChunkwiseWarning, match="not opened"):
        assert np.isnan(explainer.explain(background.iloc[0]).protected["age"])
    refusal = pytest.raises(cw.InputError, match="protected 'age' is not known")
    with pytest.warns(cw.ChunkwiseWarning, match="not opened"), refusal:
        explainer.explain_rows(background[:2])


def test_a_protected_text_has_the_sum_of_its_sentences():
    def risk(rows):
        return rows.late + 2.0 * rows.note.str.count("widow") - rows.note.str.count("Thanks")

    background, row = PEOPLE[["late"]].assign(note=""), {"late": 0.1, "note": "A widow. Thanks."}
    options = {"adverse": "high", "text": "note", "protected": "note", "min_value": 0.5}
    explainer = cw.RowExplainer(risk, background, **options)
    e, live = explainer.explain(row), explainer.reasons(row)
    assert e.protected == pytest.approx({"note": 1}) == live.protected
    assert [(it.cell, it.protected) for it in live] == [("A widow.", True)]
    assert e.trifles == live.trifles == 1


def test_a_protected_column_that_the_model_does_not_read_is_noted_and_a_misspelt_one_refused():
    table = PEOPLE.assign(sex="f")
    e = cw.explain_row(MODELS["linear"], ROW, table, adverse="high", protected="sex")
    assert (e.protected, "protected-not-read" in codes(e.notes)) == ({}, True)
    with pytest.raises(cw.InputError, match="Did you mean 'sex'"):
        cw.RowExplainer(MODELS["linear"], table, adverse="high", protected="sexx")


@pytest.mark.parametrize("kind", ["function", "linear"])
@pytest.mark.parametrize(("rent", "code"), [(-0.05, "no-adverse-group"), (0.05, "only-trifles")])
def test_a_decline_with_no_reason_says_why(kind, rent, code):
    explainer = cw.RowExplainer(MODELS[kind], PEOPLE, adverse="high", cutoff=-1, min_value=0.1)
    row = dict.fromkeys(PEOPLE, -0.1) | {"rent": rent}
    e, live, many = (
        explainer.explain(row),
        explainer.reasons(row),
        explainer.explain_rows(pd.DataFrame([row])),
    )
    assert (e.decision.declined, e.reasons(), live) == (True, [], [])
    assert codes([e.notes[0], live.notes[0], many.scores.notes[0]]) == [code] * 3
    assert many.summary.trifles == (rent > 0)
    assert code not in codes(explainer.reasons(row | {"late": -5}).notes)  # which is approved


@pytest.mark.parametrize("reference", ["approved", "near-cutoff"])
def test_a_reference_is_the_background_that_a_user_would_have_picked(reference):
    model, rule = fitted("logistic"), RULE | {"cutoff": 0.7}
    risk = pd.Series(model.predict_proba(TABLE)[:, 1])
    chosen = risk[risk < 0.7]
    assert len(chosen) > 60
    chosen = chosen.nlargest(50) if reference == "near-cutoff" else chosen
    found = cw.explain_rows(model, TABLE, TABLE, reference=reference, **rule)
    truth = cw.explain_rows(model, TABLE, TABLE.loc[chosen.index], **rule)
    pd.testing.assert_frame_equal(found.values, truth.values)
    assert set(found.reasons().position) >= set(risk.index[risk >= 0.7])
    assert (found.info.reference, found.info.background) == (reference, len(chosen))
    e = found[0]
    assert e.settings.reference == reference
    for output in (found.notes, e.notes, [found.to_html()], [e.to_html()]):
        assert any(f"The comparison is with the {len(chosen)} " in it for it in output)


def test_near_a_pass_mark_are_the_lowest_scores_that_pass_with_their_ties():
    table = pd.DataFrame({"points": np.arange(1000.0) // 4})
    rule = {"adverse": "low", "cutoff": 20, "reference": "near-cutoff"}
    e = cw.explain_row(lambda rows: rows.points, {"points": 3}, table, **rule)
    assert (e.settings.background, e.base) == (92, pytest.approx(31))  # 20 to 42


def test_a_reference_still_reads_rows_as_the_whole_background_shows_them():
    table = pd.DataFrame({"job": ["clerk", "none"] * 20, "debt": [1, np.nan] * 20})
    rule = {"adverse": "high", "cutoff": 0.5, "reference": "approved"}
    explainer = cw.RowExplainer(lambda rows: 1.0 * (rows.job == "none"), table, **rule)
    assert codes(explainer.reasons({"job": "none", "debt": np.nan}).notes) == ["reference"]


def test_a_refitted_model_cannot_keep_the_rows_that_the_old_one_approved():
    model = unfitted("logistic").fit(TABLE, BAD)
    explainer = cw.RowExplainer(model, TABLE, reference="approved", **RULE).warm_up()
    model.fit(TABLE, 1 - BAD)
    for ask in (explainer.reasons, explainer.explain, explainer.explain_rows):
        with pytest.raises(cw.ModelError, match="has changed"):
            ask(TABLE[:1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": "approved"}, "`reference=` needs `adverse=`"),
        ({"protected": "age"}, "`protected=` needs `adverse=`"),
        ({"reference": "near_cutoff"}, "Did you mean 'near-cutoff'"),
        ({"reference": "approved", "adverse": "high"}, "needs `cutoff=`"),
        ({"reference": "approved", "adverse": "high", "cutoff": -99}, "declines all 40 rows"),
        *(({"min_value": it}, "at least 0") for it in (-1, "0.1", np.nan, True)),
    ],
)
def test_options_that_cannot_be_followed_are_refused(options, message):
    with pytest.raises(cw.InputError, match=message):
        cw.RowExplainer(MODELS["linear"], PEOPLE, **options)


def test_a_least_size_never_passes_from_log_odds_to_probabilities():
    def certain_if_late(rows):
        return np.where(rows.late > 2.9, 1.0, 1 / (1 + np.exp(-0.2 * rows.debt)))

    rule, row = {"adverse": 1, "cutoff": 0.5}, ROW | {"debt": 1.0}
    assert cw.explain_row(certain_if_late, row, PEOPLE, **rule).scale == "probability"
    explainer = cw.RowExplainer(certain_if_late, PEOPLE, min_value=0.1, **rule)
    assert [it.group for it in explainer.reasons(row | {"late": 0.0})] == ["debt"]
    for ask in (explainer.reasons, explainer.explain, explainer.explain_rows):
        with pytest.raises(cw.InputError, match='Give `scale="probability"`'):
            ask(pd.DataFrame([row]))
    named = cw.RowExplainer(certain_if_late, PEOPLE, min_value=0.1, scale="probability", **rule)
    assert [it.group for it in named.reasons(row)] == ["late"]


def test_a_portfolio_says_nothing_of_its_rows_by_a_refitted_model():
    bare, piped = LinearRegression(), make_pipeline(StandardScaler(), LinearRegression())
    worded = {"person": {"columns": ["debt", "age"], "when": {"debt": {"high": "High debt"}}}}
    plain, by_trials, by_steps = (
        cw.explain_rows(model, PEOPLE, PEOPLE, groups, adverse="high", cutoff=0)
        for model, groups in [
            (bare.fit(PEOPLE, points(PEOPLE)), GROUPS),
            (bare, worded),
            (piped.fit(PEOPLE, points(PEOPLE)), GROUPS),
        ]
    )
    before = plain.reasons()
    assert "High debt" in set(by_trials.reasons().wording)
    for model in (bare, piped):
        model.fit(PEOPLE.assign(debt=PEOPLE.debt * 1000), -points(PEOPLE))
    pd.testing.assert_frame_equal(plain.reasons(), before)
    for ask in (by_trials.reasons, by_trials.to_html, by_steps.reasons, lambda: plain[0]):
        with pytest.raises(cw.ModelError, match="has changed since these rows"):
            ask()
