"""Chunks that users define, as a list of spans or with a splitter function of their own."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from operator import index
from typing import Any

from chunkwise.errors import ChunkwiseError, InputError, brief, describe
from chunkwise.importing import IMPORT_PATH, imported
from chunkwise.text.spans import Span

Splitter = Callable[[str], Iterable[tuple[int, int]]]


@dataclass(frozen=True)
class CustomSplitter:
    """A user's splitter function.

    One given as "module:function" is kept by that name, so that each worker process can import it.
    """

    given: str | Splitter

    @classmethod
    def of(cls, by: object) -> "CustomSplitter | None":
        """Return the splitter that a ``by=`` argument gives, or None if it is not a splitter."""
        if isinstance(by, str) and IMPORT_PATH.fullmatch(by):
            if not callable(imported(by, InputError)):
                raise InputError(
                    f"{by} is not a function; name one that takes a text and returns (start, end) "
                    "offsets."
                )
            return cls(by)
        return cls(by) if callable(by) else None

    @property
    def name(self) -> str:
        if isinstance(self.given, str):
            return self.given
        named: Any = self.given if hasattr(self.given, "__qualname__") else type(self.given)
        return f"{getattr(named, '__module__', None)}:{named.__qualname__}"

    def __call__(self, text: str) -> list[Span]:
        given = self.given
        function: Any = imported(given, InputError) if isinstance(given, str) else given
        try:
            found = function(text)
            found = list(found) if isinstance(found, Iterator) else found
        except ChunkwiseError:
            raise
        except Exception as error:
            raise InputError(
                f"The splitter {self.name} failed ({describe(error)}). It is given the text, and "
                "must return (start, end) offsets."
            ) from error
        return checked_spans(text, found)


def checked_spans(text: str, given: object) -> list[Span]:
    """Check that a user's spans lie inside the text, are in order and do not overlap."""
    wanted = "Chunks must be a list of (start, end) character offsets"
    try:
        spans = [Span(index(start), index(end)) for start, end in given]  # type: ignore[attr-defined]
    except (TypeError, ValueError):
        raise InputError(f"{wanted}, not {brief(given)}.") from None
    if not spans:
        raise InputError(f"{wanted}, and this one is empty.")
    for span in spans:
        if not 0 <= span.start < span.end <= len(text):
            raise InputError(
                f"The span {tuple(span)} is empty or outside the text; offsets need "
                f"0 <= start < end <= {len(text)}."
            )
    for before, after in pairwise(spans):
        if after.start < before.end:
            raise InputError(
                f"The spans {tuple(before)} and {tuple(after)} overlap or are out of order; "
                "each must start at or after the end of the one before."
            )
    return spans
