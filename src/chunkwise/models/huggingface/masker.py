"""Models and maskers that work on a Hugging Face tokenizer's tokens.

A ``TokenModel`` takes token ids, so its masker tokenizes a document once and hides chunks as ids.
``TokenWindow`` is for a function or an endpoint, which is given strings: the tokenizer only shows
how much it reads. ONNX models and functions use this module too, so it must not import torch.
"""

import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from transformers import PreTrainedTokenizerFast

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.errors import InputError, brief
from chunkwise.models.base import ModelInfo, TextModel, Traits
from chunkwise.models.huggingface.heads import Readout, Template, stated_limit
from chunkwise.models.huggingface.source import Source, loading
from chunkwise.models.huggingface.tokenization import Encoding, Filled, Tokenizer, Tokens
from chunkwise.models.masker import (
    MOST_INPUTS_AT_ONCE,
    NOT_COUNTED,
    BatchCounter,
    Masked,
    Masker,
    Predict,
    StopsOnly,
    whole_tokens,
)
from chunkwise.models.outputs import Outputs
from chunkwise.text.document import Document, ModelInput
from chunkwise.text.spans import Span, owners

# The second is matched on reversed text, and takes the space that a first token may hold.
_REST_OF_A_WORD, _START_OF_A_WORD = re.compile(r"\S{0,40}"), re.compile(r"\S{0,40}\s?")
_FIXED_COST = 8  # of a sequence, in tokens


class TokenScorer(Protocol):
    """A torch network or an ONNX graph."""

    def logits(self, sequences: Sequence[Tokens], counter: BatchCounter) -> Floats: ...


_Scorer = TypeVar("_Scorer", bound=TokenScorer)


class TokenModel(TextModel, Generic[_Scorer]):
    """A classifier in four stages, which a text passes through in the order of the arguments."""

    def __init__(
        self,
        template: Template,
        tokenizer: Tokenizer,
        network: _Scorer,
        readout: Readout,
        info: ModelInfo,
    ) -> None:
        self.template, self.tokenizer = template, tokenizer
        self.network, self.readout, self.info = network, readout, info
        self.traits = Traits(removals=tokenizer.removals, is_smooth=True)

    def predict(self, inputs: Sequence[ModelInput], counter: BatchCounter) -> Outputs:
        logits = []
        for item in inputs:
            sequences = list(map(self.tokenizer.plain, self.template.fill(item)))
            logits.append(self.network.logits(sequences, NOT_COUNTED))
            counter.count(1)
        return self.readout.outputs(np.array(logits))

    def score(self, inputs: list[list[Tokens]], counter: BatchCounter) -> Outputs:
        return self.readout.outputs(logits_of_inputs(self.network.logits, inputs, counter))

    def check_input(self, document: Document) -> None:
        if document.form:
            self.tokenizer.check(self.template.fill(document.input())[0])

    def read(self, document: Document) -> Masker:
        return TokenMasker(document, self)

    def fits(self, document: Document) -> bool:
        return all(map(self.tokenizer.fits, self.template.fill(document.input())))


def logits_of_inputs(
    logits: Callable[[Any, BatchCounter], Floats], inputs: list[list[Any]], counter: BatchCounter
) -> Floats:
    """Score inputs that have the same number of sequences: (inputs, sequences, logits)."""
    # An input is one call however many sequences it has, so only the last one counts it.
    *others, last = zip(*inputs, strict=True)
    found = [logits(sequences, StopsOnly(counter)) for sequences in others]
    return np.stack([*found, logits(last, counter)], axis=1)


class TokenMasker(Masker):
    """A masker that deletes a hidden chunk's tokens, or puts a filler token in their place."""

    knows_tokens = True

    def __init__(self, document: Document, model: TokenModel[Any]) -> None:
        self._model = model
        sequences = model.template.fill(document.input())
        self._encodings = [model.tokenizer.encode(document, each) for each in sequences]
        widest = max(self._encodings, key=lambda each: each.seen[0].end - each.seen[0].start)
        seen = document.with_parts(widest.seen)
        super().__init__(document, seen, model.predict, MOST_INPUTS_AT_ONCE)
        self._placed = sorted(span for span in widest.spans if span.end > span.start)
        self._sizes: dict[tuple[Span, ...], Floats] = {}  # each span's share of a call's cost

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
        return Masked(inputs, _as_bytes, self._model.score)

    def costs(self, spans: Sequence[Span], removal: str, masks: Masks) -> Floats | None:
        if removal != "delete":
            return None
        key = tuple(spans)
        if key not in self._sizes:
            owner = np.concatenate([each for _, each in self._owned(spans)])
            sizes = np.bincount(owner + 1, minlength=len(spans) + 1)[1:]
            self._sizes[key] = sizes / (len(owner) + _FIXED_COST * len(self._encodings))
        return 1 - ~masks @ self._sizes[key]

    def plain(self, counter: BatchCounter) -> Outputs:
        return self._predict([self.document.input()], counter)

    def _hidden(self, removal: str, tokens: Tokens, stays: Masks) -> Tokens:
        tokenizer, ids, types = self._model.tokenizer, tokens.ids, tokens.types
        if removal != "delete":
            return Tokens(np.where(stays, ids, tokenizer.fillers[removal]), types)
        return tokenizer.not_empty(Tokens(ids[stays], None if types is None else types[stays]))

    def _owned(self, spans: Sequence[Span]) -> list[tuple[Tokens, Indices]]:
        """Return each sequence, with the index of the span that each token is in, or -1."""
        return [(it.tokens, np.array(owners(it.spans, spans), np.intp)) for it in self._encodings]


def _as_bytes(sequences: list[Tokens]) -> bytes:
    return b"".join(tokens.as_bytes() for tokens in sequences)


class TokenWindow:
    """A window in tokens. Its ``size`` is None if neither the user nor the tokenizer states one."""

    def __init__(self, tokenizer: object, size: int | None) -> None:
        loaded = _loaded(tokenizer)
        self.size = size or stated_limit(loaded)
        self._tokenizer = Tokenizer(loaded, self.size, None)

    def fits(self, document: Document) -> bool:
        return self._tokenizer.fits(_sides_of(document))

    def read(
        self, document: Document, predict: Predict, batch_size: int, is_checked: bool
    ) -> Masker:
        """Return the masker of the part of a document that fits in the window.

        If ``is_checked``, the self-check sends the whole document, and so confirms that the model
        ignores the rest.
        """
        encoding = self._encoded(document)
        seen = document.with_parts(encoding.seen)
        if seen != document and self._encoded(seen).tokens.as_bytes() != encoding.tokens.as_bytes():
            # The window ends inside a word, whose start alone has other tokens. Send all of it.
            seen = document.with_parts(_widened(document, seen))
        masker = _WindowMasker(document, seen, predict, batch_size, encoding.spans)
        masker.knows_tokens = is_checked and seen != document
        return masker

    def _encoded(self, document: Document) -> Encoding:
        return self._tokenizer.encode(document, _sides_of(document))


def _sides_of(document: Document) -> Filled:
    if document.form:
        raise InputError(
            "`tokenizer=` shows how much of a text or a pair is read, and cannot know how this "
            "model joins fields or messages. Leave it out; `window=` then counts words."
        )
    return Filled(tuple(document.fields.values()))


class _WindowMasker(Masker):
    has_tokenizer = True

    def __init__(
        self, document: Document, seen: Document, predict: Predict, size: int, placed: list[Span]
    ) -> None:
        super().__init__(document, seen, predict, size)
        self._placed = placed

    def tokens(self, spans: Sequence[Span]) -> list[Span]:
        return whole_tokens(self.seen.text, self._placed, spans)

    def plain(self, counter: BatchCounter) -> Outputs:
        return self._predict([self.document.input()], counter)


def _widened(document: Document, seen: Document) -> list[Span]:
    def reach(pattern: re.Pattern[str], text: str) -> int:
        return found.end() if (found := pattern.match(text)) else 0

    text = document.text
    return [
        Span(
            start - reach(_START_OF_A_WORD, text[whole.start : start][::-1]),
            end + reach(_REST_OF_A_WORD, text[end : whole.end]),
        )
        for whole, (start, end) in zip(document.parts, seen.parts, strict=True)
    ]


def _loaded(given: Any) -> Any:
    if isinstance(given, str | os.PathLike):
        name = os.fspath(given)
        with loading(name):
            if os.path.isfile(name):
                return PreTrainedTokenizerFast(tokenizer_file=name)
            return Source.of(name, None).tokenizer()
    if getattr(given, "is_fast", False):
        return given
    if type(given).__module__.startswith("tokenizers"):
        # transformers copies it, and takes over where and how it truncates.
        return PreTrainedTokenizerFast(
            tokenizer_object=given, model_max_length=(given.truncation or {}).get("max_length")
        )
    raise InputError(
        f"`tokenizer=` must be a fast Hugging Face tokenizer, or its name or folder, not "
        f"{brief(given, 40)}. For any other, state `window=` in words."
    )
