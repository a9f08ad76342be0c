"""A Gaussian process over coalitions, and the fitting of its kernel to a game's scores.

Besides the trend (the pooling model's score, and a constant), the kernel between coalitions z and x
is a sum of five parts, each with a fitted variance:

    pooling   J(z) · J(x), where J is the pooling model's Jacobian: the uncertainty of its fit
    additive  (z − ½) · (x − ½), so that additive games come out exactly
    smooth    the similarity Π_j ρ_j^[z_j ≠ x_j], with a fitted ρ_j = exp(−rate_j) for each player
    steep     the similarity times spread(z) · spread(x)
    nugget    spread(z)² where z = x: what nothing else explains

The spread is smaller where the pooling model saturates and scores hardly move. By a fitted tilt it
is larger in small coalitions, where one player counts for much.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri
from scipy.optimize import minimize

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.gp.effort import THOROUGH, Effort
from chunkwise.attribution.gp.pooling import Pooling

# Priors, for scores scaled to [-1, 1]. Variances are in the order of the list above.
_VARIANCES = (3e-2, 1e-3, 1e-3, 5e-2, 1e-3)
_LOG_VARIANCE_SD = (0.5, 2.0, 2.0, 1.5, 2.0)
# A smooth game is like others of its kind, so its variances stay nearer to these. Its players
# interact in step with their effects, so that a few strong ones can stand in for each other.
_LOG_VARIANCE_SD_IF_SMOOTH = (0.25, 1.0, 1.0, 0.75, 1.0)
_RATE_BY_EFFECT, _LEAST_EFFECT = 1.5, 0.5  # rate ∝ (effect / typical effect + least) ** 1.5
# Up to so many calls a player, a longer search finds no better kernel for a smooth game.
_FEW_CALLS_A_PLAYER, _FEW_STEPS = 5, 3
_MANY_CALLS_A_PLAYER = 8  # past this the calls know better than those priors
_TOTAL_RATE = 2.5  # Σ_j −ln ρ_j
_SHARED_LOG_RATE_SD = 0.4
_OWN_LOG_RATE_SD = 0.5
_TILT, _TILT_SD = 0.3, 0.4
_SATURATED_SPREAD = 0.1  # against 1 where the tanh is steepest
_ROWS_FOR_EFFECTS = 128
_JITTER = 1e-9
_SETTLED = 1e-5  # the fit stops when a step saves less than this share of the cost
_INNER_PRODUCTS = 2  # the kernel's first two parts are inner products of features

# The arithmetic is cubic in the number of calls. Past this many, regression takes over.
MOST_CALLS = 2048
ROUNDING = 1e-5  # of float32 scores, relative to their range
_FEWEST_FITTED, _SHARE_FITTED = 200, 0.3


@dataclass(frozen=True)
class Points:
    """Coalitions in the form that the kernel takes them."""

    position: Floats  # (points, players): ±√(rate / 2), by whether a player is kept
    spread: Floats  # (points,)
    features: Floats  # (points, features): the parts of the kernel that are inner products

    def __getitem__(self, rows: slice | Indices | Masks) -> "Points":
        return Points(self.position[rows], self.spread[rows], self.features[rows])


@dataclass(frozen=True)
class _Basis:
    """The pooling model evaluated on some coalitions, before the kernel's parameters apply."""

    trend: Floats  # (points, 2)
    parts: tuple[Floats, ...]  # the features of each part that is an inner product
    slope: Floats  # (points,)
    sizes: Floats

    @classmethod
    def of(cls, pooling: Pooling, kept: Floats) -> "_Basis":
        fitted, slope, tangents = pooling.evaluate(kept)
        parts = tangents, (kept - 0.5) * (2 / kept.shape[1] ** 0.5)
        return cls(np.array([fitted, np.ones(len(kept))]).T, parts, slope, kept.sum(axis=1))


@dataclass(frozen=True)
class GaussianProcess:
    """The kernel's parameters: the pooling model, and the rates, variances and tilt."""

    pooling: Pooling
    rates: Floats  # −ln ρ for each player
    variances: Floats
    tilt: float

    @classmethod
    def prior(cls, players: int) -> "GaussianProcess":
        rates = np.full(players, _TOTAL_RATE / players)
        return cls(Pooling.prior(players), rates, np.array(_VARIANCES), _TILT)

    def points(self, masks: Masks) -> Points:
        kept = masks.astype(np.float64, order="F")  # sums over a few players are slow by rows
        basis = _Basis.of(self.pooling, kept)
        parts = (sd * part for sd, part in zip(self.variances**0.5, basis.parts, strict=False))
        spread = spread_of(basis.slope, basis.sizes, len(self.rates), self.tilt)
        return Points(self.position(kept), spread, np.hstack([basis.trend, *parts]))

    def position(self, kept: Floats) -> Floats:
        return (kept - 0.5) * np.sqrt(2 * self.rates)

    def parts_of(self, coefficients: Floats) -> tuple[Floats, Floats, Floats]:
        """Split the features' coefficients into those of the trend, Jacobian and players."""
        players, (pooling, additive) = len(self.rates), self.variances[:_INNER_PRODUCTS] ** 0.5
        trend, tangents, linear = np.split(coefficients, [2, len(coefficients) - players])
        return trend, pooling * tangents, additive * 2 / players**0.5 * linear

    def covariance(self, left: Points, right: Points) -> Floats:
        """Return the kernel matrix (left, right), without the nugget."""
        smooth, steep, _ = self.variances[_INNER_PRODUCTS:]
        result: Floats = steep * left.spread[:, None] * right.spread
        result += smooth
        result *= similarity(left.position, right.position)
        result += left.features @ right.features.T
        return result

    def covariance_times(
        self,
        left: Points,
        right: Points,
        matrix: Floats,
        similarity_times: Callable[[Floats, Floats], Floats] | None = None,
    ) -> Floats:
        """Return ``covariance(left, right) @ matrix`` without forming the covariance.

        ``similarity_times`` is a quicker product with the similarity, as a ``Reference`` has.
        """
        smooth, steep, _ = self.variances[_INNER_PRODUCTS:]
        both = np.hstack([smooth * matrix, steep * right.spread[:, None] * matrix])
        if similarity_times:
            products = similarity_times(self.rates, both)
        else:
            products = similarity(left.position, right.position) @ both
        result: Floats = left.features @ (right.features.T @ matrix)
        result += products[:, : matrix.shape[1]]
        result += left.spread[:, None] * products[:, matrix.shape[1] :]
        return result

    def variance(self, points: Points) -> Floats:
        """Return the kernel's diagonal, without the nugget."""
        smooth, steep, _ = self.variances[_INNER_PRODUCTS:]
        result: Floats = smooth + steep * points.spread**2 + (points.features**2).sum(axis=1)
        return result

    def nugget(self, points: Points) -> Floats:
        result: Floats = self.variances[-1] * points.spread**2 + _JITTER
        return result

    def refit(
        self, masks: Masks, scores: Floats, effort: Effort = THOROUGH, is_smooth: bool = False
    ) -> "GaussianProcess":
        """Fit the pooling model, and then the kernel's parameters θ, by minimising

            ½ yᵀ K⁻¹ y + ½ log |K| − log prior(θ)

        The second step is cubic in the calls, so it uses only the first ``effort.calls_fitted``.
        """
        kept = masks.astype(np.float64)
        pooling = self.pooling.refit(kept, scores)
        prior, start, steps = GaussianProcess.prior(kept.shape[1]), self, effort.steps
        if is_smooth := is_smooth and len(kept) <= _MANY_CALLS_A_PLAYER * kept.shape[1]:
            prior = replace(
                prior, rates=_rates_by_effect(pooling.effects(kept[:_ROWS_FOR_EFFECTS]))
            )
            if len(kept) <= _FEW_CALLS_A_PLAYER * kept.shape[1]:
                start, steps = replace(self, rates=prior.rates), min(steps, _FEW_STEPS)
        if not steps:
            return replace(start, pooling=pooling)
        kept, scores = kept[: effort.calls_fitted], scores[: effort.calls_fitted]
        calls, players = kept.shape
        basis = _Basis.of(pooling, kept)
        fixed = basis.trend @ basis.trend.T + _JITTER * np.eye(calls)
        shapes = np.zeros((len(_VARIANCES), calls, calls))
        shapes[:_INNER_PRODUCTS] = [part @ part.T for part in basis.parts]
        smooth, steep, nugget = shapes[_INNER_PRODUCTS:]
        flat_shapes = shapes.reshape(len(shapes), -1)
        prior_mean, precision = prior._log_parameters(), _prior_precision(players, is_smooth)
        removed, halves, smallness = 1 - kept, kept - 0.5, _smallness(basis.sizes, players)

        def cost(vector: Floats) -> tuple[float, Floats]:
            rates, variances = np.exp(vector[:players]), np.exp(vector[players:-1])
            spread = spread_of(basis.slope, basis.sizes, players, vector[-1])
            np.exp(halves * (2 * rates) @ halves.T - rates.sum() / 2, out=smooth)
            np.multiply(smooth, spread[:, None] * spread, out=steep)
            nugget.flat[:: calls + 1] = spread**2
            factor, failed = dpotrf(fixed + (variances @ flat_shapes).reshape(fixed.shape), lower=1)
            if failed:
                return np.inf, np.zeros_like(vector)
            whitener = dtrtri(factor, lower=1)[0]
            inverse = whitener.T @ whitener
            weights = inverse @ scores
            misfit = scores @ weights / 2 + np.log(factor.diagonal()).sum()

            # The derivative by K is (K⁻¹ − K⁻¹y yᵀK⁻¹) / 2, and the chain rule gives the rest.
            by_kernel = (inverse - weights[:, None] * weights) / 2
            of_steep = by_kernel * steep * variances[-2]
            local = by_kernel * smooth * variances[-3] + of_steep
            by_rate = -2 * rates * ((local @ removed) * kept).sum(axis=0)
            by_variance = variances * (flat_shapes @ by_kernel.ravel())
            by_spread = of_steep.sum(axis=1) + variances[-1] * spread**2 * by_kernel.diagonal()
            prior_gradient = precision @ (vector - prior_mean)
            gradient = np.concatenate([by_rate, by_variance, [2 * by_spread @ smallness]])
            return misfit + prior_gradient @ (vector - prior_mean) / 2, gradient + prior_gradient

        bounds = [(-12, 2)] * players + [(-22, 3)] * len(_VARIANCES) + [(-2, 3)]
        options = {"maxiter": steps, "ftol": _SETTLED}
        first = start._log_parameters()
        best = minimize(cost, first, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
        return GaussianProcess(pooling, np.exp(best[:players]), np.exp(best[players:-1]), best[-1])

    def _log_parameters(self) -> Floats:
        return np.concatenate([np.log(self.rates), np.log(self.variances), [self.tilt]])


def similarity(left: Floats, right: Floats) -> Floats:
    """Return exp(−Σ_j rate_j [left_j ≠ right_j]) for every pair of positions."""
    # All positions have the same norm, so an inner product gives the distance between two.
    closeness = left @ right.T
    closeness -= left[0] @ left[0]
    result: Floats = np.exp(closeness, out=closeness)
    return result


def spread_of(slope: Floats, sizes: Floats, players: int, tilt: float) -> Floats:
    """Return (0.1 + 0.9 √slope) · exp(tilt · smallness), given the slope of the pooling's tanh."""
    steepness = _SATURATED_SPREAD + (1 - _SATURATED_SPREAD) * np.sqrt(slope)
    result: Floats = steepness * np.exp(float(tilt) * _smallness(sizes, players))
    return result


def _smallness(sizes: Floats, players: int) -> Floats:
    """Return a measure that is 0 when half the players are kept, and positive when fewer are."""
    return np.log((players / 2 + 1) / (sizes + 1))


def _rates_by_effect(effects: Floats) -> Floats:
    typical = float(np.sqrt(np.mean(effects**2))) or 1.0
    shares = (effects / typical + _LEAST_EFFECT) ** _RATE_BY_EFFECT
    rates: Floats = _TOTAL_RATE * shares / shares.sum()
    return rates


def _prior_precision(players: int, is_smooth: bool) -> Floats:
    """Return the prior's precision matrix over the log rates, the log variances and the tilt.

    The log rates are correlated, so that they shrink towards a common value.
    """
    shared = np.full((players, players), 1 / players)
    of_rates = (np.eye(players) - shared) / _OWN_LOG_RATE_SD**2
    of_rates += shared / (players * _SHARED_LOG_RATE_SD**2)
    of_variances = _LOG_VARIANCE_SD_IF_SMOOTH if is_smooth else _LOG_VARIANCE_SD
    precision = np.diag(np.power([*np.ones(players), *of_variances, _TILT_SD], -2.0))
    precision[:players, :players] = of_rates
    return precision


def scaled(scores: Floats, focus: int = 0) -> tuple[Floats, Floats]:
    """Scale the focus's scores to [-1, 1], as the priors assume. Also return each half range.

    Every output is centred on the same two coalitions, so that outputs which add up to another
    have values that add up to its values.
    """
    spread, own = np.ptp(scores, axis=0), scores[:, focus]
    half_range = np.where(spread > 0, spread / 2, 1.0)
    return (scores - (scores[own.argmin()] + scores[own.argmax()]) / 2) / half_range, half_range


def fitted(
    start: GaussianProcess,
    seen: Masks,
    scores: Floats,
    effort: Effort,
    rng: np.random.Generator,
    is_smooth: bool = False,
) -> GaussianProcess:
    """Refit a process on the calls in random order, since the kernel may use only the first."""
    rows = rng.permutation(len(scores))
    return start.refit(seen[rows], scores[rows], effort, is_smooth)


def overconfidence(calls: int) -> float:
    """Return the factor by which a fit's variances are too small, as measured on networks."""
    return float(1.1 + (52 / calls) ** 1.8)


def rows_for_step_game(calls: int, rng: np.random.Generator) -> Indices:
    """Choose a subset of the calls to fit the pooling model to, in a game that moves in steps.

    Fitted to all of them, the model puts a sharp step exactly between the calls and is flat at
    each. Leave-one-out errors are computed from its derivatives, and would then be far too small.
    """
    return rng.permutation(calls)[: max(_FEWEST_FITTED, int(_SHARE_FITTED * calls))]
