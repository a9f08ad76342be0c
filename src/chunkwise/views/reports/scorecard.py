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
    Legend,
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
    details,
    name,
    sentences,
    side_of,
    strong,
)
from chunkwise.views.numbers import NumberFormat, decimals_for
from chunkwise.views.palette import raising, toward
from chunkwise.views.portfolio_wording import for_a_lender
from chunkwise.views.titles import data_name, model_name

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
    "The explainability score E runs from 0 to 1. It is higher when fewer columns go in, when an "
    "explanation has fewer parts, and when each part's effect depends less on the others."
)
_ON_TERMS = (
    "E adds three terms: one for the columns that go in (N_i), one for the parts of an explanation "
    "(N_o), and one for interaction (I). A part's H is how much its effect depends on the others."
)
_SAME_MODEL = "Both are the same model, with the same predictions."
_ON_GROUPING = (
    "Grouping alone raises E for the same model, by leaving fewer parts to count, and that makes "
    "the model neither simpler nor better."
)
_ON_MEASURES = {
    "ROC-AUC": "ROC-AUC says how well a model ranks the rows: 0.5 is a guess, and 1 is perfect.",
    "R²": "R² says how much of the variation a model predicts: 0 is none, and 1 is all.",
}


def report(card: Scorecard, view: View) -> Report:
    data = data_name(card.data, card.rows, "row")
    models = "five kinds of model" if card.model is None else model_name(card.model)
    answer, *rest = map(one_line, _findings(card))
    blocks: list[Block] = [
        Box([Paragraph(answer, "answer"), *map(Paragraph, rest)]),
        Paragraph(name(_subject(card)), "aside"),
        Notes(card.notes),
        _in_brief(card),
        *_breakdown(card, view),
        details(view, _on_a_page(card) if view.is_page else _in_terminal(card)),
    ]
    heading: Words = ["Explainability of ", strong(name(models)), " on ", name(data)]
    return Report(f"Explainability of {models} on {data}", heading, blocks)


def _in_brief(card: Scorecard) -> Section:
    """Return each setting's E beside the one measure by which settings are compared."""
    entries = _distinct(card)
    measures = [headline(entries[0].by_fold)] if entries[0].by_fold else []
    rows = []
    for it in entries:
        figures = [f"{it.score.inputs:,}", f"{it.score.outputs:,}", f"{it.score.value:.3f}"]
        figures += [_format(card, each)(it.performance[each]) for each in measures]
        rows.append(Row(_MEANINGS[it.setting].capitalize(), list(map(Cell, figures))))
    table = Table(["", "columns", "parts", "E", *measures], rows, shrinks=True)
    caption = sentences(*(_ON_MEASURES[each.removeprefix("macro ")] for each in measures))
    if card.model is None:  # whose findings have already said what the measure is
        caption = "Figures are means over the five kinds of model."
    return Section("Side by side", [table], caption)


def _on_a_page(card: Scorecard) -> Iterator[Block]:
    headings = [Cell(entry.setting, _MEANINGS[entry.setting]) for entry in card.summary]
    overview = Table(["Setting", *headings], _overview(card), shrinks=True)
    interaction = Paragraph(one_line(_source_of_interaction(card)))
    yield Section("Explainability beside performance", [overview, interaction], _ON_TERMS)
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
    yield Paragraph(_ON_TERMS)
    yield Table(["", *(entry.setting for entry in card.summary)], _overview(card))
    for setting, entries in _learners(card).items():
        yield _learners_down(card, setting, entries)
    yield Paragraph(one_line(_source_of_interaction(card)))
    yield Paragraph(_method(card), "method")


def _subject(card: Scorecard) -> str:
    subject = counted(card.rows, "row")
    if (data := data_name(card.data, card.rows, "row")) != subject:
        subject = f"{data}: {subject}"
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
    caption = sentences(
        f"The {setting} setting less the original, with 95% intervals.",
        "RMSE and MAE are errors, so there lower is better." if set(drawn) & set(_ERRORS) else None,
    )
    blocks: list[Block] = [Legend(raising("measure"), has_unclear=True), Multiples(charts)]
    return Section(f"What changes with {_MEANINGS[setting]}", blocks, caption)


def _changes(card: Scorecard, setting: str, measure: str) -> dict[str, Bar]:
    """Return each learner's setting less the original, so that a loss of ROC-AUC is below zero."""
    bars, number = {}, _format(card, measure, signed=True)
    for loss in card.differences:
        if (loss.setting, loss.measure) == (setting, measure):
            bar = bar_of(loss.learner, -loss.value, (-loss.high, -loss.low), number)
            bar.is_key = loss.learner == MEAN
            bars[loss.learner] = bar
    return bars


def _breakdown(card: Scorecard, view: View) -> Iterator[Block]:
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
        [_step(each, number) for each in _with_weakest_summed(found.contributions)],
        level("Prediction", "for this row", found.score),
        headings=["Part", "Cells", "Effect", ""],
    )
    title = f"Row {found.row:,}" + (f". {found.decision}" if found.decision else "")
    on_the_chart = " Each bar starts where the one above ends." if view.is_page else ""
    caption = Paragraph([_caption(card, found), on_the_chart], "aside")
    sides = (
        raising("prediction") if found.label == "score" else toward(f"“{one_line(found.label)}”")
    )
    if found.decision:
        sides = for_a_lender(found.sign)
    notes = Notes([note for note in found.notes if note not in card.notes])
    yield Section(title, [caption, Legend(sides), waterfall, notes])


def _step(of: Contribution, number: NumberFormat) -> Bar:
    cells = [cell if key == of.chunk else f"{key} = {cell}" for key, cell in of.cells.items()]
    if len(cells) > _MOST_CELLS:
        cells[_MOST_CELLS - 1 :] = [f"{len(cells) - _MOST_CELLS + 1:,} more"]
    figure = replace(number, signed=True)(of.value)
    margin = f"± {number(of.high - of.value)}" if of.high > of.low else ""
    bar = Bar(name(of.chunk), of.value, figure, margin, (of.low, of.high))
    bar.detail = name("; ".join(cells))
    if of.low > 0 or of.high < 0:
        bar.direction = side_of(of.value)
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
    caption = f"Each part's effect on {what}{unit}"
    if card.model is None:
        caption += f", by the best learner of the {found.setting} setting ({found.learner}), "
        caption += "which was not trained on this row"
    chosen = "" if card.settings["row"] else Message(", drawn at random (see `row=`)")
    truth = "" if found.truth is None else f"; its {card.target} is {found.truth}"
    is_sampled = any(each.high > each.low for each in found.contributions)
    margins = " Margins are 95% intervals, since the effects are estimated." if is_sampled else ""
    return [f"{caption}. It is {found.place} of the data", chosen, f"{truth}.{margins}"]


def _findings(card: Scorecard) -> list[str]:
    """Return the answer, and then what E is and how it changes, each before it is needed."""
    found = [*(_on_own_model(card) if card.model is not None else _winners(card)), _ON_E]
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
    if card.model is not None and len(card.summary) > 1:
        is_lower = card.summary[1].score.value < card.summary[0].score.value
        why = "Here that is outweighed, since the groups depend more on each other than columns do."
        found.append(sentences(_SAME_MODEL, _ON_GROUPING, why if is_lower else None))
    elif any(it.setting == "constructed" for it in card.summary):
        found.append(_ON_GROUPING)
    if many := [it for it in _distinct(card) if it.score.outputs > MOST_CHUNKS_IN_MIND]:
        sizes = " and ".join(f"{it.score.outputs:,} parts ({_MEANINGS[it.setting]})" for it in many)
        found.append(f"{sizes} are more than the 7 ± 2 that a person can keep in mind.")
    return found


def _on_own_model(card: Scorecard) -> list[str]:
    by_column, *others = card.summary
    columns = counted(by_column.score.outputs, "part")
    if not others:
        return [f"An explanation of this model has {columns}, one for each column."]
    [by_group] = others
    verdict = "scores" if by_group.score.value > by_column.score.value else "does not score"
    return [
        f"This model {verdict} as easier to explain by groups of columns than by single columns.",
        f"An explanation has {columns} by column, and {by_group.score.outputs:,} by group.",
    ]


def _winners(card: Scorecard) -> list[str]:
    """Name the setting with the highest E, what it costs, and the learner that predicts best."""
    measure = headline(card.summary[0].by_fold)
    best = max(card.entries, key=lambda it: it.performance[measure])
    figure = _format(card, measure)(best.performance[measure])
    found = [
        f"The best predictions here came from {best.learner} with {_MEANINGS[best.setting]} "
        f"({measure} {figure}). {_ON_MEASURES[measure.removeprefix('macro ')]}"
    ]
    if len(settings := _distinct(card)) > 1:
        easiest = max(settings, key=lambda it: it.score.value)
        cost = ""
        if easiest is not settings[0]:
            cost = {
                "for": ", and predict better than with every column",
                "against": ", but predict worse than with every column",
            }.get(
                _changes(card, easiest.setting, measure)[MEAN].direction,
                ", and do not predict clearly better or worse",
            )
        found.insert(
            0, f"Models with {_MEANINGS[easiest.setting]} score as the easiest to explain{cost}."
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
