"""Explain 200 IMDB reviews as a corpus run: 50 that span every length, then 150 short ones.

Give a folder for the results. It takes about 30 minutes on one core, and resumes.
"""

import sys
import time

import numpy as np
import pandas as pd
from common import MODEL, data_file, machine

import chunkwise as cw

if len(sys.argv) != 2:
    raise SystemExit(__doc__)
reviews = pd.read_csv(data_file("imdb.csv.gz"))
by_length = np.argsort(reviews.text.str.len().to_numpy(), kind="stable")
spanning = reviews.iloc[
    np.sort(by_length[np.linspace(0, len(reviews) - 1, 50).round().astype(int)])
]
short = reviews.drop(spanning.index).query("text.str.len() <= 400")[:150]

model = cw.load_model(MODEL)
for corpus in (spanning, pd.concat([spanning, short])):
    started = time.process_time()
    run = cw.explain_corpus(model, corpus, sys.argv[1])
    seconds = time.process_time() - started
    done = [result.explanation for result in run if result.explanation]
    assert all(abs(e.base + e.values.sum() - e.score) < 1e-6 for e in done)
    assert all(np.isfinite(e.stderr).all() for e in done)

    words = [len(e.text.split()) for e in done]
    each = np.median([e.calls / len(e.chunks) for e in done if not e.exact])
    print(run.counts, f"of {min(words)} to {max(words)} words, {np.mean(words):.0f} on average")
    print(f"processor time of this step: {seconds:.0f} s")
    print(f"calls a review: {run.calls / len(done):.0f}; a chunk, where estimated: {each:.1f}")
    print(f"exact: {sum(e.exact for e in done)}; converged: {sum(e.converged for e in done)}")
    print(f"partly unread: {sum(bool(e.unread) for e in done)}")
    print(f"label changed by cutting: {sum(bool(e.flip and e.flip.changed) for e in done)}")
    print(f"stored: {(run.folder / 'run.sqlite').stat().st_size / len(done) / 1000:.1f} kB each")
run.export(run.folder / "report.html")
print(machine())
