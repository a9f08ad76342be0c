"""What wording by condition, `reference=`, `min_value=` and `protected=` change and cost on HMEQ.

The model is LightGBM of 100 trees, and the background is all 5,960 rows. Every column of numbers
has wording for high and low, which is the most work that wording can make.
"""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import data_file, machine
from lightgbm import LGBMClassifier
from portfolio import applicants, measure

import chunkwise as cw
from chunkwise.files.groups import read_groups

RULE = {"adverse": 1, "cutoff": 0.2}
MARKS = {"min_value": 0.1, "protected": ["CLAGE"]}
FLAGS = ["--groups", "worded.toml", "--reference", "approved"]
FLAGS += ["--min-value", "0.1", "--protected", "CLAGE"]


def worded(X):
    sides = {name: {"high": "High", "low": "Low"} for name in X.select_dtypes("number")}
    return {
        name: {"columns": own, "code": name, "when": {it: sides[it] for it in own if it in sides}}
        for name, own in read_groups("hmeq").items()
    }


def top_reasons(model, X):
    declined = X[model.predict_proba(X)[:, 1] >= RULE["cutoff"]]
    tops = {}
    for reference in ("all", "approved", "near-cutoff"):
        found = cw.explain_rows(model, declined, X, "hmeq", reference=reference, **RULE)
        tops[reference] = found.reasons(1).set_index("row").group.reindex(declined.index)
        changed = (tops[reference].fillna("") != tops["all"].fillna("")).mean()
        print(
            f"{reference:12} {found.info.background:6,} rows compared with; another top reason for "
            f"{changed:.0%} of {len(declined):,} declines"
        )


def live(model, X):
    """The three explainers take each row in turn, so that they share the machine's moods."""
    explainers = {
        "plain": cw.RowExplainer(model, X, "hmeq", **RULE).warm_up(),
        "with marks": cw.RowExplainer(model, X, "hmeq", **RULE, **MARKS).warm_up(),
        "with wording": cw.RowExplainer(model, X, worded(X), **RULE).warm_up(),
    }
    rows, seconds = X.sample(300, random_state=0), {name: [] for name in explainers}
    for row in rows.astype(object).where(rows.notna(), None).to_dict("records"):
        for name, explainer in explainers.items():
            began = time.process_time()
            explainer.reasons(row)
            seconds[name].append(time.process_time() - began)
    for name, own in seconds.items():
        ratio = np.median(own) / np.median(seconds["plain"])
        print(f"One row, {name:12} {1000 * np.median(own):.1f} ms, {ratio:.2f}×")


def streamed(model, X):
    with tempfile.TemporaryDirectory() as where:
        X.to_csv(Path(where, "background.csv"), index=False)
        model.booster_.save_model(Path(where, "model.txt"))
        tables = (f"{k} = {json.dumps(it, separators=(',', '='))}" for k, it in worded(X).items())
        Path(where, "worded.toml").write_text("\n".join(tables))
        for rows, more in [(30_000, []), (30_000, FLAGS), (300_000, FLAGS)]:
            applicants(X, rows).to_csv(Path(where, "rows.csv"), index=False)
            seconds, megabytes = measure(where, rows, "rows.csv", ["reasons.csv"], more)
            options = "all options" if more else "no options"
            print(f"{rows:8,} rows, {options:12} {seconds:5.1f} s {megabytes:5.0f} MB", flush=True)


if __name__ == "__main__":
    X = pd.read_csv(data_file("hmeq.csv")).astype({"REASON": "category", "JOB": "category"})
    bad = X.pop("BAD")
    model = LGBMClassifier(n_estimators=100, n_jobs=1, random_state=0, verbose=-1).fit(X, bad)
    for part in (top_reasons, live, streamed):
        part(model, X)
    print(machine())
