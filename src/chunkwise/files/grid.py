"""Finds the table in a grid of cells that may also hold titles, units and totals."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice
from unicodedata import normalize

from chunkwise.errors import InputError, brief, counted, folded
from chunkwise.files.numbers import looks_numeric
from chunkwise.files.rows import Row, Table, as_text, is_empty

_ROWS_LOOKED_AT = 200
_MOST_ROWS_ABOVE = 40
_TOTAL = re.compile(
    r"(?i)\s*(grand )?(totals?|totale|totaal|sum|summe|suma|gesamt\w*|итого|合[计計])[\s:]*"
)
_UNIT = re.compile(r"\s*([-–—]|[(\[].*[)\]])?\s*")


def table_in(
    grid: Callable[[], Iterator[Row]], name: str, unit: str, expected: Collection[str]
) -> Table:
    """Find the header of a grid, and return the table below it.

    ``expected`` are names that the header may have, which help to tell it from a title.
    """
    sample = list(islice((row for row in grid() if _filled(row)), _ROWS_LOOKED_AT))
    if not sample:
        raise InputError(f"{name} is empty; give a table with a header and rows.")
    at = _header_at(sample, name, unit, set(map(folded, expected)))
    header, body = sample[at], sample[at + 1 :]
    has_units = len(body) > 1 and _holds_units(body[0], body[1:])
    start = body.pop(0).number if has_units else header.number
    # A column without a name is kept if anything is in it.
    used = sorted({position for row in (header, *body) for position in _filled(row)})
    used = [position for position in used if position < len(header.cells)]
    names = [_name(header.cells[position]) or f"column {position + 1}" for position in used]
    if twice := [each for each, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"The header of {name} has more than one column called {brief(twice[0])}; rename them."
        )
    table: Table = Table(name, names, lambda: _body_rows(table, grid(), header, start, used), unit)
    if at:
        first = " ".join(filter(None, map(as_text, sample[0].cells)))
        table.add_note(
            "rows-above-header",
            f"The header of {name} is on {unit} {header.number}; what stands above it is passed "
            f"over ({brief(first, 50)}).",
        )
    if has_units:
        table.add_note(
            "row-of-units",
            f"The {unit} below the header of {name} holds units, and is passed over.",
        )
    return table


def _body_rows(
    table: Table, grid: Iterator[Row], header: Row, start: int, used: list[int]
) -> Iterator[Row]:
    """Yield the ``used`` cells of the rows below row ``start``, noting what is left out."""
    name, unit = table.name, table.unit
    previous = None  # each row is held back until the next, since the last may be of totals
    short = 0
    for row in grid:
        if row.number <= start or (not row.problem and all(map(is_empty, row.cells))):
            continue
        if row.cells == header.cells:
            table.add_note("repeated-header", f"{name} repeats its header, which is passed over.")
            continue
        if not row.problem and len(row.cells) <= used[-1]:
            short += 1
            table.add_note(
                "short-rows",
                f"{name} has {counted(short, unit)} with fewer cells than its header, the last on "
                f"{unit} {row.number:,}; the rest count as empty.",
            )
        if previous:
            yield previous
        previous = _with_columns(row, used)
    if previous and _holds_totals(previous):
        table.add_note("row-of-totals", f"The last {unit} of {name}, of totals, is left out.")
    elif previous:
        yield previous


def _with_columns(row: Row, used: list[int]) -> Row:
    """Keep a row's cells at the ``used`` positions. A value anywhere else is a problem."""
    if len(row.cells) == len(used) == used[-1] + 1:
        return row
    cells = [row.cells[at] if at < len(row.cells) else None for at in used]
    if not row.problem and (beyond := set(_filled(row)) - set(used)):
        problem = (
            f"it has {brief(row.cells[min(beyond)], 30)} where the header has no column; name "
            "that column, or put quotes around cells that hold the separator"
        )
        return Row(row.number, cells, problem)
    return Row(row.number, cells, row.problem)


def _header_at(sample: list[Row], name: str, unit: str, expected: set[str]) -> int:
    """Return the index of the header: the first row that names each column that holds data."""
    later = sample[len(sample) // 2 :]
    usual = Counter(at for row in later for at in _filled(row))
    needed = {at for at, count in usual.items() if 2 * count > len(later)}
    if len(needed) > 1:
        needed.discard(0)  # pandas leaves its index, the first column, unnamed

    def is_expected(row: Row) -> bool:
        return any(folded(_name(cell)) in expected for cell in row.cells)

    def could_be(row: Row) -> bool:
        filled = _filled(row)
        if row.problem or (as_text(row.cells[0]).startswith("# ") and not is_expected(row)):
            return False
        if is_expected(row):
            return len(filled) > len(needed) / 2
        numbers = sum(looks_numeric(row.cells[at]) for at in filled)
        return needed <= set(filled) and 2 * numbers < len(filled)

    top = sample[:_MOST_ROWS_ABOVE]
    first = next((at for at, row in enumerate(top) if could_be(row)), None)
    if first is None or any(needed <= set(_filled(row)) and _is_data(row) for row in top[:first]):
        raise InputError(
            f"No header was found in {name}; its first {unit} must name every column, once each."
        )
    for at in range(first + 1, len(top)):
        above, row = top[at - 1], top[at]
        if is_expected(top[first]):
            break
        # A full row may yet be a heading over groups of columns, or details of the export.
        spans_columns = at == first + 1 and len(set(map(_name, above.cells))) < len(above.cells)
        stands_apart = row.number > above.number + 1 and at < 12
        if (spans_columns or stands_apart) and is_expected(row) and could_be(row):
            return at
    return first


def _is_data(row: Row) -> bool:
    filled = _filled(row)
    return len(filled) > 2 and 2 * sum(looks_numeric(row.cells[at]) for at in filled) >= len(filled)


def _holds_units(row: Row, below: Sequence[Row]) -> bool:
    """Say whether a row holds units: short words above columns of numbers, and nothing else."""
    over_numbers = 0
    for at in _filled(row):
        cells = [each.cells[at] for each in below if at < len(each.cells)]
        cells = [cell for cell in cells if not is_empty(cell)]
        text = as_text(row.cells[at])
        if 2 * sum(map(looks_numeric, cells)) > len(cells):
            if looks_numeric(row.cells[at]) or len(text) > 20 or text.upper() in ("NA", "NAN"):
                return False
            over_numbers += 1
        elif not _UNIT.fullmatch(text):
            return False
    return over_numbers > 0 and not row.problem


def _holds_totals(row: Row) -> bool:
    first, *rest = (row.cells[at] for at in _filled(row) or [0])
    return bool(rest and _TOTAL.fullmatch(as_text(first))) and all(map(looks_numeric, rest))


def _filled(row: Row) -> list[int]:
    return [at for at, cell in enumerate(row.cells) if not is_empty(cell)]


def _name(cell: object) -> str:
    return " ".join(normalize("NFC", as_text(cell)).replace("\ufeff", "").split())
