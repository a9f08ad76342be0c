"""A job's folder: one SQLite file, whose results are keyed by payload and not by place.

An entry is an id with a payload. The schema calls an entry a document, and a payload a text.

Results cost money, so an explained document that leaves the corpus is not deleted but set aside.
Readers do not see it, it comes back at no cost if the corpus has it again, and a purge erases it.
"""

import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from chunkwise.errors import InputError, counted
from chunkwise.formats import DatabaseFormat
from chunkwise.notes import Note, code_of, restored_notes
from chunkwise.private import (
    clear_abandoned_drafts,
    create_private_file,
    create_private_folder,
    restrict_to_owner,
)
from chunkwise.runs.jobs.follow_ups import FOLLOW_UPS, FollowUps
from chunkwise.runs.jobs.tasks import TaskQueue, decoded, encoded

_FORMAT = DatabaseFormat("run", application_id=0x43484B57, version=1)  # the id spells "CHKW"
FILE_NAME = "run.sqlite"
STATUSES = ("explained", "failed", "skipped", "waiting")
FINISHED = STATUSES[:-1]
_ROWS_AT_ONCE = 256
_DOCUMENTS = """(
    position INTEGER PRIMARY KEY, id TEXT NOT NULL, truth TEXT, text INTEGER, problem TEXT,
    set_aside INTEGER NOT NULL DEFAULT 0)"""
_SCHEMA = f"""
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE texts (
    number INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, size INTEGER NOT NULL,
    text BLOB NOT NULL);
CREATE TABLE results (text INTEGER PRIMARY KEY, calls INTEGER NOT NULL, reason TEXT, json BLOB);
CREATE TABLE documents {_DOCUMENTS};
PRAGMA application_id = {_FORMAT.application_id};
PRAGMA user_version = {_FORMAT.version};
COMMIT;
"""
# The results made since the model was last checked, in order. An older store lacks the table.
_UNCHECKED = "CREATE TABLE IF NOT EXISTS unchecked (text INTEGER NOT NULL)"
_STATUS = """CASE WHEN problem IS NOT NULL THEN 'skipped' WHEN results.text IS NULL THEN 'waiting'
    WHEN reason IS NOT NULL THEN 'failed' ELSE 'explained' END"""
_WITH_RESULTS = "documents LEFT JOIN results USING (text)"
# Release 0.1 had no column for it. It put such documents last, and recorded their number.
_SET_ASIDE_BY_PLACE = """(position > (SELECT max(position) FROM documents)
    - coalesce((SELECT value FROM facts WHERE name = 'kept'), 0))"""

_HOLDS = {"explain": "explanations", "audit": "an audit", "reasons": "a table's reasons"}
_PATIENCE = 60  # seconds to wait for another program's lock


class Entry(NamedTuple):
    """One item of a job's input."""

    id: str
    truth: str | None  # the corpus's own label
    payload: Any  # None if there is a problem
    problem: str | None


@dataclass(frozen=True)
class StoredEntry:
    """An entry as it is read back, with its payload's result if there is one."""

    id: str
    truth: str | None
    status: str
    reason: str | None
    number: int | None  # of the payload, which copies of a text share
    payload: Any
    json: str | None


class Store:
    """An open job store: its facts, entries and ``tasks``. ``reading`` and ``writing`` make one."""

    def __init__(self, connection: sqlite3.Connection, with_set_aside: bool = False) -> None:
        self._db, self._with_set_aside = connection, with_set_aside
        self.tasks = TaskQueue(connection, self._shown_texts)
        self.follow_ups = FollowUps(connection, self._shown_texts)

    def fact(self, name: str) -> Any:
        """Return a value that describes the whole job, such as its settings, or None."""
        found = self._db.execute("SELECT value FROM facts WHERE name = ?", [name]).fetchone()
        return None if found is None else json.loads(found[0])

    def set_facts(self, **facts: object) -> None:
        with self._db:
            rows = [(name, json.dumps(value)) for name, value in facts.items()]
            self._db.executemany("REPLACE INTO facts VALUES (?, ?)", rows)

    def notes(self) -> tuple[Note, ...]:
        texts, codes = self.fact("notes") or [], self.fact("note_codes") or {}
        # Codes are keyed by text, since an earlier release may have replaced the notes alone.
        return tuple(
            Note(codes[note], note) if note in codes else note
            for note in restored_notes(texts, None)
        )

    def set_notes(self, notes: Sequence[str]) -> None:
        self.set_facts(notes=list(notes), note_codes={note: code_of(note) for note in notes})

    def set_entries(
        self, entries: Iterable[Entry], has_ids: bool, limit: int | None = None
    ) -> None:
        """Make these the job's entries, all at once, and set aside the other explained ones.

        Past the limit, only entries already explained are taken. The fact "kept" counts them.
        """
        db, entries = self._db, iter(entries)
        db.executescript(f"DROP TABLE IF EXISTS incoming; CREATE TABLE incoming {_DOCUMENTS}")
        self._add(map(self._incoming, islice(entries, limit)))
        # Without ids of its own, a document that has merely moved is still the same document.
        absent = f"""{_WITH_RESULTS} WHERE {_STATUS} = 'explained' AND position NOT IN (
            SELECT documents.position FROM documents
            JOIN incoming USING {"(text, id)" if has_ids else "(text)"})"""
        kept = 0 if limit is None else self._add(self._past_the_limit(entries, absent, has_ids))
        with db:
            db.execute(
                f"""INSERT INTO incoming SELECT NULL, id, truth, text, NULL, 1 FROM {absent}
                ORDER BY position"""
            )
            db.execute("DROP TABLE documents")
            db.execute("ALTER TABLE incoming RENAME TO documents")
            db.execute("REPLACE INTO facts VALUES ('kept', ?)", [str(kept)])
            self._delete_unused()

    def notes_on_set_aside(self, noun: str = "document") -> list[Note]:
        """This note is not stored with the others, since a purge outdates it."""
        query = f"SELECT count(*) FROM documents WHERE {self._is_set_aside()}"
        if self._with_set_aside or not (count := self._db.execute(query).fetchone()[0]):
            return []
        text = (
            f"Finished earlier but not in this corpus: {counted(count, noun)}, left out of every "
            "result. The folder keeps them in case they return; chunkwise purge erases them."
        )
        return [Note("set-aside", text)]

    def notes_on_waiting(self) -> list[Note]:
        if not (count := self.counts()["waiting"]):
            return []
        text = f"Not yet explained, and left out: {counted(count, 'document')}."
        return [Note("run-unfinished", text)]

    def purge(self) -> int:
        """Erase what is set aside from every byte of the store, and return how many it was."""
        db, is_set_aside = self._db, self._is_set_aside()
        with db:
            erased = db.execute(f"DELETE FROM documents WHERE {is_set_aside}").rowcount
            if is_set_aside == _SET_ASIDE_BY_PLACE:
                db.execute("REPLACE INTO facts VALUES ('kept', '0')")
            db.execute("DROP TABLE IF EXISTS incoming")  # of a job that was cut off while reading
            self._delete_unused()
        # Deleted rows linger in free pages and in the log, until both are written afresh.
        db.execute("VACUUM")
        is_blocked, _, _ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if is_blocked:
            raise InputError(
                "Another program is reading the store, which keeps the erased texts on the disk; "
                "close it, and purge again."
            )
        return erased

    def counts(self) -> dict[str, int]:
        query = f"""SELECT {_STATUS} AS status, count(*) FROM {_WITH_RESULTS}
            WHERE {self._is_shown()} GROUP BY status"""
        return dict.fromkeys(STATUSES, 0) | dict(self._db.execute(query).fetchall())

    def calls(self) -> int:
        query = f"SELECT total(calls) FROM results WHERE text IN ({self._shown_texts()})"
        later = sum(answer.calls for answer in self.follow_ups.answers())
        return int(self._db.execute(query).fetchone()[0]) + later

    def repeated_ids(self) -> int:
        query = f"SELECT count(*) - count(DISTINCT id) FROM documents WHERE {self._is_shown()}"
        return int(self._db.execute(query).fetchone()[0])

    def truths(self, most: int) -> list[str]:
        query = f"""SELECT DISTINCT truth FROM documents
            WHERE truth IS NOT NULL AND {self._is_shown()} LIMIT ?"""
        return [truth for [truth] in self._db.execute(query, [most])]

    def entries(self, statuses: Sequence[str]) -> Iterator[StoredEntry]:
        """Stream the entries as they stand now, holding no lock while the caller has one of them.

        A reader that held one could keep a job from resuming for as long as it liked. So the list
        is copied to a temporary table, and what it points to is fetched a few at a time.
        """
        self._db.execute("DROP TABLE IF EXISTS temp.listed")
        self._db.execute(
            f"""CREATE TEMP TABLE listed AS SELECT id, truth, {_STATUS} AS status,
                coalesce(problem, reason) AS why, number AS known_as, digest
            FROM {_WITH_RESULTS} LEFT JOIN texts ON number = documents.text
            WHERE status IN ({", ".join("?" * len(statuses))}) AND {self._is_shown()}
            ORDER BY position""",
            statuses,
        )
        return self._listed()

    def _listed(self) -> Iterator[StoredEntry]:
        query = """SELECT listed.rowid, id, truth, status, why, known_as, texts.text, json
            FROM listed LEFT JOIN texts USING (digest)
                LEFT JOIN results ON results.text = number AND status = 'explained'
            WHERE listed.rowid > ? ORDER BY listed.rowid LIMIT 4"""
        last = 0
        while rows := self._db.execute(query, [last]).fetchall():
            for _, name, truth, status, reason, number, data, blob in rows:
                result = blob and zlib.decompress(blob).decode()
                yield StoredEntry(
                    name, truth, status, reason, number, data and decoded(data), result
                )
            last = rows[-1][0]

    def _is_set_aside(self) -> str:
        """Return a condition on the documents table, as SQL."""
        columns = [name for _, name, *_ in self._db.execute("PRAGMA table_info(documents)")]
        return "set_aside" if "set_aside" in columns else _SET_ASIDE_BY_PLACE

    def _is_shown(self) -> str:
        return "1" if self._with_set_aside else f"NOT {self._is_set_aside()}"

    def _shown_texts(self) -> str:
        return f"SELECT text FROM documents WHERE text IS NOT NULL AND {self._is_shown()}"

    def _add(self, rows: Iterator[tuple[object, ...]]) -> int:
        added = 0
        while batch := list(islice(rows, _ROWS_AT_ONCE)):
            with self._db:
                self._db.executemany("INSERT INTO incoming VALUES (NULL, ?, ?, ?, ?, 0)", batch)
            added += len(batch)
        return added

    def _past_the_limit(
        self, later: Iterator[Entry], absent: str, has_ids: bool
    ) -> Iterator[tuple[object, ...]]:
        """Read on past the limit, but only until every document that the job had is found again.

        Nothing else can tell a document that is still in the corpus from one that was removed.
        """
        query = f"""SELECT (SELECT digest FROM texts WHERE number = documents.text),
            {"id" if has_ids else "NULL"}, text, {self._is_set_aside()} FROM {absent}"""
        rows = self._db.execute(query).fetchall()
        numbers = {(digest, name): number for digest, name, number, _ in rows}
        sought = {(digest, name) for digest, name, _, set_aside in rows if not set_aside}
        with suppress(InputError):  # a fault past the limit does not stop the job
            while sought and (entry := next(later, None)):
                key = encoded(entry.payload)[1], entry.id if has_ids else None
                if key in numbers:
                    sought.discard(key)
                    yield entry.id, entry.truth, numbers[key], None

    def _delete_unused(self) -> None:
        in_use = "SELECT text FROM documents WHERE text IS NOT NULL"
        self._db.execute(f"DELETE FROM results WHERE text NOT IN ({in_use})")
        self._db.execute(f"DELETE FROM texts WHERE number NOT IN ({in_use})")
        self._db.execute(
            """DELETE FROM follow_ups WHERE digest NOT IN (
                SELECT digest FROM texts JOIN results ON results.text = number)"""
        )

    def _incoming(self, entry: Entry) -> tuple[object, ...]:
        if entry.payload is None:
            return entry.id, entry.truth, None, entry.problem
        data, digest = encoded(entry.payload)
        known = self._db.execute("SELECT number FROM texts WHERE digest = ?", [digest]).fetchone()
        if known is None:
            query = "INSERT INTO texts VALUES (NULL, ?, ?, ?)"
            known = [self._db.execute(query, [digest, len(data), data]).lastrowid]
        return entry.id, entry.truth, known[0], None


@contextmanager
def writing(folder: Path, job: str | None) -> Iterator[Store]:
    """Create or open a folder's store, for one writer at a time.

    ``job`` is the verb that the store must have, or None for any. The system frees the lock
    however the process ends.
    """
    with _with_clear_errors(folder, is_writing=True), ExitStack() as stack:
        try:
            create_private_folder(folder)
            stack.enter_context(FileLock(folder / "run.lock", timeout=0))
            create_private_file(folder / FILE_NAME)
        except Timeout:
            raise InputError(
                f"Another run is writing to {folder}; wait for it to end, or choose another folder."
            ) from None
        except OSError as error:
            raise InputError(
                f"Could not write in {folder}: {error.strerror}. Choose another folder."
            ) from error
        db = stack.enter_context(closing(sqlite3.connect(folder / FILE_NAME, timeout=_PATIENCE)))
        if not db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            db.executescript(_SCHEMA)
        _check_store(db, folder, job)
        restrict_to_owner(folder / FILE_NAME)
        clear_abandoned_drafts(folder)
        db.execute(_UNCHECKED)
        db.execute(FOLLOW_UPS)
        # With a log, a commit survives a killed process without waiting for the disk, and an
        # export can read meanwhile. At rest the store is one file again, which can be copied.
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        try:
            yield Store(db)
        finally:
            with suppress(sqlite3.Error):
                db.rollback()
                db.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE")


@contextmanager
def reading(
    folder: Path, job: str | None = "explain", with_set_aside: bool = False
) -> Iterator[Store]:
    path = folder / FILE_NAME
    if not path.is_file():
        raise InputError(f"There is no run in {folder}; give the folder that chunkwise run wrote.")
    with (
        _with_clear_errors(folder, is_writing=False),
        closing(sqlite3.connect(path, timeout=_PATIENCE)) as db,
    ):
        _check_store(db, folder, job)
        yield Store(db, with_set_aside)


def _check_store(db: sqlite3.Connection, folder: Path, job: str | None) -> None:
    _FORMAT.check(db, folder / FILE_NAME)
    if job and (held := Store(db).fact("job")) not in (None, job):
        what = f"{_HOLDS.get(held, 'other work')}, not {_HOLDS.get(job, 'this job')}"
        raise InputError(f"{folder} holds {what}; choose another folder.")


@contextmanager
def _with_clear_errors(folder: Path, is_writing: bool) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, zlib.error) as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise InputError(
                f"Another program has {folder / FILE_NAME} locked; close it, and try again."
            ) from error
        if is_writing and isinstance(error, sqlite3.OperationalError):
            raise InputError(
                f"Could not write to {folder} ({error}). What was finished is safe; if the disk is "
                "full, make room, and the same command will resume."
            ) from error
        raise InputError(
            f"Could not read {folder / FILE_NAME} ({error}); restore it from a copy, or start "
            "again in another folder."
        ) from error
