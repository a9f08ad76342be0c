"""Streams rows into CSV, Parquet or a workbook. Users' text stays text in each."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from shutil import copyfileobj
from typing import IO, Any, NamedTuple

from chunkwise.errors import counted
from chunkwise.notes import Note
from chunkwise.private import scratch_folder

_ROWS_AT_ONCE, _ROWS_A_GROUP = 1000, 20_000  # turned into columns; in a row group of Parquet
_ROWS_A_SHEET, _LONGEST_CELL = 1_048_575, 32_767  # Excel's limits
_LIKE_A_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠](?!\d+(\.\d+)?\Z)|=")


@dataclass(frozen=True)
class ByColumn:
    """A sheet's rows in blocks, each a list of columns, which is the quicker way to write many."""

    blocks: Iterable[Sequence[Sequence[Any]]]

    def __iter__(self) -> Iterator[Sequence[Any]]:
        return chain.from_iterable(zip(*columns, strict=True) for columns in self.blocks)


class Sheet(NamedTuple):
    name: str
    columns: Mapping[str, type]  # str, int, float or bool
    rows: Iterable[Sequence[Any]]  # None for an empty cell
    widths: Mapping[str, int] = {}  # in characters, of those columns that need more than usual


def write_sheets(sheets: Sequence[Sheet], stream: IO[bytes], format: str) -> list[str]:
    """Return notes on anything cut. Only xlsx holds the sheets after the first."""
    if format == "xlsx":
        return _write_workbook(sheets, stream)
    if format == "csv":
        _write_csv_rows(list(sheets[0].columns), sheets[0].rows, stream)
    else:
        _write_parquet(sheets[0], stream)
    return []


def write_csv(columns: Sequence[str], records: list[dict[str, Any]], stream: IO[bytes]) -> None:
    _write_csv_rows(columns, ([each[it] for it in columns] for each in records), stream)


def _blocks(rows: Iterable[Sequence[Any]]) -> Iterator[Sequence[Sequence[Any]]]:
    if isinstance(rows, ByColumn):
        yield from rows.blocks
        return
    rows = iter(rows)
    while batch := list(islice(rows, _ROWS_AT_ONCE)):
        yield list(zip(*batch, strict=True))


def _write_csv_rows(header: Sequence[str], rows: Iterable[Sequence[Any]], to: IO[bytes]) -> None:
    """Excel garbles UTF-8 that has no byte-order mark. Plain ASCII needs none, and gets none."""
    with scratch_folder() as scratch, (scratch / "draft").open("w+b") as draft:
        text = io.TextIOWrapper(draft, "utf-8", newline="")
        writer = csv.writer(text)
        writer.writerow(_kept_as_text(header))
        for columns in _blocks(rows):
            writer.writerows(zip(*map(_kept_as_text, columns), strict=True))
        text.detach().seek(0)
        if not all(map(bytes.isascii, iter(lambda: draft.read(2**20), b""))):
            to.write(codecs.BOM_UTF8)
        draft.seek(0)
        copyfileobj(draft, to)


def _kept_as_text(cells: Sequence[Any]) -> Sequence[Any]:
    """Put an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    if not any(issubclass(kind, str) for kind in set(map(type, cells))):
        return cells
    unsafe = {it for it in set(cells) if isinstance(it, str) and _LIKE_A_FORMULA.match(it)}
    return [f"'{cell}" if cell in unsafe else cell for cell in cells] if unsafe else cells


def _write_parquet(sheet: Sheet, stream: IO[bytes]) -> None:
    import pyarrow as arrow
    import pyarrow.parquet

    types = {str: arrow.string(), int: arrow.int64(), float: arrow.float64(), bool: arrow.bool_()}
    schema = arrow.schema([(name, types[kind]) for name, kind in sheet.columns.items()])
    with pyarrow.parquet.ParquetWriter(stream, schema) as writer:
        held, count = [], 0
        for columns in _blocks(sheet.rows):
            held.append(arrow.record_batch(list(columns), schema=schema))
            if (count := count + len(columns[0])) >= _ROWS_A_GROUP:
                writer.write_table(arrow.Table.from_batches(held))
                held, count = [], 0
        if held:
            writer.write_table(arrow.Table.from_batches(held))


class _Detachable:
    """A wrapper that stops passing writes on to its stream once it is closed.

    After a failure XlsxWriter abandons its archive, which writes again when it is collected.
    """

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def close(self) -> None:
        self._stream = io.BytesIO()


def _write_workbook(sheets: Sequence[Sheet], stream: IO[bytes]) -> list[str]:
    import xlsxwriter

    with scratch_folder() as scratch, closing(_Detachable(stream)) as to:
        options = {"constant_memory": True, "use_zip64": True, "tmpdir": scratch}
        book = xlsxwriter.Workbook(to, options)
        cut = sum(_fill(book, sheet) for sheet in sheets)
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None  # the OSError, as from any other format
    note = f"Cut to Excel's {_LONGEST_CELL:,} characters: {counted(cut, 'cell')}, whole in parquet."
    return [Note("cells-cut", note)] if cut else []


def _fill(book: Any, sheet: Sheet) -> int:
    """Write as many worksheets as the rows need, and return how many cells were cut."""
    cut, bold = 0, book.add_format({"bold": True})

    def write(at: int, row: Iterable[Any], style: object = None) -> None:
        nonlocal cut
        for column, cell in enumerate(row):
            if isinstance(cell, str):
                cut += len(cell) > _LONGEST_CELL
                # XlsxWriter takes a string between <r> and </r> for its own markup.
                plain = f"{cell} " if cell.startswith("<r>") and cell.endswith("</r>") else cell
                page.write_string(at, column, plain[:_LONGEST_CELL], style)
            elif type(cell) is float:
                page.write_number(at, column, cell)
            elif cell is not None:
                page.write(at, column, cell)

    for at, row in enumerate(sheet.rows):
        if not at % _ROWS_A_SHEET:
            number = at // _ROWS_A_SHEET + 1
            page = book.add_worksheet(f"{sheet.name} {number}" if at else sheet.name)
            write(0, sheet.columns, bold)
            page.freeze_panes(1, 1)
            for column, name in enumerate(sheet.columns):
                if name in sheet.widths:
                    page.set_column(column, column, sheet.widths[name])
        write(at % _ROWS_A_SHEET + 1, row)
    return cut
