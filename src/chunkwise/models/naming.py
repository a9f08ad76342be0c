"""Functions that answer with the names of labels."""

import re
from collections.abc import Sequence
from enum import Enum
from typing import Any

from chunkwise.errors import ModelError, brief, listed
from chunkwise.models.outputs import Outputs, hard_labels, matching_label

_DECIMAL = re.compile(r"[-+]?(\d*\.\d+|\d+\.?(?=e))(e[-+]?\d+)?", re.IGNORECASE)


class UnknownLabel(ModelError):
    """The model gave a label that is not among those known."""

    def __init__(self, message: str, inputs: Any = (), names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.inputs, self.names = inputs, names  # of the whole batch


def names_in(answer: Any, labels: tuple[str, ...] | None) -> list[str] | None:
    """Return each input's label, if that is what an answer holds. "0.93" is a number."""
    if isinstance(answer, str):
        return [answer]
    is_flat = isinstance(answer, list | tuple) or len(getattr(answer, "shape", ())) == 1
    if not is_flat or not len(answer) or not isinstance(next(iter(answer)), str | Enum):
        return None
    if wrong := [it for it in answer if not isinstance(it, str | Enum)]:
        raise ModelError(
            f"The model returned {brief(wrong[0])} among its labels; it must give a label for any "
            "input, the empty text included."
        )
    names = list(map(_name, answer))
    return (
        None if any(_DECIMAL.fullmatch(it) and it not in (labels or ()) for it in names) else names
    )


def read_names(names: list[str], labels: tuple[str, ...] | None, inputs: Any) -> Outputs:
    """Case, spacing and a full stop make no other label."""
    known = {name: matching_label(name, labels or ()) for name in dict.fromkeys(names)}
    if unknown := [name for name, label in known.items() if label is None]:
        among = f"which is not among {listed(labels)}" if labels else "and not with scores"
        raise UnknownLabel(
            f"The model answered with the label {brief(unknown[0])}, {among}. Name every label "
            "that it can give: load_model(model, labels=[...]), or --labels.",
            inputs,
            names,
        )
    places = {label: at for at, label in enumerate(labels or ())}
    return hard_labels([places[str(known[name])] for name in names], labels or ())


def _name(answer: str | Enum) -> str:
    if isinstance(answer, Enum):
        return answer.value if isinstance(answer.value, str) else answer.name
    return str(answer).strip()
