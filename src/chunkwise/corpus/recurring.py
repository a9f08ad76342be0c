"""The chunks that recur across a corpus and push predictions most: boilerplate and shortcuts."""

import re
import sqlite3
from dataclasses import dataclass
from hashlib import blake2b

from chunkwise.errors import folded
from chunkwise.explanation.record import Explanation
from chunkwise.text.spans import encodable

_NUMBER = re.compile(r"\d{2,}")


@dataclass(frozen=True)
class Recurring:
    key: int
    text: str  # as it first stood
    label: str  # the one that it counts most for
    documents: int
    mean: float  # of its value for that label, in each


def key_of(text: str) -> int:
    """Ignore case, spacing and long numbers, so that "Ticket 4711" is "Ticket 4712"."""
    plain = _NUMBER.sub("00", folded(encodable(text)))
    return int.from_bytes(blake2b(plain.encode(), digest_size=6).digest())  # fits a JS number


class RecurringChunks:
    """They are kept in a database, since a corpus has more sentences than memory holds."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.executescript(
            "CREATE TABLE seen (text INTEGER PRIMARY KEY);"
            "CREATE TABLE effects (key INTEGER, label TEXT, value REAL, text TEXT)"
        )

    def add(self, number: int, explanation: Explanation) -> None:
        """Copies of one text, which share a number, count once."""
        if not self._db.execute("INSERT OR IGNORE INTO seen VALUES (?)", [number]).rowcount:
            return
        keys = [key_of(chunk.text) for chunk in explanation.chunks]
        texts = {k: encodable(c.text) for k, c in zip(keys, explanation.chunks, strict=True)}
        for outcome in explanation.outcomes:
            sums = dict.fromkeys(keys, 0.0)
            for key, chunk in zip(keys, outcome.chunks, strict=True):
                sums[key] += chunk.value
            rows = [(key, encodable(outcome.label), sums[key], texts[key]) for key in sums]
            self._db.executemany("INSERT INTO effects VALUES (?, ?, ?, ?)", rows)

    def strongest(self, count: int) -> list[Recurring]:
        """Rank by total effect. In SQLite, max() brings the rest of its own row along."""
        query = """SELECT key, text, label, documents, mean, max(mean * documents) AS total FROM (
                SELECT key, text, min(rowid), label, count(*) AS documents, avg(value) AS mean
                FROM effects GROUP BY key, label HAVING documents > 1)
            GROUP BY key HAVING abs(total) > 1e-9 ORDER BY abs(total) DESC, key LIMIT ?"""
        return [Recurring(*row[:5]) for row in self._db.execute(query, [count])]

    def close(self) -> None:
        self._db.close()
