"""The defaults beside those of release f3ce884, taking turns on the same chunks.

It needs the repository's history. About 8 minutes on two cores.
"""

import json
import os
import subprocess
import sys

import numpy as np
from common import ROOT, WORK, geometric_mean, machine, ratio_of_sums
from peers.cases import CASES
from peers.race import games_of

RELEASE = "f3ce884"


def worker(source):
    path = os.pathsep.join(map(str, [source, ROOT / "benchmarks"]))
    command, pipe = [sys.executable, "-m", "peers.release_worker"], subprocess.PIPE
    environment = os.environ | {"PYTHONPATH": path}
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)


def asked(process, kind, text, spans):
    print(json.dumps([kind, text, spans]), file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())


def compare(title, kind, games):
    for process in workers.values():  # so that no import or loading is timed
        asked(process, kind, "a b c d e f g h", [[at, at + 1] for at in range(0, 16, 2)])
    runs = {name: [] for name in workers}
    for game in games:
        spans = game.windows[0].spans
        for name, process in workers.items():
            seconds, calls, values = asked(process, kind, game.text[: spans[-1].end], spans)
            runs[name].append((seconds, calls, game.error_of(values)))
    times, cells = [], []
    for each in runs.values():
        seconds, calls, errors = np.transpose(each)
        times.append(seconds)
        error = f", error {geometric_mean(errors):.3f}"
        cells.append(f"{seconds.mean():.2f} s, {calls.mean():,.0f} calls{error}")
    print(f"| {title} | {' | '.join(cells)} | {ratio_of_sums(*times)} |", flush=True)


(WORK / RELEASE).mkdir(parents=True, exist_ok=True)
archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=ROOT)
subprocess.run(["tar", "-x", "-C", WORK / RELEASE], input=archive, check=True)
workers = {"release": worker(WORK / RELEASE / "src"), "today": worker(ROOT / "src")}
articles = games_of(CASES["tfidf-100"])
print("| Case | The release | Today | Less time |\n| --- | --- | --- | --- |")
compare("100+ sentences, TF-IDF as a pipeline", "pipeline", articles)
compare("22 to 26 sentences, DistilBERT", "DistilBERT", games_of(CASES["distilbert-25"]))
print(machine())
