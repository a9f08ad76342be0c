"""A run written out: JSON Lines with everything, tables of chunks, or a report."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from chunkwise.corpus.results import Result
from chunkwise.errors import InputError, check_choice, check_whole, counted
from chunkwise.explanation.storage import FORMAT_VERSION
from chunkwise.files.output import check_writable, replacing
from chunkwise.jobs.store import FILE_NAME, Store, Stored, reading
from chunkwise.text.spans import encodable

FORMATS = ("jsonl", "csv", "parquet", "xlsx", "html")
COLUMNS: dict[str, type] = {
    **{"id": str, "document": int, "status": str, "truth": str, "predicted": str, "label": str},
    **{"probability": float, "base": float, "score": float, "converged": bool, "chunk": int},
    **{"start": int, "end": int, "text": str, "value": float, "stderr": float, "notes": str},
}
_FINISHED = ("explained", "failed", "skipped")
_ROWS_AT_ONCE = 20_000
_ROWS_A_SHEET, _LONGEST_CELL = 1_048_575, 32_767  # Excel's limits
_LIKE_A_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠](?!\d+(\.\d+)?\Z)|=")


def export(
    folder: Path, to: Path | IO[bytes], format: str | None, limit: int | None
) -> tuple[str, ...]:
    """Write a run out, and return notes on anything left out."""
    format = format_of(to if isinstance(to, Path) else None, format)
    limit = None if limit is None else check_whole("limit", limit, 1, 2**62)
    with reading(folder) as store:
        if not isinstance(to, Path):
            return _write(store, to, format, limit)
        # A run of the first release knows only its corpus, and that as it was typed.
        typed = [base / (store.fact("corpus") or FILE_NAME) for base in (Path(), folder.parent)]
        check_writable(to, *map(Path, store.fact("files") or typed))
        with replacing(to) as stream:
            return _write(store, stream, format, limit)


def _write(store: Store, to: IO[bytes], format: str, limit: int | None) -> tuple[str, ...]:
    counts, documents, notes = store.counts(), store.entries(_FINISHED), []
    if counts["waiting"]:
        notes.append(f"Not yet explained, and left out: {counted(counts['waiting'], 'document')}.")
    if format == "html":
        from chunkwise.views.report import write_report

        return (*notes, *write_report(store, documents, limit, notes, to))
    documents = islice(documents, limit)
    if format == "jsonl":
        to.writelines(map(_json_line, documents))
    elif format == "csv":
        _write_csv(chain([list(COLUMNS)], _rows(documents)), to)
    elif format == "parquet":
        _write_parquet(_rows(documents), to)
    else:
        notes += _write_workbook(_rows(documents), to)
    return tuple(notes)


def format_of(to: Path | None, stated: str | None) -> str:
    if stated is None:
        stated = "jsonl" if to is None else to.suffix.lower().removeprefix(".")
        if stated not in FORMATS:
            raise InputError(f"{to} does not say its format; give one of {', '.join(FORMATS)}.")
    check_choice("format", stated, FORMATS)
    return stated


def _json_line(stored: Stored) -> bytes:
    record = {"id": stored.id, "truth": stored.truth, "status": stored.status}
    if stored.json is not None:  # spliced in as it was stored
        return f"{json.dumps(record)[:-1]}, {stored.json[1:]}\n".encode()
    rest = {"format_version": FORMAT_VERSION, "text": stored.payload, "reason": stored.reason}
    return f"{json.dumps(record | rest)}\n".encode()


def _rows(documents: Iterable[Stored]) -> Iterator[list[Any]]:
    """Yield a row for each chunk, and one for each document that has none."""
    for number, result in enumerate(map(Result.of, documents), 1):
        shared: dict[str, Any] = {**vars(result), "document": number, "text": None}
        own: list[dict[str, Any]] = [{"notes": result.reason}]
        if (e := result.explanation) is not None:
            names = ("predicted", "label", "probability", "base", "score", "converged")
            shared |= {name: getattr(e, name) for name in names}
            own = [{**vars(chunk), "chunk": at} for at, chunk in enumerate(e.chunks, 1)]
            own[0]["notes"] = " ".join(e.notes) or None
        for cells in (map((shared | each).get, COLUMNS) for each in own):
            yield [encodable(cell) if isinstance(cell, str) else cell for cell in cells]


def write_csv(records: list[dict[str, Any]], stream: IO[bytes]) -> None:
    _write_csv(chain(map(list, records[:1]), (list(each.values()) for each in records)), stream)


def _write_csv(rows: Iterable[list[Any]], stream: IO[bytes]) -> None:
    """A spreadsheet would run some text as a formula, unless an apostrophe comes first."""
    text = io.TextIOWrapper(stream, "utf-8", newline="")
    csv.writer(text).writerows(
        [f"'{c}" if isinstance(c, str) and _LIKE_A_FORMULA.match(c) else c for c in row]
        for row in rows
    )
    text.detach()


def _write_parquet(rows: Iterator[list[Any]], stream: IO[bytes]) -> None:
    import pyarrow as arrow
    import pyarrow.parquet

    types = {str: arrow.string(), int: arrow.int64(), float: arrow.float64(), bool: arrow.bool_()}
    schema = arrow.schema([(name, types[kind]) for name, kind in COLUMNS.items()])
    with pyarrow.parquet.ParquetWriter(stream, schema) as writer:
        while batch := list(islice(rows, _ROWS_AT_ONCE)):
            writer.write_batch(arrow.record_batch(list(zip(*batch, strict=True)), schema=schema))


class _Detachable:
    """After a failure XlsxWriter abandons its archive, which writes again when it is collected."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def close(self) -> None:
        self._stream = io.BytesIO()


def _write_workbook(rows: Iterable[list[Any]], stream: IO[bytes]) -> list[str]:
    import xlsxwriter

    cut = 0
    with (
        TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        closing(_Detachable(stream)) as to,
    ):
        options = {"constant_memory": True, "use_zip64": True, "tmpdir": scratch}
        book = xlsxwriter.Workbook(to, options)
        bold = book.add_format({"bold": True})
        for at, row in enumerate(rows):
            if not at % _ROWS_A_SHEET:
                sheet = book.add_worksheet(f"Chunks {at // _ROWS_A_SHEET + 1}" if at else "Chunks")
                sheet.write_row(0, 0, list(COLUMNS), bold)
                sheet.freeze_panes(1, 1)
                sheet.set_column(*[list(COLUMNS).index("text")] * 2, 80)
            for column, cell in enumerate(row):
                if isinstance(cell, str):
                    cut += len(cell) > _LONGEST_CELL
                    # XlsxWriter takes a string between <r> and </r> for its own markup.
                    plain = f"{cell} " if cell.startswith("<r>") and cell.endswith("</r>") else cell
                    sheet.write_string(at % _ROWS_A_SHEET + 1, column, plain[:_LONGEST_CELL])
                elif cell is not None:
                    sheet.write(at % _ROWS_A_SHEET + 1, column, cell)
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None  # the OSError, as from any other format
    note = f"Cut to Excel's {_LONGEST_CELL:,} characters: {counted(cut, 'cell')}, whole in parquet."
    return [note] if cut else []
