"""Made-up applicants with gaps and categories, and small models of each kind fitted on them."""

from functools import cache

import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

_rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "income": _rng.lognormal(10, 0.4, 240).round(2),
        "debt": np.where(_rng.random(240) < 0.15, np.nan, _rng.random(240)),
        "late": _rng.poisson(1, 240),
        "job": pd.Categorical(_rng.choice(["office", "sales", "self"], 240)),
        "years": _rng.integers(1, 30, 240).astype(float),
    }
)
_risk = TABLE.late + 3 * TABLE.debt.fillna(0.9) * (TABLE.job != "office") - TABLE.income / 1e4
BAD = (_risk + _rng.normal(size=240) > 0).astype(int)
GROUPS = {
    "capacity": {"columns": ["income", "debt"], "wording": "Ability to repay"},
    "work": ["years", "job"],
}
RULE = {"adverse": 1, "cutoff": 0.3}
KINDS = ["lightgbm", "xgboost", "catboost", "histogram", "logistic", "calibrated"]


def unfitted(kind):
    if kind == "lightgbm":
        from lightgbm import LGBMClassifier

        return LGBMClassifier(n_estimators=8, n_jobs=1, verbose=-1)
    if kind == "xgboost":
        from xgboost import XGBClassifier

        return XGBClassifier(n_estimators=8, max_depth=3, enable_categorical=True, n_jobs=1)
    if kind == "catboost":
        from catboost import CatBoostClassifier

        quiet = {"thread_count": 1, "allow_writing_files": False, "verbose": 0}
        return CatBoostClassifier(8, depth=3, cat_features=["job"], one_hot_max_size=5, **quiet)
    if kind == "calibrated":
        return CalibratedClassifierCV(unfitted("lightgbm"), cv=2)
    if kind == "histogram":
        return HistGradientBoostingClassifier(max_iter=8)
    numbers = make_pipeline(SimpleImputer(), StandardScaler()), ["income", "debt", "late", "years"]
    steps = make_column_transformer(numbers, (OneHotEncoder(), ["job"]))
    return make_pipeline(steps, LogisticRegression())


@cache
def fitted(kind):
    return unfitted(kind).fit(TABLE, BAD)


def black_box(rows):
    risk = rows.late * rows.debt.fillna(0.9) - rows.income / 3e4 + (rows.job == "self") / rows.years
    return 1 / (1 + np.exp(-risk))


def as_json(table):
    """Return the rows as a service gets them, with None for a gap."""
    return table.astype(object).where(table.notna(), None).to_dict("records")
