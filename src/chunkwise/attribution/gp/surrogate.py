"""A fitted model as a game of its own, which costs no model calls, and that game's Shapley values.

A player's value is its mean gain on joining a coalition that holds each of the others with
probability t, for t uniform on [0, 1] (Owen's multilinear extension). The model's form gives every
player's gain at a coalition for little more than the cost of scoring it. So a few thousand
coalitions do what a regression would need hundreds of thousands for.
"""

from dataclasses import dataclass
from functools import cache, partial
from itertools import count

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution.exact import all_coalitions, enumerate_values, looked_up
from chunkwise.attribution.game import Estimate, Scorer, empty_and_full
from chunkwise.attribution.gp.process import GaussianProcess, Points, similarity, spread_of

_ROWS_AT_ONCE = 512
_ALWAYS_ENUMERATED, _MOST_ENUMERATED = 11, 16  # players
_DRAWS = 256  # in a batch, whose values are one independent estimate
_FEWEST_BATCHES, _MOST_BATCHES = 6, 128
_SHARE_OF_ERROR = 0.25  # that solving may add to an estimate's: 3% more, in quadrature
_SKEW = 2  # t = u ** _SKEW, since gains vary most in small coalitions


@dataclass(frozen=True)
class Bumps:
    """This is the part of a posterior mean that the smooth and the steep kernel give."""

    centres: Points
    smooth: Floats  # (centres, outputs)
    steep: Floats


class Surrogate:
    """``coefficients`` are those of the process's features: (features, outputs)."""

    def __init__(
        self, process: GaussianProcess, coefficients: Floats, bumps: Bumps | None = None
    ) -> None:
        self._process, self._bumps = process, bumps
        self.players = len(process.rates)
        (self._of_score, self._constant), of_tangents, self._linear = process.parts_of(coefficients)
        *self._of_sums, of_shared = process.pooling.collapsed(of_tangents)
        self._of_curves = np.vstack([self._of_score, of_shared])
        self._constant = self._constant - self._linear.sum(axis=0) / 2

    def __call__(self, masks: Masks) -> Floats:
        starts = range(0, len(masks), _ROWS_AT_ONCE)
        return np.concatenate([self._scores(masks[at : at + _ROWS_AT_ONCE]) for at in starts])

    def solved(self, focus: int, error: float, rng: np.random.Generator) -> tuple[Estimate, Scorer]:
        """Return the values, to well within an absolute ``error``, and the quickest scorer."""
        if self.players <= _ALWAYS_ENUMERATED:
            return self._enumerated()
        empty, full = self(empty_and_full(self.players))
        first, own = None, []
        total, squares = np.zeros((2, *self._linear.shape))
        for batches in count(1):
            values = self._mean_gains(*_draws(self.players, rng))
            values += (full - empty - values.sum(axis=0)) / self.players
            first = values if first is None else first
            total += values - first
            squares += (values - first) ** 2
            own.append(values[:, focus])
            if batches < _FEWEST_BATCHES:
                continue
            variance = np.maximum(squares - total**2 / batches, 0) / (batches * (batches - 1))
            if variance[:, focus].sum() <= (_SHARE_OF_ERROR * error) ** 2:
                break
            if self.players <= _MOST_ENUMERATED and 8 * batches * _DRAWS >= 2**self.players:
                return self._enumerated()
            if batches == _MOST_BATCHES:
                break
        return Estimate(
            first + total / batches, variance, np.cov(own, rowvar=False) / batches
        ), self

    def _enumerated(self) -> tuple[Estimate, Scorer]:
        table = partial(looked_up, self(all_coalitions(self.players)))
        return enumerate_values(table, self.players), table

    def _scores(self, masks: Masks) -> Floats:
        process, kept = self._process, masks.astype(np.float64)
        found = process.pooling.response(*process.pooling.terms @ kept.T)
        scores: Floats = np.array([found.score, *found.by_shared]).T @ self._of_curves
        scores += kept @ self._linear + self._constant
        for by_sum, of_sum in zip(found.by_sums, self._of_sums, strict=True):
            scores += by_sum[:, None] * (kept @ of_sum)
        if bumps := self._bumps:
            near = similarity(process.position(kept), bumps.centres.position)
            spread = spread_of(found.slope, kept.sum(axis=1), self.players, process.tilt)
            scores += near @ bumps.smooth + spread[:, None] * (near @ bumps.steep)
        return scores

    def _mean_gains(self, masks: Masks, weights: Floats) -> Floats:
        """Average what each player adds to some coalitions. Single precision is ample."""
        process, single = self._process, partial(np.asarray, dtype=np.float32)
        kept, weights = single(masks), single(weights)[:, None]
        joins, terms = 1 - 2 * kept, single(process.pooling.terms)  # 1 to join, −1 to leave
        sums, signed = (terms @ kept.T)[:, :, None], weights * joins
        here = process.pooling.response(*sums)  # (draws, 1)
        there = process.pooling.response(*(sums + joins * terms[:, None]))  # with each one toggled

        curves = zip((there.score, *there.by_shared), (here.score, *here.by_shared), strict=True)
        of_curves = [np.einsum("ij,ij->j", signed, after - before) for after, before in curves]
        values: Floats = self._linear + np.transpose(of_curves) @ self._of_curves
        for after, before, of_sum in zip(there.by_sums, here.by_sums, self._of_sums, strict=True):
            values += (signed * (after - before)).T @ single(kept @ of_sum)
            values += (weights.T @ after).T * of_sum
        if not (bumps := self._bumps):
            return values

        # Toggling j scales a similarity by cosh(rate) ∓ sinh(rate), as the two agree on j or not.
        sizes, position = kept.sum(axis=1, keepdims=True), single(bumps.centres.position)
        near = similarity(single(process.position(kept)), position)
        cosh, sinh = single(np.cosh(process.rates)), single(np.sinh(process.rates))
        lean = np.sign(position.T) * sinh[:, None]
        before = spread_of(here.slope, sizes, self.players, process.tilt)
        after = spread_of(there.slope, sizes + joins, self.players, process.tilt)
        steep = (signed * (after * cosh - before)).T @ near + lean * ((weights * after).T @ near)
        smooth = (signed * (cosh - 1)).T @ near + lean * (weights.T @ near)
        values += steep @ single(bumps.steep) + smooth @ single(bumps.smooth)
        return values


def _draws(players: int, rng: np.random.Generator) -> tuple[Masks, Floats]:
    """Return coalitions and their weights, from a lattice that is shifted at random."""
    steps = np.arange(_DRAWS)
    along = (steps + rng.random()) / _DRAWS
    uniform = steps[:, None] * rng.permutation(_strides(players)) + rng.random(players)
    weights = along ** (_SKEW - 1)
    return uniform - np.floor(uniform) < along[:, None] ** _SKEW, weights / weights.sum()


@cache
def _strides(players: int) -> Floats:
    """Return the roots of the first primes, whose multiples never fall into step."""
    numbers = np.arange(2, 10 * players + 20)
    is_prime = np.ones(len(numbers), dtype=bool)
    for factor in range(2, int(numbers[-1] ** 0.5) + 1):
        is_prime[factor * factor - 2 :: factor] = False
    return np.sqrt(numbers[is_prime][:players])
