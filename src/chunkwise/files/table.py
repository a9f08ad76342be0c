"""Opens a table file of any format. The format is found from the content, not the name."""

import os
from collections.abc import Collection
from pathlib import Path

from chunkwise.errors import InputError
from chunkwise.files.binary import binary_format, binary_table, parts_table
from chunkwise.files.delimited import delimited_table
from chunkwise.files.json_records import is_json, json_table
from chunkwise.files.rows import MOST_COLUMNS, Table
from chunkwise.files.source import Source
from chunkwise.files.workbook import is_workbook, workbook_table

_NOT_TABLES = {  # by how the file begins, in lower case
    "%pdf-": "a PDF",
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
    """Open a table file, or a folder of Parquet files.

    ``expected`` are names that its columns may have, which help to find the header.
    """
    path = Path(path).expanduser()
    source = None if path.is_dir() else Source(path)
    if source and is_workbook(source):
        table = workbook_table(source, sheet, expected)
    elif sheet is not None:
        raise InputError(f"{path} is not a workbook, and has no sheets; leave out `sheet=`.")
    elif source is None:
        table = parts_table(path)
    elif kind := binary_format(source):
        table = binary_table(source, kind, encoding)
    else:
        table = _text_table(source, expected, encoding)
    if len(table.columns) > MOST_COLUMNS:
        raise InputError(f"{path} has over {MOST_COLUMNS:,} columns, which is the limit.")
    if len(set(table.columns)) < len(table.columns):
        raise InputError(f"{path} has two columns of the same name; rename one.")
    return table


def _text_table(source: Source, expected: Collection[str], encoding: str | None) -> Table:
    note = source.choose_encoding(encoding)
    start = source.start.decode(source.encoding, errors="replace").lstrip("\ufeff \r\n").lower()
    kinds = [kind for opening, kind in _NOT_TABLES.items() if start.startswith(opening)]
    if kinds or start.count("\0") > len(start) / 20:
        raise InputError(
            f"{source.name} is {kinds[0] if kinds else 'in no format that chunkwise knows'}; save "
            "the table as CSV, JSON, Parquet or Excel."
        )
    table = json_table(source, expected) if is_json(source) else delimited_table(source, expected)
    if note:
        table.notes["encoding"] = note
    return table
