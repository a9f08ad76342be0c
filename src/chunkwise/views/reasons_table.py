"""A portfolio as a table with a line for each row: CSV, Parquet or a workbook."""

from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np

from chunkwise.explainers.rows.block import PortfolioInfo, with_none
from chunkwise.explainers.rows.checked import CheckedRow, checked_rows
from chunkwise.explainers.rows.decisions import against
from chunkwise.explainers.rows.portfolio import Portfolio
from chunkwise.explainers.rows.portfolio_source import Origin, PortfolioBlock
from chunkwise.explainers.rows.reason_lines import ReasonLines
from chunkwise.explainers.rows.warning_filters import warning_filters_kept
from chunkwise.files.sheets import ByColumn, Sheet, write_sheets
from chunkwise.notes import Note
from chunkwise.options import for_reader
from chunkwise.text.spans import encodable
from chunkwise.views.blocks import sentences
from chunkwise.views.portfolio_wording import (
    LIMITS,
    GroupRecord,
    group_records,
    headline,
    method,
    rule_of,
)
from chunkwise.views.reports.portfolio import difference_records, importance_records, rate_records

_OF_REASON = {"group": str, "value": float, "uncertain": bool, "column": str, "cell": str}
_OF_REASON |= {"code": str, "protected": bool}
_OF_ROW = {"protected": str, "protected_value": float, "trifles": int, "recourse": str}
_OF_ROW |= {"recourse_changes": str, "recourse_level": float, "recourse_certain": bool}
_OF_CHECKED = {"statement": str, "groups": str, "changed": bool, "level": float, "certain": bool}
_OF_GROUP = dict(zip(GroupRecord._fields, (24, 60, 10, 60, 80, 60), strict=True))  # their widths
MOST_CHECKED_ALONE = 500
_ON_CHECKED = (
    "A typical group takes the values of each background row in turn, and the scores are averaged. "
    "In closed form the average is exact, and the model confirms 8 of the mixed rows behind it; "
    "otherwise the model is asked about them all. It describes the model, and is not advice."
)
_NOT_CHECKED = Note(
    "no-statements",
    "The workbook has no checked statements, since they take calls of the model, which was not at "
    "hand or was capped by `max_calls=`.",
)


def write_table(portfolio: Portfolio, to: IO[bytes], format: str) -> list[str]:
    """Write the rows, and return notes on anything cut.

    A workbook also has sheets of checked statements, of figures, and of how it was all made.
    """
    layout = _Layout(portfolio.source.info, portfolio.origin)
    lines = ByColumn(map(layout.cells, portfolio.blocks()))
    # The later sheets are worked out only in their turn, from the same pass over the rows.
    checked, names = _Checked(portfolio), {"segment": 20, "group": 24}

    def figures(title: str, kinds: dict[str, type], records: Iterable[dict[str, Any]]) -> Sheet:
        kinds = {"segment": str, "group": str, **kinds, "rows": int}
        return Sheet(title, kinds, (_clean([each[it] for it in kinds]) for each in records), names)

    id_column, groups = next(iter(layout.columns)), group_records(portfolio.source.info)
    id_column += " (given)" if id_column in _OF_CHECKED else ""
    sheets = [
        Sheet("Reasons", layout.columns, lines, layout.widths()),
        Sheet("Checked", {id_column: str} | _OF_CHECKED, checked, {"statement": 110, "groups": 30}),
        figures("Rates", _floats("rate", "low", "high", "first"), rate_records(portfolio)),
        figures(
            "Importance",
            _floats("importance", "low", "high", "mean"),
            importance_records(portfolio),
        ),
        figures(
            "Segments",
            _floats("difference", "low", "high") | {"clear": bool},
            difference_records(portfolio),
        ),
        Sheet("Groups", dict.fromkeys(_OF_GROUP, str), map(_clean, groups), _OF_GROUP),
        Sheet(
            "About",
            {"topic": str, "text": str},
            _about(portfolio, checked),
            {"topic": 16, "text": 160},
        ),
    ]
    return [*write_sheets(sheets, to, format), *checked.notes]


def _floats(*names: str) -> dict[str, type]:
    return dict.fromkeys(names, float)


def _clean(cells: Iterable[Any]) -> list[Any]:
    return [encodable(cell) if isinstance(cell, str) else cell for cell in cells]


class _Checked:
    """The lines of the sheet of checked statements, one for each declined row."""

    def __init__(self, portfolio: Portfolio) -> None:
        self._portfolio = portfolio
        self.notes: list[str] = []  # on rows that have none, once the lines have been read
        self.count = 0

    def __iter__(self) -> Iterator[list[Any]]:
        portfolio, prepared = self._portfolio, self._portfolio.source.prepared
        if not (declines := portfolio.summary.decisions["Declined"]):
            return
        if prepared is None:
            self.notes.append(_NOT_CHECKED)
            return
        room = declines if prepared.context.closed else MOST_CHECKED_ALONE
        for block in portfolio.blocks():
            facts, ids = block.results.facts.reset_index(drop=True), list(block.ids)
            places = np.flatnonzero(facts["decision"] == "Declined")[: room - self.count]
            if len(places):
                rows = block.typed_cells().reset_index(drop=True).take(places)
                with warning_filters_kept:
                    found = checked_rows(prepared, rows, facts["score"])
                self.count += len(places)
                yield from (_clean([str(ids[at]), *self._cells(it)]) for at, it in found.items())
        if room < declines:
            text = (
                f"With no closed form, each checked statement takes as many model calls as its "
                f"row did, so the workbook has those of the first {room:,} of {declines:,} "
                "declines. Any row has its own when it is explained alone."
            )
            self.notes.append(Note("statements-shortened", text))

    def _cells(self, it: CheckedRow | None) -> list[Any]:
        rule = self._portfolio.info.rule
        if it is None or rule is None:
            return ["Not tested."]
        level = against(it.level, rule.cutoff, rule.is_probability)
        names = " and ".join(filter(None, [", ".join(it.groups[:-1]), it.groups[-1]]))
        typical = "typical or cut" if self._portfolio.info.has_text else "typical"
        if it.changed:
            fewer = "No fewer would do." if it.is_certain else "Fewer might do."
            said = f"Were {names} {typical}, it would on average be approved, at {level}."
            said = sentences(said, fewer if len(it.groups) > 1 else None)
        else:
            found = "would change" if it.is_certain else "was found that changes"
            said = f"No set of groups, were they {typical}, {found} the decision."
            said += f" The nearest gives {level}."
        return [said, "; ".join(it.groups), it.changed, it.level, it.is_certain]


def _about(portfolio: Portfolio, checked: _Checked) -> Iterator[tuple[str, str]]:
    info = portfolio.info
    topics = [
        ("Rows", sentences(headline(portfolio), rule_of(info))),
        ("Values", method(portfolio.info)),
        *([("Checked", _ON_CHECKED)] if checked.count else []),
        *portfolio.made_with().items(),
        ("Limits", LIMITS),
        *(("Note", for_reader(note)) for note in (*portfolio.notes, *checked.notes)),
    ]
    for topic, text in topics:
        yield topic, encodable(text)


class _Layout:
    """The table's columns, which follow from the groups' names, the id, the segment and ``top``.

    A column is there even if it is empty, so that a program which reads this month's table can
    read next month's, whatever the rows, the wording or the way that the model is explained.
    """

    def __init__(self, info: PortfolioInfo, origin: Origin) -> None:
        self._info = info
        self._top = origin.top if info.has_text else min(origin.top, len(info.groups))
        self._has_segment = origin.by not in (None, origin.id_column)
        columns = {"status": str, "decision": str, "predicted": str, "probability": float}
        for rank in range(1, self._top + 1):
            columns[f"reason_{rank}"] = str
            columns |= {f"reason_{rank}_{name}": kind for name, kind in _OF_REASON.items()}
        columns |= {"label": str, "scale": str, "base": float, "score": float}
        columns |= {f"{it}_{group}": float for it in ("value", "stderr") for group in info.groups}
        columns |= {"reference": str, **_OF_ROW}
        columns["notes"] = str

        # The user's own columns come first, and must not take the name of one of ours.
        given: dict[str, type] = {}
        for name in [origin.id_column or "row", *([str(origin.by)] if self._has_segment else [])]:
            given[f"{name} (given)" if name in columns or name in given else name] = str
        self.columns = given | columns

    def widths(self) -> dict[str, int]:
        longest = max(map(len, [*self._info.groups, *self._info.wording.values()]))
        widths = {name: max(len(name) + 2, 11) for name in self.columns} | {
            "notes": 80,
            "recourse": 50,
        }
        return widths | {f"reason_{at + 1}": min(max(longest, 11), 50) for at in range(self._top)}

    def cells(self, block: PortfolioBlock) -> list[list[Any]]:
        """Return a block's cells, column by column. A row that failed has no results."""
        info, results, facts = self._info, block.results, block.results.facts_as_lists()
        problems = facts["problem"]

        def by_status(explained: str, failed: str | None = None) -> list[Any]:
            return [failed if problem else explained for problem in problems]

        numbers = np.hstack([results.values.to_numpy(), results.stderr.to_numpy()])
        notes = (problem or note for problem, note in zip(problems, facts["notes"], strict=True))
        columns = [
            list(map(str, block.ids)),
            *([list(block.segments or ())] if self._has_segment else []),
            by_status("explained", "failed"),
            facts["decision"],
            [None] * len(problems) if info.label == "score" else facts["predicted"],
            facts["probability"],
            *self._reasons(block.reasons(self._top, False)),
            by_status(info.label),
            by_status(info.scale),
            facts["base"],
            facts["score"],
            *with_none(numbers.T).tolist(),
            by_status(info.reference or "all"),
            *(facts[name] for name in _OF_ROW),
            [for_reader(note) if note else None for note in notes],
        ]
        kinds = zip(columns, self.columns.values(), strict=True)
        return [_encodable(cells) if kind is str else cells for cells, kind in kinds]

    def _reasons(self, reasons: ReasonLines) -> list[list[Any]]:
        """Return the columns of each rank in turn."""
        wording, group = reasons.field("wording"), reasons.field("group")
        fields = [np.where(wording.astype(bool), wording, group), *map(reasons.field, _OF_REASON)]
        cells = np.full((self._top, len(fields), len(reasons.counts)), None, object)
        cells[reasons.ranks, :, reasons.rows] = np.column_stack(fields)
        return list(cells.reshape(-1, len(reasons.counts)).tolist())


def _encodable(cells: list[Any]) -> list[Any]:
    if "".join(filter(None, cells)).isascii():
        return cells
    return [cell if cell is None or cell.isascii() else encodable(cell) for cell in cells]
