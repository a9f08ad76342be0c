"""Counts, notes and the groups' importance over many rows, gathered a block at a time."""

from collections import Counter

import numpy as np
import pandas as pd

from chunkwise.attribution.estimators import USUAL_TOLERANCE
from chunkwise.errors import counted
from chunkwise.explainers.rows.block import PortfolioInfo, RowBlock
from chunkwise.explanation.parts import Z_95
from chunkwise.notes import Note

MISSING_SEGMENT = "(missing)"


class PortfolioSummary:
    """Running counts over a portfolio's rows, and the notes that follow from them."""

    def __init__(self, info: PortfolioInfo) -> None:
        self.rows = self.failed = 0
        self.decisions: Counter[str] = Counter()
        self.has_errors = False  # whether any standard error is above zero
        self.importance = Importance()
        self._tolerance = info.tolerance or USUAL_TOLERANCE
        self._notes = dict.fromkeys(info.notes)
        self._rows_over_tolerance = self._rows_with_notes = 0
        self._first_row_note: str | None = None

    @property
    def explained(self) -> int:
        return self.rows - self.failed

    def add(self, block: RowBlock, segments: object = None) -> None:
        facts = block.facts
        self.rows += len(facts)
        self.failed += int(facts["problem"].notna().sum())
        self.decisions.update(facts["decision"].dropna())
        self.importance.add(block, segments)
        self._notes |= dict.fromkeys(block.notes)

        row_notes = facts["notes"].dropna()
        self._rows_with_notes += len(row_notes)
        if self._first_row_note is None and len(row_notes):
            self._first_row_note = row_notes.iloc[0]

        sizes, errors = np.linalg.norm(block.values, axis=1), np.linalg.norm(block.stderr, axis=1)
        self.has_errors |= bool((errors > 0).any())
        self._rows_over_tolerance += int((errors > self._tolerance * sizes).sum())

    def notes(self) -> list[str]:
        notes = list(self._notes)
        if self._rows_over_tolerance:
            text = (
                f"The estimated error is over {self._tolerance:.0%} in "
                f"{counted(self._rows_over_tolerance, 'row')} of {self.rows:,}, as their standard "
                "errors show."
            )
            notes.append(Note("rows-over-tolerance", text))
        if self._rows_with_notes:
            rows = counted(self._rows_with_notes, "row")
            text = f"{rows} with a note, such as: {self._first_row_note}"
            notes.append(Note("rows-with-notes", text))
        return notes


class Importance:
    """Each group's mean absolute value, kept as running sums for each segment of the rows."""

    def __init__(self) -> None:
        self._sums: pd.DataFrame | None = None  # (segments, statistics × groups)

    def add(self, block: RowBlock, segments: object = None) -> None:
        """Add a block's rows. Those that were not explained have NaN values, and do not count."""
        values = block.values
        terms = {
            "rows": values.notna(),
            "size": values.abs(),
            "square": values**2,
            "value": values,
            "stderr": block.stderr,
        }
        keys = pd.Series(0 if segments is None else segments, index=values.index)
        sums = pd.concat(terms, axis=1).groupby(keys, observed=True).sum()
        self._sums = sums if self._sums is None else self._sums.add(sums, fill_value=0)

    def overall(self) -> pd.DataFrame:
        assert self._sums is not None
        return _importance_from(self._sums.sum())

    def by_segment(self) -> pd.DataFrame:
        assert self._sums is not None
        sums = self._sums[self._sums["rows"].iloc[:, 0] > 0]
        tables = {segment: _importance_from(own) for segment, own in sums.iterrows()}
        return pd.concat(tables, names=["segment"])


def _importance_from(sums: pd.Series) -> pd.DataFrame:
    """Return each group's mean size with Student's interval, widened by the values' own errors.

    Rows share one background, so their errors do not average out: they count at their mean size.
    """
    from scipy.special import stdtrit

    rows = int(sums["rows"].iloc[0])
    size, square, value, stderr = (
        sums[name] / (rows or np.nan) for name in ("size", "square", "value", "stderr")
    )
    error_of_mean = np.sqrt((square - size**2).clip(lower=0) / max(rows - 1, 1))
    margin = np.hypot(stdtrit(rows - 1, 0.975) * error_of_mean, Z_95 * stderr)  # NaN for one row
    columns = {
        "importance": size,
        "low": (size - margin).clip(lower=0),
        "high": size + margin,
        "mean": value,
        "rows": rows,
    }
    table = pd.DataFrame(columns).rename_axis("group")
    return table.sort_values("importance", ascending=False, kind="stable")
