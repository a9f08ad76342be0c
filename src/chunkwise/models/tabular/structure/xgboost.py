"""XGBoost's trees, from the JSON that it saves a model as."""

import json
from itertools import pairwise
from typing import Any

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.attribution.trees.ensemble import Ensemble, Tree
from chunkwise.models.tabular.structure.base import (
    Linear,
    Structure,
    as_pandas,
    categorical_places,
    coded_as,
    numbers,
)

# These objectives state their intercept after the link.
_LOGISTIC = ("binary:logistic", "reg:logistic")
_LOGARITHMIC = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft")


def read(model: Any) -> Structure:
    is_wrapper = hasattr(model, "get_booster")
    booster = model.get_booster() if is_wrapper else model
    if is_wrapper and booster.attr("best_iteration") is not None:  # a bare Booster uses all
        booster = booster[: booster.best_iteration + 1]
    learner = json.loads(booster.save_raw("json"))["learner"]
    boosted, sizes = learner["gradient_booster"], learner["learner_model_param"]
    outputs = max(int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    intercept = _singles(json.loads(sizes["base_score"])) + np.zeros(outputs)
    if learner["objective"]["name"] in _LOGISTIC:
        intercept = np.log(intercept / (1 - intercept))
    elif learner["objective"]["name"] in _LOGARITHMIC:
        intercept = np.log(intercept)
    missing = _singles(model.missing if is_wrapper else np.nan)
    if boosted["name"] == "gblinear":
        return _linear(_singles(boosted["model"]["weights"]), intercept, missing)

    forest = boosted.get("gbtree", boosted)["model"]
    weights = boosted.get("weight_drop") or forest.get("weight_drop") or [1] * len(forest["trees"])
    ensemble = Ensemble(list(map(_tree, forest["trees"], weights, forest["tree_info"])), intercept)
    inputs, is_code = np.divmod(ensemble.used, 2)
    fitted = list(map(_categories, forest.get("cats", {}).get("enc", [])))

    def features(given: Any) -> Floats:
        places = categorical_places(given := as_pandas(given))
        if known := {place: fitted[place] for place in places if fitted and fitted[place]}:
            given = coded_as(given, known)
        cells = numbers(given, inputs, np.float32, absent=np.nan)
        cells = np.where(cells == missing, np.nan, cells)
        return np.where(is_code, np.floor(cells), cells)

    return Structure(ensemble, features, inputs, is_single=True)


def _linear(weights: Floats, intercept: Floats, missing: Floats) -> Structure:
    weights = weights.reshape(-1, len(intercept))  # a row for each input, and then the biases
    inputs = np.arange(len(weights) - 1)

    def features(given: Any) -> Floats:
        cells = numbers(given, inputs, np.float32)
        return np.where(np.isnan(cells) | (cells == missing), 0, cells)

    # Its predictions add the first class's intercept to every class.
    terms = Linear(weights[:-1], intercept[0] + weights[-1])
    return Structure(terms, features, inputs, is_single=True)


def _tree(tree: dict[str, Any], weight: float, output: int) -> Tree:
    left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
    value = _singles(tree["split_conditions"])
    # XGBoost goes left below a threshold, and so at most at the number before it.
    threshold = np.nextafter(value.astype(np.float32), np.float32(-np.inf))
    if (width := int(tree["tree_param"]["size_leaf_vector"])) > 1:
        value = _singles(tree["base_weights"]).reshape(-1, width)
        if "leaf_weights" in tree:
            value[left < 0] = _singles(tree["leaf_weights"]).reshape(-1, width)[right[left < 0]]
    # It sends the categories that it lists to the right.
    is_code = np.array(tree["split_type"], bool)
    listed = (tree[f"categories_{name}"] for name in ("nodes", "segments", "sizes"))
    return Tree(
        left=np.where(is_code, right, left),
        right=np.where(is_code, left, right),
        feature=2 * np.array(tree["split_indices"]) + is_code,
        threshold=threshold,
        missing_left=np.array(tree["default_left"], bool) ^ is_code,
        value=value * _singles(weight),
        output=output,
        categories={
            node: tree["categories"][start : start + size]
            for node, start, size in zip(*listed, strict=True)
        },
    )


def _categories(stored: dict[str, Any]) -> list[Any]:
    if "offsets" not in stored:
        return list(stored["values"])
    text = bytes(value % 256 for value in stored["values"])
    if not text.isascii():  # XGBoost cuts such names in the wrong places, so codes must do
        return []
    return [text[start:end].decode() for start, end in pairwise(stored["offsets"])]


def _singles(values: Any) -> Floats:
    return np.asarray(values, np.float32).astype(np.float64)
