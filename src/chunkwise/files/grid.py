"""Finding the table in a grid of cells that may also hold titles, units and totals."""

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
    """``expected`` are names that the header may have, which help to tell it from a preamble."""
    sample = list(islice((row for row in grid() if _filled(row)), _ROWS_LOOKED_AT))
    if not sample:
        raise InputError(f"{name} is empty; give a table with a header and rows.")
    at = _header_at(sample, name, unit, set(map(folded, expected)))
    header, body = sample[at], sample[at + 1 :]
    notes = {}
    if at:
        first = " ".join(filter(None, map(as_text, sample[0].cells)))
        notes["above"] = (
            f"The header of {name} is on {unit} {header.number}; what stands above it is passed "
            f"over ({brief(first, 50)})."
        )
    start = header.number
    if len(body) > 1 and _holds_units(body[0], body[1:]):
        start = body.pop(0).number
        notes["units"] = f"The {unit} below the header of {name} holds units, and is passed over."
    # A column without a name is kept if anything is in it.
    used = sorted({position for row in (header, *body) for position in _filled(row)})
    used = [position for position in used if position < len(header.cells)]
    names = [_name(header.cells[position]) or f"column {position + 1}" for position in used]
    if twice := [each for each, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"The header of {name} has more than one column called {brief(twice[0])}; rename them."
        )
    body_rows = _Body(grid, header, start, used, name, unit, notes)
    return Table(name, names, body_rows.rows, unit, notes)


class _Body:
    def __init__(
        self,
        grid: Callable[[], Iterator[Row]],
        header: Row,
        start: int,
        used: list[int],
        name: str,
        unit: str,
        notes: dict[str, str],
    ) -> None:
        self._grid, self._header, self._start, self._used = grid, header, start, used
        self._name, self._unit, self._notes = name, unit, notes

    def rows(self) -> Iterator[Row]:
        held = None  # until it is known not to be the last
        short = 0
        for row in self._grid():
            if row.number <= self._start or (not row.problem and all(map(is_empty, row.cells))):
                continue
            if row.cells == self._header.cells:
                self._notes["repeated"] = f"{self._name} repeats its header, which is passed over."
                continue
            if not row.problem and len(row.cells) <= self._used[-1]:
                short += 1
                self._notes["short"] = (
                    f"{self._name} has {counted(short, self._unit)} with fewer cells than its "
                    f"header, the last on {self._unit} {row.number:,}; the rest count as empty."
                )
            if held:
                yield held
            held = self._fitted(row)
        if held and _holds_totals(held):
            self._notes["totals"] = (
                f"The last {self._unit} of {self._name}, of totals, is left out."
            )
        elif held:
            yield held

    def _fitted(self, row: Row) -> Row:
        used = self._used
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
    later = sample[len(sample) // 2 :]
    usual = Counter(at for row in later for at in _filled(row))
    # pandas leaves its index, the first column, unnamed.
    needed = {at for at, count in usual.items() if 2 * count > len(later)}
    needed -= {0} if len(needed) > 1 else set()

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
    """Units are short words over columns of numbers, with nothing over the others."""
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
