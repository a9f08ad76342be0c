"""Chunks in order of strength, claiming no more order than the intervals support."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from chunkwise.explanation.parts import Z_95, Chunk
from chunkwise.explanation.record import Explanation

Direction = Literal["for", "against", "unclear"]

# Effects closer than this share of the largest are a tie, even when they are exact.
_INDISTINGUISHABLE = 0.01


@dataclass(frozen=True)
class Ranked:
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
    """It is 0 if no chunk has any effect."""
    return max((abs(chunk.value) for chunk in explanation.top(1)), default=0.0)


def direction_of(chunk: Chunk, largest: float) -> Direction:
    """It is unclear where the interval includes zero, or the effect is too small to see."""
    if not largest or abs(chunk.value) <= max(Z_95 * chunk.stderr, largest / 1000):
        return "unclear"
    return "for" if chunk.value > 0 else "against"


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
