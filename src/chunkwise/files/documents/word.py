"""A Word file's text, as it reads with its tracked changes accepted."""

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
    MOST_DEPTH,
    MOST_UNPACKED,
    ExtractedText,
    Unreadable,
    in_words,
    over_the_limit,
    tallied,
    too_deep,
)
from chunkwise.files.documents.flow import LINE, PARAGRAPH, Flow, heading, list_item, raised
from chunkwise.files.documents.numbering import Numbering, Styles, W, value

_MOST_XML, _MOST_FILES, _MOST_PARAGRAPHS = 30_000_000, 10_000, 100_000
_MATH = "{http://schemas.openxmlformats.org/officeDocument/2006/math}oMath"
_FALLBACK = "{http://schemas.openxmlformats.org/markup-compatibility/2006}Fallback"  # a copy
_SETTINGS = {W + name for name in ("pPr", "rPr", "tblPr", "trPr", "tcPr", "sdtPr", "sectPr")}
_CHARACTERS = {W + "tab": " ", W + "ptab": " ", W + "noBreakHyphen": "-"}
_PICTURES = (W + "drawing", W + "pict", W + "object")
_NOT_TEXT = {
    W + "del": "tracked deletion",
    W + "sym": "symbol",
    W + "rt": "reading aid",
    W + "altChunk": "embedded file",
    W + "commentReference": "comment",
    _MATH: "formula",
}
_REFERENCES = {W + "footnoteReference": "footnote", W + "endnoteReference": "endnote"}
_ON = ("on", "1", "true")


def read_word(data: bytes, encoding: str | None) -> tuple[ExtractedText, None]:
    _check_archive(zipfile.ZipFile(BytesIO(data)))
    document = docx.Document(BytesIO(data))
    if next(islice(document.element.iter(W + "p"), _MOST_PARAGRAPHS, None), None) is not None:
        raise over_the_limit(f"{_MOST_PARAGRAPHS:,} paragraphs")
    related: dict[str, list[Any]] = {}
    for link in document.part.rels.values():
        kind = link.reltype.rpartition("/")[2]
        if kind in ("numbering", "footnotes", "endnotes", "header", "footer"):
            related.setdefault(kind, []).append(parse_xml(link.target_part.blob))
    body = _Body(Styles(document.styles.element), related.get("numbering", [None])[0])
    flow = Flow()
    body.blocks(document.element.body, flow, 0)
    for kind in _REFERENCES.values():
        for note in (note for part in related.get(f"{kind}s", []) for note in part):
            if (kind, note.get(W + "id")) in body.cited:
                body.taken[kind] += 1
                flow.block(body.text_of(note, 0), PARAGRAPH)
    margins = [
        f"the page {kind}s"
        for kind in ("header", "footer")
        if any(it.text for part in related.get(kind, []) for it in part.iter(W + "t"))
    ]
    left_out = (*margins, *tallied(body.left_out))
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


class _Body:
    def __init__(self, styles: Styles, numbering: Any) -> None:
        self._styles, self._numbering = styles, Numbering(numbering, styles)
        self.taken: Counter[str] = Counter()
        self.left_out: Counter[str] = Counter()
        self.cited: set[tuple[str, str]] = set()
        self._has_strokes = False

    def source(self) -> str:
        extras = [
            f"{counted(count, noun)}{' at the end' if noun.endswith('note') else ''}"
            for noun, count in self.taken.items()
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
        for block, level in self._within(holder, depth, W + "p", W + "tbl"):
            if block.tag == W + "tbl":
                flow.block(words.text(), PARAGRAPH)
                self._table(block, flow, level)
                was_item, words = False, Flow()
                continue
            self._inline(block, words, boxes, level)
            if any(value(block, "pPr", "rPr", gone) for gone in ("del", "moveFrom")):
                continue  # its end is deleted, so it runs into the next
            mark = self._numbering.mark(block)
            if text := words.text():
                is_item = bool(mark and mark[1]) and not self._rank(block)
                flow.part(LINE if was_item and is_item else PARAGRAPH)
                flow.block(self._marked(block, mark, text), LINE)
                was_item = is_item
            for box in boxes:
                self.taken["text frame"] += 1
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
            elif child.tag not in _SETTINGS and child.tag not in (_FALLBACK, W + "moveFrom"):
                if child.tag == W + "ins":
                    self.taken["tracked insertion"] += 1
                yield from self._within(child, depth + 1, *tags)

    def _table(self, table: Any, flow: Flow, depth: int) -> None:
        self.taken["table"] += 1
        for row, level in self._within(table, depth, W + "tr"):
            if value(row, "trPr", "del"):
                self.left_out["tracked deletion"] += 1
            else:
                flow.row([self.text_of(*cell) for cell in self._within(row, level, W + "tc")])

    def _inline(self, paragraph: Any, words: Flow, boxes: list[Any], depth: int) -> None:
        for run, level in self._within(paragraph, depth, W + "r"):
            if self._styles.setting(run, "rPr", "vanish") in _ON:
                self.left_out["hidden passage"] += bool(run.findtext(W + "t"))
                continue
            self._has_strokes |= any(value(run, "rPr", it) in _ON for it in ("strike", "dstrike"))
            wanted = (W + "t", W + "br", W + "cr", *_CHARACTERS, *_PICTURES, *_REFERENCES)
            for piece, below in self._within(run, level, *wanted):
                if piece.tag in _PICTURES:
                    found = [box for box, _ in self._within(piece, below, W + "txbxContent")]
                    boxes += found
                    self.left_out["picture"] += not found
                elif piece.tag in _REFERENCES:
                    self.cited.add((_REFERENCES[piece.tag], piece.get(W + "id")))
                elif piece.tag in (W + "br", W + "cr"):
                    words.end_line()
                elif piece.text and value(run, "rPr", "vertAlign") == "superscript":
                    words.write(raised(piece.text))
                else:
                    words.write(_CHARACTERS.get(piece.tag, piece.text))

    def _rank(self, paragraph: Any) -> int:
        """Return a heading's level, from 1, and 0 for any other paragraph."""
        style = next(self._styles.lineage(value(paragraph, "pPr", "pStyle")), None)
        named = re.fullmatch(r"title|heading (\d)", (value(style, "name") or "").lower())
        return int(named[1] or 1) if named else 0

    def _marked(self, paragraph: Any, mark: tuple[int, str] | None, text: str) -> str:
        depth, number = mark or (0, "")
        # Contracts set whole clauses in the styles of headings, to have them numbered.
        if (rank := self._rank(paragraph)) and not (number and len(text.split()) > 12):
            return heading(rank, f"{number} {text}")
        return "  " * depth * (number == "-") + list_item(number, text) if number else text
