"""The sections that only a row's explanation has: its reasons and its waterfall."""

from collections.abc import Iterator
from math import log

from msgspec.structs import replace

from chunkwise.errors import InputError
from chunkwise.explainers.rows.decisions import written_cutoff
from chunkwise.explanation.parts import Chunk, Reason
from chunkwise.explanation.record import Explanation
from chunkwise.text.printable import one_line
from chunkwise.views.blocks import (
    Bar,
    Block,
    Numbered,
    Paragraph,
    Section,
    Span,
    View,
    Waterfall,
    Words,
    aside,
    name,
    sentences,
    strong,
)
from chunkwise.views.numbers import percent
from chunkwise.views.ranking import rank
from chunkwise.views.reports.chunks import ChunkBars, longest_quote
from chunkwise.views.row_wording import RowWording


def reasons(e: Explanation, words: RowWording, view: View, count: int) -> Iterator[Block]:
    try:
        every = e.reasons(len(e.chunks))
    except InputError:  # it was stopped before its groups were opened
        return
    shown = every[:count]
    items = Numbered([_reason(e, reason, words, view) for reason in shown])
    blocks: list[Block] = [items if shown else Paragraph(words.no_reasons())]
    if view.is_page and (rest := len(every) - len(shown)):
        blocks.append(Paragraph(f"The chart has {rest} more, of smaller effect.", "aside"))
    yield Section(words.reasons_heading(), blocks)


def _reason(e: Explanation, reason: Reason, words: RowWording, view: View) -> Words:
    title, value = name(reason.wording or reason.group), words.number(reason.value)
    group: Words = [name(reason.group), ", "] if reason.wording else ""
    if not view.is_page:
        cell = "" if reason.column is None else f": {reason.column} = {reason.cell}"
        uncertain = ", uncertain" if reason.uncertain else ""
        return [title, " (", group, f"{value}{uncertain})", one_line(cell, longest_quote(view))]
    said: list[Words] = [strong(title), " (", group, f"{value})"]
    if reason.column in dict(e.passages):
        said.append(", which says")
    elif reason.column == reason.group:
        said.append(", which is")
    elif reason.column is not None:
        said += [", most of all because ", name(reason.column), " is"]
    if reason.cell is not None:
        said += [" “", name(reason.cell, longest_quote(view)), "”"]
    if reason.uncertain:
        said.append(aside("Uncertain: its interval includes zero."))
    return said


def waterfall(e: Explanation, words: RowWording, bars: ChunkBars) -> Section:
    cells, details = dict(e.row), _details(e)

    def level(title: str, detail: str, value: float, probability: float | None) -> Bar:
        chance = "" if probability is None else percent(probability)
        return Bar(strong(title), value, words.number(value), chance, detail=detail)

    def bar(chunk: Chunk, title: Words) -> Bar:
        interval = words.interval(chunk) if chunk.stderr else ""
        return replace(bars.plain(chunk), name=title, remark=interval)

    steps = []
    for row in rank(e.chunks, bars.largest):
        step = bar(row.chunk, [name(row.chunk.text, bars.longest), " (tie)" if row.tied else ""])
        step.detail = name(details[row.chunk.start], 300)
        if len(columns := sorted(row.chunk.children, key=lambda it: -abs(it.value))) > 1:
            step.parts = [bar(it, [name(it.text), " = ", name(cells[it.text])]) for it in columns]
            step.detail = Span(f"{len(columns)} columns", "opener")
        steps.append(step)
    # A mean of log-odds, shown as a percentage, would be read as the rate of the outcome.
    base_probability = e.base_probability if e.scale == "probability" else None
    base = level("Baseline", words.baseline(), e.base, base_probability)
    total = level("Score", "this row", e.score, None if e.contrast else e.probability)
    place, written = _cutoff(e) or (None, None)
    caption = sentences(
        "Each bar starts where the one above ends.",
        words.directions(),
        None if written is None else f"The dashed line is the cut-off of {written}.",
        None if e.exact else "The thin line is the 95% interval.",
    )
    return Section("How it adds up", [Waterfall(base, steps, total, place)], caption)


def _details(e: Explanation) -> dict[int, str]:
    """Map each chunk's start to its text column, or to the cells on its line of ``e.text``."""
    groups = [chunk for chunk in e.chunks if e.column_of(chunk) is None]
    ends = [*(chunk.start for chunk in groups[1:]), e.parts[0].end]
    cells = {
        group.start: e.text[group.end + len(": ") : end].strip()
        for group, end in zip(groups, ends, strict=False)
    }
    return {chunk.start: e.column_of(chunk) or "" for chunk in e.chunks} | cells


def _cutoff(e: Explanation) -> tuple[float, str] | None:
    """Return the cut-off on the explanation's scale, and as the user gave it.

    One label's logit, or a contrast, has no place that matches a probability.
    """
    it = e.decision
    if it is None or it.cutoff is None or it.label != e.label or e.scale == "logit" or e.contrast:
        return None
    place = log(it.cutoff / (1 - it.cutoff)) if e.scale == "log-odds" else it.cutoff
    return place, written_cutoff(it.cutoff, it.is_probability)
