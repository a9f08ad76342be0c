"""The cells of what a library's model is given, in whichever kind of table they come."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from chunkwise.arrays import Floats, Indices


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


def is_coded_as(dtype: object, fitted: Sequence[Any]) -> bool:
    """Say whether a dtype has just the categories that a model was fitted on, in their order."""
    if not isinstance(dtype, pd.CategoricalDtype):
        return False
    own = dtype.categories.tolist()
    return own == list(fitted) and list(map(type, own)) == list(map(type, fitted))


def as_pandas(given: Any) -> Any:
    return given.to_pandas() if hasattr(given, "to_pandas") else given


def categorical_places(given: Any) -> list[int]:
    dtypes = given.dtypes if isinstance(given, pd.DataFrame) else []
    return [at for at, dtype in enumerate(dtypes) if isinstance(dtype, pd.CategoricalDtype)]


def with_categories(given: pd.DataFrame, categories: Mapping[int, Sequence[Any]]) -> pd.DataFrame:
    """Give categorical columns, by position, the categories that a model was fitted on."""
    recoded, dtypes = given.copy(deep=False), given.dtypes.tolist()
    for place, fitted in categories.items():
        if not is_coded_as(dtypes[place], fitted):
            recoded.isetitem(place, given.iloc[:, place].cat.set_categories(fitted))
    return recoded
