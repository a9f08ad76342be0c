"""A model's answers on disk: one SQLite file, which docs/format.md describes.

It holds digests and scores, and never a text, a prompt or a key. Each write is a transaction, so
threads and processes can share the file, and a kill loses only what had not yet arrived.

A row's ``input`` is the input's digest, followed by the id of its series (see ``verification``).
"""

import json
import os
import sqlite3
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, fields
from pathlib import Path
from time import time
from typing import Any, NamedTuple

import numpy as np

from chunkwise.errors import InputError, brief, describe
from chunkwise.formats import DatabaseFormat
from chunkwise.models.outputs import AnswerMetadata, Outputs
from chunkwise.private import create_private_file, create_private_folder, restrict_to_owner

FILE_NAME = "answers.sqlite"  # where the user gives a folder
FIRST_SERIES = b""  # release 0.1 filed all of a model's answers together
_SERIES_ID_SIZE = 8  # bytes
_MOST_SERIES = 16  # tried for one input; nearly every series holds the empty text
_FORMAT = DatabaseFormat("cache", application_id=0x43484B43, version=1)  # "CHKC"
_LOCK_TIMEOUT = 60  # seconds to wait for another program's lock
_TABLE = """CREATE TABLE answers (
    model BLOB NOT NULL, input BLOB NOT NULL, stored REAL NOT NULL, json TEXT NOT NULL,
    PRIMARY KEY (model, input)) WITHOUT ROWID"""


class StoredAnswer(NamedTuple):
    """One answer in a cache."""

    series: bytes
    answer: Outputs
    stored_at: float


def new_series() -> bytes:
    return os.urandom(_SERIES_ID_SIZE)


def cache_path(name: str, given: object) -> Path:
    if not isinstance(given, str | os.PathLike) or not os.fspath(given):
        raise InputError(f"`{name}=` must be the path of a file or a folder, not {brief(given)}.")
    path = Path(os.path.expanduser(given)).absolute()
    is_folder = os.path.isdir(path) or os.fspath(given).endswith(("/", os.sep))
    return path / FILE_NAME if is_folder else path


class CacheFile:
    """An open cache. Answers are filed by the model's key, the input's key and the series."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._reporting_errors():
            create_private_folder(path.parent)
            create_private_file(path)
            # Only one thread uses it, but the collector may close it from another.
            self._db = db = sqlite3.connect(path, timeout=_LOCK_TIMEOUT, check_same_thread=False)
            weakref.finalize(self, db.close)
            if self._is_empty():
                self._create()
            _FORMAT.check(db, path)
            restrict_to_owner(path)

    def get(self, model: bytes, key: bytes) -> list[StoredAnswer]:
        """Return an input's answer in each series that has one, the latest first."""
        query = """SELECT input, json, stored FROM answers WHERE model = ? AND input BETWEEN ? AND ?
            ORDER BY stored DESC LIMIT ?"""
        last = key + b"\xff" * _SERIES_ID_SIZE
        with self._reporting_errors():
            rows = self._db.execute(query, [model, key, last, _MOST_SERIES]).fetchall()
            return [StoredAnswer(it[len(key) :], decoded(text), when) for it, text, when in rows]

    def put(self, model: bytes, series: bytes, answers: Mapping[bytes, Outputs]) -> None:
        """Store answers. An earlier one is kept, so that whoever has read it is not contradicted.

        Only a refusal is replaced, since release 0.1 stored those like any answer.
        """
        query = """INSERT INTO answers VALUES (?, ?, ?, ?) ON CONFLICT (model, input) DO UPDATE
            SET stored = excluded.stored, json = excluded.json
            WHERE json_extract(answers.json, '$.aside.refusal') IS NOT NULL"""
        rows = [(model, key + series, time(), encoded(answer)) for key, answer in answers.items()]
        with self._reporting_errors(), self._db:
            self._db.executemany(query, rows)

    def move(self, answers: Iterable[tuple[bytes, bytes, bytes]], to: bytes) -> None:
        """File answers, each given as (model, key, series), in another series."""
        query = "UPDATE OR IGNORE answers SET input = ? WHERE model = ? AND input = ?"
        rows = [(key + to, model, key + series) for model, key, series in answers]
        with self._reporting_errors(), self._db:
            self._db.executemany(query, rows)

    def _is_empty(self) -> bool:
        return not self._db.execute("PRAGMA schema_version").fetchall()[0][0]

    def _create(self) -> None:
        with self._db as db:
            db.execute("BEGIN IMMEDIATE")
            if self._is_empty():  # unless another process came first
                db.execute(_TABLE)
                db.execute(f"PRAGMA application_id = {_FORMAT.application_id}")
                db.execute(f"PRAGMA user_version = {_FORMAT.version}")

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, json.JSONDecodeError) as error:
            raise InputError(
                f"Could not use {self._path} as a cache ({describe(error)}); give a new path, or "
                "a cache that chunkwise made, on a disk with room."
            ) from error


def encoded(answer: Outputs) -> str:
    record = {field.name: getattr(answer, field.name) for field in fields(answer)}
    record["values"], metadata = answer.values[0].tolist(), record.pop("metadata")
    return json.dumps({**record, "aside": asdict(metadata[0]) if metadata else None})


def decoded(text: str) -> Outputs:
    """Rebuild a stored answer. Fields added since it was stored take their defaults."""
    record = _with_tuples(json.loads(text))
    meta, values = record.pop("aside"), np.array([record.pop("values")], dtype=np.float64)
    return Outputs(
        **record, values=values, metadata=(AnswerMetadata(**_with_tuples(meta)),) if meta else ()
    )


def _with_tuples(record: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(it) if isinstance(it, list) else it for name, it in record.items()}
