"""The cells of what a library's model is given, in whichever kind of table they come."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from chunkwise.arrays import Floats, Indices

FEW_ROWS = 32  # for so few, the overhead of pandas outweighs a loop over the cells


def input_values(given: Any, inputs: Indices, dtype: type, absent: float = 0.0) -> Floats:
    """Pick some inputs, rounded to ``dtype``. A category is its code, and a missing cell is NaN.

    ``absent`` stands for the cells that a sparse matrix does not store.
    """
    given = as_pandas(given)
    if issparse(given):
        cells = given.tocsc()[:, inputs].tocoo()
        picked = np.full(cells.shape, absent)
        picked[cells.row, cells.col] = cells.data
    elif isinstance(given, pd.DataFrame):
        picked, columns = np.empty((len(given), len(inputs)), order="F"), {}
        needed = set(inputs.tolist())
        for place, (_, column) in enumerate(given.items()):
            if place in needed:
                columns[place] = _floats(column)
        for at, place in enumerate(inputs.tolist()):
            picked[:, at] = columns[place]
    else:
        picked = np.asarray(given)[:, inputs]
    with np.errstate(over="ignore"):
        return np.asarray(picked.astype(dtype), np.float64)


def _floats(column: pd.Series) -> Any:
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes = column.array.codes
        return np.where(codes < 0, np.nan, codes)
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return column.to_numpy()
    return column.to_numpy(np.float64, na_value=np.nan)


def as_objects(rows: pd.DataFrame) -> Any:
    """Copy a few rows to an array, with NaN for any missing cell. No Series is made of a column."""
    cells = rows.to_numpy(np.dtype(object), copy=True)
    cells[pd.isna(cells)] = np.nan
    return cells


def as_pandas(given: Any) -> Any:
    if isinstance(given, pd.DataFrame):  # which is slow to say that it lacks an attribute
        return given
    return given.to_pandas() if hasattr(given, "to_pandas") else given


def categorical_places(given: Any) -> list[int]:
    dtypes = given.dtypes.tolist() if isinstance(given, pd.DataFrame) else []
    return [at for at, dtype in enumerate(dtypes) if isinstance(dtype, pd.CategoricalDtype)]


def codes_of(categories: Sequence[Any]) -> dict[Any, int]:
    return {category: code for code, category in enumerate(categories)}


def coded_values(
    given: Any,
    inputs: Indices,
    dtype: type,
    codes: Mapping[int, Mapping[Any, int]],
    absent: float = 0.0,
) -> Floats:
    """Return ``input_values``, with the ``codes`` that a model gave each column's categories."""
    places = categorical_places(given)
    is_few = isinstance(given, pd.DataFrame) and len(given) <= FEW_ROWS
    if is_few and not places:
        given = given.to_numpy(np.float64, na_value=np.nan)
    elif is_few and all(place in codes for place in places):
        given = as_objects(given)
        for place in places:
            given[:, place] = [codes[place].get(cell, np.nan) for cell in given[:, place]]
    elif places:
        given = given.copy(deep=False)
        for place in (each for each in places if each in codes):
            given.isetitem(place, given.iloc[:, place].cat.set_categories(list(codes[place])))
    return input_values(given, inputs, dtype, absent)
