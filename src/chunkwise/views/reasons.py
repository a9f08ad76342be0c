"""A file's reasons as a table with a line for each row, and as a summary in the terminal."""

from collections.abc import Iterator
from typing import IO, Any

import pandas as pd

from chunkwise.errors import counted
from chunkwise.explainers.rows.block import About
from chunkwise.explainers.rows.decisions import against
from chunkwise.files.sheets import Sheet, write_sheets
from chunkwise.metrics.intervals import Interval
from chunkwise.runs.reasons.run import Line, ReasonsRun
from chunkwise.text.printable import one_line
from chunkwise.text.spans import encodable
from chunkwise.version import __version__
from chunkwise.views import tables

_GROUPS_SHOWN = 12
_OF_IMPORTANCE = {"group": str, **dict.fromkeys(("importance", "low", "high", "mean"), float)}


def write_table(run: ReasonsRun, to: IO[bytes], format: str) -> list[str]:
    """A workbook also has the importance and how it was all made. Return notes on anything cut."""
    layout = _Layout(run)
    lines = Sheet("Reasons", layout.columns, map(layout.cells, run.lines()), layout.widths())
    columns = {"segment": str, **_OF_IMPORTANCE, "rows": int}
    importance = Sheet("Importance", columns, _importance_rows(run), {"segment": 20, "group": 24})
    made = [("Rows", headline(run)), ("Values", method(run.about)), ("Model", run.about.model)]
    made += [("Made with", f"chunkwise {__version__}"), *(("Note", note) for note in run.notes)]
    made = [(topic, encodable(text)) for topic, text in made]
    about = Sheet("About", {"topic": str, "text": str}, made, {"topic": 12, "text": 160})
    return write_sheets([lines, importance, about], to, format)


def headline(run: ReasonsRun) -> str:
    tally = run.tally
    counts = {word.lower(): tally.decisions[word] for word in ("Declined", "Approved")}
    counts = (counts if tally.decisions else {"explained": run.explained}) | {
        "failed": tally.failed
    }
    told = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
    return f"{counted(tally.rows, 'row')}: {told}. {rule_in_words(run.about)}".strip()


def summary(run: ReasonsRun) -> dict[str, Any]:
    about, decisions = run.about, run.tally.decisions
    names = ["segment", *_OF_IMPORTANCE, "rows"]
    return {
        **{"rows": run.tally.rows, "explained": run.explained, "failed": run.tally.failed},
        **{word.lower(): decisions[word] for word in ("Declined", "Approved") if decisions},
        **{"label": about.label, "scale": about.scale, "exact": about.is_exact},
        "importance": [dict(zip(names, row, strict=True)) for row in _importance_rows(run)],
        "notes": run.notes,
    }


def rule_in_words(about: About) -> str:
    if (rule := about.rule) is None or rule.cutoff is None:
        return ""
    mark = against(rule.cutoff, rule.cutoff, rule.is_probability).rpartition(" ")[2]
    level = f"probability of “{one_line(rule.label)}”" if rule.is_probability else "score"
    side = f"{mark} or more" if rule.sign > 0 else f"under {mark}"
    return f"A row is declined if its {level} is {side}."


def quantity(about: About) -> str:
    is_the_score = about.scale == "score" and about.label == "score"
    return "the score" if is_the_score else f"the {about.scale} of “{one_line(about.label)}”"


def method(about: About) -> str:
    how = "Exact Shapley values" if about.is_exact else "Estimated Shapley values"
    return (
        f"{how} of {quantity(about)}, against {counted(about.background, 'background row')}"
        f"{', in closed form' * about.is_closed}. A row's reasons are the groups that "
        f"{'raise' if about.sign > 0 else 'lower'} it most."
    )


def decimals_for(largest: float) -> int:
    return next((places for places in range(1, 6) if largest >= 10 ** (2 - places)), 6)


def show(run: ReasonsRun) -> None:
    console, table = tables.console(), run.importance
    print(headline(run), method(run.about), sep="\n")
    if run.explained:
        form, rows = f",.{decimals_for(table['importance'].max())}f", []
        for name, (value, low, high, _, count) in table.head(_GROUPS_SHOWN).iterrows():
            cell = tables.cell_of(Interval(value, low if count > 1 else None, high, count), form)
            rows.append((name, [tables.Cell(cell.text), tables.Cell(cell.aside)]))
        more = f" (the first {len(rows)} of {len(table):,})" * (len(rows) < len(table))
        headings = ["group", "mean |value|", "95% interval"]
        tables.draw(tables.Grid(f"Importance{more}", "", headings, rows), console)
        console.print()
    problems = run.first_problems()
    for line in problems:
        where = f"{one_line(line.id, 40)} on {run.file.unit} {line.number:,}"
        print(f"Failed: {where}. {one_line(line.problem or '')}")
    if more_failed := run.tally.failed - len(problems):
        print(f"The results say why {more_failed:,} more failed.")
    tables.print_notes(run.notes, console)


def _importance_rows(run: ReasonsRun) -> Iterator[list[Any]]:
    parts = [("(all)", run.importance)]
    if run.by_segment is not None:
        parts += [(name, own.droplevel(0)) for name, own in run.by_segment.groupby(level=0)]
    for segment, table in parts:
        for row in table.itertuples():
            yield [segment, *(None if pd.isna(cell) else cell for cell in row)]


class _Layout:
    """A column is there only if this run can fill it."""

    def __init__(self, run: ReasonsRun) -> None:
        self._about = about = run.about
        self._top = run.top if about.has_text else min(run.top, len(about.groups))
        self._has_errors = not about.is_exact
        self._facts: dict[str, type] = {
            **({"decision": str} if run.tally.decisions else {}),
            **({"predicted": str} if about.label != "score" else {}),
            **({"probability": float} if about.scale != "score" else {}),
        }
        self._of_reason: dict[str, type] = {
            **({"group": str} if about.wording else {}),
            "value": float,
            **({"uncertain": bool} if self._has_errors else {}),
            **({"column": str, "cell": str} if run.has_columns else {}),
        }
        columns = {"status": str, **self._facts}
        for rank in range(1, self._top + 1):
            columns[f"reason_{rank}"] = str
            columns |= {f"reason_{rank}_{name}": kind for name, kind in self._of_reason.items()}
        columns |= {"label": str, "scale": str, "base": float, "score": float}
        for kind in ("value", "stderr")[: 1 + self._has_errors]:
            columns |= {f"{kind}_{name}": float for name in about.groups}
        columns["notes"] = str
        self._has_segment = run.file.by not in (None, run.file.id_column)
        first: dict[str, type] = {}
        for name in [run.file.id_column or "row", *[str(run.file.by)] * self._has_segment]:
            first[f"{name} (given)" if name in columns or name in first else name] = str
        self.columns = first | columns

    def widths(self) -> dict[str, int]:
        longest = max(map(len, [*self._about.groups, *self._about.wording.values()]))
        widths = {name: max(len(name) + 2, 11) for name in self.columns} | {"notes": 80}
        return widths | {f"reason_{at + 1}": min(max(longest, 11), 50) for at in range(self._top)}

    def cells(self, line: Line) -> list[Any]:
        about, cells = self._about, list[Any]([line.id, *[line.segment] * self._has_segment])
        if line.problem:
            empty = [None] * (len(self.columns) - len(cells) - 2)
            return [*cells, "failed", *empty, encodable(line.problem)]
        cells += ["explained", *(getattr(line, name) for name in self._facts)]
        for reason in line.reasons:
            cells += [reason.wording or reason.group, *map(vars(reason).get, self._of_reason)]
        cells += [None] * (self._top - len(line.reasons)) * (1 + len(self._of_reason))
        cells += [about.label, about.scale, line.base, line.score, *line.values]
        cells += [*(line.stderr if self._has_errors else ()), line.notes]
        return [encodable(it) if isinstance(it, str) and not it.isascii() else it for it in cells]
