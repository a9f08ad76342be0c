"""The scores of given coalitions, from a block's leaves."""

from functools import partial

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution.trees import leaf
from chunkwise.attribution.trees.background import Against
from chunkwise.attribution.trees.bits import batches, everyone, numbered, patterns, sizes
from chunkwise.attribution.trees.ensemble import Bins
from chunkwise.attribution.trees.paths import Bundle


def add_scores(found: Floats, against: Against, bins: Bins, masks: Masks) -> None:
    """Add to ``found`` (masks, outputs, rows) each leaf whose kept conditions the row meets."""
    rows, meeting = bins.shape[1], against.block.meeting(bins)
    by_player = np.ascontiguousarray(masks.T).view(np.uint8)
    for bundle in against.block.bundles:
        is_kept = against.key("shares", bundle, slice(0, 0)) in against.tables
        by_table = is_kept or leaf.pays_to_share(bundle.slots, len(masks), rows, against.rows)
        value = bundle.value.toarray()
        for part in batches(bundle.leaves, 2**bundle.slots if by_table else 1):
            if by_table:
                key = against.key("shares", bundle, part)
                table = against.tables.get(key, partial(against.shares, bundle, part))
            for run in batches(part.stop - part.start, max(rows, len(masks))):
                among = slice(part.start + run.start, part.start + run.stop)
                failed = patterns(~meeting[bundle.conditions[:, among]], rows)  # (leaves, rows)
                kept = np.ascontiguousarray(numbered(by_player[bundle.players[:, among]]).T)
                for some in batches(len(masks), failed.size):
                    reached = (kept[some, :, None] & failed) == 0  # (masks, leaves, rows)
                    if by_table:
                        cells = kept[some] * np.intp(table.shape[1])
                        shares = table.take(cells + np.arange(run.start, run.stop))
                    else:
                        shares = _shares(against, bundle, among, masks[some], reached.any(axis=2))
                    found[some] += (shares[:, None] * value[among].T) @ reached.astype(np.float64)


def _shares(against: Against, bundle: Bundle, among: slice, masks: Masks, wanted: Masks) -> Floats:
    """Count the background's rows that meet the hidden conditions: (masks, leaves)."""
    shares, (mask, at) = np.zeros(wanted.shape), np.nonzero(wanted)
    anyone = everyone(against.rows)
    for batch in batches(len(mask), len(anyone)):
        leaves = among.start + at[batch]
        reaching = np.tile(anyone, (len(leaves), 1))
        for players, conditions in zip(bundle.players, bundle.conditions, strict=True):
            hidden = np.flatnonzero(~masks[mask[batch], players[leaves]])
            reaching[hidden] &= against.meeting[conditions[leaves[hidden]]]
        shares[mask[batch], at[batch]] = sizes(reaching) / against.rows
    return shares
