"""The whole text in order, as the stretches that a view draws differently."""

from dataclasses import dataclass
from typing import Literal

from chunkwise.explanation.parts import Chunk
from chunkwise.explanation.record import Explanation
from chunkwise.text.printable import printable
from chunkwise.views.ranking import direction_of, largest_effect

Role = Literal["for", "against", "unclear", "fixed", "unread"]


@dataclass(frozen=True)
class Segment:
    text: str  # printable
    role: Role
    chunk: Chunk | None = None
    strength: float = 0.0  # as a share of the largest effect


def segments(explanation: Explanation) -> list[Segment]:
    text, largest = explanation.text, largest_effect(explanation)
    marked: list[tuple[int, int, Chunk | None]] = [(c.start, c.end, c) for c in explanation.chunks]
    marked += [(start, end, None) for start, end in explanation.unread]
    found = []
    position = 0
    for start, end, chunk in sorted(marked, key=lambda each: each[0]):
        if position < start:
            found.append(Segment(printable(text[position:start]), "fixed"))
        shown = printable(text[max(start, position) : end])
        if chunk is None:
            found.append(Segment(shown, "unread"))
        else:
            strength = abs(chunk.value) / largest if largest else 0.0
            found.append(Segment(shown, direction_of(chunk, largest), chunk, strength))
        position = max(position, end)
    if rest := text[position:].rstrip():
        found.append(Segment(printable(rest), "fixed"))
    return found
