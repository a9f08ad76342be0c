"""From any fitted object, through its wrappers and pipelines, to the reader for its library."""

from dataclasses import replace
from importlib import import_module
from typing import Any

from chunkwise.models.tabular.structure.base import NoStructure, Structure, is_patched, is_skipped

_LIBRARIES = ("catboost", "lightgbm", "sklearn", "statsmodels", "xgboost")
# These only pass rows on, to the estimator in the attribute named.
_WRAPPERS = {
    "FixedThresholdClassifier": "estimator_",
    "FrozenEstimator": "estimator",
    "GridSearchCV": "best_estimator_",
    "HalvingGridSearchCV": "best_estimator_",
    "HalvingRandomSearchCV": "best_estimator_",
    "RandomizedSearchCV": "best_estimator_",
    "TunedThresholdClassifierCV": "estimator_",
}


def structure_of(estimator: Any, width: int) -> Structure:
    """Read a model of ``width`` inputs. A user's subclass may answer otherwise, so has none."""
    kind = type(estimator)
    library = kind.__module__.partition(".")[0]
    if library not in _LIBRARIES or is_patched(estimator):
        raise NoStructure
    if library == "sklearn" and kind.__name__ in _WRAPPERS:
        return structure_of(getattr(estimator, _WRAPPERS[kind.__name__]), width)
    if library == "sklearn" and kind.__name__ == "Pipeline":
        return _of_pipeline([step for _, step in estimator.steps], width)
    read = import_module(f"{__package__}.{library}").read
    found: Structure = read(estimator, width) if library == "statsmodels" else read(estimator)
    return found


def _of_pipeline(steps: list[Any], width: int) -> Structure:
    *before, last = (step for step in steps if not is_skipped(step))
    inner = structure_of(last, getattr(last, "n_features_in_", width))

    def features(given: Any) -> Any:
        for step in before:
            given = step.transform(given)
        return inner.features(given)

    return replace(inner, features=features, steps=(*before, *inner.steps))
