"""``ColumnType``: what a column holds, and the one place where a cell is read as that type."""

import datetime
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from math import isinf, nan
from types import NoneType
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from chunkwise.errors import brief, folded
from chunkwise.files.numbers import is_currency, read_number, unit_key
from chunkwise.files.rows import as_text, is_empty
from chunkwise.notes import Note

MISSING = re.compile(r"(?i)n/?a|nan|null|\\N|<NA>|#(n/a|div/0!|value!|ref!|name\?|num!|null!)")
# "none" may be a category like any other, so these mean missing only among numbers.
_MISSING_NUMBER = re.compile(r"(?i)none|missing|n\.a\.|[.?]|[-–—]{1,3}|#.{2,12}[!?]|#NV")
_MISSING_TO_PANDAS = re.compile(r"N/?A|n/a|-?NaN|-?nan|NULL|null|None|<NA>|#N/?A")
_KINDS = {
    **dict.fromkeys(("integer", "floating", "mixed-integer-float", "decimal"), "number"),
    **dict.fromkeys(("datetime", "datetime64"), "time"),
    **{"boolean": "boolean", "date": "date"},
}
BOOLEAN_WORDS = {"true": True, "false": False}
_BOOLEANS = BOOLEAN_WORDS | {"1": True, "0": False, "1.0": True, "0.0": False}
_WHOLE = re.compile(r"0*([0-9]+)(\.0)?")
_PLAIN_NUMBER = {mark: re.compile(rf"-?[0-9]{{1,25}}([{mark}][0-9]{{1,25}})?") for mark in ".,"}
_AddNote = Callable[[str, str, str], None]  # takes a code, a kind and a remark


class _Unreadable(Exception):
    """A cell does not fit its column's type. The message ends a sentence about the cell."""


def kind_of(column: pd.Series) -> str:
    """Return the ``ColumnType.kind`` of a pandas column."""
    is_category = isinstance(column.dtype, pd.CategoricalDtype)
    inferred = pd.api.types.infer_dtype(column.cat.categories if is_category else column)
    return _KINDS.get(inferred, "text")


@dataclass(frozen=True)
class ColumnType:
    """A column's type. Once it is decided, each cell is read without regard to the others."""

    name: str
    kind: str = "text"  # or number, boolean, time or date
    categories: Collection[object] = ()  # as they should be spelt
    mark: str = "."  # for decimals
    unit: str = ""  # that its numbers may have; if there is none, any currency is allowed
    as_typed: bool = False  # the cells are text, and only an empty one is missing

    def read(self, cells: Sequence[Any], problems: dict[int, str], notes: dict[str, str]) -> Any:
        """Return the values of a file's cells, in an array of objects.

        A cell that cannot be read is NaN, and its message is added to ``problems`` under its
        position. ``notes`` keeps the first note of each kind for each column.
        """
        read, kinds = getattr(self, f"_{self.kind}"), set(map(type, cells)) - {NoneType}

        def note(code: str, kind: str, remark: str) -> None:
            if (key := f"{kind} {self.name}") not in notes:
                notes[key] = column_note(code, self.name, remark)

        found, others = self._plain_numbers(cells, kinds)
        # Cells are read once for each spelling. Other equal cells, such as 1 and True, may differ.
        known: dict[str, object] = {}
        for at in others:
            if type(cell := cells[at]) is str and cell in known:
                found[at] = known[cell]
                continue
            is_gap = cell is None or cell != cell or (self.kind != "text" and is_empty(cell))
            try:
                found[at] = nan if is_gap else read(cell, note)
            except _Unreadable as why:
                problems.setdefault(at, f"Column {brief(self.name)} has {brief(cell, 40)}, {why}.")
                found[at] = nan
            else:
                if type(cell) is str:
                    known[cell] = found[at]
        return np.fromiter(found, object, len(found))

    def _plain_numbers(
        self, cells: Sequence[Any], kinds: set[type]
    ) -> tuple[list[Any], Iterable[int]]:
        """Read the cells that are plainly numbers, as most are. Return the others' places too."""
        if self.kind == "number" and kinds <= {int, float}:
            with suppress(OverflowError):
                numbers = np.array(cells, np.float64)  # None becomes NaN
                return numbers.tolist(), np.flatnonzero(np.isinf(numbers)).tolist()
        elif self.kind == "number" and kinds == {str}:
            is_plain, mark = _PLAIN_NUMBER[self.mark].fullmatch, self.mark
            found = [
                (float(it.replace(mark, ".")) if is_plain(it) else None) if it else nan
                for it in cells
            ]
            return found, [at for at, each in enumerate(found) if each is None]
        return [nan] * len(cells), range(len(cells))

    def has(self, cell: object) -> bool:
        """Say whether a cell is one of the categories. The number 7 is the category "7" too."""
        return as_text(cell) in self._by_text

    def category_of(self, cell: object) -> object:
        """Return the one category that a cell is a spelling of, or else the cell."""
        text = as_text(cell)
        return self._by_text[text] if self.has(text) else self._by_key.get(category_key(text), cell)

    def _number(self, cell: Any, note: _AddNote) -> float:
        if (number := read_number(cell)) is None:
            return self._missing(cell, note, "which is not a number; correct or empty it")
        if (value := number.under(self.mark)) is None:
            raise _Unreadable(
                f"but its decimal mark is {self.mark!r}; write its numbers with one decimal mark"
            )
        if isinf(value):
            raise _Unreadable("which is infinite; correct or empty it")
        if unit := number.unit:
            if not (unit_key(unit) == unit_key(self.unit) if self.unit else is_currency(unit)):
                usual = f"numbers in {brief(self.unit)}" if self.unit else "plain numbers"
                raise _Unreadable(f"and the background has {usual}; write it as they are written")
            note("unit-removed", unit, f"cells are read as numbers, without their {brief(unit)}")
        return value

    def _boolean(self, cell: Any, note: _AddNote) -> object:
        found = _BOOLEANS.get(as_text(cell).strip().lower())
        return self._missing(cell, note, "which is not true or false") if found is None else found

    def _time(self, cell: Any, note: _AddNote) -> Any:
        try:
            return pd.Timestamp(datetime.datetime.fromisoformat(str(cell).strip()))
        except ValueError:
            return self._missing(cell, note, "which is not a date written as 2024-12-31")

    def _date(self, cell: Any, note: _AddNote) -> object:
        return time.date() if pd.notna(time := self._time(cell, note)) else nan

    def _text(self, cell: Any, note: _AddNote) -> object:
        if (text := as_text(cell)) in self._by_text:
            return self._by_text[text]
        if not text or (text.isspace() and self._by_text and not self.as_typed):
            return nan
        is_a_mark = not self.as_typed and _MISSING_TO_PANDAS.fullmatch(text)
        if is_a_mark and category_key(text) not in self._by_key:
            note("missing-marks", "missing", f"{brief(text)} is taken to mean missing")
            return nan
        return text

    def _missing(self, cell: Any, note: _AddNote, otherwise: str) -> float:
        if not is_missing_number(str(cell)):
            raise _Unreadable(otherwise)
        note("missing-marks", "missing", f"{brief(cell.strip())} is taken to mean missing")
        return nan

    @cached_property
    def _by_text(self) -> dict[str, object]:
        return {as_text(each): each for each in self.categories if not pd.isna(each)}

    @cached_property
    def _by_key(self) -> dict[str, object]:
        """Map each ``category_key`` to its category, except a key that two categories share."""
        keys = {text: category_key(text) for text in self._by_text}
        counts = Counter(keys.values())
        return {key: self._by_text[text] for text, key in keys.items() if counts[key] == 1}


def column_note(code: str, column: str, remark: str) -> Note:
    return Note(code, f"In {brief(column)}, {remark}.")


def is_missing_number(text: str) -> bool:
    """Say whether a cell in a column of numbers stands for a missing value."""
    return bool(MISSING.fullmatch(text := text.strip()) or _MISSING_NUMBER.fullmatch(text))


def tidied(text: str) -> str:
    return " ".join(normalize("NFC", text).replace("\0", "").split())


def spelling_key(text: str) -> str:
    """Return a key that is the same for spellings of one word, whatever their case or spacing.

    Single letters keep their case, since a and A may be two grades.
    """
    text = tidied(text)
    return folded(text.rstrip(".")) if len(text.rstrip(".")) > 1 else text


def category_key(text: str) -> str:
    """Return a ``spelling_key`` that is also the same for 7, 007 and 7.0.

    Spreadsheets drop leading zeros, and pandas writes 7 as 7.0 in a column with a missing value.
    """
    key = spelling_key(text)
    return whole[1] if (whole := _WHOLE.fullmatch(key)) else key
