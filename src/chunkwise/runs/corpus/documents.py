"""A corpus as a stream of documents."""

import os
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from chunkwise.errors import InputError, brief
from chunkwise.files.documents.extracted import ExtractedText
from chunkwise.files.rows import Row, Table, as_text
from chunkwise.notes import Note
from chunkwise.runs.corpus.columns import Columns, find_columns
from chunkwise.runs.corpus.options import CorpusOptions
from chunkwise.runs.corpus.sources import corpus_table
from chunkwise.runs.jobs.runner import JobInput
from chunkwise.runs.jobs.store import Entry
from chunkwise.text.document import Document, ModelInput, from_stored
from chunkwise.text.spans import encodable

_ROWS_LOOKED_AT = 200


class Item(NamedTuple):
    """One document of a corpus."""

    id: str
    truth: str | None
    text: ModelInput | None  # None if there is a problem
    problem: str | None
    rationales: object = None  # the cell as it is; only an audit reads it
    notes: tuple[str, ...] = ()  # on what was taken from its file


@dataclass(frozen=True)
class Corpus:
    """An open corpus. Iterating reads its documents, and can be done only once."""

    table: Table
    columns: Columns
    rows: Iterator[Row]
    limit: int | None
    files: list[Path]
    has_an_end: bool  # which an iterator may not have

    @classmethod
    def open(
        cls,
        given: object,
        options: CorpusOptions,
        pair_column: str | None = None,
        rationales_column: str | None = None,
    ) -> "Corpus":
        named = options.text_column, options.id_column, options.label_column
        stated = Columns(*named, pair_column, rationales_column)
        table = corpus_table(given, stated, options.encoding, options.sheet)
        rows = table.rows()
        sample = list(islice(rows, 1 if table.unit == "file" else _ROWS_LOOKED_AT))
        if not sample:
            raise InputError(f"There are no documents in {table.name}.")
        files = [Path(given).expanduser()] if isinstance(given, str | os.PathLike) else []
        columns = find_columns(table, sample, stated)
        has_an_end = isinstance(given, Sized | os.PathLike)
        return cls(table, columns, chain(sample, rows), options.limit, files, has_an_end)

    def labelled(self) -> Iterator[Item]:
        """Return the documents up to the limit, for work that needs their true labels."""
        if self.columns.label is None:
            raise InputError(
                f"It is not clear which column of {self.table.name} holds the true labels; name it "
                "with `label_column=` (for subfolders of texts, the column is called folder)."
            )
        return islice(self, self.limit)

    def job_input(self, items: Iterable[Item], other_files: list[Path]) -> JobInput:
        """Make a job's input of these documents, whose texts have been packed as payloads."""
        is_plain = self.columns == Columns("text", "id", "label")  # which leaves nothing to tell
        # The store may read past the limit, to find the documents that it has already explained.
        items = items if self.has_an_end else islice(items, self.limit)
        return JobInput(
            name=self.table.name,
            entries=(Entry(item.id, item.truth, item.text, item.problem) for item in items),
            has_ids=self.columns.id is not None,
            limit=self.limit,
            description=None if is_plain else self.columns.described(),
            notes=self.table.notes.values,
            files=[*self.files, *other_files],
        )

    def __iter__(self) -> Iterator[Item]:
        text_at, id_at, label_at, pair_at, rationales_at = (
            None if name is None else self.table.columns.index(name)
            for name in vars(self.columns).values()
        )
        for number, row in enumerate(self.rows, 1):
            identifier = str(number) if id_at is None else as_name(row.cells[id_at])
            truth = None if label_at is None else as_name(row.cells[label_at]) or None
            try:
                text = _text_of(row, [at for at in (text_at, pair_at) if at is not None])
                marked = None if rationales_at is None else row.cells[rationales_at]
                marked = None if _is_nan(marked) else marked
                cell = row.cells[text_at or 0]
                notes = cell.notes if isinstance(cell, ExtractedText) else ()
                yield Item(identifier, truth, text, None, marked, notes)
            except InputError as error:
                place = self.table.place(row.number)
                yield Item(identifier, truth, None, encodable(f"{place}: {error}"))


def with_notes(items: Iterable[Item]) -> Iterator[Item]:
    """Pack each text with its notes, as a payload. A text that has none is stored bare.

    A result is keyed by its payload, so a change of this packing would make stored runs do their
    documents again. That is why the notes' code is not in it.
    """
    for item in items:
        packed: Any = {"text": item.text, "notes": item.notes} if item.notes else item.text
        yield item._replace(text=packed)


def text_and_notes(payload: Any) -> tuple[ModelInput, tuple[Note, ...]]:
    """Undo ``with_notes``, once JSON has been through it."""
    if isinstance(payload, dict):
        notes = tuple(Note("extracted-text", note) for note in payload["notes"])
        return from_stored(payload["text"]), notes
    return from_stored(payload), ()


def as_name(cell: object) -> str:
    """Return a cell as an id or a label."""
    return encodable(as_text(None if _is_nan(cell) else cell).strip())


def _is_nan(cell: object) -> bool:
    return isinstance(cell, float) and cell != cell


def _text_of(row: Row, places: list[int]) -> ModelInput:
    if row.problem:
        raise InputError(f"{row.problem}.")
    sides = []
    for cell in (row.cells[at] for at in places):
        cell = cell.text if isinstance(cell, ExtractedText) else cell
        if isinstance(cell, Iterable) and not isinstance(cell, str):
            raise InputError(f"The text must be a string, not {brief(cell, 40)}.")
        sides.append("" if _is_nan(cell) else as_text(cell))
    text = sides[0] if len(sides) == 1 else (sides[0], sides[1])
    Document.of(text)  # which refuses a text that cannot be explained
    return text
