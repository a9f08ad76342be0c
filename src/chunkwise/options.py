"""Options declared once, as the fields of a frozen dataclass.

A declaration gives an option its default, its check, its flag and its line in a docstring. Messages
name an option as Python does, in backticks, and the command line shows its flag instead.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import Field, field, fields
from inspect import signature
from typing import Any, TypeVar, cast

from chunkwise.errors import check_choice, check_whole

# From an option's name and what was given, to the value that is kept; or an InputError.
Check = Callable[[str, Any], Any]
_Group = TypeVar("_Group")
_Function = TypeVar("_Function", bound=Callable[..., Any])
# An argument in a message: `budget=`, `long="windows"` or `draft=False`.
_NAMED_ARGUMENT = re.compile(r"`(?P<name>[a-z_]+)=(?P<value>[^`]*)`")
_flags: ContextVar[Mapping[str, str] | None] = ContextVar("flags", default=None)


def option(
    default: Any, meaning: str, check: Check | None = None, metavar: str = "", **more: Any
) -> Any:
    """Declare an option. ``more`` may say that its flag ``repeats``."""
    known = {"meaning": meaning, "check": check, "metavar": metavar}
    return field(default=default, metadata=known | more)


def one_of(choices: Collection[str]) -> Check:
    def check(name: str, value: object) -> object:
        check_choice(name, value, choices)
        return value

    return check


def whole(least: int, most: int | None = None) -> Check:
    return lambda name, value: check_whole(name, value, least, most)


def declared(group: Any) -> dict[str, Field[Any]]:
    return {each.name: each for each in fields(group) if "meaning" in each.metadata}


def check_each(options: Any) -> None:
    """Run every option's check, and keep what it returns. A default of None needs none."""
    for name, declaration in declared(options).items():
        value, check = getattr(options, name), declaration.metadata["check"]
        if check and not (value is None and declaration.default is None):
            object.__setattr__(options, name, check(name, value))


def gathered(group: type[_Group], arguments: Mapping[str, Any]) -> _Group:
    """Build a group from those of a function's arguments that it declares."""
    names = [each.name for each in fields(cast(Any, group)) if each.init]
    return group(**{name: arguments[name] for name in names if name in arguments})


def documenting(*groups: type) -> Callable[[_Function], _Function]:
    """Complete a docstring, which ends with its arguments, from their declarations."""

    def complete(function: _Function) -> _Function:
        known = {name: it for group in groups for name, it in declared(group).items()}
        text = (function.__doc__ or "").rstrip()
        indent = text[text.rfind("\n", 0, text.find("Args:")) : text.find("Args:")] + "    "
        for name in signature(function).parameters:
            if name in known and f"{indent}{name}:" not in text:
                text += f"{indent}{name}: {known[name].metadata['meaning']}"
        function.__doc__ = text
        return function

    return complete


@contextmanager
def naming_flags(flags: Mapping[str, str]) -> Iterator[None]:
    """Inside the block, ``for_reader`` shows these flags in place of the arguments they set."""
    earlier = _flags.set(flags)
    try:
        yield
    finally:
        _flags.reset(earlier)


def for_reader(message: str) -> str:
    """Return a message with each argument spelt as the running command's flag, if it has one."""
    flags = _flags.get() or {}

    def as_flag(found: re.Match[str]) -> str:
        flag, value = flags.get(found["name"]), found["value"]
        if flag is None:
            return found[0]
        if value == "False":
            return f"--no-{flag.removeprefix('--')}"
        if value in ("", "True"):
            return flag
        shown = value if " " in value else value.strip('"')
        return f"{flag} {shown}"

    return _NAMED_ARGUMENT.sub(as_flag, message)
