"""TRANSITION"""

from typing import Any

from chunkwise.explainers.rows.portfolio import RowRecord
from chunkwise.views.render import REPORTS

Line = RowRecord


class ReasonsRun:
    def __init__(self, p: Any) -> None:
        self.about, self.file, self.tally, self.summary = p.info, p.origin, p.summary, p.summary
        self.columns, self.top, self.explained = p.origin.columns, p.origin.top, p.summary.explained
        self.importance, self.by_segment = p.importance(), p.importance_by_segment()
        self.notes, self.has_columns, self.lines = list(p.notes), p.has_main_columns, p.records
        self.first_problems = lambda: p.first_problems(5)


def for_views(portfolio: Any) -> Any:
    return portfolio if "Portfolio" in REPORTS else ReasonsRun(portfolio)
