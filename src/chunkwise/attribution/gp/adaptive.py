"""The adaptive estimator: call the most informative coalitions, refit the process, and repeat.

The result is the Shapley values of the posterior mean, and its errors come from the posterior
covariance. Before stopping, the fit is tested on calls that the process did not choose. If the game
turns out to jump, those errors cannot be trusted, and random sampling takes over.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import ceil

import numpy as np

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
    is_tied,
    plain_sum,
)
from chunkwise.attribution.gp.control_variate import cross_fitted_estimates
from chunkwise.attribution.gp.effort import LIGHT, effort_for
from chunkwise.attribution.gp.process import MOST_CALLS
from chunkwise.attribution.gp.search import Search
from chunkwise.attribution.regression import least_budget, paired_estimates, rising_budgets

_GROWTH_WHILE_SETTLING = 1.2
# A call that the fit misses by this many times the median miss is an exception, which the process
# would take for noise. Neural networks seldom produce one.
_TIMES_THE_MEDIAN = 12
_WIDER_IF_JUMPING = 3.0  # about how much too narrow the process's intervals are if a game jumps
_SHARE_OF_A_JUMP = 1 / 20  # that a rule on four or five players gives to each of them

_CALLS_PER_PLAYER_BEFORE_STOPPING = 4
# A smooth game's rounds aim at this share of the tolerance, since falling short costs another.
_AIM, _AIM_IF_QUICK = 0.98, 0.97
_LEAST_GROWTH_IF_SMOOTH = 1.04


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
    abstracts. A smooth game's last round makes only as many calls as the posterior says it needs.
    """
    tolerance, focus, rng = goal.tolerance, goal.focus, goal.rng
    budget = max(goal.budget, game.calls) if game.is_resumed else goal.budget
    players, effort = game.players, effort_for(game.seconds, game.players)
    search = Search(game, goal, effort)
    limit = MOST_CALLS if budget >= MOST_CALLS + least_budget(players) else budget
    earliest_stop = _CALLS_PER_PLAYER_BEFORE_STOPPING * players
    # However cheap the calls, stop no sooner than a second round: it tests the first one's fit.
    calls = 2 * players + 8
    least_growth, most_growth = effort.growth
    is_planned = game.is_smooth and tolerance > 0 and not goal.top_k
    if game.is_smooth:  # it has no exceptions to meet, and its errors hold from few calls on
        calls, earliest_stop = 3 * players // 2 + 4, 2 * players + 6
    if goal.top_k:  # any round may be the last, so they start sooner and stay small
        calls, least_growth, most_growth = 3 * players // 2 + 6, 1.15, _GROWTH_WHILE_SETTLING
    if game.is_resumed:
        calls, limit = max(calls, game.calls), max(limit, game.calls)
    calls, is_unreliable = min(calls, limit), False
    rough = search.extend_to(calls)
    while True:
        is_unreliable |= not game.is_rounded and is_tied(game(game.seen())[:, focus])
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
        if is_planned:
            aim = tolerance * (_AIM_IF_QUICK if effort is LIGHT else _AIM)
            least = max(earliest_stop, ceil(calls * _LEAST_GROWTH_IF_SMOOTH))
            most = min(max(ceil(calls * most_growth), least), limit)
            may_be_last = error / tolerance < most_growth**2
            rough = search.extend_by((aim / (error or aim)) ** 2, least, most, may_be_last)
            calls = search.calls
            continue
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


def _precision_weighted(first: Estimate, second: Estimate, focus: int) -> Estimate:
    """Average two independent estimates, each weighted by the inverse of its variance."""
    first_variance, second_variance = (part.variance[:, focus].sum() for part in (first, second))
    share = second_variance / (first_variance + second_variance) if second_variance else 0.0
    return first * share + second * (1 - share)
