"""The list of rows in a portfolio's page.

The page holds each listed row's numbers, and templates/list_row.js fills them into a waterfall when
its row is opened. That keeps twenty thousand rows to a few megabytes, and out of the DOM.
"""

from collections.abc import Iterator
from functools import lru_cache
from math import log
from typing import Any

import pandas as pd

from chunkwise.explainers.rows.block import PortfolioInfo
from chunkwise.explainers.rows.decisions import Rule, against, written, written_cutoff
from chunkwise.explainers.rows.portfolio import Portfolio, RowRecord
from chunkwise.explanation.parts import Reason
from chunkwise.files.rows import as_text
from chunkwise.notes import Note
from chunkwise.options import for_reader
from chunkwise.text.printable import one_line
from chunkwise.views.blocks import (
    Bar,
    Block,
    Filter,
    Legend,
    Listing,
    Notes,
    Numbered,
    Paragraph,
    Section,
    Waterfall,
    name,
    sentences,
    strong,
)
from chunkwise.views.html import packed
from chunkwise.views.numbers import NumberFormat, percent
from chunkwise.views.palette import raising
from chunkwise.views.portfolio_wording import for_a_lender, plain_quantity, quantity

MOST_LISTED = 20_000
_MOST_CELLS = 600_000  # of the listed rows
_LONGEST_CELL = 300
_NO_REASON, _PROTECTED = "No reason", "protected column"
# The names of groups and columns come up in every row.
_name_in_one_line = lru_cache(maxsize=1024)(one_line)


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


def listing(portfolio: Portfolio, number: NumberFormat) -> Listing:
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
    if info.protected:
        marks = {"": "all rows", _PROTECTED: "where one counts against"}
        filters.insert(1, Filter("flag", "flag", "Protected columns", "flags", marks))
    places = {column: at for at, column in enumerate(portfolio.origin.columns)}
    groups = [
        [one_line(group), [[one_line(column), places[column]] for column in columns]]
        for group, columns in info.groups.items()
    ]
    hint = f"an id, {'a segment, ' if portfolio.origin.by else ''}a reason or a column"
    cutoff = _cutoff(info)
    shared = {"groups": groups, "decimals": number.decimals, "cutoff": cutoff}
    specimen = _specimen(info, cutoff, bool(portfolio.summary.decisions))
    return Listing("rows", hint, filters, rows, specimen=specimen, shared=shared)


def _cutoff(info: PortfolioInfo) -> float | None:
    """Return the cut-off on the values' scale. One label's logit has no place for a probability."""
    if info.rule is None or (cutoff := info.rule.cutoff) is None or info.scale == "logit":
        return None
    return log(cutoff / (1 - cutoff)) if info.scale == "log-odds" else cutoff


def _specimen(info: PortfolioInfo, cutoff: float | None, has_decisions: bool) -> list[Block]:
    """Return an opened row with one reason and one step, for the script to copy and fill."""
    score, blank, rule = plain_quantity(info.label), name(""), info.rule
    lead = "counts most against this row" if rule else f"raises the {score} most"
    none = "counts against this row" if rule else f"raises the {score}"
    line = None
    if rule and rule.cutoff is not None and cutoff is not None:
        line = (
            f"The dashed line is the cut-off of {written_cutoff(rule.cutoff, rule.is_probability)}."
        )
    caption = sentences(
        f"Each bar starts where the one above ends, and moves {quantity(info.label, info.scale)}.",
        line,
        None if info.is_exact else "The thin line is the 95% interval.",
    )
    waterfall = Waterfall(
        Bar(strong("Baseline"), 0, "0", detail="the background's average"),
        [Bar(blank, 1, "1", "0 to 2", (0, 2), detail=blank)],
        Bar(strong("Score"), 1, "1", "50%", detail="this row"),
        cutoff,
    )
    sides = for_a_lender(info.sign) if has_decisions else raising(score)
    enough = " by enough to be a reason" if info.min_value else ""
    blocks: list[Block] = [
        Notes([""]),
        Paragraph(f"What {lead}:", "aside"),
        Numbered([[strong(blank), blank]]),
        Paragraph(f"No group {none}{enough}, compared with the background."),
        Paragraph([strong("What would change it: "), blank]),
        Legend(sides),
        Paragraph(caption, "aside"),
        waterfall,
        Paragraph("The figures are rounded, so their last digits do not add up.", "aside"),
    ]
    return [Section("Verdict", blocks)]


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
    reasons = [_reason(reason) for reason in row.reasons]
    searched = [_searched(*both, info) for both in zip(reasons, row.reasons, strict=True)]
    quote = "; ".join(reason[0] for reason in reasons)
    if quote and state == "Approved":  # lest they be read as the reasons for approving it
        quote = f"Counts most against: {quote}"
    notes = [for_reader(row.notes)] if row.notes else []
    if row.protected:
        entry["flags"] = [_PROTECTED]
        notes.insert(0, f"Protected, and counting against this row: {row.protected}.")
    if notes:
        entry["note"] = one_line(" ".join(notes))
    if row.recourse and rule:
        entry["recourse"] = one_line(_recourse(row, rule))
    if any(row.stderr):
        entry["stderr"] = list(map(_rounded, row.stderr))
    if row.probability is not None and info.scale != "probability":
        entry["chance"] = percent(row.probability)
    return entry | {
        "labels": [state],
        "sure": sure,
        "verdict": verdict,
        "quote": quote or _NO_REASON,
        "text": "; ".join(
            filter(None, [*(searched or [_NO_REASON]), one_line(row.protected or "")])
        ),
        "reasons": reasons,
        "rank": _rounded(info.sign * row.score),
        "ends": [_rounded(row.base or 0), _rounded(row.score)],
        "values": list(map(_rounded, row.values)),
        "cells": list(map(_cell, row.cells)),
    }


def _recourse(row: RowRecord, rule: Rule) -> str:
    if row.recourse_level is None:
        return f"{row.recourse} within what may vary."
    level = against(row.recourse_level, rule.cutoff, rule.is_probability)
    smaller = None if row.recourse_certain else "A smaller change might do too."
    return sentences(f"{row.recourse}. It would then be approved, at {level}.", smaller)


def _cell(cell: object) -> str:
    if isinstance(cell, str) and cell.isprintable() and len(cell) <= _LONGEST_CELL:
        return cell  # as most are, and there may be half a million
    return "" if pd.isna(cell) is True else one_line(as_text(cell), _LONGEST_CELL)


def _reason(reason: Reason) -> list[Any]:
    """Return a reason's words, its value, what stands beside that, and its main column's cell.

    The group's name is always there, since that is what its bar is called.
    """
    title = _name_in_one_line(reason.wording or reason.group)
    tags = [reason.code, reason.wording and reason.group, reason.uncertain and "uncertain"]
    found = [title, _rounded(reason.value), [_name_in_one_line(tag) for tag in tags if tag]]
    if reason.column is None:
        return found
    column, cell = _name_in_one_line(reason.column), one_line(reason.cell or "")
    return [*found, cell if column == title else f"{column} = {cell}"]


def _searched(shown: list[Any], reason: Reason, info: PortfolioInfo) -> str:
    """Return the words that find a reason. One with no main column is found by any of its own."""
    title, _, tags, *cause = shown
    columns = cause or map(_name_in_one_line, info.groups[reason.group])
    return f"{title} ({', '.join([*tags, *columns])})"


def _rounded(value: float) -> float:
    return float(f"{value:.8g}")
