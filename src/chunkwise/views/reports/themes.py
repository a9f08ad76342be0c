"""The report on a run's themes, which also opens the report on the run."""

from collections.abc import Callable, Iterator

from chunkwise.errors import counted
from chunkwise.runs.reliance.record import Reliance
from chunkwise.runs.themes.record import Theme, Themes
from chunkwise.text.printable import one_line
from chunkwise.views import palette
from chunkwise.views.blocks import (
    Bar,
    Bars,
    Block,
    Box,
    Direction,
    Fold,
    Legend,
    Notes,
    Paragraph,
    Report,
    Section,
    Span,
    View,
    Words,
    aside,
    bar_of,
    details,
    name,
    sentences,
    side_of,
    sourced,
    strong,
)
from chunkwise.views.numbers import NumberFormat, decimals_for, percent
from chunkwise.views.reports.reliance import headline
from chunkwise.views.reports.run_overview import without_markup
from chunkwise.views.segments import source_of
from chunkwise.views.titles import title_of
from chunkwise.views.wording import LOG_ODDS, on_unnamed, quantity_of

# The interval of so few texts is so wide that it would flatten every other bar.
_FEW_FOR_A_THEME = 4
_SHOWN = 8


def report(themes: Themes, view: View) -> Report:
    about = title_of(themes.model, themes.corpus, themes.explained)
    parts = ThemeBlocks(themes, themes.by)
    blocks: list[Block] = [parts.lead(), Notes([*themes.notes, *on_unnamed(themes.labels)])]
    if view.is_page:
        blocks += [*parts.decisions(), *parts.effects(), details(view, [parts.method()])]
    else:
        blocks += parts.decisions()
    return Report(f"Themes of {about}", ["Themes of ", name(about)], blocks)


class ThemeBlocks:
    """The blocks about themes. With ``group_of``, each name narrows the page's list."""

    def __init__(
        self, themes: Themes, noun: str, group_of: Callable[[Theme], int] | None = None
    ) -> None:
        self._themes, self._noun, self._group_of = themes, one_line(noun), group_of
        checked = [(it, it.reliance) for it in themes if it.reliance and it.reliance.share]
        self._checked = sorted(checked, key=lambda each: -len(each[1].changed))
        labels = themes.labels
        # Of two labels, each has its own colour. With more, every bar says which it is about.
        self._rivals = labels[::-1] if len(labels) == 2 and themes.exclusive else ()
        self._quantity = None if themes.decides else quantity_of(labels)

    def lead(self) -> Box:
        themes, noun = self._themes, self._noun
        if not themes:
            answer = "No theme stands out from chance."
            why = "It takes a word or a phrase with a steady effect in several documents."
            return Box([Paragraph(answer, "answer"), Paragraph(why)])
        top = self._checked[0][0] if self._checked and self._checked[0][1].changed else themes[0]
        example = without_markup(top.examples[0])
        meaning: Words = [
            f"Such {noun}s, which say much the same, make a theme. A theme that should have no "
            "bearing on the result is a shortcut.",
            [" This one includes: “", name(example, 160), "”"] if top.examples[1:] else "",
        ]
        return Box([Paragraph(self._answer(), "answer"), *self._more(), Paragraph(meaning)])

    def _answer(self) -> Words:
        if self._checked and (top := self._checked[0][1]).changed:
            return headline(top)
        first = self._themes[0]
        count = counted(len(first.documents), "document")
        push = self.push(first.effect, first.label)
        return [f"The model leans most on {first.subject}, in {count} (", push, ")."]

    def _more(self) -> Iterator[Paragraph]:
        if not self._themes.decides or any(found.changed for _, found in self._checked):
            return
        first = self._themes[0].reliance
        if first and first.failed:
            yield Paragraph(headline(first) if first.share else "Its check failed.")
        elif first:
            others = sum(not found.failed for _, found in self._checked) - 1
            nor = f"Nor does cutting any one of {others:,} other themes." if others > 1 else None
            yield Paragraph(sentences("But cutting it changes no decision.", nor))
        else:
            yield Paragraph(
                "Whether it changes any decision has not been checked. By default a run does that "
                "once all its documents are explained, and so does resuming it."
            )

    def decisions(self) -> Iterator[Block]:
        if not any(found.changed for _, found in self._checked):
            return
        bars = [self._changed_bar(theme, found) for theme, found in self._checked]
        caption = (
            "Each of the top themes was cut from the documents that have it, and the model was "
            "asked again."
        )
        chart = Bars(bars, ["Changed", "", "Theme"])
        yield Section("Decisions that change without each theme", [chart], caption, "decisions")

    def _changed_bar(self, theme: Theme, found: Reliance) -> Bar:
        changed, count = len(found.changed), len(found.trials)
        words = self.choice(theme, "changed" if changed else None)
        remark = f"of {count:,} ({percent(changed / count)})"
        return Bar(words, changed, f"{changed:,}", remark, direction="neutral")

    def effects(self) -> Iterator[Block]:
        if not (themes := self._themes):
            return
        reach: list[float] = []
        for theme in themes:
            reach.append(abs(theme.effect))
            if theme.measured_on > _FEW_FOR_A_THEME:
                reach += _sizes(theme)
        number = format_for(reach)
        bars = [self._effect_bar(theme, number) for theme in themes]
        rare = "One with no interval is rare, and is often weaker in new texts."
        caption = sentences(
            f"The bar is how hard one such {self._noun} pushes, and the thin line shows how "
            "uncertain that is. Themes that are both strong and common come first.",
            None if all(theme.measured_on for theme in themes) else rare,
            "Choose one to see its documents." if self._group_of else None,
        )
        legend = Legend(self.sides(), any(bar.direction == "unclear" for bar in bars))
        chart = Bars(bars, shown=_SHOWN, reach=reach)
        yield Section("What the model relies on", [legend, chart], caption, "themes")

    def method(self) -> Paragraph:
        scale = self._quantity or self._themes.scale
        return Paragraph(
            sentences(
                f"An effect is the mean value of a theme's {self._noun}s ({scale}), with its 95% "
                "interval, both measured on texts that the theme was not found in.",
                LOG_ODDS if scale == "log-odds" else None,
            ),
            "method",
        )

    def _effect_bar(self, theme: Theme, number: NumberFormat) -> Bar:
        low, high = _sizes(theme)
        interval = (low, high) if theme.measured_on else None
        bar = bar_of(self.choice(theme, "theme"), abs(theme.effect), interval, number)
        bar.place = [f"{len(theme.documents):,}", aside("texts")]
        bar.direction = self.colour(theme.effect, theme.label) if low > 0 else "unclear"
        if len(theme.examples) > 1:
            quotes: list[Words] = [
                ["“", name(without_markup(it), 260), "”"] for it in theme.examples
            ]
            bar.below = [Fold(quotes[0], [Paragraph(quote) for quote in quotes[1:]])]
        return bar

    def choice(self, theme: Theme, kind: str | None) -> Words:
        """Name a theme and its direction. ``kind`` says which of its documents a click shows."""
        title: Words = strong(name(theme.name))
        if self._group_of and kind:
            title = Span(title, "choice", f"{kind}-{self._group_of(theme)}")
        words: Words = [title, " ", self.push(theme.effect, theme.label)]
        return sourced(source_of(theme.field, theme.role), words)

    def push(self, effect: float, label: str) -> Words:
        if self._quantity:
            return f"{'raises' if effect > 0 else 'lowers'} the {self._quantity}"
        return [f"{side_of(effect)} ", name(label)]

    def colour(self, effect: float, label: str) -> Direction:
        return side_of(-effect if label in self._rivals[1:] else effect)

    def sides(self) -> tuple[str, str]:
        if self._quantity:
            return palette.raising(self._quantity)
        return palette.toward(*map(one_line, self._rivals or ["the label named"]))


def _sizes(theme: Theme) -> tuple[float, float]:
    """Return the ends of a theme's interval, as sizes in the theme's own direction."""
    low, high = theme.interval
    return (low, high) if theme.effect > 0 else (-high, -low)


def format_for(values: list[float]) -> NumberFormat:
    return NumberFormat(decimals_for(max(map(abs, values)), digits=2))
