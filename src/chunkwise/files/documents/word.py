"""A Word file's text, with tracked changes accepted, clauses numbered and forms as answered."""

import re
from collections import Counter
from collections.abc import Iterator
from io import BytesIO
from itertools import islice
from typing import Any
from zipfile import ZipFile

from chunkwise.errors import counted
from chunkwise.files.documents import html, mail
from chunkwise.files.documents.extracted import (
    LINE,
    MOST_DEPTH,
    PARAGRAPH,
    STRUCK,
    SYMBOL_FONTS,
    ExtractedText,
    Flow,
    Unreadable,
    as_drawn,
    counted_each,
    heading,
    in_words,
    list_item,
    numeral,
    over_the_limit,
    raised,
    too_deep,
)
from chunkwise.files.package import Package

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

_MOST_XML, _MOST_PARAGRAPHS = 30_000_000, 100_000
_PARTS_READ = ("styles", "numbering", "footnotes", "endnotes", "header", "footer")
_MATH = "{http://schemas.openxmlformats.org/officeDocument/2006/math}oMath"
_FALLBACK = "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback"  # a copy
_SETTINGS = {_W + name for name in ("pPr", "rPr", "tblPr", "trPr", "tcPr", "sdtPr", "sectPr")}
_CHARACTERS = {_W + "tab": " ", _W + "ptab": " ", _W + "noBreakHyphen": "-"}
_PICTURES = (_W + "drawing", _W + "pict", _W + "object")
_NOT_TEXT = {
    _W + "del": "tracked deletion",
    _W + "rt": "reading aid",
    _W + "commentReference": "comment",
    _MATH: "formula",
}
_REFERENCES = {_W + "footnoteReference": "footnote", _W + "endnoteReference": "endnote"}
_ON = ("on", "1", "true")
_IN_A_RUN = (*(_W + it for it in ("t", "br", "cr", "sym", "ffData")), *_CHARACTERS, *_PICTURES)

_BOXES = ("☐", "☑", "☒")


def read(data: bytes, encoding: str | None) -> tuple[ExtractedText, None]:
    package = _Bounded(ZipFile(BytesIO(data)))
    main = package.main_part()
    if main is None or (document := package.xml(main)).tag != _W + "document":
        raise Unreadable("is a workbook or another zip file; save it as .docx or as plain text.")
    if next(islice(document.iter(_W + "p"), _MOST_PARAGRAPHS, None), None) is not None:
        raise over_the_limit(f"{_MOST_PARAGRAPHS:,} paragraphs")
    related: dict[str, list[Any]] = {}
    pages: dict[str, ExtractedText] = {}  # which programs insert, for Word to convert on opening
    for key, (kind, part) in package.links(main).items():
        if kind in _PARTS_READ:
            related.setdefault(kind, []).append(package.xml(part))
        elif kind == "aFChunk" and "ht" in (ending := part.rpartition(".")[2]):
            pages[key], _ = (mail if "mht" in ending else html).read(package.read(part), None)
    styles, numbering = (related.get(kind, [None])[0] for kind in ("styles", "numbering"))
    body = _Body(_Styles(styles), numbering, pages)
    flow = Flow()
    body.blocks(document, flow, 0)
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
    of_pages = (it for page in pages.values() for it in page.left_out if it != mail.OTHER_HEADERS)
    left_out = (*margins, *counted_each(body.left_out), *of_pages)
    return ExtractedText(flow.text(), "Word file", body.source(), left_out, body.warnings()), None


class _Bounded(Package):
    """A package that limits how much is unpacked. Pictures never are, so they do not count."""

    _unpacked = 0

    def read(self, part: str) -> bytes:
        self._unpacked += self.parts[part].file_size
        if self._unpacked > _MOST_XML:
            raise over_the_limit(f"{_MOST_XML // 10**6} MB of unpacked text and markup")
        return super().read(part)


def _value(element: Any, *path: str, attribute: str = "val") -> str | None:
    """Return an attribute of the descendant at a path. A bare element is a switch that is on."""
    for name in path:  # several times as fast as find()
        if element is None or (element := next(element.iterchildren(_W + name), None)) is None:
            return None
    return str(element.get(_W + attribute, "on"))


def _answer(field: Any) -> str:
    """Return the tick or the choice of a form field. Word stores neither of them as text."""
    if _value(field, "checkBox"):
        state = _value(field, "checkBox", "checked") or _value(field, "checkBox", "default")
        return " ☒ " if state in _ON else " ☐ "
    chosen = int(_value(field, "ddList", "result") or _value(field, "ddList", "default") or 0)
    entries = field.findall(f"{_W}ddList/{_W}listEntry")
    return str(_value(entries[chosen])) if 0 <= chosen < len(entries) else ""


class _Styles:
    """A document's styles, each of which may inherit from another."""

    def __init__(self, styles: Any) -> None:
        self._by_id = _by(styles, "style", "styleId")
        self._known: dict[tuple[str | None, ...], str | None] = {}

    def lineage(self, name: str | None) -> Iterator[Any]:
        for _ in range(_MOST_ANCESTORS):
            if name is None or (style := self._by_id.get(name)) is None:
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
            font = _value(levels[depth], "rPr", "rFonts", attribute="ascii")
            bullet = "".join(as_drawn(_value(levels[depth], "lvlText") or "", font))
            return bullet if bullet in _BOXES else "-"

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

    def __init__(self, styles: _Styles, numbering: Any, pages: dict[str, ExtractedText]) -> None:
        self._styles, self._numbering, self._pages = styles, _Numbering(numbering, styles), pages
        self.extracted: Counter[str] = Counter()
        self.left_out: Counter[str] = Counter()
        self.cited: set[tuple[str, str]] = set()
        self._has_strokes = self._has_white = False

    def source(self) -> str:
        extras = [
            f"{counted(count, noun)}{' at the end' if noun.endswith('note') else ''}"
            for noun, count in self.extracted.items()
        ]
        return "the Word file's text" + (f", with {in_words(extras)}" if extras else "")

    def warnings(self) -> tuple[str, ...]:
        possible = {
            STRUCK: self._has_strokes,
            "White text, which a reader does not see, was taken as any other.": self._has_white,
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
        for block, level in self._within(holder, depth, _W + "p", _W + "tbl", _W + "altChunk"):
            if block.tag != _W + "p":
                flow.block(words.text(), PARAGRAPH)
                if block.tag == _W + "tbl":
                    self._table(block, flow, level)
                elif page := next(filter(None, map(self._pages.get, block.values())), None):
                    flow.block(page.text, PARAGRAPH)
                else:
                    self.left_out["embedded file"] += 1
                was_item, words = False, Flow()
                continue
            self._inline(block, words, boxes, level)
            if any(_value(block, "pPr", "rPr", gone) for gone in ("del", "moveFrom")):
                continue  # its end is deleted, so it runs into the next
            if _value(block, "pPr", "framePr", attribute="dropCap") in ("drop", "margin"):
                continue  # it is the large first letter of the next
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
                elif child.tag == _W + "sdt" and _value(child, "sdtPr", "showingPlcHdr") in _ON:
                    self.left_out["unanswered form field"] += 1
                    for prompt in child.iter(_W + "t"):  # such as "Click or tap here"
                        prompt.text = None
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
            self._has_white |= self._is_white_on_white(run, paragraph)
            for piece, below in self._within(run, level, *_IN_A_RUN, *_REFERENCES):
                if piece.tag in _PICTURES:
                    found = [box for box, _ in self._within(piece, below, _W + "txbxContent")]
                    boxes += found
                    noun = "ActiveX control" if _value(piece, "control") else "picture"
                    self.left_out[noun] += not found
                elif piece.tag in _REFERENCES:
                    self.cited.add((_REFERENCES[piece.tag], piece.get(_W + "id")))
                elif piece.tag in (_W + "br", _W + "cr"):
                    words.end_line()
                elif piece.tag == _W + "ffData":
                    words.write(_answer(piece))
                else:
                    words.write(_CHARACTERS.get(piece.tag) or self._characters(piece, run))

    def _is_white_on_white(self, run: Any, paragraph: Any) -> bool:
        """Say whether a run is white and unshaded. A table or a frame may be shaded in any way."""
        if _value(run, "rPr", "color") not in ("FFFFFF", "ffffff"):
            return False
        shades = _value(run, "rPr", "shd"), _value(run, "rPr", "highlight")
        is_shaded = any(shades) or self._styles.setting(paragraph, "pPr", "shd")
        is_in_body = paragraph.getparent().tag == _W + "body"
        return is_in_body and not is_shaded and bool(run.findtext(_W + "t", "").strip())

    def _characters(self, piece: Any, run: Any) -> str:
        text, font = piece.text or "", _value(run, "rPr", "rFonts", attribute="ascii")
        if piece.tag == _W + "sym":
            text, font = chr(int(piece.get(_W + "char", "F000"), 16)), piece.get(_W + "font")
        if font in SYMBOL_FONTS or not text.isascii():
            text = "".join(drawn := as_drawn(text, font))
            self.left_out["symbol"] += drawn.count("")
        return raised(text) if _value(run, "rPr", "vertAlign") == "superscript" else text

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
