"""A streamed column's cells, read one by one as the kind of thing that another table holds."""

import datetime
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isinf, nan
from typing import Any

import pandas as pd

from chunkwise.errors import InputError, brief
from chunkwise.files.frame import MISSING_TO_PANDAS, is_missing_number, spelling_key
from chunkwise.files.numbers import read_number
from chunkwise.files.rows import Table, as_text, is_empty

_KINDS = {
    **dict.fromkeys(("integer", "floating", "mixed-integer-float", "decimal"), "number"),
    **dict.fromkeys(("datetime", "datetime64"), "time"),
    **{"boolean": "boolean", "date": "date"},
}
_WHOLE, _WITH_POINT = re.compile(r"-?[0-9]{1,40}"), re.compile(r"-?[0-9]{1,40}(\.[0-9]+)?")
_CURRENCY = re.compile(r"[A-Z]{0,2}[$€£¥₹]|USD|EUR|GBP|CHF|JPY|DM")
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
_CLEAR_LEAD = 20  # cells, by which one decimal mark settles a column


class _Unreadable(Exception):
    """It holds the end of a sentence about the cell."""


def kind_of(column: pd.Series) -> str:
    is_category = isinstance(column.dtype, pd.CategoricalDtype)
    inferred = pd.api.types.infer_dtype(column.cat.categories if is_category else column)
    return _KINDS.get(inferred, "text")


@dataclass(frozen=True)
class CellReader:
    """A cell is read the same whichever cells come with it."""

    name: str
    kind: str
    known: Collection[object] = ()  # categories, as they should be spelt
    mark: str = "."
    as_typed: bool = False  # text, of which only an empty cell is missing

    def read(
        self, cells: Sequence[Any], problems: dict[int, str], notes: dict[str, str]
    ) -> pd.Series:
        """Add to ``problems`` by position, and to ``notes`` by kind, keeping the first of each."""
        read, found = getattr(self, f"_{self.kind}"), list[Any]()

        def note(kind: str, remark: str) -> None:
            notes.setdefault(f"{kind} {self.name}", f"In {brief(self.name)}, {remark}.")

        for at, cell in enumerate(cells):
            try:
                found.append(nan if is_empty(cell) or cell != cell else read(cell, note))
            except _Unreadable as why:
                problems.setdefault(at, f"Column {brief(self.name)} has {brief(cell, 40)}, {why}.")
                found.append(nan)
        return pd.Series(found, dtype=float if self.kind == "number" else object)

    def _number(self, cell: Any, note: Callable[[str, str], None]) -> float:
        if isinstance(cell, str) and (_WITH_POINT if self.mark == "." else _WHOLE).fullmatch(cell):
            return float(cell)
        if (number := read_number(cell)) is None:
            return self._missing(cell, note, "which is not a number; correct or empty it")
        if (value := number.under(self.mark)) is None:
            raise _Unreadable(f"and its decimal mark is {self.mark!r}; correct the cell")
        if isinf(value):
            raise _Unreadable("which is infinite; correct or empty it")
        if number.unit and not _CURRENCY.fullmatch(number.unit):
            raise _Unreadable("and the background has plain numbers; write it as they are written")
        if number.unit:
            note(number.unit, f"cells are read as numbers, without their {brief(number.unit)}")
        return value

    def _boolean(self, cell: Any, note: Callable[[str, str], None]) -> object:
        found = _BOOLEANS.get(as_text(cell).strip().lower())
        return self._missing(cell, note, "which is not true or false") if found is None else found

    def _time(self, cell: Any, note: Callable[[str, str], None]) -> Any:
        try:
            return pd.Timestamp(datetime.datetime.fromisoformat(str(cell).strip()))
        except ValueError:
            return self._missing(cell, note, "which is not a date written as 2024-12-31")

    def _date(self, cell: Any, note: Callable[[str, str], None]) -> object:
        return time.date() if pd.notna(time := self._time(cell, note)) else nan

    def _text(self, cell: Any, note: Callable[[str, str], None]) -> object:
        if (text := as_text(cell)) in self._by_text or self.as_typed:
            return self._by_text.get(text, text)
        if (own := self._by_key.get(spelling_key(text))) is not None:
            such_as = f"{brief(own, 40)} for {brief(text, 40)}"
            note("respelt", f"cells are spelt as the model knows them, such as {such_as}")
            return own
        if MISSING_TO_PANDAS.fullmatch(text):
            note("missing", f"{brief(text)} is taken to mean missing")
            return nan
        return text

    def _missing(self, cell: Any, note: Callable[[str, str], None], otherwise: str) -> float:
        if not is_missing_number(str(cell)):
            raise _Unreadable(otherwise)
        note("missing", f"{brief(cell.strip())} is taken to mean missing")
        return nan

    @cached_property
    def _by_text(self) -> dict[str, object]:
        return {as_text(each): each for each in self.known if each == each and each is not None}

    @cached_property
    def _by_key(self) -> dict[str, object]:
        """A key that two categories share stands for neither."""
        keys = {text: spelling_key(text) for text in self._by_text}
        counts = Counter(keys.values())
        return {key: self._by_text[text] for text, key in keys.items() if counts[key] == 1}


class DecimalMarks:
    """This finds each column's decimal mark from the cells that only one mark makes a number."""

    def __init__(self, table: Table, names: Iterable[str]) -> None:
        self._table = table
        self._leads = dict.fromkeys(names, 0)  # of the point over the comma
        self._unclear: dict[str, tuple[str, int]] = {}  # a cell that could be either, and its row

    def see(self, name: str, cells: Sequence[Any], numbers: Sequence[int]) -> None:
        for cell, row in zip(cells, numbers, strict=True):
            if abs(self._leads.get(name, _CLEAR_LEAD)) >= _CLEAR_LEAD:
                return
            has_mark = isinstance(cell, str) and ("." in cell or "," in cell)
            if not has_mark or (number := read_number(cell)) is None:
                continue
            self._leads[name] += (number.with_comma is None) - (number.with_point is None)
            is_either = None not in number[:2] and number.with_point != number.with_comma
            # Where the separator is a semicolon, 1.234 is as likely a thousand as not.
            if is_either and ("," in cell or self._table.delimiter == ";"):
                self._unclear.setdefault(name, (cell, row))

    def of(self, name: str, stated: str | None) -> str:
        """A mark that is stated serves where the column's own cells leave it open."""
        if lead := self._leads.get(name):
            return "." if lead > 0 else ","
        if stated:
            return stated
        if len(shown := {lead > 0 for lead in self._leads.values() if lead}) == 1:
            return "." if shown.pop() else ","
        if name not in self._unclear:
            return "."
        cell, row = self._unclear[name]
        raise InputError(
            f"Column {brief(name)} has {brief(cell, 40)} on {self._table.place(row)}, whose mark "
            "may be for decimals or for thousands; give --decimal point or --decimal comma."
        )
