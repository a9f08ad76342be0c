"""The text that a web page, or an e-mail's HTML, shows."""

import re
from collections import Counter
from typing import Any

from lxml import etree

from chunkwise.files.documents.extracted import (
    LINE,
    MOST_DEPTH,
    PARAGRAPH,
    STRUCK,
    SYMBOL_FONTS,
    ExtractedText,
    Flow,
    as_drawn,
    counted_each,
    heading,
    list_item,
    numeral,
    over_the_limit,
    quoted,
    raised,
    too_deep,
)
from chunkwise.files.source import decode
from chunkwise.notes import Note

_MOST_TAGS = 500_000
_CHARSET = re.compile(rb"""<(?:meta|\?xml)[^<>]{0,200}?(?:charset|encoding)=["']?([\w-]+)""", re.I)
# Browsers show what follows these, such as a mail server's disclaimer, and the parser does not.
_EARLY_END = re.compile(r"</(?:body|html)\s*>", re.I)
_HIDING = re.compile(r"(?<![\w-])(?:display\s*:\s*none|visibility\s*:\s*hidden)", re.I)
_KEEPING_LINES = re.compile(r"white-space\s*:\s*(?:pre|break-spaces)", re.I)
_FONT = re.compile(r"""font-family\s*:\s*["']?([\w ]+)""", re.I)
# Gmail and Apple Mail indent the writer's own words with a blockquote that has no bar.
_INDENTING = re.compile(r"(?s)(?!.*border-left)(?=.*40px).*border: ?(?:none|medium)")
_CODE = {"script", "style", "template"}
_NOT_TEXT = {
    **dict.fromkeys(["img", "svg", "canvas"], "picture"),
    **dict.fromkeys(["iframe", "frame", "object", "video", "audio"], "embedded object"),
    **dict.fromkeys(["input", "select"], "form field"),
    "del": "deletion",
    "math": "formula",
    "noscript": "hidden part",
    "rt": "reading aid",
}
_PARAGRAPHS = {"p", "table", "dl", "hr", "figure", "address", "fieldset", "details", "caption"}
_LINES = {
    *("div", "dt", "dd", "section", "article", "header", "footer", "nav", "aside", "main", "form"),
    *("center", "summary", "legend", "figcaption", "td", "th", "textarea"),
}
_HEADINGS = {f"h{level}": level for level in range(1, 7)}
_LONG_LINE = 45  # characters; after a longer one, a single line feed could pass for a hard wrap


def read(data: bytes, encoding: str | None) -> tuple[ExtractedText, Note | None]:
    markup, note = decode(data, "The page", encoding, declared_charset(data))
    return shown_text(markup), note


def declared_charset(data: bytes) -> str | None:
    declared = _CHARSET.search(data, 0, 4096)
    return declared[1].decode() if declared else None


def shown_text(markup: str) -> ExtractedText:
    """Return a page's text. Nothing is fetched, and no script runs."""
    if markup.count("<") > _MOST_TAGS:
        raise over_the_limit(f"{_MOST_TAGS:,} tags")
    parser = etree.HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True)
    root = etree.fromstring(_EARLY_END.sub("", markup).encode(errors="replace") or b" ", parser)
    if root is None:
        return ExtractedText("")
    page = _Page()
    text = page.text_of(root, 0, False)
    title = ["the title"] if (root.findtext("head/title") or "").strip() else []
    links = ["the links' addresses"] if root.find(".//a[@href]") is not None else []
    source = "the text that the page shows, without its markup"
    left_out = (*title, *counted_each(page.left_out), *links)
    return ExtractedText(text, "web page", source, left_out, (STRUCK,) * page.has_strokes)


class _Page:
    """Lays out a page's elements as text, and counts what it leaves out."""

    def __init__(self) -> None:
        self.left_out: Counter[str] = Counter()
        self.has_strokes = False
        self._numbers: dict[Any, int] = {}  # of each list's next item

    def text_of(self, element: Any, depth: int, keeps_lines: bool) -> str:
        self._inside(element, flow := Flow(), depth, keeps_lines)
        return flow.text()

    def _inside(self, element: Any, flow: Flow, depth: int, keeps_lines: bool) -> None:
        if depth > MOST_DEPTH:
            raise too_deep()
        text, style = element.text, element.get("style", "")
        keeps_lines |= element.tag == "pre" or bool(_KEEPING_LINES.search(style))
        self.has_strokes |= element.tag in ("s", "strike") or "line-through" in style
        font = named[1] if (named := _FONT.search(style)) else element.get("face")
        if text and font in SYMBOL_FONTS:  # Outlook writes a smiling face as "J"
            text = "".join(drawn := as_drawn(" ".join(text.split()), font))
            self.left_out["symbol"] += drawn.count("")
        _write(flow, text, keeps_lines)
        for child in element:
            if self._is_shown(child):
                self._lay_out(child, flow, depth + 1, keeps_lines)
            _write(flow, child.tail, keeps_lines)

    def _is_shown(self, element: Any) -> bool:
        if not isinstance(element.tag, str) or element.tag in (*_CODE, "title", "rp"):
            return False
        noun = _NOT_TEXT.get(element.tag)
        if element.get("hidden") is not None or _HIDING.search(element.get("style", "")):
            noun = noun or "hidden part"
        if noun:
            self.left_out[noun] += 1
        return noun is None

    def _lay_out(self, element: Any, flow: Flow, depth: int, keeps_lines: bool) -> None:
        tag = element.tag
        if tag == "br":
            flow.end_line()
        elif tag == "sup" and not len(element):
            flow.write(raised(element.text or ""))
        elif tag in _HEADINGS:
            text = self.text_of(element, depth, keeps_lines)
            flow.block(heading(_HEADINGS[tag], text), PARAGRAPH)
        elif tag == "blockquote":
            text = self.text_of(element, depth, keeps_lines)
            is_indent = _INDENTING.match(element.get("style", "")) and element.get("type") != "cite"
            flow.block(text if is_indent else quoted(text), PARAGRAPH)
        elif tag == "li":
            text = self.text_of(element, depth, keeps_lines)
            flow.block(list_item(self._mark(element), text), LINE)
        elif tag == "tr" and _has_only_cells(element):
            cells = filter(self._is_shown, element)
            flow.row([self.text_of(cell, depth + 1, keeps_lines) for cell in cells])
        elif tag in ("ul", "ol", "pre", "tr") or tag in _PARAGRAPHS:
            gap = LINE if element.getparent().tag in ("li", "ul", "ol") else PARAGRAPH
            flow.part(gap)
            self._inside(element, flow, depth, keeps_lines)
            flow.part(gap)
        elif tag in _LINES:
            _part_lines(flow)
            self._inside(element, flow, depth, keeps_lines)
            _part_lines(flow)
        else:
            self._inside(element, flow, depth, keeps_lines)

    def _mark(self, item: Any) -> str:
        holder = item.getparent()
        if holder.tag != "ol":
            return "-"
        step = 1 if holder.get("reversed") is None else -1
        if holder not in self._numbers:
            first = 1 if step == 1 else len(holder.findall("li"))
            self._numbers[holder] = _whole(holder.get("start"), first)
        number = _whole(item.get("value"), self._numbers[holder])
        self._numbers[holder] = number + step
        return f"{numeral(number, holder.get('type', '1'))}."


def _write(flow: Flow, text: str | None, keeps_lines: bool) -> None:
    first, *others = text.split("\n") if text and keeps_lines else [text]
    flow.write(first)
    for line in others:
        flow.end_line()
        flow.write(line)


def _part_lines(flow: Flow) -> None:
    if flow.part(LINE) > _LONG_LINE:
        flow.part(PARAGRAPH)


def _has_only_cells(row: Any) -> bool:
    loose = "".join([row.text or "", *(cell.tail or "" for cell in row)])
    return not loose.strip() and all(cell.tag in ("td", "th") for cell in row)


def _whole(attribute: str | None, otherwise: int) -> int:
    return int(attribute) if attribute and re.fullmatch(r"-?\d{1,9}", attribute) else otherwise
