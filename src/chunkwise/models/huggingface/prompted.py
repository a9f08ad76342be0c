"""A local language model and a prompt, as a classifier."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from chunkwise.errors import InputError, ModelError, describe
from chunkwise.models.base import STEPS_OF_ROUNDING, ModelInfo, TextModel, Traits
from chunkwise.models.huggingface.anatomy import dtype_name, name_of, unwrapped
from chunkwise.models.huggingface.device import choose_device, moved
from chunkwise.models.huggingface.heads import details_of
from chunkwise.models.huggingface.hub import fetch
from chunkwise.models.huggingface.label_tokens import LabelTokens, PlainPass, TokenIds
from chunkwise.models.huggingface.prefix_tree import SharedPrefixPass
from chunkwise.models.huggingface.pretrained import module_and_tokenizer, network_for, window_of
from chunkwise.models.masker import (
    MOST_INPUTS_AT_ONCE,
    BatchCounter,
    Masked,
    Masker,
    Predict,
    ShortcutUse,
    whole_tokens,
)
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import AnswerMetadata, Outputs
from chunkwise.models.prompt import AMPLE_MASS, LEAST_MASS, LITTLE_MASS, Prompt, single_text
from chunkwise.text.document import Document, ModelInput
from chunkwise.text.spans import Span, encodable, owners

# A language model's logits reach 30 or so, where bfloat16 moves in steps of an eighth.
_PRECISION = {torch.bfloat16: 0.5, torch.float16: 0.1}
_MARK = "\ue000message\ue000"  # stands for the message while the template is filled
_LEAST_ROOM = 4  # tokens of text
_CHARACTERS_PER_TOKEN = 10  # generously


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
        self._network = network_for(module, options)
        labels = LabelTokens(tokenizer, prompt.labels)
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
        self.passes = SharedPrefixPass(plain, self.chat.instructions(), self.traits.precision)
        # More prompts at once share more, but a cache on disk is written only between batches.
        self.at_once = MOST_INPUTS_AT_ONCE if options.cache is None else 32
        details = *prompt.details, ("dtype", dtype_name(module.dtype)), *details_of(window, options)
        self.info = ModelInfo(name_of(module), options.revision, details)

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
            values[list(found)] = list(map(self._plain.labels.log_probabilities, found.values()))
            counter.count(len(found))
            left -= len(found)
            if left:
                counter.before_batch()
        metadata = (
            AnswerMetadata(tokens=len(prompt), remarks=(LITTLE_MASS,) if mass < AMPLE_MASS else ())
            for prompt, mass in zip(prompts, np.exp(values).sum(axis=1), strict=True)
        )
        return Outputs(self._prompt.labels, "logits", values, metadata=tuple(metadata))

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


class ChatTemplate:
    """A prompt inside a tokenizer's chat template.

    ``room`` is the most tokens that the whole may have. To fit it, only the user's text is cut.
    Control tokens that the text spells, such as <|im_end|>, are tokenized as ordinary text.
    """

    def __init__(self, tokenizer: Any, prompt: Prompt, room: int | None) -> None:
        self._tokenizer, self._prompt, self._room = tokenizer, prompt, room
        template = str(getattr(tokenizer, "chat_template", None) or "")
        self.has_template = bool(template)
        self._opening, self._closing = self._around(_MARK)
        self._trims = self._around(f" {_MARK} ") == (self._opening, self._closing)
        # Templates also use control tokens that are not marked as special, such as <think>.
        self._controls: set[int] = {*tokenizer.all_special_ids} | {
            at
            for at, token in tokenizer.added_tokens_decoder.items()
            if token.special or (token.content.strip() and token.content in template)
        }
        if room is not None and (alone := len(self._uncut(""))) + _LEAST_ROOM > room:
            raise InputError(
                f"The prompt alone takes {alone:,} tokens and the window has room for {room:,}, "
                "which leaves none for the text; shorten the prompt, or raise `window=`."
            )

    def instructions(self) -> TokenIds:
        """Return the tokens that come before any text."""
        one, other = self._uncut("A"), self._uncut("1")
        return one[: next((at for at, it in enumerate(one) if other[at : at + 1] != (it,)), 0)]

    def tokens(self, item: ModelInput) -> TokenIds:
        found = self._uncut(text := self._head(item))
        return found if self._has_room(found) else self._uncut(text[: self.reach(text)])

    def fits(self, item: ModelInput) -> bool:
        return self._has_room(self._uncut(self._head(item)))

    def reach(self, item: ModelInput) -> int:
        """Return how many of a text's characters fit in the prompt."""
        if self.fits(text := self._head(item)):
            return len(text)
        ends = [0, *(span.end for span in self.token_spans(text)[: self._room])]
        return ends[bisect_left(ends, True, key=lambda end: not self.fits(text[:end])) - 1]

    def token_spans(self, text: str) -> list[Span]:
        return self._encode(encodable(text), split_special_tokens=True)[1]

    def _head(self, item: ModelInput) -> str:
        """Drop what is far past the window, so that a book costs no more than its first pages."""
        text, room = single_text(item), self._room
        end = _CHARACTERS_PER_TOKEN * room if room else len(text)
        while room and end < len(text) and len(self.token_spans(text[:end])) < 2 * room:
            end *= 2
        return text[:end]

    def _uncut(self, text: str) -> TokenIds:
        whole, texts = self._written(text)
        ids, spans = self._encode(whole, add_special_tokens=not self.has_template)
        controls = [
            at for at, token in enumerate(ids) if self._is_control(token, spans[at].of(whole))
        ]
        inside = owners([_without_spaces(whole, spans[at]) for at in controls], texts)
        forged = {at for at, owner in zip(controls, inside, strict=True) if owner >= 0}
        # A forged control token is one inside the user's text. A tokenizer reads each stretch
        # between control tokens separately, so only the stretches with a forged one are read again.
        found: list[int] = []
        for before, after in pairwise([-1, *sorted({*controls} - forged), len(ids)]):
            if forged.isdisjoint(range(before + 1, after)):
                found += ids[before + 1 : after]
            else:
                found += self._as_text(whole[spans[before + 1].start : spans[after - 1].end])
            found += ids[after : after + 1]
        # A network cannot run on no tokens, so the empty prompt is the mark that starts a text.
        return tuple(found or [self._tokenizer.bos_token_id or self._tokenizer.eos_token_id or 0])

    def _has_room(self, tokens: TokenIds) -> bool:
        return self._room is None or len(tokens) <= self._room

    def _written(self, text: str) -> tuple[str, list[Span]]:
        """Return the string that the model reads, and where the user's text is in it."""
        message = self._prompt.fill(text)
        kept = message.strip() if self._trims else message
        start = len(self._opening)
        end, at, texts = start + len(kept), start - message.index(kept), []
        for piece in self._prompt.template.wordings[0].pieces[:-1]:
            at += len(piece) + len(text)
            texts.append(Span(max(at - len(text), start), min(at, end)))
        return self._opening + kept + self._closing, [it for it in texts if it.start < it.end]

    def _is_control(self, token: int, source: str) -> bool:
        if token == self._tokenizer.unk_token_id:  # it also stands for any unknown character
            return bool(source.strip() == self._tokenizer.unk_token)
        return token in self._controls

    def _as_text(self, stretch: str) -> list[int]:
        """Tokenize without control tokens. One that the tokenizer insists on is spelt out."""
        found = []
        for token, span in zip(*self._encode(stretch, split_special_tokens=True), strict=True):
            if self._is_control(token, source := span.of(stretch)):
                found += [each for letter in source for each in self._encode(letter)[0]]
            else:
                found.append(token)
        return found

    def _encode(self, text: str, **keywords: bool) -> tuple[list[int], list[Span]]:
        keywords = {"add_special_tokens": False, "verbose": False} | keywords
        encoded = self._tokenizer(text, return_offsets_mapping=True, **keywords)
        return encoded["input_ids"], [Span(*edges) for edges in encoded["offset_mapping"]]

    def _around(self, message: str) -> tuple[str, str]:
        """Return what the template writes around the mark. It never sees a user's text."""
        if not self.has_template:
            return message.partition(_MARK)[::2]
        try:
            opening, closing = self._tokenizer.apply_chat_template(
                [{"role": "user", "content": message}],
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=False,
            ).split(_MARK)
        except Exception as error:
            raise ModelError(
                f"The chat template does not take one user's message ({describe(error)}). Set "
                "the tokenizer's chat_template to None, and write the template into the prompt."
            ) from error
        return opening, closing


def _without_spaces(text: str, span: Span) -> Span:
    """Trim a control token's span, which may take in spaces that are part of the user's text."""
    source = span.of(text)
    start = span.end - len(source.lstrip())
    return Span(start, start + len(source.strip()))
