"""The calls that `settle=3` saves at about 25 sentences, and how often its three are right.

The three are right if no chunk left out truly beats one of them by more than a tie.
"""

import sys

import numpy as np
from common import machine
from peers.cases import CASES
from peers.race import games_of

import chunkwise as cw
from chunkwise.attribution.game import TIE

SEEDS = {"tiny-25": 10, "distilbert-25": 1}


def is_right(values, truth):
    order, sizes = np.argsort(-abs(values)), abs(truth)
    return sizes[order[3:]].max() - sizes[order[:3]].min() <= TIE * sizes.max()


for name in sys.argv[1:] or SEEDS:
    usual, settled, right = [], [], []
    for game in games_of(CASES[name]):
        usual.append(cw.explain(game.model, game.text, progress=False).calls)
        for seed in range(SEEDS[name]):
            e = cw.explain(game.model, game.text, seed=seed, settle=3, progress=False)
            settled.append(e.calls)
            right.append(is_right(e.values, game.truth))
    print(
        f"{CASES[name].title}: {np.mean(settled):.0f} calls for the default's {np.mean(usual):.0f} "
        f"({np.mean(settled) / np.mean(usual):.0%}); right in {sum(right)} of {len(right)}",
        flush=True,
    )
print(machine())
