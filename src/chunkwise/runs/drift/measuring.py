"""Two periods' cases, streamed into the changes of their means and their stability indices."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from chunkwise.arrays import Floats, Masks
from chunkwise.explainers.rows.tally import Cases, Tally
from chunkwise.metrics.moments import margin_between
from chunkwise.notes import Note
from chunkwise.runs.drift.record import MeanChange, refusal

_BINS = 10
_SAMPLED = 20_000  # of the earlier cases, whose deciles are the edges of the bins
_ROUNDING = 1e-9  # relative; values that are closer are the same value
_RISK = 0.05  # of any false "clear" among the changes; and as much among the indices
_FEW = 30  # cases
Period = Callable[[], Iterable[Cases]]  # which may be read more than once


class Measured(NamedTuple):
    groups: pd.DataFrame
    score: MeanChange
    probability: MeanChange | None
    decided: MeanChange | None
    counts: tuple[int, int]
    notes: tuple[Note, ...]


def measure(before: Period, after: Period, groups: list[str], unit: str) -> Measured:
    """Hold one batch at a time. The earlier period is read twice, the first time for the bins."""
    sample = _sample(before(), len(groups))
    rounding = _ROUNDING * (abs(sample).max(initial=0) or 1.0)
    edges = [_edges(column, rounding) for column in sample.T] if len(sample) else []
    old, old_bins = _totals(before(), edges, f"the first has under 2 explained {unit}s.")
    new, new_bins = _totals(after(), edges, f"the second has under 2 explained {unit}s.")

    tests = len(groups) + 1  # with the score, which comes last in the arrays below
    psi, chance = np.transpose([_stability(*bins) for bins in zip(old_bins, new_bins, strict=True)])
    is_unstable = chance < _RISK / tests
    change, margin = new.values.mean - old.values.mean, margin_between(old.values, new.values)
    is_clear = abs(change) > np.maximum(margin_between(old.values, new.values, tests), rounding)
    columns = {
        "change": change,
        "low": change - margin,
        "high": change + margin,
        "clear": is_clear,
        "before": old.values.mean,
        "after": new.values.mean,
        "psi": psi[:-1],
        "psi_clear": is_unstable[:-1],
    }
    for name, counts in (("rate", "reasons"), ("first", "first")):
        for when, tally in (("before", old), ("after", new)):
            columns[f"{name}_{when}"] = getattr(tally, counts) / (tally.counted or np.nan)
    table = pd.DataFrame(columns, pd.Index(groups, name="group"))

    margins = margin_between(old.outcomes, new.outcomes)
    # The score is among the figures that a gate watches. The other two stand alone.
    of_score = max(margin_between(old.outcomes, new.outcomes, tests)[0], rounding)
    least = [of_score, *np.maximum(margins[1:], _ROUNDING)]

    def outcome(at: int, psi: float | None = None, psi_clear: bool = False) -> MeanChange | None:
        was, now = float(old.outcomes.mean[at]), float(new.outcomes.mean[at])
        low, high = now - was - float(margins[at]), now - was + float(margins[at])
        found = MeanChange(was, now, low, high, bool(abs(now - was) > least[at]), psi, psi_clear)
        return None if np.isnan(was + now) else found

    score = outcome(0, float(psi[-1]), bool(is_unstable[-1]))
    assert score is not None
    notes = []
    if (fewest := min(old.count, new.count)) < _FEW:
        text = f"One period has only {fewest} {unit}s, so the intervals are rough and wide."
        notes.append(Note("few-cases", text))
    # An unclear change is mostly the noise of its group, so those go by how near to clear they are.
    strength = abs(change) / np.where(is_clear, 1, np.maximum(margin, rounding))
    return Measured(
        groups=table.iloc[np.lexsort((-strength, ~is_clear))],
        score=score,
        probability=outcome(1),
        decided=outcome(2),
        counts=(old.count, new.count),
        notes=tuple(notes),
    )


def _binned(cases: Cases) -> Floats:
    return np.column_stack([cases.values, cases.score])


def _sample(batches: Iterable[Cases], groups: int) -> Floats:
    """Keep the cases with the lowest random keys, since a file may be sorted by anything."""
    rng, kept, keys = np.random.default_rng(0), np.zeros((0, groups + 1)), np.zeros(0)
    for cases in batches:
        kept, keys = np.vstack([kept, _binned(cases)]), np.r_[keys, rng.random(len(cases.score))]
        lowest = np.argsort(keys)[:_SAMPLED]
        kept, keys = kept[lowest], keys[lowest]
    return kept


def _edges(values: Floats, rounding: float) -> Floats:
    """Return the upper ends of bins that each hold a tenth of the values, as far as ties allow.

    A value that fills a whole tenth has a bin to itself, or rarer ones below it would hide there.
    """
    deciles = np.quantile(values, np.linspace(0, 1, _BINS + 1), method="lower")
    tied = deciles[1:][np.diff(deciles) <= rounding]
    return np.unique(np.r_[deciles[1:-1] + rounding, tied - rounding])


def _totals(
    batches: Iterable[Cases], edges: list[Floats], if_few: str
) -> tuple[Tally, list[Floats]]:
    total, bins = None, [np.zeros(len(each) + 1) for each in edges]
    for cases in batches:
        total = Tally.of(cases) if total is None else total + Tally.of(cases)
        for counts, ends, column in zip(bins, edges, _binned(cases).T, strict=False):
            counts += np.bincount(np.searchsorted(ends, column), minlength=len(counts))
    if total is None or total.count < 2:
        raise refusal(if_few)
    return total, bins


def _stability(before: Floats, after: Floats) -> tuple[float, float]:
    """Return PSI = Σ (q − p) ln(q / p) of two histograms, and Pearson's p-value of their gap.

    A bin that is empty in one period takes the share of half a case there, but never more than the
    other period has: a small period lacks rare values by chance.
    """
    is_used: Masks = before + after > 0
    counts = np.array([before[is_used], after[is_used]])
    sizes = counts.sum(axis=1, keepdims=True)
    shares = counts / sizes
    p, q = np.where(counts > 0, shares, np.minimum(0.5 / sizes, shares[::-1]))
    expected = sizes * counts.sum(axis=0) / sizes.sum()
    # Yates's correction keeps one stray case in a rare bin from passing for a shift.
    pearson = (np.maximum(abs(counts - expected) - 0.5, 0) ** 2 / np.maximum(expected, 1)).sum()
    return float(((q - p) * np.log(q / p)).sum()), float(chdtrc(max(len(p) - 1, 1), pearson))
