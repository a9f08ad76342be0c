"""Processor time and peak memory of the table work on 300,000 rows, each job in a fresh process.

The rows are the Taiwan credit data ten times over, with its amounts jittered so that they differ.
"""

import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
from common import data_file, in_a_fresh_process, machine, peak_megabytes
from sklearn.ensemble import HistGradientBoostingClassifier

import chunkwise as cw
from chunkwise.cli import main

TARGET = "default_payment_next_month"


def fitted(path):
    table = pd.read_csv(path).drop(columns="ID")
    target = table.pop(TARGET)
    return HistGradientBoostingClassifier(random_state=0).fit(
        table[:30_000], target[:30_000]
    ), table


def interaction(path):
    found = cw.interaction_strength(*fitted(path))
    return f"I = {found.value:.3f} ± {found.stderr:.3f} from {found.predicted_rows:,} predictions"


def one_row(path):
    model, table = fitted(path)
    return f"{cw.explain_row(model, table.iloc[0], table, 'taiwan-credit').calls} calls"


def command(path):
    arguments = ["--target", TARGET, "--groups", "taiwan-credit", "--folds", "2", "--jobs", "1"]
    arguments += ["--most-rows", "2000"]  # what grows with the table is reading it
    with (path.parent / "out").open("w") as out, redirect_stdout(out), redirect_stderr(out):
        try:
            main(["score", str(path), *arguments])
        except SystemExit as ended:
            return f"exit status {ended.code}"


def measure(job, path):
    started = time.process_time()
    outcome = job(path)
    seconds = time.process_time() - started
    print(f"{job.__name__:12} {seconds:6.0f} s {peak_megabytes():6.0f} MB  {outcome}", flush=True)


if __name__ == "__main__":
    rows = pd.concat([pd.read_csv(data_file("taiwan_credit_default.csv.gz"))] * 10)
    amounts = rows.filter(like="AMT")
    rows[amounts.columns] = amounts + np.random.default_rng(0).integers(0, 50, amounts.shape)
    with tempfile.TemporaryDirectory() as folder:
        rows.assign(ID=range(len(rows))).to_csv(path := Path(folder) / "rows.csv", index=False)
        for job in (interaction, one_row, command):
            in_a_fresh_process(measure, job, path)
    print(machine())
