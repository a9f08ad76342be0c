"""Which bin each cell falls in, for models that look their terms up in tables."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import issparse

from chunkwise.arrays import Floats, Indices
from chunkwise.models.tabular.inputs import FEW_ROWS, as_objects, as_pandas

MISSING = 0  # the bin of a missing cell


@dataclass(frozen=True)
class Intervals:
    """Bins of numbers, counted from 1. A number on an edge is in the bin above it."""

    edges: Floats
    special: Mapping[float, int] = field(default_factory=dict)  # numbers with bins of their own

    def __call__(self, cells: NDArray[Any]) -> Indices:
        numbers = cells.astype(np.float64, copy=False)
        bins: Indices = self.edges.searchsorted(numbers, "right") + 1
        for number, own in self.special.items():
            bins[numbers == number] = own
        bins[np.isnan(numbers)] = MISSING
        return bins


@dataclass(frozen=True)
class Members:
    """Bins of categories, each of which is looked up as ``spelt`` writes it."""

    bins: Mapping[Hashable, int]
    unseen: int  # the bin of any other category
    spelt: Callable[[Any], Hashable] = lambda cell: cell

    def __call__(self, cells: NDArray[Any]) -> Indices:
        if len(cells) <= FEW_ROWS:
            return np.array([self._of(cell) for cell in cells.tolist()], np.intp)
        codes, distinct = pd.factorize(cells)
        bins: Indices = np.array([*map(self._of, distinct.tolist()), MISSING], np.intp)[codes]
        return bins

    def _of(self, cell: Any) -> int:
        return MISSING if pd.isna(cell) else self.bins.get(self.spelt(cell), self.unseen)


Binning = Intervals | Members


def binned(given: Any, inputs: Sequence[int], binnings: Sequence[Binning]) -> Indices:
    """Put some inputs of a table in bins, each by its own binning: (binnings, rows)."""
    given = given.toarray() if issparse(given) else as_pandas(given)
    if not isinstance(given, pd.DataFrame):
        columns: Any = np.asarray(given).T
    elif len(given) <= FEW_ROWS:
        columns = as_objects(given).T
    else:
        columns = {at: _cells(given.iloc[:, at]) for at in set(inputs)}
    bins = np.empty((len(binnings), len(given)), np.intp)
    for row, at, binning in zip(bins, inputs, binnings, strict=True):
        row[:] = binning(columns[at])
    return bins


def _cells(column: pd.Series) -> Any:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return column.to_numpy()
    return column.to_numpy(np.dtype(object), na_value=np.nan)
