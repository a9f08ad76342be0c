"""For many players: paired regression, with the pooling model as a control variate.

The values are the fitted model's own, plus a regression on what it misses of each pair when fitted
without that pair. The errors rest on the sampling, so a poor model costs accuracy and not honesty.
With no kernel, the arithmetic is linear in the calls.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.exceptions import allowing_for_exceptions
from chunkwise.attribution.game import CachedGame, Estimate, Goal, empty_and_full, is_tied
from chunkwise.attribution.gp.fitting import ROUNDING, fitted_of_steps, one_thread, scaled
from chunkwise.attribution.gp.pooling import Pooling
from chunkwise.attribution.gp.posterior import left_out, whitener_of
from chunkwise.attribution.gp.process import GaussianProcess
from chunkwise.attribution.gp.surrogate import Surrogate
from chunkwise.attribution.regression import (
    PairSampler,
    Sample,
    regress_pairs,
    rising_budgets,
    unseen_jump,
)

_MOST_CELLS = 5_000_000  # calls × players; the fit holds several arrays of three times as many
_FIRST_MISFIT, _LEAST_MISFIT = 0.1, 1e-3  # of scores on [-1, 1]
_VARIANCES = (0.3, 1e-2, 0.0, 0.0, 0.0)  # only the parts of the kernel that are inner products
_STEPS = 12
# Each pair's miss depends on all the others, which a regression's own errors leave out.
_DEPENDENCE = 1.2
# Rare jumps hide from few calls, so a game that moves in steps gets about the usual budget.
_CALLS_PER_PLAYER_IF_TIED = 15


def controlled_estimates(game: CachedGame, goal: Goal) -> Iterator[Estimate]:
    players, focus = game.players, goal.focus
    sampler, control = PairSampler(players, goal.rng), _Control(players)
    controlled: Estimate | None = None
    # Early rounds teach where the model misses, and so are made even with no tolerance.
    for budget in rising_budgets(players, goal.budget, tolerance=1):
        sample = sampler.grow_to(budget // 2 - 1)
        masks = np.concatenate([empty_and_full(players), sample.masks, ~sample.masks])
        scores = game(masks)
        jump = unseen_jump(scores) if is_tied(scores[:, focus]) else None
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
        is_settled = may_stop and budget < goal.budget and goal.is_settled_by(estimate)
        yield replace(estimate, is_settled=is_settled)
        is_enough = goal.tolerance > 0 and estimate.relative_error(focus) <= goal.tolerance
        if is_settled or (may_stop and is_enough):
            return


class _Control:
    """This is the pooling model as last fitted, and how far it missed coalitions of each size."""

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
        (scores, half_range), sizes, focus = scaled(raw), masks.sum(axis=1), goal.focus
        misfit = self.misfit[sizes]
        kept = masks.astype(np.float64)
        if jump is None:
            pooling = self._process.pooling.refit(kept, scores[:, focus], misfit, _STEPS)
        else:  # afresh, since the last round's fit has seen other calls
            rows = fitted_of_steps(len(masks), goal.rng)
            pooling = Pooling.prior(masks.shape[1]).refit(kept[rows], scores[rows, focus])
        self._process = process = replace(self._process, pooling=pooling)

        # A ridge regression on the model's derivatives serves every output, and leaves pairs out.
        design, targets = process.points(masks).features / misfit[:, None], scores / misfit[:, None]
        whitener = whitener_of(design.T @ design + np.eye(design.shape[1]))
        basis = design @ whitener.T
        projected = basis.T @ targets
        one, other = np.split(basis[2:], 2)
        pairs = (one, one), (one, other), (other, other)
        a, b, c = (np.einsum("ij,ij->i", *pair)[:, None] for pair in pairs)
        misses = np.zeros_like(scores)
        residuals = np.split((targets - basis @ projected)[2:], 2)
        misses[2:] = left_out(1 - a, -b, 1 - c, *residuals) * misfit[2:, None]
        self.misfit = _typical(misses[2:, focus], sizes[2:], masks.shape[1])

        surrogate = Surrogate(process, whitener.T @ projected * half_range)
        smooth, _ = surrogate.solved(focus, plain.error(focus) / 6, goal.rng)
        misses *= half_range
        misses[1] = raw[1] - raw[0] - smooth.values.sum(axis=0)
        if jump is not None:
            jump = np.maximum(jump, abs(smooth.values).max(axis=0))
        return smooth + regress_pairs(sample, misses, focus, jump, _DEPENDENCE)


def _typical(misses: Floats, sizes: Indices, players: int) -> Floats:
    """Return the root mean square for each size, in bands that double in width from either end."""
    every = np.arange(players + 1).clip(1, players - 1)
    doublings = np.log2(np.minimum(every, players - every)).astype(np.intp)
    band_of = 2 * doublings + (2 * every > players)
    sums, counts = (np.bincount(band_of[sizes], it, band_of.max() + 1) for it in (misses**2, None))
    # One typical miss is added to each band, since a band may hold very few.
    squares = (sums + np.median(misses**2)) / (counts + 1)
    typical: Floats = np.maximum(np.sqrt(squares), _LEAST_MISFIT)[band_of]
    return typical
