"""explain_row by a closed form gives what asking the model gives."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

import chunkwise as cw
from chunkwise.models.tabular.decomposition import no_closed_form_note
from chunkwise.models.tabular.links import FAILED_CHECK

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(1100, 5)), columns=list("abcde"))
SMALL, GROUPS = TABLE[:80], {"db": ["d", "b"], "ca": ["c", "a"]}
RISK = TABLE.a * TABLE.b + TABLE.c * TABLE.e + TABLE.d
ROW = TABLE.iloc[int(RISK.argmax())]
BOOSTED = GradientBoostingClassifier(n_estimators=8, random_state=0).fit(TABLE, RISK > 0.5)
FOREST = RandomForestClassifier(4, max_depth=5, random_state=0).fit(TABLE, RISK > 0.5)


def hidden(model):
    return cw.load_model(lambda d: model.predict_proba(d), labels=list(map(str, model.classes_)))


@pytest.mark.parametrize(("model", "scale"), [(BOOSTED, None), (FOREST, "probability")])
def test_both_routes_agree(model, scale):
    options = {"scale": scale, "cutoff": 0.35, "adverse": True}
    closed, asked = (
        cw.explain_row(it, ROW, SMALL, GROUPS, **options) for it in (model, hidden(model))
    )
    assert (closed.settings.route, asked.settings.route) == ("closed form", "model")
    assert (closed.base, closed.score) == pytest.approx((asked.base, asked.score))
    for one, other in zip(closed.chunks, asked.chunks, strict=True):
        assert [it.value for it in (one, *one.children)] == pytest.approx(
            [it.value for it in (other, *other.children)], abs=1e-9
        )
    assert closed.explainability.value == pytest.approx(asked.explainability.value)
    assert (closed.flip.chunks, closed.flip.changed) == (asked.flip.chunks, True)
    assert closed.flip.level == pytest.approx(asked.flip.level)
    assert (closed.exact, closed.calls) == (True, 3)
    assert "in closed form" in closed.to_html()
    assert cw.Explanation.from_json(closed.to_json()) == closed


def test_the_whole_background_is_used_unless_a_sample_is_stated():
    whole = cw.explain_row(BOOSTED, ROW, TABLE, GROUPS, label="True")
    assert (whole.settings.background, whole.exact, whole.notes) == (1100, True, ())
    assert whole.base == pytest.approx(BOOSTED.decision_function(TABLE).mean())
    stated = cw.explain_row(BOOSTED, ROW, TABLE, GROUPS, sample=1000, refine=0)
    assert (stated.settings.background, stated.exact, stated.stderr.all()) == (1000, False, True)
    assert cw.explain_row(BOOSTED, ROW, TABLE, GROUPS, sample=1100, label="True") == whole


def test_a_form_that_is_wrong_for_this_row_is_not_used():
    model = DecisionTreeRegressor(max_depth=3).fit(TABLE, RISK)
    explainer, plain = cw.RowExplainer(model, SMALL, GROUPS), model.tree_.value.copy()
    assert explainer.explain(ROW).settings.route == "closed form"
    model.tree_.value[:] = 2 * plain  # the model changes after its form was read
    e = explainer.explain(ROW)
    assert (e.settings.route, e.notes) == ("model", (no_closed_form_note(FAILED_CHECK),))
    assert [(it.used, it.reason) for it in e.shortcuts] == [(False, FAILED_CHECK)]
    assert e.values == pytest.approx(cw.explain_row(model, ROW, SMALL, GROUPS).values)


@pytest.mark.parametrize("fewest", [2, 6, 45])
def test_many_columns_are_exact_and_their_statement_is_the_smallest(fewest):
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(100, 50))).add_prefix("c")
    weights = np.linspace(1, 2, 50)
    model = LinearRegression().fit(table, table @ weights)
    cutoff = model.predict(table).mean() + weights[:-fewest].sum() + 0.5
    e = cw.explain_row(model, table.mean() + 1, table, cutoff=cutoff, adverse="high")
    assert e.values == pytest.approx(weights)
    assert (e.flip.chunks, e.flip.changed) == (tuple(range(50 - fewest, 50)), True)
    assert e.flip.is_certain == (fewest == 2)


def test_several_boosted_classes_on_their_logits():
    model = GradientBoostingClassifier(n_estimators=4).fit(TABLE, np.digitize(RISK, [-0.5, 0.5]))
    e = cw.explain_row(model, ROW, SMALL, GROUPS, scale="logit", cutoff=0.35, adverse=2)
    assert e.probability == pytest.approx(model.predict_proba(ROW.to_frame().T)[0, 2])
    kept = [
        it.text for at, g in enumerate(e.chunks) if at not in e.flip.chunks for it in g.children
    ]
    odds = np.exp(model.decision_function(SMALL.assign(**ROW[kept])).mean(axis=0))
    assert e.flip.level == pytest.approx(odds[2] / odds.sum())


@pytest.mark.parametrize("model", [BOOSTED, hidden(BOOSTED)])
def test_rows_of_one_explainer_equal_explain_rows_own(model):
    options = {"cutoff": 0.35, "adverse": "True", "refine": 1}
    explainer = cw.RowExplainer(model, TABLE, GROUPS, **options)
    for row in (ROW, TABLE.iloc[1]):
        assert explainer.explain(row) == cw.explain_row(model, row, TABLE, GROUPS, **options)
