"""Digests of what a model in memory has learnt, for a model that was not given as a file.

There are two steps. ``_models_in`` follows a function's variables and an object's attributes to
the fitted models that it uses. ``_learnt_by`` then yields each one's learnt numbers as bytes.
Counters, logs and memos change while the model stays the same, so an object that is not
recognised as a fitted model contributes nothing.
"""

import inspect
from collections.abc import Iterator
from functools import partial
from hashlib import blake2b
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from chunkwise.models.identity import outer_variables

_DEPTH = 4  # of the search, from a function to the objects that it uses and their attributes
_TIMINGS = ("cv_results_", "refit_time_")  # of scikit-learn's searches
_TRANSPARENT = ("sklearn", "scipy")  # libraries whose private attributes hold fitted state too


def weights_digest(given: object) -> str | None:
    """Digest the fitted models that an object is, holds or calls. Return None if there are none.

    Each has its own digest, with spaces between them, since one may be loaded only on first use.
    """
    found = set(filter(None, map(_digest_of, _models_in(given, set(), _DEPTH))))
    return " ".join(sorted(found)) or None


def _models_in(thing: Any, seen: set[int], depth: int) -> Iterator[object]:
    if id(thing) in seen or isinstance(thing, type | ModuleType):
        return
    seen.add(id(thing))
    if _is_model(thing):
        yield thing
    if hasattr(type(thing), "provenance"):  # chunkwise has loaded it, perhaps from an object
        yield from _models_in(thing.provenance.given, seen, _DEPTH)
    elif depth and not _is_model(thing):
        for part in _parts_of(thing):
            yield from _models_in(part, seen, depth - 1)


def _is_model(thing: object) -> bool:
    """Know a model by a method of its class, so that no library has to be imported."""
    marks = ("fit", "named_parameters", "model_to_string", "save_raw", "cov_params", "provenance")
    return any(hasattr(type(thing), mark) for mark in marks)


def _parts_of(thing: Any) -> list[object]:
    """Lists and dicts are not searched, since they may fill up as the model is called."""
    if isinstance(thing, tuple):
        return list(thing)
    if isinstance(thing, partial):
        return [thing.func, *thing.args, *thing.keywords.values()]
    if inspect.ismethod(thing):
        return [thing.__func__, thing.__self__]
    if not isinstance(thing, FunctionType):
        return list(getattr(thing, "__dict__", {}).values())
    used = [*(thing.__defaults__ or ()), *(value for value, _ in outer_variables(thing))]
    # A library's functions would lead on to all of the library.
    return [it for it in used if not inspect.isfunction(it) or it.__module__ == thing.__module__]


def _digest_of(model: object) -> str | None:
    found, size = blake2b(digest_size=8), 0
    for piece in _learnt_by(model, {}):
        found.update(piece)
        size += len(piece)
    return found.hexdigest() if size else None


def _learnt_by(thing: Any, seen: dict[int, object]) -> Iterator[bytes]:
    """``seen`` holds the objects themselves, or a temporary one's id might pass to another."""
    kind = type(thing)
    library = kind.__module__.split(".")[0]
    if isinstance(thing, float | np.floating):
        yield from _numbers_in(np.asarray(thing), seen)
    elif isinstance(thing, np.ndarray):
        yield from _numbers_in(thing, seen)
    elif isinstance(thing, list | tuple):
        for each in thing:
            yield from _learnt_by(each, seen)
    elif id(thing) in seen or isinstance(thing, type):
        return
    elif _is_model(thing) or library in _TRANSPARENT:
        seen[id(thing)] = thing
        yield from _state_of(thing, library, seen)


def _state_of(model: Any, library: str, seen: dict[int, object]) -> Iterator[bytes]:
    """Yield one model's learnt numbers, in the way that its library offers them."""
    kind = type(model)
    if hasattr(kind, "provenance"):  # one that chunkwise has loaded
        yield (model.provenance.files or "").encode()
    elif hasattr(kind, "named_parameters"):  # torch; offloaded weights have no numbers to read
        for weight in (it for it in model.parameters() if not it.is_meta):
            yield weight.detach().cpu().float().numpy().tobytes()
    elif hasattr(kind, "model_to_string"):  # LightGBM, whose settings follow its trees
        yield model.model_to_string().partition("end of trees")[0].encode()
    elif hasattr(kind, "save_raw"):  # XGBoost
        yield bytes(model.save_raw())
    elif hasattr(kind, "get_leaf_values"):  # CatBoost, whose files hold the time of training
        yield from _numbers_in(model.get_leaf_values(), seen) if model.is_fitted() else ()
    elif hasattr(kind, "cov_params") or library == "statsmodels":
        yield from _learnt_by(np.asarray(getattr(model, "params", ())), seen)
    elif kind.__name__ == "Tree" and library == "sklearn":
        yield from _learnt_by([model.feature, model.threshold, model.value], seen)
    else:  # by scikit-learn's convention, what is fitted has a name that ends in an underscore
        for name, value in sorted(getattr(model, "__dict__", {}).items()):
            is_fitted = library in _TRANSPARENT or name.endswith("_") or name == "steps"
            if name == "vocabulary_" and isinstance(value, dict):
                yield ascii(sorted(value, key=value.__getitem__)).encode()
            elif (is_fitted or _is_model(value)) and name not in _TIMINGS:
                yield from _learnt_by(value, seen)


def _numbers_in(array: np.ndarray[Any, Any], seen: dict[int, object]) -> Iterator[bytes]:
    if array.dtype.names:  # the bytes between a record's fields are arbitrary
        for name in array.dtype.names:
            yield from _numbers_in(array[name], seen)
    elif array.dtype.kind == "O":
        yield from _learnt_by(array.ravel().tolist(), seen)
    elif array.dtype.kind == "f":
        # Rounded, since the same training may differ in its last digits with the count of threads.
        with np.errstate(over="ignore"):
            yield array.astype("<f4").tobytes()
    elif array.dtype.kind in "iub":
        yield array.astype("<i8").tobytes()
