"""The default estimator: evaluate the coalitions that tell most, refit, repeat."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from chunkwise.attribution.exceptions import (
    allowing_for_exceptions,
    finds_exception,
    least_miss_that_matters,
    probes,
)
from chunkwise.attribution.game import (
    CachedGame,
    Estimate,
    Goal,
    is_tied,
    plain_sum,
)
from chunkwise.attribution.gp.cross_fit import cross_fitted_estimates
from chunkwise.attribution.gp.effort import effort_for
from chunkwise.attribution.gp.fitting import (
    MOST_CALLS,
)
from chunkwise.attribution.gp.search import CALLS_PER_PLAYER_BEFORE_STOPPING, Search
from chunkwise.attribution.regression import least_budget, paired_estimates, rising_budgets

_GROWTH_WHILE_SETTLING = 1.2
# A call that is missed by so many times the median miss is an exception, which the process would
# take for noise. The games of networks seldom reach it.
_TIMES_THE_MEDIAN = 12
_DOUBT = 3.0  # about how many times too narrow the process's intervals are where a game jumps
_SHARE_OF_A_JUMP = 1 / 20  # that a rule on four or five players gives to each of them


def adaptive_estimates(game: CachedGame, goal: Goal) -> Iterator[Estimate]:
    """Trust the process for as long as the game looks smooth, and no longer."""
    for estimate in _while_smooth(game, goal):
        if not estimate.is_doubtful:
            yield estimate
            continue
        yield _widened(estimate, game, goal.focus)
        if goal.budget_for(game) - game.calls >= least_budget(game.players):
            yield from cross_fitted_estimates(game, goal)
            return


def _widened(estimate: Estimate, game: CachedGame, focus: int) -> Estimate:
    """Widen the errors by a rule of thumb, in case the budget has no room to do better."""
    variance, covariance = _DOUBT**2 * estimate.variance, _DOUBT**2 * estimate.covariance
    if not game.is_smooth:  # the fit may have left out an exception, and so claim next to no error
        seen = game.seen()
        misses = abs(game(seen) - game.ends()[0] - seen @ estimate.values).max(axis=0)
        added = (_SHARE_OF_A_JUMP * misses) ** 2
        variance, covariance = variance + added, covariance + added[focus] * np.eye(game.players)
    return replace(estimate, variance=variance, covariance=covariance)


def _while_smooth(game: CachedGame, goal: Goal) -> Iterator[Estimate]:
    """Yield an estimate after each round of calls. The last comes with a surrogate.

    The priors and weights are set on the games in tests/golden and on other reviews and abstracts.
    Smaller rounds would save 3% of the calls for twice the arithmetic.
    """
    budget, tolerance, focus, rng = goal.budget, goal.tolerance, goal.focus, goal.rng
    players, effort = game.players, effort_for(game.seconds, game.players)
    search = Search(game, goal, effort)
    limit = MOST_CALLS if budget >= MOST_CALLS + least_budget(players) else budget
    earliest_stop = CALLS_PER_PLAYER_BEFORE_STOPPING * players
    # However cheap the calls, stop no sooner than a second round: it tests the first one's fit.
    calls = 2 * players + 8
    least_growth, most_growth = effort.growth
    if goal.leaders:  # any round may be the last, so they start sooner and stay small
        calls, least_growth, most_growth = 3 * players // 2 + 6, 1.15, _GROWTH_WHILE_SETTLING
    calls, is_doubtful = min(calls, limit), False
    rough = search.extend_to(calls)
    while True:
        is_doubtful = is_doubtful or is_tied(game(game.seen())[:, focus])
        rough = replace(allowing_for_exceptions(rough, game, focus), is_doubtful=is_doubtful)
        error, may_stop = rough.relative_error(focus), calls >= earliest_stop and tolerance > 0
        is_enough = not is_doubtful and (
            (may_stop and error <= tolerance) or goal.is_settled_by(rough)
        )
        if is_enough and len(unmet := probes(game, limit - calls, rng)):
            yield rough
            rough, calls = search.extend_with(unmet), calls + len(unmet)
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
                is_settled = not (is_done or is_doubtful) and goal.is_settled_by(estimate)
            if (is_done or is_settled) and not is_doubtful:
                is_doubtful = _fails_a_test(search, game, goal, estimate, weights is not None)
            yield replace(
                estimate, is_doubtful=is_doubtful, is_settled=is_settled and not is_doubtful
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
        calls = earliest_stop if tolerance and calls < earliest_stop < wanted else wanted
        if calls * least_growth > limit:
            calls = limit
        rough = search.extend_to(calls)

    # The rest of the budget buys a second opinion of what the surrogate misses.
    budgets = rising_budgets(players, budget - calls, tolerance)
    for sampled in paired_estimates(
        lambda masks: game(masks) - surrogate(masks), players, budgets, focus, rng
    ):
        estimate = smooth + _by_precision(missed, sampled, focus)
        yield replace(estimate, surrogate=surrogate)
        if tolerance and estimate.relative_error(focus) <= tolerance:
            return


def _fails_a_test(
    search: Search, game: CachedGame, goal: Goal, estimate: Estimate, is_additive: bool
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


def _by_precision(first: Estimate, second: Estimate, focus: int) -> Estimate:
    first_variance, second_variance = (part.variance[:, focus].sum() for part in (first, second))
    share = second_variance / (first_variance + second_variance) if second_variance else 0.0
    return first * share + second * (1 - share)
