"""Reads JSON and JSON Lines as tables. Nested objects become columns such as ``meta.id``."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from typing import IO, Any

from chunkwise.errors import InputError, brief, folded, listed
from chunkwise.files.rows import MOST_COLUMNS, Row, Table
from chunkwise.files.source import LONGEST_LINE, Source, without_code_fence
from chunkwise.notes import Note

# A record's number, and the record or the reason why it could not be read.
_Records = Callable[[], Iterator[tuple[int, dict[str, Any] | str]]]

_LARGEST_OBJECT = 2**28  # characters; unlike a list or lines, it has to be held whole
_BLOCK = 2**16
_BEFORE = re.compile(r"(?:\s|(?:```|//).*\n)*+")
_BETWEEN = re.compile(r"[\s,]*")
_STARTS_AS_JSON = re.compile(r'\{\s*["}]|\[\s*["{\[\]]')
_CHATS_AS_LINES = re.compile(r'\[ *\{ *"(?:role|content)".*\] *\n\s*\[')
_DECODER = json.JSONDecoder(strict=False)


def is_json(source: Source) -> bool:
    return bool(_STARTS_AS_JSON.match(_opening(source)))


def json_table(source: Source, expected: Collection[str]) -> Table:
    records: _Records
    notes: dict[str, str] = {}
    if _CHATS_AS_LINES.match(_opening(source)):
        records, unit = lambda: _lines(source), "line"
    elif _opening(source).startswith("["):
        records, unit = lambda: enumerate(map(_record, _items(source)), 1), "record"
    elif _is_lines(source):
        records, unit = lambda: _lines(source), "line"
    else:
        held = _unwrapped(_whole(source), source.name, expected, notes)
        records, unit = lambda: enumerate(map(_record, held), 1), "record"
    columns: dict[str, Any] = {}
    problem = None
    for number, record in records():
        if isinstance(record, str):
            problem = problem or f" ({unit} {number:,}: {record})"
        elif not record.keys() <= columns.keys():
            columns |= dict.fromkeys(record)
        if len(columns) > MOST_COLUMNS:
            break
    if not columns:
        raise InputError(
            f"{source.name} has no records{problem or ''}; give a list of objects, or an object "
            "on each line."
        )

    def rows() -> Iterator[Row]:
        for number, record in records():
            if isinstance(record, str):
                yield Row(number, [None] * len(columns), record)
            else:
                yield Row(number, list(map(record.get, columns)))

    return Table(source.name, list(columns), rows, unit, notes)


def _opening(source: Source) -> str:
    with source.text() as stream:
        start = stream.read(_BLOCK)
    return start[_skip(_BEFORE, start, 0) :]


def _is_lines(source: Source) -> bool:
    """Say whether a file is JSON Lines, by whether its first two lines each start an object."""
    with source.text() as stream:
        lines = (line.strip() for line in iter(lambda: stream.readline(_LARGEST_OBJECT), ""))
        first, *rest = islice((line for line in lines if line.startswith(("{", '"', "}"))), 2)
    return first != "{" and bool(rest) and rest[0].startswith("{") and first[-1] not in "[:"


def _lines(source: Source) -> Iterator[tuple[int, dict[str, Any] | str]]:
    for number, line in enumerate(source.lines(), 1):
        line = line.strip().lstrip("\ufeff").removesuffix(",")
        if line and not line.startswith("//"):
            try:
                yield number, _record(_DECODER.decode(line))
            except (ValueError, RecursionError) as error:
                yield number, f"it is not valid JSON ({_reason(error)}); correct or delete it"


def _items(source: Source) -> Iterator[Any]:
    """Yield the items of one list, holding no more of the file than an item or two."""
    with source.text() as stream:
        text = stream.read(_BLOCK)
        at, number = _skip(_BEFORE, text, 0) + 1, 1
        while True:
            at = _skip(_BETWEEN, text, at)
            if text[at : at + 1] == "]":
                return _check_nothing_follows(text[at + 1 :], stream, source.name)
            try:
                item, at = _DECODER.raw_decode(text, at)
            except (ValueError, RecursionError) as error:
                more = stream.read(max(_BLOCK, len(text) - at))
                if not more or len(text) - at > LONGEST_LINE:
                    raise InputError(
                        f"Record {number:,} of {source.name} is not valid JSON, or the file is "
                        f"cut short there ({_reason(error)}); correct it."
                    ) from None
                text, at = text[at:] + more, 0
            else:
                number += 1
                yield item


def _check_nothing_follows(rest: str, stream: IO[str], name: str) -> None:
    if extra := (rest + stream.read(_BLOCK)).strip(" \t\n`\x1a"):
        raise InputError(
            f"{name} goes on after its list ends ({brief(extra, 30)}); give one list of objects, "
            "or an object on each line."
        )


def _whole(source: Source) -> Any:
    with source.text() as stream:
        text = stream.read(_LARGEST_OBJECT + 1)
    if len(text) > _LARGEST_OBJECT:
        raise InputError(f"{source.name} is one object of over 256 MB; save it as JSON Lines.")
    text = without_code_fence(text)
    values, at = [], _skip(_BEFORE, text, 0)
    try:
        while at < len(text):  # jq writes one indented object after another
            value, at = _DECODER.raw_decode(text, at)
            values.append(value)
            at = _skip(_BETWEEN, text, at)
    except (ValueError, RecursionError) as error:
        line = f" on line {error.lineno:,}" if isinstance(error, json.JSONDecodeError) else ""
        raise InputError(
            f"{source.name} is not valid JSON{line} ({_reason(error)}); correct it."
        ) from None
    return values[0] if len(values) == 1 else values


def _unwrapped(
    whole: Any, name: str, expected: Collection[str], notes: dict[str, str]
) -> list[Any]:
    """Find the records in an API's answer, or in any of the layouts that pandas writes."""
    if isinstance(whole, list):
        return whole
    values = list(whole.values())
    names: Any = whole.get("columns")
    rows: Any = whole.get("data")
    is_split = _holds_only(rows, list) and isinstance(names, list)
    if is_split and all(len(row) == len(names) for row in rows):
        return [dict(zip(map(str, names), row, strict=True)) for row in rows]
    lists = [key for key, value in whole.items() if value and _holds_only(value, dict)]
    is_a_record = any(isinstance(value, str) and len(value.split()) > 8 for value in values)
    for key in lists:  # JSON Lines of one chat, which look like an API's answer
        if _is_chat(whole[key]) and (".jsonl" in name or folded(key) in map(folded, expected)):
            return [whole]
    if len(lists) > 1:
        raise InputError(f"{name} holds several tables ({listed(lists)}); save the one you want.")
    if lists and not is_a_record:
        return list(whole[lists[0]])
    if _holds_only(values, list) and len(set(map(len, values))) == 1:
        return [dict(zip(whole, row, strict=True)) for row in zip(*values, strict=True)]
    if values and _holds_only(values, dict):
        index = list({key: None for column in values for key in column})
        by_row = _is_by_row(whole, index, expected)
        if by_row is None:
            by_row = len(whole) > len(index)
            notes["layout"] = Note(
                "guessed-json-layout",
                f"{name} does not show which keys are its columns, so they are taken to be "
                f"{listed(index if by_row else whole, 3)}; if not, save a list of objects.",
            )
        if by_row:
            return [{"index": key, **record} for key, record in whole.items()]
        return [{column: cells.get(key) for column, cells in whole.items()} for key in index]
    return [whole]


def _is_by_row(whole: dict[str, Any], inner: list[str], expected: Collection[str]) -> bool | None:
    """Tell pandas' "index" layout from its "columns" layout, by the first sign that differs."""

    def is_named(keys: Iterable[str]) -> bool:
        return not set(map(folded, expected)).isdisjoint(map(folded, keys))

    def are_uniform(columns: Iterable[Iterable[object]]) -> bool:
        kinds = ({float if type(c) is int else type(c) for c in cells} for cells in columns)
        return all(len(each - {type(None)}) < 2 for each in kinds)

    across = ((cells.get(key) for cells in whole.values()) for key in inner)
    signs = [
        (is_named(inner), is_named(whole)),
        (all(map(str.isdigit, whole)), all(map(str.isdigit, inner))),
        (are_uniform(across), are_uniform(cells.values() for cells in whole.values())),
    ]
    return next((by_row for by_row, by_column in signs if by_row != by_column), None)


def _holds_only(value: object, kind: type) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def _is_chat(value: Any) -> bool:
    return bool(value) and _holds_only(value, dict) and "role" in value[0]


def _record(item: Any) -> dict[str, Any] | str:
    """Flatten an item into a record, or return the reason why it is not one."""
    if isinstance(item, str):  # a plain list of texts
        return {"text": item}
    if _is_chat(item):
        return {"messages": item}
    if not isinstance(item, dict):
        return f"it is {brief(item, 30)}, not an object with named fields"
    flat = {}
    waiting = list(item.items())[::-1]
    while waiting:
        key, value = waiting.pop()
        if isinstance(value, dict):
            waiting += [(f"{key}.{inner}", each) for inner, each in reversed(value.items())]
        else:
            flat[key.strip()] = value
    return flat


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at


def _reason(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "nested too deeply"
    return str(getattr(error, "msg", error))[:80].removesuffix(" at")
