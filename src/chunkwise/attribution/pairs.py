"""The Shapley interaction index (Grabisch and Roubens, 1999) of pairs of players.

    I_ij = E [f(S ∪ {i, j}) − f(S ∪ {i}) − f(S ∪ {j}) + f(S)]

S is a coalition of the other players, and each size from 0 to n − 2 is equally likely. So the index
is w if a score of w needs both players, and −w if either is enough for it.
"""

from itertools import combinations
from math import comb

import numpy as np

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.exact import all_coalitions
from chunkwise.attribution.game import random_coalitions

SIGNS = np.array([1.0, -1.0, -1.0, 1.0])  # of a coalition's four ``corners`` in the index
_COALITIONS_AT_ONCE = 2**14


def every_pair(players: int) -> Indices:
    """Return (pairs, 2), in the order (0, 1), (0, 2), … (1, 2), …"""
    return np.column_stack(np.triu_indices(players, 1))


def enumerated_pairs(scores: Floats, players: int) -> Floats:
    """Return the index of ``every_pair`` (pairs, outputs) from the scores of ``all_coalitions``."""
    masks, total = all_coalitions(players), np.zeros((players * (players - 1) // 2, len(scores.T)))
    for start in range(0, len(masks) if players > 1 else 0, _COALITIONS_AT_ONCE):
        rows = slice(start, start + _COALITIONS_AT_ONCE)
        total += _summed(masks[rows], scores[rows] - scores[0])
    return total


def _summed(masks: Masks, scores: Floats) -> Floats:
    """Sum some coalitions' contributions to every pair's index.

    A score's weight in I_ij is quadratic in whether i and j are kept, so matrix products do it.
    """
    kept, (first, second) = masks.astype(np.float64), every_pair(masks.shape[1]).T
    neither, one, both = _weights_by_size(masks.shape[1])[:, masks.sum(axis=1)]
    singly, jointly = (kept.T * (one - neither)) @ scores, kept.T * (both - 2 * one + neither)
    together = [((jointly * column) @ kept)[first, second] for column in scores.T]
    total: Floats = neither @ scores + singly[first] + singly[second] + np.transpose(together)
    return total


def largest(indices: Floats, count: int) -> Indices:
    """Return where the ``count`` largest absolute indices are. Rounding does not break ties."""
    sizes = abs(indices) / (abs(indices).max(initial=0) or 1)
    return np.argsort(-np.round(sizes, 9), kind="stable")[:count]


def pair_weights(masks: Masks, pairs: Indices) -> Floats:
    """Return what each coalition's score adds to some pairs' indices: (pairs, coalitions)."""
    held = masks[:, pairs].sum(axis=2).T
    weights: Floats = _weights_by_size(masks.shape[1])[held, masks.sum(axis=1)]
    return weights


def _weights_by_size(players: int) -> Floats:
    """Return a score's weight (3, sizes), by how many of the pair its coalition holds."""
    weights = [1 / ((players - 1) * comb(players - 2, size)) for size in range(players - 1)]
    return np.array([[*weights, 0, 0], [0, *np.negative(weights), 0], [0, 0, *weights]])


def stratified_coalitions(
    others: int, count: int, rng: np.random.Generator
) -> tuple[Masks, Floats, Masks]:
    """Return about ``count`` coalitions by rising size, their weights, and which are sampled.

    Each size has the same total weight. A size with few coalitions is enumerated. Small coalitions
    differ most from each other, and so get most of the draws.
    """
    shares = 1 / np.sqrt(np.arange(1, others + 2))
    found, weights, drawn = [], [], []
    for size, wanted in enumerate(np.ceil(count * shares / shares.sum()).astype(np.intp)):
        if is_sampled := comb(others, size) > wanted:
            found.append(random_coalitions(np.full(wanted, size), others, rng))
        else:
            every = combinations(range(others), size)
            found.append(np.array([np.isin(range(others), members) for members in every]))
        weights += [1 / ((others + 1) * len(found[-1]))] * len(found[-1])
        drawn += [is_sampled] * len(found[-1])
    return np.concatenate(found), np.array(weights), np.array(drawn)


def corners(coalitions: Masks, pair: Indices) -> Masks:
    """Return coalitions of the others with neither of a pair, the first, the second and both."""
    masks = np.empty((4, len(coalitions), coalitions.shape[1] + 2), dtype=bool)
    masks[:, :, np.delete(np.arange(masks.shape[2]), pair)] = coalitions
    masks[:, :, pair] = all_coalitions(2)[:, None]
    return masks.reshape(-1, masks.shape[2])
