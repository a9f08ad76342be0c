"""An explanation's text as a reader knows it: in segments, without markup, its parts named."""

from collections import Counter
from collections.abc import Sequence

import regex

from chunkwise.explanation.parts import Chunk
from chunkwise.explanation.record import Explanation
from chunkwise.text.languages import ROLES
from chunkwise.text.markup import html_to_text, is_html
from chunkwise.text.printable import one_line, printable
from chunkwise.text.structure import KIND_NAMES
from chunkwise.views.blocks import Segment
from chunkwise.views.ranking import direction_of, largest_effect

_NEVER_DIVIDED = ("heading", "row", "code")
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth".split()  # noqa: SIM905
_NUMBERS = ("two", "three", "four", "five")
_QUOTE_MARKS = regex.compile(r"(?m)^[ \t]*+(?:>[ \t]?)++")
_HEADING_MARKS = regex.compile(r"\A#{1,6}[ \t]+|\n[ \t]*(?:={3,}|-{3,})\Z")
_FENCES = regex.compile(r"\A(?:`{3,}|~{3,})[^\n]*\n|\n[ \t]*(?:`{3,}|~{3,})\Z")
_TABLE_RULE = regex.compile(r"\n[-|:+ ]{3,}\Z")
# Stars that hide letters, as in "f**k", have a letter on their outer side.
_EMPHASIS = regex.compile(r"(?<![\w*])\*\*(?=[^\s*])([^*\n]{1,200})(?<=\S)\*\*(?![\w*])")
_SCRIPT = regex.compile(r"(?i:<(?:script|style)\b)")
# These elements are chunks together with their tags, and stand on lines of their own.
_ELEMENT = regex.compile(r"(?i:<(?:pre|blockquote)\b)")
_ELEMENT_END = regex.compile(r"(?i:</(?:pre|blockquote)>)", regex.REVERSE)
_BLANK_LINES = regex.compile(r"\n\s*\n")


def segments(explanation: Explanation) -> list[Segment]:
    """Return the whole text in order, made printable."""
    text, largest = explanation.text, largest_effect(explanation)
    marked: list[tuple[int, int, Chunk | None]] = [(c.start, c.end, c) for c in explanation.chunks]
    marked += [(start, end, None) for start, end in explanation.unread]
    found: list[Segment] = []
    position, names = 0, Names(explanation)

    def between(start: int, end: int) -> str:
        shown = names.shown(own := text[start:end])
        return printable(own if shown == own else _BLANK_LINES.sub("\n\n", shown))

    for start, end, chunk in sorted(marked, key=lambda each: each[0]):
        gap, kind = between(position, start), chunk.kind if chunk else None
        begins_line = _ELEMENT.match(text, start) or _ELEMENT_END.match(text, 0, start)
        if found and not gap and begins_line:
            gap = "\n"
        if gap and (found or not gap.isspace()):
            found.append(Segment(gap, "fixed"))
        shown = printable(names.shown(text[max(start, position) : end], kind))
        found.append(_of_chunk(shown, chunk, largest) if chunk else Segment(shown, "unread"))
        position = max(position, end)
    if rest := between(position, len(text)).rstrip():
        found.append(Segment(rest, "fixed"))
    return found


def passages(explanation: Explanation) -> dict[str, list[Segment]]:
    """Return each of a row's text columns, as its sentences and what lies between them."""
    e, names, largest = explanation, Names(explanation), largest_effect(explanation)
    found = {}
    for column, (position, end) in e.passages:
        pieces: list[tuple[str, Chunk | None]] = []
        for sentence in (chunk for chunk in e.chunks if e.column_of(chunk) == column):
            pieces += [(e.text[position : sentence.start], None), (sentence.text, sentence)]
            position = sentence.end
        pieces.append((e.text[position:end].rstrip(), None))
        shown = [(printable(names.shown(text)), chunk) for text, chunk in pieces if text]
        found[column] = [
            Segment(text, "plain") if chunk is None else _of_chunk(text, chunk, largest)
            for text, chunk in shown
        ]
    return found


def _of_chunk(text: str, chunk: Chunk, largest: float) -> Segment:
    strength = abs(chunk.value) / largest if largest else 0.0
    return Segment(text, direction_of(chunk, largest), chunk, strength)


class Names:
    """The quotations and names of one explanation's chunks."""

    def __init__(self, explanation: Explanation) -> None:
        self._e = e = explanation
        # Words and tokens are the model's own view of the text, markup and all.
        self._is_tidied = not e.row and e.settings.by not in ("word", "token")
        self._is_html = self._is_tidied and is_html(e.text)
        self._kinds = Counter(chunk.kind for chunk in e.chunks)
        self._turns = Counter((chunk.speaker, chunk.turn) for chunk in e.chunks)

    def shown(self, text: str, kind: str | None = None) -> str:
        """Return some of the text without its markup."""
        if self._e.passages and is_html(text):
            return html_to_text(text)
        if not self._is_tidied or _SCRIPT.match(text):
            return text
        if kind == "code":
            return (
                html_to_text(text).strip("\n")
                if text.startswith("<")
                else str(_FENCES.sub("", text))
            )
        text = html_to_text(text) if self._is_html else text
        text = text.strip() if kind else text
        marks = {"quoted": _QUOTE_MARKS, "heading": _HEADING_MARKS, "row": _TABLE_RULE}
        text = marks[kind].sub("", text) if kind in marks else text
        return str(_EMPHASIS.sub(r"\1", text))

    def quote(self, chunk: Chunk, limit: int | None = None) -> str:
        return one_line(self.shown(chunk.text, chunk.kind), limit) or one_line(chunk.text, limit)

    def tag(self, chunk: Chunk) -> str | None:
        """Say in a word or two what part of the document a chunk is in. Prose needs none."""
        if chunk.speaker and chunk.turn:
            return f"{one_line(chunk.speaker)}, turn {chunk.turn}"
        return KIND_NAMES.get(str(chunk.kind))

    def these(self, chunks: Sequence[Chunk]) -> str:
        """Name some chunks in a statement that goes on to quote them."""
        names = [self._name(chunk) for chunk in chunks]
        rest = [chunk for chunk, name in zip(chunks, names, strict=True) if name is None]
        *others, last = dict.fromkeys(name or self._counted(rest) for name in names)
        return f"{', '.join(others)} and {last}" if others else last

    def _name(self, chunk: Chunk) -> str | None:
        if self._e.settings.by not in ("sentence", "turn"):
            return None
        if chunk.speaker and chunk.turn:
            is_whole = self._turns[chunk.speaker, chunk.turn] == 1 and not self._is_cut(chunk)
            return ("" if is_whole else "part of ") + _turn(chunk.speaker, chunk.turn)
        if chunk.kind in ("quoted", "signature") and self._kinds[chunk.kind] == 1:
            return ("part of " if self._is_cut(chunk) else "") + f"the {KIND_NAMES[chunk.kind]}"
        return None

    def _is_cut(self, chunk: Chunk) -> bool:
        """Say whether the model's window may have ended inside a chunk."""
        return any(
            start >= chunk.end and "\n" not in self._e.text[chunk.end : start]
            for start, _ in self._e.unread
            if start - chunk.end < 80
        )

    def _counted(self, chunks: Sequence[Chunk]) -> str:
        noun, kinds = one_line(self._e.settings.by), {chunk.kind for chunk in chunks}
        if noun in ("sentence", "turn") and not kinds <= {noun, None}:
            is_named = len(kinds) == 1 and chunks[0].kind in _NEVER_DIVIDED
            noun = KIND_NAMES[str(chunks[0].kind)] if is_named else "passage"
        return f"this {noun}" if len(chunks) == 1 else f"these {_NUMBERS[len(chunks) - 2]} {noun}s"


def _turn(speaker: str, number: int) -> str:
    name = one_line(speaker)
    is_role = name.lower() in ROLES and len(name) > 3
    whose = f"the {name.lower()}'s" if is_role else f"{name}'s"
    if number <= len(_ORDINALS):
        return f"{whose} {_ORDINALS[number - 1]} turn"
    return f"{whose} turn {number}"
