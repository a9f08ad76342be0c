"""InterpretML's explainable boosting machines, whose terms are tables over their columns' bins."""

import math
from typing import Any

import numpy as np

from chunkwise.arrays import Floats, Indices
from chunkwise.attribution.trees.ensemble import Ensemble, Tree
from chunkwise.models.tabular.bins import Binning, Intervals, Members, binned
from chunkwise.models.tabular.libraries import is_a
from chunkwise.models.tabular.schema import (
    ColumnInput,
    Numbers,
    OpenCategories,
    Schema,
)
from chunkwise.models.tabular.structure import Structure, unsupported


def _is_fitted_machine(model: object) -> bool:
    return is_a(model, "interpret", "EBMModel") and hasattr(model, "term_scores_")


def schema(model: Any) -> Schema | None:
    if not _is_fitted_machine(model):
        return None
    names = list(model.feature_names_in_)
    read = {at for term in model.term_features_ for at in term}
    inputs = {at: _input(model.bins_[at][0]) for at in sorted(read)}
    is_named = names != [f"feature_{at:04}" for at in range(len(names))]
    # An array of text and numbers would do, but an array of floats cannot hold its categories.
    return Schema(names, len(names), is_named, inputs, needs_frame=True)


def _input(bins: Any) -> ColumnInput:
    """It keeps categories as text, even those that it was given as numbers or booleans."""
    if not isinstance(bins, dict):
        return Numbers()
    numbers = [_number(text) for text in bins]
    if None in numbers:
        return OpenCategories(list(bins))
    return OpenCategories([*numbers, False, True] if set(numbers) == {0, 1} else numbers)


def _number(text: str) -> float | None:
    """Return the number that is spelt exactly so, if there is one."""
    try:
        number = int(text) if text.lstrip("-").isdigit() else float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and _spelt(number) == text else None


def _spelt(cell: Any) -> str:
    """Write a category as the library does: True and 1.0 are both "1"."""
    if isinstance(cell, float | bool | np.floating | np.bool_):
        return repr(float(cell) + 0.0).removesuffix(".0")
    return str(cell)


def structure(model: Any, width: int) -> Structure:
    if not _is_fitted_machine(model):
        raise unsupported(f"a {type(model).__name__} is not an explainable boosting machine")
    intercept = np.ravel(model.intercept_).astype(np.float64)
    # A feature is a column's bin at one level: pairs have coarser bins than single columns do.
    numbers: dict[tuple[int, int], int] = {}
    trees = []
    for columns, scores in zip(model.term_features_, model.term_scores_, strict=True):
        levels = ((at, min(len(model.bins_[at]), len(columns)) - 1) for at in columns)
        axes = np.array([numbers.setdefault(level, len(numbers)) for level in levels])
        trees.append(_tree(scores.reshape(*scores.shape[: len(columns)], -1), axes))
    if not trees:
        raise unsupported("it has no terms")
    ensemble = Ensemble(trees, intercept)
    used = [level for level, number in numbers.items() if number in ensemble.used]
    inputs = [at for at, _ in used]
    binnings = [_binning(model.bins_[at][level]) for at, level in used]

    def features(given: Any) -> Floats:
        return binned(given, inputs, binnings).T.astype(np.float64)

    return Structure(ensemble, features, np.array(inputs, np.intp))


def _binning(bins: Any) -> Binning:
    """The first bin is for missing cells, and the last for those that it has not seen."""
    if isinstance(bins, dict):
        return Members(bins, max(bins.values(), default=0) + 1, _spelt)
    return Intervals(np.asarray(bins, np.float64))


def _tree(scores: Floats, features: Indices) -> Tree:
    """Turn a table (bins of each feature, ..., outputs) into a balanced tree."""
    turns = [np.roll(np.arange(len(features)), -first) for first in range(len(features))]
    tables = [scores.transpose(*turn, -1) for turn in turns]
    choices = zip(map(_corners, tables), tables, turns, strict=True)
    corners, table, turn = min(choices, key=lambda choice: len(choice[0]))

    # Each node covers a run of the corners. A level of nodes is split at a time.
    levels, starts, ends = [], np.array([0]), np.array([len(corners)])
    keys = np.ravel_multi_index(tuple(corners.T), table.shape[:-1])
    sizes = np.cumprod([1, *table.shape[-2:0:-1]])[::-1]  # by axis: the cells in one of its bins
    while len(starts):
        axis = (corners[starts] != corners[ends - 1]).argmax(axis=1)
        # The cut is before the middle corner's slice along that axis, or else after it.
        first = keys[(starts + ends) // 2] // sizes[axis] * sizes[axis]
        before, after = keys.searchsorted(first), keys.searchsorted(first + sizes[axis])
        is_fork = ends - starts > 1
        cuts = np.where(is_fork, np.where(before > starts, before, after), starts)
        levels.append((is_fork, axis, cuts))
        bounds = np.array([starts, cuts, ends])[:, is_fork]
        starts, ends = bounds[:2].T.ravel(), bounds[1:].T.ravel()
    is_fork, axis, cuts = map(np.concatenate, zip(*levels, strict=True))
    left = np.where(is_fork, 2 * np.cumsum(is_fork) - 1, -1)
    threshold, value = corners[cuts, axis] - 1, table[tuple(corners[cuts].T)]
    return Tree(left, left + 1, features[turn][axis], threshold, np.zeros_like(is_fork), value)


def _corners(table: Floats) -> Indices:
    """Return the first cell of each box of equal cells, in order: (boxes, axes).

    Along each axis in turn, a slice that equals the one before it joins that one's boxes.
    """
    starts = np.ones(table.shape[:-1], bool)
    for axis in range(starts.ndim):
        later = tuple(range(axis + 1, table.ndim))
        changes = np.diff(table, axis=axis, prepend=np.nan) != 0
        starts &= changes.any(axis=later, keepdims=True)[..., 0]
    return np.argwhere(starts)
