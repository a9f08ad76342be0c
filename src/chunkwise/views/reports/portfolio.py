"""The report on a portfolio: who is declined and why, and on a page also a list of the rows."""

from collections.abc import Iterator
from math import expm1
from typing import Any

import pandas as pd

from chunkwise.errors import counted
from chunkwise.explainers.rows.block import PortfolioInfo
from chunkwise.explainers.rows.marks import two_figures
from chunkwise.explainers.rows.portfolio import Portfolio
from chunkwise.explainers.rows.tally import differences
from chunkwise.notes import code_of
from chunkwise.options import for_reader
from chunkwise.text.printable import one_line
from chunkwise.views.blocks import (
    Bar,
    Bars,
    Block,
    Box,
    Cell,
    Message,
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
    strong,
)
from chunkwise.views.numbers import NumberFormat, decimals_for, percent
from chunkwise.views.portfolio_wording import (
    DECISIONS,
    LIMITS,
    group_records,
    headline,
    method,
    plain_quantity,
    quantity,
    rule_of,
)
from chunkwise.views.reports.portfolio_rows import left_out, listing
from chunkwise.views.titles import data_name, model_name
from chunkwise.views.wording import LOG_ODDS, on_unnamed

_GROUPS_SHOWN, _GROUPS_BY_SEGMENT = 12, 8
_PROBLEMS_SHOWN = 5


def report(portfolio: Portfolio, view: View) -> Report:
    data = data_name(portfolio.origin.file, portfolio.summary.rows, "row")
    model = model_name(portfolio.info.model)
    heading: Words = ["Reasons for ", strong(name(data)), " from ", name(model)]
    return Report(f"Reasons for {data} from {model}", heading, list(_blocks(portfolio, view)))


def summary(portfolio: Portfolio) -> dict[str, Any]:
    """Return the counts, the importance and the reasons' rates, for JSON."""
    info, counts = portfolio.info, portfolio.summary
    found: dict[str, Any] = {
        "rows": counts.rows,
        "explained": counts.explained,
        "failed": counts.failed,
    }
    if counts.decisions or (info.rule and not counts.explained):
        found |= {word.lower(): counts.decisions[word] for word in DECISIONS}
    return found | {
        "label": info.label,
        "scale": info.scale,
        "exact": info.is_exact,
        "importance": list(importance_records(portfolio)),
        "rates": list(rate_records(portfolio)),
        "made_with": portfolio.made_with(),
        "notes": list(map(for_reader, portfolio.notes)),
    }


def importance_records(portfolio: Portfolio) -> Iterator[dict[str, Any]]:
    """Yield each group's importance over all rows, and then in each segment."""
    yield from _records("(all)", portfolio.importance())
    if (by_segment := portfolio.importance_by_segment()) is not None:
        for segment, own in by_segment.groupby(level=0, sort=False):
            yield from _records(segment, own.droplevel(0))


def rate_records(portfolio: Portfolio) -> Iterator[dict[str, Any]]:
    """Yield how often each group is a reason over all rows, and then in each segment."""
    for segment, tally in [("(all)", portfolio.tally), *portfolio.tallies.items()]:
        if segment is not None:
            yield from _records(segment, tally.rates(list(portfolio.info.groups)))


def difference_records(portfolio: Portfolio) -> Iterator[dict[str, Any]]:
    """Yield each segment's gap from the other rows, and each group's part in it."""
    if len(portfolio.tallies) > 1:
        table = differences(portfolio.tallies, list(portfolio.info.groups))
        for segment, own in table.groupby(level=0, sort=False):
            yield from _records(segment, own.droplevel(0))


def _records(segment: object, table: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for group, *figures in table.itertuples():
        known = (None if pd.isna(figure) else figure for figure in figures)
        yield {"segment": segment, "group": group, **dict(zip(table, known, strict=True))}


def _blocks(portfolio: Portfolio, view: View) -> Iterator[Block]:
    info, totals, importance = portfolio.info, portfolio.summary, portfolio.importance()
    number = NumberFormat(decimals_for(importance["importance"].max(), digits=3, least=1))
    has_list, has_declines = view.is_page and not view.in_notebook, totals.decisions["Declined"] > 0
    yield Box(list(_findings(portfolio, importance)))
    if not has_list:
        yield from _problems(portfolio)
    notes = [note for note in portfolio.notes if code_of(note) != "protected"]  # which leads
    yield Notes([*(left_out(portfolio) if has_list else []), *notes, *on_unnamed([info.label])])
    if totals.explained:
        yield _rates(portfolio) if has_declines else _importance(info, importance, number)
        yield from _segments(portfolio, number)
    if has_list:
        yield listing(portfolio, number)

    def figures() -> Iterator[Block]:
        yield Paragraph(sentences(method(info), LOG_ODDS if info.scale == "log-odds" else None))
        if has_declines:
            yield _importance(info, importance, number)
        if totals.explained:
            yield from _importance_by_segment(portfolio, list(importance.index), number)
        yield from _record(portfolio)

    if view.is_page:
        yield Paragraph(LIMITS, "method")
    yield details(view, figures(), "Importance, method and record")


def _findings(portfolio: Portfolio, importance: pd.DataFrame) -> Iterator[Block]:
    info, totals = portfolio.info, portfolio.summary
    for column in totals.protected:
        yield from _on_protected(portfolio, column)
    yield Paragraph(headline(portfolio), "answer")
    if totals.decisions["Declined"]:
        first = portfolio.tally.rates(list(info.groups))["first"]
        if share := first.max():
            named = [_named(info, group) for group in first.index[first == share][:3]]
            yield Paragraph(
                [
                    "The commonest main reason for a decline is ",
                    [[", tied with " if at else "", each] for at, each in enumerate(named)],
                    f": {percent(share)} of declines.",
                ]
            )
    elif totals.explained and importance["importance"].iloc[0] > 0:
        lead = f"What moves the {plain_quantity(info.label)} most is "
        yield Paragraph([lead, _named(info, importance.index[0]), "."])
    if rule := rule_of(info):
        yield Paragraph(rule, "aside")


def _on_protected(portfolio: Portfolio, column: str) -> Iterator[Block]:
    """Say how many rows a protected column counts against, and how much."""
    info, totals, effect = portfolio.info, portfolio.summary, portfolio.summary.protected[column]
    rows = f"{effect.rows:,} of {counted(totals.explained, 'row')}"
    declined = f", {effect.declined:,} of them declined" if effect.rows and totals.decisions else ""
    verb = "counts against" if info.rule else f"raises the {plain_quantity(info.label)} in"
    yield Paragraph(["The protected column ", name(column), f" {verb} {rows}{declined}."], "answer")
    if not effect.rows:
        return
    way, label = "raises" if info.sign > 0 else "lowers", f"“{one_line(info.label)}”"
    sizes, what, unit = [effect.mean, effect.largest], plain_quantity(info.label), ""
    if info.scale == "log-odds":
        sizes = [100 * abs(expm1(info.sign * it)) for it in sizes]
        what, unit = f"odds of {label}", "%"
    elif info.scale == "probability":
        sizes, what, unit = [100 * it for it in sizes], f"probability of {label}", " points"
    usual, most = (two_figures(size) + unit for size in sizes)
    yield Paragraph(f"In those it typically {way} the {what} by {usual}, and at most by {most}.")


def _named(info: PortfolioInfo, group: str) -> Words:
    worded: Words = [" (", name(info.wording[group]), ")"] if group in info.wording else ""
    return [strong(name(group)), worded]


def _problems(portfolio: Portfolio) -> Iterator[Block]:
    problems = portfolio.first_problems(_PROBLEMS_SHOWN)
    for row in problems:
        where = f" on {portfolio.origin.unit} {row.number:,}. "
        yield Paragraph(["Failed: ", name(row.id, 40), where, Message(row.problem or "")])
    if more := portfolio.summary.failed - len(problems):
        yield Paragraph(f"The results say why {more:,} more failed.")


def _rates(portfolio: Portfolio) -> Section:
    info, tally, bars = portfolio.info, portfolio.tally, []
    rates = tally.rates(list(info.groups)).sort_values("first", ascending=False, kind="stable")
    for it in rates.itertuples():
        bar = Bar(name(it.Index), it.first, percent(it.first), direction="neutral")
        bar.remark = f"a reason in {percent(it.rate)}"
        bar.detail = name(info.wording[it.Index]) if it.Index in info.wording else ""
        bars.append(bar)
    caption = (
        f"How often each group is the main reason, among the {counted(tally.counted, 'decline')}. "
        "The small figure is how often it is among the reasons given "
        f"(up to {portfolio.origin.top})."
    )
    chart = Bars(bars, ["Main reason", "", "Group"], _GROUPS_SHOWN)
    return Section("Why rows are declined", [chart], caption)


def _segments(portfolio: Portfolio, number: NumberFormat) -> Iterator[Block]:
    """Say how each segment's mean score differs from the other rows', and through which group."""
    if len(tallies := portfolio.tallies) < 2:
        return
    info, signed, rows = portfolio.info, NumberFormat(number.decimals, signed=True), []
    gaps, declines = differences(tallies, list(info.groups)), bool(portfolio.summary.decisions)
    for segment, tally in tallies.items():
        whole, largest = gaps.loc[segment].head(2).itertuples()
        cells = [Cell(f"{tally.count:,}")]
        cells += [Cell(percent(tally.counted / tally.count))] if declines else []
        if pd.isna(whole.low):  # one row
            cells += [Cell(signed(whole.difference)), Cell("–")]
        else:
            part = f"{signed(largest.difference)} ({signed.interval(largest.low, largest.high)})"
            cells.append(Cell(signed(whole.difference), signed.interval(whole.low, whole.high)))
            cells.append(
                Cell(one_line(largest.Index), part, wraps=True) if largest.clear else Cell("none")
            )
        rows.append(Row(one_line(str(segment)), cells))
    headings = [
        "",
        "rows",
        *(["declined"] if declines else []),
        "gap in score",
        "largest clear part",
    ]
    caption = (
        f"The gap is a segment's average {plain_quantity(info.label)} less that of all other rows, "
        f"in {quantity(info.label, info.scale)}, with its 95% interval. It shows how the model "
        "scores these rows, and is no verdict on fairness."
    )
    yield Section(["By ", name(str(portfolio.origin.by))], [Table(headings, rows)], caption)


def _importance(info: PortfolioInfo, importance: pd.DataFrame, number: NumberFormat) -> Section:
    bars = []
    for group, size, low, high, _, rows in importance.fillna(0).itertuples():
        bar = Bar(name(group), size, number(size), direction="neutral")
        if group in info.wording:
            bar.detail = name(info.wording[group])
        if rows > 1:
            bar.interval, bar.remark = (low, high), number.interval(low, high)
        bars.append(bar)
    caption = (
        f"How far each group moves the {plain_quantity(info.label)}, up or down, on average over "
        "the rows. The thin line is the 95% interval for rows like these."
    )
    chart = Bars(bars, ["Average size", "95% interval", "Group"], _GROUPS_SHOWN)
    return Section("Importance", [chart], caption)


def _importance_by_segment(
    portfolio: Portfolio, groups: list[str], number: NumberFormat
) -> Iterator[Block]:
    if (by_segment := portfolio.importance_by_segment()) is None:
        return
    shown, rows = groups[:_GROUPS_BY_SEGMENT], []
    for segment, table in by_segment.groupby(level=0, sort=False):
        cells = [Cell(f"{table['rows'].iloc[0]:,}")]
        for it in table.droplevel(0).loc[shown].itertuples():
            interval = number.interval(it.low, it.high) if it.rows > 1 else ""
            cells.append(Cell(number(it.importance), interval))
        rows.append(Row(one_line(str(segment)), cells))
    cut = f"The {len(shown)} most important groups; an export as xlsx has them all."
    title: Words = ["Importance by ", name(str(portfolio.origin.by))]
    yield Section(title, [Table(["", "rows", *shown], rows)], cut if shown != groups else "")


def _record(portfolio: Portfolio) -> Iterator[Block]:
    yield record_of(portfolio.made_with())
    rows = []
    for it in group_records(portfolio.info):
        said = one_line(": ".join(filter(None, [it.code, it.wording])))
        rows.append(Row(one_line(it.group), [Cell(one_line(it.columns), said)]))
        for key, stated in (("when", it.when), ("vary", it.vary)):
            if stated:
                rows.append(Row(key, [Cell(one_line(stated), wraps=True)], "minor"))
    yield Section("The groups", [Table([], rows, text_columns=2)])


def record_of(made_with: dict[str, str]) -> Section:
    rows = [Row(topic, [Cell(one_line(text))]) for topic, text in made_with.items()]
    return Section("What it was made with", [Table([], rows, text_columns=2)])
