"""Time and error beside the paper's recipe in Captum, on the reviews of `distilbert-10`.

The recipe is KernelShap with a sentence mask, an unknown-token baseline and 2n + 2048 samples.
Captum is charged as a peer is in `against_peers`: its own arithmetic, and each call at the speed
of a plain loop that is timed between our runs. About 3 minutes on two cores.
"""

from functools import partial

import numpy as np
from common import machine, ratio_of_sums
from peers.cases import CASES
from peers.methods import PEERS
from peers.plain import PlainLoop
from peers.race import games_of, of_ours, of_peer, pooled

OUR_BUDGETS, OUR_SEEDS, CAPTUMS_SEEDS = (None, 40), 2, 8

games = games_of(CASES["distilbert-10"])
loops = {game: PlainLoop(game) for game in games}


def measured(once, budget, seeds):
    return [pooled([once(game, budget, seed) for seed in range(seeds)]) for game in games]


ours = {budget: measured(partial(of_ours, loops), budget, OUR_SEEDS) for budget in OUR_BUDGETS}
recipe = partial(of_peer, PEERS["Captum KernelShap"], loops)
captum = measured(recipe, 2 * games[0].players + 2048, CAPTUMS_SEEDS)
print(f"Captum: {pooled(captum)}")
for budget, runs in ours.items():
    times = [np.array([run.seconds for run in each]) for each in (captum, runs)]
    print(f"chunkwise, budget {budget}: {pooled(runs)}, {ratio_of_sums(*times)} less time")
print(machine())
