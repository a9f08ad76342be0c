"""Time and error beside the paper's recipe in Captum, with both on the real model throughout.

The recipe is KernelShap with a sentence mask, an unknown-token baseline and 2n + 2048 samples.
Captum gets the batch size that is fastest for a plain loop. About 15 minutes on two cores.
"""

import time
from collections import defaultdict

import numpy as np
import torch
from captum.attr import KernelShap
from common import error, geometric_mean, machine
from peers.cases import CASES, model_named, texts_of
from peers.games import Game
from peers.methods import PEERS
from peers.plain import PlainLoop

import chunkwise as cw

CAPTUM = "Captum KernelShap"
OURS = {"defaults": {}} | {f"budget {n}": {"budget": n, "tolerance": 0} for n in (48, 64)}
OUR_SEEDS, REPLAYED_SEEDS = 4, 16


def with_captum(game, loop):
    torch.manual_seed(0)
    return KernelShap(lambda kept: torch.from_numpy(loop(kept.numpy() > 0))).attribute(
        torch.ones(1, game.players), n_samples=samples(game), perturbations_per_eval=loop.rows
    )[0]


def with_chunkwise(game, **options):
    return cw.explain(game.model, game.text, progress=False, **options).values


def samples(game):
    return 2 * game.players + 2048


def measure(method, function, game, **options):
    started = time.perf_counter()
    values = function(game, **options)
    seconds[method].append(time.perf_counter() - started)
    errors[method].append(error(np.asarray(values), game.truth))
    print(f"{method:22} {seconds[method][-1]:6.1f} s  {errors[method][-1]:.3f}", flush=True)


case = CASES["distilbert-10"]
seconds, errors, replays = defaultdict(list), defaultdict(list), []
for text in texts_of(case).values():
    game = Game(case, model_named(case.model), text)
    loop = PlainLoop(game)  # which warms the network up for both
    for seed in range(OUR_SEEDS):
        if seed == OUR_SEEDS // 2:  # in the middle, should the machine's speed drift
            measure(CAPTUM, with_captum, game, loop=loop)
        for method, options in OURS.items():
            measure(method, with_chunkwise, game, seed=seed, **options)
    for seed in range(REPLAYED_SEEDS):
        values = PEERS[CAPTUM](game, game.players, samples(game), seed)
        replays.append(error(values.numpy(), game.truth))

print(f"\n{'':22} {'seconds':>8} {'error':>7} {'speed-up':>9}")
for method, times in seconds.items():
    ratio = np.mean(seconds[CAPTUM]) / np.mean(times)
    print(f"{method:22} {np.mean(times):8.1f} {geometric_mean(errors[method]):7.3f} {ratio:8.1f}×")
print(f"Captum's error on stored scores, {REPLAYED_SEEDS} seeds: {geometric_mean(replays):.3f}")
print(machine())
