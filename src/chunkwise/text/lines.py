"""A text's lines, what stands between them, and which of them were only wrapped."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import regex

from chunkwise.text.markup import BLOCK_TAG, blanked, tag
from chunkwise.text.spans import Span, is_blank, trimmed

LINE_END = regex.compile(r"\r\n|[\n\r\u2028]")  # not U+0085, which is mostly a misread "…"
BREAK = regex.compile(rf"{BLOCK_TAG.pattern}|{LINE_END.pattern}|[\f\u2029]")
_FENCE = r"(?<![^\n\r])[ \t]{0,12}(?P<fence>`{3,}+|~{3,}+)(?P<rest>[^`\n\r]*+)(?![^\n\r])"
_ENCLOSING = regex.compile(rf"{_FENCE}|{tag('blockquote|pre|script|style')}")
_ELEMENTS = {"li": "item", "dt": "item", "dd": "item", "tr": "row", "title": "heading"}
_ELEMENTS |= {f"h{level}": "heading" for level in range(1, 7)}

_WIDE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\u3000-\u303f\uff00-\uff60]")
_FIRST_WORD = regex.compile(rf"\s*+({_WIDE.pattern}|\S++)")
_WIDTHS = range(30, 141)  # in columns, at which text is wrapped
# Proportional type, and people who wrap by hand, leave lines a little short.
_NEARLY_FULL = 0.85


@dataclass(frozen=True)
class Line:
    span: Span
    text: str
    gap: Literal["line end", "break", "paragraph"]  # before it; a break is a <br>
    kind: str | None = None  # if markup settles it
    is_full: bool = False  # the next line's first word would not have fitted on it
    width: int = 0  # of the longest line in its paragraph
    indent: int = 0


def lines(text: str, region: Span) -> list[Line]:
    """Return the lines that hold more than markup. Code or a blockquote counts as one."""
    found: list[Line] = []
    widths, position = _wrapping(text, region), region.start
    for span, kind in _enclosures(text, region):
        found += _lines(text, Span(position, span.start), widths)
        found.append(Line(span, span.of(text), "paragraph", kind))
        position = span.end
    return found + list(_lines(text, Span(position, region.end), widths))


def _lines(text: str, region: Span, widths: dict[int, tuple[bool, int]]) -> Iterator[Line]:
    position, ends, breaks, is_new, element = region.start, 0, 0, True, None
    for match in [*BREAK.finditer(text, *region), None]:
        for span in trimmed(text, [(position, match.start() if match else region.end)]):
            if not is_blank(blanked(own := span.of(text))):
                gap: Literal["line end", "break", "paragraph"] = "break" if breaks else "line end"
                gap = "paragraph" if is_new or breaks > 1 or ends > 1 else gap
                is_full, width = widths.get(span.end, (False, 0))
                yield Line(span, own, gap, element, is_full, width, span.start - position)
                ends, breaks, is_new = 0, 0, False
            else:
                ends = 0
        if match is None:
            return
        position, name = match.end(), (match["name"] or "").lower()
        if name == "br":
            breaks, ends = breaks + 1, 0
        elif LINE_END.fullmatch(match[0]):
            ends += 1
        else:
            is_new = True
            if name in _ELEMENTS or name in ("ul", "ol", "table"):
                element = None if match["closes"] else _ELEMENTS.get(name)


def _enclosures(text: str, region: Span) -> Iterator[tuple[Span, str]]:
    """Yield fenced code, and elements that are one chunk whatever they hold. Each must close."""
    opened: regex.Match | None = None
    depth = 0
    matches = list(_ENCLOSING.finditer(text, *region))
    last = {_closer_key(it): it.start() for it in matches if it["closes"] or _is_bare(it)}
    for match in matches:
        if opened is None:
            if not match["closes"] and last.get(_closer_key(match), -1) > match.start():
                opened, depth = match, 1
        elif _closer_key(match) == _closer_key(opened):
            if match["fence"]:
                depth -= _is_bare(match) and len(match["fence"]) >= len(opened["fence"])
            else:
                depth += -1 if match["closes"] else 1
            if not depth:
                [span] = trimmed(text, [(opened.start(), match.end())])
                yield span, "quoted" if _closer_key(match) == "blockquote" else "code"
                opened = None


def _closer_key(match: regex.Match) -> str:
    return str(match["fence"][0] if match["fence"] else match["name"].lower())


def _is_bare(match: regex.Match) -> bool:
    return bool(match["fence"]) and is_blank(match["rest"])


def _wrapping(text: str, region: Span) -> dict[int, tuple[bool, int]]:
    """Map where each line ends to whether it is full, and its paragraph's width."""
    found = {}
    for paragraph in _paragraphs(text, region):
        own = [span.of(text).rstrip() for span in paragraph]
        # One long word, such as a URL, overflows any width.
        width = max(
            (_columns(it) for it in own if " " in it.strip() or _WIDE.search(it)), default=0
        )
        for span, (line, following) in zip(paragraph, pairwise(own), strict=False):
            reach = _columns(line) + 1 + _columns(_FIRST_WORD.match(following)[1])
            is_full = width in _WIDTHS and reach > _NEARLY_FULL * width
            found[span.start + len(line)] = is_full, width
    return found


def _paragraphs(text: str, region: Span) -> Iterator[list[Span]]:
    paragraph: list[Span] = []
    edges = [edge for match in LINE_END.finditer(text, *region) for edge in match.span()]
    for span in map(Span, [region.start, *edges[1::2]], [*edges[::2], region.end]):
        if is_blank(span.of(text)):
            yield paragraph
            paragraph = []
        else:
            paragraph.append(span)
    yield paragraph


def _columns(text: str) -> int:
    return len(text) + (0 if text.isascii() else len(_WIDE.findall(text)))
