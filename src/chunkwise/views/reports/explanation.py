"""The report on one explanation, of a text or of a row."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Literal

from msgspec.structs import replace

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
    Legend,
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
    details,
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
from chunkwise.views.reports.chunks import ChunkBars, provenance, titled
from chunkwise.views.reports.row import reasons, small_print, waterfall, what_would_change_it
from chunkwise.views.row_wording import RowWording, wording_of
from chunkwise.views.segments import passages
from chunkwise.views.wording import Checked, on_unnamed

# Every label repeats the text, so a page holds only so many labels, and so many characters.
_MOST_PANELS = 30
_MOST_CHARACTERS = 2_000_000
_MOST_RIVALS = 4
_MOST_OTHER_LABELS = 12
_BARS_SHOWN = 12
_MOST_IN_A_TERMINAL = 1_500  # characters of a text that is printed unasked
_LONGEST_OF_SEVERAL = 90  # characters of each quotation, so that the chart stays in sight
_MORE = "more, of smaller or unclear effect"
_LIMIT = "This describes what the model responds to, not whether it is right."
_Role = Literal["flip", "enough"]


def report(explanation: Explanation, view: View) -> Report:
    if view.is_page:
        return _page(explanation, MOST_CALLS_REFITTED, view.top)
    return Report("", "", list(_in_terminal(explanation, view)))


def quick_report(explanation: Explanation) -> Report:
    """Return a page as one of thousands, without what it would take a fit to work out.

    The list that holds it names its document and its model.
    """
    if isinstance(explanation, AnswerExplanation):
        return replace(answer.report(explanation, View(is_page=True)), banner=())
    return replace(_page(explanation, most_calls=0), banner=())


def findings_section(explanation: Explanation) -> list[Block]:
    """Return what stands under a page's heading: what decided it, the checks and the notes."""
    label = _Label(explanation, View(is_page=True))
    return [*label.findings(), label.notes()]


def pairs_section(explanation: Explanation) -> list[Block]:
    """Return a page's fold on the chunks that depend on each other, if any do."""
    return list(_Label(explanation, View(is_page=True)).pairs(MOST_CALLS_REFITTED))


def form_report(e: Explanation, top: int) -> Report:
    """Return what is shown beside a row's form: one label, with its reasons and waterfall first."""
    label = _Label(e, View(is_page=True, top=top))
    blocks = [*label.opening(), *label.panel(most_calls=0).blocks]
    opening, prediction, _ = label.words.verdict()
    return replace(label.headed(blocks), title=sentences(opening, prediction), banner=())


def _page(e: Explanation, most_calls: int, top: int = 4) -> Report:
    """Contrasts and pairs are fitted anew to samples of up to ``most_calls`` coalitions."""
    view, copies = View(is_page=True, top=top), _MOST_CHARACTERS // len(e.text)
    # The second of a decision's two labels would only mirror the first.
    most = 1 if e.decision and e.exclusive and len(e.labels) == 2 else _MOST_PANELS
    by_score = sorted(e.outcomes, key=lambda outcome: (outcome.label != e.label, -outcome.score))
    shown = sorted(by_score[: min(most, max(2, copies))], key=lambda it: -it.score)
    rivals = min(_MOST_RIVALS, copies - len(shown)) if most_calls else 0
    each = [*(e.for_label(outcome.label) for outcome in shown), *_contrasts(e, rivals)]
    labels = [_Label(explanation, view) for explanation in each]
    chosen = [(it.label, it.rival) for it in each].index((e.label, e.rival))
    own = _Label(e, view)

    blocks = list(own.opening())
    panels = [it.panel(most_calls if at == chosen else None) for at, it in enumerate(labels)]
    left_out = f"{len(shown)} of {len(e.labels)} labels, the highest scoring"
    remark = left_out if len(shown) < len(e.labels) else ""
    blocks.append(
        Switch(panels, chosen, remark, f"Or for {own.words.label} against just one label")
    )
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
    yield from () if e.decision else label.reasons()
    yield from label.opening()
    if label.largest:
        yield label.chart()
    # A long text would push the answer off the screen.
    text, is_short = label.highlights(fields(e)), len(e.text) <= _MOST_IN_A_TERMINAL
    if is_short:
        yield text

    def figures() -> Iterator[Block]:
        yield from [] if is_short else [text]
        yield from label.pairs(MOST_CALLS_REFITTED)
        yield from label.other_checks()
        yield Paragraph(words.balance())
        yield from small_print(e, words) if isinstance(words, RowWording) else ()
        yield Paragraph(sentences(words.scale(), words.method(), words.explainability()), "method")

    summary = "Method and figures" if is_short else f"The whole {words.whole}, method and figures"
    yield details(view, figures(), summary)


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
        return titled(self.e, sentences(opening, prediction), heading, blocks)

    def panel(self, most_calls: int | None) -> Panel:
        """Return what a page shows of this label; only the one asked about has ``most_calls``."""
        e, words = self.e, self.words
        pairs = [] if most_calls is None else self.pairs(most_calls)
        lean = words.lean() if most_calls is None else None  # or else the findings say so
        blocks: list[Block] = [Paragraph(lean)] if lean else []
        figures = [*self.small_print(), provenance(e)]
        if isinstance(words, RowWording):
            blocks += [] if e.decision else self.reasons()
            blocks += self.of_row()
            figures = [*self.other_checks(), *small_print(e, words), *figures]
            figures.insert(-1, Paragraph(words.balance(), "aside"))
        else:
            remark = "Deeper colour means a stronger effect; no colour, no clear effect."
            text = self.highlights(fields(e), remark)
            blocks += [self._what_mattered()] if self.largest else []
            blocks.append(Section(f"The {words.whole}, {words.noun} by {words.noun}", [text]))
            checks = [] if most_calls is None else self.other_checks()
            figures = [*checks, self._sum(), *figures]
        blocks += [Paragraph(_LIMIT, "method"), *pairs, details(self._view, figures)]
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
        if on_numbers := sentences(words.scale(), self._rounding()):
            yield Paragraph(on_numbers, "aside")
        yield Paragraph(words.method(), "aside")
        if explainability := words.explainability():
            yield Paragraph(explainability, "aside")

    def other_labels(self) -> Iterator[Block]:
        e, own = self.e, dict(self.e.whole_text)
        named = [
            f"{self.words.name(it.label)} {percent(own.get(it.label, it.probability))}"
            for it in sorted(e.outcomes, key=lambda it: -own.get(it.label, it.score))
            if it.label != e.label and it.probability is not None
        ]
        if len(named) > _MOST_OTHER_LABELS:
            named[_MOST_OTHER_LABELS - 1 :] = [f"and {len(named) - _MOST_OTHER_LABELS + 1:,} lower"]
        if len(named) > 1:
            yield Paragraph(f"Other labels: {', '.join(named)}", "aside")

    def opening(self) -> Iterator[Block]:
        """Yield what follows the verdict, whichever label is shown below it."""
        e = self.e
        if e.decision is None:
            yield from (*self.findings(), self.notes())
            return
        adverse = (
            self
            if e.label == e.decision.label
            else _Label(e.for_label(e.decision.label), self._view)
        )
        yield from adverse.reasons()
        yield self.notes()
        yield from what_would_change_it(e) if e.recourse else self.findings()

    def notes(self) -> Notes:
        return Notes([*self.e.notes, *on_unnamed([self.e.label, self.e.predicted])])

    def findings(self) -> Iterator[Block]:
        """Yield what decided the label, and then what was checked with the model."""
        e, words = self.e, self.words
        decided = [] if e.row else words.decided()
        checks = self._checks() if e.row or words.is_checked() else {}
        if not checks and e.flip and e.flip.changed and e.flip.label == e.label:
            checks = {"flip": self._checks()["flip"]}  # it takes that cut to get this label
        # The checks are about the first side, so they follow it.
        blocks: list[Block] = [Paragraph(lean, "answer")] if (lean := words.lean()) else []
        blocks += self._stated(decided[0]) if decided else []
        blocks += self._boxes(checks, decided[0].chunks if decided else ())
        blocks += (block for each in decided[1:] for block in self._stated(each))
        if blocks:
            yield Box(blocks)

    def other_checks(self) -> Iterator[Block]:
        """Yield what was checked of the model's own label, if that is not the one explained.

        A row's recourse also takes its flip's place, since the two would seem to disagree.
        """
        if self.e.recourse or not (self.e.row or self.words.is_checked()):
            yield from self._boxes(self._checks(), ())

    def _checks(self) -> dict[_Role, Checked]:
        found: dict[_Role, Checked | None]
        found = {"flip": self.words.flip_statement(), "enough": self.words.sufficient_statement()}
        return {role: statement for role, statement in found.items() if statement}

    def _boxes(self, checks: dict[_Role, Checked], quoted: Sequence[Chunk]) -> Iterator[Block]:
        """A statement about the chunks that were just ``quoted`` does not quote them again."""

        def is_quoted(statement: Checked) -> bool:
            starts = [[chunk.start for chunk in each] for each in (statement.chunks, quoted)]
            return bool(quoted) and starts[0] == starts[1]

        for role, statement in sorted(checks.items(), key=lambda it: not is_quoted(it[1])):
            if is_quoted(statement):
                statement = Checked(statement.claim.removesuffix(":") + ".")
            quoted = statement.chunks or quoted
            yield Box(self._stated(statement), role)
        if how := next((it.check for it in checks.values() if it.check), None):
            yield Paragraph(how, "aside")

    def _stated(self, statement: Checked) -> list[Block]:
        longest = self._bars.longest if len(statement.chunks) <= 2 else _LONGEST_OF_SEVERAL
        quotes = (self._quote(chunk, longest) for chunk in statement.chunks)
        return [Paragraph(statement.claim, "answer"), *quotes]

    def _quote(self, chunk: Chunk, limit: int | None) -> Quote:
        source = self.words.names.source(chunk)
        return Quote(self.words.quoted(chunk, limit), is_verbatim=not self.e.row, source=source)

    def reasons(self) -> Iterator[Block]:
        if isinstance(self.words, RowWording):
            yield from reasons(self.e, self.words, self._view)

    def highlights(self, texts: list[Field], remark: str = "") -> Highlights:
        words = self.words
        shows_figures = bool(self.e.row) or words.noun not in ("word", "token")
        return Highlights(
            texts, words.number, words.interval, words.legend(), remark, shows_figures
        )

    def _what_mattered(self) -> Section:
        words, ranked = self.words, rank(self.e.chunks, self.largest)
        caption = [f"The longer the bar, the more that {words.noun} counts."]
        if not self.e.exact:
            caption.append("The thin line is the margin of error (a 95% interval).")
        if any(row.tied for row in ranked):
            caption.append("A tie is too close to put in order.")
        legend = Legend(words.legend(), has_unclear=ranked[-1].direction == "unclear")
        bars = list(map(self._ranked_bar, ranked))
        chart = Bars(bars, shown=_BARS_SHOWN, more=_MORE)
        return Section("What mattered most", [legend, chart], " ".join(caption))

    def chart(self) -> Bars:
        """Return a terminal's chart: a text's strongest chunks, or all of a row's groups."""
        ranked, words = rank(self.e.chunks, self.largest), self.words
        top = len(ranked) if self.e.row else self._view.top
        listed = [row for at, row in enumerate(ranked) if at < top or row.chunk.children]
        headings = "Rank", "Effect", "95% interval", f"{words.noun.capitalize()} ({words.signs()})"
        rest = [row for row in ranked[top:] if not row.chunk.children]
        return Bars(list(map(self._ranked_bar, listed + rest)), headings, len(listed), _MORE)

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
            meaning = "The number is what the two add together, beyond what each adds alone."
            chart: list[Block] = [Paragraph(meaning, "aside"), Bars(bars, is_drawn=False)]
            yield details(
                self._view, chart, f"{words.noun.capitalize()}s that depend on each other"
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
