"""A background that gives the same answers, and says less about the people in it."""

import pandas as pd

from chunkwise.explainers.rows.context import RowContext


def masked_background(context: RowContext) -> pd.DataFrame | None:
    """Return a stand-in for the rows in use, or None if none is proved to do their work."""
    rows, closed = context.background.rows.reset_index(drop=True), context.closed
    if context.text_columns:  # every mixture holds the explained row's own text
        for name in context.text_columns:
            rows[name] = pd.Series("", rows.index, _text_dtype(rows[name]))
        return rows
    if closed is None:
        return None
    # A flip says what share of the rows would change a decision, and that takes whole rows.
    if closed.adds_columns and context.options.adverse is None:
        return pd.DataFrame({name: _sorted(column) for name, column in rows.items()})
    if (classes := closed.cell_classes()) is None:
        return None
    for at, (name, column) in enumerate(list(rows.items())):
        if column.dtype.kind in "iuf":
            least = column.groupby(classes[:, at]).transform("min")
            rows[name] = least.where(column.notna(), column)
    return rows


def _text_dtype(column: pd.Series) -> object:
    return column.dtype if isinstance(column.dtype, pd.StringDtype) else object


def _sorted(column: pd.Series) -> pd.Series:
    """Sort, since a shuffle could be undone by anyone who knows its seed."""
    key = (lambda cells: cells.map(repr)) if column.dtype == object else None
    return column.sort_values(key=key, ignore_index=True)
