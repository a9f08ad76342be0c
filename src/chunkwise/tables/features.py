"""The paper's two ways of using domain knowledge, as scikit-learn transformers.

Users' pickles and skops files name this module, its classes and their attributes. Rename none.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from chunkwise.arrays import Floats
from chunkwise.errors import InputError, brief, listed
from chunkwise.files.groups import GivenGroups, Groups, groups_among

_NUMERIC = ("integer", "floating", "mixed-integer-float", "boolean", "decimal", "empty")


class _OnGroups(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A transformer of a table whose columns are in named groups."""

    def __init__(self, groups: GivenGroups = None) -> None:
        self.groups = groups

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _fit_groups(self, X: Any) -> pd.DataFrame:
        table = self._table(X, reset=True)
        alone: Groups = {str(name): [name] for name in table}
        self.groups_ = alone if self.groups is None else groups_among(self.groups, table.columns)
        if not self.groups_:
            raise InputError("There are no groups; give at least one, or None for every column.")
        return table

    def _table(self, X: Any, reset: bool = False) -> pd.DataFrame:
        """Keep the dtypes as they are. An array's columns are called x0, x1 and so on."""
        if not reset:
            check_is_fitted(self)
        if not isinstance(X, pd.DataFrame) or X.empty:
            X = check_array(X, dtype=None, ensure_all_finite=False, estimator=self)
        validate_data(self, X, reset=reset, skip_check_array=True)
        if reset:
            unnamed = [f"x{at}" for at in range(X.shape[1])]
            self._columns = list(X.columns) if isinstance(X, pd.DataFrame) else unnamed
        return pd.DataFrame(X).set_axis(self._columns, axis=1)

    def _input_names(self, given: Any) -> list[str]:
        check_is_fitted(self)
        own = list(map(str, self._columns))
        if given is not None and hasattr(self, "feature_names_in_") and list(given) != own:
            raise InputError("input_features is not equal to feature_names_in_; leave it out.")
        if given is not None and len(given) != len(own):
            raise InputError(f"input_features should have length equal to {len(own)}.")
        return own if given is None else list(given)


class DomainSelector(_OnGroups):
    """Keep the columns that belong to a group, in the table's order and as they are.

    Args:
        groups: ``{name: [columns]}``, a TOML file of the same, or a shipped mapping's name.
            None keeps every column.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        self._fit_groups(X)
        grouped = {column for members in self.groups_.values() for column in members}
        self.support_ = np.array([column in grouped for column in self._columns])
        return self

    def transform(self, X: Any) -> Any:
        kept = self._table(X).loc[:, self.support_]
        return kept if isinstance(X, pd.DataFrame) else kept.to_numpy()

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        return np.array(self._input_names(input_features), dtype=object)[self.support_]


class ConstructedFeatures(_OnGroups):
    """Make one feature of each group: ``Σ r · minmax(x)`` over its columns.

    ``r`` is the Pearson correlation with the target on the training rows. Each category counts
    as a 0/1 column, and one that training never saw adds nothing. A missing number counts as the
    median, and being missing is a 0/1 column too. Columns in no group are left out.

    Args:
        groups: As for ``DomainSelector``. None makes each column a group.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        table = self._fit_groups(X)
        target = _as_numbers(y, len(table))
        self.terms_ = {
            column: _fit_term(table[column], target)
            for members in self.groups_.values()
            for column in members
        }
        return self

    def transform(self, X: Any) -> Floats:
        table = self._table(X)
        return np.column_stack(
            [
                sum(self.terms_[column].of(table[column]) for column in members)
                for members in self.groups_.values()
            ]
        )

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        self._input_names(input_features)
        return np.array(list(self.groups_), dtype=object)


@dataclass(frozen=True)
class NumberTerm:
    """What a column of numbers adds to its group's feature."""

    low: float
    width: float
    median: float
    correlation: float
    if_missing: float  # the correlation of being missing

    def of(self, column: pd.Series) -> Floats:
        numbers = _numbers(column)
        missing = np.isnan(numbers)
        scaled = (np.where(missing, self.median, numbers) - self.low) / self.width
        return self.correlation * scaled + self.if_missing * missing


@dataclass(frozen=True)
class CategoryTerm:
    """What a column of categories adds to its group's feature."""

    correlations: dict[Hashable, float]
    if_missing: float

    def of(self, column: pd.Series) -> Floats:
        codes, categories = pd.factorize(column)  # −1 where missing
        weights = [self.correlations.get(category, 0.0) for category in categories]
        found: Floats = np.array([*weights, self.if_missing])[codes]
        return found


def _fit_term(column: pd.Series, target: Floats) -> NumberTerm | CategoryTerm:
    if_missing = _correlation(column.isna().to_numpy(np.float64), target)
    column = column.infer_objects()
    if pd.api.types.is_datetime64_any_dtype(column):
        raise InputError(f"Column {brief(column.name)} holds dates; turn them into an age first.")
    if pd.api.types.infer_dtype(column) not in _NUMERIC:
        codes, categories = pd.factorize(column)
        # A 0/1 column's correlation needs only its count and its sum of the target.
        centred, known = target - target.mean(), codes >= 0
        counts, sums = np.bincount(codes[known]), np.bincount(codes[known], centred[known])
        spreads = np.sqrt(counts * (1 - counts / len(codes)) * (centred @ centred))
        correlations = sums / np.where(spreads > 0, spreads, np.inf)
        return CategoryTerm(dict(zip(categories, correlations.tolist(), strict=True)), if_missing)
    numbers = _numbers(column)
    known = numbers[~np.isnan(numbers)] if column.notna().any() else np.zeros(1)
    median = float(np.median(known))
    correlation = _correlation(np.where(np.isnan(numbers), median, numbers), target)
    width = float(np.ptp(known)) or 1.0
    return NumberTerm(float(known.min()), width, median, correlation, if_missing)


def _numbers(column: pd.Series) -> Floats:
    try:
        numbers: Floats = column.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Column {brief(column.name)} held numbers in training, and now does not ({error})."
        ) from error
    if np.isinf(numbers).any():
        raise InputError(f"Column {brief(column.name)} holds infinity; make it missing or finite.")
    return numbers


def _correlation(values: Floats, target: Floats) -> float:
    constant = np.ptp(values) == 0 or np.ptp(target) == 0
    return 0.0 if constant else float(np.corrcoef(values, target)[0, 1])


def _as_numbers(y: Any, rows: int) -> Floats:
    """A numeric target stays; of two classes, the later in sorted order counts as 1."""
    if y is None:
        raise InputError("ConstructedFeatures requires y to be passed, but the target y is None.")
    target = pd.Series(column_or_1d(y, warn=True))
    if len(target) != rows or target.isna().any():
        raise InputError(f"y must hold a value for each of the {rows:,} rows, with none missing.")
    if pd.api.types.infer_dtype(target) in _NUMERIC:
        return _numbers(target.rename("y"))
    codes, classes = pd.factorize(target, sort=True)
    if len(classes) > 2:
        raise InputError(
            f"A correlation needs a numeric target or two classes, not {listed(classes)}; pass "
            "y == the class of interest."
        )
    return np.asarray(codes, dtype=np.float64)
