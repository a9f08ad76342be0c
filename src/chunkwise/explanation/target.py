"""Targets, which turn a model's outputs into the numbers that are explained."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.errors import InputError, brief, listed
from chunkwise.models.outputs import PLAIN_SCALES, PROBABILITY_FLOOR, Outputs, index_of_label

LINEAR_SCALES = ("logit", *PLAIN_SCALES)  # on which a contrast is the difference of two scores
DO_NOT_COMPETE = (
    "This model's labels do not compete, so none is chosen instead of another; explain each by "
    "itself."
)
NO_DEGREES = (
    "This model gives only a label, and not how sure it is, so two labels have no log-ratio; "
    "explain each by itself."
)


def levels_of(scores: Floats, scale: str) -> Floats:
    """Turn labels' scores into numbers whose differences are the contrasts."""
    if scale == "probability":
        return np.log(np.where(scores > 0, scores, PROBABILITY_FLOOR))
    return scores if scale in LINEAR_SCALES else -np.logaddexp(0, -scores)


def check_rivals(label: str, rival: str) -> None:
    if label == rival:
        raise InputError(f"{brief(label)} cannot be explained against itself; name another label.")


def which_target(labels: Sequence[str]) -> InputError:
    return InputError(
        f"This model predicts {len(labels):,} targets ({listed(labels)}). Say which one to "
        "explain, by name or index, as in `label=0`."
    )


@dataclass(frozen=True)
class Contrast:
    """One label against another, as log(p_label / p_rival).

    Two labels' log-odds cannot be subtracted for this, since each is against all the rest.
    """

    label: int
    rival: int

    @classmethod
    def asked(
        cls, whole: Outputs, scores: Floats, label: object, versus: object, usual: int
    ) -> "Contrast":
        """With no label named, take the usual one, or the next highest if that is the rival."""
        if not whole.exclusive:
            raise InputError(DO_NOT_COMPETE)
        if whole.kind == "one-hot probabilities":
            raise InputError(NO_DEGREES)
        rival = index_of_label(versus, whole.labels)
        if label is not None:
            usual = index_of_label(label, whole.labels)
            check_rivals(whole.labels[usual], whole.labels[rival])
        elif usual == rival:
            usual = int(np.where(np.arange(len(scores)) == rival, -np.inf, scores).argmax())
        return cls(usual, rival)

    def between(self, levels: Floats) -> Floats:
        return levels[..., self.label] - levels[..., self.rival]

    def of(self, outputs: Outputs) -> Floats:
        scale = outputs.resolve_scale(None)
        return self.between(levels_of(outputs.on(scale), scale))

    def bounds(self, outputs: Outputs) -> Floats:
        """Return how far the true contrast may lie below and above ours: (inputs, 2)."""
        scores, sides = outputs.on("log-odds")[:, None], [[-1], [1]]
        ends = levels_of(scores + outputs.distance_to_bounds("log-odds") * sides, "log-odds")
        found = abs(ends - levels_of(scores, "log-odds"))
        return found[:, :, self.label] + found[:, ::-1, self.rival]


class Target(Protocol):
    """The part of a game that reads the model's outputs. Each of its columns gets values."""

    @property
    def contrast(self) -> Contrast | None:
        """The contrast in the last column, if there is one."""

    def scale_of(self, outputs: Outputs) -> str: ...

    def scores(self, outputs: Outputs) -> Floats:
        """Return the scores: (inputs, columns)."""

    def bounds(self, outputs: Outputs) -> Floats:
        """Return how far each true score may lie below and above ours: (inputs, 2, columns)."""


@dataclass(frozen=True)
class LabelTarget:
    """Every label's score on one scale, and then any contrast."""

    scale: str | None  # None until the model's first answer shows which is its default
    contrast: Contrast | None = None

    def scale_of(self, outputs: Outputs) -> str:
        return outputs.resolve_scale(self.scale)

    def scores(self, outputs: Outputs) -> Floats:
        scores = outputs.on(self.scale_of(outputs))
        if self.contrast is None:
            return scores
        return np.column_stack([scores, self.contrast.of(outputs)])

    def bounds(self, outputs: Outputs) -> Floats:
        bounds = outputs.distance_to_bounds(self.scale_of(outputs))
        if self.contrast is None:
            return bounds
        return np.dstack([bounds, self.contrast.bounds(outputs)])
