"""A study's SQLite file: its questions, who takes part, and what they answer."""

import json
import secrets
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from chunkwise.errors import InputError, brief
from chunkwise.formats import DatabaseFormat, dump
from chunkwise.private import restrict_to_owner
from chunkwise.study.wording import StudyTexts
from chunkwise.text.spans import Span

STUDY_FILE, SECRET_FILE = "study.sqlite", "owner.secret"
CONDITIONS = ("control", "token", "sentence")
MOST_PARTICIPANTS = 100_000
ANSWER_COLUMNS = (
    *("participant", "condition", "question", "truth", "prediction", "answer", "seconds"),
    *("attention_check", "finished", "code"),
)
PEOPLE_COLUMNS = (
    *("participant", "condition", "status", "answered", "missed_checks", "seconds"),
    *("started", "last_seen", "code", "released", "consent"),
)
# The keys of browsers that people have left for another, after the owner released their id.
_FORMER_KEYS = "CREATE TABLE former_keys (key BLOB PRIMARY KEY, participant INTEGER NOT NULL)"
_SCHEMA = f"""
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE questions (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL, text TEXT NOT NULL, truth TEXT NOT NULL,
    prediction TEXT, highlights TEXT NOT NULL);
CREATE TABLE wordings (number INTEGER PRIMARY KEY, json TEXT NOT NULL UNIQUE);
CREATE TABLE participants (
    number INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, platform_id TEXT UNIQUE,
    condition TEXT NOT NULL, questions TEXT NOT NULL, code TEXT NOT NULL,
    wording INTEGER NOT NULL, started REAL NOT NULL,
    code_shown TEXT, withdrawn REAL, released REAL);
CREATE INDEX by_condition ON participants (condition);
CREATE TABLE answers (
    participant INTEGER NOT NULL, position INTEGER NOT NULL, question INTEGER NOT NULL,
    answer TEXT NOT NULL, seconds REAL NOT NULL, received REAL NOT NULL,
    PRIMARY KEY (participant, position)) WITHOUT ROWID;
{_FORMER_KEYS};
"""
# Version 1 did not store the completion code that a person was shown. It came from the wording
# being served when they finished, which is taken to be that of whoever had started last by then.
_FROM_VERSION_1 = (
    "ALTER TABLE participants ADD COLUMN code_shown TEXT",
    "ALTER TABLE participants ADD COLUMN withdrawn REAL",
    "ALTER TABLE participants ADD COLUMN released REAL",
    "CREATE INDEX by_start ON participants (started)",
    """UPDATE participants AS own SET code_shown = coalesce(nullif((
        SELECT json_extract(json, '$.completion_code')
        FROM participants AS latest JOIN wordings ON wordings.number = latest.wording
        WHERE latest.started <= (
            SELECT max(max(received), own.started) FROM answers WHERE participant = own.number)
        ORDER BY latest.started DESC LIMIT 1), ''), code)
    WHERE json_array_length(questions) = (
        SELECT count(*) FROM answers WHERE participant = own.number)""",
    "DROP INDEX by_start",
)
_FORMAT = DatabaseFormat(
    "study",
    application_id=0x43484B53,  # "CHKS"
    version=3,
    migrations={1: _FROM_VERSION_1, 2: (_FORMER_KEYS,)},
)
_NAME = "coalesce(platform_id, 'anonymous ' || participants.number)"
_CODE_LETTERS = "ABCDEFGHJKMNPQRSTUVWXYZ"  # none that looks like another, and never a number
_random = secrets.SystemRandom()


@dataclass(frozen=True)
class StudyQuestion:
    id: str
    text: str
    truth: str
    prediction: str | None  # None for an attention check
    highlights: dict[str, list[Span]]  # by condition


@dataclass(frozen=True)
class Participant:
    number: int
    platform_id: str | None
    condition: str
    questions: list[int]  # in the order that this person gets them
    code: str | None  # that they are shown, once they have finished
    answered: int
    last_seen: float  # when the last answer came, or consent
    withdrawn: bool
    has_moved: bool  # from the browser that holds this key to another

    @property
    def finished(self) -> bool:
        return self.answered == len(self.questions)


class Study:
    """An open study. Each method that changes it is one transaction."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection
        self.facts: dict[str, Any] = {
            name: json.loads(value) for name, value in connection.execute("SELECT * FROM facts")
        }
        self.wording = 0  # the number of the one being served
        self._common_code = ""

    def question(self, number: int) -> StudyQuestion:
        query = "SELECT id, text, truth, prediction, highlights FROM questions WHERE number = ?"
        name, text, truth, prediction, marks = self._db.execute(query, [number]).fetchone()
        spans = {key: [Span(*span) for span in each] for key, each in json.loads(marks).items()}
        return StudyQuestion(name, text, truth, prediction, spans)

    def question_numbers(self) -> list[int]:
        return [number for [number] in self._db.execute("SELECT number FROM questions")]

    def open_with(self, wording: StudyTexts) -> None:
        """Begin serving a wording. It is stored, so that each person's consent points to it."""
        checks = [(each["text"], each["answer"]) for each in wording.attention_checks]
        with self._transaction() as db:
            query = "SELECT text, truth FROM questions WHERE prediction IS NULL ORDER BY number"
            if db.execute(query).fetchall() != checks:
                if db.execute("SELECT 1 FROM participants WHERE withdrawn IS NULL").fetchone():
                    raise InputError(
                        "The attention checks have changed since people started; put them back, "
                        "withdraw everyone who has started, or create a new study."
                    )
                db.execute("DELETE FROM questions WHERE prediction IS NULL")
                numbered = enumerate(checks, 1)
                _add_questions(
                    db, [StudyQuestion(f"check {at}", *check, None, {}) for at, check in numbered]
                )
            text = [json.dumps(dump(wording))]
            db.execute("INSERT OR IGNORE INTO wordings VALUES (NULL, ?)", text)
            query = "SELECT number FROM wordings WHERE json = ?"
            [self.wording] = db.execute(query, text).fetchone()
            self._common_code = wording.completion_code

    def participant(self, key: str) -> Participant | None:
        """Find a person by the secret key in their cookie, of which only a digest is stored."""
        found = self._db.execute(
            """SELECT number, platform_id, condition, questions, code_shown, count(position),
                coalesce(max(received), started), withdrawn IS NOT NULL, key != :key
            FROM participants LEFT JOIN answers ON participant = number
            WHERE number = coalesce(
                (SELECT number FROM participants WHERE key = :key),
                (SELECT participant FROM former_keys WHERE key = :key))
            GROUP BY number""",
            {"key": sha256(key.encode()).digest()},
        ).fetchone()
        if found is None:
            return None
        number, platform_id, condition, questions, code, answered, last, withdrawn, moved = found
        return Participant(
            number,
            platform_id,
            condition,
            json.loads(questions),
            code,
            answered,
            last,
            bool(withdrawn),
            bool(moved),
        )

    def obstacle_to(self, platform_id: str | None) -> str | None:
        """Return why a new browser may not use this id: "withdrawn", "finished" or "taken"."""
        query = "SELECT withdrawn, released, code_shown FROM participants WHERE platform_id = ?"
        if (found := self._db.execute(query, [platform_id]).fetchone()) is None:
            return None
        withdrawn, released, code = found
        if withdrawn is not None:
            return "withdrawn"
        if released is not None:
            return None
        return "finished" if code else "taken"

    def enrol(self, key: str, platform_id: str | None, wording: int | None = None) -> str | None:
        """Join one of the smallest conditions at random, or return why not.

        ``wording`` is the one on the page that they agreed to, which a restart may have replaced.
        """
        digest, wording = sha256(key.encode()).digest(), wording or self.wording
        with self._transaction() as db:
            if who := self.participant(key):
                if who.has_moved:
                    return "withdrawn" if who.withdrawn else "moved"
                return None if platform_id in (None, who.platform_id) else "busy"
            if obstacle := self.obstacle_to(platform_id):
                return obstacle
            if not db.execute("SELECT 1 FROM wordings WHERE number = ?", [wording]).fetchone():
                return "stale"
            # An id that exists by now has been released, and so moves to this browser.
            query = "INSERT INTO former_keys SELECT key, number FROM participants"
            db.execute(f"{query} WHERE platform_id = ?", [platform_id])
            query = "UPDATE participants SET key = ?, released = NULL WHERE platform_id = ?"
            if db.execute(query, [digest, platform_id]).rowcount:
                return None

            query = "SELECT condition, sum(withdrawn IS NULL) FROM participants GROUP BY condition"
            sizes = dict.fromkeys(CONDITIONS, 0) | dict(db.execute(query).fetchall())
            if sum(sizes.values()) >= MOST_PARTICIPANTS:
                return "full"
            condition = _random.choice([it for it in sizes if sizes[it] == min(sizes.values())])
            order = self.question_numbers()
            _random.shuffle(order)
            code = "".join(_random.choices(_CODE_LETTERS, k=10))
            row = digest, platform_id, condition, json.dumps(order), code, wording, time.time()
            query = "INSERT INTO participants VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, NULL, NULL, NULL)"
            db.execute(query, row)
        return None

    def record(self, who: Participant, answer: str, seconds: float | None) -> None:
        """Store a person's next answer. If one is sent twice, the first stands.

        ``seconds`` is the browser's own measure, and counts for no more than has really passed.
        """
        now = time.time()
        passed = max(now - who.last_seen, 0.001)
        seconds = min(seconds, passed) if seconds else passed
        row = who.number, who.answered, who.questions[who.answered], answer
        with self._transaction() as db:
            query = """INSERT OR IGNORE INTO answers SELECT ?, ?, ?, ?, ?, ? FROM participants
                WHERE number = ? AND withdrawn IS NULL"""  # the owner may have just withdrawn them
            db.execute(query, [*row, round(seconds, 3), now, who.number])
            if who.answered + 1 == len(who.questions):
                query = "UPDATE participants SET code_shown = coalesce(code_shown, ?, code)"
                db.execute(f"{query} WHERE number = ?", [self._common_code or None, who.number])

    def answers(self) -> list[dict[str, Any]]:
        """Return a row for each answer, and an empty one for anyone who has given none.

        People are in the order of their last answers. A main look is at the first so many who
        finished, and would be taken afresh if a slower person could later join those.
        """
        found = self._db.execute(
            f"""SELECT {_NAME}, condition, id, truth, prediction, answer, seconds,
                answer IS NOT NULL AND prediction IS NULL,
                count(position) OVER (PARTITION BY participants.number)
                    = json_array_length(participants.questions),
                code_shown
            FROM participants LEFT JOIN answers ON answers.participant = participants.number
                LEFT JOIN questions ON questions.number = answers.question
            WHERE withdrawn IS NULL
            ORDER BY coalesce(max(received) OVER (PARTITION BY participants.number), started),
                participants.number, position"""
        )
        return [dict(zip(ANSWER_COLUMNS, row, strict=True)) for row in found]

    def people(self) -> list[dict[str, Any]]:
        """Return a row for everyone who has started, in that order."""
        found = self._db.execute(
            f"""SELECT {_NAME}, condition,
                CASE WHEN withdrawn IS NOT NULL THEN 'withdrawn'
                    WHEN count(position) < json_array_length(participants.questions)
                        THEN 'unfinished'
                    WHEN total(prediction IS NULL AND answer != truth) THEN 'inattentive'
                    ELSE 'finished' END,
                count(position), count(CASE WHEN prediction IS NULL AND answer != truth THEN 1 END),
                round(total(seconds), 3), strftime(:utc, started, 'unixepoch'),
                strftime(:utc, coalesce(max(received), started), 'unixepoch'),
                code_shown, released IS NOT NULL, json_extract(json, '$.consent')
            FROM participants LEFT JOIN answers ON answers.participant = participants.number
                LEFT JOIN questions ON questions.number = answers.question
                LEFT JOIN wordings ON wordings.number = wording
            GROUP BY participants.number ORDER BY participants.number""",
            {"utc": "%Y-%m-%dT%H:%M:%SZ"},
        )
        return [dict(zip(PEOPLE_COLUMNS, row, strict=True)) for row in found]

    def withdraw(self, name: str) -> None:
        """Erase someone's answers. Their id stays, so that they cannot start again."""
        with self._transaction() as db:
            number = self._named(name)[0]
            db.execute("DELETE FROM answers WHERE participant = ?", [number])
            query = "UPDATE participants SET withdrawn = ?, released = NULL WHERE number = ?"
            db.execute(query, [time.time(), number])
        # Deleted rows stay readable in the file's free space and its log, until both are rebuilt.
        self._db.execute("VACUUM")
        is_busy = self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        if is_busy:
            raise InputError(
                f"{brief(name)} is withdrawn, but another program has the study open, so a copy of "
                "their answers is still on the disk. Close it, and withdraw them again."
            )

    def release(self, name: str) -> None:
        """Let the next browser that opens this id's link go on from where they stopped."""
        with self._transaction() as db:
            number, platform_id, withdrawn = self._named(name)
            if withdrawn is not None:
                raise InputError(f"{brief(name)} has been withdrawn, and cannot go on.")
            if platform_id is None:
                raise InputError(f"{brief(name)} has no id in their link, to go on with elsewhere.")
            query = "UPDATE participants SET released = ? WHERE number = ?"
            db.execute(query, [time.time(), number])

    def _named(self, name: str) -> tuple[int, str | None, float | None]:
        query = f"SELECT number, platform_id, withdrawn FROM participants WHERE {_NAME} = ?"
        if (found := self._db.execute(query, [name]).fetchone()) is None:
            raise InputError(f"No participant is called {brief(name)}; copy the id from the list.")
        return found[0], found[1], found[2]

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield self._db


def create(path: Path, questions: Sequence[StudyQuestion], facts: dict[str, Any]) -> None:
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript(_SCHEMA)
        db.execute(f"PRAGMA application_id = {_FORMAT.application_id}")
        db.execute(f"PRAGMA user_version = {_FORMAT.version}")
        rows = [(name, json.dumps(value)) for name, value in facts.items()]
        db.executemany("INSERT INTO facts VALUES (?, ?)", rows)
        _add_questions(db, questions)


@contextmanager
def opened(folder: Path, to_serve: bool = False) -> Iterator[Study]:
    """Open a study. Serving migrates an older one on disk; reading migrates a copy in memory."""
    path = folder / STUDY_FILE
    if not path.is_file():
        raise InputError(f"There is no study in {folder}; make one with chunkwise study create.")
    try:
        with ExitStack() as stack:
            db = stack.enter_context(closing(sqlite3.connect(path, timeout=10)))
            is_outdated = _FORMAT.check(db, path)
            if to_serve:
                restrict_to_owner(path)
                # FULL waits for the disk, so an answer outlives a power cut too.
                db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
            elif is_outdated:
                copy = stack.enter_context(closing(sqlite3.connect(":memory:")))
                db.backup(copy)
                db = copy
            if is_outdated:
                _FORMAT.migrate(db)
            yield Study(db)
    except sqlite3.Error as error:
        raise InputError(
            f"Could not use {path} ({error}); check the disk, or restore it from a copy."
        ) from error


def _add_questions(db: sqlite3.Connection, questions: Sequence[StudyQuestion]) -> None:
    rows = [(q.id, q.text, q.truth, q.prediction, json.dumps(q.highlights)) for q in questions]
    db.executemany("INSERT INTO questions VALUES (NULL, ?, ?, ?, ?, ?)", rows)
