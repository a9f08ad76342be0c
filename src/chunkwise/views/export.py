"""A run written out: JSON Lines with everything, tables of chunks, or a report."""

import json
from itertools import islice
from pathlib import Path
from typing import IO, Any

from chunkwise.errors import InputError, check_choice, check_whole
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.storage import FORMAT_VERSION
from chunkwise.files.output import OutputFile, Work
from chunkwise.files.sheets import Sheet, write_sheets
from chunkwise.runs.corpus.payloads import answer_in, as_recorded, text_and_notes
from chunkwise.runs.jobs.store import FILE_NAME, FINISHED, Store, StoredEntry, reading
from chunkwise.runs.rechecks import without_probes
from chunkwise.runs.results import Result, as_table, holds_answers
from chunkwise.views import render

FORMATS = ("jsonl", "csv", "parquet", "xlsx", "html")


def export(
    folder: Path,
    to: Path | IO[bytes],
    format: str | None,
    limit: int | None,
    overwrite: bool,
    with_set_aside: bool,
) -> tuple[str, ...]:
    """Write a run out, and return notes on anything left out."""
    format = format_of(to if isinstance(to, Path) else None, format)
    limit = None if limit is None else check_whole("limit", limit, 1, 2**62)
    with reading(folder, with_set_aside=with_set_aside) as store:
        if not isinstance(to, Path):
            return (*_write(store, to, format, limit), *store.notes_on_set_aside())
        # A run that recorded no files has only its corpus's name, relative to an unknown folder.
        typed = [base / (store.fact("corpus") or FILE_NAME) for base in (Path(), folder.parent)]
        inputs = map(Path, store.fact("files") or typed)
        with OutputFile(to, Work.RUN, format, inputs, overwrite).open() as stream:
            return (*_write(store, stream, format, limit), *store.notes_on_set_aside())


def _write(store: Store, to: IO[bytes], format: str, limit: int | None) -> tuple[str, ...]:
    notes: list[str] = [*store.notes_on_waiting()]
    if format == "html":
        from chunkwise.views.reports.run_answers import AnswersOverview
        from chunkwise.views.reports.run_overview import RunOverview

        kind = AnswersOverview if holds_answers(store) else RunOverview
        overview = kind(store, FINISHED, limit, notes)
        render.write_html(overview, to)
        return (*notes, *overview.new_notes)
    documents = islice(store.entries(FINISHED), limit)
    if format == "jsonl":
        to.writelines(map(_json_line, documents))
    else:
        columns, rows = as_table(map(Result.of, documents), holds_answers(store))
        chunks = Sheet("Chunks", columns, rows, {"text": 80, "statement_text": 60, "answer": 40})
        notes += write_sheets([chunks], to, format)
    return tuple(notes)


def format_of(to: Path | None, stated: str | None) -> str:
    if stated is None:
        stated = "jsonl" if to is None else to.suffix.lower().removeprefix(".")
        if stated not in FORMATS:
            raise InputError(f"{to} does not say its format; give one of {', '.join(FORMATS)}.")
    check_choice("format", stated, FORMATS)
    return stated


def _json_line(stored: StoredEntry) -> bytes:
    record: dict[str, Any] = {"id": stored.id, "truth": stored.truth, "status": stored.status}
    if stored.json is not None:  # spliced in as it was stored
        if '"predicted_labels": ' not in stored.json:  # an older record lacks them
            record["predicted_labels"] = Explanation.from_json(stored.json).predicted_labels
        return f"{json.dumps(record)[:-1]}, {without_probes(stored.json)[1:]}\n".encode()
    text = as_recorded(text_and_notes(stored.payload)[0]) if stored.payload else stored.payload
    rest = {"format_version": FORMAT_VERSION, "text": text, "reason": stored.reason}
    if (answer := answer_in(stored.payload)) is not None:
        rest["answer"] = answer
    return f"{json.dumps(record | rest)}\n".encode()
