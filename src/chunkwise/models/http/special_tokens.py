"""Keeping a user's text from spelling the tokens that end a turn of a chat, or begin one.

llama.cpp, vLLM and Ollama fill in the chat template and tokenize the result whole, so <|im_end|>
in a text ends the user's turn. OpenAI's servers do not, and <s> is special only to some models.
"""

import re
from collections.abc import Callable
from threading import Lock

_SPECIAL = re.compile(
    r"<[|｜][^<>\s]{1,40}>|<[^<>\s]{1,40}[|｜]>"
    r"|</?(?:s|unk|pad|bos|eos|mask|sop|think|[a-z]+[_:][a-z_:0-9]{1,30})>"
    r"|\[/?(?:INST|THINK|gMASK|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_[A-Z]{1,10})\]"
)
_COPIES = 8
_MOST_TRIED = 16  # strings; any others are broken unasked
_BROKEN = (
    "the text spelt a special token of the model's, which was sent with a zero-width space in it "
    "so that it stayed text"
)
_UNKNOWN = (
    "the text held what may be a special token of the model's. It was sent as it is, and the "
    "server does not show how it was read"
)
# From a text to the number of tokens that the server reads for it, if it says.
Count = Callable[[str], int | None]


class SpecialTokens:
    def __init__(self) -> None:
        self._is_special: dict[str, bool | None] = {}
        self._lock = Lock()

    def escaped(self, text: str, count: Count) -> tuple[str, tuple[str, ...]]:
        """Return a text that the server will read as text, and remarks on it."""
        verdicts = {found: self._verdict(found, count) for found in _SPECIAL.findall(text)}
        for found in filter(verdicts.get, verdicts):
            text = text.replace(found, f"{found[0]}\u200b{found[1:]}")
        remarks = {True: _BROKEN, None: _UNKNOWN}
        return text, tuple(it for verdict, it in remarks.items() if verdict in verdicts.values())

    def _verdict(self, found: str, count: Count) -> bool | None:
        """It is special if each further copy of it costs one token."""
        with self._lock:
            if found not in self._is_special and len(self._is_special) < _MOST_TRIED:
                few, many = (count(found * copies) for copies in (_COPIES, 2 * _COPIES))
                added = many - few if few and many else 0
                self._is_special[found] = added < 1.5 * _COPIES if added > 0 else None
            return self._is_special.get(found, True)
