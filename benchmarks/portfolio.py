"""``chunkwise reasons`` on HMEQ from file to result, each run in a fresh process.

The model is LightGBM on two categorical columns and ten numeric ones, with gaps. The background
is all 5,960 rows. Processor time includes starting Python and every import. Larger files are HMEQ's
rows drawn again, with their amounts shaken so that no two are alike.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import ROOT, data_file, machine
from lightgbm import LGBMClassifier

RUNS = [  # rows, trees, what is read, and what is written
    (5_000, 300, "rows.csv", ["reasons.xlsx"]),
    (5_000, 300, "rows.csv", ["reasons.xlsx", "report.html"]),
    (30_000, 100, "rows.csv", ["reasons.csv", "report.html"]),
    (300_000, 100, "rows.csv", ["reasons.csv", "report.html"]),
    (30_000, 100, "rows.parquet", ["reasons.parquet"]),
    (300_000, 100, "rows.parquet", ["reasons.parquet"]),
]
MEASURED = f"""
import sys, time
from chunkwise.cli import app
assert not app(sys.argv[1:], standalone_mode=False)
seconds = time.process_time()
sys.path.insert(0, {str(ROOT / "benchmarks")!r})
from common import peak_megabytes
print(seconds, peak_megabytes(), "torch" in sys.modules)
"""


def applicants(X, rows):
    rng = np.random.default_rng(0)
    drawn = X.sample(rows, replace=rows > len(X), random_state=0)
    for name in ("MORTDUE", "VALUE", "CLAGE", "DEBTINC") if rows > len(X) else ():
        drawn[name] = (drawn[name] * rng.lognormal(0, 0.05, rows)).round(2)
    return drawn.assign(ID=[f"A{at:06}" for at in range(rows)])


def measure(folder, rows, file, outputs, more=()):
    arguments = ["reasons", file, "--model", "model.txt", "--background", "background.csv"]
    arguments += ["--groups", "hmeq", "--id-column", "ID", "--adverse", "1", "--cutoff", "0.2"]
    for flag, name in zip(("--out", "--html"), outputs, strict=False):
        arguments += [flag, name]
    command = [sys.executable, "-c", MEASURED, *arguments, "--quiet", "--details"]
    said = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert said.startswith(f"{rows:,} rows"), said
    assert "in closed form" in " ".join(said.split()), said  # however its lines were wrapped
    seconds, megabytes, has_torch = said.split()[-3:]
    assert has_torch == "False"
    return float(seconds), float(megabytes)


if __name__ == "__main__":
    loans = pd.read_csv(data_file("hmeq.csv")).astype({"REASON": "category", "JOB": "category"})
    X = loans.drop(columns="BAD")
    model = LGBMClassifier(n_estimators=300, random_state=0, verbose=-1).fit(X, loans["BAD"])
    print("    rows trees  processor s  ms a row  peak MB  files", flush=True)
    with tempfile.TemporaryDirectory() as where:
        X.to_csv(Path(where, "background.csv"), index=False)
        for rows, trees, file, outputs in RUNS:
            model.booster_.save_model(Path(where, "model.txt"), num_iteration=trees)
            save = pd.DataFrame.to_csv if file.endswith(".csv") else pd.DataFrame.to_parquet
            save(applicants(X, rows), Path(where, file), index=False)
            seconds, megabytes = measure(where, rows, file, outputs)
            figures = f"{rows:8,} {trees:5} {seconds:12.1f} {1000 * seconds / rows:9.2f}"
            print(f"{figures} {megabytes:8.0f}  {file} to {', '.join(outputs)}", flush=True)
    print(machine())
