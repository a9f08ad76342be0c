"""scikit-learn's trees, forests, boosting and linear models."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, issparse
from sklearn import dummy, ensemble, tree
from sklearn.base import is_classifier

from chunkwise.arrays import Floats, Indices
from chunkwise.attribution.cubes import Features
from chunkwise.attribution.trees.ensemble import Ensemble, Tree
from chunkwise.models.tabular.structure import Linear, Structure, set_bits, unsupported

_TREES = (tree.DecisionTreeClassifier, tree.DecisionTreeRegressor)
_FORESTS = (
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)
_BAGS = (ensemble.BaggingClassifier, ensemble.BaggingRegressor)
_BOOSTED = (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor)
_HISTOGRAM = (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor)


def schema(model: Any) -> None:
    """scikit-learn records only ``feature_names_in_``, which ``schema_of`` reads of any model."""


def structure(model: Any, width: int) -> Structure:
    if isinstance(model, _TREES):
        return _averaged([model], [None])
    if isinstance(model, _FORESTS):
        return _averaged(model.estimators_, [None] * len(model.estimators_))
    if isinstance(model, _BAGS) and all(type(it) in _TREES for it in model.estimators_):
        return _averaged(model.estimators_, model.estimators_features_)
    if isinstance(model, _BOOSTED):
        return _boosted(model)
    if isinstance(model, _HISTOGRAM):
        return _histogram_boosted(model)
    if hasattr(model, "coef_") and hasattr(model, "intercept_"):
        return _linear(model)
    raise unsupported(f"a {type(model).__name__} is not a sum of trees or of linear terms")


def _averaged(members: list[Any], inputs: list[Indices | None]) -> Structure:
    trees = []
    for member, own_inputs in zip(members, inputs, strict=True):
        value = member.tree_.value  # (nodes, targets, classes), as shares
        if value.shape[2] > 2 and value.shape[1] > 1:
            raise unsupported("its trees predict several targets, and not all are yes or no")
        # Of two classes only the second is kept, since the first's share is the rest.
        value = value[:, 0] if value.shape[2] > 2 else value[:, :, -1]
        trees.append(_tree(member.tree_, value / len(members), 0, own_inputs))
    return _in_single_precision(Ensemble(trees, np.zeros(value.shape[1])))


def _boosted(model: Any) -> Structure:
    if not isinstance(model.init_, str | dummy.DummyClassifier | dummy.DummyRegressor):
        raise unsupported("its boosting starts from another model, and not from a constant")
    factor = 2 if is_classifier(model) and model.loss == "exponential" else 1
    [intercept] = model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))
    trees = [
        _tree(member.tree_, factor * model.learning_rate * member.tree_.value[:, 0], output)
        for (_, output), member in np.ndenumerate(model.estimators_)
    ]
    return _in_single_precision(Ensemble(trees, factor * intercept))


def _tree(fitted: Any, value: Floats, output: int, inputs: Indices | None = None) -> Tree:
    feature = fitted.feature if inputs is None else inputs[np.maximum(fitted.feature, 0)]
    sides = fitted.children_left, fitted.children_right
    return Tree(*sides, feature, fitted.threshold, fitted.missing_go_to_left, value, output)


def _in_single_precision(trees: Ensemble) -> Structure:
    def features(given: Any) -> Floats:
        picked = _floats(given)[:, trees.used]
        picked = picked.toarray() if issparse(picked) else picked
        with np.errstate(over="ignore"):
            return np.asarray(picked.astype(np.float32), np.float64)

    return Structure(trees, features, trees.used)


def _histogram_boosted(model: Any) -> Structure:
    trees = []
    for members in model._predictors:
        for output, member in enumerate(members):
            nodes = member.nodes
            categories = {
                at: set_bits(member.raw_left_cat_bitsets[nodes["bitset_idx"][at]])
                for at in np.flatnonzero(nodes["is_categorical"]).tolist()
            }
            left = np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.intp))
            named = ("right", "feature_idx", "num_threshold", "missing_go_to_left", "value")
            right, feature, threshold, missing, value = (nodes[name] for name in named)
            trees.append(Tree(left, right, feature, threshold, missing, value, output, categories))
    found = Ensemble(trees, np.ravel(model._baseline_prediction).astype(np.float64))
    inputs = np.arange(model.n_features_in_)
    if model.is_categorical_ is not None:  # it encodes those itself, and puts them first
        inputs = np.argsort(~model.is_categorical_, kind="stable")

    def features(given: Any) -> Floats:
        return np.asarray(model._preprocess_X(given, reset=False), np.float64)[:, found.used]

    return Structure(found, features, inputs[found.used])


def _linear(model: Any) -> Structure:
    weights = model.coef_.toarray() if issparse(model.coef_) else np.atleast_2d(model.coef_)
    used = np.flatnonzero(weights.any(axis=0))
    intercept = np.ravel(model.intercept_) + np.zeros(len(weights))
    terms = Linear(weights.T[used].astype(np.float64), intercept)
    is_single = weights.dtype == np.float32
    return Structure(terms, lambda given: _floats(given)[:, used], used, is_single)


def _floats(given: Any) -> Features:
    if issparse(given):
        return csr_array(given, dtype=np.float64)
    if isinstance(given, pd.DataFrame):
        return given.to_numpy(np.float64, na_value=np.nan)
    return np.asarray(given, np.float64)
