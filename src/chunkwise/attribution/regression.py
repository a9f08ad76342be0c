"""Shapley values as a weighted regression on sampled coalitions.

The Shapley values φ minimise

    Σ_S w(S) (f(S) − f(∅) − Σ_{i ∈ S} φ_i)²,   w(S) = (n − 1) / (C(n, |S|) · |S| · (n − |S|)),

subject to Σ φ_i = f(all) − f(∅). ``kernel_shap`` samples S in proportion to w. The paired estimator
samples distinct coalitions with their complements, which cancels the part of the game that has no
Shapley values. Errors come from the regression's residuals.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from math import comb

import numpy as np

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.game import (
    CachedGame,
    Estimate,
    Goal,
    Scorer,
    coalition_keys,
    empty_and_full,
    is_tied,
    random_coalitions,
)

_ROWS_AT_ONCE = 4096
_EVEN_DRAWS = 0.5  # for each draw that goes where the residuals are large


@dataclass(frozen=True)
class Sample:
    """Sampled coalitions, with their weights in the regression."""

    masks: Masks
    weights: Floats
    unseen: Floats  # the share of each row's stratum not drawn: the finite-population correction

    def with_complements(self) -> Masks:
        """Return the empty and the full coalition, then the sample, then its complements."""
        return np.concatenate([empty_and_full(self.masks.shape[1]), self.masks, ~self.masks])


def least_budget(players: int) -> int:
    """Return the fewest calls that leave enough residuals to put error bars on the values."""
    return 3 * players + 8


def rising_budgets(players: int, budget: int, tolerance: float) -> list[int]:
    """Return the budgets at which to check whether the tolerance is met, each 3/2 of the last."""
    budgets = [budget]
    while tolerance and (earlier := budgets[0] * 2 // 3) >= least_budget(players):
        budgets.insert(0, earlier)
    return budgets


def kernel_shap(game: CachedGame, goal: Goal) -> Iterator[Estimate]:
    """KernelSHAP as published: draw coalitions from the Shapley kernel, with replacement."""
    players, rng = game.players, goal.rng
    sizes = np.arange(1, players)
    mass = _kernel_mass(sizes, players)
    masks = random_coalitions(rng.choice(sizes, goal.budget - 2, p=mass / mass.sum()), players, rng)
    (base, full), ones = game.ends(), np.ones(len(masks))
    scores = game(masks)
    jump = unseen_jump(scores) if is_tied(game(game.seen())[:, goal.focus]) else None
    yield _regress(Sample(masks, ones, ones), scores - base, full - base, goal.focus, jump)


def paired_estimates(
    score: Scorer, players: int, budgets: list[int], focus: int, rng: np.random.Generator
) -> Iterator[Estimate]:
    """Yield an estimate for each rising budget, from coalitions and their complements."""
    sampler = PairSampler(players, rng)
    for budget in budgets:
        sample = sampler.grow_to(budget // 2 - 1)
        parts = empty_and_full(players), sample.masks, ~sample.masks
        scores = np.concatenate(list(map(score, parts)))
        jump = unseen_jump(scores) if is_tied(scores[:, focus]) else None
        yield regress_pairs(sample, scores, focus, jump)


def regress_pairs(
    sample: Sample, scores: Floats, focus: int, jump: Floats | None, dependence: float = 1
) -> Estimate:
    """Regress on the differences within complementary pairs.

    ``scores`` are those of ``sample.with_complements()``. ``jump`` and ``dependence`` are as in
    ``_regress``.
    """
    total, (own, of_complements) = scores[1] - scores[0], np.split(scores[2:], 2)
    # Only the part of the game that is odd under complement has Shapley values.
    return _regress(sample, (own - of_complements + total) / 2, total, focus, jump, dependence)


def unseen_jump(scores: Floats) -> Floats:
    """Guess, for each output, the size of a jump in the game that no call has met.

    It is the range of the k distinct scores over √(k − 1), or 1 if all scores are equal.
    """
    distinct = 1 + (np.diff(np.sort(scores, axis=0), axis=0) > 0).sum(axis=0)
    step = np.ptp(scores, axis=0) / np.sqrt(np.maximum(distinct - 1, 1))
    return np.where(distinct > 1, step, 1.0)


def paired_weights(players: int, size: int, rng: np.random.Generator) -> tuple[Masks, Floats]:
    """Draw pairs, and return them with the weights that turn their scores into Shapley values.

    The coalitions come first and then their complements. The weights are (players, coalitions).
    """
    sample = PairSampler(players, rng).grow_to(size // 2 - 1)
    influence = _inverse_gram(sample) @ (_centred(sample.masks).T * sample.weights)
    of_total = 1 / players + influence @ (0.5 - sample.masks.mean(axis=1))
    half = np.concatenate([np.ones((1, players), dtype=bool), sample.masks])
    weights = np.column_stack([of_total, influence / 2])
    return np.concatenate([half, ~half]), np.hstack([weights, -weights])


class PairSampler:
    """Draws distinct complementary pairs, equally many of each size (leverage score sampling).

    A pair is represented by its smaller coalition, or of two equal ones, by the one with player 0.
    Each size is a stratum. ``drawn`` holds each stratum's draws, and may be another sampler's.
    """

    def __init__(
        self, players: int, rng: np.random.Generator, drawn: list[Masks] | None = None
    ) -> None:
        self._players = players
        self._rng = rng
        self._sizes = np.arange(1, players // 2 + 1)
        self._share = np.where(2 * self._sizes == players, 0.5, 1.0)
        counts = [min(comb(players, size), 2**53) for size in self._sizes.tolist()]
        self._available = np.array(counts) * self._share
        self._drawn = [] if drawn is None else drawn
        self._drawn += [np.empty((0, players), dtype=bool) for _ in self._sizes[len(self._drawn) :]]
        self._favoured: Floats | None = None

    @property
    def pairs(self) -> int:
        return sum(map(len, self._drawn))

    def favour(self, misfit: Floats) -> None:
        """Draw more of the sizes where residuals are large (Neyman allocation).

        ``misfit`` is the typical residual for each size of coalition.
        """
        sizes, others = self._sizes, self._players - self._sizes
        neyman = np.hypot(misfit[sizes], misfit[others]) / np.sqrt(sizes * others)
        # Part of the draws stay even, or a few rows of great weight would steer the regression.
        self._favoured = neyman / neyman.mean() + _EVEN_DRAWS

    def grow_to(self, pairs: int) -> Sample:
        """Draw until there are this many pairs in all, and return them. Earlier draws are kept."""
        counts = self._allocate(pairs)
        for stratum, count in enumerate(counts):
            self._draw(stratum, count)
        mass = _kernel_mass(self._sizes, self._players) * self._share
        return Sample(
            np.concatenate(self._drawn),
            np.repeat(mass / np.maximum(counts, 1), counts),
            np.repeat(1 - counts / self._available, counts),
        )

    def _allocate(self, pairs: int) -> Indices:
        """Return how many of the pairs each stratum should hold."""
        counts: Indices = np.array([len(drawn) for drawn in self._drawn])
        if (favoured := self._favoured) is not None and pairs > counts.sum():

            def at_level(level: int) -> Indices:
                wanted = np.clip(level * favoured / favoured.sum(), counts, self._available)
                return np.asarray(wanted, np.intp)

            levels = range(2 * pairs)
            counts = at_level(bisect_right(levels, pairs, key=lambda it: at_level(it).sum()) - 1)
        while (left := pairs - counts.sum()) > 0:
            open_strata = np.flatnonzero(counts < self._available)[:left]
            if not len(open_strata):
                break
            room = self._available[open_strata] - counts[open_strata]
            counts[open_strata] += np.minimum(left // len(open_strata), room).astype(np.intp)
        return counts

    def _draw(self, stratum: int, count: int) -> None:
        players, size = self._players, self._sizes[stratum]
        drawn = self._drawn[stratum]
        while len(drawn) < count:
            if 2 * count >= self._available[stratum]:  # random draws would mostly repeat
                members = self._rng.permutation(list(combinations(range(players), size)))
                fresh = np.zeros((len(members), players), dtype=bool)
                np.put_along_axis(fresh, members, True, axis=1)
            else:
                fresh = random_coalitions(np.full(count - len(drawn) + 8, size), players, self._rng)
            if 2 * size == players:
                fresh ^= ~fresh[:, :1]
            drawn = np.concatenate([drawn, fresh])
            distinct = {key: row for row, key in enumerate(coalition_keys(drawn))}
            drawn = drawn[list(distinct.values())[:count]]
        self._drawn[stratum] = drawn


def _regress(
    sample: Sample,
    gains: Floats,
    total: Floats,
    focus: int,
    jump: Floats | None,
    dependence: float = 1,
) -> Estimate:
    """Solve ``masks @ values ≈ gains`` by weighted least squares, with ``values.sum() == total``.

    A game that moves in steps can fit every call and still have a jump that no call has met. If a
    ``jump`` is given, the variance allows for one more row whose residual is that large, or as
    large as the largest residual or value so far. ``dependence`` multiplies the variance, for
    residuals that are not independent.
    """
    players = sample.masks.shape[1]
    # Each player starts with an equal share; the fit moves value between them.
    targets = gains - sample.masks.mean(axis=1, keepdims=True) * total
    inverse = _inverse_gram(sample)
    shifts = inverse @ sum(
        (design.T * sample.weights[rows]) @ targets[rows] for rows, design in _blocks(sample)
    )
    values, unseen_variance = shifts - shifts.mean(axis=0) + total / players, np.zeros(len(total))
    if jump is not None:
        misses = [abs(targets[rows] - it @ shifts).max(axis=0) for rows, it in _blocks(sample)]
        largest = np.max([jump, abs(values).max(axis=0), *misses], axis=0)
        unseen_variance = largest**2 / len(targets)
    variance = np.zeros_like(shifts)
    covariance = np.zeros((players, players))
    for rows, design in _blocks(sample):
        influence = design @ inverse * sample.weights[rows, None]
        leverage = np.minimum((influence * design).sum(axis=1), 0.99)
        # The HC2 sandwich estimator: a row's leverage shrinks its own residual, so undo that.
        noise = (targets[rows] - design @ shifts) ** 2 / (1 - leverage[:, None]) + unseen_variance
        noise *= dependence * sample.unseen[rows, None]
        variance += influence.T**2 @ noise
        covariance += (influence.T * noise[:, focus]) @ influence
    return Estimate(values, variance, covariance)


def _inverse_gram(sample: Sample) -> Floats:
    gram = sum((design.T * sample.weights[rows]) @ design for rows, design in _blocks(sample))
    return np.linalg.pinv(gram, rcond=1e-11, hermitian=True).astype(np.float64)


def _blocks(sample: Sample) -> Iterator[tuple[slice, Floats]]:
    """Yield the design matrix in blocks: whole, it is eight times the size of the masks."""
    for start in range(0, len(sample.masks), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        yield rows, _centred(sample.masks[rows])


def _centred(masks: Masks) -> Floats:
    return np.asarray(masks - masks.mean(axis=1, keepdims=True), dtype=np.float64)


def _kernel_mass(sizes: Indices, players: int) -> Floats:
    """Return the Shapley kernel's weight, summed over all coalitions of each size."""
    return (players - 1) / (sizes * (players - sizes))
