"""Reads one sheet of an Excel or OpenDocument workbook as a table."""

import io
import re
from collections.abc import Collection, Iterator
from functools import cache
from itertools import islice
from math import prod
from shutil import copyfileobj
from typing import Any
from xml.parsers import expat
from zipfile import ZIP_DEFLATED, ZipFile, is_zipfile

from lxml import etree

from chunkwise.errors import InputError, brief, find_name, listed
from chunkwise.files.binary import reading
from chunkwise.files.grid import table_in
from chunkwise.files.package import Package
from chunkwise.files.rows import Row, Table
from chunkwise.files.source import Source

_BLOCK = 2**20
_LARGEST_WORKBOOK = 2**31  # bytes once unpacked, since a sheet is held whole
# A sheet is held as a full rectangle, so it may span this many cells, or so many for each value.
_SMALL_SPAN, _SPAN_PER_VALUE = 4_000_000, 20
_LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
# A cell with a formula and no result, unless that is an empty text.
_NOT_CALCULATED = re.compile(rb'<c (?![^<>]*"str")[^<>]*><f[^<]*</f>(?:<v ?/>|<v></v>)?</c>')


def is_workbook(source: Source) -> bool:
    return source.start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def workbook_table(source: Source, sheet: str | None, expected: Collection[str]) -> Table:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    with source.binary() as stream, reading(source.name, "Excel"):
        # In blocks, since read(n) sets aside n bytes however small the file.
        data = b"".join(islice(iter(lambda: stream.read(_BLOCK), b""), _LARGEST_WORKBOOK // _BLOCK))
        archive = ZipFile(io.BytesIO(data)) if is_zipfile(io.BytesIO(data)) else None
        if archive and sum(part.file_size for part in archive.infolist()) > _LARGEST_WORKBOOK:
            raise InputError(f"{source.name} unpacks to over 2 GB; save it as CSV or Parquet.")
        if archive and "content.xml" in archive.namelist():  # whose sheets all load at once
            for name, extent in _open_document_extents(archive).items():
                extent.check(name, source.name)
        parts: dict[str, str] = {}  # of each sheet that is in XML
        main = (package := Package(archive)).main_part() if archive else None
        if main and not main.endswith(".bin"):
            data, parts = _repacked(package, main, source.name)
            archive = ZipFile(io.BytesIO(data))
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        hidden = [it.name for it in book.sheets_metadata if it.visible != SheetVisibleEnum.Visible]
        visible = [name for name in book.sheet_names if name not in hidden]
        names = visible if sheet is None else [find_name("sheet", sheet, book.sheet_names)]
        extents = {it: _excel_extent(archive, parts[it]) for it in names if archive and it in parts}
        sizes = {
            name: extents[name].values if name in extents else _size(book.get_sheet_by_name(name))
            for name in names
        }
        if hidden and sheet is None and not any(sizes.values()):
            raise InputError(
                f"No visible sheet of {source.name} has a table; to read a hidden one "
                f"({listed(hidden)}), give `sheet=`."
            )
        name = max(sizes, key=sizes.__getitem__)
        if name in extents:
            extents[name].check(name, source.name)
        chosen = book.get_sheet_by_name(name)

    def grid() -> Iterator[Row]:
        return (Row(number, row) for number, row in enumerate(_rows(chosen), 1))

    table = table_in(grid, source.name, "row", expected)
    if others := [each for each in sizes if each != name and sizes[each]]:
        table.add_note(
            "largest-sheet",
            f"Read the largest sheet of {source.name}, {brief(name)}; for {listed(others)}, give "
            "`sheet=`.",
        )
    if hidden and sheet is None:
        table.add_note(
            "hidden-sheets",
            f"Hidden sheets of {source.name} are passed over; for {listed(hidden)}, give `sheet=`.",
        )
    if archive and name in parts and _NOT_CALCULATED.search(archive.open(parts[name]).read(_BLOCK)):
        table.add_note(
            "formulas-not-calculated",
            f"{source.name} has formulas that were never calculated, and they count as empty; "
            "open it in a spreadsheet program and save it.",
        )
    return table


def _repacked(package: Package, main: str, name: str) -> tuple[bytes, dict[str, str]]:
    """Return a workbook with only its worksheets, and each one's part by its name.

    Excel follows links to the parts. calamine looks for them under their usual names, and then
    reads dates as numbers, or refuses the file, as it does for a macro among the sheets.
    """
    workbook, links = package.xml(main), package.links(main)
    if (sheets := workbook.find("{*}sheets")) is None:
        raise InputError(f"{name} is a document, not a workbook; give a table, or its folder.")
    moved = {
        to: f"{kind}.xml" for kind, to in links.values() if kind in ("sharedStrings", "styles")
    }
    parts, listing = {}, ""
    for sheet in list(sheets):
        key = next((key for key in sheet.attrib if key.endswith("}id")), "id")
        if (link := links.get(sheet.attrib.pop(key, None))) and link.kind == "worksheet":
            target = moved.setdefault(link.part, f"worksheets/sheet{len(moved)}.xml")
            parts[sheet.get("name")] = f"xl/{target}"
            sheet.set(f"{{{_LINKS}}}id", f"r{len(parts)}")
            listing += (
                f'<Relationship Id="r{len(parts)}" Type="{_LINKS}/worksheet" Target="{target}"/>'
            )
        else:
            sheets.remove(sheet)
    first = f'<Relationship Id="r" Type="{_LINKS}/officeDocument" Target="xl/workbook.xml"/>'
    with ZipFile(stream := io.BytesIO(), "w", ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("_rels/.rels", f"<Relationships>{first}</Relationships>")
        archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{listing}</Relationships>")
        archive.writestr("xl/workbook.xml", etree.tostring(workbook))
        for part, target in moved.items():
            with archive.open(f"xl/{target}", "w", force_zip64=True) as copy:
                copyfileobj(package.archive.open(package.parts[part]), copy)
    return stream.getvalue(), parts


def _rows(sheet: Any) -> Iterator[list[Any]]:
    return iter(sheet.iter_rows() if sheet.height else [])


def _size(sheet: Any) -> int:
    return sum(len(row) - row.count("") for row in _rows(sheet))


class _Extent:
    """The rectangle that a sheet's values span.

    It is measured from the XML before loading, because calamine allocates the whole rectangle and
    aborts the process if that is too large.
    """

    def __init__(self) -> None:
        self.values = 0
        self._rows: set[int] = set()
        self._columns: set[int] = set()

    def add(self, row: int, column: int, height: int = 1, width: int = 1) -> None:
        self.values += height * width
        self._rows.update((row, row + height - 1))
        self._columns.update((column, column + width - 1))

    def check(self, sheet: str, name: str) -> None:
        span = prod(max(at) - min(at) + 1 for at in (self._rows, self._columns) if at)
        if span > max(_SMALL_SPAN, _SPAN_PER_VALUE * self.values):
            from xlsxwriter.utility import xl_rowcol_to_cell

            corner = xl_rowcol_to_cell(max(self._rows) - 1, max(self._columns) - 1)
            raise InputError(
                f"Sheet {brief(sheet)} of {name} is nearly empty, yet reaches as far as {corner}; "
                "delete the stray cells, or save the table as CSV."
            )


def _excel_extent(archive: ZipFile, part: str) -> _Extent:
    """Measure a sheet. Its own stated size is no use, as it counts cells that have only a style."""
    extent, row, column = _Extent(), 0, 0
    for tag, attributes in _tags(archive, part):
        if tag == "row":
            row, column = int(attributes.get("r", row + 1)), 0
        elif tag == "c":
            letters = attributes.get("r", "").rstrip("0123456789")
            column = _column_number(letters) if letters else column + 1
        elif tag in ("v", "is"):
            extent.add(row, column)
    return extent


def _open_document_extents(archive: ZipFile) -> dict[str, _Extent]:
    extents: dict[str, _Extent] = {}
    extent, row, height, column = _Extent(), 1, 0, 1
    for tag, attributes in _tags(archive, "content.xml"):
        if tag == "table":
            extent = extents[attributes.get("table:name", "")] = _Extent()
            row, height = 1, 0
        elif tag == "table-row":
            row, column = row + height, 1
            height = int(attributes.get("table:number-rows-repeated", 1))
        elif tag in ("table-cell", "covered-table-cell"):
            width = int(attributes.get("table:number-columns-repeated", 1))
            if "office:value-type" in attributes:
                extent.add(row, column, height, width)
            column += width
    return extents


def _tags(archive: ZipFile, part: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield each element's name and attributes, holding only a block of the XML at a time."""
    found: list[tuple[str, dict[str, str]]] = []
    parser = expat.ParserCreate()
    parser.StartElementHandler = lambda tag, given: found.append((tag.rpartition(":")[2], given))
    with archive.open(part) as stream:
        while block := stream.read(2**14):
            parser.Parse(block)
            yield from found
            found.clear()


@cache
def _column_number(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**at for at, letter in enumerate(letters.upper()[::-1]))
