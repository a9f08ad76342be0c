"""A corpus as a stream of documents."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

from chunkwise.corpus.columns import Columns, find_columns
from chunkwise.corpus.sources import corpus_table
from chunkwise.errors import InputError, brief
from chunkwise.files.rows import Row, Table, as_text
from chunkwise.text.document import Document, ModelInput
from chunkwise.text.spans import encodable

_ROWS_LOOKED_AT = 200


class Item(NamedTuple):
    id: str
    truth: str | None
    text: ModelInput | None  # None if there is a problem
    problem: str | None
    rationales: object = None  # the cell as it is; only an audit reads it


@dataclass(frozen=True)
class Corpus:
    table: Table
    columns: Columns
    rows: Iterator[Row]

    @classmethod
    def open(
        cls, given: object, stated: Columns, encoding: str | None, sheet: str | None
    ) -> "Corpus":
        table = corpus_table(given, stated, encoding, sheet)
        rows = table.rows()
        sample = list(islice(rows, _ROWS_LOOKED_AT))
        if not sample:
            raise InputError(f"There are no documents in {table.name}.")
        return cls(table, find_columns(table, sample, stated), chain(sample, rows))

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
                yield Item(identifier, truth, text, None, None if _is_nan(marked) else marked)
            except InputError as error:
                place = self.table.place(row.number)
                yield Item(identifier, truth, None, encodable(f"{place}: {error}"))


def as_name(cell: object) -> str:
    return encodable(as_text(None if _is_nan(cell) else cell).strip())


def _is_nan(cell: object) -> bool:
    return isinstance(cell, float) and cell != cell


def _text_of(row: Row, places: list[int]) -> ModelInput:
    if row.problem:
        raise InputError(f"{row.problem}.")
    sides = []
    for cell in (row.cells[at] for at in places):
        if isinstance(cell, list | tuple | dict | bytes):
            raise InputError(f"The text must be a string, not {brief(cell, 40)}.")
        sides.append("" if _is_nan(cell) else as_text(cell))
    text = sides[0] if len(sides) == 1 else (sides[0], sides[1])
    Document.of(text)
    return text
