"""The values of leaves for every pattern that a row can have, worked out once.

A leaf has a *slot* for each player on its path, in the order in which they first appear. With the
players in S kept, a leaf that is worth 1 adds

    f(S) = [the row meets the conditions of the players in S]
           × the share of the background that meets all the other conditions

So the values depend on the row only through its *pattern*: which of the conditions it fails. That
holds only if each feature on the path belongs to one player.

A tree with few distinct tests, as CatBoost's are, gets one table for all its leaves. A row's
pattern is then which of those tests it fails.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.trees.bits import Bits, count_of
from chunkwise.attribution.trees.blocks import WORDS, both, load, size, store, where
from chunkwise.attribution.trees.ensemble import Bins, Ensemble, Int32s, LeafValues
from chunkwise.compiled import compiled

MOST_TESTS_MERGED = 8
_ROWS_AT_ONCE = 256  # whose patterns and values stay in the processor's first cache


class Slots:
    """The slots on the path to each node, for one assignment of features to players.

    ``player_of`` is by feature, and negative for a feature of several players or none. Values are
    wanted for the *pieces*, which are the players from ``first`` on.
    """

    def __init__(self, ensemble: Ensemble, player_of: Indices, first: int) -> None:
        self.first, self._outputs = first, np.diff(ensemble.leaf_values[0])
        self.player, below = np.zeros_like(ensemble.parent), ensemble.parent >= 0  # of each branch
        self.player[below] = player_of[ensemble.feature[ensemble.parent[below]]]
        self.slot, self.count, self.pieces = _slots(
            ensemble.preorder, ensemble.parent, self.player, first
        )

    def widths(self, nodes: Indices) -> Indices:
        """Return how many values each node has for one pattern: none, unless it is a leaf."""
        return np.asarray(self.pieces[nodes] * self._outputs[nodes])

    def table_sizes(self, leaves: Indices) -> Floats:
        return np.asarray(self.widths(leaves) * 2.0 ** self.count[leaves].clip(max=99))


@compiled
def _slots(
    preorder: Indices, parent: Indices, player: Indices, first: int
) -> tuple[Indices, Indices, Indices]:
    slot, count, pieces = np.zeros_like(parent), np.zeros_like(parent), np.zeros_like(parent)
    players = np.empty_like(parent)  # of the current path's slots
    for node in preorder:
        if parent[node] < 0:
            continue
        at, before = 0, count[parent[node]]
        while at < before and players[at] != player[node]:
            at += 1
        players[at], slot[node] = player[node], at
        count[node] = before + (at == before)
        pieces[node] = pieces[parent[node]] + (at == before and player[node] >= first)
    return slot, count, pieces


class _Branches(NamedTuple):
    """The branches on the way to some tables, in preorder. Failing one sets a pattern's bit."""

    depth: Int32s
    side: Int32s  # twice its test's number, and one more for a left branch
    bit: Int32s
    width: Int32s  # of the table that it ends in, or 0


@dataclass(frozen=True)
class Tables:
    """Tables (patterns, width) laid end to end, and what each of their columns adds to."""

    ensemble: Ensemble
    branches: _Branches
    cells: Floats
    targets: Int32s  # piece × outputs + output
    ends: Int32s  # for each table: its branch, width, first cell and first target

    @classmethod
    def of(
        cls,
        ensemble: Ensemble,
        branches: _Branches,
        slots: Indices,
        cells: Floats,
        targets: Indices,
    ) -> "Tables":
        """Each table has a pattern for every subset of its ``slots``."""
        last = np.flatnonzero(branches.width)
        widths = branches.width[last]
        starts = (np.cumsum(sizes) - sizes for sizes in (widths << slots, widths))
        ends = np.column_stack([last, widths, *starts]).astype(np.int32)
        return cls(ensemble, branches, cells, targets.astype(np.int32), ends)

    @cached_property
    def _ends_by_width(self) -> Int32s:
        """In this order the processor foresees how long each table's loop is."""
        return np.asarray(self.ends[np.argsort(self.ends[:, 1], kind="stable")])

    def add_values(self, found: Floats, bins: Bins) -> None:
        """Add to ``found``, which is (pieces × outputs, rows)."""
        tests = self.ensemble.view, self.ensemble.cut, self.ensemble.members, bins
        if bins.shape[1] == 1:
            _look_up_one(
                self.branches, self._ends_by_width, self.cells, self.targets, *tests, found
            )
        else:
            _look_up(self.branches, self.ends, self.cells, self.targets, *tests, found)


def tabulated(
    ensemble: Ensemble,
    slots: Slots,
    leaves: Indices,
    going_left: tuple[Bits, Indices],
    rows: int,
    chances: Floats,
) -> Tables:
    """Return the tables of some leaves, which must be in preorder.

    ``going_left`` has sets of the background's ``rows``, the last being all of them, and then each
    node's place among those.
    """
    nodes = ensemble.preorder[ensemble.on_paths(leaves)[ensemble.preorder]]
    nodes = nodes[ensemble.parent[nodes] >= 0]
    side = 2 * ensemble.test[ensemble.parent[nodes]] + ensemble.is_left[nodes]
    branches = _branches(ensemble.depth[nodes], side, 1 << slots.slot[nodes], slots.widths(nodes))
    cells = np.empty(int(slots.table_sizes(leaves).sum()))
    targets = np.empty(branches.width.sum(), np.intp)
    paths = ensemble.parent, ensemble.is_left, slots.slot, slots.count, slots.player, slots.first
    worth = ensemble.leaf_values, len(ensemble.intercept)
    _tabulate(leaves, *paths, *worth, *going_left, rows, chances, cells, targets)
    tables = Tables.of(ensemble, branches, slots.count[leaves], cells, targets)
    tree = ensemble.tree_of[nodes]
    return _merged(tables, tree) if ensemble.tests_in[tree].max() <= MOST_TESTS_MERGED else tables


def _branches(*arrays: Indices) -> _Branches:
    return _Branches(*(each.astype(np.int32) for each in arrays))


def _merged(tables: Tables, tree: Indices) -> Tables:
    """Add up the tables of each tree. ``tree`` is by branch."""
    tree = np.unique(tree, return_inverse=True)[1]
    tests, tests_in, rank = _distinct_in_each(tree, tables.branches.side >> 1)
    targets, widths, place = _distinct_in_each(tree.repeat(tables.branches.width), tables.targets)
    sizes = widths << tests_in
    cells, of_trees = np.zeros(sizes.sum()), (np.cumsum(sizes) - sizes, widths, tests_in)
    _add_up(tables.branches, tables.ends, tables.cells, tree, rank, place, *of_trees, cells)
    # A tree's tests are then one chain of left branches.
    level, width = (
        np.arange(len(tests)) - (np.cumsum(tests_in) - tests_in).repeat(tests_in),
        0 * tests,
    )
    width[np.cumsum(tests_in) - 1] = widths
    branches = _branches(level + 1, 2 * tests + 1, 1 << level, width)
    return Tables.of(tables.ensemble, branches, tests_in, cells, targets)


def _distinct_in_each(tree: Indices, numbers: Int32s) -> tuple[Indices, Indices, Indices]:
    """Return each tree's distinct numbers, how many it has, and each number's place among them."""
    span = int(numbers.max()) + 1
    keys, place = np.unique(tree * span + numbers, return_inverse=True)
    counts = np.bincount(keys // span)
    return keys % span, counts, place - (np.cumsum(counts) - counts)[tree]


@compiled
def _add_up(
    branches: _Branches,
    ends: Int32s,
    cells: Floats,
    tree: Indices,
    rank: Indices,
    place: Indices,
    starts: Indices,
    widths: Indices,
    tests_in: Indices,
    merged: Floats,
) -> None:
    """For every way that a tree's tests can fail, find each leaf's pattern and add its values."""
    depth, side, bit, width = branches
    failed, leaf = np.zeros((depth.max() + 1, 1 << MOST_TESTS_MERGED), np.intp), 0
    for at in range(len(depth)):
        own = tree[at]
        for ways in range(1 << tests_in[own]):
            fails = (ways >> rank[at] & 1) == (side[at] & 1)
            failed[depth[at], ways] = pattern = failed[depth[at] - 1, ways] | bit[at] * fails
            for column in range(width[at]):
                cell = starts[own] + ways * widths[own] + place[ends[leaf, 3] + column]
                merged[cell] += cells[ends[leaf, 2] + pattern * width[at] + column]
        leaf += width[at] > 0


@compiled
def _tabulate(
    leaves: Indices,
    parent: Indices,
    is_left: Masks,
    slot: Indices,
    count: Indices,
    player: Indices,
    first: int,
    values: LeafValues,
    every_output: int,
    going_left: Bits,
    place: Indices,
    rows: int,
    chances: Floats,
    cells: Floats,
    targets: Indices,
) -> None:
    value_starts, outputs, worth = values
    most, start, listed, words = 0, 0, 0, going_left.shape[1]
    for leaf in leaves:
        most = max(most, count[leaf])
    meeting = np.empty((most, words), np.uint64)
    sets, counts = np.empty((1 << most, WORDS), np.uint64), np.empty(1 << most, np.intp)
    player_in, piece_slots = np.empty(most, np.intp), np.empty(most, np.intp)
    for leaf in leaves:
        slots, node = count[leaf], leaf
        for at in range(slots):
            for word in range(0, words, WORDS):
                store(meeting, at, word, load(going_left, len(going_left) - 1, word))
        while parent[node] >= 0:
            at, test = slot[node], place[parent[node]]
            for word in range(0, words, WORDS):
                left = load(going_left, test, word)
                store(meeting, at, word, where(load(meeting, at, word), left, is_left[node]))
            player_in[at], node = player[node], parent[node]
        pieces = of_pieces = 0
        for at in range(slots):
            if player_in[at] >= first:
                piece_slots[pieces], pieces, of_pieces = at, pieces + 1, of_pieces | 1 << at
        width = pieces * (value_starts[leaf + 1] - value_starts[leaf])
        _count_meeting(meeting, slots, going_left, sets, counts)

        # First, what each coalition adds to each piece, filed under the players that it hides.
        for column in range(width):
            at, entry = piece_slots[column % pieces], value_starts[leaf] + column // pieces
            targets[listed + column] = (player_in[at] - first) * every_output + outputs[entry]
            for hidden in range(1 << slots):
                inner, outer = count_of(hidden & of_pieces), count_of(hidden & ~of_pieces)
                is_hidden = hidden >> at & 1
                weight = chances[pieces - inner - 1 + is_hidden, inner - is_hidden]
                weight *= chances[slots - pieces - outer, outer] * (1 - 2 * is_hidden)
                cells[start + hidden * width + column] = (
                    weight * counts[hidden] * worth[entry] / rows
                )
        # A pattern's values are the sum over the coalitions that hide every player that it fails.
        end = start + (width << slots)
        for at in range(slots):
            half = width << at
            for low in range(start, end, 2 * half):
                for cell in range(np.uint64(low), np.uint64(low + half)):
                    cells[cell] += cells[cell + np.uint64(half)]
        start, listed = end, listed + width


@compiled
def _count_meeting(
    meeting: Bits, slots: int, going_left: Bits, sets: Bits, counts: Indices
) -> None:
    """For each subset of the slots, count the rows that meet all its conditions."""
    for subset in range(1 << slots):
        counts[subset] = 0
    for word in range(0, going_left.shape[1], WORDS):
        anyone = load(going_left, len(going_left) - 1, word)
        store(sets, 0, 0, anyone)
        counts[0] += size(anyone)
        for at in range(slots):
            meets = load(meeting, at, word)
            for fewer in range(1 << at):
                block = both(load(sets, fewer, 0), meets)
                store(sets, fewer + (1 << at), 0, block)
                counts[fewer + (1 << at)] += size(block)


# Below, indices are unsigned so that the compiled loops need not allow for negative ones.


@compiled
def _look_up(
    branches: _Branches,
    ends: Int32s,
    cells: Floats,
    targets: Int32s,
    view: Int32s,
    cut: Int32s,
    members: Masks,
    bins: Bins,
    found: Floats,
) -> None:
    depth, side, bit, width = branches
    failed = np.zeros((depth.max() + 1, _ROWS_AT_ONCE), np.uint32)  # the patterns along a path
    for begin in range(0, bins.shape[1], _ROWS_AT_ONCE):
        rows, shift, table = min(_ROWS_AT_ONCE, bins.shape[1] - begin), np.uint64(begin), 0
        for at in range(len(depth)):
            here, above, own = np.uint64(depth[at]), np.uint64(depth[at] - 1), np.uint32(bit[at])
            seen, last, is_left = (
                np.uint64(view[side[at] >> 1]),
                cut[side[at] >> 1],
                side[at] & 1 == 1,
            )
            if last >= 0:
                for row in range(rows):
                    fails = (bins[seen, shift + np.uint64(row)] <= last) != is_left
                    failed[here, row] = failed[above, row] | (own if fails else np.uint32(0))
            else:
                for row in range(rows):
                    fails = members[~last + bins[seen, shift + np.uint64(row)]] != is_left
                    failed[here, row] = failed[above, row] | (own if fails else np.uint32(0))
            for column in range(width[at]):
                cell, step = np.uint64(ends[table, 2] + column), np.uint64(width[at])
                target = np.uint64(targets[ends[table, 3] + column])
                for row in range(rows):
                    found[target, shift + np.uint64(row)] += cells[cell + failed[here, row] * step]
            table += width[at] > 0


@compiled
def _look_up_one(
    branches: _Branches,
    ends: Int32s,
    cells: Floats,
    targets: Int32s,
    view: Int32s,
    cut: Int32s,
    members: Masks,
    bins: Bins,
    found: Floats,
) -> None:
    """Do the same for one row, with no branch that depends on it."""
    depth, side, bit, _ = branches
    fails = np.empty(2 * len(view), np.uint8)
    for test in range(len(view)):
        cell = bins[view[test], 0]
        goes_left = cell <= cut[test] if cut[test] >= 0 else members[~cut[test] + cell]
        fails[2 * test], fails[2 * test + 1] = goes_left, not goes_left
    on_path, failed = np.zeros(depth.max() + 1, np.int32), np.empty_like(depth)
    for at in range(len(depth)):
        pattern = on_path[np.uint64(depth[at] - 1)] | bit[at] * fails[np.uint64(side[at])]
        failed[at] = on_path[np.uint64(depth[at])] = pattern
    # Reading each line's first cell in a loop of its own lets many reads from memory overlap.
    starts, firsts = np.empty(len(ends), np.uint64), np.empty(len(ends))
    for table in range(len(ends)):
        starts[table] = ends[table, 2] + failed[np.uint64(ends[table, 0])] * ends[table, 1]
        firsts[table] = cells[starts[table]]
    for table in range(len(ends)):
        width, first = np.uint64(ends[table, 1]), np.uint64(ends[table, 3])
        found[np.uint64(targets[first]), 0] += firsts[table]
        for column in range(np.uint64(1), width):
            found[np.uint64(targets[first + column]), 0] += cells[starts[table] + column]
