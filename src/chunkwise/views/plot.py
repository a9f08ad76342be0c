"""An explanation as a figure for a slide. Users' text is never read as mathematics or TeX."""

import warnings
from io import BytesIO
from textwrap import fill
from typing import Any

from chunkwise.errors import check_whole, counted, needing
from chunkwise.explanation.parts import Z_95
from chunkwise.explanation.record import Explanation
from chunkwise.text.printable import one_line
from chunkwise.views.blocks import sentences
from chunkwise.views.ranking import largest_effect, rank
from chunkwise.views.row_wording import wording_of

with needing("A plot", "matplotlib"):
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine

MOST_BARS = 40
_COLOURS = {"for": "#1a7cd4", "against": "#e27a0a", "unclear": "#969da6"}
_INK, _SOFT = "#1b1f24", "#59616b"
_LINE, _LONGEST_QUOTE, _LONGEST_NAME = 56, 96, 40  # characters
_AS_WRITTEN: dict[Any, Any] = {"text.parse_math": False, "text.usetex": False}


class _Figure(Figure):
    """A figure that a notebook can draw without pyplot."""

    def _repr_png_(self) -> bytes:
        return picture(self, "png", dpi=100)[0]


def plot(e: Explanation, count: int) -> Figure:
    count = check_whole("count", count, 1, MOST_BARS)
    words = wording_of(e, _LONGEST_NAME, isolating=False)
    rows, cells = rank(e.chunks, largest_effect(e)), dict(e.row)
    rows, rest = rows[:count], [row.chunk.value for row in rows[count:]]
    quotes = [words.names.quote(row.chunk, _LONGEST_QUOTE) for row in rows]
    # A row's column is named with what it holds; a group has no one cell.
    quotes = [
        one_line(f"{it} = {cells[it]}", _LONGEST_QUOTE) if it in cells else it for it in quotes
    ]
    sources = [words.names.source(row.chunk) for row in rows]
    quotes = [
        f"{source}: “{one_line(quote, max(_LONGEST_QUOTE - len(source), 24))}”" if source else quote
        for source, quote in zip(sources, quotes, strict=True)
    ]
    values = [row.chunk.value for row in rows]
    margins = [Z_95 * row.chunk.stderr for row in rows]
    opening, prediction, sure = words.verdict()
    title = sentences(opening, prediction, f"({sure})" if opening and sure else None)
    others = f"{counted(len(rest), f'other {words.noun}')}, {words.number(sum(rest))} in all"
    # A slide has no room for the notes, but these two warnings must stay with the values.
    unconverged = f"The values did not converge: their estimated error is {e.error:.0%}."
    footnote = sentences(
        f"Not shown: {others}." if rest else None,
        "Lines are 95% intervals." if any(margins) else None,
        f"For {'the ' if words.quantity else ''}{words.balance()}",
        None if e.converged else unconverged,
        "The model is noisy." if e.noise else None,
    )

    with rc_context({**_AS_WRITTEN, "font.size": 13, "text.color": _INK}):
        figure = _Figure(
            figsize=(12, 2.3 + 0.56 * len(rows)),
            dpi=100,
            layout=ConstrainedLayoutEngine(w_pad=0.15, h_pad=0.1),
        )
        axes = figure.subplots()
        colours = [_COLOURS[row.direction] for row in rows]
        axes.barh(range(len(rows)), values, 0.6, color=colours)
        for at, (value, margin) in enumerate(zip(values, margins, strict=True)):
            if margin:
                axes.errorbar(value, at, xerr=margin, color=_INK, capsize=3, linewidth=1.2)
            side = -1 if value < 0 else 1
            axes.annotate(
                words.number(value),
                (value + side * margin, at),
                (6 * side, 0),
                textcoords="offset points",
                ha="right" if side < 0 else "left",
                va="center",
            )
        axes.set_yticks(range(len(rows)), [fill(quote, _LINE) for quote in quotes], fontsize=12)
        axes.axvline(0, color=_SOFT, linewidth=1)
        axes.use_sticky_edges = False
        axes.margins(x=0.16)
        axes.set_ylim(len(rows) - 0.4, -0.6)
        axes.set_xticks([])
        axes.tick_params(left=False)
        axes.spines[:].set_visible(False)
        axes.set_xlabel(fill(f"Effect on the {words.measure()}: {words.signs()}", 60), color=_SOFT)
        figure.suptitle(fill(title, 75), x=0.013, ha="left", fontsize=19)
        figure.supxlabel(fill(footnote, 135), x=0.013, ha="left", color=_SOFT, size=11)
    return figure


def picture(figure: Figure, kind: str, dpi: int = 160) -> tuple[bytes, bool]:
    """Return a PNG or an SVG, and whether a PNG's font lacked some of the characters.

    An SVG keeps its text as text, for the viewer's own fonts to draw.
    """
    stream = BytesIO()
    with (
        rc_context({**_AS_WRITTEN, "svg.fonttype": "none"}),
        warnings.catch_warnings(record=True) as raised,
    ):
        warnings.simplefilter("always")
        figure.savefig(stream, format=kind, dpi=dpi)
    lacks = kind == "png" and any("missing from" in str(each.message) for each in raised)
    return stream.getvalue(), lacks
