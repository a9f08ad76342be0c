"""How a model scores the coalitions of one document.

A masker says what the model is given when some chunks are hidden. Scoring reports each batch to a
counter, and may take a shortcut, or decline one with a reason.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Protocol

from chunkwise.arrays import Floats, Masks
from chunkwise.models.outputs import Outputs
from chunkwise.text.document import Document, ModelInput
from chunkwise.text.outline import words
from chunkwise.text.spans import Span, clipped, owners, trimmed

MOST_INPUTS_AT_ONCE = 256


class BatchCounter(Protocol):
    """What a model tells about each batch of inputs that it scores."""

    def before_batch(self) -> None:
        """Raise ``Stopped`` if the user has stopped the work, so that the batch is not started."""

    def count(self, calls: int) -> None:
        """Record that a batch of this many inputs has been scored."""


class StopsOnly:
    """A counter for passes that can be stopped like any other, but are not calls of their own."""

    def __init__(self, counter: BatchCounter) -> None:
        self.before_batch = counter.before_batch

    def count(self, calls: int) -> None:
        pass


class _NotCounted:
    def before_batch(self) -> None:
        pass

    def count(self, calls: int) -> None:
        pass


NOT_COUNTED: BatchCounter = _NotCounted()
Predict = Callable[[Sequence[ModelInput], BatchCounter], Outputs]
# From points between the baseline (0) and the text (1), to the outputs there and the slope of
# one score along each span.
Path = Callable[[Floats], tuple[Outputs, Floats]]


@dataclass(frozen=True)
class Masked:
    """Inputs for a model, made only as they are needed, and the way to score them."""

    inputs: Iterable[Any]
    as_bytes: Callable[[Any], bytes]  # equal for inputs that the model cannot tell apart
    score: Callable[[list[Any], BatchCounter], Outputs]
    at_once: int = MOST_INPUTS_AT_ONCE


@dataclass(frozen=True)
class Draft:
    """A faster, approximate way to score coalitions of some spans.

    The estimator learns how the model's scores follow from a draft's, and weighs the two by their
    costs. Those are in units of a real pass with nothing hidden. They are reckoned and never
    measured, so that a seed gives one result.
    """

    name: str
    usual_error: float  # the error that it adds to the values, relative to their size
    hide: Callable[[Masks], Masked]
    costs: Callable[[Masks], Floats]  # of each coalition


@dataclass(frozen=True)
class ShortcutUse:
    """Whether an explanation took one fast route, such as "word counts", and if not, why not."""

    name: str
    used: bool
    reason: str | None = None


class Declined(Exception):
    """A shortcut does not suit this model or input. The message is the reason, as a clause.

    The caller takes the ordinary route, and records the reason in a ``ShortcutUse``.
    """


class Masker:
    """The masker that suits every model: it hides a chunk by cutting it from the text."""

    # Whether ``hide`` reaches the model by another route than ``plain`` does, such as token ids.
    # The self-check then compares the two routes.
    knows_tokens = False
    has_tokenizer = False  # the user gave a function's tokenizer, so ``tokens`` are the model's

    def __init__(
        self, document: Document, seen: Document, predict: Predict, batch_size: int
    ) -> None:
        self.document = document
        self.seen = seen  # the part of the document that is inside the model's window
        self._predict, self._at_once = predict, min(batch_size, MOST_INPUTS_AT_ONCE)

    @property
    def keeps_line_ends(self) -> bool:
        """Whether a hidden line leaves its line end behind."""
        return self.knows_tokens

    def tokens(self, spans: Sequence[Span]) -> list[Span]:
        """Return the smallest pieces of some spans that can be hidden."""
        return [word for span in spans for word in words(self.seen.text, span)]

    def players(self, spans: Sequence[Span]) -> list[Span]:
        """Return the parts of some spans that reach the model."""
        text = self.seen.text
        return [piece for region in self.seen.regions for piece in clipped(text, spans, region)]

    def whole(self) -> Masked:
        """Hide nothing, by the same route as ``hide``."""
        return self.cut([[]])

    def hide(self, spans: Sequence[Span], removal: str, masks: Masks) -> Masked:
        """Hide, for each coalition, the spans that it does not keep."""
        return self.cut(list(compress(spans, ~kept)) for kept in masks)

    def costs(self, spans: Sequence[Span], removal: str, masks: Masks) -> Floats | None:
        """Reckon what ``hide`` costs for each coalition, where hiding nothing costs 1.

        None means that all cost the same, or that they are paid for by the call.
        """
        return None

    def cut(self, cuts: Iterable[Sequence[Span]]) -> Masked:
        """Cut each list of spans in turn from what the model read, whatever the removal rule."""
        texts = map(self.seen.input, cuts)
        return Masked(texts, lambda text: ascii(text).encode(), self._predict, self._at_once)

    def plain(self, counter: BatchCounter) -> Outputs:
        """Make an ordinary call with nothing hidden, to check the game against."""
        return self._predict([self.seen.input()], counter)

    def shortcuts(self) -> tuple[ShortcutUse, ...]:
        """Report the fast routes that the model itself took or declined for this document."""
        return ()


class Drafting(ABC):
    """A masker of a network that may have cheaper, approximate passes."""

    @abstractmethod
    def draft_passes(self, spans: Sequence[Span], removal: str) -> list[Draft]:
        """Return what may stand in for ``hide``, the quickest first, or raise ``Declined``."""


class Differentiable(ABC):
    """The masker of a model that ``has_gradients``."""

    @abstractmethod
    def path(
        self, spans: Sequence[Span], removal: str, scale: str, label: int, counter: BatchCounter
    ) -> Path:
        """Fade the spans in from the baseline token that ``removal`` names."""


def whole_tokens(text: str, placed: Iterable[Span], spans: Sequence[Span]) -> list[Span]:
    """Return those of a tokenizer's tokens that lie in some spans, with no character split."""
    merged: list[Span] = []
    for token in trimmed(text, placed):
        if merged and token.start < merged[-1].end:  # the bytes of one character
            merged[-1] = Span(merged[-1].start, max(merged[-1].end, token.end))
        else:
            merged.append(token)
    return [token for token, owner in zip(merged, owners(merged, spans), strict=True) if owner >= 0]
