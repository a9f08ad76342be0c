"""This masker tokenizes a document once, and hides chunks as token ids."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from chunkwise.arrays import Indices, Masks
from chunkwise.errors import InputError
from chunkwise.models.huggingface.readout import Readout
from chunkwise.models.huggingface.template import Template
from chunkwise.models.huggingface.token_drafts import token_drafts
from chunkwise.models.huggingface.tokenization import Tokenizer, Tokens
from chunkwise.models.masker import MOST_INPUTS_AT_ONCE, Draft, Masked, Masker, Path, whole_tokens
from chunkwise.models.outputs import CountCalls, Outputs
from chunkwise.text.document import Document, ModelInput
from chunkwise.text.spans import Span, owners

if TYPE_CHECKING:  # ONNX models use this module, and need no torch
    from chunkwise.models.huggingface.drafter import Drafter
    from chunkwise.models.huggingface.network import Network


@dataclass(frozen=True)
class Stages:
    """A text passes through these, in this order."""

    template: Template
    tokenizer: Tokenizer
    network: "Network"
    readout: Readout
    may_round: bool = True  # its drafts, to a lower precision than the network's
    products: Callable[[], AbstractContextManager[object]] = nullcontext  # that scores are made in

    def predict(self, inputs: Sequence[ModelInput], tally: CountCalls) -> Outputs:
        logits = []
        for item in inputs:
            sequences = list(map(self.tokenizer.plain, self.template.fill(item)))
            logits.append(self.network.logits(sequences, lambda _: None))
            tally(1)
        return self.readout.outputs(np.array(logits))

    def score(self, inputs: list[list[Tokens]], tally: CountCalls) -> Outputs:
        # An input is one call however many sequences it has, so only the last one counts it.
        *others, last = zip(*inputs, strict=True)
        with self.products():
            logits = [self.network.logits(sequences, lambda _: tally(0)) for sequences in others]
            logits.append(self.network.logits(last, tally))
        return self.readout.outputs(np.stack(logits, axis=1))


class TokenMasker(Masker):
    knows_tokens = True

    def __init__(
        self,
        document: Document,
        stages: Stages,
        check_call: Callable[[ModelInput, CountCalls], Outputs],
        drafter: Callable[[], "Drafter | None"] = lambda: None,
    ) -> None:
        self._stages, self._check_call, self._drafter = stages, check_call, drafter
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
        # The owner -1 is nobody, and such a token always stays.
        inputs = (
            [hidden(tokens, np.append(kept, True)[owner]) for tokens, owner in owned]
            for kept in masks
        )
        return Masked(inputs, _as_bytes, self._stages.score)

    def drafts(self, spans: Sequence[Span], removal: str) -> list[Draft]:
        if (drafter := self._drafter()) is None or not drafter.is_possible:
            return []
        owned, hidden = self._owned(spans), partial(self._hidden, removal)
        readout = self._stages.readout
        return token_drafts(drafter, readout, owned, hidden, len(spans), removal != "delete")

    def plain(self, tally: CountCalls) -> Outputs:
        return self._check_call(self.document.input(), tally)

    def path(
        self, spans: Sequence[Span], removal: str, scale: str, label: int, tally: CountCalls
    ) -> Path:
        from chunkwise.models.huggingface.gradients import embedding_path

        stages = self._stages
        if (baseline := stages.tokenizer.baselines.get(removal)) is None:
            raise InputError(
                f"Integrated Gradients starts from the {removal} token, and this tokenizer has "
                "none; use the shap method."
            )
        owned, score = self._owned(spans), (scale, label)
        return embedding_path(
            stages.network, stages.readout, owned, len(spans), baseline, score, tally
        )

    def _hidden(self, removal: str, tokens: Tokens, stays: Masks) -> Tokens:
        tokenizer, ids, types = self._stages.tokenizer, tokens.ids, tokens.types
        if removal != "delete":
            return Tokens(np.where(stays, ids, tokenizer.fillers[removal]), types)
        return tokenizer.not_empty(Tokens(ids[stays], None if types is None else types[stays]))

    def _owned(self, spans: Sequence[Span]) -> list[tuple[Tokens, Indices]]:
        return [(it.tokens, np.array(owners(it.spans, spans), np.intp)) for it in self._encodings]


def _as_bytes(sequences: list[Tokens]) -> bytes:
    return b"".join(tokens.as_bytes() for tokens in sequences)
