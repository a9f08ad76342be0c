"""Drift on HMEQ and Taiwan credit: its intervals with no shift, planted shifts, and its memory.

LightGBM is fitted on half of each table, which is also the background. Months are drawn with
replacement from the other half, so that half's means are the truth. A row's values do not depend on
its month, so each version of the half is explained once, and a month takes its rows' results.

    python benchmarks/drift.py [coverage] [planted] [memory]
"""

import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from common import data_file, machine
from lightgbm import LGBMClassifier
from portfolio import MEASURED, applicants

import chunkwise as cw
from chunkwise.explainers.rows.block import RowBlock

TRIALS, PLANTED_TRIALS, MONTHS, SHARE = 1000, 20, (1000, 5000), 0.3
SIZES = [(1000, 1000), (200, 200), (5000, 100)]
TABLES = {
    "hmeq": ("hmeq.csv", "BAD"),
    "taiwan-credit": ("taiwan_credit_default.csv.gz", "default_payment_next_month"),
}
# What happens to a column in SHARE of the later month's rows.
SHIFTS = {
    "hmeq": {
        "DEBTINC": ("goes missing", lambda it: it * np.nan),
        "DELINQ": ("rises by 1", lambda it: it + 1),
        "CLAGE": ("is halved", lambda it: it / 2),
        "LOAN": ("is halved", lambda it: it / 2),
        "NINQ": ("rises by 3", lambda it: it + 3),
        "DEROG": ("rises by 1", lambda it: it + 1),
        "VALUE": ("goes missing", lambda it: it * np.nan),
        "YOJ": ("becomes 0", lambda it: it * 0),
    },
    "taiwan-credit": {
        "PAY_0": ("rises by 2", lambda it: it + 2),
        "LIMIT_BAL": ("is quartered", lambda it: it // 4),
        "PAY_AMT2": ("becomes 0", lambda it: it * 0),
        "PAY_3": ("rises by 2", lambda it: it + 2),
        "BILL_AMT1": ("is doubled", lambda it: it * 2),
    },
}


class Drawn:
    """A portfolio's source that has some rows of another portfolio, with their results."""

    def __init__(self, whole, block, places):
        self.info, self.origin, self.prepared = whole.source.info, whole.origin, None
        self.background_hashes = whole.hashes.copy
        frames = (getattr(block.results, name) for name in ("facts", "values", "stderr"))
        results = RowBlock(*(it.take(places).reset_index(drop=True) for it in frames))
        self._block = replace(block, results=results, numbers=range(len(places)))

    def blocks(self):
        yield self._block


def drawing(explainer, rows):
    """Return a function from places among the rows to their portfolio, and the rows' values."""
    whole = explainer.explain_rows(rows, progress=False)
    whole.hashes = whole.source.background_hashes()
    block = replace(next(whole.blocks()), results=whole._results)
    return lambda places: cw.Portfolio(Drawn(whole, block, places)), whole.values


def prepared(name):
    file, target = TABLES[name]
    table = pd.read_csv(data_file(file)).drop(columns="ID", errors="ignore")
    table = table.astype({it: "category" for it in ("REASON", "JOB") if it in table})
    table = table.sample(min(len(table), 8000), random_state=0).reset_index(drop=True)
    X, half = table.drop(columns=target), len(table) // 2
    model = LGBMClassifier(random_state=0, verbose=-1).fit(X[:half], table[target][:half])
    return cw.RowExplainer(model, X[:half], name, adverse=1, cutoff=0.2), X[half:]


def coverage():
    print("table          rows        covered  worst group  any clear  any PSI clear")
    for name in TABLES:
        explainer, rows = prepared(name)
        (month, _), rng = drawing(explainer, rows), np.random.default_rng(0)
        for sizes in SIZES:
            months = (
                [month(rng.integers(len(rows), size=it)) for it in sizes] for _ in range(TRIALS)
            )
            tables = [cw.drift(*pair).groups for pair in months]
            covered = pd.DataFrame((it.low <= 0) & (it.high >= 0) for it in tables).mean()
            alarms = [np.mean([it[flag].any() for it in tables]) for flag in ("clear", "psi_clear")]
            shares = (f"{it:11.1%}" for it in (covered.mean(), covered.min(), *alarms))
            print(f"{name:14} {sizes[0]:>4}, {sizes[1]:<4}", *shares, flush=True)


def planted():
    """Count the trials in which the shifted group is first; and another is first, and clear."""
    print("table          shift                   true change   rows  first  and clear  another")
    for name, shifts in SHIFTS.items():
        explainer, rows = prepared(name)
        rng, count = np.random.default_rng(2), len(rows)
        for column, (what, shifted) in shifts.items():
            both = pd.concat([rows, rows.assign(**{column: shifted(rows[column])})])
            month, values = drawing(explainer, both.reset_index(drop=True))
            [group] = [it for it, own in month([0]).source.info.groups.items() if column in own]
            truth = SHARE * (values[group][count:].mean() - values[group][:count].mean())
            for size in MONTHS:
                counts = np.zeros(3, int)
                for _ in range(PLANTED_TRIALS):
                    before, after = rng.integers(count, size=(2, size))
                    after += count * (rng.random(size) < SHARE)
                    first = cw.drift(month(before), month(after)).groups.iloc[0]
                    is_right = first.name == group
                    counts += [is_right, is_right and first.clear, first.clear and not is_right]
                shift = f"{name:14} {f'{column} {what}':24} {truth:+10.3f} {size:6}"
                print(shift, "{:6} {:10} {:8}".format(*counts), flush=True)


def memory():
    """Each command runs in a fresh process, whose time includes starting Python."""
    loans = pd.read_csv(data_file("hmeq.csv")).astype({"REASON": "category", "JOB": "category"})
    X = loans.drop(columns="BAD")
    model = LGBMClassifier(random_state=0, verbose=-1).fit(X, loans["BAD"])
    given = ["--model", "model.txt", "--background", "background.csv", "--groups", "hmeq"]
    given += ["--id-column", "ID", "--adverse", "1", "--cutoff", "0.2", "--quiet"]
    print("rows a month  processor s  peak MB  command")
    for count in (30_000, 300_000):
        with tempfile.TemporaryDirectory() as folder:
            X.to_csv(Path(folder, "background.csv"), index=False)
            model.booster_.save_model(Path(folder, "model.txt"))
            rows = applicants(X, 2 * count)
            rows[:count].to_parquet(Path(folder, "a.parquet"), index=False)
            rows[count:].to_parquet(Path(folder, "b.parquet"), index=False)
            for title, arguments in {
                "reasons, with its report": [
                    "reasons",
                    "a.parquet",
                    *given,
                    "--by",
                    "JOB",
                    "--html",
                    "a.html",
                    "--work",
                    "a",
                ],
                "drift from that folder to a file": [
                    "drift",
                    "a",
                    "b.parquet",
                    *given,
                    "--html",
                    "drift.html",
                ],
            }.items():
                command = [sys.executable, "-c", MEASURED, *arguments]
                said = subprocess.run(
                    command, cwd=folder, stdout=subprocess.PIPE, check=True
                ).stdout
                seconds, megabytes, _ = said.split()[-3:]
                print(
                    f"{count:12,} {float(seconds):12.1f} {float(megabytes):8.0f}  {title}",
                    flush=True,
                )


if __name__ == "__main__":
    for part in sys.argv[1:] or ["coverage", "planted", "memory"]:
        {"coverage": coverage, "planted": planted, "memory": memory}[part]()
    print(machine())
