"""What the background shows of one column: all that reading or changing a cell needs of it."""

from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from math import floor, lcm, log10
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from chunkwise.arrays import Floats
from chunkwise.files.cells import ColumnType
from chunkwise.files.numbers import sizes_of

_FAR = 20  # a number is far if it is beyond the background's range by this factor
_FEWEST_FOR_RANGE = 20  # cells of the background
_SMALLEST_SIZES_KEPT = 3  # fewer would settle no mark
_STEPS_IN_A_SPREAD = 50  # at least, unless the column's own numbers are coarser
_LARGEST_SCALED = 1e100  # larger numbers are codes, whose squares may overflow
_MOST_DECIMALS = 6  # that a column's own unit is looked for in


@dataclass(frozen=True)
class NumberScale:
    """Where a column's numbers lie, and the step between readable ones."""

    low: float
    high: float
    middle: float  # the median
    spread: float  # the interquartile range, or else the standard deviation, or else 1
    step: float
    is_whole: bool

    @classmethod
    def of(cls, numbers: Floats, is_single: bool) -> "NumberScale":
        """``numbers`` are finite. If they were in single precision, 0.1 is 0.10000000149."""
        numbers = np.sort(numbers)  # so that the order of the rows changes no last digit
        places = np.array([0, 0.25, 0.5, 0.75, 1]) * (len(numbers) - 1)
        before, after = numbers[places.astype(int)], numbers[np.ceil(places).astype(int)]
        marks = before + (after - before) * (places % 1)
        if is_single:
            marks = marks.astype(np.float32).astype(str).astype(np.float64)
        low, lower, middle, upper, high = marks.tolist()
        spread = 1.0 if low == high else upper - lower or float(numbers.std()) or 1.0
        power = Decimal(10) ** floor(log10(spread) - log10(_STEPS_IN_A_SPREAD) + 1e-9)
        unit = _unit_of(numbers, 2e-7 if is_single else 1e-14)
        step = unit or power
        if unit and unit < power:
            both = (int(each.scaleb(_MOST_DECIMALS)) for each in (unit, power))
            step = Decimal(lcm(*both)).scaleb(-_MOST_DECIMALS)
        return cls(low, high, middle, spread, float(step), bool(unit and unit % 1 == 0))


@dataclass(frozen=True)
class ColumnFacts:
    """A summary of a column. A saved explainer stores these fields by name."""

    has_missing: bool
    span: tuple[float, float] | None = None  # of its numbers, if it has enough of them
    sizes: tuple[float, ...] = ()  # by which "1,234" is read as a thousand or as one
    # What a cell may be changed to. Earlier releases saved neither.
    scale: NumberScale | None = None
    categories: tuple[str | bool | int | float, ...] = ()  # that both it and the model have

    @classmethod
    def of(cls, column: pd.Series, type: ColumnType) -> "ColumnFacts":
        numbers = as_floats(column) if type.kind == "number" else np.empty(0)
        known = numbers[np.isfinite(numbers)]
        span = (float(known.min()), float(known.max())) if len(known) >= _FEWEST_FOR_RANGE else None
        is_single = getattr(column.dtype, "numpy_dtype", column.dtype) == np.float32
        usual = known[abs(known) < _LARGEST_SCALED]
        scale = NumberScale.of(usual, is_single) if len(usual) else None
        sizes = _telling_sizes(sizes_of(known))
        return cls(bool(column.hasnans), span, sizes, scale, _categories_in(column, type))

    def is_far(self, numbers: Any) -> Any:
        """Say of a number, or of each in an array, whether it looks to be in the wrong unit."""
        if self.span is None:
            return np.zeros(np.shape(numbers), bool)
        (least, most), sizes = self.span, abs(numbers)
        largest = max(-least, most)
        is_too_large = (sizes / _FAR > largest) & (largest > 0)
        return is_too_large | ((sizes > 0) & (sizes < least / _FAR))


def _categories_in(column: pd.Series, type: ColumnType) -> tuple[Any, ...]:
    if not (len(type.categories) or type.kind == "boolean"):
        return ()
    cells = (it.item() if isinstance(it, np.generic) else it for it in column.dropna().unique())
    plain = (cell for cell in cells if isinstance(cell, str | int | float))
    return tuple(sorted((it for it in plain if type.kind == "boolean" or type.has(it)), key=str))


def _unit_of(numbers: Floats, rounding: float) -> Decimal | None:
    """Return what the sorted numbers are all multiples of, such as 12, 1 or 0.25, if anything.

    A few numbers may share a factor by chance, so only their decimals count.
    """

    def are_whole(scaled: Floats) -> bool:
        return bool((abs(scaled - scaled.round()) <= rounding * abs(scaled)).all())

    distinct = numbers[np.append(True, numbers[1:] != numbers[:-1])]
    for decimals in range(_MOST_DECIMALS + 1):
        if max(-numbers[0], numbers[-1]) >= 2**62 / 10**decimals:
            break
        # A few of a million numbers usually show at once that they have more decimals.
        if are_whole(distinct[::256] * 10**decimals) and are_whole(distinct * 10**decimals):
            whole = (distinct * 10**decimals).round().astype(np.int64)
            factor = 1
            if len(numbers) >= _FEWEST_FOR_RANGE and np.gcd.reduce(whole[:256]) != 1:
                factor = int(np.gcd.reduce(whole)) or 1
            return Decimal(factor).scaleb(-decimals)
    return None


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
