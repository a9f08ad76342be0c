"""The chunks that recur across a corpus and push predictions most: boilerplate and shortcuts."""

import re
import sqlite3
from collections import Counter, defaultdict
from dataclasses import dataclass
from hashlib import blake2b
from itertools import repeat

from chunkwise.errors import folded
from chunkwise.explanation.record import Explanation
from chunkwise.runs.themes.places import InField, Where, places_of
from chunkwise.text.spans import encodable

_NUMBER = re.compile(r"\d{2,}")
_FEWEST_WORDS = 3  # to be sought at the end of other chunks; "Great." ends too many


@dataclass(frozen=True)
class Recurring(InField):
    """A chunk that stands in several documents."""

    key: int
    text: str  # as it first stood
    label: str  # the one that it counts most for
    documents: int  # with copies, and with those where it has run into another chunk
    mean: float  # of its value for that label, in each distinct text where it stands alone


def key_of(text: str, where: str | None = None) -> int:
    """Ignore case, spacing and long numbers, so that "Ticket 4711" is "Ticket 4712"."""
    written = _plain(text) if where is None else f"{_plain(text)} {where!a}"
    return int.from_bytes(blake2b(written.encode(), digest_size=6).digest())


def _plain(text: str) -> str:
    return _NUMBER.sub("00", folded(encodable(text)))


class RecurringChunks:
    """An index of a run's chunks, in a temporary database since they may not fit in memory."""

    def __init__(self) -> None:
        self._copies: Counter[int] = Counter()
        self._labels: dict[str, int] = {}
        self._places: dict[Where, int] = {}
        self._db = sqlite3.connect("")
        self._db.executescript(
            "CREATE TABLE chunks (key INTEGER, number INTEGER, text TEXT, place INTEGER);"
            "CREATE TABLE effects (key INTEGER, label INTEGER, value REAL)"
        )

    def add(self, number: int, explanation: Explanation) -> None:
        """Copies of one text share a number. They do not make its chunks recur."""
        self._copies[number] += 1
        if self._copies[number] > 1:
            return
        texts, places = (
            [encodable(chunk.text) for chunk in explanation.chunks],
            places_of(explanation),
        )
        keys = [key_of(text, place.name) for text, place in zip(texts, places, strict=True)]
        numbered = [self._places.setdefault(place, len(self._places)) for place in places]
        self._db.executemany(
            "INSERT INTO chunks VALUES (?, ?, ?, ?)", zip(keys, repeat(number), texts, numbered)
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
        query = f"""SELECT key, text, place, min(rowid) FROM chunks
            WHERE key IN ({", ".join("?" * len(best))}) GROUP BY key"""
        firsts = self._db.execute(query, [row[0] for row in best]).fetchall()
        texts = {key: text for key, text, _, _ in firsts}
        place_of = {key: place for key, _, place, _ in firsts}
        keys_of, documents = self._holders(texts, place_of), Counter[int]()
        labels, places = list(self._labels), list(self._places)
        for number, keys in keys_of.items():
            documents.update(dict.fromkeys(keys, self._copies[number]))
        found = [
            Recurring(
                key, texts[key], labels[at], documents[key], mean, **places[place_of[key]]._asdict()
            )
            for key, at, mean, _ in best
        ]
        return found, keys_of

    def _holders(self, texts: dict[int, str], place_of: dict[int, int]) -> dict[int, set[int]]:
        """Return the keys in each text. A footer may end a chunk, if no full stop precedes it."""
        plain = {key: _plain(text) for key, text in texts.items()}
        endings = {key: f"_{it}" for key, it in plain.items() if it.count("_") + 1 >= _FEWEST_WORDS}
        any_ending, found = tuple(endings.values()), defaultdict(set)
        for key, number, text, place in self._db.execute("SELECT * FROM chunks") if texts else ():
            if key in texts:
                found[number].add(key)
            if endings and (own := _plain(text)).endswith(any_ending):
                ended = (it for it, ending in endings.items() if own.endswith(ending))
                found[number].update(it for it in ended if place_of[it] == place)
        return found

    def close(self) -> None:
        self._db.close()
