"""A Hugging Face tokenizer, and where in the user's text each of its tokens came from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from chunkwise.errors import InputError, ModelError, brief, describe
from chunkwise.models.huggingface.chat import NO_ANSWER, ChatTemplate
from chunkwise.models.template import Turn
from chunkwise.text.document import Document
from chunkwise.text.spans import Span, encodable, owners, trimmed

Ids = NDArray[np.int64]
_NO_PLACE = Span(0, 0)  # overlaps nothing, so the token belongs to no chunk


class Filled(NamedTuple):
    """The strings of one sequence: the user's text or pair, and any that a template adds."""

    sides: tuple[str, ...]
    truncation: str = "longest_first"  # the tokenizer's name for the side that is cut first
    is_literal: bool = False  # the sides are fields, in which a special token's name is text
    is_swapped: bool = False  # the document has the second side first
    turns: tuple[Turn, ...] = ()  # of a chat, which has no sides


@dataclass(frozen=True, eq=False)
class Tokens:
    """One sequence, as a network takes it."""

    ids: Ids
    types: Ids | None  # which side of a pair, where the tokenizer says so

    def as_bytes(self) -> bytes:
        return self.ids.tobytes() + (b"" if self.types is None else self.types.tobytes())


@dataclass(frozen=True, eq=False)
class Encoding:
    """A document's tokens, with their places in its text."""

    tokens: Tokens
    spans: list[Span]  # in the document's text, one for each token
    seen: tuple[Span, ...]  # of each part of the document, what fits in the window


class Tokenizer:
    """A fast tokenizer and the model's window.

    If ``cuts`` is false, every text is read whole, and the window only sets the size of the parts
    into which a long text is split.
    """

    def __init__(
        self, tokenizer: Any, window: int | None, pad_id: int | None, cuts: bool = True
    ) -> None:
        if not getattr(tokenizer, "is_fast", False):
            raise ModelError(
                f"{type(tokenizer).__name__} cannot say where its tokens are in the text. Use a "
                "fast tokenizer, or wrap the model in a function of a list of texts."
            )
        self._tokenizer = tokenizer
        self.window, self.cuts = window, cuts
        # A filler takes the place of hidden tokens, so it must have no other role. GPT-2's unknown
        # token also ends and pads a text. It can still be the baseline of Integrated Gradients.
        other_roles = (None, pad_id, tokenizer.pad_token_id, tokenizer.eos_token_id)
        self.baselines = {"unk": tokenizer.unk_token_id, "mask": tokenizer.mask_token_id}
        self.fillers: dict[str, int] = {
            name: token for name, token in self.baselines.items() if token not in other_roles
        }

    @property
    def removals(self) -> tuple[str, ...]:
        """The ways in which tokens can be hidden, the best first."""
        offered = (*self.fillers, "delete")
        return tuple(rule for rule in ("unk", "delete", "mask") if rule in offered)

    def check(self, filled: Filled) -> None:
        """Refuse a chat or fields that would not reach the network as what they are."""
        if filled.turns:
            if not self._chat.exists:
                raise InputError(
                    "This classifier's tokenizer has no chat template, so nothing says how it "
                    "reads a chat. Set its chat_template, or wrap the model in a function of a "
                    "list of chats, which joins the messages as they were joined in training."
                )
            self._chat.check(filled.turns)
        for side in filled.sides if filled.is_literal else ():
            if found := self._chat.control_in(encodable(side), split_special_tokens=True):
                raise InputError(
                    f"A field spells {brief(found)}, which this tokenizer reads only as a special "
                    "token. Remove it; or to have it read so, give a text or a pair."
                )

    def call(self, filled: Filled, **keywords: Any) -> Any:
        """Return the tokenizer's own output, cut to the window."""
        if self.window is not None and self.cuts:
            keywords = {"truncation": filled.truncation, "max_length": self.window, **keywords}
        if filled.is_literal:
            keywords["split_special_tokens"] = True
        try:
            # In lists, or an empty second side would make a pair a single text.
            return self._tokenizer(*([encodable(side)] for side in filled.sides), **keywords)
        except Exception as error:
            raise ModelError(
                f"The tokenizer failed ({describe(error)}). If the window is too small for the "
                "hypothesis or the text, raise `window=`."
            ) from error

    def plain(self, filled: Filled) -> Tokens:
        if filled.turns:
            return self._whole(self._chat.encode(self._chat.write(filled.turns))[0])
        return self.not_empty(_tokens(self.call(filled)))

    def fits(self, filled: Filled) -> bool:
        if self.window is not None and filled.turns:
            return len(self._chat.encode(self._chat.write(filled.turns))[0]) <= self.window
        return self.window is None or len(self._uncut(filled)) <= self.window

    def encode(self, document: Document, filled: Filled) -> Encoding:
        if filled.turns:
            return self._encode_chat(document, filled.turns)
        order = slice(None, None, -1 if filled.is_swapped else 1)
        parts = document.parts[order]
        encoded = self.call(filled, return_offsets_mapping=True)
        sides = encoded.sequence_ids(0)
        spans = [
            _NO_PLACE
            if side is None or side >= len(parts)
            else _placed(document.text, parts[side], start, end)
            for side, (start, end) in zip(sides, encoded["offset_mapping"][0], strict=True)
        ]
        seen = list(parts)
        if len(sides) == self.window:
            uncut = self._uncut(filled)
            for side, part in enumerate(parts):
                read = [span for span, owner in zip(spans, sides, strict=True) if owner == side]
                if not read:
                    seen[side] = Span(part.start, part.start)
                elif len(read) < uncut.count(side):
                    from_left = self._tokenizer.truncation_side == "left"
                    start, end = (
                        (read[0].start, part.end) if from_left else (part.start, read[-1].end)
                    )
                    seen[side] = Span(start, end)
        return Encoding(_tokens(encoded), spans, tuple(seen[order]))

    def _encode_chat(self, document: Document, turns: tuple[Turn, ...]) -> Encoding:
        written = self._chat.write(turns)
        for copy in written.copies:
            if copy.span.of(written.text) != copy.source.of(turns[copy.turn].content):
                raise InputError(
                    f"This classifier's chat template rewrites message {copy.turn}, so its tokens "
                    "have no place in it. Wrap the model in a function of a list of chats."
                )
        ids, places = self._chat.encode(written)
        spans = [_NO_PLACE] * len(ids)
        for at, owner in enumerate(owners(places, [copy.span for copy in written.copies])):
            if owner >= 0:
                turn, source, span = written.copies[owner]
                start = document.parts[turn].start
                part = Span(start + source.start, start + source.end)
                edges = (max(edge - span.start, 0) for edge in places[at])
                spans[at] = _placed(document.text, part, *edges)
        return Encoding(self._whole(ids), spans, document.parts)

    def _whole(self, ids: list[int]) -> Tokens:
        """Return a chat's tokens. It is never cut, as its end is what such a model judges."""
        if self.window is not None and self.cuts and len(ids) > self.window:
            raise InputError(
                f"The chat takes {len(ids):,} tokens, and the model reads {self.window:,}. Leave "
                "out some messages, or raise `window=`; or hold all but one message, and give "
                '`long="windows"`.'
            )
        return self.not_empty(Tokens(np.array(ids, dtype=np.int64), None))

    @cached_property
    def _chat(self) -> ChatTemplate:
        return ChatTemplate(self._tokenizer, NO_ANSWER)

    def not_empty(self, tokens: Tokens) -> Tokens:
        """Give the empty text one special token, since a decoder cannot run on no tokens."""
        if len(tokens.ids):
            return tokens
        tokenizer = self._tokenizer
        marks = (tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.unk_token_id)
        mark = next((each for each in marks if each is not None), None)
        if mark is None:
            raise ModelError(
                "The tokenizer has no token to stand for the empty text; wrap the model in a "
                "function that scores it."
            )
        return Tokens(np.array([mark]), None if tokens.types is None else np.zeros(1, np.int64))

    def _uncut(self, filled: Filled) -> list[int | None]:
        encoded = self.call(filled, truncation=False, max_length=None, verbose=False)
        return list(encoded.sequence_ids(0))


def _tokens(encoded: Any) -> Tokens:
    types = encoded.get("token_type_ids")
    return Tokens(
        np.array(encoded["input_ids"][0], dtype=np.int64),
        None if types is None else np.array(types[0], dtype=np.int64),
    )


def _placed(text: str, part: Span, start: int, end: int) -> Span:
    """Return a token's span without its leading space. An empty one takes the next character."""
    span = Span(part.start + start, min(part.start + max(end, start + 1), part.end))
    if text[span.start : span.end].isalnum():  # as most are
        return span
    return (trimmed(text, [span]) or [span])[0]
