"""A portfolio as a table with a line for each row: CSV, Parquet or a workbook."""

from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from chunkwise.explainers.rows.block import PortfolioInfo, with_none
from chunkwise.explainers.rows.portfolio import Origin, Portfolio, PortfolioBlock
from chunkwise.explainers.rows.reason_lines import ReasonLines
from chunkwise.files.sheets import ByColumn, Sheet, write_sheets
from chunkwise.options import for_reader
from chunkwise.text.spans import encodable
from chunkwise.version import __version__
from chunkwise.views.reports.portfolio import headline, importance_records, method

_OF_REASON = {"group": str, "value": float, "uncertain": bool, "column": str, "cell": str}
_OF_IMPORTANCE = {
    **dict.fromkeys(("segment", "group"), str),
    **dict.fromkeys(("importance", "low", "high", "mean"), float),
    "rows": int,
}


def write_table(portfolio: Portfolio, to: IO[bytes], format: str) -> list[str]:
    """Write the rows, and return notes on anything cut.

    A workbook also has a sheet of the importance, and one that says how it was all made.
    """
    layout = _Layout(portfolio.source.info, portfolio.origin)
    lines = ByColumn(map(layout.cells, portfolio.blocks()))
    # The later sheets are worked out only in their turn, from the same pass over the rows.
    importance = ([each[it] for it in _OF_IMPORTANCE] for each in importance_records(portfolio))
    sheets = [
        Sheet("Reasons", layout.columns, lines, layout.widths()),
        Sheet("Importance", _OF_IMPORTANCE, importance, {"segment": 20, "group": 24}),
        Sheet("About", {"topic": str, "text": str}, _about(portfolio), {"topic": 12, "text": 160}),
    ]
    return write_sheets(sheets, to, format)


def _about(portfolio: Portfolio) -> Iterator[tuple[str, str]]:
    topics = [
        ("Rows", headline(portfolio)),
        ("Values", method(portfolio.info)),
        ("Model", portfolio.info.model),
        ("Made with", f"chunkwise {__version__}"),
        *(("Note", for_reader(note)) for note in portfolio.notes),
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
        columns["notes"] = str

        # The user's own columns come first, and must not take the name of one of ours.
        given: dict[str, type] = {}
        for name in [origin.id_column or "row", *([str(origin.by)] if self._has_segment else [])]:
            given[f"{name} (given)" if name in columns or name in given else name] = str
        self.columns = given | columns

    def widths(self) -> dict[str, int]:
        longest = max(map(len, [*self._info.groups, *self._info.wording.values()]))
        widths = {name: max(len(name) + 2, 11) for name in self.columns} | {"notes": 80}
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
