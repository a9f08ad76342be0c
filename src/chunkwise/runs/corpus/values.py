"""The cells of a column that goes to the model beside the texts, such as a tier or an amount."""

import re
from collections.abc import Callable, Iterable
from math import nan
from typing import Any, NamedTuple

from chunkwise.errors import InputError, brief
from chunkwise.files.cells import BOOLEAN_WORDS, ColumnType, is_missing_number
from chunkwise.files.numbers import MarkEvidence, UnclearMark, decimal_mark, read_number
from chunkwise.files.rows import Table, as_text, is_empty
from chunkwise.notes import Note

_ZERO_LED = re.compile(r"\s*0[0-9]+\s*")
_WHOLE = re.compile(r"\s*[-+]?[0-9]{1,60}\s*")


class Values(NamedTuple):
    """How one column's cells are read."""

    read: Callable[[Any], Any]
    described: str | None = None  # the type, if it had to be inferred or was stated


def values_of(table: Table, column: str, stated: str | None) -> Values:
    """A format that stores types keeps them. A CSV's are found from all of the column's cells."""
    if stated is None and table.delimiter is None:
        return Values(lambda cell: _as_stored(cell, table))
    if stated == "text":
        return Values(lambda cell: _as_code(cell, table), "text")
    survey = _Survey(table, column)
    if stated or survey.numbers > survey.words:  # then each word is a fault of its own row
        if survey.zero_led and not stated:
            cell, number = survey.zero_led
            raise InputError(
                f"Column {brief(column)} has {brief(cell, 40)} on {table.place(number)}, which "
                f"the model may know as a code or as the number {int(cell)}. In `other_columns=`, "
                f"write {brief(f'{column}:text')} or {brief(f'{column}:number')}."
            )
        numbers = ColumnType(column, "number", mark=survey.decimal_mark())
        return Values(lambda cell: _as_number(cell, numbers, table), "numbers")
    if survey.words and survey.words == survey.booleans and not survey.numbers:
        return Values(lambda cell: _read(cell, ColumnType(column, "boolean")), "true or false")
    if survey.numbers:
        table.notes[f"numbers {column}"] = Note(
            "numbers-as-text",
            f"The model gets even the numbers in {brief(column)} as text, since it holds as many "
            f"words. For numbers, name it as {brief(f'{column}:number')}.",
        )
    texts = ColumnType(column)
    return Values(lambda cell: _read(cell, texts), "text")


def are_numbers(cells: Iterable[Any]) -> bool:
    found = [read_number(cell) for cell in cells if not is_empty(cell)]
    return bool(found) and all(number and not number.unit for number in found)


def holds_records(table: Table) -> bool:
    """Say whether a table is of JSON or of Python's dicts, whose values need no reading."""
    return table.delimiter is None and table.unit != "row"


class _Survey:
    """What a column's cells are. A whole file is read, so that its order decides nothing."""

    def __init__(self, table: Table, column: str) -> None:
        self._table, self._column, self._marks = table, column, MarkEvidence()
        self.numbers = self.words = self.booleans = 0
        self.zero_led: tuple[str, int] | None = None
        at = table.columns.index(column)
        for row in () if table.unit == "item" else table.rows():  # which can be read only once
            if not (row.problem or is_empty(row.cells[at])):
                self._add(row.cells[at], row.number)

    def _add(self, cell: Any, row: int) -> None:
        if (number := read_number(cell)) and not number.unit:
            self.numbers += 1
            self._marks.add(cell, number, row)
            if not self.zero_led and _ZERO_LED.fullmatch(str(cell)):
                self.zero_led = cell, row
        elif not is_missing_number(str(cell)):
            self.words += 1
            self.booleans += str(cell).strip().lower() in BOOLEAN_WORDS

    def decimal_mark(self) -> str:
        try:
            return decimal_mark(self._marks, delimiter=self._table.delimiter)[0]
        except UnclearMark as unclear:
            raise InputError(
                f"Column {brief(self._column)} has {brief(unclear.cell, 40)} on "
                f"{self._table.place(unclear.place)}, whose mark may be for decimals or for "
                "thousands. Save it without thousands marks or padded zeros, or as Parquet."
            ) from None


def _gap(table: Table) -> float | None:
    return None if holds_records(table) else nan


def _as_stored(cell: Any, table: Table) -> Any:
    if holds_records(table):
        return cell
    if table.as_saved is not None:
        return nan if cell is None else cell
    # A workbook has one type of number, and pandas makes a whole one an integer.
    is_whole = isinstance(cell, float) and cell.is_integer()
    return nan if is_empty(cell) else int(cell) if is_whole else cell


def _as_code(cell: Any, table: Table) -> Any:
    is_missing = is_empty(cell) or (isinstance(cell, float) and cell != cell)
    return _gap(table) if is_missing else as_text(cell)


def _as_number(cell: Any, numbers: ColumnType, table: Table) -> Any:
    """A whole number stays an integer whatever other rows hold, so that a corpus can grow."""
    if cell is None:
        return _gap(table)
    if _WHOLE.fullmatch(str(cell)):
        return int(cell)
    try:
        return _read(cell, numbers)
    except InputError as error:
        as_codes = brief(f"{numbers.name}:text")
        raise InputError(f"{error} If it holds codes, name it as {as_codes}.") from None


def _read(cell: Any, kind: ColumnType) -> Any:
    problems: dict[int, str] = {}
    [value] = kind.read([cell], problems, {})
    if problems:
        raise InputError(problems[0])
    return value
