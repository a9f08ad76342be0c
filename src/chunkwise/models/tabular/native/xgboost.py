"""XGBoost's Booster, and its JSON and UBJSON files."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from chunkwise.errors import ModelError, needing
from chunkwise.models.outputs import Kind, sigmoid, softmax
from chunkwise.models.tabular.columns import (
    Categories,
    ColumnInput,
    Numbers,
    Schema,
    Unrecorded,
    are_made_up,
)
from chunkwise.models.tabular.native.predictor import Predictor, numbered

_BINARY = ("binary:logistic", "binary:logitraw")
_SOFTMAX = ("multi:softprob", "multi:softmax")
_SCORING = (
    *("reg:squarederror", "reg:linear", "reg:squaredlogerror", "reg:pseudohubererror"),
    *("reg:absoluteerror", "reg:quantileerror", "reg:gamma", "reg:tweedie", "count:poisson"),
    *("survival:cox", "survival:aft", "rank:pairwise", "rank:ndcg", "rank:map"),
)
_NOT_RECORDED = (
    "this XGBoost model does not record its categories (XGBoost keeps them from version 3.1 on, "
    "and not in a slice of a model)"
)
_GARBLED = "XGBoost's record of its categories is cut short, as it is when any is not ASCII"

# A model ends with the version that saved it: in JSON, or in UBJSON, whose array may be typed.
_VERSIONS = (
    (rb'"version"\s*:\s*\[\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*\]', int),
    (rb"\x07version\[(?:#(?:L\x00{7}|[iU])\x03)?[iU](.)[iU](.)[iU](.)", ord),
    (rb"\x07version\[\$[iU]#(?:L\x00{7}|[iU])\x03(.)(.)(.)", ord),
)


def is_native(model: object) -> bool:
    return hasattr(model, "inplace_predict")


def read(path: Path) -> object:
    with needing("An XGBoost model", "xgboost"):
        import xgboost

    # As bytes, since XGBoost would go by the file's suffix.
    content = bytearray(path.read_bytes().removeprefix(b"\xef\xbb\xbf").lstrip())
    check_version(path, content)
    booster = xgboost.Booster(model_file=content)
    saved_by = booster.attr("scikit_learn")
    if saved_by is None or booster.attr("best_iteration") is None:
        return booster
    # The wrapper that saved it stops at the best iteration, and a Booster does not.
    wrapper = xgboost.XGBClassifier() if "classifier" in saved_by else xgboost.XGBRegressor()
    wrapper.load_model(content)
    return wrapper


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

    learner = json.loads(booster.save_config())["learner"]
    objective, sizes = learner["objective"]["name"], learner["learner_model_param"]
    targets = int(sizes.get("num_target", 1))

    def own(rows: object, margin: bool = False) -> Any:
        matrix = DMatrix(rows, enable_categorical=True)
        return booster.predict(matrix, output_margin=margin, validate_features=False)

    def logits(rows: object) -> Any:
        return own(rows, margin=True).astype(np.float64)

    name = "XGBoost model"
    # XGBoost's probabilities are float32, which keeps few digits of the log-odds near 1.
    if objective in _SOFTMAX:
        labels = numbered(int(sizes["num_class"]))
        return Predictor(
            name, objective, "probabilities", lambda rows: softmax(logits(rows)), logits, labels
        )
    if objective in (*_BINARY, "reg:logistic"):
        kind: Kind = "multi-label probabilities" if targets > 1 else "probabilities"
        return Predictor(
            name,
            objective,
            kind,
            lambda rows: sigmoid(logits(rows)),
            logits,
            numbered(targets) if objective in _BINARY else None,
            are_apart=targets > 1,
        )
    if objective in _SCORING:
        return Predictor(name, objective, "scores", own, logits)
    return Predictor(name, objective, None, logits, logits)


def schema(model: Any) -> Schema | None:
    booster = model if is_native(model) else getattr(model, "_Booster", None)
    if booster is None:
        return None
    names, width = booster.feature_names, booster.num_features()
    recorded = _recorded(booster)
    # Only a DataFrame has categories, and a wrapper that is told the types is given codes.
    takes_codes = names is None or (booster is not model and bool(model.feature_types))
    takes: dict[int, ColumnInput] = dict.fromkeys(range(width), Numbers())
    categorical = [at for at, kind in enumerate(booster.feature_types or ()) if kind == "c"]
    for at in categorical:
        unknown = ColumnInput() if takes_codes else Unrecorded(_NOT_RECORDED)
        takes[at] = recorded.get(at) or (Numbers(are_codes=True) if names is None else unknown)
    best, notes = booster.attr("best_iteration"), []
    if booster is model and best is not None and int(best) + 1 < booster.num_boosted_rounds():
        notes.append(
            f"All {booster.num_boosted_rounds():,} rounds of this Booster count, as in its own "
            f"predict, though early stopping found the first {int(best) + 1:,} best."
        )
    return Schema(
        names,
        width,
        is_named=names is not None and not are_made_up(names, "", "f"),
        takes=takes,
        needs_frame=names is not None,
        notes=tuple(notes),
    )


def _recorded(booster: Any) -> dict[int, ColumnInput]:
    if "c" not in (booster.feature_types or ()) or not hasattr(booster, "get_categories"):
        return {}
    stored, found = booster.get_categories(export_to_arrow=True), dict[int, ColumnInput]()
    for at, (_, values) in enumerate([] if stored.empty() else stored.to_arrow()):
        if values is not None:
            found[at] = Unrecorded(_GARBLED)
            with suppress(UnicodeDecodeError):
                if all(str(each).isascii() for each in values.to_pylist()):
                    found[at] = Categories(values.to_pylist())
    return found
