"""A check, cheap enough for every call, that a fitted model is still as it was."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import is_
from typing import Any

import numpy as np

from chunkwise.models.identity import is_model, models_in

_MOST_BYTES = 2**21  # of arrays that are copied and compared, the smallest first


class ModelWatch:
    """A record of a model's attributes, which tells of a refit or an edit in microseconds.

    It sees an attribute that is replaced, at any depth, an edit inside an array, and trees added to
    a booster. It cannot see into a library's compiled code, nor into the largest arrays of a large
    model. Since replacing an attribute may change nothing, a digest must confirm what it reports.
    """

    def __init__(self, given: object) -> None:
        self._seen: dict[int, object] = {}
        self._holders: list[Any] = []  # lists, and the values of objects' attributes
        self._arrays: list[np.ndarray[Any, Any]] = []
        self._readings: list[Callable[[], object]] = []
        for model in models_in(given):
            self._follow(model)
        by_size = sorted(self._arrays, key=lambda array: array.nbytes)
        are_cheap = np.cumsum([array.nbytes for array in by_size]) <= _MOST_BYTES
        self._readings += [array.tobytes for array in by_size[: are_cheap.sum()]]
        self._held, self._read = self._objects(), [read() for read in self._readings]

    def is_unchanged(self) -> bool:
        held = self._objects()
        if len(held) != len(self._held) or not all(map(is_, held, self._held)):
            return False
        return [read() for read in self._readings] == self._read

    def _objects(self) -> list[object]:
        held: list[object] = []
        for holder in self._holders:
            held += holder
        return held

    def _follow(self, value: Any) -> None:
        if id(value) in self._seen or isinstance(value, type):
            return
        self._seen[id(value)] = value
        kind, parts = type(value), list[Any]()
        if isinstance(value, np.ndarray):
            if value.dtype.kind == "O":
                parts = value.ravel().tolist()
            self._arrays.append(value)  # the bytes of an array of objects are their addresses
        elif isinstance(value, list | tuple):
            parts = list(value)
            if isinstance(value, list):
                self._holders.append(value)
        elif kind.__name__ == "Tree" and kind.__module__.startswith("sklearn"):
            parts = [value.value, value.threshold]  # views of the tree's own memory
        elif is_model(value) or kind.__module__.startswith(("sklearn", "scipy")):
            attributes = getattr(value, "__dict__", {})
            is_stack = hasattr(value, "stack_method_")
            self._holders.append(_OfStack(attributes) if is_stack else attributes.values())
            self._readings += _native_readings(value)
            parts = list(attributes.values())
        for part in parts:
            self._follow(part)


class _OfStack:
    """A stack's attributes, without the one that each of its predictions replaces."""

    def __init__(self, attributes: dict[str, object]) -> None:
        self._attributes = attributes

    def __iter__(self) -> Iterator[object]:
        return (it for name, it in list(self._attributes.items()) if name != "_n_feature_outs")


def _native_readings(model: Any) -> list[Callable[[], object]]:
    """Return what a booster can say of its trees without writing them all out."""
    if hasattr(type(model), "model_to_string"):  # LightGBM
        return [model.num_trees]
    if hasattr(type(model), "num_boosted_rounds"):  # XGBoost
        return [model.num_boosted_rounds]
    if hasattr(type(model), "get_leaf_values") and model.is_fitted():  # CatBoost
        return [model.get_scale_and_bias, partial(getattr, model, "tree_count_")]
    return []
