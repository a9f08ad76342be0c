"""A run written out: JSON Lines with everything, tables of chunks, or a report."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from chunkwise.corpus.documents import text_and_notes
from chunkwise.corpus.results import Result
from chunkwise.errors import InputError, check_choice, check_whole, counted
from chunkwise.explanation.storage import FORMAT_VERSION
from chunkwise.files.output import check_writable, replacing
from chunkwise.jobs.store import FILE_NAME, Store, Stored, reading
from chunkwise.text.spans import encodable
from chunkwise.views.sheets import Sheet, write_csv_rows, write_sheets

FORMATS = ("jsonl", "csv", "parquet", "xlsx", "html")
COLUMNS: dict[str, type] = {
    **{"id": str, "document": int, "status": str, "truth": str, "predicted": str, "label": str},
    **{"probability": float, "base": float, "score": float, "converged": bool, "chunk": int},
    **{"start": int, "end": int, "text": str, "value": float, "stderr": float, "notes": str},
    **{"kind": str, "speaker": str},
}
_FINISHED = ("explained", "failed", "skipped")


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
    else:
        chunks = Sheet("Chunks", COLUMNS, _rows(documents), {"text": 80})
        notes += write_sheets([chunks], to, format)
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
    text = stored.payload and text_and_notes(stored.payload)[0]
    rest = {"format_version": FORMAT_VERSION, "text": text, "reason": stored.reason}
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
    write_csv_rows(chain(map(list, records[:1]), (list(each.values()) for each in records)), stream)
