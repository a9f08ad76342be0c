"""A causal or encoder-decoder language model and a prompt, as a classifier."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from chunkwise.errors import ModelError
from chunkwise.models.base import STEPS_OF_ROUNDING, ModelInfo, TextModel, Traits
from chunkwise.models.counting import BatchCounter
from chunkwise.models.huggingface.anatomy import unwrapped
from chunkwise.models.huggingface.chat_template import ChatTemplate
from chunkwise.models.huggingface.device import choose_device, moved
from chunkwise.models.huggingface.hub import fetch
from chunkwise.models.huggingface.label_tokens import LabelTokens, PlainPass
from chunkwise.models.huggingface.network import Network
from chunkwise.models.huggingface.prefix_tree import SharedPrefixPass
from chunkwise.models.huggingface.pretrained import module_and_tokenizer, window_of
from chunkwise.models.masker import MOST_INPUTS_AT_ONCE, Masked, Masker, Predict, whole_tokens
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import AnswerMetadata, Outputs
from chunkwise.models.prompt import AMPLE_MASS, LEAST_MASS, LITTLE_MASS, Prompt
from chunkwise.models.shortcuts import ShortcutUse
from chunkwise.text.document import Document, ModelInput
from chunkwise.text.spans import Span

# A language model's logits reach 30 or so, where bfloat16 moves in steps of an eighth.
_PRECISION = {torch.bfloat16: 0.5, torch.float16: 0.1}


def from_name(name: str, _: str | None, options: ModelOptions) -> TextModel:
    prompt = Prompt.of(options.prompt, options.labels)
    device = choose_device(options.device)
    # Most are saved in bfloat16, whose rounding is as large as a sentence's effect.
    loading = replace(options, dtype=options.dtype or "float32")
    module, tokenizer, commit = fetch(name, loading, generative=True)
    options = replace(options, device=None, revision=commit)
    return PromptedModel(moved(module, device), tokenizer, prompt, options)


def from_objects(given: Any, _: str | None, options: ModelOptions) -> TextModel:
    """Take a pipeline, or a (model, tokenizer) pair."""
    prompt = Prompt.of(options.prompt, options.labels)
    is_pipeline = hasattr(given, "_postprocess_params")
    pair = module_and_tokenizer((given.model, given.tokenizer) if is_pipeline else given)
    if pair is None:
        raise ModelError(
            "A language model needs its tokenizer: pass (model, tokenizer), a pipeline or a name."
        )
    return PromptedModel(*pair, prompt, options)


class PromptedModel(TextModel):
    """A local language model with a prompt.

    Its logits are the labels' log-probabilities, so a softmax renormalises them over the labels.
    """

    traits = Traits(is_smooth=True)

    def __init__(self, module: Any, tokenizer: Any, prompt: Prompt, options: ModelOptions) -> None:
        _check_kinds(module, tokenizer)
        self._tokenizer, self._prompt = tokenizer, prompt
        device = None if options.device is None else choose_device(options.device)
        self._network = Network(module, device, options.batch_size)
        self._labels = labels = LabelTokens(tokenizer, prompt.labels)
        self._plain = plain = PlainPass(self._network, labels, options.batch_size)
        window = window_of(module, tokenizer, options.window)
        for_answer = max(map(len, labels.stems)) if plain.is_causal else 0
        self.chat = ChatTemplate(tokenizer, prompt, window - for_answer if window else None)
        if dtype := self._network.half_precision:
            # The labels' logits are themselves rounded, and the more coarsely the larger they are.
            with self._network.borrowed():
                [logits] = plain.next_logits([self.chat.tokens("")])
            steps = STEPS_OF_ROUNDING + abs(float(logits.max())) / 2
            precision = _PRECISION.get(dtype, self.traits.precision)
            rounding = steps * torch.finfo(dtype).eps
            self.traits = replace(self.traits, precision=precision, rounding=rounding)
        self.passes = SharedPrefixPass(
            plain, labels, self.chat.instructions(), self.traits.precision
        )
        # More prompts at once share more, but a cache on disk is written only between batches.
        self.at_once = MOST_INPUTS_AT_ONCE if options.cache is None else 32
        details = [*prompt.details, ("dtype", str(module.dtype).removeprefix("torch."))]
        if window:
            details.append(("window", f"{window} tokens"))
        name = str(module.config.name_or_path or type(module).__name__)
        self.info = ModelInfo(name, options.revision, tuple(details))

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        with self._network.borrowed():
            try:
                yield
            finally:
                self.passes.next_document()

    def held(self) -> AbstractContextManager[object]:
        return self._network.held()

    def predict(self, inputs: Sequence[ModelInput], counter: BatchCounter) -> Outputs:
        """Score whole texts, and refuse if the model would rather not answer with a label."""
        outputs = self.score(inputs, counter)
        for item, mass in zip(inputs, np.exp(outputs.values).sum(axis=1), strict=True):
            if mass < LEAST_MASS:
                [logits] = self._plain.next_logits([self.chat.tokens(item)])
                instead = [self._tokenizer.decode([it]) for it in logits.topk(3).indices.tolist()]
                raise self._prompt.unanswered(mass, instead)
        return outputs

    def score(self, inputs: Sequence[ModelInput], counter: BatchCounter) -> Outputs:
        """Read the labels' probabilities, however small: a scrap of a text may puzzle a model."""
        prompts = list(map(self.chat.tokens, inputs))
        values = np.empty((len(inputs), len(self._prompt.labels)))
        left = len(inputs)
        counter.before_batch()
        for found in self.passes.tables(prompts):
            values[list(found)] = list(map(self._labels.log_probabilities, found.values()))
            counter.count(len(found))
            left -= len(found)
            if left:
                counter.before_batch()
        asides = (
            AnswerMetadata(tokens=len(prompt), remarks=(LITTLE_MASS,) if mass < AMPLE_MASS else ())
            for prompt, mass in zip(prompts, np.exp(values).sum(axis=1), strict=True)
        )
        return Outputs(self._prompt.labels, "logits", values, asides=tuple(asides))

    def read(self, document: Document) -> Masker:
        start = document.parts[0].start
        seen = document.with_part(0, Span(start, start + self.chat.reach(document.input())))
        return _PromptMasker(document, seen, self)

    def fits(self, document: Document) -> bool:
        return self.chat.fits(document.input())


class _PromptMasker(Masker):
    """A masker that cuts chunks from the text, and puts what is left into the prompt."""

    knows_tokens = True

    def __init__(self, document: Document, seen: Document, model: PromptedModel) -> None:
        super().__init__(document, seen, partial(self._recording, model.score), model.at_once)
        self._model = model
        self._shortcuts: tuple[ShortcutUse, ...] = ()

    def tokens(self, spans: Sequence[Span]) -> list[Span]:
        return whole_tokens(self.seen.text, self._placed, spans)

    @cached_property
    def _placed(self) -> list[Span]:
        [part] = self.seen.parts
        spans = self._model.chat.token_spans(part.of(self.seen.text))
        return [Span(part.start + start, part.start + end) for start, end in spans]

    def shortcuts(self) -> tuple[ShortcutUse, ...]:
        return self._shortcuts

    def whole(self) -> Masked:
        return replace(super().whole(), score=partial(self._recording, self._model.predict))

    def _recording(
        self, predict: Predict, inputs: Sequence[ModelInput], counter: BatchCounter
    ) -> Outputs:
        """Score inputs and note the route, which the model forgets at its next document."""
        outputs = predict(inputs, counter)
        self._shortcuts = (self._model.passes.use,)
        return outputs


def _check_kinds(module: Any, tokenizer: Any) -> None:
    inner = unwrapped(module)
    if not (hasattr(inner, "can_generate") and inner.can_generate()):
        raise ModelError(
            f"{type(inner).__name__} cannot answer a prompt. Load a language model with "
            "AutoModelForCausalLM or AutoModelForSeq2SeqLM; for a classifier, leave `prompt=` out."
        )
    if not getattr(tokenizer, "is_fast", False):
        raise ModelError(
            f"{type(tokenizer).__name__} cannot say where its tokens are in the text; use a fast "
            "tokenizer."
        )
