"""Reading off a fitted model which columns and categories it was fitted on."""

from typing import Any

from chunkwise.errors import folded
from chunkwise.models.tabular.columns import Schema, are_made_up
from chunkwise.models.tabular.native import library_of

# These hand their input unchanged to the model that they wrap.
_WRAPPERS = {
    "CalibratedClassifierCV": lambda it: it.calibrated_classifiers_[0].estimator,
    "FixedThresholdClassifier": lambda it: getattr(it, "estimator_", it.estimator),
    "TunedThresholdClassifierCV": lambda it: it.estimator_,
    "FrozenEstimator": lambda it: it.estimator,
}


def schema_of(estimator: Any) -> Schema:
    inner = _unwrapped(estimator)
    if (library := library_of(inner)) and (schema := library.schema(inner)):
        return schema  # type: ignore[no-any-return]
    names = getattr(estimator, "feature_names_in_", None)
    names = getattr(estimator, "feature_names_", None) if names is None else names
    if names is None:
        return Schema(width=getattr(estimator, "n_features_in_", None))
    return Schema(list(names), len(names), is_named=not are_made_up(names, "", "Column_"))


def _unwrapped(estimator: Any) -> Any:
    if hasattr(estimator, "best_estimator_"):
        return _unwrapped(estimator.best_estimator_)
    if type(estimator).__name__ == "Pipeline" and len(estimator.steps) == 1:
        return _unwrapped(estimator.steps[0][1])
    try:
        return _unwrapped(_WRAPPERS[type(estimator).__name__](estimator))
    except (KeyError, AttributeError):  # no wrapper, or one that is not fitted
        return estimator


def encoded_categories(step: Any, names: Any = None) -> dict[str, set[object]]:
    """Return the categories of columns that go straight to an encoder, by their folded names."""
    step = _unwrapped(step)
    names = getattr(step, "feature_names_in_", names)
    if hasattr(step, "steps"):
        for _, inner in step.steps:
            if not (hasattr(inner, "statistics_") and names is not None):
                return encoded_categories(inner, names)
            names = inner.get_feature_names_out(names)  # an imputer leaves known cells alone
    if hasattr(step, "transformers_"):
        found = (encoded_categories(inner) for _, inner, _ in step.transformers_)
        return {name: known for each in found for name, known in each.items()}
    if hasattr(step, "categories_") and names is not None:
        return {folded(n): set(known) for n, known in zip(names, step.categories_, strict=True)}
    own_encoder = getattr(step, "_preprocessor", None)  # histogram boosting's
    return {} if own_encoder is None else encoded_categories(own_encoder)
