"""Intervals and tests for answers that come in clusters, since people differ."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from chunkwise.arrays import Floats, Indices
from chunkwise.metrics.intervals import Interval

# One condition's (people, 2): each person's numerator, such as right answers, and denominator.
Fractions = Floats


@dataclass(frozen=True)
class Test:
    """A test of whether accuracy differs among some conditions."""

    conditions: tuple[str, ...]
    answers: int
    chi_square: float  # with Yates' correction for two conditions
    degrees_of_freedom: int
    p: float  # the paper's, which takes every answer as independent
    p_by_participant: float | None  # None with under two people in a condition
    alpha: float
    significant: bool  # by both p-values
    difference: Interval | None  # of a pair: the second's accuracy minus the first's


def clustered(fractions: Fractions, low: float = 0, high: float = np.inf) -> Interval | None:
    """Return a ratio of totals, with its cluster-robust 95% interval kept within bounds."""
    people = int(np.count_nonzero(fractions[:, 1]))
    if not people:
        return None
    value, variance = _ratio(fractions)
    if people < 2:
        return Interval(value, None, None, people)
    margin = float(stats.t.ppf(0.975, people - 1) * np.sqrt(variance))
    return Interval(value, max(value - margin, low), min(value + margin, high), people)


def compare(conditions: dict[str, Fractions], alpha: float) -> Test:
    groups = list(conditions.values())
    totals = np.array([each.sum(axis=0) for each in groups])
    table = np.column_stack([totals[:, 0], totals[:, 1] - totals[:, 0]])
    chi_square, p = 0.0, 1.0  # if every answer is right, or every one wrong
    if table.sum(axis=0).all():
        chi_square, p = stats.chi2_contingency(table)[:2]
    by_person, difference = None, None
    if min(map(len, groups)) > 1:
        if len(groups) == 2:
            by_person, difference = _welch_test(*groups)
        else:
            by_person = _anova(groups)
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
    """Return the second group's mean minus the first's, with the wider of two t intervals.

    Welch's allows for unequal spreads, but is too narrow when a small group of skewed values
    happens to look alike. Student's, which pools the spreads, is wide enough just then.

    SciPy's ``ttest_ind`` gives the same intervals, but has no floor for the variance, and its
    degrees of freedom are arbitrary where everyone in a group has the same value.
    """
    sizes = np.array([len(each) for each in groups])
    variances = np.array([each.var(ddof=1) for each in groups]) + 1e-24  # above rounding errors
    of_means, freedom = variances / sizes, sizes - 1
    pooled = variances @ freedom / freedom.sum() * (1 / sizes).sum()
    freedoms = [_welch_freedom(of_means, sizes), freedom.sum()]
    errors = np.sqrt(np.maximum([of_means.sum(), pooled], least_variance))
    margin = float((stats.t.isf(alpha / 2, freedoms) * errors).max())
    gap = float(groups[1].mean() - groups[0].mean())
    return Interval(gap, max(gap - margin, -within), min(gap + margin, within), int(sizes.sum()))


def within_person_correlation(groups: Sequence[Fractions]) -> float:
    """Return how much of the variance of a right answer lies between people, by moments."""
    # The sum of squares of people's scores: as seen, if answers were independent, and if each
    # person's were all alike.
    seen = by_luck = if_alike = 0.0
    for fractions in groups:
        (right, asked), share = fractions.T, _ratio(fractions)[0]
        seen += ((right - share * asked) ** 2).sum() * len(asked) / max(len(asked) - 1, 1)
        by_luck += share * (1 - share) * asked.sum()
        if_alike += share * (1 - share) * (asked**2).sum()
    return float(np.clip((seen - by_luck) / max(if_alike - by_luck, 1e-12), 0, 1))


def _ratio(fractions: Fractions) -> tuple[float, float]:
    """Return the ratio of the totals, and its variance."""
    totals, out_of = fractions[fractions[:, 1] > 0].T
    value, people = totals.sum() / out_of.sum(), len(totals)
    spread = ((totals - value * out_of) ** 2).sum() * people / max(people - 1, 1)
    return float(value), float(spread / out_of.sum() ** 2)


def _welch_test(first: Fractions, second: Fractions) -> tuple[float, Interval]:
    """Return the p-value and the 95% interval of the second ratio minus the first."""
    ratios, variances = np.transpose([_ratio(first), _ratio(second)])
    sizes = np.array([len(first), len(second)])
    gap, variance, people = float(ratios[1] - ratios[0]), variances.sum(), int(sizes.sum())
    if variance < 1e-20:
        return (1.0 if abs(gap) < 1e-12 else 0.0), Interval(gap, gap, gap, people)
    freedom, error = _welch_freedom(variances, sizes), np.sqrt(variance)
    margin = float(stats.t.ppf(0.975, freedom) * error)
    p = float(2 * stats.t.sf(abs(gap) / error, freedom))
    return p, Interval(gap, gap - margin, gap + margin, people)


def _welch_freedom(variances_of_means: Floats, sizes: Indices) -> float:
    """Return the Welch-Satterthwaite degrees of freedom."""
    return float(variances_of_means.sum() ** 2 / (variances_of_means**2 / (sizes - 1)).sum())


def _anova(groups: Sequence[Fractions]) -> float:
    shares = [each[:, 0] / each[:, 1] for each in groups]
    if not any(np.ptp(each) for each in shares):  # nobody differs from their own group
        return 0.0 if np.ptp(np.concatenate(shares)) else 1.0
    return float(stats.f_oneway(*shares).pvalue)
