"""Makes users' text safe to display, by replacing control characters with visible stand-ins."""

import regex

_LINE_END = regex.compile(r"\r\n?|[\f\x85\u2028\u2029]")
# Control codes, lone surrogates, and the marks that reverse the direction of later text.
_ACTIVE = regex.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\p{Cs}\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    if text.isprintable():  # as most text is, and then neither pattern can match
        return text
    return str(_ACTIVE.sub(_stand_in, _LINE_END.sub("\n", text)))


def one_line(text: str, limit: int | None = None) -> str:
    """Return printable text on one line, shortened with an ellipsis to ``limit`` characters."""
    line = " ".join(printable(text).split())
    return line if limit is None or len(line) <= limit else line[: limit - 1].rstrip() + "…"


def _stand_in(match: regex.Match) -> str:
    code = ord(match[0])
    return chr(0x2400 + code) if code < 0x20 else "\ufffd"  # ␛ for escape, and so on
