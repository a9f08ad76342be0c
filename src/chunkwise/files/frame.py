"""A whole table as a DataFrame, each column's type settled from all of its cells."""

import datetime
import json
import re
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from chunkwise.errors import InputError, brief, counted, listed
from chunkwise.files.cells import MISSING, ColumnType, is_missing_number, spelling_key, tidied
from chunkwise.files.decimal_mark import Numerals, UnclearMark, decimal_mark
from chunkwise.files.numbers import Number, is_multiple, read_number, unit_key
from chunkwise.files.rows import Table, as_text, is_empty

MOST_CELLS = 200_000_000
_ROWS_AT_ONCE = 2048
_DATE = re.compile(
    r"(?i)(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d)|\d\d?[- ]?[a-z]{3,9}\.?[- ]?"
    r"\d{2,4}|[a-z]{3,9}\.? \d\d?, \d{4})([T ,]+\d\d?:\d\d.{0,20})?"
)
_ZERO_LED = re.compile(r"\s*0[0-9]+\s*")
_BOOLEANS = {"true": True, "false": False}
_MOST_CODES = 10  # so few different numbers may be categories, as "1" is beside "2-3"


@dataclass(frozen=True)
class Frame:
    """``data`` is indexed by the rows' numbers in the file."""

    data: pd.DataFrame
    dates: list[str]  # columns kept as they were typed, since 01/02/2024 could be either day
    units: dict[str, str]  # that were taken off columns of numbers
    notes: list[str]


def read_frame(
    table: Table,
    columns: Sequence[str],
    categorical: Collection[str],
    decimal: str | None,
    fitted: Mapping[str, ColumnType] | None = None,
    has_codes: bool = True,
    sizes: Mapping[str, Any] | None = None,
) -> Frame:
    """``categorical`` columns stay text, and if the others may hold codes, so does 02134.

    The columns in ``fitted`` go to a fitted model, so they are not tidied. Each comes with what
    the model records of its type. A background may come with the ``sizes`` of the rows to explain.
    """
    fitted, sizes = fitted or {}, sizes or {}
    saved = table.as_saved() if fitted and table.as_saved else {}
    numbers, read = _read_columns(table, columns)
    inferred = [column for column in read if column.name not in categorical]
    in_file = [column.numerals for column in inferred if not column.words]
    notes: list[str] = []
    data = {}
    for column in read:
        wanted, is_stated = fitted.get(column.name), column.name in categorical
        if wanted and column.name in saved and not is_stated:
            data[column.name] = saved[column.name].set_axis(numbers)
            continue
        if wanted and (is_stated or any(isinstance(each, str) for each in wanted.categories)):
            values = column.for_a_model(replace(wanted, as_typed=is_stated), notes)
        elif is_stated:
            values = np.array([column.text_of(cell) for cell in column.cells], dtype=object)
        else:
            evidence = in_file, sizes.get(column.name, ()), decimal, table.delimiter, bool(wanted)
            mark = partial(decimal_mark, column.numerals, *evidence, other="the rows to explain")
            values = column.typed(wanted, mark, has_codes, notes)
        series = pd.Series(values[np.frombuffer(column.codes, np.intc)], numbers).infer_objects()
        data[column.name] = (
            series.astype("category") if column.name in table.categorical else series
        )
    dates = [column.name for column in inferred if column.holds_dates()]
    units = {column.name: column.unit for column in read if column.unit}
    return Frame(pd.DataFrame(data, copy=False), dates, units, [*table.notes.values(), *notes])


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
        self.numerals, self.unit = Numerals(), ""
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
        self.words: list[int] = []  # neither numbers nor missing
        self._marked: list[int] = []  # missing, and not simply empty
        for code, cell in enumerate(self.cells):
            if is_empty(cell) or cell != cell:
                continue
            if number := read_number(cell):
                self._numbers[code] = number
                self.numerals.add(cell, number, code)
            elif is_missing_number(str(cell)):
                self._marked.append(code)
            else:
                self.words.append(code)

    def text_of(self, cell: object) -> str | float:
        if is_empty(cell) or cell != cell:
            return np.nan
        return tidied(as_text(cell))

    def holds_dates(self) -> bool:
        cells = (self.cells[code] for code in self.words)
        dates = sum(isinstance(c, datetime.date) or bool(_DATE.fullmatch(str(c))) for c in cells)
        return dates > (len(self.words) + len(self._numbers)) / 2

    def typed(
        self,
        wanted: ColumnType | None,
        mark: Callable[[], tuple[str, str | None]],
        has_codes: bool,
        notes: list[str],
    ) -> Any:
        """Return a value for each distinct cell. ``mark`` settles the decimal mark, if need be."""
        unit_counts = Counter(number.unit for number in self._numbers.values())
        units = [unit for unit in unit_counts if unit]
        few = len(self._numbers) <= _MOST_CODES
        # "36 months" and "60 months" may be two categories, unless the model takes only numbers.
        are_labels = (
            few and any(map(str.isalpha, units)) and not (wanted and wanted.kind == "number")
        )
        if has_codes and (zero_led := self._zero_led()):
            if not wanted:
                notes.append(
                    f"{brief(self.name)} is read as categories, since {zero_led} starts with a "
                    "zero; if it holds amounts, save them without."
                )
                return self._as_categories(notes)
            notes.append(
                f"In {brief(self.name)}, {zero_led} goes to the model without its zeros, as pandas "
                "reads it; if the model was fitted on text, name the column in --categorical."
            )
        if self._numbers and not (self.words or are_labels or len(set(map(unit_key, units))) > 1):
            if units:
                self._check_multiples(bool(wanted))
                self.unit = units[0]
                notes.append(f"{brief(self.name)} is read as numbers, without its {listed(units)}.")
            values = self._as_numbers(mark, notes)
            has_points = any(isinstance(cell, str) and "." in cell for cell in self.cells)
            return values.astype(np.float64) if wanted and has_points else values
        if self._numbers:
            rarest = min(self._numbers, key=lambda code: unit_counts[self._numbers[code].unit])
            odd = self._quoted(self.words[0] if self.words else rarest)
            if not few and self._count(list(self._numbers)) > 4 * self._count(self.words):
                raise InputError(
                    f"Column {brief(self.name)} holds numbers, but also {odd}. Correct or empty "
                    "that cell, or name the column in --categorical or --drop."
                )
            notes.append(f"{brief(self.name)} is read as categories, since it has {odd}.")
        if wanted and not self._holds_booleans():
            return self.for_a_model(ColumnType(self.name), notes)
        return self._as_categories(notes)

    def for_a_model(self, wanted: ColumnType, notes: list[str]) -> Any:
        """Return each distinct cell as text, untidied. What pandas takes for missing is missing."""
        values = replace(wanted, kind="text").read(self.cells, {}, {})
        texts = {
            code: cell for code, cell in enumerate(self.cells) if isinstance(cell, str) and cell
        }
        self._note_missing([code for code in texts if pd.isna(values[code])], notes)
        if wanted.categories or wanted.as_typed:
            return values
        untidy = (code for code, text in texts.items() if text != self.text_of(text))
        if (code := next(untidy, None)) is not None:
            notes.append(
                f"{brief(self.name)} goes to the model as it is typed, even {self._quoted(code)}."
            )
        if self._table.is_padded:
            self._table.notes["padded"] = (
                f"The model gets the cells of {self._table.name} without the spaces before them."
            )
        return values

    def _holds_booleans(self) -> bool:
        words = {str(self.cells[code]).strip().lower() for code in self.words}
        return bool(words) and not self._numbers and words <= _BOOLEANS.keys()

    def _zero_led(self) -> str | None:
        """Quote a cell such as 02134, if the column holds nothing but digits."""
        codes = (code for code in self._numbers if _ZERO_LED.fullmatch(str(self.cells[code])))
        if self.words or (code := next(codes, None)) is None:
            return None
        are_digits = all(as_text(self.cells[each]).strip().isdigit() for each in self._numbers)
        return self._quoted(code) if are_digits else None

    def _check_multiples(self, is_fitted: bool) -> None:
        """Beside 12.5%, a bare 0.07 could be 7% or 0.07%. Only a zero is the same either way."""
        first = next(code for code, number in self._numbers.items() if number.unit)
        if not is_multiple(unit := self._numbers[first].unit):
            return
        has = f"Column {brief(self.name)} has {self._quoted(first)}"
        if is_fitted:
            either = "fractions or on percentages" if unit == "%" else f"{brief(unit)} or on ones"
            raise InputError(
                f"{has}, and the model may have been fitted on {either}. Save the column as the "
                "plain numbers that it was fitted on, or if it takes the text, name the column in "
                "--categorical."
            )
        for code, number in self._numbers.items():
            if not number.unit and (number.with_point or number.with_comma):
                raise InputError(
                    f"{has} and {self._quoted(code)}; write all of its numbers with "
                    f"{brief(unit)}, or all without."
                )

    def _count(self, codes: list[int]) -> int:
        return int(self._counts[codes].sum())

    def _as_numbers(self, settle: Callable[[], tuple[str, str | None]], notes: list[str]) -> Any:
        try:
            mark, remark = settle()
        except UnclearMark as unclear:
            raise InputError(unclear.message(self.name, self._place(unclear.place))) from None
        if remark:
            notes.append(f"In {brief(self.name)}, {remark}.")
        self._note_missing(self._marked, notes)
        problems: dict[int, str] = {}
        own = ColumnType(self.name, "number", mark=mark, unit=self.unit)
        values = own.read(self.cells, problems, {}).astype(np.float64)
        if problems:
            code, problem = min(problems.items())
            raise InputError(f"Could not read {self._place(code)} of {self._table.name}. {problem}")
        is_whole = (abs(values) < 2**53).all() and (values == values.round()).all()
        return values.astype(np.int64) if is_whole else values

    def _as_categories(self, notes: list[str]) -> Any:
        missing = [code for code in self._marked if MISSING.fullmatch(self.cells[code].strip())]
        self._note_missing(missing, notes)
        texts = np.array([self.text_of(cell) for cell in self.cells], dtype=object)
        texts[missing] = np.nan
        spellings: dict[str, Counter[str]] = {}
        for text, count in zip(texts, self._counts.tolist(), strict=True):
            if isinstance(text, str):
                spellings.setdefault(spelling_key(text), Counter())[text] += count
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
        merged_texts = [usual[spelling_key(it)] if isinstance(it, str) else it for it in texts]
        return np.array(merged_texts, dtype=object)

    def _note_missing(self, codes: list[int], notes: list[str]) -> None:
        if codes:
            marks = listed(dict.fromkeys(self.cells[code].strip() for code in codes))
            cells = counted(self._count(codes), "cell")
            notes.append(f"In {brief(self.name)}, {marks} is taken to mean missing ({cells}).")

    def _quoted(self, code: int) -> str:
        return f"{brief(self.cells[code], 40)} on {self._place(code)}"

    def _place(self, code: int) -> str:
        return f"{self._table.unit} {self._row_numbers[self.codes.index(code)]:,}"


def _hashable(cell: object) -> Hashable:
    return cell if isinstance(cell, Hashable) else json.dumps(cell, default=str)
