"""Which input each output of a scikit-learn transformer is made from.

A step's exact type can prove that it works column by column, and so can following a function's
arithmetic. Trying a step on some rows cannot, since a rule may join two columns for one rare pair
of values. So every output of any other step counts as made from all the inputs that it is given.
"""

import dis
import inspect
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.mixins import NDArrayOperatorsMixin
from sklearn import compose, feature_selection, frozen, impute, pipeline, preprocessing

from chunkwise.arrays import Indices, Masks
from chunkwise.errors import describe
from chunkwise.models.tabular.structure import CONSTANT, is_patched, is_skipped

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
Inputs = frozenset[int]  # the positions of the columns that something is made from
# What a table is made from: a set for each of its columns, or one for all if its width is unknown.
Sources = list[Inputs] | Inputs

# What the function of a FunctionTransformer may use.
_FUNCTIONS = (np.clip, np.nan_to_num, np.round)  # that work cell by cell, besides the ufuncs
_METHODS = {"abs", "astype", "clip", "copy", "fillna", "isna", "notna", "round", "to_numpy"}
_KEYWORDS = {"a_max", "a_min", "decimals", "dtype", "lower", "max", "min", "nan", "upper", "value"}
_CONSTANTS = (bool, int, float, str, type(None), np.number)
_HARMLESS = (np, np.where, abs, round, bool, int, float, *_FUNCTIONS)
# Imports, inner functions and exception handlers, by any of which code could spot the stand-in.
_OPAQUE_INSTRUCTIONS = {"IMPORT_NAME", "MAKE_FUNCTION", "PUSH_EXC_INFO"}


class Trace:
    """The columns that each output of some steps is made from. A set may be too large, never small.

    Attributes:
        has_unknown_steps: Whether any step could not be followed, and so may look across rows.
        unknown: A description of each such step that was given more than one column.
    """

    def __init__(
        self,
        steps: Iterable[Any],
        columns: Sequence[Hashable],
        declared: Mapping[str, Sequence[Hashable]] | None = None,
        rows: Any = None,
    ) -> None:
        self.has_unknown_steps = False
        self.unknown: list[str] = []
        self._width = len(columns)
        self._found = self._in_turn(steps, [frozenset([at]) for at in range(len(columns))])

    def of(self, outputs: Indices) -> Masks:
        """Mark the columns that the last step's outputs are made from: (outputs, columns)."""
        found = self._found
        # Thousands of one-hot features share a few sets, so each set is marked once.
        numbers: dict[Inputs, int] = {frozenset(): 0}
        rows = [
            0 if at == CONSTANT else numbers.setdefault(_at(found, at), len(numbers))
            for at in outputs.tolist()
        ]
        masks = np.zeros((len(numbers), self._width), bool)
        for mask, columns in zip(masks, numbers, strict=True):
            mask[list(columns)] = True
        return masks[rows]

    def _in_turn(self, steps: Iterable[Any], sources: Sources) -> Sources:
        for step in steps:
            sources = self._through(step, sources)
        return sources

    def _through(self, step: Any, sources: Sources) -> Sources:
        if is_skipped(step) or not isinstance(sources, list):
            return sources
        described = type(step).__name__
        if not is_patched(step):
            try:
                if (found := self._by_type(step, sources)) is not None:
                    return found
            except _CannotFollow as reason:
                described += f": {reason}"
        self.has_unknown_steps = True
        if len(shared := _joined(sources)) > 1:
            self.unknown.append(described)
        return shared

    def _by_type(self, step: Any, sources: list[Inputs]) -> Sources | None:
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
            return _of_terms(sources, map(np.flatnonzero, step.powers_))
        if kind is preprocessing.FunctionTransformer:
            return _of_terms(sources, _inputs_of_function(step, len(sources)))
        if (kind.__module__, kind.__name__) == (_OUR_STEPS, "ConstructedFeatures"):
            places = {column: at for at, column in enumerate(step._columns)}
            return _of_terms(sources, (map(places.__getitem__, it) for it in step.groups_.values()))
        inputs = _inputs(step, len(sources))
        return None if inputs is None else [sources[at] for at in inputs.tolist()]

    def _of_column_transformer(self, step: Any, sources: list[Inputs]) -> list[Inputs]:
        found = [_joined(sources)] * max(part.stop for part in step.output_indices_.values())
        for name, each, _ in step.transformers_:
            if (outputs := step.output_indices_[name]).stop > outputs.start:
                given = [sources[at] for at in step._transformer_to_input_indices[name]]
                made = self._through(each, given)
                found[outputs] = [_at(made, at) for at in range(outputs.stop - outputs.start)]
        return found

    def _of_union(self, step: Any, sources: list[Inputs]) -> Sources:
        kept = (each for _, each in step.transformer_list if each != "drop")
        parts = [self._through(each, sources) for each in kept]
        joined = [it for part in parts for it in (part if isinstance(part, list) else [part])]
        # If one part's width is not known, nor is the place of any output after it.
        return joined if all(isinstance(part, list) for part in parts) else _joined(joined)


def _at(sources: Sources, output: int) -> Inputs:
    return sources[output] if isinstance(sources, list) else sources


def _joined(sources: Iterable[Inputs]) -> Inputs:
    return frozenset().union(*set(sources))


def _of_terms(sources: list[Inputs], terms: Iterable[Iterable[int]]) -> list[Inputs]:
    """Each of ``terms`` picks the inputs of one output."""
    return [_joined(sources[at] for at in inputs) for inputs in terms]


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
        is_nan = step.statistics_ != step.statistics_  # not pd.isna: a column of None is kept
        kept = places[step.keep_empty_features | ~is_nan]
        return np.append(kept, step.indicator_.features_) if step.add_indicator else kept
    if isinstance(step, feature_selection.SelectorMixin) and kind.__module__.startswith("sklearn."):
        return np.asarray(step.get_support(indices=True))
    if (kind.__module__, kind.__name__) == (_OUR_STEPS, "DomainSelector"):
        return np.flatnonzero(step.support_)
    return None


class _CannotFollow(Exception):
    """A function's arithmetic cannot be followed. The message says why."""


def _inputs_of_function(step: Any, width: int) -> list[list[int]]:
    """Return the positions of the inputs of each output of a ``FunctionTransformer``.

    The function is run on a stand-in for the table, which holds no cells and only records which
    columns are combined. It allows nothing but arithmetic cell by cell, and no branch can depend
    on it. So what it records holds for every table, and not only for some rows that were tried.
    """
    function, options = step.func, step.kw_args or {}
    if any(function is each for each in (None, np.array, np.asarray, *_FUNCTIONS)):
        return [[at] for at in range(width)]
    if not (_is_self_contained(function) and all(map(_is_harmless, options.values()))):
        raise _CannotFollow("its function may use more than NumPy and constants")
    names = getattr(step, "feature_names_in_", range(width))
    table = _Table({name: _Column(frozenset([at])) for at, name in enumerate(names)})
    if len(table._columns) != width:
        raise _CannotFollow("two of its columns have the same name")
    try:
        return [sorted(each._inputs) for each in function(table, **options)._columns.values()]
    except Exception as error:
        raise _CannotFollow(f"following its function failed with {describe(error)}") from error


def _is_self_contained(function: object) -> bool:
    """Say whether a function uses only NumPy and constants, and so treats any table alike."""
    if not isinstance(function, FunctionType):
        return isinstance(function, np.ufunc)
    if any(each.opname in _OPAQUE_INSTRUCTIONS for each in dis.get_instructions(function)):
        return False
    used = inspect.getclosurevars(function)
    named = (used.nonlocals, used.globals, used.builtins, function.__kwdefaults__ or {})
    values = [*(value for each in named for value in each.values()), *(function.__defaults__ or ())]
    return all(map(_is_harmless, values))


def _is_harmless(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_harmless, value))
    return isinstance(value, (*_CONSTANTS, np.ufunc)) or any(value is each for each in _HARMLESS)


class _StandIn(NDArrayOperatorsMixin):
    """A column or a table without cells, which records the inputs that it is made from."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *given: Any, **options: Any) -> Any:
        if method != "__call__" or ufunc.signature or ufunc.nout > 1:
            return NotImplemented
        return _combined(*given, **options)

    def __array_function__(self, function: Any, _: Any, given: Any, options: Any) -> Any:
        # With one argument np.where gives places, and a fourth argument of np.clip is written to.
        is_by_cell = len(given) == 3 if function is np.where else function in _FUNCTIONS
        return _combined(*given, **options) if is_by_cell and len(given) <= 3 else NotImplemented

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return lambda *given, **options: _combined(self, *given, **options)
        if name == "values":
            return _combined(self)
        raise AttributeError(f"{name} is not known to work cell by cell")

    def __array__(self, *_: object, **__: object) -> Any:
        raise TypeError("it reads the cells themselves")

    __bool__ = __iter__ = __array__


@dataclass(frozen=True, eq=False)
class _Column(_StandIn):
    _inputs: frozenset[int]


@dataclass(frozen=True, eq=False)
class _Table(_StandIn):
    _columns: dict[Hashable, _Column]

    def __getattr__(self, name: str) -> Any:
        is_a_column = name in self._columns and not hasattr(pd.DataFrame, name)
        return self[name] if is_a_column else super().__getattr__(name)

    def __getitem__(self, key: str | list[str]) -> Any:
        chosen: dict[Hashable, _Column] = {name: self._columns[name] for name in _names(key)}
        return chosen[key] if isinstance(key, str) else _Table(chosen)

    def __setitem__(self, key: str | list[str], value: Any) -> None:
        columns = [value] if isinstance(key, str) else value._columns.values()
        for name, column in zip(_names(key), columns, strict=True):
            self._columns[name] = _Column(column._inputs)

    def assign(self, **columns: Any) -> "_Table":
        return _Table(self._columns | {name: _Column(it._inputs) for name, it in columns.items()})

    def drop(self, *, columns: str | list[str]) -> Any:
        return self[[str(name) for name in self._columns if name not in _names(columns)]]


def _names(key: str | list[str]) -> list[str]:
    """Refuse any other key, such as a number or a mask, since it would pick rows."""
    names = key if isinstance(key, list) else [key]
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise TypeError("it selects by something other than a column's name")
    return names


def _combined(*given: Any, **options: Any) -> Any:
    """Apply an operation cell by cell to constants, and to columns or tables of equal columns."""
    operands = [it for it in (*given, *options.values()) if not isinstance(it, (*_CONSTANTS, type))]
    if options.keys() <= _KEYWORDS:
        if all(isinstance(each, _Column) for each in operands):
            return _Column(frozenset().union(*(each._inputs for each in operands)))
        names = list(operands[0]._columns)
        if all(list(each._columns) == names for each in operands):
            return _Table({it: _combined(*(t._columns[it] for t in operands)) for it in names})
    raise TypeError("it uses an operation that may not work cell by cell")
