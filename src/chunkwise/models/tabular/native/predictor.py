"""What a native model's numbers mean, and the model made of that."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from chunkwise.errors import ModelError, brief
from chunkwise.models.function import Function, FunctionModel
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import Kind
from chunkwise.models.tabular.native import library_of

_BATCH_SIZE = 256


@dataclass(frozen=True)
class Predictor:
    name: str
    objective: str
    kind: Kind | None  # of what predict returns; None for an objective that is not known here
    predict: Callable[[Any], Any]
    logits: Callable[[Any], Any] | None = None  # for a regression, the raw sum of its trees
    labels: tuple[str, ...] | None = None
    are_apart: bool = False  # its logits each go through a sigmoid
    rule: Callable[[Any], list[int]] | None = None


def numbered(classes: int) -> tuple[str, ...]:
    """A booster of one output has two classes."""
    return tuple(map(str, range(max(classes, 2))))


def native_model(model: object, name: str | None, options: ModelOptions) -> FunctionModel:
    library = library_of(model)
    assert library is not None
    own: Predictor = library.predictor(model)
    options.allow(f"a {own.name}", "outputs", "labels", "multi_label")
    if own.kind is None and options.outputs is None:
        raise ModelError(
            f"This {own.name} has the objective {brief(own.objective)}, and chunkwise does not "
            'know what its numbers mean. Say so: outputs="logits" for log-odds, or '
            'outputs="scores" (--outputs on the command line).'
        )
    call = own.logits if options.outputs == "logits" else own.predict
    if call is None:
        raise ModelError(
            f"This {own.name} has no logits; leave outputs out, and what it predicts is explained."
        )
    usual = "multi-label logits" if options.outputs == "logits" and own.are_apart else own.kind
    is_apart = own.kind == "multi-label probabilities" and options.outputs is None
    kind = "multi-label probabilities" if is_apart else options.kind(usual or "scores")
    labels = options.labels or own.labels
    gives_probability = call is own.predict and own.kind == "probabilities"

    def score(rows: object) -> object:
        if isinstance(rows, list):
            raise ModelError(
                f"This {own.name} reads a table's rows, not texts; use cw.explain_row, or "
                "chunkwise reasons."
            )
        answer = np.asarray(call(rows))  # in its own precision, which the intervals allow for
        if answer.ndim == 1 and gives_probability and len(labels or ()) == 2:
            return np.column_stack([1 - answer.astype(np.float64), answer])
        if answer.ndim == 1 and kind == "logits":
            return np.column_stack([np.zeros_like(answer), answer])
        return answer

    function = Function(score, name or own.name, kind, labels, options, model, own.rule)
    function = replace(function, gives_targets=own.kind == "scores")
    return FunctionModel(function, options.batch_size or _BATCH_SIZE)
