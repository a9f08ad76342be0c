"""Reads one input from JSON: an object of fields, or a list of messages."""

import json
from collections import Counter
from typing import Any

from chunkwise.errors import InputError, brief, listed


def each_key_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Make an object for ``json.loads``, which by itself would keep only the last of two keys."""
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise InputError(f"The name {listed(repeated[:1])} is given twice; give each name once.")
    return dict(pairs)


def input_in(written: str, name: str) -> dict[str, Any] | list[Any]:
    """``name`` says in a message where the JSON came from."""
    wanted = 'one object of fields, such as {"body": "…"}, or one list of messages'
    try:
        given = json.loads(written, object_pairs_hook=each_key_once)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        cause = f" ({error})" if isinstance(error, json.JSONDecodeError) else ""
        raise InputError(f"{name} is not JSON{cause}. It must hold {wanted}.") from None
    is_chat = isinstance(given, list) and any(isinstance(each, dict) for each in given)
    if not (is_chat or isinstance(given, dict)):
        raise InputError(f"{name} holds {brief(given)}. It must hold {wanted}.")
    found: dict[str, Any] | list[Any] = given
    return found
