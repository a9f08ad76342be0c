"""The numbers of a Word file's lists and clauses, which it does not store but counts."""

import re
from collections.abc import Iterator
from typing import Any

from chunkwise.files.documents.flow import numeral

W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_LEVELS = 9
_MOST_ANCESTORS = 50  # of a style; they may form a ring
_NUMERALS = {
    "decimal": "1",
    "decimalZero": "01",
    "lowerLetter": "a",
    "upperLetter": "A",
    "lowerRoman": "i",
    "upperRoman": "I",
}


def value(element: Any, *path: str) -> str | None:
    """Return the ``w:val`` of the descendant at a path."""
    for name in path:  # several times as fast as find()
        if element is None or (element := next(element.iterchildren(W + name), None)) is None:
            return None
    return str(element.get(W + "val", "on"))


class Styles:
    def __init__(self, styles: Any) -> None:
        self._by_id = {it.get(W + "styleId"): it for it in styles.iterfind(W + "style")}
        self._known: dict[tuple[str | None, ...], str | None] = {}

    def lineage(self, name: str | None) -> Iterator[Any]:
        for _ in range(_MOST_ANCESTORS):
            if (style := self._by_id.get(name)) is None:
                return
            yield style
            name = value(style, "basedOn")

    def setting(self, element: Any, *path: str) -> str | None:
        """Return a paragraph's or a run's own setting, or else its style's."""
        if (own := value(element, *path)) is not None:
            return own
        name = value(element, path[0], "pStyle" if path[0] == "pPr" else "rStyle")
        if (key := (name, *path)) not in self._known:
            inherited = (value(style, *path) for style in self.lineage(name))
            self._known[key] = next(filter(None, inherited), None)
        return self._known[key]


class Numbering:
    """Lists that share a definition share their counts, unless one says that it starts again."""

    def __init__(self, numbering: Any, styles: Styles) -> None:
        self._styles = styles
        self._lists = _by(numbering, "num", "numId")
        self._definitions = _by(numbering, "abstractNum", "abstractNumId")
        self._counts: dict[Any, dict[int, int]] = {}
        self._begun: set[tuple[Any, int]] = set()
        self.has_other_numerals = False

    def mark(self, paragraph: Any) -> tuple[int, str] | None:
        """Count a paragraph, and return its level and its bullet or number, if it has one."""
        own = self._lists.get(self._styles.setting(paragraph, "pPr", "numPr", "numId"))
        if own is None or (definition := self._definition(own)) is None:
            return None
        overrides = {int(at): it for at, it in _by(own, "lvlOverride", "ilvl").items() if at}
        levels = {int(at): it for at, it in _by(definition, "lvl", "ilvl").items() if at}
        levels |= {at: new for at, it in overrides.items() for new in it.iterfind(W + "lvl")}
        if (depth := self._depth(paragraph, levels)) not in levels:
            return None
        counts = self._counts.setdefault(definition, {})

        def start(at: int) -> int:
            stated = value(overrides.get(at), "startOverride") or value(levels.get(at), "start")
            return int(stated or 0)

        if (own, depth) not in self._begun and value(overrides.get(depth), "startOverride"):
            counts.pop(depth, None)
        self._begun.add((own, depth))
        for at in range(depth):
            counts.setdefault(at, start(at))
        counts[depth] = counts[depth] + 1 if depth in counts else start(depth)
        for at in range(depth + 1, _LEVELS):
            if depth < int(value(levels.get(at), "lvlRestart") or at):
                counts.pop(at, None)
        return depth, self._written(levels, depth, counts)

    def _definition(self, own: Any) -> Any:
        definition = self._definitions.get(value(own, "abstractNumId"))
        for style in self._styles.lineage(value(definition, "numStyleLink")):
            linked = self._lists.get(value(style, "pPr", "numPr", "numId"))
            return self._definitions.get(value(linked, "abstractNumId"))
        return definition

    def _depth(self, paragraph: Any, levels: dict[int, Any]) -> int:
        """A level may name the style that it numbers, in place of the style naming the level."""
        if (stated := self._styles.setting(paragraph, "pPr", "numPr", "ilvl")) is not None:
            return int(stated)
        style = value(paragraph, "pPr", "pStyle")
        return next((at for at, it in levels.items() if style and value(it, "pStyle") == style), 0)

    def _written(self, levels: dict[int, Any], depth: int, counts: dict[int, int]) -> str:
        if value(levels[depth], "numFmt") == "bullet":
            return "-"

        def number(place: re.Match[str]) -> str:
            at = int(place[1]) - 1
            style = value(levels.get(at), "numFmt") or "decimal"
            if style == "none":
                return ""
            self.has_other_numerals |= style not in _NUMERALS
            is_legal = value(levels[depth], "isLgl") in ("on", "1", "true")
            return numeral(counts.get(at, 1), "1" if is_legal else _NUMERALS.get(style, "1"))

        return re.sub(r"%(\d)", number, value(levels[depth], "lvlText") or "").strip()


def _by(parent: Any, tag: str, attribute: str) -> dict[str | None, Any]:
    children = () if parent is None else parent.iterfind(W + tag)
    return {child.get(W + attribute): child for child in children}
