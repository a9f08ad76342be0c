"""CatBoost's trees, from the JSON that it exports.

What it makes of a category rests on hashes and counts that it keeps to itself. So it is asked
which leaf each category reaches, and in a symmetric tree that number's bits are the tests' answers.
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from chunkwise.arrays import Floats
from chunkwise.attribution.trees.ensemble import Ensemble, Tree
from chunkwise.models.tabular.structure.base import NoStructure, Structure, as_pandas, numbers

Split = dict[str, Any]


def read(model: Any) -> Structure:
    with TemporaryDirectory() as folder:
        model.save_model(str(path := Path(folder, "model.json")), format="json")
        saved = json.loads(path.read_bytes())
    factor, bias = saved["scale_and_bias"]
    intercept = np.array(bias, np.float64, ndmin=1)
    tests = _Tests(saved["features_info"])
    trees = [
        _symmetric(tree, at, tests, factor)
        for at, tree in enumerate(saved.get("oblivious_trees", []))
    ]
    trees += [_nested(tree, tests, factor) for tree in saved.get("trees", [])]
    ensemble = Ensemble(trees, intercept)
    inputs, tree, level = np.array(tests.features, np.intp).reshape(-1, 3)[ensemble.used].T

    def features(given: Any) -> Floats:
        given = as_pandas(given)
        cells = np.empty((given.shape[0], len(inputs)), order="F")
        cells[:, tree < 0] = numbers(given, inputs[tree < 0], np.float32)
        for place in np.unique(inputs[tree >= 0]):
            table, own = pd.DataFrame(given), inputs == place
            codes = pd.factorize(table.iloc[:, place], use_na_sentinel=False)[0]
            leaves = model.calc_leaf_indexes(table.take(np.unique(codes, True)[1]))
            cells[:, own] = (leaves[:, tree[own]] >> level[own] & 1)[codes]
        return cells

    return Structure(ensemble, features, inputs)


class _Tests:
    """A number is a feature as it stands, and so is each test of a category, as 0 or 1."""

    def __init__(self, info: dict[str, Any]) -> None:
        self._numbers = {it["feature_index"]: it for it in info.get("float_features", [])}
        categories = info.get("categorical_features", [])
        self._places = {it["feature_index"]: it["flat_feature_index"] for it in categories}
        # Splits are numbered through the numbers' borders, the one-hot values, then the counters.
        first = sum(len(it["borders"] or ()) for it in self._numbers.values())
        first += sum(len(it.get("values", ())) for it in categories)
        counted = (it["elements"] for it in info.get("ctrs", []) for _ in it["borders"])
        self._counted = dict(enumerate(counted, first))
        self.features: list[tuple[int, int, int]] = []  # the input, and a tree and level that ask
        self._known: dict[tuple[str, int], int] = {}

    def of(self, split: Split, tree: int = -1, level: int = -1) -> tuple[int, float, bool]:
        """Return a split's feature and threshold, and whether gaps go left."""
        if split["split_type"] == "FloatFeature":
            number = self._numbers[split["float_feature_index"]]
            place = number["flat_feature_index"]
            feature = self._numbered(("number", place), (place, -1, -1))
            gaps_left = number["nan_value_treatment"] != "AsTrue"
            return feature, float(np.float32(split["border"])), gaps_left
        read = [split]
        if split["split_type"] != "OneHotFeature":
            read = self._counted.get(split["split_index"], [])
        if tree < 0 or len(read) != 1:  # a counter of several columns together
            raise NoStructure
        asked = self._places[read[0]["cat_feature_index"]], tree, level
        return self._numbered(("split", split["split_index"]), asked), 0.5, True

    def _numbered(self, key: tuple[str, int], feature: tuple[int, int, int]) -> int:
        if key not in self._known:
            self._known[key] = len(self.features)
            self.features.append(feature)
        return self._known[key]


def _symmetric(tree: dict[str, Any], place: int, tests: _Tests, factor: float) -> Tree:
    """Lay a tree out by levels, with the test that gives a leaf's highest bit at the root."""
    splits = [tests.of(split, place, level) for level, split in enumerate(tree["splits"] or [])]
    leaves = 2 ** len(splits)
    by_level = np.array([*splits[::-1], (0, 0, 0)], np.float64)
    feature, threshold, missing_left = np.repeat(by_level, 2 ** np.arange(len(by_level)), axis=0).T
    nodes = np.arange(2 * leaves - 1)
    left = np.where(nodes < leaves - 1, 2 * nodes + 1, -1)
    value = factor * np.reshape(tree["leaf_values"], (leaves, -1))
    return Tree(left, left + 1, feature, threshold, missing_left, np.vstack([value[1:], value]))


def _nested(root: dict[str, Any], tests: _Tests, factor: float) -> Tree:
    nodes, left, splits = [root], [], []
    for node in nodes:  # which grows as it is read
        left.append(len(nodes) if "split" in node else -1)
        splits.append(tests.of(node["split"]) if "split" in node else (0, 0, False))
        nodes += [node[side] for side in ("left", "right") if side in node]
    filler = nodes[-1]["value"]
    value = factor * np.array([node.get("value", filler) for node in nodes])
    feature, threshold, missing_left = np.array(splits, np.float64).T
    return Tree(left, np.add(left, 1), feature, threshold, missing_left, value)
