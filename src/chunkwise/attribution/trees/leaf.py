"""The game of one leaf that is worth 1, and its players' values.

    f(S) = [the row meets the conditions of the players in S]
           × the share of the background that meets all the other conditions

So the values depend on the row only through its *pattern*: which of the conditions it meets. They
can be tabulated for all 2^slots patterns, or counted for just the patterns that occur.

For Owen values, the first ``others`` slots are whole groups, and the rest are the pieces of one
group. With no others, the values are Shapley values.
"""

from functools import cache
from math import comb

import numpy as np

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.exact import all_coalitions, shapley_weights, weights_of_others
from chunkwise.attribution.trees.bits import Bits, batches, everyone, patterns, sizes, words_for

_MOST_SLOTS_BY_BITS = 7  # beyond, 2^slots passes over words cost more than one over rows
_MOST_SLOTS_TABULATED = 18  # where one leaf's table takes 38 MB

# The costs below are measured nanoseconds for one leaf. They only choose between exact routes.


def pays_to_tabulate(slots: int, pieces: int, leaves: int, rows: int, background: int) -> bool:
    if slots > _MOST_SLOTS_TABULATED:
        return False
    table = _cost_of_shares(slots, background) + pieces * 2**slots * (3 + slots / 3)
    distinct = 1 / (1 / rows + 1 / 2**slots)
    count = distinct * (40 + words_for(background) * (0.7 + pieces / 8)) * slots + 30 * rows
    return bool(table < count + 1.5e5 * min(slots, rows * leaves) / leaves)


def pays_to_tabulate_shares(slots: int, masks: int, rows: int, background: int) -> bool:
    if slots > _MOST_SLOTS_TABULATED:
        return False
    reached = min(rows * 0.75**slots, 1)
    counting = masks * reached * (10 + words_for(background) * 0.6) * slots
    return bool(_cost_of_shares(slots, background) < counting)


def _cost_of_shares(slots: int, rows: int) -> float:
    if slots <= _MOST_SLOTS_BY_BITS:
        return 2.0**slots * (10 + words_for(rows))
    return 3 * rows + 2.0**slots * (3 + slots / 3)


def hidden_shares(meeting: Bits, conditions: Indices, rows: int) -> Floats:
    """Return, for each coalition, the share of rows that meet the conditions outside it.

    ``conditions`` is (slots, leaves), and the result is (2^slots, leaves).
    """
    slots, leaves = conditions.shape
    counts, words = np.empty((2**slots, leaves)), meeting.shape[1]
    if slots <= _MOST_SLOTS_BY_BITS:
        for batch in batches(leaves, 2**slots * words):
            sets = np.empty((2**slots, batch.stop - batch.start, words), np.uint64)
            sets[0] = everyone(rows)
            for slot, met in enumerate(meeting[conditions[:, batch]]):
                np.bitwise_and(sets[: 2**slot], met, out=sets[2**slot : 2 ** (slot + 1)])
            counts[::-1, batch] = sizes(sets)
        return counts / rows
    for batch in batches(leaves, max(rows, 2**slots)):
        failed = patterns(~meeting[conditions[:, batch]], rows)
        cells = failed + (np.arange(len(failed)) << slots)[:, None]
        found = np.bincount(cells.ravel(), minlength=len(failed) << slots)
        counts[:, batch] = found.reshape(len(failed), -1).T
    return _summed_over_subsets(counts) / rows


def tabulated(shares: Floats, others: int) -> Floats:
    """Return the values for every pattern: (pieces, leaves, 2^slots)."""
    weights = _weights(others, len(shares).bit_length() - 1 - others)
    values = _summed_over_subsets(weights[:, None, :] * shares[:, :, None])
    return np.ascontiguousarray(values.T)


def counted(meeting: Bits, conditions: Indices, met: Masks, others: int, rows: int) -> Floats:
    """Return the values (pieces, cases), where a case is a leaf and a row's pattern.

    ``conditions`` and ``met`` are (slots, cases). Against one background row, the leaf can be
    reached only if that row meets every condition that the pattern fails. Say that the background
    row fails the conditions of p players, and the pattern those of q. The leaf is then reached when
    all of the p are kept and none of the q, so their Shapley values are

        (p − 1)! q! / (p + q)!  for each of the p,   −p! (q − 1)! / (p + q)!  for each of the q.

    It is therefore enough to count the background's rows by p.
    """
    slots = len(met)
    values = np.zeros(met.shape)
    kinds = met[:others].sum(axis=0) * (slots + 1) + met[others:].sum(axis=0)
    for kind in np.unique(kinds).tolist():
        outer, inner = divmod(kind, slots + 1)  # how many others, and pieces, the pattern meets
        alike, failed = np.flatnonzero(kinds == kind), slots - outer - inner
        order = np.argsort(met[:, alike], axis=0, kind="stable")  # failed, others, pieces
        around = _order_chances(outer + 1, others - outer)
        gain = np.outer(around, _order_chances(inner, slots - others - inner)).ravel()
        loss = np.outer(around, _order_chances(inner + 1, slots - others - inner - 1)).ravel()
        for batch in batches(len(alike), meeting.shape[1] * (outer + inner + 1)):
            at, cases = order[:, batch], alike[batch]
            asked = conditions[at, cases]
            reaching = np.tile(everyone(rows), (len(cases), 1))
            for each in asked[:failed]:
                reaching &= meeting[each]
            # Few rows meet all that a pattern fails, so only the words with any are followed.
            case, word = np.nonzero(reaching)
            failing = ~meeting.take(asked[failed:, case] * meeting.shape[1] + word)
            by_others = _by_count(failing[:outer], reaching[case, word])
            classes = by_others[:, None] & _by_count(failing[outer:], reaching[case, word])
            for slot, bits in zip(at[failed + outer :], failing[outer:], strict=True):
                gained = _weighted_counts(gain, classes[:, 1:] & bits)
                values[slot, cases] = np.bincount(case, gained, len(cases))
            values[at[:failed], cases] = -np.bincount(
                case, _weighted_counts(loss, classes), len(cases)
            )
    return values[others:] / rows


def _by_count(sets: Bits, among: Bits) -> Bits:
    """Split rows by how many of the sets hold them: (sets + 1, words)."""
    classes = np.zeros((len(sets) + 1, len(among)), np.uint64)
    classes[0] = among
    for done, members in enumerate(sets, 1):
        moving = classes[:done] & members
        classes[:done] ^= moving
        classes[1 : done + 1] |= moving
    return classes


def _weighted_counts(weights: Floats, classes: Bits) -> Floats:
    counts = np.bitwise_count(classes).reshape(len(weights), classes.shape[-1])
    weighted: Floats = weights @ counts.astype(np.float64)
    return weighted


@cache
def _order_chances(most: int, after: int) -> Floats:
    """Return n! after! / (n + after + 1)! for each n below ``most``.

    That is the chance that a player comes after n given players, and before ``after`` others.
    """
    if after < 0:
        return np.zeros(most)
    return np.array([1 / ((n + after + 1) * comb(n + after, after)) for n in range(most)])


@cache
def _weights(others: int, pieces: int) -> Floats:
    """Return what each coalition's score adds to each piece's value: (2^slots, pieces)."""
    around = weights_of_others(others)
    within = shapley_weights(all_coalitions(pieces)).T
    return np.reshape(within[:, None, :] * around[:, None], (-1, pieces))


def _summed_over_subsets(table: Floats) -> Floats:
    """Add to each coalition's entry those of all its subsets, in place, along the first axis."""
    for slot in range(len(table).bit_length() - 1):
        halves = table.reshape(len(table) >> (slot + 1), 2, -1)
        halves[:, 1] += halves[:, 0]
    return table
