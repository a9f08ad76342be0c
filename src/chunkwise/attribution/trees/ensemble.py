"""A sum of binary trees in one form, whichever library grew them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.trees.bits import Bits, batches, words_for
from chunkwise.compiled import compiled

Int32s = NDArray[np.int32]
Bins = Int32s  # (views, rows)
# Where each node's entries start, and then each entry's output and value.
LeafValues = tuple[Indices, Indices, Floats]

# A view is a feature together with how a node reads it: as a number with missing values sent right,
# as one with missing values sent left, or as a category. A row has one bin in each view.
_GAPS_RIGHT, _GAPS_LEFT, _CATEGORIES = _WAYS = range(3)


@dataclass(frozen=True)
class Tree:
    """One tree, as arrays by node. A row goes left if its feature is at most the threshold."""

    left: ArrayLike  # negative at a leaf
    right: ArrayLike
    feature: ArrayLike
    threshold: ArrayLike
    missing_left: ArrayLike  # where NaN goes
    value: ArrayLike  # (nodes,) or (nodes, outputs); only the leaves' are read
    output: int = 0  # the first output that its values add to
    # For the nodes that test a category instead: the codes that go left.
    categories: Mapping[int, ArrayLike] = field(default_factory=dict)


class Ensemble:
    """The nodes of all trees in one array. A node's index also names the branch into it."""

    def __init__(self, trees: Sequence[Tree], intercept: Floats) -> None:
        counts = [np.size(tree.left) for tree in trees]
        starts = np.cumsum([0, *counts])

        def joined(name: str, dtype: type) -> NDArray[Any]:
            return np.concatenate([np.asarray(getattr(tree, name), dtype) for tree in trees])

        left, right, feature = (joined(name, np.intp) for name in ("left", "right", "feature"))
        forks, shift = np.flatnonzero(left >= 0), np.repeat(starts[:-1], counts)
        self.children = np.where(left >= 0, shift + np.array([right, left]), -1).T.copy()
        self.parent = np.full(len(left), -1)
        self.parent[self.children[forks]] = forks[:, None]
        self.is_left = np.zeros(len(left), bool)
        self.is_left[self.children[forks, 1]] = True
        # From here on, features are numbered among those that some tree uses.
        self.feature = np.zeros(len(left), np.intp)
        self.used, self.feature[forks] = np.unique(feature[forks], return_inverse=True)

        self.value = _leaf_values(trees, starts, len(intercept))  # (nodes, outputs)
        is_root = np.arange(len(left)) == shift  # what was pruned away has no parent either
        self.intercept: Floats = intercept + is_root @ self.value  # and trees that are one leaf
        self.roots = np.flatnonzero(is_root & (left >= 0))
        self.trees = len(self.roots)
        self.leaf_values = self.values_of(np.arange(len(left)))
        self.preorder, self.depth = _preorder(self.roots, self.children)
        depths = self.depth[self.preorder]
        self.leaves = self.preorder[np.diff(self.value.indptr)[self.preorder] > 0]
        by_depth = self.preorder[np.argsort(depths, kind="stable")]
        self._levels = np.split(by_depth, np.cumsum(np.bincount(depths)))[1:-1]  # below the roots

        categories = {
            start + node: np.asarray(codes, np.float64)
            for tree, start in zip(trees, starts, strict=False)
            for node, codes in tree.categories.items()
        }
        self._missing_left = joined("missing_left", bool)
        way = self._missing_left.astype(np.intp)
        way[list(categories)] = _CATEGORIES
        self._index(forks, way, joined("threshold", np.float64), categories)
        self.tree_of = np.repeat(np.arange(len(trees)), counts)  # by node
        used_in = np.unique(self.tree_of[forks] * len(self.cut) + self.test[forks])
        self.tests_in = np.bincount(used_in // max(len(self.cut), 1), minlength=len(trees))

    def _index(
        self, forks: Indices, way: Indices, threshold: Floats, categories: Mapping[int, Floats]
    ) -> None:
        """Number the distinct tests, and turn each into a question about a row's bin."""
        self.test = np.zeros(len(way), np.intp)  # by node
        views: list[tuple[int, int, Floats]] = []  # feature, way, thresholds or codes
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
            view_of.append(np.full(len(cuts), len(views)))
            cut_of.append(cuts)
            views.append((*divmod(int(key), len(_WAYS)), points))
        # By test: the last bin that goes left, or the complement of where its flags start.
        self.view, self.cut = (
            np.concatenate([forks[:0], *it]).astype(np.int32) for it in (view_of, cut_of)
        )
        self.members: Masks = np.concatenate(members)
        self._points = np.concatenate([np.zeros(0), *(points for _, _, points in views)])
        ends = np.cumsum([len(points) for _, _, points in views])
        described = [(*it[:2], end - len(it[2]), end) for it, end in zip(views, ends, strict=True)]
        self._views = np.array(described, np.intp).reshape(-1, 4)
        self.viewed: Indices = self._views[:, 0]
        # A feature's tests are numbered in a row, from its start.
        self.test_starts = np.searchsorted(self.viewed[self.view], np.arange(len(self.used) + 1))

    def values_of(self, nodes: Indices) -> LeafValues:
        own = self.value[nodes]
        return own.indptr.astype(np.intp), own.indices.astype(np.intp), own.data

    def on_paths(self, leaves: Indices) -> Masks:
        """Say which nodes are on the way to any of these leaves."""
        found, nodes = np.zeros(len(self.parent) + 1, bool), leaves
        found[-1] = True  # which stands for a root's parent
        while len(nodes):
            found[nodes] = True
            nodes = self.parent[nodes]
            nodes = nodes[~found[nodes]]
        return found[:-1]

    def forks_above(self, leaves: Indices) -> Indices:
        return np.flatnonzero(self.on_paths(leaves) & (self.children[:, 0] >= 0))

    def leaves_below(self, features: Masks) -> Indices:
        """Return the leaves whose paths test any of these features."""
        is_below = np.zeros(len(self.parent), bool)
        if features.any():
            for nodes in self._levels:
                forks = self.parent[nodes]
                is_below[nodes] = is_below[forks] | features[self.feature[forks]]
        return np.asarray(self.leaves[is_below[self.leaves]])

    def bins(self, features: Floats) -> Bins:
        """Turn features (rows, used) into bins. Rows in one bin pass exactly the same tests."""
        found = np.empty((len(self._views), len(features)), np.int32)
        _bins(np.array(features, np.float64, order="C"), self._views, self._points, found)
        return found

    def going_left(self, tests: Indices, bins: Bins) -> Bits:
        """Return the rows that each of these ascending tests sends left: (tests, words)."""
        found = np.zeros((len(tests), words_for(bins.shape[1])), np.uint64)
        bins = np.ascontiguousarray(bins)
        _going_left(self.view[tests], self.cut[tests], self.members, bins, found)
        return found

    def going_left_on(self, feature: int, cells: Floats) -> Bits:
        """Return ``going_left`` for all the tests of one feature, given its cells."""
        tests = slice(*self.test_starts[feature : feature + 2])
        view = self.view[tests]
        views = self._views[view[0] : view[-1] + 1].copy()
        views[:, 0] = 0  # the feature's place among the cells
        bins = np.empty((len(views), len(cells)), np.int32)
        _bins(np.array(cells[:, None], order="C"), views, self._points, bins)
        found = np.zeros((len(view), words_for(len(cells))), np.uint64)
        _going_left(view - view[0], self.cut[tests], self.members, bins, found)
        return found

    def outputs(self, bins: Bins) -> Floats:
        """Send each row down each tree: (rows, outputs)."""
        found = np.tile(self.intercept, (bins.shape[1], 1))
        nodes, tests = (self.roots, self.children, self.test), (self.view, self.cut, self.members)
        for run in batches(len(found), len(bins)):
            _add_outputs(*nodes, *tests, self.leaf_values, bins[:, run].copy(), found[run])
        return found


def _leaf_values(trees: Sequence[Tree], starts: Indices, outputs: int) -> csr_array:
    cells = []
    for tree, start in zip(trees, starts, strict=False):
        value = np.asarray(tree.value, np.float64).reshape(np.size(tree.left), -1)
        nodes, columns = np.nonzero(value * (np.asarray(tree.left) < 0)[:, None])
        cells.append((value[nodes, columns], start + nodes, tree.output + columns))
    values, nodes, columns = map(np.concatenate, zip(*cells, strict=True))
    return csr_array((values, (nodes, columns)), shape=(starts[-1], outputs))


@compiled
def _preorder(roots: Indices, children: Indices) -> tuple[Indices, Indices]:
    """Return the nodes with each before those below it, and every node's depth."""
    order, waiting = np.empty(len(children), np.intp), np.empty(len(children), np.intp)
    depth, done = np.zeros(len(children), np.intp), 0
    for root in roots:
        waiting[0], count = root, 1
        while count:
            count -= 1
            order[done] = node = waiting[count]
            done += 1
            for side in range(2 if children[node, 0] >= 0 else 0):
                waiting[count] = child = children[node, side]
                depth[child], count = depth[node] + 1, count + 1
    return order[:done], depth


@compiled
def _bins(features: Floats, views: Indices, points: Floats, found: Bins) -> None:
    """Each of ``views`` is a feature, a way, and where its thresholds or codes begin and end."""
    for view in range(len(views)):
        feature, way, begin, end = views[view, 0], views[view, 1], views[view, 2], views[view, 3]
        for row in range(len(features)):
            cell, place, left = features[row, feature], begin, end - begin
            while left > 1:  # a binary search without a branch to mispredict
                half = left >> 1
                place += half if points[place + half - 1] < cell else 0
                left -= half
            place += left == 1 and points[place] < cell
            if cell != cell:
                place = begin if way == _GAPS_LEFT else end + (way == _CATEGORIES)
            elif way == _CATEGORIES and (place == end or points[place] != cell):
                place = end
            found[view, row] = place - begin


@compiled
def _going_left(view: Int32s, cut: Int32s, members: Masks, bins: Bins, found: Bits) -> None:
    """Add a row to the first threshold that sends it left, and pass it on to the higher ones."""
    begin = 0
    while begin < len(view):
        end, seen = begin + 1, view[begin]
        while cut[begin] >= 0 and end < len(view) and view[end] == seen:
            end += 1
        first_left, test = np.empty(max(cut[end - 1] + 1, 0), np.intp), begin
        for cell in range(len(first_left)):
            test += cell > cut[test]
            first_left[cell] = test
        for row in range(bins.shape[1]):
            cell, bit = bins[seen, row], np.uint64(1) << np.uint64(row & 63)
            if cell < len(first_left):
                found[first_left[cell], row >> 6] |= bit
            elif cut[begin] < 0 and members[~cut[begin] + cell]:
                found[begin, row >> 6] |= bit
        for test in range(begin + 1, end):
            for word in range(found.shape[1]):
                found[test, word] |= found[test - 1, word]
        begin = end


@compiled
def _add_outputs(
    roots: Indices,
    children: Indices,
    test: Indices,
    view: Int32s,
    cut: Int32s,
    members: Masks,
    values: LeafValues,
    bins: Bins,
    found: Floats,
) -> None:
    """All rows go down a level together, so that the processor need not wait for each step."""
    starts, outputs, worth = values
    rows = bins.shape[1]
    node_of, going = np.empty(rows, np.uint64), np.empty(rows, np.uint64)
    for root in roots:
        for row in range(rows):
            node_of[row], going[row] = root, row
        count = rows
        while count:
            before, count = count, 0
            for at in range(before):
                own = going[at]
                asked = np.uint64(test[node_of[own]])
                cell, last = bins[np.uint64(view[asked]), own], cut[asked]
                side = np.uint64(cell <= last if last >= 0 else members[~last + cell])
                node_of[own], going[np.uint64(count)] = children[node_of[own], side], own
                count += children[node_of[own], 0] >= 0
        for row in range(rows):
            node = np.intp(node_of[row])
            for entry in range(starts[node], starts[node + 1]):
                found[row, outputs[entry]] += worth[entry]
