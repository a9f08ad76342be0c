"""Whether an estimate already tells which chunks have the largest effects."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from chunkwise.arrays import Floats

TIE = 0.1  # effects tie if they differ by less than this share of the largest
CONFIDENCE = 0.95
_DRAWS = 1000
_LEAST_EMPHASIS = 0.15  # every player keeps some, since every value is still reported


@dataclass(frozen=True)
class TopK:
    """The question is which ``count`` chunks have the largest effects, for or against."""

    count: int
    chunk_of: tuple[int, ...]  # for each player; tokens are summed by chunk

    def are_known(self, values: Floats, covariance: Floats) -> bool:
        """Say whether, very likely, no chunk left out beats a leader by more than a tie."""
        leads, sizes = self._drawn(values, covariance)
        if leads.all() or not values.any():  # nothing to tell apart, so no reason to stop
            return False
        excess = sizes[:, ~leads].max(axis=1) - sizes[:, leads].min(axis=1)
        return bool(np.mean(excess <= TIE * sizes.max(axis=1)) >= CONFIDENCE)

    def emphasis(self, values: Floats, covariance: Floats) -> Floats:
        """Weigh each player by the doubt whether its chunk is among the leaders."""
        leads, sizes = self._drawn(values, covariance)
        chance = (sizes >= np.sort(sizes, axis=1)[:, [-leads.sum()]]).mean(axis=0)
        doubt = np.sqrt(chance * (1 - chance))
        emphasis: Floats = (_LEAST_EMPHASIS + doubt / (doubt.max() or 1))[self._groups]
        return emphasis

    @property
    def _groups(self) -> NDArray[np.intp]:
        return np.unique(self.chunk_of, return_inverse=True)[1]

    def _drawn(self, values: Floats, covariance: Floats) -> tuple[NDArray[np.bool_], Floats]:
        """Return which chunks lead now, and sizes that their effects may truly have."""
        groups = self._groups
        members = (groups == np.arange(groups.max() + 1)[:, None]).astype(np.float64)
        values, covariance = members @ values, members @ covariance @ members.T
        variances, directions = np.linalg.eigh(covariance)
        # The symmetric root does not depend on the signs that LAPACK gives its vectors.
        root = (directions * np.sqrt(np.maximum(variances, 0))) @ directions.T
        errors = np.random.default_rng(0).standard_normal((_DRAWS, len(values))) @ root
        leads = np.zeros(len(values), dtype=bool)
        leads[np.argsort(-abs(values), kind="stable")[: self.count]] = True
        return leads, abs(values + errors)
