"""A request and a reply of the user's own shape: ``request=`` and ``response=``."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from chunkwise.errors import InputError, ModelError, brief
from chunkwise.models.http.secrets import is_credential
from chunkwise.text.document import ModelInput

EVERY, ONE = "{texts}", "{text}"
_KEYS = re.compile(r"[\w-]+(\.[\w-]+)*")
_STEP = re.compile(r"\[(\d*|\*)\]|\.?([^.\[\]]+)")


def read_template(given: object) -> Any:
    """Return a request's JSON. A bare key, such as instances, is the place of the texts."""
    if isinstance(given, str) and _KEYS.fullmatch(given):
        template: Any = EVERY
        for key in reversed(given.split(".")):
            template = {key: template}
        return template
    try:
        return json.loads(given if isinstance(given, str) else json.dumps(given, allow_nan=False))
    except (ValueError, TypeError, RecursionError):
        # It may hold a key, so it is not quoted.
        raise InputError(
            f'request must be JSON such as {{"instances": "{EVERY}"}}, the name of the field '
            "that takes the texts, or a function of a list of texts."
        ) from None


def takes_one_text(template: Any) -> bool:
    places = {value for _, value in strings_in(template)} & {EVERY, ONE}
    if len(places) != 1:
        raise InputError(
            f'request must have either "{EVERY}" where the list of texts goes, or "{ONE}" for one '
            "text a request, as a string of its own."
        )
    return ONE in places


def filled(template: Any, batch: list[ModelInput]) -> Any:
    """Texts go in as values, so nothing in them can change the request's shape."""
    if isinstance(template, dict):
        return {key: filled(value, batch) for key, value in template.items()}
    if isinstance(template, list):
        return [filled(value, batch) for value in template]
    return batch if template == EVERY else batch[0] if template == ONE else template


def strings_in(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield each string in some JSON, with the name of its field."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else ((name, it) for it in value):
            yield from strings_in(each, key)


def without_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            name: "***" if is_credential(name) and isinstance(each, str) else without_keys(each)
            for name, each in value.items()
        }
    return list(map(without_keys, value)) if isinstance(value, list) else value


def read_path(given: object) -> Callable[[Any], Any]:
    """Return the function from a reply to what a path such as data[].probs leads to."""
    path = given.removeprefix("$") if isinstance(given, str) else None
    if path is None or _STEP.sub("", path):
        raise InputError(
            "response must be a path into the reply, such as predictions or data[].probs, or a "
            f"function of the reply; not {brief(given)}."
        )
    return partial(_followed, [key or index.strip("*") for index, key in _STEP.findall(path)])


def guarded(name: str, function: Callable[[Any], Any], hidden: Callable[[str], str]) -> Any:
    """A user's function may fail with a message that quotes a secret."""

    def call(given: Any) -> Any:
        try:
            return function(given)
        except Exception as error:
            why = brief(hidden(f"{type(error).__name__}: {error}"), 160)
            raise ModelError(f"The {name} function failed ({why}); check it.") from None

    return call


def _followed(steps: list[str], value: Any) -> Any:
    for at, step in enumerate(steps):
        if not step:
            return [_followed(steps[at + 1 :], each) for each in value]
        value = value[step] if isinstance(value, Mapping) else value[int(step)]
    return value
