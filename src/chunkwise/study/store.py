"""A study's SQLite file: its questions, who takes part, and what they answer."""

import json
import secrets
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from chunkwise.errors import InputError, check_format
from chunkwise.study.wording import StudyTexts
from chunkwise.text.spans import Span

FORMAT_VERSION = 1
FILE_NAME, SECRET_FILE = "study.sqlite", "owner.secret"
CONDITIONS = ("control", "token", "sentence")
MOST_PARTICIPANTS = 100_000
_APPLICATION_ID = 0x43484B53  # "CHKS"
_SCHEMA = f"""
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE questions (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL, text TEXT NOT NULL, truth TEXT NOT NULL,
    prediction TEXT, highlights TEXT NOT NULL);
CREATE TABLE wordings (number INTEGER PRIMARY KEY, json TEXT NOT NULL UNIQUE);
CREATE TABLE participants (
    number INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, platform_id TEXT UNIQUE,
    condition TEXT NOT NULL, questions TEXT NOT NULL, code TEXT NOT NULL,
    wording INTEGER NOT NULL, started REAL NOT NULL);
CREATE INDEX by_condition ON participants (condition);
CREATE TABLE answers (
    participant INTEGER NOT NULL, position INTEGER NOT NULL, question INTEGER NOT NULL,
    answer TEXT NOT NULL, seconds REAL NOT NULL, received REAL NOT NULL,
    PRIMARY KEY (participant, position)) WITHOUT ROWID;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
"""
_CODE_LETTERS = "ABCDEFGHJKMNPQRSTUVWXYZ"  # none that looks like another, and never a number
_chance = secrets.SystemRandom()


@dataclass(frozen=True)
class Question:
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
    code: str
    answered: int
    last_seen: float  # when the last answer came, or consent

    @property
    def finished(self) -> bool:
        return self.answered == len(self.questions)


class Study:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection
        self.facts: dict[str, Any] = {
            name: json.loads(value) for name, value in connection.execute("SELECT * FROM facts")
        }
        self._wording = 0

    def question(self, number: int) -> Question:
        query = "SELECT id, text, truth, prediction, highlights FROM questions WHERE number = ?"
        name, text, truth, prediction, marks = self._db.execute(query, [number]).fetchone()
        spans = {key: [Span(*span) for span in each] for key, each in json.loads(marks).items()}
        return Question(name, text, truth, prediction, spans)

    def open_with(self, wording: StudyTexts) -> None:
        """Each person's record points to the words that they consented to."""
        checks = [(each["text"], each["answer"]) for each in wording.attention_checks]
        with self._transaction() as db:
            query = "SELECT text, truth FROM questions WHERE prediction IS NULL ORDER BY number"
            if db.execute(query).fetchall() != checks:
                if db.execute("SELECT 1 FROM participants").fetchone():
                    raise InputError(
                        "The attention checks have changed since people started; put them back, "
                        "or create a new study."
                    )
                db.execute("DELETE FROM questions WHERE prediction IS NULL")
                numbered = enumerate(checks, 1)
                _add(db, [Question(f"check {at}", *check, None, {}) for at, check in numbered])
            text = [json.dumps(asdict(wording))]
            db.execute("INSERT OR IGNORE INTO wordings VALUES (NULL, ?)", text)
            [self._wording] = db.execute(
                "SELECT number FROM wordings WHERE json = ?", text
            ).fetchone()

    def participant(self, key: str) -> Participant | None:
        """``key`` is the secret in their cookie, of which only a digest is kept."""
        found = self._db.execute(
            """SELECT number, platform_id, condition, questions, code, count(position),
                coalesce(max(received), started)
            FROM participants LEFT JOIN answers ON participant = number WHERE key = ?
            GROUP BY number""",
            [sha256(key.encode()).digest()],
        ).fetchone()
        if found is None:
            return None
        number, platform_id, condition, questions, code, answered, last = found
        return Participant(
            number, platform_id, condition, json.loads(questions), code, answered, last
        )

    def enrol(self, key: str, platform_id: str | None) -> str | None:
        """Join one of the smallest conditions at random, or return "taken" or "full"."""
        with self._transaction() as db:
            if self.participant(key):
                return None
            if db.execute(
                "SELECT 1 FROM participants WHERE platform_id = ?", [platform_id]
            ).fetchone():
                return "taken"
            query = "SELECT condition, count(*) FROM participants GROUP BY condition"
            sizes = dict.fromkeys(CONDITIONS, 0) | dict(db.execute(query).fetchall())
            if sum(sizes.values()) >= MOST_PARTICIPANTS:
                return "full"
            condition = _chance.choice([it for it in sizes if sizes[it] == min(sizes.values())])
            order = [number for [number] in db.execute("SELECT number FROM questions")]
            _chance.shuffle(order)
            code = "".join(_chance.choices(_CODE_LETTERS, k=10))
            row = sha256(key.encode()).digest(), platform_id, condition, json.dumps(order), code
            query = "INSERT INTO participants VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)"
            db.execute(query, [*row, self._wording, time.time()])
        return None

    def record(self, who: Participant, answer: str, seconds: float | None) -> None:
        """Put their next answer on the disk. The first one to a question stands.

        ``seconds`` is the browser's own measure, and counts for no more than has really passed.
        """
        now = time.time()
        passed = max(now - who.last_seen, 0.001)
        row = who.number, who.answered, who.questions[who.answered], answer
        with self._transaction() as db:
            query = "INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?, ?, ?)"
            db.execute(query, [*row, round(min(seconds or passed, passed), 3), now])

    def answers(self) -> list[dict[str, Any]]:
        """Return a row for each answer, and an empty one for anyone who has given none."""
        found = self._db.execute(
            """SELECT coalesce(platform_id, 'anonymous ' || participants.number) AS participant,
                condition, id AS question, truth, prediction, answer, seconds,
                answer IS NOT NULL AND prediction IS NULL AS attention_check,
                count(position) OVER (PARTITION BY participants.number)
                    = json_array_length(participants.questions) AS finished,
                code
            FROM participants LEFT JOIN answers ON answers.participant = participants.number
                LEFT JOIN questions ON questions.number = answers.question
            ORDER BY participants.number, position"""
        )
        names = [column[0] for column in found.description]
        return [dict(zip(names, row, strict=True)) for row in found]

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield self._db


def create(path: Path, questions: Sequence[Question], facts: dict[str, Any]) -> None:
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript(_SCHEMA)
        db.executemany(
            "INSERT INTO facts VALUES (?, ?)", [(n, json.dumps(facts[n])) for n in facts]
        )
        _add(db, questions)


@contextmanager
def opened(folder: Path, to_serve: bool = False) -> Iterator[Study]:
    if not (path := folder / FILE_NAME).is_file():
        raise InputError(f"There is no study in {folder}; make one with chunkwise study create.")
    try:
        with closing(sqlite3.connect(path, timeout=10)) as db:
            if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
                raise InputError(f"{path} is not a chunkwise study; choose another folder.")
            version = db.execute("PRAGMA user_version").fetchone()[0]
            check_format(f"The study in {folder}", version, FORMAT_VERSION)
            if to_serve:  # FULL waits for the disk, so an answer outlives a power cut too
                db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
            yield Study(db)
    except sqlite3.Error as error:
        raise InputError(
            f"Could not use {path} ({error}); check the disk, or restore it from a copy."
        ) from error


def _add(db: sqlite3.Connection, questions: Sequence[Question]) -> None:
    rows = [(q.id, q.text, q.truth, q.prediction, json.dumps(q.highlights)) for q in questions]
    db.executemany("INSERT INTO questions VALUES (NULL, ?, ?, ?, ?, ?)", rows)
