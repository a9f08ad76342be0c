"""Errors and warnings that users can cause, and the checks that raise them."""

import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from inspect import currentframe
from numbers import Integral
from unicodedata import normalize

from chunkwise.version import __version__

# Any other error of CUDA or ROCm fails every later call in the process too.
_DEVICE_ERRORS = ("CUDA error:", "HIP error:")
_PASSING = ("out of memory", "ALLOC_FAILED", "invalid configuration", "invalid argument")


class ChunkwiseError(Exception):
    """The user can put this right. The message names the cause and the remedy."""


class InputError(ChunkwiseError, ValueError):
    """A text, file or option cannot be used. If one cell of a row is why, ``column`` names it."""

    def __init__(self, *args: object, column: object = None) -> None:
        super().__init__(*args)
        self.column = None if column is None else str(column)


class ModelError(ChunkwiseError):
    """A model cannot be loaded, fails, or answers with something other than scores."""


class DeviceError(ModelError):
    """A GPU has failed for as long as the process lasts, so no other input is worth trying."""


class Stopped(ChunkwiseError):
    """A progress callback stopped the work before there was any estimate to return."""


class Restart(ChunkwiseError):
    """One part of some work has shown that all of it must be done again, in another way."""


class ChunkwiseWarning(UserWarning):
    """The explanation was made, but may mislead."""


def warn_user(message: str) -> None:
    """Raise a ChunkwiseWarning at the user's own line, however deep in the package this is."""
    frame, level = currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("chunkwise."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ChunkwiseWarning, stacklevel=level)


@contextmanager
def needing(purpose: str, *packages: str) -> Iterator[None]:
    """Guard the import of optional packages, so that one line says what to install."""
    try:
        yield
    except ImportError as error:
        raise ChunkwiseError(
            f"{purpose} needs {' and '.join(packages)} ({describe(error)}); run: pip install "
            + " ".join(packages)
        ) from error


@contextmanager
def blaming_the_device() -> Iterator[None]:
    """Raise ``DeviceError`` in place of any error that a lasting failure of a GPU has caused."""
    try:
        yield
    except DeviceError:
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ and not _is_lasting(cause):
            cause = cause.__cause__
        if not _is_lasting(cause):
            raise
        raise DeviceError(
            f"The GPU failed ({_clip(str(cause).splitlines()[0], 160)}), and this process cannot "
            "use it again. Start a new one; a run then resumes. If it fails at the same place, "
            '`device="cpu"` shows whether an input is the cause.'
        ) from cause


def _is_lasting(error: BaseException) -> bool:
    if not (isinstance(error, RuntimeError) and str(error).startswith(_DEVICE_ERRORS)):
        return False
    return not any(sign in str(error).splitlines()[0] for sign in _PASSING)


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if isinstance(value, str) and value in choices:
        return
    by_lower_case = {choice.lower(): choice for choice in choices}
    near = get_close_matches(str(value).lower(), by_lower_case, n=1)
    hint = f" Did you mean {by_lower_case[near[0]]!r}?" if near else ""
    offered = ", ".join(_clip(choice, 40) for choice in list(choices)[:12])
    offered += ", …" if len(choices) > 12 else ""
    raise InputError(f"Unknown {name} {brief(value)}; choose from {offered}.{hint}")


def check_format(
    what: object, found: object, known: int, refusal: type[ChunkwiseError] = InputError
) -> None:
    if found != known:
        raise refusal(
            f"{what} has format version {found!r}, and chunkwise {__version__} reads version "
            f"{known}; upgrade chunkwise."
        )


def find_name(kind: str, wanted: object, names: Collection[str]) -> str:
    """Return the name as it is spelt among ``names``; case, spacing and Unicode form may differ."""
    if str(wanted) in names:
        return str(wanted)
    alike = [name for name in names if folded(name) == folded(str(wanted))]
    if len(alike) > 1:
        raise InputError(f"The {kind} {brief(wanted)} could be {listed(alike)}; spell it exactly.")
    if not alike:
        check_choice(kind, str(wanted), names)
    return alike[0]


def folded(name: str) -> str:
    return "_".join(normalize("NFKC", name).casefold().split())


def listed(names: Iterable[object], most: int = 8) -> str:
    """Return names as they may be quoted in a one-line message."""
    quoted = [brief(name, 40) for name in names]
    if len(quoted) > most:
        quoted[most - 1 :] = [f"{len(quoted) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]]))


def counted(count: int, noun: str) -> str:
    plural = noun.removesuffix("ly") + "lies" if noun.endswith("ly") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def check_whole(name: str, value: object, least: int, most: int | None = None) -> int:
    """``name`` is an argument's name, which a command shows as its flag, or else a phrase."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if least <= number and (most is None or number <= most):
            return number
    wanted = f"of at least {least:,}" if most is None else f"from {least:,} to {most:,}"
    shown = f"`{name}=`" if name.isidentifier() else name
    raise InputError(f"{shown} must be a whole number {wanted}, not {brief(value)}.")


def brief(value: object, limit: int = 80) -> str:
    """Return a value as it may be quoted in a one-line message."""
    return _clip(repr(value), limit)


def describe(error: BaseException) -> str:
    """Return another library's exception as it may be quoted in a one-line message."""
    return _clip(f"{type(error).__name__}: {error}", 240).rstrip(".: ")


def _clip(text: str, limit: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= limit else line[: limit - 1] + "…"
