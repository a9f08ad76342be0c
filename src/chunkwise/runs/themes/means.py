"""Means over documents, kept as they stream by."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf, sqrt

from chunkwise.metrics.intervals import Interval

_LEAST_SHARE = 0.25  # of a group's chunks that must be held out; usually about half are
_ROUNDING = 1e-9  # relative; even a sentence that is worth the same everywhere differs by so much


@dataclass
class Mean:
    """A running mean over chunks, with a standard error that is clustered by document.

    Documents are independent, but one document's chunks are not. So the mean is the ratio estimator
    R = Σy / Σn, of variance k / (k − 1) · Σ(y − R·n)² / (Σn)². Each value brings its own error of
    estimation, so the spread includes that too.
    """

    count: int = 0  # of documents: k
    size: int = 0  # Σn
    _first: float = 0.0  # taken from every value, so that large sums do not cancel
    _y: float = 0.0
    _yy: float = 0.0
    _yn: float = 0.0
    _nn: int = 0

    def add(self, total: float, size: int = 1) -> None:
        """Add a document, whose ``size`` values sum to ``total``."""
        if not self.count:
            self._first = float(total) / size
        y = float(total) - size * self._first
        self.count, self.size = self.count + 1, self.size + size
        self._y, self._yy = self._y + y, self._yy + y * y
        self._yn, self._nn = self._yn + y * size, self._nn + size * size

    def add_zeros(self, documents: int) -> None:
        """Add so many documents, each with one value of 0."""
        y = -self._first * documents
        self.count, self.size = self.count + documents, self.size + documents
        self._y, self._yy = self._y + y, self._yy - y * self._first
        self._yn, self._nn = self._yn + y, self._nn + documents

    @property
    def value(self) -> float:
        return self._first + self._y / max(self.size, 1)

    @property
    def stderr(self) -> float:
        if self.count < 2:
            return inf
        ratio = self._y / self.size
        squares = max(self._yy - 2 * ratio * self._yn + ratio**2 * self._nn, 0)
        return sqrt(squares * self.count / (self.count - 1)) / self.size

    @property
    def interval(self) -> tuple[float, float]:
        """Return Student's 95% interval, which is endless for a single document."""
        return self.interval_given(self.stderr)

    def interval_given(self, stderr: float) -> tuple[float, float]:
        from scipy.special import stdtrit

        margin = float(stdtrit(max(self.count - 1, 1), 0.975)) * stderr
        return self.value - margin, self.value + margin

    def summary(self) -> Interval:
        low, high = self.interval if self.count > 1 else (None, None)
        return Interval(self.value, low, high, self.count)


def can_measure(documents: int, chunks: int, of_chunks: int) -> bool:
    """Say whether a group's held-out chunks, which lie in so many documents, give an interval."""
    return documents > 1 and chunks >= _LEAST_SHARE * of_chunks


@dataclass
class Effect:
    """A group's mean value, measured only where the values had no part in finding it."""

    sign: int  # with which it was found
    whole: Mean = field(default_factory=Mean)  # of all its chunks, which luck may have inflated
    held_out: Mean = field(default_factory=Mean)

    def add(self, values: Sequence[float], chunks: list[int], held_out: list[int]) -> None:
        """Add a document, given all its values and the places of the group's."""
        for mean, places in ((self.whole, chunks), (self.held_out, held_out)):
            if places:
                mean.add(sum(values[at] for at in places), len(places))

    @property
    def measured_on(self) -> int:
        """Return how many documents the interval rests on, or 0 if there are too few for one."""
        count = self.held_out.count
        return count if can_measure(count, self.held_out.size, self.whole.size) else 0

    @property
    def value(self) -> float:
        return self.held_out.value if self.measured_on else self.whole.value

    @property
    def interval(self) -> tuple[float, float]:
        if not self.measured_on:
            return -inf, inf
        # A few values may agree by chance, so their spread is taken as no less than that of all.
        by_all = self.whole.stderr * sqrt(self.whole.count / self.held_out.count)
        rounding = _ROUNDING * abs(self.value)
        return self.held_out.interval_given(max(self.held_out.stderr, by_all, rounding))

    @property
    def is_borne_out(self) -> bool:
        """Say whether it pushes the way that it was found to.

        An interval may include zero: keeping only those that do not would favour the lucky again.
        """
        ends = [self.value] if self.measured_on else self.whole.interval
        return min(self.sign * end for end in ends) > 0
