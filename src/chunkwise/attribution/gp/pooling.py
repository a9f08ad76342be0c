"""A small model of how a classifier combines chunks, which gives the estimator its trend.

Each kept chunk (z_j = 1) casts a vote with some attention weight w_j, and the score saturates:

    pooled(z) = (bias + Σ z_j w_j vote_j) / (1 − c + c Σ z_j w_j)^power
    score(z)  = height · tanh(pooled(z) / height) + offset

At c = 0 votes add up, as in a bag of words. At c = 1 they are averaged, as attention does, or with
a power of ½ divided by their length, as TF-IDF does. A large height makes the tanh nearly linear.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from math import exp, tanh
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from chunkwise.arrays import Floats

# Priors, for scores scaled to [-1, 1].
_VOTE_SD = 3.0
_LOG_WEIGHT_SD = 0.7
_SHARED_MEAN = (0.0, 0.15, 0.0, 0.0, 0.95)  # bias, log height, offset, logit of c, power
_SHARED_SD = (2.0, 0.5, 0.5, 2.0, 0.2)
_MISFIT_SD = 0.2
_STEPS = 25
_FIRST_DAMPING = 3.0
_SETTLED = 1e-3  # the fit stops when a step saves less than this share of the cost
_SHARED = len(_SHARED_MEAN)


class Response(NamedTuple):
    """The model's score and derivatives, given its sums Σ z_j w_j vote_j and Σ z_j w_j."""

    score: Floats
    slope: Floats  # of the tanh
    by_sums: tuple[Floats, Floats]  # the score's derivatives by the two sums
    by_shared: tuple[Floats, ...]  # and by the parameters that all players share


@dataclass(frozen=True)
class Pooling:
    """The pooling model at one setting of its parameters."""

    parameters: Floats  # votes (n), log weights (n), then the shared ones

    @classmethod
    def prior(cls, players: int) -> "Pooling":
        return cls(np.concatenate([np.zeros(2 * players), _SHARED_MEAN]))

    @cached_property
    def terms(self) -> Floats:
        """Return what each player adds to the two sums: (2, players)."""
        votes, log_weights = self.parameters[:-_SHARED].reshape(2, -1)
        weights = np.exp(log_weights.clip(-20, 20)) * (2 / len(votes))
        return np.array([weights * votes * (len(votes) ** 0.5 / 2), weights])

    def response(self, votes: Floats, total: Floats) -> Response:
        """Evaluate the model at its two sums. The results keep the sums' shape and precision."""
        bias, log_height, offset, logit, power = self.parameters[-_SHARED:].tolist()
        averaging = (1 + tanh(min(max(logit, -12), 12) / 2)) / 2
        height, power = exp(min(max(log_height, -5), 5)), min(max(power, -2), 2)
        base = (1 - averaging) + averaging * np.maximum(total, 0)
        log_base = np.log(base)
        factor = np.exp(-power * log_base) / height
        pooled = (bias + votes) * factor
        squashed = np.tanh(pooled)
        slope = 1 - squashed * squashed
        by_votes, by_scale = height * slope * factor, height * slope * pooled
        by_total = by_scale / base * (-power * averaging)
        by_shared = (
            by_votes,
            height * squashed - by_scale,
            np.ones_like(slope),
            by_total * (total - 1) * (1 - averaging),
            -by_scale * log_base,
        )
        return Response(height * squashed + offset, slope, (by_votes, by_total), by_shared)

    def evaluate(self, kept: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the scores, the slopes of the tanh, and the Jacobian (coalitions, parameters).

        In the Jacobian, each parameter is measured in its prior's standard deviations.
        """
        players, found = kept.shape[1], self.response(*self.terms @ kept.T)
        by_votes, weights = found.by_sums[0], self.terms[1, :, None]
        derivatives = np.empty((len(self.parameters), len(kept)))
        of_votes, of_weights = derivatives[:players], derivatives[players:-_SHARED]
        np.multiply(weights * (players**0.5 / 2), by_votes, out=of_votes)
        np.matmul(self.terms.T, np.array(found.by_sums), out=of_weights)
        of_votes *= kept.T
        of_weights *= kept.T
        derivatives[-_SHARED:] = found.by_shared
        derivatives *= _prior_sd(players)[:, None]
        return found.score, found.slope, derivatives.T

    def effects(self, kept: Floats) -> Floats:
        """Return how far each player's joining or leaving moves these coalitions, as an RMS."""
        sums = (self.terms @ kept.T)[:, :, None]
        toggled = self.response(*(sums + (1 - 2 * kept) * self.terms[:, None]))
        result: Floats = np.sqrt(((toggled.score - self.response(*sums).score) ** 2).mean(axis=0))
        return result

    def collapsed(self, coefficients: Floats) -> tuple[Floats, Floats, Floats]:
        """Return three arrays from which ``Jacobian @ coefficients`` is far cheaper to compute:

        by_votes · (kept @ first) + by_total · (kept @ second) + by_shared @ third
        """
        votes, weights = self.terms[:, :, None]
        moves = coefficients * _prior_sd(len(votes))[:, None]
        of_votes, of_weights = np.split(moves[:-_SHARED], 2)
        first = weights * (len(votes) ** 0.5 / 2) * of_votes + votes * of_weights
        return first, weights * of_weights, moves[-_SHARED:]

    def refit(
        self, kept: Floats, scores: Floats, misfit: Floats | None = None, steps: int = _STEPS
    ) -> "Pooling":
        """Return the most probable parameters (MAP), starting the search from the present ones.

        ``misfit`` is the standard deviation by which the model is expected to miss each score.
        """
        mean, sd = self.prior(kept.shape[1]).parameters, _prior_sd(kept.shape[1])
        spread = np.full(len(kept), _MISFIT_SD) if misfit is None else misfit

        def at(standardised: Floats) -> tuple[float, Floats, Pooling]:
            model = Pooling(mean + sd * standardised)
            residuals = (model.response(*model.terms @ kept.T).score - scores) / spread
            return float(residuals @ residuals + standardised @ standardised), residuals, model

        # Levenberg-Marquardt on the normal equations, which the prior keeps well conditioned.
        # SciPy's takes several times as long at these sizes.
        point, damping = (self.parameters - mean) / sd, _FIRST_DAMPING
        (cost, residuals, model), is_new = at(point), True
        for _ in range(steps):
            if is_new:
                jacobian = model.evaluate(kept)[2] / spread[:, None]
                curvature, gradient = jacobian.T @ jacobian, residuals @ jacobian + point
            trial = point - dposv(curvature + (1 + damping) * np.eye(len(point)), gradient)[1]
            found = at(trial)
            is_new = found[0] <= cost
            if not is_new:
                damping = 5 * damping + 1
                continue
            settled = cost - found[0] <= _SETTLED * cost
            point, damping, (cost, residuals, model) = trial, damping / 3, found
            if settled:
                break
        return model


@cache
def _prior_sd(players: int) -> Floats:
    return np.concatenate([np.repeat([_VOTE_SD, _LOG_WEIGHT_SD], players), _SHARED_SD])
