"""A local language model that writes answers, and scores a given one."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from math import sqrt
from typing import Any

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.errors import InputError, brief
from chunkwise.models.base import ModelInfo, TextModel
from chunkwise.models.generative import Answer, AnswerScorer, Generation, GenerativeModel
from chunkwise.models.huggingface.anatomy import name_of, positions_of
from chunkwise.models.huggingface.continuation import AnswerTokens, TokenIds
from chunkwise.models.huggingface.greedy import Greedy
from chunkwise.models.huggingface.language import LanguageModel, check_kinds, fetched, pair_in
from chunkwise.models.huggingface.prompt_masker import LocalReader, PromptMasker
from chunkwise.models.masker import BatchCounter, Masker
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import MOST_LABELS, AnswerMetadata, Outputs
from chunkwise.models.template import Template
from chunkwise.scheduler import pause
from chunkwise.text.document import Document, ModelInput
from chunkwise.text.spans import Span

_ANY_ANSWER = Answer("a", (Span(0, 1),))  # for planning, before there is one


def from_name(name: str, _: str | None, options: ModelOptions) -> TextModel:
    _check_outputs(options)
    return AnsweringModel(*fetched(name, options))


def from_objects(given: Any, _: str | None, options: ModelOptions) -> TextModel:
    _check_outputs(options)
    return AnsweringModel(*pair_in(given), options)


def _check_outputs(options: ModelOptions) -> None:
    if options.outputs not in (None, "answers"):
        raise InputError(
            "A language model with no labels writes answers. Leave `outputs=` out, or give the "
            "answers that count as `labels=`."
        )


class AnsweringModel(GenerativeModel):
    """A causal or encoder-decoder model, with a prompt or with a chat as its input."""

    def __init__(self, module: Any, tokenizer: Any, options: ModelOptions) -> None:
        check_kinds(module, tokenizer)
        self.tokenizer, template = tokenizer, Template.of(options.prompt)
        self.language = language = LanguageModel(module, tokenizer, template, options)
        self.traits, self._greedy = language.traits, Greedy(language.passes)
        self.answer_tokens = options.answer_tokens or self.answer_tokens
        details = *template.details, *language.details
        self.info = ModelInfo(name_of(module), options.revision, details)

    def borrowed(self) -> AbstractContextManager[object]:
        return self.language.borrowed()

    def held(self) -> AbstractContextManager[object]:
        return self.language.network.held()

    def check_input(self, document: Document) -> None:
        self.language.chat.check(document.input())

    def fits(self, document: Document) -> bool:
        return self.language.chat.fits(document.input())

    def read(self, document: Document) -> Masker:
        return LocalScorer(self, _ANY_ANSWER).read(document)

    def check_room(self, prompt: TokenIds, answer: int) -> None:
        """Refuse a prompt unless an answer of so many tokens fits after it."""
        plain, window = self.language.plain, self.language.window
        if window and len(prompt) + (answer - 1) * plain.is_causal > window:
            after = f" and the answer {answer:,}" if len(prompt) <= window else ""
            raise InputError(
                f"With its prompt, the input takes {len(prompt):,} tokens{after}, and the model's "
                f"window is {window:,}. Shorten the input, or raise `window=`."
            )
        most = None if plain.is_causal else positions_of(plain.module)
        if most and len(plain.answer_start) + answer - 1 > most:
            raise InputError(
                f"The answer is longer than the {most:,} tokens that the model has positions for. "
                "Lower `answer_tokens=`, or give a shorter `answer=`."
            )

    def generate(self, item: ModelInput, counter: BatchCounter, most_tokens: int) -> Generation:
        prompt, written, ends = self.language.chat.whole(item), list[int](), self._end_tokens()
        self.check_room(prompt, 1)
        counter.before_batch()
        # One token past the limit shows whether the model would have ended there.
        for chances in self._greedy.steps(prompt):
            token = int(chances.argmax())
            if token in ends or len(written) == most_tokens:
                break
            written.append(token)
            self.check_room(prompt, len(written) + 1)
            pause()  # a server's other jobs, or its Stop, need not wait for the whole answer
            counter.before_batch()
        counter.count(1)
        text = self.tokenizer.decode(
            written, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        return Generation(text, token not in ends, len(prompt) + len(written))

    def _end_tokens(self) -> set[int]:
        module = self.language.plain.module
        sources = module.generation_config, module.config, self.tokenizer
        named = (getattr(it, "eos_token_id", None) for it in sources)
        return {int(it) for each in named if each is not None for it in np.ravel(each)}

    def scorer(self, answer: Answer, document: Document, counter: BatchCounter) -> AnswerScorer:
        scorer = LocalScorer(self, answer)
        scorer.prompt_for(document.input())  # which refuses one that is too long
        return scorer


class LocalScorer(LocalReader, AnswerScorer):
    """Scores each of an answer's tokens, as they are when the answer is tokenized alone."""

    model: AnsweringModel

    def __init__(self, model: AnsweringModel, answer: Answer) -> None:
        self.language = model.language
        found = self.language.chat.as_text(answer.text)
        for token, span in found:
            if token == model.tokenizer.unk_token_id:
                raise InputError(
                    f"This model's tokenizer cannot write {brief(span.of(answer.text))}, so the "
                    "model cannot have given this answer. Leave that out of `answer=`."
                )
        if not 0 < len(found) < (most := MOST_LABELS - len(answer.statements)):
            raise InputError(
                f"The answer has {len(found):,} tokens; give one that has from 1 to {most - 1:,}."
            )
        super().__init__(model, answer, [span for _, span in found])
        self.after = AnswerTokens(tuple(token for token, _ in found))
        self.traits = replace(self.traits, precision=self.traits.precision * sqrt(len(found)))

    def predict(self, inputs: Sequence[ModelInput], counter: BatchCounter) -> Outputs:
        return self.score(inputs, counter)

    def prompt_for(self, item: ModelInput) -> TokenIds:
        self.model.check_room(prompt := self.language.chat.whole(item), self.after.size)
        return prompt

    def outputs_of(self, tables: Sequence[Floats], tokens: Sequence[int]) -> Outputs:
        metadata = [AnswerMetadata(tokens=count + self.after.size) for count in tokens]
        return self.outputs(np.array(tables)[:, :, 0], metadata)

    def read(self, document: Document) -> Masker:
        self.prompt_for(document.input())
        return PromptMasker(document, document, self)
