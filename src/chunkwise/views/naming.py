"""Chunks as a reader knows them: by the part of the document that they are, and without markup."""

from collections import Counter
from collections.abc import Sequence

import regex

from chunkwise.explanation.parts import Chunk
from chunkwise.explanation.record import Explanation
from chunkwise.text.markup import is_html, rendered
from chunkwise.text.printable import one_line
from chunkwise.text.structure import NOUNS
from chunkwise.text.vocabulary import ROLES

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


class Names:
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
            return rendered(text)
        if not self._is_tidied or _SCRIPT.match(text):
            return text
        if kind == "code":
            return (
                rendered(text).strip("\n") if text.startswith("<") else str(_FENCES.sub("", text))
            )
        text = rendered(text) if self._is_html else text
        text = text.strip() if kind else text
        marks = {"quoted": _QUOTE_MARKS, "heading": _HEADING_MARKS, "row": _TABLE_RULE}
        text = marks[kind].sub("", text) if kind in marks else text
        return str(_EMPHASIS.sub(r"\1", text))

    def quote(self, chunk: Chunk, limit: int | None = None) -> str:
        return one_line(self.shown(chunk.text, chunk.kind), limit) or one_line(chunk.text, limit)

    def with_cell(self, name: str, cell: str | None, limit: int) -> str:
        """Name a row's column with what it holds. A group has no one cell."""
        return name if cell is None else one_line(f"{name} = {cell}", limit)

    def tag(self, chunk: Chunk) -> str | None:
        """Say in a word or two what part of the document a chunk is in. Prose needs none."""
        if chunk.speaker and chunk.turn:
            return f"{one_line(chunk.speaker)}, turn {chunk.turn}"
        return NOUNS.get(str(chunk.kind))

    def these(self, chunks: Sequence[Chunk]) -> str:
        """Name some chunks in a statement that goes on to quote them."""
        names = [self._name(chunk) for chunk in chunks]
        rest = [chunk for chunk, name in zip(chunks, names, strict=True) if name is None]
        listed = list(dict.fromkeys(name or self._counted(rest) for name in names))
        return " and ".join(filter(None, [", ".join(listed[:-1]), listed[-1]]))

    def _name(self, chunk: Chunk) -> str | None:
        if self._e.settings.by not in ("sentence", "turn"):
            return None
        if chunk.speaker and chunk.turn:
            is_whole = self._turns[chunk.speaker, chunk.turn] == 1 and not self._is_cut(chunk)
            return ("" if is_whole else "part of ") + _turn(chunk.speaker, chunk.turn)
        if chunk.kind in ("quoted", "signature") and self._kinds[chunk.kind] == 1:
            return f"{'part of ' * self._is_cut(chunk)}the {NOUNS[chunk.kind]}"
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
            noun = NOUNS[str(chunks[0].kind)] if is_named else "passage"
        return f"this {noun}" if len(chunks) == 1 else f"these {_NUMBERS[len(chunks) - 2]} {noun}s"


def _turn(speaker: str, number: int) -> str:
    name = one_line(speaker)
    is_role = name.lower() in ROLES and len(name) > 3
    whose = f"the {name.lower()}'s" if is_role else f"{name}'s"
    if number <= len(_ORDINALS):
        return f"{whose} {_ORDINALS[number - 1]} turn"
    return f"{whose} turn {number}"
