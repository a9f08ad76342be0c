"""The tasks in a job's store: those that wait, and the results of the others.

A result is *unchecked* until the model has next passed a recheck, and is discarded if that fails.
"""

import json
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Sequence
from hashlib import blake2b
from itertools import islice
from math import ceil
from typing import Any, NamedTuple

import msgspec

_WAITING = "NOT EXISTS (SELECT 1 FROM results WHERE results.text = texts.number)"


class Task(NamedTuple):
    """A payload that has no result yet. Entries with the same payload share one task."""

    number: int  # of the payload in the store
    size: int
    payload: Any
    question: Any = None  # of a follow-up


class TaskResult(NamedTuple):
    """The outcome of a task: its result as JSON, or the reason for its failure."""

    number: int
    calls: int
    json: str | None = None
    reason: str | None = None


class TaskQueue:
    """The tasks of an open store. ``shown_texts`` gives the query for those not set aside."""

    holds_results = True  # of the kind that the model is rechecked against

    def __init__(self, connection: sqlite3.Connection, shown_texts: Callable[[], str]) -> None:
        self._db, self._shown_texts = connection, shown_texts

    def waiting(self, every: int = 1) -> Iterator[Task]:
        """Fetch a few at a time, since an open cursor would keep the log from being folded in."""
        query = f"""SELECT number FROM texts
            WHERE number > ? AND number % ? = 0 AND {_WAITING} ORDER BY number LIMIT 64"""
        last = 0
        while numbers := self._numbers(query, last, every):
            yield from map(self._task, numbers)  # a payload may be large, so one is held at a time
            last = numbers[-1]

    def work_left(self) -> tuple[int, int]:
        """Return the number of tasks that wait, and their size in all."""
        query = f"SELECT count(*), total(size) FROM texts WHERE {_WAITING}"
        texts, size = self._db.execute(query).fetchone()
        return texts, int(size)

    def save(self, results: Sequence[TaskResult]) -> None:
        rows = [
            (number, calls, reason, text and zlib.compress(text.encode(), 1))
            for number, calls, text, reason in results
        ]
        with self._db:
            self._db.executemany("REPLACE INTO results VALUES (?, ?, ?, ?)", rows)
            self._db.executemany("INSERT INTO unchecked VALUES (?)", [row[:1] for row in rows])

    def forget_failures(self) -> None:
        with self._db:
            self._db.execute("DELETE FROM results WHERE reason IS NOT NULL")

    def last_unchecked(self) -> str | None:
        """Return the latest result, if the model has not been checked since it was made."""
        query = """SELECT text FROM unchecked JOIN results USING (text) WHERE reason IS NULL
            ORDER BY unchecked.rowid DESC LIMIT 1"""
        numbers = self._numbers(query)
        return self._result(numbers[0]) if numbers else None

    def keep_unchecked(self) -> None:
        with self._db:
            self._db.execute("DELETE FROM unchecked")

    def forget_unchecked(self) -> int:
        """Delete the results made since the last check, and return their number."""
        with self._db:
            query = "DELETE FROM results WHERE text IN (SELECT text FROM unchecked)"
            forgotten = self._db.execute(query).rowcount
            self._db.execute("DELETE FROM unchecked")
        return forgotten

    def first_tasks(self, count: int) -> list[Task]:
        """Return the tasks that have the first results, and then those that will."""
        done = list(map(self._task, self._first_done(count)))
        return [*done, *islice(self.waiting(), count - len(done))]

    def first_results(self, count: int) -> list[str]:
        return list(map(self._result, self._first_done(count)))

    def checked_results(self, count: int) -> list[str]:
        """Return checked results from all through the run, the last of them included."""
        query = f"""SELECT text FROM results WHERE reason IS NULL
            AND text IN ({self._shown_texts()})
            AND text NOT IN (SELECT text FROM unchecked) ORDER BY text DESC"""
        if not count or not (numbers := self._numbers(query)):
            return []
        return list(map(self._result, numbers[:: ceil(len(numbers) / count)]))

    def _first_done(self, count: int) -> list[int]:
        """Checks send these to the model again, so texts that are set aside come last."""
        numbers: list[int] = []
        for among in ("IN", "NOT IN"):
            query = f"""SELECT text FROM results WHERE reason IS NULL
                AND text {among} ({self._shown_texts()}) ORDER BY text LIMIT ?"""
            numbers += self._numbers(query, count - len(numbers))
        return numbers

    def _numbers(self, query: str, *parameters: int) -> list[int]:
        return [number for [number] in self._db.execute(query, parameters)]

    def _task(self, number: int) -> Task:
        [(size, data)] = self._db.execute("SELECT size, text FROM texts WHERE number = ?", [number])
        return Task(number, size, decoded(data))

    def _result(self, number: int) -> str:
        [[blob]] = self._db.execute("SELECT json FROM results WHERE text = ?", [number])
        return zlib.decompress(blob).decode()


def encoded(payload: Any) -> tuple[bytes, bytes]:
    """Return a payload as it is stored, and the digest by which it is known."""
    data = json.dumps(payload, ensure_ascii=False).encode("utf-8", "surrogatepass")
    return data, blake2b(data, digest_size=16).digest()


def decoded(data: bytes | str) -> Any:
    """Parse a payload or a result. msgspec is the quicker, but refuses NaN and lone surrogates."""
    try:
        return msgspec.json.decode(data)
    except (msgspec.DecodeError, UnicodeError):
        return json.loads(data if isinstance(data, str) else data.decode("utf-8", "surrogatepass"))
