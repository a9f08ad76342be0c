"""The sections that only a row's explanation has: its reasons, its recourse and its waterfall."""

from collections.abc import Iterator
from math import log

from msgspec.structs import replace

from chunkwise.errors import InputError
from chunkwise.explainers.rows.decisions import against, written_cutoff
from chunkwise.explanation.parts import Chunk, Reason
from chunkwise.explanation.record import Explanation
from chunkwise.text.printable import one_line
from chunkwise.views.blocks import (
    Bar,
    Block,
    Box,
    Cell,
    Legend,
    Notes,
    Numbered,
    Paragraph,
    Row,
    Section,
    Span,
    Table,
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

_SIZE = (
    "A change's size is 0.1 for each column, plus its move in the background's interquartile "
    "ranges; another category, or a value for a missing cell, counts 1."
)


def reasons(e: Explanation, words: RowWording, view: View) -> Iterator[Block]:
    """Yield the reasons, with what a reader must not miss beside them."""
    try:
        every = e.reasons(len(e.chunks))
    except InputError:  # it was stopped before its groups were opened
        return
    shown = every[: view.top]
    items = Numbered([_reason(e, reason, words, view) for reason in shown])
    blocks: list[Block] = [items if shown else Paragraph(words.no_reasons())]
    rest = len(every) - len(shown)
    more = f"The chart has {rest} more, of smaller effect." if rest and view.is_page else None
    if left_out := sentences(more, words.trifles() if shown else None):
        blocks.append(Paragraph(left_out, "aside"))
    blocks += [Paragraph(strong(line)) for line in words.protected()]
    if e.decision:  # they are then the page's answer
        yield Box([Paragraph(words.reasons_heading(), "answer"), *blocks])
    else:
        yield Section(words.reasons_heading(), blocks)


def _reason(e: Explanation, reason: Reason, words: RowWording, view: View) -> Words:
    """A page leaves the numbers to its chart."""
    title: list[Words] = [name(reason.code), ": "] if reason.code else []
    title.append(name(reason.wording or reason.group))
    marks = [name(reason.group)] if reason.wording else []
    marks += [] if view.is_page else [name(words.effect(reason.value))]
    marks += [name("protected")] if reason.protected else []
    marks += [name("uncertain")] if reason.uncertain and not view.is_page else []
    between = [word for mark in marks for word in (", ", mark)][1:]
    brackets: Words = [" (", between, ")"] if marks else ""
    # Wording for a missing cell has said so already.
    has_cell = reason.column is not None and reason.condition != "missing"
    if not view.is_page:
        cell = f": {reason.column} = {reason.cell}" if has_cell else ""
        return [title, brackets, one_line(cell, longest_quote(view))]
    said: list[Words] = [strong(title), brackets]
    if has_cell:
        cell_name = name(str(reason.cell), longest_quote(view))
        if reason.column in dict(e.passages):
            said += [", which says “", cell_name, "”"]
        elif reason.column == reason.group:
            said += [", which is ", cell_name]
        else:
            said += [", most of all because ", name(str(reason.column)), " is ", cell_name]
    if reason.uncertain:
        said.append(aside("Uncertain: it may have no effect."))
    return said


def what_would_change_it(e: Explanation) -> Iterator[Block]:
    if (found := e.recourse) is None:
        return
    reached = against(found.decision.level, found.decision.cutoff, found.decision.is_probability)
    columns = ", ".join(map(str, found.allowed))
    blocks: list[Block]
    if found.found:
        these = "this change" if len(found.changes) == 1 else "these changes together"
        rows = [Row(column, [Cell(old), Cell(new)]) for column, old, new in found.moves()]
        least = "No smaller change" if found.is_certain else "A smaller change"
        would = "would do" if found.is_certain else "might do too"
        blocks = [
            Paragraph(f"With {these} it would be approved, at {reached}:", "answer"),
            Table(["Column", "Now", "Changed to"], rows),
            Paragraph(
                [
                    "The model confirmed exactly these values; going further may not help. ",
                    [f"{least} to what may vary (", name(columns, 300), f") {would}."],
                ],
                "aside",
            ),
        ]
    else:
        claim = "No allowed change would get it approved."
        if not found.is_certain:
            claim = "No change was found that gets it approved, though there may be one."
        tried: Words = ["What may vary: ", name(columns, 300), "."]
        blocks = [Paragraph(claim, "answer"), Paragraph(tried, "aside")]
    yield Section("What would change it", [*blocks, Notes(found.notes)], anchor="recourse")


def small_print(e: Explanation, words: RowWording) -> Iterator[Block]:
    """Yield how the checked statement and any change were arrived at."""
    if how := words.how_flip_was_checked():
        yield Paragraph(how, "aside")
    if e.recourse is not None:
        rules: list[Words] = [
            ["; " if at else "", name(str(column)), " ", name(rule, 300)]
            for at, (column, rule) in enumerate(e.recourse.allowed.items())
        ]
        yield Paragraph(["What may vary: ", rules, ". ", _SIZE], "aside")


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
    base = level("Baseline", words.start(), e.base, base_probability)
    total = level("Score", "this row", e.score, None if e.contrast else e.probability)
    place, written = _cutoff(e) or (None, None)
    caption = sentences(
        "The longer the bar, the more it counts. Each starts where the one above ends.",
        None if e.scale == "probability" else "The numbers are on the model's own scale.",
        None if written is None else f"The dashed line is the cut-off of {written}.",
        None if e.exact else "The thin line is the margin of error (a 95% interval).",
    )
    legend = Legend(words.legend(), has_unclear=any(it.direction == "unclear" for it in steps))
    return Section("How it adds up", [legend, Waterfall(base, steps, total, place)], caption)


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
