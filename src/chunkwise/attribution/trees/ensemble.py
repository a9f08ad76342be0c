"""A sum of binary trees in one form, whichever library grew them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from chunkwise.arrays import Floats, Indices
from chunkwise.attribution.trees.bits import Bits, batches, packed, words_for

Bins = NDArray[np.unsignedinteger]  # (views, rows)

# A view is a feature, read in one of three ways.
_GAPS_RIGHT, _GAPS_LEFT, _CATEGORIES = _WAYS = range(3)


@dataclass(frozen=True)
class Tree:
    """Arrays by node. A row goes left where its feature is at most the threshold."""

    left: ArrayLike  # negative at a leaf
    right: ArrayLike
    feature: ArrayLike
    threshold: ArrayLike
    missing_left: ArrayLike  # where NaN goes
    value: ArrayLike  # (nodes,) or (nodes, outputs); only the leaves' are read
    output: int = 0  # the first that it adds to
    # For the nodes that test a category instead: the codes that go left.
    categories: Mapping[int, ArrayLike] = field(default_factory=dict)


class Ensemble:
    """The nodes of all trees, end to end. A node also stands for the branch that leads to it."""

    def __init__(self, trees: Sequence[Tree], intercept: Floats) -> None:
        counts = [np.size(tree.left) for tree in trees]
        starts = np.cumsum([0, *counts])

        def joined(name: str, dtype: type) -> NDArray[Any]:
            return np.concatenate([np.asarray(getattr(tree, name), dtype) for tree in trees])

        left, right, feature = (joined(name, np.intp) for name in ("left", "right", "feature"))
        forks, shift = np.flatnonzero(left >= 0), np.repeat(starts[:-1], counts)
        self._children = np.where(left >= 0, shift + np.array([right, left]), -1).T
        self.parent = np.full(len(left), -1)
        self.parent[self._children[forks]] = forks[:, None]
        self.is_left = np.zeros(len(left), bool)
        self.is_left[self._children[forks, 1]] = True
        # From here on, features are numbered among those that some tree uses.
        self.feature = np.zeros(len(left), np.intp)
        self.used, self.feature[forks] = np.unique(feature[forks], return_inverse=True)

        self.value = _leaf_values(trees, starts, len(intercept))  # (nodes, outputs)
        is_root = np.arange(len(left)) == shift  # what was pruned away has no parent either
        self.intercept: Floats = intercept + is_root @ self.value  # and trees that are one leaf
        self._roots = np.flatnonzero(is_root & (left >= 0))
        self.trees = len(self._roots)
        self.leaves = np.flatnonzero((self.parent >= 0) & (np.diff(self.value.indptr) > 0))

        categories = {
            start + node: np.asarray(codes, np.float64)
            for tree, start in zip(trees, starts, strict=False)
            for node, codes in tree.categories.items()
        }
        self._missing_left = joined("missing_left", bool)
        way = self._missing_left.astype(np.intp)
        way[list(categories)] = _CATEGORIES
        self._index(forks, way, joined("threshold", np.float64), categories)

    def _index(
        self, forks: Indices, way: Indices, threshold: Floats, categories: Mapping[int, Floats]
    ) -> None:
        """Number the distinct tests, and turn each into a question about a row's bin."""
        self.test = np.zeros(len(way), np.intp)  # by node
        self._views: list[tuple[int, int, Floats]] = []  # feature, way, thresholds or codes
        view_of, cut_of, members = [], [], [np.zeros(0, bool)]
        keys = self.feature[forks] * len(_WAYS) + way[forks]
        order = np.argsort(keys, kind="stable")
        distinct, firsts = np.unique(keys[order], return_index=True)
        tests = flags = 0
        for key, nodes in zip(distinct, np.split(forks[order], firsts[1:]), strict=False):
            if key % len(_WAYS) == _CATEGORIES:
                points = np.unique(np.concatenate([categories[node] for node in nodes]))
                # Two bins follow the codes' own: one for any other code, and one for NaN.
                sides = np.zeros((len(nodes), len(points) + 2), bool)
                for side, node in zip(sides, nodes, strict=True):
                    side[np.searchsorted(points, categories[node])] = True
                sides[:, -1] = self._missing_left[nodes]
                sides, test = np.unique(sides, axis=0, return_inverse=True)
                cuts = ~(flags + sides.shape[1] * np.arange(len(sides)))
                members.append(sides.ravel())
                flags += sides.size
            else:
                points, test = np.unique(threshold[nodes], return_inverse=True)
                cuts = np.arange(len(points))
            self.test[nodes] = tests + test.ravel()
            tests += len(cuts)
            view_of.append(np.full(len(cuts), len(self._views)))
            cut_of.append(cuts)
            self._views.append((*divmod(int(key), len(_WAYS)), points))
        # By test: the last bin that goes left, or the complement of where its flags start.
        self._view, self._cut = (np.concatenate([forks[:0], *it]) for it in (view_of, cut_of))
        self._members = np.concatenate(members)
        self._view_by_node, self._cut_by_node = (
            np.append(it, 0)[self.test] for it in (self._view, self._cut)
        )
        self.viewed = np.array([feature for feature, _, _ in self._views], np.intp)

    def bins(self, features: Floats) -> Bins:
        """Reduce features (rows, used) to all that the trees can tell of them."""
        most = max((len(points) + 1 for _, _, points in self._views), default=0)
        bins = np.empty((len(self._views), len(features)), np.min_scalar_type(most))
        for view, (feature, way, points) in enumerate(self._views):
            cells = features[:, feature]
            places = np.searchsorted(points, cells)  # NaN sorts last
            if way == _CATEGORIES:
                places[np.append(points, np.nan)[places] != cells] = len(points)
            if way != _GAPS_RIGHT:
                places[np.isnan(cells)] = 0 if way == _GAPS_LEFT else len(points) + 1
            bins[view] = places
        return bins

    def going_left(self, tests: Indices, bins: Bins) -> Bits:
        """Return the rows that each test sends left: (tests, words)."""
        rows = bins.shape[1]
        found = np.empty((len(tests), words_for(rows)), np.uint64)
        for batch in batches(len(tests), rows // 4):
            cells, cuts = bins[self._view[tests[batch]]], self._cut[tests[batch], None]
            left = cells <= cuts.astype(bins.dtype)
            if (of_sets := cuts[:, 0] < 0).any():
                left[of_sets] = self._members.take(~cuts[of_sets] + cells[of_sets])
            found[batch] = packed(left)
        return found

    def outputs(self, bins: Bins) -> Floats:
        """Send each row down each tree: (rows, outputs)."""
        rows, trees = bins.shape[1], self.trees
        found = np.tile(self.intercept, (rows, 1))
        view, cut, children = self._view_by_node, self._cut_by_node, self._children.ravel()
        for batch in batches(rows, trees * 4):
            count, cells = batch.stop - batch.start, bins[:, batch].T.ravel()
            ends = np.empty(count * trees, np.intp)
            nodes, places = np.tile(self._roots, count), np.arange(len(ends))
            starts = places // max(trees, 1) * len(bins)
            while len(nodes):
                cell, cuts = cells.take(starts + view.take(nodes)), cut.take(nodes)
                left = cell <= cuts
                if self._members.size and (of_sets := cuts < 0).any():
                    left[of_sets] = self._members.take(~cuts[of_sets] + cell[of_sets])
                ends[places] = nodes = children.take(2 * nodes + left)
                going = np.flatnonzero(children.take(2 * nodes) >= 0)
                nodes, places, starts = nodes.take(going), places.take(going), starts.take(going)
            reached = (np.ones(len(ends)), ends, np.arange(count + 1) * trees)
            found[batch] += (csr_array(reached, (count, len(view))) @ self.value).toarray()
        return found


def _leaf_values(trees: Sequence[Tree], starts: Indices, outputs: int) -> csr_array:
    cells = []
    for tree, start in zip(trees, starts, strict=False):
        value = np.asarray(tree.value, np.float64).reshape(np.size(tree.left), -1)
        nodes, columns = np.nonzero(value * (np.asarray(tree.left) < 0)[:, None])
        cells.append((value[nodes, columns], start + nodes, tree.output + columns))
    values, nodes, columns = map(np.concatenate, zip(*cells, strict=True))
    return csr_array((values, (nodes, columns)), shape=(starts[-1], outputs))
