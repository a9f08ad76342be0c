"""Converts the rows to explain to the types and spellings of the model and the background.

A row is read in the same way whether it comes alone or with others.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_scalar

from chunkwise.arrays import Masks
from chunkwise.errors import InputError, brief
from chunkwise.files.cells import column_note, kind_of
from chunkwise.files.numbers import MarkEvidence, UnclearMark, decimal_mark, read_number
from chunkwise.files.rows import as_text
from chunkwise.models.tabular.categories import ColumnCategories, is_respelt, quoted
from chunkwise.models.tabular.columns import ColumnFacts, as_floats
from chunkwise.models.tabular.given_row import OBJECT, TypedCell, as_series, cells_of, key_of
from chunkwise.models.tabular.model import TableModel
from chunkwise.notes import Note

_NUMBERS = {int, float, np.int32, np.int64, np.float32, np.float64}
_FLOATS = (float, np.floating)
_MOST_EXACT = 2**53  # whole numbers below this are floats too
_LONGEST_SHOWN = 200  # characters of a cell


@dataclass
class ReadRows:
    """Rows as the model gets them, and how they differ from those given.

    A row is identified by its label in the index of the rows given.
    """

    frames: list[pd.DataFrame] = field(default_factory=list)
    problems: dict[int, str] = field(default_factory=dict)  # why a row is in no frame
    remarks: dict[int, list[str]] = field(default_factory=dict)
    given: dict[Hashable, pd.Series] = field(default_factory=dict)
    changed: dict[Hashable, set[int]] = field(default_factory=dict)  # rows whose value changed
    # For each row, its columns that were respelt, each with the cell before and after.
    respelt: dict[int, list[tuple[Hashable, str, str]]] = field(default_factory=dict)

    def retyped(self, frame: pd.DataFrame) -> list[Hashable]:
        """Return the columns that came with another dtype. A dict's cells come with none."""
        dtypes = {name: cells.dtype for name, cells in self.given.items()}
        return [it for it in dtypes if dtypes[it] != OBJECT and dtypes[it] != frame[it].dtype]

    @property
    def differs(self) -> bool:
        return any(self.changed.values()) or any(map(self.retyped, self.frames))

    @property
    def sentences(self) -> int:
        """The number of things that there are to say of the cells."""
        return sum(map(len, self.remarks.values())) + sum(map(len, self.respelt.values()))

    def remark(self, rows: Iterable[int], note: str) -> None:
        for row in rows:
            self.remarks.setdefault(row, []).append(note)


class RowReader:
    """A reader of rows, which settles each column's type once, from the model and the background.

    ``as_typed`` columns and ``texts`` are never respelt. The attribute ``background`` is spelt as
    the model was fitted, and ``notes`` says where that changed it.
    """

    def __init__(
        self,
        model: TableModel,
        background: pd.DataFrame,
        as_typed: Collection[Hashable] = (),
        texts: Collection[Hashable] = (),
    ) -> None:
        self.background, self.as_typed, self._texts = background, as_typed, texts
        self.notes: list[Note] = []
        self._categories = {
            name: ColumnCategories(
                model, background, name, recorded, name in as_typed, name in texts
            )
            for name, recorded in model.recorded_types(background).items()
        }
        self.types = {name: each.type for name, each in self._categories.items()}
        for name, categories in self._categories.items():
            if categories.model_keeps:
                self._respell_background(name)
        self.facts = {
            name: ColumnFacts.of(column, self.types[name])
            for name, column in self.background.items()
        }
        self._dtypes = dict(self.background.dtypes)
        # By column, type and value: what a usual cell is read as, and as what it came if changed.
        self._read_before: dict[tuple[Hashable, type, object], tuple[Any, pd.Series | None]] = {}

    def one(self, row: object, every_column: pd.Index) -> ReadRows:
        """Read one row in any form, as ``read`` would. A list has a cell for ``every_column``.

        pandas takes longer over one cell than most models take over a row, so it is spared the
        plain numbers, and the categories and gaps that have been read before.
        """
        given, read, columns = cells_of(row, every_column), ReadRows(), {}
        for name in self.types:
            cell = given[key_of(name, given, every_column)]
            plain = self._plain_number(name, cell)
            columns[name] = self._cell(name, cell, read) if plain is None else plain
            if read.problems:
                raise InputError(read.problems[0], column=name)
        read.frames.append(pd.DataFrame(columns, copy=False))
        return read

    def numbers(self, row: Mapping[Any, Any], gaps: Collection[Hashable]) -> list[Any] | None:
        """Return a dict's cells if ``one`` would take each as a number, and say nothing of it.

        The columns in ``gaps`` may hold None or NaN.
        """
        found = []
        for name in self.types:
            cell = row.get(name, "")
            if name in gaps and (cell is None or (isinstance(cell, float) and cell != cell)):
                found.append(np.nan)
            elif (column := self._plain_number(name, cell)) is None:
                return None
            else:
                found.append(column[0])
        return found

    def as_table(self, row: object, every_column: pd.Index) -> pd.DataFrame:
        """Return one row's cells in the model's columns, as they were given."""
        given = cells_of(row, every_column)
        keys = {name: key_of(name, given, every_column) for name in self.types}
        return pd.DataFrame({name: as_series(given[key]) for name, key in keys.items()})

    def read(self, rows: pd.DataFrame) -> ReadRows:
        """Read rows that have the model's columns and an index of distinct numbers.

        A missing cell or a fraction turns a column of whole numbers into floats. Such rows get a
        frame of their own, so that they do not change how the model sees the other rows.
        """
        read, columns, wide = ReadRows(), {}, {}
        for name in self._dtypes:
            columns[name], fits = self._column(name, rows[name], read)
            if not fits.all():
                wide[name] = ~fits
        if len(rows) and not (wide or read.problems):
            cells = {name: _cast(columns[name], dtype) for name, dtype in self._dtypes.items()}
            read.frames.append(pd.DataFrame(cells))
            return read
        # Rows share a frame if they need the same columns widened.
        patterns = np.column_stack([rows.index.isin(list(read.problems)), *wide.values()])
        distinct, pattern_of = np.unique(patterns, axis=0, return_inverse=True)
        for at, (is_refused, *are_wide) in enumerate(distinct):
            if is_refused:
                continue
            dtypes = dict(self._dtypes)
            for name in compress(wide, are_wide):
                dtypes[name] = _widened(dtypes[name])
            chosen = slice(None) if len(distinct) == 1 else pattern_of.ravel() == at
            cells = {name: _cast(columns[name][chosen], dtypes[name]) for name in columns}
            read.frames.append(pd.DataFrame(cells))
        return read

    def categories_from_background(self, name: Hashable) -> Collection[object] | None:
        """Return a column's categories, or None if the model lists them."""
        return None if self._categories[name].model_keeps == "list" else self.types[name].categories

    def restore(
        self, name: Hashable, kind: str, categories: Collection[object] | None, facts: ColumnFacts
    ) -> None:
        """Take on what was learnt of a column from a background of which this has only part."""
        column = self._categories[name]
        known = column.type.categories if categories is None else categories
        self.types[name] = column.type = replace(column.type, kind=kind, categories=known)
        self.facts[name] = facts

    def _plain_number(self, name: Hashable, cell: Any) -> Any:
        """Return as a column a number that fits its dtype exactly and needs no note, or None."""
        column_type, dtype = self.types[name], self._dtypes[name]
        if isinstance(cell, TypedCell) and cell.column.dtype == dtype:
            cell = cell.column.array[0]
        if type(cell) not in _NUMBERS or dtype.kind not in "iuf" or column_type.categories:
            return None
        number = cell.item() if isinstance(cell, np.generic) else cell
        if not abs(number) < _MOST_EXACT or self.facts[name].is_far(number):
            return None
        plain = getattr(dtype, "numpy_dtype", dtype)
        if plain != np.float64 and not _holds_exactly(plain, number):
            return None
        column = np.array([number], plain)
        return column if dtype is plain else pd.array(column, dtype)

    def _cell(self, name: Hashable, cell: Any, read: ReadRows) -> Any:
        """Return any cell as a column, and add what became of it to the one row's ``read``."""
        dtype, key = self._dtypes[name], self._key_if_usual(name, cell)
        if key in self._read_before:
            column, changed_from = self._read_before[key]
            if changed_from is not None:
                read.given[name], read.changed[name] = changed_from, {0}
            return column.copy()
        said = read.sentences
        cells, fits = self._column(name, as_series(cell), read)
        if read.problems:
            return None
        column = _cast(cells, dtype if fits.all() else _widened(dtype))
        # A frame is quicker to make of arrays, but pandas would infer a dtype for one of objects.
        column = column if column.dtype == OBJECT else column.array
        if key and read.sentences == said:
            changed_from = read.given[name] if read.changed[name] else None
            self._read_before[key] = column.copy(), changed_from
        return column

    def _key_if_usual(self, name: Hashable, cell: Any) -> Any:
        """Return a key for a category, a gap or a truth value. There are only so many of those."""
        if cell is None or type(cell) is bool:
            return name, type(cell), cell
        if type(cell) in _NUMBERS and cell != cell:
            return name, type(cell), None
        is_category = (type(cell) is str or type(cell) in _NUMBERS) and self.types[name].has(cell)
        return (name, type(cell), str(cell)) if is_category else None

    def _respell_background(self, name: Hashable) -> None:
        column = self.background[name]
        spellings = self._categories[name].spellings(column)
        respelt = {cell: fitted for cell, fitted in spellings.items() if is_respelt(cell, fitted)}
        if not respelt:
            return
        cells = column.astype(OBJECT).map(lambda cell: respelt.get(cell, cell))
        self.background = self.background.copy()
        self.background[name] = cells.astype("category" if _is_category(column) else column.dtype)
        typed, fitted = next(iter(respelt.items()))
        text = (
            f"In {brief(name)}, cells are spelt as the model was fitted on them, such as "
            f"{quoted(fitted)} for {quoted(typed)}."
        )
        self.notes.append(Note("background-respelt", text))

    def _column(self, name: Hashable, given: pd.Series, read: ReadRows) -> tuple[pd.Series, Masks]:
        """Return a column's values, and which of them the background's dtype can hold."""
        column_type, dtype, facts = self.types[name], self._dtypes[name], self.facts[name]
        if column_type.kind != "text" and kind_of(given) == "text":
            given = self._parsed(name, given.astype(OBJECT), read)
        read.given[name], read.changed[name] = given, set()
        cells = self._as_categories(name, given, read) if column_type.categories else given
        is_missing = cells.isna().to_numpy()
        if is_missing.any() and name not in self._texts and not facts.has_missing:
            never = f"{brief(name)} is missing, as it never is in the background."
            read.remark(cells.index[is_missing], Note("unseen-missing", never))
        if column_type.kind == "number" and not column_type.categories:
            _remark_on_far(name, cells, facts, read)
        if is_missing.any() and given.dtype == OBJECT and dtype != OBJECT:  # None will become NaN
            missing = given[is_missing].items()
            read.changed[name].update(row for row, cell in missing if not isinstance(cell, float))
        return cells, self._fitting(name, cells, read)

    def _fitting(self, name: Hashable, cells: pd.Series, read: ReadRows) -> Masks:
        """Say which cells fit the background's dtype, and refuse any that widening cannot help."""
        dtype, is_missing = self._dtypes[name], cells.isna().to_numpy()
        fits, refused = np.ones(len(cells), bool), np.zeros(len(cells), bool)
        if dtype == OBJECT or dtype == cells.dtype:
            return fits
        why = f"which the background's column of {dtype} cannot hold; give both the same type"
        if isinstance(dtype, pd.CategoricalDtype):
            fits = is_missing | cells.isin(dtype.categories).to_numpy()
            if dtype.categories.dtype.kind in "iuf" and cells.dtype.kind in "bO":
                # True is among 0 and 1, but pandas would then convert it to a missing cell.
                fits &= np.array([not isinstance(cell, bool | np.bool_) for cell in cells], bool)
            # A model that records no categories may go by their codes, and a new one has none.
            if not self._categories[name].model_keeps:
                refused = ~fits
            why = (
                "which is not among that column's categories in the background; correct it, or "
                "add the category"
            )
        elif dtype.kind in "iuf":
            plain = getattr(dtype, "numpy_dtype", dtype)
            numbers = as_floats(cells)
            refused = np.isnan(numbers) & ~is_missing
            if dtype.kind == "f":
                with np.errstate(over="ignore", invalid="ignore"):
                    read.changed[name].update(cells.index[abs(numbers.astype(plain) - numbers) > 0])
            else:
                least, most = np.iinfo(plain).min, np.iinfo(plain).max
                fits = (numbers == numbers.round()) & (least <= numbers) & (numbers < most + 1)
                fits |= is_missing & hasattr(dtype, "na_value")
        elif not (isinstance(dtype, pd.StringDtype) and infer_dtype(cells) == "string"):
            can_hold = cache(partial(_can_hold, dtype))
            refused = np.array([not (is_scalar(cell) and can_hold(cell)) for cell in cells], bool)
        for row, cell in cells[refused].astype(OBJECT).items():
            read.problems.setdefault(row, f"The row's {brief(name)} is {brief(cell)}, {why}.")
        return fits

    def _parsed(self, name: Hashable, given: pd.Series, read: ReadRows) -> pd.Series:
        """Parse text in a column of numbers or dates, as in a file. Other text is left alone."""
        column_type, sizes = self.types[name], np.array(self.facts[name].sizes)
        cells = given.to_numpy(copy=True)
        for at, (row, cell) in enumerate(given.items()):
            if not isinstance(cell, str):
                continue
            problems, numerals, number = dict[int, str](), MarkEvidence(), read_number(cell)
            if number and column_type.kind == "number":
                numerals.add(cell, number, row)
            try:
                mark, remark = decimal_mark(numerals, sizes=sizes)
            except UnclearMark:
                why = (
                    f"The row's {brief(name)} is {brief(cell)}, whose mark may be for decimals or "
                    "for thousands; give it as a number."
                )
                read.problems.setdefault(row, why)
                continue
            notes: dict[str, str] = {}
            [value] = replace(column_type, mark=mark).read([cell], problems, notes)
            if not problems:
                cells[at] = value
            elif number:
                read.problems.setdefault(row, problems[0])
            for note in notes.values():
                read.remark([row], note)
            if remark:
                read.remark([row], column_note("decimal-mark", str(name), remark))
        return pd.Series(cells, given.index, OBJECT)

    def _as_categories(self, name: Hashable, given: pd.Series, read: ReadRows) -> pd.Series:
        """Respell what stands for one of the categories, and remark on what stands for none."""
        unusual = given[~given.isin(self.types[name].categories) & given.notna()].astype(OBJECT)
        unusual = unusual[np.array([is_scalar(cell) for cell in unusual], bool)]
        readings = self._categories[name].read(unusual, self.background)
        cells = given
        for cell, rows in unusual.groupby(unusual, sort=False).groups.items():
            category, note = readings[cell]
            if note:
                read.remark(rows, note)
            if is_respelt(cell, category):
                change = name, quoted(as_text(cell)), quoted(category)
                for row in rows:
                    read.respelt.setdefault(row, []).append(change)
            if category != cell:
                if cells is given:
                    cells = given.astype(OBJECT).copy()
                cells[rows] = category
                read.changed[name].update(rows)
        return cells


def shown(cell: Any) -> str:
    """Write a cell for people to read."""
    if isinstance(cell, _FLOATS):
        if cell != cell:
            return "missing"
        return f"{cell:.0f}" if 1e5 <= abs(float(cell)) < 1e15 else f"{cell:.6g}"
    if is_scalar(cell) and pd.isna(cell):
        return "missing"
    text = str(cell)
    return text if len(text) <= _LONGEST_SHOWN else text[: _LONGEST_SHOWN - 1] + "…"


def _remark_on_far(name: Hashable, cells: pd.Series, facts: ColumnFacts, read: ReadRows) -> None:
    """Catch numbers in the wrong unit, such as an income in thousands, which a model accepts."""
    if facts.span is None:
        return
    numbers, (least, most) = as_floats(cells), facts.span
    is_far = facts.is_far(numbers)
    for row, number in zip(cells.index[is_far], numbers[is_far], strict=True):
        outside = f"{shown(number)} is far outside the background's {shown(least)} to {shown(most)}"
        read.remark([row], Note("far-outside", f"In {brief(name)}, {outside}; check its unit."))


def _is_category(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def _widened(dtype: Any) -> Any:
    return np.dtype(float) if dtype.kind in "iu" else OBJECT


def _holds_exactly(dtype: Any, number: float) -> bool:
    if dtype.kind == "f":
        return abs(number) <= float(np.finfo(dtype).max) and float(dtype.type(number)) == number
    limits = np.iinfo(dtype)
    return bool(number % 1 == 0 and limits.min <= number <= limits.max)


def _can_hold(dtype: Any, cell: Any) -> bool:
    with suppress(TypeError, ValueError, OverflowError):
        # pandas would guess at the order of a date's parts, with a warning.
        if not (isinstance(cell, str) and dtype.kind in "mM"):
            kept = pd.Series([cell], dtype=OBJECT).astype(dtype).iloc[0]
            return bool(pd.isna(kept) if pd.isna(cell) else kept == cell)
    return False


def _cast(cells: pd.Series, dtype: Any) -> pd.Series:
    if _is_category(cells) and isinstance(dtype, pd.CategoricalDtype):
        return cells.cat.set_categories(dtype.categories, dtype.ordered)
    if dtype.kind in "iuf" and cells.dtype != dtype and cells.hasnans:
        cells = cells.astype(OBJECT).where(cells.notna(), np.nan)
    with np.errstate(over="ignore"):
        return cells.astype(dtype)
