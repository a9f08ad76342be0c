"""The default estimator: evaluate the coalitions that tell most, refit, repeat."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache, lru_cache, partial

import numpy as np
from threadpoolctl import ThreadpoolController

from chunkwise.attribution.exact import all_coalitions, enumerate_values, looked_up
from chunkwise.attribution.game import Estimate, Floats, Game, Goal, Masks, Scorer, empty_and_full
from chunkwise.attribution.gp.posterior import Posterior, Surrogate, ValuePosterior
from chunkwise.attribution.gp.process import GaussianProcess
from chunkwise.attribution.gp.reference import reference_for
from chunkwise.attribution.regression import least_budget, paired_estimates, rising_budgets

# The arithmetic is cubic in the number of calls. Past this many, regression takes over.
_MOST_CALLS = 2048
_MOST_CALLS_FITTED = 400

# The least and the most that the calls made grow by, from one round to the next.
_GROWTH, _GROWTH_IN_FEW_ROUNDS = (1.15, 1.45), (1.5, 2.5)
_CALLS_PER_PLAYER_BEFORE_STOPPING = 4
_SURROGATE_COALITIONS = 2**16
_ROUNDING = 1e-5  # of float32 scores, relative to their range
# A process fitted to its own data is too sure of itself, most of all with few calls.
# The one from the round before can be tested on calls it had not seen, but is out of date.
# These weights mix the two variances; they were set so that 95% intervals cover about 95%.
_WEIGHT_OF_FITTED, _WEIGHT_OF_TESTED = 0.9, 0.1
_OVERFITTED_CALLS = 50


def adaptive_estimates(game: Game, goal: Goal) -> Iterator[Estimate]:
    """Yield an estimate after each round of calls. The last comes with a surrogate.

    The priors and weights are set on the games in tests/golden and on other reviews and abstracts.
    Smaller rounds would save 3% of the calls for twice the arithmetic.
    """
    budget, tolerance, focus, rng = goal.budget, goal.tolerance, goal.focus, goal.rng
    players, few_rounds = game.players, game.is_cheap
    search = _Search(game, players, focus, rng)
    limit = _MOST_CALLS if budget >= _MOST_CALLS + least_budget(players) else budget
    earliest_stop = _CALLS_PER_PLAYER_BEFORE_STOPPING * players
    calls = min(limit, earliest_stop if few_rounds else 2 * players + 8)
    least_growth, most_growth = _GROWTH_IN_FEW_ROUNDS if few_rounds else _GROWTH
    while True:
        rough = search.extend_to(calls)
        error = rough.relative_error(focus)
        if calls == limit or (calls >= earliest_stop and 0 < tolerance >= error):
            if (calls == budget or tolerance) and (weights := search.additive_fit()) is not None:
                yield replace(rough, values=weights, surrogate=partial(_plain_sum, weights))
                return
            fitted = search.surrogate()
            smooth, surrogate = _solved(fitted, players, focus, rng)
            # The process's opinion of what its surrogate misses, adding up to the last digit.
            misses = fitted.values_of_misses()
            misses += (search.total - (smooth.values + misses).sum(axis=0)) / players
            missed = replace(rough, values=misses)
            estimate = smooth + missed
            error = estimate.relative_error(focus)
            yield replace(estimate, surrogate=surrogate)
            if calls == budget or 0 < tolerance >= error:
                return
            if calls == limit:
                break
        else:
            yield rough
        # The error falls about as 1 / calls.
        growth = max(1.05 * error / tolerance, earliest_stop / calls) if tolerance else np.inf
        wanted = int(np.ceil(calls * np.clip(growth, least_growth, most_growth)))
        calls = earliest_stop if tolerance and calls < earliest_stop < wanted else wanted
        if calls * least_growth > limit:
            calls = limit

    # The rest of the budget buys a second opinion of what the surrogate misses.
    budgets = rising_budgets(players, budget - calls, tolerance)
    for sampled in paired_estimates(
        lambda masks: game(masks) - surrogate(masks), players, budgets, focus, rng
    ):
        estimate = smooth + _by_precision(missed, sampled, focus)
        yield replace(estimate, surrogate=surrogate)
        if 0 < tolerance >= estimate.relative_error(focus):
            return


class _Search:
    """A search holds the coalitions seen so far and the process fitted to them."""

    def __init__(self, score: Scorer, players: int, focus: int, rng: np.random.Generator) -> None:
        self._score, self._focus, self._rng = score, focus, rng
        self._seen = empty_and_full(players)
        base, full = score(self._seen)
        self.total = full - base
        self._posterior = Posterior(GaussianProcess.prior(players), self._seen)
        self._values: ValuePosterior | None = None

    def extend_to(self, calls: int) -> Estimate:
        """Make one round of calls. The values returned are rough; their variance is not."""
        known, focus = len(self._seen), self._focus
        with _one_thread():
            new, tested_covariance = self._choose(calls - known)
        self._seen = np.concatenate([self._seen, new])
        scores, half_range = self._scaled_scores()
        with _one_thread():
            surprise = self._posterior.surprise(scores[:known], new, scores[known:])
            if not self._values and calls >= _CALLS_PER_PLAYER_BEFORE_STOPPING * new.shape[1]:
                surprise *= 0  # the bare prior's says little of a fit to so many calls
            rows = self._rng.permutation(len(scores))[:_MOST_CALLS_FITTED]
            process = self._posterior.process.refit(self._seen[rows], scores[rows, focus])
            self._posterior = posterior = Posterior(process, self._seen)
            self._values = of_values = ValuePosterior(
                posterior, reference_for(new.shape[1], calls, self._rng)
            )
            overfit = 1 + _OVERFITTED_CALLS / calls
            fitted = _WEIGHT_OF_FITTED * overfit * posterior.misfit(scores) * half_range**2
            tested = _WEIGHT_OF_TESTED * overfit * surprise * half_range**2
            variance = np.outer(np.diag(of_values.covariance), fitted)
            variance += np.outer(np.diag(tested_covariance), tested)
            return Estimate(
                of_values.rough_values(scores) * half_range,
                np.maximum(variance, 0),
                of_values.covariance * fitted[focus] + tested_covariance * tested[focus],
            )

    def additive_fit(self) -> Floats | None:
        """Return each player's weight, if every score seen is a plain sum: a linear model's are."""
        scores, half_range = self._scaled_scores()
        calls, players = self._seen.shape
        if calls < 2 * players + 8:
            return None
        gains = scores - scores[0]
        with _one_thread():
            weights, _, rank, _ = np.linalg.lstsq(self._seen.astype(np.float64), gains)
        if rank < players or abs(self._seen @ weights - gains).max() > _ROUNDING:
            return None
        result: Floats = (weights + (gains[1] - weights.sum(axis=0)) / players) * half_range
        return result

    def surrogate(self) -> Surrogate:
        scores, half_range = self._scaled_scores()
        return self._posterior.surrogate(scores * half_range)

    def _choose(self, count: int) -> tuple[Masks, Floats]:
        if self._values:
            return self._values.choose(count, self._rng)
        # The prior treats players alike, so one opening serves every game of this size.
        masks, covariance = _opening(self._seen.shape[1], count)
        order = self._rng.permutation(masks.shape[1])
        return masks[:, order], covariance[np.ix_(order, order)]

    def _scaled_scores(self) -> tuple[Floats, Floats]:
        """Return each output's scores on [-1, 1], as priors assume, and its half range."""
        scores = self._score(self._seen)
        low, high = scores.min(axis=0), scores.max(axis=0)
        half_range = np.where(high > low, (high - low) / 2, 1.0)
        return (scores - (low + high) / 2) / half_range, half_range


@lru_cache(maxsize=128)
def _opening(players: int, count: int) -> tuple[Masks, Floats]:
    rng = np.random.default_rng(0)
    prior = Posterior(GaussianProcess.prior(players), empty_and_full(players))
    return ValuePosterior(prior, reference_for(players, count, rng)).choose(count, rng)


def _solved(
    surrogate: Surrogate, players: int, focus: int, rng: np.random.Generator
) -> tuple[Estimate, Scorer]:
    """Return the surrogate's values, and the quickest way to ask it again."""
    with _one_thread():
        if 2**players <= _SURROGATE_COALITIONS:
            table = partial(looked_up, surrogate(all_coalitions(players)))
            return enumerate_values(table, players), table
        budgets = [_SURROGATE_COALITIONS]
        return next(paired_estimates(surrogate, players, budgets, focus, rng)), surrogate


def _plain_sum(weights: Floats, masks: Masks) -> Floats:
    return masks @ weights


def _by_precision(first: Estimate, second: Estimate, focus: int) -> Estimate:
    first_variance, second_variance = (part.variance[:, focus].sum() for part in (first, second))
    share = second_variance / (first_variance + second_variance) if second_variance else 0.0
    return first * share + second * (1 - share)


def _one_thread() -> AbstractContextManager[object]:
    """These matrices are small: BLAS threads would only fight the model's for the cores."""
    limit: AbstractContextManager[object] = _thread_pools().limit(limits=1, user_api="blas")
    return limit


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
