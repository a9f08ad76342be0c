"""The libraries whose models read tables, and the wrappers that such models come in.

Each library has a row in ``LIBRARIES`` and one module, which is imported only when one of its
models or files turns up. The module defines:

    schema(model) -> Schema | None          the columns and categories that it was fitted on
    structure(model, width) -> Structure    its trees or linear terms, or else NoStructure is raised
    predictor(model) -> Predictor           how to call it, if its row has ``is_native``
    read(path) -> model                     if its row has ``magic``
    methods(model, last) -> Methods | None  what it really offers, if its row has ``may_mislead``
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from chunkwise.errors import ModelError, brief
from chunkwise.models.function import Function, FunctionModel
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import Kind

_BATCH_SIZE = 256
# What stands in for an estimator: those of scikit-learn's methods that work, and ``classes_``.
Methods = SimpleNamespace


@dataclass(frozen=True)
class Library:
    """How to recognise a library's models and files without importing it."""

    name: str  # for messages
    package: str  # that defines its models' classes
    # Whether a model has the library's own interface, and not scikit-learn's.
    is_native: Callable[[object], bool] = lambda _: False
    suffixes: tuple[str, ...] = ()
    magic: bytes | None = None  # a pattern for how its files begin
    # Whether an estimator's methods may not do what scikit-learn's methods of those names do.
    may_mislead: Callable[[object], bool] = lambda _: False

    def module(self) -> ModuleType:
        return import_module(f"{__package__}.{self.package}")


# scikit-learn comes last, because other libraries' estimators derive from its classes.
LIBRARIES = [
    Library(
        "LightGBM",
        "lightgbm",
        is_native=lambda it: hasattr(it, "model_to_string"),
        suffixes=(".txt",),
        magic=rb"\s*tree\r?\nversion=",
    ),
    Library(
        "XGBoost",
        "xgboost",
        is_native=lambda it: hasattr(it, "inplace_predict"),
        suffixes=(".json", ".ubj"),
        magic=rb'\s*\{(\s*"|[LlIiU].{1,8})learner',
        may_mislead=lambda it: hasattr(it, "predict_proba"),
    ),
    Library(
        "CatBoost",
        "catboost",
        is_native=lambda it: hasattr(it, "get_all_params") and not hasattr(it, "predict_proba"),
        suffixes=(".cbm", ".json"),
        magic=rb'CBM1|\s*\{\s*"(ctr_data|features_info|model_info|oblivious_trees)"',
    ),
    Library(
        "statsmodels",
        "statsmodels",
        is_native=lambda it: hasattr(it, "predict") and not hasattr(it, "predict_proba"),
    ),
    Library("optbinning", "optbinning", may_mislead=lambda it: is_scorecard(it)),
    Library("InterpretML", "interpret"),
    Library("scikit-learn", "sklearn"),
]


# Estimators that answer with the scores of a model inside them. The first attribute that is set
# holds it: a fixed threshold may be put around a fitted model, and never be fitted itself.
_WRAPPERS = {
    "FixedThresholdClassifier": ("estimator_", "estimator"),
    "FrozenEstimator": ("estimator",),
    "TunedThresholdClassifierCV": ("estimator_",),
}


def wrapped_by(model: object) -> Any:
    """Return the model that a wrapper or a fitted search stands for, or else None."""
    names = _WRAPPERS.get(type(model).__name__, ("best_estimator_",))
    return next((getattr(model, name) for name in names if hasattr(model, name)), None)


def library_of(model: object) -> Library | None:
    """Return the library of a model's class, or of a class that it derives from."""
    packages = set(map(package_of, type(model).__mro__))
    return next((library for library in LIBRARIES if library.package in packages), None)


def package_of(kind: type) -> str:
    """A class that is defined in a library's module here counts as that library's own."""
    return kind.__module__.removeprefix(f"{__package__}.").partition(".")[0]


def is_a(thing: object, package: str, *names: str) -> bool:
    """Test an object's class, or only its package, without importing that package."""
    return any(
        package_of(kind) == package and (not names or kind.__name__ in names)
        for kind in type(thing).__mro__
    )


def is_scorecard(model: object) -> bool:
    return is_a(model, "optbinning", "Scorecard")


def last_estimator(model: Any) -> Any:
    """Return the estimator whose answers a pipeline or a wrapper passes on."""
    inner = model.steps[-1][1] if is_a(model, "sklearn", "Pipeline") else wrapped_by(model)
    return model if inner is None else last_estimator(inner)


def methods_of(estimator: object) -> Any:
    """Return the estimator, or a stand-in whose methods mean what they do in scikit-learn."""
    last = last_estimator(estimator)
    library = library_of(last)
    if library is None or not library.may_mislead(last):
        return estimator
    return library.module().methods(estimator, last) or estimator


def is_native(model: object) -> bool:
    library = library_of(model)
    return library is not None and library.is_native(model)


@dataclass(frozen=True)
class Predictor:
    """How to call a model that has its library's own interface, and what its numbers mean."""

    name: str
    objective: str
    kind: Kind | None  # of what predict returns; None for an objective that is not known here
    predict: Callable[[Any], Any]
    logits: Callable[[Any], Any] | None = None  # for a regression, the raw sum of its trees
    labels: tuple[str, ...] | None = None
    is_multi_label: bool = False  # each logit goes through a sigmoid of its own
    decide: Callable[[Any], list[int]] | None = None  # if the top score may not be its label


def numbered_labels(outputs: int) -> tuple[str, ...]:
    """Return "0", "1" and so on. A classifier with one output has two classes."""
    return tuple(map(str, range(max(outputs, 2))))


def native_model(model: object, name: str | None, options: ModelOptions) -> FunctionModel:
    """Load a model for which ``is_native`` holds."""
    library = library_of(model)
    assert library is not None
    predictor: Predictor = library.module().predictor(model)
    kind = _kind_of(predictor, options)
    call = predictor.logits if options.outputs == "logits" else predictor.predict
    if call is None:
        raise ModelError(
            f"This {predictor.name} has no logits; leave `outputs=` out, and what it predicts is "
            "explained."
        )
    labels = options.labels or predictor.labels
    gives_probability = call is predictor.predict and predictor.kind == "probabilities"

    def score(rows: object) -> object:
        if isinstance(rows, list):
            raise ModelError(
                f"This {predictor.name} reads a table's rows, not texts; use cw.explain_row, or "
                "chunkwise reasons."
            )
        answer = np.asarray(call(rows))  # in its own precision, which the intervals allow for
        if answer.ndim == 1 and gives_probability and len(labels or ()) == 2:
            return np.column_stack([1 - answer.astype(np.float64), answer])
        if answer.ndim == 1 and kind == "logits":
            return np.column_stack([np.zeros_like(answer), answer])
        return answer

    name = name or predictor.name
    function = Function(score, name, kind, labels, options, model, predictor.decide)
    function = replace(function, gives_targets=predictor.kind == "scores")
    return FunctionModel(function, options.batch_size or _BATCH_SIZE)


def _kind_of(predictor: Predictor, options: ModelOptions) -> Kind:
    """Return what the explained numbers are: as the user said, or else as the objective implies."""
    if options.outputs is None and predictor.kind is None:
        raise ModelError(
            f"This {predictor.name} has the objective {brief(predictor.objective)}, and chunkwise "
            'does not know what its numbers mean. Give `outputs="logits"` for log-odds, or '
            '`outputs="scores"`.'
        )
    if options.outputs is None and predictor.kind == "multi-label probabilities":
        return predictor.kind
    if options.outputs == "logits" and predictor.is_multi_label:
        return options.kind("multi-label logits")
    return options.kind(predictor.kind or "scores")
