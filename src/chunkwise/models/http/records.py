"""Inputs as JSON, and their places in a user's own request."""

import re
from datetime import date, time
from enum import Enum
from math import isinf
from typing import Any
from uuid import UUID

import numpy as np

from chunkwise.errors import InputError, brief, listed
from chunkwise.models.http.protocols import EVERY, strings_in
from chunkwise.text.document import ModelInput

ONE, COUNT = "{text}", "{count}"
_SLOT = re.compile(r"\{[^{}\"]+\}")


def as_json(given: ModelInput) -> Any:
    """Return a copy of an input that JSON can hold. A text or a pair is one already."""
    if isinstance(given, str | tuple):
        return given
    return _value("messages", given)


def _value(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _value(key, each) for key, each in value.items()}
    if isinstance(value, list):
        return [_value(name, each) for each in value]
    if isinstance(value, Enum):
        return _value(name, value.value)
    if type(value).__name__ == "NAType" or value != value:  # pandas' gap, NaN or NaT
        return None
    if isinstance(value, np.datetime64 | UUID):
        return str(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, np.number | np.bool_) and not isinstance(value, np.timedelta64):
        value = value.item()
    is_finite = isinstance(value, float) and not isinf(value)
    if value is None or isinstance(value, str | int) or is_finite:
        return value
    raise InputError(
        f"The field {brief(name)} is {brief(value)}, which JSON cannot hold; give the number or "
        "the string that the server gets in production."
    )


class RequestTemplate:
    """A user's JSON with slots, each a string of its own: for every input, for one, or for a field.

    Inputs go in as values, so nothing in them can change the request's shape or fill a slot.
    """

    def __init__(self, template: Any) -> None:
        self._template = template
        found = (value for _, value in strings_in(template) if _SLOT.fullmatch(value))
        self._slots = list(dict.fromkeys(found))
        if not set(self._slots) - {COUNT} or {EVERY, ONE} <= set(self._slots):
            raise InputError(
                f'`request=` must have either "{EVERY}" where the list of inputs goes, or else '
                f'"{ONE}" or a slot for each field, such as "{{subject}}", for one input a '
                "request. Each must be a string of its own."
            )
        self.takes_one = EVERY not in self._slots

    def __call__(self, batch: list[Any]) -> Any:
        """Return the request for some inputs, or refuse ones that do not fit the slots."""
        first = batch[0]
        values = {COUNT: len(batch), **({ONE: first} if self.takes_one else {EVERY: batch})}
        fields = {f"{{{name}}}": it for name, it in first.items()} if type(first) is dict else {}
        if self.takes_one and (ONE not in self._slots or fields.keys() & self._slots):
            values = {COUNT: 1} | fields
            self._check_slots(fields)
        elif named := [slot for slot in self._slots if slot in fields and slot not in values]:
            raise InputError(
                f'`request=` has "{EVERY}" for many inputs, so it cannot have {listed(named)} for '
                "a field of one; give each field a slot, or none."
            )
        return _filled(self._template, values)

    def _check_slots(self, fields: dict[str, Any]) -> None:
        if empty := [slot for slot in self._slots if slot not in fields and slot != COUNT]:
            raise InputError(
                f"`request=` has a slot for {listed(it[1:-1] for it in empty)}, and the input has "
                f'no such field; give a dict with it, or write "{ONE}" for the whole input.'
            )
        if unsent := [slot[1:-1] for slot in fields if slot not in self._slots]:
            raise InputError(
                f"`request=` has no slot for {listed(unsent)}, so the server would not get it; add "
                "one, as a string of its own, or leave the field out."
            )


def _filled(template: Any, values: dict[str, Any]) -> Any:
    if isinstance(template, dict):
        return {key: _filled(value, values) for key, value in template.items()}
    if isinstance(template, list):
        return [_filled(value, values) for value in template]
    return values.get(template, template) if isinstance(template, str) else template
