"""Error and interval coverage of the default estimator on the golden games. Runs no model."""

import time

import numpy as np
from common import error, geometric_mean, golden_games, machine, table_game

import chunkwise as cw

SEEDS = 8
RUNS = {f"{calls} calls": {"budget": calls} for calls in (32, 64, 128, 256)}
RUNS["tolerance 0.1"] = {"tolerance": 0.1}

print(f"{'':14} {'calls':>6} {'error':>7} {'worst':>7} {'covered':>8} {'arithmetic':>11}")
for name, options in RUNS.items():
    calls, errors, covered = [], [], []
    started = time.perf_counter()
    for game in golden_games().values():
        for seed in range(SEEDS):
            found = cw.shapley(table_game(game["scores"]), len(game["spans"]), seed=seed, **options)
            calls.append(found.calls)
            errors.append(error(found.values, game["shapley"]))
            covered += list(abs(found.values - game["shapley"]) <= 1.96 * found.stderr)
    seconds = (time.perf_counter() - started) / len(errors)
    print(
        f"{name:14} {np.mean(calls):6.0f} {geometric_mean(errors):7.3f} {max(errors):7.3f} "
        f"{np.mean(covered):8.1%} {seconds:9.2f} s"
    )
print(machine())
