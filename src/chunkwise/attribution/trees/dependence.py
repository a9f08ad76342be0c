"""Partial dependence of a sum of trees, at each row of the table that it is averaged over.

Take some of the columns. A leaf is worth w·a·b to a row, where a says that the row meets the leaf's
conditions on those columns, and b that it meets the rest. The dependence on those columns is then
Σ w·a·mean(b), and on the rest Σ w·mean(a)·b.
"""

import numpy as np

from chunkwise.attribution.game import Floats, Indices
from chunkwise.attribution.trees.background import Against, Background
from chunkwise.attribution.trees.bits import Bits, batches, everyone, sizes, unpacked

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
    shares = sizes(meeting) / rows
    weights = np.zeros((len(meeting), len(own)))  # by condition, which leaves share
    for bundle in block.bundles:
        values = bundle.value.toarray()
        for run in batches(bundle.leaves, bundle.slots * meeting.shape[1]):
            conditions, players, value = (
                bundle.conditions[:, run],
                bundle.players[:, run],
                values[run],
            )
            met = meeting[conditions]
            others = _all_but_each(met, rows)
            np.add.at(weights, conditions, sizes(others)[..., None] / rows * value)
            _add(rest, others, players, shares[conditions][..., None] * value)
            _add(rest, others & met, players, np.broadcast_to(-value, (*players.shape, len(own))))
    used = np.flatnonzero(weights.any(axis=1))
    _add(own, meeting[used], block.player[used], weights[used])


def _all_but_each(sets: Bits, rows: int) -> Bits:
    found = np.empty_like(sets)
    found[0], after = everyone(rows), sets[-1].copy()
    for slot in range(1, len(sets)):
        np.bitwise_and(found[slot - 1], sets[slot - 1], out=found[slot])
    for slot in reversed(range(len(sets) - 1)):
        found[slot] &= after
        after &= sets[slot]
    return found


def _add(found: Floats, sets: Bits, players: Indices, weights: Floats) -> None:
    """Add each set's weights to its player and rows in ``found`` (outputs, players, rows)."""
    outputs, _, rows = found.shape
    sets, players = sets.reshape(players.size, -1), players.ravel()
    weights = weights.reshape(-1, outputs)
    is_dense = sizes(sets) > _SPARSE * rows
    for player in np.unique(players[is_dense]):
        own = np.flatnonzero(is_dense & (players == player))
        for batch in batches(len(own), rows // 2):
            flags = unpacked(sets[own[batch]], rows).astype(np.float64)
            found[:, player] += weights[own[batch]].T @ flags
    cells = np.flatnonzero((sets != 0) & ~is_dense[:, None])
    words, (item, word) = sets.take(cells), np.divmod(cells, sets.shape[1])
    starts = players[item] * rows + 64 * word
    while len(words):
        less = words - np.uint64(1)
        places = starts + np.bitwise_count(less & ~words)  # the lowest bit's
        for flat, each in zip(found.reshape(outputs, -1), weights.T, strict=True):
            np.add.at(flat, places, each.take(item))
        going = np.flatnonzero((words := words & less) != 0)
        words, item, starts = words.take(going), item.take(going), starts.take(going)
