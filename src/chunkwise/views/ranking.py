"""Chunks in order of strength, and the pairs of them that are worth a mention.

Neither claims more than the intervals support.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chunkwise.explanation.answer import Statement
from chunkwise.explanation.parts import Z_95, Chunk, Pair
from chunkwise.explanation.record import Explanation
from chunkwise.views.blocks import Direction, side_of

# Effects closer than this share of the largest are a tie, even when they are exact.
_INDISTINGUISHABLE = 0.01

_MOST_UNCLEAR = 3  # estimates that are shown for a statement with no clear source
_MOST_PAIRS = 3
_LEAST_SHARE, _LEAST_PAIR = 0.1, 0.5  # of the largest effect
# The pairs are the largest of many estimates, so a 95% interval would let chance through.
_ERRORS_CLEARED = 3
_LITTLE = 0.25  # of the pair's index
# Pairs and contrasts fit a model to the sampled coalitions, which past so many would delay a page.
MOST_CALLS_REFITTED = 500

BOTH, EITHER, OTHER = "Both needed", "Either suffices", "One depends on the other"
MEANINGS = {
    BOTH: "each does little without the other",
    EITHER: "each adds little once the other is there",
    OTHER: "it counts only with the other or only without it, or it changes sides",
}


class Ranked(NamedTuple):
    """A chunk with its place in the order."""

    chunk: Chunk
    direction: Direction
    best: int  # the places it could hold; they differ in a tie
    worst: int

    @property
    def tied(self) -> bool:
        return self.direction != "unclear" and self.best != self.worst

    @property
    def place(self) -> str:
        if self.direction == "unclear":
            return "–"
        return f"{self.best}–{self.worst}" if self.tied else str(self.best)


def largest_effect(explanation: Explanation) -> float:
    """Return the largest size of a value, which is 0 if no chunk has any effect."""
    return max((abs(chunk.value) for chunk in explanation.top(1)), default=0.0)


def direction_of(chunk: Chunk, largest: float) -> Direction:
    """Return "unclear" if the interval includes zero, or the effect is too small to see."""
    if not largest or abs(chunk.value) <= max(Z_95 * chunk.stderr, largest / 1000):
        return "unclear"
    return side_of(chunk.value)


def rank(chunks: Sequence[Chunk], largest: float) -> list[Ranked]:
    """Put the strongest first, and those of unclear effect last."""
    ordered = sorted(chunks, key=lambda chunk: -abs(chunk.value))
    clear = [chunk for chunk in ordered if direction_of(chunk, largest) != "unclear"]
    sizes = np.array([abs(chunk.value) for chunk in clear])
    margins = np.maximum([Z_95 * chunk.stderr for chunk in clear], largest * _INDISTINGUISHABLE / 2)
    lows, highs = sizes - margins, sizes + margins
    stronger = len(clear) - np.searchsorted(np.sort(lows), highs, side="right")
    weaker = np.searchsorted(np.sort(highs), lows, side="left")
    ranked = [
        Ranked(chunk, direction_of(chunk, largest), int(above) + 1, len(clear) - int(below))
        for chunk, above, below in zip(clear, stronger, weaker, strict=True)
    ]
    unclear = [chunk for chunk in ordered if direction_of(chunk, largest) == "unclear"]
    return ranked + [Ranked(chunk, "unclear", 0, 0) for chunk in unclear]


def strongest(e: Explanation, side: Direction) -> list[Chunk]:
    """Return every chunk that could be the strongest on a side; none if none is clearly on it.

    A chunk of unclear effect is among them if its interval reaches far enough.
    """
    return _could_be_strongest(e.chunks, side, largest_effect(e))


def strongest_sources(statement: Statement) -> list[Chunk]:
    """Return every chunk that could be a statement's strongest source."""
    return _could_be_strongest(statement.chunks, "for", float(abs(statement.values).max()))


def _could_be_strongest(chunks: Sequence[Chunk], side: Direction, largest: float) -> list[Chunk]:
    sign = 1 if side == "for" else -1

    def margin(chunk: Chunk) -> float:
        return max(Z_95 * chunk.stderr, largest * _INDISTINGUISHABLE / 2)

    clear = [chunk for chunk in chunks if direction_of(chunk, largest) == side]
    if not clear:
        return []
    bar = max(sign * chunk.value - margin(chunk) for chunk in clear)
    # An effect that is known to be nil is no rival, however small the strongest is.
    rivals = (it for it in chunks if sign * it.value + Z_95 * it.stderr > largest / 1000)
    return [chunk for chunk in rivals if sign * chunk.value + margin(chunk) >= bar]


def effects_on(statement: Statement) -> list[Chunk]:
    """Return a statement's sources, and then the chunks that clearly count against it.

    If no source can be told, they are the largest estimates. What the context does not move has
    none, since its small values would pass for sources.
    """
    if statement.origin in ("model", "repeated", "not made"):
        return []
    sources, largest = statement.sources, float(abs(statement.values).max())
    if not sources and statement.origin != "opposed":
        return statement.top(_MOST_UNCLEAR)
    against = (
        chunk
        for chunk in statement.top(len(statement.chunks))
        if direction_of(chunk, largest) == "against" and -chunk.value >= _LEAST_SHARE * largest
    )
    return [*(statement.chunks[at] for at in sources), *against]


class NamedPair(NamedTuple):
    """A pair, with the key of ``MEANINGS`` that describes it."""

    pair: Pair
    name: str


def can_answer(e: Explanation, most_calls: int) -> bool:
    """Say whether pairs and contrasts can be worked out from at most so many sampled calls."""
    if e.kept is None:
        return False
    return sum(len(game.seen) for game in e.kept.games if game.seen is not None) <= most_calls


def named_pairs(e: Explanation, most_calls: int = MOST_CALLS_REFITTED) -> list[NamedPair]:
    """Return the pairs that change the story, since a bar of theirs would mislead by itself."""
    if not (can_answer(e, most_calls) and (largest := largest_effect(e))):
        return []
    return [
        NamedPair(pair, kind)
        for pair in e.pairs(_MOST_PAIRS)
        if abs(pair.value) > max(_ERRORS_CLEARED * pair.stderr, _LEAST_PAIR * largest)
        and (kind := _kind_of(e, pair, largest))
    ]


def _kind_of(e: Explanation, pair: Pair, largest: float) -> str | None:
    """Say how two chunks interact, or None if each counts its own way with or without the other.

    Without its partner a chunk adds its value less half the pair's index; with it, plus half.
    """
    chunks, size = [e.chunks[at] for at in pair.chunks], abs(pair.value)
    least = [abs(chunk.value) - size / 2 for chunk in chunks]  # negative if it changes sides
    are_allies = {direction_of(chunk, largest) for chunk in chunks} in ({"for"}, {"against"})
    if are_allies and max(map(abs, least)) <= _LITTLE * size:
        return BOTH if pair.value * chunks[0].value > 0 else EITHER
    # A weak chunk beside a strong one that says the same only overlaps with it.
    is_overlap = are_allies and pair.value * chunks[0].value < 0 and min(least) >= -_LITTLE * size
    return OTHER if min(least) <= _LITTLE * size and not is_overlap else None
