"""Fitting the process to a game's scores, and finding the values of its surrogate."""

from contextlib import AbstractContextManager
from copy import deepcopy
from functools import cache, partial

import numpy as np
from threadpoolctl import ThreadpoolController

from chunkwise.attribution.exact import all_coalitions, enumerate_values, looked_up
from chunkwise.attribution.game import Estimate, Floats, Goal, Masks, Scorer
from chunkwise.attribution.gp.posterior import Surrogate
from chunkwise.attribution.gp.process import GaussianProcess
from chunkwise.attribution.regression import paired_estimates

# The arithmetic is cubic in the number of calls. Past this many, regression takes over.
MOST_CALLS = 2048
ROUNDING = 1e-5  # of float32 scores, relative to their range
_MOST_CALLS_FITTED = 400
_SURROGATE_COALITIONS = 2**16
_OUTPUTS_AT_ONCE = 64  # since each takes a score for every one of those coalitions


def scaled(scores: Floats) -> tuple[Floats, Floats]:
    """Return each output's scores on [-1, 1], as the priors assume, and its half range."""
    low, high = scores.min(axis=0), scores.max(axis=0)
    half_range = np.where(high > low, (high - low) / 2, 1.0)
    return (scores - (low + high) / 2) / half_range, half_range


def fitted(
    start: GaussianProcess, seen: Masks, scores: Floats, rng: np.random.Generator
) -> GaussianProcess:
    rows = rng.permutation(len(scores))[:_MOST_CALLS_FITTED]
    return start.refit(seen[rows], scores[rows])


def solved(surrogate: Surrogate, goal: Goal) -> tuple[Estimate, Scorer]:
    """Return the surrogate's values, and the quickest way to ask it again."""
    if surrogate.outputs <= _OUTPUTS_AT_ONCE:
        return _solved(surrogate, goal.focus, goal.rng)
    starts, rng = range(0, surrogate.outputs, _OUTPUTS_AT_ONCE), goal.rng.spawn(1)[0]
    blocks = (surrogate[start : start + _OUTPUTS_AT_ONCE] for start in starts)
    block, focus = divmod(goal.focus, _OUTPUTS_AT_ONCE)
    parts = [_solved(it, focus * (at == block), deepcopy(rng))[0] for at, it in enumerate(blocks)]
    values, variance = (
        np.hstack([it.values for it in parts]),
        np.hstack([it.variance for it in parts]),
    )
    return Estimate(values, variance, parts[block].covariance), surrogate


def _solved(surrogate: Surrogate, focus: int, rng: np.random.Generator) -> tuple[Estimate, Scorer]:
    players = surrogate.players
    with one_thread():
        if 2**players <= _SURROGATE_COALITIONS:
            table = partial(looked_up, surrogate(all_coalitions(players)))
            return enumerate_values(table, players), table
        budgets = [_SURROGATE_COALITIONS]
        return next(paired_estimates(surrogate, players, budgets, focus, rng)), surrogate


def one_thread() -> AbstractContextManager[object]:
    """These matrices are small: BLAS threads would only fight the model's for the cores."""
    limit: AbstractContextManager[object] = _thread_pools().limit(limits=1, user_api="blas")
    return limit


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
