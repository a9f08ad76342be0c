"""The Open Inference Protocol of Triton and KServe V2, whose inputs and outputs are tensors."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkwise.errors import InputError, ModelError, brief, listed

# A model describes itself at the path before /infer.
PATH = re.compile(r"(?P<model>.*/v2/models/[^/]+(/versions/[^/]+)?)/infer/*")
_UNNAMED = "input-0"  # what KServe's own clients call an input
_TYPES: dict[type, str] = {bool: "BOOL", int: "INT64", float: "FP64", str: "BYTES"}
# The values that each family of types holds without changing them.
_HOLDS = {"BOOL": (bool,), "INT": (int,), "UINT": (int,), "FP": (int, float), "BYTES": (str,)}


@dataclass(frozen=True)
class _Declared:
    """An input as the server describes it. A size of -1 stands for any."""

    datatype: str
    shape: tuple[int, ...]


class Signature:
    """What a model takes, from its metadata. KServe's own servers declare no inputs."""

    def __init__(self, metadata: Any = None) -> None:
        try:
            self._inputs = {
                str(it["name"]): _Declared(str(it["datatype"]), tuple(map(int, it["shape"])))
                for it in metadata["inputs"]
            }
        except (TypeError, LookupError, ValueError):
            self._inputs = {}
        self.takes_batches = all(it.shape[:1] == (-1,) for it in self._inputs.values())

    def request(self, batch: list[Any]) -> Any:
        """A text is the one input, and a dict has an input for each field."""
        if isinstance(batch[0], str):
            if len(self._inputs) > 1:
                raise InputError(
                    f"The served model takes {listed(self._inputs)}; give a dict with those fields."
                )
            return {"inputs": [self._tensor(next(iter(self._inputs), _UNNAMED), batch)]}
        if self._inputs and (unread := [name for name in batch[0] if name not in self._inputs]):
            raise InputError(
                f"The served model has no input {listed(unread)}; it takes {listed(self._inputs)}."
            )
        # A missing input is the server's to refuse, since metadata does not say which are optional.
        tensors = [self._tensor(name, [it[name] for it in batch]) for name in batch[0]]
        return {"inputs": tensors, **self._hint("pd")}

    def _tensor(self, name: str, values: list[Any]) -> Any:
        kind = next((it for it in _TYPES if isinstance(values[0], it)), None)
        if kind is None:
            raise InputError(
                f"The field {brief(name)} is {brief(values[0])}, and a tensor has one text or "
                "number for each input. Give that, or write `request=` as a function."
            )
        declared = self._inputs.get(name, _Declared(_TYPES[kind], (-1,)))
        holds = _HOLDS.get(declared.datatype.rstrip("0123456789"), ())
        if kind not in holds or any(size not in (-1, 1) for size in declared.shape):
            raise InputError(
                f"The served model takes {brief(name)} as {brief(declared.datatype)} of shape "
                f"{list(declared.shape)}, which cannot hold {brief(values[0], 40)}. Give that "
                "type; or, if the model takes tokens, the URL of one that takes text."
            )
        shape = [len(values), *[1] * (len(declared.shape) - 1)]
        tensor = {"name": name, "shape": shape, "datatype": declared.datatype, "data": values}
        return tensor | self._hint("str") if kind is str else tensor

    def _hint(self, content: str) -> dict[str, Any]:
        """Tell a server that declares nothing to decode tensors as a DataFrame, or as strings."""
        return {} if self._inputs else {"parameters": {"content_type": content}}


def is_tensor(value: object) -> bool:
    return isinstance(value, Mapping) and {"shape", "data"} <= value.keys()


def shaped(tensor: Mapping[str, Any]) -> Any:
    """Return a tensor's values as nested lists. They may have come nested, or as one flat list."""
    try:
        return np.array(tensor["data"], dtype=object).reshape(tensor["shape"]).tolist()
    except (TypeError, ValueError):  # it is some other server's record with these two keys
        return tensor["data"]


def rows_of(reply: Any, inputs: int) -> Any:
    outputs = reply["outputs"]
    if len(outputs) > 1:
        raise ModelError(
            f"The served model has {len(outputs)} outputs; say which holds the scores, such as "
            '`response="outputs[0].data"` for the first.'
        )
    rows = shaped(outputs[0])
    return [rows] if inputs == 1 and len(outputs[0]["shape"]) < 2 else rows
