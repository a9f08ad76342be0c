"""Recognising chunkwise's own outputs by their content, so that only those are written over.

A file that the user has added to, such as an export with one more column, is no longer ours.
"""

import csv
import html
import io
import json
import re
import struct
import zipfile
import zlib
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import NamedTuple


class Work(Enum):
    """What an output shows. The values are for messages."""

    EXPLANATION = "an explanation"
    RUN = "a run's export"
    REASONS = "a table's reasons"
    AUDIT = "an audit"
    COMPARISON = "a comparison"
    SCORECARD = "a scorecard"
    STUDY = "a study's results"


class Kind(NamedTuple):
    work: Work
    format: str  # html, csv, xlsx, parquet, jsonl, json, png or svg

    def __str__(self) -> str:
        return f"{self.work.value} as {self.format}"


_BYTES_LOOKED_AT = 1 << 20
_PAGE = re.compile(
    r"<!doctype html>\s*<html[^>]*>\s*<head>\s*(?:<meta [^>]*>\s*)*"
    r"<title>([^<]*) · chunkwise</title>"
)
_TITLES: dict[Work, str | tuple[str, ...]] = {
    Work.RUN: "Explanations of ",
    Work.REASONS: "Reasons for ",
    Work.AUDIT: "Audit of ",
    Work.COMPARISON: ("From ", "Two runs of "),
    Work.SCORECARD: "Explainability of ",
    Work.STUDY: ("Study results", "Simulated study results"),
}  # An explanation's title is the model's verdict, which may begin in many ways.
_EXPORTED_LINE = re.compile(r'\{"id": ".*?, "truth": .*?, "status": "\w+", .*?"format_version": ')
_JSON_FIELDS = {
    Work.AUDIT: {"format_version", "explainers", "differences", "agreement"},
    Work.STUDY: {"format_version", "verdict", "conditions", "pairwise"},
}
# Each pattern is matched against the names of the columns, each followed by a tab.
_HEADERS = {
    Work.RUN: "id\tdocument\tstatus\ttruth\tpredicted\tlabel\tprobability\tbase\tscore\tconverged\t"
    "chunk\tstart\tend\ttext\tvalue\tstderr\tnotes\t(kind\tspeaker\t(rival\t)?)?",
    Work.REASONS: r"([^\t]*\t){1,2}status\t"
    r"((decision|predicted|probability)\w*\t|reason_\d+\w*\t)+"
    r"label\tscale\tbase\tscore\t((value|stderr)_[^\t]*\t)+notes\t",
    Work.STUDY: "participant\tcondition\tquestion\ttruth\tprediction\tanswer\tseconds\t"
    "attention_check\tfinished\tcode\t",
}
_SHEET_NAMES = re.compile(r"(Chunks|Reasons|Importance|About)( \d+)?")


def kind_of(path: Path) -> Kind | None:
    """Return which of chunkwise's outputs a file is, or None if it is anything else."""
    unreadable = OSError, ValueError, KeyError, csv.Error, zipfile.BadZipFile, zlib.error
    with suppress(*unreadable), path.open("rb") as stream:
        start = stream.read(_BYTES_LOOKED_AT)
        text = start.decode("utf-8-sig", "replace")
        if start.startswith(b"PAR1"):
            import pyarrow.parquet

            return _table(pyarrow.parquet.read_schema(stream).names, "parquet")
        if start.startswith(b"PK"):
            return _workbook(path)
        if start.startswith(b"\x89PNG"):
            return Kind(Work.EXPLANATION, "png") if _is_our_png(start) else None
        if start.startswith(b"<?xml"):
            is_ours = "Matplotlib" in text and ">Effect on the " in text
            return Kind(Work.EXPLANATION, "svg") if is_ours else None
        if page := _PAGE.match(text):
            works = (work for work, opening in _TITLES.items() if page[1].startswith(opening))
            return Kind(next(works, Work.EXPLANATION), "html")
        if _EXPORTED_LINE.match(text):
            return Kind(Work.RUN, "jsonl")
        if re.match(r'\{\s*"format_version": ', text):
            fields = json.loads(start + stream.read()).keys()
            works = (work for work, needed in _JSON_FIELDS.items() if fields >= needed)
            return next((Kind(work, "json") for work in works), None)
        return _table(next(csv.reader(io.StringIO(text, newline="")), []), "csv")
    return None


def _table(columns: list[str], format: str) -> Kind | None:
    header = "".join(name.replace("\t", " ") + "\t" for name in columns)
    works = (work for work, pattern in _HEADERS.items() if re.fullmatch(pattern, header))
    return next((Kind(work, format) for work in works), None)


def _workbook(path: Path) -> Kind | None:
    """Read only the header, which we write as inline strings.

    A spreadsheet program moves them to a shared table when it saves, so a workbook that someone
    has worked in is not recognised, and is kept.
    """
    with zipfile.ZipFile(path) as book:
        sheets = re.findall(r'<sheet name="([^"]*)"', book.read("xl/workbook.xml").decode())
        with book.open("xl/worksheets/sheet1.xml") as sheet:
            cells = sheet.read(_BYTES_LOOKED_AT).decode(errors="replace")
    if sheets == ["Sheet1"] and "<sheetData/>" in cells:  # the export of a run with nothing done
        return Kind(Work.RUN, "xlsx")
    if not all(map(_SHEET_NAMES.fullmatch, sheets)):
        return None
    names = re.findall(r"<is><t[^>]*>([^<]*)</t>", cells.partition("</row>")[0])
    return _table(list(map(html.unescape, names)), "xlsx")


def _is_our_png(start: bytes) -> bool:
    """Our plots are told from Matplotlib's others by their size, which goes by their bars."""
    if b"Software\0Matplotlib" not in start[:200]:
        return False
    width, height = struct.unpack(">II", start[16:24])
    bars = (height / 160 - 2.3) / 0.56
    return bool(width == 1920 and abs(bars - round(bars)) < 0.015)
