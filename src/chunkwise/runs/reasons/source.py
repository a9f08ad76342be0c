"""A file of rows and its background, read as a fitted model needs them."""

import json
from array import array
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from decimal import Decimal
from hashlib import blake2b
from pathlib import Path
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from chunkwise.errors import ChunkwiseError, InputError, brief, counted, find_name, folded, listed
from chunkwise.explainers.rows.block import MISSING_SEGMENT
from chunkwise.explainers.rows.context import protected_among
from chunkwise.explainers.rows.options import RowOptions
from chunkwise.files.cells import ColumnType, column_note
from chunkwise.files.groups import Groups, read_entries, read_groups
from chunkwise.files.numbers import MarkEvidence, UnclearMark, decimal_mark, sizes_of
from chunkwise.files.rows import as_text
from chunkwise.files.table import open_table
from chunkwise.models.function import FunctionModel
from chunkwise.models.tabular.dataset import read_dataset
from chunkwise.models.tabular.model import TableModel
from chunkwise.models.tabular.options import TableOptions
from chunkwise.models.tabular.reader import RowReader
from chunkwise.models.tabular.schema import schema_of
from chunkwise.notes import Note, code_of
from chunkwise.text.spans import encodable

MOST_SEGMENTS = 200
_ROWS_AT_ONCE = 2048
# Some rows as JSON: their "ids", "segments", "numbers" in the file, and "problems", each a list;
# and "cells", a list for each of the model's columns.
Payload = dict[str, Any]


@dataclass(frozen=True)
class BackgroundFile:
    """The background's file, as it was read."""

    table: pd.DataFrame  # of the model's columns
    groups: dict[str, Any]  # with their wording
    notes: tuple[Note, ...]
    units: Mapping[str, str]  # that its numbers were written with
    as_typed: tuple[str, ...]  # the columns that the user does not want respelt
    unread: tuple[str, ...] = ()  # the file's other columns

    def watching(self, options: RowOptions) -> tuple[RowOptions, list[Note]]:
        """Take out of ``protected`` the columns that are in the file but not in the table."""
        read = list(self.table)
        protected, notes = protected_among(options.protected or (), [*read, *self.unread], read)
        return replace(options, protected=protected), notes

    def digest(self) -> str:
        digest = blake2b(digest_size=8)
        for name, column in self.table.items():
            cells = column.astype(object).where(column.notna(), None).tolist()
            digest.update(json.dumps([name, cells], default=str).encode())
        return digest.hexdigest()


class RowFile:
    """The file of rows to explain: surveyed once for its decimal marks, and then streamed."""

    def __init__(
        self,
        path: Path,
        columns: list[str],
        options: TableOptions,
        id_column: str | None,
        by: str | None,
    ) -> None:
        expected = [*columns, *filter(None, [id_column])]
        self._table = table = open_table(path, expected, options.encoding, options.sheet)
        self.name, self.unit, self._stated_mark = path.name, table.unit, options.decimal_mark
        self.id_column = find_name("column", id_column, table.columns) if id_column else None
        self.by = find_name("column", by, table.columns) if by else None
        try:
            names = [find_name("column", name, table.columns) for name in columns]
        except InputError as error:
            raise InputError(
                f"{table.name} lacks one of the background's columns; if the model does not read "
                f"it, name it in `drop=`. {error}"
            ) from None
        self._places = list(map(table.columns.index, names))
        self._numerals = {name: MarkEvidence() for name in columns}
        self._remarks: list[Note] = []
        self.digest, self._repeats = self._survey()

    def payloads(self, size: int) -> Iterator[Payload]:
        own = [name for name in (self.id_column, self.by) if name]
        places, done = [*self._places, *map(self._table.columns.index, own)], 0
        for numbers, problems, columns in self._table.blocks(size, places):
            texts = dict(zip(own, map(_as_texts, columns[len(self._places) :]), strict=True))
            counted_from_one = map(str, range(done + 1, done + len(numbers) + 1))
            done += len(numbers)
            segments = texts[self.by] if self.by else []
            yield {
                "ids": texts[self.id_column] if self.id_column else list(counted_from_one),
                "segments": [text.strip() or MISSING_SEGMENT for text in segments],
                "numbers": numbers,
                "problems": [f"Could not be read: {it}." if it else None for it in problems],
                "cells": list(map(_as_json, columns[: len(self._places)])),
            }

    def only(self, wanted: str) -> Payload:
        """Return the one row that has an id."""
        found: list[Payload] = []
        for payload in self.payloads(_ROWS_AT_ONCE):
            for at, id in enumerate(payload["ids"]):
                if id.strip() == wanted:
                    row = {name: each[at : at + 1] for name, each in payload.items()}
                    row["cells"] = [column[at : at + 1] for column in payload["cells"]]
                    found.append(row)
            if len(found) > 1:
                first, second = (each["numbers"][0] for each in found[:2])
                raise InputError(
                    f"The id {brief(wanted)} is on {self.unit}s {first:,} and {second:,} of "
                    f"{self.name}; leave `id_column=` out, and give `id=` the row's place, from 1."
                )
        if not found:
            where = f"in {brief(self.id_column)}" if self.id_column else "(see `id_column=`)"
            raise InputError(f"No row of {self.name} has the id {brief(wanted)} {where}.")
        return found[0]

    def sizes(self) -> dict[str, Any]:
        """Return the sizes of each column's numbers, where its own cells settle them."""
        return {name: numerals.sizes() for name, numerals in self._numerals.items()}

    def types(self, model: FunctionModel, background: BackgroundFile) -> list[ColumnType]:
        """Return each column's type, as the background has it and as this file writes it."""
        table = background.table
        bound = TableModel(model, table.columns)
        types = RowReader(bound, table[bound.columns], background.as_typed).types
        in_file = [self._numerals[name] for name in table if types[name].kind == "number"]
        found = []
        for name, column in table.items():
            own = types[name]
            if own.kind != "text":
                is_number = own.kind == "number"
                numerals = self._numerals[name] if is_number else MarkEvidence()
                sizes = sizes_of(column.dropna()) if is_number else ()
                mark = self._mark(name, numerals, in_file, sizes)
                own = replace(own, mark=mark, unit=background.units.get(name, ""), as_typed=False)
            found.append(own)
        return found

    def _mark(
        self, name: str, column: MarkEvidence, in_file: list[MarkEvidence], sizes: Any
    ) -> str:
        try:
            mark, remark = decimal_mark(
                column, in_file, sizes, self._stated_mark, self._table.delimiter
            )
        except UnclearMark as unclear:
            raise InputError(unclear.message(name, self._table.place(unclear.place))) from None
        if remark:
            self._remarks.append(column_note("decimal-mark", name, remark))
        return mark

    def notes(self) -> list[str]:
        notes: list[str] = [*self._table.notes.values(), *self._remarks]
        if self._repeats:
            text = f"Some ids repeat ({counted(self._repeats, 'time')}); every row is kept."
            notes.append(Note("repeated-ids", text))
        return notes

    def _survey(self) -> tuple[str, int]:
        """Return a digest of what is read of the rows, and how many ids repeat."""
        digest, ids, segments = blake2b(digest_size=8), array("q"), set[str]()
        for payload in self.payloads(_ROWS_AT_ONCE):
            digest.update(json.dumps(payload).encode())
            ids.extend(map(hash, payload["ids"]))
            for numerals, cells in zip(self._numerals.values(), payload["cells"], strict=True):
                numerals.survey(cells, payload["numbers"])
            segments.update(payload["segments"])
            if len(segments) > MOST_SEGMENTS:
                raise InputError(
                    f"Column {brief(self.by)} has over {MOST_SEGMENTS} different values, too many "
                    "for segments; give `by=` a column of bands."
                )
        if not ids:
            raise InputError(f"{self._table.name} has a header but no rows.")
        repeats = int((np.diff(np.sort(np.frombuffer(ids, np.int64))) == 0).sum())
        return digest.hexdigest(), repeats


def read_both(
    path: Path,
    background: Path,
    model: FunctionModel,
    groups: str | None,
    options: TableOptions,
    id_column: str | None,
    by: str | None,
) -> tuple[RowFile, BackgroundFile]:
    """Read the rows and their background. Either may settle what the other leaves open."""
    stated = read_groups(groups)
    with _in_background():
        names, others = _columns(background, model, stated, options, id_column)
    rows = RowFile(path, names, options, id_column, by)
    return rows, _background(background, model, groups, options, others, rows.sizes())


def read_background(
    path: Path,
    model: FunctionModel,
    groups: str | None,
    options: TableOptions,
    id_column: str | None = None,
) -> BackgroundFile:
    """Read a background alone, for rows that do not come in a file."""
    stated = read_groups(groups)
    with _in_background():
        _, others = _columns(path, model, stated, options, id_column)
    return _background(path, model, groups, options, others, None)


def _background(
    path: Path,
    model: FunctionModel,
    groups: str | None,
    options: TableOptions,
    others: list[str],
    sizes: dict[str, Any] | None,
) -> BackgroundFile:
    """``others`` are the columns that the model does not read, and ``sizes`` those of the rows."""
    stated = read_groups(groups)
    with _in_background():
        reading = replace(options, drop=tuple(others))
        dataset = read_dataset(path, None, stated, reading, model=model, sizes=sizes)
    entries = read_entries(groups, dataset.groups).items()
    worded = {name: entry if len(entry) > 1 else entry["columns"] for name, entry in entries}
    notes = [Note(code_of(note), f"The background: {note}") for note in dataset.notes]
    named = {folded(str(column)) for members in stated.values() for column in members}
    named -= set(map(folded, options.drop))
    if unread := [name for name in others if folded(name) in named]:
        text = f"In a group, but not read by the model: {listed(unread)}."
        notes.append(Note("unread-columns", text))
    table, units = dataset.features, dataset.units
    return BackgroundFile(table, worded, tuple(notes), units, dataset.as_typed, tuple(others))


@contextmanager
def _in_background() -> Iterator[None]:
    """Say which of the two files an error is about."""
    try:
        yield
    except ChunkwiseError as error:
        raise type(error)(f"In reading the background: {error}") from None


def _columns(
    path: Path, model: FunctionModel, stated: Groups, options: TableOptions, ids: str | None
) -> tuple[list[str], list[str]]:
    """Return the columns that the model reads, and the others.

    The column of ids goes to no model that does not ask for it by name.
    """
    grouped = [str(column) for members in stated.values() for column in members]
    table = open_table(path, grouped, options.encoding, options.sheet)
    dropped = {folded(find_name("column", name, table.columns)) for name in options.drop}
    named = set(map(folded, grouped))
    names = [name for name in table.columns if folded(name) not in dropped]
    estimator = model.function.estimator
    if ids and folded(ids) not in named and not schema_of(estimator).is_named:
        names = [name for name in names if folded(name) != folded(ids)]
    read = TableModel(model, pd.Index(names)).columns
    others = [name for name in table.columns if name not in read]
    return [name for name in table.columns if name in read], others


class TypedRows(NamedTuple):
    rows: pd.DataFrame
    problems: dict[int, str]  # by position
    notes: dict[str, str]  # the first of each kind


def typed(payload: Payload, types: Sequence[ColumnType], floats: Collection[str] = ()) -> TypedRows:
    """Read a payload's cells as their columns' types.

    They are objects, which take any dtype without comment, except in the columns of ``floats``.
    """
    problems = {at: problem for at, problem in enumerate(payload["problems"]) if problem}
    notes: dict[str, str] = {}
    columns = {}
    for own, cells in zip(types, payload["cells"], strict=True):
        values = own.read(cells, problems, notes)
        is_float = own.kind == "number" and own.name in floats
        columns[own.name] = values.astype(float) if is_float else pd.Series(values, dtype=object)
    return TypedRows(pd.DataFrame(columns, copy=False), problems, notes)


def _as_texts(cells: list[Any]) -> list[str]:
    if set(map(type, cells)) <= {str} and "".join(cells).isascii():
        return cells
    # A cell that is not equal to itself is NaN.
    return [encodable(as_text(cell)) if cell == cell else "" for cell in cells]


def _as_json(cells: list[Any]) -> list[Any]:
    def converted(cell: object) -> object:
        if cell is None or isinstance(cell, str | int | float):
            return cell
        return float(cell) if isinstance(cell, Decimal) else str(cell)

    is_json = set(map(type, cells)) <= {NoneType, str, int, float, bool}
    return cells if is_json else list(map(converted, cells))
