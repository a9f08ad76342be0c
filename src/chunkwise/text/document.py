"""What a model is given: one text or a pair, as spans of the text that people are shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from chunkwise.errors import InputError, brief
from chunkwise.text.spans import Span, clipped, is_blank, without

ModelInput = str | tuple[str, str]

SIDES = ("first", "second")  # the fields of a pair
MOST_CHARACTERS = 1_000_000
_BETWEEN_PAIR = "\n\n"  # for display only: the model gets the two sides apart


def from_stored(text: str | list[str]) -> ModelInput:
    """Rebuild an input from JSON, which gives a pair back as a list."""
    return text if isinstance(text, str) else (text[0], text[1])


@dataclass(frozen=True)
class Document:
    """An input whose fields are texts: one named "text", or a pair named "first" and "second"."""

    kind: ClassVar[str] = "text"
    text: str  # all the fields, as people are shown them
    parts: tuple[Span, ...]  # where each field is in that

    @property
    def fields(self) -> dict[str, str]:
        names = ("text",) if len(self.parts) == 1 else SIDES
        return {name: part.of(self.text) for name, part in zip(names, self.parts, strict=True)}

    @classmethod
    def of(cls, given: object) -> "Document":
        if isinstance(given, Document):
            return given
        sides = given if isinstance(given, tuple) and len(given) == 2 else (given,)
        texts = [str(side) for side in sides if isinstance(side, str)]
        if len(texts) < len(sides):
            raise InputError(
                f"The text must be a string, or a tuple of two for a pair, not {brief(given)}. "
                "Explain several texts one at a time."
            )
        if (size := sum(map(len, texts))) > MOST_CHARACTERS:
            raise InputError(
                f"The text has {size:,} characters and the limit is {MOST_CHARACTERS:,}; "
                "explain it in parts."
            )
        if any(map(is_blank, texts)):
            what = "One side of the pair" if len(sides) == 2 else "The text"
            raise InputError(f"{what} is empty; give at least one word to explain.")
        return cls._joined(texts)

    @classmethod
    def _joined(cls, texts: list[str]) -> "Document":
        text = _BETWEEN_PAIR.join(texts)
        parts = (Span(0, len(texts[0])), Span(len(text) - len(texts[-1]), len(text)))
        return cls(text, parts[: len(texts)])

    def input(self, removed: Sequence[Span] = ()) -> ModelInput:
        """Return the model's input, with some spans (in order) cut out."""
        sides = [without(self.text, part, clipped(self.text, removed, part)) for part in self.parts]
        return sides[0] if len(sides) == 1 else (sides[0], sides[1])

    def without(self, removed: Sequence[Span]) -> "Document":
        """Return the document that a reader would have after cutting some spans (in order)."""
        left = self.input(removed)
        return Document._joined([left] if isinstance(left, str) else list(left))

    def with_part(self, side: int, part: Span) -> "Document":
        return Document(self.text, (*self.parts[:side], part, *self.parts[side + 1 :]))
