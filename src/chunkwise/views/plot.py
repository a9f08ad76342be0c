"""An explanation as a figure for a slide. Users' text is never read as mathematics or TeX."""

import warnings
from collections import Counter
from contextlib import AbstractContextManager
from io import BytesIO
from textwrap import fill
from typing import Any, NamedTuple

from chunkwise.errors import check_whole, counted, needing
from chunkwise.explanation.answer import AnswerExplanation
from chunkwise.explanation.parts import Z_95, Chunk
from chunkwise.explanation.record import Explanation
from chunkwise.notes import has_code
from chunkwise.text.printable import one_line
from chunkwise.views.answer_wording import HEADING, TAGS, AnswerWording
from chunkwise.views.blocks import Direction, sentences
from chunkwise.views.palette import COLOURS, INK, SOFT
from chunkwise.views.ranking import direction_of, effects_on, largest_effect, rank
from chunkwise.views.row_wording import wording_of
from chunkwise.views.wording import Wording

with needing("A plot", "matplotlib"):
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine
    from matplotlib.transforms import blended_transform_factory

MOST_BARS = 40
_STATEMENTS_DRAWN = 8  # or as many as there may be bars, if that is more
_LINE, _LONGEST_QUOTE, _LONGEST_NAME = 56, 96, 40  # characters
# By the code of a note, what a slide keeps of it.
_OF_ANSWERS = {
    "regeneration": "This is another measure than log-probability.",
    "answer-cut": "The answer was cut off.",
    "unlikely-answer": "This model would hardly write this answer.",
}
_AS_WRITTEN: dict[Any, Any] = {"text.parse_math": False, "text.usetex": False}


class NotebookFigure(Figure):
    """A figure that a notebook can draw without pyplot."""

    def _repr_png_(self) -> bytes:
        return picture(self, "png", dpi=100)[0]


class _Line(NamedTuple):
    """A bar, or with no chunk the heading of the bars beneath it."""

    label: str
    chunk: Chunk | None = None
    direction: Direction = "unclear"


def plot(e: Explanation, count: int) -> Figure:
    count = check_whole("count", count, 1, MOST_BARS)
    if isinstance(e, AnswerExplanation):
        return _of_answer(e, count)
    words = wording_of(e, _LONGEST_NAME, isolating=False)
    rows = rank(e.chunks, largest_effect(e))
    rows, rest = rows[:count], [row.chunk.value for row in rows[count:]]
    opening, prediction, sure = words.verdict()
    title = sentences(opening, prediction, f"({sure})" if opening and sure else None)
    others = f"{counted(len(rest), f'other {words.noun}')}, {words.number(sum(rest))} in all"
    lines = [_Line(_quote(e, words, row.chunk), row.chunk, row.direction) for row in rows]
    # A slide has no room for the notes, but these two warnings must stay with the values.
    unconverged = f"The values did not converge: their estimated error is {e.error:.0%}."
    footnote = sentences(
        f"Not shown: {others}." if rest else None,
        _on_intervals(lines),
        f"For {'the ' if words.quantity else ''}{words.balance()}",
        None if e.converged else unconverged,
        "The model is noisy." if e.noise else None,
    )
    return _drawn(title, lines, words, footnote)


def _of_answer(e: AnswerExplanation, count: int) -> Figure:
    """Draw each statement's strongest source, then each one's second, up to ``count`` bars."""
    words = AnswerWording(e, isolating=False)
    effects = list(map(effects_on, e.statements[: max(count, _STATEMENTS_DRAWN)]))
    turns = sorted(
        (place, -abs(chunk.value), at)
        for at, own in enumerate(effects)
        for place, chunk in enumerate(own)
    )
    shares, lines = Counter(at for *_, at in turns[:count]), []
    for at, (it, own) in enumerate(zip(e.statements, effects, strict=False)):
        tags = one_line(", ".join(filter(None, [TAGS[it.origin], words.caveat(it)])), _LINE)
        lines.append(_Line(f"{at + 1}. “{one_line(it.text, _LONGEST_QUOTE - len(tags))}” ({tags})"))
        largest = float(abs(it.values).max())
        lines += [
            _Line(_quote(e, words, chunk), chunk, direction_of(chunk, largest))
            for chunk in own[: shares[at]]
        ]
    later, bars = len(e.statements) - len(effects), len(turns[count:])
    left_out = [counted(bars, "more bar")] if bars else []
    left_out += [counted(later, "later statement")] if later else []
    footnote = sentences(
        f"Not shown: {' and '.join(left_out)}." if left_out else None,
        _on_intervals(lines),
        words.limits(),
        *(warning for code, warning in _OF_ANSWERS.items() if has_code(e.notes, code)),
        None if e.converged else "The values did not converge.",
        "The model is noisy." if e.noise else None,
    )
    return _drawn(HEADING, lines, words, footnote)


def _quote(e: Explanation, words: Wording, chunk: Chunk) -> str:
    quote, cells = words.names.quote(chunk, _LONGEST_QUOTE), dict(e.row)
    if quote in cells:  # a row's column is named with what it holds; a group has no one cell
        quote = one_line(f"{quote} = {cells[quote]}", _LONGEST_QUOTE)
    if source := words.source(chunk):
        quote = f"{source}: “{one_line(quote, max(_LONGEST_QUOTE - len(source), 24))}”"
    return quote


def _on_intervals(lines: list[_Line]) -> str | None:
    has_any = any(line.chunk and line.chunk.stderr for line in lines)
    return "Lines are 95% intervals." if has_any else None


def drawing(font_size: int) -> AbstractContextManager[None]:
    return rc_context({**_AS_WRITTEN, "font.size": font_size, "text.color": INK})


def _drawn(title: str, lines: list[_Line], words: Wording, footnote: str) -> Figure:
    """files/output.py knows our pictures by their size, and by the name of their axis."""
    bars = {at: line.chunk for at, line in enumerate(lines) if line.chunk}
    with drawing(font_size=13):
        figure = NotebookFigure(
            figsize=(12, 2.3 + 0.56 * len(lines)),
            dpi=100,
            layout=ConstrainedLayoutEngine(w_pad=0.15, h_pad=0.1),
        )
        axes = figure.subplots()
        colours = [COLOURS[lines[at].direction] for at in bars]
        axes.barh(list(bars), [chunk.value for chunk in bars.values()], 0.6, color=colours)
        across = blended_transform_factory(figure.transFigure, axes.transData)
        for at, (label, chunk, _) in enumerate(lines):
            if chunk is None:
                heading = axes.text(0.013, at, label, transform=across, va="center", weight="bold")
                heading.set(in_layout=False, size=12, backgroundcolor="white")
                continue
            if margin := Z_95 * chunk.stderr:
                axes.errorbar(chunk.value, at, xerr=margin, color=INK, capsize=3, linewidth=1.2)
            side = -1 if chunk.value < 0 else 1
            axes.annotate(
                words.number(chunk.value),
                (chunk.value + side * margin, at),
                (6 * side, 0),
                textcoords="offset points",
                ha="right" if side < 0 else "left",
                va="center",
            )
        axes.set_yticks(list(bars), [fill(lines[at].label, _LINE) for at in bars], fontsize=12)
        axes.axvline(0, color=SOFT, linewidth=1, visible=bool(bars))
        axes.use_sticky_edges = False
        axes.margins(x=0.16)
        axes.set_ylim(len(lines) - 0.4, -0.6)
        axes.set_xticks([])
        axes.tick_params(left=False)
        axes.spines[:].set_visible(False)
        axes.set_xlabel(fill(f"Effect on the {words.measure()}: {words.signs()}", 60), color=SOFT)
        figure.suptitle(fill(title, 75), x=0.013, ha="left", fontsize=19)
        figure.supxlabel(fill(footnote, 135), x=0.013, ha="left", color=SOFT, size=11)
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
