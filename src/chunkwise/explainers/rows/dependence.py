"""``cw.Dependence``: how a group's value goes with the cells of its columns, over many rows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from chunkwise.errors import counted, listed
from chunkwise.explainers.rows.block import MISSING_SEGMENT
from chunkwise.explainers.rows.segment_order import in_order
from chunkwise.views import render

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BANDS, _MOST_CATEGORIES = 10, 15
OTHER_CATEGORIES = "(others)"


@dataclass(frozen=True, repr=False, eq=False)
class Dependence:
    """A group's value beside its columns' cells, for each explained row.

    The value is the whole group's, so its trend along one column includes that of any other
    column of the group that goes with it.

    Attributes:
        cells: The rows' cells in the group's columns.
        values: The group's value in each row.
        bands: By column and band, the ``mean`` value with its 95% interval, the ``rows`` and, for
            numbers, their mean ``cell``. A band is a tenth of the numbers, or a category.
    """

    group: str
    label: str
    scale: str
    cells: pd.DataFrame
    values: pd.Series
    bands: pd.DataFrame

    @classmethod
    def of(cls, label: str, scale: str, cells: pd.DataFrame, values: pd.Series) -> "Dependence":
        tables = {name: _bands(column, values.to_numpy()) for name, column in cells.items()}
        bands = pd.concat(tables, names=["column", "band"])
        return cls(str(values.name), label, scale, cells, values, bands)

    def plot(self) -> "Figure":
        """Return a matplotlib figure with a panel for each column, which Jupyter draws."""
        return render.plot_dependence(self)

    def _repr_png_(self) -> bytes:
        return self.plot()._repr_png_()  # type: ignore[attr-defined, no-any-return]

    def __repr__(self) -> str:
        rows = counted(len(self.values), "row")
        return f"<Dependence of {self.group!r} on {listed(self.cells)}, in {rows}>"


def banded(column: pd.Series) -> pd.Categorical:
    """Return each cell's band. The categories are in the order in which they are shown."""
    column = column.reset_index(drop=True)
    known = column.dropna()
    if holds_numbers(column) and known.nunique() > _BANDS:
        edges = np.unique(
            np.quantile(known.to_numpy(float), np.arange(1, _BANDS) / _BANDS, method="lower")
        )
        numbers = pd.Series(np.searchsorted(edges, known.to_numpy(float)), known.index)
        ends = known.groupby(numbers).agg(["min", "max"])
        titles = {at: _range(low, high) for at, low, high in ends.itertuples()}
        names, order = numbers.map(titles), list(dict.fromkeys(titles.values()))
    elif holds_numbers(column):
        titles = {cell: _range(cell, cell) for cell in sorted(known.unique())}
        names, order = known.map(titles), list(dict.fromkeys(titles.values()))
    else:
        names = known.astype(str)
        counts = names.value_counts()
        order = in_order(counts.index[:_MOST_CATEGORIES])
        if len(counts) > _MOST_CATEGORIES:
            names = names.where(names.isin(order), OTHER_CATEGORIES)
            order.append(OTHER_CATEGORIES)
    order += [MISSING_SEGMENT] * (len(known) < len(column))
    filled = names.astype(object).reindex(column.index, fill_value=MISSING_SEGMENT)
    return pd.Categorical(filled, list(dict.fromkeys(order)))


def holds_numbers(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)


def _range(low: float, high: float) -> str:
    return " to ".join(dict.fromkeys(f"{end:,.7g}" for end in (low, high)))


def _bands(column: pd.Series, values: np.ndarray) -> pd.DataFrame:
    """The interval is Student's, and a band of one row has none."""
    from scipy.special import stdtrit

    numbers = column.to_numpy(float, na_value=np.nan) if holds_numbers(column) else np.nan
    grouped = pd.DataFrame({"value": values, "cell": numbers}).groupby(
        banded(column), observed=True
    )
    mean, rows = grouped["value"].mean(), grouped.size()
    margin = stdtrit(rows - 1, 0.975) * grouped["value"].sem()
    columns = {"mean": mean, "low": mean - margin, "high": mean + margin, "rows": rows}
    table = pd.DataFrame(columns | {"cell": grouped["cell"].mean()})
    return table.set_axis(table.index.astype(str))
