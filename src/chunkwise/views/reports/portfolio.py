"""The report on a portfolio: a summary in the terminal, and a page that also lists the rows.

The page holds each listed row's numbers, and fills them into a waterfall when its row is opened.
That keeps twenty thousand rows to a few megabytes, and out of the DOM.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import pandas as pd

from chunkwise.errors import counted
from chunkwise.explainers.rows.block import PortfolioInfo
from chunkwise.explainers.rows.decisions import written, written_cutoff
from chunkwise.explainers.rows.portfolio import Portfolio, RowRecord
from chunkwise.explanation.parts import Reason
from chunkwise.files.rows import as_text
from chunkwise.notes import Note
from chunkwise.options import for_reader
from chunkwise.text.printable import one_line
from chunkwise.version import __version__
from chunkwise.views.blocks import (
    Bar,
    Bars,
    Block,
    Cell,
    Figures,
    Filter,
    Listing,
    Message,
    Notes,
    Numbered,
    Paragraph,
    Report,
    Row,
    Section,
    Table,
    View,
    Waterfall,
    Words,
    name,
    sentences,
    strong,
)
from chunkwise.views.html import packed
from chunkwise.views.numbers import NumberFormat, decimals_for, percent
from chunkwise.views.wording import LOG_ODDS

MOST_LISTED = 20_000
_MOST_CELLS = 600_000  # of the listed rows
_LONGEST_CELL = 300
_GROUPS_SHOWN, _GROUPS_BY_SEGMENT = 12, 8
_PROBLEMS_SHOWN = 5
_DECISIONS = ("Declined", "Approved")
# The names of groups and columns come up in every row.
_name_in_one_line = lru_cache(maxsize=1024)(one_line)


def report(portfolio: Portfolio, view: View) -> Report:
    importance = portfolio.importance()
    number = NumberFormat(decimals_for(importance["importance"].max(), digits=3, least=1))
    blocks = (_page if view.is_page else _in_terminal)(portfolio, importance, number)
    source = portfolio.origin.name
    heading: Words = ["Reasons for ", strong(name(source))]
    return Report(f"Reasons for {one_line(source)}", heading, list(blocks))


def summary(portfolio: Portfolio) -> dict[str, Any]:
    """Return the counts and the importance, for JSON."""
    info, counts = portfolio.info, portfolio.summary
    found: dict[str, Any] = {
        "rows": counts.rows,
        "explained": counts.explained,
        "failed": counts.failed,
    }
    if counts.decisions or (info.rule and not counts.explained):
        found |= {word.lower(): counts.decisions[word] for word in _DECISIONS}
    return found | {
        "label": info.label,
        "scale": info.scale,
        "exact": info.is_exact,
        "importance": list(importance_records(portfolio)),
        "notes": list(map(for_reader, portfolio.notes)),
    }


def importance_records(portfolio: Portfolio) -> Iterator[dict[str, Any]]:
    """Yield each group's importance over all rows, and then in each segment."""
    tables = [("(all)", portfolio.importance())]
    if (by_segment := portfolio.importance_by_segment()) is not None:
        tables += [(segment, own.droplevel(0)) for segment, own in by_segment.groupby(level=0)]
    for segment, table in tables:
        for group, *figures in table.itertuples():
            known = (None if pd.isna(figure) else figure for figure in figures)
            yield {"segment": segment, "group": group, **dict(zip(table, known, strict=True))}


def headline(portfolio: Portfolio) -> str:
    totals = portfolio.summary
    counts = {"explained": totals.explained}
    if totals.decisions:
        counts = {word.lower(): totals.decisions[word] for word in _DECISIONS}
    counts["failed"] = totals.failed
    told = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
    return sentences(f"{counted(totals.rows, 'row')}: {told}.", _rule(portfolio.info))


def method(info: PortfolioInfo) -> str:
    how = "Exact Shapley values" if info.is_exact else "Estimated Shapley values"
    route = ", in closed form" if info.is_closed else ""
    if info.is_by_terms:
        route = ", worked out from the model's trees or terms"
    return (
        f"{how} of {_quantity(info)}, against {counted(info.background, 'background row')}{route}. "
        f"A row's reasons are the groups that {'raise' if info.sign > 0 else 'lower'} it most."
    )


def left_out(portfolio: Portfolio) -> list[str]:
    """Return a note on the rows that the page does not list, if there are any."""
    totals, room = portfolio.summary, _room(portfolio)
    if totals.rows <= room:
        return []
    order = ", taking declined and failed ones before approved ones" if totals.decisions else ""
    note = (
        f"The page lists {room:,} of the {totals.rows:,} rows, in the order given{order}. Counts "
        "and importance cover them all. An export as xlsx, csv or parquet has every row, and any "
        "row can be explained on a page of its own."
    )
    return [Note("list-shortened", note)]


def _rule(info: PortfolioInfo) -> str | None:
    if (rule := info.rule) is None or rule.cutoff is None:
        return None
    cutoff = written_cutoff(rule.cutoff, rule.is_probability)
    level = f"probability of “{one_line(rule.label)}”" if rule.is_probability else "score"
    side = f"{cutoff} or more" if rule.sign > 0 else f"under {cutoff}"
    return f"A row is declined if its {level} is {side}."


def _quantity(info: PortfolioInfo) -> str:
    is_the_score = info.scale == "score" and info.label == "score"
    return "the score" if is_the_score else f"the {info.scale} of “{one_line(info.label)}”"


def _in_terminal(
    portfolio: Portfolio, importance: pd.DataFrame, number: NumberFormat
) -> Iterator[Block]:
    yield from (Paragraph(headline(portfolio)), Paragraph(method(portfolio.info)))
    if portfolio.summary.explained:
        yield _importance(portfolio.info, importance, number)
    problems = portfolio.first_problems(_PROBLEMS_SHOWN)
    for row in problems:
        where = f" on {portfolio.origin.unit} {row.number:,}. "
        yield Paragraph(["Failed: ", name(row.id, 40), where, Message(row.problem or "")])
    if more := portfolio.summary.failed - len(problems):
        yield Paragraph(f"The results say why {more:,} more failed.")
    yield Notes(portfolio.notes)


def _page(portfolio: Portfolio, importance: pd.DataFrame, number: NumberFormat) -> Iterator[Block]:
    info, totals = portfolio.info, portfolio.summary
    tiles = [("Explained", totals.explained, f"of {totals.rows:,} rows")]
    for word in _DECISIONS if totals.decisions else ():
        count = totals.decisions[word]
        tiles.append((word, count, percent(count / totals.explained)))
    if totals.failed:
        tiles.append(("Failed", totals.failed, "each says why"))
    yield Figures([(title, f"{count:,}", remark) for title, count, remark in tiles])
    yield Paragraph(sentences(_rule(info), method(info)))
    yield Notes([*left_out(portfolio), *portfolio.notes])
    if totals.explained:
        yield _importance(info, importance, number)
        yield from _by_segment(portfolio, list(importance.index), number)
    yield _listing(portfolio, number)
    limits = sentences(
        LOG_ODDS if info.scale == "log-odds" else None,
        "Reasons say what the model responds to, not whether it is right, nor whether they meet a "
        "legal duty.",
    )
    made = f". Made with chunkwise {__version__}."
    yield Paragraph([limits, " Model: ", name(info.model), made], "method")


def _importance(info: PortfolioInfo, importance: pd.DataFrame, number: NumberFormat) -> Section:
    bars = []
    for group, size, low, high, _, rows in importance.fillna(0).itertuples():
        bar = Bar(name(group), size, number(size), direction="for")
        if group in info.wording:
            bar.detail = name(info.wording[group])
        if rows > 1:
            bar.interval, bar.remark = (low, high), number.interval(low, high)
        bars.append(bar)
    caption = (
        f"How far each group moves {_quantity(info)}, up or down, on average over the rows. The "
        "thin line is the 95% interval for rows like these."
    )
    chart = Bars(bars, ["Mean |value|", "95% interval", "Group"], _GROUPS_SHOWN)
    return Section("Importance", [chart], caption)


def _by_segment(portfolio: Portfolio, groups: list[str], number: NumberFormat) -> Iterator[Block]:
    if (by_segment := portfolio.importance_by_segment()) is None:
        return
    shown, rows = groups[:_GROUPS_BY_SEGMENT], []
    for segment, table in by_segment.groupby(level=0):
        cells = [Cell(f"{table['rows'].iloc[0]:,}")]
        for it in table.droplevel(0).loc[shown].itertuples():
            interval = number.interval(it.low, it.high) if it.rows > 1 else ""
            cells.append(Cell(number(it.importance), interval))
        rows.append(Row(one_line(str(segment)), cells))
    cut = f"The {len(shown)} most important groups; an export as xlsx has them all."
    title: Words = ["Importance by ", name(str(portfolio.origin.by))]
    yield Section(title, [Table(["", "rows", *shown], rows)], cut if shown != groups else "")


def _listing(portfolio: Portfolio, number: NumberFormat) -> Listing:
    info, seen = portfolio.info, set[str]()

    def entries() -> Iterator[dict[str, Any]]:
        for row in _listed(portfolio):
            entry = _entry(row, info)
            seen.update(entry["labels"])
            yield entry

    rows = packed(entries(), level=1)  # digits gain little from a slower compression
    states = {state: state for state in sorted(seen)}
    orders = {"": "as given", "rank": "most adverse first" if info.rule else "highest first"}
    filters = [
        Filter("state", "show", "Show", "labels", {"": "all"} | states),
        Filter("order", "order", "Order", "rank", orders),
    ]
    places = {column: at for at, column in enumerate(portfolio.origin.columns)}
    groups = [
        [one_line(group), [[one_line(column), places[column]] for column in columns]]
        for group, columns in info.groups.items()
    ]
    hint = "an id, a segment or a reason" if portfolio.origin.by else "an id or a reason"
    shared = {"groups": groups, "decimals": number.decimals}
    return Listing("rows", hint, filters, rows, specimen=_specimen(info), shared=shared)


def _specimen(info: PortfolioInfo) -> list[Block]:
    """Return an opened row with one reason and one step, for the script to copy and fill."""
    quantity, blank = _quantity(info), name("")
    lead = "counts most against this row" if info.rule else f"raises {quantity} most"
    caption = sentences(
        f"Each bar starts where the one above ends. To the right raises {quantity}, to the left "
        "lowers it.",
        None if info.is_exact else "The thin line is the 95% interval.",
    )
    waterfall = Waterfall(
        Bar(strong("Baseline"), 0, "0", detail="the background's average"),
        [Bar(blank, 1, "1", "0 to 2", (0, 2), detail=blank)],
        Bar(strong("Score"), 1, "1", detail="this row"),
    )
    reasons: list[Block] = [Paragraph(f"What {lead}:", "aside"), Numbered([[strong(blank), blank]])]
    return [Section("Verdict", [Notes([""]), *reasons, Paragraph(caption, "aside"), waterfall])]


def _room(portfolio: Portfolio) -> int:
    return min(MOST_LISTED, max(_MOST_CELLS // len(portfolio.origin.columns), 1))


def _listed(portfolio: Portfolio) -> Iterator[RowRecord]:
    """Yield as many rows as fit. Those that someone must answer for come before approved ones."""
    totals, room = portfolio.summary, _room(portfolio)
    room_for_approved = room - (totals.rows - totals.decisions["Approved"])
    for row in portfolio.records():
        if row.decision == "Approved":
            room_for_approved -= 1
            if room_for_approved < 0:
                continue
        yield row
        room -= 1
        if not room:
            return


def _entry(row: RowRecord, info: PortfolioInfo) -> dict[str, Any]:
    """Return a row in the form that templates/list.js reads."""
    entry: dict[str, Any] = {"id": one_line(row.id)}
    if row.segment is not None:
        entry["segment"] = one_line(row.segment)
    if row.problem or row.score is None:
        problem = one_line(for_reader(row.problem or ""))
        return entry | {"labels": ["Failed"], "quote": problem, "text": problem}
    level = row.score if row.probability is None else row.probability
    if (rule := info.rule) and row.decision:
        state, sure = row.decision, written(level, rule.cutoff, rule.is_probability)
        verdict = rule.words(level, state == "Declined")
    else:
        state = "Score" if info.label == "score" else one_line(row.predicted or "")
        sure = written(level, None, False) if row.probability is None else percent(level)
        if info.label not in ("score", row.predicted):
            sure += f" for {one_line(info.label)}"
        verdict = f"{state}: {sure}"
    reasons = list(map(_reason, row.reasons))
    if any(row.stderr):
        entry["stderr"] = list(map(_rounded, row.stderr))
    if row.notes:
        entry["note"] = one_line(for_reader(row.notes))
    return entry | {
        "labels": [state],
        "sure": sure,
        "verdict": verdict,
        "quote": "; ".join(reason[0] for reason in reasons) or "No reason",
        "reasons": reasons,
        "rank": _rounded(info.sign * row.score),
        "ends": [_rounded(row.base or 0), _rounded(row.score)],
        "values": list(map(_rounded, row.values)),
        "cells": list(map(_cell, row.cells)),
    }


def _cell(cell: object) -> str:
    if isinstance(cell, str) and cell.isprintable() and len(cell) <= _LONGEST_CELL:
        return cell  # as most are, and there may be half a million
    return "" if pd.isna(cell) is True else one_line(as_text(cell), _LONGEST_CELL)


def _reason(reason: Reason) -> list[Any]:
    """Return a reason's name, its value and, if it has one, its main column with the cell."""
    title = _name_in_one_line(reason.wording or reason.group)
    found = [f"{title} (uncertain)" if reason.uncertain else title, _rounded(reason.value)]
    if reason.column is None:
        return found
    column, cell = _name_in_one_line(reason.column), one_line(reason.cell or "")
    return [*found, cell if column == title else f"{column} = {cell}"]


def _rounded(value: float) -> float:
    return float(f"{value:.8g}")
