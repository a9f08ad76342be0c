"""``TreeGame``: sums the values of all leaves against a background, for many rows at once.

Each leaf goes by one of two exact routes: its table, or the walk. Leaves are taken a run at a time,
to bound memory.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import repeat
from typing import NamedTuple

import numpy as np

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.cubes import (
    BACKGROUND,
    NOT_FREE,
    OWN,
    Cubes,
    Rows,
    distinct_sets,
    opening,
    players_in_each,
    without_idle_players,
)
from chunkwise.attribution.trees import walk
from chunkwise.attribution.trees.bits import Bits, batches, everyone, words_for
from chunkwise.attribution.trees.blocks import WORDS, padded
from chunkwise.attribution.trees.ensemble import Bins, Ensemble
from chunkwise.attribution.trees.tables import MOST_TESTS_MERGED, Slots, Tables, tabulated

_KEPT_BYTES = 2**27  # of tables for the groups, and as many for all their columns
_RUN_BYTES = 2**26  # of one run's tables, or of its sets of the background's rows
# A table of s slots costs about as much as 2^s ÷ 8 walks. Few steps, so that few are made in vain.
_SLOTS_FOR_ROWS = {0: 4, 8: 8, 256: 11, 2048: 14}
_MOST_FREE = {walk.TOTALS: 8, walk.EACH: 5}  # a cube has 3^free sums
_FEWEST_IN_CUBE = 5  # coalitions; fewer are quicker one by one
_COVERS_KEPT = 64
_Cover = list[tuple[Cubes, Indices, Indices, Indices]]


@dataclass(frozen=True)
class _Walked:
    """A run of leaves to walk to, and the tests on the way."""

    forest: walk.Forest
    tests: Indices


class _Mixed(NamedTuple):
    """The versions of the features for one row, and the sets that their tests send left."""

    versions: walk.Versions
    sets: Bits | None


class _Play:
    """One assignment of columns to players, with the tables that are kept for it."""

    def __init__(
        self, ensemble: Ensemble, sources: Masks, player_of: Indices, first: int, room: float
    ) -> None:
        self.first, self.rows_so_far = first, 0
        is_plain = players_in_each(sources, player_of) == 1
        self.slots = Slots(
            ensemble, np.where(is_plain, player_of[sources.argmax(axis=1)], -1), first
        )
        self.leaves = ensemble.leaves_below(sources @ (player_of >= first))
        self._has_table = ~np.isin(self.leaves, ensemble.leaves_below(~is_plain), kind="table")
        is_asked = np.zeros(len(sources), bool)
        is_asked[ensemble.feature[ensemble.forks_above(self.leaves)]] = True
        self.cubes = Cubes(sources & is_asked[:, None], player_of)

        self._is_merged = ensemble.tests_in[ensemble.tree_of[self.leaves]] <= MOST_TESTS_MERGED
        plain = self.leaves[self._has_table]
        taken = 8 * self.slots.table_sizes(plain) * ~self._is_merged[self._has_table]
        sizes = np.bincount(self.slots.count[plain], taken, 1)  # in bytes, by the number of slots
        fitting = int(np.searchsorted(np.cumsum(sizes), room, "right")) - 1
        self.most_slots = len(sizes) - 1
        self.most_kept = min(fitting, max(_SLOTS_FOR_ROWS.values()))
        self.kept: tuple[int, list[Tables | _Walked]] = (-1, [])

    def split(self, most_slots: int) -> list[Indices]:
        """Return the leaves to tabulate by tree, those to tabulate alone, and those to walk to."""
        by_table = self._has_table & (self.slots.count[self.leaves] <= most_slots)
        parts = by_table & self._is_merged, by_table & ~self._is_merged, ~by_table
        return [self.leaves[part] for part in parts]


class TreeGame:
    """The games of a sum of trees, one for each row. The players are groups of columns.

    A coalition's score is the mean output over the background, with the coalition's columns set to
    the row's. ``sources`` (features, columns) says what the trees' features are made from, and
    ``group_of`` maps columns to groups.

    Threads may share one. What it keeps only decides between exact routes, so a race costs time
    and changes no result beyond rounding; and after ``prepare``, not even that for a single row.
    """

    def __init__(
        self, ensemble: Ensemble, background: Floats, sources: Masks, group_of: Indices
    ) -> None:
        self._ensemble, self._sources, self._group_of = ensemble, sources, group_of
        self._features, self._bins = background, ensemble.bins(background)
        self._size, self._outputs = len(background), len(ensemble.intercept)
        self._set_bytes = 8 * words_for(self._size)
        self._plays: dict[int | None, _Play] = {}
        self._covers: dict[tuple[bytes, int], _Cover] = {}
        # A path has at most this many players.
        spread = int(sources.sum(axis=1).max(initial=0))
        self._chances = _chances(min(int(ensemble.depth.max()) * spread, len(group_of)) + 2)

    @cached_property
    def base(self) -> Floats:
        """The background's mean output."""
        nothing = np.zeros((1, len(self._group_of)), bool)
        return np.asarray(next(self.scores(Rows(self._features[:1]), nothing))[0, 0])

    def prepare(self, group: int | None = None) -> None:
        """Make now all the tables that ``values`` would come to keep."""
        play = self._played(group)
        if play.kept[0] < play.most_kept:
            play.kept = play.most_kept, list(self._runs(play, play.most_kept))

    def values(self, rows: Rows, group: int | None = None) -> Floats:
        """Return the groups' Shapley values, or the Owen values of one group's columns.

        The shape is (rows, players, outputs).
        """
        play, bins = self._played(group), self._ensemble.bins(rows.features)
        found = np.zeros((play.cubes.free - play.first, self._outputs, len(rows)))
        walked = []
        for run in self._runs_for(play, len(rows)):
            if isinstance(run, Tables):
                run.add_values(found.reshape(-1, len(rows)), bins)
            else:
                walked.append(run)
        values = found.transpose(2, 0, 1)
        if not walked:
            return values
        sums = np.zeros((*values.shape, 1))
        # With no mixed versions, all rows share one call.
        runs = batches(len(rows), 1, 1 if len(play.cubes.mixtures) else len(rows))
        for some, mixed in zip(runs, self._mixed(rows, play.cubes), strict=False):
            self._walk(walked, mixed, bins[:, some], sums[some], play.first)
        return values + sums[..., 0] / self._size

    def scores(self, rows: Rows, kept: Masks, each: bool = False) -> Iterator[Floats]:
        """Yield each row's outputs with these sets of columns kept: (sets, 1, outputs).

        Those are means over the background. With ``each``, the middle axis has its every row.
        """
        task, bins = walk.EACH if each else walk.TOTALS, self._ensemble.bins(rows.features)
        parts = self._cubes_for(kept, task)
        mixed = [self._mixed(rows, cubes) for cubes, *_ in parts]
        for row in range(len(rows)):
            found = np.empty((len(kept), self._size if each else 1, self._outputs))
            for (_, sets, cube, corner), versions in zip(parts, mixed, strict=True):
                outputs = self._corners(next(versions), bins[:, [row]], task)
                found[sets] = outputs[cube, corner].swapaxes(1, 2)
            yield (found if each else found / self._size) + self._ensemble.intercept

    def _played(self, group: int | None) -> _Play:
        return self._plays.get(group) or self._plays.setdefault(group, self._play(group))

    def _play(self, group: int | None) -> _Play:
        player_of, first = opening(self._group_of, group)
        widths = np.bincount(self._group_of)
        share = 1 if group is None else widths[group] / max(widths[widths > 1].sum(), 1)
        return _Play(self._ensemble, self._sources, player_of, first, share * _KEPT_BYTES)

    def _runs_for(self, play: _Play, rows: int) -> Iterator[Tables | _Walked]:
        """Keep the tables that pay over all rows so far, or make larger ones just for these."""
        play.rows_so_far += rows
        now, ever = (min(_slots_for(it), play.most_slots) for it in (rows, play.rows_so_far))
        if rows > 1 and now > play.most_kept:
            return self._runs(play, now)
        if play.kept[0] < (most := min(ever, play.most_kept)):
            play.kept = most, list(self._runs(play, most))
        return iter(play.kept[1])

    def _runs(self, play: _Play, most_slots: int) -> Iterator[Tables | _Walked]:
        *by_table, walked = play.split(most_slots)
        for part in by_table:
            for leaves in self._in_runs(part, 8 * play.slots.table_sizes(part)):
                tests, places = self._tests_above(leaves)
                going_left = self._going_left(tests), places
                yield tabulated(
                    self._ensemble, play.slots, leaves, going_left, self._size, self._chances
                )
        yield from map(self._walked, self._in_runs(walked))

    def _in_runs(self, leaves: Indices, sizes: Floats | float = 0.0) -> list[Indices]:
        of_sets = 0 if self._all_going_left is not None else self._set_bytes
        run_of = np.cumsum(np.broadcast_to(sizes + of_sets, leaves.shape)) // _RUN_BYTES
        return np.split(leaves, np.flatnonzero(np.diff(run_of)) + 1) if len(leaves) else []

    @cached_property
    def _all_going_left(self) -> Bits | None:
        """The background's rows that each test sends left, if there is room for them all."""
        tests = np.arange(len(self._ensemble.cut))
        if len(tests) * self._set_bytes > _RUN_BYTES:
            return None
        return padded(self._ensemble.going_left(tests, self._bins), everyone(self._size)[None])

    def _tests_above(self, leaves: Indices) -> tuple[Indices, Indices]:
        """Return the tests whose sets these leaves need, and each node's place among them."""
        ensemble = self._ensemble
        if self._all_going_left is not None:
            return leaves[:0], ensemble.test
        tests = np.unique(ensemble.test[ensemble.forks_above(leaves)])
        return tests, np.searchsorted(tests, ensemble.test)

    def _going_left(self, tests: Indices) -> Bits:
        """Return the tests' sets of background rows, followed by the set of them all."""
        if self._all_going_left is not None:
            return self._all_going_left
        return padded(self._ensemble.going_left(tests, self._bins), everyone(self._size)[None])

    @cached_property
    def _every_leaf(self) -> list[_Walked]:
        return list(map(self._walked, self._in_runs(self._ensemble.leaves)))

    def _walked(self, leaves: Indices) -> _Walked:
        ensemble = self._ensemble
        nodes = ensemble.preorder[ensemble.on_paths(leaves)[ensemble.preorder]]
        number = np.full(len(ensemble.parent) + 1, -1)  # the last stands for no child
        number[nodes] = np.arange(len(nodes))
        (tests, places), test = self._tests_above(leaves), ensemble.test[nodes]
        feature = np.where(ensemble.children[nodes, 0] < 0, -1, ensemble.feature[nodes])
        of_test = ensemble.view[test], ensemble.cut[test], places[nodes]
        rank = test - ensemble.test_starts[feature]
        table = np.column_stack([number[ensemble.children[nodes]], feature, *of_test, rank])
        forest = walk.Forest(
            roots=np.flatnonzero(ensemble.parent[nodes] < 0),
            nodes=table.astype(np.int32),
            depth=int(ensemble.depth[leaves].max()),
            values=ensemble.values_of(nodes),
            members=ensemble.members,
        )
        return _Walked(forest, tests)

    def _mixed(self, rows: Rows, cubes: Cubes) -> Iterator[_Mixed]:
        """Yield each row's versions of the features."""
        arrays = cubes.player_starts, cubes.players, cubes.entry_starts, cubes.versions
        as_listed = walk.Versions(*arrays, cubes.free)
        if not len(cubes.mixtures):
            return repeat(_Mixed(as_listed, None))
        if (splits := rows.mixed_splits(cubes)) is not None:
            return (_Mixed(as_listed, padded(sets)) for sets in splits)
        mixed = rows.mixed(cubes.mixtures)
        return (self._compared(cubes, own, mixed) for own in rows.features)

    def _compared(self, cubes: Cubes, own: Floats, mixed: Iterator[Floats]) -> _Mixed:
        """Make sets for one row's mixed versions, once for all that have the very same cells.

        Most outputs of a step that cannot be followed turn out to depend on one player. Comparing
        them on every mixture proves that for this row, and the walk is then as short as ever.
        """
        starts, sets, count = np.empty_like(cubes.feature_of), [everyone(self._size)[None][:0]], 0
        known: dict[int, dict[bytes, int]] = {}
        for run in cubes.by_mixture():
            table = next(mixed)
            for at, feature in enumerate(cubes.feature_of[run].tolist(), run.start):
                if feature not in known:
                    usual, kept = self._features[:, feature], np.full(self._size, own[feature])
                    known[feature] = {usual.tobytes(): BACKGROUND, kept.tobytes(): OWN}
                cells = table[:, feature]
                starts[at] = start = known[feature].setdefault(cells.tobytes(), count)
                if start == count:
                    sets.append(self._ensemble.going_left_on(feature, cells))
                    count += len(sets[-1])
        versions = np.append(starts, [BACKGROUND, OWN])[cubes.versions]
        return _Mixed(
            walk.Versions(*without_idle_players(cubes, versions), cubes.free), padded(*sets)
        )

    def _walk(
        self,
        runs: list[_Walked],
        mixed: _Mixed,
        bins: Bins,
        found: Floats,
        first: int = 0,
        task: int = walk.VALUES,
        words: slice = slice(None),
    ) -> None:
        for run in runs:
            sets = self._going_left(run.tests)[:, words]
            if mixed.sets is not None:
                sets = np.concatenate([mixed.sets[:, words], sets])
            shift = 0 if mixed.sets is None else len(mixed.sets)
            given = np.ascontiguousarray(bins), np.ascontiguousarray(sets), shift
            walk.walk(run.forest, mixed.versions, *given, task, first, self._chances, found)

    def _corners(self, mixed: _Mixed, bins: Bins, task: int) -> Floats:
        """Return the trees' sums: (cubes, coalitions of the free players, outputs, 1 or rows)."""
        cubes, words, parts = mixed.versions, words_for(self._size), []
        for run in batches(words, 1, WORDS if task == walk.EACH else words):
            width = 64 * (run.stop - run.start) if task == walk.EACH else 1
            block = slice(run.start, run.start + WORDS) if task == walk.EACH else slice(None)
            sums = np.zeros((len(cubes.versions), 3**cubes.free, self._outputs, width))
            self._walk(self._every_leaf, mixed, bins, sums, task=task, words=block)
            # What holds while a player is open holds both when it is hidden and when it is kept.
            for player in reversed(range(cubes.free)):
                sums = sums.reshape(-1, 3, 3**player * self._outputs * width)
                sums = sums[:, : walk.HIDDEN] + sums[:, walk.HIDDEN :]
            parts.append(sums.reshape(len(cubes.versions), -1, self._outputs, width))
        return np.concatenate(parts, axis=-1)[..., : self._size]

    def _cubes_for(self, kept: Masks, task: int) -> _Cover:
        """Rows are often asked about the very same sets, so some covers are kept."""
        if (cover := self._covers.get(key := (kept.tobytes(), task))) is None:
            if len(self._covers) >= _COVERS_KEPT:
                self._covers = {}
            cover = self._covers[key] = self._cubes(kept, task)
        return cover

    def _cubes(self, kept: Masks, task: int) -> _Cover:
        """Cover sets of columns with cubes. Each part says which sets are where among its cubes."""
        # Columns that are kept and hidden together are one player. The first few are free.
        alike: dict[bytes, list[int]] = {}
        for column in np.argsort(self._group_of, kind="stable").tolist():
            if kept[:, column].any() and not kept[:, column].all():
                alike.setdefault(kept[:, column].tobytes(), []).append(column)
        free, player_of = list(alike.values())[: _MOST_FREE[task]], np.full(kept.shape[1], NOT_FREE)
        for player, columns in enumerate(free):
            player_of[columns] = player
        fixed = kept & (player_of == NOT_FREE)
        _, cube = distinct_sets(fixed)
        in_cube = np.bincount(cube)[cube] >= max(_FEWEST_IN_CUBE, 2 ** len(free) // 8)

        parts = []
        if len(sets := np.flatnonzero(in_cube)):
            distinct, cube = distinct_sets(fixed[sets])
            corner = kept[sets][:, [columns[0] for columns in free]] @ (1 << np.arange(len(free)))
            parts.append((Cubes(self._sources, player_of, distinct), sets, cube, corner))
        if len(sets := np.flatnonzero(~in_cube)):
            alone = Cubes(self._sources, np.full_like(player_of, NOT_FREE), kept[sets])
            parts.append((alone, sets, np.arange(len(sets)), np.zeros_like(sets)))
        return parts


def _slots_for(rows: int) -> int:
    return max(slots for least, slots in _SLOTS_FOR_ROWS.items() if rows >= least)


@cache
def _chances(most: int) -> Floats:
    """Return the chance that a player comes after n given players and before m others: (n, m)."""
    n, m = np.ogrid[:most, :most]
    # That is n! m! / (n + m + 1)!, built up a factor at a time.
    return np.cumprod(np.maximum(m, 1) / (n + m + 1), axis=1)
