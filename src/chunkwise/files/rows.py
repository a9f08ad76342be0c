"""What every format of table is read into: named columns, and rows that are streamed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

MOST_COLUMNS = 20_000


class Row(NamedTuple):
    number: int  # where a person would find it in the file
    cells: Sequence[Any]  # text as it was typed; numbers, dates and None where the format has them
    problem: str | None = None  # why it could not be read


@dataclass
class Table:
    name: str
    columns: list[str]
    rows: Callable[[], Iterator[Row]]  # from the start, each time
    unit: str  # what a row's number counts: "line", "row" or "record"
    # What was inferred or passed over, by kind. Some is known only once the rows have been read.
    notes: dict[str, str] = field(default_factory=dict)
    delimiter: str | None = None
    categorical: frozenset[str] = frozenset()  # by the file's own schema

    def place(self, number: int) -> str:
        return f"{self.unit} {number:,} of {self.name}"


def is_empty(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and (not cell or cell.isspace()))


def as_text(cell: object) -> str:
    """Spreadsheets hold every number as a float, but show 7.0 as 7."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16:
        return str(int(cell))
    return "" if cell is None else str(cell)
