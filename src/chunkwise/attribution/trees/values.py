"""The values of a block's leaves, each by the cheaper route, added up by player."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.sparse import csc_array

from chunkwise.arrays import Floats, Indices
from chunkwise.attribution.trees import leaf
from chunkwise.attribution.trees.background import Against
from chunkwise.attribution.trees.bits import Bits, batches, patterns, unpacked
from chunkwise.attribution.trees.ensemble import Bins
from chunkwise.attribution.trees.paths import Bundle

_CASES_AT_ONCE = 2**20  # leaves × rows × slots
_MOST_SLOTS_NUMBERED = 40  # so that a leaf and a pattern fit in one integer


def add_values(found: Floats, against: Against, bins: Bins, first: int, asked: int) -> None:
    """Add to ``found`` (players, outputs, rows), whose players are numbered from ``first``.

    ``asked`` counts these rows and the earlier ones. A table that is kept pays off over them all.
    """
    players, _, rows = found.shape
    meeting, flat = against.block.meeting(bins), found.reshape(-1, rows)
    for bundle in against.block.bundles:
        pieces = bundle.slots - bundle.others
        fits = 8 * pieces * bundle.leaves << bundle.slots <= against.tables.room
        is_kept = against.key("values", bundle, slice(0, 0)) in against.tables
        by_table = is_kept or leaf.pays_to_tabulate(
            bundle.slots, pieces, bundle.leaves, asked if fits else rows, against.rows
        )
        for run, values in (_looked_up if by_table else _counted)(against, bundle, meeting, rows):
            targets = bundle.players[bundle.others :, run] - first
            flat += _spread(bundle, run, targets, players) @ values.reshape(-1, rows)


def _looked_up(
    against: Against, bundle: Bundle, meeting: Bits, rows: int
) -> Iterator[tuple[slice, Floats]]:
    """Yield runs of leaves with their values: (pieces, leaves, rows)."""
    pieces = bundle.slots - bundle.others
    for part in batches(bundle.leaves, pieces << bundle.slots):
        key = against.key("values", bundle, part)
        table = against.tables.get(key, partial(_table, against, bundle, part))
        for run in batches(table.shape[1], rows * pieces):
            among = slice(part.start + run.start, part.start + run.stop)
            met = patterns(meeting[bundle.conditions[:, among]], rows)
            cells = met + (np.arange(run.start, run.stop) << bundle.slots)[:, None]
            yield among, table.reshape(pieces, -1).take(cells, axis=1, mode="clip")


def _table(against: Against, bundle: Bundle, part: slice) -> Floats:
    return leaf.tabulated(against.shares(bundle, part), bundle.others)


def _counted(
    against: Against, bundle: Bundle, meeting: Bits, rows: int
) -> Iterator[tuple[slice, Floats]]:
    for run in batches(bundle.leaves, rows * bundle.slots, _CASES_AT_ONCE):
        conditions = bundle.conditions[:, run]
        cases = inverse = np.arange(conditions.shape[1] * rows)
        if bundle.slots <= _MOST_SLOTS_NUMBERED:  # rows of one pattern are counted once
            met = patterns(meeting[conditions], rows).astype(np.intp).ravel()
            _, cases, inverse = np.unique(met + (cases // rows << bundle.slots), True, True)
        flags = unpacked(meeting[conditions], rows).reshape(bundle.slots, -1)[:, cases] > 0
        asked = conditions[:, cases // rows]
        values = leaf.counted(against.meeting, asked, flags, bundle.others, against.rows)
        yield run, values.take(inverse, axis=1)


def _spread(bundle: Bundle, run: slice, targets: Indices, players: int) -> csc_array:
    """Return the matrix that weighs (pieces × leaves) numbers by leaf, and sums by player."""
    value, outputs = bundle.value, bundle.value.shape[1]
    ends = value.indptr[run.start : run.stop + 1]
    cells, widths = slice(ends[0], ends[-1]), np.diff(ends)
    places = np.repeat(targets, widths, axis=1) * outputs + value.indices[cells]
    starts = np.concatenate([[0], np.cumsum(np.tile(widths, len(targets)))])
    data = np.tile(value.data[cells], len(targets))
    return csc_array((data, places.ravel(), starts), shape=(players * outputs, targets.size))
