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
_LEAST_SHARE = 0.1  # of the largest effect
# The pairs are the largest of many estimates, so a 95% interval would let chance through.
_ERRORS_CLEARED = 3
_LITTLE = 0.25  # of the pair's index
# Pairs and contrasts fit a model to the sampled coalitions, which past so many would delay a page.
MOST_CALLS_REFITTED = 500

BOTH, STRONGER = "Both needed", "Stronger together"
EITHER, OVERLAP, OTHER = "Either suffices", "They overlap", "They interact"
MEANINGS = {
    BOTH: "each does little without the other",
    STRONGER: "each does more beside the other",
    EITHER: "each adds little once the other is there",
    OVERLAP: "each adds less once the other is there",
    OTHER: "what each does depends on the other",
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
    if not (can_answer(e, most_calls) and (largest := largest_effect(e))):
        return []
    return [
        NamedPair(pair, _kind_of(e, pair, largest))
        for pair in e.pairs(_MOST_PAIRS)
        if abs(pair.value) > max(_ERRORS_CLEARED * pair.stderr, _LEAST_SHARE * largest)
    ]


def _kind_of(e: Explanation, pair: Pair, largest: float) -> str:
    """Say how two chunks interact.

    Without its partner a chunk adds its value less half the pair's index; with it, plus half.
    """
    chunks = [e.chunks[at] for at in pair.chunks]
    if {direction_of(chunk, largest) for chunk in chunks} not in ({"for"}, {"against"}):
        return OTHER
    size = abs(pair.value)
    is_little = all(abs(abs(chunk.value) - size / 2) <= _LITTLE * size for chunk in chunks)
    if pair.value * chunks[0].value > 0:
        return BOTH if is_little else STRONGER
    return EITHER if is_little else OVERLAP
