"""The report on a run: its counts, its themes, and a list of its documents."""

from collections.abc import Iterator, Mapping

from chunkwise.metrics.intervals import Interval
from chunkwise.runs.themes.record import Theme
from chunkwise.text.printable import one_line
from chunkwise.text.structure import KIND_NAMES
from chunkwise.version import __version__
from chunkwise.views.blocks import (
    Bar,
    Bars,
    Block,
    Figures,
    Filter,
    Fold,
    Listing,
    Multiples,
    Notes,
    Paragraph,
    Report,
    Section,
    Span,
    View,
    Words,
    aside,
    bar_of,
    name,
    sentences,
    settings_in_words,
    side_of,
    sourced,
    strong,
)
from chunkwise.views.numbers import NumberFormat, decimals_for, percent, significant
from chunkwise.views.reports.run_overview import BATCH_SIZE, RunOverview, without_markup
from chunkwise.views.segments import source_of

_LABELS_SHOWN = 12
_FLAGS = ("not converged", "part unread", "failed", "skipped")
# The interval of so few texts is so wide that it would flatten every other bar.
_FEW_FOR_A_THEME, _FEW_FOR_A_MEAN = 4, 3


def report(run: RunOverview, view: View) -> Report:
    noun = run.noun
    quoted = (
        f"Each row quotes the {noun} that counts most for its prediction, or what you chose or "
        "searched for. "
    )
    facts = [settings_in_words(run.model | run.settings), f" Made with chunkwise {__version__}."]
    blocks = [
        *_counts(run),
        Notes(run.notes),
        Paragraph(Span("Go to the documents", "jump")),
        _themes(run, noun),
        *_mistakes(run),
        *_fields(run),
        *_places(run, noun),
        _recurring(run, noun),
        _listing(run),
        Paragraph([quoted, facts], "method"),
    ]
    title = f"Explanations of {one_line(run.corpus)}"
    return Report(title, ["Explanations of ", strong(name(run.corpus))], blocks)


def _counts(run: RunOverview) -> Iterator[Block]:
    counts = run.counts
    tiles = [("Explained", counts["explained"], f"of {sum(counts.values()):,} documents")]
    if len(run.predicted) > 1 or run.is_multi_label:
        labels = run.predicted.most_common()
        # A tile for one other label would take the same room as that label's own.
        others = labels[_LABELS_SHOWN:] if len(labels) > _LABELS_SHOWN + 1 else []
        tiles += [
            (label, count, "predicted") for label, count in labels[: len(labels) - len(others)]
        ]
        if others:
            title, total = f"{len(others):,} other labels", sum(count for _, count in others)
            tiles.append((title, total, "predicted; each is under Documents"))
    if run.judged:
        tiles.append(
            ("Mistakes", run.mistakes, f"{percent(run.mistakes / run.judged)} of labelled")
        )
    troubles = [
        ("Not converged", run.unconverged, "wider intervals"),
        ("Failed", counts["failed"], "documents"),
        ("Skipped", counts["skipped"], "documents"),
    ]
    tiles += [(title, count, remark) for title, count, remark in troubles if count]
    yield Figures([(name(title), f"{count:,}", remark) for title, count, remark in tiles])
    if run.is_multi_label:
        mistake = (
            ", and is a mistake if any of its labels is wrong or missing" if run.judged else ""
        )
        yield Paragraph(
            "This model may give a document several labels, or none. A document is counted under "
            f"each label that applies{mistake}.",
            "aside",
        )


def _themes(run: RunOverview, noun: str) -> Section:
    title = "What the model relies on"
    if not run.themes:
        nothing = (
            "No theme stands out from chance. It takes a word or a phrase with a steady effect in "
            "several texts."
        )
        return Section(title, [Paragraph(nothing)], anchor="themes")
    reach: list[float] = []
    for theme in run.themes:
        reach.append(abs(theme.effect))
        if theme.measured_on > _FEW_FOR_A_THEME:
            reach += _sizes(theme)
    number = _format_for(reach)
    bars = [_theme_bar(run, theme, number) for theme in run.themes]
    unmeasured = ""
    if not all(theme.measured_on for theme in run.themes):
        unmeasured = (
            "; one with no interval had too few such texts, and is often weaker in new ones"
        )
    caption = (
        f"A theme groups {noun}s that say similar things and push the same way; those both strong "
        f"and common come first. The bar is the mean effect of one such {noun} ({run.scale}), and "
        "the thin line its 95% interval, both measured on texts that the theme was not found in. "
        f"The size of a grey bar is still uncertain{unmeasured}. A theme that should have no "
        "bearing on the label is a shortcut. Choose one to see its documents."
    )
    return Section(title, [Bars(bars, shown=8, reach=reach)], caption, "themes")


def _theme_bar(run: RunOverview, theme: Theme, number: NumberFormat) -> Bar:
    low, high = _sizes(theme)
    interval = (low, high) if theme.measured_on else None
    bar = bar_of(_choice_of(run, theme, "theme"), abs(theme.effect), interval, number)
    bar.place = [f"{len(theme.documents):,}", aside("texts")]
    bar.direction = side_of(theme.effect) if low > 0 else "unclear"
    if len(theme.examples) > 1:
        quotes: list[Words] = [["“", name(without_markup(it), 260), "”"] for it in theme.examples]
        bar.below = [Fold(quotes[0], [Paragraph(quote) for quote in quotes[1:]])]
    return bar


def _sizes(theme: Theme) -> tuple[float, float]:
    """Return the ends of a theme's interval, as sizes in the theme's own direction."""
    low, high = theme.interval
    return (low, high) if theme.effect > 0 else (-high, -low)


def _choice_of(run: RunOverview, theme: Theme, kind: str) -> Words:
    button = Span(strong(name(theme.name)), "choice", f"{kind}-{run.group_of[theme]}")
    words: Words = [button, " ", _push(run, theme.effect, theme.label)]
    return sourced(source_of(theme.field, theme.role), words)


def _push(run: RunOverview, effect: float, label: str) -> Words:
    if run.quantity:
        return f"{'raises' if effect > 0 else 'lowers'} the {run.quantity}"
    return [f"{side_of(effect)} ", name(label)]


def _mistakes(run: RunOverview) -> Iterator[Block]:
    if not run.mistakes:
        return
    title, bars = "Themes behind the mistakes", []
    for theme in run.themes.behind_mistakes:
        rate = theme.error_rate
        assert rate is not None
        low, high = rate.low or 0.0, rate.high or 0.0
        choice = _choice_of(run, theme, "mistakes")
        bar = Bar(
            choice, rate.value, f"{rate.value:.0%} wrong", f"{low:.0%} to {high:.0%}", (low, high)
        )
        bar.place = [f"{len(theme.mistakes):,}", aside("pushed")]
        bars.append(bar)
    if not bars:
        nothing = Paragraph("No theme pushed any of them toward the wrong label.")
        yield Section(title, [nothing], anchor="mistakes")
        return
    assert run.themes.error_rate is not None
    caption = (
        f"Themes pushed {run.pushed_by(run.group_of.values()):,} of the {run.mistakes:,} mistakes "
        "away from the true label and toward the wrong one. The bar is the share of each theme's "
        "documents that are wrong, with its 95% interval; of all documents it is "
        f"{percent(run.themes.error_rate.value)}."
    )
    yield Section(title, [Bars(bars, shown=5, reach=[1.0])], caption, "mistakes")


def _fields(run: RunOverview) -> Iterator[Block]:
    if len(importance := run.themes.field_importance) < 2:
        return
    chart = _means(importance)
    chart.shown = _LABELS_SHOWN
    caption = (
        f"How far each field as a whole moves a document's score ({run.scale}), up or down, on "
        "average and with its 95% interval. What is held or is not text is left out."
    )
    yield Section("How much each field matters", [chart], caption, "fields")


def _places(run: RunOverview, noun: str) -> Iterator[Block]:
    charts, by_position = {}, run.themes.by_position
    if by_position:
        charts["By position"] = _means(by_position)
    kinds = {KIND_NAMES.get(kind, kind): mean for kind, mean in run.themes.by_kind.items()}
    if len(kinds) > 1:
        charts["By kind"] = _means(kinds)
    caption = sentences(
        f"How far the average {noun} pushes toward its document's prediction ({run.scale}), with "
        "its 95% interval.",
        "Documents with no label are left out." if run.is_multi_label else None,
        f"Positions count only in texts of three or more {noun}s." if by_position else None,
    )
    if charts:
        yield Section("Where the evidence lies", [Multiples(charts)], caption, "places")


def _means(means: Mapping[str, Interval]) -> Bars:
    intervals = {
        title: (mean.low, mean.high)
        for title, mean in means.items()
        if mean.count > _FEW_FOR_A_MEAN and mean.low is not None and mean.high is not None
    }
    ends = [end for interval in intervals.values() for end in interval]
    number, bars = _format_for([*(mean.value for mean in means.values()), *ends]), []
    for title, mean in means.items():
        bar = bar_of(one_line(title), mean.value, intervals.get(title), number)
        if bar.interval is None:
            bar.remark = "too few texts"
        bars.append(bar)
    return Bars(bars)


def _recurring(run: RunOverview, noun: str) -> Section:
    title = f"Recurring {noun}s that push predictions most"
    bars = [
        Bar(
            sourced(
                source_of(each.field, each.role),
                Span(name(without_markup(each.text), 220), "choice", f"recurring-{each.key}"),
            ),
            abs(each.mean),
            significant(abs(each.mean), 3),
            _push(run, each.mean, each.label),
            direction=side_of(each.mean),
            place=[f"{each.documents:,}", aside("texts")],
        )
        for each in run.recurring
    ]
    if not bars:
        nothing = Paragraph(f"No {noun} with any effect is in more than one text.")
        return Section(title, [nothing], anchor="recurring")
    caption = (
        "Word for word, in order of their total effect; the bar is the mean effect in one text "
        f"({run.scale})."
    )
    return Section(title, [Bars(bars, shown=4)], caption, "recurring")


def _listing(run: RunOverview) -> Listing:
    labels = {it: f"{it} ({run.predicted[it]:,})" for it in sorted(run.predicted, key=str.lower)}
    flags = ({"mistake": "mistakes"} if run.judged else {}) | {flag: flag for flag in _FLAGS}
    filters = [
        Filter("label", "label", "Predicted", "labels", {"": "any label"} | labels),
        Filter("flag", "show", "Show", "flags", {"": "all"} | flags),
    ]
    hint = "words, a “phrase” or an id"
    return Listing("documents", hint, filters, run.entries, run.batches, BATCH_SIZE)


def _format_for(values: list[float]) -> NumberFormat:
    return NumberFormat(decimals_for(max(map(abs, values)), digits=2))
