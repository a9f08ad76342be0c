"""A prepared explainer of rows, with the checks and the limits of what clients ask of it."""

from collections.abc import Mapping
from contextlib import suppress
from math import inf, isinf
from typing import Any

import pandas as pd

from chunkwise.errors import InputError, ModelError, brief, folded
from chunkwise.explainers.rows.explainer import RowExplainer
from chunkwise.explainers.rows.reasons import Reasons
from chunkwise.explanation.record import Explanation
from chunkwise.files.cells import is_missing_number
from chunkwise.files.numbers import read_number
from chunkwise.scheduler import pause
from chunkwise.text.spans import encodable
from chunkwise.web.guard import Refusal
from chunkwise.web.options import AnswerOptions, WorkbenchLimits
from chunkwise.web.workbench.rows.columns import Cell, Column, columns_of

_MOST_DIGITS = 308  # of a whole number that a float can hold
_GIVEN_TWICE = object()


class RowService:
    """Making one prepares the explainer, so a fault that every row would meet is raised here.

    ``units`` are those that the background's file writes after or before its numbers.
    """

    def __init__(
        self,
        explainer: RowExplainer,
        chosen: AnswerOptions,
        limits: WorkbenchLimits,
        units: Mapping[str, str],
    ) -> None:
        self._explainer, self.chosen, self.limits = explainer.warm_up(), chosen, limits
        self._prepared = prepared = explainer.prepare()
        self.info = prepared.info
        self.columns = columns_of(prepared.context, units)
        self.typical = {name: column.typical for name, column in self.columns.items()}
        self._by_folded = {folded(name): column for name, column in self.columns.items()}
        self.most_rows = limits.max_rows
        if calls := self._most_calls(self.typical, chosen.columns):
            self._check_calls(calls)
            self.most_rows = min(self.most_rows, limits.max_calls // calls)

    def reasons(self, row: object, count: int) -> Reasons:
        cells = self._checked(row)
        return self._explainer.reasons(cells, count, columns=self.chosen.columns)

    def explain(self, row: object) -> Explanation:
        """Explain a row in full, and give way to other jobs after each batch of calls."""
        cells = self._checked(row)
        self._check_calls(self._most_calls(cells, columns=True))
        try:
            found = self._explainer.explain(
                cells, label=self.info.label, progress=lambda _: pause()
            )
        except ModelError:
            self._explainer.reasons(cells, 0)  # which names the cell to blame, if there is one
            raise
        for group in found.chunks:
            if group.children:  # a black box is called for them only now
                pause()
        return found.opened()

    def id_of(self, row: object) -> dict[str, Cell]:
        """Return the row's id as a field of its answer, if it has a usable one."""
        if not (self.chosen.id_column and isinstance(row, dict)):
            return {}
        wanted = folded(self.chosen.id_column)
        found = next((cell for key, cell in row.items() if folded(key) == wanted), None)
        return {"id": found if isinstance(found, str | int) else None}

    def check_texts(self, rows: list[object]) -> None:
        """Refuse rows whose texts could take too many calls. Other rows all cost the same."""
        if not self.info.has_text:
            return
        calls = 0
        for row in rows:
            with suppress(InputError, Refusal):  # that row will fail alone, at no cost
                calls += self._most_calls(self._checked(row), self.chosen.columns)
            self._check_calls(calls)
            pause()

    def _most_calls(self, cells: Mapping[str, Any], columns: bool) -> int:
        if self._prepared.context.reads_model and not self.info.has_text:  # so calls are few
            return 0
        return self._prepared.most_calls(pd.DataFrame([cells], dtype=object), columns)

    def _check_calls(self, calls: int) -> None:
        if calls > self.limits.max_calls:
            raise InputError(
                f"A request could take {calls:,} model calls and this server allows "
                f"{self.limits.max_calls:,}; start it with a higher `max_calls=`."
            )

    def _checked(self, row: object) -> dict[str, Any]:
        """Refuse what JSON can say and no cell can hold. The explainer reads the rest."""
        if not isinstance(row, dict):
            raise InputError(f"A row is a JSON object of its cells by name, not {brief(row, 40)}.")
        size = sum(len(cell) for cell in row.values() if isinstance(cell, str))
        if size > self.limits.max_characters:
            raise Refusal(
                413,
                f"The row has {size:,} characters and this server takes "
                f"{self.limits.max_characters:,}; see `max_characters=`.",
            )
        cells, id_column = {}, folded(self.chosen.id_column or "")
        for key, cell in row.items():
            if column := self.columns.get(key) or self._by_folded.get(folded(key)):
                cells[key] = _checked_cell(column, cell)
            elif not id_column or folded(key) != id_column:
                cells[key] = None  # the explainer notes that it is left out
        return cells


def _checked_cell(column: Column, cell: object) -> object:
    if isinstance(cell, str) and column.unit:
        cell = cell.strip().removesuffix(column.unit).removeprefix(column.unit)
    if isinstance(cell, str) and encodable(cell) != cell:
        fault = "has half of a character, a lone surrogate; send the text whole"
    elif isinstance(cell, str) and column.usual and not _is_number_or_gap(cell):
        fault = f"is {brief(cell, 40)}, which is not a number; correct it, or leave it missing"
    elif cell is _GIVEN_TWICE:
        fault = "is given twice; give it once"
    elif isinstance(cell, list | dict):
        fault = "is a list or an object; give one number, string, true, false or null"
    elif isinstance(cell, float) and isinf(cell):
        fault = "is infinite, or too large a number; correct it, or leave it missing"
    elif isinstance(cell, bool) and column.usual and not set(column.usual) <= {0, 1}:
        fault = "is true or false, and the background has numbers there; give a number"
    else:
        return cell
    raise InputError(f"The row's {brief(column.name)} {fault}.", column=column.name)


def _is_number_or_gap(text: str) -> bool:
    return not text.strip() or is_missing_number(text) or read_number(text) is not None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        found[key] = _GIVEN_TWICE if key in found else value
    return found


def _whole(digits: str) -> float:
    return int(digits) if len(digits) <= _MOST_DIGITS else inf


# For json.loads, which would keep the last of two cells, and fail the whole list for a long number.
JSON_HOOKS: dict[str, Any] = {"object_pairs_hook": _object, "parse_int": _whole}
