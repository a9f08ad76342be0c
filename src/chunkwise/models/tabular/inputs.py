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
        picked = np.empty((len(given), len(inputs)), order="F")
        columns = [column for _, column in given.items()]
        for at, column in enumerate(columns[place] for place in inputs):
            if isinstance(column.dtype, pd.CategoricalDtype):
                column = column.cat.codes.where(column.notna())
            picked[:, at] = column.to_numpy(np.float64, na_value=np.nan)
    else:
        picked = np.asarray(given)[:, inputs]
    with np.errstate(over="ignore"):
        return np.asarray(picked.astype(dtype), np.float64)


def as_pandas(given: Any) -> Any:
    return given.to_pandas() if hasattr(given, "to_pandas") else given


def categorical_places(given: Any) -> list[int]:
    dtypes = given.dtypes if isinstance(given, pd.DataFrame) else []
    return [at for at, dtype in enumerate(dtypes) if isinstance(dtype, pd.CategoricalDtype)]


def with_categories(given: pd.DataFrame, categories: Mapping[int, Sequence[Any]]) -> pd.DataFrame:
    """Give categorical columns, by position, the categories that a model was fitted on."""
    recoded = given.copy(deep=False)
    for place, fitted in categories.items():
        recoded.isetitem(place, given.iloc[:, place].cat.set_categories(fitted))
    return recoded
