"""What stored formats share: records as JSON, and versioned SQLite files."""

import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from chunkwise.errors import InputError, check_format

_Record = TypeVar("_Record")


def dump(record: object) -> Any:
    """Turn dataclasses, tuples and arrays into what ``json.dumps`` takes.

    Writing is left to the json module, because msgspec refuses the lone surrogates that users'
    texts can hold.
    """
    return msgspec.to_builtins(record, enc_hook=_as_builtin)


def load(data: object, kind: type[_Record]) -> _Record:
    """Rebuild a record from parsed JSON, or raise a ValueError that names the faulty field.

    A field that the data lacks takes its default, and one that the record lacks is ignored.
    """
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from error


def _as_builtin(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, str):  # a Note
        return str(value)
    raise TypeError(f"A {type(value).__name__} cannot be stored.")


@dataclass(frozen=True)
class DatabaseFormat:
    """One kind of SQLite file, recognised by its application id."""

    name: str  # what messages call such a file, such as "run"
    application_id: int
    version: int
    # The statements that bring a file of each older version up to the next one.
    migrations: Mapping[int, Sequence[str]] = field(default_factory=dict)

    def check(self, db: sqlite3.Connection, path: Path) -> bool:
        """Refuse a file of another kind or a newer version. Return whether it needs migrating."""
        if _pragma(db, "application_id") != self.application_id:
            raise InputError(f"{path} is not a chunkwise {self.name}; choose another path.")
        version = _pragma(db, "user_version")
        if version not in self.migrations:
            check_format(f"The {self.name} {path}", version, self.version)
        return version != self.version

    def migrate(self, db: sqlite3.Connection) -> None:
        """Migrate in one transaction, so that it happens once even if two processes try."""
        with db:
            db.execute("BEGIN IMMEDIATE")
            for version in range(_pragma(db, "user_version"), self.version):
                for statement in self.migrations[version]:
                    db.execute(statement)
                db.execute(f"PRAGMA user_version = {version + 1}")


def _pragma(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchone()[0])
