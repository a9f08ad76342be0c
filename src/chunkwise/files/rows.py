"""``Table``, which every table format is read into: named columns, and streamed rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from typing import Any, NamedTuple

from chunkwise.notes import Note

MOST_COLUMNS = 20_000


class Row(NamedTuple):
    """One row of a table, or the reason why it could not be read."""

    number: int  # where a person would find it in the file
    cells: Sequence[Any]  # text as it was typed; numbers, dates and None where the format has them
    problem: str | None = None  # why it could not be read


class Block(NamedTuple):
    """Consecutive rows of a table, by column."""

    numbers: list[int]
    problems: list[str | None]
    columns: list[list[Any]]  # of cells as in a ``Row``


@dataclass
class Table:
    """A table whose rows can be read again and again, without holding them all in memory."""

    name: str
    columns: list[str]
    rows: Callable[[], Iterator[Row]]  # from the start, each time
    unit: str  # what a row's number counts: "line", "row" or "record"
    # What was inferred or skipped, one note of each kind. Reading the rows may add more.
    notes: dict[str, str] = field(default_factory=dict)
    delimiter: str | None = None
    categorical: frozenset[str] = frozenset()  # by the file's own schema
    is_padded: bool = False  # spaces after separators were skipped
    # The DataFrame that pandas makes of it, if the format stores each column's type.
    as_saved: Callable[[], Any] | None = None
    # A quicker way to the same ``blocks``, if the format is stored by column.
    stored_blocks: Callable[[int, Sequence[int]], Iterator[Block]] | None = None

    def blocks(self, size: int, places: Sequence[int]) -> Iterator[Block]:
        """Yield the columns at these places, ``size`` rows at a time."""
        if self.stored_blocks:
            yield from self.stored_blocks(size, places)
            return
        rows = self.rows()
        while batch := list(islice(rows, size)):
            numbers, cells, problems = zip(*batch, strict=True)
            # A row that could not be read may be short. The names make every column present.
            columns = list(zip_longest(self.columns, *cells))
            yield Block(list(numbers), list(problems), [list(columns[at][1:]) for at in places])

    def add_note(self, code: str, text: str) -> None:
        self.notes[code] = Note(code, text)

    def place(self, number: int) -> str:
        return f"{self.unit} {number:,} of {self.name}"


def frame_table(frame: Any, name: str) -> Table:
    """Return a pandas DataFrame's columns, with None for every kind of missing cell."""

    def rows() -> Iterator[Row]:
        cells = frame.astype(object).where(frame.notna(), None).itertuples(False, None)
        return (Row(number, row) for number, row in enumerate(cells, 1))

    categorical = frozenset(str(key) for key, kind in frame.dtypes.items() if kind == "category")
    columns = list(map(str, frame.columns))
    return Table(name, columns, rows, "row", categorical=categorical, as_saved=lambda: frame)


def is_empty(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and (not cell or cell.isspace()))


def as_text(cell: object) -> str:
    """Return a cell as a spreadsheet shows it: 7.0 as "7", and a missing cell as ""."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16:
        return str(int(cell))
    return "" if cell is None else str(cell)
