"""An endpoint's rows as outputs. A winner or a class number is never taken for a probability."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from chunkwise.errors import ModelError, brief, counted, listed
from chunkwise.models.answers import read_answer
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import AnswerMetadata, Outputs, hard_labels, label_key, matching_label

_HALF_A_UNIT = 5e-5  # of the four decimals that KServe's Hugging Face server keeps
_ROUNDED = "a probability was rounded to nearly 0 or 1, and the intervals allow for that"
_FOR_SCORES = {
    "mlflow": 'log the model with pyfunc_predict_fn="predict_proba", or top_k=None for a pipeline',
    "kserve": "start Hugging Face's server with --return_probabilities or --return_raw_logits",
}


class Unreadable(Exception):
    """The rows hold neither scores nor labels."""


class Predictions:
    """The first reply settles whether the server gives scores or only labels."""

    def __init__(self, name: str, options: ModelOptions) -> None:
        self._name, self._options, self._kind = name, options, options.kind("probabilities")
        self.are_labels: bool | None = None if self._kind.endswith("probabilities") else False

    def read(self, rows: list[Any], names_every_label: bool) -> Outputs:
        rows = [self._unwrapped(row) for row in rows]
        winners = [self._winner(row, names_every_label) for row in rows]
        are_labels = None not in winners if self.are_labels is None else self.are_labels
        if not are_labels:
            if any(isinstance(winner, str | bool) for winner in winners):
                raise self._only_labels()
            outputs = self._scores(rows, names_every_label)
        elif None in winners:
            raise ModelError(
                f"{self._name} gave whole numbers, which were taken for classes, and then "
                "fractions. If it gives probabilities, set outputs to probabilities."
            )
        else:
            outputs = self._hard(winners)
        self.are_labels = are_labels
        return outputs

    def _unwrapped(self, row: Any) -> Any:
        """A column of an array comes as lists of one, and one of a data frame as records of one."""
        if isinstance(row, Mapping) and len(row) == 1:
            [(name, value)] = row.items()
            return row if _is_fraction(value) or name in (self._options.labels or ()) else value
        return row[0] if isinstance(row, list) and len(row) == 1 else row

    def _winner(self, row: Any, names_every_label: bool) -> str | float | None:
        """Return the label or class number, if that is all that a row holds."""
        if isinstance(row, Mapping) and (len(row) == 1 or {"label", "score"} <= row.keys()):
            is_the_only_label = names_every_label or len(self._options.labels or ()) == 1
            if is_the_only_label or self._kind == "scores":
                return None
            labels = self._options.labels
            if len(row) == 1 or (labels and 0 <= row["score"] < 1 / len(labels) - 0.01):
                raise ModelError(
                    f"{self._name} answered {brief(row)} for a text: one label's score, which may "
                    "be only the winner's. Have it return every label's; or, if it is always the "
                    "same label's, give that one name as labels."
                )
            return str(row["label"])
        if isinstance(row, str | int) and not _is_fraction(row):
            return row
        if self._options.outputs or self._options.multi_label:
            return None
        if isinstance(row, list) and set(map(repr, row)) == {"0", "1"} and sum(row) == 1:
            return row.index(1)
        return row if isinstance(row, float) and row.is_integer() else None

    def _hard(self, winners: list[Any]) -> Outputs:
        labels = self._options.labels or ()
        if len(labels) < 2 or self._options.outputs or self._options.multi_label:
            raise self._only_labels()
        return hard_labels([self._place(winner, labels) for winner in winners], labels)

    def _place(self, winner: str | float, labels: tuple[str, ...]) -> int:
        if (name := matching_label(str(winner), labels)) is not None:
            return labels.index(name)
        place = label_key(str(winner).removeprefix("LABEL_"))
        are_names = any(isinstance(label_key(label), str) for label in labels)
        if are_names and place in range(len(labels)):
            return int(place)
        raise ModelError(
            f"{self._name} answered {brief(winner)}, which is not among the labels "
            f"{listed(labels)}; name every label, in the order of their numbers from 0."
        )

    def _only_labels(self) -> ModelError:
        remedy = _FOR_SCORES.get(str(self._options.protocol), "have it return every label's")
        return ModelError(
            f"{self._name} answers with only the winning label or its number, which is no "
            f"probability. For scores, {remedy}. To explain its bare decisions, give every label "
            "in labels and leave outputs out; if the numbers are no classes, set outputs."
        )

    def _scores(self, rows: list[Any], names_every_label: bool) -> Outputs:
        try:
            given = read_answer(rows, len(rows), "scores", None)
        except ModelError:
            raise Unreadable from None
        labels = self._options.labels
        outputs = read_answer(self._renamed(given) or rows, len(rows), self._kind, labels)
        is_stated = self._options.outputs or self._options.multi_label or names_every_label
        if len(outputs.labels) > 1 and not (is_stated or outputs.exclusive):
            raise ModelError(
                f"The numbers from {self._name} do not add up to 1, so they may be only its top "
                "labels, or not probabilities. Have it return every label's; or set outputs, or "
                "multi_label if the labels stand alone."
            )
        is_from_hugging_face = self._options.protocol == "kserve" and isinstance(rows[0], Mapping)
        if is_from_hugging_face and outputs.kind == "probabilities":
            return _with_rounding(outputs)
        return outputs

    def _renamed(self, scores: Outputs) -> list[Any] | None:
        """A model that was saved without names says LABEL_0 or 0, which tells their order."""
        labels, names = self._options.labels, set(scores.labels)
        if labels is None or set(labels) == names or scores.values.shape[1] == 1 < len(labels):
            return None
        for start in ("LABEL_", ""):
            if names == set(unnamed := [f"{start}{at}" for at in range(len(names))]):
                if len(labels) != len(unnamed):
                    raise ModelError(
                        f"{self._name} answered with {listed(unnamed)}, but labels has "
                        f"{counted(len(labels), 'name')}; give one for each, in that order."
                    )
                ordered = scores.values[:, [scores.labels.index(each) for each in unnamed]]
                return [dict(zip(labels, row, strict=True)) for row in ordered]
        return None


def _is_fraction(value: object) -> bool:
    return isinstance(value, float | str) and bool(
        re.fullmatch(r"-?\d+\.0*[1-9].*|.*\de-\d+", str(value))
    )


def _with_rounding(outputs: Outputs) -> Outputs:
    """A probability that is rounded to 0 is bounded, and would otherwise be a jump in log-odds."""
    values, asides = outputs.values.copy(), []
    for row in values:
        if (np.round(row, 4) != row).any() or row.min() >= 100 * _HALF_A_UNIT:
            asides.append(AnswerMetadata())
            continue
        ends = np.clip([row - _HALF_A_UNIT, row + _HALF_A_UNIT], 1e-9, 1 - 1e-9)
        low, high = np.log(ends / (1 - ends)).tolist()
        asides.append(AnswerMetadata(low=tuple(low), high=tuple(high), remarks=(_ROUNDED,)))
        row[:] = np.clip(row, _HALF_A_UNIT, 1 - _HALF_A_UNIT)
    return replace(outputs, values=values, asides=tuple(asides))
