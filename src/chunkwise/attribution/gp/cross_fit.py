"""For a game that jumps: coalitions drawn at random, whose errors hold by design.

The process no longer chooses calls or gives error bars. It only lowers the variance: the values
are its own, plus a regression on what it misses of each pair when fitted without that pair.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution.exceptions import finds_exception, probes
from chunkwise.attribution.game import (
    CachedGame,
    Estimate,
    Goal,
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
# The process's errors can be too small by chance, and taking the lesser of two would pick those
# cases. Unless its error is under this share of the plain regression's, that one's errors stand.
_CLEARLY_BETTER = 0.4
# The two estimates are then averaged, if the process is about as good. It can be far worse.
_NO_WORSE = 1.3
_CALLS_PER_PLAYER_BEFORE_STOPPING = 16
_SHARE_FOR_PROBES = 0.3  # the most, of a round's calls
# Probes take calls from the sample, whose errors already allow for a jump that no call has met.
_UNMET_AFTER_PROBING = 0.02


def cross_fitted_estimates(game: CachedGame, goal: Goal) -> Iterator[Estimate]:
    """Rare jumps hide from few calls, so the first estimate takes the whole usual budget."""
    players, focus, draws = game.players, goal.focus, _Draws(game, goal)
    calls = _CALLS_PER_PLAYER_BEFORE_STOPPING * players if goal.tolerance else goal.budget
    found: _Fit | None = None
    while True:
        calls = min(max(calls, game.calls + 2 * players + 6), goal.budget_for(game))
        sample = draws.grow_to(calls)
        found = _fitted(game, sample, goal, found)
        is_enough = found.estimate.relative_error(focus) <= goal.tolerance
        if is_enough and finds_exception(game, goal, found.estimate, found.largest_miss):
            found = _fitted(game, sample, goal, found)
            is_enough = found.estimate.relative_error(focus) <= goal.tolerance
        yield found.estimate
        if is_enough or calls >= goal.budget_for(game):
            return
        calls = calls * 3 // 2


class _Draws:
    """This scores random pairs, and among them any probes that a black box needs."""

    def __init__(self, game: CachedGame, goal: Goal) -> None:
        self._game, self._rng = game, goal.rng
        self._sampler, self._pairs = PairSampler(game.players, goal.rng), 0

    def grow_to(self, calls: int) -> Sample:
        game = self._game
        if not game.is_smooth:  # most pairs come first, since they spare some of the probes
            self._draw(calls - int(_SHARE_FOR_PROBES * (calls - game.calls)))
            if len(unmet := probes(game, calls - game.calls, self._rng, _UNMET_AFTER_PROBING)):
                game(unmet)
        self._draw(calls)
        return self._sample

    def _draw(self, calls: int) -> None:
        game = self._game
        # Coalitions that were seen before cost nothing, and so leave room for more.
        while (room := (calls - game.calls) // 2) > 0 and self._pairs < 2 ** (game.players - 1) - 1:
            self._pairs += room
            self._sample = sample = self._sampler.grow_to(self._pairs)
            game(np.concatenate([sample.masks, ~sample.masks]))


class _Fit(NamedTuple):
    estimate: Estimate
    largest_miss: float  # of a plain sum at any call, in the output in focus


def _fitted(game: CachedGame, sample: Sample, goal: Goal, earlier: _Fit | None) -> _Fit:
    masks = np.concatenate([empty_and_full(game.players), sample.masks, ~sample.masks])
    scores, seen, focus = game(masks), game.seen(), goal.focus
    plain = regress_pairs(sample, scores, focus, unseen_jump(scores))
    misses = abs(game(seen) - scores[0] - seen @ plain.values).max(axis=0)
    if misses.max() <= ROUNDING * np.ptp(scores, axis=0).max():
        return _Fit(replace(plain, surrogate=partial(plain_sum, plain.values)), 0)
    # A call outside the sample may be the only one that has met an exception, so the errors allow
    # for a jump of that size. It is halved, as the regression's differences within pairs are.
    jump = np.maximum(unseen_jump(scores), misses / 2)
    best = regress_pairs(sample, scores, focus, jump)
    if earlier and game.calls > MOST_CALLS:
        return _Fit(replace(best, surrogate=earlier.estimate.surrogate), misses[focus])
    smooth, surrogate, missed = _with_process(game, sample, masks, goal, best.error(focus) / 2)
    if missed is not None:
        jump = np.maximum(jump, abs(smooth.values).max(axis=0))
        helped = smooth + regress_pairs(sample, missed, focus, jump, _DEPENDENCE)
        # The allowance for a jump is much the same in both, so they are compared without it.
        error_helped = regress_pairs(sample, missed, focus, None, _DEPENDENCE).error(focus)
        if error_helped < _CLEARLY_BETTER * regress_pairs(sample, scores, focus, None).error(focus):
            best = helped
        elif helped.error(focus) < _NO_WORSE * best.error(focus):
            best = replace(best, values=(best.values + helped.values) / 2)
    return _Fit(replace(best, surrogate=surrogate), misses[focus])


def _with_process(
    game: CachedGame, sample: Sample, masks: Masks, goal: Goal, error: float
) -> tuple[Estimate, Scorer, Floats | None]:
    """Return the process's values, its surrogate, and its misses if it can hold the sample.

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
        return smooth, surrogate, None
    first, misses = 2 + np.arange(len(sample.masks)), np.zeros((len(masks), scores.shape[1]))
    with one_thread():
        misses[2:] = posterior.misses_of_pairs(scores, first, first + len(first)) * half_range
    base, full = game.ends()
    misses[1] = full - base - smooth.values.sum(axis=0)
    return smooth, surrogate, misses
