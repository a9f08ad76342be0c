"""scikit-learn estimators and pipelines, and the files they are saved in."""

from pathlib import Path
from typing import Any

import numpy as np

from chunkwise.errors import ChunkwiseError, ModelError, describe
from chunkwise.models.function import Function, FunctionModel
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import Kind

_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib")
SUFFIXES = (".skops", *_PICKLE_SUFFIXES)

_BATCH_SIZE = 256  # a call's overhead is worth dozens of texts
_METHODS: dict[str, Kind] = {
    "predict_proba": "probabilities",
    "decision_function": "scores",
    "predict": "scores",
}


def is_estimator(model: object) -> bool:
    if hasattr(model, "predict_proba") or hasattr(model, "decision_function"):
        return True
    return hasattr(model, "fit") and hasattr(model, "predict")


def labels_of_method(function: object) -> tuple[str, ...] | None:
    """Return the class names behind a bare ``pipeline.predict_proba``."""
    if getattr(function, "__name__", None) != "predict_proba":
        return None
    return _classes(getattr(function, "__self__", None))


def estimator_model(estimator: Any, name: str | None, options: ModelOptions) -> FunctionModel:
    options.allow("a scikit-learn model", "outputs", "labels", "multi_label")
    wants_raw = options.outputs in ("logits", "scores") and hasattr(estimator, "decision_function")
    method = next(name for name in list(_METHODS)[wants_raw:] if hasattr(estimator, name))
    classes = _classes(estimator)
    if method == "predict" and hasattr(estimator, "classes_"):
        raise ModelError(
            "This classifier gives only labels. Explaining needs scores: use one with "
            "predict_proba or decision_function."
        )
    kind = options.kind(_METHODS[method])

    def score(inputs: object) -> object:
        answer = getattr(estimator, method)(inputs)
        if isinstance(answer, list) and answer and np.ndim(answer[0]) == 2:
            return np.column_stack([output[:, -1] for output in answer])  # one array a label
        if method == "decision_function" and kind == "scores" and np.ndim(answer) == 1:
            return np.column_stack([-answer, answer])  # the margin is the second class's
        return answer

    steps = [step for _, step in getattr(estimator, "steps", [("", estimator)])]
    name = name or " → ".join(type(step).__name__ for step in steps)
    function = Function(score, name, kind, options.labels or classes, options, estimator)
    model = FunctionModel(function, options.batch_size or _BATCH_SIZE)
    model.is_cheap = _is_linear_in_words(steps)
    return model


def _is_linear_in_words(steps: list[object]) -> bool:
    counts_words = type(steps[0]).__module__ == "sklearn.feature_extraction.text"
    return counts_words and any(hasattr(steps[-1], it) for it in ("coef_", "feature_log_prob_"))


def read_file(path: Path, allow_pickle: bool) -> object:
    if not path.is_file():
        raise ModelError(f"There is no model file {path}; check the path.")
    is_pickle = path.suffix.lower() in _PICKLE_SUFFIXES
    if is_pickle and not allow_pickle:
        raise ModelError(
            f"{path} is a pickle, which can run any code. If you trust it, pass --allow-pickle "
            "(allow_pickle=True); or save the model with skops."
        )
    try:
        if is_pickle:
            import joblib

            return joblib.load(path)
        return _read_skops(path, allow_pickle)
    except ChunkwiseError:
        raise
    except Exception as error:
        raise ModelError(
            f"Could not read {path} ({describe(error)}). Save the model again with the "
            "scikit-learn version installed here."
        ) from error


def _read_skops(path: Path, trusted: bool) -> object:
    import skops.io

    foreign = skops.io.get_untrusted_types(file=path)
    if foreign and not trusted:
        raise ModelError(
            f"{path} refers to code that skops does not vouch for ({', '.join(foreign)}). If you "
            "trust it, pass --allow-pickle (allow_pickle=True)."
        )
    return skops.io.load(path, trusted=foreign)


def _classes(estimator: object) -> tuple[str, ...] | None:
    classes = getattr(estimator, "classes_", None)
    if classes is None or any(np.ndim(name) for name in classes):  # one list for each output
        return None
    return tuple(map(str, classes))
