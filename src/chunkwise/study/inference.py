"""Intervals and tests for answers that come in clusters, since people differ."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from chunkwise.arrays import Floats
from chunkwise.metrics.intervals import Interval

# One condition's (people, 2): each person's total, and what it is out of.
Tallies = Floats


@dataclass(frozen=True)
class Test:
    """This tests whether accuracy differs among some conditions."""

    conditions: tuple[str, ...]
    answers: int
    chi_square: float  # with Yates' correction for two conditions
    degrees_of_freedom: int
    p: float  # the paper's, which takes every answer as independent
    p_by_participant: float | None  # None with under two people in a condition
    alpha: float
    significant: bool  # by both
    difference: Interval | None  # of a pair: the second's accuracy less the first's


def clustered(tallies: Tallies, low: float = 0, high: float = np.inf) -> Interval | None:
    """Return a ratio of totals, with its cluster-robust 95% interval kept within bounds."""
    if not (people := int(np.count_nonzero(tallies[:, 1]))):
        return None
    value, variance = _ratio(tallies)
    if people < 2:
        return Interval(value, None, None, people)
    margin = float(stats.t.ppf(0.975, people - 1) * np.sqrt(variance))
    return Interval(value, max(value - margin, low), min(value + margin, high), people)


def compare(conditions: dict[str, Tallies], alpha: float) -> Test:
    groups = list(conditions.values())
    totals = np.array([each.sum(axis=0) for each in groups])
    table = np.column_stack([totals[:, 0], totals[:, 1] - totals[:, 0]])
    chi_square, p = stats.chi2_contingency(table)[:2] if table.sum(axis=0).all() else (0, 1)
    by_person, difference = None, None
    if min(map(len, groups)) > 1:
        by_person, difference = _welch(*groups) if len(groups) == 2 else (_anova(groups), None)
    return Test(
        conditions=tuple(conditions),
        answers=int(table.sum()),
        chi_square=float(chi_square),
        degrees_of_freedom=len(groups) - 1,
        p=float(p),
        p_by_participant=by_person,
        alpha=alpha,
        significant=by_person is not None and bool(max(p, by_person) < alpha),
        difference=difference,
    )


def difference_of_means(
    groups: Sequence[Floats], alpha: float, least_variance: float = 0, within: float = np.inf
) -> Interval:
    """Return the second group's mean less the first's, with the wider of two t intervals.

    Welch's allows for unequal spreads, but is too narrow when a small group of skewed values
    happens to look alike. Student's, which pools the spreads, is wide enough just then.
    """
    sizes = np.array([len(each) for each in groups])
    variances = np.array([each.var(ddof=1) for each in groups]) + 1e-24  # above rounding errors
    own, freedom = variances / sizes, sizes - 1
    pooled = variances @ freedom / freedom.sum() * (1 / sizes).sum()
    freedoms = [own.sum() ** 2 / (own**2 / freedom).sum(), freedom.sum()]
    errors = np.sqrt(np.maximum([own.sum(), pooled], least_variance))
    margin = float((stats.t.isf(alpha / 2, freedoms) * errors).max())
    gap = float(groups[1].mean() - groups[0].mean())
    return Interval(gap, max(gap - margin, -within), min(gap + margin, within), int(sizes.sum()))


def within_person_correlation(groups: Sequence[Tallies]) -> float:
    """Return how much of the variance of a right answer lies between people, by moments."""
    seen = by_luck = if_alike = 0.0
    for tallies in groups:
        (right, asked), share = tallies.T, _ratio(tallies)[0]
        seen += ((right - share * asked) ** 2).sum() * len(asked) / max(len(asked) - 1, 1)
        by_luck += share * (1 - share) * asked.sum()
        if_alike += share * (1 - share) * (asked**2).sum()
    return float(np.clip((seen - by_luck) / max(if_alike - by_luck, 1e-12), 0, 1))


def _ratio(tallies: Tallies) -> tuple[float, float]:
    """Return the ratio of the totals, and its variance."""
    totals, out_of = tallies[tallies[:, 1] > 0].T
    value, people = totals.sum() / out_of.sum(), len(totals)
    spread = ((totals - value * out_of) ** 2).sum() * people / max(people - 1, 1)
    return float(value), float(spread / out_of.sum() ** 2)


def _welch(first: Tallies, second: Tallies) -> tuple[float, Interval]:
    (one, of_one), (other, of_other) = _ratio(first), _ratio(second)
    gap, variance, people = other - one, of_one + of_other, len(first) + len(second)
    if variance < 1e-20:
        return float(abs(gap) < 1e-12), Interval(gap, gap, gap, people)
    t = stats.t(variance**2 / (of_one**2 / (len(first) - 1) + of_other**2 / (len(second) - 1)))
    margin = float(t.ppf(0.975) * np.sqrt(variance))
    return float(2 * t.sf(abs(gap) / np.sqrt(variance))), Interval(
        gap, gap - margin, gap + margin, people
    )


def _anova(groups: Sequence[Tallies]) -> float:
    shares = [each[:, 0] / each[:, 1] for each in groups]
    if not any(np.ptp(each) for each in shares):
        return float(not np.ptp(np.concatenate(shares)))
    return float(stats.f_oneway(*shares).pvalue)
