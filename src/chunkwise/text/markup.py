"""HTML tags in a text. Only known, well-formed tags count, so "BP <90" and "a<b" are text."""

from collections import defaultdict
from html import unescape

import regex

from chunkwise.text.spans import Span

_BLOCKS = (
    "article|aside|blockquote|body|br|caption|center|dd|div|dl|dt|figcaption|figure|footer|form|"
    "h[1-6]|head|header|hr|html|li|link|main|meta|nav|ol|p|pre|section|table|tbody|tfoot|thead|"
    "title|tr|ul|"
    # Not HTML, but what prompts wrap retrieved passages in.
    "context|docs?|documents?|document_contents?|passages?|snippets?|sources?"
)
_INLINE = "a|abbr|b|cite|code|del|em|font|i|img|ins|kbd|mark|small|span|strong|sub|sup|td|th|u"
_ATTRIBUTES = r"""(?:\s++[\w:-]++=(?:"[^"<>]*+"|'[^'<>]*+'|[^\s"'<>]++))*+\s*+/?"""


def tag(names: str) -> str:
    """Return the pattern of a tag, with the groups ``closes`` and ``name``."""
    return rf"(?i:<(?P<closes>/?)(?P<name>{names}){_ATTRIBUTES}>)"


BLOCK_TAG = regex.compile(rf"{tag(_BLOCKS)}|(?i:<!doctype\s[^<>]*+>)")
INLINE_TAG = regex.compile(tag(_INLINE))
_CELLS = regex.compile(rf"(?i:</t[dh]>\s*+<t[dh]{_ATTRIBUTES}>)")
_BLOCK_TAGS = regex.compile(rf"(?:(?:{BLOCK_TAG.pattern})\s*+)++")
_PARAGRAPH_TAGS = frozenset(["p", "ul", "ol", "table", "hr", "pre", "blockquote"])
_ENTITY = regex.compile(r"&#?\w{1,10};")


def is_html(text: str) -> bool:
    return BLOCK_TAG.search(text) is not None


def blanked(text: str) -> str:
    """Replace inline tags with as many spaces, so that offsets stay the same."""
    return str(INLINE_TAG.sub(lambda match: " " * len(match[0]), text)) if "<" in text else text


def unpaired_tags(text: str, span: Span) -> list[Span]:
    """Return the inline tags in a span whose other halves lie outside it."""
    opened: dict[str, list[Span]] = defaultdict(list)
    found = []
    for match in INLINE_TAG.finditer(text, *span):
        name = match["name"].lower()
        if not match["closes"]:
            if name != "img":  # which has no closing tag
                opened[name].append(Span(*match.span()))
        elif opened[name]:
            opened[name].pop()
        else:
            found.append(Span(*match.span()))
    return sorted([*found, *(each for spans in opened.values() for each in spans)])


def html_to_text(text: str) -> str:
    """Return a stretch of HTML as the plain text that a browser would make of it, roughly."""
    if "<" not in text and "&" not in text:
        return text
    text = _BLOCK_TAGS.sub(_line_ends, _CELLS.sub(" | ", text))
    return str(_ENTITY.sub(lambda match: unescape(match[0]), INLINE_TAG.sub("", text)))


def _line_ends(tags: regex.Match) -> str:
    names = [name.lower() for name in tags.captures("name")]
    return "\n\n" if names.count("br") > 1 or not _PARAGRAPH_TAGS.isdisjoint(names) else "\n"
