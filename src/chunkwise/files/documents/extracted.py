"""What the document readers share: their result, their limits, and the layout of plain text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from string import ascii_letters, ascii_lowercase

from chunkwise.errors import InputError, counted
from chunkwise.notes import Note

MOST_CHARACTERS = 1_000_000
MOST_UNPACKED = 200_000_000  # bytes
MOST_DEPTH = 200  # of elements inside elements

LINE, PARAGRAPH = 1, 2  # line feeds
_ROMAN_DIGITS = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")
_ROMAN_PLACES = [str.maketrans("ivx", letters) for letters in ("cdm", "xlc", "ivx")]
_SUPERSCRIPTS = str.maketrans("0123456789+-−", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻")
# These fonts draw ticks, signs and Greek in the places of other characters.
SYMBOL_FONTS = {
    "Wingdings": str.maketrans("¨opqrxýþûüJLàèß ", "☐☐☐☐☐☒☒☑✗✓☺☹→→← "),
    "Wingdings 2": str.maketrans("£*OPQRST ", "☐☐✗✓☒☑☒☒ "),
    "Wingdings 3": {},
    "Webdings": str.maketrans("acr ", "✓☐✗ "),
    "Symbol": str.maketrans(
        ascii_letters + "£³¹»´¸®¬·-" + (_same := " !#%&()+,./0123456789:;<=>?[]_{|}°±"),
        "αβχδεφγηιϕκλμνοπθρστυϖωξψζΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ≤≥≠≈×÷→←•−" + _same,
    ),
}
STRUCK = "Words that are struck through, and not tracked as deleted, were taken as any others."


@dataclass(frozen=True)
class ExtractedText:
    """The text that the model is given, and an account of it. Plain text has only ``text``."""

    text: str
    kind: str | None = None  # "e-mail"
    source: str | None = None  # "the e-mail's subject and its plain-text body"
    left_out: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()  # whole sentences, on what may be wrong with the text

    @property
    def notes(self) -> tuple[Note, ...]:
        # A run keys its results by these words too: rewording them would explain documents again.
        if self.source is None:
            return ()
        left_out = f" Left out: {'; '.join(self.left_out)}." if self.left_out else ""
        account = Note("extracted-text", f"The model was given {self.source}.{left_out}")
        return account, *(Note("extraction-warning", warning) for warning in self.warnings)


class Unreadable(InputError):
    """A document cannot be read. The message follows the file's name: "is encrypted; …"."""


def over_the_limit(limit: str, remedy: str = "explain it in parts") -> Unreadable:
    return Unreadable(f"is over the limit of {limit}; {remedy}.")


def damaged(kind: str, how: str) -> Unreadable:
    return Unreadable(f"cannot be read as {kind} ({how}); copy or save it again.")


def check_length(characters: int) -> None:
    if characters > MOST_CHARACTERS:
        raise over_the_limit(f"{MOST_CHARACTERS:,} characters of text")


def too_deep() -> Unreadable:
    return over_the_limit(f"{MOST_DEPTH} levels of nesting", "save it as plain text")


def counted_each(counts: Mapping[str, int]) -> list[str]:
    """Return phrases such as "2 pictures"."""
    return [counted(count, noun) for noun, count in counts.items() if count]


def in_words(phrases: Iterable[str]) -> str:
    *most, last = phrases
    return f"{', '.join(most)} and {last}" if most else last


class Flow:
    """Builds plain text from words, lines and blocks, without stray blank lines."""

    def __init__(self) -> None:
        self._done: list[str] = []
        self._line: list[str] = []
        self._gap = self._length = 0

    def write(self, words: str | None) -> None:
        self._line.append(words or "")

    def end_line(self) -> None:
        """End the line, as <br> does. A second call in a row leaves a blank line."""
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
        """Add a table row. One that only lays out long passages, as in e-mails, becomes blocks."""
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
    return f"{'#' * min(level, 6)} {' '.join(text.split())}" if text else ""


def list_item(mark: str, text: str) -> str:
    indented = re.sub(r"\n(?!\n)", "\n" + " " * (len(mark) + 1), text)
    return f"{mark} {indented}" if text else ""


def quoted(text: str) -> str:
    return "\n".join(f"> {line}".rstrip() for line in text.split("\n")) if text else ""


def raised(text: str) -> str:
    """Write a superscript number in superscript digits, so that 10² is not read as 102."""
    return text.translate(_SUPERSCRIPTS) if re.fullmatch(r"[-−+\d,]+", text) else text


def as_drawn(text: str, font: str | None) -> list[str]:
    """Return the characters that a font draws for a text, with "" for each that is unknown."""
    if (drawn := SYMBOL_FONTS.get(font or "")) is None:
        return ["" if "\uf000" <= it <= "\uf0ff" else it for it in text]
    # Word stores a symbol either at its place in the font, or at U+F000 plus that.
    places = (ord(it) - 0xF000 if "\uf000" <= it <= "\uf0ff" else ord(it) for it in text)
    return [chr(drawn.get(at, at)) if at in drawn or at > 0xFF else "" for at in places]


def numeral(number: int, style: str) -> str:
    """Write a list item's number. ``style`` is how the list begins: 1, 01, a, A, i or I."""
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
