"""The conditions on the paths to leaves, as arrays over many rows at once.

A leaf's *conditions* are the tests on its path, grouped by player. A row reaches the leaf if it
meets them all.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from chunkwise.arrays import Indices
from chunkwise.attribution.trees.bits import Bits, everyone
from chunkwise.attribution.trees.ensemble import Bins, Ensemble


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
