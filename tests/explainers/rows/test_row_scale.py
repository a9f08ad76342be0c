"""One row and many have the same default scale, on which the probability floor decides nothing."""

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier
from support import brute_force

import chunkwise as cw

X = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 3)), columns=list("abc"))
Y = (X.a + X.b / 2 > 0.8).astype(int)
FOREST = RandomForestClassifier(5, random_state=0).fit(X, Y)
CERTAIN = {
    "forest": FOREST,
    "tree": DecisionTreeClassifier(random_state=0).fit(X, Y),
    "forest in a pipeline": make_pipeline(PCA(), RandomForestClassifier(5, random_state=0)).fit(
        X, Y
    ),
    "forest in a function": lambda rows: FOREST.predict_proba(rows),
    "neighbours": KNeighborsClassifier().fit(X, Y),
    "isotonic": CalibratedClassifierCV(LogisticRegression(), method="isotonic", cv=2).fit(X, Y),
}


@pytest.mark.parametrize("name", CERTAIN)
def test_a_model_that_gives_0_or_1_is_explained_in_probabilities(name):
    model, row = CERTAIN[name], X[Y == 1].head(1)
    chances = getattr(model, "predict_proba", model)

    def value(kept):
        return chances(X.assign(**row.iloc[0, list(kept)]))[:, 1].mean()

    e, found = cw.explain_row(model, row, X, label=1), cw.explain_rows(model, row, X)
    assert e.scale == found.scale == "probability"
    assert e.base == pytest.approx(value([]))
    np.testing.assert_allclose(
        [e.values, found.values.iloc[0]], [brute_force(value, 3)] * 2, atol=1e-9
    )
    assert not any("count as 1e-09" in note for note in (*e.notes, *found.notes))


def test_a_sample_or_a_budget_does_not_bring_the_floor_back():
    e = cw.explain_row(FOREST, X.iloc[0], X, sample=40, budget=16)
    assert (e.scale, e.calls <= 16) == ("probability", True)
    assert cw.explain_row(FOREST, X.iloc[0], X, scale="log-odds", label=1).base < -10
    with pytest.raises(cw.InputError, match="no log-ratio"):
        cw.explain_row(FOREST, X.iloc[0], X, versus=1)


@pytest.mark.parametrize("route", [{}, {"sample": 40}, {"estimator": "kernel"}])
def test_a_forest_that_is_never_certain_keeps_its_scale_by_any_route(route):
    model = RandomForestClassifier(5, min_samples_leaf=25, random_state=0).fit(X, Y)
    assert model.predict_proba(X).min() > 0.01
    for explain in (cw.explain_row, cw.explain_rows):
        assert explain(model, X.head(1), X, **route).scale == "probability"


def vetoed(rows):
    return np.where((rows.a == 9) & (rows.b > 1), 0, 1 / (1 + np.exp(-rows.c)))


def test_a_zero_that_only_one_rows_mixtures_meet_changes_every_rows_scale(monkeypatch):
    monkeypatch.setattr("chunkwise.explainers.rows.prepared._MOST_ROWS", 2)
    rows = X.head(5).assign(a=[0, 0, 0, 0, 9.0], b=0.0)
    assert cw.explain_rows(vetoed, rows[:4], X).scale == "log-odds"
    assert cw.explain_row(vetoed, rows.iloc[4], X).scale == "probability"
    for options in ({}, {"estimator": "kernel"}):
        found = cw.explain_rows(vetoed, rows, X, **options)
        assert found.scale == "probability"
        np.testing.assert_allclose(found.values.sum(axis=1), vetoed(rows) - vetoed(X).mean())


def test_one_very_sure_background_row_leaves_a_smooth_model_its_log_odds():
    table = X.assign(a=X.a.mask(X.index == 3, -23))
    e = cw.explain_row(lambda rows: 1 / (1 + np.exp(-rows.a)), X.iloc[0], table, label=1)
    assert e.scale == "log-odds"
    low, high = e.chunks[0].interval
    assert low - 1e-6 <= X.a[0] - table.a.mean() <= high + 1e-6 < low + 0.1


def test_several_classes_have_one_scale_for_one_row_and_for_many():
    model = LogisticRegression().fit(X, np.digitize(X.a, [-0.5, 0.5]))
    assert (
        cw.explain_row(model, X.iloc[0], X).scale == cw.explain_rows(model, X, X).scale == "logit"
    )
