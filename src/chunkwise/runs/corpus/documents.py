"""A corpus as a stream of documents."""

import os
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from chunkwise.errors import InputError, brief
from chunkwise.files.documents.extracted import ExtractedText
from chunkwise.files.rows import Row, Table, as_text
from chunkwise.runs.corpus.columns import Columns, find_columns
from chunkwise.runs.corpus.fields import (
    FieldReader,
    Named,
    is_one_name,
    named_columns,
    names_in,
    no_text_named,
)
from chunkwise.runs.corpus.logs import Log, LogOptions
from chunkwise.runs.corpus.options import CorpusOptions
from chunkwise.runs.corpus.payloads import payload_of
from chunkwise.runs.corpus.payloads import text_and_notes as text_and_notes
from chunkwise.runs.corpus.sources import corpus_table
from chunkwise.runs.jobs.runner import JobInput
from chunkwise.runs.jobs.store import Entry
from chunkwise.text.document import Document, ModelInput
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
    answer: str | None = None  # that a log has for it


@dataclass(frozen=True)
class Corpus:
    """An open corpus. Iterating reads its documents, and can be done only once."""

    table: Table
    columns: Columns
    fields: FieldReader | None  # unless its inputs are texts or pairs
    sample: list[Row]
    rows: Iterator[Row]
    limit: int | None
    files: list[Path]
    has_an_end: bool  # which an iterator may not have
    log: Log | None = None  # if its documents are contexts, whose answers are to be explained

    @classmethod
    def open(
        cls,
        given: object,
        options: CorpusOptions,
        pair_column: str | None = None,
        rationales_column: str | None = None,
        other_columns: object = None,
        of_log: LogOptions | None = None,
    ) -> "Corpus":
        named, other_columns = _kept(options.text_column), _kept(other_columns)
        roles = options.id_column, options.label_column, pair_column, rationales_column
        stated = Columns(next(iter(names_in(named)), None), *roles)
        also = [*names_in(named), *names_in(other_columns)]
        also += [*names_in(of_log.answer_column), *of_log.slots] if of_log else []
        table = corpus_table(given, stated, options.encoding, options.sheet, also)
        rows = table.rows()
        sample = list(islice(rows, 1 if table.unit == "file" else _ROWS_LOOKED_AT))
        if not sample:
            raise InputError(f"There are no documents in {table.name}.")

        others = [] if other_columns is None else named_columns(table, other_columns, True)
        if log := Log(table, sample, of_log, others) if of_log else None:
            sample, rows = log.sample, map(log.with_lists, rows)
            named = log.context_columns(options.id_column, pair_column) if named is None else named
        texts = [] if named is None else named_columns(table, named)
        if not texts and named is not None:
            raise no_text_named()
        is_alone = not others and (not texts or is_one_name(named, texts))
        if pair_column is not None and not is_alone:
            raise InputError(
                "`pair_column=` is for a model of two texts and nothing else. For fields, leave "
                "it out, and name every text in `text_column=`."
            )
        stated = replace(stated, text=texts[0].column if texts else None)
        columns = find_columns(table, sample, stated, [it.column for it in (*texts, *others)])
        if log:
            log.set_context([it.column for it in texts] + ([columns.pair] if columns.pair else []))
            columns = replace(columns, label=None)  # an answer has none
            table.notes.pop("label", None)
        texts = texts or [Named(str(columns.text), str(columns.text))]
        fields = None if columns.pair else FieldReader.of(table, sample, texts, others, is_alone)

        files = [Path(given).expanduser()] if isinstance(given, str | os.PathLike) else []
        has_an_end = isinstance(given, Sized | os.PathLike)
        rows = chain(sample, rows)
        return cls(table, columns, fields, sample, rows, options.limit, files, has_an_end, log)

    def described(self) -> str:
        texts = self.fields.described() if self.fields else None
        return self.columns.described(texts, self.log.column if self.log else None)

    def examples(self) -> list[ModelInput]:
        """Return inputs that have the shape of the corpus's, to check options and models with."""
        if self.fields is None:
            return [("A text.", "Another.") if self.columns.pair else "A text."]
        return [item.text for item in self._items(self.sample) if item.text is not None]

    def labelled(self, work: str) -> Iterator[Item]:
        """Return the documents up to the limit, for work on plain texts with true labels."""
        if self.fields:
            raise InputError(
                f"{work} takes plain texts, and not fields, lists or chats; name one column of "
                "texts with `text_column=`."
            )
        if self.columns.label is None:
            raise InputError(
                f"It is not clear which column of {self.table.name} holds the true labels; name it "
                "with `label_column=` (for subfolders of texts, the column is called folder)."
            )
        return islice(self, self.limit)

    def job_input(self, items: Iterable[Item], other_files: list[Path]) -> JobInput:
        """Make a job's input of these documents, whose texts have been packed as payloads."""
        # The usual columns leave nothing to tell.
        is_plain = self.columns == Columns("text", "id", "label") and not (self.fields or self.log)
        # The store may read past the limit, to find the documents that it has already explained.
        items = items if self.has_an_end else islice(items, self.limit)
        return JobInput(
            name=self.table.name,
            entries=(Entry(item.id, item.truth, item.text, item.problem) for item in items),
            has_ids=self.columns.id is not None,
            limit=self.limit,
            description=None if is_plain else self.described(),
            notes=self.table.notes.values,
            files=[*self.files, *other_files],
            examples=self.examples(),
        )

    def __iter__(self) -> Iterator[Item]:
        return self._items(self.rows)

    def _items(self, rows: Iterable[Row]) -> Iterator[Item]:
        text_at, id_at, label_at, pair_at, rationales_at = (
            None if name is None else self.table.columns.index(name)
            for name in vars(self.columns).values()
        )
        places = [at for at in (text_at, pair_at) if at is not None]
        for number, row in enumerate(rows, 1):
            identifier = str(number) if id_at is None else as_name(row.cells[id_at])
            truth = None if label_at is None else as_name(row.cells[label_at]) or None
            try:
                if row.problem:
                    raise InputError(f"{row.problem}.")
                row, answer = self.log.split(row) if self.log else (row, None)
                text = self.fields.input_of(row) if self.fields else _text_of(row, places)
                marked = None if rationales_at is None else row.cells[rationales_at]
                marked = None if _is_nan(marked) else marked
                cell = row.cells[text_at or 0]
                notes = cell.notes if isinstance(cell, ExtractedText) else ()
                yield Item(identifier, truth, text, None, marked, notes, answer)
            except InputError as error:
                place = self.table.place(row.number)
                yield Item(identifier, truth, None, encodable(f"{place}: {error}"))


def with_notes(items: Iterable[Item]) -> Iterator[Item]:
    """Pack each input with its notes and any logged answer, as a payload."""
    for item in items:
        payload = None if item.text is None else payload_of(item.text, item.notes, item.answer)
        yield item._replace(text=payload)


def _kept(names: object) -> object:
    """An iterator of names can be read only once."""
    return list(names) if isinstance(names, Iterator) else names


def as_name(cell: object) -> str:
    """Return a cell as an id or a label."""
    return encodable(as_text(None if _is_nan(cell) else cell).strip())


def _is_nan(cell: object) -> bool:
    return isinstance(cell, float) and cell != cell


def _text_of(row: Row, places: list[int]) -> ModelInput:
    sides = []
    for cell in (row.cells[at] for at in places):
        cell = cell.text if isinstance(cell, ExtractedText) else cell
        if isinstance(cell, Iterable) and not isinstance(cell, str):
            raise InputError(f"The text must be a string, not {brief(cell, 40)}.")
        sides.append("" if _is_nan(cell) else as_text(cell))
    text = sides[0] if len(sides) == 1 else (sides[0], sides[1])
    Document.of(text)  # which refuses a text that cannot be explained
    return text
