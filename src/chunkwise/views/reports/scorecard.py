"""The report on a scorecard: explainability beside performance, and one row's breakdown."""

from collections.abc import Iterator
from dataclasses import replace

from chunkwise.errors import counted, listed
from chunkwise.metrics.score import MOST_CHUNKS_IN_MIND
from chunkwise.tables.scorecard import (
    APPROVED_BAD,
    DECLINED,
    MEAN,
    Breakdown,
    Contribution,
    Entry,
    Scorecard,
    headline,
)
from chunkwise.text.printable import one_line
from chunkwise.views.blocks import (
    Bar,
    Bars,
    Block,
    Box,
    Cell,
    Message,
    Multiples,
    Notes,
    Paragraph,
    Report,
    Row,
    Section,
    Table,
    View,
    Waterfall,
    Words,
    bar_of,
    name,
    sentences,
    side_of,
    strong,
)
from chunkwise.views.numbers import NumberFormat, decimals_for

_MEANINGS = {
    "original": "every column",
    "domain": "only the columns in a group",
    "constructed": "one feature for each group",
    "columns": "explained column by column",
    "groups": "explained group by group",
}
_SUMMARIES = {"max": "the largest H", "mean": "the mean H", "total": "the total H²"}
_SHORT = {"accuracy": "Acc.", "precision": "Prec.", "recall": "Rec.", "ROC-AUC": "AUC"}
_ERRORS = ("RMSE", "MAE")  # in the target's units, and better when lower
_AT_A_CUTOFF = (DECLINED, APPROVED_BAD)
_MOST_CELLS = 6  # quoted for one chunk
_ON_E = (
    "E runs from 0 to 1. It is higher when fewer columns go in, when the explanation has fewer "
    "chunks, and when each chunk's effect depends less on the others."
)


def report(card: Scorecard, view: View) -> Report:
    blocks = [
        Paragraph(name(_subject(card))),
        *(_page(card) if view.is_page else _in_terminal(card)),
    ]
    title = f"Explainability of {one_line(card.data)}"
    return Report(title, "How explainable, and at what cost", blocks)


def _page(card: Scorecard) -> Iterator[Block]:
    yield Box([Paragraph(one_line(finding)) for finding in _findings(card)])
    yield Notes(card.notes)
    headings = [Cell(entry.setting, _MEANINGS[entry.setting]) for entry in card.summary]
    overview = Table(["Setting", *headings], _overview(card), shrinks=True)
    yield Section("Explainability beside performance", [overview], _ON_E)
    yield from _breakdown(card, " Each bar starts where the one above ends.")
    learners = _learners(card)
    for setting in list(learners)[1:]:
        yield _what_changes(card, setting)
    if learners:
        yield Section("Each learner", [_learners_across(card, *each) for each in learners.items()])
    if card.groups:
        groups = [*card.groups.items(), ("in no group", card.ungrouped)]
        rows = [Row(group, [Cell(", ".join(columns))]) for group, columns in groups if columns]
        yield Section("The groups", [Table([], rows, text_columns=2)])
    made = f" Seed {card.settings['seed']}. Made with chunkwise {card.version}."
    yield Paragraph([_method(card), made], "method")


def _in_terminal(card: Scorecard) -> Iterator[Block]:
    """Yield the tables first, so that the findings are still on the screen at the end."""
    yield Table(["", *(entry.setting for entry in card.summary)], _overview(card))
    for setting, entries in _learners(card).items():
        yield _learners_down(card, setting, entries)
    yield from _breakdown(card)
    yield from (Paragraph(one_line(finding)) for finding in _findings(card))
    yield Notes(card.notes)
    yield Paragraph(_method(card), "method")


def _subject(card: Scorecard) -> str:
    subject = f"{card.data}: {counted(card.rows, 'row')}"
    if card.positive is not None:
        subject += f", of which {card.positive_rows:,} have {card.target} = {card.positive}"
    elif card.classes:
        subject += f", in {len(card.classes):,} classes of {card.target}: {listed(card.classes)}"
    elif card.target is not None:
        subject += f", with {card.target} as an amount to predict"
    model = None if card.model is None else f"Model: {card.model}."
    return sentences(f"{subject}.", model, card.cutoff)


def _overview(card: Scorecard) -> list[Row]:
    """Return the paper's Table 1, with the terms of E and the performance."""

    def rows_of(entry: Entry) -> list[Row]:
        score, gain = entry.score, card.gain(entry)
        error = f" ± {entry.interaction_stderr:.3f}" if entry.interaction_stderr else ""
        terms = zip(("from inputs", "from outputs", "from 1 − I"), score.terms, strict=True)
        points = NumberFormat(1, signed=True, factor=100)
        return [
            Row("Input chunks (N_i)", [Cell(f"{score.inputs:,}")]),
            Row("Output chunks (N_o)", [Cell(f"{score.outputs:,}")]),
            Row("Interaction (I)", [Cell(f"{score.interaction:.3f}{error}")]),
            Row("largest H", [Cell(next(iter(entry.strongest), ""), wraps=True)], "minor"),
            Row("Explainability (E)", [Cell(f"{score.value:.4f}")], "key"),
            *(Row(title, [Cell(f"{term:.4f}")], "minor") for title, term in terms),
            Row("Gain in E", [Cell("" if gain is None else f"{points(gain)}%")]),
            *(
                Row(measure[0].upper() + measure[1:], [Cell(_format(card, measure)(value))])
                for measure, value in entry.performance.items()
            ),
        ]

    # Each setting gives one column, and the columns are put side by side.
    rows = [
        Row(alike[0].name, [row.cells[0] for row in alike], alike[0].style)
        for alike in zip(*map(rows_of, card.summary), strict=True)
    ]
    return [row for row in rows if any(cell.text for cell in row.cells)]


def _distinct(card: Scorecard) -> list[Entry]:
    """Return the summary, less a domain setting that only repeats the original."""
    return [it for it in card.summary if not (card.domain_is_original and it.setting == "domain")]


def _learners(card: Scorecard) -> dict[str, list[Entry]]:
    settings = [] if card.model is not None else [each.setting for each in _distinct(card)]
    return {setting: [it for it in card.entries if it.setting == setting] for setting in settings}


def _learners_across(card: Scorecard, setting: str, entries: list[Entry]) -> Table:
    figures = [_figures(card, entry) for entry in entries]
    rows = [Row(measure, [own[measure] for own in figures]) for measure in figures[0]]
    headings = ["", *(entry.learner for entry in entries)]
    return Table(headings, rows, caption=f"{setting}: {_MEANINGS[setting]}", shrinks=True)


def _learners_down(card: Scorecard, setting: str, entries: list[Entry]) -> Table:
    """Return a table with a learner to a row and short headings, which fits a terminal."""
    figures = {entry.learner: _figures(card, entry) for entry in entries}
    measures = [it for it in figures[entries[0].learner] if it not in _AT_A_CUTOFF]
    plain = (measure.removeprefix("macro ") for measure in measures)
    rows = [Row(learner, [own[it] for it in measures]) for learner, own in figures.items()]
    return Table([setting, *(_SHORT.get(measure, measure) for measure in plain)], rows)


def _figures(card: Scorecard, entry: Entry) -> dict[str, Cell]:
    numbers = {"I": entry.score.interaction, "E": entry.score.value, **entry.performance}
    return {measure: Cell(_format(card, measure)(value)) for measure, value in numbers.items()}


def _format(card: Scorecard, measure: str, signed: bool = False) -> NumberFormat:
    """Return a measure's format. An error keeps four digits, whatever the target's units."""
    if measure not in _ERRORS:
        return NumberFormat(3, signed)
    size = card.summary[0].performance[measure]
    return NumberFormat(decimals_for(size, digits=4, least=0, most=15), signed)


def _what_changes(card: Scorecard, setting: str) -> Section:
    charts = {}
    # Gini only restates ROC-AUC, and at a cut-off neither direction is simply better.
    drawn = [it for it in card.summary[0].by_fold if "Gini" not in it and it not in _AT_A_CUTOFF]
    for measure in drawn:
        # Measures of one unit share an axis.
        alike = [it for it in drawn if (it in _ERRORS) == (measure in _ERRORS)]
        reach = max(max(-it.low, it.high) for it in card.differences if it.measure in alike) or 1
        bars = _changes(card, setting, measure).values()
        charts[measure] = Bars(list(bars), reach=[-reach, reach])
    caption = (
        f"The {setting} setting less the original, with 95% intervals. Blue is better, orange is "
        "worse, and grey is no clear change."
    )
    return Section(f"What changes with {_MEANINGS[setting]}", [Multiples(charts)], caption)


def _changes(card: Scorecard, setting: str, measure: str) -> dict[str, Bar]:
    """Return each learner's setting less the original, so that a loss of ROC-AUC is below zero."""
    bars, number = {}, _format(card, measure, signed=True)
    for loss in card.differences:
        if (loss.setting, loss.measure) == (setting, measure):
            bar = bar_of(loss.learner, -loss.value, (-loss.high, -loss.low), number)
            if measure in _ERRORS and bar.direction != "unclear":  # a lower error is better
                bar.direction = side_of(loss.value)
            bar.is_key = loss.learner == MEAN
            bars[loss.learner] = bar
    return bars


def _breakdown(card: Scorecard, on_the_chart: str = "") -> Iterator[Block]:
    """Yield one row's steps from the baseline to the prediction, if the card has them."""
    if (found := card.breakdown) is None:
        return
    factor, unit = (100, "%") if found.scale == "probability" else (1, "")
    largest = max(abs(factor * it.value) for it in found.contributions)
    number = NumberFormat(decimals_for(largest, digits=3, least=0), factor=factor)

    def level(title: str, detail: str, value: float) -> Bar:
        return Bar(strong(title), value, number(value) + unit, detail=detail)

    background = counted(found.background, "training row" if card.model is None else "row")
    waterfall = Waterfall(
        level("Baseline", f"the mean {found.scale} of {background}", found.base),
        [_step(each, found.sign, number) for each in _with_weakest_summed(found.contributions)],
        level("Prediction", "for this row", found.score),
        headings=["Chunk", "Cells", "Effect", ""],
    )
    title = f"Row {found.row:,}" + (f". {found.decision}" if found.decision else "")
    caption = Paragraph([_caption(card, found), on_the_chart], "aside")
    notes = Notes([note for note in found.notes if note not in card.notes])
    yield Section(title, [caption, waterfall, notes])


def _step(of: Contribution, adverse_sign: int, number: NumberFormat) -> Bar:
    cells = [cell if key == of.chunk else f"{key} = {cell}" for key, cell in of.cells.items()]
    if len(cells) > _MOST_CELLS:
        cells[_MOST_CELLS - 1 :] = [f"{len(cells) - _MOST_CELLS + 1:,} more"]
    figure = replace(number, signed=True)(of.value)
    margin = f"± {number(of.high - of.value)}" if of.high > of.low else ""
    bar = Bar(name(of.chunk), of.value, figure, margin, (of.low, of.high))
    bar.detail = name("; ".join(cells))
    if of.low > 0 or of.high < 0:
        bar.direction = "against" if adverse_sign * of.value > 0 else "for"
    return bar


def _with_weakest_summed(contributions: tuple[Contribution, ...]) -> list[Contribution]:
    """Sum the weakest into one. Their margins are summed too, which can only overstate its own."""
    if len(contributions) <= MOST_CHUNKS_IN_MIND:
        return list(contributions)
    kept, rest = contributions[: MOST_CHUNKS_IN_MIND - 1], contributions[MOST_CHUNKS_IN_MIND - 1 :]
    value, low, high = map(sum, zip(*((it.value, it.low, it.high) for it in rest), strict=True))
    return [*kept, Contribution(counted(len(rest), "other"), value, low, high, {})]


def _caption(card: Scorecard, found: Breakdown) -> Words:
    what = f"the {found.scale} of {found.label}" if found.label != "score" else "the prediction"
    if found.label != "score" and card.target is not None:
        what = f"the {found.scale} that {card.target} is {found.label}"
    unit = ", in percentage points" if found.scale == "probability" else ""
    caption = f"Each chunk's effect on {what}{unit}"
    if card.model is None:
        caption += f", by the best learner of the {found.setting} setting ({found.learner}), "
        caption += "which was not trained on this row"
    chosen = "" if card.settings["row"] else Message(", drawn at random (see `row=`)")
    truth = "" if found.truth is None else f"; its {card.target} is {found.truth}"
    is_sampled = any(each.high > each.low for each in found.contributions)
    margins = " Margins are 95% intervals, since the effects are estimated." if is_sampled else ""
    return [f"{caption}. It is {found.place} of the file", chosen, f"{truth}.{margins}"]


def _findings(card: Scorecard) -> list[str]:
    found = []
    for entry in _distinct(card):
        if (gain := card.gain(entry)) is None:
            continue
        finding = f"{_MEANINGS[entry.setting]}, E is {abs(gain):.1%} "
        finding += "higher" if gain >= 0 else "lower"
        if card.model is None:
            measure = headline(entry.by_fold)
            change = _changes(card, entry.setting, measure)[MEAN]
            unclear = ", so no clear change" if change.direction == "unclear" else ""
            finding = (
                f"with {finding} and {measure} changes by {change.figure} (95% interval "
                f"{change.remark}{unclear})"
            )
        found.append(f"{finding[0].upper()}{finding[1:]}.")
    found.append(_source_of_interaction(card))
    if many := [each.setting for each in card.summary if each.score.outputs > MOST_CHUNKS_IN_MIND]:
        found.append(
            f"More than the 7 ± 2 chunks that a person can keep in mind: {', '.join(many)}."
        )
    return found


def _source_of_interaction(card: Scorecard) -> str:
    sources = []
    for entry in _distinct(card):
        for chunk, wins in list(entry.strongest.items())[:1]:
            learners = _learners(card).get(entry.setting, ())
            fits = sum(len(it.by_fold[headline(it.by_fold)]) for it in learners)
            often = f", in {wins} of {fits} fits" if fits else ""
            sources.append(f"{chunk} ({entry.setting}{often})")
    if not sources:
        return f"No chunk's effect on the {card.scale} depends on the others."
    start = "I comes from" if card.settings["summary"] == "max" else "The largest H is that of"
    return f"{start} the chunk whose effect depends most on the others: {'; '.join(sources)}."


def _method(card: Scorecard) -> Message:
    settings = card.settings
    weights = card.summary[0].score.weights
    how = f"Means over five learners and {settings['folds']} folds. " if card.model is None else ""
    sigmoid = (
        ' On that scale even a logistic model has some; `scale="log-odds"` gives it none.'
        if card.scale == "probability"
        else ""
    )
    return Message(
        f"{how}E = {weights[0]:.3g} / N_i + {weights[1]:.3g} / N_o + {weights[2]:.3g} × (1 − I). "
        f"I is {_SUMMARIES[str(settings['summary'])]} of Friedman on the {card.scale}, ± one "
        f"standard error where sampled.{sigmoid} E is a proxy: it does not show that people "
        "understand a model, and it does not see a model's size."
    )
