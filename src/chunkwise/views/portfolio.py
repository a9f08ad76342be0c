"""A file's reasons as one offline page.

The page holds each listed row's numbers, and draws a waterfall when its row is opened. That keeps
twenty thousand rows to a few megabytes, and out of the DOM.
"""

import json
from collections.abc import Iterator
from typing import IO, Any

from markupsafe import Markup

from chunkwise.explainers.rows.block import About
from chunkwise.explainers.rows.decisions import written
from chunkwise.files.rows import as_text
from chunkwise.runs.reasons.run import Line, ReasonsRun
from chunkwise.text.printable import one_line
from chunkwise.version import __version__
from chunkwise.views.reasons import decimals_for, method, quantity, rule_in_words
from chunkwise.views.tables import Cell, Grid
from chunkwise.views.templating import Axis, script_named, templates
from chunkwise.views.wording import percent

MOST_LISTED = 20_000
_MOST_CELLS = 600_000  # of the listed rows
_LONGEST_CELL = 300
_GROUPS_BY_SEGMENT = 8


def write_report(run: ReasonsRun, to: IO[bytes]) -> list[str]:
    """Return notes on what the page leaves out, which it says too."""
    about, tally = run.about, run.tally
    room = min(MOST_LISTED, max(_MOST_CELLS // len(run.columns), 1))
    # If not all fit, the rows that someone must answer for come before the approved ones.
    approved = max(room - (tally.rows - tally.decisions["Approved"]), 0)
    notes = []
    if tally.rows > room:
        which = "in the file's order"
        which += ", taking declined and failed ones before approved ones" * bool(tally.decisions)
        notes.append(
            f"The page lists {room:,} of the {tally.rows:,} rows, {which}. Counts and importance "
            "cover them all, --out has every row, and --id gives any row a page of its own."
        )
    decimals = decimals_for(run.importance["importance"].max())
    places = {name: at for at, name in enumerate(run.columns)}
    shared = {
        "groups": [
            [one_line(name), [[one_line(column), places[column]] for column in columns]]
            for name, columns in about.groups.items()
        ],
        "decimals": decimals,
    }
    script, script_hash = script_named("portfolio.js")
    page = templates().get_template("portfolio.html").generate(
        run=run,
        rule=rule_in_words(about),
        method=method(about),
        quantity=quantity(about),
        notes=[*notes, *run.notes],
        importance=list(run.importance.fillna(0).itertuples()),
        axis=Axis([0.0, *run.importance[["importance", "high"]].fillna(0).max(axis=1)]),
        number=lambda value: f"{value:,.{decimals}f}",
        by_segment=_by_segment(run, decimals),
        shared=_embedded(shared),
        rows=_listed(run, room, approved),
        script=script,
        script_hash=script_hash,
        version=__version__,
    )  # fmt: skip
    to.writelines(part.encode() for part in page)
    return notes


def _by_segment(run: ReasonsRun, decimals: int) -> Grid | None:
    if run.by_segment is None:
        return None
    groups, rows = list(run.importance.index[:_GROUPS_BY_SEGMENT]), []
    for segment, table in run.by_segment.groupby(level=0):
        cells = [Cell(f"{table['rows'].iloc[0]:,}")]
        for it in table.droplevel(0).loc[groups].itertuples():
            value, low, high = (
                f"{each:,.{decimals}f}" for each in (it.importance, it.low, it.high)
            )
            cells.append(Cell(value, f"{low} to {high}" if it.rows > 1 else ""))
        rows.append((str(segment), cells))
    cut = f"The {len(groups)} most important groups; a workbook from --out has them all."
    caption = cut if len(groups) < len(run.importance) else ""
    return Grid(f"Importance by {one_line(str(run.file.by))}", caption, ["", "rows", *groups], rows)


def _listed(run: ReasonsRun, room: int, approved: int) -> Iterator[Markup]:
    for line in run.lines():
        if line.decision == "Approved" and (approved := approved - 1) < 0:
            continue
        yield _embedded(_entry(line, run.about))
        if not (room := room - 1):
            return


def _entry(line: Line, about: About) -> dict[str, Any]:
    entry: dict[str, Any] = {"id": one_line(line.id)}
    if line.segment is not None:
        entry["segment"] = one_line(line.segment)
    if line.problem or line.score is None:
        return entry | {"state": "Failed", "note": one_line(line.problem or "")}
    level, rule = line.score if line.probability is None else line.probability, about.rule
    if rule and line.decision:
        entry |= {"state": line.decision, "verdict": rule.words(level, line.decision == "Declined")}
        entry["level"] = written(level, rule.cutoff, rule.is_probability)
    else:
        is_score = line.probability is None
        entry["level"] = written(level, None, False) if is_score else percent(level)
        entry["state"] = "Score" if about.label == "score" else one_line(line.predicted or "")
        if about.label not in ("score", line.predicted):
            entry["level"] += f" for {one_line(about.label)}"
    reasons = [
        [one_line(it.wording or it.group), _rounded(it.value), it.uncertain]
        + ([] if it.column is None else [one_line(it.column), one_line(it.cell or "")])
        for it in line.reasons
    ]
    return entry | {
        "rank": _rounded(about.sign * line.score),
        "ends": [_rounded(line.base or 0), _rounded(line.score)],
        "values": list(map(_rounded, line.values)),
        **({"stderr": list(map(_rounded, line.stderr))} if any(line.stderr) else {}),
        "reasons": reasons,
        "cells": [one_line(as_text(it), _LONGEST_CELL) if it == it else "" for it in line.cells],
        **({"note": one_line(line.notes)} if line.notes else {}),
    }


def _rounded(value: float) -> float:
    return float(f"{value:.8g}")


def _embedded(value: object) -> Markup:
    """With no < in it, JSON can neither end its script element nor open a comment."""
    return Markup(json.dumps(value, separators=(",", ":")).replace("<", "\\u003c"))
