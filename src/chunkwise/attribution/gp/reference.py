"""The coalitions over which the process's Shapley values are summed, and the next calls chosen.

They are all the coalitions of a small game, and a fresh sample of a large one. Either has a
structure that spares forming the similarity of every one to every other.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial, reduce

import numpy as np

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.exact import all_coalitions, shapley_weights
from chunkwise.attribution.game import coalition_keys
from chunkwise.attribution.regression import paired_weights

_FEWEST_COALITIONS = 2048
_COALITIONS_PER_CALL = 4
_ROWS_AT_ONCE = 128  # so that a block of similarities stays in the cache


@dataclass(frozen=True, eq=False)
class Reference:
    masks: Masks
    weights: Floats  # (players, coalitions): what each score adds to each value
    # From rates and a matrix with a row for each coalition, to similarity @ matrix.
    similarity_times: Callable[[Floats, Floats], Floats]

    def rows_of(self, masks: Masks) -> Indices:
        """Return where each of some coalitions is in the reference, or -1."""
        return np.array([self._row_of.get(key, -1) for key in coalition_keys(masks)])

    @cached_property
    def importance(self) -> Floats:
        result: Floats = abs(self.weights).sum(axis=0)
        return result

    @cached_property
    def _row_of(self) -> dict[bytes, int]:
        return dict(zip(coalition_keys(self.masks), range(len(self.masks)), strict=True))


def reference_for(players: int, calls: int, rng: np.random.Generator) -> Reference:
    size = max(_FEWEST_COALITIONS, _COALITIONS_PER_CALL * calls)
    if 2**players <= 2 * size:
        return _complete(players)
    masks, weights = paired_weights(players, size, rng)
    return Reference(masks, weights, partial(_of_pairs, masks[: len(masks) // 2]))


@cache
def _complete(players: int) -> Reference:
    masks = all_coalitions(players)
    return Reference(masks, shapley_weights(masks), _of_all)


def _of_all(rates: Floats, matrix: Floats) -> Floats:
    """The similarity is a Kronecker product over players, applied a few players at a time."""
    below = matrix.shape[1]
    product = matrix
    for group in np.array_split(np.exp(-rates), -(-len(rates) // 4)):
        factor = reduce(np.kron, [np.array([[1, rho], [rho, 1]]) for rho in group[::-1]])
        product = factor @ product.reshape(-1, len(factor), below)
        below *= len(factor)
    return product.reshape(matrix.shape)


def _of_pairs(half: Masks, rates: Floats, matrix: Floats) -> Floats:
    """For coalitions followed by their complements, the similarity is [[A, B], [B, A]].

    Single precision is enough: this shapes error bars and the choice of calls, never a value.
    """
    signs = ((half - 0.5) * np.sqrt(2 * rates)).astype(np.float32)
    middle = np.float32(rates.sum() / 2)
    upper, lower = np.split(matrix.astype(np.float32), 2)
    sums, differences = (upper + lower) / 2, (upper - lower) / 2
    even, odd = np.empty_like(sums), np.empty_like(sums)
    for start in range(0, len(half), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        agreement = signs[rows] @ signs.T
        same, opposite = np.exp(agreement - middle), np.exp(-middle - agreement)
        even[rows], odd[rows] = (same + opposite) @ sums, (same - opposite) @ differences
    return np.concatenate([even + odd, even - odd], dtype=np.float64)
