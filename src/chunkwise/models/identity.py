"""Digests of a model that is an object in memory: of its code, and of what it has learnt.

They tell a function from the same one after an edit, and an estimator from the same one after a
refit. Caches on disk and runs store them, so what goes into a digest must not change.
"""

import dis
import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_PLAIN = (str, bytes, int, float, type(None))
_DEPTH = 4  # of the search, from a function to the objects that it uses and their attributes
_TIMINGS = ("cv_results_", "refit_time_")  # of scikit-learn's searches
_READ_IN_FULL = ("sklearn", "scipy")  # libraries whose private attributes hold fitted state too


def digest(*parts: object) -> bytes:
    return blake2b(ascii(parts).encode(), digest_size=16).digest()


def code_of(function: object) -> bytes:
    """Digest a function's code, with the strings, numbers and neighbouring functions that it uses.

    So editing a prompt or a threshold makes it another model. Lists, dicts and other objects are
    left out, since they may change with every call.
    """
    return digest(*_code_parts(function, set()))


def _code_parts(value: object, seen: set[int]) -> Iterator[object]:
    if isinstance(value, _PLAIN):
        yield value
    elif isinstance(value, tuple | frozenset):
        for each in value if isinstance(value, tuple) else sorted(value, key=repr):
            yield from _code_parts(each, seen)
    elif isinstance(value, CodeType):
        yield from _code_parts((value.co_code, value.co_names, value.co_consts), seen)
    elif isinstance(value, partial):
        yield from _code_parts((value.func, value.args, tuple(value.keywords.items())), seen)
    elif inspect.ismethod(value):
        yield from _code_parts((value.__func__, _strings_of(value.__self__)), seen)
    elif isinstance(value, FunctionType) and id(value) not in seen:
        seen.add(id(value))
        defaults = value.__defaults__, tuple((value.__kwdefaults__ or {}).items())
        yield from _code_parts((value.__code__, defaults, _values_used_by(value)), seen)
    elif callable(value):
        call = type(value).__call__
        if isinstance(call, FunctionType) and id(call) not in seen:
            yield from _code_parts((call, _strings_of(value)), seen)


def _strings_of(owner: object) -> tuple[object, ...]:
    """Return an object's string attributes. Its numbers may be counters, so they are left out."""
    return tuple(it for it in getattr(owner, "__dict__", {}).values() if isinstance(it, str))


def _values_used_by(function: FunctionType) -> tuple[object, ...]:
    """Return a function's outer variables, except other modules' functions and classes.

    Following those would lead on to all of a library.
    """
    module = function.__module__
    return tuple(
        value
        for value, is_global in _outer_variables(function)
        if not (is_global and callable(value) and getattr(value, "__module__", None) != module)
    )


def _outer_variables(function: FunctionType) -> Iterator[tuple[object, bool]]:
    """Yield each outer variable that a function reads and never sets, and whether it is global."""
    instructions = list(_instructions(function.__code__))
    assigned = {it.argval for it in instructions if it.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    read = [it.argval for it in instructions if it.opname in ("LOAD_GLOBAL", "LOAD_DEREF")]
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    for name in dict.fromkeys(it for it in read if it not in assigned):
        if name in cells:
            with suppress(ValueError):  # it is not yet set
                yield cells[name].cell_contents, False
        else:
            yield function.__globals__.get(name), True


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def weights_digest(given: object) -> str | None:
    """Digest the fitted models that an object is, holds or calls. Return None if there are none.

    Each has its own digest, with spaces between them, since one may be loaded only on first use.
    Counters, logs and memos change while the model stays the same, so an object that is not
    recognised as a fitted model contributes nothing.
    """
    found = set(filter(None, map(_digest_of, models_in(given))))
    return " ".join(sorted(found)) or None


def state_digest(given: object) -> str | None:
    """Return ``weights_digest`` with what that leaves out, but cannot take in without changing.

    That is the bins and points of optbinning's scorecards, which are private attributes.
    """
    found = [weights_digest(given)]
    for card in (it for it in models_in(given) if hasattr(it, "_df_scorecard")):
        table = card.table(style="detailed")[["Bin", "Points"]] if card._is_fitted else None
        found.append(digest(None if table is None else table.to_csv(float_format="%.7g")).hex())
    return " ".join(filter(None, found)) or None


def models_in(given: object) -> Iterator[Any]:
    """Yield the fitted models that an object is, holds or calls."""
    return _models_in(given, set(), _DEPTH)


def _models_in(value: Any, seen: set[int], depth: int) -> Iterator[object]:
    """Follow a function's variables and an object's attributes to the fitted models."""
    if id(value) in seen or isinstance(value, type | ModuleType):
        return
    seen.add(id(value))
    if is_model(value):
        yield value
    if hasattr(type(value), "provenance"):  # chunkwise has loaded it, perhaps from an object
        yield from _models_in(value.provenance.given, seen, _DEPTH)
    elif depth and not is_model(value):
        for part in _objects_used_by(value):
            yield from _models_in(part, seen, depth - 1)


def is_model(value: object) -> bool:
    """Recognise a model by a method of its class, so that no library has to be imported."""
    marks = ("fit", "named_parameters", "model_to_string", "save_raw", "cov_params", "provenance")
    return any(hasattr(type(value), mark) for mark in marks)


def _objects_used_by(value: Any) -> list[object]:
    """Return what a value holds. Lists and dicts are skipped, since calls may fill them up."""
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if not isinstance(value, FunctionType):
        return list(getattr(value, "__dict__", {}).values())
    used = [*(value.__defaults__ or ()), *(value for value, _ in _outer_variables(value))]
    # A library's functions would lead on to all of the library.
    return [it for it in used if not inspect.isfunction(it) or it.__module__ == value.__module__]


def _digest_of(model: object) -> str | None:
    found, size = blake2b(digest_size=8), 0
    for piece in _learnt_by(model, {}):
        found.update(piece)
        size += len(piece)
    return found.hexdigest() if size else None


def _learnt_by(value: Any, seen: dict[int, object]) -> Iterator[bytes]:
    """Yield the learnt numbers in a value, as bytes.

    ``seen`` keeps the objects alive, since a temporary one's id could pass to another.
    """
    kind = type(value)
    library = kind.__module__.split(".")[0]
    if isinstance(value, float | np.floating):
        yield from _numbers_in(np.asarray(value), seen)
    elif isinstance(value, np.ndarray):
        yield from _numbers_in(value, seen)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _learnt_by(each, seen)
    elif id(value) in seen or isinstance(value, type):
        return
    elif is_model(value) or library in _READ_IN_FULL:
        seen[id(value)] = value
        yield from _fitted_state(value, library, seen)


def _fitted_state(model: Any, library: str, seen: dict[int, object]) -> Iterator[bytes]:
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
        if model.is_fitted():
            yield from _numbers_in(model.get_leaf_values(), seen)
    elif hasattr(kind, "cov_params") or library == "statsmodels":
        yield from _learnt_by(np.asarray(getattr(model, "params", ())), seen)
    elif kind.__name__ == "Tree" and library == "sklearn":
        yield from _learnt_by([model.feature, model.threshold, model.value], seen)
    else:  # by scikit-learn's convention, what is fitted has a name that ends in an underscore
        for name, value in sorted(getattr(model, "__dict__", {}).items()):
            is_fitted = library in _READ_IN_FULL or name.endswith("_") or name == "steps"
            if name == "vocabulary_" and isinstance(value, dict):
                yield ascii(sorted(value, key=value.__getitem__)).encode()
            elif (is_fitted or is_model(value)) and name not in _TIMINGS:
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
