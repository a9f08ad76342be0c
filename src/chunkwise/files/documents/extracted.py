"""What every kind of document is read into, and the limits that they share."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from chunkwise.errors import InputError, counted

MOST_CHARACTERS = 1_000_000
MOST_UNPACKED = 200_000_000  # bytes
MOST_DEPTH = 200  # of elements inside elements


@dataclass(frozen=True)
class ExtractedText:
    """This is the text that the model is given. A plain text has nothing else to tell."""

    text: str
    kind: str | None = None  # "e-mail"
    source: str | None = None  # "the e-mail's subject and its plain-text body"
    left_out: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()  # whole sentences, on what may be wrong with the text

    @property
    def notes(self) -> tuple[str, ...]:
        if self.source is None:
            return ()
        left_out = f" Left out: {'; '.join(self.left_out)}." if self.left_out else ""
        return (f"The model was given {self.source}.{left_out}", *self.warnings)


class Unreadable(InputError):
    """The message is what follows the file's name: "is encrypted; …"."""


def over_the_limit(limit: str, remedy: str = "explain it in parts") -> Unreadable:
    return Unreadable(f"is over the limit of {limit}; {remedy}.")


def damaged(kind: str, how: str) -> Unreadable:
    return Unreadable(f"cannot be read as {kind} ({how}); copy or save it again.")


def check_length(characters: int) -> None:
    if characters > MOST_CHARACTERS:
        raise over_the_limit(f"{MOST_CHARACTERS:,} characters of text")


def too_deep() -> Unreadable:
    return over_the_limit(f"{MOST_DEPTH} levels of nesting", "save it as plain text")


def tallied(counts: Mapping[str, int]) -> list[str]:
    """Return phrases such as "2 pictures"."""
    return [counted(count, noun) for noun, count in counts.items() if count]


def in_words(phrases: Iterable[str]) -> str:
    *most, last = phrases
    return f"{', '.join(most)} and {last}" if most else last
