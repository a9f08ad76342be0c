"""CatBoost's models: how to call them, what they take, and their trees, read from its JSON."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from chunkwise.arrays import Indices
from chunkwise.attribution.trees.ensemble import Ensemble, Tree
from chunkwise.errors import ModelError, needing
from chunkwise.models.outputs import Kind
from chunkwise.models.tabular.catboost_splits import SplitReader
from chunkwise.models.tabular.libraries import Predictor, numbered_labels
from chunkwise.models.tabular.schema import ColumnInput, Hashed, Numbers, Schema, are_made_up
from chunkwise.models.tabular.structure import NoStructure, Structure, unsupported

_CLASSIFYING = ("Logloss", "CrossEntropy", "Focal", "MultiClass", "MultiClassOneVsAll")
_MULTI_LABEL = ("MultiLogloss", "MultiCrossEntropy")
_EXPONENTIAL = ("Poisson", "Tweedie")
_SCORING = (
    *("RMSE", "MAE", "MAPE", "Quantile", "MultiQuantile", "Expectile", "Huber", "Lq", "LogCosh"),
    *("MultiRMSE", "MultiRMSEWithMissingValues", "LogLinQuantile", "Cox", "SurvivalAft"),
    *("YetiRank", "YetiRankPairwise", "PairLogit", "PairLogitPairwise", "QueryRMSE"),
)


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
    if model.get_text_feature_indices() or model.get_embedding_feature_indices():
        raise unsupported("it has text or embedding features")
    saved = json.loads(_exported(model, "json"))
    tables = saved.get("ctr_data") or {}
    if tables and _has_namesakes(model):
        raise NoStructure(
            "it has several tables for one counter, of which CatBoost exports only one"
        )
    factor, bias = saved["scale_and_bias"]
    reader = SplitReader(saved["features_info"], tables)
    trees = [_symmetric(tree, reader, factor) for tree in saved.get("oblivious_trees", [])]
    trees += [_nested(tree, reader, factor) for tree in saved.get("trees", [])]
    return reader.structure(Ensemble(trees, np.array(bias, np.float64, ndmin=1)))


def _exported(model: Any, form: str) -> bytes:
    with TemporaryDirectory() as folder:
        path = Path(folder, "model")
        model.save_model(str(path), format=form)
        return path.read_bytes()


def _has_namesakes(model: Any) -> bool:
    """Say whether two tables of counts share a projection and a type, which is their name in JSON.

    Only the binary format shows it. That has a mark, the trees, the number of tables, and the
    tables. The trees and each table are a FlatBuffer after its size.
    """
    from catboost import CatBoostError

    try:
        cbm = _exported(model, "cbm")
    except CatBoostError:  # it cannot save a sum of models that keeps the tables of each
        return True

    def number(at: int, size: int = 4, signed: bool = False) -> int:
        return int.from_bytes(cbm[at : at + size], "little", signed=signed)

    def field(pointer: int, index: int) -> int:
        """Return where a field is in the record that is pointed at, or 0 if it has its default."""
        record = pointer + number(pointer)
        layout, entry = record - number(record, signed=True), 4 + 2 * index
        offset = number(layout + entry, 2) if entry < number(layout, 2) else 0
        return offset and record + offset

    def vector(pointer: int, item_size: int) -> bytes:
        start = pointer + number(pointer)
        return cbm[start + 4 : start + 4 + item_size * number(start)] if pointer else b""

    count, at, names = number(8 + number(4)), 12 + number(4), set()
    for _ in range(count):
        base = field(at + 4, 0)
        projection, kind = field(base, 0), field(base, 1)
        # Its categories, its splits of numbers, and its one-hot values.
        parts = (vector(field(projection, index), size) for index, size in enumerate((4, 8, 8)))
        names.add((kind and cbm[kind], *parts))
        at += 4 + number(at)
    return len(names) < count


def _symmetric(tree: dict[str, Any], reader: SplitReader, factor: float) -> Tree:
    """Lay a tree out by levels, with the split that gives a leaf's highest bit at the root."""
    splits = [reader.read(split) for split in tree["splits"] or []]
    left, right, level = _full_tree(len(splits))
    feature, threshold, missing_left = np.array([*splits[::-1], (0, 0, 0)], np.float64)[level].T
    value = factor * np.array(tree["leaf_values"], np.float64).reshape(2 ** len(splits), -1)
    return Tree(left, right, feature, threshold, missing_left, np.concatenate([value[1:], value]))


@cache
def _full_tree(depth: int) -> tuple[Indices, Indices, Indices]:
    """Return each node's children and level."""
    level = np.repeat(np.arange(depth + 1), 2 ** np.arange(depth + 1))
    left = np.where(level < depth, 2 * np.arange(len(level)) + 1, -1)
    return left, left + 1, level


def _nested(root: dict[str, Any], reader: SplitReader, factor: float) -> Tree:
    nodes, left, splits = [root], [], []
    for node in nodes:  # which grows as it is read
        left.append(len(nodes) if "split" in node else -1)
        splits.append(reader.read(node["split"]) if "split" in node else (0, 0, False))
        nodes += [node[side] for side in ("left", "right") if side in node]
    filler = nodes[-1]["value"]
    value = factor * np.array([node.get("value", filler) for node in nodes])
    feature, threshold, missing_left = np.array(splits, np.float64).T
    return Tree(left, np.add(left, 1), feature, threshold, missing_left, value)
