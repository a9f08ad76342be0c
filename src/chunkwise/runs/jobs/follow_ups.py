"""Follow-ups: further questions about a job's results, which can be put only once all are in.

An answer is kept under its payload and its question, so none is paid for twice. A store of an
earlier release lacks the table, and reads as having none.
"""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from chunkwise.runs.jobs.tasks import Task, TaskQueue, TaskResult

# A payload's number can be used again once it is deleted, even by a release that knows nothing of
# this table, so a row names its payload by digest. One that is no longer asked keeps its answer.
FOLLOW_UPS = """CREATE TABLE IF NOT EXISTS follow_ups (
    number INTEGER PRIMARY KEY, digest BLOB NOT NULL, question TEXT NOT NULL,
    is_asked INTEGER NOT NULL, is_checked INTEGER NOT NULL DEFAULT 0,
    calls INTEGER, reason TEXT, json TEXT, UNIQUE (digest, question))"""


class FollowUp(NamedTuple):
    """What became of a question: its answer as JSON, or the reason for its failure."""

    calls: int
    json: str | None
    reason: str | None


class FollowUps(TaskQueue):
    """The follow-ups as tasks. Each one's payload is the result that it follows, as JSON."""

    holds_results = False

    def __init__(self, connection: sqlite3.Connection, shown_texts: Callable[[], str]) -> None:
        super().__init__(connection, shown_texts)
        self._results = TaskQueue(connection, shown_texts)

    def ask(self, questions: Iterable[tuple[int, Any]]) -> None:
        """Make these the questions, each with its payload's number, in place of any others."""
        rows = [(json.dumps(question), number) for number, question in questions]
        with self._db:
            self._db.execute("DELETE FROM follow_ups WHERE NOT is_checked")
            self._db.execute("UPDATE follow_ups SET is_asked = 0")
            self._db.executemany(
                """INSERT INTO follow_ups (digest, question, is_asked)
                SELECT digest, ?, 1 FROM texts WHERE number = ?
                ON CONFLICT DO UPDATE SET is_asked = 1""",
                rows,
            )

    def about(self, number: int | None) -> dict[str, FollowUp]:
        """Return what became of the questions about one payload, by each question's JSON."""
        query = """SELECT question, calls, json, reason FROM follow_ups JOIN texts USING (digest)
            WHERE texts.number = ? AND is_asked AND calls IS NOT NULL"""
        return {question: FollowUp(*rest) for question, *rest in self._rows(query, number)}

    def answers(self) -> Iterator[FollowUp]:
        """Return those about the payloads that are shown."""
        query = f"""SELECT calls, json, reason FROM follow_ups JOIN texts USING (digest)
            WHERE is_asked AND calls IS NOT NULL AND texts.number IN ({self._shown_texts()})"""
        return (FollowUp(*row) for row in self._rows(query))

    def waiting(self, every: int = 1) -> Iterator[Task]:
        query = """SELECT follow_ups.number, texts.number, question
            FROM follow_ups JOIN texts USING (digest)
            WHERE follow_ups.number > ? AND follow_ups.number % ? = 0 AND calls IS NULL
            ORDER BY follow_ups.number LIMIT 64"""
        last = 0
        while rows := self._rows(query, last, every):
            for number, text, question in rows:
                yield Task(number, 1, self._result(text), json.loads(question))
            last = rows[-1][0]

    def work_left(self) -> tuple[int, int]:
        counts = self._rows("SELECT count(*) FROM follow_ups WHERE calls IS NULL")
        return (counts[0][0],) * 2 if counts else (0, 0)

    def save(self, results: Sequence[TaskResult]) -> None:
        query = "UPDATE follow_ups SET calls = ?, json = ?, reason = ? WHERE number = ?"
        with self._db:
            self._db.executemany(query, [(*rest, number) for number, *rest in results])

    def forget_failures(self) -> None:
        with self._db:
            self._db.execute("DELETE FROM follow_ups WHERE reason IS NOT NULL")

    def keep_unchecked(self) -> None:
        with self._db:
            self._db.execute("UPDATE follow_ups SET is_checked = 1 WHERE calls IS NOT NULL")

    def forget_unchecked(self) -> int:
        query = """UPDATE follow_ups SET calls = NULL, json = NULL, reason = NULL
            WHERE calls IS NOT NULL AND NOT is_checked"""
        with self._db:
            return self._db.execute(query).rowcount

    def first_tasks(self, count: int) -> list[Task]:
        """The model is still rechecked against the job's own first results."""
        return self._results.first_tasks(count)

    def _rows(self, query: str, *parameters: object) -> list[Any]:
        if not self._db.execute("SELECT 1 FROM sqlite_master WHERE name = 'follow_ups'").fetchone():
            return []
        return self._db.execute(query, parameters).fetchall()
