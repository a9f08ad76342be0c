"""A row's standard error is 0 only where that is proved, by every route."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from support import brute_force
from xgboost import XGBClassifier, XGBRegressor

import chunkwise as cw
from chunkwise.models.tabular import decomposition

rng = np.random.default_rng(0)
LOANS = pd.DataFrame(
    {
        "age": rng.integers(20, 70, 2000).astype(float),
        "amount": rng.lognormal(size=2000),
        "debt": rng.normal(size=2000),
    }
)
BAD = LOANS.debt + LOANS.amount / 4 - LOANS.age / 40 + rng.normal(size=2000) > 0
SMALL = pd.DataFrame(rng.normal(size=(120, 3)), columns=list("abc"))
SIGNAL = SMALL.a + SMALL.b * (SMALL.c > 0)


def true_values(score, rows, background, groups=None):
    members = groups or [[name] for name in background]

    def of_row(row):
        def value(kept):
            cells = {name: row[name] for at in kept for name in members[at]}
            return np.asarray(score(background.assign(**cells)), np.float64).mean()

        return brute_force(value, len(members))

    return np.array([of_row(row) for _, row in rows.iterrows()])


class Policy(TransformerMixin, BaseEstimator):
    """No real row sets this rule off: only a young row mixed with a large amount does."""

    def fit(self, X, y=None):
        self.large_ = X.amount.quantile(0.995)
        return self

    def transform(self, X):
        return X.assign(debt=X.debt + 6 * ((X.age < 20) & (X.amount > self.large_)))


def test_a_rule_that_only_mixed_rows_set_off_is_in_every_rows_values():
    model = make_pipeline(Policy(), StandardScaler(), LogisticRegression()).fit(LOANS, BAD)
    rows = LOANS[LOANS.amount < 5].head(8).assign(age=19.0)
    truth = true_values(model.decision_function, rows, LOANS)
    found = cw.explain_rows(model, rows, LOANS)
    np.testing.assert_allclose(found.values, truth, atol=1e-7)
    e = cw.explain_row(model, rows.iloc[0], LOANS, label=True)
    assert (e.settings.route, e.exact) == ("closed form", True)
    np.testing.assert_allclose(e.values, truth[0], atol=1e-7)


def one_pair(rows):
    return rows.assign(c=rows.c + 500 * ((rows.a == SMALL.a[7]) & (rows.b == SMALL.b[90])))


def test_a_rule_for_one_pair_of_cells_is_in_the_values_and_in_h():
    model = make_pipeline(FunctionTransformer(one_pair), LinearRegression()).fit(SMALL, SMALL.c)
    found = cw.explain_rows(model, SMALL[6:9], SMALL)
    np.testing.assert_allclose(
        found.values, true_values(model.predict, SMALL[6:9], SMALL), atol=1e-9
    )
    assert found.values.a[7] > 0.5
    called = cw.interaction_strength(lambda rows: model.predict(rows), SMALL)
    h = cw.interaction_strength(model, SMALL)
    assert h.per_chunk == pytest.approx(called.per_chunk)
    assert h.per_chunk["a"] > 0.1


def test_the_same_rule_within_one_group_keeps_the_closed_form():
    step = make_column_transformer((Policy(), ["age", "amount", "debt"]), remainder="passthrough")
    table = LOANS.assign(term=np.arange(2000) % 7)
    model = make_pipeline(step, LogisticRegression()).fit(table, BAD)
    groups, row = {"loan": ["age", "amount", "debt"]}, dict(table.iloc[3]) | {"age": 19.0}
    closed, called = (
        cw.explain_row(it, row, table, groups, label=1, sample=2000)
        for it in (model, lambda rows: model.predict_proba(rows))
    )
    assert (closed.settings.route, called.settings.route) == ("closed form", "model")
    for ours, truth in zip(closed.chunks, called.chunks, strict=True):
        assert [it.value for it in (ours, *ours.children)] == pytest.approx(
            [it.value for it in (truth, *truth.children)], abs=1e-7
        )


def test_one_failed_check_ends_the_closed_form_for_every_row(monkeypatch):
    """The library's own predict is given a quirk that our reader does not know of."""
    model, plain = LinearRegression().fit(SMALL, SIGNAL), LinearRegression.predict

    def quirky(self, rows):
        return plain(self, rows) + 5 * ((rows.a == 77) & (rows.b > 1))

    monkeypatch.setattr(LinearRegression, "predict", quirky)
    monkeypatch.setattr("chunkwise.explainers.rows.prepared._MOST_ROWS", 2)
    rows = SMALL.head(5).assign(a=77.0, b=[0, 0, 0, 0, 2.0])  # only the last fails the check
    for order in (rows, rows[::-1]):
        found = cw.explain_rows(model, order, SMALL)
        np.testing.assert_allclose(
            found.values, true_values(model.predict, order, SMALL), atol=1e-9
        )
        assert "did not give its own answers" in found.notes[0]


def test_a_failure_to_read_the_model_is_told(monkeypatch):
    monkeypatch.setattr(decomposition, "structure_of", lambda *_: {}["coef_"])
    model = LinearRegression().fit(SMALL, SIGNAL)
    assert "KeyError" in cw.explain_row(model, SMALL.iloc[0], SMALL).notes[0]
    assert "KeyError" in cw.interaction_strength(model, SMALL).notes[0]


def test_a_rare_kind_of_row_that_the_sample_misses_is_in_the_interval():
    table = pd.DataFrame({"x": rng.normal(size=3000), "flag": np.arange(3000) == 6})
    rows = pd.DataFrame({"x": [0.5, 0.5], "flag": [False, True]})

    def model(rows):
        return rows.x + 3 * rows.flag

    found = cw.explain_rows(model, rows, table, scale="score")
    assert found.values.flag.tolist() == pytest.approx([0, 3])  # so the sample did miss it
    assert (abs(found.values - true_values(model, rows, table)).flag < 2 * found.stderr.flag).all()
    assert (found.stderr.flag < 0.01).all()
    for at in range(2):
        e = cw.explain_row(model, rows.iloc[[at]], table, scale="score")
        np.testing.assert_allclose(e.stderr, found.stderr.iloc[at])


def test_intervals_cover_a_value_that_a_few_rare_rows_make():
    """Each column is one trial. A sample holds about 5 of its rare rows, and often 2 or fewer."""
    rare = np.random.default_rng(1).random((20_000, 4)) < 0.005
    table, covered = pd.DataFrame(rare.astype(float), columns=list("abcd")), []
    row = table.head(1) * 0
    for seed in range(40):
        found = cw.explain_rows(lambda rows: rows.sum(axis=1), row, table, scale="score", seed=seed)
        covered.append(abs(found.values + table.mean()) <= 1.96 * found.stderr)
    assert np.mean(covered) >= 0.94


def test_so_is_one_that_a_sample_for_h_misses():
    table = pd.DataFrame({"x": np.tile([-1.0, 1.0], 600), "flag": np.arange(1200) == 6})

    def model(rows):
        return rows.x * (1 + rows.flag)

    sampled, truth = (cw.interaction_strength(model, table, sample=it) for it in (200, None))
    assert (sampled.value, truth.stderr) == (0, 0)
    assert 0 < truth.value < 2 * sampled.stderr < 0.1


def test_noise_on_mixed_rows_alone_is_not_called_exact():
    real, noise = set(zip(SMALL.a, SMALL.b, SMALL.c, strict=True)), np.random.default_rng(0)

    def model(rows):
        is_mixed = [it not in real for it in zip(rows.a, rows.b, rows.c, strict=True)]
        return rows.a + noise.normal(size=len(rows)) * is_mixed

    with pytest.warns(cw.ChunkwiseWarning, match="not deterministic"):
        found = cw.explain_rows(model, SMALL[:2], SMALL, scale="score")
    assert (found.stderr > 0).all(axis=None)


def boosted(level, spread):
    return XGBRegressor(n_estimators=30, max_depth=3, n_jobs=1).fit(SMALL, level + spread * SIGNAL)


@pytest.mark.parametrize(
    ("level", "spread", "route"), [(1.2e7, 3, "model"), (-4e4, 10, "closed form")]
)
def test_rounding_in_single_precision_is_in_the_intervals(level, spread, route):
    model = boosted(level, spread)
    found = cw.explain_rows(model, SMALL[:6], SMALL)
    misses = abs(found.values - true_values(model.predict, SMALL[:6], SMALL))
    assert (misses < 1.96 * found.stderr).all(axis=None)
    assert (found.stderr < spread / 4).all(axis=None)
    e = cw.explain_row(model, SMALL.iloc[0], SMALL, {"ab": ["a", "b"]})
    assert (e.settings.route, e.exact) == (route, False)
    assert all(it.stderr > 0 for chunk in e.chunks for it in (chunk, *chunk.children))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_so_is_that_of_a_function_whatever_type_it_returns(dtype):
    def exact(rows):
        return 3e6 + rows.a + rows.b * rows.c

    def rounded(rows):
        return exact(rows).astype(np.float32).astype(dtype)

    found = cw.explain_rows(rounded, SMALL[:6], SMALL, scale="score")
    misses = abs(found.values - true_values(exact, SMALL[:6], SMALL))
    assert misses.max(axis=None) > 0.01
    assert (misses < 1.96 * found.stderr).all(axis=None)
    e = cw.explain_row(rounded, SMALL.iloc[0], SMALL, scale="score")
    np.testing.assert_allclose(e.stderr, found.stderr.iloc[0])
    assert cw.explain_row(exact, SMALL.iloc[0], SMALL, scale="score").exact


def test_ordinary_models_in_single_precision_stay_exact():
    classifier = XGBClassifier(n_estimators=30, n_jobs=1).fit(SMALL, SIGNAL > 0)
    prices, points = boosted(2e5, 8e4), boosted(600, 50)
    for model in (classifier, prices, points):
        assert cw.explain_row(model, SMALL.iloc[0], SMALL).exact
        for options in ({}, {"scale": "probability"} if model is classifier else {"sample": 120}):
            assert not cw.explain_rows(model, SMALL, SMALL, **options).stderr.any(axis=None)
    for called in (lambda rows: points.predict(rows), lambda rows: 10**6 + 20 * (rows.a > 0)):
        assert cw.explain_row(called, SMALL.iloc[0], SMALL, scale="score").exact
