"""Owen values: one player's Shapley value, shared out among the pieces that it is made of.

    value of piece p = E [f(S ∪ T ∪ {p}) − f(S ∪ T)]

S is the other players that come before the parent in a random order of players, and T the pieces
that come before p in a random order of pieces. The other players stay whole, so the pieces' values
add up to the parent's, which the Shapley values of a finer game would not.
"""

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution.exact import all_coalitions, enumerate_values, shapley_weights
from chunkwise.attribution.game import Scorer, random_coalitions

FEWEST_ORDERS = 6


def owen_values(
    score: Scorer,
    others: int,
    pieces: int,
    parent: tuple[Floats, Floats],
    budget: int,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Return values and standard errors (pieces, outputs) that add up to the parent's value.

    ``score`` takes masks of the other players followed by the pieces. ``parent`` is the whole
    player's value and standard error for each output.
    """
    parent_value, parent_stderr = parent
    if 2 ** (others + pieces) <= budget:
        values = _enumerated(score, others, pieces)
        spread = (parent_value - values.sum(axis=0)) / pieces  # the parent's error, if it has any
        return values + spread, np.tile(parent_stderr / pieces, (pieces, 1))

    gains = _sampled_gains(score, others, pieces, budget // (pieces + 1), rng)
    orders = len(gains)
    # Each order's gains add up to the parent's gain, whose mean is known. Using that as a control
    # variate removes much of the noise, and makes the values add up.
    deviations = gains - gains.mean(axis=0)
    total = deviations.sum(axis=1, keepdims=True)
    total_spread = (total**2).sum(axis=0)
    varies = total_spread > 1e-20
    total_spread = np.where(varies, total_spread, np.inf)
    shares = np.where(varies, (deviations * total).sum(axis=0) / total_spread, 1 / pieces)
    missing = parent_value - gains.sum(axis=1).mean(axis=0)
    noise = ((deviations - shares * total) ** 2).sum(axis=0) / (orders - 4)  # Student's variance
    variance = noise * (1 / orders + missing**2 / total_spread) + (shares * parent_stderr) ** 2
    return gains.mean(axis=0) + shares * missing, np.sqrt(variance)


def _enumerated(score: Scorer, others: int, pieces: int) -> Floats:
    with_parent = all_coalitions(others + 1)[2**others :]  # the parent is the last player
    coalitions, weights = with_parent[:, :-1], shapley_weights(with_parent)[-1]

    def averaged(masks: Masks) -> Floats:
        rows = np.tile(coalitions, (len(masks), 1)), np.repeat(masks, len(coalitions), axis=0)
        mean: Floats = weights @ score(np.hstack(rows)).reshape(len(masks), len(coalitions), -1)
        return mean

    return enumerate_values(averaged, pieces).values


def _sampled_gains(
    score: Scorer, others: int, pieces: int, orders: int, rng: np.random.Generator
) -> Floats:
    """Add the pieces to random coalitions in random order: gains (orders, pieces, outputs)."""
    sizes = ((np.arange(orders) + rng.random(orders)) / orders * (others + 1)).astype(np.intp)
    coalitions = np.repeat(random_coalitions(sizes, others, rng), pieces + 1, axis=0)
    position = rng.permuted(np.tile(np.arange(pieces), (orders, 1)), axis=1)
    joined = position[:, None, :] < np.arange(pieces + 1)[:, None]
    scores = score(np.hstack([coalitions, joined.reshape(-1, pieces)]))
    steps = np.diff(scores.reshape(orders, pieces + 1, -1), axis=1)
    return np.take_along_axis(steps, position[..., None], axis=1)
