"""Writes results to files, safely.

A file is written whole or not at all. It replaces only an earlier output of its own kind unless the
user says to overwrite, and even then it never replaces an input or a store. Earlier outputs are
recognised by their content, so one that the user has added to, such as an export with one more
column, is kept.
"""

import csv
import html
import io
import json
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from pathlib import Path
from typing import IO, NamedTuple

from chunkwise.errors import InputError
from chunkwise.files.binary import is_parquet_folder
from chunkwise.files.documents.reading import is_document
from chunkwise.private import scratch_folder


class Work(Enum):
    """What an output file holds. The values are how messages name it."""

    EXPLANATION = "an explanation"
    RUN = "a run's export"
    REASONS = "a table's reasons"
    AUDIT = "an audit"
    COMPARISON = "a comparison"
    RELIANCE = "a check of reliance"
    DRIFT = "a report on drift"
    SCORECARD = "a scorecard"
    STUDY = "a study's results"
    EXPLAINER = "a saved explainer"


class OutputKind(NamedTuple):
    """A kind of output file: what it holds, and its format."""

    work: Work
    format: str  # html, csv, xlsx, parquet, jsonl, json, png, svg or zip

    def __str__(self) -> str:
        return f"{self.work.value} as {self.format}"


# The files of any run, audit, study or training, which need not exist yet.
_STORED = re.compile(
    r"(run|study)\.sqlite(-\w+)?|run\.lock|study\.toml|owner\.secret|training\.json"
)
_OPEN_STREAM = re.compile(r"/dev/(stdout|stderr)|(?:/dev|/proc/self)/fd/(\d+)")
_TO_OVERWRITE = "Choose another name, or give `overwrite=True`."

# What each kind of output looks like.
_BYTES_LOOKED_AT = 1 << 20
SAVED_EXPLAINER = "chunkwise-explainer.json"  # the one file in its zip
_PAGE = re.compile(
    r"<!doctype html>\s*<html[^>]*>\s*<head>\s*(?:<meta [^>]*>\s*)*"
    r"<title>([^<]*) · chunkwise</title>"
)
_TITLES: dict[Work, str | tuple[str, ...]] = {
    Work.RUN: "Explanations of ",
    Work.REASONS: "Reasons for ",
    Work.AUDIT: "Audit of ",
    Work.COMPARISON: ("From ", "Two runs of "),
    Work.RELIANCE: "Reliance of ",
    Work.DRIFT: "Drift from ",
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
    "chunk\tstart\tend\ttext\tvalue\tstderr\tnotes\t(kind\tspeaker\t(rival\t(field\titem\trole\t)?)?)?|"
    "id\tdocument\tstatus\tanswer\tleaning\tscale\tconverged\tstatement\tstatement_text\torigin\t"
    "unsourced\tbase\tscore\tchunk\tstart\tend\ttext\tvalue\tstderr\tis_source\tnotes\tkind\t"
    "speaker\tfield\titem\trole\t",
    Work.REASONS: r"([^\t]*\t){1,2}status\t"
    r"((decision|predicted|probability)\w*\t|reason_\d+\w*\t)+"
    r"label\tscale\tbase\tscore\t((value|stderr)_[^\t]*\t)+"
    r"((reference|protected\w*|trifles|recourse\w*)\t)*notes\t",
    Work.STUDY: "participant\tcondition\tquestion\ttruth\tprediction\tanswer\tseconds\t"
    "attention_check\tfinished\tcode\t",
}
_SHEET_NAMES = re.compile(r"(Chunks|Reasons|Checked|Rates|Importance|Segments|Groups|About)( \d+)?")


class OutputFile:
    """A file that a result will be written to.

    It is checked when it is created, before any long work, and again on writing. ``inputs`` are the
    files and folders that the work reads, and ``making`` is a folder that the work will create.
    """

    def __init__(
        self,
        path: Path,
        work: Work,
        format: str,
        inputs: Iterable[Path | None] = (),
        overwrite: bool = False,
        making: Path | None = None,
    ) -> None:
        self.path, self.format, self._kind = path, format, OutputKind(work, format)
        self._inputs, self._overwrite = list(filter(None, inputs)), overwrite
        self._check_replaceable()
        _check_place(path, making)

    def write(self, content: str | bytes) -> None:
        with self.open() as stream:
            stream.write(content.encode() if isinstance(content, str) else content)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the file for writing. A failure leaves any earlier file as it was."""
        self._check_replaceable()  # the work may have taken hours, or have made a cache here
        with replacing(self.path) as stream:
            yield stream

    def _check_replaceable(self) -> None:
        path, target = self.path, Path(os.path.realpath(self.path))
        if _is_stored(target):
            raise InputError(f"Writing {path} would overwrite stored work; choose another name.")
        if any(_is_read_from(target, source) for source in self._inputs):
            raise InputError(f"Writing {path} would overwrite the input; choose another name.")
        is_file = os.path.isfile(target) and _descriptor_of(path) is None
        if self._overwrite or not is_file or not os.path.getsize(target):
            return
        if (found := output_kind(target)) != self._kind:
            what = found or "a file that is not one of chunkwise's outputs"
            raise InputError(f"Writing {path} would overwrite {what}. {_TO_OVERWRITE}")
        if any(it.name == target.name and not os.path.exists(it) for it in self._inputs):
            raise InputError(
                f"Writing {path} may overwrite the input, which had this name and has since "
                f"moved. {_TO_OVERWRITE}"
            )


def output_files(
    work: Work,
    *wanted: tuple[Path | None, str],
    inputs: Iterable[Path | None] = (),
    overwrite: bool = False,
    making: Path | None = None,
) -> list[OutputFile | None]:
    """Check a command's outputs, each a path and a format. One not asked for stays None."""
    inputs, places = list(inputs), set[str]()
    for path in filter(None, (path for path, _ in wanted)):
        if (place := os.path.realpath(path)) in places:
            raise InputError(f"Two results would be written to {path}; give each its own name.")
        places.add(place)
    return [
        None if path is None else OutputFile(path, work, format, inputs, overwrite, making)
        for path, format in wanted
    ]


def check_unused(folder: Path, *names: str) -> None:
    if held := [name for name in names if os.path.lexists(folder / name)]:
        raise InputError(f"{folder} already holds {held[0]}; choose another folder.")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write a draft, then move it over whatever is at ``path``. Results use ``OutputFile``."""
    try:
        if (descriptor := _descriptor_of(path)) is not None:
            # Opened by name, a stream that leads to a file would begin that file again.
            with open(os.dup(descriptor), "wb") as stream:
                yield stream
        elif path.exists() and not path.is_file():  # a device or a pipe: nothing to replace
            with path.open("wb") as stream:
                yield stream
        else:
            target = path.resolve()
            # In a private folder, the draft can have the permissions of any new file.
            with scratch_folder(target.parent) as scratch:
                with (draft := scratch / "draft").open("wb") as stream:
                    yield stream
                if target.exists():
                    draft.chmod(target.stat().st_mode)
                draft.replace(target)
    except OSError as error:
        raise InputError(
            f"Could not write {path}: {error.strerror}. Choose another place."
        ) from error


def _descriptor_of(path: Path) -> int | None:
    if not (named := _OPEN_STREAM.fullmatch(path.as_posix())):
        return None
    return {"stdout": 1, "stderr": 2}[named[1]] if named[1] else int(named[2])


def _check_place(path: Path, making: Path | None) -> None:
    target = Path(os.path.realpath(path))
    made = Path(os.path.realpath(making)) if making else None
    if os.path.isdir(path) or (made and made.is_relative_to(target)):
        raise InputError(f"{path} is a folder; give the name of a file to write.")
    if not os.path.isdir(path.parent):
        if made and made.is_relative_to(target.parent):
            return
        raise InputError(f"There is no folder {path.parent} to write in; create it first.")
    if not os.access(path if os.path.exists(path) else path.parent, os.W_OK):
        raise InputError(f"{path} cannot be written; choose another place.")


def _is_stored(target: Path) -> bool:
    if target.name == "test.jsonl":  # a likely name for an export too
        return os.path.exists(target.with_name("training.json"))
    return bool(_STORED.fullmatch(target.name.lower())) or _is_our_database(target)


def _is_our_database(target: Path) -> bool:
    """Say whether a file is one of our SQLite files. A cache may have any name, so read its id."""
    if os.path.isfile(target):
        with suppress(OSError), target.open("rb") as stream:
            header = stream.read(72)
            return header.startswith(b"SQLite format 3\0") and header[68:71] == b"CHK"
    return False


def _is_read_from(target: Path, source: Path) -> bool:
    if not (os.path.isfile(target) and os.path.exists(source)):
        return False
    if not source.is_dir():
        return target.samefile(source)
    # Results may be kept in a folder that is read, but not in place of its data or its model.
    is_of_a_model = target.with_name("config.json").exists() and target.suffix != ".html"
    is_a_part = target.suffix == ".parquet" and is_parquet_folder(source)
    is_read = is_of_a_model or is_a_part or is_document(target)
    return is_read and target.is_relative_to(source.resolve())


def output_kind(path: Path) -> OutputKind | None:
    """Return which of chunkwise's outputs a file is, or None if it is anything else."""
    unreadable = OSError, ValueError, KeyError, csv.Error, zipfile.BadZipFile, zlib.error
    with suppress(*unreadable), path.open("rb") as stream:
        start = stream.read(_BYTES_LOOKED_AT)
        text = start.decode("utf-8-sig", "replace")
        if start.startswith(b"PAR1"):
            import pyarrow.parquet

            return _table(pyarrow.parquet.read_schema(stream).names, "parquet")
        if start.startswith(b"PK"):
            with zipfile.ZipFile(path) as archive:
                if archive.namelist() == [SAVED_EXPLAINER]:
                    return OutputKind(Work.EXPLAINER, "zip")
            return _workbook(path)
        if start.startswith(b"\x89PNG"):
            return OutputKind(Work.EXPLANATION, "png") if _is_our_png(start) else None
        if start.startswith(b"<?xml"):
            is_ours = "Matplotlib" in text and ">Effect on the " in text
            return OutputKind(Work.EXPLANATION, "svg") if is_ours else None
        if page := _PAGE.match(text):
            works = (work for work, opening in _TITLES.items() if page[1].startswith(opening))
            return OutputKind(next(works, Work.EXPLANATION), "html")
        if _EXPORTED_LINE.match(text):
            return OutputKind(Work.RUN, "jsonl")
        if re.match(r'\{\s*"format_version": ', text):
            fields = json.loads(start + stream.read()).keys()
            works = (work for work, needed in _JSON_FIELDS.items() if fields >= needed)
            return next((OutputKind(work, "json") for work in works), None)
        return _table(next(csv.reader(io.StringIO(text, newline="")), []), "csv")
    return None


def _table(columns: list[str], format: str) -> OutputKind | None:
    header = "".join(name.replace("\t", " ") + "\t" for name in columns)
    works = (work for work, pattern in _HEADERS.items() if re.fullmatch(pattern, header))
    return next((OutputKind(work, format) for work in works), None)


def _workbook(path: Path) -> OutputKind | None:
    """Read only the header, which we write as inline strings.

    A spreadsheet program moves them to a shared table when it saves, so a workbook that someone
    has worked in is not recognised, and is kept.
    """
    with zipfile.ZipFile(path) as book:
        sheets = re.findall(r'<sheet name="([^"]*)"', book.read("xl/workbook.xml").decode())
        with book.open("xl/worksheets/sheet1.xml") as sheet:
            cells = sheet.read(_BYTES_LOOKED_AT).decode(errors="replace")
    if sheets == ["Sheet1"] and "<sheetData/>" in cells:  # the export of a run with nothing done
        return OutputKind(Work.RUN, "xlsx")
    if not all(map(_SHEET_NAMES.fullmatch, sheets)):
        return None
    names = re.findall(r"<is><t[^>]*>([^<]*)</t>", cells.partition("</row>")[0])
    return _table(list(map(html.unescape, names)), "xlsx")


def _is_our_png(start: bytes) -> bool:
    """Tell our plot from other Matplotlib images by its size, which depends on its bars."""
    if b"Software\0Matplotlib" not in start[:200]:
        return False
    width, height = struct.unpack(">II", start[16:24])
    bars = (height / 160 - 2.3) / 0.56
    return bool(width == 1920 and abs(bars - round(bars)) < 0.015)
