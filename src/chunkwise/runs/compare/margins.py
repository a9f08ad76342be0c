"""How large a difference must be before it is called a change."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.special import stdtrit

from chunkwise.arrays import Floats
from chunkwise.explanation.parts import Z_95
from chunkwise.runs.compare.record import Shift, Trend

_RISK = 0.05  # of any false change in a document, or among all the themes
# A standard error is itself an estimate, so errors have heavier tails than a normal law's, and
# many comparisons reach far into them. With that law, a forest differed from itself too often.
_FREEDOM = 10  # of the Student's law that takes its place
_INVISIBLE = 0.01  # of the largest value; closer values are a tie on every page
_PRECISION, _LEAST_SIZE = 1e-5, 1e-3  # of single-precision scores; and the least size they have
_REVERSED = 0.25  # of the larger mean, which the smaller must reach on the other side of zero


def least_change(values: Floats, ends: Floats) -> Floats:
    """Return a floor for each case, given values (runs, cases, chunks) and its scores and bases."""
    size = np.maximum(abs(ends).max(axis=0), _LEAST_SIZE)
    floor: Floats = _INVISIBLE * abs(values).max(axis=(0, 2), initial=0) + _PRECISION * size
    return floor


def margins(stderr: Floats, comparisons: int) -> Floats:
    """Return half the width of each difference's interval, given both runs' errors: (runs, ...).

    All of a document's intervals hold at once (Bonferroni), and none is so narrow that two values
    whose own error bars overlap could differ.
    """
    together = stdtrit(_FREEDOM, 1 - _RISK / 2 / max(comparisons, 1)) * np.hypot(*stderr)
    found: Floats = np.maximum(together, Z_95 * stderr.sum(axis=0))
    return found


def beyond(values: Floats, margin: Floats, floor: Floats) -> Floats:
    """Return the size of each difference that is a change, and 0 for others: (cases, chunks)."""
    gaps: Floats = abs(values[1] - values[0])
    return gaps * (gaps > np.maximum(margin, floor[:, None]))


def shifts_of(
    chunks: Iterable[tuple[Any, ...]], values: Floats, margin: Floats, clear: Floats, way: float
) -> tuple[Shift, ...]:
    """``chunks`` gives each one's text and any offsets. Shifts with the sign of ``way`` lead."""
    found = [
        Shift(text, old, new, new - old - reach, new - old + reach, *span)
        for (text, *span), old, new, reach, size in zip(
            chunks, *values.tolist(), margin.tolist(), clear, strict=True
        )
        if size
    ]
    return tuple(sorted(found, key=lambda shift: (shift.value * way < 0, -abs(shift.value))))


def trend_of(name: str, label: str, values: Floats, stderr: Floats, comparisons: int) -> Trend:
    """Test the mean of paired differences, given values and their errors: (runs, cases).

    The interval is Student's, for cases like these. Errors of estimation may lean one way in all
    cases (rows share a background), so they widen it by their mean and do not average out.
    """
    (before, after), count = values.mean(axis=1).tolist(), values.shape[1]
    if count < 2:
        return Trend(name, label, before, after, None, None, "unclear", count)
    spread = float(np.std(values[1] - values[0], ddof=1) / np.sqrt(count))
    of_cases = stdtrit(count - 1, 1 - _RISK / 2 / comparisons) * spread
    floor = _INVISIBLE * abs(values).mean(axis=1).max() + _PRECISION * _LEAST_SIZE
    of_estimates = margins(stderr.mean(axis=1), comparisons)
    reach, value = float(np.hypot(of_cases, of_estimates)), after - before
    verdict = "unclear" if abs(value) <= max(reach, floor) else verdict_on(before, after)
    return Trend(name, label, before, after, value - reach, value + reach, verdict, count)


def verdict_on(before: float, after: float) -> str:
    """Name a change that is known to be real."""
    smaller, larger = sorted([abs(before), abs(after)])
    if before * after < 0 and smaller > _REVERSED * larger:
        return "reversed"
    return "gained" if abs(after) > abs(before) else "lost"


def ranked(trends: Iterable[Trend]) -> tuple[Trend, ...]:
    """Put clear ones first, by the least that they surely moved in all their cases together."""

    def order(trend: Trend) -> tuple[float, float]:
        surely = max(trend.low or 0, -(trend.high or 0), 0)
        return -surely * trend.count, -abs(trend.value) * trend.count

    return tuple(sorted(trends, key=order))
