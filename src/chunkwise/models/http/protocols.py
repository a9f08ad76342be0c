"""The table of protocols: what each kind of server is sent, and where its scores are."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from chunkwise.errors import InputError
from chunkwise.text.document import ModelInput

_EVERY_LABEL = 10_000  # Hugging Face's top_k, which is 1 unless given
REFUSED_BY_TEI = "expected a string, a pair of strings"  # when sent a plain list of texts


@dataclass(frozen=True)
class Protocol:
    request: Callable[[list[ModelInput], bool], Any]  # from inputs, and whether logits are wanted
    rows: Callable[[Any, int], Any]  # from a reply and the number of inputs, to a row for each
    route: str = ""  # the path, where a URL has none; {} is the served model
    names_every_label: bool = False  # so a lone score is that of a model with one label


def _hugging_face_request(batch: list[ModelInput], raw: bool) -> Any:
    items = [
        item if isinstance(item, str) else {"text": item[0], "text_pair": item[1]} for item in batch
    ]
    parameters = {"top_k": _EVERY_LABEL, **({"function_to_apply": "none"} if raw else {})}
    # A strict server takes only a bare text. The toolkit would spread a bare pair as arguments.
    is_lone_text = len(items) == 1 and isinstance(items[0], str)
    return {"inputs": items[0] if is_lone_text else items, "parameters": parameters}


def _tei_request(batch: list[ModelInput], raw: bool) -> Any:
    # Each input in its own list, or two texts would be read as one pair. TEI refuses the empty
    # string, and a space has no more tokens.
    sides = [[item] if isinstance(item, str) else item for item in batch]
    inputs = [[side or " " for side in item] for item in sides]
    return {"inputs": inputs, "raw_scores": raw, "truncate": False}


def _labelled_scores(reply: Any, inputs: int) -> Any:
    """A lone input's list of {label, score} may come bare."""
    is_bare = isinstance(reply, list) and all(isinstance(each, dict) for each in reply)
    return [reply] if inputs == 1 and is_bare else reply


def _vllm_request(batch: list[ModelInput], raw: bool) -> Any:
    if not all(isinstance(item, str) for item in batch):
        raise InputError("vLLM's /classify takes single texts, and no pairs; give one text.")
    # A decoder's tokenizer makes no token of the empty string, and vLLM refuses that.
    return {"input": [text or " " for text in batch], **({"use_activation": False} if raw else {})}


def _vllm_rows(reply: Any, inputs: int) -> Any:
    """``label`` names only the winner, and ``probs`` has every label's score, unnamed."""
    return [each["probs"] for each in sorted(reply["data"], key=lambda each: each["index"])]


def _predictions(reply: Any, inputs: int) -> Any:
    return reply["predictions"]


PROTOCOLS = {
    "huggingface": Protocol(_hugging_face_request, _labelled_scores, names_every_label=True),
    "tei": Protocol(_tei_request, _labelled_scores, names_every_label=True),
    # MLflow takes "instances" too, but reshapes them.
    "mlflow": Protocol(lambda batch, raw: {"inputs": batch}, _predictions, "/invocations"),
    "kserve": Protocol(
        lambda batch, raw: {"instances": batch}, _predictions, "/v1/models/{}:predict"
    ),
    "vllm": Protocol(_vllm_request, _vllm_rows, "/classify"),
}
