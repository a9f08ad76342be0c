"""A workbook's sheet as a table."""

import io
import posixpath
from collections.abc import Collection, Iterator
from itertools import islice
from typing import IO, Any
from xml.etree import ElementTree
from xml.parsers import expat
from zipfile import ZipFile, is_zipfile

from chunkwise.errors import InputError, brief, find_name, listed
from chunkwise.files.binary import reading
from chunkwise.files.grid import table_in
from chunkwise.files.rows import Row, Table
from chunkwise.files.source import Source

_BLOCK = 2**20
_LARGEST_WORKBOOK = 2**31  # bytes once unpacked, since a sheet is held whole
# A sheet is held as a full rectangle, so it may span this many cells, or so many for each value.
_SMALL_SPAN, _SPAN_PER_VALUE = 4_000_000, 20


def is_workbook(source: Source) -> bool:
    return source.start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def workbook_table(source: Source, sheet: str | None, expected: Collection[str]) -> Table:
    from python_calamine import CalamineWorkbook

    with source.binary() as stream, reading(source.name, "Excel"):
        # In blocks, since read(n) sets aside n bytes however small the file.
        data = b"".join(islice(iter(lambda: stream.read(_BLOCK), b""), _LARGEST_WORKBOOK // _BLOCK))
        archive = ZipFile(io.BytesIO(data)) if is_zipfile(io.BytesIO(data)) else None
        if archive and sum(part.file_size for part in archive.infolist()) > _LARGEST_WORKBOOK:
            raise InputError(f"{source.name} unpacks to over 2 GB; save it as CSV or Parquet.")
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        names = book.sheet_names if sheet is None else [find_name("sheet", sheet, book.sheet_names)]
        extents = _extents(archive, names) if archive else {}
        sizes = {
            name: extents[name].values if name in extents else _size(book.get_sheet_by_name(name))
            for name in names
        }
        name = max(sizes, key=sizes.__getitem__)
        if name in extents and (stray := extents[name].stray_cell()):
            raise InputError(
                f"Sheet {brief(name)} of {source.name} is nearly empty, yet reaches as far as "
                f"{stray}; delete what lies outside its table, or choose another with --sheet."
            )
        chosen = book.get_sheet_by_name(name)

    def grid() -> Iterator[Row]:
        return (Row(number, row) for number, row in enumerate(_rows(chosen), 1))

    table = table_in(grid, source.name, "row", expected)
    if others := [each for each in sizes if each != name and sizes[each]]:
        table.notes["sheet"] = (
            f"Read the largest sheet of {source.name}, {brief(name)}; for {listed(others)}, give "
            "--sheet."
        )
    return table


def _rows(sheet: Any) -> Iterator[list[Any]]:
    return iter(sheet.iter_rows() if sheet.height else [])


def _size(sheet: Any) -> int:
    return sum(len(row) - row.count("") for row in _rows(sheet))


def _extents(archive: ZipFile, names: Collection[str]) -> dict[str, "_Extent"]:
    """Measure an .xlsx file's sheets unloaded, since calamine aborts if memory runs out."""
    if "xl/workbook.xml" not in archive.namelist():
        return {}
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): posixpath.join("/xl", link.get("Target", "")) for link in links}
    parts = {f"/{part}".lower().replace("\\", "/"): part for part in archive.namelist()}
    extents = {}
    for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
        link = next((value for key, value in sheet.items() if key.endswith("}id")), None)
        part = parts.get(targets.get(link, "").lower())
        if part and (name := sheet.get("name", "")) in names:
            with archive.open(part) as stream:
                extents[name] = _Extent(stream)
    return extents


class _Extent:
    """This finds where a sheet's values lie. The size that the sheet states counts styles too."""

    def __init__(self, xml: IO[bytes]) -> None:
        self.values, self._cell = 0, ""
        self._rows: set[int] = set()
        self._columns: set[str] = set()
        parser = expat.ParserCreate()
        parser.StartElementHandler = self._enter
        parser.ParseFile(xml)

    def stray_cell(self) -> str | None:
        """Return the far corner, if it makes the sheet too large for what it holds."""
        if not self._rows:
            return None
        first, last = (end(self._columns, key=_column_number) for end in (min, max))
        width = _column_number(last) - _column_number(first) + 1
        span = width * (max(self._rows) - min(self._rows) + 1)
        is_too_large = span > max(_SMALL_SPAN, _SPAN_PER_VALUE * self.values)
        return f"{last}{max(self._rows)}" if is_too_large else None

    def _enter(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition(":")[2]
        if tag == "c":
            self._cell = attributes.get("r", "")  # without one, it follows the cell before it
        elif tag in ("v", "is"):
            self.values += 1
            if column := self._cell.rstrip("0123456789"):
                self._columns.add(column)
                self._rows.add(int(self._cell[len(column) :]))


def _column_number(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**at for at, letter in enumerate(letters.upper()[::-1]))
