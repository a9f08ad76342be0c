"""Which version of each feature a coalition's mixed rows have.

A feature is made from some columns, its *sources*. If a coalition keeps them all, the feature is
the explained row's own, and if it keeps none, it is the background row's. Otherwise it has a *mixed
version*, which must be computed on the mixed rows. A ratio of two columns has two of those.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkwise.arrays import Indices, Masks
from chunkwise.attribution.exact import all_coalitions

Features = Any  # (rows, features): an array or a sparse matrix
# A version is one of these, or else the number of a mixed version.
OWN, BACKGROUND = -1, -2
NOT_FREE = -1


class Cubes:
    """Sets of coalitions. Each cube keeps its ``fixed`` columns and any of the free players.

    A feature that is made from k free players has 2^k *entries* in each cube, one for each subset
    of those players, in the order of ``all_coalitions``.

    Attributes:
        players: The free players of each feature, which begin at its ``player_starts``.
        versions: (cubes, entries). A feature's entries begin at its ``entry_starts``.
        mixtures: (mixtures, columns), the distinct sets of columns that mixed versions keep.
        feature_of, mixture_of: What each mixed version is of, in the order of the mixtures.
    """

    def __init__(self, sources: Masks, player_of: Indices, fixed: Masks | None = None) -> None:
        """``sources`` is (features, columns), and ``player_of`` is by column."""
        fixed = np.zeros((1, len(player_of)), bool) if fixed is None else fixed
        self.player_of, self.free = player_of, int(player_of.max()) + 1
        numbers: dict[bytes, int] = {}
        alike: dict[bytes, tuple[Indices, Indices]] = {}  # features of the same sources
        for columns in sources:
            if columns.tobytes() not in alike:
                alike[columns.tobytes()] = _entries(columns, player_of, fixed, numbers)
        found = [alike[columns.tobytes()] for columns in sources]
        counts = np.array([len(players) for players, _ in found], np.intp)
        self.player_starts = np.cumsum([0, *counts])
        self.entry_starts = np.cumsum([0, *1 << counts])
        self.players = np.concatenate([counts[:0], *(players for players, _ in found)])
        self.versions = np.hstack([np.zeros((len(fixed), 0), np.intp), *(it for _, it in found)])
        self.mixtures: Masks = np.frombuffer(b"".join(numbers), bool).reshape(-1, len(player_of))

        is_mixed = self.versions >= 0
        feature = np.repeat(np.arange(len(sources)), 1 << counts)
        pairs = (self.versions * len(sources) + feature)[is_mixed]
        distinct, self.versions[is_mixed] = np.unique(pairs, return_inverse=True)
        self.mixture_of, self.feature_of = np.divmod(distinct, max(len(sources), 1))

    def by_mixture(self) -> list[slice]:
        """Return the mixed versions of each mixture."""
        ends = np.searchsorted(self.mixture_of, np.arange(len(self.mixtures) + 1)).tolist()
        return list(map(slice, ends, ends[1:]))


def without_idle_players(
    cubes: Cubes, versions: Indices
) -> tuple[Indices, Indices, Indices, Indices]:
    """Drop each feature's players that never change its version, given the ``versions`` of one row.

    Return the player starts, the players, the entry starts and the versions.
    """
    players, tables = [], []
    for feature in range(len(cubes.player_starts) - 1):
        own = cubes.players[
            cubes.player_starts[feature] : cubes.player_starts[feature + 1]
        ].tolist()
        table = versions[:, cubes.entry_starts[feature] : cubes.entry_starts[feature + 1]]
        for at in reversed(range(len(own) if len(own) > 1 else 0)):
            halves = table.reshape(len(table), -1, 2, 1 << at)
            if (halves[:, :, 0] == halves[:, :, 1]).all():
                table = halves[:, :, 0].reshape(len(table), -1)
                del own[at]
        players.append(own)
        tables.append(table)
    counts = np.array(list(map(len, players)), np.intp)
    flat = np.array([player for own in players for player in own], np.intp)
    return np.cumsum([0, *counts]), flat, np.cumsum([0, *1 << counts]), np.hstack(tables)


def _entries(
    sources: Masks, player_of: Indices, fixed: Masks, numbers: dict[bytes, int]
) -> tuple[Indices, Indices]:
    """Return a feature's free players, and its version or its mixture's number at each entry."""
    columns = np.flatnonzero(sources)
    if len(columns) <= 1:  # as most features are, and they have no mixed version
        players = player_of[columns][player_of[columns] != NOT_FREE]
        found = np.full((len(fixed), 1 + len(players)), OWN)
        found[~fixed[:, columns].all(axis=1), 0] = BACKGROUND
        return players, found
    players = np.setdiff1d(player_of[columns], [NOT_FREE])
    of_subsets = all_coalitions(len(players)) @ (players[:, None] == player_of)
    kept = fixed[:, None, columns] | of_subsets[:, columns]  # (cubes, entries, its columns)
    found = np.where(kept.all(axis=2), OWN, BACKGROUND)
    for cube, entry in np.argwhere(kept.any(axis=2) & (found != OWN)).tolist():
        # Players are kept whole, so that features of the same players share their mixtures.
        whole = of_subsets[entry] | fixed[cube] & sources
        found[cube, entry] = numbers.setdefault(whole.tobytes(), len(numbers))
    return players, found


def players_in_each(sources: Masks, player_of: Indices) -> Indices:
    """Count the players that each feature is made from."""
    features, columns = np.nonzero(sources)
    players = int(player_of.max()) + 1
    pairs = np.unique(features * players + player_of[columns])
    return np.bincount(pairs // players, minlength=len(sources))


def distinct_sets(sets: Masks) -> tuple[Masks, Indices]:
    """Return the distinct rows, and each row's place among them. ``np.unique`` is slow if wide."""
    numbers: dict[bytes, int] = {}
    places = np.array([numbers.setdefault(it.tobytes(), len(numbers)) for it in sets], np.intp)
    return sets[np.unique(places, return_index=True)[1]], places


def opening(group_of: Indices, group: int | None) -> tuple[Indices, int]:
    """Return each column's player, and the first player whose value is wanted.

    The columns of an opened ``group`` become players, numbered after the groups.
    """
    if group is None:
        return group_of, 0
    first, is_piece = int(group_of.max()) + 1, group_of == group
    return np.where(is_piece, first + np.cumsum(is_piece) - 1, group_of), first


@dataclass(frozen=True)
class Rows:
    """The rows to explain, as the terms of a model read them."""

    features: Features
    # Given sets of kept columns, this yields the features of the background with those columns
    # taken from a row: for the first row and each set in turn, then for the next row.
    mixed: Callable[[Masks], Iterator[Features]] = lambda _: iter(())
    # A library's own quick way to mixed versions that are 0 or 1, or None if it has none for these.
    # For each row it yields the background rows for which each version is 0, as bits.
    mixed_splits: Callable[[Cubes], Iterator[Any] | None] = lambda _: None

    def __len__(self) -> int:
        return int(self.features.shape[0])
