"""Opening a table as people save it. The format is told from the content, not the name."""

import os
from collections.abc import Collection
from pathlib import Path

from chunkwise.errors import InputError
from chunkwise.files.binary import is_parquet, is_workbook, parquet_table, workbook_table
from chunkwise.files.delimited import delimited_table
from chunkwise.files.records import is_json, json_table
from chunkwise.files.rows import MOST_COLUMNS, Table
from chunkwise.files.source import Source

_NOT_TABLES = {
    "%PDF-": "a PDF",
    "{\\rtf": "rich text (RTF)",
    "<!doctype html": "a web page",
    "<html": "a web page",
    "<table": "a web page",
    "<?xml": "XML",
    "sqlite format": "a database",
    "version https://git-lfs": "a Git LFS pointer, not the data",
}


def open_table(
    path: str | os.PathLike[str],
    expected: Collection[str] = (),
    encoding: str | None = None,
    sheet: str | None = None,
) -> Table:
    """``expected`` are names that columns may have, which help to find the header."""
    source = Source(Path(path).expanduser())
    if is_workbook(source):
        table = workbook_table(source, sheet, expected)
    elif sheet is not None:
        raise InputError(f"{source.name} is not a workbook, and has no sheets; leave that out.")
    elif is_parquet(source):
        table = parquet_table(source)
    else:
        table = _text_table(source, expected, encoding)
    if len(table.columns) > MOST_COLUMNS:
        raise InputError(f"{source.name} has over {MOST_COLUMNS:,} columns, which is the limit.")
    if len(set(table.columns)) < len(table.columns):
        raise InputError(f"{source.name} has two columns of the same name; rename one.")
    return table


def _text_table(source: Source, expected: Collection[str], encoding: str | None) -> Table:
    notice = source.choose_encoding(encoding)
    start = source.start.decode(source.encoding, errors="replace").lstrip("\ufeff \r\n").lower()
    kinds = [kind for opening, kind in _NOT_TABLES.items() if start.startswith(opening.lower())]
    if kinds or start.count("\0") > len(start) / 20:
        raise InputError(
            f"{source.name} is {kinds[0] if kinds else 'in no format that chunkwise knows'}; save "
            "the table as CSV, JSON, Parquet or Excel."
        )
    table = json_table(source) if is_json(source) else delimited_table(source, expected)
    if notice:
        table.notes["encoding"] = notice
    return table
