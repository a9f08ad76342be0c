"""The report on a run: its counts, its themes, and a list of its documents."""

from collections.abc import Iterator, Mapping

from chunkwise.metrics.intervals import Interval
from chunkwise.runs.jobs.store import FINISHED, reading
from chunkwise.runs.results import Run, holds_answers
from chunkwise.text.printable import one_line
from chunkwise.text.structure import KIND_NAMES
from chunkwise.version import __version__
from chunkwise.views.blocks import (
    Bar,
    Bars,
    Block,
    Figures,
    Filter,
    Listing,
    Multiples,
    Notes,
    Paragraph,
    Report,
    Section,
    Span,
    View,
    aside,
    bar_of,
    details,
    name,
    sentences,
    settings_in_words,
    sourced,
)
from chunkwise.views.numbers import percent, significant
from chunkwise.views.reports import run_answers
from chunkwise.views.reports.run_overview import BATCH_SIZE, RunOverview, without_markup
from chunkwise.views.reports.themes import ThemeBlocks, format_for
from chunkwise.views.segments import source_of
from chunkwise.views.titles import title_of
from chunkwise.views.wording import on_unnamed

_LABELS_SHOWN = 12
_FLAGS = ("not converged", "part unread", "failed", "skipped")
_FEW_FOR_A_MEAN = 3  # the interval of so few texts is so wide that it would flatten every other bar


def report(run: RunOverview | Run, view: View) -> Report:
    if isinstance(run, Run):  # in a notebook, which shows no list
        with reading(run.folder) as store:
            unfinished = store.notes_on_waiting()
            if holds_answers(store):
                answers = run_answers.AnswersOverview(store, FINISHED, None, unfinished)
                return run_answers.report(answers, view)
            run = RunOverview(store, FINISHED, None, unfinished, has_list=False)
    noun = run.noun
    themes = ThemeBlocks(run.themes, noun, None if view.in_notebook else run.group_of.__getitem__)
    quoted = (
        f"Each row of the list quotes the {noun} that counts most for its prediction, or what you "
        "chose or searched for. "
    )
    facts = [settings_in_words(run.model | run.settings), f" Made with chunkwise {__version__}."]
    blocks = [
        themes.lead(),
        Notes([*run.notes, *on_unnamed(run.predicted)]),
        *themes.decisions(),
        *_counts(run),
        *([] if view.in_notebook else [Paragraph(Span("Go to the documents", "jump"))]),
        *themes.effects(),
        *_mistakes(run, themes),
        *_fields(run),
        *_places(run, noun),
        _recurring(run, noun, themes),
        _listing(run),
        details(view, [themes.method(), Paragraph([quoted, facts], "method")]),
    ]
    about = title_of(run.themes.model, run.corpus, sum(run.counts.values()))
    return Report(f"Explanations of {about}", ["Explanations of ", name(about)], blocks)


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
            (
                "Mistakes",
                run.mistakes,
                f"{percent(run.mistakes / run.judged)} of those with a true label",
            )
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


def _mistakes(run: RunOverview, themes: ThemeBlocks) -> Iterator[Block]:
    if not run.mistakes:
        return
    title, bars = "Themes behind the mistakes", []
    for theme in run.themes.behind_mistakes:
        rate = theme.error_rate
        assert rate is not None
        low, high = rate.low or 0.0, rate.high or 0.0
        choice = themes.choice(theme, "mistakes")
        bar = Bar(
            choice, rate.value, f"{rate.value:.0%} wrong", f"{low:.0%} to {high:.0%}", (low, high)
        )
        bar.place, bar.direction = [f"{len(theme.mistakes):,}", aside("pushed")], "neutral"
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
    for bar in chart.bars:  # a size has no side
        bar.direction = "neutral"
    caption = (
        "How far each field as a whole moves a document's score, up or down, on "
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
        f"How far the average {noun} pushes toward its document's prediction, with "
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
    number, bars = format_for([*(mean.value for mean in means.values()), *ends]), []
    for title, mean in means.items():
        bar = bar_of(one_line(title), mean.value, intervals.get(title), number)
        if bar.interval is None:
            bar.remark = "too few texts"
        bars.append(bar)
    return Bars(bars)


def _recurring(run: RunOverview, noun: str, themes: ThemeBlocks) -> Section:
    title = f"Recurring {noun}s that push predictions most"
    bars = [
        Bar(
            sourced(
                source_of(each.field, each.role),
                Span(name(without_markup(each.text), 220), "choice", f"recurring-{each.key}"),
            ),
            abs(each.mean),
            significant(abs(each.mean), 3),
            themes.push(each.mean, each.label),
            direction=themes.colour(each.mean, each.label),
            place=[f"{each.documents:,}", aside("texts")],
        )
        for each in run.recurring
    ]
    if not bars:
        nothing = Paragraph(f"No {noun} with any effect is in more than one text.")
        return Section(title, [nothing], anchor="recurring")
    caption = "Word for word, in order of their total effect. The bar is the effect in one text."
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
