"""Reading the shapes in which functions and endpoints answer, with scores or with labels."""

import re
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.errors import ModelError, brief, counted, listed
from chunkwise.models.outputs import Kind, Outputs, hard_labels, matching_label

_ROUNDING = 1e-4  # fastText adds 1e-5 to every probability
_EPSILONS = {"float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
_DECIMAL = re.compile(r"[-+]?(\d*\.\d+|\d+\.?(?=e))(e[-+]?\d+)?", re.IGNORECASE)


def read_answer(
    answer: Any, count: int, kind: Kind, labels: tuple[str, ...] | None, noun: str = "text"
) -> Outputs:
    """Read numbers of shape (n,), (n, 1) or (n, labels), or each input's named scores."""
    names, values = _table(answer)
    if len(values) != count:
        raise ModelError(
            f"The model returned {len(values)} rows for {counted(count, noun)}; it must "
            f"take several {noun}s at once and return one row of scores for each."
        )
    if names is not None and labels is not None:
        if set(names) != set(labels):
            raise ModelError(
                f"The model answered with the labels {brief(names)}, not {brief(labels)}; it must "
                "score every label every time."
            )
        values = values[:, [names.index(label) for label in labels]]
    if kind.endswith("probabilities"):
        values = _probabilities(values)
    was_one_number = values.shape[1] == 1 and names is None
    if values.shape[1] == 1 and kind != "scores":
        if names is None and (labels is None or len(labels) == 2):
            # One number is the second class's, as in scikit-learn; the first is what is left.
            first = 1 - values if kind.endswith("probabilities") else np.zeros_like(values)
            values = np.hstack([first, values])
            kind = "probabilities" if kind.endswith("probabilities") else "logits"
        elif kind == "logits":
            kind = "multi-label logits"
    columns = values.shape[1]
    unnamed = ("score",) if columns == 1 else tuple(map(str, range(columns)))
    labels = labels or names or unnamed
    if len(labels) != columns:
        raise ModelError(
            f"The model returned {columns} scores a {noun}, but there are {len(labels)} labels; "
            "name one label for each score."
        )
    return Outputs(labels, kind, values, was_one_number, epsilon=epsilon_of(answer))


def epsilon_of(array: Any) -> float:
    """Return the precision of an array's or a tensor's floats, or 0 if it is double or unknown."""
    return _EPSILONS.get(str(getattr(array, "dtype", "")).removeprefix("torch."), 0.0)


def _table(answer: Any) -> tuple[tuple[str, ...] | None, Floats]:
    """Return the labels, if the answer names them, and its numbers (inputs, labels)."""
    if hasattr(answer, "columns") and hasattr(answer, "to_dict"):  # a DataFrame
        return tuple(map(str, answer.columns)), _numbers(answer.to_numpy())
    if isinstance(answer, list | tuple) and answer:
        rows = [_named_scores(row) for row in answer]
        if named := [row for row in rows if row is not None]:
            # Sorted, since endpoints list labels by score and so in no fixed order.
            names = tuple(sorted({name for row in named for name in row}))
            if len(named) < len(rows) or any(len(row) < len(names) for row in named):
                raise ModelError(
                    f"The model left out some of the labels {brief(names)} for some inputs; it "
                    "must score every label every time (for a pipeline, top_k=None)."
                )
            return names, _numbers([[row[name] for name in names] for row in named])
    return None, _numbers(answer)


def _named_scores(row: Any) -> dict[str, Any] | None:
    if isinstance(row, Mapping):
        if {"label", "score"} <= row.keys():
            return {str(row["label"]): row["score"]}
        if {"labels", "scores"} <= row.keys():
            return dict(zip(map(str, row["labels"]), row["scores"], strict=False))
        return {str(name): score for name, score in row.items()}
    if isinstance(row, list | tuple) and row and all(isinstance(item, Mapping) for item in row):
        return {name: score for item in row for name, score in (_named_scores(item) or {}).items()}
    return None


def _numbers(answer: Any) -> Floats:
    if hasattr(answer, "detach"):  # a tensor, perhaps on a GPU, in bfloat16 or with a gradient
        answer = answer.detach().cpu().double().numpy()
    try:
        values = np.array(answer, dtype=np.float64)
    except (TypeError, ValueError, RuntimeError):
        values = np.empty(())
    if values.ndim not in (1, 2) or (values.ndim == 2 and not values.shape[1]):
        raise ModelError(
            f"The model returned {brief(answer)}; it must return a number, a row of numbers or a "
            "{label: score} dict for each input."
        )
    return values[:, None] if values.ndim == 1 else values


def _probabilities(values: Floats) -> Floats:
    outside = values[(values < -_ROUNDING) | (values > 1 + _ROUNDING)]
    if np.isfinite(outside).any():
        raise ModelError(
            f"The model returned {outside[np.isfinite(outside)][0]:.6g}, which is no probability. "
            'Say what it returns, with `outputs="logits"` or `outputs="scores"`.'
        )
    return np.where(np.isfinite(values), np.clip(values, 0, 1), np.nan)


class UnknownLabel(ModelError):
    """The model gave a label that is not among those known."""

    def __init__(self, message: str, inputs: Any = (), names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.inputs, self.names = inputs, names  # of the whole batch


def names_in(answer: Any, labels: tuple[str, ...] | None) -> list[str] | None:
    """Return each input's label, or None if the answer holds numbers, even as "0.93"."""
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
    are_numbers = any(_DECIMAL.fullmatch(name) and name not in (labels or ()) for name in names)
    return None if are_numbers else names


def read_names(names: list[str], labels: tuple[str, ...] | None, inputs: Any) -> Outputs:
    """Turn labels' names into outputs, ignoring case, spacing and a final full stop."""
    known = {name: matching_label(name, labels or ()) for name in dict.fromkeys(names)}
    if unknown := [name for name, label in known.items() if label is None]:
        among = f"which is not among {listed(labels)}" if labels else "and not with scores"
        raise UnknownLabel(
            f"The model answered with the label {brief(unknown[0])}, {among}. Name every label "
            "that it can give, with `labels=`.",
            inputs,
            names,
        )
    places = {label: at for at, label in enumerate(labels or ())}
    return hard_labels([places[str(known[name])] for name in names], labels or ())


def _name(answer: str | Enum) -> str:
    if isinstance(answer, Enum):
        return answer.value if isinstance(answer.value, str) else answer.name
    return str(answer).strip()
