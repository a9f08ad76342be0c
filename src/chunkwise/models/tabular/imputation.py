"""A model bound to a table, and its predictions on rows that are mixed from that table's cells."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from chunkwise.arrays import Indices
from chunkwise.errors import InputError, brief, listed
from chunkwise.files.groups import GivenGroups, Groups, covering, groups_among, restricted
from chunkwise.models.function import FunctionModel
from chunkwise.models.outputs import Outputs, check_same_labels
from chunkwise.models.tabular.inputs import as_pandas
from chunkwise.models.tabular.model import TableModel
from chunkwise.notes import Note

_MOST_SPARSE_CELLS = 200_000_000
# Given the numbers of some mixed rows: for each column, the rows of the table that supply it.
Sources = Callable[[Indices], Mapping[Hashable, Indices]]


@dataclass(frozen=True)
class BoundModel:
    """A model with the table that it is explained on, and the chunks of that table."""

    model: TableModel
    table: pd.DataFrame  # the columns that the model reads, in its order
    chunks: Groups  # every one of those columns, once
    notes: tuple[Note, ...]

    @classmethod
    def of(
        cls, model: FunctionModel, table: object, groups: GivenGroups, name: str
    ) -> "BoundModel":
        """``name`` is what messages call the table."""
        frame = as_frame(table, name)
        stated = groups_among(groups, frame.columns)
        form = "arrays" if isinstance(table, np.ndarray) else "DataFrames"
        bound = TableModel(model, frame.columns, "sparse matrices" if issparse(table) else form)
        read = set(bound.columns)
        unread = [column for column in frame.columns if column not in read]
        notes = [*bound.notes, *bound.unseen(frame[bound.columns])]
        if unread:
            text = f"Left out, since the model does not read them: {listed(unread)}."
            notes.append(Note("columns-not-read", text))
        chunks = covering(restricted(stated, read), bound.columns)
        return cls(bound, frame[bound.columns], chunks, tuple(notes))


def in_pandas_or_numpy(table: Any, name: str) -> Any:
    """Convert a polars or Arrow table, or a sparse matrix, and leave anything else as it is."""
    if not issparse(table):
        return as_pandas(table)
    if np.prod(table.shape) > _MOST_SPARSE_CELLS:
        raise InputError(f"{name} has over {_MOST_SPARSE_CELLS:,} cells; give fewer of its rows.")
    if table.count_nonzero() < table.nnz:
        raise InputError(
            f"{name} stores some zeros, which a model may tell from absent cells and chunkwise "
            "cannot; use eliminate_zeros(), or give an array with NaN for what is absent."
        )
    return table.toarray()


def as_frame(table: object, name: str) -> pd.DataFrame:
    table = in_pandas_or_numpy(table, name)
    if isinstance(table, np.ndarray) and table.ndim == 2:
        table = pd.DataFrame(table, columns=[f"x{at}" for at in range(table.shape[1])])
    if not isinstance(table, pd.DataFrame):
        raise InputError(
            f"{name} must be a pandas DataFrame or a two-dimensional array, not {brief(table)}."
        )
    if table.empty:
        raise InputError(f"{name} is empty; give a table with rows and columns.")
    names = pd.Index(map(str, table.columns))
    if names.has_duplicates:
        twice = listed(names[names.duplicated()].unique())
        raise InputError(f"{name} has more than one column called {twice}; rename them.")
    return table.reset_index(drop=True)


def beneath(others: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """Put rows beneath others, whose dtypes are widened wherever the rows' had to be."""
    usual = others.dtypes
    wider = {name: dtype for name, dtype in rows.dtypes.items() if dtype != usual[name]}
    return pd.concat([others.astype(wider) if wider else others, rows], ignore_index=True)


def group_numbers(groups: Groups, columns: Sequence[Hashable]) -> Indices:
    """Return the position of each column's group."""
    places = {column: at for at, members in enumerate(groups.values()) for column in members}
    return np.array([places[column] for column in columns])


def mixed_rows(
    table: pd.DataFrame, count: int, sources_of: Sources, batch_size: int
) -> Iterator[tuple[Indices, pd.DataFrame]]:
    """Yield ``count`` mixed rows a batch at a time, each with its rows' numbers."""
    for start in range(0, count, batch_size):
        numbers = np.arange(start, min(start + batch_size, count))
        yield numbers, gathered_rows(table, sources_of(numbers))


def gathered_rows(table: pd.DataFrame, sources: Mapping[Hashable, Indices]) -> pd.DataFrame:
    """Take each column's cells from its own list of rows."""
    columns = {}
    for name, column in table.items():
        is_plain = isinstance(column.dtype, np.dtype)
        cells = (column.to_numpy() if is_plain else column.array).take(sources[name])
        # As a Series with its dtype, so that none is inferred anew.
        columns[name] = pd.Series(cells, dtype=column.dtype, copy=False)
    return pd.DataFrame(columns, copy=False)


def predict_mixed(
    model: TableModel, table: pd.DataFrame, count: int, sources_of: Sources
) -> Iterator[tuple[Indices, Outputs]]:
    """Predict ``count`` mixed rows a batch at a time, and yield each with its rows' numbers."""
    first = None
    for numbers, rows in mixed_rows(table, count, sources_of, model.batch_size):
        outputs = model.predict(rows)
        if first is None:
            first = outputs
        check_same_labels(first, outputs)
        yield numbers, outputs


def predict_rows(model: TableModel, table: pd.DataFrame) -> Outputs:
    """Return predictions for the table's own rows."""
    starts, size = range(0, len(table), model.batch_size), model.batch_size
    parts = [model.predict(table.iloc[at : at + size].reset_index(drop=True)) for at in starts]
    for each in parts:
        check_same_labels(parts[0], each)
    return replace(parts[0], values=np.concatenate([each.values for each in parts]))
