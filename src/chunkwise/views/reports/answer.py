"""The report on a generated answer: its statements, and the sources of each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from chunkwise.explanation.answer import AnswerExplanation, Statement
from chunkwise.explanation.parts import Chunk
from chunkwise.text.printable import one_line
from chunkwise.views.answer_wording import TAGS, AnswerWording, about, first_shown
from chunkwise.views.blocks import (
    Bars,
    Block,
    Box,
    Cell,
    Choice,
    Context,
    Effect,
    Field,
    Fold,
    Notes,
    Paragraph,
    Report,
    Row,
    Section,
    Statements,
    Table,
    Texts,
    View,
    Words,
    sentences,
)
from chunkwise.views.fields import question_and_context
from chunkwise.views.ranking import direction_of, effects_on, largest_effect, rank
from chunkwise.views.reports.chunks import ChunkBars, provenance

_BARS_ON_A_PAGE = 4  # for each statement
_BARS_OF_THE_WHOLE = 8
_MOST_ITEMS_IN_SIGHT = 8
_LONGEST_TITLE, _LONGEST_IN_A_TABLE = 60, 90  # characters


def report(e: AnswerExplanation, view: View) -> Report:
    words, (question, context) = AnswerWording(e), question_and_context(e)
    choices = [
        Choice(it.text, it.origin, TAGS[it.origin], list(_of_statement(e, it, words, view)))
        for it in e.statements
    ]
    asked = [Section("The question", [Texts(question)])] if question else []
    answer = Statements(words.heading(), choices, first_shown(e), _lit(e, context, words))
    warnings, limits = Notes(words.warnings()), words.limits()
    if any(it.necessary or it.enough for it in e.statements):
        limits = sentences(limits, words.how_checked())
    blocks: list[Block]
    if view.is_page:
        method = Fold("Method and figures", list(_figures(e, words, view)))
        blocks = [*asked, warnings, answer, Paragraph(limits, "method"), method]
    else:
        closing = sentences(words.unit(), limits, *words.notes_on_method(), words.method())
        blocks = [*asked, answer, warnings, Paragraph(closing, "method")]
    title = f"Why the model said “{one_line(e.answer, _LONGEST_TITLE)}”"
    return Report(title, "Where did this answer come from?", blocks)


def _of_statement(
    e: AnswerExplanation, it: Statement, words: AnswerWording, view: View
) -> Iterator[Block]:
    yield Paragraph(words.origin(it), "answer" if view.is_page else "plain")
    chunks, count = effects_on(it), _BARS_ON_A_PAGE if view.is_page else view.top
    if chunks:
        bars = list(map(ChunkBars(about(e, it), words, view).with_parts, chunks[:count]))
        yield Bars(bars, ("Effect", "95% interval", words.noun.capitalize()))
        if rest := chunks[count:]:
            yield Paragraph(_in_short(rest, words, view), "aside")
    if checks := list(words.checks(it)):
        yield Box(checks, "checks")


def _in_short(chunks: Sequence[Chunk], words: AnswerWording, view: View) -> Words:
    if not view.is_page:
        return f"And {len(chunks):,} more, of smaller effect."
    each = (
        ["; " if at else "", words.called(it), f" {words.number(it.value)} ({words.interval(it)})"]
        for at, it in enumerate(chunks)
    )
    return ["Also: ", *each, "."]


def _lit(e: AnswerExplanation, fields: Sequence[Field], words: AnswerWording) -> Context:
    effects: dict[tuple[int, int], list[Effect]] = defaultdict(list)
    for at, statement in enumerate(e.statements):
        chunks = effects_on(statement)
        largest = max((abs(chunk.value) for chunk in chunks), default=0.0)
        for it in (each for chunk in chunks for each in (chunk, *chunk.children)):
            strength = min(abs(it.value) / largest, 1.0)
            figures = words.number(it.value), words.interval(it)
            effects[it.start, it.end].append(
                Effect(at, direction_of(it, largest), strength, *figures)
            )
    parts = {
        chunk.start: (
            words.parts(chunk),
            [((it.start, it.end), words.names.quote(it)) for it in chunk.children],
        )
        for chunk in e.chunks
        if chunk.children
    }
    is_long = (
        sum(it.number is not None for own in fields for it in own.items) > _MOST_ITEMS_IN_SIGHT
    )
    narrowing = "Show only what is lit" if is_long else ""
    is_estimated = any(it.stderr for statement in e.statements for it in statement.chunks)
    interval = "The range after it is its 95% interval." if is_estimated else None
    remark = sentences(
        "The larger a number, the more the model relied on it.", interval, words.unit()
    )
    return Context(fields, dict(effects), parts, words.legend(), remark, narrowing)


def _figures(e: AnswerExplanation, words: AnswerWording, view: View) -> Iterator[Block]:
    def row(title: str, origin: str, base: float, score: float) -> Row:
        figures = words.level(base), words.level(score), words.number(score - base)
        return Row(title, [Cell(origin), *map(Cell, figures)])

    rows = [
        row(f"{at}. {one_line(it.text, _LONGEST_IN_A_TABLE)}", TAGS[it.origin], it.base, it.score)
        for at, it in enumerate(e.statements, 1)
    ]
    rows.append(Row("The whole answer", row("", "", e.base, e.score).cells, "key"))
    headings = ["Statement", "Origin", "Score without the context", "Score with it", "Change"]
    yield Paragraph(sentences(words.scale(), words.leaning()))
    yield Table(headings, rows, text_columns=2)
    if largest := largest_effect(e):
        ranked = [it.chunk for it in rank(e.chunks, largest)[:_BARS_OF_THE_WHOLE]]
        bars = Bars(list(map(ChunkBars(e, words, view).with_parts, ranked)))
        yield Section("What mattered most to the whole answer", [bars], words.sides())
    shown = (
        f"A statement's {words.noun}s share its change among them. One is lit if its interval "
        "leaves out zero and it has a tenth or more of the largest effect."
    )
    yield Paragraph(sentences(words.method(), shown, *words.notes_on_method()), "aside")
    yield provenance(e)
