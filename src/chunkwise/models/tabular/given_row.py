"""One row in any of the forms that it may be given in, as a cell for each key."""

from collections.abc import Collection, Hashable, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from chunkwise.errors import InputError, brief, folded, listed
from chunkwise.models.tabular.imputation import in_pandas_or_numpy

# Given plain `object`, pandas looks it up under catch_warnings, which is not safe on threads.
OBJECT = np.dtype(object)


def key_of(column: Hashable, keys: Collection[str], columns: pd.Index) -> str:
    """Find a column's key, whose case and spacing may differ."""
    if (name := str(column)) in keys:
        return name
    alike = [key for key in keys if folded(key) == folded(name)]
    if len(alike) == 1:
        return alike[0]
    if alike:
        why = f"The column {brief(name)} could be {listed(alike)}; spell it exactly."
        raise InputError(why, column=name)
    taken = set(map(str, columns))
    spare = {folded(key): key for key in keys if key not in taken}
    near = get_close_matches(folded(name), spare, n=1)
    hint = f"Did you mean {brief(spare[near[0]])} for it? " if near else ""
    raise InputError(
        f"The row lacks one of the background's columns, {brief(name)}. {hint}Give each that the "
        "model reads, with None (null) for a missing cell.",
        column=name,
    )


class TypedCell(NamedTuple):
    """The cell of a DataFrame of one row, which comes with a dtype."""

    column: pd.Series


def as_series(cell: object) -> pd.Series:
    if isinstance(cell, TypedCell):
        return cell.column.reset_index(drop=True)
    return pd.Series([cell], dtype=OBJECT)


def cells_of(row: object, every_column: pd.Index) -> dict[str, Any]:
    row = in_pandas_or_numpy(row, "The row")
    if isinstance(row, pd.DataFrame):
        if len(row) != 1:
            raise InputError(f"Give one row to explain, not {len(row):,}: X.iloc[[0]], say.")
        return {str(name): TypedCell(column) for name, column in row.items()}
    if isinstance(row, np.ndarray | list | tuple):
        cells = np.asarray(row, dtype=OBJECT).ravel()
        if len(cells) == len(every_column):
            row = dict(zip(every_column, cells, strict=True))
    if isinstance(row, pd.Series | Mapping):
        return {str(name): cell for name, cell in row.items()}
    raise InputError(
        f"The row must be a Series, a dict, a DataFrame of one row, or {len(every_column):,} cells "
        f"in the background's order, not {brief(row)}."
    )
