"""A lender's small linear model with a closed form, and a real server of it on loopback."""

import threading
from functools import cache

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from workbenches import client_of

import chunkwise as cw
from chunkwise.web.options import AnswerOptions, WorkbenchLimits
from chunkwise.web.workbench.rows.routes import served_rows
from chunkwise.web.workbench.rows.service import RowService

JOBS = ["clerk", "nurse", "<b>owner</b>"]
_rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "income": _rng.normal(40, 9, 60).round(4),
        "debt": np.where(np.arange(60) % 7, _rng.uniform(0.1, 0.6, 60).round(5), np.nan),
        "late": _rng.integers(0, 4, 60),
        "job": _rng.choice(JOBS, 60, p=[0.2, 0.6, 0.2]),
    }
)
GROUPS = {"capacity": {"columns": ["income", "debt"], "wording": "Ability to repay"}}
RULE = {"adverse": "bad", "cutoff": 0.5}
ROW = {"income": 31.5, "debt": 0.55, "late": 3, "job": "clerk"}
# It takes a missing debt, but no missing income and no other job.
MODEL = make_pipeline(
    make_column_transformer(
        (OneHotEncoder(), ["job"]), (SimpleImputer(), ["debt"]), remainder="passthrough"
    ),
    LogisticRegression(max_iter=1000),
).fit(TABLE, np.where(TABLE.late + _rng.normal(size=60) > TABLE.income / 20, "bad", "good"))


def risk(rows):
    """A function of rows, for the label 1, which has no closed form."""
    if rows.late.eq(99).any():
        raise RuntimeError("no fuse")
    return 1 / (1 + np.exp(rows.income / 20 - rows.late * (1 + rows.debt.fillna(0))))


class Held:
    """The function ``risk``, which waits on any row that is ``late`` by 7 until it is let go."""

    __name__ = "risk"

    def __init__(self):
        self.go, self.is_waiting, self.seen = threading.Event(), False, []

    def __call__(self, rows):
        self.seen.append(set(rows.late))
        if rows.late.eq(7).any():
            self.is_waiting = True
            self.go.wait(60)
            self.is_waiting = False
        return risk(rows)


def explainer_of(model=MODEL, table=TABLE, groups=GROUPS, **options):
    rule = RULE if model is MODEL else RULE | {"adverse": 1}
    return cw.RowExplainer(model, table, groups, **rule | options)


_usual_explainer = cache(explainer_of)


def serving_rows(explainer=None, token=None, id_column=None, **limits):
    chosen = AnswerOptions(id_column=id_column)
    service = RowService(explainer or _usual_explainer(), chosen, WorkbenchLimits(**limits), {})
    return client_of(served_rows(service), token)
