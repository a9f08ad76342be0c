"""Partial dependence of a sum of trees, at each row of the table that it is averaged over.

Take some of the columns. A leaf is worth w·a·b to a row, where a says that the row meets the leaf's
conditions on those columns, and b that it meets the rest. The dependence on those columns is then Σ
w·a·mean(b), and on the rest Σ w·mean(a)·b. That holds only on the trees' own additive scale. On any
other, ``Crossing`` gives the outputs that must be transformed and then averaged.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.trees.bits import Bits, batches, everyone, members, sizes, unpacked
from chunkwise.attribution.trees.conditions import LeafBlock
from chunkwise.attribution.trees.ensemble import Bins, Ensemble

_SPARSE = 1 / 40  # with a smaller share of bits set, it is quicker to visit each
_BLOCK_CELLS = 2**27  # leaves × rows; the conditions on the way to those leaves then take 32 MB
_MOST_LEAVES = 4096  # in a block


def on_each_and_the_rest(
    ensemble: Ensemble, bins: Bins, player_of: Indices, players: int
) -> Floats:
    """Return the dependence on each player, and the dependence on all others less the output.

    The shape is (2, players, rows, outputs), and each is right up to a constant.
    """
    found = np.zeros((2, len(ensemble.intercept), players, bins.shape[1]))
    for block in _blocks(ensemble, bins.shape[1], player_of, 0):
        _add_block(found[0], found[1], block, block.meeting(bins))
    return found.transpose(0, 2, 3, 1)


def on_some(ensemble: Ensemble, bins: Bins, features: Masks) -> Floats:
    """Return the dependence on some features together, up to a constant: (rows, outputs)."""
    rows = bins.shape[1]
    found = np.zeros((len(ensemble.intercept), 1, rows))
    for block in _blocks(ensemble, rows, features.astype(np.intp), 1):
        meeting = block.meeting(bins)
        counts, weights = sizes(meeting), np.zeros((len(meeting), len(found)))
        for leaf_group in block.leaf_groups:
            share = counts[leaf_group.conditions[0], None] / rows if leaf_group.others else 1
            np.add.at(weights, leaf_group.conditions[-1], share * leaf_group.value.toarray())
        own = np.flatnonzero(weights.any(axis=1))
        _add(found, meeting[own], counts[own], np.zeros_like(own)[None], weights[None, own])
    return found[:, 0].T


def _blocks(ensemble: Ensemble, rows: int, player_of: Indices, first: int) -> Iterator[LeafBlock]:
    for run in batches(len(ensemble.leaves), max(rows, _BLOCK_CELLS // _MOST_LEAVES), _BLOCK_CELLS):
        yield LeafBlock(ensemble, run, player_of, first)


def _add_block(own: Floats, rest: Floats, block: LeafBlock, meeting: Bits) -> None:
    rows = own.shape[-1]
    counts = sizes(meeting)
    weights = np.zeros((len(meeting), len(own)))  # by condition, which leaves share
    for leaf_group in block.leaf_groups:
        values = leaf_group.value.toarray()
        for run in batches(leaf_group.leaves, leaf_group.slots * meeting.shape[1]):
            conditions, players = leaf_group.conditions[:, run], leaf_group.players[:, run]
            met = meeting[conditions]
            nearly = _all_but_each(met, rows)
            inside = nearly[0] & met[0]
            nearly ^= inside  # the rows that fail one condition alone
            near, within = sizes(nearly), sizes(inside)
            np.add.at(weights, conditions, (near + within)[..., None] / rows * values[run])
            averaged = counts[conditions, None] / rows * values[run]
            _add(rest, inside, within, players, averaged - values[run])
            flat = nearly.reshape(near.size, -1), near.ravel(), players.reshape(1, -1)
            _add(rest, *flat, averaged.reshape(1, near.size, -1))
    _add(own, meeting, counts, block.player[None], weights[None])


def _all_but_each(sets: Bits, rows: int) -> Bits:
    """Return, for each set, the intersection of all the others."""
    found = np.empty_like(sets)
    found[0], after = everyone(rows), sets[-1].copy()
    for slot in range(1, len(sets)):
        np.bitwise_and(found[slot - 1], sets[slot - 1], out=found[slot])
    for slot in reversed(range(len(sets) - 1)):
        found[slot] &= after
        after &= sets[slot]
    return found


def _add(found: Floats, sets: Bits, counts: Indices, players: Indices, weights: Floats) -> None:
    """Add to ``found`` (outputs, players, rows), at each set's rows.

    Each set may add for several ``players`` (places, sets), with ``weights`` (…, outputs).
    """
    outputs, _, rows = found.shape
    is_dense = counts > _SPARSE * rows
    for player in np.unique(players[:, is_dense]):
        place, own = np.nonzero(is_dense & (players == player))
        for batch in batches(len(own), rows // 2):
            flags = unpacked(sets[own[batch]], rows).astype(np.float64)
            found[:, player] += weights[place[batch], own[batch]].T @ flags
    sparse = np.flatnonzero(~is_dense & (counts > 0))
    for batch in batches(len(sparse), sets.shape[1]):
        for item, row in members(sets[sparse[batch]]):
            item = sparse[batch].take(item)
            cells = (players.take(item, axis=1) * rows + row).ravel()
            for output, flat in enumerate(found.reshape(outputs, -1)):
                np.add.at(flat, cells, weights[..., output].take(item, axis=1).ravel())


class Crossing:
    """The trees' output at every row, with some features swapped in from every other row.

    A leaf is worth w·a·b, where a says that the other row meets its conditions on the swapped
    features, and b that this row meets the rest. So the matrix of outputs (other row, this row) is
    a product of two thin matrices, ``swapped`` and ``kept``, up to a constant in each column. Only
    left branches make terms, since a right branch is the condition that it narrows less its
    sibling.
    """

    def __init__(self, ensemble: Ensemble, bins: Bins, is_swapped: Masks) -> None:
        self._bins, self._outputs = bins, len(ensemble.intercept)
        self._block = block = LeafBlock(ensemble, slice(None), is_swapped.astype(np.intp), first=1)
        self.kind_of_row = distinct_row_numbers(bins[is_swapped[ensemble.viewed]].T)
        examples = np.unique(self.kind_of_row, return_index=True)[1]
        meeting = np.vstack([block.meeting(bins[:, examples]), everyone(len(examples))])
        own = np.flatnonzero(block.player == 1)
        siblings = meeting[block.narrowed[own]] ^ meeting[own]
        lefts = np.where(block.is_right[own, None], siblings, meeting[own])
        term_of = np.zeros(len(meeting), np.intp)
        term_of[own] = distinct_row_numbers(lefts)
        firsts = np.unique(term_of[own], return_index=True)[1]
        self.swapped: Masks = unpacked(lefts[firsts], len(examples)).view(bool)  # (terms, kinds)

        # Each leaf's value goes to its terms, under the condition that is its b, or under -1.
        cells = [np.zeros((3, 0))]
        for leaf_group in block.leaf_groups:
            value = leaf_group.value.tocoo()
            a = leaf_group.conditions[-1, value.row]
            b = leaf_group.conditions[0, value.row] if leaf_group.others else np.full(len(a), -1)
            at = np.arange(len(a))
            while len(at):
                is_right = block.is_right[a]
                weights = np.where(is_right, -1, 1) * value.data[at]
                cells.append(np.array([weights, value.col[at] * len(firsts) + term_of[a], b[at]]))
                going = is_right & (block.narrowed[a] >= 0)
                at, a = at[going], block.narrowed[a[going]]
        weights, *places = np.hstack(cells)
        self._asked, column = np.unique(places[1].astype(np.intp), return_inverse=True)
        shape = self._outputs * len(firsts), len(self._asked)
        self._spread = csr_array((weights, (places[0].astype(np.intp), column)), shape)

    def kept(self, run: slice) -> Floats:
        """Return the other factor, for a run of rows: (outputs, terms, rows)."""
        rows = run.stop - run.start
        meeting = np.vstack([self._block.meeting(self._bins[:, run]), everyone(rows)])
        found: Floats = self._spread @ unpacked(meeting[self._asked], rows)
        return found.reshape(self._outputs, len(self.swapped), rows)


def distinct_row_numbers(table: NDArray[Any]) -> Indices:
    """Number a table's distinct rows."""
    if not table.size:
        return np.zeros(len(table), np.intp)
    whole = np.ascontiguousarray(table).view(f"V{table.shape[1] * table.itemsize}")
    return np.unique(whole.ravel(), return_inverse=True)[1]
