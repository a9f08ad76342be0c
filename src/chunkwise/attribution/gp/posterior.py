"""What the process believes once it has seen some coalitions, and which it should see next."""

from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from chunkwise.attribution.exact import shapley_weights
from chunkwise.attribution.game import Floats, Indices, Masks
from chunkwise.attribution.gp.process import GaussianProcess
from chunkwise.attribution.gp.reference import Reference

_FEWEST_CANDIDATES = 768
_CANDIDATES_PER_CHOICE = 8
_ROWS_AT_ONCE = 1024


class Posterior:
    """This is the process given the coalitions seen, whose scores are passed as needed."""

    def __init__(self, process: GaussianProcess, seen: Masks) -> None:
        self.process, self.seen = process, seen
        self.points = process.points(seen)
        self.nugget = process.nugget(self.points)
        kernel = process.covariance(self.points, self.points) + np.diag(self.nugget)
        self._factor = cholesky(kernel, lower=True, check_finite=False)

    def misfit(self, scores: Floats) -> Floats:
        """Average each output's squared errors over predicted variances, leaving one out."""
        whitener = self.whiten(np.eye(len(scores)))
        weights = whitener.T @ (whitener @ scores)
        result: Floats = (weights**2 / (whitener**2).sum(axis=0)[:, None]).mean(axis=0)
        return result

    def surprise(self, scores: Floats, new: Masks, new_scores: Floats) -> Floats:
        """Measure the misfit on coalitions that the process was not fitted to."""
        points = self.process.points(new)
        explained = self.whiten(self.process.covariance(self.points, points))
        kernel = self.process.covariance(points, points) + np.diag(self.process.nugget(points))
        factor = cholesky(kernel - explained.T @ explained, lower=True, check_finite=False)
        errors = new_scores - explained.T @ self.whiten(scores)
        result: Floats = (solve_triangular(factor, errors, lower=True) ** 2).mean(axis=0)
        return result

    def misses_of_pairs(self, scores: Floats, first: Indices, second: Indices) -> Floats:
        """Return the errors at some seen rows, and then at their partners, with both left out."""
        inverse = cho_solve((self._factor, True), np.eye(len(scores)), check_finite=False)
        weights = inverse @ scores
        a, b, c = (inverse[at][:, None] for at in [(first,) * 2, (first, second), (second,) * 2])
        one, other = weights[first], weights[second]
        determinant = a * c - b**2
        misses = (c * one - b * other) / determinant, (a * other - b * one) / determinant
        return np.concatenate(misses, dtype=np.float64)

    def surrogate(self, scores: Floats) -> "Surrogate":
        return Surrogate(self, cho_solve((self._factor, True), scores, check_finite=False))

    def whiten(self, matrix: Floats) -> Floats:
        result: Floats = solve_triangular(self._factor, matrix, lower=True, check_finite=False)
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

    def choose(self, count: int, rng: np.random.Generator) -> tuple[Masks, Floats]:
        """Pick greedily the unseen coalitions that most lower the values' total variance.

        With them comes the values' covariance as it will be once they have been seen.
        """
        posterior, process = self.posterior, self.posterior.process
        rows = self._candidates(count, rng)
        candidates, count = self._points[rows], min(count, len(rows))
        explained = posterior.whiten(process.covariance(posterior.points, candidates))
        cross = self._prior[rows].T - self._loadings.T @ explained  # (players, candidates)
        nugget = process.nugget(candidates)
        variance = process.variance(candidates) + nugget - (explained**2).sum(axis=0)
        explained = np.concatenate([explained, np.zeros((count, len(rows)))])
        # Symmetric candidates tie; the seed decides between them, not rounding.
        appeal = 1 + 0.02 * rng.random(len(rows))
        chosen: list[int] = []
        learnt: list[Floats] = []
        for known in range(len(posterior.seen), len(explained)):
            variance = np.maximum(variance, nugget)
            gain = np.einsum("ij,ij->j", cross, cross) / variance * appeal
            gain[chosen] = -1
            best = int(gain.argmax())
            column = process.covariance(candidates[best : best + 1], candidates)[0]
            column -= explained[:known, best] @ explained[:known]
            deviation = np.sqrt(variance[best])
            explained[known] = column / deviation
            chosen.append(best)
            learnt.append(cross[:, best] / deviation)
            cross -= learnt[-1][:, None] * explained[known]
            variance -= explained[known] ** 2
        return self._reference.masks[rows[chosen]], self.covariance - np.transpose(learnt) @ learnt

    def _candidates(self, count: int, rng: np.random.Generator) -> Indices:
        """Draw unseen rows of the reference in proportion to their weight in the values."""
        waits = rng.exponential(size=len(self._prior)) / self._reference.importance
        waits[self._seen_rows[self._seen_rows >= 0]] = np.inf
        rows = waits.argsort()[: max(_FEWEST_CANDIDATES, _CANDIDATES_PER_CHOICE * count)]
        return rows[np.isfinite(waits[rows])]


class Surrogate:
    """The posterior mean is a game of its own, which costs no model calls."""

    def __init__(self, posterior: Posterior, weights: Floats) -> None:
        self._posterior, self._weights = posterior, weights
        self.players, self.outputs = posterior.seen.shape[1], weights.shape[1]

    def __getitem__(self, outputs: slice) -> "Surrogate":
        return Surrogate(self._posterior, self._weights[:, outputs])

    def __call__(self, masks: Masks) -> Floats:
        process, seen = self._posterior.process, self._posterior.points
        blocks = (masks[at : at + _ROWS_AT_ONCE] for at in range(0, len(masks), _ROWS_AT_ONCE))
        return np.concatenate(
            [process.covariance_times(process.points(it), seen, self._weights) for it in blocks]
        )

    def values_of_misses(self) -> Floats:
        """Return the Shapley values of what the surrogate misses at the coalitions seen."""
        misses = self._posterior.nugget[:, None] * self._weights
        return shapley_weights(self._posterior.seen) @ misses
