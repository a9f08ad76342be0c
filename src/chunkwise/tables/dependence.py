"""Partial dependence on sets of columns, and on all the other columns, at each row of a table.

The matrix M[u, k] = f(the u-th distinct value in the set, row k elsewhere) has the first as its
row means and the second as its weighted column means. It is summed as it is made, and never held.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from chunkwise.arrays import Floats, Indices
from chunkwise.models.outputs import Outputs
from chunkwise.models.tabular.imputation import predict_mixed, predict_rows
from chunkwise.models.tabular.model import TableModel

Columns = Sequence[Hashable]
Read = Callable[[Outputs], Floats]  # from a model's answers to the numbers that are measured


@dataclass(frozen=True)
class Dependences:
    """Each array is (rows, outputs), and a dependence is right up to a constant."""

    predictions: Floats
    of_chunks: Iterator[tuple[Floats, Floats]]  # on each, and on the rest
    of_pairs: Iterator[Floats]


@dataclass(frozen=True)
class ByCalling:
    model: TableModel
    chunks: Sequence[Columns]
    pairs: Sequence[Columns]
    read: Read

    def predictions_for(self, table: pd.DataFrame, most: float) -> int:
        """Count the rows that would be predicted, but no further than just past ``most``."""
        count = 0
        for columns in (*self.chunks, *self.pairs):
            if (count := count + len(table) * len(distinct(table, columns)[0])) > most:
                break
        return count

    def __call__(self, table: pd.DataFrame) -> Dependences:
        predictions = self.read(predict_rows(self.model, table))
        outputs = predictions.shape[1]
        return Dependences(
            predictions,
            (self._on(table, columns, outputs) for columns in self.chunks),
            (self._on(table, columns, outputs)[0] for columns in self.pairs),
        )

    def _on(self, table: pd.DataFrame, columns: Columns, outputs: int) -> tuple[Floats, Floats]:
        examples, kind_of_row = distinct(table, columns)
        counts, rows = np.bincount(kind_of_row), len(table)

        def sources_of(cells: Indices) -> dict[Hashable, Indices]:
            taken = dict.fromkeys(columns, examples[cells // rows])
            return dict.fromkeys(table, cells % rows) | taken

        own, rest = np.zeros((len(examples), outputs)), np.zeros((rows, outputs))
        for cells, answer in predict_mixed(self.model, table, len(examples) * rows, sources_of):
            kind, row = np.divmod(cells, rows)
            for output, scores in enumerate(self.read(answer).T):
                own[:, output] += np.bincount(kind, scores, len(examples))
                rest[:, output] += np.bincount(row, scores * counts[kind], rows)
        return own[kind_of_row] / rows, rest / rows


def distinct(table: pd.DataFrame, columns: Columns) -> tuple[Indices, Indices]:
    """Return a row for each distinct value of some columns, and which of them each row equals."""
    kinds = np.zeros(len(table), np.intp)
    for column in columns:
        try:
            codes = pd.factorize(table[column], use_na_sentinel=False)[0]
        except (TypeError, NotImplementedError):  # cells such as lists, which cannot be compared
            codes = np.arange(len(table))
        kinds = pd.factorize(kinds * len(table) + codes)[0]
    return np.unique(kinds, return_index=True)[1], kinds
