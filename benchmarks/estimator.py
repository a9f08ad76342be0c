"""Error and interval coverage of the default estimator, on games it was and was not tuned on.

The first run enumerates the held-out games with the real model, in about six minutes.
"""

import time

import numpy as np
from common import error, geometric_mean, golden_games, machine, table_game
from peers.cases import CASES, model_named, texts_of
from peers.games import Game

import chunkwise as cw

SEEDS = 8
RUNS = {f"{calls} calls": {"budget": calls} for calls in (32, 64, 128, 256)}
RUNS["tolerance 0.1"] = {"tolerance": 0.1}


def report(title, games):
    """``games`` holds pairs of a game and its true values."""
    print(f"{title:14} {'calls':>6} {'error':>7} {'worst':>7} {'covered':>8} {'arithmetic':>11}")
    for name, options in RUNS.items():
        calls, errors, covered = [], [], []
        started = time.perf_counter()
        for game, truth in games:
            for seed in range(SEEDS):
                found = cw.shapley(game, len(truth), seed=seed, smooth=True, **options)
                calls.append(found.calls)
                errors.append(error(found.values, truth))
                covered += list(abs(found.values - truth) <= 1.96 * found.stderr)
        seconds = (time.perf_counter() - started) / len(errors)
        print(
            f"{name:14} {np.mean(calls):6.0f} {geometric_mean(errors):7.3f} {max(errors):7.3f} "
            f"{np.mean(covered):8.1%} {seconds:9.2f} s"
        )


report("golden", [(table_game(g["scores"]), g["shapley"]) for g in golden_games().values()])
case = CASES["distilbert-10"]
held_out = [Game(case, model_named(case.model), text) for text in texts_of(case).values()]
report("held out", [(game, game.truth) for game in held_out])
print(machine())
