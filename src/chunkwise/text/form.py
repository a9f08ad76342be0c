"""The shape of an input that has named fields or is a chat: which text goes where."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, time, timedelta
from enum import Enum
from math import isfinite
from numbers import Number
from typing import Any
from uuid import UUID

import numpy as np

from chunkwise.errors import InputError, brief, listed

Fields = dict[str, Any]
Messages = list[dict[str, Any]]
ROLES = ("system", "developer", "user", "assistant", "tool")  # a chat may have others too
MOST_TEXTS = 10_000  # in all the fields, lists and messages of one input
_SCALARS = (type(None), Number, np.generic, date, time, timedelta, Enum, UUID)
_A_MESSAGE = '{"role": "user", "content": "…"}'


@dataclass(frozen=True)
class Place:
    """Where one of an input's texts goes. In a chat by itself, a message's field is its role."""

    field: str
    item: int | None = None  # its position, if it is in a list or is a message
    role: str | None = None
    extra: tuple[tuple[str, Any], ...] = ()  # a message's other keys, such as its name


@dataclass(frozen=True)
class Form:
    """All of an input but its texts."""

    names: tuple[str, ...]  # of the fields, in the order given; a chat by itself has none
    places: tuple[Place, ...]  # one for each text
    constants: tuple[tuple[str, Any], ...] = ()  # the fields that are not text

    @property
    def is_chat(self) -> bool:
        return not self.names

    @property
    def holdable(self) -> list[str]:
        """The names that ``hold`` may have. A chat need not have every usual role."""
        roles = [place.role for place in self.places if place.role]
        return list(dict.fromkeys([*self.names, *roles, *(ROLES if roles else ())]))

    def filled(self, texts: Sequence[str | None]) -> Fields | Messages:
        """Return a new input with these texts. An item that is None leaves its list.

        A message stays, with no content. Without it, the roles might not alternate as a model
        requires, and a template might put in a system prompt of its own.
        """
        fields: Fields = {name: [] for name in self.names} | dict(self.constants)
        chat: Messages = []
        for place, text in zip(self.places, texts, strict=True):
            if place.role is not None:
                message = {"role": place.role, "content": text or "", **dict(place.extra)}
                (chat if self.is_chat else fields[place.field]).append(message)
            elif place.item is None:
                fields[place.field] = text or ""
            elif text is not None:
                fields[place.field].append(text)
        return chat if self.is_chat else fields

    def storable(self) -> "Form":
        """Return a copy that JSON can hold: a date is written out, and a gap is None."""

        def plain(pairs: tuple[tuple[str, Any], ...]) -> tuple[tuple[str, Any], ...]:
            return tuple((name, _for_json(value)) for name, value in pairs)

        places = tuple(replace(place, extra=plain(place.extra)) for place in self.places)
        return Form(self.names, places, plain(self.constants))


def form_of(given: object) -> tuple[Form, list[str]] | None:
    """Take apart a dict of fields or a list of messages. Anything else gives None."""
    if type(given).__name__ == "Series" and hasattr(given, "items"):  # a row of a DataFrame
        given = dict(given.items())
    constants, found = [], list[tuple[Place, str]]()
    if isinstance(given, Mapping):
        names = tuple(given)
        for name, value in given.items():
            if not isinstance(name, str):
                raise InputError(f"A field's name must be a string, not {brief(name)}.")
            if isinstance(value, str) or not _is_scalar(value):
                found += _texts_of_field(name, value)
            else:
                constants.append((name, value))
        if not names:
            raise InputError('The input has no fields; give some, such as {"body": "…"}.')
    elif isinstance(given, list | tuple) and any(isinstance(it, Mapping) for it in given):
        names, found = (), [_message(it, at, None) for at, it in enumerate(given)]
    else:
        return None
    if len(found) > MOST_TEXTS:
        raise InputError(
            f"The input has {len(found):,} texts and the limit is {MOST_TEXTS:,}; give fewer."
        )
    places = tuple(place for place, _ in found)
    return Form(names, places, tuple(constants)), [str(text) for _, text in found]


def _texts_of_field(name: str, value: object) -> Iterator[tuple[Place, str]]:
    if isinstance(value, str):
        yield Place(name), value
        return
    if not (isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)):
        raise InputError(
            f"The field {brief(name)} is {brief(value)}. A field must be a text, a list of texts "
            "or messages, or a single value such as a number; make each nested value a field."
        )
    are_messages = len(value) > 0 and isinstance(value[0], Mapping)
    for at, item in enumerate(value):
        if are_messages:
            yield _message(item, at, name)
        elif isinstance(item, str):
            yield Place(name, at), item
        else:
            raise InputError(
                f"Item {at} of the field {brief(name)} is {brief(item)}; a list must hold only "
                "texts, or only messages."
            )


def _message(given: object, at: int, field: str | None) -> tuple[Place, str]:
    which = f"Message {at}" if field is None else f"Item {at} of the field {brief(field)}"
    if not isinstance(given, Mapping):
        raise InputError(f"{which} is {brief(given)}; each message must be like {_A_MESSAGE}.")
    if missing := [key for key in ("role", "content") if key not in given]:
        remedy = "explain several inputs one at a time" if field is None else "give plain texts"
        raise InputError(
            f"{which} lacks {listed(missing)}, and has {listed(list(given))}. A message must be "
            f"like {_A_MESSAGE}; if this is not a chat, {remedy}."
        )
    role, content = given["role"], given["content"]
    if not (isinstance(role, str) and role):
        raise InputError(f'{which} has the role {brief(role)}; give a name, such as "user".')
    if not isinstance(content, str):
        raise InputError(f"{which} has the content {brief(content)}; give its text as one string.")
    extra = tuple((key, value) for key, value in given.items() if key not in ("role", "content"))
    for key, value in extra:
        if not (isinstance(key, str) and (isinstance(value, str) or _is_scalar(value))):
            raise InputError(
                f"{which} has a nested value under {brief(key)}; write it into the content, or "
                "leave it out."
            )
    return Place(role if field is None else field, at, role, extra), content


def _is_scalar(value: object) -> bool:
    return isinstance(value, _SCALARS) or type(value).__name__ == "NAType"  # pandas' gap


def _for_json(value: Any) -> Any:
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, np.number | np.bool_) and not isinstance(value, np.timedelta64):
        value = value.item()
    if isinstance(value, float):
        return value if isfinite(value) else None if value != value else str(value)
    return value if value is None or type(value) in (bool, int, str) else str(value)
