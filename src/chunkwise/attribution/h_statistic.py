"""Friedman's H statistic of a game F, with each player kept or removed with equal chance.

Let g_j be what player j adds to a random coalition of the others. What the main effects of j and of
the rest leave unexplained is ±(g_j − E g_j) / 2, so

    H_j² = Var(g_j) / (4 Var F),  which is at most 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from chunkwise.arrays import Floats, Indices
from chunkwise.attribution.exact import all_coalitions, without_and_with
from chunkwise.attribution.game import Scorer

# Where calls cost something, only the strongest players are tried, since those interact most.
FEWEST_CALLS, USUAL_CALLS = 16, 192
_STRONGEST = 3
_FEWEST_COALITIONS = 8
# A surrogate costs only arithmetic.
_FREE_CALLS = 4096
_MOST_FREE_SCORES = 2**21  # calls × outputs, so that many labels cost no more memory
_FREE_STRONGEST = 7
_ROUNDING = 1e-12  # of the scores' own size


@dataclass(frozen=True)
class VarianceParts:
    """A game's variance, split by player. The parts of a player that was not tried are 0."""

    main: Floats  # E g_j / 2: (players, outputs)
    interacting: Floats  # Var(g_j) / 4: (players, outputs)
    total: Floats  # Var F: (outputs,)

    def strength(self) -> Floats:
        """Return the largest H for each output. A constant game has none."""
        largest = self.interacting.max(axis=0)
        squares: Floats = largest / np.where(self.total > 0, self.total, np.inf)
        return np.sqrt(np.minimum(squares, 1))


def enumerated_parts(score: Scorer, players: int) -> VarianceParts:
    scores = np.ascontiguousarray(score(all_coalitions(players)).T)
    sides = (without_and_with(scores, player) for player in range(players))
    halves = ((kept - removed) / 2 for removed, kept in sides)
    main, interacting = zip(*((h.mean(axis=1), h.var(axis=1)) for h in halves), strict=True)
    return VarianceParts(np.array(main), np.array(interacting), _variance(scores.T, ddof=0))


def sampled_parts(
    score: Scorer, values: Floats, calls: int | None, rng: np.random.Generator, outputs: int = 1
) -> VarianceParts:
    """Estimate the parts of the players with the largest ``values``.

    ``calls`` is the budget, or None if ``score`` is a surrogate and so costs nothing.
    """
    players = len(values)
    most = _FREE_STRONGEST if calls is None else min(_STRONGEST, calls // _FEWEST_COALITIONS - 1)
    calls = calls or min(_FREE_CALLS, max(_MOST_FREE_SCORES // outputs, USUAL_CALLS))
    if 2**players <= calls:
        return enumerated_parts(score, players)
    tried = np.argsort(-abs(values), kind="stable")[:most]
    coalitions = rng.random((calls // (len(tried) + 1), players)) < 0.5
    toggled = [coalitions ^ (np.arange(players) == player) for player in tried]
    scores = score(np.concatenate([coalitions, *toggled]))
    scores = scores.reshape(len(tried) + 1, len(coalitions), -1)
    halves = np.where(coalitions.T[tried, :, None], 0.5, -0.5) * (scores[0] - scores[1:])
    main, interacting = np.zeros((2, players, scores.shape[2]))
    main[tried], interacting[tried] = halves.mean(axis=1), halves.var(axis=1, ddof=1)
    return VarianceParts(
        main, interacting, np.mean([_variance(each, 1) for each in scores], axis=0)
    )


def summed_parts(parts: Sequence[tuple[Indices, VarianceParts]], players: int) -> VarianceParts:
    """Combine the parts of games that are added together. No two may share more than one player.

    Each comes with the indices of its players in the sum.
    """
    main, interacting = np.zeros((2, players, len(parts[0][1].total)))
    total = np.zeros_like(parts[0][1].total)
    for members, part in parts:
        main[members] += part.main
        interacting[members] += part.interacting
        total += part.total - (part.main**2).sum(axis=0)
    # A shared player's main effects add up before they are squared.
    return VarianceParts(main, interacting, total + (main**2).sum(axis=0))


def _variance(scores: Floats, ddof: int) -> Floats:
    variance = scores.var(axis=0, ddof=ddof)
    return np.where(variance > (_ROUNDING * abs(scores).max(axis=0)) ** 2, variance, 0.0)
