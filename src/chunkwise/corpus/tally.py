"""A mean over documents, kept as they stream by."""

from dataclasses import dataclass
from math import inf, sqrt

from chunkwise.metrics.intervals import Interval


@dataclass
class Mean:
    """Documents are independent, but one document's chunks are not, so errors go by document.

    This is the ratio estimator R = Σy / Σn, of variance k / (k − 1) · Σ(y − R·n)² / (Σn)². Each
    value brings its own error of estimation, so the spread holds that too.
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

    @property
    def value(self) -> float:
        return self._first + self._y / max(self.size, 1)

    @property
    def total(self) -> float:
        return self.value * self.size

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
        from scipy.special import stdtrit

        margin = float(stdtrit(max(self.count - 1, 1), 0.975)) * self.stderr
        return self.value - margin, self.value + margin

    def summary(self) -> Interval:
        low, high = self.interval if self.count > 1 else (None, None)
        return Interval(self.value, low, high, self.count)
