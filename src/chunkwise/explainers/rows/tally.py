"""Running totals of a portfolio's values, decisions and reasons, for segments and for drift."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from operator import add
from typing import NamedTuple

import numpy as np
import pandas as pd

from chunkwise.arrays import Floats, Masks
from chunkwise.explanation.parts import ROUNDING
from chunkwise.metrics.intervals import wilson
from chunkwise.metrics.moments import Moments, margin_between

ALL_GROUPS = "(all groups)"


class Cases(NamedTuple):
    """Some explained rows or documents, as a tally needs them. Each array has one line a case."""

    values: Floats  # (cases, groups)
    score: Floats
    probability: Floats  # NaN if the model gives none
    is_flagged: Floats  # 1 if declined, or else if given the label; NaN if nothing is decided
    is_counted: Masks  # whether its reasons count: it is declined, or no case can be
    is_reason: Masks  # (cases, groups)
    is_first: Masks  # the same, for the strongest reason

    def at(self, places: object) -> "Cases":
        return Cases(*(each[places] for each in self))  # type: ignore[call-overload]


@dataclass(frozen=True)
class Tally:
    """The totals of some cases. Tallies add up."""

    values: Moments  # of the groups
    outcomes: Moments  # of the score, the probability and the flag
    counted: int  # the cases whose reasons count
    reasons: Floats  # in how many of those each group is a reason
    first: Floats  # and the strongest one

    @classmethod
    def of(cls, cases: Cases) -> "Tally":
        outcomes = np.column_stack([cases.score, cases.probability, cases.is_flagged])
        counted = cases.at(cases.is_counted)
        return cls(
            Moments.of(cases.values),
            Moments.of(outcomes),
            len(counted.score),
            counted.is_reason.sum(axis=0, dtype=float),
            counted.is_first.sum(axis=0, dtype=float),
        )

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*map(add, vars(self).values(), vars(other).values()))

    @property
    def count(self) -> int:
        return self.values.count

    def rates(self, groups: list[str]) -> pd.DataFrame:
        """Return how often each group is a reason, with Wilson's interval; the commonest first."""
        rate, first = (counts / (self.counted or np.nan) for counts in (self.reasons, self.first))
        low, high = np.transpose(
            [wilson(it, self.counted) if self.counted else (it, it) for it in rate]
        )
        columns = {"rate": rate, "low": low, "high": high, "first": first, "rows": self.counted}
        table = pd.DataFrame(columns, pd.Index(groups, name="group"))
        return table.sort_values(["rate", "first"], ascending=False, kind="stable")


def differences(
    segments: Mapping[Hashable, Tally], groups: list[str], against: Hashable | None = None
) -> pd.DataFrame:
    """Return each segment's mean values less those of the segment ``against``, or of all others."""
    tallies = list(segments.values())
    # The totals of the segments before and after each, so that the others take two additions.
    before = [None, *accumulate(tallies)]
    after = [*reversed(list(accumulate(reversed(tallies)))), None]
    # The last segment's gaps follow from the others'.
    tables, tests = {}, (len(tallies) - 1) * (len(groups) + 1)
    for at, (segment, own) in enumerate(segments.items()):
        if against is None:
            other = reduce(add, filter(None, [before[at], after[at + 1]]))
        elif segment == against:
            continue
        else:
            other = segments[against]
        pairs = (other.outcomes, own.outcomes), (other.values, own.values)
        (gap, *_), gaps = (mine.mean - theirs.mean for theirs, mine in pairs)
        (margin, *_), margins = (margin_between(*pair) for pair in pairs)
        (least, *_), leasts = (margin_between(*pair, tests) for pair in pairs)
        rounding = ROUNDING * max(abs(own.outcomes.mean[0]), *abs(own.values.mean))
        is_clear = abs(np.r_[gap, gaps]) > np.maximum(np.r_[least, leasts], rounding)
        order = np.lexsort((-abs(gaps), ~is_clear[1:]))
        gaps, margins = np.r_[gap, gaps[order]], np.r_[margin, margins[order]]
        names = pd.Index([ALL_GROUPS, *(groups[each] for each in order)], name="group")
        columns = {"difference": gaps, "low": gaps - margins, "high": gaps + margins}
        columns |= {"clear": is_clear[np.r_[0, order + 1]], "rows": own.count}
        tables[segment] = pd.DataFrame(columns, names)
    return pd.concat(tables, names=["segment"])
