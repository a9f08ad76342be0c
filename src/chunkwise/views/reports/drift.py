"""The report on drift: whether decisions and scores moved, and what moved them."""

from collections.abc import Callable, Iterator
from typing import Any

import pandas as pd

from chunkwise.errors import counted
from chunkwise.runs.drift.record import BASELINE, OTHER_TEXT, Drift, MeanChange
from chunkwise.text.printable import one_line
from chunkwise.views.blocks import (
    Bar,
    Bars,
    Block,
    Box,
    Cell,
    Legend,
    Notes,
    Paragraph,
    Report,
    Row,
    Section,
    Table,
    View,
    Words,
    details,
    name,
    sentences,
    side_of,
    strong,
)
from chunkwise.views.numbers import NumberFormat, decimals_for, percent
from chunkwise.views.palette import raising
from chunkwise.views.portfolio_wording import plain_quantity, quantity
from chunkwise.views.reports.portfolio import record_of
from chunkwise.views.titles import data_name, model_name
from chunkwise.views.wording import LOG_ODDS, on_unnamed

_SHOWN, _NAMED = 10, 3  # groups in the chart, and in a sentence
_NOTABLE_PSI = 0.1  # the customary threshold of a moderate shift
_LONGEST_EXAMPLE = 120


def report(drift: Drift, view: View) -> Report:
    before, after = (
        data_name(file, count, f"{when} {drift.unit}")
        for file, count, when in zip(drift.names, drift.counts, ("earlier", "later"), strict=True)
    )
    model, ends = model_name(drift.model), drift.groups[["low", "high"]]
    largest = abs(ends.to_numpy()).max()
    number = NumberFormat(decimals_for(largest, digits=2, least=0), signed=True)
    heading: Words = ["Drift from ", strong(name(before)), " to ", strong(name(after))]
    sizes = f"{counted(drift.counts[0], drift.unit)} before, and {drift.counts[1]:,} after."
    on_sizes = [Paragraph(sizes, "aside")] if any(drift.names) else []  # or the title has them
    blocks: list[Block] = [
        Box([*_on_the_whole(drift), *_on_groups(drift), *on_sizes]),
        Notes([*drift.notes, *on_unnamed([drift.label])]),
        _chart(drift, number),
        *_rates(drift),
        details(view, _figures(drift, number), "Stability, method and record"),
    ]
    title = f"Drift from {before} to {after} under {model}"
    return Report(title, [heading, " under ", name(model)], blocks)


def _noun(drift: Drift) -> str:
    return str(drift.groups.index.name)


def _on_the_whole(drift: Drift) -> Iterator[Block]:
    """Say what became of the decisions, and then of the probability or the score."""
    label, said = f"“{one_line(drift.label)}”", []
    if drift.decided:
        what = "declined" if drift.declines else f"labelled {label}"
        said.append(_moved(f"The share of {drift.unit}s {what}", drift.decided, percent))
    if drift.probability:
        said.append(_moved(f"The average probability of {label}", drift.probability, percent))
    else:
        size = max(abs(drift.score.change), drift.score.high - drift.score.change)
        level = NumberFormat(decimals_for(size, digits=2, least=0))
        said.append(_moved(f"The average {plain_quantity(drift.label)}", drift.score, level))
    yield Paragraph(said[0], "answer")
    yield from map(Paragraph, said[1:])


def _moved(subject: str, it: MeanChange, written: Callable[[float], str]) -> str:
    levels = f"from {written(it.before)} to {written(it.after)}"
    if written(it.before) == written(it.after):
        return f"{subject} stayed at {written(it.after)}."
    if it.clear:
        return f"{subject} {'rose' if it.change > 0 else 'fell'} {levels}."
    return f"{subject} went {levels}, which could be chance."


def _on_groups(drift: Drift) -> Iterator[Block]:
    groups, score, noun = drift.groups, drift.score, _noun(drift)
    clear = groups[groups["clear"]]
    if clear.empty and score.clear:
        yield Paragraph(f"No single {noun} clearly accounts for the change in the model's score.")
    elif clear.empty:
        yield Paragraph(f"No {noun} moved the average score by more than chance could.")
    else:
        first, change = clear.index[0], clear["change"].iloc[0]
        way = "up" if change > 0 else "down"
        said: list[Words] = ["What moved most is ", _named(drift, first)]
        share, of_score = change / score.change if score.clear else 0, plain_quantity(drift.label)
        if share > 0:
            part, whole = (
                f"{share:.0%}" if share < 0.995 else "all",
                "rise" if change > 0 else "fall",
            )
            said.append(f". It accounts for {part} of the {whole} in the model's {of_score}.")
        else:
            said.append(f". It pushed the model's {of_score} {way}.")
        for is_same, lead in (
            (True, " Pushing the same way: "),
            (False, " Pulling the other way: "),
        ):
            others = clear.index[1:][(clear["change"].iloc[1:] * change > 0) == is_same]
            said += [lead, _listed(drift, others), "."] if len(others) else []
        yield Paragraph(said)
    # An average can stay where it was while the values beneath it spread out or close in.
    spread = groups.index[groups["psi_clear"] & ~groups["clear"] & (groups["psi"] >= _NOTABLE_PSI)]
    if len(spread):
        lead = "With no clear change on average, the effects are now spread differently for "
        yield Paragraph([lead, _listed(drift, spread), "."])


def _named(drift: Drift, group: str) -> Words:
    if drift.unit == "row":
        return strong(name(group))
    if group in (OTHER_TEXT, BASELINE):
        return strong(
            "text in no theme" if group == OTHER_TEXT else "the score with all text hidden"
        )
    return ["the theme “", strong(name(group)), "”"]


def _listed(drift: Drift, groups: pd.Index) -> Words:
    names = [[", " if at else "", _named(drift, it)] for at, it in enumerate(groups[:_NAMED])]
    return [names, f" and {len(groups) - _NAMED} more" if len(groups) > _NAMED else ""]


def _chart(drift: Drift, number: NumberFormat) -> Section:
    def bar(title: Words, it: Any) -> Bar:
        interval, direction = (it.low, it.high), side_of(it.change) if it.clear else "unclear"
        return Bar(
            title, it.change, number(it.change), number.interval(*interval), interval, direction
        )

    bars = [bar(strong("In all"), drift.score)]
    bars[0].is_key = True
    for it in drift.groups.itertuples():
        bars.append(bar(name(it.Index), it))
        if described := drift.descriptions.get(it.Index):
            shown = name(described, _LONGEST_EXAMPLE)
            if drift.unit == "row":
                bars[-1].detail = shown
            elif one_line(described) != it.Index:
                bars[-1].detail = ["“", shown, "”"]
    noun, has_unclear = _noun(drift), any(each.direction == "unclear" for each in bars)
    caption = (
        f"Each {noun}'s part in the change of the average {plain_quantity(drift.label)}. The parts "
        "add up to the whole, apart from rounding. The thin line is the margin of error (a 95% "
        "interval)."
    )
    if any(
        it.direction == "unclear" and it.interval and it.interval[0] * it.interval[1] > 0
        for it in bars
    ):
        caption += " One that only just leaves out zero could still be chance, and is grey."
    chart = Bars(bars, ["Change", "95% interval", noun.capitalize()], _SHOWN + 1)
    return Section(
        "What moved", [Legend(raising(plain_quantity(drift.label)), has_unclear), chart], caption
    )


def _rates(drift: Drift) -> Iterator[Block]:
    """Yield how often each of the charted groups is a reason, or each theme is present."""
    shown = drift.groups.head(_SHOWN).dropna(subset=["rate_before", "rate_after"], how="all")
    if shown.empty:
        return

    def pair(before: float, after: float) -> Cell:
        return Cell(" → ".join("–" if pd.isna(it) else percent(it) for it in (before, after)))

    if drift.top is None:
        rows = [
            Row(one_line(it.Index), [pair(it.rate_before, it.rate_after)])
            for it in shown.itertuples()
        ]
        yield Section("How often each theme appears", [Table(["", "of documents"], rows)])
        return
    rows = [
        Row(
            one_line(it.Index),
            [pair(it.first_before, it.first_after), pair(it.rate_before, it.rate_after)],
        )
        for it in shown.itertuples()
    ]
    headings = ["", "the main reason", f"one of {counted(drift.top, 'reason')}"]
    title = "The reasons for declines" if drift.declines else "The rows' reasons"
    caption = (
        f"The share of {'declines' if drift.declines else 'rows'} that give each, before and after."
    )
    yield Section(title, [Table(headings, rows, shrinks=True)], caption)


def _figures(drift: Drift, number: NumberFormat) -> Iterator[Block]:
    def row(title: str, it: Any) -> Row:
        psi = Cell(f"{it.psi:.3f}", "" if it.psi_clear else "could be chance")
        return Row(one_line(title), [Cell(number(it.before)), Cell(number(it.after)), psi])

    rows = [row("The score", drift.score), *(row(it.Index, it) for it in drift.groups.itertuples())]
    rows[0].style = "key"
    caption = (
        "The population stability index (PSI) compares the whole spread of values, in the earlier "
        "period's tenths. By custom 0.1 is a moderate shift, and 0.25 a large one."
    )
    yield Section(
        "Stability", [Table(["", "mean before", "mean after", "PSI"], rows, shrinks=True)], caption
    )
    noun, (before, after) = _noun(drift), drift.counts
    yield Paragraph(
        sentences(
            f"Changes are of the mean Shapley value of {quantity(drift.label, drift.scale)}, from "
            f"{before:,} to {counted(after, drift.unit)}.",
            LOG_ODDS if drift.scale == "log-odds" else None,
            "Each interval takes the periods as independent samples. A change is clear, and its "
            f"bar coloured, if it is beyond chance after allowing for how many {noun}s there are.",
            f"Drift says how the {drift.unit}s changed as the model sees them, and not whether the "
            "model is still right.",
        )
    )
    yield record_of(drift.made_with)
