"""Partial dependence on sets of columns, and on all the other columns, at each row of a table.

The matrix M[u, k] = f(the u-th distinct value in the set, row k elsewhere) has the first as its
row means and the second as its weighted column means. It is summed as it is made, and never held.

``ByCalling`` asks the model for each cell. ``FromTerms`` uses the model's trees or linear terms. On
a scale where the model is a sum, it takes the means term by term. On any other, such as a boosted
classifier's probability, it still needs each cell, but gets the cells from a matrix product.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.cubes import Features, Rows
from chunkwise.attribution.linear import LinearGame
from chunkwise.attribution.trees.bits import batches
from chunkwise.attribution.trees.dependence import (
    Crossing,
    distinct_row_numbers,
    on_each_and_the_rest,
    on_some,
)
from chunkwise.attribution.trees.ensemble import Ensemble
from chunkwise.models.outputs import Outputs, index_of_label
from chunkwise.models.tabular.decomposition import Decomposition
from chunkwise.models.tabular.imputation import predict_mixed, predict_rows
from chunkwise.models.tabular.model import TableModel
from chunkwise.models.tabular.structure import Linear

Columns = Sequence[Hashable]
Read = Callable[[Outputs], Floats]  # from a model's answers to the numbers that are measured

_MOST_CROSSED_CELLS = 2**29  # leaves × distinct values, which are held as bits
# A larger product is taken in single precision, which halves its time and moves H by under 1e-6.
_MOST_DOUBLE_PRODUCTS = 10**11
_TILE_ROWS, _TILE_CELLS, _MOST_CELLS = 1024, 2**18, 2**23


@dataclass(frozen=True)
class Dependences:
    """Predictions and partial dependences, each (rows, outputs). The latter may be shifted."""

    predictions: Floats
    of_chunks: Iterator[tuple[Floats, Floats]]  # on each chunk, and on all other columns
    of_pairs: Iterator[Floats]


@dataclass(frozen=True)
class ByCalling:
    """Partial dependence from the model's predictions on mixed rows."""

    model: TableModel
    chunks: Sequence[Columns]
    pairs: Sequence[Columns]
    read: Read

    def predictions_for(self, table: pd.DataFrame, most: float) -> int:
        """Count the rows that would be predicted, but no further than just past ``most``."""
        count = 0
        for columns in (*self.chunks, *self.pairs):
            count += len(table) * len(_distinct(table, columns)[0])
            if count > most:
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
        examples, kind_of_row = _distinct(table, columns)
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


class FromTerms:
    """Partial dependence from the model's terms, for the same sets of columns as ``calling``."""

    def __init__(
        self, parts: Decomposition, calling: ByCalling, scale: str | None, label: str | int | None
    ) -> None:
        """``parts`` must be one sum, in which each feature is made from one chunk's columns."""
        self._parts, self._calling, [self._sum] = parts, calling, parts.sums
        self._terms, self._column_of = self._sum.terms, self._sum.sources.argmax(axis=1)
        columns, labels = calling.model.columns, parts.answers.labels
        self._chunk_of = np.empty(len(columns), np.intp)
        for at, members in enumerate(calling.chunks):
            self._chunk_of[list(map(columns.index, members))] = at
        # A mask of columns for each chunk, and then for each pair.
        self._sets = [
            np.isin(range(len(columns)), list(map(columns.index, members)))
            for members in (*calling.chunks, *calling.pairs)
        ]
        link = parts.additive_scales.get(scale or parts.answers.resolve_scale(None))
        wanted = slice(None) if label is None else [index_of_label(label, labels)]
        self._mix = None if link is None else link.mix[:, wanted]
        self.is_a_sum = link is not None
        # Two classes' probabilities have the same sums of squares, so one will do for both.
        is_as_given = scale in (None, "score", "probability")
        own = parts.fits[0].link
        self._is_logistic = is_as_given and (own.name, len(own.mix)) == ("sigmoid", 1)

    def cost(self, table: pd.DataFrame) -> float:
        """Estimate the time in nanoseconds, which is used only to choose between the routes."""
        rows, terms, outputs = len(table), self._terms, len(self._terms.intercept)
        leaves = 0 if isinstance(terms, Linear) else len(terms.leaves)
        if self._mix is not None:
            return leaves * (1e4 + rows * outputs * (2 + 0.6 * len(self._calling.pairs)))
        per_cell = 3 if self._is_logistic else 50 * len(self._parts.answers.labels)
        if isinstance(terms, Linear):
            return per_cell * self._calling.predictions_for(table, np.inf)
        bins, cost = terms.bins(self._sum.features(table)), 0.0
        splits = np.bincount(terms.feature[terms.parent[terms.leaves]], minlength=len(terms.used))
        for is_in in self._sets:
            is_taken = is_in[self._column_of]
            kinds = distinct_row_numbers(bins[is_taken[terms.viewed]].T).max() + 1
            if leaves * kinds > _MOST_CROSSED_CELLS:
                return np.inf
            per_product = 0.025 * outputs * min(splits[is_taken].sum(), kinds)
            cost += leaves * (2e3 + rows * outputs / 2) + rows * kinds * (per_cell + per_product)
        return cost

    @property
    def cost_of_a_prediction(self) -> float:
        return 300 + (0 if isinstance(self._terms, Linear) else 50 * self._terms.trees)

    def __call__(self, table: pd.DataFrame) -> Dependences:
        features = self._sum.features(table)
        outputs, chunks = self._sum.outputs(features), len(self._calling.chunks)
        if self._mix is not None:
            return self._of_a_sum(features, outputs, self._mix)
        crossed = partial(self._crossed, table, features, outputs)
        return Dependences(
            self._measured(outputs.T.copy()).T,
            map(crossed, self._sets[:chunks]),
            (crossed(is_in)[0] for is_in in self._sets[chunks:]),
        )

    def _of_a_sum(self, features: Features, outputs: Floats, mix: Floats) -> Dependences:
        terms, chunks = self._terms, len(self._calling.chunks)
        if isinstance(terms, Ensemble):
            bins = terms.bins(features)
            own, rest = on_each_and_the_rest(terms, bins, self._chunk_of[self._column_of], chunks)
            of_pairs = (on_some(terms, bins, it[self._column_of]) for it in self._sets[chunks:])
        else:
            played = features, self._sum.sources, self._chunk_of
            game = LinearGame(terms.coefficients, terms.intercept, *played)
            own = game.values(Rows(features)).swapaxes(0, 1)
            rest = -own
            of_pairs = (
                own[np.unique(self._chunk_of[it])].sum(axis=0) for it in self._sets[chunks:]
            )
        of_chunks = ((a @ mix, (outputs + b) @ mix) for a, b in zip(own, rest, strict=True))
        return Dependences(outputs @ mix, of_chunks, (each @ mix for each in of_pairs))

    def _crossed(
        self, table: pd.DataFrame, features: Features, outputs: Floats, is_in: Masks
    ) -> tuple[Floats, Floats]:
        """Return the row and column means of M for the columns ``is_in``, a tile at a time."""
        taken, kept, kind_of_row = self._factors(table, features, is_in)
        (terms, kinds), (rows, width) = taken.shape, outputs.shape
        counts, measures = np.bincount(kind_of_row), len(self._measured(outputs[:1].T.copy()))
        own, rest = np.zeros((measures, kinds)), np.zeros((measures, rows))
        dtype: Any = np.float32 if terms * kinds * rows > _MOST_DOUBLE_PRODUCTS else np.float64
        for run in batches(rows, max(width * terms, _MOST_CELLS // _TILE_ROWS), _MOST_CELLS):
            right = kept(run)
            others = outputs[run].T - (right * taken[:, kind_of_row[run]]).sum(axis=1)
            right = right.astype(dtype, copy=False)
            for some in batches(kinds, others.size, _TILE_CELLS):
                product = taken[:, some].astype(dtype).T @ right  # (outputs, kinds, rows)
                cells = product + others[:, None]
                scores = self._measured(cells.reshape(width, -1)).reshape(-1, *cells.shape[1:])
                own[:, some] += scores.sum(axis=2)
                rest[:, run] += counts[some] @ scores
        return own.T[kind_of_row] / rows, rest.T / rows

    def _factors(
        self, table: pd.DataFrame, features: Features, is_in: Masks
    ) -> tuple[Floats | Masks, Callable[[slice], Floats], Indices]:
        """Return what ``Crossing`` does, for trees or for a linear model."""
        terms, is_taken = self._terms, is_in[self._column_of]
        if isinstance(terms, Ensemble):
            crossing = Crossing(terms, terms.bins(features), is_taken)
            return crossing.swapped, crossing.kept, crossing.kind_of_row
        examples, kind_of_row = _distinct(table, table.columns[is_in])
        taken = features[examples] @ (terms.coefficients * is_taken[:, None])
        each = np.eye(len(terms.intercept))[..., None]
        return taken.T, lambda run: each.repeat(run.stop - run.start, axis=2), kind_of_row

    def _measured(self, outputs: Floats) -> Floats:
        """Go from (outputs, cells), which this may overwrite, to (measures, cells)."""
        if not self._is_logistic:
            return self._calling.read(self._parts.answers_from([outputs.T])).T
        with np.errstate(over="ignore"):
            np.exp(outputs, out=outputs)
        outputs += 1
        return np.reciprocal(outputs, out=outputs)


def _distinct(table: pd.DataFrame, columns: Columns) -> tuple[Indices, Indices]:
    """Return a row for each distinct value of some columns, and which of them each row equals."""
    kinds = np.zeros(len(table), np.intp)
    for column in columns:
        try:
            codes = pd.factorize(table[column], use_na_sentinel=False)[0]
        except (TypeError, NotImplementedError):  # cells such as lists, which cannot be compared
            codes = np.arange(len(table))
        kinds = pd.factorize(kinds * len(table) + codes)[0]
    return np.unique(kinds, return_index=True)[1], kinds
