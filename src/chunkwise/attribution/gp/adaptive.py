"""The adaptive estimator: call the most informative coalitions, refit the process, and repeat.

The result is the Shapley values of the posterior mean, and its errors come from the posterior
covariance. Before stopping, the fit is tested on calls that the process did not choose. If the game
turns out to jump, those errors cannot be trusted, and random sampling takes over.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution.exception_search import (
    allowing_for_exceptions,
    finds_exception,
    least_miss_that_matters,
    probes,
)
from chunkwise.attribution.game import (
    CachedGame,
    Estimate,
    Goal,
    Scorer,
    coalition_keys,
    empty_and_full,
    is_tied,
    plain_sum,
    random_coalitions,
    unseen_among,
)
from chunkwise.attribution.gp.control_variate import cross_fitted_estimates
from chunkwise.attribution.gp.effort import LIGHT, Effort, effort_for, one_thread
from chunkwise.attribution.gp.posterior import Posterior, ValuePosterior, reference_for
from chunkwise.attribution.gp.process import MOST_CALLS, ROUNDING, GaussianProcess, fitted, scaled
from chunkwise.attribution.regression import least_budget, paired_estimates, rising_budgets

_GROWTH_WHILE_SETTLING = 1.2
# A call that the fit misses by this many times the median miss is an exception, which the process
# would take for noise. Neural networks seldom produce one.
_TIMES_THE_MEDIAN = 12
_WIDER_IF_JUMPING = 3.0  # about how much too narrow the process's intervals are if a game jumps
_SHARE_OF_A_JUMP = 1 / 20  # that a rule on four or five players gives to each of them

_CALLS_PER_PLAYER_BEFORE_STOPPING = 4
# A process is overconfident about the data that it was fitted to, most of all with few calls. The
# previous round's process can be tested on calls that it had not seen, but is out of date. These
# weights mix the two variances, and were tuned so that 95% intervals cover about 95%.
_WEIGHT_OF_FITTED, _WEIGHT_OF_TESTED = 0.9, 0.1
_OVERFITTED_CALLS = 50
# The kernel was tuned on neural networks. A black box may have steps that are too small to stand
# out, which the process smooths over.
_WIDER_FOR_A_BLACK_BOX = 1.25
# Before stopping early, this share of further calls is drawn at random to test the process.
_SHARE_CHECKED = 0.06
_FOLDS = 3
_FITS_FROM_THE_PRIOR, _UNTESTED = 2, 0.25


def adaptive_estimates(game: CachedGame, goal: Goal) -> Iterator[Estimate]:
    """Yield the process's estimates while the game looks smooth, and sampled ones after that."""
    if game.history.pairs:  # an earlier estimate found that it jumps
        yield from cross_fitted_estimates(game, goal)
        return
    for estimate in _while_smooth(game, goal):
        if not estimate.is_unreliable:
            yield estimate
            continue
        yield _widened(estimate, game, goal.focus)
        if goal.budget_for(game) - game.calls >= least_budget(game.players):
            yield from cross_fitted_estimates(game, goal)
            return


def _while_smooth(game: CachedGame, goal: Goal) -> Iterator[Estimate]:
    """Yield an estimate after each round of calls. The last has a surrogate.

    A *rough* estimate sums the posterior over the reference coalitions only. It is cheap, and its
    variance is right, so it decides when to stop. Only then is the surrogate solved accurately.

    The priors and weights were tuned on the games in tests/golden and on other reviews and
    abstracts. Smaller rounds would save 3% of the calls for twice the arithmetic.
    """
    tolerance, focus, rng = goal.tolerance, goal.focus, goal.rng
    budget = max(goal.budget, game.calls) if game.is_resumed else goal.budget
    players, effort = game.players, effort_for(game.seconds, game.players)
    search = _Search(game, goal, effort)
    limit = MOST_CALLS if budget >= MOST_CALLS + least_budget(players) else budget
    earliest_stop = _CALLS_PER_PLAYER_BEFORE_STOPPING * players
    # However cheap the calls, stop no sooner than a second round: it tests the first one's fit.
    calls = 2 * players + 8
    least_growth, most_growth = effort.growth
    if goal.top_k:  # any round may be the last, so they start sooner and stay small
        calls, least_growth, most_growth = 3 * players // 2 + 6, 1.15, _GROWTH_WHILE_SETTLING
    if game.is_resumed:
        calls, limit = max(calls, game.calls), max(limit, game.calls)
    calls, is_unreliable = min(calls, limit), False
    rough = search.extend_to(calls)
    while True:
        is_unreliable = is_unreliable or is_tied(game(game.seen())[:, focus])
        rough = replace(allowing_for_exceptions(rough, game, focus), is_unreliable=is_unreliable)
        error, may_stop = rough.relative_error(focus), calls >= earliest_stop and tolerance > 0
        is_accurate = may_stop and error <= tolerance
        is_enough = not is_unreliable and (is_accurate or goal.is_settled_by(rough))
        if is_enough and len(probing := probes(game, limit - calls, rng)):
            yield rough
            rough, calls = search.extend_with(probing), calls + len(probing)
            continue
        if is_enough or calls == limit:
            weights = search.additive_fit() if calls == budget or tolerance else None
            if weights is not None:
                estimate = replace(rough, values=weights, surrogate=partial(plain_sum, weights))
                is_done, is_settled = True, False
            else:
                smooth, surrogate, misses = search.solved(rough.error(focus))
                missed = replace(rough, values=misses)
                estimate = replace(smooth + missed, surrogate=surrogate)
                error = estimate.relative_error(focus)
                is_done = calls == budget or (may_stop and error <= tolerance)
                is_settled = not (is_done or is_unreliable) and goal.is_settled_by(estimate)
            if (is_done or is_settled) and not is_unreliable:
                is_unreliable = _fails_a_test(search, game, goal, estimate, weights is not None)
            yield replace(
                estimate, is_unreliable=is_unreliable, is_settled=is_settled and not is_unreliable
            )
            if is_done or is_settled:
                return
            if calls == limit:
                break
        else:
            yield rough
        # The error falls about as 1 / calls.
        growth = max(1.05 * error / tolerance, earliest_stop / calls) if tolerance else np.inf
        wanted = int(np.ceil(calls * np.clip(growth, least_growth, most_growth)))
        would_pass_a_stop = tolerance > 0 and calls < earliest_stop < wanted
        calls = earliest_stop if would_pass_a_stop else wanted
        if calls * least_growth > limit:
            calls = limit
        rough = search.extend_to(calls)

    # The process can hold no more calls. Spend the rest on a regression of what it misses.
    budgets = rising_budgets(players, budget - calls, tolerance)
    for sampled in paired_estimates(
        lambda masks: game(masks) - surrogate(masks), players, budgets, focus, rng
    ):
        estimate = smooth + _precision_weighted(missed, sampled, focus)
        yield replace(estimate, surrogate=surrogate)
        if tolerance and estimate.relative_error(focus) <= tolerance:
            return


class _Search:
    """The state of the search: the coalitions seen so far, and the process fitted to them."""

    def __init__(self, game: CachedGame, goal: Goal, effort: Effort) -> None:
        self._game, self._focus, self._rng, players = game, goal.focus, goal.rng, game.players
        self._top_k, self._effort = goal.top_k, effort
        self._emphasis: Floats | None = None
        self._seen = game.seen_from_ends() if game.is_resumed else empty_and_full(players)
        base, full = game.ends()
        self._total = full - base
        self._posterior = Posterior(GaussianProcess.prior(players), self._seen)
        self._values: ValuePosterior | None = None
        self._variance = np.zeros(len(base))  # of the values in all, for each output
        self._variance_floor = self._variance  # variance × calls, just before the latest probes

    def extend_to(self, calls: int) -> Estimate:
        """Choose and make a round of calls, up to ``calls`` in all. Return a rough estimate."""
        if calls == len(self._seen):
            return self._extend(self._seen[:0], None)
        with one_thread():
            new, tested_covariance = self._choose(calls - len(self._seen))
        return self._extend(new, tested_covariance)

    def extend_with(self, new: Masks) -> Estimate:
        """Make a round of calls that the process did not choose."""
        self._variance_floor = len(self._seen) * self._variance
        with one_thread():
            seen = np.concatenate([self._seen, new])
            reference = reference_for(new.shape[1], len(seen), self._rng)
            after = ValuePosterior(Posterior(self._posterior.process, seen), reference)
            return self._extend(new, after.covariance)

    def _extend(self, new: Masks, tested_covariance: Floats | None) -> Estimate:
        """Make some calls, refit, and return a rough estimate.

        ``tested_covariance`` is the values' covariance after these calls, under the previous fit.
        """
        known, focus = len(self._seen), self._focus
        self._seen, calls = np.concatenate([self._seen, new]), known + len(new)
        scores, half_range = scaled(self._game(self._seen), self._focus)
        with one_thread():
            # How the bare prior did says little about a fit to many calls.
            is_tested = self._values or calls < _CALLS_PER_PLAYER_BEFORE_STOPPING * new.shape[1]
            surprise = np.zeros(scores.shape[1])
            if is_tested and len(new):
                surprise = self._posterior.surprise(scores[:known], new, scores[known:])
            process = self._posterior.process
            for _ in range(1 if len(new) else _FITS_FROM_THE_PRIOR):
                process = fitted(process, self._seen, scores[:, focus], self._effort, self._rng)
            self._posterior = posterior = Posterior(process, self._seen)
            self._values = of_values = ValuePosterior(
                posterior, reference_for(new.shape[1], calls, self._rng)
            )
            overfit = 1 + _OVERFITTED_CALLS / calls
            if not self._game.is_smooth:
                overfit *= _WIDER_FOR_A_BLACK_BOX**2
            own = _WEIGHT_OF_FITTED * overfit * posterior.misfit(scores) * half_range**2
            tested = _WEIGHT_OF_TESTED * overfit * surprise * half_range**2
            if tested_covariance is None:  # no new calls, so the fit stands for the test as well
                tested_covariance, tested = of_values.covariance, _UNTESTED * own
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

    def is_surprised(self, budget: int) -> bool:
        """Say whether the process predicts a few random coalitions far worse than it should."""
        (calls, players), tests = self._seen.shape, self._game.history.tests
        if 2 * len(tests) >= _SHARE_CHECKED * calls:  # an earlier estimate's will do
            is_test = np.array([key in tests for key in coalition_keys(self._seen)])
            with one_thread():
                rest = Posterior(self._posterior.process, self._seen[~is_test])
            return self._misses_badly(rest, self._seen[is_test])
        sizes = self._rng.integers(1, players, 8 * calls)
        unseen = unseen_among(random_coalitions(sizes, players, self._rng), self._seen)
        new = unseen[: min(round(_SHARE_CHECKED * calls), max(budget - calls, 0))]
        tests.update(coalition_keys(new))
        return self._misses_badly(self._posterior, new)

    def _misses_badly(self, posterior: Posterior, new: Masks) -> bool:
        if not len(new):
            return False
        raw, calls = self._game(posterior.seen)[:, [self._focus]], len(posterior.seen)
        scores, half_range = scaled(raw)
        new_scores = (self._game(new)[:, [self._focus]] - raw[0]) / half_range + scores[0]
        with one_thread():
            expected = posterior.misfit(scores) * (1 + _OVERFITTED_CALLS / calls)
            surprise = posterior.surprise(scores, new, new_scores)
        # A false alarm quadruples the calls, and the mean of a few squares has a long tail.
        return bool(surprise[0] > (4 + 30 / len(new)) * expected[0] + ROUNDING)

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

    def _choose(self, count: int) -> tuple[Masks, Floats]:
        values, costs = self._values, self._game.costs
        if values is None and (len(self._seen) > 2 or costs(self._seen) is not None):
            reference = reference_for(self._seen.shape[1], count, self._rng)
            values = ValuePosterior(self._posterior, reference)
        if values:
            return values.choose(count, self._rng, costs, self._emphasis)
        # The prior treats players alike, so one opening serves every game of this size.
        masks, covariance = _opening(self._seen.shape[1], count)
        order = self._rng.permutation(masks.shape[1])
        return masks[:, order], covariance[np.ix_(order, order)]


def _widened(estimate: Estimate, game: CachedGame, focus: int) -> Estimate:
    """Widen the errors by a rule of thumb, in case the budget has no room to do better."""
    variance = _WIDER_IF_JUMPING**2 * estimate.variance
    covariance = _WIDER_IF_JUMPING**2 * estimate.covariance
    if not game.is_smooth:  # the fit may have left out an exception, and so claim next to no error
        seen = game.seen()
        misses = abs(game(seen) - game.ends()[0] - seen @ estimate.values).max(axis=0)
        added = (_SHARE_OF_A_JUMP * misses) ** 2
        variance, covariance = variance + added, covariance + added[focus] * np.eye(game.players)
    return replace(estimate, variance=variance, covariance=covariance)


def _fails_a_test(
    search: _Search, game: CachedGame, goal: Goal, estimate: Estimate, is_additive: bool
) -> bool:
    """Test the fit before stopping. A black box is tested harder, since it may have rules."""
    if search.is_surprised(goal.budget):
        return True
    if game.is_smooth:
        return False
    if is_additive:
        return finds_exception(game, goal, estimate, largest_miss=0)
    seen, misses, deviations = search.held_out_misses()
    # In any model, a few of the smallest and largest coalitions behave unlike the rest.
    is_middling = abs(seen.mean(axis=1) - 0.5) < 0.25
    stands_out = is_middling & (deviations > _TIMES_THE_MEDIAN * np.median(deviations))
    if (stands_out & (misses > least_miss_that_matters(estimate, goal))).any():
        return True
    return finds_exception(game, goal, estimate, float(misses.max()))


def _precision_weighted(first: Estimate, second: Estimate, focus: int) -> Estimate:
    """Average two independent estimates, each weighted by the inverse of its variance."""
    first_variance, second_variance = (part.variance[:, focus].sum() for part in (first, second))
    share = second_variance / (first_variance + second_variance) if second_variance else 0.0
    return first * share + second * (1 - share)


@lru_cache(maxsize=128)
def _opening(players: int, count: int) -> tuple[Masks, Floats]:
    """Return the first round's coalitions, and the values' covariance after them."""
    rng = np.random.default_rng(0)
    prior = Posterior(GaussianProcess.prior(players), empty_and_full(players))
    return ValuePosterior(prior, reference_for(players, count, rng)).choose(count, rng)
