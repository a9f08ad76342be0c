"""Shapley values of a game that is mere arithmetic, where one coalition tells of every player.

With Δ_i(T) what player i adds to T without it, and T uniform among the coalitions of each size t,
φ_i = Σ_t E Δ_i(T) / (n + 1), for t from 0 to n.
"""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution import exact
from chunkwise.attribution.game import Estimate, Game, random_coalitions
from chunkwise.attribution.regression import least_budget, paired_estimates

_MOST_ENUMERATED = 12
_REPEATS = 10  # independent estimates, whose spread gives the errors
_STUDENT = (2.262 / 1.96) ** 2  # since that spread is itself estimated
_EXTRA_GAINS = 4000  # in each repeat, beyond those of one coalition of each size
_CALLS_PER_PLAYER = 16  # for the regression on what ``gains`` leaves out
_MOST_DOUBLINGS = 4


class AnalyticGame(Game):
    """This is a game worked out from a model's weights, at no call of the model."""

    are_gains_exact: bool  # or they are those of ``nearly``, a game that is close to this one

    @abstractmethod
    def gains(self, masks: Masks) -> Floats:
        """Return what each player adds to each coalition: (coalitions, players, outputs)."""

    @abstractmethod
    def nearly(self, masks: Masks) -> Floats:
        """Score coalitions in the game that ``gains`` are of."""


def replica_values(
    replica: AnalyticGame, tolerance: float, focus: int, rng: np.random.Generator
) -> Estimate:
    if replica.players <= _MOST_ENUMERATED:
        return replace(exact.enumerate_values(replica, replica.players), surrogate=replica)
    estimate = _once(replica, 1, focus, rng)
    for doublings in range(_MOST_DOUBLINGS):
        if not 0 < tolerance < estimate.relative_error(focus):
            break
        estimate = (estimate + _once(replica, 2**doublings, focus, rng)) * 0.5
    return replace(estimate, surrogate=replica)


def _once(replica: AnalyticGame, effort: int, focus: int, rng: np.random.Generator) -> Estimate:
    players = replica.players
    # Small coalitions differ most from each other, and so are drawn most.
    shares = 1 / np.arange(1, players)
    extra = _EXTRA_GAINS / players * shares / shares.sum()
    counts = np.r_[1, effort * (1 + np.round(extra)), 1]
    sizes = np.repeat(np.arange(players + 1), counts.astype(np.intp))
    weights = 1 / (counts[sizes] * (players + 1))
    base, full = replica.nearly(np.repeat([[False], [True]], players, axis=1))
    draws = (random_coalitions(sizes, players, rng) for _ in range(_REPEATS))
    repeats = np.array([np.tensordot(weights, replica.gains(masks), 1) for masks in draws])
    repeats += (full - base - repeats.sum(axis=1, keepdims=True)) / players
    spread = (repeats - repeats.mean(axis=0)) * np.sqrt(_STUDENT / _REPEATS / (_REPEATS - 1))
    covariance = spread[:, :, focus].T @ spread[:, :, focus]
    estimate = Estimate(repeats.mean(axis=0), (spread**2).sum(axis=0), covariance)
    if replica.are_gains_exact:
        return estimate
    budget = effort * max(_CALLS_PER_PLAYER * min(players, 128), 2 * least_budget(players), 1024)
    rest = paired_estimates(
        lambda it: replica(it) - replica.nearly(it), players, [budget], focus, rng
    )
    return estimate + next(rest)
