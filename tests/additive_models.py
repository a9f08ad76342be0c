"""A small table with gaps and categories, and a tiny model of every kind that has a closed form."""

from functools import cache

import catboost as cb
import lightgbm as lgb
import numpy as np
import pandas as pd
import statsmodels.api as sm
import xgboost as xgb
from sklearn import ensemble as en
from sklearn import linear_model as lm
from sklearn import preprocessing as pre
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor


def _table(rows=400):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "income": rng.normal(size=rows).round(1),  # tenths, which single precision rounds
            "job": pd.Categorical(rng.choice([*"abcde"], rows), categories=[*"dbeac"]),
            "debt": np.where(rng.random(rows) < 0.2, np.nan, rng.normal(size=rows)),
            "late": rng.integers(-1, 3, rows),
            "age": np.where(rng.random(rows) < 0.3, 0, rng.normal(size=rows)),
        }
    )
    table.loc[rng.random(rows) < 0.1, "job"] = None
    table.loc[30, ["job", "debt", "age"]] = None, np.nan, 0  # the first row that tests explain
    debt, is_clerk = table.debt.fillna(1.5), table.job.isin(["a", "d"])
    amount = table.income * debt * is_clerk + table.late * (table.age == 0) + debt - is_clerk
    return table, (amount + table.income + rng.normal(size=rows)).to_numpy() / 4


TABLE, AMOUNT = _table()
YES, GRADE = AMOUNT > 0.1, np.digitize(AMOUNT, [-0.1, 0.3])
GROUPS = {"means": ["debt", "income"], "person": ["job", "age"]}
CODED = TABLE.assign(job=TABLE.job.cat.codes.astype(float).replace(-1, np.nan))
FULL = CODED.fillna(-1.0)
WORDS = TABLE.assign(job=TABLE.job.astype(object).fillna("none").astype(str))
NUMBERS = ["income", "debt", "late", "age"]

LGB = {"n_estimators": 6, "num_leaves": 12, "min_child_samples": 4, "verbose": -1, "n_jobs": 1}
LGB |= {"min_data_per_group": 5, "cat_smooth": 1, "learning_rate": 0.3}
XGB = {"n_estimators": 6, "max_depth": 4, "enable_categorical": True, "n_jobs": 1}
CAT = {"iterations": 8, "depth": 4, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
FOREST = {"n_estimators": 3, "random_state": 0}
BOOSTED = {"n_estimators": 5, "max_depth": 4, "random_state": 0}
BINNED = {"max_iter": 5, "min_samples_leaf": 5}
HELD_OUT = {"eval_set": [(TABLE[::2], np.where(np.arange(200) % 4, YES[::2], ~YES[::2]))]}


def encoded(model, sparse=False):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), pre.StandardScaler())
    words = pre.OneHotEncoder(drop="first", max_categories=5)
    steps = (words, ["job"]), (numbers, ["debt", "income"])
    encoder = make_column_transformer(*steps, remainder="passthrough", sparse_threshold=sparse)
    return make_pipeline(encoder, model)


def case(model, table, target, scale, **fitting):
    return lambda: (model.fit(table, target, **fitting), table, scale)


def formula(kind, target, scale, **options):
    table = WORDS.fillna(0.0)
    terms = "y ~ job + C(late) + np.tanh(debt) + income + I(income**2) + center(age)"
    return lambda: (
        kind.from_formula(terms, table.assign(y=target), **options).fit(disp=0),
        *(table, scale),
    )


CASES = {
    "lightgbm": case(lgb.LGBMClassifier(**LGB), TABLE, YES, "log-odds"),
    "lightgbm classes": case(lgb.LGBMClassifier(**LGB), TABLE, GRADE, "logit"),
    "lightgbm classes apart": case(
        lgb.LGBMClassifier(**LGB, objective="multiclassova"), TABLE, GRADE, "log-odds"
    ),
    "lightgbm amount": case(lgb.LGBMRegressor(**LGB), TABLE, AMOUNT, "score"),
    "lightgbm zero as missing": case(
        lgb.LGBMClassifier(**LGB, zero_as_missing=True, sigmoid=0.7), TABLE, YES, "log-odds"
    ),
    "lightgbm no missing": case(
        lgb.LGBMRegressor(**LGB, use_missing=False), CODED, AMOUNT, "score", categorical_feature=[1]
    ),
    "lightgbm dart": case(lgb.LGBMClassifier(**LGB, boosting_type="dart"), TABLE, YES, "log-odds"),
    "lightgbm forest": case(
        lgb.LGBMClassifier(**LGB, boosting_type="rf", subsample=0.6, subsample_freq=1),
        *(TABLE, GRADE, "logit"),
    ),
    "lightgbm stopped early": case(
        lgb.LGBMClassifier(**LGB | {"n_estimators": 40}),
        *(TABLE, YES, "log-odds"),
        **HELD_OUT,
        callbacks=[lgb.early_stopping(3, verbose=False)],
    ),
    "xgboost": case(xgb.XGBClassifier(**XGB), TABLE, YES, "log-odds"),
    "xgboost classes": case(xgb.XGBClassifier(**XGB), TABLE, GRADE, "logit"),
    "xgboost amount": case(xgb.XGBRegressor(**XGB, max_cat_to_onehot=9), TABLE, AMOUNT, "score"),
    "xgboost zero as missing": case(xgb.XGBRegressor(**XGB, missing=0), CODED, AMOUNT, "score"),
    "xgboost pruned": case(
        xgb.XGBClassifier(**XGB | {"enable_categorical": False}, tree_method="exact", gamma=4),
        *(CODED, YES, "log-odds"),
    ),
    "xgboost dart": case(
        xgb.XGBClassifier(**XGB, booster="dart", rate_drop=0.5), TABLE, YES, "log-odds"
    ),
    "xgboost forest": case(xgb.XGBRFClassifier(**XGB), TABLE, GRADE, "logit"),
    "xgboost vector leaves": case(
        xgb.XGBClassifier(**XGB, multi_strategy="multi_output_tree"), CODED, GRADE, "logit"
    ),
    "xgboost stopped early": case(
        xgb.XGBClassifier(**XGB | {"n_estimators": 40}, early_stopping_rounds=3),
        *(TABLE, YES, "log-odds"),
        **HELD_OUT,
        verbose=False,
    ),
    "xgboost on a sparse matrix": case(
        encoded(xgb.XGBClassifier(**XGB), sparse=1.0), WORDS, YES, "log-odds"
    ),
    "xgboost linear": case(
        xgb.XGBClassifier(booster="gblinear", n_estimators=5, n_jobs=1), CODED, GRADE, "logit"
    ),
    "xgboost booster": lambda: (
        fitted("xgboost stopped early")[0].get_booster(),
        TABLE,
        "log-odds",
    ),
    "lightgbm booster": lambda: (fitted("lightgbm classes")[0].booster_, TABLE, "logit"),
    "catboost": case(cb.CatBoostClassifier(**CAT), CODED, YES, "log-odds"),
    "catboost counters": case(
        cb.CatBoostClassifier(**CAT), WORDS, YES, "log-odds", cat_features=["job", "late"]
    ),
    "catboost one-hot classes": case(
        cb.CatBoostClassifier(**CAT, one_hot_max_size=4, nan_mode="Max"),
        *(WORDS, GRADE, "logit"),
        cat_features=["job", "late"],
    ),
    "catboost amount": case(
        cb.CatBoostRegressor(**CAT), WORDS, AMOUNT, "score", cat_features=["job"]
    ),
    "catboost by leaf": case(
        cb.CatBoostClassifier(**CAT, grow_policy="Lossguide"), CODED, GRADE, "logit"
    ),
    "tree": case(DecisionTreeClassifier(random_state=0), CODED, YES, "probability"),
    "tree amount": case(DecisionTreeRegressor(random_state=0), CODED, AMOUNT, "score"),
    "forest": case(en.RandomForestClassifier(**FOREST), CODED, GRADE, "probability"),
    "forest of two amounts": case(
        en.RandomForestRegressor(**FOREST), CODED, np.c_[AMOUNT, GRADE], "score"
    ),
    "extra trees": case(en.ExtraTreesClassifier(**FOREST), CODED, YES, "probability"),
    "bagging": case(en.BaggingClassifier(**FOREST, max_features=4), CODED, YES, "probability"),
    "boosting": case(en.GradientBoostingClassifier(**BOOSTED), FULL, GRADE, "logit"),
    "boosting exponential": case(
        en.GradientBoostingClassifier(**BOOSTED, loss="exponential"), FULL, YES, "log-odds"
    ),
    "boosting amount": case(en.GradientBoostingRegressor(**BOOSTED), FULL, AMOUNT, "score"),
    "binned": case(en.HistGradientBoostingClassifier(**BINNED), TABLE, YES, "log-odds"),
    "binned classes": case(en.HistGradientBoostingClassifier(**BINNED), CODED, GRADE, "logit"),
    "binned amount": case(en.HistGradientBoostingRegressor(**BINNED), TABLE, AMOUNT, "score"),
    "logistic": case(encoded(lm.LogisticRegression()), WORDS, YES, "log-odds"),
    "logistic classes": case(encoded(lm.LogisticRegression(), 1.0), WORDS, GRADE, "logit"),
    "statsmodels logit": lambda: (
        sm.Logit(YES, sm.add_constant(FULL)).fit(disp=0),
        *(FULL, "log-odds"),
    ),
    "statsmodels arrays": lambda: (
        sm.OLS(AMOUNT, sm.add_constant(FULL.to_numpy(), prepend=False)).fit(),
        *(FULL, "score"),
    ),
    "statsmodels formula": formula(sm.GLM, YES, "log-odds", family=sm.families.Binomial()),
    "statsmodels classes": formula(sm.MNLogit, GRADE, "logit"),
    "lasso": case(lm.Lasso(0.02), FULL, AMOUNT, "score"),
    "margin": case(LinearSVC(), FULL, YES, "score"),
    "encoded forest": case(
        encoded(en.RandomForestClassifier(**FOREST), 1.0), WORDS, YES, "probability"
    ),
    "searched": case(
        GridSearchCV(encoded(lm.Ridge()), {"ridge__alpha": [1]}, cv=2), WORDS, AMOUNT, "score"
    ),
    "every known step": case(
        make_pipeline(
            make_column_transformer(
                (pre.TargetEncoder(), ["job"]),
                (pre.KBinsDiscretizer(3, strategy="uniform"), ["income", "age"]),
                (pre.SplineTransformer(n_knots=3), ["age", "income"]),
                (make_pipeline(SimpleImputer(), pre.FunctionTransformer(np.tanh)), ["debt"]),
                (pre.OrdinalEncoder(), ["late", "job"]),
            ),
            VarianceThreshold(0.01),
            lm.LogisticRegression(),
        ),
        *(WORDS, GRADE, "logit"),
    ),
    "a union of steps": case(
        make_pipeline(
            make_union(
                pre.FunctionTransformer(np.clip, kw_args={"a_min": -1, "a_max": 1}),
                FrozenEstimator(pre.MinMaxScaler().fit(CODED)),
            ),
            lgb.LGBMClassifier(**LGB),
        ),
        *(CODED, YES, "log-odds"),
    ),
    "own steps of one column": case(
        make_pipeline(
            make_column_transformer(
                *((pre.FunctionTransformer(lambda d: d.clip(-1, 1)), [it]) for it in CODED)
            ),
            lgb.LGBMClassifier(**LGB),
        ),
        *(CODED, YES, "log-odds"),
    ),
}


@cache
def fitted(name):
    """Return a model, the table that it reads, and the scale on which it is a sum."""
    return CASES[name]()
