"""LightGBM's trees, from the text that it saves a model as."""

from typing import Any

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.attribution.trees.ensemble import Ensemble, Tree
from chunkwise.models.tabular.structure.base import (
    NoStructure,
    Structure,
    as_pandas,
    categorical_places,
    coded_as,
    numbers,
    set_bits,
)

_ZERO = float(np.float32(1e-35))  # anything smaller is 0 to LightGBM
# Each input makes three features, since its splits may read it in three ways.
_PLAIN, _ZERO_IS_MISSING, _CODE = _WAYS = range(3)


def read(model: Any) -> Structure:
    booster = getattr(model, "booster_", model)
    # Like predict, this stops at the best iteration if there is one.
    text = booster.model_to_string().partition("\nend of trees")[0]
    header, *blocks = (
        dict(line.partition("=")[::2] for line in block.split("\n"))
        for block in text.split("\nTree=")
    )
    outputs = int(header["num_tree_per_iteration"])
    objective = dict(word.partition(":")[::2] for word in header.get("objective", "").split())
    factor = float(objective.get("sigmoid", 1))
    if "average_output" in header:
        factor /= len(blocks) // outputs
    trees = [_tree(block, factor, at % outputs) for at, block in enumerate(blocks)]
    ensemble = Ensemble(trees, np.zeros(outputs))
    inputs, way = np.divmod(ensemble.used, len(_WAYS))

    def features(given: Any) -> Floats:
        if places := categorical_places(given := as_pandas(given)):
            given = coded_as(given, dict(zip(places, booster.pandas_categorical, strict=True)))
        is_whole = isinstance(given, np.ndarray) and given.dtype.kind in "iu"
        cells = numbers(given, inputs, np.float32 if is_whole else np.float64)
        cells = np.where(abs(cells) <= _ZERO, np.where(way == _ZERO_IS_MISSING, np.nan, 0), cells)
        return np.where(way == _CODE, np.trunc(cells), cells)

    return Structure(ensemble, features, inputs)


def _tree(block: dict[str, str], factor: float, output: int) -> Tree:
    if block.get("is_linear", "0") != "0":
        raise NoStructure

    def listed(name: str, dtype: type = np.intp) -> Any:
        return np.array(block.get(name, "").split(), dtype)

    value, threshold = listed("leaf_value", np.float64), listed("threshold", np.float64)
    decision, forks = listed("decision_type"), len(value) - 1
    is_category, goes_left, gaps = decision & 1 > 0, decision & 2 > 0, decision >> 2 & 3
    way = np.where(is_category, _CODE, np.where(gaps == 1, _ZERO_IS_MISSING, _PLAIN))
    words, ends = listed("cat_threshold", np.uint32), listed("cat_boundaries")

    def then_leaves(of_forks: Any, filler: int = 0) -> Any:
        return np.concatenate([of_forks, np.full(len(value), filler)])

    left, right = (listed(f"{side}_child") for side in ("left", "right"))
    return Tree(
        left=then_leaves(np.where(left < 0, forks + ~left, left), -1),
        right=then_leaves(np.where(right < 0, forks + ~right, right), -1),
        feature=then_leaves(listed("split_feature") * len(_WAYS) + way),
        threshold=then_leaves(threshold),
        # A split that was fitted without gaps takes one for 0.
        missing_left=then_leaves(np.where(gaps == 0, threshold >= 0, goes_left) & ~is_category),
        value=np.concatenate([np.zeros(forks), factor * value]),
        output=output,
        categories={
            node: set_bits(words[ends[int(threshold[node])] : ends[int(threshold[node]) + 1]])
            for node in np.flatnonzero(is_category).tolist()
        },
    )
