"""A small model of how a classifier combines chunks, which gives the estimator its trend.

Each kept chunk casts a vote with some attention weight, and the score saturates:

    score(z) = height · tanh( (bias + Σ z_j w_j vote_j) / (1 − c + c Σ z_j w_j) ) + offset

At c = 0 votes add up, as in a bag of words; at c = 1 they are averaged, as attention does.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

from chunkwise.attribution.game import Floats

# Priors, for scores scaled to [-1, 1].
_VOTE_SD = 3.0
_LOG_WEIGHT_SD = 0.7
_SHARED_MEAN = (0.0, 1.1, 0.0, 0.0)  # bias, height, offset, logit of c
_SHARED_SD = (2.0, 0.5, 0.5, 2.0)
_MISFIT_SD = 0.2
_STEPS = 25


@dataclass(frozen=True)
class Pooling:
    parameters: Floats  # votes (n), log weights (n), then the four shared ones

    @classmethod
    def prior(cls, players: int) -> "Pooling":
        return cls(np.concatenate([np.zeros(2 * players), _SHARED_MEAN]))

    def refit(self, kept: Floats, scores: Floats) -> "Pooling":
        """The most probable parameters, searched for from the present ones."""
        mean, sd = self.prior(kept.shape[1]).parameters, _prior_sd(kept.shape[1])

        def residuals(standardised: Floats) -> Floats:
            fitted = Pooling(mean + sd * standardised).evaluate(kept)[0]
            return np.concatenate([(fitted - scores) / _MISFIT_SD, standardised])

        def jacobian(standardised: Floats) -> Floats:
            tangents = Pooling(mean + sd * standardised).evaluate(kept)[2]
            return np.concatenate([tangents / _MISFIT_SD, np.eye(len(sd))])

        start = (self.parameters - mean) / sd
        fit = least_squares(
            residuals, start, jacobian, method="lm", x_scale=1.0, ftol=1e-4, max_nfev=_STEPS
        )
        return Pooling(mean + sd * fit.x)

    def evaluate(self, kept: Floats) -> tuple[Floats, Floats, Floats]:
        """Scores, the slope of the tanh, and the scores' derivatives by prior deviation."""
        players = kept.shape[1]
        votes = self.parameters[:players] * np.sqrt(players) / 2
        weights = np.exp(np.clip(self.parameters[players:-4], -20, 20)) * 2 / players
        bias, height, offset, averaging_logit = self.parameters[-4:]
        averaging = (1 + np.tanh(np.clip(averaging_logit, -20, 20) / 2)) / 2

        attention = kept * weights
        total = attention.sum(axis=1)
        divisor = 1 - averaging + averaging * total
        pooled = (bias + attention @ votes) / divisor
        squashed = np.tanh(pooled)
        slope = 1 - squashed**2

        by_bias = height * slope / divisor
        by_vote = attention * by_bias[:, None]
        derivatives = np.column_stack(
            [
                by_vote * np.sqrt(players) / 2,
                by_vote * (votes - averaging * pooled[:, None]),
                by_bias,
                squashed,
                np.ones(len(kept)),
                by_bias * pooled * (1 - total) * averaging * (1 - averaging),
            ]
        )
        return height * squashed + offset, slope, derivatives * _prior_sd(players)


def _prior_sd(players: int) -> Floats:
    return np.concatenate([np.repeat([_VOTE_SD, _LOG_WEIGHT_SD], players), _SHARED_SD])
