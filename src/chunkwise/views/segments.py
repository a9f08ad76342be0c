"""The whole text in order, as the stretches that a view draws differently."""

from dataclasses import dataclass
from typing import Literal

import regex

from chunkwise.explanation.parts import Chunk
from chunkwise.explanation.record import Explanation
from chunkwise.text.printable import printable
from chunkwise.views.naming import Names
from chunkwise.views.ranking import direction_of, largest_effect

Role = Literal["for", "against", "unclear", "fixed", "unread"]
# These are chunks with their tags, and stand on lines of their own.
_ELEMENT = regex.compile(r"(?i:<(?:pre|blockquote)\b)")
_ELEMENT_END = regex.compile(r"(?i:</(?:pre|blockquote)>)", regex.REVERSE)
_BLANK_LINES = regex.compile(r"\n\s*\n")


@dataclass(frozen=True)
class Segment:
    text: str  # printable
    role: Role
    chunk: Chunk | None = None
    strength: float = 0.0  # as a share of the largest effect

    @property
    def look(self) -> str | None:
        """Return the kind of its chunk, if that is set in another type."""
        kind = self.chunk.kind if self.chunk else None
        return kind if kind in ("heading", "code", "quoted") else None


def segments(explanation: Explanation) -> list[Segment]:
    text, largest = explanation.text, largest_effect(explanation)
    marked: list[tuple[int, int, Chunk | None]] = [(c.start, c.end, c) for c in explanation.chunks]
    marked += [(start, end, None) for start, end in explanation.unread]
    found: list[Segment] = []
    position, names = 0, Names(explanation)

    def between(start: int, end: int) -> str:
        shown = names.shown(own := text[start:end])
        return printable(own if shown == own else _BLANK_LINES.sub("\n\n", shown))

    for start, end, chunk in sorted(marked, key=lambda each: each[0]):
        gap, kind = between(position, start), chunk.kind if chunk else None
        if (
            found
            and not gap
            and (_ELEMENT.match(text, start) or _ELEMENT_END.match(text, 0, start))
        ):
            gap = "\n"
        if gap and (found or not gap.isspace()):
            found.append(Segment(gap, "fixed"))
        shown = printable(names.shown(text[max(start, position) : end], kind))
        if chunk is None:
            found.append(Segment(shown, "unread"))
        else:
            strength = abs(chunk.value) / largest if largest else 0.0
            found.append(Segment(shown, direction_of(chunk, largest), chunk, strength))
        position = max(position, end)
    if rest := between(position, len(text)).rstrip():
        found.append(Segment(rest, "fixed"))
    return found
