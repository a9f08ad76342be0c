"""The default estimator: evaluate the coalitions that tell most, refit, repeat."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from chunkwise.attribution.game import (
    CachedGame,
    Estimate,
    Floats,
    Goal,
    Masks,
    Scorer,
    coalition_keys,
    empty_and_full,
    is_tied,
    plain_sum,
    random_coalitions,
)
from chunkwise.attribution.gp.cross_fit import cross_fitted_estimates
from chunkwise.attribution.gp.fitting import (
    MOST_CALLS,
    ROUNDING,
    fitted,
    one_thread,
    scaled,
    solved,
)
from chunkwise.attribution.gp.posterior import Posterior, Surrogate, ValuePosterior
from chunkwise.attribution.gp.process import GaussianProcess
from chunkwise.attribution.gp.reference import reference_for
from chunkwise.attribution.regression import least_budget, paired_estimates, rising_budgets

# The least and the most that the calls made grow by, from one round to the next.
_GROWTH, _GROWTH_IN_FEW_ROUNDS = (1.15, 1.45), (1.5, 2.5)
_CALLS_PER_PLAYER_BEFORE_STOPPING = 4
# A process fitted to its own data is too sure of itself, most of all with few calls.
# The one from the round before can be tested on calls it had not seen, but is out of date.
# These weights mix the two variances; they were set so that 95% intervals cover about 95%.
_WEIGHT_OF_FITTED, _WEIGHT_OF_TESTED = 0.9, 0.1
_OVERFITTED_CALLS = 50
# Before stopping early, so many more calls are drawn at random to test the process.
_SHARE_CHECKED = 0.06
_DOUBT = 3.0  # about how many times too narrow the process's intervals are where a game jumps


def adaptive_estimates(game: CachedGame, goal: Goal) -> Iterator[Estimate]:
    """Trust the process for as long as the game looks smooth, and no longer."""
    for estimate in _while_smooth(game, goal):
        if not estimate.is_doubtful:
            yield estimate
            continue
        variance, covariance = _DOUBT**2 * estimate.variance, _DOUBT**2 * estimate.covariance
        yield replace(estimate, variance=variance, covariance=covariance)
        if goal.budget - game.calls >= least_budget(game.players):
            yield from cross_fitted_estimates(game, goal)
            return


def _while_smooth(game: CachedGame, goal: Goal) -> Iterator[Estimate]:
    """Yield an estimate after each round of calls. The last comes with a surrogate.

    The priors and weights are set on the games in tests/golden and on other reviews and abstracts.
    Smaller rounds would save 3% of the calls for twice the arithmetic.
    """
    budget, tolerance, focus, rng = goal.budget, goal.tolerance, goal.focus, goal.rng
    players, few_rounds = game.players, game.is_cheap
    search = _Search(game, players, focus, rng)
    limit = MOST_CALLS if budget >= MOST_CALLS + least_budget(players) else budget
    earliest_stop = _CALLS_PER_PLAYER_BEFORE_STOPPING * players
    calls = min(limit, earliest_stop if few_rounds else 2 * players + 8)
    least_growth, most_growth = _GROWTH_IN_FEW_ROUNDS if few_rounds else _GROWTH
    is_doubtful = False
    while True:
        rough = search.extend_to(calls)
        is_doubtful = is_doubtful or is_tied(game(game.seen())[:, focus])
        rough, error = replace(rough, is_doubtful=is_doubtful), rough.relative_error(focus)
        if calls == limit or (
            calls >= earliest_stop and 0 < tolerance >= error and not is_doubtful
        ):
            if (calls == budget or tolerance) and (weights := search.additive_fit()) is not None:
                found = replace(rough, values=weights, surrogate=partial(plain_sum, weights))
                yield replace(found, is_doubtful=is_doubtful or search.is_surprised(budget))
                return
            mean = search.surrogate()
            smooth, surrogate = solved(mean, goal)
            # The process's opinion of what its surrogate misses, adding up to the last digit.
            misses = mean.values_of_misses()
            misses += (search.total - (smooth.values + misses).sum(axis=0)) / players
            missed = replace(rough, values=misses)
            estimate = smooth + missed
            error = estimate.relative_error(focus)
            is_done = calls == budget or 0 < tolerance >= error
            is_doubtful = is_doubtful or (is_done and search.is_surprised(budget))
            yield replace(estimate, surrogate=surrogate, is_doubtful=is_doubtful)
            if is_done:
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
        with one_thread():
            new, tested_covariance = self._choose(calls - known)
        self._seen = np.concatenate([self._seen, new])
        scores, half_range = scaled(self._score(self._seen))
        with one_thread():
            surprise = self._posterior.surprise(scores[:known], new, scores[known:])
            if not self._values and calls >= _CALLS_PER_PLAYER_BEFORE_STOPPING * new.shape[1]:
                surprise *= 0  # the bare prior's says little of a fit to so many calls
            process = fitted(self._posterior.process, self._seen, scores[:, focus], self._rng)
            self._posterior = posterior = Posterior(process, self._seen)
            self._values = of_values = ValuePosterior(
                posterior, reference_for(new.shape[1], calls, self._rng)
            )
            overfit = 1 + _OVERFITTED_CALLS / calls
            own = _WEIGHT_OF_FITTED * overfit * posterior.misfit(scores) * half_range**2
            tested = _WEIGHT_OF_TESTED * overfit * surprise * half_range**2
            variance = np.outer(np.diag(of_values.covariance), own)
            variance += np.outer(np.diag(tested_covariance), tested)
            return Estimate(
                of_values.rough_values(scores) * half_range,
                np.maximum(variance, 0),
                of_values.covariance * own[focus] + tested_covariance * tested[focus],
            )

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

    def surrogate(self) -> Surrogate:
        scores, half_range = scaled(self._score(self._seen))
        return self._posterior.surrogate(scores * half_range)

    def _choose(self, count: int) -> tuple[Masks, Floats]:
        if self._values:
            return self._values.choose(count, self._rng)
        # The prior treats players alike, so one opening serves every game of this size.
        masks, covariance = _opening(self._seen.shape[1], count)
        order = self._rng.permutation(masks.shape[1])
        return masks[:, order], covariance[np.ix_(order, order)]


@lru_cache(maxsize=128)
def _opening(players: int, count: int) -> tuple[Masks, Floats]:
    rng = np.random.default_rng(0)
    prior = Posterior(GaussianProcess.prior(players), empty_and_full(players))
    return ValuePosterior(prior, reference_for(players, count, rng)).choose(count, rng)


def _by_precision(first: Estimate, second: Estimate, focus: int) -> Estimate:
    first_variance, second_variance = (part.variance[:, focus].sum() for part in (first, second))
    share = second_variance / (first_variance + second_variance) if second_variance else 0.0
    return first * share + second * (1 - share)
