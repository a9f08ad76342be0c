"""What the process believes once it has seen some coalitions, and which it should see next."""

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from chunkwise.attribution.exact import all_coalitions, shapley_weights
from chunkwise.attribution.game import Floats, Masks, coalition_keys
from chunkwise.attribution.process import Process
from chunkwise.attribution.regression import paired_weights

_FEWEST_REFERENCE_COALITIONS = 2048
_REFERENCE_COALITIONS_PER_CALL = 4


class Posterior:
    """Shapley values are linear in the game, so under the process they are Gaussian too.

    They are taken as a weighted sum over reference coalitions: all of them in a small game,
    a fresh sample in a large one. These are also the candidates for the next calls.
    """

    def __init__(self, process: Process, seen: Masks, rng: np.random.Generator) -> None:
        self._process = process
        self._seen = seen
        self._rng = rng
        self._points = process.points(seen)
        self._nugget = process.nugget(self._points)
        kernel = process.covariance(self._points, self._points) + np.diag(self._nugget)
        self._factor = cholesky(kernel, lower=True, check_finite=False)

        self._candidates, weights = _reference(seen.shape[1], len(seen), rng)
        self._weights = weights
        self._reference = reference = process.points(self._candidates)
        row_of = {key: row for row, key in enumerate(coalition_keys(seen))}
        rows = np.array([row_of.get(key, -1) for key in coalition_keys(self._candidates)])
        self._unseen = rows < 0

        cross = process.covariance(self._points, reference)
        repeats = np.flatnonzero(~self._unseen)
        cross[rows[repeats], repeats] += self._nugget[rows[repeats]]
        self._explained = self._whiten(cross)  # (seen, reference)
        self._value_loadings = self._explained @ weights.T  # (seen, players)
        prior = process.covariance_times(reference, reference, weights.T).T
        prior += weights * process.nugget(reference)
        # Between each value and each reference coalition's score: (players, reference).
        self._cross = prior - self._value_loadings.T @ self._explained
        self.covariance: Floats = self._cross @ weights.T

    def rough_values(self, scores: Floats) -> Floats:
        """The values' posterior mean, as exact as the reference is complete."""
        return self._value_loadings.T @ self._whiten(scores)

    def misfit(self, scores: Floats) -> Floats:
        """The scores' variance in units of the process's own, for each output."""
        result: Floats = (self._whiten(scores) ** 2).mean(axis=0)
        return result

    def surprise(self, scores: Floats, new: Masks, new_scores: Floats) -> Floats:
        """The same for coalitions not yet seen: squared errors over predicted variances."""
        points = self._process.points(new)
        explained = self._whiten(self._process.covariance(self._points, points))
        kernel = self._process.covariance(points, points) + np.diag(self._process.nugget(points))
        factor = cholesky(kernel - explained.T @ explained, lower=True, check_finite=False)
        errors = new_scores - explained.T @ self._whiten(scores)
        result: Floats = (solve_triangular(factor, errors, lower=True) ** 2).mean(axis=0)
        return result

    def surrogate(self, scores: Floats) -> "Surrogate":
        weights = cho_solve((self._factor, True), scores, check_finite=False)
        return Surrogate(self._process, self._seen, weights)

    def choose(self, count: int) -> tuple[Masks, Floats]:
        """Greedily, the unseen coalitions that most lower the values' total variance.

        With them comes the values' covariance as it will be once they have been seen.
        """
        process, reference = self._process, self._reference
        cross, unseen = self._cross.copy(), self._unseen.copy()
        nugget = process.nugget(reference)
        variance = process.variance(reference) + nugget - (self._explained**2).sum(axis=0)
        count = min(count, int(unseen.sum()))
        explained = np.concatenate([self._explained, np.zeros((count, len(unseen)))])
        # Symmetric candidates tie; the seed decides between them, not rounding.
        tie_break = 1 + 0.02 * self._rng.random(len(unseen))
        chosen = []
        for known in range(len(self._seen), len(explained)):
            variance = np.maximum(variance, nugget)
            gain = np.einsum("ij,ij->j", cross, cross) / variance * tie_break
            best = int(np.argmax(np.where(unseen, gain, -1)))
            column = process.covariance(reference[best : best + 1], reference)[0]
            column -= explained[:known, best] @ explained[:known]
            deviation = np.sqrt(variance[best])
            explained[known] = column / deviation
            cross -= np.outer(cross[:, best] / deviation, explained[known])
            cross[:, best] = 0
            variance -= explained[known] ** 2
            unseen[best] = False
            chosen.append(best)
        return self._candidates[chosen], cross @ self._weights.T

    def _whiten(self, matrix: Floats) -> Floats:
        result: Floats = solve_triangular(self._factor, matrix, lower=True, check_finite=False)
        return result


class Surrogate:
    """The posterior mean as a game of its own, which costs no model calls."""

    def __init__(self, process: Process, seen: Masks, weights: Floats) -> None:
        self._process = process
        self._seen = seen
        self._points = process.points(seen)
        self._weights = weights

    def __call__(self, masks: Masks) -> Floats:
        blocks = np.array_split(masks, -(-len(masks) // 4096))
        return np.concatenate(
            [
                self._process.covariance_times(
                    self._process.points(block), self._points, self._weights
                )
                for block in blocks
            ]
        )

    def values_of_misses(self) -> Floats:
        """The Shapley values of what the surrogate misses at the coalitions seen."""
        misses = self._process.nugget(self._points)[:, None] * self._weights
        return shapley_weights(self._seen) @ misses


def _reference(players: int, calls: int, rng: np.random.Generator) -> tuple[Masks, Floats]:
    size = max(_FEWEST_REFERENCE_COALITIONS, _REFERENCE_COALITIONS_PER_CALL * calls)
    if 2**players > 2 * size:
        return paired_weights(players, size, rng)
    masks = all_coalitions(players)
    return masks, shapley_weights(masks)
