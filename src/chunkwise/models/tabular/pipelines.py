"""Which of a table's columns each feature of a pipeline is made from.

A step's exact type can prove that, and so can following its code. Trying a step on some rows
cannot, since a rule may join two columns for one rare pair of values. So every output of any other
step counts as made from all the inputs that it is given, unless the user declares otherwise.
"""

from collections.abc import Hashable, Iterable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.utils import _safe_indexing

from chunkwise.arrays import Indices, Masks
from chunkwise.errors import describe
from chunkwise.models.tabular.declaration import Declaration, Sources, width_of
from chunkwise.models.tabular.libraries import package_of
from chunkwise.models.tabular.library_steps import Terms, keeps_to_each_row, terms_of
from chunkwise.models.tabular.operands import CannotFollow
from chunkwise.models.tabular.structure import CONSTANT, is_patched, is_skipped
from chunkwise.models.tabular.user_code import follow

_ROWS = 64  # that are put through each step, to learn the type, names and number of its inputs
# The attribute that holds the step to which a step leaves all its work.
_WRAPPERS = {
    ("sklearn", "FrozenEstimator"): "estimator",
    ("skrub", "ApplyToCols"): "_wrapped_transformer",
    ("skrub", "Cleaner"): "_pipeline",
    ("skrub", "DropSimilar"): "_dropper",
    ("skrub", "TableVectorizer"): "_pipeline",
}


class Trace:
    """The columns that each output of some steps is made from. A set may be too large, never small.

    Attributes:
        has_unknown_steps: Whether a step's result for a row may depend on the other rows.
        unknown: A description of each step that could not be followed and may combine columns.
    """

    def __init__(
        self,
        steps: Iterable[Any],
        columns: Sequence[Hashable],
        declared: Declaration | None,
        rows: Any,
    ) -> None:
        """``rows`` is the background, as the first step takes it."""
        self.has_unknown_steps = False
        self.unknown: list[str] = []
        self._width, self._declared = len(columns), declared
        self._writers = 0  # how many steps may have changed the very table that they were given
        sources = [frozenset([at]) for at in range(len(columns))]
        self._found, _ = self._in_turn(steps, sources, rows if declared else rows[:_ROWS])

    def of(self, outputs: Indices) -> Masks:
        """Mark the columns that the last step's outputs are made from: (outputs, columns)."""
        found = self._found
        # Thousands of one-hot features share a few sets, so each set is marked once.
        numbers: dict[frozenset[int], int] = {frozenset(): 0}
        rows = [
            # The features of a step that returns a list count as one.
            0
            if at == CONSTANT
            else numbers.setdefault(found[at if len(found) > 1 else 0], len(numbers))
            for at in outputs.tolist()
        ]
        masks = np.zeros((len(numbers), self._width), bool)
        for mask, columns in zip(masks, numbers, strict=True):
            mask[list(columns)] = True
        return masks[rows]

    def _in_turn(self, steps: Iterable[Any], sources: Sources, given: Any) -> tuple[Sources, Any]:
        for step in steps:
            sources, given = self._through(step, sources, given)
        return sources, given

    def _through(self, step: Any, sources: Sources, given: Any) -> tuple[Sources, Any]:
        """Return the sources of a step's outputs, and what it makes of the given rows."""
        if is_skipped(step):
            return sources, given
        kind = package_of(type(step)), type(step).__name__
        if kind == ("sklearn", "Pipeline") and not is_patched(step):
            return self._in_turn((each for _, each in step.steps), sources, given)
        own = deepcopy(given)
        made = step.transform(own)
        if self._declared:
            self._declared.notice(step, made)
        try:
            found = self._proved(step, sources, given)
            if len(found) != width_of(made):
                raise CannotFollow("it has another number of outputs than was expected")
            return found, made
        except CannotFollow as reason:
            described = ": ".join(filter(None, [kind[1], str(reason)]))
        self.has_unknown_steps = True
        if len(set(sources)) > 1:
            if self._declared and isinstance(given, pd.DataFrame | np.ndarray):
                self._writers += not pd.DataFrame(own).equals(pd.DataFrame(given))
                return self._declared.tested(step, sources, given, made), made
            self._writers += 1
            self.unknown.append(described)
        return [_joined(sources)] * width_of(made), made

    def _proved(self, step: Any, sources: Sources, given: Any) -> Sources:
        if is_patched(step):
            raise CannotFollow("one of its methods has been replaced")
        try:
            return self._by_type(step, sources, given)
        except (AttributeError, LookupError) as error:  # as with another version of its library
            raise CannotFollow(f"reading it failed with {describe(error)}") from error

    def _by_type(self, step: Any, sources: Sources, given: Any) -> Sources:
        kind = package_of(type(step)), type(step).__name__
        match kind:
            case _ if kind in _WRAPPERS:
                return self._through(getattr(step, _WRAPPERS[kind]), sources, given)[0]
            case "sklearn", "ColumnTransformer":
                return self._of_column_transformer(step, sources, given)
            case "sklearn", "FeatureUnion":
                return self._of_union(step, sources, given)
            case "sklearn", "FunctionTransformer":
                return self._of_function(step, sources, given)
            case "skrub", "ApplyToEachCol":
                return self._of_each_column(step, sources, given)
            case "skrub", "ApplyToSubFrame":
                return self._of_some_columns(step, sources, given)
        names = list(given.columns) if isinstance(given, pd.DataFrame) else None
        if (terms := terms_of(step, names, len(sources))) is not None:
            return _of_terms(sources, terms)
        if kind[0] in ("sklearn", "category_encoders", "optbinning", "skrub"):
            raise CannotFollow
        return self._of_code(step.transform, {}, sources, given)

    def _of_function(self, step: Any, sources: Sources, given: Any) -> Sources:
        function = step.func
        if function is None:
            return sources
        if step.validate and not issparse(given):
            given = np.asarray(given)
        return self._of_code(function, step.kw_args or {}, sources, given)

    def _of_code(self, function: Any, options: Any, sources: Sources, given: Any) -> Sources:
        followed = follow(function, options, given)
        self.has_unknown_steps |= followed.may_depend_on_batch
        self._writers += followed.changes_its_input and len(set(sources)) > 1
        return _of_terms(sources, followed.inputs)

    def _of_column_transformer(self, step: Any, sources: Sources, given: Any) -> Sources:
        found, writers, used = [], self._writers, []
        for name, each, columns in step.transformers_:
            if (outputs := step.output_indices_[name]).stop == outputs.start:
                continue
            places, earlier = step._transformer_to_input_indices[name], self._writers
            if isinstance(given, pd.DataFrame) and hasattr(step, "feature_names_in_"):
                places = [given.columns.get_loc(it) for it in step.feature_names_in_[places]]
            part = _safe_indexing(given, places[0] if np.isscalar(columns) else places, axis=1)
            found += self._through(each, [sources[at] for at in places], part)[0]
            used += places
            if not isinstance(columns, slice):  # the step had a copy, and not a view
                self._writers = earlier
        if self._writers > writers and len(set(used)) < len(used):
            raise CannotFollow("one of its steps may change what another is given")
        return found

    def _of_union(self, step: Any, sources: Sources, given: Any) -> Sources:
        writers, unknown = self._writers, len(self.unknown)
        parts = [each for _, each in step.transformer_list if each != "drop"]
        found = [it for each in parts for it in self._through(each, sources, given)[0]]
        if self._writers == writers or len(parts) == 1:
            return found
        if len(self.unknown) == unknown:
            raise CannotFollow("one of its steps may change what another is given")
        return [_joined(sources)] * len(found)

    def _of_each_column(self, step: Any, sources: Sources, given: Any) -> Sources:
        found = []
        for name, source in zip(given.columns, sources, strict=True):
            if (each := step.transformers_.get(name)) is None:
                found.append(source)
            else:
                self.has_unknown_steps |= is_patched(each) or not keeps_to_each_row(each)
                found += [source] * (step.keep_original + len(step.input_to_outputs_[name]))
        return found

    def _of_some_columns(self, step: Any, sources: Sources, given: Any) -> Sources:
        by_name, chosen = dict(zip(given.columns, sources, strict=True)), step.used_inputs_
        kept = [it for name, it in by_name.items() if step.keep_original or name not in chosen]
        made, _ = self._through(step.transformer_, [by_name[it] for it in chosen], given[chosen])
        return kept + made


def _joined(sources: Iterable[frozenset[int]]) -> frozenset[int]:
    distinct = set(sources)
    return distinct.pop() if len(distinct) == 1 else frozenset().union(*distinct)


def _of_terms(sources: Sources, terms: Terms) -> Sources:
    return [_joined(sources[at] for at in inputs) for inputs in terms]
