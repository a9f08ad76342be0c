"""Models whose outputs are not ordinary classes: regressions of several targets, and detectors."""

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostRegressor
from sklearn.covariance import EllipticEnvelope
from sklearn.ensemble import IsolationForest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neighbors import KNeighborsRegressor, LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import OneClassSVM
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBRegressor

import chunkwise as cw

X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "b"])
TARGETS = np.column_stack([2 * X.a, 100 + 3 * X.b])
LINEAR = LinearRegression().fit(X, TARGETS)
CATBOOST = {"iterations": 3, "verbose": 0, "allow_writing_files": False, "thread_count": 1}


@pytest.mark.parametrize(
    "make",
    [
        lambda: LINEAR,
        lambda: cw.load_model(LINEAR.predict, outputs="scores"),
        lambda: MultiOutputRegressor(KNeighborsRegressor()).fit(X, TARGETS),
        lambda: XGBRegressor(n_estimators=2, n_jobs=1).fit(X, TARGETS).get_booster(),
        lambda: CatBoostRegressor(**CATBOOST, loss_function="MultiRMSE").fit(X, TARGETS),
    ],
)
def test_a_regression_of_several_targets_asks_which(make):
    model = make()
    for explain in (cw.explain_row, cw.explain_rows):
        with pytest.raises(cw.InputError, match="predicts 2 targets"):
            explain(model, X.head(1), X)
    e = cw.explain_row(model, X.head(1), X, label=0)
    assert (e.label, e.predicted, e.predicted_labels) == ("0", "0", None)


def test_the_target_that_is_named_is_the_one_explained_and_judged():
    model = cw.load_model(LINEAR, labels=["weight", "price"])
    e = cw.explain_row(model, {"a": 2.0, "b": 0.0}, X, adverse="weight", cutoff=1)
    assert e.values == pytest.approx([2 * (2 - X.a.mean()), 0], abs=1e-9)
    assert (e.label, e.decision.declined, e.flip.chunks) == ("weight", True, (0,))
    assert cw.Explanation.from_json(e.to_json()) == e
    assert "for the target weight" in cw.explain_row(model, X.iloc[0], X, label=0).to_html()
    found = cw.explain_rows(model, X, X, label="weight")
    np.testing.assert_allclose(found.scores.score, TARGETS[:, 0], atol=1e-9)
    assert set(found.scores.predicted) == {"weight"}


def test_it_asks_of_a_text_too(tmp_path):
    model = make_pipeline(CountVectorizer(), LinearRegression(fit_intercept=False))
    model.fit(["late", "broken"], [[1, 10], [2, 30]])
    text, cached = "It was late. It was broken.", cw.load_model(model, cache=tmp_path / "c.sqlite")
    for _ in range(2):
        with pytest.raises(cw.InputError, match="predicts 2 targets"):
            cw.explain(cached, text)
    e = cw.explain(model, text, label=0)
    assert e.values == pytest.approx([1, 2])
    assert (e.predicted, e.flip, e.sufficient) == ("0", None, None)


@pytest.mark.parametrize(
    "detector",
    [
        IsolationForest(n_estimators=10, random_state=0),
        make_pipeline(StandardScaler(), LocalOutlierFactor(novelty=True)),
        OneClassSVM(nu=0.1, gamma=0.05),
        EllipticEnvelope(random_state=0),
    ],
)
def test_an_outlier_is_labelled_as_the_model_says(detector):
    detector.fit(X)
    rows = pd.DataFrame({"a": [9.0, 0.0], "b": [0.0, 0.0]})
    assert detector.predict(rows).tolist() == [-1, 1]
    e = cw.explain_row(detector, rows.iloc[0], X, adverse=-1)
    assert (e.predicted, e.decision.declined, e.reasons()[0].group) == ("-1", True, "a")
    assert e.score == pytest.approx(-detector.decision_function(rows)[0])
    found = cw.explain_rows(detector, rows, X)
    assert (found.label, found.scores.predicted.tolist()) == ("-1", ["-1", "1"])


def test_a_function_of_several_scores_asks_which_unless_they_are_classes():
    def amounts(rows):
        return LINEAR.predict(rows)

    for explain in (cw.explain_row, cw.explain_rows):
        with pytest.raises(cw.InputError, match="predicts 2 targets"):
            explain(amounts, X.head(1), X, scale="score")
    e = cw.explain_row(cw.load_model(amounts, outputs="scores"), X.head(1), X, label=0)
    assert (e.predicted, e.values) == ("0", pytest.approx([2 * (X.a[0] - X.a.mean()), 0]))

    named = cw.load_model(amounts, outputs="scores", labels=["good", "bad"])
    assert cw.explain_row(named, X.head(1), X).predicted == "bad"
    shares = cw.explain_row(lambda rows: [[0.2, 0.8]] * len(rows), X.head(1), X, scale="score")
    assert shares.predicted == "1"


def test_score_takes_the_target_that_is_named():
    targets = np.column_stack([2 * X.a, 100 + X.a * X.b])
    model = DecisionTreeRegressor(random_state=0).fit(X, targets)
    table = X.assign(weight=targets[:, 0])
    with pytest.raises(
        cw.ModelError, match="none is called 'weight'; name them all with `labels=`"
    ):
        cw.score(table, "weight", model=model)
    card = cw.score(table, "weight", model=cw.load_model(model, labels=["weight", "price"]), row=1)
    alone = cw.interaction_strength(lambda rows: model.predict(rows)[:, 0], X)
    assert card.summary[0].score.interaction == pytest.approx(alone.value)
    assert card.summary[0].performance["R²"] == pytest.approx(1)
    assert card.breakdown.score == pytest.approx(targets[0, 0])

    pooled = cw.score(X, model=model)
    assert pooled.breakdown is None
    assert "give one to `target=`" in pooled.notes[-1]
