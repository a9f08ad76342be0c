"""What a user's code may give to a stand-in: constants and keys that treat every row alike."""

from datetime import date, timedelta
from typing import Any, NoReturn

import numpy as np
import pandas as pd

CONSTANTS = (int, float, str, type(None), type(pd.NA), date, timedelta, np.generic, np.dtype)


class CannotFollow(Exception):
    """What some code makes each output from cannot be proved. The message says why."""


def refuse(*_: object, **__: object) -> NoReturn:
    raise CannotFollow("it uses an operation that may look at the cells or across rows")


def require(condition: object) -> None:
    if not condition:
        refuse()


class Opaque:
    """Something about the rows, such as their index or number, that can only be passed on."""

    __array__ = __bool__ = __eq__ = __format__ = __iter__ = __repr__ = refuse


class ByName:
    """A constant Series, such as each column's median, without the methods that are not proved."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.index = pd.Index(list(values))
        self.get, self.items, self.to_dict = values.get, values.items, values.copy
        self._values = values

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    __bool__ = __eq__ = __iter__ = refuse


def holds_constants(value: Any) -> bool:
    if isinstance(value, dict | ByName):
        return all(map(holds_constants, value.items()))
    return all(map(holds_constants, value)) if is_list(value) else isinstance(value, CONSTANTS)


def is_limit(bound: Any) -> bool:
    if isinstance(bound, ByName):
        bound = list(bound.to_dict().values())
    return holds_constants(bound) and not np.all(pd.isna(bound))


def constant(value: Any) -> Any:
    require(isinstance(value, CONSTANTS))
    return value


def is_list(key: Any) -> bool:
    return isinstance(key, list | tuple | np.ndarray | pd.Index)


def names_in(key: Any) -> list[Any]:
    """Refuse a key that is not a name or a list of names, such as a mask, which picks rows."""
    names = list(key) if is_list(key) and not isinstance(key, tuple) else [key]
    require(all(isinstance(it, str) or type(it) in (int, np.int64) for it in names))
    return names


def is_all(key: Any) -> bool:
    return isinstance(key, slice) and key == slice(None)


def after_every_row(key: Any) -> Any:
    """Return the second half of a key like ``[:, 2]``."""
    require(isinstance(key, tuple) and len(key) == 2 and is_all(key[0]))
    return key[1]
