"""What a fitted model takes in each column, and a table's cells made so."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from chunkwise.arrays import Indices, Masks
from chunkwise.errors import brief, counted, listed
from chunkwise.files.rows import as_text


class ColumnInput:
    """The base takes any cell as it is."""

    def takes_all(self, dtype: object) -> bool:
        """Say whether any column of this dtype will do as it is."""
        return type(self) is ColumnInput

    def convert(self, column: pd.Series) -> tuple[Any, Masks]:
        """Return the column for the model, and which of its cells the model cannot take."""
        raise NotImplementedError

    def why_not(self, cell: object) -> str:
        """Complete a sentence that has named the column and the cell."""
        raise NotImplementedError


@dataclass(frozen=True)
class Numbers(ColumnInput):
    may_be_missing: bool = True
    are_codes: bool = False  # of categories that were numbered before the model saw them

    def takes_all(self, dtype: object) -> bool:
        return self.may_be_missing and pd.api.types.is_numeric_dtype(dtype)

    def convert(self, column: pd.Series) -> tuple[Any, Masks]:
        missing = column.isna().to_numpy()
        if not pd.api.types.is_numeric_dtype(column):
            # A category's own number is meant, never its code.
            column = pd.to_numeric(column.astype(object), errors="coerce").astype(np.float64)
        return column, column.isna().to_numpy() & ~(missing & self.may_be_missing)

    def why_not(self, cell: object) -> str:
        if _is_missing(cell):
            return "the model takes no missing cells; fill it as was done for fitting"
        if self.are_codes:
            return (
                "the model was fitted on numbered categories and does not record their names; "
                "give the same numbers"
            )
        return "the model was fitted on numbers there; encode the column as was done for fitting"


class Ones(ColumnInput):
    def convert(self, column: pd.Series) -> tuple[Any, Masks]:
        return column, (column != 1).to_numpy(bool, na_value=True)

    def why_not(self, cell: object) -> str:
        return "the model has its constant there; give just the columns that it was fitted on"


@dataclass(frozen=True)
class Categories(ColumnInput):
    """The model knows these, in this order, whatever the order in the table."""

    known: Sequence[Any]
    unseen_is_missing: bool = False

    def codes(self, column: pd.Series) -> Indices:
        """Return each cell's place among the known, or -1. A file's 7 is the category "7" too."""
        found, cells = pd.factorize(column)
        places = {as_text(each): at for at, each in enumerate(self.known)}
        places |= {each: at for at, each in enumerate(self.known)}
        own = [places.get(cell, places.get(as_text(cell), -1)) for cell in cells.tolist()]
        codes: Indices = np.array([*own, -1], np.intp)[found]
        return codes

    def convert(self, column: pd.Series) -> tuple[Any, Masks]:
        codes = self.codes(column)
        refused = (codes < 0) & column.notna().to_numpy() & (not self.unseen_is_missing)
        return pd.Categorical.from_codes(codes, pd.Index(self.known)), refused

    def why_not(self, cell: object) -> str:
        return f"the model knows only {listed(self.known, 6)}; correct the cell"


class Levels(Categories):
    """A formula takes the categories themselves, and no missing cell."""

    def convert(self, column: pd.Series) -> tuple[Any, Masks]:
        codes = self.codes(column)
        return pd.Index(self.known).to_numpy()[codes], codes < 0


@dataclass(frozen=True)
class Unrecorded(ColumnInput):
    """Only a pandas category says which number each cell had in fitting."""

    reason: str

    def takes_all(self, dtype: object) -> bool:
        return isinstance(dtype, pd.CategoricalDtype)

    def convert(self, column: pd.Series) -> tuple[Any, Masks]:
        return column, np.ones(len(column), bool)

    def why_not(self, cell: object) -> str:
        return (
            f"{self.reason}. Give the column as a pandas category with the categories that it was "
            "fitted on, in the same order (a Parquet file keeps those of text)"
        )


class Hashed(ColumnInput):
    """CatBoost takes a category as any text or whole number, and keeps only a hash of it."""

    def convert(self, column: pd.Series) -> tuple[Any, Masks]:
        found, cells = pd.factorize(column)
        texts = np.array([*map(as_text, cells.tolist()), ""], dtype=object)
        codes, distinct = pd.factorize(texts)  # as a category, each is hashed just once
        return pd.Categorical.from_codes(codes[found], distinct), found < 0

    def why_not(self, cell: object) -> str:
        return (
            "CatBoost takes no missing category and does not record what stood for one in "
            "fitting; fill the cell with that"
        )


@dataclass(frozen=True)
class Schema:
    """A fitted model's columns, as far as it records them."""

    names: list[str] | None = None  # its own, in its order
    width: int | None = None
    is_named: bool = False  # by its user: some libraries make up names for an array's columns
    takes: Mapping[int, ColumnInput] = field(default_factory=dict)  # by position
    # Where the model records too little, what it takes depends on the dtypes of these rows.
    takes_for: Callable[[pd.DataFrame], Mapping[int, ColumnInput]] | None = None
    needs_frame: bool = False  # since an array cannot hold its categories
    constant_at: int | None = None  # where a column of ones goes, which is not among the names
    notes: tuple[str, ...] = ()


def are_made_up(names: Sequence[str], *prefixes: str) -> bool:
    return any(list(names) == [f"{start}{at}" for at in range(len(names))] for start in prefixes)


def refusal(takes: ColumnInput, column: pd.Series, at: int) -> str:
    [cell] = column.iloc[[at]].tolist()
    found = "a missing cell" if _is_missing(cell) else brief(cell, 40)
    return f"Column {brief(column.name)} has {found}, but {takes.why_not(cell)}."


def unseen_note(name: object, cells: Sequence[object], known: Collection[object]) -> str:
    return (
        f"In {brief(name)}, the model was not fitted on {listed(dict.fromkeys(cells), 4)} "
        f"({counted(len(cells), 'cell')}); it knows {listed(sorted(known, key=str), 4)}."
    )


def _is_missing(cell: Any) -> bool:
    return bool(pd.api.types.is_scalar(cell) and pd.isna(cell))
