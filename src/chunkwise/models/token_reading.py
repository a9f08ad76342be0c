"""A document tokenized once, from which chunks are removed as token ids."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch

from chunkwise.attribution.game import Floats, Indices, Masks
from chunkwise.errors import InputError
from chunkwise.models.base import Path, Reading, Tally, TextGame
from chunkwise.models.network import Tokens, as_floats
from chunkwise.models.outputs import Outputs
from chunkwise.models.tokenization import Encoding
from chunkwise.text.document import Document
from chunkwise.text.spans import Span, owners, trimmed

if TYPE_CHECKING:
    from chunkwise.models.transformer import TransformerModel


class TokenReading(Reading):
    """Holds one encoding of the document, or for a zero-shot model one for each hypothesis."""

    model: "TransformerModel"
    has_own_route = True

    def __init__(
        self, model: "TransformerModel", document: Document, encodings: list[Encoding], tally: Tally
    ) -> None:
        self._encodings = encodings
        widest = max(encodings, key=lambda each: each.seen[0].end - each.seen[0].start)
        super().__init__(model, document, Document(document.text, widest.seen), tally)
        self._placed = [span for span in widest.spans if span.end > span.start]

    def whole(self) -> Outputs:
        return self.game([], "delete")(np.empty((1, 0), dtype=bool))

    def plain(self) -> Outputs:
        return self.model.check_call(self.document.input(), self._tally)

    def tokens(self, spans: Sequence[Span]) -> list[Span]:
        merged: list[Span] = []
        for token in trimmed(self.seen.text, self._placed):
            if merged and token.start < merged[-1].end:  # the bytes of one character
                merged[-1] = Span(merged[-1].start, max(merged[-1].end, token.end))
            else:
                merged.append(token)
        return [
            token for token, owner in zip(merged, owners(merged, spans), strict=True) if owner >= 0
        ]

    def players(self, spans: Sequence[Span]) -> list[Span]:
        inside = super().players(spans)
        holding = set(owners(self._placed, inside))
        return [span for index, span in enumerate(inside) if index in holding]

    def game(self, spans: Sequence[Span], removal: str) -> TextGame:
        owner_of = self._owners(spans)
        tokenizer = self.model.tokenizer

        def variant(kept: Masks) -> list[Tokens]:
            sequences = []
            for encoding, owner in zip(self._encodings, owner_of, strict=True):
                stays = np.append(kept, True)[owner]  # owner -1 is nobody: the token is fixed
                ids, types = encoding.tokens.ids, encoding.tokens.types
                if removal == "delete":
                    left = Tokens(ids[stays], None if types is None else types[stays])
                    sequences.append(tokenizer.not_empty(left))
                else:
                    sequences.append(
                        Tokens(np.where(stays, ids, tokenizer.fillers[removal]), types)
                    )
            return sequences

        return lambda masks: self._score(map(variant, masks), _as_bytes, self._score_tokens)

    def path(self, spans: Sequence[Span], removal: str, scale: str, label: int) -> Path:
        network, head = self.model.network, self.model.head
        baseline_id = self.model.tokenizer.baselines.get(removal)
        if baseline_id is None:
            raise InputError(
                f"Integrated Gradients starts from the {removal} token, and this tokenizer has "
                "none; use the shap method."
            )
        owner_of = self._owners(spans)
        baselines = [
            np.where(owner < 0, encoding.tokens.ids, baseline_id)
            for encoding, owner in zip(self._encodings, owner_of, strict=True)
        ]
        # The backward pass keeps every layer's activations, hence half the usual batch.
        rows = max(1, network.rows_at_once(2 * sum(map(len, baselines))))

        @torch.inference_mode(False)
        @torch.enable_grad()
        def step(points: Floats) -> tuple[Floats, Floats]:
            # A share for each span and one for the fixed tokens: its gradient is the span's slope.
            shares = torch.tensor(points, dtype=torch.float32, device=network.module.device)
            shares = shares[:, None].repeat(1, len(spans) + 1).requires_grad_()
            logits = torch.stack(
                [
                    network.forward_between(encoding.tokens, baseline, shares[:, owner])
                    for encoding, baseline, owner in zip(
                        self._encodings, baselines, owner_of, strict=True
                    )
                ],
                dim=1,
            )
            pull = head.pulled_back(head.outputs(as_floats(logits)).slopes(scale, label))
            [slopes] = torch.autograd.grad(logits, shares, torch.from_numpy(pull).to(logits))
            self._tally(len(points))
            return as_floats(logits), as_floats(slopes)[:, :-1]

        def along(points: Floats) -> tuple[Outputs, Floats]:
            steps = [step(points[start : start + rows]) for start in range(0, len(points), rows)]
            logits, slopes = (np.concatenate(each) for each in zip(*steps, strict=True))
            return head.outputs(logits), slopes

        return along

    def _owners(self, spans: Sequence[Span]) -> list[Indices]:
        return [np.array(owners(each.spans, spans), dtype=np.intp) for each in self._encodings]

    def _score_tokens(self, variants: list[list[Tokens]]) -> Outputs:
        # A variant is one call however many hypotheses it has, so only the last one counts it.
        *others, last = zip(*variants, strict=True)
        logits = [self.model.network.logits(sequences, lambda _: None) for sequences in others]
        logits.append(self.model.network.logits(last, self._tally))
        return self.model.head.outputs(np.stack(logits, axis=1))


def _as_bytes(sequences: list[Tokens]) -> bytes:
    return b"".join(tokens.as_bytes() for tokens in sequences)
