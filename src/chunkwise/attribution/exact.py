"""Shapley values by enumeration."""

from math import comb

import numpy as np

from chunkwise.attribution.game import Estimate, Floats, Masks, Scorer

MOST_PLAYERS = 20


def all_coalitions(players: int) -> Masks:
    """Row k keeps player i when bit i of k is set."""
    rows = np.arange(2**players)
    return np.stack([rows & (1 << player) > 0 for player in range(players)], axis=1)


def shapley_weights(masks: Masks) -> Floats:
    """What each coalition's score adds to each player's value: (players, coalitions)."""
    joining = _joining_weights(masks.shape[1])
    sizes = masks.sum(axis=1)
    weights: Floats = np.where(masks.T, joining[sizes - 1], -joining[sizes])
    return weights


def enumerate_values(score: Scorer, players: int) -> Estimate:
    masks = all_coalitions(players)
    scores = score(masks)
    weights = _joining_weights(players)[masks.sum(axis=1)]
    values = np.empty((players, scores.shape[1]))
    for player, kept in enumerate(masks.T):
        # Differences first, so that a player who never matters gets exactly zero.
        values[player] = weights[~kept] @ (scores[kept] - scores[~kept])
    return Estimate.certain(values)


def _joining_weights(players: int) -> Floats:
    """The weight of joining a given coalition, by its size. Nobody can join the full one."""
    return np.array([1 / (players * comb(players - 1, size)) for size in range(players)] + [0.0])
