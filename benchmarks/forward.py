"""Coalitions a second against a plain PyTorch loop, and against what the cores can multiply.

The rivals take turns, and each figure is the median of its turns. About 5 minutes on two cores.
"""

import time

import numpy as np
import torch
from common import error, machine
from peers.cases import CASES, model_named, texts_of
from peers.games import Game, scored
from peers.plain import PlainLoop
from torch.utils.flop_counter import FlopCounterMode

import chunkwise as cw

TURNS, COALITIONS = 12, 24


def a_game():
    case = CASES["distilbert-10"]
    return Game(case, model_named(case.model), list(texts_of(case).values())[1])


def ours(game, masks, model=None):
    [window], model = game.windows, model or game.model
    with model.borrowed():
        scored(model.read(window.masker.document).hide(window.spans, "unk", masks))


def timed(function):
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def main():
    game = a_game()
    loop, square = PlainLoop(game), torch.randn(3072, 3072)
    masks = np.unique(loop.some_coalitions(9 * COALITIONS), axis=0)
    masks = masks[: -(-COALITIONS // loop.rows) * loop.rows]
    halved = cw.load_model(game.model.info.name, device="cpu", dtype="bfloat16")
    rivals = {
        "plain loop": lambda: list(map(loop, np.split(masks, len(masks) // loop.rows))),
        "chunkwise": lambda: ours(game, masks),
        "chunkwise, bfloat16": lambda: ours(game, masks, halved),
        "square": lambda: square @ square,
    }
    turns = np.array([[timed(rival) for rival in rivals.values()] for _ in range(TURNS)])
    *seconds, of_square = np.median(turns, axis=0)
    ratios = np.median(turns[:, :1] / turns, axis=0)
    for name, taken, ratio in zip(rivals, seconds, ratios, strict=False):
        print(f"{name:28} {len(masks) / taken:5.1f} coalitions a second  {ratio:.2f}×")

    # The layers' own products only: the counter cannot see into fused attention.
    with FlopCounterMode(display=False) as counter:
        loop(masks[:1])
    layers = game.model.network.module.config.num_hidden_layers
    speed = counter.get_total_flops() * (layers - 1) / layers * len(masks) / seconds[1] / 1e9
    peak = 2 * len(square) ** 3 / of_square / 1e9
    print(f"chunkwise: {speed:.0f} GFLOP/s, {speed / peak:.0%} of a large product's {peak:.0f}")
    same_coalitions = {"estimator": "kernel", "budget": 128, "progress": False}
    rounded, full = (
        cw.explain(model, game.text, **same_coalitions).values for model in (halved, game.model)
    )
    print(f"bfloat16 moves the values by {error(rounded, full):.3f}")
    print(machine())


if __name__ == "__main__":
    main()
