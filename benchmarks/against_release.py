"""The defaults on reviews of about 25 sentences, beside release f3ce884, taking turns.

It needs the repository's history, and the truths that `against_peers distilbert-25` records. Both
get the same chunks.
"""

import json
import os
import subprocess
import sys

import numpy as np
from common import MODEL, ROOT, WORK, geometric_mean, machine
from peers.cases import CASES, model_named, texts_of
from peers.games import Game

RELEASE = "f3ce884"
WORKER = f"""
import json, sys, time
import chunkwise as cw
model = cw.load_model({MODEL!r}, device="cpu")
cw.explain(model, "This warms it up. So does this.", progress=False)
for text, spans in map(json.loads, sys.stdin):
    started = time.perf_counter()
    e = cw.explain(model, text, by=spans, progress=False)
    print(json.dumps([time.perf_counter() - started, e.calls, e.values.tolist()]), flush=True)
"""


def worker(source):
    environment, pipe = os.environ | {"PYTHONPATH": str(source)}, subprocess.PIPE
    command = [sys.executable, "-c", WORKER]
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)


def asked(process, text, spans):
    print(json.dumps([text, spans]), file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())


(WORK / RELEASE).mkdir(parents=True, exist_ok=True)
archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=ROOT)
subprocess.run(["tar", "-x", "-C", WORK / RELEASE], input=archive, check=True)
case = CASES["distilbert-25"]
games = [Game(case, model_named(case.model), text) for text in texts_of(case).values()]
workers = {"release": worker(WORK / RELEASE / "src"), "today": worker(ROOT / "src")}
for process in workers.values():  # so that neither is timed while the other starts
    asked(process, "Ready. Steady.", [[0, 6], [7, 14]])
runs = {name: [] for name in workers}
for game in games:
    for name, process in workers.items():
        seconds, calls, values = asked(process, game.text, game.windows[0].spans)
        runs[name].append((seconds, calls, game.error_of(values)))
        print(
            f"{name:8} {seconds:5.1f} s {calls:4} calls, error {runs[name][-1][2]:.3f}", flush=True
        )

for name, each in runs.items():
    seconds, calls, errors = np.transpose(each)
    print(f"{name}: {seconds.mean():.1f} s, {calls.mean():.0f} calls, {geometric_mean(errors):.3f}")
then, now = (np.array(each)[:, 0] for each in runs.values())
drawn = np.random.default_rng(0).integers(len(games), size=(2000, len(games)))
low, high = np.quantile(then[drawn].sum(axis=1) / now[drawn].sum(axis=1), [0.025, 0.975])
print(f"The release's time over today's: {then.sum() / now.sum():.2f} ({low:.2f} to {high:.2f})")
print(machine())
