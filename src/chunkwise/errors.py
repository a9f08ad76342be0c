"""Errors and warnings that users can cause, and the checks that raise them."""

from collections.abc import Collection
from difflib import get_close_matches
from numbers import Integral


class ChunkwiseError(Exception):
    """Something the user can put right. The message names the cause and the remedy."""


class InputError(ChunkwiseError, ValueError):
    """A text, file or option that cannot be used."""


class ModelError(ChunkwiseError):
    """A model that cannot be loaded, fails, or answers with something other than scores."""


class ChunkwiseWarning(UserWarning):
    """The explanation was made, but may mislead."""


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if isinstance(value, str) and value in choices:
        return
    by_lower_case = {choice.lower(): choice for choice in choices}
    near = get_close_matches(str(value).lower(), by_lower_case, n=1)
    hint = f" Did you mean {by_lower_case[near[0]]!r}?" if near else ""
    listed = ", ".join(list(choices)[:12]) + (", …" if len(choices) > 12 else "")
    raise InputError(f"Unknown {name} {brief(value)}; choose from {listed}.{hint}")


def check_whole(name: str, value: object, least: int, most: int | None = None) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if least <= number and (most is None or number <= most):
            return number
    wanted = f"of at least {least:,}" if most is None else f"from {least:,} to {most:,}"
    raise InputError(f"{name} must be a whole number {wanted}, not {brief(value)}.")


def brief(value: object, limit: int = 80) -> str:
    """A value as it may be quoted in a one-line message."""
    return _clip(repr(value), limit)


def describe(error: BaseException) -> str:
    """Another library's exception as it may be quoted in a one-line message."""
    return _clip(f"{type(error).__name__}: {error}", 240).rstrip(".: ")


def _clip(text: str, limit: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= limit else line[: limit - 1] + "…"
