"""Inputs as JSON, from which a worker or a later recheck gets just what the model was given.

A result is keyed by its payload, so a change here would make stored runs do their documents again.
"""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from math import isfinite, nan
from typing import Any
from uuid import UUID

import numpy as np

from chunkwise.errors import InputError, brief
from chunkwise.notes import Note
from chunkwise.text.document import Document, ModelInput, from_stored

_FIELDS = "fields"  # wraps a dict of fields, which may itself have a "text" and "notes"
_TYPE = "type"  # a message has a role, and no other value of a field is a dict


def _timestamp(written: str) -> Any:
    import pandas as pd

    return pd.Timestamp(written)


_READERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "Timestamp": _timestamp,
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "timedelta": lambda microseconds: timedelta(microseconds=microseconds),
    "Decimal": Decimal,
    "UUID": UUID,
}


def packed_input(given: ModelInput) -> Any:
    """Return an input as JSON can hold it. A text and a pair stay as they are."""
    if isinstance(given, dict):
        return {_FIELDS: {name: _packed(value, name) for name, value in given.items()}}
    return _packed(given, "messages") if isinstance(given, list) else given


def unpacked_input(packed: Any) -> ModelInput:
    if isinstance(packed, dict):
        return {name: _unpacked(value) for name, value in packed[_FIELDS].items()}
    return from_stored(_unpacked(packed))


def payload_of(given: ModelInput, notes: tuple[str, ...], answer: str | None = None) -> Any:
    """Pack an input with any notes on its file, without their code, and any logged answer."""
    if answer is not None:
        return {"text": packed_input(given), "notes": notes, "answer": answer}
    return {"text": packed_input(given), "notes": notes} if notes else packed_input(given)


def text_and_notes(payload: Any) -> tuple[ModelInput, tuple[Note, ...]]:
    """Undo ``payload_of``, once JSON has been through it."""
    if isinstance(payload, dict) and _FIELDS not in payload:
        notes = tuple(Note("extracted-text", note) for note in payload["notes"])
        return unpacked_input(payload["text"]), notes
    return unpacked_input(payload), ()


def answer_in(payload: Any) -> str | None:
    return payload.get("answer") if isinstance(payload, dict) else None


def as_recorded(given: ModelInput) -> ModelInput:
    """Return an input as an explanation records it, with dates written out and None for a gap."""
    if isinstance(given, str | tuple):
        return given
    document = Document.of(given)
    assert document.form is not None
    return document.form.storable().filled([part.of(document.text) for part in document.parts])


def _packed(value: Any, field: str) -> Any:
    if isinstance(value, list):
        return [_packed(item, field) for item in value]
    if isinstance(value, dict):
        return {key: _packed(each, key) for key, each in value.items()}
    kind = type(value).__name__
    if kind in ("NAType", "NaTType"):
        value = nan
    if isinstance(value, np.datetime64 | np.timedelta64):
        return _packed(value.astype(f"{value.dtype.kind}8[us]").item(), field)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not isfinite(value):
        return {_TYPE: "float", "value": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, timedelta):
        return {_TYPE: "timedelta", "value": value // timedelta(microseconds=1)}
    if kind not in _READERS:
        raise InputError(
            f"The field {brief(field)} is {brief(value, 40)}, which a run cannot store; give a "
            "text, a number or a date."
        )
    return {_TYPE: kind, "value": str(value)}


def _unpacked(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_unpacked, value))
    if not isinstance(value, dict):
        return value
    if "role" in value:
        return {key: _unpacked(each) for key, each in value.items()}
    return _READERS[value[_TYPE]](value["value"])
