"""Reading a request's JSON into a pydantic model, which both checks it and describes it."""

import json
from collections.abc import Collection, Mapping
from typing import Annotated, Any, TypeVar

from fastapi import Request, Response
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    WithJsonSchema,
    create_model,
)

from chunkwise.errors import InputError, brief, check_choice, listed
from chunkwise.explanation.settings import Settings
from chunkwise.files.fields import each_key_once
from chunkwise.options import declared
from chunkwise.text.document import Document
from chunkwise.text.outline import GRANULARITIES
from chunkwise.web.guard import Refusal, read_body

_BYTES_PER_CHARACTER = 12  # at most, as JSON escapes it
_BYTES_OF_OPTIONS = 65_536
_NOT_OF_ANSWERS = ("label", "versus", "method", "steps", "scale", "long")
# Where an option's type in Python has no counterpart in JSON. One of any type is a label.
_JSON_TYPES: dict[object, object] = {
    Any: str | int | None,
    tuple[str, ...] | None: list[str] | None,
}


def _checked_granularity(name: str) -> str:
    """An explainer would take any other name for a function, and import it."""
    check_choice("granularity", name[:80], GRANULARITIES)
    return name


Granularity = Annotated[
    str,
    AfterValidator(_checked_granularity),
    WithJsonSchema({"type": "string", "enum": list(GRANULARITIES)}),
]
_Span = Annotated[list[int], Field(json_schema_extra={"minItems": 2, "maxItems": 2})]

# These are only described here. ``Document.of`` checks them, and names the field at fault.
_MESSAGE = {
    "type": "object",
    "required": ["role", "content"],
    "properties": {"role": {"type": "string", "minLength": 1}, "content": {"type": "string"}},
    "additionalProperties": {"type": ["string", "number", "boolean", "null"]},
}
_FIELD = [
    {"type": "string"},
    {"type": "array", "items": {"type": "string"}},
    {"type": "array", "items": _MESSAGE},
    {"type": ["number", "boolean", "null"], "description": "Not text, and so left as given."},
]
_Fields = Annotated[
    dict[Any, Any], WithJsonSchema({"type": "object", "additionalProperties": {"anyOf": _FIELD}})
]
_Messages = Annotated[list[Any], WithJsonSchema({"type": "array", "items": _MESSAGE})]
_SHAPES = 'Send a text as "text", an object of fields as "fields", or a chat as "messages".'


class Body(BaseModel):
    """A request's fields. Their names and types are checked here, and their values where used."""

    model_config = ConfigDict(strict=True, extra="forbid")


_Body = TypeVar("_Body", bound=Body)


def explain_body(defaults: Mapping[str, Any], max_characters: int, of_answers: bool) -> type[Body]:
    """Return the model of a text with ``cw.explain``'s options, whose defaults are the server's."""
    # The length is only described: pydantic cannot measure a string with a lone surrogate.
    text = Field(
        None,
        description="The text to explain. Give this, or fields, or messages.",
        json_schema_extra={"maxLength": max_characters},
    )
    in_all = f"In all, at most {max_characters:,} characters."
    named = Field(None, description=f"The input's fields, by name. {in_all}")
    chat = Field(None, description=f"A chat. {in_all}")
    pair = Field(None, description="The second text, for a model of pairs.")
    label = Field(None, description="By name or index; by default the predicted one.")
    fields: dict[str, Any] = {
        "text": (str | None, text),
        "pair": (str | None, pair),
        "fields": (_Fields | None, named),
        "messages": (_Messages | None, chat),
        "label": (str | int | None, label),
    }
    for name, declaration in declared(Settings).items():
        kind = _JSON_TYPES.get(declaration.type, declaration.type)
        fields[name] = kind, Field(defaults[name], description=declaration.metadata["meaning"])
    # A factory keeps the default out of the schema. It may be a splitter that no request can name.
    by = Field(
        default_factory=lambda: defaults["by"],
        description="A granularity, or a list of [start, end] in code points.",
    )
    fields["by"] = Granularity | list[_Span], by
    if of_answers:
        answer = Field(None, description="The answer to explain; by default the model writes one.")
        fields = {name: it for name, it in fields.items() if name not in _NOT_OF_ANSWERS}
        fields["answer"] = str | None, answer
    return create_model("Question", __base__=Body, **fields)


async def read_json(request: Request, model: type[_Body], max_characters: int) -> _Body:
    remedy = f"This server takes texts of {max_characters:,} characters; see `max_characters=`."
    most = most_bytes(max_characters)
    given = await read_any_json(
        request, most, remedy, '{"text": "…"}', object_pairs_hook=each_key_once
    )
    if not isinstance(given, dict):
        raise InputError(f"Send one JSON object. {_SHAPES}")
    if "messages" in model.model_fields and not given.keys() & {"text", "fields", "messages"}:
        has = f", and has {listed(given)}" if given else ""
        raise InputError(f"The request lacks 'text'{has}. {_SHAPES}")
    check_fields(given, model.model_fields)
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise InputError(_first_problem(error, model, given)) from None


async def read_any_json(
    request: Request, most: int, if_too_large: str, example: str, **hooks: Any
) -> object:
    body = await read_bytes(request, "application/json", most, if_too_large)
    try:
        return json.loads(body, **hooks)  # pydantic's own parser refuses lone surrogates
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        cause = f" ({error})" if isinstance(error, json.JSONDecodeError) else ""  # with its line
        why = f"That is not JSON{cause}. Send an object, such as {example}."
        raise Refusal(400, why) from None


def most_bytes(characters: int) -> int:
    """Return the most that a body needs for so much text, and for any options."""
    return _BYTES_PER_CHARACTER * characters + _BYTES_OF_OPTIONS


def check_fields(given: Collection[str], known: Collection[str]) -> None:
    if "model" in given:
        raise InputError("A request cannot name a model; it is chosen when the server starts.")
    for name in given:
        check_choice("field", name[:80], known)  # which suggests the nearest name


async def read_bytes(request: Request, media_type: str, most: int, if_too_large: str) -> bytes:
    """Read a body of a type that no browser sends to another site without that site's consent."""
    if request.headers.get("Content-Type", "").partition(";")[0].strip().lower() != media_type:
        raise Refusal(415, f"Send the header Content-Type: {media_type}.")
    return await read_body(request, most, if_too_large, "Send it again.")


def document_of(
    text: str | None,
    pair: str | None,
    fields: Mapping[str, Any] | None = None,
    messages: list[Any] | None = None,
) -> Document:
    shapes = {"text": text, "fields": fields, "messages": messages}
    given = {name: value for name, value in shapes.items() if value is not None}
    if len(given) != 1:
        raise InputError(f"The request has {listed(given) or 'no input'}; give one. {_SHAPES}")
    if pair is not None and text is None:
        raise InputError("'pair' is the second of two texts; give 'text' with it, or leave it out.")
    if messages is not None and not any(isinstance(each, dict) for each in messages):
        wanted = '{"role": "user", "content": "…"}'
        raise InputError(f"The chat is {brief(messages)}; give messages such as {wanted}.")
    return Document.of(next(iter(given.values())) if pair is None else (text, pair))


def json_response(value: object, status: int = 200) -> Response:
    """Starlette's own JSON response fails on a lone surrogate, which a text may hold."""
    return Response(json.dumps(value), status, media_type="application/json")


def _first_problem(error: ValidationError, model: type[Body], given: dict[str, object]) -> str:
    """Word pydantic's findings as one short line, however large the faulty value is."""
    problems = error.errors(include_url=False, include_input=False)
    if missing := [each["loc"][0] for each in problems if each["type"] == "missing"]:
        return f"The request lacks {listed(missing)}; add it."
    if problems[0]["type"] == "value_error":  # raised by a check of our own
        return str(problems[0]["ctx"]["error"])
    name = str(problems[0]["loc"][0])
    wanted = _type_in_words(model.model_json_schema()["properties"][name])
    hint = f" {_SHAPES}" if name in ("text", "fields", "messages") else ""
    return f"{name} must be of type {wanted}, not {brief(given[name])}.{hint}"


def _type_in_words(schema: Mapping[str, Any]) -> str:
    if "anyOf" in schema:
        return " or ".join(map(_type_in_words, schema["anyOf"]))
    if members := schema.get("items"):
        return f"{schema['type']} of {_type_in_words(members)}"
    return str(schema.get("type", "object"))  # one with no type refers to another model
