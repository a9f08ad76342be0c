"""A sum of binary trees in one form, whichever library grew them, and its leaves' conditions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array

from chunkwise.arrays import Floats, Indices
from chunkwise.attribution.trees.bits import Bits, batches, everyone, packed, words_for

Bins = NDArray[np.unsignedinteger]  # (views, rows)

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
        """Turn features (rows, used) into bins. Rows in one bin pass exactly the same tests."""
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


@dataclass(frozen=True, eq=False)
class LeafGroup:
    """Leaves that have the same number of conditions, so that they can share arrays.

    A leaf's conditions fill its *slots*, in the order of their players.
    """

    conditions: Indices  # (slots, leaves), among the block's
    players: Indices  # (slots, leaves)
    others: int  # how many of the first slots hold players whose values are not wanted
    value: csr_array  # (leaves, outputs)

    @property
    def slots(self) -> int:
        return len(self.players)

    @property
    def leaves(self) -> int:
        return int(self.players.shape[1])


class LeafBlock:
    """A run of leaves, with the conditions on the paths to them.

    A branch's condition is its own test and all the tests above it that belong to the same player,
    so it *narrows* that player's previous condition. The values of players numbered below ``first``
    are not wanted, and a leaf that has only such players is left out.
    """

    def __init__(self, ensemble: Ensemble, run: slice, player_of: Indices, first: int) -> None:
        self._ensemble = ensemble
        leaf, branch = _paths(ensemble, ensemble.leaves[run])
        player = player_of[ensemble.feature[ensemble.parent[branch]]]
        counted = np.isin(leaf, leaf[player >= first], kind="table")
        key = (leaf * (player.max() + 1) + player)[counted]
        order = np.argsort(key, kind="stable")
        leaf, branch, player = (each[counted][order] for each in (leaf, branch, player))
        opens = np.diff(key[order], prepend=-1) > 0
        steps = np.arange(len(leaf))
        rank = steps - np.maximum.accumulate(steps * opens)  # among the player's tests on the path

        # In order of rank, each condition comes after the one that it narrows.
        nodes = len(ensemble.parent)
        ranked, seen, condition = np.unique(rank * nodes + branch, True, True)
        self._levels = np.flatnonzero(np.diff(ranked // nodes, prepend=0, append=nodes))
        self.narrowed: Indices = np.where(rank[seen] > 0, condition[seen - 1], -1)
        self.is_right = ~ensemble.is_left[branch[seen]]
        tests = ensemble.test[ensemble.parent[branch[seen]]]
        self._tests, self._test = np.unique(tests, return_inverse=True)
        self.player: Indices = player[seen]  # by condition

        closes = np.roll(opens, -1)
        value = ensemble.value[ensemble.leaves[run]]
        self.leaf_groups = list(
            _grouped(leaf[closes], condition[closes], player[closes], first, value)
        )

    @property
    def nbytes(self) -> int:
        return 40 * len(self.player) + sum(16 * it.players.size for it in self.leaf_groups)

    def meeting(self, bins: Bins) -> Bits:
        """Return the rows that meet each condition: (conditions, words)."""
        found = self._ensemble.going_left(self._tests, bins)[self._test]
        np.bitwise_xor(found, everyone(bins.shape[1]), out=found, where=self.is_right[:, None])
        for start, end in pairwise(self._levels):
            found[start:end] &= found[self.narrowed[start:end]]
        return found


def _paths(ensemble: Ensemble, leaves: Indices) -> tuple[Indices, Indices]:
    """Return a (leaf, branch) pair for every branch on each leaf's path, higher branches first."""
    steps, places, nodes = [], np.arange(len(leaves)), leaves
    while len(nodes):
        steps.append((places, nodes))
        nodes = ensemble.parent[nodes]
        goes_on = ensemble.parent[nodes] >= 0
        places, nodes = places[goes_on], nodes[goes_on]
    places, nodes = map(np.concatenate, zip(*reversed(steps), strict=True))
    return places, nodes


def _grouped(
    leaf: Indices, condition: Indices, player: Indices, first: int, value: csr_array
) -> Iterator[LeafGroup]:
    slots = np.bincount(leaf)
    others = np.bincount(leaf[player < first], minlength=len(slots))
    starts = np.cumsum(slots) - slots
    for size, count in sorted({*zip(slots.tolist(), others.tolist(), strict=True)} - {(0, 0)}):
        alike = np.flatnonzero((slots == size) & (others == count))
        at = starts[alike] + np.arange(size)[:, None]
        yield LeafGroup(condition[at], player[at], count, value[alike])
