"""Fits a new process to stored calls, to answer a new question without calling the model.

Shapley values and interaction indices are both linear in the game, so both have a posterior. If a
few simple terms fit every call exactly, as for linear models and rules, they give the estimates.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.game import coalition_keys, is_tied
from chunkwise.attribution.gp.effort import LIGHT, one_thread
from chunkwise.attribution.gp.posterior import Posterior, ValuePosterior, reference_for
from chunkwise.attribution.gp.process import (
    ROUNDING,
    GaussianProcess,
    fitted,
    overconfidence,
    scaled,
)
from chunkwise.attribution.pairs import SIGNS, corners, largest, pair_weights, stratified_coalitions

# Factors on the variance. A process is overconfident about the data that it was fitted to, most of
# all about pairs that stand out from the rest. These were tuned so that 95% intervals cover 95%.
_OF_VALUES, _OF_PAIRS, _STANDING_OUT = 1.9, 2.3, 0.1
_JUMPS_IN_PAIRS, _UNMET_STEPS_PER_PLAYER = 3.0, 2.5
_FEW_PLAYERS, _MOST_FOR_MANY = 16, 3  # among more, the strongest pairs owe more to chance
_PAIRED_IN_TERMS = 24
_FITS = 2
_COALITIONS_FOR_MEAN, _COALITIONS_FOR_VARIANCE, _COALITIONS_TO_SCREEN = 96, 40, 48

_MOST_TERMS = 12  # of two players or more
_SPARE_CALLS = 8  # beyond two for each term, or a fit might be chance


@dataclass(frozen=True)
class _Terms:
    """A game that is a sum of terms, each of which counts when all of its players are kept.

    A term's worth is shared equally among its k players, and adds worth / (k − 1) to the
    interaction index of each pair of them.
    """

    members: Masks  # (terms, players)
    worth: Floats

    def values(self) -> Floats:
        values: Floats = self.worth / self.members.sum(axis=1) @ self.members
        return values

    def pairs(self, pairs: Indices) -> Floats:
        shares = self.worth / np.maximum(self.members.sum(axis=1) - 1, 1)
        found: Floats = shares @ self.members[:, pairs].all(axis=2)
        return found


class Refit:
    """A process fitted to the scores ``raw`` of the coalitions ``seen``, for one output.

    ``seen`` must begin with the empty and the full coalition.
    """

    def __init__(self, seen: Masks, raw: Floats) -> None:
        self._seen, self._raw, self.players = seen, raw[:, None], seen.shape[1]
        self._scores, [self._half_range] = scaled(self._raw)
        with one_thread():
            self._posterior = _posterior(seen, self._scores)
            self._mean = self._posterior.surrogate(self._scores * self._half_range)
            [misfit] = self._posterior.misfit(self._scores)
        with_few_calls = max(overconfidence(len(seen)) / _OF_VALUES, 1)
        self._variance_scale = with_few_calls * misfit * self._half_range**2

    def values(self) -> tuple[Floats, Floats]:
        """Return the Shapley values, which add up, and their variances."""
        rng, total = np.random.default_rng(1), self._raw[1, 0] - self._raw[0, 0]
        with one_thread():
            reference = reference_for(self.players, len(self._seen), rng)
            spread = ValuePosterior(self._posterior, reference).covariance.diagonal()
            variance = _OF_VALUES * self._variance_scale * np.maximum(spread, 0)
            variance += self._jump_variance
            if self._terms:
                values = self._terms.values()
            else:
                smooth, _ = self._mean.solved(0, float(np.sqrt(variance.sum())), rng)
                misses = self._posterior.values_of_misses(self._scores * self._half_range)
                values, variance = (smooth.values + misses)[:, 0], variance + smooth.variance[:, 0]
        return values + (total - values.sum()) / self.players, variance

    def interacting(self, count: int) -> Indices:
        """Return the players whose gains vary most. One whose gain is constant is in no pair."""
        if self.players <= count:
            return np.arange(self.players)
        rng, toggles = np.random.default_rng(2), np.eye(self.players + 1, self.players, -1, bool)
        masks, weights, _ = stratified_coalitions(self.players, _COALITIONS_TO_SCREEN, rng)
        with one_thread():
            scores = np.array([self._mean(masks ^ toggle)[:, 0] for toggle in toggles])
        gains = (scores[1:] - scores[0]) * np.where(masks.T, -1, 1)
        spread = (gains - (gains @ weights)[:, None]) ** 2 @ weights
        return np.sort(np.argsort(-spread, kind="stable")[:count])

    def strongest(self, pairs: Indices, count: int) -> tuple[Indices, Floats, Floats]:
        """Return the ``count`` pairs with the largest indices, the indices, and their variances."""
        with one_thread():
            values, sampling_variance = self._indices(pairs)
            top = largest(values, count)
            posterior_variance = np.array(list(self._posterior_variances(pairs[top])))
        standing = values[top] ** 2 / (np.mean(values**2) or 1)
        inflation = _OF_PAIRS + _STANDING_OUT * standing
        variance = inflation * self._variance_scale * posterior_variance
        variance *= np.clip((self.players / _FEW_PLAYERS) ** 1.5, 1, _MOST_FOR_MANY)
        variance = variance + sampling_variance[top] + _JUMPS_IN_PAIRS * self._jump_variance
        return pairs[top], values[top], variance

    def _indices(self, pairs: Indices) -> tuple[Floats, Floats]:
        """Return the pairs' indices, and the variance that comes of sampling the coalitions."""
        if self._terms:
            return self._terms.pairs(pairs), np.zeros(len(pairs))
        others, rng = self.players - 2, np.random.default_rng(3)
        coalitions, weights, drawn = stratified_coalitions(others, _COALITIONS_FOR_MEAN, rng)
        scores = np.array([self._mean(corners(coalitions, pair)) for pair in pairs])
        each = SIGNS @ scores.reshape(len(pairs), 4, -1)
        misses = (self._scores * self._half_range - self._mean(self._seen))[:, 0]
        # Neighbours are of about one size, so their differences show the spread within a size.
        variance = np.diff(each[:, drawn]) ** 2 / 2 @ weights[drawn][1:] ** 2
        return each @ weights + pair_weights(self._seen, pairs) @ misses, variance

    def _posterior_variances(self, pairs: Indices) -> Iterator[float]:
        """Yield the posterior variance of each pair's index."""
        others, rng, posterior = self.players - 2, np.random.default_rng(4), self._posterior
        coalitions, weights, _ = stratified_coalitions(others, _COALITIONS_FOR_VARIANCE, rng)
        signed, process = np.outer(SIGNS, weights).ravel(), posterior.process
        seen = set(coalition_keys(self._seen))
        for pair in pairs:
            points = process.points(masks := corners(coalitions, pair))
            [of_seen], [own] = (pair_weights(it, pair[None]) for it in (self._seen, masks))
            # A coalition that is drawn stands for many, whose nuggets average out.
            is_new = np.array([key not in seen for key in coalition_keys(masks)])
            nuggets = (signed * own * is_new) @ process.nugget(points)
            nuggets += of_seen**2 @ posterior.nugget
            explained = process.covariance(posterior.points, points) @ signed
            explained = posterior.whiten(explained + of_seen * posterior.nugget)
            prior = signed @ process.covariance(points, points) @ signed
            yield max(prior + nuggets - explained @ explained, 0)

    @cached_property
    def _terms(self) -> _Terms | None:
        """Fit exact terms if possible. The errors stay the process's, for what no call has met."""
        gains, paired = (self._raw - self._raw[0])[:, 0], self.interacting(_PAIRED_IN_TERMS)
        with one_thread():
            return _exact_terms(self._seen, gains, paired, ROUNDING * self._half_range)

    @cached_property
    def _jump_variance(self) -> float:
        """Return the variance to add for a game that moves in steps, or 0 for any other.

        The process can fit every call of such a game and still miss many steps. This is the
        variance of the mean of its held-out errors, plus an allowance for steps that no call met.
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


def _exact_terms(seen: Masks, gains: Floats, paired: Indices, rounding: float) -> _Terms | None:
    """Add terms greedily until they fit every gain over the empty coalition, or return None.

    Only the players in ``paired`` may share a term.
    """
    calls, players = seen.shape
    alone = np.eye(players, dtype=bool)
    members, offered = alone, [alone[i] | alone[j] for i, j in combinations(paired, 2)]
    for _ in range(_MOST_TERMS + 1):
        design = _design(seen, members)
        basis, triangle = np.linalg.qr(design)
        if calls < 2 * len(members) + _SPARE_CALLS or abs(triangle.diagonal()).min() < 1e-9:
            return None
        misses = gains - basis @ (basis.T @ gains)
        if abs(misses).max() <= rounding:
            worth = np.linalg.solve(triangle, basis.T @ gains)
            return _Terms(members, np.where(abs(worth) > rounding, worth, 0.0))
        new = _design(seen, np.array(offered))
        new -= basis @ (basis.T @ new)
        best = offered[int(((misses @ new) ** 2 / ((new**2).sum(axis=0) + 1e-9)).argmax())]
        members = np.vstack([members, best])
        offered += list(best | alone[paired])
    return None


def _design(seen: Masks, members: Masks) -> Floats:
    """Return 1 where a coalition holds all of a term's players: (coalitions, terms)."""
    return np.equal(~seen @ members.T.astype(np.float64), 0).astype(np.float64)
