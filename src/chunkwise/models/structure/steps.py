"""Which input each output of a scikit-learn transformer is made from."""

from typing import Any

import numpy as np
from sklearn import compose, feature_selection, impute, pipeline, preprocessing

from chunkwise.attribution.game import Indices
from chunkwise.models.structure.base import UNKNOWN

_ONE_TO_ONE = (
    preprocessing.Binarizer,
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.OrdinalEncoder,
    preprocessing.PowerTransformer,
    preprocessing.QuantileTransformer,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
)
# For a table of any width, what each column is made from: an input for each, or one for all.
Sources = Indices | int


def is_skipped(step: Any) -> bool:
    return step is None or (isinstance(step, str) and step == "passthrough")


def through(step: Any, sources: Sources) -> Sources:
    """Follow sources through a step. Subclasses may do anything, and count as unknown steps."""
    if is_skipped(step) or isinstance(sources, int):
        return sources
    kind = type(step)
    if kind is pipeline.Pipeline:
        for _, each in step.steps:
            sources = through(each, sources)
        return sources
    if kind is compose.ColumnTransformer:
        return _side_by_side(step, sources)
    if kind is preprocessing.FunctionTransformer and _is_by_cell(step.func):
        return sources
    if kind.__module__.startswith("sklearn.feature_extraction.text") and len(sources) == 1:
        return int(sources[0])
    inputs = _inputs(step, len(sources))
    return UNKNOWN if inputs is None else sources[inputs]


def _is_by_cell(function: object) -> bool:
    return function is None or (isinstance(function, np.ufunc) and function.signature is None)


def _side_by_side(step: Any, sources: Indices) -> Indices:
    found = np.full(max(part.stop for part in step.output_indices_.values()), UNKNOWN)
    for name, each, _ in step.transformers_:
        if (outputs := step.output_indices_[name]).stop > outputs.start:
            found[outputs] = through(each, sources[step._transformer_to_input_indices[name]])
    return found


def _inputs(step: Any, width: int) -> Indices | None:
    kind, places = type(step), np.arange(width)
    if kind in _ONE_TO_ONE:
        return places
    if kind is preprocessing.OneHotEncoder:
        return np.repeat(places, step._n_features_outs)
    if kind is preprocessing.KBinsDiscretizer:
        return places if step.encode == "ordinal" else np.repeat(places, step.n_bins_)
    if kind in (preprocessing.SplineTransformer, preprocessing.TargetEncoder):
        return np.repeat(places, len(step.get_feature_names_out()) // width)
    if kind is impute.MissingIndicator:
        return np.asarray(step.features_)
    if kind is impute.SimpleImputer:  # it drops the columns that were empty when it was fitted
        kept = places[step.keep_empty_features | (step.statistics_ == step.statistics_)]
        return np.append(kept, step.indicator_.features_) if step.add_indicator else kept
    if isinstance(step, feature_selection.SelectorMixin) and kind.__module__.startswith("sklearn."):
        return np.asarray(step.get_support(indices=True))
    return None
