"""Rows read as the model and the background have each column, alike for one row and for many."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cache, partial
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_scalar

from chunkwise.arrays import Masks
from chunkwise.errors import InputError, brief, find_name, listed
from chunkwise.explainers.rows.listing import shown
from chunkwise.files.cells import ColumnType, kind_of
from chunkwise.files.decimal_mark import Numerals, UnclearMark, decimal_mark, sizes_of
from chunkwise.files.numbers import read_number
from chunkwise.files.rows import as_text
from chunkwise.models.tabular.categories import (
    categories_in,
    hashed_categories,
    recognised,
    told_apart,
)
from chunkwise.models.tabular.imputation import in_pandas_or_numpy
from chunkwise.models.tabular.model import TableModel

# Given plain `object`, pandas looks it up under catch_warnings, which is not safe on threads.
_OBJECT = np.dtype(object)
_FAR, _FEWEST_FOR_RANGE = 20, 20  # a factor beyond the background's range, and its cells
_LONGEST_QUOTED = 80  # characters of a category
_MISSPELT_BACKGROUND = (
    "In {}, the model knows {} apart from the background's {}, so it is left as it is. If they are "
    "one category, spell the background as the training rows were."
)


@dataclass
class ReadRows:
    """Rows as the model gets them, and how that differs from what was given. All go by index."""

    frames: list[pd.DataFrame] = field(default_factory=list)
    problems: dict[int, str] = field(default_factory=dict)  # why a row is in no frame
    remarks: dict[int, list[str]] = field(default_factory=dict)
    given: dict[Hashable, pd.Series] = field(default_factory=dict)
    changed: dict[Hashable, set[int]] = field(default_factory=dict)  # rows with another value now
    # For each row, its columns that were respelt, each with the cell before and after.
    respelt: dict[int, list[tuple[Hashable, str, str]]] = field(default_factory=dict)

    def retyped(self, frame: pd.DataFrame) -> list[Hashable]:
        """Return the columns that came with another dtype. A dict's cells come with none."""
        dtypes = {name: cells.dtype for name, cells in self.given.items()}
        return [it for it in dtypes if dtypes[it] != _OBJECT and dtypes[it] != frame[it].dtype]

    @property
    def differs(self) -> bool:
        return any(self.changed.values()) or any(map(self.retyped, self.frames))

    def remark(self, rows: Iterable[int], text: str) -> None:
        for row in rows:
            self.remarks.setdefault(row, []).append(text)

    def below(self, background: pd.DataFrame) -> pd.DataFrame:
        """Put the one frame beneath the background, whose dtypes widen if the frame's had to."""
        [frame] = self.frames
        wider = {name: its for name, its in frame.dtypes.items() if its != background[name].dtype}
        return pd.concat([background.astype(wider), frame], ignore_index=True)


class RowReader:
    """Each column's type is settled when this is made. ``as_typed`` columns are never respelt."""

    def __init__(
        self,
        model: TableModel,
        background: pd.DataFrame,
        as_typed: Collection[Hashable] = (),
        texts: Collection[Hashable] = (),
    ) -> None:
        self._model, self.background, self.notes = model, background, list[str]()
        self.types: dict[Hashable, ColumnType] = {}
        self._as_typed, self._texts = {*as_typed, *texts}, texts
        self._recorded: set[Hashable] = set()  # columns whose categories the model lists
        self._hashed: set[Hashable] = set()  # and those of which it keeps only hashes
        for name, recorded in model.recorded_types(background).items():
            column, categories = background[name], recorded.categories
            if categories:
                self._recorded.add(name)
            elif recorded.as_typed:
                self._hashed.add(name)
                categories = hashed_categories(model, background, name)
            elif name not in texts:
                categories = categories_in(column)
            as_it_is = recorded.as_typed or name in self._as_typed
            self.types[name] = ColumnType(str(name), kind_of(column), categories, as_typed=as_it_is)
            if recorded.categories or recorded.as_typed:
                self._respell_background(name)

    def one(self, row: object, every_column: pd.Index) -> ReadRows:
        """Read one row in any form. A bare list of cells has ``every_column``."""
        columns = _columns_of(in_pandas_or_numpy(row, "The row"), every_column)
        try:
            own = {name: columns[find_name("column", name, columns)] for name in self.types}
        except InputError as error:
            raise InputError(f"The row lacks one of the background's columns. {error}") from None
        read = self.read(pd.DataFrame(own))
        if read.problems:
            raise InputError(read.problems[0])
        return read

    def read(self, rows: pd.DataFrame) -> ReadRows:
        """Read rows that have the model's columns and an index of distinct numbers.

        A gap or a fraction turns a column of whole numbers into floats. Such rows get a frame of
        their own, so that the model sees no row differently for the company that it is in.
        """
        read, columns, wide = ReadRows(), {}, {}
        for name, usual in self.background.items():
            columns[name], fits = self._column(name, rows[name], usual, read)
            if not fits.all():
                wide[name] = ~fits
        patterns = np.column_stack([rows.index.isin(list(read.problems)), *wide.values()])
        distinct, pattern_of = np.unique(patterns, axis=0, return_inverse=True)
        for at, (is_refused, *are_wide) in enumerate(distinct):
            if is_refused:
                continue
            dtypes = dict(self.background.dtypes)
            for name in compress(wide, are_wide):
                dtypes[name] = np.dtype(float) if dtypes[name].kind in "iu" else _OBJECT
            chosen = slice(None) if len(distinct) == 1 else pattern_of.ravel() == at
            cells = {name: _cast(columns[name][chosen], dtypes[name]) for name in columns}
            read.frames.append(pd.DataFrame(cells))
        return read

    def _respell_background(self, name: Hashable) -> None:
        column = self.background[name]
        if spellings := {it: own for it, own in self._spellings(name, column) if _is_new(it, own)}:
            cells = column.astype(_OBJECT).map(lambda cell: spellings.get(cell, cell))
            self.background = self.background.copy()
            self.background[name] = cells.astype(
                "category" if _is_category(column) else column.dtype
            )
            typed, fitted = next(iter(spellings.items()))
            self.notes.append(
                f"In {brief(name)}, cells are spelt as the model was fitted on them, such as "
                f"{brief(fitted, _LONGEST_QUOTED)} for {brief(typed, _LONGEST_QUOTED)}."
            )

    def _spellings(self, name: Hashable, cells: pd.Series) -> Iterator[tuple[Any, Any]]:
        """Yield each distinct cell with the category that it stands for, or else with itself."""
        own = self.types[name]
        is_fixed = name in self._as_typed or own.kind != "text"
        for cell in cells.dropna().unique().tolist():
            yield cell, cell if is_fixed else own.category_of(cell)

    def _column(
        self, name: Hashable, given: pd.Series, usual: pd.Series, read: ReadRows
    ) -> tuple[pd.Series, Masks]:
        """Return a column's values, and which of them the background's dtype can hold."""
        own, dtype = self.types[name], usual.dtype
        if own.kind != "text" and kind_of(given) == "text":
            given = self._parsed(name, given.astype(_OBJECT), read)
        read.given[name], read.changed[name] = given, set()
        cells = self._as_categories(name, given, read) if own.categories else given
        is_gap = cells.isna().to_numpy()
        if is_gap.any() and name not in self._texts and not usual.hasnans:
            never = f"{brief(name)} is missing, as it never is in the background."
            read.remark(cells.index[is_gap], never)
        if own.kind == "number" and not own.categories:
            _remark_on_far(name, cells, usual, read)
        if is_gap.any() and given.dtype == _OBJECT != dtype:  # None becomes NaN, for one
            gaps = given[is_gap].items()
            read.changed[name].update(row for row, gap in gaps if not isinstance(gap, float))
        return cells, self._fitting(name, cells, usual, read)

    def _fitting(self, name: Hashable, cells: pd.Series, usual: pd.Series, read: ReadRows) -> Masks:
        """Say which cells the background's dtype holds, and refuse those that no wider one may."""
        dtype, is_gap = usual.dtype, cells.isna().to_numpy()
        fits, refused = np.ones(len(cells), bool), np.zeros(len(cells), bool)
        if dtype == _OBJECT or dtype == cells.dtype:
            return fits
        why = f"which the background's column of {dtype} cannot hold; give both the same type"
        if _is_category(usual):
            fits = is_gap | cells.isin(dtype.categories).to_numpy()
            # Any other model may go by a category's code, and a new category has none.
            refused = ~fits & (name not in self._recorded | self._hashed)
            why = (
                "which is not among that column's categories in the background; correct it, or "
                "add the category"
            )
        elif dtype.kind in "iuf":
            plain = getattr(dtype, "numpy_dtype", dtype)
            numbers = _as_floats(cells)
            refused = np.isnan(numbers) & ~is_gap
            if dtype.kind == "f":
                with np.errstate(over="ignore", invalid="ignore"):
                    read.changed[name].update(cells.index[abs(numbers.astype(plain) - numbers) > 0])
            else:
                least, most = np.iinfo(plain).min, np.iinfo(plain).max
                fits = (numbers == numbers.round()) & (least <= numbers) & (numbers < most + 1)
                fits |= is_gap & hasattr(dtype, "na_value")
        elif not (isinstance(dtype, pd.StringDtype) and infer_dtype(cells) == "string"):
            can_hold = cache(partial(_can_hold, dtype))
            refused = np.array([not (is_scalar(cell) and can_hold(cell)) for cell in cells], bool)
        for row, cell in cells[refused].astype(_OBJECT).items():
            read.problems.setdefault(row, f"The row's {brief(name)} is {brief(cell)}, {why}.")
        return fits

    def _parsed(self, name: Hashable, given: pd.Series, read: ReadRows) -> pd.Series:
        """Read text among numbers or dates as a file's is. What is neither stays as it is."""
        own = self.types[name]
        sizes = sizes_of(_as_floats(self.background[name])) if own.kind == "number" else ()
        cells = given.to_numpy(copy=True)
        for at, (row, cell) in enumerate(given.items()):
            if not isinstance(cell, str):
                continue
            problems, numerals, number = dict[int, str](), Numerals(), read_number(cell)
            if number and own.kind == "number":
                numerals.add(cell, number, row)
            try:
                mark, remark = decimal_mark(numerals, sizes=sizes)
            except UnclearMark:
                read.problems[row] = (
                    f"The row's {brief(name)} is {brief(cell)}, whose mark may be for decimals or "
                    "for thousands; give it as a number."
                )
                continue
            [value] = replace(own, mark=mark).read([cell], problems, notes := dict[str, str]())
            if not problems:
                cells[at] = value
            elif number:
                read.problems.setdefault(row, problems[0])
            for note in [*notes.values(), *([f"In {brief(name)}, {remark}."] if remark else [])]:
                read.remark([row], note)
        return pd.Series(cells, given.index, _OBJECT)

    def _as_categories(self, name: Hashable, given: pd.Series, read: ReadRows) -> pd.Series:
        """Respell what stands for one of the categories, and remark on what stands for none."""
        own, cells = self.types[name], given
        unusual = given[~given.isin(own.categories) & given.notna()].astype(_OBJECT)
        unusual = unusual[np.array([is_scalar(cell) for cell in unusual], bool)]
        spellings = dict(self._spellings(name, unusual))
        known = self._known_to_model(name, spellings)
        for cell, rows in unusual.groupby(unusual, sort=False).groups.items():
            category = spellings[cell]
            typed, usual = brief(as_text(cell), _LONGEST_QUOTED), brief(category, _LONGEST_QUOTED)
            if cell in known:
                if category != cell:
                    read.remark(rows, _MISSPELT_BACKGROUND.format(brief(name), typed, usual))
                continue
            if _is_new(cell, category):
                for row in rows:
                    read.respelt.setdefault(row, []).append((name, typed, usual))
            elif not own.has(cell):
                read.remark(rows, self._on_unseen(name, typed))
            if category != cell:
                cells = given.astype(_OBJECT).copy() if cells is given else cells
                cells[rows] = category
                read.changed[name].update(rows)
        return cells

    def _known_to_model(self, name: Hashable, spellings: dict[Any, Any]) -> set[str]:
        """Return cells that are categories of their own to the model, though not the background's.

        Where the model lists no categories, the background only stands in for them, and may itself
        be misspelt. A cell that would stay as it is anyway is tried only on a model of hashes.
        """
        if name in self._recorded:
            return set()
        words = {cell: usual for cell, usual in spellings.items() if isinstance(cell, str)}
        respelt = {cell: usual for cell, usual in words.items() if usual != cell}
        unseen = [cell for cell in words if cell not in respelt and name in self._hashed]
        column = self._model, self.background, name
        return set(recognised(*column, [*told_apart(*column, respelt), *unseen]))

    def _on_unseen(self, name: Hashable, typed: str) -> str:
        some = listed(sorted(map(as_text, filter(pd.notna, self.types[name].categories))), 4)
        if name in self._recorded:
            return f"In {brief(name)}, the model was not fitted on {typed}; it knows {some}."
        return (
            f"In {brief(name)}, the background has no {typed}, so the model may not know it; it "
            f"has {some}."
        )


def _columns_of(row: object, every_column: pd.Index) -> dict[str, pd.Series]:
    if isinstance(row, pd.DataFrame):
        if len(row) != 1:
            raise InputError(f"Give one row to explain, not {len(row):,}: X.iloc[[0]], say.")
        return {str(name): column.reset_index(drop=True) for name, column in row.items()}
    if isinstance(row, np.ndarray | list | tuple):
        cells = np.asarray(row, dtype=_OBJECT).ravel()
        if len(cells) == len(every_column):
            row = dict(zip(every_column, cells, strict=True))
    if isinstance(row, pd.Series | Mapping):
        return {str(name): pd.Series([cell], dtype=_OBJECT) for name, cell in row.items()}
    raise InputError(
        f"The row must be a Series, a dict, a DataFrame of one row, or {len(every_column):,} cells "
        f"in the background's order, not {brief(row)}."
    )


def _remark_on_far(name: Hashable, cells: pd.Series, usual: pd.Series, read: ReadRows) -> None:
    """A number in another unit, such as an income in thousands, is like any other to the model."""
    known, numbers = _as_floats(usual), _as_floats(cells)
    if len(known := known[np.isfinite(known)]) < _FEWEST_FOR_RANGE:
        return
    least, most, sizes = known.min(), known.max(), abs(numbers)
    is_far = (sizes / _FAR > (max(-least, most) or np.inf)) | ((sizes > 0) & (sizes < least / _FAR))
    for row, number in zip(cells.index[is_far], numbers[is_far], strict=True):
        outside = f"{shown(number)} is far outside the background's {shown(least)} to {shown(most)}"
        read.remark([row], f"In {brief(name)}, {outside}; check its unit.")


def _is_new(cell: object, category: object) -> bool:
    return as_text(cell) != as_text(category)


def _is_category(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def _as_floats(cells: pd.Series) -> Any:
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


def _can_hold(dtype: Any, cell: Any) -> bool:
    with suppress(TypeError, ValueError, OverflowError):
        # pandas would guess at the order of a date's parts, with a warning.
        if not (isinstance(cell, str) and dtype.kind in "mM"):
            kept = pd.Series([cell], dtype=_OBJECT).astype(dtype).iloc[0]
            return bool(pd.isna(kept) if pd.isna(cell) else kept == cell)
    return False


def _cast(cells: pd.Series, dtype: Any) -> pd.Series:
    if _is_category(cells) and isinstance(dtype, pd.CategoricalDtype):
        return cells.cat.set_categories(dtype.categories, dtype.ordered)
    if dtype.kind in "iuf" and cells.dtype != dtype and cells.hasnans:
        cells = cells.astype(_OBJECT).where(cells.notna(), np.nan)
    with np.errstate(over="ignore"):
        return cells.astype(dtype)
