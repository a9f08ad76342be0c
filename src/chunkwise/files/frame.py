"""A whole table as a DataFrame, each column typed from all of its cells."""

import datetime
import json
import re
from array import array
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from chunkwise.errors import InputError, brief, counted, folded, listed
from chunkwise.files.numbers import DECIMAL_MARKS, Number, read_number
from chunkwise.files.rows import Table, as_text, is_empty

MOST_CELLS = 200_000_000
_ROWS_AT_ONCE = 2048
_MISSING = re.compile(r"(?i)n/?a|nan|null|\\N|<NA>|#(n/a|div/0!|value!|ref!|name\?|num!|null!)")
# "none" may be a category like any other, so these mean missing only among numbers.
_MISSING_NUMBER = re.compile(r"(?i)none|missing|n\.a\.|[.?]|[-–—]{1,3}|#.{2,12}[!?]|#NV")
_DATE = re.compile(
    r"(?i)(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d)|\d\d?[- ]?[a-z]{3,9}\.?[- ]?"
    r"\d{2,4}|[a-z]{3,9}\.? \d\d?, \d{4})([T ,]+\d\d?:\d\d.{0,20})?"
)
MISSING_TO_PANDAS = re.compile(r"|N/?A|n/a|-?NaN|-?nan|NULL|null|None|<NA>|#N/?A")
_ZERO_LED = re.compile(r"\s*0[0-9]+\s*")
_BOOLEANS = {"true": True, "false": False}
_MOST_CODES = 10  # so few different numbers may be categories, as "1" is beside "2-3"


@dataclass(frozen=True)
class Frame:
    """``data`` is indexed by the rows' numbers in the file."""

    data: pd.DataFrame
    dates: list[str]  # columns kept as they were typed, since 01/02/2024 could be either day
    percentages: dict[str, str]  # columns read without their %, each with a cell to quote
    notes: list[str]


def read_frame(
    table: Table,
    columns: Sequence[str],
    categorical: Collection[str],
    decimal: str | None,
    fitted: Mapping[str, Collection[object]] | None = None,
    has_codes: bool = True,
) -> Frame:
    """``categorical`` columns stay text, and if the others may hold codes, so does 02134.

    The columns in ``fitted`` go to a fitted model, so they are not tidied. Each comes with the
    categories that the model was fitted on, or with none if those are not known.
    """
    fitted = fitted or {}
    saved = table.as_saved() if fitted and table.as_saved else {}
    numbers, read = _read_columns(table, columns)
    inferred = [column for column in read if column.name not in categorical]
    shown = {mark for column in inferred if (mark := column.own_decimal_mark())}
    usual = shown.pop() if len(shown) == 1 else None
    notes: list[str] = []
    data = {}
    for column in read:
        known, is_stated = fitted.get(column.name), column.name in categorical
        if known is not None and column.name in saved and not is_stated:
            data[column.name] = saved[column.name].set_axis(numbers)
            continue
        if known is not None and (is_stated or any(isinstance(each, str) for each in known)):
            values = column.for_a_model(known, is_stated, notes)
        elif is_stated:
            values = np.array([column.text_of(cell) for cell in column.cells], dtype=object)
        else:
            values = column.typed(decimal, usual, known is not None, has_codes, notes)
        series = pd.Series(values[np.frombuffer(column.codes, np.intc)], numbers).infer_objects()
        data[column.name] = (
            series.astype("category") if column.name in table.categorical else series
        )
    dates = [column.name for column in inferred if column.holds_dates()]
    percentages = {column.name: column.percentage for column in read if column.percentage}
    notes = [*table.notes.values(), *notes]
    return Frame(pd.DataFrame(data, copy=False), dates, percentages, notes)


def _read_columns(table: Table, names: Sequence[str]) -> tuple[pd.Index, list["_Column"]]:
    numbers = array("q")
    columns = {table.columns.index(name): _Column(name, table, numbers) for name in names}
    rows = table.rows()
    while batch := list(islice(rows, _ROWS_AT_ONCE)):
        if broken := next((row for row in batch if row.problem), None):
            raise InputError(f"Could not read {table.place(broken.number)}: {broken.problem}.")
        numbers.extend(row.number for row in batch)
        if len(numbers) * len(columns) > MOST_CELLS:
            raise InputError(f"{table.name} has over {MOST_CELLS:,} cells; give a sample of it.")
        for at, cells in enumerate(zip(*(row.cells for row in batch), strict=True)):
            if at in columns:
                columns[at].extend(cells)
    if not numbers:
        raise InputError(f"{table.name} has a header but no rows.")
    for column in columns.values():
        column.finish()
    return pd.Index(np.frombuffer(numbers, np.int64)), list(columns.values())


class _Column:
    """Each distinct cell is kept and read once."""

    def __init__(self, name: str, table: Table, row_numbers: Sequence[int]) -> None:
        self.name, self._table, self._row_numbers = name, table, row_numbers
        self.codes = array("i")
        self.percentage: str | None = None
        self._code_of: dict[Hashable, int] = {}

    def extend(self, cells: Sequence[Any]) -> None:
        code_of = self._code_of
        try:
            codes = [code_of.setdefault(cell, len(code_of)) for cell in cells]
        except TypeError:  # lists, from JSON or Parquet
            return self.extend([_hashable(cell) for cell in cells])
        self.codes.extend(codes)

    def finish(self) -> None:
        self.cells: list[Any] = list(self._code_of)
        self._code_of = {}
        self._counts = np.bincount(np.frombuffer(self.codes, np.intc))
        self._numbers: dict[int, Number] = {}
        self._words: list[int] = []  # neither numbers nor missing
        self._marked: list[int] = []  # missing, and not simply empty
        for code, cell in enumerate(self.cells):
            if is_empty(cell) or cell != cell:
                continue
            if number := read_number(cell):
                self._numbers[code] = number
            elif is_missing_number(str(cell)):
                self._marked.append(code)
            else:
                self._words.append(code)

    def text_of(self, cell: object) -> str | float:
        if is_empty(cell) or cell != cell:
            return np.nan
        return _tidied(as_text(cell))

    def holds_dates(self) -> bool:
        cells = (self.cells[code] for code in self._words)
        dates = sum(isinstance(c, datetime.date) or bool(_DATE.fullmatch(str(c))) for c in cells)
        return dates > (len(self._words) + len(self._numbers)) / 2

    def own_decimal_mark(self) -> str | None:
        """Return the one mark under which every cell is a number, if there is just one."""
        marks = self._possible_marks()
        return marks[0] if len(marks) == 1 and not self._words else None

    def typed(
        self,
        stated: str | None,
        usual: str | None,
        is_fitted: bool,
        has_codes: bool,
        notes: list[str],
    ) -> Any:
        """Return a value for each distinct cell."""
        unit_counts = Counter(number.unit for number in self._numbers.values())
        units = unit_counts.keys() - {""}
        few = len(self._numbers) <= _MOST_CODES
        has_labels = len(units) > 1 or (few and any(map(str.isalpha, units)))  # as "36 months"
        if has_codes and (zero_led := self._zero_led()):
            if not is_fitted:
                notes.append(
                    f"{brief(self.name)} is read as categories, since {zero_led} starts with a "
                    "zero; if it holds amounts, save them without."
                )
                return self._as_categories(notes)
            notes.append(
                f"In {brief(self.name)}, {zero_led} goes to the model without its zeros, as pandas "
                "reads it; if the model was fitted on text, name the column in --categorical."
            )
        if self._numbers and not self._words and not has_labels:
            if "%" in units:
                self._check_percentages()
            if units:
                notes.append(f"{brief(self.name)} is read as numbers, without its {listed(units)}.")
            self._note_missing(self._marked, notes)
            values = self._as_numbers(self._decimal_mark(stated, usual))
            has_points = any(isinstance(cell, str) and "." in cell for cell in self.cells)
            return values.astype(np.float64) if is_fitted and has_points else values
        if self._numbers:
            rarest = min(self._numbers, key=lambda code: unit_counts[self._numbers[code].unit])
            odd = self._quoted(self._words[0] if self._words else rarest)
            if not few and self._count(list(self._numbers)) > 4 * self._count(self._words):
                raise InputError(
                    f"Column {brief(self.name)} holds numbers, but also {odd}. Correct or empty "
                    "that cell, or name the column in --categorical or --drop."
                )
            notes.append(f"{brief(self.name)} is read as categories, since it has {odd}.")
        if is_fitted and not self._holds_booleans():
            return self.for_a_model((), False, notes)
        return self._as_categories(notes)

    def for_a_model(self, known: Collection[object], is_stated: bool, notes: list[str]) -> Any:
        """Return each distinct cell as text, untidied. What pandas takes for missing is missing."""
        texts = [as_text(cell) if cell == cell else "" for cell in self.cells]
        if not is_stated:
            texts = self._respelt(texts, known, notes)
        missing = [
            code
            for code, text in enumerate(texts)
            if self.cells[code] is None
            or (
                text not in known and (not text if is_stated else MISSING_TO_PANDAS.fullmatch(text))
            )
        ]
        self._note_missing([code for code in missing if texts[code]], notes)
        untidy = (code for code, text in enumerate(texts) if text and text != self.text_of(text))
        if not known and (code := next(untidy, None)) is not None:
            notes.append(
                f"{brief(self.name)} goes to the model as it is typed, even {self._quoted(code)}."
            )
        if not known and self._table.is_padded:
            self._table.notes["padded"] = (
                f"The model gets the cells of {self._table.name} without the spaces before them."
            )
        values = np.array(texts, dtype=object)
        values[missing] = np.nan
        return values

    def _respelt(self, texts: list[str], known: Collection[object], notes: list[str]) -> list[str]:
        """A spelling that the model never saw becomes the one that it did, if there is just one."""
        alike: dict[str, list[str]] = {}
        for each in known:
            if isinstance(each, str):
                alike.setdefault(spelling_key(each), []).append(each)
        found = ((text, alike.get(spelling_key(text), [])) for text in texts if text)
        own = {text: same[0] for text, same in found if len(same) == 1 and text != same[0]}
        if own:
            typed, fitted = next(iter(own.items()))
            notes.append(
                f"In {brief(self.name)}, cells are spelt as the model was fitted on them, such as "
                f"{brief(fitted)} for {brief(typed)}; to keep them as typed, give --categorical."
            )
        return [own.get(text, text) for text in texts]

    def _holds_booleans(self) -> bool:
        words = {str(self.cells[code]).strip().lower() for code in self._words}
        return bool(words) and not self._numbers and words <= _BOOLEANS.keys()

    def _zero_led(self) -> str | None:
        """Quote a cell such as 02134, if the column holds nothing but digits."""
        codes = (code for code in self._numbers if _ZERO_LED.fullmatch(str(self.cells[code])))
        if self._words or (code := next(codes, None)) is None:
            return None
        are_digits = all(as_text(self.cells[each]).strip().isdigit() for each in self._numbers)
        return self._quoted(code) if are_digits else None

    def _check_percentages(self) -> None:
        """Beside 12.5%, a bare 0.07 could be 7% or 0.07%. Only a zero is the same either way."""
        numbers = self._numbers.items()
        self.percentage = self._quoted(next(code for code, number in numbers if number.unit))
        for code, number in numbers:
            if not number.unit and (number.with_point or number.with_comma):
                raise InputError(
                    f"Column {brief(self.name)} has {self.percentage} and {self._quoted(code)}; "
                    "write all of its numbers with a % sign, or all without."
                )

    def _count(self, codes: list[int]) -> int:
        return int(self._counts[codes].sum())

    def _possible_marks(self) -> list[str]:
        numbers = self._numbers.values()
        return [m for m in DECIMAL_MARKS if all(each.under(m) is not None for each in numbers)]

    def _decimal_mark(self, stated: str | None, usual: str | None) -> str:
        marks = [mark for mark in self._possible_marks() if stated in (None, mark)]
        if not marks:
            odd = [
                next((code for code, n in self._numbers.items() if n.under(mark) is None))
                for mark in ([stated] if stated else DECIMAL_MARKS)
            ]
            wanted = f"the decimal mark {stated!r}" if stated else "one decimal mark"
            raise InputError(
                f"Column {brief(self.name)} has {' and '.join(map(self._quoted, odd))}; write all "
                f"of its numbers with {wanted}."
            )
        unclear = [code for code, n in self._numbers.items() if n.with_point != n.with_comma]
        if len(marks) == 1 or not unclear or usual:
            return marks[0] if len(marks) == 1 else usual or "."
        # Where the separator is a semicolon, 1.234 is as likely a thousand as not.
        if self._table.delimiter != ";" and all("," not in self.cells[code] for code in unclear):
            return "."
        raise InputError(
            f"Column {brief(self.name)} has {self._quoted(unclear[0])}, whose mark may be for "
            "decimals or for thousands; give --decimal point or --decimal comma."
        )

    def _as_numbers(self, mark: str) -> Any:
        values = np.full(len(self.cells), np.nan)
        values[list(self._numbers)] = [number.under(mark) for number in self._numbers.values()]
        is_whole = (abs(values) < 2**53).all() and (values == values.round()).all()
        return values.astype(np.int64) if is_whole else values

    def _as_categories(self, notes: list[str]) -> Any:
        missing = [code for code in self._marked if _MISSING.fullmatch(self.cells[code].strip())]
        self._note_missing(missing, notes)
        texts = np.array([self.text_of(cell) for cell in self.cells], dtype=object)
        texts[missing] = np.nan
        spellings: dict[str, Counter[str]] = {}
        for text, count in zip(texts, self._counts.tolist(), strict=True):
            if isinstance(text, str):
                spellings.setdefault(_key(text), Counter())[text] += count
        usual: dict[str, object] = {
            key: each.most_common(1)[0][0] for key, each in spellings.items()
        }
        if usual and usual.keys() <= _BOOLEANS.keys():
            usual = dict(_BOOLEANS)
        elif merged := [list(each) for each in spellings.values() if len(each) > 1]:
            notes.append(
                f"In {brief(self.name)}, spellings such as {listed(merged[0])} count as one; to "
                "keep them apart, name it in --categorical."
            )
        return np.array([usual[_key(t)] if isinstance(t, str) else t for t in texts], dtype=object)

    def _note_missing(self, codes: list[int], notes: list[str]) -> None:
        if codes:
            marks = listed(dict.fromkeys(self.cells[code].strip() for code in codes))
            cells = counted(self._count(codes), "cell")
            notes.append(f"In {brief(self.name)}, {marks} is taken to mean missing ({cells}).")

    def _quoted(self, code: int) -> str:
        number = self._row_numbers[self.codes.index(code)]
        return f"{brief(self.cells[code], 40)} on {self._table.unit} {number:,}"


def is_missing_number(text: str) -> bool:
    return bool(_MISSING.fullmatch(text := text.strip()) or _MISSING_NUMBER.fullmatch(text))


def spelling_key(text: str) -> str:
    """Two spellings of one category share a key."""
    return _key(_tidied(text))


def _tidied(text: str) -> str:
    return " ".join(normalize("NFC", text).replace("\0", "").split())


def _key(text: str) -> str:
    """Single letters stay apart, since a and A may well be two grades."""
    return folded(text.rstrip(".")) if len(text.rstrip(".")) > 1 else text


def _hashable(cell: object) -> Hashable:
    return cell if isinstance(cell, Hashable) else json.dumps(cell, default=str)
