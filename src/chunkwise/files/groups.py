"""Named lists of columns, which are groups or a feature's sources: from a dict or a TOML file."""

import os
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any

from chunkwise.errors import InputError, brief, find_name, listed
from chunkwise.files.source import read_toml

Groups = dict[str, list[Hashable]]
GivenGroups = Mapping[str, Iterable[Hashable]] | str | os.PathLike[str] | None

_SHIPPED = {path.stem: path for path in sorted((Path(__file__).parent / "mappings").glob("*.toml"))}
_EXAMPLE = 'capacity = ["income", "debt"]'
_FEATURE = 'LTV = ["LOAN", "VALUE"]'
_WORDED = 'capacity = {columns = ["income", "debt"], wording = "Too much debt"}'


def read_groups(given: GivenGroups) -> Groups:
    """Return the groups as the user spelt them."""
    groups = {}
    for name, (columns, _) in _entries(given).items():
        members = _members(columns)
        if not members or not all(isinstance(member, Hashable) for member in members):
            raise InputError(f"The group {brief(name)} must list its columns, as in {_EXAMPLE}.")
        groups[name] = members
    return groups


def read_wording(given: GivenGroups) -> dict[str, str]:
    """Return what the user calls each group when it is a reason, for those that have wording."""
    return {name: wording for name, (_, wording) in _entries(given).items() if wording}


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


def _entries(given: GivenGroups) -> dict[str, tuple[Any, str | None]]:
    """Return each group's columns and wording. A group is a list, or a table of the two."""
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
        wording = parts.get("wording")
        if set(parts) - {"wording"} != {"columns"} or not isinstance(wording, str | None):
            raise InputError(
                f"The group {brief(name)} must list its columns, and may have a text as its "
                f"wording, as in {_WORDED}; it has {brief(entry)}."
            )
        entries[str(name)] = parts["columns"], wording and wording.strip()
    return entries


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
