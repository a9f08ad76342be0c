"""A served table's columns, as the form and OpenAPI describe them, each with a typical cell.

They are summaries of the background, and show none of its rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import floor, log10
from typing import Any

import numpy as np
import pandas as pd

from chunkwise.explainers.rows.context import RowContext
from chunkwise.explainers.rows.saving import LoadedContext
from chunkwise.files.cells import ColumnType

Cell = str | int | float | bool | None  # as JSON has it
_MOST_CHOICES = 200
_USUAL = (0.05, 0.5, 0.95)  # the shares of cells below the usual range, its middle and its top
_ANY_TEXT = "Not given."  # since the commonest free text or identifier is some person's own
_JSON_TYPES = {"number": "number", "boolean": "boolean"}  # any other kind is a string
_JSON_FORMATS = {"date": "date", "time": "date-time"}


@dataclass(frozen=True)
class Column:
    name: str
    kind: str  # as in ``ColumnType``
    typical: Cell
    choices: tuple[Cell, ...] = ()
    usual: tuple[float, float] | None = None  # the range that holds most of its numbers
    unit: str = ""  # that the background's file writes its numbers with
    is_masked: bool = False  # its numbers stand in for others that the model treats alike

    @property
    def hint(self) -> str:
        if self.kind in _JSON_FORMATS and not self.choices:
            return "as 2024-12-31"
        if self.usual is None or self.is_masked:
            return ""
        low, high = (f"{end:.15g}" for end in self.usual)
        return f"mostly {low if low == high else f'{low} to {high}'} {self.unit}".rstrip()

    def schema(self) -> dict[str, Any]:
        described: dict[str, Any] = {"type": [_JSON_TYPES.get(self.kind, "string"), "null"]}
        if self.choices:
            return {**described, "enum": [*self.choices, None]}
        if self.kind in _JSON_FORMATS:
            return {**described, "format": _JSON_FORMATS[self.kind]}
        return {**described, "description": f"It is {self.hint}."} if self.hint else described


def columns_of(context: RowContext, units: Mapping[str, str]) -> dict[str, Column]:
    reader, columns = context.reader, {}
    is_masked = isinstance(context, LoadedContext) and context.is_masked
    for name, own in reader.types.items():
        column = _column(own, reader.background[name].dropna())
        columns[own.name] = replace(column, unit=units.get(own.name, ""), is_masked=is_masked)
    return columns


def _column(own: ColumnType, cells: pd.Series) -> Column:
    known = [False, True] if own.kind == "boolean" else list(filter(pd.notna, own.categories))
    if known:
        # A cell is given the model's spelling, and one that the model does not know is no start.
        counts = cells.astype(object).value_counts()
        usual = (own.category_of(it) for it in counts.index if own.has(it) or not own.categories)
        choices = sorted(map(_as_json, known), key=lambda it: (isinstance(it, str), it))
        listed = tuple(choices) if len(choices) <= _MOST_CHOICES else ()
        return Column(own.name, own.kind, _as_json(next(usual, choices[0])), listed)
    if own.kind == "number":
        numbers = cells.to_numpy(np.float64)
        if (numbers := numbers[np.isfinite(numbers)]).size:
            low, middle, high = _rounded(np.quantile(numbers, _USUAL, method="lower").tolist())
            return Column(own.name, own.kind, middle, usual=(low, high))
    elif len(cells):
        middle_time = None if own.kind == "text" else cells.sort_values().iloc[len(cells) // 2]
        return Column(own.name, own.kind, _as_json(middle_time) or _ANY_TEXT)
    return Column(own.name, own.kind, None)


def _rounded(quantiles: list[float]) -> list[float]:
    """Keep the digits that matter beside their spread, so that a year or a code stays whole."""
    if spread := quantiles[-1] - quantiles[0]:
        decimals = 2 - floor(log10(spread))
        quantiles = [round(each, decimals) or each for each in quantiles]
    return [int(each) if each.is_integer() else each for each in quantiles]


def _as_json(cell: Any) -> Cell:
    if hasattr(cell, "isoformat"):
        return str(cell.isoformat())
    plain = cell.item() if isinstance(cell, np.generic) else cell
    return plain if isinstance(plain, Cell) else str(plain)
