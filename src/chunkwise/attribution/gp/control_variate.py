"""Paired regression on random coalitions, with a fitted model g as a control variate.

    φ(f) = φ(g) + φ(f − g)

The first term costs no calls. The second is a regression on the residuals, each pair's from a fit
that left that pair out. The errors rest on the random sampling alone, so a poor model makes them
larger but not wrong. There are two estimators:

- ``cross_fitted_estimates``, for a game that jumps, uses the Gaussian process as g.
- ``controlled_estimates``, for many players, uses only the pooling model, so that its arithmetic
  is linear in the calls.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.exception_search import allowing_for_exceptions, finds_exception, probes
from chunkwise.attribution.game import (
    CachedGame,
    Estimate,
    Goal,
    Scorer,
    is_tied,
    plain_sum,
    unseen_among,
)
from chunkwise.attribution.gp.effort import effort_for, one_thread
from chunkwise.attribution.gp.pooling import Pooling
from chunkwise.attribution.gp.posterior import Posterior, leave_pair_out, pair_products, whitener_of
from chunkwise.attribution.gp.process import (
    MOST_CALLS,
    ROUNDING,
    GaussianProcess,
    rows_for_step_game,
    scaled,
)
from chunkwise.attribution.gp.surrogate import Surrogate
from chunkwise.attribution.regression import (
    PairSampler,
    Sample,
    least_budget,
    regress_pairs,
    rising_budgets,
    unseen_jump,
)

# Each pair's residual depends on all the others, which a regression's own errors ignore. These
# factors on the variance were tuned so that 95% intervals cover about 95%.
_PROCESS_DEPENDENCE, _POOLING_DEPENDENCE = 1.5, 1.2
# An estimated error can be too small by chance, and taking the smaller of two would favour those
# cases. So the process is used only if its error is under this share of the plain regression's.
_CLEARLY_BETTER = 0.4
# Otherwise the two are averaged, with the plain errors, unless the process is this much worse.
_NO_WORSE = 1.3
_CALLS_PER_PLAYER_BEFORE_STOPPING = 16
_SHARE_FOR_PROBES = 0.3  # the most, of a round's calls
# Probes take calls from the sample, whose errors already allow for a jump that no call has met.
_UNMET_AFTER_PROBING = 0.02

_MOST_CELLS = 5_000_000  # calls × players; the fit holds several arrays of three times as many
_FIRST_MISFIT, _LEAST_MISFIT = 0.1, 1e-3  # of scores on [-1, 1]
_VARIANCES = (0.3, 1e-2, 0.0, 0.0, 0.0)  # only the parts of the kernel that are inner products
_STEPS = 12
# Rare jumps hide from few calls, so a game that moves in steps gets about the usual budget.
_CALLS_PER_PLAYER_IF_TIED = 15


def cross_fitted_estimates(game: CachedGame, goal: Goal) -> Iterator[Estimate]:
    """Yield estimates of a game that jumps.

    Few calls would miss a rare jump, so even the first estimate takes the whole usual budget.
    """
    players, focus, draws = game.players, goal.focus, _Draws(game, goal)
    calls = _CALLS_PER_PLAYER_BEFORE_STOPPING * players if goal.tolerance else goal.budget
    found: _Fit | None = None
    while True:
        least = 0 if draws.has_sample and not found else 2 * players + 6
        calls = min(max(calls, game.calls + least), goal.budget_for(game))
        sample = draws.grow_to(calls)
        found = _cross_fitted(game, sample, goal, found)
        is_enough = found.estimate.relative_error(focus) <= goal.tolerance
        if is_enough and finds_exception(game, goal, found.estimate, found.largest_miss):
            found = _cross_fitted(game, sample, goal, found)
            is_enough = found.estimate.relative_error(focus) <= goal.tolerance
        yield found.estimate
        if is_enough or calls >= goal.budget_for(game):
            return
        calls = calls * 3 // 2


class _Draws:
    """Draws and scores random pairs, together with any probes that a black box needs."""

    def __init__(self, game: CachedGame, goal: Goal) -> None:
        self._game, self._rng = game, goal.rng
        self._sampler = sampler = PairSampler(game.players, goal.rng, game.history.pairs)
        self._pairs, self.has_sample = sampler.pairs, sampler.pairs > 0
        self._sample = sampler.grow_to(self._pairs)

    def grow_to(self, calls: int) -> Sample:
        game = self._game
        if not game.is_smooth:  # most pairs come first, since they spare some of the probes
            self._draw(calls - int(_SHARE_FOR_PROBES * (calls - game.calls)))
            if len(probing := probes(game, calls - game.calls, self._rng, _UNMET_AFTER_PROBING)):
                game(probing)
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


def _cross_fitted(game: CachedGame, sample: Sample, goal: Goal, earlier: _Fit | None) -> _Fit:
    """Regress with and without the process as a control variate, and keep the better estimate."""
    masks = sample.with_complements()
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
        helped = smooth + regress_pairs(sample, missed, focus, jump, _PROCESS_DEPENDENCE)
        # The allowance for a jump is much the same in both, so they are compared without it.
        error_helped = regress_pairs(sample, missed, focus, None, _PROCESS_DEPENDENCE).error(focus)
        if error_helped < _CLEARLY_BETTER * regress_pairs(sample, scores, focus, None).error(focus):
            best = helped
        elif helped.error(focus) < _NO_WORSE * best.error(focus):
            best = replace(best, values=(best.values + helped.values) / 2)
    return _Fit(replace(best, surrogate=surrogate), misses[focus])


def _with_process(
    game: CachedGame, sample: Sample, masks: Masks, goal: Goal, error: float
) -> tuple[Estimate, Scorer, Floats | None]:
    """Fit the process. Return its values, its surrogate, and its leave-pair-out residuals.

    The residuals are None if the sample is too large for the process. ``error`` is the estimate's
    expected error, which says how accurately to solve the surrogate.
    """
    seen = np.concatenate([masks, unseen_among(game.seen(), masks)])[:MOST_CALLS]
    scores, half_range = scaled(game(seen), goal.focus)
    with one_thread():
        prior, effort = GaussianProcess.prior(game.players), effort_for(game.seconds, game.players)
        rows = rows_for_step_game(len(seen), goal.rng)
        process = prior.refit(seen[rows], scores[rows, goal.focus], effort)
        posterior = Posterior(process, seen)
        mean = posterior.surrogate(scores * half_range)
        smooth, surrogate = mean.solved(goal.focus, error, goal.rng)
    if len(masks) > len(seen):
        return smooth, surrogate, None
    first, misses = 2 + np.arange(len(sample.masks)), np.zeros((len(masks), scores.shape[1]))
    with one_thread():
        misses[2:] = posterior.misses_of_pairs(scores, first, first + len(first)) * half_range
    base, full = game.ends()
    misses[1] = full - base - smooth.values.sum(axis=0)
    return smooth, surrogate, misses


def controlled_estimates(game: CachedGame, goal: Goal) -> Iterator[Estimate]:
    """Yield estimates of a game of many players, for rising budgets."""
    players, focus = game.players, goal.focus
    sampler, control = (
        PairSampler(game.players, goal.rng, game.history.pairs),
        _PoolingControl(players),
    )
    controlled: Estimate | None = None
    # Early rounds show which sizes the model fits worst, so they are made even with no tolerance.
    drawn = 2 * sampler.pairs + 2
    most = goal.budget - (game.calls - drawn if game.is_resumed else 0)
    budgets = rising_budgets(players, max(most, least_budget(players)), tolerance=1)
    if sampler.pairs:
        budgets = [drawn, *(budget for budget in budgets if budget > drawn + 1)]
    for budget in budgets:
        sample = sampler.grow_to(budget // 2 - 1)
        masks = sample.with_complements()
        scores = game(masks)
        jump = unseen_jump(scores) if is_tied(scores[:, focus]) and not game.is_rounded else None
        estimate = regress_pairs(sample, scores, focus, jump)
        if masks.size <= _MOST_CELLS and estimate.relative_error(focus) > ROUNDING:
            with one_thread():
                controlled = control.estimate(sample, masks, scores, jump, estimate, goal)
            if jump is None:
                sampler.favour(control.misfit)
        if controlled and controlled.error(focus) < estimate.error(focus):
            estimate = controlled
        estimate = allowing_for_exceptions(estimate, game, focus)
        may_stop = jump is None or game.calls >= _CALLS_PER_PLAYER_IF_TIED * players
        is_settled = may_stop and budget < budgets[-1] and goal.is_settled_by(estimate)
        yield replace(estimate, is_settled=is_settled)
        is_enough = goal.tolerance > 0 and estimate.relative_error(focus) <= goal.tolerance
        if is_settled or (may_stop and is_enough):
            return


class _PoolingControl:
    """The pooling model as last fitted, and its typical residual at each size of coalition."""

    def __init__(self, players: int) -> None:
        self._process = replace(GaussianProcess.prior(players), variances=np.array(_VARIANCES))
        self.misfit = np.full(players + 1, _FIRST_MISFIT)

    def estimate(
        self,
        sample: Sample,
        masks: Masks,
        raw: Floats,
        jump: Floats | None,
        plain: Estimate,
        goal: Goal,
    ) -> Estimate:
        (scores, half_range), sizes, focus = scaled(raw, goal.focus), masks.sum(axis=1), goal.focus
        misfit = self.misfit[sizes]
        kept = masks.astype(np.float64)
        if jump is None:
            pooling = self._process.pooling.refit(kept, scores[:, focus], misfit, _STEPS)
        else:  # afresh, since the last round's fit has seen other calls
            rows = rows_for_step_game(len(masks), goal.rng)
            pooling = Pooling.prior(masks.shape[1]).refit(kept[rows], scores[rows, focus])
        self._process = process = replace(self._process, pooling=pooling)

        # A ridge regression on the model's derivatives serves every output, and leaves pairs out.
        design, targets = process.points(masks).features / misfit[:, None], scores / misfit[:, None]
        whitener = whitener_of(design.T @ design + np.eye(design.shape[1]))
        basis = design @ whitener.T
        projected = basis.T @ targets
        a, b, c = pair_products(*np.split(basis[2:], 2))
        misses = np.zeros_like(scores)
        residuals = np.split((targets - basis @ projected)[2:], 2)
        misses[2:] = leave_pair_out(1 - a, -b, 1 - c, *residuals) * misfit[2:, None]
        self.misfit = _typical_misses(misses[2:, focus], sizes[2:], masks.shape[1])

        surrogate = Surrogate(process, whitener.T @ projected * half_range, kernel_terms=None)
        smooth, _ = surrogate.solved(focus, plain.error(focus) / 6, goal.rng)
        misses *= half_range
        misses[1] = raw[1] - raw[0] - smooth.values.sum(axis=0)
        if jump is not None:
            jump = np.maximum(jump, abs(smooth.values).max(axis=0))
        return smooth + regress_pairs(sample, misses, focus, jump, _POOLING_DEPENDENCE)


def _typical_misses(misses: Floats, sizes: Indices, players: int) -> Floats:
    """Return the root mean square for each size, in bands that double in width from either end."""
    every = np.arange(players + 1).clip(1, players - 1)
    doublings = np.log2(np.minimum(every, players - every)).astype(np.intp)
    band_of = 2 * doublings + (2 * every > players)
    sums, counts = (np.bincount(band_of[sizes], it, band_of.max() + 1) for it in (misses**2, None))
    # One typical miss is added to each band, since a band may hold very few.
    squares = (sums + np.median(misses**2)) / (counts + 1)
    typical: Floats = np.maximum(np.sqrt(squares), _LEAST_MISFIT)[band_of]
    return typical
