"""The process fitted afresh to calls that were made for another question.

Shapley values and interaction indices are both linear in the game, so both have a posterior.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution import pairs as index
from chunkwise.attribution.game import coalition_keys, is_tied
from chunkwise.attribution.gp.effort import LIGHT
from chunkwise.attribution.gp.fitting import ROUNDING, fitted, one_thread, scaled
from chunkwise.attribution.gp.posterior import Posterior, ValuePosterior
from chunkwise.attribution.gp.process import GaussianProcess
from chunkwise.attribution.gp.reference import reference_for
from chunkwise.attribution.terms import Terms, exact_terms

# A process fitted to its own data is too sure of itself, and most of all about the pairs that stand
# out from the rest, which it shrinks. These were set so that 95% intervals cover about 95%.
_OF_VALUES, _OF_PAIRS, _STANDING_OUT = 1.9, 2.3, 0.1
_JUMPS_IN_PAIRS, _UNMET_STEPS_PER_PLAYER = 3.0, 2.5
_FEW_PLAYERS, _MOST_FOR_MANY = 16, 3  # among more, the strongest pairs owe more to chance
_PAIRED_IN_TERMS = 24
_FITS = 2
_COMPANIES_FOR_MEAN, _COMPANIES_FOR_VARIANCE, _COMPANIES_TO_SCREEN = 96, 40, 48


class Refit:
    """``seen`` begins with the empty and the full coalition. ``raw`` is one score for each."""

    def __init__(self, seen: Masks, raw: Floats) -> None:
        self._seen, self._raw, self.players = seen, raw[:, None], seen.shape[1]
        self._scores, [self._half_range] = scaled(self._raw)
        with one_thread():
            self._posterior = _posterior(seen, self._scores)
            self._mean = self._posterior.surrogate(self._scores * self._half_range)
            [misfit] = self._posterior.misfit(self._scores)
        self._unit = misfit * self._half_range**2  # of the posterior's variances

    def values(self) -> tuple[Floats, Floats]:
        """Return the Shapley values, which add up, and their variances."""
        rng, total = np.random.default_rng(1), self._raw[1, 0] - self._raw[0, 0]
        with one_thread():
            reference = reference_for(self.players, len(self._seen), rng)
            spread = ValuePosterior(self._posterior, reference).covariance.diagonal()
            variance = _OF_VALUES * self._unit * np.maximum(spread, 0)
            variance += self._of_jumps
            if self._terms:
                values = self._terms.values()
            else:
                smooth, _ = self._mean.solved(0, float(np.sqrt(variance.sum())), rng)
                misses = self._posterior.values_of_misses(self._scores * self._half_range)
                values, variance = (smooth.values + misses)[:, 0], variance + smooth.variance[:, 0]
        return values + (total - values.sum()) / self.players, variance

    def interacting(self, count: int) -> Indices:
        """Return the players whose gains vary most, since one of steady gain is in no pair."""
        if self.players <= count:
            return np.arange(self.players)
        rng, toggles = np.random.default_rng(2), np.eye(self.players + 1, self.players, -1, bool)
        masks, weights, _ = index.companies(self.players, _COMPANIES_TO_SCREEN, rng)
        with one_thread():
            scores = np.array([self._mean(masks ^ toggle)[:, 0] for toggle in toggles])
        gains = (scores[1:] - scores[0]) * np.where(masks.T, -1, 1)
        spread = (gains - (gains @ weights)[:, None]) ** 2 @ weights
        return np.sort(np.argsort(-spread, kind="stable")[:count])

    def strongest(self, pairs: Indices, count: int) -> tuple[Indices, Floats, Floats]:
        """Return those of some pairs whose index is largest, the indices, and their variances."""
        with one_thread():
            values, of_summing = self._indices(pairs)
            top = index.largest(values, count)
            unknown = np.array(list(self._unknown_of(pairs[top])))
        standing = values[top] ** 2 / (np.mean(values**2) or 1)
        variance = (_OF_PAIRS + _STANDING_OUT * standing) * self._unit * unknown
        variance *= np.clip((self.players / _FEW_PLAYERS) ** 1.5, 1, _MOST_FOR_MANY)
        return (
            pairs[top],
            values[top],
            variance + of_summing[top] + _JUMPS_IN_PAIRS * self._of_jumps,
        )

    def _indices(self, pairs: Indices) -> tuple[Floats, Floats]:
        """Return the pairs' indices, and the variance of summing over only some companies."""
        if self._terms:
            return self._terms.pairs(pairs), np.zeros(len(pairs))
        rng = np.random.default_rng(3)
        company, weights, drawn = index.companies(self.players - 2, _COMPANIES_FOR_MEAN, rng)
        scores = np.array([self._mean(index.corners(company, pair)) for pair in pairs])
        each = index.SIGNS @ scores.reshape(len(pairs), 4, -1)
        misses = (self._scores * self._half_range - self._mean(self._seen))[:, 0]
        # Neighbours are of about one size, so their differences show the spread within a size.
        variance = np.diff(each[:, drawn]) ** 2 / 2 @ weights[drawn][1:] ** 2
        return each @ weights + index.pair_weights(self._seen, pairs) @ misses, variance

    def _unknown_of(self, pairs: Indices) -> Iterator[float]:
        """Yield the posterior variance of each pair's index."""
        rng, posterior = np.random.default_rng(4), self._posterior
        company, weights, _ = index.companies(self.players - 2, _COMPANIES_FOR_VARIANCE, rng)
        signed, process = np.outer(index.SIGNS, weights).ravel(), posterior.process
        seen = set(coalition_keys(self._seen))
        for pair in pairs:
            points = process.points(masks := index.corners(company, pair))
            [of_seen], [own] = (index.pair_weights(it, pair[None]) for it in (self._seen, masks))
            # A coalition that is drawn stands for many, whose nuggets average out.
            is_new = np.array([key not in seen for key in coalition_keys(masks)])
            nuggets = (signed * own * is_new) @ process.nugget(
                points
            ) + of_seen**2 @ posterior.nugget
            told = process.covariance(posterior.points, points) @ signed
            told = posterior.whiten(told + of_seen * posterior.nugget)
            yield max(
                signed @ process.covariance(points, points) @ signed + nuggets - told @ told, 0
            )

    @cached_property
    def _terms(self) -> Terms | None:
        """Such a fit gives the estimates. The errors stay the process's, for what no call met."""
        gains, paired = (self._raw - self._raw[0])[:, 0], self.interacting(_PAIRED_IN_TERMS)
        with one_thread():
            return exact_terms(self._seen, gains, paired, ROUNDING * self._half_range)

    @cached_property
    def _of_jumps(self) -> float:
        """Where a game moves in steps the process can fit every call, and still miss many steps.

        This is the variance of a mean of its misses at calls that it was not fitted to, with
        some steps that no call has met.
        """
        if not is_tied(self._raw[:, 0]):
            return 0.0
        calls, step = len(self._seen), 2 * self._half_range / max(len(np.unique(self._raw)) - 1, 1)
        unmet = float(_UNMET_STEPS_PER_PLAYER * self.players * (step / calls) ** 2)
        if self._terms:
            return unmet
        is_held = np.arange(calls) % 3 == 2
        with one_thread():
            rest = _posterior(self._seen[~is_held], self._scores[~is_held])
            guessed = rest.surrogate(self._scores[~is_held])(self._seen[is_held])
        misses = (self._scores[is_held] - guessed) * self._half_range
        return float(np.mean(misses**2) / calls) + unmet


def _posterior(seen: Masks, scores: Floats) -> Posterior:
    rng, process = np.random.default_rng(0), GaussianProcess.prior(seen.shape[1])
    for _ in range(_FITS):
        process = fitted(process, seen, scores[:, 0], LIGHT, rng)
    return Posterior(process, seen)
