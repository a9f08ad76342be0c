"""How far a model's rounding, and the floor under its probabilities, may move a row's values.

Rounding matters for a model in single precision whose scores are large and close together.
"""

from dataclasses import dataclass

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.explanation.bounds import ScoreBounds
from chunkwise.models.outputs import PROBABILITY_FLOOR, Outputs
from chunkwise.models.tabular.links import NEGLIGIBLE
from chunkwise.notes import Note

MOST_CLIPPING = 0.1  # in log-odds, of a coalition's score; past this the floor could sway a ranking
_NEAR_FLOOR = 1e-5  # a quick test that spares most batches the exact one
_INFINITE = 1e9  # stands for infinity, which a game's cache cannot hold
ROUNDED = Note(
    "coarse-rounding",
    "The model's scores are rounded coarsely for how little they differ, as in single precision. "
    "The intervals allow for that.",
)


def clipping(outputs: Outputs) -> Floats:
    """Return how far the probability floor moves each answer's log-odds: very far for 0 or 1."""
    found = np.zeros(len(outputs.values))
    is_near = outputs.values.min() < _NEAR_FLOOR or outputs.values.max() > 1 - _NEAR_FLOOR
    if is_near and (is_clipped := outputs.at_floor).any():
        values = outputs.values[is_clipped]
        with np.errstate(divide="ignore"):
            found[is_clipped] = np.log(
                PROBABILITY_FLOOR / np.minimum(values, 1 - values).min(axis=1)
            )
    return np.clip(found, 0, _INFINITE)


def rounding_steps(outputs: Outputs, scale: str) -> Floats:
    """Return how far rounding may move the difference of two answers like these: (rows, labels)."""
    steps = _spacing(outputs, scale)
    if scale != "log-odds":
        return steps
    # For a probability of 0 or 1 the floor's effect has no bound, so a note covers it instead.
    moved = clipping(outputs)[:, None]
    return steps + np.where(moved < _INFINITE, moved, 0)


def _spacing(outputs: Outputs, scale: str) -> Floats:
    """Return the distance between neighbouring answers, on a scale. In double precision it is 0."""
    values, epsilon = outputs.values, np.array(outputs.epsilon)
    if not outputs.epsilon:
        # An answer that was converted to double precision still ends just where a single does.
        with np.errstate(over="ignore"):
            singles = values.astype(np.float32)
        is_single = (singles == values) & (singles.view(np.uint32) % 2 == 1)
        epsilon = is_single.any(axis=1, keepdims=True) * float(np.finfo(np.float32).eps)
    if not epsilon.any():
        return np.zeros_like(values)
    steps: Floats = np.ldexp(epsilon / 2, np.frexp(values)[1]) * (values != 0)
    if scale == "log-odds" and outputs.kind.endswith("probabilities"):
        # A small probability that was worked out as 1 − p is only as fine as p is.
        is_rest = values % (np.maximum(epsilon, PROBABILITY_FLOOR) / 2) == 0
        shares = np.where(is_rest, epsilon / 2, steps) / np.where(values > 0, values, np.inf)
        return np.broadcast_to(shares.max(axis=1, keepdims=True), values.shape)
    return steps


def counted_rounding(steps: Floats, reach: Floats) -> Floats:
    """Keep the rounding that matters beside the scores' differences, and make the rest 0."""
    return np.where((steps > NEGLIGIBLE * reach) & (reach > 0), steps, 0.0)


@dataclass(frozen=True)
class Rounding(ScoreBounds):
    """Bounds from rounding, which may move any value by up to ``most`` for each output."""

    most: Floats
    players: int

    def __bool__(self) -> bool:
        return bool(self.most.any())

    def of_values(self) -> Floats:
        return np.tile(self.most, (self.players, 1))

    def of_any(self) -> Floats:
        return self.most
