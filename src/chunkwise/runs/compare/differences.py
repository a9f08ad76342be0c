"""Comparing two runs' numbers, of texts or of rows: which differences count as changes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import stdtrit

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.errors import InputError, brief, counted
from chunkwise.explanation.parts import Z_95
from chunkwise.notes import Note
from chunkwise.runs.compare.record import Change, Shift, Trend

_RISK = 0.05  # of any false change in a document, or among all the themes
# A standard error is itself an estimate, so errors have heavier tails than a normal distribution,
# and many comparisons reach far into them. Student's distribution takes its place.
_DEGREES_OF_FREEDOM = 10
_INVISIBLE = 0.01  # of the largest value; closer values are a tie on every page
_PRECISION = 1e-5  # relative, of single-precision scores
_LEAST_SCORE = 1e-3  # to which that precision is applied
_GONE = 0.1  # of its earlier size, which is the most that is left of what is gone
_SLIGHT = 0.25  # of the larger value; less than that on the other side of zero is no reversal


def refusal(reason: str) -> InputError:
    return InputError(f"These runs cannot be compared: {reason}")


def use_drift(nouns: str) -> str:
    """Return the last sentence of a refusal to compare runs of different rows or texts."""
    return (
        f"For different {nouns} under one model, such as two months', use cw.drift (chunkwise "
        "drift)."
    )


def check_alike(first: Mapping[str, object], second: Mapping[str, object]) -> None:
    """Refuse two runs whose values mean different things, given the options that decide that."""
    if names := [name for name in first if first[name] != second[name]]:
        unlike = "; ".join(
            f"{name} is {brief(first[name])} in the first and {brief(second[name])} in the second"
            for name in names
        )
        raise refusal(
            f"{unlike}, so their values answer different questions. Make both with the same "
            f"{' and '.join(names)}, in a new folder."
        )


@dataclass(frozen=True, eq=False)
class Differences:
    """Two runs' numbers, already aligned. A case is a row, or one label of a document."""

    values: Floats  # (runs, cases, chunks)
    stderr: Floats  # the same
    scores: Floats  # (runs, cases)
    bases: Floats  # the same
    probabilities: Floats  # the same; NaN where a model gives none
    noise: Floats | float  # (cases): how far a score may move by the models' noise alone
    comparisons: int  # of values, whose intervals must all hold at once

    @cached_property
    def moved(self) -> Floats:
        """How far each case's score moved."""
        return np.asarray(abs(self.scores[1] - self.scores[0]))

    @property
    def is_within_noise(self) -> Masks:
        """Whether each case's score moved by no more than two calls of a noisy model differ."""
        return self.moved < self.noise

    @cached_property
    def clear(self) -> Floats:
        """The size of each difference of values that is a change, or 0: (cases, chunks)."""
        gaps = abs(self.values[1] - self.values[0])
        return np.where(gaps > np.maximum(self._margins, self._floor[:, None]), gaps, 0.0)

    @property
    def has_changed(self) -> Masks:
        """Whether each case's score or any of its values changed."""
        has_moved = self.moved > np.maximum(self._floor, self.noise)
        return np.asarray(self.clear.any(axis=1) | has_moved)

    def change(
        self,
        case: int,
        chunks: Iterable[tuple[Any, ...]],
        *,
        id: str,
        label: str,
        decisions: tuple[str, str] | None,
        flipped: bool,
        truth: str | None = None,
    ) -> Change:
        """Make a case's record. ``chunks`` gives each chunk's text, and any place that it has."""
        scores, bases, probabilities = (
            tuple(numbers[:, case].tolist())
            for numbers in (self.scores, self.bases, self.probabilities)
        )
        before, after = self.values[:, case].tolist()
        shifts = [
            Shift(text, old, new, new - old - margin, new - old + margin, **dict(*place))
            for (text, *place), old, new, margin, size in zip(
                chunks, before, after, self._margins[case].tolist(), self.clear[case], strict=True
            )
            if size
        ]
        # Where the decision changed, the shifts that go the score's way come first.
        way = scores[1] - scores[0] if flipped else 0
        shifts.sort(key=lambda shift: (shift.value * way < 0, -abs(shift.value)))
        known = None if np.isnan(probabilities).any() else probabilities
        return Change(id, decisions, flipped, truth, label, scores, bases, known, tuple(shifts))

    @cached_property
    def _margins(self) -> Floats:
        return margins(self.stderr, self.comparisons)

    @cached_property
    def _floor(self) -> Floats:
        """The least difference in each case that is neither rounding nor too small to see."""
        size = np.maximum(abs(np.r_[self.scores, self.bases]).max(axis=0), _LEAST_SCORE)
        largest = abs(self.values).max(axis=(0, 2), initial=0)
        return np.asarray(_INVISIBLE * largest + _PRECISION * size)


def by_importance(flipped: Masks, shifted: Floats, moved: Floats) -> Indices:
    """Order changes: new decisions first, then by how far values shifted, then by the score."""
    return np.lexsort((-moved, -shifted, ~flipped))


def within_noise_note(count: int, noun: str) -> Note:
    return Note(
        "flip-within-noise",
        "Decided otherwise, but within the noise of a model that is not deterministic, and so not "
        f"counted: {counted(count, noun)}.",
    )


def margins(stderr: Floats, comparisons: int) -> Floats:
    """Return half the width of each difference's interval, given both runs' errors: (runs, ...).

    All of a document's intervals hold at once (Bonferroni), and none is so narrow that two values
    whose own error bars overlap could differ.
    """
    quantile = stdtrit(_DEGREES_OF_FREEDOM, 1 - _RISK / 2 / max(comparisons, 1))
    return np.asarray(np.maximum(quantile * np.hypot(*stderr), Z_95 * stderr.sum(axis=0)))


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
    floor = _INVISIBLE * abs(values).mean(axis=1).max() + _PRECISION * _LEAST_SCORE
    of_estimates = margins(stderr.mean(axis=1), comparisons)
    margin, value = float(np.hypot(of_cases, of_estimates)), after - before
    verdict = "unclear" if abs(value) <= max(margin, floor) else verdict_on(before, after)
    return Trend(name, label, before, after, value - margin, value + margin, verdict, count)


def verdict_on(before: float, after: float) -> str:
    """Name a change that is known to be real."""
    smaller, larger = sorted([abs(before), abs(after)])
    has_crossed = before * after < 0
    if has_crossed and smaller > _SLIGHT * larger:
        return "reversed"
    if abs(after) > abs(before):
        return "stronger"
    return "gone" if has_crossed or smaller <= _GONE * larger else "weaker"


def ranked(trends: Iterable[Trend]) -> tuple[Trend, ...]:
    """Put clear trends first, by the least that each has surely moved, summed over its cases."""

    def order(trend: Trend) -> tuple[float, float]:
        surely = max(trend.low or 0, -(trend.high or 0), 0)
        return -surely * trend.count, -abs(trend.value) * trend.count

    return tuple(sorted(trends, key=order))
