"""A model's answers, and the scales on which they can be explained."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from chunkwise.attribution.game import Floats, Masks
from chunkwise.errors import InputError, ModelError, brief, check_choice, check_whole, folded
from chunkwise.files.numbers import read_number

# "logits" compete through a softmax; "multi-label logits" each go through a sigmoid.
Kind = Literal[
    "logits", "multi-label logits", "probabilities", "multi-label probabilities", "scores"
]
SCALES = ("log-odds", "probability", "logit", "score")
# Probabilities are kept this far from 0 and 1, whose log-odds are infinite.
PROBABILITY_FLOOR = 1e-9
MOST_LABELS = 10_000
HIT_FLOOR = (
    f"The model gave probabilities of 0 or 1, whose log-odds are infinite; they count as "
    f"{PROBABILITY_FLOOR:g} from 0 or 1. The probability scale suits such a model better."
)
# It is told the size of each batch that a model has scored. It may be told 0 just before a batch,
# and only then raises, to stop the work.
Tally = Callable[[int], None]

_SCALES_OF: dict[Kind, tuple[str, ...]] = {
    "logits": ("log-odds", "probability", "logit"),
    "multi-label logits": ("log-odds", "probability", "logit"),
    "probabilities": ("log-odds", "probability"),
    "multi-label probabilities": ("log-odds", "probability"),
    "scores": ("score",),
}


@dataclass(frozen=True, eq=False)
class Outputs:
    labels: tuple[str, ...]
    kind: Kind
    values: Floats  # (texts, labels)
    was_one_number: bool = False  # for each input, and taken for the second of two classes

    def __post_init__(self) -> None:
        if len(self.labels) > MOST_LABELS:
            raise ModelError(
                f"The model has {len(self.labels):,} labels and the limit is {MOST_LABELS:,}; wrap "
                "it in a function that returns those of interest."
            )
        if not np.isfinite(self.values).all():
            raise ModelError(
                "The model returned NaN or infinity. It must give finite scores for any part of "
                "a text, the empty text included, and for any mixture of a table's rows."
            )

    @property
    def exclusive(self) -> bool:
        """Say whether exactly one label applies: the one with the highest score."""
        if len(self.labels) == 1:
            return False
        if self.kind == "probabilities":
            return bool(np.allclose(self.values.sum(axis=1), 1, atol=0.011))  # perhaps rounded
        return not self.kind.startswith("multi-label")

    @property
    def at_floor(self) -> Masks:
        """This marks the inputs that have a probability too near 0 or 1 for the log-odds."""
        if not self.kind.endswith("probabilities"):
            return np.zeros(len(self.values), dtype=bool)
        nearest: Floats = np.minimum(self.values, self._complements()).min(axis=1)
        return nearest < PROBABILITY_FLOOR

    def resolve_scale(self, scale: str | None) -> str:
        offered = _SCALES_OF[self.kind]
        if scale is None:
            return offered[0]
        check_choice("scale", scale, SCALES)
        if scale not in offered:
            raise InputError(
                f"This model gives {self.kind}, which have no {scale} scale; use "
                f"{' or '.join(offered)}."
            )
        return scale

    def on(self, scale: str) -> Floats:
        is_as_given = scale == "probability" and self.kind.endswith("probabilities")
        if is_as_given or scale in ("logit", "score"):
            return self.values
        return sigmoid(self._log_odds()) if scale == "probability" else self._log_odds()

    def slopes(self, scale: str, label: int) -> Floats:
        """Return the derivative of one label's score on a scale by each logit: (texts, labels)."""
        slopes = np.zeros_like(self.values)
        if self.kind == "logits" and scale != "logit":
            rivals = self.values.copy()
            rivals[:, label] = -np.inf
            slopes = -softmax(rivals)
        slopes[:, label] = 1
        if scale == "probability":
            probability = self.on(scale)[:, [label]]
            slopes *= probability * (1 - probability)
        return slopes

    def _log_odds(self) -> Floats:
        if self.kind == "multi-label logits":
            return self.values
        if self.kind == "logits":
            # Each label against the log-sum of those before and after it, which cannot overflow.
            padded = np.pad(self.values, ((0, 0), (1, 1)), constant_values=-np.inf)
            before = np.logaddexp.accumulate(padded[:, :-2], axis=1)
            after = np.logaddexp.accumulate(padded[:, :1:-1], axis=1)[:, ::-1]
            return self.values - np.logaddexp(before, after)
        odds_for = np.maximum(self.values, PROBABILITY_FLOOR)
        return np.log(odds_for / np.maximum(self._complements(), PROBABILITY_FLOOR))

    def _complements(self) -> Floats:
        """Return 1 − p. Where a row adds up to 1, the other labels' sum keeps more digits."""
        total = self.values.sum(axis=1, keepdims=True)
        adds_up = (abs(total - 1) < 1e-6) & (len(self.labels) > 1)
        return np.where(adds_up, total - self.values, 1 - self.values)


def check_same_labels(first: Outputs, other: Outputs) -> None:
    if first.labels != other.labels:
        raise ModelError(
            f"The model answered with the labels {brief(first.labels)} and then with "
            f"{brief(other.labels)}; it must score every label every time."
        )


def index_of_label(label: object, labels: tuple[str, ...]) -> int:
    """A label's name wins over its index, so 1 is the class called 1 wherever there is one."""
    if str(label) in labels:
        return labels.index(str(label))
    if isinstance(label, str):
        check_choice("label", label, labels)
    return check_whole("A label's index", label, 0, len(labels) - 1)


def label_key(label: str) -> str | float:
    """Two spellings of a label share a key: POSITIVE and positive; 1.0, 1 and true."""
    number = read_number({"true": "1", "false": "0"}.get(folded(label), label))
    if number is None or number.with_point is None or number.unit:
        return folded(label).rstrip(".") or label
    return number.with_point


def matching_label(name: str, labels: tuple[str, ...]) -> str | None:
    """Return the model's spelling of a file's label."""
    alike = (label for label in labels if label_key(label) == label_key(name))
    return name if name in labels else next(alike, None)


def probabilities_of(scores: Floats, scale: str, exclusive: bool) -> Floats | None:
    """Turn one text's scores on a scale into probabilities. Plain scores have none."""
    if scale in ("score", "probability"):
        return None if scale == "score" else scores
    return softmax(scores) if scale == "logit" and exclusive else sigmoid(scores)


def sigmoid(values: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -values))


def softmax(values: Floats) -> Floats:
    result: Floats = np.exp(values - np.logaddexp.reduce(values, axis=-1, keepdims=True))
    return result
