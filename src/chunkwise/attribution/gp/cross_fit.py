"""For a game that jumps: coalitions drawn at random, whose errors hold by design.

The process no longer chooses calls or gives error bars. It only lowers the variance: the values
are its own, plus a regression on what it misses of each pair when fitted without that pair.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from chunkwise.attribution.game import (
    CachedGame,
    Estimate,
    Goal,
    Masks,
    Scorer,
    coalition_keys,
    empty_and_full,
    plain_sum,
)
from chunkwise.attribution.gp.effort import effort_for
from chunkwise.attribution.gp.fitting import (
    MOST_CALLS,
    ROUNDING,
    fitted_of_steps,
    one_thread,
    scaled,
)
from chunkwise.attribution.gp.posterior import Posterior
from chunkwise.attribution.gp.process import GaussianProcess
from chunkwise.attribution.regression import PairSampler, Sample, regress_pairs, unseen_jump

# Each pair's miss depends on all the others, which a regression's own errors leave out. This
# was set so that 95% intervals cover about 95%.
_DEPENDENCE = 1.5
_CALLS_PER_PLAYER_BEFORE_STOPPING = 16


def cross_fitted_estimates(game: CachedGame, goal: Goal) -> Iterator[Estimate]:
    """Rare jumps hide from few calls, so the first estimate takes the whole usual budget."""
    sampler, pairs = PairSampler(game.players, goal.rng), 0
    surrogate: Scorer | None = None
    calls = _CALLS_PER_PLAYER_BEFORE_STOPPING * game.players if goal.tolerance else goal.budget
    while True:
        calls = min(max(calls, game.calls + 2 * game.players + 6), goal.budget)
        # Coalitions that were seen before cost nothing, and so leave room for more.
        while (room := (calls - game.calls) // 2) and pairs < 2 ** (game.players - 1) - 1:
            sample = sampler.grow_to(pairs := pairs + room)
            game(np.concatenate([sample.masks, ~sample.masks]))
        masks = np.concatenate([empty_and_full(game.players), sample.masks, ~sample.masks])
        scores = game(masks)
        estimate = regress_pairs(sample, scores, goal.focus, unseen_jump(scores))
        misses = scores - scores[0] - masks @ estimate.values
        if abs(misses).max() <= ROUNDING * np.ptp(scores, axis=0).max():
            surrogate = partial(plain_sum, estimate.values)
        elif surrogate is None or game.calls <= MOST_CALLS:
            better, surrogate = _with_process(
                game, sample, masks, goal, estimate.error(goal.focus) / 2
            )
            if better and better.error(goal.focus) < estimate.error(goal.focus):
                estimate = better
        yield replace(estimate, surrogate=surrogate)
        if calls == goal.budget or estimate.relative_error(goal.focus) <= goal.tolerance:
            return
        calls = calls * 3 // 2


def _with_process(
    game: CachedGame, sample: Sample, masks: Masks, goal: Goal, error: float
) -> tuple[Estimate | None, Scorer]:
    """Return the cross-fitted estimate, if the process can hold the sample, and a surrogate.

    ``error`` is about what the estimate's will be, which says how well to solve the surrogate.
    """
    drawn, chosen = set(coalition_keys(masks)), game.seen()
    chosen = chosen[[key not in drawn for key in coalition_keys(chosen)]]
    seen = np.concatenate([masks, chosen])[:MOST_CALLS]
    scores, half_range = scaled(game(seen))
    with one_thread():
        prior, effort = GaussianProcess.prior(game.players), effort_for(game.seconds, game.players)
        rows = fitted_of_steps(len(seen), goal.rng)
        process = prior.refit(seen[rows], scores[rows, goal.focus], effort)
        posterior = Posterior(process, seen)
        smooth, surrogate = posterior.surrogate(scores * half_range).solved(
            goal.focus, error, goal.rng
        )
    if len(masks) > len(seen):
        return None, surrogate
    first, misses = 2 + np.arange(len(sample.masks)), np.zeros((len(masks), scores.shape[1]))
    with one_thread():
        misses[2:] = posterior.misses_of_pairs(scores, first, first + len(first)) * half_range
    base, full = game.ends()
    misses[1] = full - base - smooth.values.sum(axis=0)
    jump = np.maximum(unseen_jump(game(masks)), abs(smooth.values).max(axis=0))
    missed = regress_pairs(sample, misses, goal.focus, jump, _DEPENDENCE)
    return smooth + missed, surrogate
