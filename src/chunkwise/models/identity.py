"""What a cache knows a model by: whatever can be seen to decide its answers."""

import dis
import inspect
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from pathlib import Path
from types import CodeType, FunctionType

_PLAIN = (str, bytes, int, float, type(None))


def digest(*parts: object) -> bytes:
    return blake2b(ascii(parts).encode(), digest_size=16).digest()


def state_of(paths: Iterable[Path]) -> list[tuple[str, int, int]]:
    """Return the names, sizes and times of a model's files. Reading its weights would be slow."""
    files = (it for path in paths for it in (sorted(path.iterdir()) if path.is_dir() else [path]))
    stats = ((it.name, os.stat(it)) for it in files if it.is_file() and ".sqlite" not in it.name)
    return [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]


def code_of(function: object) -> bytes:
    """Digest a function's code, with the strings, numbers and neighbouring functions that it uses.

    So a prompt or a threshold that is edited makes it another model. Lists, dicts and other
    objects are left out, since they may change with every call.
    """
    return digest(*_parts(function, set()))


def _parts(thing: object, seen: set[int]) -> Iterator[object]:
    if isinstance(thing, _PLAIN):
        yield thing
    elif isinstance(thing, tuple | frozenset):
        for each in thing if isinstance(thing, tuple) else sorted(thing, key=repr):
            yield from _parts(each, seen)
    elif isinstance(thing, CodeType):
        yield from _parts((thing.co_code, thing.co_names, thing.co_consts), seen)
    elif isinstance(thing, partial):
        yield from _parts((thing.func, thing.args, tuple(thing.keywords.items())), seen)
    elif inspect.ismethod(thing):
        yield from _parts((thing.__func__, _texts_in(thing.__self__)), seen)
    elif isinstance(thing, FunctionType) and id(thing) not in seen:
        seen.add(id(thing))
        defaults = thing.__defaults__, tuple((thing.__kwdefaults__ or {}).items())
        yield from _parts((thing.__code__, defaults, _used_by(thing)), seen)
    elif callable(thing) and isinstance(call := type(thing).__call__, FunctionType):
        yield from _parts((call, _texts_in(thing)) if id(call) not in seen else (), seen)


def _texts_in(owner: object) -> tuple[object, ...]:
    """An object's whole numbers may be counters, so only its strings are taken."""
    return tuple(it for it in getattr(owner, "__dict__", {}).values() if isinstance(it, str))


def _used_by(function: FunctionType) -> tuple[object, ...]:
    """A library's functions are left out, since they would lead on to all of the library."""
    module = function.__module__
    return tuple(
        value
        for value, is_global in outer_variables(function)
        if not (is_global and callable(value) and getattr(value, "__module__", None) != module)
    )


def outer_variables(function: FunctionType) -> Iterator[tuple[object, bool]]:
    """Yield each outer variable that a function reads and never sets, and whether it is global."""
    steps = list(_steps(function.__code__))
    assigned = {it.argval for it in steps if it.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    read = [it.argval for it in steps if it.opname in ("LOAD_GLOBAL", "LOAD_DEREF")]
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    for name in dict.fromkeys(it for it in read if it not in assigned):
        if name in cells:
            with suppress(ValueError):  # it is not yet set
                yield cells[name].cell_contents, False
        else:
            yield function.__globals__.get(name), True


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _steps(constant)
