"""Exact Shapley values, by scoring every coalition.

φ_i = Σ_S [f(S ∪ {i}) − f(S)] / (n · C(n − 1, |S|)),  over the coalitions S without player i
"""

from math import comb

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution.game import Estimate, Scorer

MOST_PLAYERS = 20


def all_coalitions(players: int) -> Masks:
    """Return all 2^players coalitions. Row k keeps player i when bit i of k is set."""
    octets = np.arange(2**players, dtype="<u4")[:, None].view(np.uint8)
    return np.unpackbits(octets, axis=1, count=players, bitorder="little").view(bool)


def looked_up(scores: Floats, masks: Masks) -> Floats:
    """Score some coalitions by looking them up in the scores of ``all_coalitions``."""
    result: Floats = scores[masks @ (1 << np.arange(masks.shape[1]))]
    return result


def without_and_with(table: Floats, player: int) -> Floats:
    """Split a table (..., coalitions) into (2, ..., half) by whether a player is kept."""
    halves = np.moveaxis(table.reshape(*table.shape[:-1], -1, 2, 2**player), -2, 0)
    return halves.reshape(2, *table.shape[:-1], -1)


def shapley_weights(masks: Masks) -> Floats:
    """Return what each coalition's score adds to each player's value: (players, coalitions)."""
    joining = _joining_weights(masks.shape[1])
    sizes = masks.sum(axis=1)
    weights: Floats = np.where(masks.T, joining[sizes - 1], -joining[sizes])
    return weights


def weights_of_others(others: int) -> Floats:
    """Return the Shapley weight of one player's gain at each of the others' ``all_coalitions``."""
    return _joining_weights(others + 1)[np.bitwise_count(np.arange(2**others))]


def enumerate_values(score: Scorer, players: int) -> Estimate:
    scores = np.ascontiguousarray(score(all_coalitions(players)).T)
    # The coalitions of the other players come in the same order for every player.
    weights = weights_of_others(players - 1)
    values = np.empty((players, len(scores)))
    for player in range(players):
        # Differences first, so that a player who never matters gets exactly zero.
        removed, kept = without_and_with(scores, player)
        values[player] = (kept - removed) @ weights
    return Estimate.certain(values)


def _joining_weights(players: int) -> Floats:
    """Return 1 / (n · C(n − 1, s)) for each size s. It is 0 for the full coalition."""
    return np.array([1 / (players * comb(players - 1, size)) for size in range(players)] + [0.0])
