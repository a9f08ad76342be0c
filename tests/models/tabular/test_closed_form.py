"""Closed forms against brute force, which asks the real model about every mixture."""

from dataclasses import replace
from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from additive_models import AMOUNT, CASES, CAT, CODED, FULL, GRADE, GROUPS, LGB, WORDS, YES, fitted
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    Normalizer,
    OrdinalEncoder,
    PolynomialFeatures,
    StandardScaler,
)
from sklearn.tree import DecisionTreeRegressor

import chunkwise as cw
from chunkwise.attribution.exact import all_coalitions
from chunkwise.explainers.rows.closed_form import closed_form
from chunkwise.models.tabular import decomposition
from chunkwise.models.tabular.imputation import BoundModel, group_numbers, predict_rows
from chunkwise.models.tabular.structure import NoStructure, structure_of


def formed(model, background, groups=GROUPS, scale=None):
    bound = BoundModel.of(cw.load_model(model), background, groups, "background")
    try:
        parts = decomposition.decomposed(bound.model, bound.table)
        return closed_form(parts, group_numbers(bound.chunks, bound.model.columns), scale), bound
    except NoStructure:
        return None, bound


def brute_force(bound, row, scale):
    """Score every coalition of columns, and average gains over orders that keep groups whole."""
    table, columns = bound.table, list(bound.table)
    masks = all_coalitions(len(columns))
    both = pd.concat([table, row[columns]], ignore_index=True)
    sources = np.where(masks[:, None, :], len(table), np.arange(len(table))[:, None])
    mixed = {name: both[name].array.take(sources[..., at].ravel()) for at, name in enumerate(table)}
    outputs = predict_rows(bound.model, pd.DataFrame(mixed))
    if scale == "logit" and outputs.kind == "probabilities":  # known up to a shift in each row
        scores = centred(np.log(outputs.values))
    else:
        scores = outputs.on(scale)
    game = scores.reshape(len(masks), len(table), -1).mean(axis=1)
    groups = [[columns.index(name) for name in members] for members in bound.chunks.values()]
    orders = np.array(
        [
            np.concatenate(inside)
            for order in permutations(groups)
            for inside in product(*map(permutations, order))
        ]
    )
    joined = np.cumsum(2**orders, axis=1)
    gains = game[joined] - game[joined - 2**orders]
    by_column = np.array([gains[orders == at].mean(axis=0) for at in range(len(columns))])
    by_group = np.array([by_column[members].sum(axis=0) for members in groups])
    kept = all_coalitions(len(groups)) @ [sum(2**at for at in members) for members in groups]
    return by_group, by_column, game[kept]


def centred(scores):
    return scores - scores.mean(axis=-1, keepdims=True)


def check(model, table, scale, groups=GROUPS, asked=None):
    form, bound = formed(model, table.head(30), groups, asked)
    assert form.scale == scale
    rows = table.iloc[30:32][bound.model.columns]
    outputs, solution = predict_rows(bound.model, rows), form.solve(rows)
    assert form.agrees(rows, outputs).all()
    assert solution.agrees(outputs).all()
    shift = centred if scale == "logit" and outputs.kind == "probabilities" else np.asarray
    masks = all_coalitions(len(bound.chunks))[:, form.group_of]
    found = solution.values, solution.column_values(), solution.coalitions(masks)
    assert abs(found[0]).max() > 0.01
    for at in range(len(rows)):
        expected = brute_force(bound, rows.iloc[[at]], scale)
        for ours, truth in zip(found, expected, strict=True):
            np.testing.assert_allclose(shift(ours[at]), truth, rtol=0, atol=1e-6)
    assert not solution.rounding.any()
    np.testing.assert_allclose(solution.scores, found[2][:, -1], atol=1e-12)


@pytest.mark.parametrize("name", CASES)
def test_it_equals_brute_force(name):
    model, table, scale = fitted(name)
    check(model, table, scale)


@pytest.mark.parametrize(
    ("name", "outputs", "scale"),
    [
        ("logistic", "logits", "log-odds"),
        ("logistic", "logits", "logit"),
        ("boosting", "logits", "logit"),
        ("boosting exponential", "scores", None),  # half the log-odds
    ],
)
def test_it_follows_the_outputs_that_were_asked_for(name, outputs, scale):
    model, table, _ = fitted(name)
    loaded = cw.load_model(model, outputs=outputs)
    if scale:
        check(loaded, table, scale, asked=scale)
    else:
        assert formed(loaded, table)[0] is None


@pytest.mark.parametrize("name", ["lightgbm amount", "xgboost pruned", "boosting amount"])
def test_columns_get_shaps_interventional_values(name):
    shap = pytest.importorskip("shap")
    model = clone(fitted(name)[0])
    table = FULL.astype(np.float32).astype(np.float64) if "boosting" in name else CODED.round(0)
    model.fit(table, YES)
    explainer = shap.TreeExplainer(model, table.head(90), feature_perturbation="interventional")
    ours = formed(model, table.head(90), None)[0].solve(table.tail(20)).values[..., -1]
    np.testing.assert_allclose(ours, explainer.shap_values(table.tail(20)), rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", ["lightgbm", "xgboost", "catboost", "forest", "binned"])
def test_cells_beside_a_threshold_and_unseen_gaps_go_where_the_model_sends_them(name):
    model, table, _ = fitted(name)
    form, bound = formed(model, table)
    rng, rows = np.random.default_rng(0), table.copy()
    nudges = rng.choice([0, 0.05], 400) + rng.choice([0, 1e-9, -1e-9, 1e-7, -1e-7], 400)
    rows["income"] = (rows.income + nudges).mask(rng.random(400) < 0.1)
    rows["age"] = rng.choice([1e-36, -1e-36, 1e-30, -0.0, 1e30, np.nan], 400)
    assert form.agrees(rows, predict_rows(bound.model, rows)).all()


class WithPolicy(LogisticRegression):
    def predict_proba(self, X):
        return np.where(X[["income"]] > 99, 0.5, super().predict_proba(X))


class OwnScaler(StandardScaler):
    pass


def patched(step):
    step.transform = lambda rows, plain=step.transform: plain(rows)
    return step


def piped(step):
    return lambda: make_pipeline(step, LogisticRegression()).fit(FULL, YES)


@pytest.mark.parametrize(
    "make",
    [
        piped(PCA()),
        piped(Normalizer()),
        piped(KNNImputer()),  # which mixes columns only for a row with a gap
        piped(FunctionTransformer(lambda d: d.map(abs))),  # by column, but nothing proves it
        piped(OwnScaler()),
        piped(patched(StandardScaler())),
        piped(PolynomialFeatures()),
        piped(FunctionTransformer(lambda d: d.assign(ratio=d.debt * d.age))),
        lambda: make_pipeline(PCA(), LGBMClassifier(**LGB)).fit(FULL, YES),
        lambda: make_pipeline(PolynomialFeatures(), LGBMClassifier(**LGB)).fit(FULL, YES),
        lambda: sm.Logit.from_formula("y ~ income * debt + age:job", FULL.assign(y=1 * YES)).fit(),
    ],
)
def test_features_may_be_made_from_several_groups(make):
    model = make()
    check(model, FULL, "log-odds")
    check(model, FULL, "log-odds", groups=None)


@pytest.mark.parametrize(
    "make",
    [
        piped(FunctionTransformer(lambda d: d - d.mean())),  # looks across rows
        lambda: WithPolicy().fit(FULL, YES),
        lambda: LGBMRegressor(**LGB, linear_tree=True).fit(FULL, AMOUNT),
        lambda: LGBMRegressor(**LGB, objective="poisson").fit(FULL, GRADE),
        lambda: SGDClassifier(loss="modified_huber", random_state=0).fit(FULL, YES),
        lambda: sm.OLS.from_formula("y ~ I(debt - debt.mean())", FULL.assign(y=AMOUNT)).fit(),
        lambda: sm.Probit(YES, FULL).fit(disp=0),
        lambda: lambda rows: rows.income > 0,
    ],
)
def test_what_is_no_sum_has_none(make):
    assert formed(make(), FULL)[0] is None


def test_there_is_none_on_another_scale():
    assert formed(*fitted("lightgbm")[:2], scale="probability")[0] is None
    assert formed(*fitted("lightgbm classes")[:2], scale="log-odds")[0] is None
    assert formed(*fitted("forest")[:2], scale="log-odds")[0] is None


def test_catboosts_counters_may_join_several_groups():
    model = CatBoostClassifier(**CAT | {"iterations": 40}, max_ctr_complexity=3)
    model.fit(WORDS, YES, cat_features=["job", "late"])
    assert structure_of(model, 5).joint.inputs
    check(model, WORDS, "log-odds")


@pytest.mark.parametrize(
    "step",
    [lambda d: d.assign(debt=d.debt + 1), lambda d: d.assign(late=d.late + 10 * (d.age > 0))],
)
def test_catboosts_counters_may_read_what_a_pipeline_makes(step):
    last = CatBoostClassifier(**CAT | {"iterations": 60}, max_ctr_complexity=3)
    model = make_pipeline(FunctionTransformer(step), last)
    model.fit(WORDS, YES, catboostclassifier__cat_features=["job", "late"])
    assert any(3 in inputs for inputs in structure_of(model, 5).joint.inputs.values())
    check(model, WORDS, "log-odds")


def test_a_misreading_that_only_mixtures_show_is_noticed(monkeypatch):
    table = pd.DataFrame({"a": np.arange(50.0), "b": np.arange(50.0)})
    model = DecisionTreeRegressor().fit(table.assign(b=0), table.a)
    other = DecisionTreeRegressor().fit(table.assign(a=0), table.a)  # the same on every real row
    assert formed(model, table, None)[0] is not None
    monkeypatch.setattr(decomposition, "structure_of", lambda _, width: structure_of(other, width))
    assert formed(model, table, None)[0] is None


def within_groups():
    ratio = FunctionTransformer(lambda d: d.assign(both=d.debt * d.income))
    steps = (ratio, GROUPS["means"]), (PolynomialFeatures(), GROUPS["person"])
    return make_column_transformer(*steps, remainder="passthrough")


@pytest.mark.parametrize(
    ("step", "last", "target", "scale"),
    [
        (within_groups(), LGBMRegressor(**LGB), AMOUNT, "score"),
        (within_groups(), LogisticRegression(), GRADE, "logit"),
        (cw.ConstructedFeatures(GROUPS), LogisticRegression(), YES, "log-odds"),
    ],
)
def test_steps_may_combine_the_columns_of_one_group(step, last, target, scale):
    model = make_pipeline(step, last).fit(FULL, target)
    check(model, FULL, scale)
    check(model, FULL, scale, groups=None)


def test_a_step_that_looks_across_rows_only_for_one_row_is_noticed_at_that_row():
    filling = FunctionTransformer(lambda d: d.fillna(d.mean()))
    model = piped(make_column_transformer((filling, ["debt"]), remainder="passthrough"))()
    form, bound = formed(model, FULL)
    rows = FULL.head(3).assign(debt=[0.5, np.nan, 1])
    answers = predict_rows(bound.model, rows)
    assert form.agrees(rows, answers).tolist() == [True, False, True]
    assert form.solve(rows).agrees(answers).tolist() == [True, False, True]


def test_a_wrong_answer_is_not_agreed_with():
    model, table, _ = fitted("xgboost")
    form, bound = formed(model, table)
    outputs = predict_rows(bound.model, table.head(2))
    nudged = replace(outputs, values=outputs.values + np.array([[0, 0], [1e-4, -1e-4]]))
    assert form.agrees(table.head(2), nudged).tolist() == [True, False]
    assert form.solve(table.head(2)).agrees(nudged).tolist() == [True, False]


def test_a_category_that_the_background_lacks_belongs_to_its_column():
    model, table, scale = fitted("logistic")
    check(model, pd.concat([table[table.job == "a"].head(30), table[table.job == "b"]]), scale)


@pytest.mark.filterwarnings("ignore:Skipping features without any observed values")
@pytest.mark.parametrize("usual", [None, np.nan])
def test_columns_after_an_imputers_empty_one_keep_their_own_values(usual):
    """An imputer drops a column that held only NaN, and keeps one whose usual cell is None."""
    table = WORDS[["job", "late", "age"]].astype(object)
    table.insert(0, "note", pd.Series([usual] * len(table), dtype=object))
    steps = SimpleImputer(strategy="most_frequent"), OrdinalEncoder(), DecisionTreeRegressor()
    check(make_pipeline(*steps).fit(table, table.job > "c"), table, "score", groups=None)


@pytest.mark.parametrize("name", ["logistic", "lightgbm"])
def test_a_threshold_that_was_never_fitted_is_read_through(name):
    model, table, scale = fitted(name)
    wrapper = FixedThresholdClassifier(model, threshold=0.9)
    check(wrapper, table, scale)
    rows = table.iloc[30:70]
    assert (wrapper.predict(rows) != model.predict(rows)).any()
    assert formed(wrapper, table)[1].model.decide(rows) == wrapper.predict(rows).tolist()


def test_a_model_without_a_split_gives_zeros():
    form, _ = formed(DecisionTreeRegressor().fit(FULL, np.full(400, 2.0)), FULL)
    assert form.base.tolist() == form.solve(FULL.head(1)).scores[0].tolist() == [2]
    assert not form.solve(FULL.head(2)).column_values().any()
