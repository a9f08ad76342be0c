"""Spans (half-open ranges of characters), and operations on a text by its spans."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import regex

# Zero-width spaces and byte-order marks are as blank as spaces are.
_VISIBLE = regex.compile(r"[^\s\x1c-\x1f\u200b\ufeff]")
_LAST_VISIBLE = regex.compile(_VISIBLE.pattern, regex.REVERSE)
_TWO_LETTERS = regex.compile(  # of scripts that put spaces between words
    r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}]]{2}", regex.VERSION1
)
_SURROGATE = regex.compile(r"\p{Cs}")


class Span(NamedTuple):
    start: int
    end: int

    def of(self, text: str) -> str:
        return text[self.start : self.end]


def is_blank(text: str) -> bool:
    return _VISIBLE.search(text) is None


def trimmed(text: str, spans: Iterable[tuple[int, int]]) -> list[Span]:
    """Return the spans without their outer whitespace; blank ones are left out."""
    kept = []
    for start, end in spans:
        if start < end and (first := _VISIBLE.search(text, start, end)):
            kept.append(Span(first.start(), _LAST_VISIBLE.search(text, start, end).end()))
    return kept


def between(text: str, region: Span, separator: regex.Pattern) -> list[Span]:
    """Return the stretches of a region that lie between matches of a pattern."""
    edges = [region.start]
    for match in separator.finditer(text, region.start, region.end):
        edges += match.span()
    edges.append(region.end)
    return trimmed(text, zip(edges[::2], edges[1::2], strict=True))


def clipped(text: str, spans: Sequence[Span], region: Span) -> list[Span]:
    """Return the parts of some spans (in order) that lie inside a region."""
    first = bisect_right(spans, region.start, key=lambda span: span.end)
    last = bisect_right(spans, region.end - 1, key=lambda span: span.start)
    inside = []
    for span in spans[first:last]:
        part = Span(max(span.start, region.start), min(span.end, region.end))
        inside += [span] if part == span else trimmed(text, [part])
    return inside


def outside(text: str, spans: Sequence[Span], others: Sequence[Span]) -> list[Span]:
    """Return what is left of some spans when others are taken out. Both are in order."""
    edges = [0, *(edge for span in others for edge in span), len(text)]
    gaps = map(Span, edges[::2], edges[1::2])
    return [piece for gap in gaps if gap.start < gap.end for piece in clipped(text, spans, gap)]


def merged(spans: Iterable[Span]) -> list[Span]:
    """Return the spans in order, with those that overlap or touch made into one."""
    found: list[Span] = []
    for span in sorted(spans):
        if found and span.start <= found[-1].end:
            found[-1] = Span(found[-1].start, max(found[-1].end, span.end))
        else:
            found.append(span)
    return found


def owners(pieces: Iterable[Span], spans: Sequence[Span]) -> list[int]:
    """Give each piece the index of the first span (in order) that it overlaps, or -1."""
    ends = [span.end for span in spans]
    found = []
    for start, end in pieces:
        index = bisect_right(ends, start)
        found.append(index if index < len(spans) and spans[index].start < end else -1)
    return found


def tiling(spans: Sequence[Span], whole: Span) -> list[Span]:
    """Extend the spans that overlap ``whole`` to cover it, so that removing them all removes it."""
    starts = [span.start for span in spans if span.end > whole.start and span.start < whole.end]
    return [Span(*edges) for edges in pairwise([whole.start, *starts[1:], whole.end])]


def nearest(pieces: Sequence[Span], spans: Sequence[Span]) -> list[int]:
    """Return the index of the span that holds each piece, or of the span before its gap."""
    return owners(pieces, tiling(spans, Span(0, max(spans[-1].end, pieces[-1].end))))


def without(text: str, region: Span, removed: Iterable[Span]) -> str:
    """Return a region's text with some spans (in order) cut out, tidying spaces at each cut."""
    edges = [region.start, *(edge for span in removed for edge in span), region.end]
    if len(edges) == 2:
        return region.of(text)
    pieces: list[str] = []
    kept_to = region.start
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        piece = text[start:end]
        is_seam = start > region.start and text[start - 1] != "\n"  # or it is a line's indent
        if is_seam and (not pieces or pieces[-1][-1].isspace()):
            piece = piece.lstrip(" \t")  # no double space at the seam
        if not piece:
            continue
        seam = pieces[-1][-1] + piece[0] if pieces else ""
        if _TWO_LETTERS.fullmatch(seam) and not text[kept_to:start].isalnum():
            pieces.append(" ")  # "and/or" without its slash is still two words
        pieces.append(piece)
        kept_to = end
    result = "".join(pieces)
    if is_blank(result):
        return ""
    return result if kept_to == region.end else result.rstrip(" \t")


def encodable(text: str) -> str:
    """Replace lone surrogates, which no UTF encoding can hold, with U+FFFD in place."""
    return str(_SURROGATE.sub("\ufffd", text))
