"""Exact Shapley values of a linear model against a background, for any number of rows."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from chunkwise.arrays import Floats, Indices, Masks

Features = Any  # (rows, features): an array or a sparse matrix


class LinearGame:
    """The games of a linear model, one for each row. The players are groups of columns.

    A column adds the same to every coalition, so its value is w · (x − the background's mean x),
    summed over its features. ``column_of`` maps features to columns, and ``group_of`` columns to
    groups. Results have the shapes of ``TreeGame``'s.
    """

    def __init__(
        self,
        coefficients: Floats,  # (features, outputs)
        intercept: Floats,
        background: Features,
        column_of: Indices,
        group_of: Indices,
    ) -> None:
        self._coefficients, self._intercept = coefficients, intercept
        self._shape = len(group_of), len(intercept)
        features, outputs = np.indices(coefficients.shape).reshape(2, -1)
        cells = features, column_of[features] * len(intercept) + outputs
        size = len(coefficients), len(group_of) * len(intercept)
        self._by_column = csr_array((coefficients.ravel(), cells), size)
        self._by_group = csr_array((np.ones(len(group_of)), (group_of, np.arange(len(group_of)))))
        # Averaged as differences from one row, so that a column that never varies gets exactly 0.
        self._first = self._terms(background[:1])
        self._mean = (self._terms(background) - self._first).mean(axis=0)
        self.base: Floats = intercept + (self._first[0] + self._mean).sum(axis=0)

    def scores(self, features: Features) -> Floats:
        return np.asarray(features @ self._coefficients + self._intercept)

    def values(self, features: Features) -> Floats:
        columns = self.column_values(features).swapaxes(0, 1)
        groups: Floats = self._by_group @ columns.reshape(len(columns), -1)
        return groups.reshape(-1, *columns.shape[1:]).swapaxes(0, 1)

    def column_values(self, features: Features) -> Floats:
        values: Floats = self._terms(features) - self._first - self._mean
        return values

    def coalitions(self, features: Features, masks: Masks) -> Floats:
        return self.base + masks @ self.values(features)

    def _terms(self, features: Features) -> Floats:
        terms: Floats = (csr_array(features) @ self._by_column).toarray()
        return terms.reshape(len(terms), *self._shape)
