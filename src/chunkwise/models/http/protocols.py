"""What each kind of server is sent, and where its scores are in the reply.

That is a row of ``PROTOCOLS``, or else the user's own ``request=`` and ``response=``.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from chunkwise.errors import InputError, ModelError, brief
from chunkwise.models.http import tensors
from chunkwise.models.http.secrets import is_credential

_EVERY_LABEL = 10_000  # Hugging Face's top_k, which is 1 unless given
REFUSED_BY_TEI = "expected a string, a pair of strings"  # when sent a plain list of texts
EVERY = "{texts}"
_KEYS = re.compile(r"[\w-]+(\.[\w-]+)*")
_STEP = re.compile(r"\[(\d*|\*)\]|\.?([^.\[\]]+)")


@dataclass(frozen=True)
class Protocol:
    """How one kind of server is asked for a classifier's scores."""

    request: Callable[[list[Any], bool], Any]  # from inputs as JSON, and whether to give logits
    rows: Callable[[Any, int], Any]  # from a reply and the number of inputs, to a row for each
    route: str = ""  # the path, where a URL has none; {} is the served model
    names_every_label: bool = False  # so a lone score is that of a model with one label
    takes: tuple[type, ...] = (str, tuple)  # of texts, pairs, dicts of fields and lists of messages


def _hugging_face_request(batch: list[Any], raw: bool) -> Any:
    items = [
        item if isinstance(item, str) else {"text": item[0], "text_pair": item[1]} for item in batch
    ]
    parameters = {"top_k": _EVERY_LABEL, **({"function_to_apply": "none"} if raw else {})}
    # A strict server takes only a bare text. The toolkit would spread a bare pair as arguments.
    is_lone_text = len(items) == 1 and isinstance(items[0], str)
    return {"inputs": items[0] if is_lone_text else items, "parameters": parameters}


def _tei_request(batch: list[Any], raw: bool) -> Any:
    # Each input in its own list, or two texts would be read as one pair. TEI refuses the empty
    # string, and a space has no more tokens.
    sides = [[item] if isinstance(item, str) else item for item in batch]
    inputs = [[side or " " for side in item] for item in sides]
    return {"inputs": inputs, "raw_scores": raw, "truncate": False}


def _labelled_scores(reply: Any, inputs: int) -> Any:
    """A lone input's list of {label, score} may come bare."""
    is_bare = isinstance(reply, list) and all(isinstance(each, dict) for each in reply)
    return [reply] if inputs == 1 and is_bare else reply


def _vllm_request(batch: list[Any], raw: bool) -> Any:
    # A decoder's tokenizer makes no token of the empty string, and vLLM refuses that.
    return {"input": [text or " " for text in batch], **({"use_activation": False} if raw else {})}


def _vllm_rows(reply: Any, inputs: int) -> Any:
    """``label`` names only the winner, and ``probs`` has every label's score, unnamed."""
    return [each["probs"] for each in sorted(reply["data"], key=lambda each: each["index"])]


def _mlflow_request(batch: list[Any], raw: bool) -> Any:
    # Records reach the model as a DataFrame. MLflow takes "instances" too, but reshapes them.
    return {"dataframe_records" if isinstance(batch[0], dict) else "inputs": batch}


def _predictions(reply: Any, inputs: int) -> Any:
    return reply["predictions"]


PROTOCOLS = {
    "huggingface": Protocol(_hugging_face_request, _labelled_scores, names_every_label=True),
    "tei": Protocol(_tei_request, _labelled_scores, names_every_label=True),
    "mlflow": Protocol(_mlflow_request, _predictions, "/invocations", takes=(str, tuple, dict)),
    "kserve": Protocol(
        lambda batch, raw: {"instances": batch},
        _predictions,
        "/v1/models/{}:predict",
        takes=(str, tuple, dict, list),
    ),
    "vllm": Protocol(_vllm_request, _vllm_rows, "/classify", takes=(str,)),
}


def of_tensors(signature: tensors.Signature) -> Protocol:
    """Return KServe V2, which is known by its URL, and whose request depends on the model."""
    return Protocol(lambda batch, raw: signature.request(batch), tensors.rows_of, takes=(str, dict))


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
            f'`request=` must be JSON such as {{"instances": "{EVERY}"}}, the name of the field '
            "that takes the texts, or a function of a list of texts."
        ) from None


def strings_in(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Yield each string in some JSON, with the name of its field."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict):
        for key, each in value.items():
            yield from strings_in(each, key)
    elif isinstance(value, list):
        for each in value:
            yield from strings_in(each, name)


def without_keys(value: Any) -> Any:
    """Return some JSON with its credentials starred out."""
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
            "`response=` must be a path into the reply, such as predictions or data[].probs, or "
            f"a function of the reply; not {brief(given)}."
        )
    return partial(_followed, [key or index.strip("*") for index, key in _STEP.findall(path)])


def guarded(name: str, function: Callable[[Any], Any], hidden: Callable[[str], str]) -> Any:
    """Wrap a user's function, so that no secret is quoted in the message if it fails."""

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
        if step == "data" and tensors.is_tensor(value):
            value = tensors.shaped(value)
        else:
            value = value[step] if isinstance(value, Mapping) else value[int(step)]
    return value
