"""The report on a generated answer: its statements, and the sources of each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from chunkwise.explanation.answer import AnswerExplanation, Statement
from chunkwise.explanation.parts import Chunk
from chunkwise.text.printable import one_line
from chunkwise.views.answer_wording import HEADING, TAGS, AnswerWording, about, heading
from chunkwise.views.blocks import (
    Bars,
    Block,
    Box,
    Cell,
    Choice,
    Context,
    Effect,
    Field,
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
    details,
    sentences,
)
from chunkwise.views.fields import question_and_context
from chunkwise.views.ranking import direction_of, effects_on, largest_effect, rank
from chunkwise.views.reports.chunks import ChunkBars, provenance, titled

_BARS_ON_A_PAGE = 4  # for each statement
_BARS_OF_THE_WHOLE = 8
_STATEMENTS_IN_SIGHT = 4  # a page scrolls the rest
_A_LINE, _IN_SIGHT = 60, 1400  # characters of the context, roughly
_LONGEST_TITLE, _LONGEST_IN_A_TABLE = 60, 90  # characters


def report(e: AnswerExplanation, view: View) -> Report:
    words, (question, context) = AnswerWording(e), question_and_context(e)
    choices = [choice_of(it, words, list(_of_statement(e, it, words, view))) for it in e.statements]
    asked = [Section("The question", [Texts(question)])] if question else []
    in_sight = e.statements[:_STATEMENTS_IN_SIGHT]
    first = next((at for at, it in enumerate(in_sight) if it.sources), 0)
    tally = words.tally() if len(e.statements) > 1 else ""
    answer = Statements(heading(e.was_given), choices, first, _lit(e, context, words), tally)
    limits = Paragraph(sentences(words.limits(), words.how_checked()), "method")
    method = sentences(words.unit(), words.scale(), *words.notes_on_method(), words.method())
    figures = _figures(e, words, view) if view.is_page else [Paragraph(method, "method")]
    blocks = [*asked, Notes(words.warnings()), answer, limits, details(view, figures)]
    title = f"Why the model said “{one_line(e.answer, _LONGEST_TITLE)}”"
    return titled(e, title, HEADING, blocks)


def choice_of(it: Statement, words: AnswerWording, blocks: Sequence[Block] = ()) -> Choice:
    cuts = [0, *(edge - it.start for span in it.unsourced for edge in span), len(it.text)]
    pieces = [it.text[start:end] for start, end in pairwise(cuts)]
    return Choice(pieces, it.origin, TAGS[it.origin], words.caveat(it), blocks)


def _of_statement(
    e: AnswerExplanation, it: Statement, words: AnswerWording, view: View
) -> Iterator[Block]:
    strongest = words.rests_on(it)
    said: Words = [strongest, " " if strongest else "", words.origin(it)]
    yield Paragraph(said, "answer" if view.is_page else "plain")
    if unsourced := words.on_unsourced(it):
        yield Paragraph(unsourced)
    if checks := list(words.checks(it)):
        yield Box(checks, "checks")
    chunks, count = effects_on(it), _BARS_ON_A_PAGE if view.is_page else view.top
    if chunks:
        bars = list(map(ChunkBars(about(e, it), words, view).with_parts, chunks[:count]))
        yield Bars(bars, ("Effect", "95% interval", words.noun.capitalize()))
        if rest := chunks[count:]:
            yield Paragraph(_in_short(rest, words, view), "aside")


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
    found = Context(fields, dict(effects), parts, words.legend(), words.how_to_read())
    items = [item for field in fields for item in field.items]
    characters = sum(len(it.text) for item in items for it in item.segments)
    if characters + _A_LINE * len(items) > _IN_SIGHT:
        found.narrowed_to = "items" if characters < _IN_SIGHT * len(items) else "chunks"
    return found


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
    yield Paragraph(sentences(words.scale(), words.unit(), words.leaning()))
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
