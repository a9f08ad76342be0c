"""Parquet files and workbooks as tables."""

import io
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from chunkwise.errors import ChunkwiseError, InputError, brief, describe, find_name, listed
from chunkwise.files.grid import table_in
from chunkwise.files.rows import Row, Table
from chunkwise.files.source import Source

_ROWS_AT_ONCE = 1024
_LARGEST_WORKBOOK = 2**31  # bytes once unpacked, since a sheet is held whole


def is_parquet(source: Source) -> bool:
    return source.start.startswith(b"PAR1\x15")


def is_workbook(source: Source) -> bool:
    return source.start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def parquet_table(source: Source) -> Table:
    import pyarrow as arrow
    import pyarrow.parquet

    with source.binary() as stream, _reading(source, "Parquet"):
        schema = pyarrow.parquet.ParquetFile(stream).schema_arrow

    def rows() -> Iterator[Row]:
        number = 0
        with source.binary() as stream, _reading(source, "Parquet"):
            file = pyarrow.parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
            for batch in file.iter_batches(_ROWS_AT_ONCE):
                for cells in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                    yield Row(number := number + 1, cells)

    categorical = frozenset(each.name for each in schema if arrow.types.is_dictionary(each.type))
    return Table(source.name, list(schema.names), rows, "row", categorical=categorical)


def workbook_table(source: Source, sheet: str | None, expected: Collection[str]) -> Table:
    from python_calamine import CalamineWorkbook

    with source.binary() as stream, _reading(source, "Excel"):
        data = io.BytesIO(stream.read(_LARGEST_WORKBOOK))
        parts = zipfile.ZipFile(data).infolist() if zipfile.is_zipfile(data) else []
        if sum(part.file_size for part in parts) > _LARGEST_WORKBOOK:
            raise InputError(f"{source.name} unpacks to over 2 GB; save it as CSV or Parquet.")
        data.seek(0)
        book = CalamineWorkbook.from_filelike(data)
        names = book.sheet_names if sheet is None else [find_name("sheet", sheet, book.sheet_names)]
        sheets = {name: book.get_sheet_by_name(name) for name in names}
    name = max(sheets, key=lambda name: sheets[name].height * sheets[name].width)
    chosen: Any = sheets[name]

    def grid() -> Iterator[Row]:
        cells = chosen.iter_rows() if chosen.height else []
        return (Row(number, row) for number, row in enumerate(cells, 1))

    table = table_in(grid, source.name, "row", expected)
    if others := [each for each in sheets if each != name and sheets[each].height]:
        table.notes["sheet"] = (
            f"Read the largest sheet of {source.name}, {brief(name)}; for {listed(others)}, give "
            "--sheet."
        )
    return table


@contextmanager
def _reading(source: Source, kind: str) -> Iterator[None]:
    try:
        yield
    except ChunkwiseError:
        raise
    except Exception as error:  # each library has many of its own
        raise InputError(
            f"Could not read {source.name} as {kind} ({describe(error)}); save it again, without "
            "a password."
        ) from error
