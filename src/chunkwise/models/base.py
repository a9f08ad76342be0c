"""What every kind of text model offers, and the way of reading a text that suits them all."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from hashlib import blake2b
from itertools import compress
from typing import TypeVar

import numpy as np

from chunkwise.attribution.game import Floats, Masks
from chunkwise.errors import InputError, ModelError, brief, check_choice
from chunkwise.models.outputs import Outputs
from chunkwise.text.document import Document, ModelInput
from chunkwise.text.spans import Span, clipped
from chunkwise.text.splitting import words

REMOVALS = ("unk", "mask", "delete")

Tally = Callable[[int], None]  # told the size of each batch that the model has scored
TextGame = Callable[[Masks], Outputs]
# Points between baseline (0) and text (1) -> outputs, and one score's slope along each span.
Path = Callable[[Floats], tuple[Outputs, Floats]]
Variant = TypeVar("Variant")

_VARIANTS_AT_ONCE = 256


@dataclass(frozen=True)
class ModelInfo:
    name: str
    revision: str | None = None
    # What else decides the model's answers, as (name, value): its window, a hypothesis.
    details: tuple[tuple[str, str], ...] = ()


class TextModel(ABC):
    """A text classifier, ready to be explained. Made by ``cw.load_model``."""

    info: ModelInfo
    removals: tuple[str, ...] = ("delete",)  # the default first
    has_gradients = False
    is_cheap = False  # so cheap that more texts in fewer batches save time
    precision = 1e-3  # how far two honest calls on the same text may differ, in log-odds

    def __repr__(self) -> str:
        return f"<chunkwise model {self.info.name!r}>"

    @abstractmethod
    def predict(self, inputs: Sequence[ModelInput], tally: Tally) -> Outputs:
        """Call the model as its owner would."""

    @abstractmethod
    def read(self, document: Document, tally: Tally) -> "Reading": ...

    @abstractmethod
    def fits(self, document: Document) -> bool:
        """Whether a document will do as one window of a long text."""

    def borrowed(self) -> AbstractContextManager[object]:
        """Ready to be called inside the block, and as it was before once the block ends."""
        return nullcontext()

    def resolve_removal(self, removal: str | None) -> str:
        if removal is None:
            return self.removals[0]
        check_choice("removal", removal, REMOVALS)
        if removal not in self.removals:
            raise InputError(
                f"This model has no {removal} token to put in a removed chunk's place; use "
                f"removal {' or '.join(self.removals)}."
            )
        return removal


class Reading:
    """One document before one model. This one removes chunks by cutting the text itself."""

    has_own_route = False  # whether the game reaches the model otherwise than a plain call does

    def __init__(self, model: TextModel, document: Document, seen: Document, tally: Tally) -> None:
        self.model = model
        self.document = document
        self.seen = seen  # the part of the document that is inside the model's window
        self.hit_floor = False
        self._tally = tally
        self._first: Outputs | None = None
        self._known: dict[bytes, Floats] = {}

    def whole(self) -> Outputs:
        """The outputs with nothing removed, by the same route as the game's."""
        return self.without([])

    def plain(self) -> Outputs:
        """A fresh, ordinary call with nothing removed, to check the game against."""
        return self.model.predict([self.seen.input()], self._tally)

    def without(self, *removed: Sequence[Span]) -> Outputs:
        """The outputs for what the model read, with each list of spans cut out in turn."""
        return self._score_texts(removed)

    def tokens(self, spans: Sequence[Span]) -> list[Span]:
        """The smallest pieces of some spans that can be removed."""
        return [word for span in spans for word in words(self.seen.text, span)]

    def players(self, spans: Sequence[Span]) -> list[Span]:
        """The parts of some spans that reach the model."""
        return [piece for part in self.seen.parts for piece in clipped(self.seen.text, spans, part)]

    def game(self, spans: Sequence[Span], removal: str) -> TextGame:
        return lambda masks: self._score_texts(list(compress(spans, ~kept)) for kept in masks)

    def path(self, spans: Sequence[Span], removal: str, scale: str, label: int) -> Path:
        """Offered where ``model.has_gradients``."""
        raise NotImplementedError

    def _score_texts(self, removed: Iterable[Sequence[Span]]) -> Outputs:
        return self._score(
            (self.seen.input(spans) for spans in removed),
            lambda text: ascii(text).encode(),
            lambda texts: self.model.predict(texts, self._tally),
        )

    def _score(
        self,
        variants: Iterable[Variant],
        as_bytes: Callable[[Variant], bytes],
        call: Callable[[list[Variant]], Outputs],
    ) -> Outputs:
        """Score variants of the document, each distinct one once, holding few at a time."""
        keys = []
        waiting: dict[bytes, Variant] = {}
        for variant in variants:
            keys.append(key := blake2b(as_bytes(variant), digest_size=16).digest())
            if key not in self._known:
                waiting[key] = variant
            if len(waiting) == _VARIANTS_AT_ONCE:
                self._remember(waiting, call(list(waiting.values())))
                waiting = {}
        if waiting:
            self._remember(waiting, call(list(waiting.values())))
        assert self._first is not None
        return replace(self._first, values=np.array([self._known[key] for key in keys]))

    def _remember(self, keys: Iterable[bytes], outputs: Outputs) -> None:
        self._first = self._first or outputs
        check_same_labels(self._first, outputs)
        self.hit_floor |= outputs.hits_floor
        self._known.update(zip(keys, outputs.values, strict=True))


def check_same_labels(first: Outputs, other: Outputs) -> None:
    if first.labels != other.labels:
        raise ModelError(
            f"The model answered with the labels {brief(first.labels)} and then with "
            f"{brief(other.labels)}; it must score every label every time."
        )
