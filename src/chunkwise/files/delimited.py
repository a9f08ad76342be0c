"""Reads CSV, TSV and similar files, finding the separator and the quoting from the file itself."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from chunkwise.errors import folded
from chunkwise.files.grid import table_in
from chunkwise.files.numbers import looks_numeric
from chunkwise.files.rows import Row, Table
from chunkwise.files.source import LONGEST_LINE, Source

_DELIMITERS = "\t;,|"  # a tie goes to the earlier
_NO_DELIMITER = "\x1f"  # for a file of one column
_STATED_DELIMITER = re.compile(r'(?i)"?sep=(.)"?\s*')  # a first line that Excel reads
_INCHES = re.compile(r'\d"')
_LINES_LOOKED_AT = 2000


@dataclass(frozen=True)
class _Dialect:
    """One way to read a delimited file. The fields are arguments of ``csv.reader``."""

    delimiter: str
    skipinitialspace: bool = False
    quotechar: str | None = '"'
    escapechar: str | None = None

    def parse(self, lines: Iterable[str], strict: bool = True) -> Iterator[Row]:
        quoting: Any = csv.QUOTE_MINIMAL if self.quotechar else csv.QUOTE_NONE
        row_lines: list[str] = []  # the lines of the row that is being read

        def recorded() -> Iterator[str]:
            for line in lines:
                row_lines.append(line)
                yield line

        reader, width = csv.reader(recorded(), strict=strict, quoting=quoting, **vars(self)), 0
        while True:
            number = reader.line_num + 1
            row_lines.clear()
            try:
                cells = next(reader)
                if strict and len(row_lines) > 1 and self._are_whole_rows(row_lines, width):
                    raise csv.Error("a stray quote was closed by another")
            except StopIteration:
                return
            except csv.Error:
                span = f", up to line {reader.line_num:,}," if reader.line_num > number else ""
                problem = f'its quotes{span} do not pair up; write a quote inside a cell as ""'
                yield Row(number, [], problem)
            else:
                width = len(cells) or width
                yield Row(number, cells)

    def _are_whole_rows(self, lines: list[str], width: int) -> bool:
        """Say whether lines that quotes have joined are each a whole row, like the one above.

        That happens when one cell starts with a quote and a later one ends in 32". A cell of
        several lines seldom holds tabs, but it often holds commas, so those need more evidence.
        """
        rows = [line.rstrip("\r\n").split(self.delimiter) for line in lines if line.strip()]
        if width < 2 or any(len(row) != width for row in rows):
            return False
        has_numbers = any(all(map(looks_numeric, column)) for column in zip(*rows, strict=True))
        is_large = max(len(rows), width) > 2
        if self.delimiter != "\t":
            return has_numbers and is_large
        is_full = all(cell.strip() for row in rows for cell in row)
        return has_numbers or (is_large and is_full) or bool(_INCHES.search(lines[-1]))


def delimited_table(source: Source, expected: Collection[str]) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    sample = list(islice(source.lines(), _LINES_LOOKED_AT))
    stated = _STATED_DELIMITER.fullmatch(sample[0]) if sample else None

    def lines() -> Iterator[str]:
        return ("\n" if stated and not at else line for at, line in enumerate(source.lines()))

    dialect = _dialect_with(stated[1], sample[1:]) if stated else _sniffed(sample, expected)
    others = [replace(dialect, escapechar="\\")]
    if dialect.delimiter in ("\t", _NO_DELIMITER):  # as many research data sets are
        others.append(replace(dialect, quotechar=None))
    # In the wrong dialect one stray quote swallows the rows after it, so try the whole file.
    sound = (d for d in (dialect, *others) if not any(row.problem for row in d.parse(lines())))
    chosen = next(sound, dialect)
    table = table_in(lambda: chosen.parse(lines()), source.name, "line", expected)
    if chosen != dialect:
        how = "are escaped with a backslash" if chosen.escapechar else "are part of the text"
        table.add_note("unusual-quoting", f"The quotes in {source.name} {how}, and were read so.")
    table.delimiter, table.is_padded = chosen.delimiter, chosen.skipinitialspace
    return table


def _sniffed(sample: list[str], expected: Collection[str]) -> _Dialect:
    """Return the dialect that finds an expected column, or gives most rows the same width."""
    shapes = {}
    for delimiter in _DELIMITERS:
        dialect = _dialect_with(delimiter, sample)
        rows = [row.cells for row in dialect.parse(sample, strict=False) if any(row.cells)]
        widths = Counter(map(len, rows))
        width, count = max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))
        names = {folded(cell) for row in rows[:40] if len(row) > 1 for cell in row}
        is_named = not names.isdisjoint(map(folded, expected))
        if is_named or (width > 1 and 2 * count >= len(rows)):
            shapes[dialect] = is_named, width > 1, count / len(rows)
    first = next((line.strip().strip('"') for line in sample if line.strip()), "")
    is_one_column = folded(first) in map(folded, expected)
    if not shapes or (is_one_column and not max(shapes.values())[0]):
        return _Dialect(_NO_DELIMITER)
    return max(shapes, key=shapes.__getitem__)


def _dialect_with(delimiter: str, sample: list[str]) -> _Dialect:
    """Return a delimiter's dialect. Spaces after it are padding only if the header has them too."""
    rows = _Dialect(delimiter).parse(sample, strict=False)
    first = next((row.cells for row in rows if len(row.cells) > 1), [])
    return _Dialect(delimiter, any(cell.startswith(" ") for cell in first[1:]))
