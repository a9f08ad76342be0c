"""The values of leaves for every pattern that a row can have, worked out once.

A leaf has a *slot* for each player on its path, in the order in which they first appear. With the
players in S kept, a leaf that is worth 1 adds

    f(S) = [the row meets the conditions of the players in S]
           × the share of the background that meets all the other conditions

So the values depend on the row only through its *pattern*: which of the conditions it fails. That
holds only if each feature on the path belongs to one player.
"""

from typing import NamedTuple

import numpy as np

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.trees.bits import Bits, count_of
from chunkwise.attribution.trees.blocks import WORDS, both, load, size, store, where
from chunkwise.attribution.trees.ensemble import Bins, Ensemble, Int32s, LeafValues
from chunkwise.compiled import compiled

_ROWS_AT_ONCE = 256  # whose patterns and values stay in the processor's first cache


class Slots:
    """The slots on the path to each node, for one assignment of features to players.

    ``player_of`` is by feature, and negative for a feature of several players or none. Values are
    wanted for the *pieces*, which are the players from ``first`` on.
    """

    def __init__(self, ensemble: Ensemble, player_of: Indices, first: int) -> None:
        self.first = first
        self.player, below = np.zeros_like(ensemble.parent), ensemble.parent >= 0  # of each branch
        self.player[below] = player_of[ensemble.feature[ensemble.parent[below]]]
        self.slot, self.count, self.pieces = _slots(
            ensemble.preorder, ensemble.parent, self.player, first
        )

    def table_sizes(self, leaves: Indices) -> Floats:
        return np.ldexp(self.pieces[leaves].astype(np.float64), self.count[leaves].clip(max=99))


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
    """The branches on the way to some leaves, in preorder."""

    depth: Int32s
    view: Int32s  # of the test above it, with its cut
    cut: Int32s
    is_left: Masks
    bit: Int32s  # of its slot
    pieces: Int32s  # 0 unless it ends in a leaf
    node: Int32s


class LeafTables:
    """The tables of some leaves, which must be in preorder."""

    def __init__(
        self,
        ensemble: Ensemble,
        slots: Slots,
        leaves: Indices,
        going_left: tuple[Bits, Indices],
        rows: int,
        chances: Floats,
    ) -> None:
        """``going_left`` has sets of the background's ``rows``, the last of them all, and each
        node's place among those.
        """
        self._ensemble = ensemble
        nodes = ensemble.preorder[ensemble.on_paths(leaves)[ensemble.preorder]]
        nodes = nodes[ensemble.parent[nodes] >= 0]
        test, is_leaf = ensemble.test[ensemble.parent[nodes]], ensemble.children[nodes, 0] < 0
        self._branches = _Branches(
            ensemble.depth[nodes].astype(np.int32),
            ensemble.view[test],
            ensemble.cut[test],
            ensemble.is_left[nodes],
            (1 << slots.slot[nodes]).astype(np.int32),
            (slots.pieces[nodes] * is_leaf).astype(np.int32),
            nodes.astype(np.int32),
        )
        sizes = slots.table_sizes(leaves).astype(np.intp)
        self._starts = np.cumsum(sizes) - sizes
        self._tables = np.empty(sizes.sum())  # for each leaf (patterns, pieces)
        self._players = np.empty(slots.pieces[leaves].sum(), np.int32)  # of each leaf's pieces
        paths = ensemble.parent, ensemble.is_left, slots.slot, slots.count, slots.player
        filled = self._tables, self._players
        _tabulate(leaves, *paths, slots.first, *going_left, rows, chances, *filled)

    def add_values(self, found: Floats, bins: Bins) -> None:
        """Add to ``found``, which is (pieces, outputs, rows)."""
        ensemble, tables = self._ensemble, (self._tables, self._starts, self._players)
        _look_up(self._branches, *tables, ensemble.leaf_values, ensemble.members, bins, found)


@compiled
def _tabulate(
    leaves: Indices,
    parent: Indices,
    is_left: Masks,
    slot: Indices,
    count: Indices,
    player: Indices,
    first: int,
    going_left: Bits,
    place: Indices,
    rows: int,
    chances: Floats,
    tables: Floats,
    players: Int32s,
) -> None:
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
                piece_slots[pieces], players[listed + pieces] = at, player_in[at] - first
                pieces, of_pieces = pieces + 1, of_pieces | 1 << at
        _count_meeting(meeting, slots, going_left, sets, counts)

        # First, what each coalition adds to each piece, filed under the players that it hides.
        for hidden in range(1 << slots):
            inner, outer = count_of(hidden & of_pieces), count_of(hidden & ~of_pieces)
            share = counts[hidden] / rows * chances[slots - pieces - outer, outer]
            gain, loss = chances[pieces - inner - 1, inner], chances[pieces - inner, inner - 1]
            for piece in range(pieces):
                weight = -loss if hidden >> piece_slots[piece] & 1 else gain
                tables[start + hidden * pieces + piece] = share * weight
        # A pattern's values are the sum over the coalitions that hide every player that it fails.
        end = start + (pieces << slots)
        for at in range(slots):
            half = pieces << at
            for low in range(start, end, 2 * half):
                for cell in range(np.uint64(low), np.uint64(low + half)):
                    tables[cell] += tables[cell + np.uint64(half)]
        start, listed = end, listed + pieces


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


@compiled
def _look_up(
    branches: _Branches,
    tables: Floats,
    starts: Indices,
    players: Int32s,
    values: LeafValues,
    members: Masks,
    bins: Bins,
    found: Floats,
) -> None:
    depth, view, cut, is_left, bit, pieces, node = branches
    value_starts, outputs, worth = values
    failed = np.zeros((depth.max() + 1, _ROWS_AT_ONCE), np.uint32)  # the patterns along a path
    for begin in range(0, bins.shape[1], _ROWS_AT_ONCE):
        rows, shift = min(_ROWS_AT_ONCE, bins.shape[1] - begin), np.uint64(begin)
        leaf = listed = 0
        for at in range(len(depth)):
            here, seen, last, side = np.uint64(depth[at]), np.uint64(view[at]), cut[at], is_left[at]
            above, own = here - np.uint64(1), np.uint32(bit[at])
            if last >= 0:
                for row in range(rows):
                    fails = (bins[seen, shift + np.uint64(row)] <= last) != side
                    failed[here, row] = failed[above, row] | (own if fails else np.uint32(0))
            else:
                for row in range(rows):
                    fails = members[~last + bins[seen, shift + np.uint64(row)]] != side
                    failed[here, row] = failed[above, row] | (own if fails else np.uint32(0))
            if pieces[at] == 0:
                continue
            width = np.uint64(pieces[at])
            for entry in range(value_starts[node[at]], value_starts[node[at] + 1]):
                output, value = np.uint64(outputs[entry]), worth[entry]
                for piece in range(pieces[at]):
                    player, cell = (
                        np.uint64(players[listed + piece]),
                        np.uint64(starts[leaf] + piece),
                    )
                    for row in range(rows):
                        added = value * tables[cell + failed[here, row] * width]
                        found[player, output, shift + np.uint64(row)] += added
            leaf, listed = leaf + 1, listed + pieces[at]
