"""Scoring a document's coalitions with a local language model: by real passes, or by drafts."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from chunkwise.arrays import Floats, Masks
from chunkwise.models.base import Timed
from chunkwise.models.huggingface.alignment import NOWHERE, Alignment
from chunkwise.models.huggingface.continuation import Continuation, TokenIds, counted
from chunkwise.models.huggingface.language import LanguageModel
from chunkwise.models.identity import digest
from chunkwise.models.masker import (
    BatchCounter,
    Declined,
    Draft,
    Drafting,
    Masked,
    Masker,
    Predict,
    ShortcutUse,
    whole_tokens,
)
from chunkwise.models.outputs import Outputs
from chunkwise.text.document import Document, ModelInput
from chunkwise.text.spans import Span, owners

CACHED_KEYS, ROUNDED = "cached keys", "bfloat16"
_USUAL_ERROR = {CACHED_KEYS: 0.1, ROUNDED: 0.02}
_PRODUCTS_A_SECOND = {"cpu": 4e10, "mps": 5e11}
_PRODUCTS_A_SECOND_ON_GPU = 5e12
# Costs, in float32 products within a linear layer.
_OF_ROUNDED = 0.6
_OF_ATTENTION = 2.5
_OF_MOVING_A_KEY = 40  # tokens that attend to it
_OF_A_ROW = 4e7  # of cached keys, in each layer
_OF_A_CALL = 4e7  # for its template and its tokens


class LocalReader(Timed):
    """A model whose outputs are read from what a language model expects ``after`` each prompt."""

    language: LanguageModel
    after: Continuation

    @abstractmethod
    def prompt_for(self, item: ModelInput) -> TokenIds: ...

    @abstractmethod
    def outputs_of(self, tables: Sequence[Floats], tokens: Sequence[int]) -> Outputs:
        """``tokens`` are the prompts' lengths."""

    @abstractmethod
    def predict(self, inputs: Sequence[ModelInput], counter: BatchCounter) -> Outputs: ...

    def score(self, inputs: Sequence[ModelInput], counter: BatchCounter) -> Outputs:
        prompts = list(map(self.prompt_for, inputs))
        return self.outputs_of(self.tables(prompts, counter), list(map(len, prompts)))

    def tables(self, prompts: list[TokenIds], counter: BatchCounter) -> Sequence[Floats]:
        return counted(self.language.passes.tables(prompts, self.after), len(prompts), counter)

    def seconds(self, document: Document) -> float | None:
        if self.language.network.is_quantized:
            return None
        speed = _PRODUCTS_A_SECOND.get(self.language.network.device.type, _PRODUCTS_A_SECOND_ON_GPU)
        return float(self.products(len(self.prompt_for(document.input())), 0) / speed)

    def products(self, new: Any, old: Any, is_rounded: bool = False) -> Any:
        """Reckon the cost of so many tokens after so many cached ones, and of what follows them."""
        a_token, a_pair, of_head = self._sizes
        new = new + self.after.size - 1
        body = a_token * new + _OF_ATTENTION * a_pair * (old + new / 2) * new
        return _OF_A_CALL + body * (_OF_ROUNDED if is_rounded else 1) + of_head * self.after.size

    @cached_property
    def _sizes(self) -> tuple[float, int, int]:
        """The products for each token, for each pair of tokens, and for each row of logits."""
        module = self.language.plain.module
        config, head = module.config.get_text_config(), module.get_output_embeddings()
        layers = (it for it in module.modules() if not isinstance(it, torch.nn.Embedding))
        weights = sum(
            each.numel() for it in layers if it is not head for each in it.parameters(False)
        )
        width, depth = (getattr(config, it, 0) for it in ("hidden_size", "num_hidden_layers"))
        # In an encoder-decoder, each token goes through one half.
        share = 1 if self.language.plain.is_causal else 0.5
        return share * weights, 2 * depth * width, width * self.language.plain.vocabulary


class PromptMasker(Masker, Drafting):
    """A masker that cuts chunks from the text, and puts what is left into the prompt."""

    knows_tokens = True

    def __init__(
        self, document: Document, seen: Document, model: LocalReader, keeps_line_ends: bool = False
    ) -> None:
        self._model, self._language = model, model.language
        super().__init__(
            document, seen, partial(self._recording, model.score), model.language.at_once
        )
        self._keeps_line_ends = keeps_line_ends
        self._shortcuts: tuple[ShortcutUse, ...] = ()
        self._declined: tuple[ShortcutUse, ...] = ()  # drafts, where another was offered

    def tokens(self, spans: Sequence[Span]) -> list[Span]:
        return whole_tokens(self.seen.text, self._placed, spans)

    @cached_property
    def _placed(self) -> list[Span]:
        return [
            Span(part.start + start, part.start + end)
            for part in self.seen.parts
            for start, end in self._language.chat.token_spans(part.of(self.seen.text))
        ]

    @property
    def keeps_line_ends(self) -> bool:
        return self._keeps_line_ends

    def shortcuts(self) -> tuple[ShortcutUse, ...]:
        return self._shortcuts + self._declined

    def whole(self) -> Masked:
        return replace(super().whole(), score=partial(self._recording, self._model.predict))

    def _recording(
        self, predict: Predict, inputs: Sequence[ModelInput], counter: BatchCounter
    ) -> Outputs:
        """Score inputs and note the route, which the model forgets at its next document."""
        outputs = predict(inputs, counter)
        self._shortcuts = (self._language.passes.use,)
        return outputs

    def costs(self, spans: Sequence[Span], removal: str, masks: Masks) -> Floats:
        return self._costs(self._sizes_of(spans), False, masks)

    def _sizes_of(self, spans: Sequence[Span]) -> Floats:
        found = np.array(owners(self._placed, spans), np.intp)
        return np.bincount(found[found >= 0], minlength=len(spans)).astype(np.float64)

    def _costs(self, sizes: Floats, is_rounded: bool, masks: Masks) -> Floats:
        whole, shared = len(self._whole), self._shared
        left = np.maximum(whole - shared - ~masks @ sizes, 1)
        found: Floats = self._model.products(left, shared, is_rounded)
        return found / self._unit

    @cached_property
    def _whole(self) -> TokenIds:
        return self._model.prompt_for(self.seen.input())

    @cached_property
    def _shared(self) -> int:
        """How many tokens come before any of the input, if those are computed only once."""
        if not self._language.passes.use.used:
            return 0
        pairs = zip(self._whole, self._language.chat.blank(), strict=False)
        return next((at for at, (one, other) in enumerate(pairs) if one != other), 0)

    @property
    def _unit(self) -> float:
        return float(self._model.products(len(self._whole) - self._shared, self._shared))

    def draft_passes(self, spans: Sequence[Span], removal: str) -> list[Draft]:
        drafts = []
        if self._language.rounded:
            hide, costs = (
                partial(self._rounded, spans),
                partial(self._costs, self._sizes_of(spans), True),
            )
            drafts.append(Draft(ROUNDED, _USUAL_ERROR[ROUNDED], hide, costs))
        try:
            return [self._from_cached_keys(spans), *drafts]
        except Declined as reason:
            if not drafts:
                raise
            self._declined = (ShortcutUse(CACHED_KEYS, used=False, reason=str(reason)),)
            return drafts

    def _rounded(self, spans: Sequence[Span], masks: Masks) -> Masked:
        model, passes = self._model, self._language.passes

        def score(inputs: list[ModelInput], counter: BatchCounter) -> Outputs:
            passes.check(self._whole)
            prompts = list(map(model.prompt_for, inputs))
            batches = passes.tables(prompts, model.after, self._language.rounded)
            return model.outputs_of(
                counted(batches, len(prompts), counter), list(map(len, prompts))
            )

        real = self.hide(spans, "delete", masks)
        return replace(real, as_bytes=lambda it: ROUNDED.encode() + real.as_bytes(it), score=score)

    def _from_cached_keys(self, spans: Sequence[Span]) -> Draft:
        model, language = self._model, self._language
        language.cached_keys.check(len(self._whole), model.after)
        whole, is_rounded = Alignment(language.chat, self.seen, spans), bool(language.rounded)
        tail = len(whole.tokens) - whole.tail + 1
        overhead = _OF_A_ROW * language.plain.module.config.get_text_config().num_hidden_layers
        span_of = whole.span_of[whole.segment_of]
        sizes = np.bincount(span_of[span_of != NOWHERE], minlength=len(spans))
        # A draft depends on what it hides, and on how the text is divided, as a real pass does not.
        name = digest(CACHED_KEYS, is_rounded, whole.tokens, whole.segment_of.tolist(), list(spans))

        def score(masks: list[Masks], counter: BatchCounter) -> Outputs:
            batches = language.cached_keys.tables(whole, masks, model.after, counter)
            return model.outputs_of(counted(batches, len(masks), counter), [tail] * len(masks))

        def hide(masks: Masks) -> Masked:
            return Masked(masks, lambda kept: name + kept.tobytes(), score, language.at_once)

        def costs(masks: Masks) -> Floats:
            cached = (whole.tail - ~masks @ sizes) * (
                1 + _OF_MOVING_A_KEY / (tail + model.after.size)
            )
            found: Floats = model.products(tail, cached, is_rounded) + overhead
            return found / self._unit

        return Draft(CACHED_KEYS, _USUAL_ERROR[CACHED_KEYS], hide, costs)
