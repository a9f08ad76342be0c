"""What a request may say. One JSON schema both describes it and checks it."""

import json
from collections.abc import Mapping
from typing import Any, get_args, get_origin

from chunkwise.errors import InputError, brief, check_choice, listed
from chunkwise.explanation.settings import Settings
from chunkwise.options import declared
from chunkwise.text.splitting import GRANULARITIES
from chunkwise.web.limits import Refusal

Schema = dict[str, Any]
_JSON_TYPES: dict[object, str] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    tuple: "array",
    list: "array",
    dict: "object",
    type(None): "null",
}


def field(meaning: str, *types: str, **more: object) -> Schema:
    return {"description": meaning, "type": list(types), **more}


def object_of(required: Mapping[str, Schema], **optional: Schema) -> Schema:
    return {
        "type": "object",
        "properties": {**required, **optional},
        "required": list(required),
        "additionalProperties": False,
    }


def question_schema(defaults: Mapping[str, Any], most_characters: int) -> Schema:
    """Describe a text with ``cw.explain``'s options, whose defaults are the server's."""
    options = {}
    for name, declaration in declared(Settings).items():
        # An option of any type in Python is a label, by its name or index.
        kind = str | int | None if declaration.type is Any else declaration.type
        kinds = get_args(kind) or [kind]
        types = [_JSON_TYPES[get_origin(each) or each] for each in kinds]
        more = {"items": {"type": "string"}} if "array" in types else {}
        options[name] = field(
            declaration.metadata["meaning"], *types, default=defaults[name], **more
        )
    span = {"type": "array", "items": {"type": "integer"}, "minItems": 2, "maxItems": 2}
    meaning = f"{', '.join(GRANULARITIES)}; or a list of [start, end] in code points."
    options["by"] = field(meaning, "string", "array", items=span)
    return object_of(
        {"text": field("The text to explain.", "string", maxLength=most_characters)},
        pair=field("The second text, for a model of pairs.", "string", "null"),
        label=field("By name or index; by default the predicted one.", "string", "integer", "null"),
        **options,
    )


def fields_in(body: bytes, schema: Schema) -> dict[str, Any]:
    """Check names and types. Values are checked by whatever uses them."""
    try:
        given = json.loads(body)
    except (ValueError, RecursionError):
        raise Refusal(400, 'That is not JSON. Send an object, such as {"text": "…"}.') from None
    if not isinstance(given, dict):
        raise InputError('Send one JSON object, such as {"text": "…"}.')
    if "model" in given:
        raise InputError("A request cannot name a model; it is chosen when the server starts.")
    for name, value in given.items():
        check_choice("field", name[:80], schema["properties"])
        types, kind = schema["properties"][name]["type"], _JSON_TYPES[type(value)]
        if kind not in types and not (kind == "integer" and "number" in types):
            raise InputError(f"{name} must be of type {' or '.join(types)}, not {brief(value)}.")
    if missing := [name for name in schema["required"] if name not in given]:
        raise InputError(f"The request lacks {listed(missing)}; add it.")
    # cw.explain would take any other name for a function to import.
    if isinstance(given.get("by"), str):
        check_choice("granularity", given["by"][:80], GRANULARITIES)
    return given
