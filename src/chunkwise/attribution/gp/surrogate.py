"""A fitted model as a game that costs no model calls, and that game's Shapley values.

By Owen's multilinear extension,

    φ_i = ∫ E [f(S ∪ {i}) − f(S − {i})] dt,  for t from 0 to 1,

where S holds each player with probability t. The model's form gives every player's gain at a
coalition for little more than the cost of scoring it. So a few thousand coalitions do what a
regression would need hundreds of thousands for.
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
_SHARE_OF_ERROR = 0.25  # of an estimate's error; in quadrature, this adds 3% to it
_SKEW = 2  # t = u ** _SKEW, since gains vary most in small coalitions


@dataclass(frozen=True)
class KernelTerms:
    """The weights of the smooth and the steep kernel at each coalition seen."""

    centres: Points
    smooth: Floats  # (centres, outputs)
    steep: Floats


class Surrogate:
    """The posterior mean: the process's features times ``coefficients``, plus any kernel terms.

    ``coefficients`` has the shape (features, outputs).
    """

    def __init__(
        self, process: GaussianProcess, coefficients: Floats, kernel_terms: KernelTerms | None
    ) -> None:
        self._process, self._kernel_terms = process, kernel_terms
        self.players = len(process.rates)
        (self._of_score, self._constant), of_tangents, self._linear = process.parts_of(coefficients)
        *self._of_sums, of_shared = process.pooling.collapsed(of_tangents)
        self._of_curves = np.vstack([self._of_score, of_shared])
        self._constant = self._constant - self._linear.sum(axis=0) / 2

    def __call__(self, masks: Masks) -> Floats:
        starts = range(0, len(masks), _ROWS_AT_ONCE)
        return np.concatenate([self._scores(masks[at : at + _ROWS_AT_ONCE]) for at in starts])

    def solved(self, focus: int, error: float, rng: np.random.Generator) -> tuple[Estimate, Scorer]:
        """Return the Shapley values, to well within an absolute ``error``, and a fast scorer.

        Batches of draws are averaged until their variance is small, or enumeration is cheaper.
        """
        if self.players <= _ALWAYS_ENUMERATED:
            return self._enumerated()
        empty, full = self(empty_and_full(self.players))
        first, own = None, []
        total, squares = np.zeros((2, *self._linear.shape))
        for batches in count(1):
            values = self._mean_gains(*_draws(self.players, rng))
            values += (full - empty - values.sum(axis=0)) / self.players
            # Sums of differences from the first batch lose no digits in the variance.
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
        covariance = np.cov(own, rowvar=False) / batches
        return Estimate(first + total / batches, variance, covariance), self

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
        if kernel_terms := self._kernel_terms:
            near = similarity(process.position(kept), kernel_terms.centres.position)
            spread = spread_of(found.slope, kept.sum(axis=1), self.players, process.tilt)
            scores += near @ kernel_terms.smooth + spread[:, None] * (near @ kernel_terms.steep)
        return scores

    def _mean_gains(self, masks: Masks, weights: Floats) -> Floats:
        """Average what each player adds to some coalitions. Single precision is ample."""
        process, single = self._process, partial(np.asarray, dtype=np.float32)
        kept, weights = single(masks), single(weights)[:, None]
        joins, terms = 1 - 2 * kept, single(process.pooling.terms)  # 1 to join, −1 to leave
        sums, signed = (terms @ kept.T)[:, :, None], weights * joins
        current = process.pooling.response(*sums)  # (draws, 1)
        toggled = process.pooling.response(*(sums + joins * terms[:, None]))  # (draws, players)

        curves = zip(
            (toggled.score, *toggled.by_shared), (current.score, *current.by_shared), strict=True
        )
        of_curves = [np.einsum("ij,ij->j", signed, after - before) for after, before in curves]
        values: Floats = self._linear + np.transpose(of_curves) @ self._of_curves
        for after, before, of_sum in zip(
            toggled.by_sums, current.by_sums, self._of_sums, strict=True
        ):
            values += (signed * (after - before)).T @ kept @ of_sum
            values += (weights.T @ after).T * of_sum
        if not (kernel_terms := self._kernel_terms):
            return values

        # Toggling player j multiplies the similarity to a centre by cosh(rate) − sinh(rate) if the
        # two agreed on j, and by cosh(rate) + sinh(rate) if they did not.
        sizes, position = kept.sum(axis=1, keepdims=True), single(kernel_terms.centres.position)
        near = similarity(single(process.position(kept)), position)
        cosh, sinh = single(np.cosh(process.rates)), single(np.sinh(process.rates))
        lean = np.sign(position.T) * sinh[:, None]
        before = spread_of(current.slope, sizes, self.players, process.tilt)
        after = spread_of(toggled.slope, sizes + joins, self.players, process.tilt)
        steep = (signed * (after * cosh - before)).T @ near + lean * ((weights * after).T @ near)
        smooth = (signed * (cosh - 1)).T @ near + lean * (weights.T @ near)
        values += steep @ kernel_terms.steep + smooth @ kernel_terms.smooth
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
    """Return the square roots of the first primes, which generate a Richtmyer lattice."""
    numbers = np.arange(2, 10 * players + 20)
    is_prime = np.ones(len(numbers), dtype=bool)
    for factor in range(2, int(numbers[-1] ** 0.5) + 1):
        is_prime[factor * factor - 2 :: factor] = False
    return np.sqrt(numbers[is_prime][:players])
