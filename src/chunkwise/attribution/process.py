"""A Gaussian process over coalitions, and the fitting of its kernel to a game's scores.

The kernel is a sum of five parts, each with a fitted variance:

    pooling   the pooling model, linearised at its fit, so its uncertainty carries through
    additive  a plain sum over players, so that additive games come out exactly
    smooth    Π_j ρ_j^[z_j ≠ x_j], with a fitted ρ_j for each player
    steep     the same, scaled down where the pooling model saturates and scores hardly move
    nugget    what nothing else explains
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

from chunkwise.attribution.game import Floats, Masks
from chunkwise.attribution.pooling import Pooling

# Priors, for scores scaled to [-1, 1]. Variances are in the order of the list above.
_VARIANCES = (3e-2, 1e-3, 1e-3, 5e-2, 1e-3)
_LOG_VARIANCE_SD = (0.5, 2.0, 2.0, 1.5, 2.0)
_TOTAL_RATE = 2.5  # Σ_j −ln ρ_j
_SHARED_LOG_RATE_SD = 0.4
_OWN_LOG_RATE_SD = 0.5
_SATURATED_SPREAD = 0.1  # of the steep part, against 1 where the tanh is steepest
_JITTER = 1e-9
_STEPS = 20
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Points:
    """Coalitions with what the kernel needs to know of each."""

    kept: Floats  # (points, players)
    spread: Floats  # (points,)
    features: Floats  # (points, features): the parts of the kernel that are inner products

    def __getitem__(self, rows: slice) -> "Points":
        return Points(self.kept[rows], self.spread[rows], self.features[rows])


@dataclass(frozen=True)
class Process:
    pooling: Pooling
    rates: Floats  # −ln ρ for each player
    variances: Floats

    @classmethod
    def prior(cls, players: int) -> "Process":
        rates = np.full(players, _TOTAL_RATE / players)
        return cls(Pooling.prior(players), rates, np.array(_VARIANCES))

    def points(self, masks: Masks) -> Points:
        kept = masks.astype(np.float64)
        spread, trend, tangents, signs = self._basis(kept)
        pooling_sd, additive_sd = np.sqrt(self.variances[:2])
        return Points(kept, spread, np.hstack([trend, pooling_sd * tangents, additive_sd * signs]))

    def covariance(self, left: Points, right: Points) -> Floats:
        """Without the nugget."""
        smooth, steep = self.variances[2:4]
        result = np.outer(steep * left.spread, right.spread)
        result += smooth
        result *= _similarity(left.kept, right.kept, self.rates)
        result += left.features @ right.features.T
        return result

    def covariance_times(self, left: Points, right: Points, matrix: Floats) -> Floats:
        """``covariance(left, right) @ matrix`` in bounded memory and far less time."""
        smooth, steep = self.variances[2:4]
        both = np.hstack([smooth * matrix, steep * right.spread[:, None] * matrix])
        products = np.concatenate(
            [
                _similarity(left.kept[start : start + _ROWS_AT_ONCE], right.kept, self.rates) @ both
                for start in range(0, len(left.kept), _ROWS_AT_ONCE)
            ]
        )
        of_smooth, of_steep = np.hsplit(products, 2)
        of_features = left.features @ (right.features.T @ matrix)
        result: Floats = of_smooth + left.spread[:, None] * of_steep + of_features
        return result

    def variance(self, points: Points) -> Floats:
        """Without the nugget."""
        smooth, steep = self.variances[2:4]
        result: Floats = smooth + steep * points.spread**2 + (points.features**2).sum(axis=1)
        return result

    def nugget(self, points: Points) -> Floats:
        result: Floats = self.variances[4] * points.spread**2 + _JITTER
        return result

    def refit(self, masks: Masks, scores: Floats) -> "Process":
        """Fit the pooling model, then the kernel by marginal likelihood under its priors."""
        players = masks.shape[1]
        kept = masks.astype(np.float64)
        pooled = replace(self, pooling=self.pooling.refit(kept, scores))
        spread, trend, tangents, signs = pooled._basis(kept)
        fixed = trend @ trend.T + _JITTER * np.eye(len(kept))
        inner_products = [tangents @ tangents.T, signs @ signs.T]
        spreads, nugget = np.outer(spread, spread), np.diag(spread**2)
        prior_mean = Process.prior(players)._logs()

        def cost(logs: Floats) -> tuple[float, Floats]:
            rates, variances = np.exp(logs[:players]), np.exp(logs[players:])
            similarity = _similarity(kept, kept, rates)
            shapes = [*inner_products, similarity, similarity * spreads, nugget]
            parts = [variance * shape for variance, shape in zip(variances, shapes, strict=True)]
            factor = cho_factor(fixed + sum(parts), lower=True, check_finite=False)
            inverse = cho_solve(factor, np.eye(len(kept)), check_finite=False)
            weights = inverse @ scores
            misfit = scores @ weights / 2 + np.log(np.diag(factor[0])).sum()

            by_kernel = (inverse - np.outer(weights, weights)) / 2
            local = by_kernel * (parts[2] + parts[3])
            by_rate = -2 * rates * ((local @ (1 - kept)) * kept).sum(axis=0)
            by_variance = [np.vdot(by_kernel, part) for part in parts]
            pull = _prior_pull(logs - prior_mean, players)
            gradient = np.concatenate([by_rate, by_variance]) + pull
            return misfit + pull @ (logs - prior_mean) / 2, gradient

        bounds = [(-12, 2)] * players + [(-22, 3)] * len(_VARIANCES)
        options = {"maxiter": _STEPS, "ftol": 1e-5}
        best = minimize(
            cost, self._logs(), jac=True, method="L-BFGS-B", bounds=bounds, options=options
        ).x
        return replace(pooled, rates=np.exp(best[:players]), variances=np.exp(best[players:]))

    def _logs(self) -> Floats:
        return np.concatenate([np.log(self.rates), np.log(self.variances)], dtype=np.float64)

    def _basis(self, kept: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        fitted, slope, tangents = self.pooling.evaluate(kept)
        spread = _SATURATED_SPREAD + (1 - _SATURATED_SPREAD) * np.sqrt(slope)
        trend = np.column_stack([fitted, np.ones(len(kept))])
        return spread, trend, tangents, (2 * kept - 1) / np.sqrt(kept.shape[1])


def _similarity(left: Floats, right: Floats, rates: Floats) -> Floats:
    """exp(−Σ_j rate_j [left_j ≠ right_j]) for every pair of rows."""
    distance = np.hstack([left, 1 - left]) @ np.hstack([(right - 1) * rates, -right * rates]).T
    result: Floats = np.exp(distance, out=distance)
    return result


def _prior_pull(deviation: Floats, players: int) -> Floats:
    """The prior's precision times a deviation: rates shrink toward their common value."""
    shared = deviation[:players].mean()
    own = (deviation[:players] - shared) / _OWN_LOG_RATE_SD**2
    of_rates = own + shared / (players * _SHARED_LOG_RATE_SD**2)
    return np.concatenate([of_rates, deviation[players:] / np.square(_LOG_VARIANCE_SD)])
