"""Scores that are only bounded, or rounded, and how far that may move the values.

A Shapley value is the mean score with a player less the mean score without, each over coalitions
of every size alike. So it is too high by at most the mean that the first can fall plus the mean
that the second can rise, and too low likewise. More calls do not reduce this error.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution.game import coalition_keys
from chunkwise.explanation.parts import Z_95
from chunkwise.explanation.target import Target
from chunkwise.models.outputs import Outputs, sigmoid

# Rounding inside a network moves every score alike, and that of the score itself grows with it.
_SCORE_THAT_DOUBLES_ROUNDING = 7.0


class ScoreBounds:
    """How far each score of one game may lie below and above the one that was used.

    It is false while every score has been exact.
    """

    _rounded: Floats = np.zeros(1)  # the typical size of each output's rounding error

    def __init__(self, rounding: float = 0.0) -> None:
        self._rounding = rounding  # see ``Traits.rounding``
        self._seen: dict[bytes, tuple[Masks, Floats]] = {}
        self._widest: Floats = np.zeros(1)

    def __bool__(self) -> bool:
        return bool(self._widest.any() or self._rounded.any())

    def record(self, masks: Masks | None, outputs: Outputs, target: Target) -> None:
        """``masks`` is None for scores of a game in which a chunk is opened."""
        if self._rounding:
            self._record_rounding(outputs, target)
        if not outputs.metadata:
            return
        found = target.bounds(outputs)
        self._widest = np.maximum(self._widest, found.sum(axis=1).max(axis=0))
        if masks is not None:
            self._seen.update(
                zip(coalition_keys(masks), zip(masks, found, strict=True), strict=True)
            )

    def _record_rounding(self, outputs: Outputs, target: Target) -> None:
        scale, contrast = target.scale_of(outputs), target.contrast

        def error_in(scores: Floats) -> Floats:
            return self._rounding * (1 + abs(scores) / _SCORE_THAT_DOUBLES_ROUNDING)

        if outputs.kind == "log-likelihoods":
            # Tokens' errors are independent, and a sure token has none. Each one's variance is
            # about proportional to its score, so the same holds for any sum of tokens.
            errors = self._rounding * np.sqrt(abs(outputs.values)) / 2
        elif scale == "probability":
            log_odds = outputs.on("log-odds")
            errors = error_in(log_odds) * sigmoid(log_odds) * sigmoid(-log_odds)
        elif outputs.limits:  # a rating moves by at most a quarter of its scale a unit of log-odds
            errors = np.full_like(outputs.values, self._rounding * outputs.span / 4)
        else:
            errors = error_in(outputs.on(scale))
        if contrast:
            errors = np.column_stack([errors, error_in(contrast.of(outputs))])
        self._rounded = np.maximum(self._rounded, errors.max(axis=0))

    def rounding_variance(self, players: int) -> Floats:
        """Return what half precision adds to any one value's variance, for each output.

        Rounding errors behave like independent noise, which is shared among the players.
        """
        return self._rounded**2 / players

    def of_values(self) -> Floats:
        """Return the most that each player's value may be off: (players, labels)."""
        if not self._widest.any():
            return np.zeros(1)
        masks, found = (np.array(each) for each in zip(*self._seen.values(), strict=True))
        players, sizes = masks.shape[1], masks.sum(axis=1)
        off = np.empty((players, found.shape[2]))
        for player, is_kept in enumerate(masks.T):
            kept = _mean_over_sizes(found[is_kept], sizes[is_kept] - 1, players)
            hidden = _mean_over_sizes(found[~is_kept], sizes[~is_kept], players)
            off[player] = (kept + hidden[::-1]).max(axis=0)
        return off

    def of_any(self) -> Floats:
        """Return the most that any difference of two scores may be off, for each label."""
        return self._widest


class _Bounded(Protocol):
    chunk_of: list[int]
    bounds: ScoreBounds | None


def chunks_widened(variance: Floats, games: Sequence[_Bounded]) -> Floats:
    """Widen the variances (chunks, labels) until their intervals hold whatever the bounds allow."""
    off, rounded = np.zeros((2, *variance.shape))
    for game in games:
        if game.bounds and (players := len(game.chunk_of)):
            np.add.at(off, game.chunk_of, game.bounds.of_values() / len(games))
            added = game.bounds.rounding_variance(players) / len(games) ** 2
            # Integrated Gradients may explain only some of the labels.
            np.add.at(rounded, game.chunk_of, added if len(added) == off.shape[1] else added.max())
    return _widened(variance + rounded, off)


def children_widened(variance: Floats, games: Sequence[_Bounded]) -> Floats:
    off = sum((game.bounds.of_any() for game in games if game.bounds), np.zeros(1))
    # A child is one player among its siblings and the other chunks.
    for game in games:
        if game.bounds:
            added = game.bounds.rounding_variance(len(game.chunk_of) + 1) / len(games) ** 2
            variance = variance + (added if len(added) == variance.shape[1] else added.max())
    return _widened(variance, off / len(games))


def _widened(variance: Floats, off: Floats) -> Floats:
    # An error that is not random adds to an interval's width in full, and not in quadrature.
    return (np.sqrt(variance) + off / Z_95) ** 2 if off.any() else variance


def _mean_over_sizes(found: Floats, sizes: Floats, count: int) -> Floats:
    """Weigh every size alike. A size that was not tried is interpolated from its neighbours."""
    tried, place, each = np.unique(sizes, return_inverse=True, return_counts=True)
    past, below = np.modf(np.interp(range(count), tried, range(len(tried))))
    neighbours = np.r_[below, below + 1].astype(np.intp)
    weights = np.bincount(neighbours, np.r_[1 - past, past])[: len(tried)] / count
    return np.tensordot((weights / each)[place], found, axes=1)
