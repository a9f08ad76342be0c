"""An input in its prompt, as a language model's tokens."""

from bisect import bisect_left
from typing import Any

from chunkwise.errors import InputError
from chunkwise.models.huggingface.chat import BEGUN_ANSWER, NEW_ANSWER, ChatTemplate, Written
from chunkwise.models.huggingface.continuation import TokenIds
from chunkwise.models.template import Template, Turn
from chunkwise.text.document import ModelInput
from chunkwise.text.spans import Span, encodable

_LEAST_ROOM = 4  # tokens of text
_CHARACTERS_PER_TOKEN = 10  # generously


class PromptTokenizer:
    """A prompt inside a tokenizer's chat template.

    ``room`` is the most tokens that the whole may have. To fit it, a plain text is cut, and never
    the prompt. Fields and chats that do not fit are refused: nothing says which should give way.
    """

    def __init__(self, tokenizer: Any, template: Template, room: int | None) -> None:
        self._tokenizer, self._template, self._room = tokenizer, template, room
        # A network cannot run on no tokens, so the empty prompt is the mark that starts a text.
        self._start: TokenIds = (tokenizer.bos_token_id or tokenizer.eos_token_id or 0,)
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

    def tokens(self, item: ModelInput) -> TokenIds:
        if isinstance(item, str):
            found = self.whole(text := self._head(item))
            return found if self._has_room(found) else self.whole(text[: self.reach(text)])
        if not self._has_room(found := self.whole(item)):
            raise InputError(
                f"With its prompt, the input takes {len(found):,} tokens, and the window has room "
                f"for {self._room:,}. Shorten it, or raise `window=`; or hold all but one of its "
                'texts, and give `long="windows"`.'
            )
        return found

    def fits(self, item: ModelInput) -> bool:
        return self._has_room(self.whole(self._head(item) if isinstance(item, str) else item))

    def reach(self, text: str) -> int:
        """Return how many of a text's characters fit in the prompt."""
        if self.fits(head := self._head(text)):
            return len(head)
        ends = [0, *(span.end for span in self.token_spans(head)[: self._room])]
        return ends[bisect_left(ends, True, key=lambda end: not self.fits(head[:end])) - 1]

    def whole(self, item: ModelInput) -> TokenIds:
        """Return the tokens of an input in its prompt, however many they are."""
        return self._encoded(self._template.turns(item))

    def placed(self, item: ModelInput) -> tuple[Written, TokenIds, list[Span]]:
        """Return what the model reads, its tokens, and their places in it."""
        written = self._chat.write(self._template.turns(item))
        ids, spans = self._chat.encode(written)
        return (written, tuple(ids), spans) if ids else (written, self._start, [Span(0, 0)])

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

    def _encoded(self, turns: list[Turn]) -> TokenIds:
        return tuple(self._chat.encode(self._chat.write(turns))[0]) or self._start

    def _has_room(self, tokens: TokenIds) -> bool:
        return self._room is None or len(tokens) <= self._room
