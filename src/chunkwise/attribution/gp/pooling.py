"""A small model of how a classifier combines chunks, which gives the estimator its trend.

Each kept chunk casts a vote with some attention weight, and the score saturates:

    score(z) = height · tanh( (bias + Σ z_j w_j vote_j) / (1 − c + c Σ z_j w_j) ) + offset

At c = 0 votes add up, as in a bag of words; at c = 1 they are averaged, as attention does.
"""

from dataclasses import dataclass
from functools import cache
from math import tanh

import numpy as np
from scipy.linalg.lapack import dposv

from chunkwise.attribution.game import Floats

# Priors, for scores scaled to [-1, 1].
_VOTE_SD = 3.0
_LOG_WEIGHT_SD = 0.7
_SHARED_MEAN = (0.0, 1.1, 0.0, 0.0)  # bias, height, offset, logit of c
_SHARED_SD = (2.0, 0.5, 0.5, 2.0)
_MISFIT_SD = 0.2
_STEPS = 25
_FIRST_DAMPING = 3.0
_SETTLED = 1e-3  # the share of the cost that a step must save


@dataclass(frozen=True)
class Pooling:
    parameters: Floats  # votes (n), log weights (n), then the four shared ones

    @classmethod
    def prior(cls, players: int) -> "Pooling":
        return cls(np.concatenate([np.zeros(2 * players), _SHARED_MEAN]))

    def refit(self, kept: Floats, scores: Floats) -> "Pooling":
        """Return the most probable parameters, searched for from the present ones."""
        mean, sd = self.prior(kept.shape[1]).parameters, _prior_sd(kept.shape[1])

        def at(standardised: Floats) -> tuple[float, Floats, Floats]:
            fitted, _, tangents = Pooling(mean + sd * standardised).evaluate(kept)
            residuals = (fitted - scores) / _MISFIT_SD
            cost = float(residuals @ residuals + standardised @ standardised)
            return cost, residuals, tangents / _MISFIT_SD

        # Levenberg-Marquardt on the normal equations, which the prior keeps well conditioned.
        # SciPy's takes several times as long at these sizes.
        point, damping = (self.parameters - mean) / sd, _FIRST_DAMPING
        cost, residuals, jacobian = at(point)
        for _ in range(_STEPS):
            curvature = jacobian.T @ jacobian + (1 + damping) * np.eye(len(point))
            trial = point - dposv(curvature, residuals @ jacobian + point)[1]
            found = at(trial)
            if not found[0] <= cost:
                damping = 5 * damping + 1
                continue
            settled = cost - found[0] <= _SETTLED * cost
            point, damping, (cost, residuals, jacobian) = trial, damping / 3, found
            if settled:
                break
        return Pooling(mean + sd * point)

    def evaluate(self, kept: Floats) -> tuple[Floats, Floats, Floats]:
        """Return scores, the slope of the tanh, and the scores' derivatives by prior deviation."""
        players = kept.shape[1]
        vote_unit = players**0.5 / 2
        votes = self.parameters[:players] * vote_unit
        weights = np.exp(self.parameters[players:-4].clip(-20, 20)) * (2 / players)
        bias, height, offset, averaging_logit = self.parameters[-4:].tolist()
        averaging = (1 + tanh(min(max(averaging_logit, -20), 20) / 2)) / 2

        total = kept @ weights
        divisor = 1 - averaging + averaging * total
        pooled = (bias + kept @ (weights * votes)) / divisor
        squashed = np.tanh(pooled)
        slope = 1 - squashed**2

        by_bias = height * slope / divisor
        by_vote = kept.T * weights[:, None] * by_bias
        derivatives = np.empty((len(self.parameters), len(kept)))
        derivatives[:players] = by_vote * vote_unit
        derivatives[players:-4] = by_vote * (votes[:, None] - averaging * pooled)
        derivatives[-4], derivatives[-3], derivatives[-2] = by_bias, squashed, 1
        derivatives[-1] = by_bias * pooled * (1 - total) * (averaging * (1 - averaging))
        return height * squashed + offset, slope, derivatives.T * _prior_sd(players)


@cache
def _prior_sd(players: int) -> Floats:
    return np.concatenate([np.repeat([_VOTE_SD, _LOG_WEIGHT_SD], players), _SHARED_SD])
