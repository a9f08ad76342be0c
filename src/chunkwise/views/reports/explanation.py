"""The report on one explanation, of a text or of a row."""

from collections.abc import Iterator
from contextlib import suppress

from chunkwise.errors import InputError
from chunkwise.explanation.answer import AnswerExplanation
from chunkwise.explanation.parts import Chunk
from chunkwise.explanation.record import Explanation
from chunkwise.views.blocks import (
    Bar,
    Bars,
    Block,
    Box,
    Field,
    Figures,
    Highlights,
    Notes,
    Panel,
    Paragraph,
    Quote,
    Report,
    Section,
    Span,
    Switch,
    View,
    Words,
    aside,
    sentences,
    strong,
)
from chunkwise.views.fields import fields
from chunkwise.views.numbers import percent
from chunkwise.views.ranking import (
    MEANINGS,
    MOST_CALLS_REFITTED,
    Ranked,
    can_answer,
    direction_of,
    largest_effect,
    named_pairs,
    rank,
)
from chunkwise.views.reports import answer
from chunkwise.views.reports.chunks import LONGEST_IN_A_TERMINAL, ChunkBars, provenance
from chunkwise.views.reports.row import reasons, waterfall
from chunkwise.views.row_wording import RowWording, wording_of
from chunkwise.views.segments import passages
from chunkwise.views.wording import Checked

# Every label repeats the text, so a page holds only so many labels, and so many characters.
_MOST_PANELS = 30
_MOST_CHARACTERS = 2_000_000
_MOST_RIVALS = 4
_MOST_OTHER_LABELS = 12
_BARS_SHOWN = 12
_REASONS_SHOWN = 4


def report(explanation: Explanation, view: View) -> Report:
    if view.is_page:
        return _page(explanation, MOST_CALLS_REFITTED)
    return Report("", "", list(_in_terminal(explanation, view)))


def quick_report(explanation: Explanation) -> Report:
    """Return a page as one of thousands, without what it would take a fit to work out."""
    if isinstance(explanation, AnswerExplanation):
        return answer.report(explanation, View(is_page=True))
    return _page(explanation, most_calls=0)


def pairs_section(explanation: Explanation) -> list[Block]:
    """Return a page's section on the chunks that depend on each other, if any do."""
    return list(_Label(explanation, View(is_page=True)).pairs(MOST_CALLS_REFITTED))


def form_report(e: Explanation, top: int) -> Report:
    """Return what is shown beside a row's form: one label, with its reasons and waterfall first."""
    label = _Label(e, View(is_page=True))
    blocks: list[Block] = [Notes(e.notes), *label.reasons(top), *label.of_row()]
    blocks += [*label.statements(), *label.small_print(), provenance(e)]
    return label.headed(blocks)


def _page(e: Explanation, most_calls: int) -> Report:
    """Contrasts and pairs are fitted anew to samples of up to ``most_calls`` coalitions."""
    view, copies = View(is_page=True), _MOST_CHARACTERS // len(e.text)
    by_score = sorted(e.outcomes, key=lambda outcome: (outcome.label != e.label, -outcome.score))
    shown = sorted(by_score[: min(_MOST_PANELS, max(2, copies))], key=lambda it: -it.score)
    rivals = min(_MOST_RIVALS, copies - len(shown)) if most_calls else 0
    each = [*(e.for_label(outcome.label) for outcome in shown), *_contrasts(e, rivals)]
    labels = [_Label(explanation, view) for explanation in each]
    chosen = [(it.label, it.rival) for it in each].index((e.label, e.rival))
    own = _Label(e, view)

    blocks: list[Block] = [*own.statements(), Notes(e.notes)]
    if e.decision:  # the adverse reasons are the same whichever label is shown
        adverse = (it for it in labels if it.e.label == e.decision.label)
        blocks += next(adverse, labels[0]).reasons()
    panels = [it.panel(most_calls if at == chosen else None) for at, it in enumerate(labels)]
    left_out = f"{len(shown)} of {len(e.labels)} labels, the highest scoring"
    remark = left_out if len(shown) < len(e.labels) else ""
    blocks.append(
        Switch(panels, chosen, remark, f"Or for {own.words.label} against just one label")
    )
    blocks.append(provenance(e))
    return own.headed(blocks)


def _contrasts(e: Explanation, count: int) -> list[Explanation]:
    """Return the label against its strongest rivals, as far as the explanation can tell."""
    found = {e.rival: e} if e.contrast else {}
    if count > 0 and len(e.labels) > 2 and can_answer(e, MOST_CALLS_REFITTED):
        others = sorted((it for it in e.outcomes if it.label != e.label), key=lambda it: -it.score)
        with suppress(InputError):  # the labels do not compete, or have no degrees
            found |= {it.label: e.versus(it.label) for it in others[:count]}
    return list(found.values())


def _in_terminal(e: Explanation, view: View) -> Iterator[Block]:
    label = _Label(e, view)
    words = label.words
    opening, prediction, sure = words.verdict()
    if opening:
        yield Paragraph([f"{opening} ", strong(prediction), f" ({sure})" if sure else ""])
    else:  # a decision, which is a line by itself
        yield from (Paragraph(prediction, "answer"), Paragraph(sure, "aside"))
    yield from label.other_labels()
    yield from label.reasons()
    yield label.highlights(fields(e))
    yield label.chart() if label.largest else Section("", [label.no_effect()])
    yield from label.pairs(MOST_CALLS_REFITTED)
    yield Paragraph(words.balance())
    if lean := words.lean():
        yield Paragraph(lean)
    yield from label.statements()
    yield Notes(e.notes)
    yield Paragraph(sentences(words.method(), words.explainability()), "method")


class _Label:
    """The blocks that show an explanation for one of its labels."""

    def __init__(self, explanation: Explanation, view: View) -> None:
        self.e, self.words, self._view = explanation, wording_of(explanation), view
        self.largest = largest_effect(explanation)
        self._bars = ChunkBars(explanation, self.words, view)

    def headed(self, blocks: list[Block]) -> Report:
        """Return a page of these blocks, under the model's verdict."""
        opening, prediction, sure = self.words.verdict()
        heading: Words = [f"{opening} ", strong(Span(prediction, "name")), aside(sure)]
        return Report(sentences(opening, prediction), heading, blocks)

    def panel(self, most_calls: int | None) -> Panel:
        """Return what a page shows of this label; without ``most_calls``, all but its pairs."""
        e, words = self.e, self.words
        pairs = [] if most_calls is None else self.pairs(most_calls)
        blocks: list[Block] = []
        if isinstance(words, RowWording):
            blocks += [] if e.decision else self.reasons()
            blocks += [*self.of_row(), *pairs]
        else:
            remark = "Deeper colour means a stronger effect; no colour, no clear effect."
            text = self.highlights(fields(e), remark)
            blocks.append(Section(f"The {words.whole}, {words.noun} by {words.noun}", [text]))
            blocks += [self._what_mattered(), *pairs, self._sum()]
        blocks += self.small_print()
        if words.rival:
            return Panel(Span(words.rival, "name"), blocks, f"{words.label} against {words.rival}")
        chance = "" if e.own_probability is None else percent(e.own_probability)
        return Panel([Span(words.label, "name"), aside(chance)], blocks)

    def of_row(self) -> Iterator[Block]:
        """Yield a row's waterfall, after any text that the row has."""
        assert isinstance(self.words, RowWording)
        if self.e.passages:
            yield Section("The text, sentence by sentence", [self.highlights(passages(self.e))])
        yield waterfall(self.e, self.words, self._bars)

    def small_print(self) -> Iterator[Block]:
        words = self.words
        if lean := words.lean():
            yield Paragraph(lean)
        if on_numbers := sentences(words.scale(), self._rounding()):
            yield Paragraph(on_numbers, "aside")
        limit = "This describes what the model responds to, not whether it is right."
        yield Paragraph(sentences(words.method(), limit), "method")
        if explainability := words.explainability():
            yield Paragraph(explainability, "aside")

    def other_labels(self) -> Iterator[Block]:
        e, own = self.e, dict(self.e.whole_text)
        named = [
            f"{self.words.name(it.label)} {percent(own.get(it.label, it.probability))}"
            for it in sorted(e.outcomes, key=lambda it: -own.get(it.label, it.score))
            if it.label != e.predicted and it.probability is not None
        ]
        if len(named) > _MOST_OTHER_LABELS:
            named[_MOST_OTHER_LABELS - 1 :] = [f"and {len(named) - _MOST_OTHER_LABELS + 1:,} lower"]
        if len(named) > 1:
            yield Paragraph(f"Other labels: {', '.join(named)}", "aside")

    def statements(self) -> Iterator[Block]:
        """Yield what was checked with the model: the flip, and the chunks that suffice."""
        is_page, flip = self._view.is_page, self.e.flip
        if statement := self.words.flip_statement():
            is_whole = is_page and flip is not None and flip.changed
            yield Box(self._stated(statement, is_whole), "flip")
        if statement := self.words.sufficient_statement():
            yield Box(self._stated(statement, is_whole=is_page), "enough")

    def _stated(self, statement: Checked, is_whole: bool) -> list[Block]:
        limit = None if is_whole else LONGEST_IN_A_TERMINAL
        blocks: list[Block] = [Paragraph(statement.claim, "answer")]
        blocks += [self._quote(chunk, limit) for chunk in statement.chunks]
        # How a text was checked goes without saying in a terminal; how a row was does not.
        if statement.check and (self._view.is_page or self.e.row):
            blocks.append(Paragraph(statement.check, "aside"))
        return blocks

    def _quote(self, chunk: Chunk, limit: int | None) -> Quote:
        source = self.words.names.source(chunk)
        return Quote(self.words.quoted(chunk, limit), is_verbatim=not self.e.row, source=source)

    def reasons(self, on_a_page: int = _REASONS_SHOWN) -> Iterator[Block]:
        if isinstance(self.words, RowWording):
            count = on_a_page if self._view.is_page else self._view.top
            yield from reasons(self.e, self.words, self._view, count)

    def highlights(self, texts: list[Field], remark: str = "") -> Highlights:
        words = self.words
        shows_figures = bool(self.e.row) or words.noun not in ("word", "token")
        return Highlights(
            texts, words.number, words.interval, words.legend(), remark, shows_figures
        )

    def no_effect(self) -> Paragraph:
        seen = "changes" if self.e.exact else "was seen to change"
        return Paragraph(f"No {self.words.noun} {seen} the model's score.")

    def _what_mattered(self) -> Section:
        words, title = self.words, "What mattered most"
        if not self.largest:
            return Section(title, [self.no_effect()])
        ranked = rank(self.e.chunks, self.largest)
        caption = [words.sides()]
        if not self.e.exact:
            caption.append(
                "The thin line is the 95% interval: where the exact number very likely lies."
            )
        if any(row.tied for row in ranked):
            caption.append(f"A tie means that {words.noun}s are too close to put in order.")
        if ranked[-1].direction == "unclear":
            caption.append("A dash marks no clear effect.")
        bars = list(map(self._ranked_bar, ranked))
        chart = Bars(bars, shown=_BARS_SHOWN, more="more, of smaller or unclear effect")
        return Section(title, [chart], " ".join(caption))

    def chart(self) -> Bars:
        """Return a terminal's chart: a text's strongest chunks, or all of a row's groups."""
        ranked, words = rank(self.e.chunks, self.largest), self.words
        top = len(ranked) if self.e.row else self._view.top
        listed = [row for at, row in enumerate(ranked) if at < top or row.chunk.children]
        headings = "Rank", "Effect", "95% interval", f"{words.noun.capitalize()} ({words.signs()})"
        return Bars(list(map(self._ranked_bar, listed)), headings)

    def _ranked_bar(self, row: Ranked) -> Bar:
        bar = self._bars.with_parts(row.chunk)
        if self._view.is_page:
            bar.place = [row.place, aside("tie")] if row.tied else row.place
        elif row.direction == "unclear":
            bar.place = "unclear"
        else:
            bar.place = f"{row.place} tie" if row.tied else row.place
        return bar

    def pairs(self, most_calls: int) -> Iterator[Block]:
        words, bars, lines = self.words, [], list[Block]()
        for pair, kind in named_pairs(self.e, most_calls):
            chunks = [self.e.chunks[at] for at in pair.chunks]
            figure, interval = words.number(pair.value), words.interval(pair)
            if self._view.is_page:
                quotes = [
                    Quote(
                        words.names.quote(chunk, 110),
                        direction_of(chunk, self.largest),
                        source=words.names.source(chunk),
                    )
                    for chunk in chunks
                ]
                title: Words = [strong(kind), f": {MEANINGS[kind]}."]
                bars.append(Bar(title, pair.value, figure, interval, below=quotes))
            else:
                lines.append(
                    Paragraph([strong(kind), f" ({figure}, {interval}): {MEANINGS[kind]}"])
                )
                lines += [self._quote(chunk, 72) for chunk in chunks]
        if lines:
            yield Section("", lines)
        if bars:
            yield Section(
                f"{words.noun.capitalize()}s that depend on each other",
                [Bars(bars, is_drawn=False)],
                "The number is what the two add together, beyond what each adds alone.",
            )

    def _sum(self) -> Section:
        e, words = self.e, self.words
        about = [it for label in (e.label, e.rival) for it in e.outcomes if it.label == label]

        def with_chances(remark: str, chances: dict[str, float | None]) -> str:
            if not chances or None in chances.values():
                return remark
            named = (f"{percent(it or 0)} {words.name(label)}" for label, it in chances.items())
            return f"{remark}: {', '.join(named)}"

        at_base = with_chances(words.hidden(), {it.label: it.base_probability for it in about})
        at_score = with_chances(words.read(), {it.label: it.probability for it in about})
        tiles = [
            ("Baseline", words.level(e.base), at_base),
            (f"The {words.noun}s add", self._gain(), "all the bars together"),
            ((words.quantity or "score").capitalize(), words.level(e.score), at_score),
        ]
        return Section("How it adds up", [Figures(tiles)])

    def _gain(self) -> str:
        """Return the score less the baseline as they are shown, so that the three add up."""
        number = self.words.number
        return number(round(self.e.score, number.decimals) - round(self.e.base, number.decimals))

    def _rounding(self) -> str | None:
        """Say so if the values, as they are shown, do not add up to their sum."""
        number = self.words.number
        shown = number(sum(round(chunk.value, number.decimals) for chunk in self.e.chunks))
        return None if shown == self._gain() else "The bars add up exactly before they are rounded."
