"""The Shapley interaction index (Grabisch and Roubens, 1999) of every pair of players.

With S the company of other players, of each size from 0 to n − 2 alike,

    I_ij = E [f(S ∪ {i, j}) − f(S ∪ {i}) − f(S ∪ {j}) + f(S)].

So it is w where a score of w needs both, and −w where either suffices for it.
"""

from itertools import combinations
from math import comb

import numpy as np

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.exact import all_coalitions
from chunkwise.attribution.game import random_coalitions

_COALITIONS_AT_ONCE = 2**14


def every_pair(players: int) -> Indices:
    """Return (pairs, 2), in the order (0, 1), (0, 2), … (1, 2), …"""
    return np.column_stack(np.triu_indices(players, 1))


def enumerated_pairs(scores: Floats, players: int) -> Floats:
    """From the scores of ``all_coalitions``, return the index of ``every_pair``, by output."""
    masks, total = all_coalitions(players), np.zeros((players * (players - 1) // 2, len(scores.T)))
    for start in range(0, len(masks) if players > 1 else 0, _COALITIONS_AT_ONCE):
        rows = slice(start, start + _COALITIONS_AT_ONCE)
        total += _summed(masks[rows], scores[rows] - scores[0])
    return total


def _summed(masks: Masks, scores: Floats) -> Floats:
    """A score's weight in I_ij is quadratic in whether i and j are kept, so products serve."""
    kept, (first, second) = masks.astype(np.float64), every_pair(masks.shape[1]).T
    neither, one, both = _weights_by_size(masks.shape[1])[:, masks.sum(axis=1)]
    singly, jointly = (kept.T * (one - neither)) @ scores, kept.T * (both - 2 * one + neither)
    together = [((jointly * column) @ kept)[first, second] for column in scores.T]
    total: Floats = neither @ scores + singly[first] + singly[second] + np.transpose(together)
    return total


def largest(indices: Floats, count: int) -> Indices:
    """Equal sizes keep their order, however this machine happens to round them."""
    sizes = abs(indices) / (abs(indices).max(initial=0) or 1)
    return np.argsort(-np.round(sizes, 9), kind="stable")[:count]


def pair_weights(masks: Masks, pairs: Indices) -> Floats:
    """Return what each coalition's score adds to some pairs' indices: (pairs, coalitions)."""
    held = masks[:, pairs].sum(axis=2).T
    weights: Floats = _weights_by_size(masks.shape[1])[held, masks.sum(axis=1)]
    return weights


def _weights_by_size(players: int) -> Floats:
    """The rows are for coalitions that hold neither of a pair, one and both."""
    company = [1 / ((players - 1) * comb(players - 2, size)) for size in range(players - 1)]
    return np.array([[*company, 0, 0], [0, *np.negative(company), 0], [0, 0, *company]])


def companies(others: int, count: int, rng: np.random.Generator) -> tuple[Masks, Floats, Masks]:
    """Return about so many sets of the others by rising size, their weights, and which are drawn.

    Small ones differ most from each other, and so get most of the draws.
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


SIGNS = np.array([1.0, -1.0, -1.0, 1.0])  # of a company's four ``corners`` in the index


def corners(company: Masks, pair: Indices) -> Masks:
    """Return each company with neither of a pair, then with the first, the second and both."""
    masks = np.empty((4, len(company), company.shape[1] + 2), dtype=bool)
    masks[:, :, np.delete(np.arange(masks.shape[2]), pair)] = company
    masks[:, :, pair] = all_coalitions(2)[:, None]
    return masks.reshape(-1, masks.shape[2])
