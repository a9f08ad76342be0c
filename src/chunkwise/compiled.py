"""Compiles the few inner loops that NumPy cannot express quickly."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])


def compiled(function: _Function) -> _Function:
    """Compile a function when it is first called. Other threads may run while it does its work.

    The machine code is kept beside the bytecode, so only the first process waits for it.
    """
    try:
        kernel = numba.njit(function, nogil=True, cache=True)
    except RuntimeError:  # there is nowhere to keep it, as in a read-only container
        kernel = numba.njit(function, nogil=True)
    return cast(_Function, kernel)
