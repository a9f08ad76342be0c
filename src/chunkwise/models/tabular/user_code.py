"""The inputs of each output of a user's own function or transformer, found by running a copy of it.

The copy is given a stand-in for the table. All else that it can reach is a copy too: of constants,
of other functions, and of as much of NumPy and pandas as is known to work within a row. So it
cannot change the user's objects, and it has no way to tell the stand-in from a table.
"""

import builtins
import dis
import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.utils.validation import check_is_fitted

from chunkwise.errors import describe
from chunkwise.models.tabular.operands import (
    CONSTANTS,
    ByName,
    CannotFollow,
    Opaque,
    refuse,
    require,
)
from chunkwise.models.tabular.stand_in import (
    ARRAY,
    BATCH,
    GIVEN_INDEX,
    NEW_INDEX,
    NO_ROWS_YET,
    Column,
    StandIn,
    combined,
    shared_rows,
)

_BUILTINS = (
    *(abs, all, any, bool, dict, enumerate, float, int, len, list, max, min, object, range),
    *(reversed, round, set, sorted, str, sum, tuple, zip),
)
# By these instructions, code could spot the stand-in, or carry something to the next batch.
_REFUSED = {
    "IMPORT_NAME": "has an import",
    **dict.fromkeys(["MATCH_CLASS", "MATCH_MAPPING", "MATCH_SEQUENCE"], "matches on types"),
    **dict.fromkeys(["STORE_GLOBAL", "DELETE_GLOBAL"], "changes a global variable"),
    "LOAD_BUILD_CLASS": "defines a class",
}


@dataclass(frozen=True)
class Followed:
    inputs: list[frozenset[int]]  # for each output, the positions of the inputs it is made from
    may_depend_on_batch: bool
    changes_its_input: bool


def follow(function: Callable[..., Any], options: Mapping[str, Any], given: Any) -> Followed:
    """Follow ``function(table, **options)`` for all tables of the type and columns of ``given``."""
    copier = _Copier()
    try:
        table, before = _stand_in_for(given), _stand_in_for(given)
        argument = _Sparse(table) if issparse(given) else table
        result = copier.copy(function)(argument, **copier.copy(dict(options)))
        result = result.toarray() if isinstance(result, _Sparse) else result
        require(isinstance(result, StandIn) and isinstance(result._rows, Opaque))
    except CannotFollow:
        raise
    except Exception as error:
        raise CannotFollow(f"following its code failed with {describe(error)}") from error
    copier.check_unchanged()
    made = _sources(result)
    return Followed(
        [each - {BATCH} for each in made],
        any(BATCH in each for each in made),
        (_sources(table), table._names) != (_sources(before), before._names),
    )


class _Sparse(Opaque):
    """A stand-in for a sparse matrix, on which ``*`` and ``[]`` would mean something else."""

    def __init__(self, dense: StandIn) -> None:
        self.toarray = dense.copy

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *given: Any, **options: Any) -> Any:
        require(ufunc.nin == 1 and not options)
        return _Sparse(getattr(ufunc, method)(self.toarray()))


def _stand_in_for(given: Any) -> StandIn:
    if issparse(given):
        given = np.empty((0, given.shape[1]))
    if type(given) is pd.Series:
        names = None if given.name is None else [given.name]
        return StandIn([Column(frozenset([0]))], GIVEN_INDEX, names, is_flat=True)
    if type(given) not in (pd.DataFrame, np.ndarray) or given.ndim > 2:
        raise CannotFollow(f"it is given a {type(given).__name__}")
    columns = [Column(frozenset([at])) for at in range(given.shape[1] if given.ndim == 2 else 1)]
    if isinstance(given, np.ndarray):
        return StandIn(columns, ARRAY, is_flat=given.ndim == 1)
    require(given.columns.nlevels == 1)
    return StandIn(columns, GIVEN_INDEX, list(given.columns))


def _sources(table: StandIn) -> list[frozenset[int]]:
    return [column.sources for column in table._columns]


class _Copier:
    """Copies what code can reach, and refuses all that is not known to be harmless."""

    def __init__(self) -> None:
        self._copies: dict[int, tuple[Any, Any]] = {}  # the original is kept, to keep its id
        self._at_first: list[tuple[Any, list[Any]]] = []  # each mutable copy, and its contents

    def copy(self, value: Any, name: str = "") -> Any:
        if id(value) in _REPLACEMENTS:
            return _REPLACEMENTS[id(value)]
        if _is_harmless(value):
            return value
        if id(value) not in self._copies:
            self._copies[id(value)] = value, self._new_copy(value, name)
        return self._copies[id(value)][1]

    def check_unchanged(self) -> None:
        for each, contents in self._at_first:
            if list(map(id, _contents(each))) != list(map(id, contents)):
                raise CannotFollow("it keeps something from one batch of rows for the next")

    def _new_copy(self, value: Any, name: str) -> Any:
        kind, copy = type(value), partial(self.copy, name=name)
        if kind is FunctionType:
            return self._function(value)
        if kind is MethodType:
            return partial(copy(value.__func__), self._owner(value.__self__))
        if kind is partial:
            return partial(copy(value.func), *copy(value.args), **copy(value.keywords))
        if any(value is module for module in (np, pd, math)):
            return _Attributes(lambda it: self.copy(getattr(value, it), f"{value.__name__}.{it}"))
        if kind in (tuple, frozenset):
            return kind(map(copy, value))
        if kind in (list, set, dict):
            made = kind(map(copy, value.items() if kind is dict else value))
            self._at_first.append((made, _contents(made)))
            return made
        if kind is pd.Series and value.index.is_unique:
            return ByName(copy(value.to_dict()))
        is_array = kind in (np.ndarray, pd.Index)
        if is_array and all(isinstance(each, CONSTANTS) for each in np.ravel(value)):
            made = value.copy()
            if kind is np.ndarray:
                made.flags.writeable = False
            return made
        raise CannotFollow(f"it uses {name or kind.__name__}")

    def _function(self, function: FunctionType) -> Any:
        if function.__globals__.get("__name__") == "sklearn.utils._set_output":
            # scikit-learn wraps each transform, only to put its result in another kind of table.
            return self.copy(vars(function)["__wrapped__"])
        code, scope = function.__code__, dict[str, Any](__builtins__={})
        cells = tuple(CellType() for _ in code.co_freevars)
        made = FunctionType(code, scope, closure=cells)
        self._copies[id(function)] = function, made  # early, since it may call itself
        reachable = vars(builtins) | function.__globals__
        for name in _globals_read_by(code):
            scope[name] = self.copy(reachable[name], name)
        for name, cell, own in zip(
            code.co_freevars, cells, function.__closure__ or (), strict=True
        ):
            cell.cell_contents = self.copy(own.cell_contents, name)
        made.__defaults__ = self.copy(function.__defaults__)
        made.__kwdefaults__ = self.copy(function.__kwdefaults__)
        return made

    def _owner(self, owner: Any) -> "_Attributes":
        """Stand in for ``self``. Only the attributes that are read need be harmless."""
        lookup: object = type(owner).__getattribute__
        require(lookup is object.__getattribute__)

        def read(name: str) -> Any:
            value = inspect.getattr_static(owner, name)
            if name not in vars(owner) or isinstance(value, property):
                if type(value) is property:
                    return self.copy(value.fget)(made)
                if type(value) is staticmethod:
                    return self.copy(value.__func__)
                if type(value) is FunctionType:
                    return partial(self.copy(value), made)
            return self.copy(value, f"self.{name}")

        made = _Attributes(read)
        return made


class _Attributes:
    """A module or an object, whose attributes are copied as they are read, and cannot be set."""

    def __init__(self, read: Callable[[str], Any]) -> None:
        object.__setattr__(self, "read", read)

    def __getattribute__(self, name: str) -> Any:
        return _Attributes if name == "__class__" else object.__getattribute__(self, "read")(name)

    def __setattr__(self, name: str, value: object) -> None:
        raise CannotFollow(f"it changes its own {name}")

    __bool__ = __delattr__ = refuse


def _is_harmless(value: Any) -> bool:
    if isinstance(value, np.ufunc):  # but np.frompyfunc makes one from any code
        return getattr(np, value.__name__, None) is value or not value.types[0].startswith("O")
    is_own_type = isinstance(value, type) and value.__module__ in ("builtins", "numpy")
    if is_own_type and issubclass(value, np.generic | Exception):
        return True
    is_of_math = inspect.isbuiltin(value) and value.__self__ is math
    return isinstance(value, CONSTANTS) or is_of_math or any(value is it for it in _BUILTINS)


def _contents(value: Any) -> list[Any]:
    return [*value, *value.values()] if isinstance(value, dict) else list(value)


def _globals_read_by(code: CodeType, outer: tuple[str, ...] | None = None) -> Iterator[str]:
    """Also refuse code, or the code of a function inside it, that a stand-in could mislead."""
    outer, previous = code.co_freevars if outer is None else outer, ""
    for step in dis.get_instructions(code):
        if step.opname in _REFUSED:
            raise CannotFollow(f"its code {_REFUSED[step.opname]}")
        # A with block is harmless, since none that can be reached here swallows an error.
        if previous == "PUSH_EXC_INFO" and step.opname != "WITH_EXCEPT_START":
            raise CannotFollow("its code has a try block")
        if step.opname == "STORE_DEREF" and step.argval in outer:
            raise CannotFollow(f"it changes {step.argval}")
        if step.opcode in dis.hasname and step.argval.startswith("__"):
            raise CannotFollow(f"it uses {step.argval}")
        if step.opname == "IS_OP" and previous != "LOAD_CONST":
            raise CannotFollow("it asks whether two objects are the same")
        if step.opname == "LOAD_GLOBAL":
            yield step.argval
        previous = step.opname
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _globals_read_by(inner, outer)


def _table(value: Any) -> StandIn:
    if not isinstance(value, StandIn):
        refuse()
    return value


def _where(condition: Any, if_true: Any, if_false: Any) -> StandIn:
    return combined(condition, if_true, if_false).values


def _select(conditions: list[Any], choices: list[Any], default: Any = 0) -> StandIn:
    return combined(*_parts(conditions), *_parts(choices), default).values


def _clip(cells: Any, a_min: Any = None, a_max: Any = None, **limits: Any) -> Any:
    require(limits.keys() <= {"min", "max"})
    return _table(cells).clip(limits.get("min", a_min), limits.get("max", a_max))


def _round(cells: Any, decimals: int = 0) -> Any:
    return _table(cells).round(decimals)


def _nan_to_num(cells: Any, *, nan: Any = 0, posinf: Any = 0, neginf: Any = 0) -> StandIn:
    return combined(cells, nan, posinf, neginf).values


def _as_array(cells: Any, dtype: Any = None) -> Any:
    if isinstance(cells, StandIn):
        return cells.to_numpy(dtype or float)
    return np.array(cells, dtype)  # constants, since a stand-in among them refuses


def _to_numeric(cells: Any, errors: str = "raise") -> StandIn:
    require(errors in ("raise", "coerce"))
    return _table(cells).astype(float)


def _cut(cells: Any, bins: Any, *, right: bool = True, labels: Any = None, **more: Any) -> Any:
    # A number of bins would be spread over the range of the batch.
    require(np.ndim(bins) == 1 and more.keys() <= {"include_lowest"})
    return _table(cells)._looked_up([bins, labels])


def _parts(given: Any) -> list[Any]:
    require(isinstance(given, list | tuple))
    return list(given)


def _column_stack(given: Any) -> StandIn:
    columns = [it for part in _parts(given) for it in _table(part).values._columns]
    return StandIn(columns, ARRAY).copy()


def _concatenate(given: Any, axis: int = 0) -> StandIn:
    require(axis in (1, -1) and not any(_table(part)._is_flat for part in _parts(given)))
    return _column_stack(given)


class _Stacker:
    def __getitem__(self, given: Any) -> StandIn:
        return _column_stack(given if isinstance(given, tuple) else [given])


def _concat(given: Any, *, axis: Any = 0) -> StandIn:
    parts = list(map(_table, _parts(given)))
    require(axis in (1, "columns"))
    names = [name for part in parts for name in part._names or [None]]
    is_named = None not in names and len(set(names)) == len(names)
    columns = [column for part in parts for column in part._columns]
    return StandIn(columns, shared_rows(parts), names if is_named else None)


def _data_frame(data: Any = None, index: Any = None, columns: Any = None) -> StandIn:
    require(index is None or index is GIVEN_INDEX or index is NEW_INDEX)
    by_name = {} if data is None else data if isinstance(data, dict) else None
    parts = [data] if by_name is None else [it for it in by_name.values() if type(it) is StandIn]
    rows = shared_rows([*map(_table, parts), StandIn([], ARRAY if index is None else index)])
    rows = rows if rows is not ARRAY else NEW_INDEX if parts else NO_ROWS_YET
    if by_name is None and data._rows is ARRAY:
        return StandIn(
            data._columns, rows, range(len(data._columns)) if columns is None else columns
        )
    require(columns is None)  # it would pick among named columns, and not name them
    if by_name is None:
        return StandIn(data._columns, rows, data._names)
    table = StandIn([], rows, [])
    for name, value in by_name.items():
        table[name] = value
    return table


def _series(data: Any, index: Any = None, *, name: Any = None) -> StandIn:
    require(_table(data)._is_flat)
    rows = _data_frame({"": data}, index)._rows
    return StandIn(data._columns, rows, data._names if name is None else [name], is_flat=True)


def _method(name: str) -> Callable[..., Any]:
    return lambda cells, *given, **options: getattr(_table(cells), name)(*given, **options)


def _array_method(name: str) -> Callable[..., Any]:
    return lambda cells, *given, **options: _method(name)(_as_array(cells), *given, **options)


_SUMMARIES = ("max", "mean", "min", "prod", "std", "sum", "var")
_REPLACEMENTS: dict[int, Any] = {
    id(original): replacement
    for original, replacement in [
        *((getattr(np, it), _method(it)) for it in _SUMMARIES),
        *((getattr(np, f"nan{it}"), _array_method(it)) for it in (*_SUMMARIES, "median")),
        (np.median, _array_method("median")),
        (np.errstate, lambda **_: nullcontext()),
        *((each, lambda *_, **__: None) for each in (check_is_fitted, print)),
        (np.array, _as_array),
        (np.asarray, _as_array),
        (np.c_, _Stacker()),
        (np.clip, _clip),
        (np.column_stack, _column_stack),
        (np.concatenate, _concatenate),
        (np.hstack, lambda given: _concatenate(given, axis=1)),
        (np.nan_to_num, _nan_to_num),
        (np.round, _round),
        (np.select, _select),
        (np.where, _where),
        (pd.DataFrame, _data_frame),
        (pd.Series, _series),
        (pd.concat, _concat),
        (pd.cut, _cut),
        (pd.isna, _method("isna")),
        (pd.notna, _method("notna")),
        (pd.to_numeric, _to_numeric),
    ]
}
