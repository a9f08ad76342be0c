"""Which columns each output of a ``FunctionTransformer`` is made from.

The function is run on a stand-in for the table that holds no cells, and only records which columns
are combined. The stand-in allows nothing but arithmetic cell by cell, and no branch can depend on
it. So what it records holds for every table, and not only for some rows that were tried.
"""

import dis
import inspect
from collections.abc import Hashable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.mixins import NDArrayOperatorsMixin

from chunkwise.errors import describe

_FUNCTIONS = (np.clip, np.nan_to_num, np.round)  # that work cell by cell, besides the ufuncs
_METHODS = {"abs", "astype", "clip", "copy", "fillna", "isna", "notna", "round", "to_numpy"}
_KEYWORDS = {"a_max", "a_min", "decimals", "dtype", "lower", "max", "min", "nan", "upper", "value"}
_CONSTANTS = (bool, int, float, str, type(None), np.number)
_HARMLESS = (np, np.where, abs, round, bool, int, float, *_FUNCTIONS)
# Imports, inner functions and exception handlers, by any of which code could spot the stand-in.
_OPAQUE_INSTRUCTIONS = {"IMPORT_NAME", "MAKE_FUNCTION", "PUSH_EXC_INFO"}


class CannotFollow(Exception):
    """A function's arithmetic cannot be followed. The message says why."""


def inputs_of_outputs(step: Any, width: int) -> list[list[int]]:
    """Return the positions of each output's inputs, or raise ``CannotFollow``."""
    function, options = step.func, step.kw_args or {}
    if any(function is each for each in (None, np.array, np.asarray, *_FUNCTIONS)):
        return [[at] for at in range(width)]
    if not (_is_self_contained(function) and all(map(_is_harmless, options.values()))):
        raise CannotFollow("its function may use more than NumPy and constants")
    names = getattr(step, "feature_names_in_", range(width))
    table = _Table({name: _Column(frozenset([at])) for at, name in enumerate(names)})
    if len(table._columns) != width:
        raise CannotFollow("two of its columns have the same name")
    try:
        return [sorted(each._inputs) for each in function(table, **options)._columns.values()]
    except Exception as error:
        raise CannotFollow(f"following its function failed with {describe(error)}") from error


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
