"""What a model is given, as spans of the one text that people are shown."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any, ClassVar

from chunkwise.errors import InputError, brief
from chunkwise.text.form import Fields, Form, Messages, Place, form_of
from chunkwise.text.spans import Span, clipped, is_blank, without

ModelInput = str | tuple[str, str] | Fields | Messages

SIDES = ("first", "second")  # the fields of a pair
MOST_CHARACTERS = 1_000_000
_BETWEEN_PARTS = "\n\n"  # for display only: the model gets the parts apart


def from_stored(given: Any) -> ModelInput:
    """Rebuild an input from JSON, which gives a pair back as a list."""
    is_pair = isinstance(given, list) and all(isinstance(each, str) for each in given)
    rebuilt: ModelInput = tuple(given) if is_pair else given
    return rebuilt


@dataclass(frozen=True)
class Document:
    """A text, a pair named "first" and "second", or the texts of some fields or of a chat."""

    kind: ClassVar[str] = "text"
    text: str  # all the texts, as people are shown them
    parts: tuple[Span, ...]  # where each is in that
    form: Form | None = None  # of fields or a chat

    @classmethod
    def of(cls, given: object) -> "Document":
        if isinstance(given, Document):
            return given
        form, texts = form_of(given) or (None, _sides_of(given))
        if (size := sum(map(len, texts))) > MOST_CHARACTERS:
            raise InputError(
                f"The text has {size:,} characters and the limit is {MOST_CHARACTERS:,}; "
                "explain it in parts."
            )
        if form is None and any(map(is_blank, texts)):
            what = "One side of the pair" if len(texts) == 2 else "The text"
            raise InputError(f"{what} is empty; give at least one word to explain.")
        if form and all(map(is_blank, texts)):
            hint = " For a row of a table, use cw.explain_row." if form.constants else ""
            raise InputError(f"The input has no text; give at least one word to explain.{hint}")
        return cls._joined(texts, form)

    @classmethod
    def _joined(cls, texts: Sequence[str], form: Form | None) -> "Document":
        parts, start = [], 0
        for text in texts:
            parts.append(Span(start, start + len(text)))
            start += len(text) + len(_BETWEEN_PARTS)
        return cls(_BETWEEN_PARTS.join(texts), tuple(parts), form)

    @cached_property
    def places(self) -> tuple[Place, ...]:
        """Say what each part is."""
        if self.form:
            return self.form.places
        return tuple(map(Place, ("text",) if len(self.parts) == 1 else SIDES))

    @cached_property
    def regions(self) -> list[Span]:
        """The spans that no chunk crosses: each list of texts as a whole, and every other part."""
        keys = [at if it.role or it.item is None else it.field for at, it in enumerate(self.places)]
        runs = groupby(zip(keys, self.parts, strict=True), key=lambda pair: pair[0])
        every = ([part for _, part in run] for _, run in runs)
        return [Span(parts[0].start, parts[-1].end) for parts in every]

    @property
    def fields(self) -> dict[str, str]:
        found: dict[str, list[str]] = {}
        for place, part in zip(self.places, self.parts, strict=True):
            found.setdefault(place.field, []).append(part.of(self.text))
        return {name: _BETWEEN_PARTS.join(texts) for name, texts in found.items()}

    def input(self, removed: Sequence[Span] = ()) -> ModelInput:
        """Return the model's input, with some spans (in order) cut out."""
        texts: list[str | None] = []
        for part in self.parts:
            cuts = clipped(self.text, removed, part)
            text = without(self.text, part, cuts)
            texts.append(None if cuts and not text else text)
        if self.form:
            return self.form.filled(texts)
        return (texts[0] or "", texts[1] or "") if len(texts) > 1 else texts[0] or ""

    def without(self, removed: Sequence[Span]) -> "Document":
        """Return the document that a reader would have after cutting some spans (in order)."""
        left = self.input(removed)
        form, texts = form_of(left) or (None, _sides_of(left))
        return Document._joined(texts, form)

    def with_parts(self, parts: Sequence[Span]) -> "Document":
        """Return the same input with each text narrowed, as to what a model reads of it."""
        return replace(self, parts=tuple(parts))

    def with_part(self, side: int, part: Span) -> "Document":
        return self.with_parts([*self.parts[:side], part, *self.parts[side + 1 :]])


def _sides_of(given: object) -> list[str]:
    sides = given if isinstance(given, tuple) and len(given) == 2 else (given,)
    if not all(isinstance(side, str) for side in sides):
        raise InputError(
            "The text must be a string, a tuple of two for a pair, a dict of fields or a list of "
            f"messages, not {brief(given)}. Explain several texts one at a time."
        )
    return list(map(str, sides))
