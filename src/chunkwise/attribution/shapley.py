"""``cw.shapley``: the estimators, on a bare function."""

from collections import deque
from dataclasses import dataclass, field
from numbers import Real

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.attribution.estimators import (
    MOST_PLAYERS,
    budget_advice,
    choose,
    estimates,
    is_within,
    unsearched_advice,
)
from chunkwise.attribution.game import CachedGame, GameFunction
from chunkwise.errors import InputError, brief, check_whole


@dataclass(frozen=True, eq=False)
class ShapleyValues:
    """There is one value for each player, or a row of them if the game returns rows."""

    values: Floats
    stderr: Floats
    base: Floats  # the empty coalition's score: base + values.sum(axis=0) == score
    score: Floats
    calls: int
    exact: bool
    error: float  # the expected ‖values − truth‖ / ‖values‖ of the output in focus
    converged: bool  # the error is within the tolerance (or within 0.1, if that is 0)
    advice: str | None  # how to go further, if the budget ran out first
    covariance: Floats = field(repr=False)  # (players, players), of the output in focus


def shapley(
    game: GameFunction,
    n: int,
    budget: int | None = None,
    tolerance: float = 0,
    seed: int = 0,
    *,
    estimator: str = "auto",
    focus: int = 0,
    smooth: bool = False,
) -> ShapleyValues:
    """Estimate the Shapley values of a game of ``n`` players, with standard errors.

    Args:
        game: Takes a boolean matrix (a row for each coalition, true = kept) and returns one
            score, or one row of scores, for each. It never sees a coalition twice.
        n: The number of players.
        budget: The most coalitions to evaluate, the empty and the full one included. By
            default 16 a player (at least 64), or 2n + 2048 draws for ``"kernel"``.
        tolerance: Stop at this estimated relative error; 0 spends the whole budget.
        seed: The same seed gives the same result.
        estimator: ``"auto"`` chooses coalitions adaptively, and enumerates when that is about
            as cheap; ``"exact"`` enumerates; ``"kernel"`` is sampled KernelSHAP.
        focus: Which of several outputs steers the search and is held to the tolerance.
        smooth: Say that the game has no rules of its own, as a network has none. It is then not
            searched for exceptions, which saves calls.
    """
    if not callable(game):
        raise InputError(f"The game must be a function of a boolean matrix, not {brief(game)}.")
    cached = CachedGame(game, check_whole("The number of players", n, 1, MOST_PLAYERS))
    seed, tolerance = check_whole("seed", seed, 0), check_tolerance("tolerance", tolerance)
    cached.is_smooth = smooth
    [estimate] = deque(estimates(cached, estimator, budget, tolerance, seed, focus), maxlen=1)
    error, (base, score) = estimate.relative_error(focus), cached.ends()
    shape = (cached.players, *(cached.output_shape or ()))
    _, calls = choose(cached, estimator, budget, tolerance)
    advice = budget_advice(calls, error, tolerance)
    if advice is None and not estimate.is_searched:
        advice = unsearched_advice(calls)
    return ShapleyValues(
        values=estimate.values.reshape(shape),
        stderr=np.sqrt(estimate.variance).reshape(shape),
        base=base.reshape(shape[1:])[()],
        score=score.reshape(shape[1:])[()],
        calls=cached.calls + cached.extra_calls,
        exact=estimate.exact,
        error=error,
        converged=is_within(error, tolerance) and estimate.is_searched and not estimate.is_doubtful,
        advice=advice,
        covariance=estimate.covariance,
    )


def check_tolerance(name: str, value: object) -> float:
    if isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) <= 1:
        return float(value)
    raise InputError(f"{name} is a relative error from 0 to 1 (0.1 is 10%), not {brief(value)}.")
