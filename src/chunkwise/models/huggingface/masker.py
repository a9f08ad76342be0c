"""The masker of a classifier that takes token ids: it tokenizes once, and hides chunks as ids.

ONNX models use this module too, so it must not import torch.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.models.counting import NOT_COUNTED, BatchCounter, StopsOnly
from chunkwise.models.huggingface.heads import Readout, Template
from chunkwise.models.huggingface.tokenization import Tokenizer, Tokens
from chunkwise.models.masker import MOST_INPUTS_AT_ONCE, Masked, Masker, whole_tokens
from chunkwise.models.outputs import Outputs
from chunkwise.text.document import Document, ModelInput
from chunkwise.text.spans import Span, owners


class TokenScorer(Protocol):
    """A torch network or an ONNX graph."""

    def logits(self, sequences: Sequence[Tokens], counter: BatchCounter) -> Floats: ...


_Scorer = TypeVar("_Scorer", bound=TokenScorer)


@dataclass(frozen=True)
class Stages(Generic[_Scorer]):
    """The stages of a classifier, in the order in which a text passes through them."""

    template: Template
    tokenizer: Tokenizer
    network: _Scorer
    readout: Readout
    may_round: bool = True  # drafts may compute in a lower precision than the network's
    matmul_mode: Callable[[], AbstractContextManager[object]] = nullcontext

    def fits(self, document: Document) -> bool:
        return all(map(self.tokenizer.fits, self.template.fill(document.input())))

    def predict(self, inputs: Sequence[ModelInput], counter: BatchCounter) -> Outputs:
        logits = []
        for item in inputs:
            sequences = list(map(self.tokenizer.plain, self.template.fill(item)))
            logits.append(self.network.logits(sequences, NOT_COUNTED))
            counter.count(1)
        return self.readout.outputs(np.array(logits))

    def score(self, inputs: list[list[Tokens]], counter: BatchCounter) -> Outputs:
        # An input is one call however many sequences it has, so only the last one counts it.
        *others, last = zip(*inputs, strict=True)
        with self.matmul_mode():
            logits = [self.network.logits(sequences, StopsOnly(counter)) for sequences in others]
            logits.append(self.network.logits(last, counter))
        return self.readout.outputs(np.stack(logits, axis=1))


class TokenMasker(Masker):
    """A masker that deletes a hidden chunk's tokens, or puts a filler token in their place."""

    knows_tokens = True

    def __init__(self, document: Document, stages: Stages[Any]) -> None:
        self._stages = stages
        sequences = stages.template.fill(document.input())
        self._encodings = [stages.tokenizer.encode(document, each) for each in sequences]
        widest = max(self._encodings, key=lambda each: each.seen[0].end - each.seen[0].start)
        seen = Document(document.text, widest.seen)
        super().__init__(document, seen, stages.predict, MOST_INPUTS_AT_ONCE)
        self._placed = [span for span in widest.spans if span.end > span.start]

    def tokens(self, spans: Sequence[Span]) -> list[Span]:
        return whole_tokens(self.seen.text, self._placed, spans)

    def players(self, spans: Sequence[Span]) -> list[Span]:
        inside = super().players(spans)
        holding = set(owners(self._placed, inside))
        return [span for index, span in enumerate(inside) if index in holding]

    def whole(self) -> Masked:
        return self.hide([], "delete", np.empty((1, 0), dtype=bool))

    def hide(self, spans: Sequence[Span], removal: str, masks: Masks) -> Masked:
        owned, hidden = self._owned(spans), partial(self._hidden, removal)
        # A token of no span has the owner -1, and so takes the appended True: it always stays.
        inputs = (
            [hidden(tokens, np.append(kept, True)[owner]) for tokens, owner in owned]
            for kept in masks
        )
        return Masked(inputs, _as_bytes, self._stages.score)

    def plain(self, counter: BatchCounter) -> Outputs:
        return self._stages.predict([self.document.input()], counter)

    def _hidden(self, removal: str, tokens: Tokens, stays: Masks) -> Tokens:
        tokenizer, ids, types = self._stages.tokenizer, tokens.ids, tokens.types
        if removal != "delete":
            return Tokens(np.where(stays, ids, tokenizer.fillers[removal]), types)
        return tokenizer.not_empty(Tokens(ids[stays], None if types is None else types[stays]))

    def _owned(self, spans: Sequence[Span]) -> list[tuple[Tokens, Indices]]:
        """Return each sequence, with the index of the span that each token is in, or -1."""
        return [(it.tokens, np.array(owners(it.spans, spans), np.intp)) for it in self._encodings]


def _as_bytes(sequences: list[Tokens]) -> bytes:
    return b"".join(tokens.as_bytes() for tokens in sequences)
