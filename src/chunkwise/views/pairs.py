"""Pairs that a reader should hear of, and what to call each."""

from typing import NamedTuple

from chunkwise.explanation.parts import Pair
from chunkwise.explanation.record import Explanation
from chunkwise.views.ranking import direction_of, largest_effect

_MOST_SHOWN = 3
_LEAST_SHARE = 0.1  # of the largest effect
# These are the largest of many estimates, so a 95% interval would let chance through.
_ERRORS_CLEARED = 3
_LITTLE = 0.25  # of the pair's index
# Answering from a sample fits a model to it, which past so many calls would hold a page up.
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


class NamedPair(NamedTuple):
    pair: Pair
    name: str


def can_answer(e: Explanation, most_calls: int) -> bool:
    if e.kept is None:
        return False
    return sum(len(game.seen) for game in e.kept.games if game.seen is not None) <= most_calls


def named_pairs(e: Explanation, most_calls: int = MOST_CALLS_REFITTED) -> list[NamedPair]:
    if not (can_answer(e, most_calls) and (largest := largest_effect(e))):
        return []
    return [
        NamedPair(pair, _name(e, pair, largest))
        for pair in e.pairs(_MOST_SHOWN)
        if abs(pair.value) > max(_ERRORS_CLEARED * pair.stderr, _LEAST_SHARE * largest)
    ]


def _name(e: Explanation, pair: Pair, largest: float) -> str:
    """A chunk adds its value less half the index without its partner, and plus half with it."""
    chunks = [e.chunks[at] for at in pair.chunks]
    if {direction_of(chunk, largest) for chunk in chunks} not in ({"for"}, {"against"}):
        return OTHER
    size = abs(pair.value)
    is_little = all(abs(abs(chunk.value) - size / 2) <= _LITTLE * size for chunk in chunks)
    if pair.value * chunks[0].value > 0:
        return BOTH if is_little else STRONGER
    return EITHER if is_little else OVERLAP
