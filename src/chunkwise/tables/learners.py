"""The five learners of Islam et al., at scikit-learn's defaults, and what prepares their input."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn import ensemble
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import (
    TransformedTargetRegressor,
    make_column_selector,
    make_column_transformer,
)
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC, LinearSVR

from chunkwise.arrays import Floats
from chunkwise.files.groups import Groups
from chunkwise.tables.features import ConstructedFeatures
from chunkwise.tables.target import TargetColumn

_MOST_CATEGORIES = 50  # the rarer ones share a column


def learners(target: TargetColumn, seed: int) -> dict[str, Any]:
    if not target.classes:
        return _regressors(seed)
    return {
        "neural network": MLPClassifier(random_state=seed),
        # Calibrated, so that its interaction is measured on probabilities like the others'.
        "linear SVM": CalibratedClassifierCV(LinearSVC(dual=False), cv=3, ensemble=False),
        "random forest": ensemble.RandomForestClassifier(random_state=seed),
        "extra trees": ensemble.ExtraTreesClassifier(random_state=seed),
        "gradient boosting": ensemble.GradientBoostingClassifier(random_state=seed),
    }


def _regressors(seed: int) -> dict[str, Any]:
    def standardised(learner: Any) -> Any:
        """The defaults of a network and an SVM suit a target of about 1."""
        return TransformedTargetRegressor(learner, transformer=StandardScaler())

    return {
        "neural network": standardised(MLPRegressor(random_state=seed)),
        "linear SVM": standardised(LinearSVR(dual=False, loss="squared_epsilon_insensitive")),
        "random forest": ensemble.RandomForestRegressor(random_state=seed),
        "extra trees": ensemble.ExtraTreesRegressor(random_state=seed),
        "gradient boosting": ensemble.GradientBoostingRegressor(random_state=seed),
    }


class _ByClass(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Constructed features for several classes: one for each class and group.

    Classes have no order, so a column can be correlated with only one of them at a time.
    """

    def __init__(self, groups: Groups) -> None:
        self.groups = groups

    def fit(self, X: pd.DataFrame, y: Any) -> Self:
        self.feature_names_in_ = np.array(X.columns, dtype=object)
        self.parts_ = [ConstructedFeatures(self.groups).fit(X, y == it) for it in np.unique(y)]
        return self

    def transform(self, X: pd.DataFrame) -> Floats:
        return np.hstack([part.transform(X) for part in self.parts_])


def constructor(target: TargetColumn, groups: Groups) -> Any:
    return _ByClass(groups) if len(target.classes) > 2 else ConstructedFeatures(groups)


def coded(features: pd.DataFrame) -> pd.DataFrame:
    """Turn numbers into floats and categories into codes, which encode many times faster."""
    return pd.DataFrame(
        {
            name: column.astype(np.float64)
            if pd.api.types.is_numeric_dtype(column)
            else pd.Categorical(pd.factorize(column.astype(str), sort=True)[0])
            for name, column in features.reset_index(drop=True).items()
        }
    )


def encoder() -> Any:
    """Return an encoder of coded columns. Being missing counts as a feature of its own."""
    numbers = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    categories = OneHotEncoder(
        handle_unknown="infrequent_if_exist", max_categories=_MOST_CATEGORIES, sparse_output=False
    )
    return make_column_transformer(
        (make_pipeline(numbers, StandardScaler()), make_column_selector(dtype_exclude="category")),
        (categories, make_column_selector(dtype_include="category")),
    )


def columns_that_matter(features: pd.DataFrame, target: TargetColumn, seed: int) -> list[Hashable]:
    """Return the columns to which a random forest gives any importance at all."""
    ranks = features.astype(np.float64).rank(method="dense")  # which float32 can hold
    forest = learners(target, seed)["random forest"].fit(ranks, target.values)
    return list(features.columns[forest.feature_importances_ > 0])
