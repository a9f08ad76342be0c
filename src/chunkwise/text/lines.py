"""A text's lines, and the marker that each begins with: a bullet, a number, a label or a speaker.

``lines`` finds the lines and measures which of them may have been wrapped. ``markers`` reads how
each one begins. ``structure`` joins both into blocks.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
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
# How a PDF's header or footer is written: a line with a form feed at each end.
_FURNITURE = regex.compile(r"(?<![^\n\r])\f[^\f\n\r]++\f(?![^\n\r])")
_ELEMENTS = {"li": "item", "dt": "item", "dd": "item", "tr": "row", "title": "heading"}
_ELEMENTS |= {f"h{level}": "heading" for level in range(1, 7)}

_WIDE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\u3000-\u303f\uff00-\uff60]")
_FIRST_WORD = regex.compile(rf"\s*+({_WIDE.pattern}|\S++)")
_WIDTHS = range(30, 141)  # in columns, at which text is wrapped
# Proportional type, and people who wrap by hand, leave lines a little short.
_NEARLY_FULL = 0.85

Gap = Literal["line end", "break", "paragraph"]  # what comes before a line; a break is a <br>


@dataclass(frozen=True)
class Line:
    """A line of text, without its outer whitespace and block tags."""

    span: Span
    text: str
    gap: Gap
    kind: str | None = None  # the kind of block, if markup gives it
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


def _lines(text: str, region: Span, wrapping: dict[int, tuple[bool, int]]) -> Iterator[Line]:
    position, element = region.start, None
    line_ends, break_tags, is_new_block = 0, 0, True  # since the last line that held text
    for match in [*BREAK.finditer(text, *region), None]:
        for span in trimmed(text, [(position, match.start() if match else region.end)]):
            if is_blank(blanked(content := span.of(text))):
                line_ends = 0
                continue
            gap: Gap = "break" if break_tags else "line end"
            if is_new_block or break_tags > 1 or line_ends > 1:
                gap = "paragraph"
            is_full, width = wrapping.get(span.end, (False, 0))
            is_furniture = position and _FURNITURE.match(text, position - 1)
            kind = "furniture" if is_furniture else element
            yield Line(span, content, gap, kind, is_full, width, span.start - position)
            line_ends, break_tags, is_new_block = 0, 0, False
        if match is None:
            return
        position, name = match.end(), (match["name"] or "").lower()
        if name == "br":
            break_tags, line_ends = break_tags + 1, 0
        elif LINE_END.fullmatch(match[0]):
            line_ends += 1
        else:
            is_new_block = True
            if name in _ELEMENTS or name in ("ul", "ol", "table"):
                element = None if match["closes"] else _ELEMENTS.get(name)


def _enclosures(text: str, region: Span) -> Iterator[tuple[Span, str]]:
    """Yield the span and kind of each code block and blockquote. One never closed is ignored."""
    opened: regex.Match | None = None
    depth = 0
    matches = list(_ENCLOSING.finditer(text, *region))
    last = {_closer_key(it): it.start() for it in matches if it["closes"] or _is_bare_fence(it)}
    for match in matches:
        if opened is None:
            if not match["closes"] and last.get(_closer_key(match), -1) > match.start():
                opened, depth = match, 1
        elif _closer_key(match) == _closer_key(opened):
            if match["fence"]:
                if _is_bare_fence(match) and len(match["fence"]) >= len(opened["fence"]):
                    depth -= 1
            else:
                depth += -1 if match["closes"] else 1
            if not depth:
                [span] = trimmed(text, [(opened.start(), match.end())])
                yield span, "quoted" if _closer_key(match) == "blockquote" else "code"
                opened = None


def _closer_key(match: regex.Match) -> str:
    """Return what an opening fence or tag has in common with the one that closes it."""
    return str(match["fence"][0] if match["fence"] else match["name"].lower())


def _is_bare_fence(match: regex.Match) -> bool:
    return bool(match["fence"]) and is_blank(match["rest"])


def _wrapping(text: str, region: Span) -> dict[int, tuple[bool, int]]:
    """Map the offset of each line's end to its ``Line.is_full`` and ``Line.width``."""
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


@dataclass(frozen=True)
class Marker:
    """The bullet, number or label that begins a line."""

    kind: str  # of the block that it begins
    length: int  # in characters; 0 for a table's row
    style: str  # the same for all markers of one list, such as "-" or "1"
    label: str | None = None
    must_recur: bool = False  # with no other marker of its style, it is more likely to be prose
    has_time: bool = False
    number: int | None = None  # of a passage


PASSAGE_STYLE = "[1]"  # the style of the markers that number or name retrieved passages

_TIME = (
    r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d{1,3})?)?(?:\s?[AaPp]\.?[Mm]\b\.?)?(?:Z| [A-Z]{2,3}T\b| UTC)?"
)
_STAMP = rf"(?:\d{{1,4}}[./-]\d\d?[./-]\d{{1,4}}[,T ]{{1,2}})?{_TIME}"
_WHEN = rf"(?:[\[(]{_STAMP}[\])]|{_STAMP})"
_WORD = r"[\p{L}\p{N}][\w.'’/&#@-]{0,24}+(?<!\w{4}\.)"  # may be "Dr.", but not "ended."
_LABEL = rf"(?P<label>(?=[\p{{L}}@])@?{_WORD}(?: {_WORD}| [&#]\w{{0,3}}){{0,4}}?)"
_LABELLED = regex.compile(
    rf" *+(?:(?P<time>{_WHEN})\s{{1,3}}(?:[-–|] )?)?(?:"
    rf"\*{{0,2}}{_LABEL}(?: ?\([\p{{L}} ]{{1,24}}\))?(?: ?(?P<time>{_WHEN}))?\*{{0,2}}"
    rf" ?(?::\*{{0,2}}(?!\S)|：)|[<\[]{_LABEL}[>\]]:?(?= )(?P<nick>))"
)
# As chat programs export it, on a line of its own above the message.
_NAME_AND_TIME = regex.compile(rf"{_LABEL}[,\s]{{1,4}}(?:[-–—] )?(?P<time>{_WHEN})$")
_NUMBERED = [
    (regex.compile(rf" *+(?:{pattern})"), kind, style, must_recur)
    for pattern, kind, style, must_recur in (
        (r"#{1,6}(?=\s)(?:\s\d[\d.]{0,9}(?=\s))?", "heading", "#", False),
        (r"[-*+–—](?: \[[ xX]\])?(?=\s)|[•◦▪‣·●○■□☐☑☒✓✔・①-⑳]", "item", "-", False),
        (r"[-*+–](?=[\p{L}\p{N}])", "item", "-", True),
        (r"\d{1,3}(?:\.\d{1,3}){1,5}\.?(?=\s++[^\p{Ll}\d%]|$)", "clause", "1", False),
        (r"\d{1,3}[.)](?!\S)|\d{1,3}[、．]|\d{1,2}[.)](?=\p{Lu})", "item", "1", False),
        (r"\((?:\d{1,3}|[a-zA-Z]|[ivx]{1,5})\)(?!\S)|第\w{1,4}[条條]", "clause", "1", False),
        (r"(?:[a-z]|[ivx]{1,5})\)(?!\S)", "item", "1", False),
        (r"(?:[a-zA-Z]|[ivx]{1,5}|[IVX]{1,5})[.)](?!\S)", "item", "a", True),
        (
            r"(?:§ ?|(?:Section|Article|Clause|SECTION|ARTICLE|CLAUSE) )"
            r"(?:\d[\d.]{0,9}+|[IVX]{1,5}\b\.?)(?=[:\s]++[^\p{Ll}]|$):?",
            "clause",
            "1",
            False,
        ),
    )
]
_PASSAGE_NOUN = (
    r"(?i:passage|doc(?:ument)?|source|context|snippet|excerpt|chunk|ref(?:erence)?|result)[ _]?#?"
)
_NUMBER = r"(?P<number>\d{1,3})"
_BRACKETED = rf"[\[［【](?:\^|#|{_PASSAGE_NOUN})?{_NUMBER}[\]］】]"
_TITLE = r"(?: ?\([^()\n]{1,80}\))?"
# What may follow a marker: not a link's address, another citation or a clause's punctuation.
_THEN_WORDS = r"(?![(,;\]])(?!\s*+(?:[,;&–]|\[\d))"
_NUMBERED_PASSAGE = regex.compile(
    rf" *+(?:\*{{0,2}}(?:{_PASSAGE_NOUN}{_BRACKETED}{_TITLE}|{_BRACKETED})[:.：]?\*{{0,2}}"
    rf"|\*{{0,2}}{_PASSAGE_NOUN}{_NUMBER}{_TITLE}(?:[:：]|[.)](?!\S)| [-–—](?!\S))\*{{0,2}}"
    rf"|(?:#{_NUMBER}[:.]?|<{_NUMBER}>|\{{{_NUMBER}\}})(?!\S)(?P<weak>)){_THEN_WORDS}"
)
# Such as "[lease.pdf, p. 3]" or "[S1]".
_NAMED_PASSAGE = regex.compile(r" *+\[[^\[\]]{1,80}\]:?(?=\s++[^\p{Ll}]|$)")
_INLINE_PASSAGE = regex.compile(
    rf"""(?<=^|[\p{{Sentence_Terminal}}…:：]["'\p{{Pe}}\p{{Pf}}]? ++|[。！？：]){_BRACKETED}"""
    rf"{_THEN_WORDS}(?=\s*+\S)"
)
_LOWER_CASE_NEXT = regex.compile(r"\s*+\p{Ll}")
_ROW = regex.compile(r"^\||\S ?\| |\S\t")


def markers(lines: Sequence[Line]) -> list[Marker | None]:
    """Return each line's marker, or None. One that may be prose counts only if others confirm it.

    A wrapped line may begin like a list item by chance, which is left to ``structure`` to judge.
    """
    found = [None if line.kind in ("code", "quoted") else _marker(line) for line in lines]
    styles = Counter(each.style for each in found if each)
    numbers = {each.number for each in found if each}

    def is_confirmed(at: int, marker: Marker) -> bool:
        if marker.kind == "row":
            beside = found[max(at - 1, 0) : at] + found[at + 1 : at + 2]
            return any(each and each.kind == "row" for each in beside)
        if marker.number is not None and marker.must_recur:
            return marker.number - 1 in numbers or marker.number + 1 in numbers
        is_header = (marker.label or "").lower() in ("subject", "betreff", "objet")
        return not marker.must_recur or styles[marker.style] > 1 or is_header

    return [each if each and is_confirmed(at, each) else None for at, each in enumerate(found)]


def passage_starts(text: str) -> list[int]:
    """Return where the passages begin in a line that runs them together: "[1] One. [2] Two."

    A citation follows what it cites. So these are passages only if the first stands before any
    sentence, at the start of the line or after a colon, and the others count up from it.
    """
    found = list(_INLINE_PASSAGE.finditer(text))
    if not found or text[: found[0].start()].rstrip()[-1:] not in ("", ":", "："):
        return []
    starts, first = list[int](), int(found[0]["number"])
    for match in found:
        if int(match["number"]) == first + len(starts):
            starts.append(match.start())
    return starts if len(starts) > 1 or first <= 1 else []


def _marker(line: Line) -> Marker | None:
    text = blanked(line.text)
    if text.startswith("|"):
        return Marker("row", 0, "|")
    for pattern, kind, style, must_recur in _NUMBERED:
        if match := pattern.match(text):
            return Marker(kind, match.end(), style, must_recur=must_recur)
    if match := _NUMBERED_PASSAGE.match(text):
        # "[3] showed that" is a citation, unless the passages around it are in lower case too.
        is_unsure = match["weak"] is not None or bool(_LOWER_CASE_NEXT.match(text, match.end()))
        return Marker(
            "item", match.end(), PASSAGE_STYLE, None, is_unsure, number=int(match["number"])
        )
    if match := _LABELLED.match(text) or _NAME_AND_TIME.match(text):
        label, has_time = match["label"], bool(match["time"])
        if match.re is _NAME_AND_TIME:  # "See you at 9:30" matches too, but does not recur
            return Marker("field", match.end(), f"above {label[0].isupper()}", label, True, True)
        if has_time or not label[0].islower() or " " not in label:
            return Marker("field", match.end(), ":", label, not has_time, has_time)
    if match := _NAMED_PASSAGE.match(text):
        return Marker("item", match.end(), PASSAGE_STYLE, must_recur=True)
    return Marker("row", 0, "|") if _ROW.search(text) else None
