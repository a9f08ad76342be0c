"""Integrated Gradients: the integral of each player's gradient along a path from 0 to 1.

    value_i = ∫ g_i(t) dt,  and Σ value_i = score(1) − score(0)

A transformer's score is often flat for most of the path and then jumps, so evenly spread steps are
mostly wasted. The adaptive rule halves the intervals whose error is largest.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from chunkwise.arrays import Floats, Indices

# Points (k,) -> the score at each (k,), and its slope along each player (k, players).
Slopes = Callable[[Floats], tuple[Floats, Floats]]

FEWEST_STEPS = 9
_FIRST_STEPS = 17
_STEPS_A_ROUND = 4
_NARROWEST = 2.0**-20  # below this a float32 point is mostly rounding


@dataclass(frozen=True)
class Integral:
    """An estimate of each player's integral, with its error."""

    values: Floats  # (players,)
    errors: Floats  # (intervals, players): what each interval may have got wrong
    gap: float  # |values.sum() − (score − base)|, relative to |score − base|

    def values_settled(self, groups: Indices, tolerance: float) -> bool:
        """Say whether the sums of groups, each given by its start, are within a relative error."""
        error = np.linalg.norm(np.add.reduceat(self.errors, groups, axis=1))
        size = np.linalg.norm(np.add.reduceat(self.values, groups))
        return bool(error <= tolerance * size + 1e-6)

    def settled(self, groups: Indices, tolerance: float) -> bool:
        return self.gap <= tolerance and self.values_settled(groups, tolerance)


def gauss_legendre(slopes: Slopes, steps: int, total: float) -> Integral:
    """Integrate by the fixed Gauss-Legendre rule. ``total`` is score(1) − score(0)."""
    from scipy.special import roots_legendre

    nodes, weights = roots_legendre(steps)
    points = (nodes + 1) / 2
    scores, gradients = slopes(points)
    values = weights / 2 @ gradients
    errors = _pieces(points, scores, gradients)[1] if steps >= 4 else abs(values)[None]
    return Integral(values, errors, _gap(values, total))


def adaptive_integrals(
    slopes: Slopes, groups: Indices, budget: int, tolerance: float
) -> Iterator[Integral]:
    """Yield ever finer integrals, until the gap and the groups' error are within the tolerance."""
    points = np.linspace(0, 1, _FIRST_STEPS if budget >= _FIRST_STEPS else FEWEST_STEPS)
    scores, gradients = slopes(points)
    while True:
        pieces, errors = _pieces(points, scores, gradients)
        values, total = pieces.sum(axis=0), scores[-1] - scores[0]
        yield (integral := Integral(values, errors, _gap(values, total)))
        misses = np.linalg.norm(np.add.reduceat(errors, groups, axis=1), axis=1)
        if integral.values_settled(groups, tolerance):  # only the sum is left to get right
            misses = abs(pieces.sum(axis=1) - np.diff(scores))
        misses[np.diff(points) < _NARROWEST] = 0
        worst = np.argsort(-misses, kind="stable")[: min(_STEPS_A_ROUND, budget - len(points))]
        worst = worst[misses[worst] > misses.max() / 8]
        if integral.settled(groups, tolerance) or not len(worst):
            return
        new = (points[worst] + points[worst + 1]) / 2
        new_scores, new_gradients = slopes(new)
        order = np.argsort(np.concatenate([points, new]))
        points = np.concatenate([points, new])[order]
        scores = np.concatenate([scores, new_scores])[order]
        gradients = np.concatenate([gradients, new_gradients])[order]


def _pieces(points: Floats, scores: Floats, gradients: Floats) -> tuple[Floats, Floats]:
    """Integrate each interval by the cubic through its four nearest points, with its error."""
    widths = np.diff(points)[:, None]
    trapezoid = widths * (gradients[1:] + gradients[:-1]) / 2
    spans = (points[2:] - points[:-2])[:, None]
    curvature = np.diff(np.diff(gradients, axis=0) / widths, axis=0) / spans
    left = np.concatenate([curvature[:1], curvature])
    right = np.concatenate([curvature, curvature[-1:]])
    padded = np.concatenate([points[:1], points, points[-1:]])
    middle = (points[1:] + points[:-1]) / 2
    share = ((middle - padded[:-3]) / (padded[3:] - padded[:-3]))[:, None]
    pieces = trapezoid - widths**3 / 6 * ((1 - share) * left + share * right)

    # Two signs of error: the parabolas from either side disagree, or the pieces do not add up
    # to the change in score, as when a jump hides between two points.
    disagreement = widths**3 / 6 * (right - left)
    disagreement[[0, -1]] = (pieces - trapezoid)[[0, -1]]
    gap = np.diff(scores) - pieces.sum(axis=1)
    activity = abs(gradients[1:]) + abs(gradients[:-1]) + 1e-30
    direction = activity / np.linalg.norm(activity, axis=1, keepdims=True)
    return pieces, np.copysign(np.hypot(disagreement, gap[:, None] * direction), disagreement)


def _gap(values: Floats, total: float) -> float:
    # The floors keep the ratio meaningful where effects cancel, or are only float32 rounding.
    miss = abs(values.sum() - total)
    return float(miss / max(abs(total), 0.01 * abs(values).sum(), 1e-4))
