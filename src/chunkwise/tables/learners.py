"""The five learners of Islam et al., at scikit-learn's defaults, and what prepares their input."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

from chunkwise.attribution.game import Masks

_MOST_CATEGORIES = 50  # the rarer ones share a column


def learners(seed: int) -> dict[str, Any]:
    return {
        "neural network": MLPClassifier(random_state=seed),
        # Calibrated, so that its interaction is measured on probabilities like the others'.
        "linear SVM": CalibratedClassifierCV(LinearSVC(dual=False), cv=3, ensemble=False),
        "random forest": RandomForestClassifier(random_state=seed),
        "extra trees": ExtraTreesClassifier(random_state=seed),
        "gradient boosting": GradientBoostingClassifier(random_state=seed),
    }


def coded(features: pd.DataFrame) -> pd.DataFrame:
    """Make floats, and number the categories, which then encode many times faster."""
    return pd.DataFrame(
        {
            name: column.astype(np.float64)
            if pd.api.types.is_numeric_dtype(column)
            else pd.Categorical(pd.factorize(column.astype(str), sort=True)[0])
            for name, column in features.reset_index(drop=True).items()
        }
    )


def encoder() -> Any:
    """Encode coded columns. As in the constructed features, being missing is evidence."""
    numbers = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    categories = OneHotEncoder(
        handle_unknown="infrequent_if_exist", max_categories=_MOST_CATEGORIES, sparse_output=False
    )
    return make_column_transformer(
        (make_pipeline(numbers, StandardScaler()), make_column_selector(dtype_exclude="category")),
        (categories, make_column_selector(dtype_include="category")),
    )


def columns_that_matter(features: pd.DataFrame, target: Masks, seed: int) -> list[Hashable]:
    """Return the columns to which a random forest gives any importance at all."""
    ranks = features.astype(np.float64).rank(method="dense")  # which float32 can hold
    forest = RandomForestClassifier(random_state=seed).fit(ranks, target)
    return list(features.columns[forest.feature_importances_ > 0])
