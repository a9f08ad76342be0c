"""A row's cells written out for people."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from chunkwise.files.groups import Groups
from chunkwise.text.spans import Span

_LONGEST_CELL = 200


def shown(cell: Any) -> str:
    if pd.api.types.is_scalar(cell) and pd.isna(cell):
        return "missing"
    if isinstance(cell, float | np.floating):
        return f"{cell:.0f}" if 1e5 <= abs(float(cell)) < 1e15 else f"{cell:.6g}"
    text = str(cell)
    return text if len(text) <= _LONGEST_CELL else text[: _LONGEST_CELL - 1] + "…"


def written_out(
    chunks: Groups, cells: Mapping[str, str]
) -> tuple[str, list[Span], list[list[Span]]]:
    """Write a line for each chunk, and say where its name and its columns' names stand."""
    text, names, columns = "", [], []
    for name, members in chunks.items():
        names.append(Span(len(text), len(text) + len(name)))
        text += "" if list(map(str, members)) == [name] else f"{name}: "
        spans = []
        for column in map(str, members):
            spans.append(Span(len(text), len(text) + len(column)))
            text += f"{column} = {cells[column]}; "
        columns.append(spans)
        text = text[:-2] + "\n"
    return text[:-1], names, columns
