"""An input as the page's form holds it.

Fields travel as a list, and values as they were typed, because JavaScript would reorder names such
as "2", turn 3.0 into 3, and round a long id.
"""

import json
from typing import Any, Literal

from chunkwise.errors import InputError, brief
from chunkwise.files.fields import each_key_once
from chunkwise.text.document import Document
from chunkwise.web.workbench.requests import Body

Kind = Literal["text", "list", "chat", "value"]


class EnteredText(Body):
    text: str
    role: str = "user"  # only a message's is used
    extra: dict[str, Any] = {}  # noqa: RUF012  (pydantic copies it)


class EnteredField(Body):
    name: str
    kind: Kind
    items: list[EnteredText]


def fields_of(entered: list[EnteredField]) -> dict[str, Any]:
    for number, field in enumerate(entered, 1):
        if not field.name.strip():
            raise InputError(f"Field {number} has no name; give it the one that the model reads.")
    return each_key_once([(field.name, _value_of(field)) for field in entered])


def chat_of(entered: list[EnteredText]) -> list[dict[str, Any]]:
    return [{"role": it.role, "content": it.text} | it.extra for it in entered]


def _value_of(field: EnteredField) -> object:
    texts = [item.text for item in field.items]
    if field.kind == "chat":
        return chat_of(field.items)
    if field.kind == "list":
        return texts
    written = "\n\n".join(texts)
    if field.kind == "text":
        return written
    try:
        value = json.loads(written.strip() or "null")
    except (ValueError, RecursionError):
        value = written
    if isinstance(value, str | list | dict):
        raise InputError(
            f"The field {brief(field.name)} is {brief(written, 40)}, which is not a number, true "
            "or false. Leave it empty if it is missing, or make it a text and hold it."
        )
    return value


def entered(document: Document) -> dict[str, Any]:
    """Return what fills the page's form: ``sides`` for a text or a pair, ``chat`` or ``fields``."""
    texts = [part.of(document.text) for part in document.parts]
    if document.form is None:
        return {"sides": texts}
    form = document.form.storable()
    items = [
        {"text": text} | ({"role": it.role, "extra": dict(it.extra)} if it.role else {})
        for it, text in zip(form.places, texts, strict=True)
    ]
    if form.is_chat:
        return {"chat": items}
    fields: dict[str, Any] = {it: {"name": it, "kind": "list", "items": []} for it in form.names}
    for place, item in zip(form.places, items, strict=True):
        field = fields[place.field]
        field["kind"] = "chat" if place.role else "text" if place.item is None else "list"
        field["items"].append(item)
    for (name, plain), (_, value) in zip(form.constants, document.form.constants, strict=True):
        # A gap stays NaN, since a pipeline may treat that otherwise than None.
        written = json.dumps(value if isinstance(value, float) else plain)
        fields[name] |= {"kind": "value", "items": [{"text": "" if written == "null" else written}]}
    return {"fields": list(fields.values())}
