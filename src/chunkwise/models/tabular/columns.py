"""What the background shows of one column, which is all that reading a cell needs of its rows."""

from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from chunkwise.arrays import Floats
from chunkwise.files.numbers import sizes_of

_FAR = 20  # a number is far if it is beyond the background's range by this factor
_FEWEST_FOR_RANGE = 20  # cells of the background
_SMALLEST_SIZES_KEPT = 3  # fewer would settle no mark


@dataclass(frozen=True)
class ColumnFacts:
    """A summary of a column. A saved explainer stores these fields by name."""

    has_missing: bool
    span: tuple[float, float] | None = None  # of its numbers, if it has enough of them
    sizes: tuple[float, ...] = ()  # by which "1,234" is read as a thousand or as one

    @classmethod
    def of(cls, column: pd.Series, holds_numbers: bool) -> "ColumnFacts":
        numbers = as_floats(column) if holds_numbers else np.empty(0)
        known = numbers[np.isfinite(numbers)]
        span = (float(known.min()), float(known.max())) if len(known) >= _FEWEST_FOR_RANGE else None
        return cls(bool(column.hasnans), span, _telling_sizes(sizes_of(known)))

    def is_far(self, numbers: Any) -> Any:
        """Say of a number, or of each in an array, whether it looks to be in the wrong unit."""
        if self.span is None:
            return np.zeros(np.shape(numbers), bool)
        (least, most), sizes = self.span, abs(numbers)
        largest = max(-least, most)
        is_too_large = (sizes / _FAR > largest) & (largest > 0)
        return is_too_large | ((sizes > 0) & (sizes < least / _FAR))


def _telling_sizes(sizes: Floats) -> tuple[float, ...]:
    """Keep the few sizes that settle any decimal mark just as all of them would.

    What counts is whether some size is within a factor of 10 of a number, and whether all are
    whole. A range that wide cannot lie between the two ends of one power of ten.
    """
    powers = np.floor(np.log10(sizes))
    is_kept = (np.diff(powers, prepend=-np.inf) > 0) | (np.diff(powers, append=np.inf) > 0)
    is_kept[:_SMALLEST_SIZES_KEPT] = True
    is_kept[np.flatnonzero(sizes % 1)[:1]] = True
    return tuple(sizes[is_kept].tolist())


def as_floats(cells: pd.Series) -> Any:
    """Return NaN for what is missing or not a number."""
    if cells.dtype.kind in "biuf":
        return cells.to_numpy(np.float64, na_value=np.nan)
    if infer_dtype(cells, skipna=False) == "floating":
        return cells.to_numpy(np.float64)
    numbers = np.full(len(cells), np.nan)
    for at, cell in enumerate(cells):
        if isinstance(cell, Real | Decimal | np.bool_):
            with suppress(OverflowError):
                numbers[at] = cell
    return numbers
