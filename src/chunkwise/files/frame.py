"""Reads a whole table into a DataFrame, deciding each column's type from all of its cells."""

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
from chunkwise.files.cells import (
    BOOLEAN_WORDS,
    MISSING,
    ColumnType,
    column_note,
    is_missing_number,
    spelling_key,
    tidied,
)
from chunkwise.files.numbers import (
    MarkEvidence,
    Number,
    UnclearMark,
    decimal_mark,
    is_multiple,
    read_number,
    unit_key,
)
from chunkwise.files.rows import Table, as_text, is_empty
from chunkwise.notes import Note

MOST_CELLS = 200_000_000
_ROWS_AT_ONCE = 2048
_DATE = re.compile(
    r"(?i)(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d{4}|\d\d)|\d\d?[- ]?[a-z]{3,9}\.?[- ]?"
    r"\d{2,4}|[a-z]{3,9}\.? \d\d?, \d{4})([T ,]+\d\d?:\d\d.{0,20})?"
)
_ZERO_LED = re.compile(r"\s*0[0-9]+\s*")
_MOST_CODES = 10  # so few different numbers may be categories, as "1" is beside "2-3"

_ChooseMark = Callable[[], tuple[str, str | None]]  # ``decimal_mark``, given its evidence


@dataclass(frozen=True)
class Frame:
    """A table's values, and what was inferred. ``data`` is indexed by row number in the file."""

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
    """Read some columns of a table.

    Args:
        table: The open table.
        columns: The names of the columns to read.
        categorical: Columns that stay text, whatever they hold.
        decimal: The decimal mark, if the user stated it.
        fitted: The columns that go to a fitted model, each with the type that the model records.
            Their cells are not tidied, since the model knows only the original spellings.
        has_codes: Whether a column of digits such as 02134 may be a code, and so stay text.
        sizes: For a background, the ``sizes_of`` each column in the rows to explain.
    """
    fitted, sizes = fitted or {}, sizes or {}
    saved = table.as_saved() if fitted and table.as_saved else {}
    numbers, read = _read_columns(table, columns)
    inferred = [column for column in read if column.name not in categorical]
    in_file = [column.mark_evidence for column in inferred if not column.words]
    notes: list[str] = []
    data = {}
    for column in read:
        model_type, is_stated = fitted.get(column.name), column.name in categorical
        if model_type and column.name in saved and not is_stated:
            data[column.name] = saved[column.name].set_axis(numbers)
            continue
        takes_text = model_type and any(isinstance(each, str) for each in model_type.categories)
        if model_type and (is_stated or takes_text):
            values = column.for_a_model(replace(model_type, as_typed=is_stated), notes)
        elif is_stated:
            values = np.array([_tidy_text(cell) for cell in column.cells], dtype=object)
        else:
            mark = partial(
                decimal_mark,
                column.mark_evidence,
                in_file,
                sizes.get(column.name, ()),
                stated=decimal,
                delimiter=table.delimiter,
                is_fitted=model_type is not None,
                other="the rows to explain",
            )
            values = column.typed(model_type, mark, has_codes, notes)
        series = pd.Series(values[np.frombuffer(column.codes, np.intc)], numbers).infer_objects()
        is_category = column.name in table.categorical
        data[column.name] = series.astype("category") if is_category else series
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
    """A column being read. Each distinct cell is stored and parsed once, and rows hold its code."""

    def __init__(self, name: str, table: Table, row_numbers: Sequence[int]) -> None:
        self.name, self._table, self._row_numbers = name, table, row_numbers
        self.codes = array("i")
        self.mark_evidence, self.unit = MarkEvidence(), ""
        self._code_of: dict[Hashable, int] = {}

    def extend(self, cells: Sequence[Any]) -> None:
        code_of = self._code_of
        try:
            codes = [code_of.setdefault(cell, len(code_of)) for cell in cells]
        except TypeError:  # lists, from JSON or Parquet
            return self.extend([_hashable(cell) for cell in cells])
        self.codes.extend(codes)

    def finish(self) -> None:
        """Sort the distinct cells into numbers, marks of a missing value and other words."""
        self.cells: list[Any] = list(self._code_of)
        self._code_of = {}
        self._counts = np.bincount(np.frombuffer(self.codes, np.intc))
        self._numbers: dict[int, Number] = {}
        self.words: list[int] = []  # neither numbers nor missing
        self._missing_marks: list[int] = []  # missing, and not simply empty
        for code, cell in enumerate(self.cells):
            if _is_blank(cell):
                continue
            if number := read_number(cell):
                self._numbers[code] = number
                self.mark_evidence.add(cell, number, code)
            elif is_missing_number(str(cell)):
                self._missing_marks.append(code)
            else:
                self.words.append(code)

    def holds_dates(self) -> bool:
        cells = (self.cells[code] for code in self.words)
        dates = sum(isinstance(c, datetime.date) or bool(_DATE.fullmatch(str(c))) for c in cells)
        return dates > (len(self.words) + len(self._numbers)) / 2

    def typed(
        self,
        model_type: ColumnType | None,
        choose_mark: _ChooseMark,
        has_codes: bool,
        notes: list[str],
    ) -> Any:
        """Decide the column's type, and return the value of each distinct cell.

        ``choose_mark`` is called only if the column is read as numbers.
        """
        unit_counts = Counter(number.unit for number in self._numbers.values())
        units = [unit for unit in unit_counts if unit]
        few = len(self._numbers) <= _MOST_CODES
        # "36 months" and "60 months" may be two categories, unless the model takes only numbers.
        needs_numbers = model_type is not None and model_type.kind == "number"
        are_labels = few and any(map(str.isalpha, units)) and not needs_numbers
        if has_codes and (zero_led := self._zero_led()):
            if not model_type:
                text = (
                    f"{brief(self.name)} is read as categories, since {zero_led} starts with a "
                    "zero; if it holds amounts, save them without leading zeros."
                )
                notes.append(Note("read-as-categories", text))
                return self._as_categories(notes)
            remark = (
                f"{zero_led} goes to the model without its zeros, as pandas reads it; if the model "
                "was fitted on text, name the column in `categorical=`"
            )
            notes.append(column_note("leading-zeros-removed", self.name, remark))
        if self._numbers and not (self.words or are_labels or len(set(map(unit_key, units))) > 1):
            if units:
                self._check_multiples(bool(model_type))
                self.unit = units[0]
                text = f"{brief(self.name)} is read as numbers, without its {listed(units)}."
                notes.append(Note("unit-removed", text))
            values = self._as_numbers(choose_mark, notes)
            has_points = any(isinstance(cell, str) and "." in cell for cell in self.cells)
            return values.astype(np.float64) if model_type and has_points else values
        if self._numbers:
            rarest = min(self._numbers, key=lambda code: unit_counts[self._numbers[code].unit])
            odd = self._quoted(self.words[0] if self.words else rarest)
            if not few and self._count(list(self._numbers)) > 4 * self._count(self.words):
                raise InputError(
                    f"Column {brief(self.name)} holds numbers, but also {odd}. Correct or empty "
                    "that cell, or name the column in `categorical=` or `drop=`."
                )
            text = f"{brief(self.name)} is read as categories, since it has {odd}."
            notes.append(Note("read-as-categories", text))
        if model_type and not self._holds_booleans():
            return self.for_a_model(ColumnType(self.name), notes)
        return self._as_categories(notes)

    def for_a_model(self, model_type: ColumnType, notes: list[str]) -> Any:
        """Return each distinct cell as text, untidied. What pandas takes for missing is missing."""
        values = replace(model_type, kind="text").read(self.cells, {}, {})
        texts = {
            code: cell for code, cell in enumerate(self.cells) if isinstance(cell, str) and cell
        }
        self._note_missing([code for code in texts if pd.isna(values[code])], notes)
        if model_type.categories or model_type.as_typed:
            return values
        untidy = (code for code, text in texts.items() if text != _tidy_text(text))
        if (code := next(untidy, None)) is not None:
            example = self._quoted(code)
            text = f"{brief(self.name)} goes to the model as it is typed, even {example}."
            notes.append(Note("untidy-text", text))
        if self._table.is_padded:
            self._table.add_note(
                "padding-removed",
                f"The model gets the cells of {self._table.name} without the spaces before them.",
            )
        return values

    def _holds_booleans(self) -> bool:
        words = {str(self.cells[code]).strip().lower() for code in self.words}
        return bool(words) and not self._numbers and words <= BOOLEAN_WORDS.keys()

    def _zero_led(self) -> str | None:
        """Quote a cell such as 02134, if the column holds nothing but digits."""
        codes = (code for code in self._numbers if _ZERO_LED.fullmatch(str(self.cells[code])))
        if self.words or (code := next(codes, None)) is None:
            return None
        are_digits = all(as_text(self.cells[each]).strip().isdigit() for each in self._numbers)
        return self._quoted(code) if are_digits else None

    def _check_multiples(self, is_fitted: bool) -> None:
        """Refuse a unit such as % where the plain value is unclear: is 0.07 beside 12.5% 7%?"""
        first = next(code for code, number in self._numbers.items() if number.unit)
        if not is_multiple(unit := self._numbers[first].unit):
            return
        has = f"Column {brief(self.name)} has {self._quoted(first)}"
        if is_fitted:
            either = "fractions or on percentages" if unit == "%" else f"{brief(unit)} or on ones"
            raise InputError(
                f"{has}, and the model may have been fitted on {either}. Save the column as the "
                "plain numbers that it was fitted on, or if it takes the text, name the column in "
                "`categorical=`."
            )
        for code, number in self._numbers.items():
            if not number.unit and (number.with_point or number.with_comma):
                raise InputError(
                    f"{has} and {self._quoted(code)}; write all of its numbers with "
                    f"{brief(unit)}, or all without."
                )

    def _count(self, codes: list[int]) -> int:
        return int(self._counts[codes].sum())

    def _as_numbers(self, choose_mark: _ChooseMark, notes: list[str]) -> Any:
        try:
            mark, remark = choose_mark()
        except UnclearMark as unclear:
            raise InputError(unclear.message(self.name, self._place(unclear.place))) from None
        if remark:
            notes.append(column_note("decimal-mark", self.name, remark))
        self._note_missing(self._missing_marks, notes)
        problems: dict[int, str] = {}
        own = ColumnType(self.name, "number", mark=mark, unit=self.unit)
        values = own.read(self.cells, problems, {}).astype(np.float64)
        if problems:
            code, problem = min(problems.items())
            raise InputError(f"Could not read {self._place(code)} of {self._table.name}. {problem}")
        is_whole = (abs(values) < 2**53).all() and (values == values.round()).all()
        return values.astype(np.int64) if is_whole else values

    def _as_categories(self, notes: list[str]) -> Any:
        missing = [
            code for code in self._missing_marks if MISSING.fullmatch(self.cells[code].strip())
        ]
        self._note_missing(missing, notes)
        texts = np.array([_tidy_text(cell) for cell in self.cells], dtype=object)
        texts[missing] = np.nan
        spellings: dict[str, Counter[str]] = {}
        for text, count in zip(texts, self._counts.tolist(), strict=True):
            if isinstance(text, str):
                spellings.setdefault(spelling_key(text), Counter())[text] += count
        usual: dict[str, object] = {
            key: each.most_common(1)[0][0] for key, each in spellings.items()
        }
        if usual and usual.keys() <= BOOLEAN_WORDS.keys():
            usual = dict(BOOLEAN_WORDS)
        elif merged := [list(each) for each in spellings.values() if len(each) > 1]:
            remark = (
                f"spellings such as {listed(merged[0])} count as one; to keep them apart, name it "
                "in `categorical=`"
            )
            notes.append(column_note("spellings-merged", self.name, remark))
        merged_texts = [usual[spelling_key(it)] if isinstance(it, str) else it for it in texts]
        return np.array(merged_texts, dtype=object)

    def _note_missing(self, codes: list[int], notes: list[str]) -> None:
        if codes:
            marks = listed(dict.fromkeys(self.cells[code].strip() for code in codes))
            cells = counted(self._count(codes), "cell")
            remark = f"{marks} is taken to mean missing ({cells})"
            notes.append(column_note("missing-marks", self.name, remark))

    def _quoted(self, code: int) -> str:
        return f"{brief(self.cells[code], 40)} on {self._place(code)}"

    def _place(self, code: int) -> str:
        return f"{self._table.unit} {self._row_numbers[self.codes.index(code)]:,}"


def _is_blank(cell: object) -> bool:
    return is_empty(cell) or cell != cell  # only NaN differs from itself


def _tidy_text(cell: object) -> str | float:
    return np.nan if _is_blank(cell) else tidied(as_text(cell))


def _hashable(cell: object) -> Hashable:
    return cell if isinstance(cell, Hashable) else json.dumps(cell, default=str)
