"""Closed forms on HMEQ and Taiwan, against shap's TreeExplainer and Woodelf; and exact H.

Times are processor time on one thread, and include reading the model and the background. Woodelf
has an environment of its own, whose Python is the one argument:

    python -m venv .bench/woodelf
    .bench/woodelf/bin/pip install woodelf-explainer==0.4.8 lightgbm
    python benchmarks/trees.py .bench/woodelf/bin/python
"""

import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import shap
from common import ROOT, WORK, data_file, machine
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier
from threadpoolctl import threadpool_limits

import chunkwise as cw

ROWS, SHAP_ROWS, SHAP_BACKGROUND = 5000, 40, 1000  # shap's time is the same for every row
TABLES = {
    "HMEQ": ("hmeq.csv", "BAD", "hmeq"),
    "Taiwan": ("taiwan_credit_default.csv.gz", "default_payment_next_month", "taiwan-credit"),
}


def loaded(name):
    """Categories become numbers, since shap's interventional values take no categorical split."""
    file, target, groups = TABLES[name]
    table = pd.read_csv(data_file(file)).drop(columns="ID", errors="ignore")
    for column in table.select_dtypes(exclude="number"):
        table[column] = table[column].astype("category").cat.codes
    # Single precision, to which shap rounds, so that all three see the same rows.
    table = table.astype(np.float32).astype(np.float64)
    return table.drop(columns=target), table[target].astype(int), groups


def timed(function, *arguments, **options):
    started = time.process_time()
    result = function(*arguments, **options)
    return result, time.process_time() - started


def ours(model, rows, background, groups=None):
    return cw.explain_rows(model, rows, background, groups, label=1, progress=False).values


def by_shap(model, rows, background):
    masker = shap.maskers.Independent(background, max_samples=len(background))
    explainer = shap.TreeExplainer(model, masker, feature_perturbation="interventional")
    return timed(explainer.shap_values, rows)  # without its preparation, which few rows would bear


def by_woodelf(python, model, table):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.pickle").write_bytes(pickle.dumps(model.booster_))
        np.save(folder / "table.npy", table.to_numpy())
        worker = ROOT / "benchmarks" / "peers" / "woodelf_worker.py"
        subprocess.run([python, worker, folder, str(ROWS)], check=True)
        with np.load(folder / "woodelf.npz") as found:
            return found["values"], float(found["seconds"])


def race(name, woodelf):
    table, target, groups = loaded(name)
    model = LGBMClassifier(n_estimators=300, n_jobs=1, verbose=-1).fit(table, target)
    rows, few = table.head(ROWS), table.sample(SHAP_BACKGROUND, random_state=0)
    theirs, of_shap = by_shap(model, rows.head(SHAP_ROWS), few)
    apart = abs(ours(model, rows.head(SHAP_ROWS), few).to_numpy() - theirs).max()
    _, by_group = timed(ours, model, rows, table, groups)
    values, by_column = timed(ours, model, rows, table)
    theirs, of_woodelf = by_woodelf(woodelf, model, table)
    _, alone = timed(cw.explain_row, model, rows.head(1), table, groups)
    shap_row, group_row = 1e3 * of_shap / SHAP_ROWS, 1e3 * by_group / ROWS
    from_woodelf = abs(values.to_numpy() - theirs).max()
    print(f"{name}: LightGBM of 300 trees, {ROWS:,} rows against all {len(table):,}")
    print(
        f"  by group   {group_row:8.3f} ms a row, {shap_row / group_row:,.0f} times less than shap"
    )
    print(f"  shap       {shap_row:8.3f} ms a row against {len(few):,}; values {apart:.0e} apart")
    print(f"  by column  {by_column:8.2f} s, {of_woodelf / by_column:.1f} times less than Woodelf")
    print(f"  Woodelf    {of_woodelf:8.2f} s; values {from_woodelf:.0e} apart")
    print(f"  one row    {alone:8.2f} s, with its groups opened into columns", flush=True)


def interaction():
    table, target, groups = loaded("Taiwan")
    boosted = LGBMClassifier(n_jobs=1, verbose=-1).fit(table, target)
    forest = RandomForestClassifier(random_state=0).fit(table, target)
    print(f"Exact H on all {len(table):,} Taiwan rows, for models of 100 trees")
    for name, model, scale, chunks in [
        ("LightGBM", boosted, "log-odds", None),
        ("LightGBM", boosted, "log-odds", groups),
        ("LightGBM", boosted, "probability", None),
        ("LightGBM", boosted, "probability", groups),
        ("full-depth forest", forest, "probability", None),
    ]:
        options = {"scale": scale, "sample": len(table)}
        found, seconds = timed(cw.interaction_strength, model, table, chunks, **options)
        by = "group" if chunks else "column"
        print(
            f"  {name:18} {scale:12} by {by:7} {seconds:5.1f} s  I = {found.value:.4f}", flush=True
        )


if __name__ == "__main__":
    python = Path(sys.argv[1]) if sys.argv[1:] else WORK / "woodelf" / "bin" / "python"
    if not python.exists():
        raise SystemExit(f"There is no {python}.\n\n{__doc__}")
    with threadpool_limits(1):
        for name in TABLES:
            race(name, python)
        interaction()
    print(machine())
