"""Time and peak memory of a corpus run with a cheap model, each size in a fresh process.

The run's own overhead is its time less that spent explaining: reading, storing and dispatching.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
from common import in_a_fresh_process, machine, peak_megabytes

import chunkwise as cw
from chunkwise.runs import explain_corpus as explaining


def cheap(texts):
    return np.array([0.9 if "broken" in text else 0.2 for text in texts])


def measure(documents, folder):
    with (folder / "corpus.csv").open("w") as corpus:
        corpus.write("id,text\n")
        corpus.writelines(f"{at},Order {at} came. It is broken.\n" for at in range(documents))
    plain, inside = explaining.ExplainJob.plan, 0.0

    def timed(function, *arguments):
        nonlocal inside
        started = time.process_time()
        found = function(*arguments)
        inside += time.process_time() - started
        return found

    def plan(*arguments):
        work = timed(plain, *arguments)
        return work._replace(run=lambda: timed(work.run))

    explaining.ExplainJob.plan = plan
    started = time.process_time()
    run = cw.explain_corpus(cheap, folder / "corpus.csv", folder / "run", progress=False)
    seconds = time.process_time() - started
    assert run.counts["explained"] == documents
    each, overhead = (1000 * it / documents for it in (seconds, seconds - inside))
    print(f"{documents:9,} {seconds:11.0f} {each:8.2f} {overhead:12.2f} {peak_megabytes():8.0f}")


if __name__ == "__main__":
    print(
        f"documents {'processor s':>11} {'ms each':>8} {'overhead ms':>12} {'peak MB':>8}",
        flush=True,
    )
    for size in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as where:
            in_a_fresh_process(measure, size, Path(where))
    print(machine())
