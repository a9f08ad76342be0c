"""Shapley values of an analytic game: one computed from a model's weights, with no model calls.

In such a game it is cheap to find, for one coalition T, every player's gain Δ_i(T) = f(T ∪ {i}) −
f(T − {i}). With T uniform among the coalitions of each size t,

    φ_i = Σ_t E Δ_i(T) / (n + 1),  for t from 0 to n.

So each coalition drawn is a sample for all players at once.
"""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution import exact
from chunkwise.attribution.game import Estimate, Game, empty_and_full, random_coalitions
from chunkwise.attribution.regression import least_budget, paired_estimates

_MOST_ENUMERATED = 12
_REPEATS = 10  # independent estimates, whose spread gives the errors
_STUDENT_FACTOR = (2.262 / 1.96) ** 2  # t for 9 degrees of freedom in place of z
_EXTRA_GAINS = 4000  # in each repeat, beyond those of one coalition of each size
_CALLS_PER_PLAYER = 16  # for the regression on what ``gains`` leaves out
_MOST_DOUBLINGS = 4


class AnalyticGame(Game):
    """A game that is computed from a model's weights, and can give all players' gains at once."""

    are_gains_exact: bool  # if not, they are the gains of ``nearly``, which approximates the game

    @abstractmethod
    def gains(self, masks: Masks) -> Floats:
        """Return what each player adds to each coalition: (coalitions, players, outputs)."""

    @abstractmethod
    def nearly(self, masks: Masks) -> Floats:
        """Score coalitions in the game whose gains ``gains`` returns."""


def analytic_values(
    game: AnalyticGame, tolerance: float, focus: int, rng: np.random.Generator
) -> Estimate:
    """Enumerate a small game. Sample a larger one, doubling the draws to reach the tolerance."""
    if game.players <= _MOST_ENUMERATED:
        return replace(exact.enumerate_values(game, game.players), surrogate=game)
    estimate = _sampled_values(game, 1, focus, rng)
    for doublings in range(_MOST_DOUBLINGS):
        if tolerance == 0 or estimate.relative_error(focus) <= tolerance:
            break
        estimate = (estimate + _sampled_values(game, 2**doublings, focus, rng)) * 0.5
    return replace(estimate, surrogate=game)


def _sampled_values(
    game: AnalyticGame, effort: int, focus: int, rng: np.random.Generator
) -> Estimate:
    """Average gains over coalitions stratified by size, and regress on what the gains leave out."""
    players = game.players
    # Small coalitions differ most from each other, and so are drawn most.
    shares = 1 / np.arange(1, players)
    extra = _EXTRA_GAINS / players * shares / shares.sum()
    counts = np.r_[1, effort * (1 + np.round(extra)), 1]
    sizes = np.repeat(np.arange(players + 1), counts.astype(np.intp))
    weights = 1 / (counts[sizes] * (players + 1))
    base, full = game.nearly(empty_and_full(players))
    draws = (random_coalitions(sizes, players, rng) for _ in range(_REPEATS))
    repeats = np.array([np.tensordot(weights, game.gains(masks), 1) for masks in draws])
    repeats += (full - base - repeats.sum(axis=1, keepdims=True)) / players
    spread = (repeats - repeats.mean(axis=0)) * np.sqrt(_STUDENT_FACTOR / _REPEATS / (_REPEATS - 1))
    covariance = spread[:, :, focus].T @ spread[:, :, focus]
    estimate = Estimate(repeats.mean(axis=0), (spread**2).sum(axis=0), covariance)
    if game.are_gains_exact:
        return estimate
    budget = effort * max(_CALLS_PER_PLAYER * min(players, 128), 2 * least_budget(players), 1024)
    rest = paired_estimates(lambda it: game(it) - game.nearly(it), players, [budget], focus, rng)
    return estimate + next(rest)
