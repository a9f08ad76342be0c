"""A column's type, and the one place where a cell is read as that type."""

import datetime
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isinf, nan
from typing import Any
from unicodedata import normalize

import pandas as pd

from chunkwise.errors import brief, folded
from chunkwise.files.numbers import is_currency, read_number, unit_key
from chunkwise.files.rows import as_text, is_empty

MISSING = re.compile(r"(?i)n/?a|nan|null|\\N|<NA>|#(n/a|div/0!|value!|ref!|name\?|num!|null!)")
# "none" may be a category like any other, so these mean missing only among numbers.
_MISSING_NUMBER = re.compile(r"(?i)none|missing|n\.a\.|[.?]|[-–—]{1,3}|#.{2,12}[!?]|#NV")
_MISSING_TO_PANDAS = re.compile(r"N/?A|n/a|-?NaN|-?nan|NULL|null|None|<NA>|#N/?A")
_KINDS = {
    **dict.fromkeys(("integer", "floating", "mixed-integer-float", "decimal"), "number"),
    **dict.fromkeys(("datetime", "datetime64"), "time"),
    **{"boolean": "boolean", "date": "date"},
}
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False, "1.0": True, "0.0": False}
_WHOLE = re.compile(r"0*([0-9]+)(\.0)?")
_Note = Callable[[str, str], None]


class _Unreadable(Exception):
    """It holds the end of a sentence about the cell."""


def kind_of(column: pd.Series) -> str:
    is_category = isinstance(column.dtype, pd.CategoricalDtype)
    inferred = pd.api.types.infer_dtype(column.cat.categories if is_category else column)
    return _KINDS.get(inferred, "text")


@dataclass(frozen=True)
class ColumnType:
    """Once this is settled, a cell is read the same whichever cells come with it."""

    name: str
    kind: str = "text"  # or number, boolean, time or date
    categories: Collection[object] = ()  # as they should be spelt
    mark: str = "."  # for decimals
    unit: str = ""  # that its numbers may have; with none, only a currency is passed over
    as_typed: bool = False  # text, of which only an empty cell is missing

    def read(self, cells: Sequence[Any], problems: dict[int, str], notes: dict[str, str]) -> Any:
        """Return the values of cells as a file holds them, in an array of objects.

        Add to ``problems`` by position, and to ``notes`` by kind, keeping the first of each.
        """
        read, found = getattr(self, f"_{self.kind}"), list[Any]()

        def note(kind: str, remark: str) -> None:
            notes.setdefault(f"{kind} {self.name}", f"In {brief(self.name)}, {remark}.")

        for at, cell in enumerate(cells):
            is_gap = cell is None or cell != cell or (self.kind != "text" and is_empty(cell))
            try:
                found.append(nan if is_gap else read(cell, note))
            except _Unreadable as why:
                problems.setdefault(at, f"Column {brief(self.name)} has {brief(cell, 40)}, {why}.")
                found.append(nan)
        return pd.Series(found, dtype=object).to_numpy()

    def has(self, cell: object) -> bool:
        """Say whether a cell is one of the categories. The number 7 is the category "7" too."""
        return as_text(cell) in self._by_text

    def category_of(self, cell: object) -> object:
        """Return the one category that a cell is a spelling of, or else the cell."""
        text = as_text(cell)
        return self._by_text[text] if self.has(text) else self._by_key.get(category_key(text), cell)

    def _number(self, cell: Any, note: _Note) -> float:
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
            note(unit, f"cells are read as numbers, without their {brief(unit)}")
        return value

    def _boolean(self, cell: Any, note: _Note) -> object:
        found = _BOOLEANS.get(as_text(cell).strip().lower())
        return self._missing(cell, note, "which is not true or false") if found is None else found

    def _time(self, cell: Any, note: _Note) -> Any:
        try:
            return pd.Timestamp(datetime.datetime.fromisoformat(str(cell).strip()))
        except ValueError:
            return self._missing(cell, note, "which is not a date written as 2024-12-31")

    def _date(self, cell: Any, note: _Note) -> object:
        return time.date() if pd.notna(time := self._time(cell, note)) else nan

    def _text(self, cell: Any, note: _Note) -> object:
        if (text := as_text(cell)) in self._by_text:
            return self._by_text[text]
        if not text or (text.isspace() and self._by_text and not self.as_typed):
            return nan
        is_a_mark = not self.as_typed and _MISSING_TO_PANDAS.fullmatch(text)
        if is_a_mark and category_key(text) not in self._by_key:
            note("missing", f"{brief(text)} is taken to mean missing")
            return nan
        return text

    def _missing(self, cell: Any, note: _Note, otherwise: str) -> float:
        if not is_missing_number(str(cell)):
            raise _Unreadable(otherwise)
        note("missing", f"{brief(cell.strip())} is taken to mean missing")
        return nan

    @cached_property
    def _by_text(self) -> dict[str, object]:
        return {as_text(each): each for each in self.categories if not pd.isna(each)}

    @cached_property
    def _by_key(self) -> dict[str, object]:
        """A key that two categories share stands for neither."""
        keys = {text: category_key(text) for text in self._by_text}
        counts = Counter(keys.values())
        return {key: self._by_text[text] for text, key in keys.items() if counts[key] == 1}


def is_missing_number(text: str) -> bool:
    return bool(MISSING.fullmatch(text := text.strip()) or _MISSING_NUMBER.fullmatch(text))


def tidied(text: str) -> str:
    return " ".join(normalize("NFC", text).replace("\0", "").split())


def spelling_key(text: str) -> str:
    """Two spellings of a word share a key. Single letters do not: a and A may be two grades."""
    text = tidied(text)
    return folded(text.rstrip(".")) if len(text.rstrip(".")) > 1 else text


def category_key(text: str) -> str:
    """Spreadsheets drop the zero of 02134, and pandas writes 7 as 7.0 in a column with a gap."""
    key = spelling_key(text)
    return whole[1] if (whole := _WHOLE.fullmatch(key)) else key
