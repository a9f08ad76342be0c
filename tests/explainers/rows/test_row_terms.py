"""Links, calibration, votes and stacks, against calling the real model on every mixed row."""

import pickle
from functools import cache
from itertools import permutations, product

import catboost as cb
import cloudpickle
import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xgboost as xgb
from additive_models import AMOUNT, CAT, CODED, FULL, GRADE, GROUPS, LGB, TABLE, WORDS, XGB, YES
from additive_models import encoded as one_hot
from sklearn import ensemble as en
from sklearn import linear_model as lm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import LinearSVC

import chunkwise as cw
from chunkwise.attribution.exact import all_coalitions
from chunkwise.explainers.rows import mixtures
from chunkwise.models.watch import ModelWatch

COUNT = np.exp(AMOUNT).round()
MEMBERS = [*GROUPS.values(), ["late"]]


def boosted():
    return lgb.LGBMClassifier(**LGB)


def with_ratio(model):
    return make_pipeline(FunctionTransformer(lambda d: d.assign(both=d.debt * d.age)), model)


def three():
    forest = en.RandomForestClassifier(4, min_samples_leaf=30, random_state=0)
    return [("a", boosted()), ("b", "drop"), ("c", lm.LogisticRegression()), ("d", forest)]


def case(model, table=TABLE, target=YES, scale=None, **fitting):
    return lambda: (model.fit(table, target, **fitting), table, scale)


CASES = {
    "probabilities": case(boosted(), scale="probability"),
    "xgboost's probabilities": case(xgb.XGBClassifier(**XGB), scale="probability"),
    "log-odds of three classes": case(boosted(), target=GRADE, scale="log-odds"),
    "a logistic's probabilities": case(
        one_hot(lm.LogisticRegression(), 1), WORDS, YES, "probability"
    ),
    "poisson": case(lgb.LGBMRegressor(**LGB, objective="poisson"), target=COUNT),
    "tweedie": case(xgb.XGBRegressor(**XGB, objective="reg:tweedie"), target=COUNT),
    "catboost's poisson": case(cb.CatBoostRegressor(**CAT, loss_function="Poisson"), CODED, COUNT),
    "linear tweedie": case(lm.TweedieRegressor(power=1.5, alpha=0), FULL, COUNT),
    "probit": lambda: (sm.Probit(YES, FULL).fit(disp=0), FULL, None),
    "shared sigmoids": case(lm.SGDClassifier("log_loss", alpha=0.1, random_state=0), FULL, GRADE),
    "sigmoid": case(CalibratedClassifierCV(boosted(), cv=3)),
    "isotonic": case(
        CalibratedClassifierCV(boosted(), method="isotonic", cv=3), scale="probability"
    ),
    "isotonic xgboost": case(
        CalibratedClassifierCV(xgb.XGBClassifier(**XGB), method="isotonic", cv=2),
        scale="probability",
    ),
    "calibrated classes": case(CalibratedClassifierCV(boosted(), cv=2), target=GRADE),
    "calibrated margin": case(CalibratedClassifierCV(LinearSVC(), ensemble=False), FULL),
    "calibrated later": lambda: case(
        CalibratedClassifierCV(FrozenEstimator(boosted().fit(TABLE, YES)))
    )(),
    "calibrated ratio": case(CalibratedClassifierCV(with_ratio(boosted()), cv=2)),
    "ratio, then calibrated": case(with_ratio(CalibratedClassifierCV(boosted(), cv=2))),
    "calibrated components": case(
        CalibratedClassifierCV(make_pipeline(PCA(), boosted()), cv=2), FULL
    ),
    "calibrated counters": case(
        CalibratedClassifierCV(
            cb.CatBoostClassifier(**CAT | {"iterations": 40}, max_ctr_complexity=3), cv=2
        ),
        WORDS,
        cat_features=["job", "late"],
    ),
    "vote": case(en.VotingClassifier(three(), voting="soft", weights=[3, 9, 1, 2]), FULL),
    "vote on amounts": case(
        en.VotingRegressor([("a", lgb.LGBMRegressor(**LGB)), ("b", lm.Ridge())]), FULL, AMOUNT
    ),
    "stack": case(en.StackingClassifier([("a", boosted()), ("b", xgb.XGBClassifier(**XGB))], cv=2)),
    "stack of classes": case(en.StackingClassifier(three(), cv=2, passthrough=True), FULL, GRADE),
    "stack of amounts": case(
        en.StackingRegressor([("a", lgb.LGBMRegressor(**LGB)), ("b", lm.Ridge())], cv=2),
        *(FULL, AMOUNT),
    ),
    "nested": case(
        FixedThresholdClassifier(
            make_pipeline(
                StandardScaler(),
                CalibratedClassifierCV(en.VotingClassifier(three(), voting="soft"), cv=2),
            )
        ),
        FULL,
    ),
    "one against the rest": case(OneVsRestClassifier(boosted()), CODED, GRADE),
    "logarithm of the target": case(
        TransformedTargetRegressor(lgb.LGBMRegressor(**LGB), func=np.log1p, inverse_func=np.expm1),
        target=COUNT,
    ),
}


@cache
def fitted(name):
    return CASES[name]()


def scores(model, rows, scale):
    """Score the last label."""
    if not hasattr(model, "predict_proba") and scale == "score":
        return np.asarray(model.predict(rows), np.float64)
    answers = (
        model.predict_proba(rows)[:, -1] if hasattr(model, "classes_") else model.predict(rows)
    )
    answers = np.asarray(answers, np.float64)
    return np.log(answers / (1 - answers)) if scale == "log-odds" else answers


def brute_force(model, row, background, scale):
    """Return each column's mean gain over the orders that keep groups whole, and the base."""
    masks, size, columns = all_coalitions(5), len(background), list(background)
    both = pd.concat([background, row], ignore_index=True)
    sources = np.where(masks[:, None], size, np.arange(size)[:, None]).reshape(-1, 5)
    mixed = pd.DataFrame({it: both[it].array.take(sources[:, at]) for at, it in enumerate(both)})
    game = scores(model, mixed, scale).reshape(-1, size).mean(axis=1)
    insides = (product(*map(permutations, order)) for order in permutations(MEMBERS))
    orders = np.array(
        [[columns.index(it) for it in sum(one, ())] for each in insides for one in each]
    )
    joined = np.cumsum(2**orders, axis=1)
    gains = game[joined] - game[joined - 2**orders]
    return {name: gains[orders == at].mean() for at, name in enumerate(columns)}, game[0]


def last_label(model):
    return len(model.classes_) - 1 if hasattr(model, "predict_proba") else None


@pytest.mark.parametrize("name", CASES)
def test_it_equals_brute_force(name):
    model, table, scale = fitted(name)
    background, rows = table.iloc[100:170], table.iloc[30:33]
    label = 1 if name == "probit" else last_label(model)
    explainer = cw.RowExplainer(model, background, GROUPS, scale=scale, label=label)
    portfolio, e = explainer.explain_rows(rows), explainer.explain(rows.head(1))
    assert e.settings.route == "terms"
    assert not portfolio.stderr.to_numpy().any()
    assert not e.stderr.any()
    assert not [note for note in portfolio.notes if note.code == "no-closed-form"]
    # XGBoost adds in single precision, and the steep parts of isotonic calibration magnify that.
    most = 1e-5 if name == "isotonic xgboost" else 1e-6
    for at in reversed(range(len(rows))):
        by_column, base = brute_force(model, rows.iloc[[at]], background, portfolio.scale)
        truth = [sum(by_column[column] for column in members) for members in MEMBERS]
        np.testing.assert_allclose(portfolio.values.iloc[at], truth, rtol=0, atol=most)
        assert portfolio.scores.base.iloc[at] == pytest.approx(base, abs=most)
    np.testing.assert_allclose(e.values, truth, rtol=0, atol=most)
    children = [child.value for chunk in e.chunks for child in chunk.children]
    expected = [by_column[column] for members in MEMBERS for column in members]
    np.testing.assert_allclose(children, expected, rtol=0, atol=most)


def test_the_model_is_asked_about_few_rows_and_is_left_as_it_was(monkeypatch):
    model, table, _ = fitted("stack")
    explainer, asked = cw.RowExplainer(model, table, GROUPS), []
    before, predict = dict(vars(model)), lgb.Booster.predict
    monkeypatch.setattr(
        lgb.Booster, "predict", lambda it, X, **more: asked.append(len(X)) or predict(it, X, **more)
    )
    explainer.explain_rows(table.head(20))
    assert sum(asked) < 1000  # of 20 × 6 × 400 mixtures
    assert vars(model)["estimators_"] is before["estimators_"]
    assert isinstance(model.estimators_[0], lgb.LGBMClassifier)


def test_a_stacks_own_predictions_are_not_taken_for_an_edit():
    model = en.StackingClassifier([("a", boosted())], cv=2).fit(FULL, YES)
    watch = ModelWatch(model)
    model.predict_proba(FULL)
    assert watch.is_unchanged()
    model.final_estimator_.coef_[0, 0] += 1
    assert not watch.is_unchanged()


def test_many_masks_and_a_sampled_background_get_what_the_model_itself_gives(monkeypatch):
    monkeypatch.setattr(mixtures, "_MOST_CELLS", 60 * 3 * 7)  # 7 masks at a time
    monkeypatch.setattr(mixtures, "_ANSWERS_AT_ONCE", 100)
    model, table, _ = fitted("sigmoid")
    ours, called = (
        cw.explain_rows(it, table.head(3), table, sample=60, label=1)
        for it in (model, lambda rows: model.predict_proba(rows))
    )
    assert ours.stderr.to_numpy().all()
    np.testing.assert_allclose(ours.values, called.values, atol=1e-9)
    np.testing.assert_allclose(ours.stderr, called.stderr, atol=1e-9)


def test_a_contrast_is_worked_out_from_the_terms_too():
    model, table, _ = fitted("calibrated classes")
    ours, called = (
        cw.explain_row(it, table.head(1), table.tail(50), GROUPS, label=2, versus=0)
        for it in (model, lambda rows: model.predict_proba(rows))
    )
    assert (ours.settings.route, called.settings.route) == ("terms", "model")
    np.testing.assert_allclose(ours.values, called.values, atol=1e-9)


def test_a_column_that_no_member_reads_is_no_reason():
    table = CODED.assign(unused=0.0)
    model = CalibratedClassifierCV(xgb.XGBClassifier(**XGB), cv=2).fit(table, YES)
    rows = table.head(20).assign(unused=1.0)
    portfolio = cw.explain_rows(model, rows, table, GROUPS, label=1)
    assert "unused" not in set(portfolio.reasons(9).group)


class OwnVote(en.VotingClassifier):
    pass


@pytest.mark.parametrize(
    "model",
    [
        en.VotingClassifier([("a", boosted()), ("b", KNeighborsClassifier())], voting="soft"),
        en.StackingClassifier([("a", boosted())], stack_method="predict", cv=2),
        OwnVote([("a", boosted())], voting="soft"),
    ],
)
def test_a_model_with_a_part_that_cannot_be_read_is_called(model):
    e = cw.explain_row(model.fit(FULL, YES), FULL.head(1), FULL.tail(30), GROUPS, refine=0)
    assert e.settings.route == "model"


def test_a_member_that_is_refitted_later_is_not_explained_by_its_old_trees():
    model = en.VotingClassifier([("a", boosted()), ("b", boosted())], voting="soft").fit(FULL, YES)
    explainer = cw.RowExplainer(model, FULL.tail(40), GROUPS, label=1)
    explainer.reasons(FULL.iloc[0].to_dict())
    model.estimators_[1].fit(FULL, ~YES)
    by_column, _ = brute_force(model, FULL.head(1), FULL.tail(40), "log-odds")
    truth = [sum(by_column[column] for column in members) for members in MEMBERS]
    np.testing.assert_allclose(explainer.explain(FULL.head(1)).values, truth, atol=1e-9)
    found = explainer.reasons(FULL.iloc[0].to_dict()).values
    np.testing.assert_allclose(list(found.values()), truth, atol=1e-9)


@pytest.mark.parametrize("last", [lm.LogisticRegression(), en.RandomForestClassifier(3)])
def test_a_mixture_that_the_model_cannot_answer_is_not_answered_for_it(last):
    """No row of the table divides by zero, but one row's cells and the background's together do."""
    table = pd.DataFrame({"a": np.arange(1.0, 41), "b": np.arange(41.0, 81)})
    ratio = FunctionTransformer(lambda d: (1 / (d.a - d.b)).to_frame("ratio") * d[["a"]].to_numpy())
    model = make_pipeline(ratio, last).fit(table, table.a > 20)
    rows = pd.DataFrame({"a": [5.5, 50.0], "b": [50.5, 90.0]})
    with pytest.warns(UserWarning, match="Not explained: 1 row"):
        portfolio = cw.explain_rows(model, rows, table)
    assert portfolio.values.isna().all(axis=1).tolist() == [False, True]


@pytest.mark.parametrize("method", [None, "temperature"])
def test_forests_that_are_unanimous_give_probabilities_of_exactly_0_and_1(method):
    forests = [(str(size), en.RandomForestClassifier(size, random_state=0)) for size in (20, 21)]
    model = en.VotingClassifier(forests, voting="soft")
    if method:
        if "temperature" not in CalibratedClassifierCV.__doc__:
            pytest.skip("needs scikit-learn 1.8")
        model = CalibratedClassifierCV(forests[0][1], method=method, cv=2)
    model.fit(FULL, FULL.debt > FULL.debt.median())
    ours, called = (
        cw.explain_row(it, FULL.head(1), FULL.tail(40), GROUPS, label=1)
        for it in (model, lambda rows: model.predict_proba(rows))
    )
    assert (ours.settings.route, ours.settings.scale) == ("terms", called.settings.scale)
    np.testing.assert_allclose(ours.values, called.values, atol=1e-9)


@pytest.mark.parametrize(
    "name", ["probabilities", "a logistic's probabilities", "calibrated counters"]
)
def test_an_explainer_can_be_sent_to_another_process(name):
    model, table, _ = fitted(name)
    explainer = cw.RowExplainer(model, table.tail(40), GROUPS)
    first = explainer.explain_rows(table.head(3))
    copied = pickle.loads(cloudpickle.dumps(explainer))
    np.testing.assert_allclose(copied.explain_rows(table.head(3)).values, first.values, atol=1e-12)
