"""The window of a function or an endpoint whose tokenizer the user has given."""

import os
import re
from collections.abc import Sequence
from typing import Any

from transformers import PreTrainedTokenizerFast

from chunkwise.errors import InputError, brief
from chunkwise.models.counting import BatchCounter
from chunkwise.models.huggingface.heads import Template, stated_limit
from chunkwise.models.huggingface.source import Source, loading
from chunkwise.models.huggingface.tokenization import Tokenizer
from chunkwise.models.masker import Masker, Predict, whole_tokens
from chunkwise.models.outputs import Outputs
from chunkwise.text.document import Document
from chunkwise.text.spans import Span

# The second is matched on reversed text, and takes the space that a first token may hold.
_REST_OF_A_WORD, _START_OF_A_WORD = re.compile(r"\S{0,40}"), re.compile(r"\S{0,40}\s?")


class TokenWindow:
    """A window in tokens. Its ``size`` is None if neither the user nor the tokenizer states one."""

    def __init__(self, tokenizer: object, size: int | None) -> None:
        loaded = _loaded(tokenizer)
        self.size = size or stated_limit(loaded)
        self._tokenizer = Tokenizer(loaded, self.size, None)

    def fits(self, document: Document) -> bool:
        return all(map(self._tokenizer.fits, Template().fill(document.input())))

    def read(
        self, document: Document, predict: Predict, batch_size: int, is_checked: bool
    ) -> Masker:
        """Return the masker of the part of a document that fits in the window.

        If ``is_checked``, the self-check sends the whole document, and so confirms that the model
        ignores the rest.
        """
        encoding = self._encoded(document)
        seen = Document(document.text, encoding.seen)
        if seen != document and self._encoded(seen).tokens.as_bytes() != encoding.tokens.as_bytes():
            # The window ends inside a word, whose start alone has other tokens. Send all of it.
            seen = Document(document.text, tuple(_widened(document, seen)))
        masker = _WindowMasker(document, seen, predict, batch_size, encoding.spans)
        masker.knows_tokens = is_checked and seen != document
        return masker

    def _encoded(self, document: Document) -> Any:
        return self._tokenizer.encode(document, *Template().fill(document.input()))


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
