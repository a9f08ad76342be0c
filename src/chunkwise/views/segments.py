"""An explanation's text as a reader knows it: in segments, without markup, its parts named."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence

import regex

from chunkwise.explanation.parts import Chunk
from chunkwise.explanation.record import Explanation
from chunkwise.text.languages import ROLES
from chunkwise.text.markup import html_to_text, is_html
from chunkwise.text.outline import WHOLE_TEXTS
from chunkwise.text.printable import one_line, printable
from chunkwise.text.spans import Span, clipped, outside, trimmed
from chunkwise.text.structure import KIND_NAMES
from chunkwise.views.blocks import Field, Item, Segment
from chunkwise.views.ranking import direction_of, largest_effect

_LONGEST_NAME = 40  # characters of a field's name, or of a role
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


class Segmenter:
    """Cuts an explanation's texts into segments, made printable."""

    def __init__(self, explanation: Explanation) -> None:
        e = explanation
        self._text, self._names, self._largest = e.text, Names(e), largest_effect(e)
        marked: list[tuple[Span, Chunk | None]] = []
        for chunk in e.chunks:
            pieces = [Span(chunk.start, chunk.end)]
            if e.form and len(items := clipped(e.text, e.parts, pieces[0])) > 1:  # a whole list
                pieces = outside(e.text, trimmed(e.text, items), e.unread)
            marked += [(piece, chunk) for piece in pieces]
        marked += [(Span(*span), None) for span in e.unread]
        self._marked = sorted(marked, key=lambda each: each[0].start)

    def of(self, part: Span) -> list[Segment]:
        """Return all of one text, in order."""
        text, position = self._text, part.start
        first, stop = (bisect_left(self._marked, at, key=lambda it: it[0].start) for at in part)
        found: list[Segment] = []
        for (start, end), chunk in self._marked[first:stop]:
            gap, kind = self._between(position, start), chunk.kind if chunk else None
            begins_line = _ELEMENT.match(text, start) or _ELEMENT_END.match(text, 0, start)
            if found and not gap and begins_line:
                gap = "\n"
            if gap and (found or not gap.isspace()):
                found.append(Segment(gap, "fixed"))
            shown = printable(self._names.shown(text[max(start, position) : end], kind, start))
            found.append(_of_chunk(shown, chunk, self._largest))
            found[-1].has_figure = chunk is None or (start, end) == (chunk.start, chunk.end)
            position = max(position, end)
        if rest := self._between(position, part.end).rstrip():
            found.append(Segment(rest, "fixed"))
        return found

    def _between(self, start: int, end: int) -> str:
        shown = self._names.shown(own := self._text[start:end], start=start)
        return printable(own if shown == own else _BLANK_LINES.sub("\n\n", shown))


def passages(explanation: Explanation) -> list[Field]:
    """Return each of a row's text columns, as its sentences and what lies between them."""
    e, names, largest = explanation, Names(explanation), largest_effect(explanation)
    found = []
    for column, (position, end) in e.passages:
        pieces: list[tuple[str, Chunk | None]] = []
        for sentence in (chunk for chunk in e.chunks if e.column_of(chunk) == column):
            pieces += [(e.text[position : sentence.start], None), (sentence.text, sentence)]
            position = sentence.end
        pieces.append((e.text[position:end].rstrip(), None))
        shown = [(printable(names.shown(text)), chunk) for text, chunk in pieces if text]
        segments = [
            Segment(text, "plain") if chunk is None else _of_chunk(text, chunk, largest)
            for text, chunk in shown
        ]
        found.append(Field([Item(segments)], one_line(column), "" if segments else "has no text"))
    return found


def _of_chunk(text: str, chunk: Chunk | None, largest: float) -> Segment:
    if chunk is None:
        return Segment(text, "unread")
    strength = abs(chunk.value) / largest if largest else 0.0
    return Segment(text, direction_of(chunk, largest), chunk, strength)


def field_name(name: str) -> str:
    """Return the name of a field or of a role, as it is shown."""
    return one_line(name, _LONGEST_NAME) or "“”"


def source_of(field: str | None, role: str | None, item: int | None = None) -> str | None:
    """Say where a chunk is from: "body", "passages, item 2" or "chat (user), message 3"."""
    if field is None:
        return None
    where = field_name(field) + ("" if role in (None, field) else f" ({field_name(str(role))})")
    return where if item is None else f"{where}, {'message' if role else 'item'} {item + 1}"


class Names:
    """The quotations and names of one explanation's chunks."""

    def __init__(self, explanation: Explanation) -> None:
        self._e = e = explanation
        # Words and tokens are the model's own view of the text, markup and all.
        self._is_tidied = not e.row and e.settings.by not in ("word", "token")
        # One field's markup must not make another's "<name>" vanish.
        self._is_html = [self._is_tidied and is_html(part.of(e.text)) for part in e.parts]
        self._messages = Counter((it.field, it.role) for it in (e.form.places if e.form else ()))
        self.noun = noun_of(e)
        self._kinds = Counter(chunk.kind for chunk in e.chunks)
        self._turns = Counter((chunk.speaker, chunk.turn) for chunk in e.chunks)

    def shown(self, text: str, kind: str | None = None, start: int = 0) -> str:
        """Return some of the text, which begins at ``start``, without its markup."""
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
        part = max(bisect_right(self._e.parts, start, key=lambda it: it.start) - 1, 0)
        text = html_to_text(text) if self._is_html[part] else text
        text = text.strip() if kind else text
        marks = {"quoted": _QUOTE_MARKS, "heading": _HEADING_MARKS, "row": _TABLE_RULE}
        text = marks[kind].sub("", text) if kind in marks else text
        return str(_EMPHASIS.sub(r"\1", text))

    def quote(self, chunk: Chunk, limit: int | None = None) -> str:
        shown = self.shown(chunk.text, chunk.kind, chunk.start)
        return one_line(shown, limit) or one_line(chunk.text, limit)

    def source(self, chunk: Chunk) -> str | None:
        """Say which field, item or message a chunk is from. A role that speaks once is enough."""
        e = self._e
        if e.form is None:
            is_plain = chunk.field is None or e.chunks[0].field == e.chunks[-1].field
            return None if is_plain else f"{one_line(str(chunk.field))} text"
        speaks_once = chunk.role and self._messages[str(chunk.field), chunk.role] == 1
        return source_of(chunk.field, chunk.role, None if speaks_once else chunk.item)

    def source_within(self, child: Chunk, parent: Chunk) -> str | None:
        """Say which item a part of a chunk is from, if the chunk is a whole list."""
        return None if child.item in (None, parent.item) else f"item {(child.item or 0) + 1}"

    def tag(self, chunk: Chunk) -> str | None:
        """Say in a word or two what part of the document a chunk is in. Prose needs none."""
        if chunk.speaker and chunk.turn:
            return f"{one_line(chunk.speaker)}, turn {chunk.turn}"
        if chunk.speaker and chunk.kind == "quoted":
            return f"quoted from {one_line(chunk.speaker, 40)}"
        return KIND_NAMES.get(str(chunk.kind))

    def these(self, chunks: Sequence[Chunk]) -> str:
        """Name some chunks in a statement that goes on to quote them."""
        names = [self._name(chunk) for chunk in chunks]
        rest = [chunk for chunk, name in zip(chunks, names, strict=True) if name is None]
        *others, last = dict.fromkeys(name or self._counted(rest) for name in names)
        return f"{', '.join(others)} and {last}" if others else last

    def _name(self, chunk: Chunk) -> str | None:
        # Each field has its own signature and its own first turn, so those would name no one chunk.
        if self._e.settings.by not in ("sentence", "turn") or self._e.form:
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
        noun, kinds = noun_of(self._e, chunks), {chunk.kind for chunk in chunks}
        if noun in ("sentence", "turn") and not kinds <= {noun, None}:
            is_named = len(kinds) == 1 and chunks[0].kind in _NEVER_DIVIDED
            noun = KIND_NAMES[str(chunks[0].kind)] if is_named else "passage"
        return f"this {noun}" if len(chunks) == 1 else f"these {_NUMBERS[len(chunks) - 2]} {noun}s"


def noun_of(e: Explanation, chunks: Sequence[Chunk] = ()) -> str:
    """Say what some chunks are, or all. A whole text may be a field, an item or a message."""
    if e.form is None or e.settings.by not in WHOLE_TEXTS:
        return one_line(e.settings.by)
    nouns = {
        "message" if chunk.role else "field" if chunk.item is None else "item"
        for chunk in chunks or e.chunks
    }
    return nouns.pop() if len(nouns) == 1 else "part"


def _turn(speaker: str, number: int) -> str:
    name = one_line(speaker)
    is_role = name.lower() in ROLES and len(name) > 3
    whose = f"the {name.lower()}'s" if is_role else f"{name}'s"
    if number <= len(_ORDINALS):
        return f"{whose} {_ORDINALS[number - 1]} turn"
    return f"{whose} turn {number}"
