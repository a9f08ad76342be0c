"""scikit-learn estimators and pipelines."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from chunkwise.errors import ModelError
from chunkwise.models.base import Timed
from chunkwise.models.function import Function, FunctionModel, classes_of
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import Kind
from chunkwise.models.tabular.libraries import is_scorecard, last_estimator, methods_of
from chunkwise.text.document import Document

_SECONDS_A_CHARACTER = 5e-8  # to count the words of a text that is half hidden
_BATCH_SIZE = 256  # a call's overhead is worth dozens of texts
_OUTLIER_AND_INLIER = (-1, 1)  # what an outlier detector predicts; it has no classes_
_METHODS: dict[str, Kind] = {
    "predict_proba": "probabilities",
    "decision_function": "scores",
    "predict": "scores",
}


class EstimatorModel(FunctionModel, Timed):
    """A fitted pipeline, or a single estimator as a pipeline of one step."""

    def __init__(self, function: Function, steps: Sequence[object]) -> None:
        super().__init__(function, _BATCH_SIZE)
        self.steps = steps
        self._is_linear_in_words = _is_linear_in_words(steps)

    def seconds(self, document: Document) -> float | None:
        if not self._is_linear_in_words:
            return None
        return _SECONDS_A_CHARACTER * sum(part.end - part.start for part in document.parts)


def is_estimator(model: object) -> bool:
    if hasattr(model, "predict_proba") or hasattr(model, "decision_function"):
        return True
    return hasattr(model, "fit") and hasattr(model, "predict")


def estimator_model(fitted: Any, name: str | None, options: ModelOptions) -> FunctionModel:
    if options.outputs == "scores" and is_scorecard(last_estimator(fitted)):
        return points_model(fitted, name, options)
    estimator = methods_of(fitted)
    wants_raw = options.outputs in ("logits", "scores") and hasattr(estimator, "decision_function")
    usual = next(method for method in _METHODS if hasattr(estimator, method))
    method = "decision_function" if wants_raw else usual
    is_detector = is_outlier_detector(estimator)
    classes = tuple(map(str, _OUTLIER_AND_INLIER)) if is_detector else classes_of(estimator)
    if method == "predict" and len(getattr(estimator, "classes_", ())):
        raise ModelError(
            "This classifier gives only labels. Explaining needs scores: use one with "
            "predict_proba or decision_function. Or explain the labels themselves: "
            "load_model(lambda texts: list(map(str, model.predict(texts))))."
        )
    if options.outputs == "logits" and method == "predict_proba":
        raise ModelError(
            "This model gives probabilities and has no decision_function, so it has no logits to "
            "explain; leave `outputs=` out, and the log-odds of its probabilities are explained."
        )
    kind = options.kind(_METHODS[method])
    steps = [step for _, step in getattr(fitted, "steps", [("", fitted)])]
    if method == "decision_function" and len(classes or ()) > 2 and _pairwise_parameters(estimator):
        fitted = estimator = _against_the_rest(estimator)

    # Caches on disk know the model by this function's bytecode, constants and variable names, its
    # message included. Any edit to it would orphan them.
    def score(inputs: object) -> object:
        answer = getattr(estimator, method)(inputs)
        if isinstance(answer, list) and answer and np.ndim(answer[0]) == 2:
            if any(output.shape[1] > 2 for output in answer):
                raise ModelError(
                    "This model predicts several targets, and not all are yes or no. Explain one "
                    "at a time, such as: lambda inputs: model.predict_proba(inputs)[0]."
                )
            return np.column_stack([output[:, -1] for output in answer])  # one array a label
        if method == "decision_function" and kind == "scores" and np.ndim(answer) == 1:
            return np.column_stack([-answer, answer])  # the margin is the second class's
        return answer

    def rule(inputs: object) -> list[int]:
        known = _OUTLIER_AND_INLIER if is_detector else np.ravel(estimator.classes_).tolist()
        places = {label: at for at, label in enumerate(known)}
        places |= {str(label): at for label, at in places.items()}  # CatBoost may answer in text
        return [places[label] for label in np.ravel(estimator.predict(inputs)).tolist()]

    is_multi_label = options.multi_label or getattr(steps[-1], "multilabel_", False)
    decides = bool(classes) and hasattr(estimator, "predict") and not is_multi_label
    name = name or " → ".join(type(step).__name__ for step in steps)
    labels = options.labels or classes
    function = Function(
        score,
        name,
        kind,
        labels,
        options,
        fitted,
        rule if decides else None,
        gives_margins=bool(is_multi_label) and kind == "scores",
        gives_targets=method == "predict",
    )
    return EstimatorModel(function, steps)


def points_model(given: Any, name: str | None, options: ModelOptions) -> FunctionModel:
    """Load the points of a scorecard, of a pipeline that ends in one, or of its ``score``."""
    from chunkwise.models.tabular.optbinning import in_points

    if options.outputs not in (None, "scores"):
        raise ModelError(
            f"A Scorecard's score gives points, not {options.outputs}; leave `outputs=` out, or "
            "give the Scorecard itself."
        )
    labels = options.labels if len(options.labels or ()) == 1 else ("points",)
    points = in_points(getattr(given, "__self__", given))
    options = replace(options, outputs="scores", labels=labels)
    return estimator_model(points, name or "Scorecard", options)


def is_outlier_detector(estimator: Any) -> bool:
    """Say so by scikit-learn's tags, which pipelines and searches take from the model inside."""
    if hasattr(estimator, "predict_proba") or not hasattr(estimator, "decision_function"):
        return False
    tags = getattr(estimator, "__sklearn_tags__", None)
    return tags is not None and tags().estimator_type == "outlier_detector"


def _pairwise_parameters(estimator: Any) -> list[str]:
    """Return the parameters that make a support vector machine score pairs of classes."""
    fitted = getattr(estimator, "best_estimator_", estimator)
    parameters = fitted.get_params() if hasattr(fitted, "get_params") else {}
    return [
        name
        for name, value in parameters.items()
        if name.endswith("decision_function_shape") and value == "ovo"
    ]


def _against_the_rest(estimator: Any) -> Any:
    """Copy a model so that it scores each class. Its predictions stay as they are."""
    copied = deepcopy(getattr(estimator, "best_estimator_", estimator))
    return copied.set_params(**dict.fromkeys(_pairwise_parameters(copied), "ovr"))


def _is_linear_in_words(steps: Sequence[object]) -> bool:
    counts_words = type(steps[0]).__module__ == "sklearn.feature_extraction.text"
    return counts_words and any(hasattr(steps[-1], it) for it in ("coef_", "feature_log_prob_"))
