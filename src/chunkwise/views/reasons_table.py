"""A portfolio as a table with a line for each row: CSV, Parquet or a workbook."""

from typing import IO, Any

from chunkwise.explainers.rows.portfolio import Portfolio, RowRecord
from chunkwise.files.sheets import Sheet, write_sheets
from chunkwise.options import for_reader
from chunkwise.text.spans import encodable
from chunkwise.version import __version__
from chunkwise.views.reports.portfolio import headline, importance_records, method

_OF_IMPORTANCE = {
    **dict.fromkeys(("segment", "group"), str),
    **dict.fromkeys(("importance", "low", "high", "mean"), float),
    "rows": int,
}


def write_table(portfolio: Portfolio, to: IO[bytes], format: str) -> list[str]:
    """Write the rows, and return notes on anything cut.

    A workbook also has a sheet of the importance, and one that says how it was all made.
    """
    layout = _Layout(portfolio)
    lines = map(layout.cells, portfolio.records())
    importance = ([each[it] for it in _OF_IMPORTANCE] for each in importance_records(portfolio))
    topics = [
        ("Rows", headline(portfolio)),
        ("Values", method(portfolio.info)),
        ("Model", portfolio.info.model),
        ("Made with", f"chunkwise {__version__}"),
        *(("Note", for_reader(note)) for note in portfolio.notes),
    ]
    about = [(topic, encodable(text)) for topic, text in topics]
    sheets = [
        Sheet("Reasons", layout.columns, lines, layout.widths()),
        Sheet("Importance", _OF_IMPORTANCE, importance, {"segment": 20, "group": 24}),
        Sheet("About", {"topic": str, "text": str}, about, {"topic": 12, "text": 160}),
    ]
    return write_sheets(sheets, to, format)


class _Layout:
    """The table's columns. One is there only if this portfolio can fill it."""

    def __init__(self, portfolio: Portfolio) -> None:
        info, origin = portfolio.info, portfolio.origin
        self._info, self._has_errors = info, not info.is_exact
        self._top = origin.top if info.has_text else min(origin.top, len(info.groups))
        self._has_segment = origin.by not in (None, origin.id_column)
        self._facts = _present(
            ("decision", str, bool(portfolio.summary.decisions)),
            ("predicted", str, info.label != "score"),
            ("probability", float, info.scale != "score"),
        )
        self._of_reason = _present(
            ("group", str, bool(info.wording)),
            ("value", float, True),
            ("uncertain", bool, self._has_errors),
            ("column", str, portfolio.has_main_columns),
            ("cell", str, portfolio.has_main_columns),
        )
        columns = {"status": str, **self._facts}
        for rank in range(1, self._top + 1):
            columns[f"reason_{rank}"] = str
            columns |= {f"reason_{rank}_{name}": kind for name, kind in self._of_reason.items()}
        columns |= {"label": str, "scale": str, "base": float, "score": float}
        columns |= {f"value_{group}": float for group in info.groups}
        if self._has_errors:
            columns |= {f"stderr_{group}": float for group in info.groups}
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

    def cells(self, row: RowRecord) -> list[Any]:
        cells: list[Any] = [row.id, row.segment] if self._has_segment else [row.id]
        if row.problem:
            empty = [None] * (len(self.columns) - len(cells) - 2)
            return [*cells, "failed", *empty, encodable(for_reader(row.problem))]
        cells += ["explained", *(getattr(row, name) for name in self._facts)]
        for reason in row.reasons:
            cells += [reason.wording or reason.group, *map(vars(reason).get, self._of_reason)]
        cells += [None] * (self._top - len(row.reasons)) * (1 + len(self._of_reason))
        cells += [self._info.label, self._info.scale, row.base, row.score, *row.values]
        cells += row.stderr if self._has_errors else ()
        cells.append(for_reader(row.notes) if row.notes else row.notes)
        return [encodable(it) if isinstance(it, str) and not it.isascii() else it for it in cells]


def _present(*columns: tuple[str, type, bool]) -> dict[str, type]:
    return {name: kind for name, kind, is_present in columns if is_present}
