"""Plain text that keeps a document's structure, in the marks that people type for it."""

import re
from collections.abc import Sequence
from string import ascii_lowercase

from chunkwise.files.documents.extracted import check_length

LINE, PARAGRAPH = 1, 2  # line feeds
_ROMAN_DIGITS = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")
_ROMAN_PLACES = [str.maketrans("ivx", letters) for letters in ("cdm", "xlc", "ivx")]
_SUPERSCRIPTS = str.maketrans("0123456789+-−", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻")


class Flow:
    """Words are gathered into lines, and lines into a text with no stray blank ones."""

    def __init__(self) -> None:
        self._done: list[str] = []
        self._line: list[str] = []
        self._gap = self._length = 0

    def write(self, words: str | None) -> None:
        self._line.append(words or "")

    def end_line(self) -> None:
        """A second in a row leaves a blank line."""
        self.part(0)
        self._gap = min(self._gap + 1, PARAGRAPH)

    def part(self, gap: int) -> int:
        """Put at least so many line feeds here. Return the length of the line that this ends."""
        line, self._line = " ".join("".join(self._line).split()), []
        self._add(line)
        self._gap = max(self._gap, gap)
        return len(line)

    def block(self, text: str, gap: int) -> None:
        self.part(gap)
        self._add(text)
        self.part(gap)

    def row(self, cells: Sequence[str]) -> None:
        """A row that only lays out longer passages, as in most e-mails, gives them in turn."""
        if any("\n" in cell for cell in cells) or sum(map(bool, cells)) < 2:
            for cell in filter(None, cells):
                self.block(cell, PARAGRAPH)
        else:
            self.block(" | ".join(cells).strip(), LINE)

    def text(self) -> str:
        self.part(0)
        return "".join(self._done)

    def _add(self, text: str) -> None:
        if text:
            self._done.append("\n" * self._gap + text if self._done else text)
            self._length += len(self._done[-1])
            self._gap = 0
            check_length(self._length)


def heading(level: int, text: str) -> str:
    return text and f"{'#' * min(level, 6)} {' '.join(text.split())}"


def list_item(mark: str, text: str) -> str:
    return text and f"{mark} " + re.sub(r"\n(?!\n)", "\n" + " " * (len(mark) + 1), text)


def quoted(text: str) -> str:
    return text and "\n".join(f"> {line}".rstrip() for line in text.split("\n"))


def raised(text: str) -> str:
    """Set level with the rest, 10² would be 102 and a footnote's mark part of a number."""
    return text.translate(_SUPERSCRIPTS) if re.fullmatch(r"[-−+\d,]+", text) else text


def numeral(number: int, style: str) -> str:
    """``style`` is how such a list begins: 1, 01, a, A, i or I."""
    if style in ("a", "A") and 0 < number < 4000:
        times, letter = divmod(number - 1, 26)
        written = ascii_lowercase[letter] * (times + 1)
    elif style in ("i", "I") and 0 < number < 4000:
        digits = zip(f"{number % 1000:03}", _ROMAN_PLACES, strict=True)
        below = (_ROMAN_DIGITS[int(digit)].translate(place) for digit, place in digits)
        written = "m" * (number // 1000) + "".join(below)
    else:
        return f"{number:02}" if style == "01" else str(number)
    return written.upper() if style.isupper() else written
