"""The changed rows that one row may become, and how to list and combine them by size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from chunkwise.arrays import Floats, Indices
from chunkwise.explainers.rows.recourse.allowed import Allowed

KEPT = -1  # in place of a value's position: the row's own cell
SAME_SIZE = 1e-9  # sums of the same sizes in another order differ by less


@dataclass(frozen=True, eq=False)
class Axis:
    """The options for one column, or for several that are changed together, the smallest first.

    The first option changes nothing. A *point* is one option of each axis.
    """

    columns: list[int]  # positions among those that may vary
    values: Indices  # (options, columns): each a position among the allowed values, or KEPT
    sizes: Floats

    def __len__(self) -> int:
        return len(self.sizes)

    def only(self, options: Indices) -> "Axis":
        return Axis(self.columns, self.values[options], self.sizes[options])

    def joined(self, other: "Axis") -> "Axis":
        sizes = np.add.outer(self.sizes, other.sizes).ravel()
        order = np.argsort(sizes, kind="stable")
        own, others = np.divmod(order, len(other))
        values = np.hstack([self.values[own], other.values[others]])
        return Axis(self.columns + other.columns, values, sizes[order])


class ChangedRows:
    """One row, as the model takes it, with an axis for each column that may vary."""

    def __init__(self, row: pd.DataFrame, allowed: Sequence[Allowed]) -> None:
        self.allowed, self.axes = allowed, list[Axis]()
        self._cells: dict[Any, Any] = {
            name: own.to_numpy() if isinstance(own.dtype, np.dtype) else own.array
            for name, own in row.items()
        }
        self.own = {each.column: self._cells[each.column][0] for each in allowed}
        for at, each in enumerate(allowed):
            own = self._cells[each.column]
            sizes = each.sizes(own[0])
            order = np.argsort(sizes, kind="stable")[: np.isfinite(sizes).sum()]
            self.axes.append(
                Axis([at], np.append(KEPT, order)[:, None], np.append(0, sizes[order]))
            )
            # The row's own cell goes last, which is where KEPT points.
            if isinstance(own, np.ndarray):
                self._cells[each.column] = np.concatenate([each.values.astype(own.dtype), own])
            else:
                self._cells[each.column] = pd.array([*each.values.tolist(), own[0]], own.dtype)

    def values_at(self, axes: Sequence[Axis], points: Indices) -> Indices:
        """Turn points (rows, axes) into positions among the allowed values: (rows, columns)."""
        values = np.full((len(points), len(self.allowed)), KEPT)
        for axis, options in zip(axes, points.T, strict=True):
            values[:, axis.columns] = axis.values[options]
        return values

    def frame(self, values: Indices) -> pd.DataFrame:
        places = {each.column: own for each, own in zip(self.allowed, values.T, strict=True)}
        columns = {}
        for name, cells in self._cells.items():
            taken = cells.take(places[name]) if name in places else cells.repeat(len(values))
            # pandas would infer another dtype for an array of objects.
            columns[name] = pd.Series(taken, dtype=taken.dtype) if taken.dtype == object else taken
        return pd.DataFrame(columns, copy=False)


def sizes_at(axes: Sequence[Axis], points: Indices) -> Floats:
    each = [axis.sizes[own] for axis, own in zip(axes, points.T, strict=True)]
    return np.asarray(np.sum(each, axis=0))


def along_each(centre: Indices, options: Sequence[Indices]) -> Indices:
    """Return the points that differ from the centre in one axis, for each axis in turn."""
    points = np.tile(centre, (sum(map(len, options)), 1))
    axis = np.repeat(np.arange(len(options)), list(map(len, options)))
    points[np.arange(len(points)), axis] = np.concatenate(options)
    return points


def points_below(axes: Sequence[Axis], size: float, most: int) -> Indices | None:
    """Return every point under this size, the smallest first, or None if they are too many."""
    points, sizes = np.zeros((1, 0), np.intp), np.zeros(1)
    for axis in axes:
        counts = axis.sizes.searchsorted(size - SAME_SIZE - sizes)
        if counts.sum() > most:
            return None
        earlier = np.repeat(np.arange(len(points)), counts)
        options = np.arange(len(earlier)) - np.repeat(counts.cumsum() - counts, counts)
        points = np.column_stack([points[earlier], options])
        sizes = sizes[earlier] + axis.sizes[options]
    return points[np.argsort(sizes, kind="stable")]


class Front(NamedTuple):
    """Points of which each is larger than the last, and gains more."""

    points: Indices
    sizes: Floats
    gains: Floats
    is_whole: bool  # none was left out for want of room


def best_trades(
    axes: Sequence[Axis], gains: Sequence[Floats], most: int, below: float, needed: float = -inf
) -> Front:
    """Return the points that gain most for their size, if each axis adds its option's gain.

    This is the knapsack problem, solved an axis at a time with at most ``most`` pairs of a point
    and an option. Points that could not gain what is ``needed`` and stay ``below`` are dropped.
    """
    useful = [_rising(own) for own in gains]
    rates = np.array(
        [
            (own[at[1:]] / axis.sizes[at[1:]]).max(initial=1e-300)
            for axis, own, at in zip(axes, gains, useful, strict=True)
        ]
    )
    reaches = np.array([own[at[-1]] for own, at in zip(gains, useful, strict=True)])
    points, sizes, gained = np.zeros((1, len(axes)), np.intp), np.zeros(1), np.zeros(1)
    is_whole = True
    for axis, later in _with_the_rest(np.argsort(-rates, kind="stable")):
        options, rows = useful[axis], np.arange(len(points))
        if len(rows) * len(options) > most:
            options = thinned(options, max(int(most**0.5), most // len(rows)))
            rows, is_whole = thinned(rows, most // len(options)), False
        size = np.add.outer(sizes[rows], axes[axis].sizes[options]).ravel()
        gain = np.add.outer(gained[rows], gains[axis][options]).ravel()
        lacking = (needed - gain).clip(0, None)
        with np.errstate(over="ignore"):
            least_size = size + lacking / rates[later].max(initial=1e-300)
        kept = np.flatnonzero((least_size < below) & (lacking <= reaches[later].sum()))
        kept = kept[np.argsort(size[kept], kind="stable")]
        kept = kept[_rising(gain[kept])]
        points, sizes, gained = points[rows[kept // len(options)]], size[kept], gain[kept]
        points[:, axis] = options[kept % len(options)]
    return Front(points, sizes, gained, is_whole)


def thinned(items: Indices, most: int) -> Indices:
    """Keep at most so many, evenly spaced, with the first and the last."""
    if len(items) <= most:
        return items
    return items[np.linspace(0, len(items) - 1, most).round().astype(np.intp)]


def _rising(gains: Floats) -> Indices:
    """Return the positions of the gains that exceed all before them."""
    return np.flatnonzero(gains > np.maximum.accumulate(np.append(-inf, gains))[:-1])


def _with_the_rest(order: Indices) -> Iterator[tuple[int, Indices]]:
    return ((int(axis), order[at + 1 :]) for at, axis in enumerate(order))
