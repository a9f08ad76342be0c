"""A sum of trees against a background, as a game for each row that it is asked about."""

from collections.abc import Callable, Hashable, Iterator
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import csc_array

from chunkwise.attribution.game import Floats, Indices, Masks
from chunkwise.attribution.trees import leaf
from chunkwise.attribution.trees.bits import Bits, batches, everyone, patterns, sizes, unpacked
from chunkwise.attribution.trees.ensemble import Bins, Ensemble
from chunkwise.attribution.trees.paths import Block, Bundle

T = TypeVar("T")

_ROWS_AT_ONCE = 2**15
_BLOCK_CELLS = 2**27  # leaves × rows; its conditions then take 32 MB
_KEPT_BYTES = 2**27
_MOST_SLOTS_TABULATED = 17
_MOST_SLOTS_NUMBERED = 48  # so that a leaf and a pattern fit in one integer


class TreeGame:
    """The players are groups of columns, and each of the trees' features belongs to a column."""

    def __init__(
        self, ensemble: Ensemble, background: Floats, column_of: Indices, group_of: Indices
    ) -> None:
        self.ensemble, self._column_of, self._group_of = ensemble, column_of, group_of
        self._groups, self._outputs = int(group_of.max()) + 1, len(ensemble.intercept)
        self._background, self._rows = ensemble.bins(background), len(background)
        each = max(self._rows, _ROWS_AT_ONCE)
        self._runs = list(batches(len(ensemble.leaves), each, _BLOCK_CELLS))
        self._kept: dict[Hashable, Any] = {}
        self._room = _KEPT_BYTES

    def scores(self, features: Floats) -> Floats:
        return self._in_batches(self.ensemble.outputs, features)

    @cached_property
    def base(self) -> Floats:
        """This is the background's mean output."""
        found = self.ensemble.intercept.copy()
        for against in self._blocks(None):
            for bundle in against.block.bundles:
                reaching = np.bitwise_and.reduce(against.meeting[bundle.conditions])
                found += sizes(reaching) @ bundle.value / self._rows
        return found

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
            opened = self._in_batches(partial(self._values, group), features)
            found[:, self._group_of == group] = opened
        return found

    def coalitions(self, features: Floats, masks: Masks) -> Floats:
        """Return the mean output with some groups set to each row's: (rows, masks, outputs)."""
        return self._in_batches(partial(self._coalitions, masks), features)

    def _in_batches(self, work: Callable[[Bins], Floats], features: Floats) -> Floats:
        runs = batches(len(features), 1, _ROWS_AT_ONCE)
        return np.concatenate([work(self.ensemble.bins(features[run])) for run in runs])

    def _keep(self, key: Hashable, make: Callable[[], T]) -> T:
        """Remember what is made first, for as long as there is room."""
        found: Any = self._kept[key] if key in self._kept else make()
        if key not in self._kept and found.nbytes <= self._room:
            self._kept[key], self._room = found, self._room - found.nbytes
        result: T = found
        return result

    def _blocks(self, opened: int | None) -> Iterator["_Against"]:
        """An opened group's columns are players numbered after the groups."""
        player_of, first = self._group_of, 0
        if opened is not None:
            first, is_piece = self._groups, self._group_of == opened
            player_of = np.where(is_piece, first + np.cumsum(is_piece) - 1, player_of)
        for run in self._runs:
            make = partial(Block, self.ensemble, run, player_of[self._column_of], first)
            key = (opened, run.start)
            yield _Against(self._keep(key, make), self._background, key)

    def _values(self, opened: int | None, bins: Bins) -> Floats:
        rows, first = bins.shape[1], 0 if opened is None else self._groups
        players = self._groups if opened is None else int((self._group_of == opened).sum())
        found = np.zeros((players * self._outputs, rows))
        for against in self._blocks(opened):
            meeting = against.block.meeting(bins)
            for at, bundle in enumerate(against.block.bundles):
                for run, values in self._of_leaves(against, at, meeting, rows):
                    targets = bundle.players[bundle.others :, run] - first
                    found += _spread(bundle, run, targets, players) @ values.reshape(-1, rows)
        return found.T.reshape(rows, players, self._outputs)

    def _of_leaves(
        self, against: "_Against", at: int, meeting: Bits, rows: int
    ) -> Iterator[tuple[slice, Floats]]:
        """Yield runs of a bundle's leaves with their values: (pieces, leaves, rows)."""
        bundle = against.block.bundles[at]
        slots, pieces = bundle.slots, bundle.slots - bundle.others
        if slots > _MOST_SLOTS_TABULATED or (slots > 8 and rows * 64 < 2**slots):
            for run in batches(bundle.leaves, rows * slots, 2**20):
                yield run, _counted(against, bundle, run, meeting, rows)
            return
        for part in batches(bundle.leaves, pieces << slots):

            def make(part: slice = part) -> Floats:
                shares = leaf.hidden_shares(against.meeting, bundle.conditions[:, part], self._rows)
                return leaf.tabulated(shares, bundle.others)

            table = self._keep((against.key, at, part.start), make).reshape(pieces, -1)
            for run in batches(part.stop - part.start, rows * pieces):
                among = slice(part.start + run.start, part.start + run.stop)
                met = patterns(meeting[bundle.conditions[:, among]], rows)
                cells = met + (np.arange(run.start, run.stop) << slots)[:, None]
                yield among, table.take(cells, axis=1, mode="clip")

    def _coalitions(self, masks: Masks, bins: Bins) -> Floats:
        rows = bins.shape[1]
        found = np.zeros((len(masks), self._outputs, rows))
        for against in self._blocks(None):
            meeting = against.block.meeting(bins)
            for bundle in against.block.bundles:
                for mask, kept in enumerate(masks):
                    inside = np.tile(everyone(rows), (bundle.leaves, 1))
                    outside = np.tile(everyone(self._rows), (bundle.leaves, 1))
                    for players, conditions in zip(bundle.players, bundle.conditions, strict=True):
                        on = kept[players]
                        inside[on] &= meeting[conditions[on]]
                        if not on.all():
                            outside[~on] &= against.meeting[conditions[~on]]
                    weights = bundle.value.T.toarray() * sizes(outside) / self._rows
                    for run in batches(bundle.leaves, rows):
                        found[mask] += weights[:, run] @ unpacked(inside[run], rows).astype(float)
        return found.transpose(2, 0, 1) + self.ensemble.intercept


class _Against:
    """A block, and the background's rows that meet its conditions, should they be needed."""

    def __init__(self, block: Block, background: Bins, key: Hashable) -> None:
        self.block, self.background, self.key = block, background, key

    @cached_property
    def meeting(self) -> Bits:
        return self.block.meeting(self.background)


def _counted(against: _Against, bundle: Bundle, run: slice, meeting: Bits, rows: int) -> Floats:
    conditions = bundle.conditions[:, run]
    cases = inverse = np.arange(conditions.shape[1] * rows)
    if bundle.slots <= _MOST_SLOTS_NUMBERED:  # rows with the same pattern are counted once
        met = patterns(meeting[conditions], rows).astype(np.intp).ravel()
        _, cases, inverse = np.unique(met + (cases // rows << bundle.slots), True, True)
    flags = unpacked(meeting[conditions], rows).reshape(bundle.slots, -1)[:, cases] > 0
    asked, background = conditions[:, cases // rows], against.background.shape[1]
    return leaf.counted(against.meeting, asked, flags, bundle.others, background)[:, inverse]


def _spread(bundle: Bundle, run: slice, targets: Indices, count: int) -> csc_array:
    """Return the matrix that adds (targets × leaves) numbers, times the leaves' values, up."""
    value, outputs = bundle.value, bundle.value.shape[1]
    ends = value.indptr[run.start : run.stop + 1]
    cells, widths = slice(ends[0], ends[-1]), np.diff(ends)
    places = np.repeat(targets, widths, axis=1) * outputs + value.indices[cells]
    starts = np.concatenate([[0], np.cumsum(np.tile(widths, len(targets)))])
    data = np.tile(value.data[cells], len(targets))
    return csc_array((data, places.ravel(), starts), shape=(count * outputs, targets.size))
