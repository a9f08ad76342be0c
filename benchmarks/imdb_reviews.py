"""Explain 50 IMDB reviews, from the shortest to the longest, with the default settings."""

import time
import warnings

import numpy as np
from common import MODEL, machine, reviews

import chunkwise as cw

warnings.simplefilter("ignore", cw.ChunkwiseWarning)
texts = reviews()
texts = texts.iloc[np.argsort(texts.str.len().to_numpy(), kind="stable")]
chosen = texts.iloc[np.linspace(0, len(texts) - 1, 50).round().astype(int)]

model = cw.load_model(MODEL)
done = []
for name, text in chosen.items():
    started = time.perf_counter()
    e = cw.explain(model, text, progress=False)
    seconds = time.perf_counter() - started
    assert abs(e.base + e.values.sum() - e.score) < 1e-6
    assert np.isfinite(e.stderr).all()
    assert cw.Explanation.from_json(e.to_json()) == e
    assert e.to_html()
    done.append(e)
    print(
        f"{name:20} {len(text.split()):5} words {len(e.chunks):3} chunks {e.calls:4} calls "
        f"error {e.error:.3f} {seconds:6.1f} s{' (part unread)' * bool(e.unread)}",
        flush=True,
    )

estimated = [e.calls / len(e.chunks) for e in done if not e.exact]
print(f"\n{len(done)} explained on {machine()}")
print(f"exact: {sum(e.exact for e in done)}; converged: {sum(e.converged for e in done)}")
print(f"median calls a chunk, where estimated: {np.median(estimated):.1f}")
print(f"partly unread: {sum(bool(e.unread) for e in done)}")
print(f"label changed by cutting chunks: {sum(bool(e.flip and e.flip.changed) for e in done)}")
