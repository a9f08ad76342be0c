"""CatBoost's models, read from the JSON that it exports.

How CatBoost splits on a category depends on hashes and counts that it does not export in a usable
form. So it is asked which leaf each category reaches: in a symmetric tree, the bits of a leaf's
number are the outcomes of the splits.
"""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from chunkwise.arrays import Floats
from chunkwise.attribution.trees.ensemble import Ensemble, Tree
from chunkwise.errors import ModelError, needing
from chunkwise.models.outputs import Kind
from chunkwise.models.tabular.inputs import as_pandas, input_values
from chunkwise.models.tabular.libraries import Predictor, numbered_labels
from chunkwise.models.tabular.schema import ColumnInput, Hashed, Numbers, Schema, are_made_up
from chunkwise.models.tabular.structure import Structure, unsupported

_CLASSIFYING = ("Logloss", "CrossEntropy", "Focal", "MultiClass", "MultiClassOneVsAll")
_MULTI_LABEL = ("MultiLogloss", "MultiCrossEntropy")
_EXPONENTIAL = ("Poisson", "Tweedie")
_SCORING = (
    *("RMSE", "MAE", "MAPE", "Quantile", "MultiQuantile", "Expectile", "Huber", "Lq", "LogCosh"),
    *("MultiRMSE", "MultiRMSEWithMissingValues", "LogLinQuantile", "Cox", "SurvivalAft"),
    *("YetiRank", "YetiRankPairwise", "PairLogit", "PairLogitPairwise", "QueryRMSE"),
)
_Split = dict[str, Any]


def read(path: Path) -> object:
    with needing("A CatBoost model", "catboost"):
        import catboost

    with path.open("rb") as file:
        form = "cbm" if file.read(4) == b"CBM1" else "json"
    return catboost.CatBoost().load_model(str(path), format=form)


def predictor(model: Any) -> Predictor:
    from catboost import CatBoost

    if not model.is_fitted():
        raise ModelError("This CatBoost model is not fitted; call its fit first.")
    has_params = "params" in model.get_metadata()  # a sum of models has none
    loss = model.get_all_params().get("loss_function", "") if has_params else ""
    objective, name = loss.partition(":")[0] or "none", "CatBoost model"

    def giving(prediction_type: str) -> Callable[[Any], Any]:
        return partial(CatBoost.predict, model, prediction_type=prediction_type)

    raw, classes = giving("RawFormulaVal"), tuple(map(str, model.classes_))
    if objective in _MULTI_LABEL:
        kind: Kind = "multi-label probabilities"
        predict = giving("Probability")
        return Predictor(name, objective, kind, predict, raw, classes or None, is_multi_label=True)
    if objective in _CLASSIFYING:
        labels = classes or numbered_labels(2)

        def decide(rows: object) -> list[int]:
            """The model may hold a threshold of its own."""
            return [labels.index(str(each)) for each in np.ravel(giving("Class")(rows))]

        found = Predictor(name, objective, "probabilities", giving("Probability"), raw, labels)
        return replace(found, is_multi_label=objective == "MultiClassOneVsAll", decide=decide)
    if objective in _EXPONENTIAL:
        return Predictor(name, objective, "scores", giving("Exponent"), raw)
    if objective == "RMSEWithUncertainty":  # the second output is the spread
        return Predictor(name, objective, "scores", lambda rows: raw(rows)[:, 0])
    return Predictor(name, objective, "scores" if objective in _SCORING else None, raw, raw)


def schema(model: Any) -> Schema | None:
    names = getattr(model, "feature_names_", None)
    if not names:
        return None
    numbers: dict[int, ColumnInput] = dict.fromkeys(range(len(names)), Numbers())
    texts_and_vectors = [*model.get_text_feature_indices(), *model.get_embedding_feature_indices()]
    others = dict.fromkeys(texts_and_vectors, ColumnInput())
    others |= dict.fromkeys(model.get_cat_feature_indices(), Hashed())
    is_named = not are_made_up(names, "")
    return Schema(names, len(names), is_named, numbers | others, needs_frame=bool(others))


def structure(model: Any, width: int) -> Structure:
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        model.save_model(str(path), format="json")
        saved = json.loads(path.read_bytes())
    factor, bias = saved["scale_and_bias"]
    intercept = np.array(bias, np.float64, ndmin=1)
    reader = _SplitReader(saved["features_info"])
    trees = [
        _symmetric(tree, at, reader, factor)
        for at, tree in enumerate(saved.get("oblivious_trees", []))
    ]
    trees += [_nested(tree, reader, factor) for tree in saved.get("trees", [])]
    ensemble = Ensemble(trees, intercept)
    inputs, tree, level = np.array(reader.features, np.intp).reshape(-1, 3)[ensemble.used].T

    def features(given: Any) -> Floats:
        given = as_pandas(given)
        cells = np.empty((given.shape[0], len(inputs)), order="F")
        cells[:, tree < 0] = input_values(given, inputs[tree < 0], np.float32)
        for place in np.unique(inputs[tree >= 0]):
            table, of_column = pd.DataFrame(given), inputs == place
            codes = pd.factorize(table.iloc[:, place], use_na_sentinel=False)[0]
            leaves = model.calc_leaf_indexes(table.take(np.unique(codes, True)[1]))
            cells[:, of_column] = (leaves[:, tree[of_column]] >> level[of_column] & 1)[codes]
        return cells

    return Structure(ensemble, features, inputs)


class _SplitReader:
    """The features that splits read: columns of numbers, and a 0/1 for each split on a category."""

    def __init__(self, info: dict[str, Any]) -> None:
        self._numbers = {it["feature_index"]: it for it in info.get("float_features", [])}
        categories = info.get("categorical_features", [])
        self._places = {it["feature_index"]: it["flat_feature_index"] for it in categories}
        # Splits are numbered through the numbers' borders, the one-hot values, then the counters.
        first = sum(len(it["borders"] or ()) for it in self._numbers.values())
        first += sum(len(it.get("values", ())) for it in categories)
        counted = (it["elements"] for it in info.get("ctrs", []) for _ in it["borders"])
        self._counted = dict(enumerate(counted, first))
        # For each feature: its input, and the tree and level of its split, or -1 for a number.
        self.features: list[tuple[int, int, int]] = []
        self._known: dict[tuple[str, int], int] = {}

    def read(self, split: _Split, tree: int = -1, level: int = -1) -> tuple[int, float, bool]:
        """Return a split's feature and threshold, and whether missing cells go left."""
        if split["split_type"] == "FloatFeature":
            number = self._numbers[split["float_feature_index"]]
            place = number["flat_feature_index"]
            feature = self._numbered(("number", place), (place, -1, -1))
            missing_left = number["nan_value_treatment"] != "AsTrue"
            return feature, float(np.float32(split["border"])), missing_left
        columns = [split]
        if split["split_type"] != "OneHotFeature":
            columns = self._counted.get(split["split_index"], [])
        if tree < 0:
            raise unsupported("its trees split on categories and are not symmetric")
        if len(columns) != 1:
            raise unsupported("its trees split on combinations of categorical columns")
        source = self._places[columns[0]["cat_feature_index"]], tree, level
        return self._numbered(("split", split["split_index"]), source), 0.5, True

    def _numbered(self, key: tuple[str, int], feature: tuple[int, int, int]) -> int:
        if key not in self._known:
            self._known[key] = len(self.features)
            self.features.append(feature)
        return self._known[key]


def _symmetric(tree: dict[str, Any], place: int, reader: _SplitReader, factor: float) -> Tree:
    """Lay a tree out by levels, with the split that gives a leaf's highest bit at the root."""
    splits = [reader.read(split, place, level) for level, split in enumerate(tree["splits"] or [])]
    leaves = 2 ** len(splits)
    by_level = np.array([*splits[::-1], (0, 0, 0)], np.float64)
    feature, threshold, missing_left = np.repeat(by_level, 2 ** np.arange(len(by_level)), axis=0).T
    nodes = np.arange(2 * leaves - 1)
    left = np.where(nodes < leaves - 1, 2 * nodes + 1, -1)
    value = factor * np.reshape(tree["leaf_values"], (leaves, -1))
    return Tree(left, left + 1, feature, threshold, missing_left, np.vstack([value[1:], value]))


def _nested(root: dict[str, Any], reader: _SplitReader, factor: float) -> Tree:
    nodes, left, splits = [root], [], []
    for node in nodes:  # which grows as it is read
        left.append(len(nodes) if "split" in node else -1)
        splits.append(reader.read(node["split"]) if "split" in node else (0, 0, False))
        nodes += [node[side] for side in ("left", "right") if side in node]
    filler = nodes[-1]["value"]
    value = factor * np.array([node.get("value", filler) for node in nodes])
    feature, threshold, missing_left = np.array(splits, np.float64).T
    return Tree(left, np.add(left, 1), feature, threshold, missing_left, value)
