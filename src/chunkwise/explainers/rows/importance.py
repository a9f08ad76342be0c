"""How much each group matters over many rows: the mean of its absolute values."""

import numpy as np
import pandas as pd

from chunkwise.explanation.parts import Z_95

MISSING = "(missing)"  # the segment of rows that have none


class Importance:
    """This takes rows a block at a time, and keeps only sums for each segment."""

    def __init__(self) -> None:
        self._sums: pd.DataFrame | None = None  # (segments, statistics × groups)

    def add(self, values: pd.DataFrame, stderr: pd.DataFrame, segments: object = 0) -> None:
        """Rows that were not explained, whose values are NaN, count for nothing."""
        terms = {"rows": values.notna(), "size": values.abs(), "square": values**2}
        table = pd.concat(terms | {"value": values, "stderr": stderr}, axis=1)
        keys = pd.Series(segments, index=values.index)
        sums = table.groupby(keys, observed=True).sum()
        self._sums = sums if self._sums is None else self._sums.add(sums, fill_value=0)

    def overall(self) -> pd.DataFrame:
        assert self._sums is not None
        return _estimated(self._sums.sum())

    def by_segment(self) -> pd.DataFrame:
        assert self._sums is not None
        sums = self._sums[self._sums["rows"].iloc[:, 0] > 0]
        found = {segment: _estimated(own) for segment, own in sums.iterrows()}
        return pd.concat(found, names=["segment"])


def _estimated(sums: pd.Series) -> pd.DataFrame:
    """The interval is Student's for the mean of a sample of rows, widened by the values' errors.

    Rows share one background, so their errors do not average out: they count at their mean size.
    """
    from scipy.special import stdtrit

    rows = int(sums["rows"].iloc[0])
    size, square, value, stderr = (
        sums[name] / (rows or np.nan) for name in ("size", "square", "value", "stderr")
    )
    of_rows = np.sqrt((square - size**2).clip(lower=0) / max(rows - 1, 1))
    margin = np.hypot(stdtrit(rows - 1, 0.975) * of_rows, Z_95 * stderr)  # NaN for one row
    found = {"importance": size, "low": (size - margin).clip(lower=0), "high": size + margin}
    table = pd.DataFrame(found | {"mean": value, "rows": rows}).rename_axis("group")
    return table.sort_values("importance", ascending=False, kind="stable")
