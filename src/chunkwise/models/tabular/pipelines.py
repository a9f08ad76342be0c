"""Which input each output of a scikit-learn transformer is made from.

A step's exact type can prove that it works column by column, and so can following a function's
arithmetic. Trying a step on some rows cannot, since a rule may join two columns for one rare pair
of values. So every output of any other step counts as made from all the inputs that it is given.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from sklearn import compose, feature_selection, frozen, impute, pipeline, preprocessing

from chunkwise.arrays import Indices
from chunkwise.models.tabular.function_steps import CannotFollow, inputs_of_outputs
from chunkwise.models.tabular.structure import CONSTANT, SEVERAL, is_patched, is_skipped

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
_OUR_STEPS = "chunkwise.tables.features"  # named and not imported, since it is in a higher layer
# For a table of any width, what each column is made from: a source for each, or one for all.
Sources = Indices | int


class Trace:
    """The sources of the inputs, such as their columns or groups, followed through some steps."""

    def __init__(self, steps: Iterable[Any], sources: Indices) -> None:
        self.has_unknown_steps = False
        self.mixing: list[str] = []  # a description of each step that may combine sources
        self._found = self._in_turn(steps, sources)

    def of(self, outputs: Indices) -> Indices:
        """Return the sources of some of the last step's outputs. ``CONSTANT`` stays as it is."""
        found = self._found
        own = found if isinstance(found, int) else found[np.maximum(outputs, 0)]
        return np.where(outputs == CONSTANT, CONSTANT, own)

    def _in_turn(self, steps: Iterable[Any], sources: Sources) -> Sources:
        for step in steps:
            sources = self._through(step, sources)
        return sources

    def _through(self, step: Any, sources: Sources) -> Sources:
        if is_skipped(step):
            return sources
        described = type(step).__name__
        if not (isinstance(sources, int) or is_patched(step)):
            try:
                if (found := self._by_type(step, sources)) is not None:
                    return found
            except CannotFollow as reason:
                described += f": {reason}"
        self.has_unknown_steps = True
        source = _shared(sources)
        if source == SEVERAL and not isinstance(sources, int):
            self.mixing.append(described)
        return source

    def _by_type(self, step: Any, sources: Indices) -> Sources | None:
        kind = type(step)
        if kind is pipeline.Pipeline:
            return self._in_turn((each for _, each in step.steps), sources)
        if kind is frozen.FrozenEstimator:
            return self._through(step.estimator, sources)
        if kind is compose.ColumnTransformer:
            return self._of_column_transformer(step, sources)
        if kind is pipeline.FeatureUnion:
            return self._of_union(step, sources)
        if kind is preprocessing.PolynomialFeatures:
            return self._of_terms(step, sources, step.powers_ > 0)
        if kind is preprocessing.FunctionTransformer:
            return self._of_terms(step, sources, inputs_of_outputs(step, len(sources)))
        if (kind.__module__, kind.__name__) == (_OUR_STEPS, "ConstructedFeatures"):
            places = {column: at for at, column in enumerate(step._columns)}
            groups = ([places[column] for column in members] for members in step.groups_.values())
            return np.array([_shared(sources[members]) for members in groups])
        inputs = _inputs(step, len(sources))
        return None if inputs is None else sources[inputs]

    def _of_terms(self, step: Any, sources: Indices, terms: Iterable[Any]) -> Indices:
        """Each of ``terms`` picks the inputs of one output."""
        found = np.array([_shared(sources[inputs]) for inputs in terms])
        if SEVERAL in found:
            self.mixing.append(type(step).__name__)
        return found

    def _of_column_transformer(self, step: Any, sources: Indices) -> Indices:
        found = np.full(max(part.stop for part in step.output_indices_.values()), SEVERAL)
        for name, each, _ in step.transformers_:
            if (outputs := step.output_indices_[name]).stop > outputs.start:
                given = sources[step._transformer_to_input_indices[name]]
                found[outputs] = self._through(each, given)
        return found

    def _of_union(self, step: Any, sources: Indices) -> Sources:
        kept = (each for _, each in step.transformer_list if each != "drop")
        parts = [self._through(each, sources) for each in kept]
        joined = np.hstack(parts)
        # If one part's width is not known, nor is the place of any output after it.
        return _shared(joined) if any(isinstance(part, int) for part in parts) else joined


def _shared(sources: Sources) -> int:
    """Return the source of something that may be made from all of these."""
    distinct = set(np.ravel(sources).tolist()) - {CONSTANT}
    return SEVERAL if len(distinct) > 1 else int(next(iter(distinct), CONSTANT))


def _inputs(step: Any, width: int) -> Indices | None:
    """Return the one input that each output is made from, if the step's type proves it."""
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
        kept = places[step.keep_empty_features | pd.notna(step.statistics_)]
        return np.append(kept, step.indicator_.features_) if step.add_indicator else kept
    if isinstance(step, feature_selection.SelectorMixin) and kind.__module__.startswith("sklearn."):
        return np.asarray(step.get_support(indices=True))
    if (kind.__module__, kind.__name__) == (_OUR_STEPS, "DomainSelector"):
        return np.flatnonzero(step.support_)
    return None
