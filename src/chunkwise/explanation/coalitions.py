"""What an Explanation keeps of its games, so that later questions need no model."""

from base64 import b64decode, b64encode
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.explanation.target import Contrast

# The process that answers from a sample is cubic in its calls, and was tested up to these.
MOST_PLAYERS, MOST_CALLS = 100, 1600
MOST_NUMBERS = 1_000_000  # for one explanation
_VERSION = 1


@dataclass(frozen=True, eq=False)
class EvaluatedGame:
    """A sample of a game's scores; or, if all were known, the values and pairs that they give.

    The rows of ``scores`` are the coalitions ``seen``, the empty and the full one first. With none
    seen, they are those two, each player's value, and the index of every pair. Its columns are the
    labels, and then any contrast that was asked for.
    """

    chunks: tuple[int, ...]  # that the players are
    seen: Masks | None
    scores: Floats
    # The same rows as solved ``scores``, in the game of the labels' log-probabilities.
    levels: Floats | None = None
    # Variance that more calls would not lower: of each value, and if solved then of every pair.
    added_variance: Floats | None = None


@dataclass(frozen=True, eq=False)
class EvaluatedCoalitions:
    """What is kept of all of an input's games."""

    games: tuple[EvaluatedGame, ...]  # the score is their mean
    contrast: Contrast | None = None

    def to_dict(self) -> dict[str, Any]:
        games = [
            {
                "chunks": game.chunks,
                "seen": None if game.seen is None else _text(np.packbits(game.seen, axis=1)),
                "scores": _numbers(game.scores),
                "levels": _numbers(game.levels),
                "doubt": _numbers(game.added_variance),
            }
            for game in self.games
        ]
        contrast = self.contrast and [self.contrast.label, self.contrast.rival]
        return {"version": _VERSION, "contrast": contrast, "games": games}

    @classmethod
    def from_dict(
        cls, record: dict[str, Any] | None, chunks: int, labels: int
    ) -> "EvaluatedCoalitions | None":
        """A version that a later release wrote is ignored, like any field that it added."""
        if record is None or record["version"] != _VERSION:
            return None
        contrast = record["contrast"] and Contrast(*map(int, record["contrast"]))
        columns = labels + bool(contrast)
        return cls(tuple(_game(it, chunks, labels, columns) for it in record["games"]), contrast)


def _game(record: dict[str, Any], in_all: int, labels: int, columns: int) -> EvaluatedGame:
    chunks = tuple(map(int, record["chunks"]))
    if not all(0 <= chunk < in_all for chunk in chunks):
        raise ValueError("a kept game has chunks that the explanation lacks")
    players, seen = len(chunks), None
    solved = players * (players + 1) // 2  # values and pairs
    if record["seen"] is not None:
        packed = np.frombuffer(b64decode(record["seen"]), np.uint8).reshape(-1, (players + 7) // 8)
        seen = np.unpackbits(packed, axis=1, count=players).view(bool)
        if not 2 < len(seen) <= MOST_CALLS or players > MOST_PLAYERS:
            raise ValueError("a kept game is not of a size that chunkwise keeps")

    def table(text: str, rows: int, width: int) -> Floats:
        found = np.frombuffer(b64decode(text), "<f8").reshape(rows, width)
        if not np.isfinite(found).all():
            raise ValueError("a kept score is not finite")
        return found

    rows, variances = (2 + solved, solved) if seen is None else (len(seen), players)
    levels = table(record["levels"], rows, labels) if record["levels"] else None
    added = table(record["doubt"], variances, columns) if record["doubt"] else None
    return EvaluatedGame(chunks, seen, table(record["scores"], rows, columns), levels, added)


def _numbers(table: Floats | None) -> str | None:
    return None if table is None else _text(table.astype("<f8"))


def _text(array: np.ndarray[Any, Any]) -> str:
    return b64encode(array.tobytes()).decode()
