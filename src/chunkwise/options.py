"""Options declared once, as the fields of a frozen dataclass.

A declaration gives an option its default, its check, its flag and its line in a docstring. Messages
name an option as Python does, in backticks, and the command line shows its flag instead.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import Field, field, fields
from functools import cache
from inspect import signature
from typing import Any, TypeVar, cast

from chunkwise.errors import check_choice, check_whole

# From an option's name and what was given, to the value that is kept; or an InputError.
Check = Callable[[str, Any], Any]
_Group = TypeVar("_Group")
_Function = TypeVar("_Function", bound=Callable[..., Any])
# An argument in a message is `budget=`, `long="windows"` or `draft=False`. What a message quotes
# is not ours, and may have backticks of its own, so it is passed over.
_ARGUMENT_OR_QUOTATION = re.compile(
    r"""
    `(?P<argument>[a-z_]+=[^`]*)`
    | (?<!\w)(?P<mark>['"])(?:\\.|[^\\])*?(?:(?P=mark)|…)  # as `brief` writes a value, or its start
    | “[^”]*”
    | \b\w+(?:Error|Exception):\ [^)]*  # as `describe` writes another library's error
    """,
    re.VERBOSE,
)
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
    """Return the options of a group, which is a dataclass or an instance of one."""
    return dict(_declared_by(group if isinstance(group, type) else type(group)))


@cache  # a job builds its settings several times for each document
def _declared_by(group: type) -> dict[str, Field[Any]]:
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


def split_arguments(message: str) -> list[str]:
    """Split a message into its words and, at the odd places, its arguments without backticks."""
    if "`" not in message:
        return [message]
    pieces, position = [], 0
    for found in _ARGUMENT_OR_QUOTATION.finditer(message):
        if found["argument"]:
            pieces += [message[position : found.start()], found["argument"]]
            position = found.end()
    return [*pieces, message[position:]]


def for_reader(message: str) -> str:
    """Return a message with each argument spelt as the running command's flag, if it has one."""
    pieces = split_arguments(message)
    pieces[1::2] = map(_as_flag, pieces[1::2])
    return "".join(pieces)


def _as_flag(argument: str) -> str:
    name, _, value = argument.partition("=")
    if (flag := (_flags.get() or {}).get(name)) is None:
        return f"`{argument}`"
    if value == "False":
        return f"--no-{flag.removeprefix('--')}"
    if value in ("", "True"):
        return flag
    shown = value if " " in value else value.strip('"')
    return f"{flag} {shown}"
