"""Several columns of a corpus as the fields of one input, and a column of messages as a chat."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from chunkwise.errors import InputError, brief, find_name, folded, listed
from chunkwise.files.documents.extracted import ExtractedText
from chunkwise.files.rows import Row, Table, as_text, is_empty
from chunkwise.notes import Note
from chunkwise.runs.corpus.payloads import packed_input
from chunkwise.text.document import Document, ModelInput

_TEXT, _TEXTS, _MESSAGES, _VALUES = "text", "texts", "messages", "values"
_TYPES = ("text", "number")  # that may follow the name of a column that is passed on


class Named(NamedTuple):
    """A column that the user named."""

    field: str  # as it was typed, since that is what the model knows it by
    column: str  # as the table spells it
    type: str | None = None


def names_in(given: object) -> list[str]:
    """Return every name of a column that an option may hold, which helps to find a header."""
    names = [] if given is None else [*_each(given)]
    return [*names, *(_typed(piece)[0].strip() for name in names for piece in name.split(","))]


def named_columns(table: Table, given: object, may_have_types: bool = False) -> list[Named]:
    """Find some columns, given as a list or with commas between. A name may hold commas too."""
    known = set(map(folded, table.columns))

    def split(name: str) -> tuple[str, str | None]:
        return _typed(name) if may_have_types and folded(name) not in known else (name, None)

    def by_commas(pieces: list[str]) -> Iterable[str]:
        while pieces:
            longest_first = range(len(pieces), 1, -1)
            joined = (end for end in longest_first if is_known(",".join(pieces[:end])))
            end = next(joined, 1)
            name, pieces = ",".join(pieces[:end]), pieces[end:]
            if name.strip():
                yield name if name in table.columns else name.strip()

    def is_known(name: str) -> bool:
        return folded(split(name)[0]) in known

    names = by_commas(given.split(",")) if isinstance(given, str) else _each(given)
    return [
        Named(name, find_name("column", name, table.columns), kind)
        for name, kind in map(split, names)
    ]


def is_one_name(given: object, named: Sequence[Named]) -> bool:
    """A list of one, or a name with a comma after it, asks for an input of one field."""
    return len(named) == 1 and folded(str(given)) == folded(named[0].column)


def no_text_named() -> InputError:
    return InputError("`text_column=` names no column of text; name at least one.")


def holds_messages(table: Table, sample: Sequence[Row], column: str) -> bool:
    return _kind_of(cells_of(table, sample, column)) == _MESSAGES


class _Field(NamedTuple):
    name: str
    at: int  # among a row's cells
    read: Callable[[Any], Any]  # from a cell to the field's value
    kind: str
    described: str


@dataclass(frozen=True)
class FieldReader:
    """The reader of a corpus whose inputs are dicts of fields, or chats."""

    fields: tuple[_Field, ...]
    is_chat: bool

    @classmethod
    def of(
        cls,
        table: Table,
        sample: Sequence[Row],
        texts: Sequence[Named],
        others: Sequence[Named],
        is_alone: bool,
    ) -> "FieldReader | None":
        """Return None if the one column that ``is_alone`` holds plain texts."""
        _check_distinct([*texts, *others])
        kinds = [_kind_of(cells_of(table, sample, each.column)) for each in texts]
        for each in texts:
            _note_written_lists(table, sample, each.column)
        if is_alone and kinds[0] in (_TEXT, _VALUES):
            return None
        fields = [
            _passed_on(table, each) if kind == _VALUES else _of_text(table, sample, each, kind)
            for each, kind in zip(texts, kinds, strict=True)
        ]
        if set(kinds) == {_VALUES}:
            raise no_text_named()
        fields += [_passed_on(table, each) for each in others]
        return cls(tuple(fields), is_alone and kinds[0] == _MESSAGES)

    @property
    def passed_on(self) -> list[str]:
        """The fields that are not explained, even where they hold a string."""
        return [field.name for field in self.fields if field.kind == _VALUES]

    def described(self) -> str:
        texts = [field.name for field in self.fields if field.kind != _VALUES]
        others = [field.described for field in self.fields if field.kind == _VALUES]
        joined = " and ".join(filter(None, [", ".join(others[:-1]), *others[-1:]]))
        beside = f", with {joined} passed on unexplained" if others else ""
        return f"{'Chats' if self.is_chat else 'Fields'} from {listed(texts)}{beside}"

    def input_of(self, row: Row) -> ModelInput:
        found = {field.name: field.read(row.cells[field.at]) for field in self.fields}
        if self.is_chat and not any(found.values()):
            raise InputError(f"The chat in {listed(found)} has no messages; give at least one.")
        if not self.is_chat and all(map(_is_blank, self._texts(found))):
            names = [field.name for field in self.fields if field.kind != _VALUES]
            raise InputError(f"There is no text in {listed(names)}; give at least one word.")
        document = Document.of(found)  # which names the field that it cannot take
        if self.is_chat:
            document = Document.of(*found.values())
        packed_input(given := document.input())  # which names one that cannot be stored
        return given

    def _texts(self, found: Mapping[str, Any]) -> list[Any]:
        return [found[field.name] for field in self.fields if field.kind != _VALUES]


def _each(given: object) -> list[str]:
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    return list(map(str, given)) if is_several else [str(given)]  # type: ignore[call-overload]


def _typed(name: str) -> tuple[str, str | None]:
    column, _, kind = name.rpartition(":")
    return (column, kind.strip()) if column and kind.strip() in _TYPES else (name, None)


def _check_distinct(named: Sequence[Named]) -> None:
    columns = [each.column for each in named]
    if twice := [name for name in dict.fromkeys(columns) if columns.count(name) > 1]:
        raise InputError(
            f"The column {brief(twice[0])} is named twice; give it once, in `text_column=` to "
            "explain it or in `other_columns=` to pass it on."
        )


def cells_of(table: Table, sample: Sequence[Row], column: str) -> list[Any]:
    at = table.columns.index(column)
    cells = (row.cells[at] for row in sample if not row.problem)
    return [cell for cell in cells if not (is_empty(cell) or is_gap(cell))]


def is_gap(cell: object) -> bool:
    is_nan = isinstance(cell, float) and cell != cell
    return cell is None or is_nan or type(cell).__name__ in ("NAType", "NaTType")


def _is_blank(value: str | list[Any]) -> bool:
    return is_empty(value) if isinstance(value, str) else not value


def is_list(cell: object) -> bool:
    return isinstance(cell, list | tuple) or (isinstance(cell, np.ndarray) and cell.ndim == 1)


def _kind_of(cells: Sequence[Any]) -> str:
    """Say what most of a column's cells are, so that an odd one is a fault of its own row."""
    lists = list(filter(is_list, cells))
    if 2 * len(lists) > len(cells):
        firsts = [isinstance(cell[0], Mapping) for cell in lists if len(cell)]
        return _MESSAGES if 2 * sum(firsts) > len(firsts) else _TEXTS
    has_text = any(isinstance(cell, Iterable | ExtractedText) for cell in cells)
    return _TEXT if has_text or not cells else _VALUES


def _passed_on(table: Table, named: Named) -> _Field:
    from chunkwise.runs.corpus.values import values_of  # which imports pandas

    read, kind = values_of(table, named.column, named.type)
    described = brief(named.field, 40) + (f" (as {kind})" if kind else "")
    return _Field(named.field, table.columns.index(named.column), read, _VALUES, described)


def _of_text(table: Table, sample: Sequence[Row], named: Named, kind: str) -> _Field:
    from chunkwise.runs.corpus.values import are_numbers, holds_records

    if kind == _TEXT and are_numbers(cells_of(table, sample, named.column)):
        table.notes[f"numbers {named.field}"] = Note(
            "numbers-as-text",
            f"The model gets {brief(named.field)} as text. If it takes numbers there, name the "
            "column in `other_columns=`.",
        )
    read: Callable[[Any], Any] = partial(_text_in, table=table, name=named.field)
    if kind != _TEXT:
        read = partial(_list_in, name=named.field, kind=kind, has_nulls=holds_records(table))
    return _Field(named.field, table.columns.index(named.column), read, kind, named.field)


def _text_in(cell: Any, table: Table, name: str) -> str:
    cell = cell.text if isinstance(cell, ExtractedText) else cell
    if isinstance(cell, Iterable) and not isinstance(cell, str):
        raise InputError(f"The field {brief(name)} must be a text, not {brief(cell, 40)}.")
    if not is_gap(cell):
        return as_text(cell)
    table.notes[f"gaps {name}"] = Note(
        "missing-text", f"Where {brief(name)} is missing, the model gets an empty text."
    )
    return ""


def _list_in(cell: Any, name: str, kind: str, has_nulls: bool) -> list[Any]:
    if is_gap(cell) or is_empty(cell):
        return []
    if not is_list(cell) or (len(cell) and isinstance(cell[0], Mapping) != (kind == _MESSAGES)):
        raise InputError(
            f"The field {brief(name)} must be a list of {kind}, as in other rows, not "
            f"{brief(cell, 40)}."
        )
    if has_nulls:
        return list(cell)
    # Parquet gives every message each key that any message has.
    return [
        {key: value for key, value in item.items() if value is not None or key == "content"}
        if isinstance(item, Mapping)
        else item
        for item in cell
    ]


def _note_written_lists(table: Table, sample: Sequence[Row], column: str) -> None:
    cells = cells_of(table, sample, column)
    starts = ('["', "['", "[{")
    written = sum(isinstance(it, str) and it.startswith(starts) and it[-1] == "]" for it in cells)
    if 2 * written > len(cells):
        table.notes[f"lists {column}"] = Note(
            "lists-as-text",
            f"{brief(column)} seems to hold lists that were written out, and the model gets each "
            "as one text, brackets and all. For lists or chats, save JSON Lines or Parquet.",
        )
