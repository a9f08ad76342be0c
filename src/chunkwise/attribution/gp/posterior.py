"""What the process believes once it has seen some coalitions, and which it should see next."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.linalg import cholesky
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dtrtri

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.exact import shapley_weights
from chunkwise.attribution.gp.process import GaussianProcess
from chunkwise.attribution.gp.reference import Reference
from chunkwise.attribution.gp.surrogate import Bumps, Surrogate

_FEWEST_CANDIDATES = 768
_CANDIDATES_PER_CHOICE = 4
_PLAYERS_PER_CHOICE = 8


class Posterior:
    """This is the process given the coalitions seen, whose scores are passed as needed."""

    def __init__(self, process: GaussianProcess, seen: Masks) -> None:
        self.process, self.seen = process, seen
        self.points = process.points(seen)
        self.nugget = process.nugget(self.points)
        kernel = process.covariance(self.points, self.points)
        kernel.flat[:: len(seen) + 1] += self.nugget
        self._whitener = whitener_of(kernel)

    def misfit(self, scores: Floats) -> Floats:
        """Average each output's squared errors over predicted variances, leaving one out."""
        precisions = _squares(self._whitener)[:, None]
        result: Floats = (self._weights(scores) ** 2 / precisions).mean(axis=0)
        return result

    def surprise(self, scores: Floats, new: Masks, new_scores: Floats) -> Floats:
        """Measure the misfit on coalitions that the process was not fitted to."""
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
        """Return the errors at some seen rows, and then at their partners, with both left out."""
        weights, left, right = self._weights(scores), *self._whitener.T[[first, second]]
        pairs = (left, left), (left, right), (right, right)
        a, b, c = (np.einsum("ij,ij->i", *pair)[:, None] for pair in pairs)
        return left_out(a, b, c, weights[first], weights[second])

    def surrogate(self, scores: Floats) -> Surrogate:
        """Return the posterior mean."""
        weights, (smooth, steep, _) = self._weights(scores), self.process.variances[-3:]
        bumps = Bumps(self.points, smooth * weights, steep * self.points.spread[:, None] * weights)
        return Surrogate(self.process, self.points.features.T @ weights, bumps)

    def values_of_misses(self, scores: Floats) -> Floats:
        """Return the Shapley values of what the surrogate misses at the coalitions seen."""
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
    """Shapley values are linear in the game, so under the process they are Gaussian too."""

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
        """Return the values' posterior mean, as exact as the reference is complete."""
        return self._loadings.T @ self.posterior.whiten(scores)

    def choose(
        self,
        count: int,
        rng: np.random.Generator,
        costs: Callable[[Masks], Floats | None] = lambda masks: None,
        emphasis: Floats | None = None,
    ) -> tuple[Masks, Floats]:
        """Pick greedily the unseen coalitions that most lower the values' variance, for their cost.

        ``emphasis`` weighs the players' variances. With the coalitions comes the values' covariance
        as it will be once they have been seen.
        """
        posterior, process = self.posterior, self.posterior.process
        rows, known = self._candidates(count, rng), len(posterior.seen)
        candidates, count = self._points[rows], min(count, len(rows))
        explained = np.empty((known + count, len(rows)))
        explained[:known] = posterior.whiten(process.covariance(posterior.points, candidates))
        cross = self._prior[rows].T - self._loadings.T @ explained[:known]  # (players, candidates)
        nugget = process.nugget(candidates)
        variance = process.variance(candidates) + nugget - _squares(explained[:known])
        # Symmetric candidates tie; the seed decides between them, not rounding.
        appeal = 1 + 0.02 * rng.random(len(rows))
        if (cost := costs(self._reference.masks[rows])) is not None:
            appeal /= cost
        chosen: list[int] = []
        covariance = self.covariance.copy()
        # Among many players the best few candidates seldom tell the same thing.
        at_once = max(len(cross) // _PLAYERS_PER_CHOICE, 1)
        while (left := count - len(chosen)) > 0:
            told = _squares(cross) if emphasis is None else emphasis @ cross**2
            gain = told / np.maximum(variance, nugget) * appeal
            gain[chosen] = -1
            best = np.argsort(-gain, kind="stable")[: min(at_once, left)]
            columns = process.covariance(candidates[best], candidates)
            columns -= explained[:known, best].T @ explained[:known]
            among = columns[:, best]
            np.fill_diagonal(among, np.maximum(among.diagonal(), 0) + nugget[best])
            whitener = whitener_of(among)
            new, learnt = whitener @ columns, cross[:, best] @ whitener.T
            explained[known : known + len(best)], known = new, known + len(best)
            chosen += best.tolist()
            covariance -= learnt @ learnt.T
            cross -= learnt @ new
            variance -= _squares(new)
        return self._reference.masks[rows[chosen]], covariance

    def _candidates(self, count: int, rng: np.random.Generator) -> Indices:
        """Draw unseen rows of the reference in proportion to their weight in the values."""
        waits = rng.exponential(size=len(self._prior)) / self._reference.importance
        waits[self._seen_rows[self._seen_rows >= 0]] = np.inf
        rows = waits.argsort()[: max(_FEWEST_CANDIDATES, _CANDIDATES_PER_CHOICE * count)]
        return rows[np.isfinite(waits[rows])]


def left_out(a: Floats, b: Floats, c: Floats, one: Floats, other: Floats) -> Floats:
    """Solve [[a, b], [b, c]] x = [one, other] for each pair, and stack the two halves of x."""
    determinant = a * c - b**2
    misses = (c * one - b * other) / determinant, (a * other - b * one) / determinant
    return np.concatenate(misses, dtype=np.float64)


def whitener_of(covariance: Floats) -> Floats:
    """Return the inverse of the lower Cholesky factor."""
    factor = cholesky(covariance.T, lower=True, check_finite=False)
    result: Floats = dtrtri(factor, lower=1, overwrite_c=1)[0]
    return result


def _squares(matrix: Floats) -> Floats:
    result: Floats = np.einsum("ij,ij->j", matrix, matrix)
    return result
