"""The row to be explained: brought to the background's dtypes, and written out for people."""

import warnings
from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from chunkwise.errors import InputError, brief, find_name
from chunkwise.tables.groups import Groups
from chunkwise.text.spans import Span

_LONGEST_CELL = 200


def with_row(background: pd.DataFrame, row: object, every_column: pd.Index) -> pd.DataFrame:
    """Put the row beneath the background. A bare list of cells has ``every_column``."""
    cells = _cells(row, every_column)
    try:
        own = {column: cells[find_name("column", column, cells)] for column in background}
    except InputError as error:
        raise InputError(f"The row lacks one of the background's columns. {error}") from None
    return pd.DataFrame({name: _appended(column, own[name]) for name, column in background.items()})


def shown(cell: Any) -> str:
    if pd.api.types.is_scalar(cell) and pd.isna(cell):
        return "missing"
    if isinstance(cell, float | np.floating):
        return f"{cell:.0f}" if 1e5 <= abs(float(cell)) < 1e15 else f"{cell:.6g}"
    text = str(cell)
    return text if len(text) <= _LONGEST_CELL else text[: _LONGEST_CELL - 1] + "…"


def written_out(
    chunks: Groups, cells: Mapping[str, str]
) -> tuple[str, list[Span], list[list[Span]]]:
    """Write a line for each chunk, and say where its name and its columns' names stand."""
    text, names, columns = "", [], []
    for name, members in chunks.items():
        names.append(Span(len(text), len(text) + len(name)))
        text += "" if list(map(str, members)) == [name] else f"{name}: "
        spans = []
        for column in map(str, members):
            spans.append(Span(len(text), len(text) + len(column)))
            text += f"{column} = {cells[column]}; "
        columns.append(spans)
        text = text[:-2] + "\n"
    return text[:-1], names, columns


def _cells(row: object, columns: pd.Index) -> dict[str, Any]:
    if isinstance(row, pd.DataFrame):
        if len(row) != 1:
            raise InputError(f"Give one row to explain, not {len(row):,}: X.iloc[[0]], say.")
        return {str(name): column.iloc[0] for name, column in row.items()}
    if isinstance(row, pd.Series | Mapping):
        return {str(name): cell for name, cell in row.items()}
    if isinstance(row, np.ndarray | list | tuple):
        cells = np.asarray(row, dtype=object).ravel()
        if len(cells) == len(columns):
            return dict(zip(map(str, columns), cells, strict=True))
    raise InputError(
        f"The row must be a Series, a dict, a DataFrame of one row, or {len(columns):,} cells in "
        f"the background's order, not {brief(row)}."
    )


def _appended(column: pd.Series, cell: Any) -> pd.Series:
    """``X.iloc[0]`` turns whole numbers into floats, for one; this turns them back."""
    name: Hashable = column.name
    is_missing = pd.api.types.is_scalar(cell) and pd.isna(cell)
    is_category = isinstance(column.dtype, pd.CategoricalDtype)
    if is_category and not is_missing and cell not in column.cat.categories:
        raise InputError(
            f"The row's {brief(name)} is {brief(cell)}, which is not among that column's "
            "categories in the background; correct it, or add the category."
        )
    with suppress(TypeError, ValueError, OverflowError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        last = pd.Series([cell], dtype=object).astype(column.dtype)
        kept = last.iloc[0]
        is_float = pd.api.types.is_float_dtype(column) and not isinstance(cell, str)
        if pd.isna(kept) if is_missing else column.dtype == object or is_float or kept == cell:
            return pd.concat([column, last], ignore_index=True)
    if pd.api.types.is_integer_dtype(column) and (is_missing or isinstance(cell, float)):
        return _appended(column.astype(np.float64), np.nan if is_missing else cell)
    raise InputError(
        f"The row's {brief(name)} is {brief(cell)}, which the background's column of "
        f"{column.dtype} cannot hold; give both the same type."
    )
