"""From a user's text to the tokens of the whole prompt, inside the model's chat template."""

from bisect import bisect_left
from itertools import pairwise
from typing import Any

from chunkwise.errors import InputError, ModelError, describe
from chunkwise.models.huggingface.label_tokens import TokenIds
from chunkwise.models.prompt import Prompt, single_text
from chunkwise.text.document import ModelInput
from chunkwise.text.spans import Span, encodable, owners

_MARK = "\ue000message\ue000"  # stands for the message while the template is filled
_LEAST_ROOM = 4  # tokens of text
_CHARACTERS_PER_TOKEN = 10  # generously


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
        for piece in self._prompt.pieces[:-1]:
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
