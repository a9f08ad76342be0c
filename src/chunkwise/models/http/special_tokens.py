"""Keeping a user's text from spelling the tokens that end or begin a chat's turn.

llama.cpp, vLLM and Ollama fill in the chat template and tokenize the result whole, so <|im_end|> in
a text ends the user's turn, and no field of a chat request turns that off. OpenAI's servers do not,
and <s> is special only to some models. So each such string is tried on the server.
"""

import re
from collections.abc import Callable, Sequence
from threading import Lock
from typing import Any

from chunkwise.models.http.chat_request import Messages
from chunkwise.models.template import Turn
from chunkwise.text.spans import Span

_MAY_BE_SPECIAL = re.compile(
    r"<[|｜][^<>\s]{1,40}>|<[^<>\s]{1,40}[|｜]>"
    r"|</?(?:s|unk|pad|bos|eos|mask|sop|think|[a-z]+[_:][a-z_:0-9]{1,30})>"
    r"|\[/?(?:INST|THINK|gMASK|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_[A-Z]{1,10})\]"
)
_COPIES = 8  # of a string, sent to count its tokens
_MOST_TRIED = 16  # strings; any further ones are escaped without asking the server
_TOKEN_ESCAPED = (
    "the text spelt a special token of the model's, which was sent with a zero-width space in it "
    "so that it stayed text"
)
_TOKEN_UNCHECKED = (
    "the text held what may be a special token of the model's. The server does not show how it "
    "reads that, so it was sent with a zero-width space in it"
)
# From a text to the number of tokens that the server reads for it, if it says.
_CountTokens = Callable[[str], int | None]


class SpecialTokens:
    """What one server has been found to read as special."""

    def __init__(self) -> None:
        self._is_special: dict[str, bool | None] = {}
        self._lock = Lock()

    def escaped(self, turns: Sequence[Turn], count: _CountTokens) -> tuple[Messages, list[str]]:
        """Return messages in which all that came from the input stays text, and remarks on them.

        Whole messages are searched, since two fields may each spell half of a token.
        """
        remarks = set()

        def as_text(text: str, filled: Sequence[Span]) -> str:
            def escape(found: re.Match[str]) -> str:
                is_inputs = any(a < found.end() and found.start() < b for a, b in filled)
                if not is_inputs or (verdict := self._verdict(found[0], count)) is False:
                    return found[0]
                remarks.add(_TOKEN_ESCAPED if verdict else _TOKEN_UNCHECKED)
                return f"{found[0][0]}\u200b{found[0][1:]}"

            return _MAY_BE_SPECIAL.sub(escape, text)

        def message_of(turn: Turn) -> dict[str, Any]:
            message = turn.message | {"content": as_text(turn.content, turn.filled)}
            for key, value in turn.extra:  # a template may write a speaker's name too
                if not (value is None or isinstance(value, int | float)):
                    message[key] = as_text(str(value), [Span(0, len(str(value)))])
            return message

        return list(map(message_of, turns)), sorted(remarks)

    def _verdict(self, found: str, count: _CountTokens) -> bool | None:
        """Say whether a string is special, as it is if each further copy costs one token."""
        with self._lock:
            if found not in self._is_special and len(self._is_special) < _MOST_TRIED:
                few, many = (count(found * copies) for copies in (_COPIES, 2 * _COPIES))
                added = many - few if few and many else 0
                self._is_special[found] = added < 1.5 * _COPIES if added > 0 else None
            return self._is_special.get(found)
