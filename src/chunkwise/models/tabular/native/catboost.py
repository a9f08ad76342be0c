"""CatBoost's models, and their .cbm and JSON files."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from chunkwise.errors import ModelError, needing
from chunkwise.models.outputs import Kind
from chunkwise.models.tabular.columns import ColumnInput, Hashed, Numbers, Schema, are_made_up
from chunkwise.models.tabular.native.predictor import Predictor, numbered

_CLASSIFYING = ("Logloss", "CrossEntropy", "Focal", "MultiClass", "MultiClassOneVsAll")
_MULTI_LABEL = ("MultiLogloss", "MultiCrossEntropy")
_EXPONENTIAL = ("Poisson", "Tweedie")
_SCORING = (
    *("RMSE", "MAE", "MAPE", "Quantile", "MultiQuantile", "Expectile", "Huber", "Lq", "LogCosh"),
    *("MultiRMSE", "MultiRMSEWithMissingValues", "LogLinQuantile", "Cox", "SurvivalAft"),
    *("YetiRank", "YetiRankPairwise", "PairLogit", "PairLogitPairwise", "QueryRMSE"),
)


def is_native(model: object) -> bool:
    return hasattr(model, "get_all_params") and not hasattr(model, "predict_proba")


def read(path: Path, form: str) -> object:
    with needing("A CatBoost model", "catboost"):
        import catboost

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
        return Predictor(name, objective, kind, giving("Probability"), raw, classes or None, True)
    if objective in _CLASSIFYING:
        labels = classes or numbered(2)

        def rule(rows: object) -> list[int]:
            """The model may hold a threshold of its own."""
            return [labels.index(str(each)) for each in np.ravel(giving("Class")(rows))]

        predict, are_apart = giving("Probability"), objective == "MultiClassOneVsAll"
        return Predictor(name, objective, "probabilities", predict, raw, labels, are_apart, rule)
    if objective in _EXPONENTIAL:
        return Predictor(name, objective, "scores", giving("Exponent"), raw)
    if objective == "RMSEWithUncertainty":  # the second output is the spread
        return Predictor(name, objective, "scores", lambda rows: raw(rows)[:, 0])
    return Predictor(name, objective, "scores" if objective in _SCORING else None, raw, raw)


def schema(model: Any) -> Schema | None:
    names = getattr(model, "feature_names_", None)
    if not names:
        return None
    takes: dict[int, ColumnInput] = dict.fromkeys(range(len(names)), Numbers())
    others = dict.fromkeys(model.get_cat_feature_indices(), Hashed()) | dict.fromkeys(
        [*model.get_text_feature_indices(), *model.get_embedding_feature_indices()], ColumnInput()
    )
    is_named = not are_made_up(names, "")
    return Schema(names, len(names), is_named, takes | others, needs_frame=bool(others))
