"""A local language model and a prompt, as a classifier."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from chunkwise.errors import InputError, ModelError
from chunkwise.models.base import STEPS_OF_ROUNDING, ModelInfo, TextModel, Traits
from chunkwise.models.huggingface.anatomy import dtype_name, name_of, unwrapped
from chunkwise.models.huggingface.chat import BEGUN_ANSWER, NEW_ANSWER, ChatTemplate
from chunkwise.models.huggingface.continuation import TokenIds
from chunkwise.models.huggingface.device import choose_device, moved
from chunkwise.models.huggingface.heads import details_of
from chunkwise.models.huggingface.hub import fetch
from chunkwise.models.huggingface.label_tokens import LabelTokens
from chunkwise.models.huggingface.network import module_and_tokenizer, network_for, window_of
from chunkwise.models.huggingface.plain_pass import PlainPass
from chunkwise.models.huggingface.prefix_tree import SharedPrefixPass
from chunkwise.models.huggingface.source import ASK_IT, untrained_head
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
from chunkwise.models.prompt import AMPLE_MASS, LEAST_MASS, LITTLE_MASS, Prompt
from chunkwise.models.ratings import expected_rating
from chunkwise.models.template import Template, Turn
from chunkwise.text.document import Document, ModelInput
from chunkwise.text.spans import Span, encodable

# A language model's logits reach 30 or so, where bfloat16 moves in steps of an eighth.
_PRECISION = {torch.bfloat16: 0.5, torch.float16: 0.1}
_LEAST_ROOM = 4  # tokens of text
_CHARACTERS_PER_TOKEN = 10  # generously


def from_name(name: str, _: str | None, options: ModelOptions) -> TextModel:
    prompt = Prompt.of(options.prompt, options.labels)
    module, tokenizer, options = fetched(name, options)
    return PromptedModel(module, tokenizer, prompt, options)


def fetched(name: str, options: ModelOptions) -> tuple[Any, Any, ModelOptions]:
    """Return a language model on its device, its tokenizer, and the options that are left."""
    device = choose_device(options.device)
    # Most are saved in bfloat16, whose rounding is as large as a sentence's effect.
    loading = replace(options, dtype=options.dtype or "float32")
    module, tokenizer, commit = fetch(name, loading, generative=True)
    return moved(module, device), tokenizer, replace(options, device=None, revision=commit)


def from_objects(given: Any, _: str | None, options: ModelOptions) -> TextModel:
    """Take a pipeline, or a (model, tokenizer) pair."""
    prompt = Prompt.of(options.prompt, options.labels)
    return PromptedModel(*pair_in(given), prompt, options)


def pair_in(given: Any) -> tuple[Any, Any]:
    is_pipeline = hasattr(given, "_postprocess_params")
    pair = module_and_tokenizer((given.model, given.tokenizer) if is_pipeline else given)
    if pair is None:
        raise ModelError(
            "A language model needs its tokenizer: pass (model, tokenizer), a pipeline or a name."
        )
    return pair


class PromptedModel(TextModel):
    """A local language model with a prompt.

    Its logits are the labels' log-probabilities, so a softmax renormalises them over the labels.
    """

    traits = Traits(is_smooth=True)

    def __init__(self, module: Any, tokenizer: Any, prompt: Prompt, options: ModelOptions) -> None:
        check_kinds(module, tokenizer)
        self._tokenizer, self._prompt = tokenizer, prompt
        self._network = network_for(module, options)
        template = prompt.template
        if template.written is None and not getattr(tokenizer, "chat_template", None):
            raise untrained_head(name_of(module), ASK_IT)
        if moves_space := _ends_inside_a_token(module, tokenizer, prompt):
            template = template.without_last_character()
        self._labels = LabelTokens(tokenizer, prompt.labels, moves_space)
        self._plain = plain = PlainPass(self._network, options.batch_size)
        window = window_of(module, tokenizer, options.window)
        for_answer = self._labels.depth if plain.is_causal else 0
        self.chat = PromptTokenizer(tokenizer, template, window - for_answer if window else None)
        if dtype := self._network.half_precision:
            # The labels' logits are themselves rounded, and the more coarsely the larger they are.
            with self._network.borrowed():
                [logits] = plain.next_logits([self.chat.blank()])
            steps = STEPS_OF_ROUNDING + abs(float(logits.max())) / 2
            precision = _PRECISION.get(dtype, self.traits.precision)
            rounding = steps * torch.finfo(dtype).eps
            self.traits = replace(self.traits, precision=precision, rounding=rounding)
        self.passes = SharedPrefixPass(plain, self.chat.instructions(), self.traits.precision)
        # More prompts at once share more, but a cache on disk is written only between batches.
        self.at_once = MOST_INPUTS_AT_ONCE if options.cache is None else 32
        details = *prompt.details, ("dtype", dtype_name(module.dtype)), *details_of(window, options)
        if moves_space:  # so that no cache gives the answers to the prompt with its space
            details += (("final space", "read with the labels"),)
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
        outputs = self._of_labels(inputs, counter)
        for item, mass in zip(inputs, np.exp(outputs.values).sum(axis=1), strict=True):
            if mass < LEAST_MASS:
                [logits] = self._plain.next_logits([self.chat.tokens(item)])
                instead = [self._tokenizer.decode([it]) for it in logits.topk(3).indices.tolist()]
                raise self._prompt.unanswered(mass, instead)
        return expected_rating(outputs, self._prompt.labels)

    def score(self, inputs: Sequence[ModelInput], counter: BatchCounter) -> Outputs:
        return expected_rating(self._of_labels(inputs, counter), self._prompt.labels)

    def _of_labels(self, inputs: Sequence[ModelInput], counter: BatchCounter) -> Outputs:
        """Read the labels' probabilities, however small: a scrap of a text may puzzle a model."""
        prompts = list(map(self.chat.tokens, inputs))
        values = np.empty((len(inputs), len(self._prompt.labels)))
        left = len(inputs)
        counter.before_batch()
        for found in self.passes.tables(prompts, self._labels):
            values[list(found)] = list(map(self._labels.log_probabilities, found.values()))
            counter.count(len(found))
            left -= len(found)
            if left:
                counter.before_batch()
        metadata = (
            AnswerMetadata(tokens=len(prompt), remarks=(LITTLE_MASS,) if mass < AMPLE_MASS else ())
            for prompt, mass in zip(prompts, np.exp(values).sum(axis=1), strict=True)
        )
        return Outputs(self._prompt.labels, "logits", values, metadata=tuple(metadata))

    def check_input(self, document: Document) -> None:
        self.chat.check(document.input())

    def read(self, document: Document) -> Masker:
        if not isinstance(item := document.input(), str):
            self.chat.tokens(item)  # which refuses one that is too long
            return PromptMasker(document, document, self)
        start = document.parts[0].start
        seen = document.with_part(0, Span(start, start + self.chat.reach(item)))
        return PromptMasker(document, seen, self)

    def fits(self, document: Document) -> bool:
        return self.chat.fits(document.input())


class PromptMasker(Masker):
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
        return [
            Span(part.start + start, part.start + end)
            for part in self.seen.parts
            for start, end in self._model.chat.token_spans(part.of(self.seen.text))
        ]

    @property
    def keeps_line_ends(self) -> bool:
        """Fields and chats lose them, as on a server. Users' caches hold plain texts with them."""
        return isinstance(self.document.input(), str)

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


def check_kinds(module: Any, tokenizer: Any) -> None:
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


class PromptTokenizer:
    """A prompt inside a tokenizer's chat template.

    ``room`` is the most tokens that the whole may have. To fit it, a plain text is cut, and never
    the prompt. Fields and chats that do not fit are refused: nothing says which should give way.
    """

    def __init__(self, tokenizer: Any, template: Template, room: int | None) -> None:
        self._tokenizer, self._template, self._room = tokenizer, template, room
        self._chat = ChatTemplate(tokenizer, BEGUN_ANSWER if template.begins_answer else NEW_ANSWER)
        if not (self._chat.exists or template.is_one_text):
            raise InputError(
                "This model's tokenizer has no chat template, so it takes no list of messages. "
                'Set its chat_template, or give one text, such as `prompt="{messages} … Answer:"`.'
            )
        if template.takes_turns:
            return  # nothing can be tried without a chat
        self._chat.check(self._sample(""))
        if room is not None and (alone := len(self.blank())) + _LEAST_ROOM > room:
            raise InputError(
                f"The prompt alone takes {alone:,} tokens and the window has room for {room:,}, "
                "which leaves none for the text; shorten the prompt, or raise `window=`."
            )

    def check(self, item: ModelInput) -> None:
        self._chat.check(self._template.turns(item))

    def blank(self) -> TokenIds:
        """Return the tokens of the prompt with nothing in its slots."""
        return self._encoded(self._sample(""))

    def instructions(self) -> TokenIds:
        """Return the tokens that come before any text."""
        if self._template.takes_turns:  # the chat's first role decides even the first of them
            return ()
        one, other = (self._encoded(self._sample(text)) for text in "A1")
        return one[: next((at for at, it in enumerate(one) if other[at : at + 1] != (it,)), 0)]

    def tokens(self, item: ModelInput) -> TokenIds:
        if isinstance(item, str):
            found = self._uncut(text := self._head(item))
            return found if self._has_room(found) else self._uncut(text[: self.reach(text)])
        if not self._has_room(found := self._uncut(item)):
            raise InputError(
                f"With its prompt, the input takes {len(found):,} tokens, and the window has room "
                f"for {self._room:,}. Shorten it, or raise `window=`; or hold all but one of its "
                'texts, and give `long="windows"`.'
            )
        return found

    def fits(self, item: ModelInput) -> bool:
        return self._has_room(self._uncut(self._head(item) if isinstance(item, str) else item))

    def reach(self, text: str) -> int:
        """Return how many of a text's characters fit in the prompt."""
        if self.fits(head := self._head(text)):
            return len(head)
        ends = [0, *(span.end for span in self.token_spans(head)[: self._room])]
        return ends[bisect_left(ends, True, key=lambda end: not self.fits(head[:end])) - 1]

    def whole(self, item: ModelInput) -> TokenIds:
        """Return the tokens of an input in its prompt, however many they are."""
        return self._uncut(item)

    def as_text(self, text: str) -> list[tuple[int, Span]]:
        return self._chat.as_text(encodable(text), Span(0, len(text)))

    def token_spans(self, text: str) -> list[Span]:
        return self._chat.token_spans(encodable(text))

    def _head(self, text: str) -> str:
        """Drop what is far past the window, so that a book costs no more than its first pages."""
        room = self._room
        end = _CHARACTERS_PER_TOKEN * room if room else len(text)
        while room and end < len(text) and len(self.token_spans(text[:end])) < 2 * room:
            end *= 2
        return text[:end]

    def _sample(self, text: str) -> list[Turn]:
        """Put one text in every slot. No made-up chat is sure to suit the messages around it."""
        if self._template.takes_turns:
            begun = [Turn("assistant", "A", ())] if self._template.begins_answer else []
            return [Turn("user", text, ()), *begun]
        return self._template.turns(dict.fromkeys(self._template.slots, text))

    def _uncut(self, item: ModelInput) -> TokenIds:
        return self._encoded(self._template.turns(item))

    def _encoded(self, turns: list[Turn]) -> TokenIds:
        ids, _ = self._chat.encode(self._chat.write(turns))
        # A network cannot run on no tokens, so the empty prompt is the mark that starts a text.
        return tuple(ids or [self._tokenizer.bos_token_id or self._tokenizer.eos_token_id or 0])

    def _has_room(self, tokens: TokenIds) -> bool:
        return self._room is None or len(tokens) <= self._room


def _ends_inside_a_token(module: Any, tokenizer: Any, prompt: Prompt) -> bool:
    """Say whether the answer continues a final space, which this tokenizer joins to a label.

    A model has seen "Mood: good" only as "Mood:" and " good", so after a lone space it expects
    anything but a word. Before a digit, many tokenizers do leave the space alone.
    """
    template = prompt.template
    is_continued = template.begins_answer or not getattr(tokenizer, "chat_template", None)
    is_causal = not getattr(module.config, "is_encoder_decoder", False)
    if not (is_causal and is_continued and template.ending.endswith(" ")):
        return False
    encode = partial(tokenizer.encode, add_special_tokens=False)
    alone = encode("A: ")
    answers = (encode(f"A: {label.strip()}") for label in prompt.labels)
    return any(answer[: len(alone)] != alone for answer in answers)
