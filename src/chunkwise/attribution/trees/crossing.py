"""A sum of trees at every row of a table, with some of its features taken from another row.

A leaf is worth w·a·b, where a says that the other row meets the leaf's conditions on the taken
features, and b that this row meets the rest. So the matrix of outputs, by the other row and this
one, is a product of two thin matrices, up to a constant in each column.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.trees.bits import everyone, unpacked
from chunkwise.attribution.trees.ensemble import Bins, Ensemble
from chunkwise.attribution.trees.paths import LeafBlock


class Crossing:
    """Only left branches make terms: a right one is what it narrows, less its sibling."""

    def __init__(self, ensemble: Ensemble, bins: Bins, is_taken: Masks) -> None:
        self._bins, self._outputs = bins, len(ensemble.intercept)
        self._block = block = LeafBlock(ensemble, slice(None), is_taken.astype(np.intp), first=1)
        self.kind_of_row = kinds_of(bins[is_taken[ensemble.viewed]].T)
        examples = np.unique(self.kind_of_row, return_index=True)[1]
        meeting = np.vstack([block.meeting(bins[:, examples]), everyone(len(examples))])
        own = np.flatnonzero(block.player == 1)
        siblings = meeting[block.narrowed[own]] ^ meeting[own]
        lefts = np.where(block.is_right[own, None], siblings, meeting[own])
        term_of = np.zeros(len(meeting), np.intp)
        term_of[own] = kinds_of(lefts)
        firsts = np.unique(term_of[own], return_index=True)[1]
        self.taken: Masks = unpacked(lefts[firsts], len(examples)).view(bool)  # (terms, kinds)

        # Each leaf's value goes to its terms, under the condition that is its b, or under -1.
        cells = [np.zeros((3, 0))]
        for bundle in block.bundles:
            value = bundle.value.tocoo()
            a = bundle.conditions[-1, value.row]
            b = bundle.conditions[0, value.row] if bundle.others else np.full(len(a), -1)
            at = np.arange(len(a))
            while len(at):
                is_right = block.is_right[a]
                weights = np.where(is_right, -1, 1) * value.data[at]
                cells.append(np.array([weights, value.col[at] * len(firsts) + term_of[a], b[at]]))
                going = is_right & (block.narrowed[a] >= 0)
                at, a = at[going], block.narrowed[a[going]]
        weights, *places = np.hstack(cells)
        self._asked, column = np.unique(places[1].astype(np.intp), return_inverse=True)
        shape = self._outputs * len(firsts), len(self._asked)
        self._spread = csr_array((weights, (places[0].astype(np.intp), column)), shape)

    def kept(self, run: slice) -> Floats:
        """Return the other factor, for a run of rows: (outputs, terms, rows)."""
        rows = run.stop - run.start
        meeting = np.vstack([self._block.meeting(self._bins[:, run]), everyone(rows)])
        found: Floats = self._spread @ unpacked(meeting[self._asked], rows)
        return found.reshape(self._outputs, len(self.taken), rows)


def kinds_of(table: NDArray[Any]) -> Indices:
    """Number a table's distinct rows."""
    if not table.size:
        return np.zeros(len(table), np.intp)
    whole = np.ascontiguousarray(table).view(f"V{table.shape[1] * table.itemsize}")
    return np.unique(whole.ravel(), return_inverse=True)[1]
