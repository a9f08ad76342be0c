"""Finds a text's blocks: turns, list items, headings, quoted replies, prose and the rest.

No sentence crosses from one block into the next. The hard part is to tell a line end that the
writer meant from one that only wraps the text.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from statistics import median

import regex

from chunkwise.text import mail
from chunkwise.text.chat import markers_with_turns
from chunkwise.text.languages import CONNECTIVES, LEADING_ABBREVIATIONS, SENTENCE_OPENERS
from chunkwise.text.lines import PASSAGE_STYLE, Line, Marker, lines, passage_starts
from chunkwise.text.markup import blanked
from chunkwise.text.spans import Span, trimmed

# Each kind of block, and what a reader calls one.
KIND_NAMES = {
    "quoted": "quoted reply",
    "signature": "signature",
    "turn": "turn",
    "heading": "heading",
    "item": "list item",
    "clause": "clause",
    "field": "form line",
    "row": "table row",
    "code": "code block",
    "furniture": "header/footer",
}
KINDS = tuple(KIND_NAMES)
UNDIVIDED = ("quoted", "signature", "heading", "row", "code", "furniture")  # one chunk each

_STOP = r"""[\p{Sentence_Terminal}…][\s\p{Pe}\p{Pf}"'*_]{0,6}"""
_ENDS_IN_STOP = regex.compile(_STOP, regex.REVERSE)
_HAS_STOP = regex.compile(rf"{_STOP}(?!\S)|[。！？]")
_LAST_WORD = regex.compile(r"[\w&]{0,20}", regex.REVERSE)
_TITLE_AT_END = regex.compile(r"\b(\p{Lu}\p{Ll}{1,4})\.", regex.REVERSE)
_FIRST_WORD = regex.compile(r"""[\s\p{Ps}\p{Pi}"'*_]{0,9}+(\w{0,20})""")
_RULE = regex.compile(r"[-=_*|:+ ]{3,}")
_UNDERLINE = regex.compile(r"={3,}|-{3,}")
_GREETING = regex.compile(
    r"(?i:hi|hello|hey|dear|good \w+|morning|greetings|hallo|liebe|sehr geehrte|guten|bonjour|hola)"
    r"[^,]{0,40},"
)
_LONGEST_HEADING = 10  # words
_USUAL_WIDTH = 48  # columns; a paragraph at least this wide is likely to be wrapped
_SHARE_ENDING_IN_STOPS = 0.7  # if so many lines end a sentence, the text has one on each line
# This many wrapped lines show the text's width, and a paragraph nearly that wide is wrapped too.
_LINES_THAT_SHOW_WIDTH, _NEARLY_AS_WIDE = 3, 0.8


@dataclass(frozen=True)
class Block:
    """A run of lines that belong together, such as a paragraph, a list item or a speaker's turn."""

    span: Span
    kind: str | None = None  # None is prose
    marker: Span | None = None  # its bullet, number or label; for the rest of a turn, the turn's
    speaker: str | None = None  # of a turn, or the sender of a quoted message
    turn: int | None = None  # which of that speaker's turns it is, from 1
    opens_paragraph: bool = True
    is_one_line: bool = False  # it is a line of a text that has a sentence on each line
    passage: Span | None = None  # the marker of the retrieved passage that it is in, such as "[2]"


def blocks(text: str, region: Span) -> list[Block]:
    """Return the blocks of a region, in order."""
    every = lines(text, region)
    with_colons = markers_with_turns([line for line in every if ":" in line.text])
    is_chat = any(each and each.kind == "turn" and each.has_time for each in with_colons)
    own, position, senders = list[Line](), 0, {}
    for part in mail.quotes_and_signatures(every, is_chat):
        own += every[position : part.start]
        span = Span(every[part.start].span.start, every[part.stop - 1].span.end)
        is_in_thread = bool(own) and own[-1].kind == part.kind == "quoted"
        gap = "paragraph" if is_in_thread else every[part.start].gap
        own.append(Line(span, "", gap, part.kind))
        position, senders[span] = part.stop, part.sender
    own += every[position:]
    own = [piece for line in own for piece in _cut_at_passages(text, line)]
    found = _in_turns(_in_passages(_BlockBuilder(own).blocks()))
    return [replace(it, speaker=senders[it.span]) if it.span in senders else it for it in found]


def _cut_at_passages(text: str, line: Line) -> Iterator[Line]:
    """Split a line that holds several retrieved passages into a line for each."""
    starts = [] if line.kind else [line.span.start + at for at in passage_starts(line.text)]
    if not starts:
        yield line
        return
    for at, span in enumerate(trimmed(text, pairwise([line.span.start, *starts, line.span.end]))):
        yield replace(line, span=span, text=span.of(text), gap="break" if at else line.gap)


class _BlockBuilder:
    """Groups lines into blocks, by deciding at each line whether a new block begins there."""

    def __init__(self, own: list[Line]) -> None:
        self._lines, self._markers = own, markers_with_turns(own)
        self._texts = texts = [blanked(line.text).strip() for line in own]
        self._ends_in_stop = [bool(_ENDS_IN_STOP.match(text)) for text in texts]
        self._first_words = [_FIRST_WORD.match(text)[1] for text in texts]
        inner = [at - 1 for at, line in enumerate(own) if line.gap == "line end"]
        stopped = sum(self._ends_in_stop[at] for at in inner)
        self._sentence_per_line = stopped >= max(2, _SHARE_ENDING_IN_STOPS * len(inner))
        self._paragraph_of = list(accumulate(int(line.gap == "paragraph") for line in own))
        # Full lines that stop in mid-sentence show that their paragraph is wrapped.
        sure = [
            at
            for at in inner
            if own[at].is_full
            and self._first_words[at + 1][:1].islower()
            and not self._ends_in_stop[at]
            if not self._markers[at + 1] and not self._sentence_per_line
        ]
        self._wrapped = {self._paragraph_of[at] for at in sure}
        if len(sure) >= _LINES_THAT_SHOW_WIDTH:
            usual = _NEARLY_AS_WIDE * median(own[at].width for at in sure)
            self._wrapped |= {self._paragraph_of[at] for at in inner if own[at].width >= usual}
        self._punctuated = {
            self._paragraph_of[at] for at, it in enumerate(texts) if _HAS_STOP.search(it)
        }

    def blocks(self) -> list[Block]:
        found: list[Block] = []
        list_marker: Marker | None = None  # the latest marker in this paragraph
        first = 0  # the line that the latest block began on
        for at, line in enumerate(self._lines):
            list_marker = None if line.gap == "paragraph" else list_marker
            marker = self._marker_at(at, list_marker)
            if found and self._joins(at, marker, found[-1], first):
                last = found.pop()
                is_heading = first == at - 1 and _UNDERLINE.fullmatch(line.text) and not last.kind
                kind = "heading" if is_heading and not self._ends_in_stop[first] else last.kind
                found.append(replace(last, span=Span(last.span.start, line.span.end), kind=kind))
            else:
                found.append(self._begun_at(at, marker))
                list_marker, first = marker or list_marker, at
        return found

    def _begun_at(self, at: int, marker: Marker | None) -> Block:
        line = self._lines[at]
        kind = line.kind or (marker.kind if marker else None)
        rest = self._texts[at][marker.length if marker else 0 :].strip()
        has_more = at + 1 < len(self._lines) and not self._is_wrapped_onto(at + 1)
        if not line.kind and has_more and _is_heading(rest, marker):
            kind = "heading"
        if marker and not line.kind and _is_start_of_sentence(marker):
            kind, marker = None, None
        start = line.span.start
        marked = Span(start, start + marker.length) if marker and marker.length else None
        return Block(
            line.span,
            kind,
            marked,
            marker.label if marker and kind in ("turn", "field") else None,
            opens_paragraph=line.gap == "paragraph",
            is_one_line=self._sentence_per_line,
            passage=marked if marker and marker.style == PASSAGE_STYLE else None,
        )

    def _marker_at(self, at: int, list_marker: Marker | None) -> Marker | None:
        """Return a line's marker, unless wrapping put a "-" or "10." at its start by chance."""
        marker, line = self._markers[at], self._lines[at]
        if not marker or marker.has_time or marker.kind == "turn" or line.gap != "line end":
            return marker
        if marker.style == PASSAGE_STYLE and self._ends_mid_phrase(at - 1) and not list_marker:
            return None  # a citation, as in "was shown by [3]"
        if list_marker and list_marker.style == marker.style and marker.kind != "field":
            return marker
        before = self._lines[at - 1]
        if not before.is_full or self._texts[at - 1].endswith(":"):
            return marker
        is_unsure = marker.kind == "item" and before.width >= _USUAL_WIDTH and not list_marker
        is_wrapped = self._paragraph_of[at] in self._wrapped
        if not is_wrapped and not is_unsure:
            return marker if list_marker or not self._ends_mid_phrase(at - 1) else None
        following = [each for each in self._markers[at + 1 : at + 4] if each]
        recurs = list_marker or any(each.style == marker.style for each in following)
        is_sure = list_marker or self._ends_in_stop[at - 1] or not is_wrapped
        is_open = self._ends_mid_phrase(at - 1) or not is_sure
        return marker if recurs and not is_open else None

    def _joins(self, at: int, marker: Marker | None, last: Block, first: int) -> bool:
        """Say whether a line continues the block ``last``, which began on line ``first``."""
        line, before = self._lines[at], self._lines[at - 1]
        if line.gap == "line end" and line.kind == before.kind in ("row", "item", "heading"):
            return True  # inside an HTML element, a line end is a space
        if line.gap != "line end" or line.kind or before.kind:
            return False
        if _RULE.fullmatch(line.text):
            return True
        if marker or last.kind in UNDIVIDED or _RULE.fullmatch(before.text):
            return False
        if last.marker and first == at - 1:
            if last.marker.end == before.span.end:  # a number or a name on a line of its own
                return last.kind != "field" or self._is_wrapped_onto(at)
            if not (before.is_full or self._ends_mid_phrase(first) or self._is_indented(at)):
                return False
        return self._is_wrapped_onto(at)

    def _is_wrapped_onto(self, at: int) -> bool:
        """Say whether an unmarked line continues the one above it, which was only wrapped."""
        before, text, word = self._lines[at - 1], self._texts[at - 1], self._first_words[at]
        paragraph, is_wide = self._paragraph_of[at], before.width >= _USUAL_WIDTH
        if self._lines[at].gap != "line end" or _GREETING.fullmatch(text):
            return False
        if self._ends_in_stop[at - 1]:
            title = _TITLE_AT_END.match(text)
            is_wrapped = paragraph in self._wrapped or is_wide
            is_title = bool(title) and title[1].lower() in LEADING_ABBREVIATIONS
            return is_title or (before.is_full and is_wrapped and not self._sentence_per_line)
        if self._sentence_per_line:
            return word[:1].islower() and _ends_in_connective(text)
        if before.is_full and paragraph in self._wrapped:
            return True
        if word[:1].islower():
            is_short = len(text) < before.width / 2 and not (at > 1 and self._lines[at - 2].is_full)
            is_list = paragraph not in self._punctuated and not (before.is_full and is_wide)
            is_cut = text.endswith(":") or is_list or (is_short and is_wide)
            return self._ends_mid_phrase(at - 1) or not is_cut
        if not before.is_full:
            return _ends_in_connective(text)
        opens = word.lower() in SENTENCE_OPENERS["en"] and word != "I"
        may_be_wrapped = is_wide and paragraph in self._punctuated
        return self._ends_mid_phrase(at - 1) or (may_be_wrapped and not opens)

    def _ends_mid_phrase(self, at: int) -> bool:
        text = self._texts[at]
        return text.endswith(",") or _ends_in_connective(text)

    def _is_indented(self, at: int) -> bool:
        return self._lines[at].indent > self._lines[at - 1].indent


def _ends_in_connective(text: str) -> bool:
    return _LAST_WORD.match(text)[0] in CONNECTIVES


def _is_start_of_sentence(marker: Marker) -> bool:
    """Say whether what looks like a field's label only begins a sentence: "I want two things:"."""
    words = str(marker.label).split()
    return marker.kind == "field" and len(words) > 2 and words[0].lower() in SENTENCE_OPENERS["en"]


def _is_heading(rest: str, marker: Marker | None) -> bool:
    """Say whether a line that stands alone is a heading. ``rest`` is the line after its marker."""
    words = rest.split()
    if marker and marker.kind == "field":
        return not (words or marker.has_time)
    if marker and (marker.style not in ("1", "a") or not words):
        return False
    if len(words) > _LONGEST_HEADING or _HAS_STOP.search(rest[:-1]) or rest.endswith((",", ";")):
        return False
    if rest.isupper() and sum(map(str.isalpha, rest)) > 3:
        return bool(marker) or all(word.strip(":&").isalpha() for word in words if word != "&")
    is_titled = all(word[0].isupper() or len(word) <= 3 for word in words)
    return bool(marker and marker.kind == "clause" and is_titled and rest[0].isupper())


def _in_passages(found: Sequence[Block]) -> list[Block]:
    """Assign blocks to passages. A passage ends at the next one, and the last at a blank line."""
    last = max((at for at, block in enumerate(found) if block.passage), default=-1)
    current, placed = None, []
    for at, block in enumerate(found):
        if block.passage or (at > last and block.opens_paragraph):
            current = block.passage
        placed.append(replace(block, passage=current) if current else block)
    return placed


def _in_turns(found: Sequence[Block]) -> list[Block]:
    """Assign blocks to numbered turns. Each ends at the next, and the last at a blank line."""
    last = max((at for at, block in enumerate(found) if block.kind == "turn"), default=-1)
    turns, current, numbered = Counter[str | None](), None, []
    for at, block in enumerate(found):
        if block.kind == "turn":
            turns[block.speaker] += 1
            block = current = replace(block, turn=turns[block.speaker])
        elif (
            current
            and block.kind not in ("quoted", "signature", "heading")
            and (at < last or not block.opens_paragraph)
        ):
            block = replace(
                block,
                kind=block.kind or "turn",
                marker=current.marker,
                speaker=current.speaker,
                turn=current.turn,
            )
        else:
            current = None
        numbered.append(block)
    return numbered
