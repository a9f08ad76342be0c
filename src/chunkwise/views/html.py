"""The HTML renderer: a report's blocks as a self-contained page, or as a fragment of one.

Each kind of block has a macro of its own name, in one of the templates of ``_MACRO_FILES``.
"""

import gzip
import json
from base64 import b64encode
from collections.abc import Iterable, Iterator
from functools import cache
from hashlib import sha256
from importlib.resources import files
from itertools import accumulate
from typing import Any
from urllib.parse import quote

import jinja2
import regex
from markupsafe import Markup, escape
from msgspec.structs import replace

from chunkwise.options import for_reader, split_arguments
from chunkwise.text.printable import one_line, printable
from chunkwise.views.blocks import (
    Bar,
    Bars,
    Block,
    Cell,
    Listing,
    Message,
    Paragraph,
    Report,
    Span,
    Strips,
    Waterfall,
    Words,
    harmless,
)
from chunkwise.views.numbers import percent, significant

# Compiling a template takes longer than drawing a page, so the later ones are compiled only for a
# block that the earlier ones lack. The first has all that a text's explanation needs.
_MACRO_FILES = ("blocks.html", "figures.html", "answer.html", "list.html")
_WIDEST_DIGIT, _ALWAYS_FITS = 0.7, 6  # ems, in bold; characters
_LIST_SCRIPTS = ("address.js", "list.js", "list_row.js")
_SPANS = {
    "name": "<bdi{direction}>{words}</bdi>",
    "strong": "<strong>{words}</strong>",
    "aside": " <small>{words}</small>",
    "tag": ' <bdi class="cw-kind">{words}</bdi>',
    "source": '<bdi class="cw-source">{words}</bdi> ',
    "opener": ' <span class="cw-open">{words}</span>',
    "choice": '<button type="button" class="cw-link" data-key="{key}">{words}</button>',
    "entry": '<a class="cw-link" href="#doc={key}">{words}</a>',
    "jump": '<button type="button" class="cw-link" id="jump">{words}</button>',
}
_RIGHT_TO_LEFT = regex.compile(r"[\p{L}&&[\p{Bidi_Class=R}\p{Bidi_Class=AL}]]+", regex.VERSION1)
_LEFT_TO_RIGHT = regex.compile(r"[\p{L}&&\p{Bidi_Class=L}]+", regex.VERSION1)


def page(report: Report) -> Iterator[str]:
    """Yield a whole page in pieces, since one with a list may be very large."""
    listing = next((block for block in report.blocks if isinstance(block, Listing)), None)
    script, script_hash = script_named(*_LIST_SCRIPTS) if listing else ("", "")
    template = templates().get_template("page.html")
    return template.generate(report=report, listing=listing, script=script, script_hash=script_hash)


def fragment(report: Report, styled: bool = True) -> str:
    """Return a report for a notebook or, if it is not ``styled``, for inside one of our pages."""
    if styled:  # a notebook runs none of our scripts
        blocks = [_in_place_of(it) if isinstance(it, Listing) else it for it in report.blocks]
        report = replace(report, blocks=blocks)
    return str(_macro("Report")(report, styled))


def _in_place_of(listing: Listing) -> Paragraph:
    return Paragraph(f"The saved page also lists the {listing.noun}, with a search.", "aside")


def writing_direction(text: str) -> str:
    """Return the ``dir`` of a text, by most of its letters. A browser goes by the first alone."""
    if text.isascii() or not (leftward := sum(map(len, _RIGHT_TO_LEFT.findall(text)))):
        return "auto"
    return "rtl" if leftward >= sum(map(len, _LEFT_TO_RIGHT.findall(text))) else "ltr"


def packed(items: Iterable[object], level: int = 6) -> str:
    """Return a JSON array compressed for list.js. Base64 has no character that could end a script.

    Each item is encoded as it comes, so the items need not all be in memory at once.
    """
    encoder = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
    data = f"[{','.join(map(encoder.encode, items))}]".encode()
    return b64encode(gzip.compress(data, level, mtime=0)).decode()


def script_named(*names: str) -> tuple[str, str]:
    """Return some files as one script, and the digest by which a security policy allows it."""
    folder = files("chunkwise.views") / "templates"
    script = "".join((folder / name).read_text(encoding="utf-8") for name in names)
    return script, b64encode(sha256(script.encode()).digest()).decode()


@cache
def templates() -> jinja2.Environment:
    """Return the templates, which escape everything that they are given."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("chunkwise.views"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        blocks=_blocks,
        words=_words,
        message=lambda text: _words(Message(text)),
        dir=writing_direction,
        isolated=lambda text: _words(Span(text, "name")),
        one_line=one_line,
        printable=printable,
        percent=percent,
        significant=significant,
        as_cell=lambda heading: Cell(heading) if isinstance(heading, str) else heading,
        room_for_figures=_room_for_figures,
        axis=_axis_of,
        levels=_levels,
    )
    return environment


class Axis:
    """A scale from values to places, in per cent of a chart that just holds some values."""

    def __init__(self, values: Iterable[float]) -> None:
        ends = list(values)
        self.low, self.high = min(ends), max(ends)
        self._range = (self.high - self.low) or 1.0

    def at(self, value: float) -> float:
        """Return a value's place. One that the chart does not hold is put at its edge."""
        return min(max(round(100 * (value - self.low) / self._range, 2), 0.0), 100.0)

    def between(self, first: float, second: float) -> str:
        """Return the stretch between two values as CSS."""
        left, right = sorted([self.at(first), self.at(second)])
        return f"left: {left}%; width: {right - left:.2f}%"


@cache
def _macro(name: str) -> Any:
    modules = (templates().get_template(file).module for file in _MACRO_FILES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def _blocks(blocks: Iterable[Block]) -> Markup:
    return Markup("".join(_macro(type(block).__name__)(block) for block in blocks))


def _words(words: Words) -> Markup:
    return Markup(_escaped(words))


def _escaped(words: Words) -> str:
    if isinstance(words, str):
        return escape(harmless(words))
    if isinstance(words, Span):
        is_link = words.style == "entry"
        key = quote(words.key, "", errors="replace") if is_link else escape(words.key)
        way = writing_direction(words.words) if isinstance(words.words, str) else "auto"
        direction = "" if way == "auto" else f' dir="{way}"'
        return _SPANS[words.style].format(words=_escaped(words.words), key=key, direction=direction)
    if isinstance(words, Message):
        pieces = list(map(_escaped, split_arguments(one_line(for_reader(words.text)))))
        pieces[1::2] = [f"<code>{argument}</code>" for argument in pieces[1::2]]
        return "".join(pieces)
    return "".join(map(_escaped, words))


def _room_for_figures(bars: Iterable[Bar]) -> Markup:
    """Return the style that widens a chart's last column, if its longest number needs that."""
    every = (each for whole in bars for each in (whole, *whole.parts))
    longest = max((len(word) for bar in every for word in bar.figure.split()), default=0)
    style = f' style="--figure: {longest * _WIDEST_DIGIT:.1f}em"'
    return Markup(style if longest > _ALWAYS_FITS else "")


def _levels(waterfall: Waterfall) -> list[float]:
    """Return where each step starts, and where the last one ends."""
    return list(accumulate((step.value for step in waterfall.steps), initial=waterfall.base.value))


def _axis_of(chart: Bars | Waterfall | Strips) -> Axis:
    ends: list[float] = []
    if isinstance(chart, Strips):
        for values, mean in chart.strips.values():
            ends += [*values, *(end for end in (mean.low, mean.high) if end is not None)]
    elif isinstance(chart, Waterfall):
        levels = _levels(chart)
        ends += [*levels, chart.total.value]
        ends += [] if chart.cutoff is None else [chart.cutoff]
        for start, step in zip(levels, chart.steps, strict=False):
            ends += [start + end for end in step.interval or ()]
    elif chart.reach:
        ends += [0.0, *chart.reach]
    else:
        ends.append(0.0)
        for bar in (each for whole in chart.bars for each in (whole, *whole.parts)):
            ends += [bar.value, bar.earlier or 0.0, *(bar.interval or ())]
    return Axis(ends)
