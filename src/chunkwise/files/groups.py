"""Named lists of columns, which are groups or a feature's sources: from a dict or a TOML file."""

import os
from collections.abc import Hashable, Iterable, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

from chunkwise.errors import InputError, brief, check_choice, find_name, folded, listed
from chunkwise.files.source import read_toml

Groups = dict[str, list[Hashable]]
GivenGroups = Mapping[str, Iterable[Hashable]] | str | os.PathLike[str] | None

_SHIPPED = {path.stem: path for path in sorted((Path(__file__).parent / "mappings").glob("*.toml"))}
_EXAMPLE = 'capacity = ["income", "debt"]'
_FEATURE = 'LTV = ["LOAN", "VALUE"]'
_WORDED = 'capacity = {columns = ["income", "debt"], wording = "Too much debt", code = "C1"}'
_WHEN = 'when = {debt = {missing = "Debt was not stated", high = "Debt is high"}}'
_BY_COLUMN = ("when", "vary")  # the keys of a group whose values are tables by column


def read_groups(given: GivenGroups) -> Groups:
    """Return the groups as the user spelt them."""
    return {name: entry["columns"] for name, entry in _entries(given).items()}


def read_entries(given: GivenGroups, groups: Groups) -> dict[str, dict[str, Any]]:
    """Return these groups, each as a table of its ``columns`` and all that is given for it.

    That may be a ``wording``, a ``code``, and ``when`` and ``vary`` by column. Columns are spelt as
    in ``groups``, and what is given for any other column is left out.
    """
    stated, entries = _entries(given), dict[str, dict[str, Any]]()
    for name, members in groups.items():
        entry = entries[name] = {**stated.get(name, {}), "columns": members}
        own = list(map(str, members))
        for key in entry.keys() & _BY_COLUMN:
            entry[key] = {
                find_name("column", column, own): value
                for column, value in entry[key].items()
                if folded(column) in map(folded, own)
            }
    return entries


def read_sources(given: object) -> dict[str, tuple[str, ...]]:
    """Return the columns that each feature is declared to be made from. A constant has none."""
    if isinstance(given, str | os.PathLike):
        path = Path(os.path.expanduser(given))
        given = read_toml(path, f"write a line for each feature, as in {_FEATURE}")
    if not isinstance(given, Mapping):
        raise InputError(
            f"`sources=` must map features to lists of columns, or name a TOML file, not "
            f"{brief(given)}."
        )
    sources = {}
    for feature, columns in given.items():
        members = _members(columns)
        if not all(isinstance(member, Hashable) for member in members):
            raise InputError(
                f"In `sources=`, {brief(feature)} must list its columns, as in {_FEATURE}."
            )
        sources[str(feature)] = tuple(map(str, members))
    return sources


def groups_among(given: GivenGroups, columns: Iterable[Hashable]) -> Groups:
    """Return the groups, with their columns spelt as the table spells them."""
    by_name = {str(column): column for column in columns}
    owner: dict[str, str] = {}
    groups: Groups = {}
    for group, members in read_groups(given).items():
        groups[group] = []
        for name in (find_name("column", member, by_name) for member in members):
            if name in owner:
                where = f"in both {listed([owner[name], group])}"
                where = f"twice in {brief(group)}" if owner[name] == group else where
                raise InputError(f"Column {brief(name)} is {where}; give each column one group.")
            owner[name] = group
            groups[group].append(by_name[name])
    return groups


def restricted(groups: Groups, columns: Iterable[Hashable]) -> Groups:
    """Leave out other columns, and the groups that this empties."""
    kept = set(columns)
    cut = {name: [each for each in members if each in kept] for name, members in groups.items()}
    return {name: members for name, members in cut.items() if members}


def covering(groups: Groups, columns: Iterable[Hashable]) -> Groups:
    """Return the groups, and then each other column as a chunk of its own."""
    grouped = {column for members in groups.values() for column in members}
    alone: Groups = {str(column): [column] for column in columns if column not in grouped}
    if clashes := [name for name in alone if name in groups]:
        raise InputError(
            f"{brief(clashes[0])} names both a group and a column outside it; put the column in "
            "a group, or rename the group."
        )
    return groups | alone


def _members(columns: Any) -> list[Hashable]:
    is_list = isinstance(columns, Iterable) and not isinstance(columns, str | Mapping)
    return list(columns) if is_list else [columns]


def _entries(given: GivenGroups) -> dict[str, dict[str, Any]]:
    """Return each group as a table, without the keys that say nothing. It may come as a list."""
    if given is None:
        return {}
    stated = _from_file(os.fspath(given)) if isinstance(given, str | os.PathLike) else given
    if not isinstance(stated, Mapping):
        raise InputError(
            f"`groups=` must map names to lists of columns, or name a TOML file, not "
            f"{brief(given)}."
        )
    entries = {}
    for name, entry in stated.items():
        parts = entry if isinstance(entry, Mapping) else {"columns": entry}
        members = _members(parts.get("columns", ()))
        if not members or not all(isinstance(member, Hashable) for member in members):
            example = _WORDED if parts is entry else _EXAMPLE
            raise InputError(f"The group {brief(name)} must list its columns, as in {example}.")
        try:
            entries[str(name)] = _entry(parts, members)
        except InputError as error:
            raise InputError(f"In the group {brief(name)}: {error}") from None
    return entries


def _entry(parts: Mapping[str, Any], members: list[Hashable]) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "columns": members,
        **_phrase(parts, ("columns", *_BY_COLUMN), _WORDED),
    }
    own = list(map(str, members))
    for key in _BY_COLUMN:
        stated = parts.get(key, {})
        if not isinstance(stated, Mapping):
            raise InputError(f"Its {key} must be a table by column, not {brief(stated)}.")
        by_column = {find_name(f"column in {key}", it, own): stated[it] for it in stated}
        if len(by_column) < len(stated):
            raise InputError(f"Its {key} names a column twice, among {listed(stated)}.")
        if key == "when":
            by_column = {column: _conditions(column, it) for column, it in by_column.items()}
        if by_column:
            entry[key] = by_column
    return entry


def _conditions(column: str, stated: object) -> dict[str, dict[str, str]]:
    """Return a column's phrases by condition. Only its type can tell whether one is misspelt."""
    if not isinstance(stated, Mapping):
        raise InputError(f"Give {brief(column)} a wording for each condition, as in {_WHEN}.")
    phrases = {}
    for condition, said in stated.items():
        phrase = _phrase(said if isinstance(said, Mapping) else {"wording": said}, (), _WHEN)
        if "wording" not in phrase:
            raise InputError(f"{brief(column)} has no wording for {brief(condition)}; give one.")
        phrases[str(condition)] = phrase
    return phrases


def _phrase(parts: Mapping[str, Any], other_keys: tuple[str, ...], example: str) -> dict[str, str]:
    """Return the wording and the code among a table's keys, where it has them."""
    try:
        for key in parts:
            check_choice("key", key, ("wording", "code", *other_keys))
    except InputError as error:
        raise InputError(f"{error} An example: {example}.") from None
    phrase = {}
    for key in ("wording", "code"):
        text = parts.get(key)
        if key == "code" and isinstance(text, Integral) and not isinstance(text, bool):
            text = str(text)
        if not isinstance(text, str | None):
            raise InputError(f"A {key} must be a text, as in {example}, not {brief(text)}.")
        if text and text.strip():
            phrase[key] = text.strip()
    return phrase


def _from_file(name: str) -> Mapping[str, Iterable[Hashable]]:
    path = Path(os.path.expanduser(name))
    if not path.exists() and name in _SHIPPED:
        path = _SHIPPED[name]
    if not path.exists():
        raise InputError(
            f"There is no file {name}; give a TOML file of groups, or one of the shipped "
            f"mappings: {', '.join(_SHIPPED)}."
        )
    table = read_toml(path, f"write a line for each group, as in {_EXAMPLE}")
    if list(table) == ["groups"] and isinstance(table["groups"], dict):
        table = table["groups"]
    if not table:
        raise InputError(f"{name} has no groups; write a line for each, as in {_EXAMPLE}.")
    return table
