"""``TreeGame``: sums the values of all leaves against a background, for many rows at once.

Leaves are taken a block at a time, to bound memory. Each group of leaves goes by the cheaper of two
exact routes: a table for all patterns, which is cached, or a count for the patterns at hand.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property, partial
from typing import Generic, TypeVar

import numpy as np
from scipy.sparse import csc_array

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.trees import leaf
from chunkwise.attribution.trees.bits import (
    Bits,
    batches,
    everyone,
    numbered,
    patterns,
    sizes,
    unpacked,
)
from chunkwise.attribution.trees.ensemble import Bins, Ensemble, LeafBlock, LeafGroup

_Entry = TypeVar("_Entry", LeafBlock, Floats)

_ROWS_AT_ONCE = 2**15
_BLOCK_CELLS = 2**27  # leaves × rows; the conditions on the way to those leaves then take 32 MB
_CACHE_BYTES = 2**27

_CASES_AT_ONCE = 2**20  # leaves × rows × slots
_MOST_SLOTS_NUMBERED = 40  # so that a leaf and a pattern fit in one integer


class TreeGame:
    """The games of a sum of trees, one for each row. The players are groups of columns.

    A coalition's score is the mean output over the background, with the coalition's columns set to
    the row's. ``column_of`` maps the trees' features to columns, and ``group_of`` columns to
    groups.

    Threads may share one. Its caches only grow, and they decide only between exact routes, so a
    race costs time and changes no result beyond rounding.
    """

    def __init__(
        self, ensemble: Ensemble, background: Floats, column_of: Indices, group_of: Indices
    ) -> None:
        self._ensemble, self._column_of, self._group_of = ensemble, column_of, group_of
        self._groups, self._outputs = int(group_of.max()) + 1, len(ensemble.intercept)
        self._background = Background(ensemble, ensemble.bins(background))
        self._rows_so_far: Counter[int | None] = Counter()  # by refined group

    @cached_property
    def base(self) -> Floats:
        """Return the background's mean output."""
        nobody = np.zeros((1, self._groups), bool)
        return np.asarray(self._coalitions(nobody, self._background.bins[:, :1])[0, 0])

    def scores(self, features: Floats) -> Floats:
        return self._in_batches(self._ensemble.outputs, features)

    def values(self, features: Floats) -> Floats:
        """Return the groups' Shapley values: (rows, groups, outputs)."""
        return self._in_batches(partial(self._values, None), features)

    def column_values(self, features: Floats) -> Floats:
        """Return the columns' Owen values: (rows, columns, outputs)."""
        widths = np.bincount(self._group_of)
        found = np.zeros((len(features), len(self._group_of), self._outputs))
        if (is_alone := widths[self._group_of] == 1).any():
            found[:, is_alone] = self.values(features)[:, self._group_of[is_alone]]
        for group in np.flatnonzero(widths > 1).tolist():
            of_columns = self._in_batches(partial(self._values, group), features)
            found[:, self._group_of == group] = of_columns
        return found

    def coalitions(self, features: Floats, masks: Masks) -> Floats:
        """Return the mean output with some groups set to each row's: (rows, masks, outputs)."""
        return self._in_batches(partial(self._coalitions, masks), features)

    def _in_batches(self, work: Callable[[Bins], Floats], features: Floats) -> Floats:
        runs = batches(len(features), 1, _ROWS_AT_ONCE)
        return np.concatenate([work(self._ensemble.bins(features[run])) for run in runs])

    def _values(self, refined: int | None, bins: Bins) -> Floats:
        """Return the groups' Shapley values, or the Owen values of a ``refined`` one's columns."""
        player_of, first, players = self._group_of, 0, self._groups
        if refined is not None:  # its columns become players, numbered after the groups
            first, is_piece = self._groups, self._group_of == refined
            player_of = np.where(is_piece, first + np.cumsum(is_piece) - 1, player_of)
            players = int(is_piece.sum())
        self._rows_so_far[refined] += bins.shape[1]
        found = np.zeros((players, self._outputs, bins.shape[1]))
        for block in self._background.each_block(player_of[self._column_of], first):
            _add_values(found, block, bins, first, self._rows_so_far[refined])
        return found.transpose(2, 0, 1)

    def _coalitions(self, masks: Masks, bins: Bins) -> Floats:
        found = np.zeros((len(masks), self._outputs, bins.shape[1]))
        for block in self._background.each_block(self._group_of[self._column_of]):
            _add_scores(found, block, bins, masks)
        return found.transpose(2, 0, 1) + self._ensemble.intercept


class _BoundedCache(Generic[_Entry]):
    """A cache that keeps the first entries for as long as it has room, and never evicts."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}
        self.room = _CACHE_BYTES

    def __contains__(self, key: Hashable) -> bool:
        return key in self._entries

    def get(self, key: Hashable, make: Callable[[], _Entry]) -> _Entry:
        found = self._entries[key] if key in self._entries else make()
        if key not in self._entries and (size := found.nbytes) <= self.room:
            self._entries[key], self.room = found, self.room - size
        return found


class Background:
    """The background's rows as bins, with caches of what has been computed from them."""

    def __init__(self, ensemble: Ensemble, bins: Bins) -> None:
        self.ensemble, self.bins, self.rows = ensemble, bins, int(bins.shape[1])
        self.blocks, self.tables = _BoundedCache[LeafBlock](), _BoundedCache[Floats]()

    def each_block(self, player_of: Indices, first: int = 0) -> Iterator["BackgroundBlock"]:
        """Yield the leaves a block at a time, for one assignment of features to players."""
        each = max(self.rows, _ROWS_AT_ONCE)
        for run in batches(len(self.ensemble.leaves), each, _BLOCK_CELLS):
            key = player_of.tobytes(), first, run.start
            block = self.blocks.get(key, partial(LeafBlock, self.ensemble, run, player_of, first))
            yield BackgroundBlock(block, self, key)


class BackgroundBlock:
    """A block of leaves with the background, whose rows are read only if they are needed."""

    def __init__(self, leaves: LeafBlock, background: Background, key: Hashable) -> None:
        self.leaves, self._background, self._key = leaves, background, key
        self.rows, self.tables = background.rows, background.tables

    @cached_property
    def meeting(self) -> Bits:
        return self.leaves.meeting(self._background.bins)

    def key(self, kind: str, leaf_group: LeafGroup, part: slice) -> Hashable:
        return self._key, kind, leaf_group.slots, leaf_group.others, part.start

    def shares(self, leaf_group: LeafGroup, part: slice) -> Floats:
        return leaf.hidden_shares(self.meeting, leaf_group.conditions[:, part], self.rows)


def _add_values(found: Floats, block: BackgroundBlock, bins: Bins, first: int, asked: int) -> None:
    """Add a block's values to ``found`` (players, outputs, rows), numbered from ``first``.

    ``asked`` counts these rows and all earlier ones, since a cached table pays off over them all.
    """
    players, _, rows = found.shape
    meeting, flat = block.leaves.meeting(bins), found.reshape(-1, rows)
    for leaf_group in block.leaves.leaf_groups:
        pieces = leaf_group.slots - leaf_group.others
        table_bytes = 8 * pieces * leaf_group.leaves * 2**leaf_group.slots
        fits = table_bytes <= block.tables.room
        is_cached = block.key("values", leaf_group, slice(0, 0)) in block.tables
        by_table = is_cached or leaf.pays_to_tabulate(
            leaf_group.slots, pieces, leaf_group.leaves, asked if fits else rows, block.rows
        )
        route = _looked_up if by_table else _counted
        for run, values in route(block, leaf_group, meeting, rows):
            targets = leaf_group.players[leaf_group.others :, run] - first
            flat += _summing_matrix(leaf_group, run, targets, players) @ values.reshape(-1, rows)


def _looked_up(
    block: BackgroundBlock, leaf_group: LeafGroup, meeting: Bits, rows: int
) -> Iterator[tuple[slice, Floats]]:
    """Yield runs of leaves with their values (pieces, leaves, rows), from cached tables."""
    pieces = leaf_group.slots - leaf_group.others
    for part in batches(leaf_group.leaves, pieces << leaf_group.slots):
        key = block.key("values", leaf_group, part)
        table = block.tables.get(key, partial(_table, block, leaf_group, part))
        for run in batches(table.shape[1], rows * pieces):
            among = slice(part.start + run.start, part.start + run.stop)
            met = patterns(meeting[leaf_group.conditions[:, among]], rows)
            cells = met + (np.arange(run.start, run.stop) << leaf_group.slots)[:, None]
            yield among, table.reshape(pieces, -1).take(cells, axis=1, mode="clip")


def _table(block: BackgroundBlock, leaf_group: LeafGroup, part: slice) -> Floats:
    return leaf.tabulated(block.shares(leaf_group, part), leaf_group.others)


def _counted(
    block: BackgroundBlock, leaf_group: LeafGroup, meeting: Bits, rows: int
) -> Iterator[tuple[slice, Floats]]:
    """Yield the same as ``_looked_up``, by counting for only the patterns that occur."""
    for run in batches(leaf_group.leaves, rows * leaf_group.slots, _CASES_AT_ONCE):
        conditions = leaf_group.conditions[:, run]
        cases = inverse = np.arange(conditions.shape[1] * rows)
        if leaf_group.slots <= _MOST_SLOTS_NUMBERED:  # rows of one pattern are counted once
            met = patterns(meeting[conditions], rows).astype(np.intp).ravel()
            _, cases, inverse = np.unique(met + (cases // rows << leaf_group.slots), True, True)
        flags = unpacked(meeting[conditions], rows).reshape(leaf_group.slots, -1)[:, cases] > 0
        asked = conditions[:, cases // rows]
        values = leaf.counted(block.meeting, asked, flags, leaf_group.others, block.rows)
        yield run, values.take(inverse, axis=1)


def _summing_matrix(leaf_group: LeafGroup, run: slice, targets: Indices, players: int) -> csc_array:
    """Return the matrix that scales values (pieces × leaves) by leaf and sums them by player."""
    value, outputs = leaf_group.value, leaf_group.value.shape[1]
    ends = value.indptr[run.start : run.stop + 1]
    cells, widths = slice(ends[0], ends[-1]), np.diff(ends)
    places = np.repeat(targets, widths, axis=1) * outputs + value.indices[cells]
    starts = np.concatenate([[0], np.cumsum(np.tile(widths, len(targets)))])
    data = np.tile(value.data[cells], len(targets))
    return csc_array((data, places.ravel(), starts), shape=(players * outputs, targets.size))


def _add_scores(found: Floats, block: BackgroundBlock, bins: Bins, masks: Masks) -> None:
    """Add a block's part of each coalition's score to ``found`` (masks, outputs, rows)."""
    rows, meeting = bins.shape[1], block.leaves.meeting(bins)
    by_player = np.ascontiguousarray(masks.T).view(np.uint8)
    for leaf_group in block.leaves.leaf_groups:
        is_cached = block.key("shares", leaf_group, slice(0, 0)) in block.tables
        by_table = is_cached or leaf.pays_to_tabulate_shares(
            leaf_group.slots, len(masks), rows, block.rows
        )
        value = leaf_group.value.toarray()
        for part in batches(leaf_group.leaves, 2**leaf_group.slots if by_table else 1):
            if by_table:
                key = block.key("shares", leaf_group, part)
                table = block.tables.get(key, partial(block.shares, leaf_group, part))
            for run in batches(part.stop - part.start, max(rows, len(masks))):
                among = slice(part.start + run.start, part.start + run.stop)
                failed = patterns(~meeting[leaf_group.conditions[:, among]], rows)  # (leaves, rows)
                kept = np.ascontiguousarray(numbered(by_player[leaf_group.players[:, among]]).T)
                for some in batches(len(masks), failed.size):
                    reached = (kept[some, :, None] & failed) == 0  # (masks, leaves, rows)
                    if by_table:
                        cells = kept[some] * np.intp(table.shape[1])
                        shares = table.take(cells + np.arange(run.start, run.stop))
                    else:
                        shares = _counted_shares(
                            block, leaf_group, among, masks[some], reached.any(axis=2)
                        )
                    found[some] += (shares[:, None] * value[among].T) @ reached.astype(np.float64)


def _counted_shares(
    block: BackgroundBlock, leaf_group: LeafGroup, among: slice, masks: Masks, wanted: Masks
) -> Floats:
    """Count the background's rows that meet the hidden conditions: (masks, leaves)."""
    shares, (mask, at) = np.zeros(wanted.shape), np.nonzero(wanted)
    anyone = everyone(block.rows)
    for batch in batches(len(mask), len(anyone)):
        leaves = among.start + at[batch]
        reaching = np.tile(anyone, (len(leaves), 1))
        for players, conditions in zip(leaf_group.players, leaf_group.conditions, strict=True):
            hidden = np.flatnonzero(~masks[mask[batch], players[leaves]])
            reaching[hidden] &= block.meeting[conditions[leaves[hidden]]]
        shares[mask[batch], at[batch]] = sizes(reaching) / block.rows
    return shares
