"""A .skops file, read without trusting everything in it.

skops refuses any type that is not on its own list, which lacks parts of most ordinary models.
These are added here, each for a reason. Any other type needs ``allow_pickle``.
"""

import gc
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from sklearn import feature_selection, metrics, model_selection
from sklearn.ensemble._hist_gradient_boosting.predictor import TreePredictor
from sklearn.tree._tree import TREE_LEAF, Tree

from chunkwise.errors import ModelError
from chunkwise.models.tabular.libraries import is_a

# These types hold data, and call only other objects in the file, which are checked too.
_PLAIN = {
    "builtins.object",
    "collections.OrderedDict",
    "functools.partial",
    "numpy.dtype",
    "numpy.number",
    "sklearn._loss.loss.HalfTweedieLoss",
    "sklearn._loss.loss.HalfTweedieLossIdentity",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.compose._column_transformer._RemainderColsList",
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.metrics._scorer._CurveScorer",
    "sklearn.metrics._scorer._PassthroughScorer",
    "sklearn.metrics._scorer._Scorer",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.utils._bunch.Bunch",
    "sklearn.utils._metadata_requests.MetadataRequest",
    "sklearn.utils._metadata_requests.MethodMetadataRequest",
    "sklearn.utils.validation.check_array",
    *(
        f"chunkwise.tables.features.{name}"
        for name in ("CategoryTerm", "ConstructedFeatures", "DomainSelector", "NumberTerm")
    ),
}
# Compiled code follows a tree's indices without checking them, so they are checked on loading.
_TREES = {f"{kind.__module__}.{kind.__name__}" for kind in (Tree, TreePredictor)}
# A booster's trees go to the same parser that reads the library's own files.
_BOOSTERS = {
    "lightgbm.basic.Booster",
    "lightgbm.sklearn.LGBMClassifier",
    "lightgbm.sklearn.LGBMRegressor",
    "xgboost.core.Booster",
    "xgboost.sklearn.XGBClassifier",
    "xgboost.sklearn.XGBRegressor",
}
# These hold tables. Compiled code reads only their bins' edges, which are checked on loading.
_MACHINES = {
    f"interpret.glassbox._ebm._ebm.{privacy}ExplainableBoosting{task}"
    for privacy in ("", "DP")
    for task in ("Classifier", "Regressor")
}
# What a search or a selector keeps from its fitting: pure functions of arrays, and splitters.
_LEFT_FROM_FITTING = {
    f"{each.__module__}.{each.__name__}"
    for module, endings in (
        (metrics, ("_score", "_error", "_loss")),
        (model_selection, ("Fold", "Split")),
        (feature_selection, ("chi2", "_classif", "_regression")),
    )
    for each in (getattr(module, name) for name in module.__all__ if name.endswith(endings))
}
_TRUSTED = _PLAIN | _TREES | _BOOSTERS | _MACHINES | _LEFT_FROM_FITTING
_TORCH_SUPPORT = "sklearn.externals.array_api_compat.torch"  # which imports torch


def read(path: Path, trusts_all: bool) -> object:
    io = _imported_without_torch()
    found = io.get_untrusted_types(file=path)
    if (refused := [name for name in found if name not in _TRUSTED]) and not trusts_all:
        raise ModelError(
            f"{path} refers to code that chunkwise does not vouch for ({', '.join(refused)}). If "
            "you trust the file, pass `allow_pickle=True`."
        )
    model = io.load(path, trusted=found)
    if not all(_is_sound(part, owner) for part, owner in _parts(model)):
        raise ModelError(
            f"{path} is damaged: one of its trees points outside its nodes or its columns, or its "
            "bins are malformed. Save the model again."
        )
    return model


def _imported_without_torch() -> Any:
    """Import skops, which imports every package of scikit-learn's and skips any that fails.

    One of those imports torch if it is installed, which takes three times as long as all the rest
    and 180 MB. skops has no option to leave it out, so that package is made to fail meanwhile.
    """
    is_hidden = sys.modules.setdefault(_TORCH_SUPPORT, None) is None  # type: ignore[arg-type]
    try:
        return import_module("skops.io")
    finally:
        if is_hidden:
            sys.modules.pop(_TORCH_SUPPORT, None)


def _parts(model: object) -> Iterator[tuple[Any, Any]]:
    """Yield every object in a model, with the nearest estimator that holds it."""
    waiting: list[tuple[Any, Any]] = [(model, None)]
    seen = set()
    while waiting:
        part, owner = waiting.pop()
        is_leaf = isinstance(part, str | float | int | type | ModuleType | FunctionType)
        if is_leaf or (id(part), id(owner)) in seen:
            continue
        seen.add((id(part), id(owner)))
        yield part, owner
        is_array_of_objects = isinstance(part, np.ndarray) and part.dtype == object
        inside = part.flat if is_array_of_objects else gc.get_referents(part)
        owner = part if "n_features_in_" in getattr(part, "__dict__", ()) else owner
        waiting += [(each, owner) for each in inside]


def _is_sound(part: Any, owner: Any) -> bool:
    width = getattr(owner, "n_features_in_", 0)
    if isinstance(part, Tree):
        if not 0 < part.node_count <= part.capacity:
            return False
        splits = part.children_left != TREE_LEAF
        return _is_well_formed(splits, part.children_left, part.children_right, part.feature, width)
    if isinstance(part, TreePredictor):
        nodes, sets = part.nodes, part.raw_left_cat_bitsets
        splits = nodes["is_leaf"] == 0
        if not _is_well_formed(splits, nodes["left"], nodes["right"], nodes["feature_idx"], width):
            return False
        of_categories = nodes[splits & (nodes["is_categorical"] != 0)]
        are_categorical = owner._bin_mapper.is_categorical_[of_categories["feature_idx"]]
        in_sets = (of_categories["bitset_idx"] < len(sets)).all() and sets.shape[1] == 8
        return bool(are_categorical.all() and in_sets)
    if is_a(part, "interpret", "EBMModel"):
        return all(_are_bins(level) for levels in getattr(part, "bins_", ()) for level in levels)
    stages = getattr(part, "__dict__", {}).get("estimators_")
    if isinstance(stages, np.ndarray):  # gradient boosting checks its input for one tree only
        return len({getattr(each, "n_features_in_", None) for each in stages.flat}) == 1
    return True


def _are_bins(level: object) -> bool:
    """Categories are a dict, and edges are read as so many doubles in a row."""
    if type(level) is not np.ndarray:
        return type(level) is dict
    return level.ndim == 1 and level.dtype == np.float64 and level.flags.c_contiguous


def _is_well_formed(splits: Any, left: Any, right: Any, columns: Any, width: int) -> bool:
    """Every split must read a column that exists and lead to later nodes, so every path ends."""
    at, count = np.flatnonzero(splits), len(splits)
    onward = all(((at < side[at]) & (side[at] < count)).all() for side in (left, right))
    return bool(count and onward and ((columns[at] >= 0) & (columns[at] < width)).all())
