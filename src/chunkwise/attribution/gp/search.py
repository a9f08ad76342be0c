"""The state of an adaptive estimate: the calls seen, the process fitted to them, and its errors."""

from dataclasses import replace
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
    unseen_among,
)
from chunkwise.attribution.gp.effort import LIGHT, Effort, one_thread
from chunkwise.attribution.gp.posterior import (
    FEWEST_COALITIONS,
    Posterior,
    Reference,
    ValuePosterior,
    reference_for,
)
from chunkwise.attribution.gp.process import (
    ROUNDING,
    GaussianProcess,
    fitted,
    overconfidence,
    scaled,
)

# A process is overconfident about the data that it was fitted to, most of all with few calls. The
# previous round's process can be tested on calls that it had not seen, but is out of date. These
# weights mix the two variances, and were tuned so that 95% intervals cover about 95%.
_WEIGHT_OF_FITTED, _WEIGHT_OF_TESTED = 0.9, 0.1
_OVERFITTED_CALLS = 50
_WIDER_IF_QUICK = 1.04
# The kernel was tuned on neural networks. A black box may have steps that are too small to stand
# out, which the process smooths over.
_WIDER_FOR_A_BLACK_BOX = 1.25
_USUAL_SURPRISE = 1.5  # as a multiple of the misfit, for a fit that no new call has tested
_PRIOR_SAYS_LITTLE = 4  # about a fit to this many calls a player
_FITS_FROM_THE_PRIOR = 2
# Before stopping early, this share of the calls is drawn at random to test the process.
_SHARE_CHECKED = 0.06
_FOLDS = 3
# For a quick network. A smaller reference or fit would cost more calls than it saves arithmetic.
_QUICK_REFERENCE, _QUICK_CALLS_FITTED = 1024, 128
_QUICK_UP_TO, _SLIGHT_ROUND = 5, 0.25  # calls a player; a share of the calls


class Search:
    """Chooses and makes rounds of calls. It starts from those of earlier estimates, if any."""

    def __init__(self, game: CachedGame, goal: Goal, effort: Effort) -> None:
        self._game, self._focus, self._rng, players = game, goal.focus, goal.rng, game.players
        self._top_k, self._effort = goal.top_k, effort
        self._is_quick = game.is_smooth and effort is LIGHT
        self._emphasis: Floats | None = None
        base, full = game.ends()
        self._seen = game.seen_from_ends() if game.is_resumed else empty_and_full(players)
        self._total = full - base
        self._posterior = Posterior(GaussianProcess.prior(players), self._seen)
        self._values: ValuePosterior | None = None
        self._kept_reference: Reference | None = None
        self._variance = np.zeros(len(base))  # of the values in all, for each output
        self._variance_floor = self._variance  # variance × calls, just before the latest probes
        self._surprise, self._calls_in_surprise = np.zeros(len(base)), 0
        self._fails_tests: bool | None = None  # None until random calls have tested a fit

    @property
    def calls(self) -> int:
        return len(self._seen)

    def extend_to(self, calls: int) -> Estimate:
        """Choose and make a round of calls, up to ``calls`` in all. Return a rough estimate."""
        if calls == self.calls:
            return self._extend(self._seen[:0], None)
        with one_thread():
            new, tested_covariance = self._choose(calls - self.calls)
        return self._extend(new, tested_covariance)

    def extend_by(self, share: float, least: int, most: int, may_be_last: bool) -> Estimate:
        """Make the fewest calls that should leave this share of the variance, within two limits.

        A round that may be the last includes the random test, whose calls then serve the fit.
        """
        values, tests = self._values, self._seen[:0]
        assert values
        if may_be_last and not self._has_tests():
            tests = self._new_tests(min(round(_SHARE_CHECKED * most), most - self.calls - 1))
        left, calls, taken = values.covariance.trace(), self.calls + len(tests), []
        wanted = share * left * self._overfit(self.calls)
        # The variance falls as 1 / calls², and a random call does about half as much as that.
        left *= self.calls / calls
        with one_thread():
            for offer in values.offers(most - calls, self._rng, self._game.costs):
                taken.append(offer)
                left, calls = left - offer.gain, calls + len(offer.masks)
                if calls >= least and left * self._overfit(calls) <= wanted:
                    break
            new, tested_covariance = values.after(taken)
        self._game(new := np.concatenate([tests, unseen_among(new, tests)]))  # in one batch
        if len(tests):
            self._fails_tests = self._misses_badly(self._posterior, tests)
        return self._extend(new, tested_covariance)

    def extend_with(self, new: Masks) -> Estimate:
        """Make a round of calls that the process did not choose."""
        self._variance_floor = self.calls * self._variance
        with one_thread():
            seen = np.concatenate([self._seen, new])
            reference = self._reference(len(seen))
            after = ValuePosterior(Posterior(self._posterior.process, seen), reference)
            return self._extend(new, after.covariance)

    def is_surprised(self, budget: int) -> bool:
        """Say whether the process predicts a few random coalitions far worse than it should."""
        if self._fails_tests is None and self._has_tests():  # an earlier estimate's
            tests = self._game.history.tests
            is_test = np.array([key in tests for key in coalition_keys(self._seen)])
            with one_thread():
                rest = Posterior(self._posterior.process, self._seen[~is_test])
            self._fails_tests = self._misses_badly(rest, self._seen[is_test])
        if self._has_tests() and not self._fails_tests:
            return False
        # A fit that failed an earlier test has learnt from it since, and so gets another.
        count = min(round(_SHARE_CHECKED * self.calls), budget - self.calls)
        new = self._new_tests(count)
        return self._misses_badly(self._posterior, new) if len(new) else bool(self._fails_tests)

    def held_out_misses(self) -> tuple[Masks, Floats, Floats]:
        """Cross-validate: return the calls, their errors, and those in standard deviations.

        Each fold is fitted afresh. Leaving one call out of the present fit would not do, because
        its trend can bend to pass through a single exception.
        """
        scores, half_range = scaled(self._game(self._seen)[:, [self._focus]])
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
        """Return each player's weight if every score seen is a plain sum, as in a linear model."""
        scores, half_range = scaled(self._game(self._seen), self._focus)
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
        scores, half_range = scaled(self._game(self._seen), self._focus)
        with one_thread():
            mean = self._posterior.surrogate(scores * half_range)
            smooth, surrogate = mean.solved(self._focus, error, self._rng)
            misses = self._posterior.values_of_misses(scores * half_range)
        # Share out any remainder, so that the values add up exactly.
        misses += (self._total - (smooth.values + misses).sum(axis=0)) / len(misses)
        return smooth, surrogate, misses

    def _choose(self, count: int) -> tuple[Masks, Floats | None]:
        values, costs, players = self._values, self._game.costs, self._game.players
        if values is None and (self.calls > 2 or costs(self._seen) is not None):
            values = ValuePosterior(self._posterior, self._reference(count))
        if values:
            return values.choose(count, self._rng, costs, self._emphasis)
        if self._is_quick:  # these serve as well as the prior's choice, which takes arithmetic
            return self._reference(count).random_pairs(count, self._rng), None
        # The prior treats players alike, so one opening serves every game of this size.
        masks, covariance = _opening(players, count)
        order = self._rng.permutation(players)
        return masks[:, order], covariance[np.ix_(order, order)]

    def _extend(self, new: Masks, tested_covariance: Floats | None) -> Estimate:
        """Make some calls, refit, and return a rough estimate.

        ``tested_covariance`` is the values' covariance after these calls, under the previous fit.
        """
        known, focus = self.calls, self._focus
        self._seen, calls = np.concatenate([self._seen, new]), known + len(new)
        scores, half_range = scaled(self._game(self._seen), focus)
        with one_thread():
            if tested_covariance is not None:
                self._record_surprise(scores[:known], new, scores[known:])
            self._posterior = posterior = Posterior(self._refitted(scores, len(new)), self._seen)
            self._values = of_values = ValuePosterior(posterior, self._reference(calls))
            misfit, surprise = posterior.misfit(scores), self._surprise
            if tested_covariance is None:
                tested_covariance, surprise = of_values.covariance, _USUAL_SURPRISE * misfit
            own = _WEIGHT_OF_FITTED * self._overfit(calls) * misfit * half_range**2
            tested = _WEIGHT_OF_TESTED * self._overfit(calls) * surprise * half_range**2
            variance = np.outer(np.diag(of_values.covariance), own)
            variance += np.outer(np.diag(tested_covariance), tested)
            variance = np.maximum(variance, 0)
            covariance = of_values.covariance * own[focus] + tested_covariance * tested[focus]
            # Random calls are easier to predict than chosen ones, and make the fit look better than
            # it is. So after them, the variance may fall no faster than 1 / calls.
            self._variance = variance.sum(axis=0)
            wider = np.maximum(self._variance_floor / calls / np.maximum(self._variance, 1e-300), 1)
            values = of_values.rough_values(scores) * half_range
            rough = Estimate(values, variance * wider, covariance * wider[focus])
            if self._top_k:
                self._emphasis = self._top_k.emphasis(rough.values[:, focus], rough.covariance)
            return rough

    def _record_surprise(self, scores: Floats, new: Masks, new_scores: Floats) -> None:
        """A smooth game's last round may have very few calls, so earlier rounds count too."""
        players = self._game.players
        if self._values or self.calls < _PRIOR_SAYS_LITTLE * players:
            earlier = min(self._calls_in_surprise, players) * self._game.is_smooth
            share = len(new) / (earlier + len(new))
            surprise = self._posterior.surprise(scores, new, new_scores)
            self._surprise = share * surprise + (1 - share) * self._surprise
            self._calls_in_surprise = earlier + len(new)

    def _refitted(self, scores: Floats, new_calls: int) -> GaussianProcess:
        process, effort, own = self._posterior.process, self._effort, scores[:, self._focus]
        players = self._game.players
        if self._is_quick and self.calls <= _QUICK_UP_TO * players:
            # The trend alone serves for choosing the second round, and after a slight one.
            keeps_kernel = self.calls < 2 * players or 0 < new_calls < _SLIGHT_ROUND * self.calls
            steps = 0 if keeps_kernel else effort.steps
            effort = replace(effort, calls_fitted=_QUICK_CALLS_FITTED, steps=steps)
        for _ in range(1 if new_calls else _FITS_FROM_THE_PRIOR):
            process = fitted(process, self._seen, own, effort, self._rng, self._game.is_smooth)
        return process

    def _overfit(self, calls: int) -> float:
        """Return the factor by which the process's variance is too small."""
        if self._game.is_smooth:
            return overconfidence(calls) * (_WIDER_IF_QUICK**2 if self._is_quick else 1)
        return (1 + _OVERFITTED_CALLS / calls) * _WIDER_FOR_A_BLACK_BOX**2

    def _reference(self, calls: int) -> Reference:
        """Draw a new one, since calls chosen from a reference seem to tell more of it than they do.

        A quick network saves that arithmetic, and has wider errors instead.
        """
        kept = self._kept_reference
        if not (kept and self._is_quick and kept.serves(calls)):
            least = _QUICK_REFERENCE if self._is_quick else FEWEST_COALITIONS
            self._kept_reference = kept = reference_for(self._game.players, calls, self._rng, least)
        return kept

    def _has_tests(self) -> bool:
        return 2 * len(self._game.history.tests) >= _SHARE_CHECKED * self.calls

    def _new_tests(self, count: int) -> Masks:
        calls, players = self._seen.shape
        sizes = self._rng.integers(1, players, 8 * calls)
        unseen = unseen_among(random_coalitions(sizes, players, self._rng), self._seen)
        self._game.history.tests.update(coalition_keys(new := unseen[: max(count, 0)]))
        return new

    def _misses_badly(self, posterior: Posterior, new: Masks) -> bool:
        if not len(new):
            return False
        raw, calls = self._game(posterior.seen)[:, [self._focus]], len(posterior.seen)
        scores, half_range = scaled(raw)
        new_scores = (self._game(new)[:, [self._focus]] - raw[0]) / half_range + scores[0]
        overfit = self._overfit(calls) if self._game.is_smooth else 1 + _OVERFITTED_CALLS / calls
        with one_thread():
            expected = posterior.misfit(scores) * overfit
            surprise = posterior.surprise(scores, new, new_scores)
        # A false alarm quadruples the calls, and the mean of a few squares has a long tail.
        return bool(surprise[0] > (4 + 30 / len(new)) * expected[0] + ROUNDING)


@lru_cache(maxsize=128)
def _opening(players: int, count: int) -> tuple[Masks, Floats]:
    """Return the first round's coalitions, and the values' covariance after them."""
    rng = np.random.default_rng(0)
    prior = Posterior(GaussianProcess.prior(players), empty_and_full(players))
    return ValuePosterior(prior, reference_for(players, count, rng)).choose(count, rng)
