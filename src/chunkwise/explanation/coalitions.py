"""What an Explanation keeps of its games, and the contrasts and pairs that follow from it.

These questions are answered from the kept scores alone, with no model.
"""

from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import isqrt, sqrt
from typing import TYPE_CHECKING, Any

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution.game import relative_error
from chunkwise.attribution.pairs import every_pair, largest
from chunkwise.errors import InputError
from chunkwise.explanation.parts import Outcome, Pair
from chunkwise.explanation.target import LINEAR_SCALES, Contrast, levels_of

if TYPE_CHECKING:
    from chunkwise.attribution.gp.refit import Refit

# The Gaussian process that answers from a sample is cubic in its calls. It was tested up to these.
MOST_PLAYERS, MOST_CALLS = 100, 1600
MOST_NUMBERS = 1_000_000  # for one explanation
_VERSION = 1
_ROUNDING = 1e-6  # of the scores' range; an interaction under it is the model's own rounding
_FEWEST_SEARCHED = 16  # players of an estimated game, among whom pairs are sought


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


@dataclass(frozen=True)
class _Column:
    """One score of one kept game, with the rows that ``EvaluatedGame`` describes."""

    game: EvaluatedGame
    scores: Floats
    added_variance: Floats

    def refit(self) -> "Refit":
        # SciPy is slow to import, and a solved game does without it.
        from chunkwise.attribution.gp.refit import Refit

        assert self.game.seen is not None
        return Refit(self.game.seen, self.scores)


@dataclass(frozen=True)
class KeptQuestion:
    """A question about one label's score, or about its contrast with a rival's."""

    kept: EvaluatedCoalitions
    scale: str
    labels: int
    is_of_row: bool
    label: int
    rival: int | None

    def outcome(self, plain: Outcome, rival: str) -> Outcome:
        """Restate the label's own outcome as the contrast."""
        values, variance = np.zeros((2, len(plain.chunks)))
        ends, games = np.zeros(2), len(self.kept.games)
        for column in self._columns():
            chunks = list(column.game.chunks)
            if column.game.seen is None:
                more, unknown = column.scores[2 : 2 + len(chunks)], np.zeros(len(chunks))
            else:
                more, unknown = column.refit().values()
            values[chunks] += more / games
            variance[chunks] += (unknown + column.added_variance[: len(chunks)]) / games**2
            ends += column.scores[:2] / games
        rows = zip(plain.chunks, (values + 0.0).tolist(), np.sqrt(variance).tolist(), strict=True)
        return replace(
            plain,
            rival=rival,
            base=float(ends[0]),
            score=float(ends[1]),
            error=relative_error(values, variance),
            chunks=tuple(replace(it, value=v, stderr=s, children=()) for it, v, s in rows),
            explainability=None,
        )

    def pairs(self, count: int) -> list[Pair]:
        """Chunks that share no window do not interact."""
        found: defaultdict[tuple[int, int], Floats] = defaultdict(lambda: np.zeros(2))
        games, floor = len(self.kept.games), 0.0
        for column in self._columns():
            floor = max(floor, _ROUNDING * float(np.ptp(column.scores)) / games)
            for (first, second), value, variance in _strongest(column, count):
                chunks = column.game.chunks[first], column.game.chunks[second]
                found[chunks] += value / games, variance / games**2
        every = [Pair(it, float(value), sqrt(variance)) for it, (value, variance) in found.items()]
        counted = [pair for pair in every if abs(pair.value) > floor]
        # Rounding the sizes keeps equal effects in the text's order on every machine.
        return sorted(counted, key=lambda it: (-round(abs(it.value) / floor), it.chunks))[:count]

    def _columns(self) -> Iterator[_Column]:
        for game in self.kept.games:
            added_variance = game.added_variance
            if added_variance is None:
                rows = len(game.scores) - 2 if game.seen is None else len(game.chunks)
                added_variance = np.zeros((rows, game.scores.shape[1]))
            contrast = None if self.rival is None else Contrast(self.label, self.rival)
            if contrast is None or (self.labels, self.scale) == (2, "log-odds"):
                yield _Column(game, game.scores[:, self.label], added_variance[:, self.label])
            elif contrast == self.kept.contrast:
                yield _Column(game, game.scores[:, -1], added_variance[:, -1])
            else:
                # A log-probability moves no more than its log-odds, so this is an upper bound.
                both = np.sqrt(added_variance[:, [contrast.label, contrast.rival]]).sum(axis=1) ** 2
                yield _Column(game, contrast.between(self._levels(game)), both)

    def _levels(self, game: EvaluatedGame) -> Floats:
        if self.scale in LINEAR_SCALES:
            return game.scores
        if self.is_of_row:
            raise InputError(
                f"A row's scores are means of the {self.scale} over its background, from which no "
                "log-ratio follows; explain it again with `versus=`."
            )
        if self.scale == "probability" and game.added_variance is not None:
            raise InputError(
                "These probabilities are not exact, and their errors do not carry over to a "
                "log-ratio; explain it again with `versus=`."
            )
        return levels_of(game.scores, self.scale) if game.levels is None else game.levels


def _strongest(column: _Column, count: int) -> Iterator[tuple[list[int], float, float]]:
    """Yield one game's strongest pairs of players, with each one's index and its variance."""
    players = len(column.game.chunks)
    if column.game.seen is None:
        top = largest(column.scores[2 + players :], count)
        pairs, values = every_pair(players)[top], column.scores[2 + players + top]
        variances = column.added_variance[players + top]
    else:
        refit = column.refit()
        searched = refit.interacting(max(_FEWEST_SEARCHED, isqrt(2 * count) + 2))
        pairs, values, variances = refit.strongest(searched[every_pair(len(searched))], count)
        variances += 2 * column.added_variance[pairs].sum(axis=1)
    return zip(pairs.tolist(), values.tolist(), variances.tolist(), strict=True)
