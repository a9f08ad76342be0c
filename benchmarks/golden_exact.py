"""Does the real model, enumerated, reproduce the golden games? About 20 minutes on two cores.

Give the names of games to check only those.
"""

import sys

from common import MODEL, golden_games, reviews

import chunkwise as cw

model, texts = cw.load_model(MODEL), reviews()
worst = 0.0
for name in sys.argv[1:] or golden_games():
    game = golden_games()[name]
    e = cw.explain(
        model,
        texts[game["review"]],
        by=game["spans"],
        estimator="exact",
        removal=game["removal"],
        progress=False,
    )
    ends = [e.base - game["scores"][0], e.score - game["scores"][-1]]
    miss = max(map(abs, [*(e.values - game["shapley"]), *ends]))
    worst = max(worst, miss)
    print(f"{name:16} {e.label:9} {e.calls:5} calls, largest difference {miss:.1e}", flush=True)
print(f"largest difference of all: {worst:.1e}")
raise SystemExit(bool(worst > 1e-3))
