"""Running means and variances, and the difference between two samples' means."""

from dataclasses import dataclass

import numpy as np

from chunkwise.arrays import Floats


@dataclass(frozen=True)
class Moments:
    """The size of a sample, with the mean and the spread of each of its columns."""

    count: int
    mean: Floats
    squares: Floats  # the sum of squared distances from the mean

    @classmethod
    def of(cls, sample: Floats) -> "Moments":
        """``sample`` is (cases, columns), and may have no cases."""
        mean = sample.sum(axis=0) / max(len(sample), 1)
        return cls(len(sample), mean, ((sample - mean) ** 2).sum(axis=0))

    def __add__(self, other: "Moments") -> "Moments":
        """Pool two samples by Chan's update, in which large means do not cancel."""
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / max(count, 1)
        squares = self.squares + other.squares + gap**2 * self.count * share
        return Moments(count, self.mean + share * gap, squares)


def margin_between(first: Moments, second: Moments, comparisons: int = 1) -> Floats:
    """Return half the width of the 95% interval of the difference of two independent means.

    It is the wider of Welch's interval and Student's. Welch's alone is too narrow when the smaller
    sample happens to lack the rare, large values that the other shows to exist. With several
    ``comparisons``, that many intervals hold at once (Bonferroni). One case has no interval: NaN.
    """
    from scipy.special import stdtrit

    n, m, level = first.count, second.count, 1 - 0.025 / comparisons
    if min(n, m) < 2:
        return np.full_like(first.mean, np.nan)
    pooled = (first.squares + second.squares) / (n + m - 2) * (1 / n + 1 / m)
    a, b = first.squares / (n * (n - 1)), second.squares / (m * (m - 1))
    share = np.divide(a, a + b, out=np.zeros_like(a), where=a + b > 0)
    freedom = 1 / (share**2 / (n - 1) + (1 - share) ** 2 / (m - 1))
    welch, student = (
        stdtrit(freedom, level) * (a + b) ** 0.5,
        stdtrit(n + m - 2, level) * pooled**0.5,
    )
    return np.asarray(np.maximum(welch, student))
