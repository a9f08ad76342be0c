"""Partial dependence of a sum of trees, at each row of the table that it is averaged over.

Take some of the columns. A leaf is worth w·a·b to a row, where a says that the row meets the leaf's
conditions on those columns, and b that it meets the rest. The dependence on those columns is then
Σ w·a·mean(b), and on the rest Σ w·mean(a)·b.
"""

import numpy as np

from chunkwise.arrays import Floats, Indices
from chunkwise.attribution.trees.background import Against, Background
from chunkwise.attribution.trees.bits import Bits, batches, everyone, members, sizes, unpacked

_SPARSE = 1 / 40  # with a smaller share of bits set, it is quicker to visit each


def on_each_and_the_rest(background: Background, player_of: Indices, players: int) -> Floats:
    """Return the dependence on each player, and on all others less the output itself.

    The shape is (2, players, rows, outputs), and each is right up to a constant.
    """
    found = np.zeros((2, len(background.ensemble.intercept), players, background.rows))
    for against in background.against(player_of):
        _add_block(found[0], found[1], against)
    return found.transpose(0, 2, 3, 1)


def _add_block(own: Floats, rest: Floats, against: Against) -> None:
    block, meeting, rows = against.block, against.meeting, against.rows
    counts = sizes(meeting)
    weights = np.zeros((len(meeting), len(own)))  # by condition, which leaves share
    for bundle in block.bundles:
        values = bundle.value.toarray()
        for run in batches(bundle.leaves, bundle.slots * meeting.shape[1]):
            conditions, players = bundle.conditions[:, run], bundle.players[:, run]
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
