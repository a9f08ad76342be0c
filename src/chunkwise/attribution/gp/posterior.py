"""The process given the calls so far, its Shapley values, and the choice of the next calls.

With K = L Lᵀ the kernel matrix of the coalitions seen and y their scores, the posterior at a new
coalition x has mean k(x)ᵀ K⁻¹ y and variance k(x, x) − k(x)ᵀ K⁻¹ k(x). To *whiten* is to multiply
by L⁻¹, after which these are plain inner products.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial, reduce
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dtrtri

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.exact import all_coalitions, shapley_weights
from chunkwise.attribution.game import coalition_keys
from chunkwise.attribution.gp.process import GaussianProcess
from chunkwise.attribution.gp.surrogate import KernelTerms, Surrogate
from chunkwise.attribution.regression import paired_weights

FEWEST_COALITIONS = 2048
_COALITIONS_PER_CALL = 4
_SIMILARITY_ROWS = 128  # so that a block of similarities stays in the cache

_FEWEST_CANDIDATES = 768
_CANDIDATES_PER_CHOICE = 4
_PLAYERS_PER_CHOICE = 8

Costs = Callable[[Masks], Floats | None]


class Offer(NamedTuple):
    """A few coalitions that could be scored next."""

    masks: Masks
    loadings: Floats  # (players, coalitions): the values' covariance would fall by their square
    cost: float

    @property
    def gain(self) -> float:
        return float(np.vdot(self.loadings, self.loadings))


@dataclass(frozen=True, eq=False)
class Reference:
    """The coalitions over which Shapley values are summed, and from which new calls are chosen.

    They are all the coalitions of a small game, or a sample of complementary pairs from a large
    one. Both have a structure that makes products with their similarity matrix cheap.
    """

    masks: Masks
    weights: Floats  # (players, coalitions): what each score adds to each value
    # From rates and a matrix with a row for each coalition, to similarity @ matrix.
    similarity_times: Callable[[Floats, Floats], Floats]

    def rows_of(self, masks: Masks) -> Indices:
        """Return where each of some coalitions is in the reference, or -1."""
        return np.array([self._row_of.get(key, -1) for key in coalition_keys(masks)])

    def serves(self, calls: int) -> bool:
        """Say whether it is large enough for a posterior of so many calls."""
        return len(self.masks) >= min(_COALITIONS_PER_CALL * calls, 1 << len(self.weights))

    def random_pairs(self, count: int, rng: np.random.Generator) -> Masks:
        """Draw so many coalitions, in complementary pairs, by their weight in the values."""
        rows = np.flatnonzero(self.masks[:, 0] & ~self.masks.all(axis=1))
        half = self.masks[rows[(rng.exponential(size=len(rows)) / self.importance[rows]).argsort()]]
        return np.stack([half, ~half], axis=1).reshape(-1, half.shape[1])[:count]

    @cached_property
    def importance(self) -> Floats:
        result: Floats = abs(self.weights).sum(axis=0)
        return result

    @cached_property
    def _row_of(self) -> dict[bytes, int]:
        return dict(zip(coalition_keys(self.masks), range(len(self.masks)), strict=True))


def reference_for(
    players: int, calls: int, rng: np.random.Generator, least: int = FEWEST_COALITIONS
) -> Reference:
    size = max(least, _COALITIONS_PER_CALL * calls)
    if 2**players <= 2 * max(size, FEWEST_COALITIONS):
        return _complete(players)
    masks, weights = paired_weights(players, size, rng)
    return Reference(masks, weights, partial(_similarity_of_pairs, masks[: len(masks) // 2]))


@cache
def _complete(players: int) -> Reference:
    masks = all_coalitions(players)
    return Reference(masks, shapley_weights(masks), _similarity_of_all)


def _similarity_of_all(rates: Floats, matrix: Floats) -> Floats:
    """Multiply by the similarity of all coalitions, a Kronecker product over the players."""
    below = matrix.shape[1]
    product = matrix
    for group in np.array_split(np.exp(-rates), -(-len(rates) // 4)):
        factor = reduce(np.kron, [np.array([[1, rho], [rho, 1]]) for rho in group[::-1]])
        product = factor @ product.reshape(-1, len(factor), below)
        below *= len(factor)
    return product.reshape(matrix.shape)


def _similarity_of_pairs(half: Masks, rates: Floats, matrix: Floats) -> Floats:
    """Multiply by the similarity of coalitions and their complements, which is [[A, B], [B, A]].

    Single precision is enough, because this affects only error bars and the choice of calls.
    """
    signs = ((half - 0.5) * np.sqrt(2 * rates)).astype(np.float32)
    middle = np.float32(rates.sum() / 2)
    upper, lower = np.split(matrix.astype(np.float32), 2)
    sums, differences = (upper + lower) / 2, (upper - lower) / 2
    even, odd = np.empty_like(sums), np.empty_like(sums)
    for start in range(0, len(half), _SIMILARITY_ROWS):
        rows = slice(start, start + _SIMILARITY_ROWS)
        agreement = signs[rows] @ signs.T
        same, opposite = np.exp(agreement - middle), np.exp(-middle - agreement)
        even[rows], odd[rows] = (same + opposite) @ sums, (same - opposite) @ differences
    return np.concatenate([even + odd, even - odd], dtype=np.float64)


class Posterior:
    """The process conditioned on the coalitions seen.

    Its covariance does not depend on their scores, so each method that needs them is given them.
    """

    def __init__(self, process: GaussianProcess, seen: Masks) -> None:
        self.process, self.seen = process, seen
        self.points = process.points(seen)
        self.nugget = process.nugget(self.points)
        kernel = process.covariance(self.points, self.points)
        kernel.flat[:: len(seen) + 1] += self.nugget
        self._whitener = whitener_of(kernel)

    def misfit(self, scores: Floats) -> Floats:
        """Return each output's mean squared leave-one-out error, in predicted variances.

        That is the mean of (K⁻¹y)_i² / (K⁻¹)_ii, which is about 1 if the process is calibrated.
        """
        precisions = _column_squares(self._whitener)[:, None]
        result: Floats = (self._weights(scores) ** 2 / precisions).mean(axis=0)
        return result

    def surprise(self, scores: Floats, new: Masks, new_scores: Floats) -> Floats:
        """Return the same measure as ``misfit``, on new coalitions that were not fitted."""
        expected, covariance = self.predicted(scores, new)
        result: Floats = ((whitener_of(covariance) @ (new_scores - expected)) ** 2).mean(axis=0)
        return result

    def predicted(self, scores: Floats, new: Masks) -> tuple[Floats, Floats]:
        """Return the scores expected of some unseen coalitions, and their covariance."""
        points = self.process.points(new)
        explained = self.whiten(self.process.covariance(self.points, points))
        kernel = self.process.covariance(points, points) + np.diag(self.process.nugget(points))
        return explained.T @ self.whiten(scores), kernel - explained.T @ explained

    def misses_of_pairs(self, scores: Floats, first: Indices, second: Indices) -> Floats:
        """Return the errors at the rows ``first`` and then ``second``, leaving out each pair."""
        weights = self._weights(scores)
        a, b, c = pair_products(*self._whitener.T[[first, second]])
        return leave_pair_out(a, b, c, weights[first], weights[second])

    def surrogate(self, scores: Floats) -> Surrogate:
        """Return the posterior mean."""
        weights, (smooth, steep, _) = self._weights(scores), self.process.variances[-3:]
        kernel_terms = KernelTerms(
            self.points, smooth * weights, steep * self.points.spread[:, None] * weights
        )
        return Surrogate(self.process, self.points.features.T @ weights, kernel_terms)

    def values_of_misses(self, scores: Floats) -> Floats:
        """Return the Shapley values of the surrogate's residuals, taken as 0 where unseen."""
        return shapley_weights(self.seen) @ (self.nugget[:, None] * self._weights(scores))

    def whiten(self, matrix: Floats) -> Floats:
        # Given transposed, arrays in NumPy's order are in BLAS's, and are not rearranged.
        rows = matrix.reshape(len(matrix), -1).T
        result: Floats = dtrmm(1.0, self._whitener, rows, side=1, lower=1, trans_a=1).T
        return result.reshape(matrix.shape)

    def _weights(self, scores: Floats) -> Floats:
        result: Floats = self._whitener.T @ self.whiten(scores)
        return result


class ValuePosterior:
    """The posterior of the Shapley values.

    The values are W f, for the reference's weights W and scores f, so they are Gaussian too. Their
    covariance is W K_ref Wᵀ − Aᵀ A, with the loadings A = L⁻¹ K(seen, ref) Wᵀ.
    """

    def __init__(self, posterior: Posterior, reference: Reference) -> None:
        self.posterior, self._reference = posterior, reference
        process, weights = posterior.process, reference.weights.T
        self._points = points = process.points(reference.masks)
        self._seen_rows = rows = reference.rows_of(posterior.seen)

        # Covariances with the values: of the reference coalitions' scores, and of those seen.
        self._prior = process.covariance_times(
            points, points, weights, reference.similarity_times
        ) + (process.nugget(points)[:, None] * weights)
        of_seen = self._prior[rows]
        if (outside := rows < 0).any():
            of_seen[outside] = process.covariance_times(posterior.points[outside], points, weights)
        self._loadings = posterior.whiten(of_seen)  # (seen, players)

    @cached_property
    def covariance(self) -> Floats:
        return self._reference.weights @ self._prior - self._loadings.T @ self._loadings

    def rough_values(self, scores: Floats) -> Floats:
        """Return the values' posterior mean, which is approximate if the reference is a sample."""
        return self._loadings.T @ self.posterior.whiten(scores)

    def choose(
        self,
        count: int,
        rng: np.random.Generator,
        costs: Costs = lambda masks: None,
        emphasis: Floats | None = None,
    ) -> tuple[Masks, Floats]:
        """Take so many ``offers``. Also returns the values' covariance after those calls."""
        return self.after(list(self.offers(count, rng, costs, emphasis)))

    def after(self, taken: list[Offer]) -> tuple[Masks, Floats]:
        """Return the coalitions of some offers, and the values' covariance once they are scored."""
        masks = np.concatenate([self.posterior.seen[:0], *(each.masks for each in taken)])
        loadings = np.hstack([self.covariance[:, :0], *(each.loadings for each in taken)])
        return masks, self.covariance - loadings @ loadings.T

    def offers(
        self, count: int, rng: np.random.Generator, costs: Costs, emphasis: Floats | None = None
    ) -> Iterator[Offer]:
        """Greedily yield the new coalitions that most reduce the values' variance for their cost.

        Calling x reduces the total variance by Σ_i Cov(φ_i, f(x))² / Var f(x). ``emphasis`` weighs
        the players in that sum. Each offer assumes that those before it were taken.
        """
        posterior, process = self.posterior, self.posterior.process
        rows, known = self._candidates(count, rng), len(posterior.seen)
        candidates, count = self._points[rows], min(count, len(rows))
        explained = np.empty((known + count, len(rows)))
        explained[:known] = posterior.whiten(process.covariance(posterior.points, candidates))
        cross = self._prior[rows].T - self._loadings.T @ explained[:known]  # (players, candidates)
        nugget = process.nugget(candidates)
        variance = process.variance(candidates) + nugget - _column_squares(explained[:known])
        # Symmetric candidates tie; the seed decides between them, not rounding.
        preference = 1 + 0.02 * rng.random(len(rows))
        cost = costs(masks := self._reference.masks[rows])
        cost = np.ones(len(rows)) if cost is None else cost
        preference /= cost
        chosen: list[int] = []
        # With many players the best few candidates are seldom redundant, so take several at once.
        at_once = max(len(cross) // _PLAYERS_PER_CHOICE, 1)
        while (left := count - len(chosen)) > 0:
            variance_explained = _column_squares(cross) if emphasis is None else emphasis @ cross**2
            gain = variance_explained / np.maximum(variance, nugget) * preference
            gain[chosen] = -1
            best = np.argsort(-gain, kind="stable")[: min(at_once, left)]
            columns = process.covariance(candidates[best], candidates)
            columns -= explained[:known, best].T @ explained[:known]
            among = columns[:, best]
            np.fill_diagonal(among, np.maximum(among.diagonal(), 0) + nugget[best])
            whitener = whitener_of(among)
            new, cross_whitened = whitener @ columns, cross[:, best] @ whitener.T
            explained[known : known + len(best)], known = new, known + len(best)
            chosen += best.tolist()
            yield Offer(masks[best], cross_whitened, float(cost[best].sum()))
            cross -= cross_whitened @ new
            variance -= _column_squares(new)

    def _candidates(self, count: int, rng: np.random.Generator) -> Indices:
        """Draw unseen rows of the reference in proportion to their weight in the values."""
        waits = rng.exponential(size=len(self._prior)) / self._reference.importance
        waits[self._seen_rows[self._seen_rows >= 0]] = np.inf
        rows = waits.argsort()[: max(_FEWEST_CANDIDATES, _CANDIDATES_PER_CHOICE * count)]
        return rows[np.isfinite(waits[rows])]


def pair_products(one: Floats, other: Floats) -> list[Floats]:
    """Return one · one, one · other and other · other for each pair of rows, as columns."""
    pairs = (one, one), (one, other), (other, other)
    return [np.einsum("ij,ij->i", *pair)[:, None] for pair in pairs]


def leave_pair_out(a: Floats, b: Floats, c: Floats, one: Floats, other: Floats) -> Floats:
    """Return the errors with each pair left out: the first of each pair, and then the second.

    They solve [[a, b], [b, c]] x = [one, other], where the matrix is the pair's block of K⁻¹.
    """
    determinant = a * c - b**2
    misses = (c * one - b * other) / determinant, (a * other - b * one) / determinant
    return np.concatenate(misses, dtype=np.float64)


def whitener_of(covariance: Floats) -> Floats:
    """Return the inverse of the lower Cholesky factor."""
    factor = cholesky(covariance.T, lower=True, check_finite=False)
    result: Floats = dtrtri(factor, lower=1, overwrite_c=1)[0]
    return result


def _column_squares(matrix: Floats) -> Floats:
    result: Floats = np.einsum("ij,ij->j", matrix, matrix)
    return result
