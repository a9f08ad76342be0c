"""A local language model and a prompt, as a classifier."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.models.base import ModelInfo, TextModel
from chunkwise.models.huggingface.anatomy import name_of
from chunkwise.models.huggingface.continuation import TokenIds
from chunkwise.models.huggingface.label_tokens import LabelTokens
from chunkwise.models.huggingface.language import LanguageModel, check_kinds, fetched, pair_in
from chunkwise.models.huggingface.prompt_masker import LocalReader, PromptMasker
from chunkwise.models.huggingface.source import ASK_IT, untrained_head
from chunkwise.models.masker import BatchCounter, Masker
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import AnswerMetadata, Outputs
from chunkwise.models.prompt import AMPLE_MASS, LEAST_MASS, LITTLE_MASS, Prompt
from chunkwise.models.ratings import expected_rating
from chunkwise.text.document import Document, ModelInput
from chunkwise.text.spans import Span


def from_name(name: str, _: str | None, options: ModelOptions) -> TextModel:
    prompt = Prompt.of(options.prompt, options.labels)
    return PromptedModel(*fetched(name, options), prompt)


def from_objects(given: Any, _: str | None, options: ModelOptions) -> TextModel:
    prompt = Prompt.of(options.prompt, options.labels)
    return PromptedModel(*pair_in(given), options, prompt)


class PromptedModel(LocalReader, TextModel):
    """A local language model with a prompt.

    Its logits are the labels' log-probabilities, so a softmax renormalises them over the labels.
    """

    after: LabelTokens

    def __init__(self, module: Any, tokenizer: Any, options: ModelOptions, prompt: Prompt) -> None:
        check_kinds(module, tokenizer)
        self._tokenizer, self._prompt = tokenizer, prompt
        template = prompt.template
        if template.written is None and not getattr(tokenizer, "chat_template", None):
            raise untrained_head(name_of(module), ASK_IT)
        if moves_space := _ends_inside_a_token(module, tokenizer, prompt):
            template = template.without_last_character()
        self.after = LabelTokens(tokenizer, prompt.labels, moves_space)
        self.language = LanguageModel(module, tokenizer, template, options, self.after.depth)
        self.traits = self.language.traits
        details = *prompt.details, *self.language.details
        if moves_space:  # so that no cache gives the answers to the prompt with its space
            details += (("final space", "read with the labels"),)
        self.info = ModelInfo(name_of(module), options.revision, details)

    def borrowed(self) -> AbstractContextManager[object]:
        return self.language.borrowed()

    def held(self) -> AbstractContextManager[object]:
        return self.language.network.held()

    def predict(self, inputs: Sequence[ModelInput], counter: BatchCounter) -> Outputs:
        """Score whole texts, and refuse if the model would rather not answer with a label.

        ``score`` takes probabilities however small, since a scrap of a text may puzzle a model.
        """
        prompts = list(map(self.prompt_for, inputs))
        tables = self.tables(prompts, counter)
        for prompt, table in zip(prompts, tables, strict=True):
            if (mass := np.exp(self.after.log_probabilities(table)).sum()) < LEAST_MASS:
                [logits] = self.language.plain.next_logits([prompt])
                instead = [self._tokenizer.decode([it]) for it in logits.topk(3).indices.tolist()]
                raise self._prompt.unanswered(mass, instead)
        return self.outputs_of(tables, list(map(len, prompts)))

    def prompt_for(self, item: ModelInput) -> TokenIds:
        return self.language.chat.tokens(item)

    def outputs_of(self, tables: Sequence[Floats], tokens: Sequence[int]) -> Outputs:
        values = np.array(list(map(self.after.log_probabilities, tables)))
        metadata = (
            AnswerMetadata(tokens=count, remarks=(LITTLE_MASS,) if mass < AMPLE_MASS else ())
            for count, mass in zip(tokens, np.exp(values).sum(axis=1), strict=True)
        )
        outputs = Outputs(self._prompt.labels, "logits", values, metadata=tuple(metadata))
        return expected_rating(outputs, self._prompt.labels)

    def check_input(self, document: Document) -> None:
        self.language.chat.check(document.input())

    def read(self, document: Document) -> Masker:
        if not isinstance(item := document.input(), str):
            self.prompt_for(item)  # which refuses one that is too long
            return PromptMasker(document, document, self)
        start = document.parts[0].start
        seen = document.with_part(0, Span(start, start + self.language.chat.reach(item)))
        # Fields and chats lose their line ends, as on a server. Users' caches hold texts with them.
        return PromptMasker(document, seen, self, keeps_line_ends=True)

    def fits(self, document: Document) -> bool:
        return self.language.chat.fits(document.input())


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
