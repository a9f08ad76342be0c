"""Reasons for one applicant at once, and batches under production pipelines, on HMEQ and Taiwan.

Times are processor time on one thread. Each figure is a ratio of two times in this run. To set the
batches beside another checkout of chunkwise, give the path of its ``src`` folder:

    python benchmarks/realtime.py [--against PATH/src] [row] [batch] [pipelines]
"""

import argparse
import json
import os
import subprocess
import sys
import time
from functools import cache
from statistics import median

import joblib
import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from common import WORK, data_file, machine
from lightgbm import LGBMClassifier
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier

import chunkwise as cw

BACKGROUND, ROWS, LIVE_ROWS, TURN = 1000, 5000, 300, 30
TABLES = {
    "HMEQ": ("hmeq.csv", "BAD", "hmeq"),
    "Taiwan": ("taiwan_credit_default.csv.gz", "default_payment_next_month", "taiwan-credit"),
}
RATIOS = {
    "HMEQ": {"inside": ("DELINQ", "CLNO"), "across": ("LOAN", "VALUE")},
    "Taiwan": {"inside": ("BILL_AMT1", "BILL_AMT2"), "across": ("BILL_AMT1", "LIMIT_BAL")},
}
CATEGORIES = {"HMEQ": ["REASON", "JOB"], "Taiwan": ["SEX", "EDUCATION", "MARRIAGE"]}


class Ratio(TransformerMixin, BaseEstimator):
    def __init__(self, above, below):
        self.above, self.below = above, below

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        X = X.copy()
        X["ratio"] = X[self.above] / (X[self.below].abs() + 1)
        return X


class HiddenRatio(Ratio):
    """The same feature, made in a way that chunkwise cannot follow."""

    def transform(self, X):
        return super().transform(X) if len(X) else X


def booster():
    return LGBMClassifier(n_estimators=300, n_jobs=1, verbose=-1)


def stack():
    members = [("lightgbm", booster()), ("xgboost", XGBClassifier(n_estimators=300, n_jobs=1))]
    return StackingClassifier(members, cv=2)


MODELS = {
    "plain": lambda _: booster(),
    "xgboost": lambda _: XGBClassifier(n_estimators=300, n_jobs=1),
    "a ratio inside a group": lambda it: make_pipeline(Ratio(*RATIOS[it]["inside"]), booster()),
    "a ratio across groups": lambda it: make_pipeline(Ratio(*RATIOS[it]["across"]), booster()),
    "a hidden ratio": lambda it: make_pipeline(HiddenRatio(*RATIOS[it]["across"]), booster()),
    "sigmoid, one model": lambda _: CalibratedClassifierCV(booster(), cv=2, ensemble=False),
    "isotonic, five folds": lambda _: CalibratedClassifierCV(booster(), method="isotonic"),
    "CatBoost's defaults": lambda it: CatBoostClassifier(
        cat_features=CATEGORIES[it], verbose=0, allow_writing_files=False, thread_count=1
    ),
    "a stack of boosters": lambda _: stack(),
}
PIPELINES = list(MODELS)[3:]


@cache
def loaded(name, kind):
    """Categories become numbers for all but CatBoost, since shap takes no categorical split."""
    file, target, groups = TABLES[name]
    table = pd.read_csv(data_file(file)).drop(columns="ID", errors="ignore")
    for column in table.select_dtypes(exclude="number"):
        cells = table[column].fillna("missing")
        table[column] = cells if "CatBoost" in kind else cells.astype("category").cat.codes
    table, truth = table.drop(columns=target), table[target].astype(int)
    path = WORK / "realtime" / f"{name}, {kind}.joblib"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        joblib.dump(MODELS[kind](name).fit(table, truth), path)
    return joblib.load(path), table, groups


def seconds(function, *arguments, **options):
    started = time.process_time()
    function(*arguments, **options)
    return time.process_time() - started


def shap_explainer(model, background):
    import shap

    masker = shap.maskers.Independent(background, max_samples=len(background))
    return shap.TreeExplainer(model, masker, feature_perturbation="interventional")


def one_row(name):
    for kind in MODELS:
        model, table, groups = loaded(name, kind)
        background = table.sample(BACKGROUND, random_state=0) if kind in PIPELINES else table
        started = time.process_time()
        explainer = cw.RowExplainer(model, background, groups, adverse=1, cutoff=0.3).warm_up()
        preparing = time.process_time() - started
        peer = shap_explainer(model, table.sample(100, random_state=0)) if kind == "plain" else None
        ours, own, theirs = [], [], []
        # They take turns, so that all meet the same noise, but each runs warm as in a service.
        for start in range(0, TURN if kind in PIPELINES else LIVE_ROWS, TURN):
            rows = [table.iloc[[at]] for at in range(start, start + TURN)]
            records = [row.to_dict("records")[0] for row in rows]
            ours += [seconds(explainer.reasons, record) for record in records]
            own += [seconds(model.predict_proba, row) for row in rows]
            theirs += [seconds(peer.shap_values, row) if peer else np.nan for row in rows]
        ours, own, theirs = (1e3 * median(each) for each in (ours, own, theirs))
        print(
            f"{name}, {kind}, against {len(background):,} rows: {ours:.2f} ms",
            f"after {preparing:.1f} s of preparing;",
            f"{ours / own:.1f} times predict_proba's {own:.2f}",
            f"and {theirs / ours:.1f} times less than shap's {theirs:.1f}" if peer else "",
            flush=True,
        )


def batch_time(name, kind, rows, size=None):
    """Return the milliseconds a row, including the reading of the model and the background."""
    model, table, groups = loaded(name, kind)
    background = table if size is None else table.sample(size, random_state=0)
    options = {"label": 1, "progress": False}
    cw.explain_rows(model, table.head(1), background.head(50), groups, **options)  # for the imports
    taken = seconds(cw.explain_rows, model, table.head(rows), background, groups, **options)
    return 1e3 * taken / rows


def batch(name):
    model, table, _ = loaded(name, "plain")
    peer = shap_explainer(model, table.sample(BACKGROUND, random_state=0))
    theirs = 1e3 * seconds(peer.shap_values, table.head(40)) / 40
    kinds = "plain", "a ratio inside a group"
    turns = [[batch_time(name, kind, ROWS) for kind in kinds] for _ in range(7)]
    plain, inside = np.median(turns, axis=0)
    print(f"{name}: {plain:.3f} ms a row, shap's {theirs:.0f} over {theirs / plain:,.0f}")
    whole = batch_time(name, "plain", len(table))
    print(f"{name}: for all its rows {whole:.3f} ms a row, shap's over {theirs / whole:,.0f}")
    print(f"{name}: with a ratio inside a group, {inside / plain:.2f} times as long", flush=True)


def pipelines(name, against):
    for kind in PIPELINES:
        # Enough rows to take several seconds, so that preparing counts for little.
        is_quick = "across" in kind or "CatBoost" in kind
        rows = 2000 if is_quick else 300 if name == "HMEQ" else 40
        ours = batch_time(name, kind, rows, BACKGROUND)
        line = f"{name}, {kind}: {ours:.2f} ms a row"
        if against:
            command = [
                sys.executable,
                __file__,
                "--time",
                json.dumps([name, kind, 10 if name == "HMEQ" else 3, BACKGROUND]),
            ]
            paths = os.environ | {"PYTHONPATH": against}
            theirs = float(subprocess.run(command, env=paths, capture_output=True).stdout)
            line += f", {theirs / ours:.0f} times less than the other checkout's {theirs:.0f}"
        print(line, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["row", "batch", "pipelines"])
    parser.add_argument("--against")
    parser.add_argument("--time", help=argparse.SUPPRESS)  # one batch, for the other checkout
    given = parser.parse_args()
    parts = {"row": one_row, "batch": batch, "pipelines": lambda it: pipelines(it, given.against)}
    with threadpool_limits(1):
        if given.time:
            print(batch_time(*json.loads(given.time)))
            sys.exit()
        for part in given.parts:
            for name in TABLES:
                parts[part](name)
    print(machine())
