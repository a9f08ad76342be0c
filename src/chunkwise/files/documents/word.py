"""A Word file's text, with its tracked changes accepted and its lists and clauses numbered."""

import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from io import BytesIO
from itertools import islice
from typing import Any

import docx
from docx.oxml.parser import parse_xml

from chunkwise.errors import counted
from chunkwise.files.documents.extracted import (
    LINE,
    MOST_DEPTH,
    MOST_UNPACKED,
    PARAGRAPH,
    ExtractedText,
    Flow,
    Unreadable,
    counted_each,
    heading,
    in_words,
    list_item,
    numeral,
    over_the_limit,
    raised,
    too_deep,
)

_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_LEVELS = 9  # of a list
_MOST_ANCESTORS = 50  # of a style; they may form a ring
_NUMERALS = {
    "decimal": "1",
    "decimalZero": "01",
    "lowerLetter": "a",
    "upperLetter": "A",
    "lowerRoman": "i",
    "upperRoman": "I",
}

_MOST_XML, _MOST_FILES, _MOST_PARAGRAPHS = 30_000_000, 10_000, 100_000
_MATH = "{http://schemas.openxmlformats.org/officeDocument/2006/math}oMath"
_FALLBACK = "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback"  # a copy
_SETTINGS = {_W + name for name in ("pPr", "rPr", "tblPr", "trPr", "tcPr", "sdtPr", "sectPr")}
_CHARACTERS = {_W + "tab": " ", _W + "ptab": " ", _W + "noBreakHyphen": "-"}
_PICTURES = (_W + "drawing", _W + "pict", _W + "object")
_NOT_TEXT = {
    _W + "del": "tracked deletion",
    _W + "sym": "symbol",
    _W + "rt": "reading aid",
    _W + "altChunk": "embedded file",
    _W + "commentReference": "comment",
    _MATH: "formula",
}
_REFERENCES = {_W + "footnoteReference": "footnote", _W + "endnoteReference": "endnote"}
_ON = ("on", "1", "true")


def read(data: bytes, encoding: str | None) -> tuple[ExtractedText, None]:
    _check_archive(zipfile.ZipFile(BytesIO(data)))
    document = docx.Document(BytesIO(data))
    if next(islice(document.element.iter(_W + "p"), _MOST_PARAGRAPHS, None), None) is not None:
        raise over_the_limit(f"{_MOST_PARAGRAPHS:,} paragraphs")
    related: dict[str, list[Any]] = {}
    for link in document.part.rels.values():
        kind = link.reltype.rpartition("/")[2]
        if kind in ("numbering", "footnotes", "endnotes", "header", "footer"):
            related.setdefault(kind, []).append(parse_xml(link.target_part.blob))
    body = _Body(_Styles(document.styles.element), related.get("numbering", [None])[0])
    flow = Flow()
    body.blocks(document.element.body, flow, 0)
    for kind in _REFERENCES.values():
        for note in (note for part in related.get(f"{kind}s", []) for note in part):
            if (kind, note.get(_W + "id")) in body.cited:
                body.extracted[kind] += 1
                flow.block(body.text_of(note, 0), PARAGRAPH)
    margins = [
        f"the page {kind}s"
        for kind in ("header", "footer")
        if any(it.text for part in related.get(kind, []) for it in part.iter(_W + "t"))
    ]
    left_out = (*margins, *counted_each(body.left_out))
    return ExtractedText(flow.text(), "Word file", body.source(), left_out, body.warnings()), None


def _check_archive(archive: zipfile.ZipFile) -> None:
    files = archive.infolist()
    if len(files) > _MOST_FILES:
        raise over_the_limit(f"{_MOST_FILES:,} files inside it")
    if sum(file.file_size for file in files) > MOST_UNPACKED:
        raise over_the_limit(f"{MOST_UNPACKED // 10**6} MB unpacked")
    if sum(it.file_size for it in files if it.filename.endswith((".xml", ".rels"))) > _MOST_XML:
        raise over_the_limit(f"{_MOST_XML // 10**6} MB of unpacked text and markup")
    if not any(file.filename.startswith("word/") for file in files):
        raise Unreadable("is a workbook or another zip file; save it as .docx or as plain text.")
    if b"purl.oclc.org" in archive.read("_rels/.rels"):
        raise Unreadable("is in Strict Open XML; save it as an ordinary Word Document (.docx).")


def _value(element: Any, *path: str) -> str | None:
    """Return the ``w:val`` of the descendant at a path."""
    for name in path:  # several times as fast as find()
        if element is None or (element := next(element.iterchildren(_W + name), None)) is None:
            return None
    return str(element.get(_W + "val", "on"))


class _Styles:
    """A document's styles, each of which may inherit from another."""

    def __init__(self, styles: Any) -> None:
        self._by_id = {it.get(_W + "styleId"): it for it in styles.iterfind(_W + "style")}
        self._known: dict[tuple[str | None, ...], str | None] = {}

    def lineage(self, name: str | None) -> Iterator[Any]:
        for _ in range(_MOST_ANCESTORS):
            if (style := self._by_id.get(name)) is None:
                return
            yield style
            name = _value(style, "basedOn")

    def setting(self, element: Any, *path: str) -> str | None:
        """Return a paragraph's or a run's own setting, or else its style's."""
        if (own := _value(element, *path)) is not None:
            return own
        name = _value(element, path[0], "pStyle" if path[0] == "pPr" else "rStyle")
        if (key := (name, *path)) not in self._known:
            inherited = (_value(style, *path) for style in self.lineage(name))
            self._known[key] = next(filter(None, inherited), None)
        return self._known[key]


class _Numbering:
    """Counts list items and clauses, whose numbers Word does not store.

    Lists that share a definition share their counts, unless one says that it starts again.
    """

    def __init__(self, numbering: Any, styles: _Styles) -> None:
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
        levels |= {at: new for at, it in overrides.items() for new in it.iterfind(_W + "lvl")}
        if (depth := self._depth(paragraph, levels)) not in levels:
            return None
        counts = self._counts.setdefault(definition, {})

        def start(at: int) -> int:
            stated = _value(overrides.get(at), "startOverride") or _value(levels.get(at), "start")
            return int(stated or 0)

        if (own, depth) not in self._begun and _value(overrides.get(depth), "startOverride"):
            counts.pop(depth, None)
        self._begun.add((own, depth))
        for at in range(depth):
            counts.setdefault(at, start(at))
        counts[depth] = counts[depth] + 1 if depth in counts else start(depth)
        for at in range(depth + 1, _LEVELS):
            if depth < int(_value(levels.get(at), "lvlRestart") or at):
                counts.pop(at, None)
        return depth, self._written(levels, depth, counts)

    def _definition(self, own: Any) -> Any:
        definition = self._definitions.get(_value(own, "abstractNumId"))
        for style in self._styles.lineage(_value(definition, "numStyleLink")):
            linked = self._lists.get(_value(style, "pPr", "numPr", "numId"))
            return self._definitions.get(_value(linked, "abstractNumId"))
        return definition

    def _depth(self, paragraph: Any, levels: dict[int, Any]) -> int:
        """Return a paragraph's list level. Its style may name the level, or the level its style."""
        if (stated := self._styles.setting(paragraph, "pPr", "numPr", "ilvl")) is not None:
            return int(stated)
        style = _value(paragraph, "pPr", "pStyle")
        return next((at for at, it in levels.items() if style and _value(it, "pStyle") == style), 0)

    def _written(self, levels: dict[int, Any], depth: int, counts: dict[int, int]) -> str:
        if _value(levels[depth], "numFmt") == "bullet":
            return "-"

        def number(place: re.Match[str]) -> str:
            at = int(place[1]) - 1
            style = _value(levels.get(at), "numFmt") or "decimal"
            if style == "none":
                return ""
            self.has_other_numerals |= style not in _NUMERALS
            is_legal = _value(levels[depth], "isLgl") in _ON
            return numeral(counts.get(at, 1), "1" if is_legal else _NUMERALS.get(style, "1"))

        return re.sub(r"%(\d)", number, _value(levels[depth], "lvlText") or "").strip()


def _by(parent: Any, tag: str, attribute: str) -> dict[str | None, Any]:
    children = () if parent is None else parent.iterfind(_W + tag)
    return {child.get(_W + attribute): child for child in children}


class _Body:
    """Lays out a document's paragraphs and tables as text, and counts what it finds."""

    def __init__(self, styles: _Styles, numbering: Any) -> None:
        self._styles, self._numbering = styles, _Numbering(numbering, styles)
        self.extracted: Counter[str] = Counter()
        self.left_out: Counter[str] = Counter()
        self.cited: set[tuple[str, str]] = set()
        self._has_strokes = False

    def source(self) -> str:
        extras = [
            f"{counted(count, noun)}{' at the end' if noun.endswith('note') else ''}"
            for noun, count in self.extracted.items()
        ]
        return "the Word file's text" + (f", with {in_words(extras)}" if extras else "")

    def warnings(self) -> tuple[str, ...]:
        possible = {
            "Words that are struck through, and not tracked as deleted, were taken as any "
            "others.": self._has_strokes,
            "List numbers in words or in other scripts are given in digits.": (
                self._numbering.has_other_numerals
            ),
        }
        return tuple(warning for warning, applies in possible.items() if applies)

    def text_of(self, holder: Any, depth: int) -> str:
        self.blocks(holder, flow := Flow(), depth)
        return flow.text()

    def blocks(self, holder: Any, flow: Flow, depth: int) -> None:
        """Lay out the paragraphs and tables of the body, a cell, a note or a text box."""
        was_item, words, boxes = False, Flow(), list[Any]()
        for block, level in self._within(holder, depth, _W + "p", _W + "tbl"):
            if block.tag == _W + "tbl":
                flow.block(words.text(), PARAGRAPH)
                self._table(block, flow, level)
                was_item, words = False, Flow()
                continue
            self._inline(block, words, boxes, level)
            if any(_value(block, "pPr", "rPr", gone) for gone in ("del", "moveFrom")):
                continue  # its end is deleted, so it runs into the next
            mark = self._numbering.mark(block)
            if text := words.text():
                is_item = bool(mark and mark[1]) and not self._rank(block)
                flow.part(LINE if was_item and is_item else PARAGRAPH)
                flow.block(self._marked(block, mark, text), LINE)
                was_item = is_item
            for box in boxes:
                self.extracted["text frame"] += 1
                flow.block(self.text_of(box, level + 1), PARAGRAPH)
            words, boxes = Flow(), []
        flow.block(words.text(), PARAGRAPH)

    def _within(self, holder: Any, depth: int, *tags: str) -> Iterator[tuple[Any, int]]:
        """Find elements through whatever wraps them, such as content controls and links."""
        if depth > MOST_DEPTH:
            raise too_deep()
        for child in holder:
            if child.tag in tags:
                yield child, depth + 1
            elif child.tag in _NOT_TEXT:
                self.left_out[_NOT_TEXT[child.tag]] += 1
            elif child.tag not in _SETTINGS and child.tag not in (_FALLBACK, _W + "moveFrom"):
                if child.tag == _W + "ins":
                    self.extracted["tracked insertion"] += 1
                yield from self._within(child, depth + 1, *tags)

    def _table(self, table: Any, flow: Flow, depth: int) -> None:
        self.extracted["table"] += 1
        for row, level in self._within(table, depth, _W + "tr"):
            if _value(row, "trPr", "del"):
                self.left_out["tracked deletion"] += 1
            else:
                flow.row([self.text_of(*cell) for cell in self._within(row, level, _W + "tc")])

    def _inline(self, paragraph: Any, words: Flow, boxes: list[Any], depth: int) -> None:
        for run, level in self._within(paragraph, depth, _W + "r"):
            if self._styles.setting(run, "rPr", "vanish") in _ON:
                self.left_out["hidden passage"] += bool(run.findtext(_W + "t"))
                continue
            self._has_strokes |= any(_value(run, "rPr", it) in _ON for it in ("strike", "dstrike"))
            wanted = (_W + "t", _W + "br", _W + "cr", *_CHARACTERS, *_PICTURES, *_REFERENCES)
            for piece, below in self._within(run, level, *wanted):
                if piece.tag in _PICTURES:
                    found = [box for box, _ in self._within(piece, below, _W + "txbxContent")]
                    boxes += found
                    self.left_out["picture"] += not found
                elif piece.tag in _REFERENCES:
                    self.cited.add((_REFERENCES[piece.tag], piece.get(_W + "id")))
                elif piece.tag in (_W + "br", _W + "cr"):
                    words.end_line()
                elif piece.text and _value(run, "rPr", "vertAlign") == "superscript":
                    words.write(raised(piece.text))
                else:
                    words.write(_CHARACTERS.get(piece.tag, piece.text))

    def _rank(self, paragraph: Any) -> int:
        """Return a heading's level, from 1, and 0 for any other paragraph."""
        style = next(self._styles.lineage(_value(paragraph, "pPr", "pStyle")), None)
        named = re.fullmatch(r"title|heading (\d)", (_value(style, "name") or "").lower())
        return int(named[1] or 1) if named else 0

    def _marked(self, paragraph: Any, mark: tuple[int, str] | None, text: str) -> str:
        depth, number = mark or (0, "")
        # Contracts set whole clauses in the styles of headings, to have them numbered.
        if (rank := self._rank(paragraph)) and not (number and len(text.split()) > 12):
            return heading(rank, f"{number} {text}")
        indent = "  " * depth if number == "-" else ""
        return indent + list_item(number, text) if number else text
