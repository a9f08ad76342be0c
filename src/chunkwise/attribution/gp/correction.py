"""What a draft of a game gets wrong, learnt from the few coalitions that were scored both ways.

    real(z) = slope · draft(z) + residual(z)

The slope is near 1 and the residual is a Gaussian process near 0, so a correction is shrunk toward
the draft. The kernel of their difference is an unknown amplitude times a mixture of four parts:

    slope     draft(z) · draft(x)
    additive  Σ_j share_j (2 z_j − 1) (2 x_j − 1): each player is misread by some amount
    smooth    Π_j ρ_j^[z_j ≠ x_j], with −ln ρ_j in proportion to share_j
    noise     1 where z = x

A player's share grows with its value under the draft. Every part's Shapley values have a closed
form, by Owen's multilinear extension, so the arithmetic is slight for any number of players.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import comb

import numpy as np
from scipy.special import softmax

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution.exact import shapley_weights
from chunkwise.attribution.game import Estimate
from chunkwise.attribution.gp.posterior import Offer, whitener_of

# Weights of the four parts, for each kind of error that a draft may have, and each kind's chance.
_KINDS = np.array(
    [
        [0.1, 0.2, 0.4, 0.3],
        [0.01, 0.02, 0.07, 0.9],
        [0.05, 0.9, 0.04, 0.01],
        [0.97, 0.01, 0.015, 0.005],
    ]
)
_CHANCES = np.array([0.55, 0.15, 0.2, 0.1])
_TOTAL_RATE = 3.0
_SHARE_BY_VALUE, _LEAST_VALUE = 1.5, 1.0  # share ∝ (|value| / typical value + least) ** 1.5
_OFFSET = 0.1  # the variance of a shift of all scores but the ends', which moves no value
# The amplitude is log-normal about the draft's usual error, but with a longer tail above it.
_LOG_AMPLITUDE_SD = 1.1
_LOG_AMPLITUDES = np.linspace(-5, 6, 45)
_WIDER = 1.4  # on the variance, tuned so that 95% intervals cover about 95%
_NODES, _WEIGHTS = (it / 2 for it in np.polynomial.legendre.leggauss(8))
_NODES += 0.5


@dataclass(frozen=True)
class Compared:
    """Coalitions with their scores both ways. The empty and the full one come first."""

    masks: Masks
    draft: Floats  # (coalitions, outputs)
    real: Floats


class Correction:
    """The posterior of real − draft. It is fitted to the focus, and linear in every output.

    ``values`` are the draft's own Shapley values, and ``usual_error`` the share by which such a
    draft usually misses the real ones.
    """

    def __init__(self, compared: Compared, values: Floats, usual_error: float, focus: int) -> None:
        self._seen, self._players = compared.masks, len(values)
        sizes = np.maximum(np.linalg.norm(values, axis=0), np.ptp(compared.real, axis=0) / 4)
        sizes = np.maximum(sizes, 1e-12)
        shares = abs(values[:, focus]) / sizes[focus] * len(values) ** 0.5 + _LEAST_VALUE
        shares **= _SHARE_BY_VALUE
        self._shares = shares / shares.sum()
        self._gaps = -np.expm1(-_TOTAL_RATE * self._shares)  # 1 − ρ
        # The slope's feature is the draft's score, scaled to about ±1.
        self._focus, self._middle = focus, compared.draft[:2].mean(axis=0)
        self._unit = sizes[focus] / 2
        self._of_slope = values[:, focus] / self._unit
        self._feature = self._feature_of(compared.draft)

        misses, usual = compared.real - compared.draft, usual_error * sizes
        parts = self._parts(self._seen, self._feature, self._seen, self._feature)
        evidence = [
            _log_evidence(self._mixed(kind, parts), misses[:, [focus]], usual[[focus]]).max()
            for kind in _KINDS
        ]
        self._mix = softmax(evidence + np.log(_CHANCES)) @ _KINDS
        self._whitener = whitener_of(self._mixed(self._mix, parts))
        weights = self._whitener.T @ self._whitener @ misses[:, focus]
        self.slope = 1 + float(self._mix[0] * self._feature @ weights) / self._unit

        # One slope serves every output, or those that add up would have values that do not.
        residuals = misses - (self.slope - 1) * (compared.draft - self._middle)
        without_slope = self._mixed(self._mix * [0, 1, 1, 1], parts)
        self._weights = np.linalg.solve(without_slope, residuals)
        self._total = residuals[1] - residuals[0]
        residuals[:, focus] = misses[:, focus]
        of_each = _log_evidence(without_slope, residuals, usual)
        of_each[:, focus] = _log_evidence(
            self._mixed(self._mix, parts), misses[:, [focus]], usual[[focus]]
        )[:, 0]
        chances = softmax(of_each, axis=0)
        mean = _LOG_AMPLITUDES @ chances
        self._log_variance = _LOG_AMPLITUDES**2 @ chances - mean**2
        # The wider the amplitude's posterior, the further above its middle it is taken to be.
        self._scale = _WIDER * usual**2 * np.exp(2 * mean + self._log_variance)
        self._loadings = self._whitener @ self._with_values(self._seen, self._feature)

    @cached_property
    def estimate(self) -> Estimate:
        """Return the residual's Shapley values. Their errors include the slope's."""
        values = self._with_values(self._seen, 0 * self._feature).T @ self._weights
        values += (self._total - values.sum(axis=0)) / self._players
        covariance = self._prior_covariance() - self._loadings.T @ self._loadings
        variance = np.outer(np.maximum(covariance.diagonal(), 0), self._scale)
        return Estimate(values, variance, covariance * self._scale[self._focus])

    def corrected(self, masks: Masks, draft: Floats) -> Floats:
        """Return the real scores that are expected of some coalitions, given the draft's."""
        parts = self._parts(masks, np.zeros(len(masks)), self._seen, self._feature)
        residuals = self._mixed(self._mix, parts, masks) @ self._weights
        result: Floats = self._middle + self.slope * (draft - self._middle) + residuals
        return result

    def kernel(self, masks: Masks, draft: Floats) -> Floats:
        """Return the prior covariance of real − draft among some coalitions, at amplitude 1."""
        feature = self._feature_of(draft)
        return self._mixed(self._mix, self._parts(masks, feature, masks, feature), masks, masks)

    def offers(self, masks: Masks, draft: Floats, costs: Floats) -> Iterator[tuple[Offer, float]]:
        """Greedily yield the drafted coalitions whose real score would tell most for its cost.

        With each comes the variance that would then be left in the focus's values.
        """
        feature = self._feature_of(draft)
        to_seen = self._parts(masks, feature, self._seen, self._feature)
        explained = self._mixed(self._mix, to_seen, masks) @ self._whitener.T
        cross = self._with_values(masks, feature) - explained @ self._loadings
        among = self.kernel(masks, draft) - explained @ explained.T
        left, is_open = self.estimate.variance[:, self._focus].sum(), np.ones(len(masks), bool)
        scale, doubt = self._scale[self._focus], self._log_variance[self._focus]
        for taken in range(1, len(masks) + 1):
            gains = (cross**2).sum(axis=1) / np.maximum(among.diagonal(), 1e-12)
            best = int(np.where(is_open, gains / costs, -1).argmax())
            column = among[best] / among[best, best] ** 0.5
            loading = cross[best] / among[best, best] ** 0.5
            cross -= np.outer(column, loading)
            among -= np.outer(column, column)
            left, is_open[best] = left - scale * gains[best], False
            # Each call adds 2 to the precision of the amplitude's logarithm.
            surer = np.exp(doubt / (1 + 2 * taken * doubt) - doubt)
            yield Offer(masks[[best]], loading[:, None], costs[best]), max(left, 0) * surer

    def _feature_of(self, draft: Floats) -> Floats:
        result: Floats = (draft[:, self._focus] - self._middle[self._focus]) / self._unit
        return result

    def _parts(self, left: Masks, of_left: Floats, right: Masks, of_right: Floats) -> Floats:
        """Return the four parts of the kernel: (4, left, right)."""
        one, other = 2.0 * left - 1, 2.0 * right - 1
        additive = (one * self._shares) @ other.T
        smooth = np.exp(_TOTAL_RATE * (additive - 1) / 2)
        is_same = one @ other.T == self._players
        return np.array([np.outer(of_left, of_right), additive, smooth, is_same])

    def _mixed(
        self, mix: Floats, parts: Floats, left: Masks | None = None, right: Masks | None = None
    ) -> Floats:
        """Return the kernel between two sets of coalitions, which by default are those seen."""
        one, other = (_is_inner(self._seen if it is None else it) for it in (left, right))
        result: Floats = np.tensordot(mix, parts, 1) + _OFFSET * np.outer(one, other)
        return result

    def _with_values(self, masks: Masks, feature: Floats) -> Floats:
        """Return the prior covariance of some coalitions' scores with the values."""
        signs, smooth = 2.0 * masks - 1, np.zeros(masks.shape)
        for node, weight in zip(_NODES, _WEIGHTS, strict=True):
            factors = 1 - self._gaps * np.where(masks, 1 - node, node)
            smooth += weight * factors.prod(axis=1, keepdims=True) / factors
        slope, additive, of_smooth, noise = self._mix
        result: Floats = (
            slope * np.outer(feature, self._of_slope) + noise * shapley_weights(masks).T
        )
        result += signs * (additive * 2 * self._shares + of_smooth * self._gaps * smooth)
        return result

    def _prior_covariance(self) -> Floats:
        players, (slope, additive, of_smooth, noise) = self._players, self._mix
        t, s = (it.reshape(-1, 1) for it in np.meshgrid(_NODES, _NODES))
        factors = 1 - self._gaps * (t + s - 2 * t * s)
        ratios = self._gaps / factors
        weights = np.outer(_WEIGHTS, _WEIGHTS).ravel() * factors.prod(axis=1)
        smooth = (ratios * (1 - 2 * t) * (1 - 2 * s)).T * weights @ ratios
        np.fill_diagonal(smooth, 2 * weights @ ratios)
        # Noise moves all values alike, and their sum by the noise in the two ends.
        own = 2 * sum(1 / comb(players - 1, size) for size in range(players)) / players**2
        of_noise = np.full((players, players), (2 / players - own) / (players - 1))
        np.fill_diagonal(of_noise, own)
        result: Floats = slope * np.outer(self._of_slope, self._of_slope) + noise * of_noise
        result += additive * 4 * np.diag(self._shares) + of_smooth * smooth
        return result


def _is_inner(masks: Masks) -> Masks:
    return np.asarray(masks.any(axis=1) & ~masks.all(axis=1))


def _log_evidence(kernel: Floats, misses: Floats, usual: Floats) -> Floats:
    """Return the log chance of each amplitude and of the misses: (amplitudes, outputs).

    Many drafts are exact at the two ends, so those count only as far as they miss like the rest.
    """
    whitener, logs = whitener_of(kernel), _LOG_AMPLITUDES[:, None]
    each = (whitener @ misses) ** 2 / usual**2
    squares, typical = each.sum(axis=0), each[2:].mean(axis=0) + 1e-12
    counted = len(kernel) - 2 + np.minimum(each[:2] / typical, 1).sum(axis=0)
    result: Floats = np.log(whitener.diagonal()[2:]).sum() - counted * logs
    away = logs / _LOG_AMPLITUDE_SD
    prior = np.where(away > 0, 1 - np.hypot(1, away), -(away**2) / 2)
    result += prior - squares * np.exp(-2 * logs) / 2
    return result
