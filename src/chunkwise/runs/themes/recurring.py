"""The chunks that recur across a corpus and push predictions most: boilerplate and shortcuts."""

import re
import sqlite3
from collections import Counter, defaultdict
from dataclasses import dataclass
from hashlib import blake2b
from itertools import repeat

from chunkwise.errors import folded
from chunkwise.explanation.record import Explanation
from chunkwise.text.spans import encodable

_NUMBER = re.compile(r"\d{2,}")
_FEWEST_WORDS = 3  # to be sought at the end of other chunks; "Great." ends too many


@dataclass(frozen=True)
class Recurring:
    """A chunk that stands in several documents."""

    key: int
    text: str  # as it first stood
    label: str  # the one that it counts most for
    documents: int  # with copies, and with those where it has run into another chunk
    mean: float  # of its value for that label, in each distinct text where it stands alone


def key_of(text: str) -> int:
    """Ignore case, spacing and long numbers, so that "Ticket 4711" is "Ticket 4712"."""
    return int.from_bytes(blake2b(_plain(text).encode(), digest_size=6).digest())


def _plain(text: str) -> str:
    return _NUMBER.sub("00", folded(encodable(text)))


class RecurringChunks:
    """An index of a run's chunks, in a temporary database since they may not fit in memory."""

    def __init__(self) -> None:
        self._copies: Counter[int] = Counter()
        self._labels: dict[str, int] = {}
        self._db = sqlite3.connect("")
        self._db.executescript(
            "CREATE TABLE chunks (key INTEGER, number INTEGER, text TEXT);"
            "CREATE TABLE effects (key INTEGER, label INTEGER, value REAL)"
        )

    def add(self, number: int, explanation: Explanation) -> None:
        """Copies of one text share a number. They do not make its chunks recur."""
        self._copies[number] += 1
        if self._copies[number] > 1:
            return
        keys = [key_of(chunk.text) for chunk in explanation.chunks]
        texts = [encodable(chunk.text) for chunk in explanation.chunks]
        self._db.executemany(
            "INSERT INTO chunks VALUES (?, ?, ?)", zip(keys, repeat(number), texts)
        )
        for outcome in explanation.outcomes:
            label = self._labels.setdefault(outcome.label, len(self._labels))
            sums = dict.fromkeys(keys, 0.0)
            for key, chunk in zip(keys, outcome.chunks, strict=True):
                sums[key] += chunk.value
            rows = zip(sums, repeat(label), sums.values())
            self._db.executemany("INSERT INTO effects VALUES (?, ?, ?)", rows)

    def strongest(self, count: int) -> tuple[list[Recurring], dict[int, set[int]]]:
        """Return those of most total effect, and by each text's number the keys that it has."""
        # In SQLite, max() and min() bring the rest of their own row along.
        query = """SELECT key, label, mean, max(mean * texts) AS total FROM (
                SELECT key, label, count(*) AS texts, avg(value) AS mean
                FROM effects GROUP BY key, label HAVING texts > 1)
            GROUP BY key HAVING abs(total) > 1e-9 ORDER BY abs(total) DESC, key LIMIT ?"""
        best = self._db.execute(query, [count]).fetchall()
        query = f"""SELECT key, text, min(rowid) FROM chunks
            WHERE key IN ({", ".join("?" * len(best))}) GROUP BY key"""
        texts = {key: text for key, text, _ in self._db.execute(query, [row[0] for row in best])}
        keys_of, documents, labels = self._holders(texts), Counter[int](), list(self._labels)
        for number, keys in keys_of.items():
            documents.update(dict.fromkeys(keys, self._copies[number]))
        found = [
            Recurring(key, texts[key], labels[at], documents[key], mean)
            for key, at, mean, _ in best
        ]
        return found, keys_of

    def _holders(self, texts: dict[int, str]) -> dict[int, set[int]]:
        """Return the keys in each text. A footer may end a chunk, if no full stop precedes it."""
        plain = {key: _plain(text) for key, text in texts.items()}
        endings = {f"_{it}": key for key, it in plain.items() if it.count("_") + 1 >= _FEWEST_WORDS}
        any_ending, found = tuple(endings), defaultdict(set)
        for key, number, text in self._db.execute("SELECT * FROM chunks") if texts else ():
            if key in texts:
                found[number].add(key)
            if endings and (own := _plain(text)).endswith(any_ending):
                found[number].update(it for ending, it in endings.items() if own.endswith(ending))
        return found

    def close(self) -> None:
        self._db.close()
