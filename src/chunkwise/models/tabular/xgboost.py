"""XGBoost's models, read from the JSON that it saves them as."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from chunkwise.arrays import Floats
from chunkwise.attribution.trees.ensemble import Ensemble, Tree
from chunkwise.errors import ModelError, needing
from chunkwise.models.outputs import sigmoid, softmax
from chunkwise.models.tabular.inputs import (
    as_pandas,
    coded_values,
    codes_of,
    input_values,
)
from chunkwise.models.tabular.libraries import Methods, Predictor, is_native, numbered_labels
from chunkwise.models.tabular.schema import (
    Categories,
    ColumnInput,
    Numbers,
    Schema,
    Unrecorded,
    are_made_up,
)
from chunkwise.models.tabular.structure import Linear, Structure
from chunkwise.notes import Note

_BINARY = ("binary:logistic", "binary:logitraw")
_SOFTMAX = ("multi:softprob", "multi:softmax")
# These two kinds of objective state their intercept after the link.
_LOGISTIC = ("binary:logistic", "reg:logistic")
_LOGARITHMIC = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft")
_SCORING = (
    *("reg:squarederror", "reg:linear", "reg:squaredlogerror", "reg:pseudohubererror"),
    *("reg:absoluteerror", "reg:quantileerror", "rank:pairwise", "rank:ndcg", "rank:map"),
    *_LOGARITHMIC,
)
_NOT_RECORDED = (
    "this XGBoost model does not record its categories (XGBoost keeps them from version 3.1 on, "
    "but version 3.2 not in a slice of a model)"
)
_GARBLED = (
    "XGBoost's record of its categories is cut short, as version 3.2 leaves it when any is not "
    "ASCII"
)

# A model ends with the version that saved it: in JSON, or in UBJSON, whose array may be typed.
_VERSIONS = (
    (rb'"version"\s*:\s*\[\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*\]', int),
    (rb"\x07version\[(?:#(?:L\x00{7}|[iU])\x03)?[iU](.)[iU](.)[iU](.)", ord),
    (rb"\x07version\[\$[iU]#(?:L\x00{7}|[iU])\x03(.)(.)(.)", ord),
)


def _booster_of(model: Any) -> Any:
    """Return None for an estimator that is not fitted."""
    return model if is_native(model) else getattr(model, "_Booster", None)


def _objective_and_outputs(booster: Any) -> tuple[str, int]:
    learner = json.loads(booster.save_config())["learner"]
    sizes = learner["learner_model_param"]
    outputs = max(int(sizes["num_class"]), int(sizes.get("num_target", 1)))
    return learner["objective"]["name"], outputs


def _best_rounds(booster: Any) -> int | None:
    """Return how many rounds early stopping chose. An estimator uses those, and a Booster all."""
    best = booster.attr("best_iteration")
    return None if best is None else int(best) + 1


def _recorded_categories(booster: Any) -> dict[int, Categories | Unrecorded]:
    if "c" not in (booster.feature_types or ()) or not hasattr(booster, "get_categories"):
        return {}
    stored = booster.get_categories(export_to_arrow=True)
    columns = enumerate([] if stored.empty() else stored.to_arrow())
    return {at: _categories(values) for at, (_, values) in columns if values is not None}


def _categories(stored: Any) -> Categories | Unrecorded:
    known = _decoded(stored)
    if known is None or not (all(str(it).isascii() for it in known) or _records_any_text()):
        return Unrecorded(_GARBLED)
    return Categories(known)


def _decoded(stored: Any) -> list[Any] | None:
    try:
        return list(stored.to_pylist())
    except UnicodeDecodeError:
        return None


@cache
def _records_any_text() -> bool:
    """Some versions count characters where they mean bytes, which may still leave valid text."""
    from xgboost import DMatrix

    matrix = DMatrix(pd.DataFrame({"c": pd.Categorical(["éa"])}), enable_categorical=True)
    [(_, stored)] = matrix.get_categories(export_to_arrow=True).to_arrow()
    return _decoded(stored) == ["éa"]


def read(path: Path) -> object:
    with needing("An XGBoost model", "xgboost"):
        import xgboost

    # As bytes, since XGBoost would go by the file's suffix.
    content = bytearray(path.read_bytes().removeprefix(b"\xef\xbb\xbf").lstrip())
    check_version(path, content)
    booster = xgboost.Booster(model_file=content)
    saved_by = booster.attr("scikit_learn")
    if saved_by is None or _best_rounds(booster) is None:
        return booster
    # The estimator that saved it stops at the best round, and a Booster does not.
    estimator = xgboost.XGBClassifier() if "classifier" in saved_by else xgboost.XGBRegressor()
    estimator.load_model(content)
    return estimator


def check_version(path: Path, content: bytes | bytearray) -> None:
    """Refuse a model from a newer XGBoost, which an older one loads and then predicts wrongly.

    ``content`` may be anything that holds such a model whole, as a pickle does. A patch release
    keeps its format, so only the first two numbers count.
    """
    if b"learner_model_param" not in content:
        return
    with needing("An XGBoost model", "xgboost"):
        import xgboost

    installed = tuple(map(int, re.findall(r"\d+", xgboost.__version__)[:2]))
    for pattern, number in _VERSIONS:
        for found in re.findall(pattern, content, re.DOTALL):
            if (saved := tuple(map(number, found)))[:2] > installed:
                version = ".".join(map(str, saved))
                raise ModelError(
                    f"{path} was saved by XGBoost {version}, and XGBoost {xgboost.__version__} is "
                    "installed, which may read it wrongly with no error. Upgrade XGBoost: pip "
                    f'install "xgboost>={version}"'
                )


def predictor(booster: Any) -> Predictor:
    from xgboost import DMatrix

    name = "XGBoost model"
    objective, outputs = _objective_and_outputs(booster)

    def predict(rows: object, margin: bool = False) -> Any:
        matrix = DMatrix(rows, enable_categorical=True)
        return booster.predict(matrix, output_margin=margin, validate_features=False)

    def logits(rows: object) -> Any:
        return predict(rows, margin=True).astype(np.float64)

    # XGBoost's own probabilities are float32, which keeps few digits of the log-odds near 1.
    if objective in _SOFTMAX:
        labels = numbered_labels(outputs)
        return Predictor(
            name, objective, "probabilities", lambda rows: softmax(logits(rows)), logits, labels
        )
    if objective in (*_BINARY, *_LOGISTIC):
        return Predictor(
            name,
            objective,
            "multi-label probabilities" if outputs > 1 else "probabilities",
            lambda rows: sigmoid(logits(rows)),
            logits,
            labels=numbered_labels(outputs) if objective in _BINARY else None,
            is_multi_label=outputs > 1,
        )
    if objective in _SCORING:
        return Predictor(name, objective, "scores", predict, logits)
    return Predictor(name, objective, None, logits, logits)


def methods(model: Any, last: Any) -> Methods | None:
    """With ``binary:logitraw``, ``predict_proba`` gives the log-odds, and 1 minus them."""
    if (booster := _booster_of(last)) is None:
        return None
    objective, outputs = _objective_and_outputs(booster)
    if objective != "binary:logitraw":
        return None

    def log_odds(rows: object) -> Any:
        answer = model.predict_proba(rows).astype(np.float64)
        return answer if outputs > 1 else answer[:, 1]

    if outputs > 1:  # a yes or no for each of several targets
        return Methods(predict_proba=lambda rows: sigmoid(log_odds(rows)))
    return Methods(
        predict_proba=lambda rows: sigmoid(np.outer(log_odds(rows), [-1, 1])),
        decision_function=log_odds,
        predict=model.predict,
        classes_=last.classes_,
    )


def schema(model: Any) -> Schema | None:
    if (booster := _booster_of(model)) is None:
        return None
    names, width = booster.feature_names, booster.num_features()
    unrecorded: ColumnInput = Unrecorded(_NOT_RECORDED)
    if names is None:  # fitted on an array, which holds only the categories' codes
        unrecorded = Numbers(are_codes=True)
    elif booster is not model and model.feature_types:  # so it may have been given codes too
        unrecorded = ColumnInput()
    recorded = _recorded_categories(booster)
    inputs: dict[int, ColumnInput] = dict.fromkeys(range(width), Numbers())
    for at, kind in enumerate(booster.feature_types or ()):
        if kind == "c":
            inputs[at] = recorded.get(at, unrecorded)
    best, notes = _best_rounds(booster), []
    if booster is model and best is not None and best < booster.num_boosted_rounds():
        text = (
            f"All {booster.num_boosted_rounds():,} rounds of this Booster count, as in its own "
            f"predict, though early stopping found the first {best:,} best."
        )
        notes.append(Note("all-rounds-count", text))
    return Schema(
        names,
        width,
        is_named=names is not None and not are_made_up(names, "", "f"),
        inputs=inputs,
        needs_frame=names is not None,
        notes=tuple(notes),
    )


def structure(model: Any, width: int) -> Structure:
    booster = _booster_of(model)
    is_estimator, recorded = booster is not model, _recorded_categories(booster)
    objective, outputs = _objective_and_outputs(booster)
    if is_estimator and (best := _best_rounds(booster)) is not None:
        booster = booster[:best]
    learner = json.loads(booster.save_raw("json"))["learner"]
    intercept = _singles(json.loads(learner["learner_model_param"]["base_score"]))
    intercept = intercept + np.zeros(outputs)
    if objective in _LOGISTIC:
        intercept = np.log(intercept / (1 - intercept))
    elif objective in _LOGARITHMIC:
        intercept = np.log(intercept)
    boosted, missing = learner["gradient_booster"], _singles(getattr(model, "missing", np.nan))
    if boosted["name"] == "gblinear":
        return _linear(_singles(boosted["model"]["weights"]), intercept, missing)

    forest = boosted.get("gbtree", boosted)["model"]
    weights = boosted.get("weight_drop") or forest.get("weight_drop") or [1] * len(forest["trees"])
    ensemble = Ensemble(list(map(_tree, forest["trees"], weights, forest["tree_info"])), intercept)
    # Each input makes two features: the number as it is, and the code of a category.
    inputs, is_code = np.divmod(ensemble.used, 2)
    fitted = {at: each.known for at, each in recorded.items() if isinstance(each, Categories)}
    codes = {at: codes_of(known) for at, known in fitted.items() if known}

    def features(given: Any) -> Floats:
        cells = coded_values(as_pandas(given), inputs, np.float32, codes, absent=np.nan)
        cells[cells == missing] = np.nan
        return np.floor(cells, out=cells, where=is_code == 1)

    return Structure(ensemble, features, inputs, is_single=True)


def _linear(weights: Floats, intercept: Floats, missing: Floats) -> Structure:
    weights = weights.reshape(-1, len(intercept))  # a row for each input, and then the biases
    inputs = np.arange(len(weights) - 1)

    def features(given: Any) -> Floats:
        cells = input_values(given, inputs, np.float32)
        return np.where(np.isnan(cells) | (cells == missing), 0, cells)

    # XGBoost's own predictions add the first class's intercept to every class.
    terms = Linear(weights[:-1], intercept[0] + weights[-1])
    return Structure(terms, features, inputs, is_single=True)


def _tree(tree: dict[str, Any], weight: float, output: int) -> Tree:
    left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
    value = _singles(tree["split_conditions"])
    # XGBoost tests x < threshold, and a Tree tests x <= threshold.
    threshold = np.nextafter(value.astype(np.float32), np.float32(-np.inf))
    if (width := int(tree["tree_param"]["size_leaf_vector"])) > 1:
        value = _singles(tree["base_weights"]).reshape(-1, width)
        if "leaf_weights" in tree:
            value[left < 0] = _singles(tree["leaf_weights"]).reshape(-1, width)[right[left < 0]]
    # XGBoost sends the listed categories right and a Tree sends them left, so the sides swap.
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


def _singles(values: Any) -> Floats:
    """Round to single precision, in which XGBoost holds its numbers."""
    return np.asarray(values, np.float32).astype(np.float64)
