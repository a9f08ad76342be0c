"""The coalitions seen so far, the process fitted to them, and the choice of the next."""

from functools import lru_cache

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution.game import (
    CachedGame,
    Estimate,
    Goal,
    Scorer,
    coalition_keys,
    empty_and_full,
    random_coalitions,
)
from chunkwise.attribution.gp.effort import LIGHT, Effort
from chunkwise.attribution.gp.fitting import (
    ROUNDING,
    fitted,
    one_thread,
    scaled,
)
from chunkwise.attribution.gp.posterior import Posterior, ValuePosterior
from chunkwise.attribution.gp.process import GaussianProcess
from chunkwise.attribution.gp.reference import reference_for

CALLS_PER_PLAYER_BEFORE_STOPPING = 4
# A process fitted to its own data is too sure of itself, most of all with few calls.
# The one from the round before can be tested on calls it had not seen, but is out of date.
# These weights mix the two variances; they were set so that 95% intervals cover about 95%.
_WEIGHT_OF_FITTED, _WEIGHT_OF_TESTED = 0.9, 0.1
_OVERFITTED_CALLS = 50
# The kernel was shaped on networks. A black box may have steps that are too small to stand out, and
# the process smooths them over.
_WIDER_FOR_A_BLACK_BOX = 1.25
# Before stopping early, so many more calls are drawn at random to test the process.
_SHARE_CHECKED = 0.06
_FOLDS = 3


class Search:
    """A search holds the coalitions seen so far and the process fitted to them."""

    def __init__(self, game: CachedGame, goal: Goal, effort: Effort) -> None:
        self._score, self._focus, self._rng, players = game, goal.focus, goal.rng, game.players
        self._leaders, self._effort = goal.leaders, effort
        self._emphasis: Floats | None = None
        self._seen = empty_and_full(players)
        base, full = game(self._seen)
        self._total = full - base
        self._posterior = Posterior(GaussianProcess.prior(players), self._seen)
        self._values: ValuePosterior | None = None
        self._variance = np.zeros(len(base))  # of the values in all, for each output
        self._spread_before = self._variance  # that times the calls, before any were not chosen

    def extend_to(self, calls: int) -> Estimate:
        """Make one round of calls. The values returned are rough; their variance is not."""
        with one_thread():
            new, tested_covariance = self._choose(calls - len(self._seen))
        return self._extend(new, tested_covariance)

    def extend_with(self, new: Masks) -> Estimate:
        """Make a round of calls that the process did not choose."""
        self._spread_before = len(self._seen) * self._variance
        with one_thread():
            seen = np.concatenate([self._seen, new])
            reference = reference_for(new.shape[1], len(seen), self._rng)
            after = ValuePosterior(Posterior(self._posterior.process, seen), reference)
            return self._extend(new, after.covariance)

    def _extend(self, new: Masks, tested_covariance: Floats) -> Estimate:
        """``tested_covariance`` is the values' with these calls, under the process as it was."""
        known, focus = len(self._seen), self._focus
        self._seen, calls = np.concatenate([self._seen, new]), known + len(new)
        scores, half_range = scaled(self._score(self._seen))
        with one_thread():
            surprise = self._posterior.surprise(scores[:known], new, scores[known:])
            if not self._values and calls >= CALLS_PER_PLAYER_BEFORE_STOPPING * new.shape[1]:
                surprise *= 0  # the bare prior's says little of a fit to so many calls
            process = fitted(
                self._posterior.process, self._seen, scores[:, focus], self._effort, self._rng
            )
            self._posterior = posterior = Posterior(process, self._seen)
            self._values = of_values = ValuePosterior(
                posterior, reference_for(new.shape[1], calls, self._rng)
            )
            overfit = 1 + _OVERFITTED_CALLS / calls
            overfit *= 1 if self._score.is_smooth else _WIDER_FOR_A_BLACK_BOX**2
            own = _WEIGHT_OF_FITTED * overfit * posterior.misfit(scores) * half_range**2
            tested = _WEIGHT_OF_TESTED * overfit * surprise * half_range**2
            variance = np.outer(np.diag(of_values.covariance), own)
            variance += np.outer(np.diag(tested_covariance), tested)
            variance = np.maximum(variance, 0)
            covariance = of_values.covariance * own[focus] + tested_covariance * tested[focus]
            # Calls drawn at random are easier to predict than those that the process chooses, and
            # flatter its fit. So after them the variance falls no faster than a plain mean's.
            self._variance = variance.sum(axis=0)
            wider = np.maximum(self._spread_before / calls / np.maximum(self._variance, 1e-300), 1)
            values = of_values.rough_values(scores) * half_range
            rough = Estimate(values, variance * wider, covariance * wider[focus])
            if self._leaders:
                self._emphasis = self._leaders.emphasis(rough.values[:, focus], rough.covariance)
            return rough

    def is_surprised(self, budget: int) -> bool:
        """Test the process on coalitions that it did not choose, as far as the budget allows."""
        calls, players = self._seen.shape
        sizes = self._rng.integers(1, players, 8 * calls)
        drawn, seen = random_coalitions(sizes, players, self._rng), set(coalition_keys(self._seen))
        rows = {key: at for at, key in enumerate(coalition_keys(drawn)) if key not in seen}
        new = drawn[list(rows.values())[: min(round(_SHARE_CHECKED * calls), budget - calls)]]
        if not len(new):
            return False
        raw = self._score(self._seen)[:, [self._focus]]
        scores, half_range = scaled(raw)
        new_scores = (self._score(new)[:, [self._focus]] - raw[0]) / half_range + scores[0]
        with one_thread():
            expected = self._posterior.misfit(scores) * (1 + _OVERFITTED_CALLS / calls)
            surprise = self._posterior.surprise(scores, new, new_scores)
        # A false alarm quadruples the calls, and the mean of a few squares has a long tail.
        return bool(surprise[0] > (4 + 30 / len(new)) * expected[0] + ROUNDING)

    def held_out_misses(self) -> tuple[Masks, Floats, Floats]:
        """Return the calls, and how far each is missed by a process fitted afresh without it.

        The misses come as scores, and then in predicted standard deviations. Leaving one call out
        of the fit in hand would not do: its trend can bend to pass through a lone exception.
        """
        scores, half_range = scaled(self._score(self._seen)[:, [self._focus]])
        seen, (misses, deviations) = self._seen, np.zeros((2, len(self._seen)))
        fold_of = np.r_[-1, -1, self._rng.permutation(len(seen) - 2) % _FOLDS]  # the ends stay
        with one_thread():
            for fold in range(_FOLDS):
                kept, prior = fold_of != fold, GaussianProcess.prior(seen.shape[1])
                process = fitted(prior, seen[kept], scores[kept, 0], LIGHT, self._rng)
                posterior = Posterior(process, seen[kept])
                expected, covariance = posterior.predicted(scores[kept], seen[~kept])
                misses[~kept] = abs(scores[~kept] - expected)[:, 0]
                deviations[~kept] = misses[~kept] / np.sqrt(covariance.diagonal())
        return seen, misses * half_range[0], deviations

    def additive_fit(self) -> Floats | None:
        """Return each player's weight, if every score seen is a plain sum: a linear model's are."""
        scores, half_range = scaled(self._score(self._seen))
        calls, players = self._seen.shape
        if calls < 2 * players + 8:
            return None
        gains = scores - scores[0]
        with one_thread():
            weights, _, rank, _ = np.linalg.lstsq(self._seen.astype(np.float64), gains)
        if rank < players or abs(self._seen @ weights - gains).max() > ROUNDING:
            return None
        result: Floats = (weights + (gains[1] - weights.sum(axis=0)) / players) * half_range
        return result

    def solved(self, error: float) -> tuple[Estimate, Scorer, Floats]:
        """Return the surrogate's values, the surrogate, and the values of what it misses."""
        scores, half_range = scaled(self._score(self._seen))
        with one_thread():
            mean = self._posterior.surrogate(scores * half_range)
            smooth, surrogate = mean.solved(self._focus, error, self._rng)
            misses = self._posterior.values_of_misses(scores * half_range)
        # Together they add up to the last digit.
        misses += (self._total - (smooth.values + misses).sum(axis=0)) / len(misses)
        return smooth, surrogate, misses

    def _choose(self, count: int) -> tuple[Masks, Floats]:
        values, costs = self._values, self._score.costs
        if values is None and costs(self._seen) is not None:
            reference = reference_for(self._seen.shape[1], count, self._rng)
            values = ValuePosterior(self._posterior, reference)
        if values:
            return values.choose(count, self._rng, costs, self._emphasis)
        # The prior treats players alike, so one opening serves every game of this size.
        masks, covariance = _opening(self._seen.shape[1], count)
        order = self._rng.permutation(masks.shape[1])
        return masks[:, order], covariance[np.ix_(order, order)]


@lru_cache(maxsize=128)
def _opening(players: int, count: int) -> tuple[Masks, Floats]:
    rng = np.random.default_rng(0)
    prior = Posterior(GaussianProcess.prior(players), empty_and_full(players))
    return ValuePosterior(prior, reference_for(players, count, rng)).choose(count, rng)
