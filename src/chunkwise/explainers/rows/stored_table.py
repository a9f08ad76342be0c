"""A table as JSON that reads back with the same cells and dtypes, as Parquet may not."""

import datetime
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from chunkwise.errors import InputError, brief

_AS_THEY_ARE = (type(None), bool, int, float, str)
# Any other cell is a list: the name of its type, and the cells that it is made of.
_TAKEN_APART: dict[type, Callable[[Any], list[Any]]] = {
    type(pd.NA): lambda _: [],
    type(pd.NaT): lambda _: [],
    pd.Timestamp: lambda it: [it.isoformat()],
    pd.Timedelta: lambda it: [it.isoformat()],
    pd.Period: lambda it: [str(it), it.freqstr],
    pd.Interval: lambda it: [it.left, it.right, it.closed],
    datetime.datetime: lambda it: [it.isoformat()],
    datetime.date: lambda it: [it.isoformat()],
    Decimal: lambda it: [str(it)],
    tuple: list,
    list: list,
}
_PUT_TOGETHER: dict[str, Callable[..., Any]] = {
    "NAType": lambda: pd.NA,
    "NaTType": lambda: pd.NaT,
    "Timestamp": pd.Timestamp,
    "Timedelta": pd.Timedelta,
    "Period": pd.Period,
    "Interval": pd.Interval,
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "Decimal": Decimal,
    "tuple": lambda *cells: cells,
    "list": lambda *cells: list(cells),
}


def dump_cell(cell: Any) -> Any:
    """Return what ``json.dumps`` takes, or raise a TypeError."""
    if isinstance(cell, np.number | np.bool_ | np.str_):
        cell = cell.item()
    if type(cell) in _AS_THEY_ARE:
        return cell
    if type(cell) not in _TAKEN_APART:
        raise TypeError(f"it holds a {type(cell).__name__}")
    return [type(cell).__name__, *map(dump_cell, _TAKEN_APART[type(cell)](cell))]


def load_cell(data: Any) -> Any:
    if not isinstance(data, list):
        return data
    name, *parts = data
    return _PUT_TOGETHER[name](*map(load_cell, parts))


def dump_column(column: pd.Series) -> dict[str, Any]:
    """Refuse a column that would not read back as it is."""
    try:
        data = _dumped(column)
        again = load_column(data)
        if again.dtype != column.dtype or not again.equals(column.reset_index(drop=True)):
            raise TypeError(f"its dtype is {column.dtype}")
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The background's column {brief(column.name)} cannot be saved, since {error}; give "
            "it as numbers, text, categories or dates."
        ) from error
    return data


def load_column(data: dict[str, Any]) -> pd.Series:
    if data["dtype"] == "category":
        categories = load_column(data["categories"])
        dtype = pd.CategoricalDtype(pd.Index(categories, categories.dtype), data["ordered"])
        return pd.Series(pd.Categorical.from_codes(data["cells"], dtype=dtype))
    dtype = pd.api.types.pandas_dtype(data["dtype"])
    cells = pd.Series(list(map(load_cell, data["cells"])), dtype=np.dtype(object))
    return pd.Series(cells.tolist(), dtype=dtype) if dtype != cells.dtype else cells


def _dumped(column: pd.Series) -> dict[str, Any]:
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return {
            "dtype": "category",
            "categories": _dumped(pd.Series(dtype.categories, dtype=dtype.categories.dtype)),
            "ordered": bool(dtype.ordered),
            "cells": column.cat.codes.tolist(),
        }
    return {"dtype": _name_of(dtype), "cells": list(map(dump_cell, column.tolist()))}


def _name_of(dtype: Any) -> str:
    """Return the name that pandas reads as this dtype. Its own names for text are ambiguous."""
    if isinstance(dtype, pd.StringDtype) and dtype.na_value is pd.NA:
        return f"string[{dtype.storage}]"
    return "utf8[pyarrow]" if str(dtype) == "string[pyarrow]" else str(dtype)
