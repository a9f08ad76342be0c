"""A stand-in for a table or a column, which has no cells and records which inputs are combined.

It allows only operations that work within a row, and nothing can be read from it that a branch
could depend on. So what it records holds for every table, and not only for rows that were tried.
Wherever pandas or NumPy might align, broadcast or share memory in another way, it refuses or
records too much.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.mixins import NDArrayOperatorsMixin

from chunkwise.models.tabular.operands import (
    CONSTANTS,
    ByName,
    Opaque,
    after_every_row,
    constant,
    holds_constants,
    is_all,
    is_limit,
    is_list,
    names_in,
    refuse,
    require,
)

BATCH = -1  # among a column's inputs: its type, such as its categories, may depend on other rows

_ARITHMETIC = {"add", "div", "floordiv", "mod", "mul", "pow", "sub", "truediv"}
_ARITHMETIC |= {f"r{name}" for name in _ARITHMETIC} | {"divide", "multiply", "subtract"}
_COMPARISONS = {"eq", "ge", "gt", "le", "lt", "ne"}
# The most positional arguments of each method that works cell by cell, and its keywords. A further
# argument may be an array to write to, or a way to fill a cell from the row above.
_BY_CELL: dict[str, tuple[int, set[str]]] = {
    **dict.fromkeys(_ARITHMETIC | _COMPARISONS, (1, {"other", "fill_value", "axis"})),
    **dict.fromkeys(["abs", "isna", "isnull", "notna", "notnull"], (0, set())),
    **dict.fromkeys(["mask", "where"], (2, {"cond", "other", "inplace"})),
    "between": (2, {"left", "right", "inclusive"}),
    "clip": (2, {"lower", "upper", "min", "max", "axis", "inplace"}),
    "fillna": (1, {"value", "inplace"}),
    "round": (1, {"decimals"}),
}
_TRUE_OR_FALSE = _COMPARISONS | {"between", "isna", "isnull", "notna", "notnull"}
_SUMMARIES = {"all", "any", "count", "max", "mean", "median", "min", "prod", "std", "sum", "var"}
_LOGIC = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert)


# The rows of a stand-in are an array's, or have one of these indexes, or were picked by a mask.
# pandas pairs rows by their index, so only equal indexes keep each row to itself.
ARRAY, GIVEN_INDEX, NEW_INDEX, NO_ROWS_YET = (Opaque() for _ in range(4))


@dataclass(frozen=True, eq=False)
class Column:
    inputs: frozenset[int] = frozenset()
    # What was later written into it. Columns that may be views of one another share this set.
    written: set[int] = field(default_factory=set)

    @property
    def sources(self) -> frozenset[int]:
        return self.inputs | self.written


class StandIn(NDArrayOperatorsMixin):
    """A DataFrame or a 2-D array; or if it is flat, a Series or a 1-D array.

    Its own attributes are private, so that they hide none of pandas' or of a table's columns.
    """

    __pandas_priority__ = 5000  # so that pandas leaves an operator to this class
    _columns: list[Column]
    _rows: object
    _names: list[Hashable] | None  # None for an array, or where pandas would make them up
    _is_flat: bool
    _is_mask: bool  # surely Boolean, so that it picks rows and does not name them
    _origin: "tuple[StandIn, Hashable] | None" = (
        None  # the table and name of a column taken from one
    )

    def __init__(
        self,
        columns: Sequence[Column],
        rows: object,
        names: Sequence[Hashable] | None = None,
        is_flat: bool = False,
        is_mask: bool = False,
    ) -> None:
        names = None if names is None or rows is ARRAY else list(names)
        require(names is None or len(set(names)) == len(names) == len(columns))
        vars(self).update(_columns=list(columns), _rows=rows, _names=names)
        vars(self).update(_is_flat=is_flat, _is_mask=is_mask and is_flat)

    __array__ = __bool__ = __format__ = __len__ = __repr__ = refuse

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *given: Any, **options: Any) -> Any:
        targets = options.pop("out", ())  # as in a += b
        options.pop("dtype", None)
        require(method == "__call__" and not (ufunc.signature or options) and ufunc.nout == 1)
        is_mask = {types[-1] for types in ufunc.types} - {"O"} == {"?"} or (
            ufunc in _LOGIC and all(isinstance(it, StandIn) and it._is_mask for it in given)
        )
        result = combined(*given, is_mask=is_mask)
        for target in targets:
            require(isinstance(target, StandIn))
            target._write(result)
        return targets[0] if targets else result

    def __getattr__(self, name: str) -> Any:
        if name in _BY_CELL:
            return partial(self._by_cell, name)
        if name in _SUMMARIES:
            return partial(self._summary, name)
        if not self._is_flat and name in (self._names or ()) and not hasattr(pd.DataFrame, name):
            return self[name]
        raise AttributeError(f"{name} is not known to work within a row")

    def __setattr__(self, name: str, value: Any) -> None:
        require(name == "columns" and not self._is_flat)
        vars(self).update(vars(StandIn(self._columns, self._rows, list(value))))

    def __round__(self, decimals: int = 0) -> "StandIn":
        return self._by_cell("round", decimals)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._named())

    def __getitem__(self, key: Any) -> "StandIn":
        if self._rows is ARRAY:
            is_new_axis = self._is_flat and after_every_row(key) is None
            return self.reshape(-1, 1) if is_new_axis else self._by_place(key)
        names = self._named()
        return self._taken([names.index(it) for it in names_in(key)], not is_list(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._is_flat:
            self._write(combined(self, _mask(key), constant(value)))
        elif self._rows is ARRAY:
            self._by_place(key)._write(value)
        else:
            self._set_columns(key, value)

    @property
    def columns(self) -> pd.Index:
        return pd.Index(self._named())

    @property
    def index(self) -> object:
        require(isinstance(self._rows, Opaque) and self._rows is not NO_ROWS_YET)
        return self._rows

    @property
    def shape(self) -> tuple[object, ...]:
        return (Opaque(),) if self._is_flat else (Opaque(), len(self._columns))

    @property
    def values(self) -> "StandIn":
        require(isinstance(self._rows, Opaque))
        return StandIn(self._columns, ARRAY, None, self._is_flat, self._is_mask)

    @property
    def iloc(self) -> "_Indexer":
        return _Indexer(self._by_place, lambda key, value: self._by_place(key)._write(value))

    @property
    def loc(self) -> "_Indexer":
        return _Indexer(self._by_label, self._set_by_label)

    def assign(self, **columns: Any) -> "StandIn":
        table = StandIn(self._columns, self._rows, self._named())
        for name, value in columns.items():
            table[name] = value(table) if callable(value) else value
        return table

    def astype(self, dtype: Any, copy: bool = True) -> "StandIn":
        kinds = dtype.values() if isinstance(dtype, dict) else [dtype]
        is_fixed = all(pd.api.types.pandas_dtype(kind).kind in "biuf" for kind in kinds)
        extra = set() if is_fixed else {BATCH}
        columns = [Column(it.inputs | extra, it.written) for it in self._columns]
        return StandIn(columns, self._rows, self._names, self._is_flat)

    def copy(self) -> "StandIn":
        columns = [Column(each.sources) for each in self._columns]
        return StandIn(columns, self._rows, self._names, self._is_flat, self._is_mask)

    def drop(
        self,
        labels: Any = None,
        *,
        axis: Any = 0,
        columns: Any = None,
        errors: str = "raise",
        inplace: bool = False,
    ) -> "StandIn":
        require(labels is None or axis in (1, "columns"))
        dropped = names_in(columns if labels is None else labels)
        kept = self[[name for name in self._named() if name not in dropped]]
        if inplace:
            vars(self).update(vars(kept))
        return self if inplace else kept

    def isin(self, values: Any) -> "StandIn":
        require(is_list(values) or isinstance(values, set | frozenset))
        return self._looked_up(list(values), is_mask=True)

    def map(self, table: Any) -> "StandIn":
        require(self._is_flat and isinstance(table, dict | ByName))
        return self._looked_up(table)

    def pipe(self, function: Callable[..., Any], *given: Any, **options: Any) -> Any:
        # pandas 2 passes the table itself and pandas 3 a copy, which differ if it is changed.
        table = StandIn(self._columns, self._rows, self._named())
        result = function(table, *given, **options)
        require(isinstance(result, StandIn) and result is not table)
        require((table._columns, table._names) == (self._columns, self._names))
        return result

    def ravel(self) -> "StandIn":
        return self.reshape(-1)

    def rename(self, name: Any = None, *, columns: Any = None) -> "StandIn":
        if self._is_flat:
            require(isinstance(name, str))  # a mapping would rename the rows
            return StandIn(self._columns, self._rows, [name], is_flat=True)
        require(name is None and isinstance(columns, dict))
        return StandIn(self._columns, self._rows, [columns.get(it, it) for it in self._named()])

    def replace(self, *old_and_new: Any, inplace: bool = False) -> "StandIn":
        # Given no new value, pandas 2 copies the cell above.
        require(len(old_and_new) == 2 or [type(it) for it in old_and_new] == [dict])
        result = self._looked_up(old_and_new)
        return self._write(result) if inplace else result

    def reshape(self, *shape: Any) -> "StandIn":
        shape = shape[0] if isinstance(shape[0], tuple) else shape
        require(len(self._columns) == 1 and shape in ((-1,), (-1, 1)))
        return StandIn(self.values._columns, ARRAY, is_flat=shape == (-1,))

    def to_frame(self, name: Hashable = None) -> "StandIn":
        return StandIn(self._columns, self._rows, self._names if name is None else [name])

    def to_numpy(self, dtype: Any = float, *, copy: bool = False, na_value: Any = 0) -> "StandIn":
        constant(na_value)
        return self.astype(dtype).values

    def _by_cell(self, method: str, *given: Any, **options: Any) -> "StandIn":
        most, keywords = _BY_CELL[method]
        require(len(given) <= most and options.keys() <= keywords)
        is_in_place, axis = options.pop("inplace", False), options.pop("axis", None)
        operands = [*given, *options.values()]
        if method == "clip" and not self._is_flat:  # with no limit, pandas 2 returns the same table
            require(any(map(is_limit, operands)))
        if method == "fillna" and not self._is_flat and isinstance(operands[0], dict | ByName):
            result = self._looked_up(operands)
        else:
            # pandas reads a list or a Series as a value for each column, unless the axis is 0.
            is_down = axis in (0, "index") and not self._is_flat
            result = combined(self, *operands, is_down=is_down, is_mask=method in _TRUE_OR_FALSE)
        if method not in _TRUE_OR_FALSE | _ARITHMETIC:  # with nothing to change, it may be a view
            pairs = zip(result._columns, self._columns, strict=True)
            result._columns[:] = [Column(new.inputs, old.written) for new, old in pairs]
            vars(result)["_origin"] = self._origin
        return self._write(result) if is_in_place else result

    def _summary(self, method: str, axis: Any = 0, *, skipna: Any = True, ddof: int = 1) -> Any:
        require(not self._is_flat and axis in (1, -1, "columns"))
        column = Column(frozenset().union(*(each.sources for each in self._columns)))
        return StandIn([column], self._rows, is_flat=True, is_mask=method in ("all", "any"))

    def _looked_up(self, table: Any, is_mask: bool = False) -> "StandIn":
        """Return the result of looking each cell up among constants."""
        require(holds_constants(table))
        return StandIn(self._columns, self._rows, self._names, self._is_flat, is_mask)

    def _write(self, value: Any) -> "StandIn":
        """Record a change in place. The old cells still count, as some of them may be left."""
        if self._origin and self._origin[1] in self._origin[0]._named():
            # pandas 2 writes a column back under its name, even if another has that name by now.
            table, name = self._origin
            require(table[name]._columns[0].written is self._columns[0].written)
        is_settled = False
        while not is_settled:  # the value may be a view, and show one column's change to the next
            pairs = list(zip(self._columns, combined(self, value)._columns, strict=True))
            is_settled = all(new.inputs <= old.sources for old, new in pairs)
            for old, new in pairs:
                old.written.update(new.inputs)
        vars(self)["_is_mask"] = self._is_mask and isinstance(value, StandIn) and value._is_mask
        return self

    def _named(self) -> list[Hashable]:
        if self._is_flat or self._names is None:
            refuse()
        return self._names

    def _taken(self, places: list[int], is_flat: bool) -> "StandIn":
        names = None if self._names is None else [self._names[at] for at in places]
        part = StandIn([self._columns[at] for at in places], self._rows, names, is_flat)
        vars(part)["_origin"] = (self, names[0]) if is_flat and names else None
        return part

    def _by_place(self, key: Any) -> "StandIn":
        chosen = after_every_row(key)
        require(not self._is_flat)
        places = np.arange(len(self._columns))[list(chosen) if is_list(chosen) else chosen]
        require(places.ndim <= 1)
        return self._taken(np.atleast_1d(places).tolist(), is_flat=places.ndim == 0)

    def _by_label(self, key: Any) -> "StandIn":
        require(isinstance(key, tuple))
        rows, names = key
        part = self[names]
        if is_all(rows):
            return part
        shared_rows([self, _mask(rows)])
        require(isinstance(self._rows, Opaque))
        return StandIn(part._columns, rows, part._names, part._is_flat)

    def _set_by_label(self, key: Any, value: Any) -> None:
        require(isinstance(key, tuple))
        rows, names = key
        if isinstance(value, StandIn) and value._rows is rows:
            value = StandIn(value._columns, self._rows, value._names, value._is_flat)
        for name in names_in(names):
            if name not in self._named():
                self[name] = np.nan
        part = self[names]
        if not is_all(rows):
            # An array has a cell for each row that is picked, and not for each row.
            require(not isinstance(value, StandIn) or value._rows is not ARRAY)
            require(isinstance(value, (StandIn, *CONSTANTS)))
            part._write(combined(part, _mask(rows), is_down=True))
        part._write(value)

    def _set_columns(self, key: Any, value: Any) -> None:
        names, chosen = self._named(), names_in(key)
        if isinstance(value, StandIn):
            if self._rows is NO_ROWS_YET:
                vars(self)["_rows"] = NEW_INDEX if value._rows is ARRAY else value._rows
            shared_rows([self, value])
            require(value is not self and not (value._is_flat and is_list(key)))
            columns = value.copy()._columns
        else:
            constant(value)
            require(self._rows is not NO_ROWS_YET)
            columns = [Column() for _ in chosen]
        for name, column in zip(chosen, columns, strict=True):
            if name in names:
                self._columns[names.index(name)] = column
            else:
                names.append(name)
                self._columns.append(column)


class _Indexer:
    def __init__(self, get: Callable[[Any], Any], put: Callable[[Any, Any], object]) -> None:
        self._get, self._put = get, put

    def __getitem__(self, key: Any) -> Any:
        return self._get(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._put(key, value)


def combined(*operands: Any, is_down: bool = False, is_mask: bool = False) -> StandIn:
    """Return the result of an operation cell by cell. ``is_down`` applies a column to a table."""
    parts = [each for each in operands if isinstance(each, StandIn)]
    require(parts)
    tables = [each for each in parts if not each._is_flat]
    require(is_down or len(tables) in (0, len(parts)))
    labelled = [each for each in tables or parts if each._rows is not ARRAY]
    names = labelled[0]._names if labelled else None
    if any(each._names != names for each in labelled) or (names is None and labelled[1:]):
        require(not tables)  # pandas would pair their columns by name
        names = None
    width = max(len(each._columns) for each in parts)
    for each in tables:
        require(len(each._columns) == width or (len(each._columns) == 1 and each._rows is ARRAY))
    for each in operands:
        if not isinstance(each, (StandIn, *CONSTANTS)):  # then it must have a value for each column
            require(tables and not is_down and holds_constants(each))
            is_in_order = isinstance(each, ByName) and list(each.index) == names
            require(is_in_order or (is_list(each) and np.shape(each) == (width,)))
    columns = [
        Column(frozenset().union(*(it._columns[at % len(it._columns)].sources for it in parts)))
        for at in range(width)
    ]
    return StandIn(columns, shared_rows(parts), names, not tables, is_mask)


def shared_rows(parts: Sequence[StandIn]) -> object:
    """Return the rows of something made from these, unless one row could meet another."""
    rows = next((each._rows for each in parts if each._rows is not ARRAY), ARRAY)
    is_whole = isinstance(rows, Opaque)
    require(all(each._rows is rows or (is_whole and each._rows is ARRAY) for each in parts))
    return rows


def _mask(key: Any) -> StandIn:
    if not (isinstance(key, StandIn) and key._is_mask):
        refuse()
    return key
