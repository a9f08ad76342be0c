"""A game's replica is used only once the model itself has confirmed it."""

import numpy as np

from chunkwise.attribution.analytic import AnalyticGame
from chunkwise.attribution.game import CachedGame, empty_and_full, random_coalitions
from chunkwise.explanation.game import ModelGame

FROM_WORD_COUNTS = "the model's word counts and weights"
_CHECKED = 8  # coalitions, besides the empty and the full one
_ROUNDING = 1e-5  # of single precision, as a share of the scores' size


def confirmed_replica(
    game: ModelGame, cached: CachedGame, calls: int, rng: np.random.Generator
) -> AnalyticGame | None:
    """``calls`` are those that the game can spare, should it need an estimator after all."""
    if calls < _CHECKED or (replica := game.replica()) is None:
        return None
    sizes = np.linspace(1, game.players - 1, _CHECKED).round().astype(np.intp)
    for masks in empty_and_full(game.players), random_coalitions(sizes, game.players, rng):
        real = cached(masks)
        if abs(replica(masks) - real).max() > _ROUNDING * max(abs(real).max(), 1):
            return None
    return replica
