"""A local language model that writes answers, and scores a given one."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from chunkwise.errors import InputError, brief
from chunkwise.models.base import ModelInfo, TextModel, Timed, Traits
from chunkwise.models.generative import Answer, AnswerScorer, Generation, GenerativeModel
from chunkwise.models.huggingface.anatomy import dtype_name, name_of, positions_of
from chunkwise.models.huggingface.continuation import AnswerTokens, TokenIds
from chunkwise.models.huggingface.greedy import Greedy
from chunkwise.models.huggingface.heads import details_of
from chunkwise.models.huggingface.network import network_for, window_of
from chunkwise.models.huggingface.plain_pass import PlainPass
from chunkwise.models.huggingface.prefix_tree import SharedPrefixPass
from chunkwise.models.huggingface.prompted import (
    _PRECISION,
    PromptMasker,
    PromptTokenizer,
    check_kinds,
    fetched,
    pair_in,
)
from chunkwise.models.masker import MOST_INPUTS_AT_ONCE, BatchCounter, Masker
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import AnswerMetadata, Outputs
from chunkwise.models.template import Template
from chunkwise.text.document import Document, ModelInput


def from_name(name: str, _: str | None, options: ModelOptions) -> TextModel:
    return AnsweringModel(*fetched(name, options))


def from_objects(given: Any, _: str | None, options: ModelOptions) -> TextModel:
    return AnsweringModel(*pair_in(given), options)


class AnsweringModel(GenerativeModel):
    traits = Traits(is_smooth=True)

    def __init__(self, module: Any, tokenizer: Any, options: ModelOptions) -> None:
        check_kinds(module, tokenizer)
        self.tokenizer, template = tokenizer, Template.of(options.prompt)
        self._network = network_for(module, options)
        self.plain = plain = PlainPass(self._network, options.batch_size)
        self.window = window_of(module, tokenizer, options.window)
        self.chat = PromptTokenizer(tokenizer, template, self.window)
        precision = _PRECISION.get(self._network.half_precision, self.traits.precision)
        self.passes = SharedPrefixPass(plain, self.chat.instructions(), precision)
        self._greedy = Greedy(plain, precision)
        self.at_once = MOST_INPUTS_AT_ONCE if options.cache is None else 32
        self.answer_tokens = options.answer_tokens or self.answer_tokens
        details = *template.details, ("dtype", dtype_name(module.dtype))
        details += tuple(details_of(self.window, options))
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

    def check_input(self, document: Document) -> None:
        self.chat.check(document.input())

    def fits(self, document: Document) -> bool:
        return self.chat.fits(document.input())

    def read(self, document: Document) -> Masker:
        self.prompt_for(document.input(), 1)
        return _AnswerMasker(document, document, self)

    score = GenerativeModel.predict

    def prompt_for(self, item: ModelInput, answer: int) -> TokenIds:
        """Return an input's tokens, or refuse it if so many of an answer's do not fit after it."""
        prompt = self.chat.whole(item)
        length = len(prompt) + (answer - 1 if self.plain.is_causal else 0)
        if self.window is not None and length > self.window:
            after = f" and the answer {answer:,}" if length > len(prompt) else ""
            raise InputError(
                f"With its prompt, the input takes {len(prompt):,} tokens{after}, and the model's "
                f"window is {self.window:,}. Shorten the input, or raise `window=`."
            )
        most = None if self.plain.is_causal else positions_of(self.plain.module)
        if most and len(self.plain.answer_start) + answer - 1 > most:
            raise InputError(f"The answer is past the model's limit of {most:,} tokens.")
        return prompt

    def generate(
        self, item: ModelInput, counter: BatchCounter, most_tokens: int | None = None
    ) -> Generation:
        prompt, written = self.prompt_for(item, 1), list[int]()
        module = self.plain.module
        sources = module.generation_config, module.config, self.tokenizer
        named = [getattr(it, "eos_token_id", None) for it in sources]
        ends = {int(it) for each in named if each is not None for it in np.ravel(each)}
        with self._network.borrowed():
            steps, is_cut = self._greedy.steps(prompt), False
            while not is_cut:
                counter.before_batch()
                if (token := int(next(steps).argmax())) in ends:
                    break
                if not (is_cut := len(written) == (most_tokens or self.answer_tokens)):
                    written.append(token)
        counter.count(1)
        text = self.tokenizer.decode(
            written, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        return Generation(text, is_cut, len(prompt) + len(written))

    def scorer(self, answer: Answer, document: Document, counter: BatchCounter) -> AnswerScorer:
        scorer = LocalScorer(self, answer)
        scorer.read(document)
        return scorer


class LocalScorer(AnswerScorer, Timed):
    model: AnsweringModel

    def __init__(self, model: AnsweringModel, answer: Answer) -> None:
        found = model.chat.as_text(answer.text)
        for token, span in found:
            if token == model.tokenizer.unk_token_id:
                raise InputError(
                    f"This model's tokenizer cannot write {brief(span.of(answer.text))}, so the "
                    "model cannot have given this answer. Leave that out of `answer=`."
                )
        super().__init__(model, answer, [span for _, span in found])
        self._after = AnswerTokens(tuple(token for token, _ in found))
        self.chat, self.passes, self.at_once = model.chat, model.passes, model.at_once

    def predict(self, inputs: Sequence[ModelInput], counter: BatchCounter) -> Outputs:
        size = self._after.size
        prompts = [self.model.prompt_for(item, size) for item in inputs]
        values, left = np.empty((len(inputs), size)), len(inputs)
        counter.before_batch()
        for found in self.passes.tables(prompts, self._after):
            values[list(found)] = [table[:, 0] for table in found.values()]
            counter.count(len(found))
            if left := left - len(found):
                counter.before_batch()
        return self.outputs(values, [AnswerMetadata(tokens=len(it) + size) for it in prompts])

    score = predict

    def read(self, document: Document) -> Masker:
        self.model.prompt_for(document.input(), self._after.size)
        return _AnswerMasker(document, document, self)

    def seconds(self, document: Document) -> float | None:
        tokens = len(self.chat.whole(document.input())) + self._after.size
        return float(2 * self.model.plain.module.num_parameters() * tokens / 7e10)


class _AnswerMasker(PromptMasker):
    keeps_line_ends = False
