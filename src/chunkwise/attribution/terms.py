"""A game that is just a sum of a few terms, each earned when all of its players are kept.

Linear models and rules make such games. A term's worth is shared equally among its k players, and
adds 1 / (k − 1) of itself to the interaction index of each pair of them.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from chunkwise.arrays import Floats, Indices, Masks

_MOST_TERMS = 12  # of two players or more
_SPARE_CALLS = 8  # beyond two for each term, or a fit might be chance


@dataclass(frozen=True)
class Terms:
    members: Masks  # (terms, players)
    worth: Floats

    def values(self) -> Floats:
        values: Floats = self.worth / self.members.sum(axis=1) @ self.members
        return values

    def pairs(self, pairs: Indices) -> Floats:
        shares = self.worth / np.maximum(self.members.sum(axis=1) - 1, 1)
        found: Floats = shares @ self.members[:, pairs].all(axis=2)
        return found


def exact_terms(seen: Masks, gains: Floats, paired: Indices, rounding: float) -> Terms | None:
    """Add the likeliest term until every gain over the empty coalition is fitted, or give up.

    ``paired`` are the players that may share a term.
    """
    calls, players = seen.shape
    alone = np.eye(players, dtype=bool)
    members, offered = alone, [alone[i] | alone[j] for i, j in combinations(paired, 2)]
    for _ in range(_MOST_TERMS + 1):
        design = _earned(seen, members)
        basis, triangle = np.linalg.qr(design)
        if calls < 2 * len(members) + _SPARE_CALLS or abs(triangle.diagonal()).min() < 1e-9:
            return None
        misses = gains - basis @ (basis.T @ gains)
        if abs(misses).max() <= rounding:
            worth = np.linalg.solve(triangle, basis.T @ gains)
            return Terms(members, np.where(abs(worth) > rounding, worth, 0.0))
        new = _earned(seen, np.array(offered))
        new -= basis @ (basis.T @ new)
        best = offered[int(((misses @ new) ** 2 / ((new**2).sum(axis=0) + 1e-9)).argmax())]
        members = np.vstack([members, best])
        offered += list(best | alone[paired])
    return None


def _earned(seen: Masks, members: Masks) -> Floats:
    return np.equal(~seen @ members.T.astype(np.float64), 0).astype(np.float64)
