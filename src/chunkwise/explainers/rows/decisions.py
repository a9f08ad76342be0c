"""A decision rule: which outcome is adverse, and the cut-off at which a row is declined."""

from dataclasses import dataclass
from math import floor, isfinite, log10
from numbers import Real

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.errors import InputError, brief, listed
from chunkwise.explanation.parts import Decision
from chunkwise.models.outputs import Outputs, matching_label

DIRECTIONS = ("low", "high")
_TINY = 1e-4  # a probability nearer than this to 0 or 1 is not written out


def check_rule(cutoff: object, adverse: object) -> None:
    """Refuse a rule that no model could follow."""
    if cutoff is None:
        return
    if isinstance(cutoff, bool) or not isinstance(cutoff, Real) or not isfinite(cutoff):
        raise InputError(f"`cutoff=` must be a number, such as 0.2 or 600, not {brief(cutoff)}.")
    if adverse is None:
        raise InputError(
            "`cutoff=` needs `adverse=`, to say which side is declined: the bad outcome's label, "
            'or "low" or "high" for a score.'
        )


@dataclass(frozen=True)
class Rule:
    """A rule that declines or approves a row by its level.

    The level is one label's probability, or the score where the model has no probabilities. A row
    is declined at or above the cut-off; or, where low is adverse, strictly below it, so that a row
    exactly on a scorecard's pass mark passes.
    """

    adverse: str  # the label as the model spells it, or "low" or "high"
    cutoff: float | None
    label: str  # whose level is judged, and whose values are the reasons
    index: int  # of that label
    sign: int  # of a value that is adverse
    is_probability: bool

    @classmethod
    def of(cls, cutoff: float | None, adverse: object, outputs: Outputs) -> "Rule":
        """Fit the user's rule to a model, given any of its answers.

        If the model has a label called low or high, ``adverse`` means that label.
        """
        check_rule(cutoff, adverse)
        labels, is_probability = outputs.labels, outputs.kind != "scores"
        has_one_number = len(labels) == 1 or outputs.was_one_number
        if (label := matching_label(name := str(adverse), labels)) is not None:
            name, sign = label, 1
        elif name in DIRECTIONS and has_one_number:
            label, sign = labels[-1], -1 if name == "low" else 1
        else:
            is_score = len(labels) == 1 and not is_probability
            wanted = '"low" or "high"' if is_score else f"one of its labels, {listed(labels)}"
            raise InputError(f"For this model `adverse=` must be {wanted}, not {brief(adverse)}.")
        if cutoff is not None and outputs.kind == "one-hot probabilities":
            raise InputError(
                "This model gives only labels, so it has no cut-off; leave `cutoff=` out."
            )
        if cutoff is not None and is_probability and not 0 < cutoff < 1:
            raise InputError(
                f"`cutoff=` is a probability of {brief(label)}, so it must be between 0 and 1, "
                f"not {cutoff:g}; for 20%, give 0.2."
            )
        cutoff = None if cutoff is None else float(cutoff)
        return cls(name, cutoff, label, labels.index(label), sign, is_probability)

    def levels(self, outputs: Outputs) -> Floats:
        """Return what the cut-off is compared with, for each row."""
        return outputs.on("probability" if self.is_probability else "score")[:, self.index]

    def is_past(self, levels: Floats) -> Masks:
        """Say which levels are on the adverse side of the cut-off."""
        assert self.cutoff is not None
        return levels >= self.cutoff if self.sign > 0 else levels < self.cutoff

    def declined(self, outputs: Outputs, decided: list[int] | None = None) -> Masks | None:
        """Say which rows are declined, or give None for a score that has no cut-off.

        With no cut-off, a row is declined if the classifier predicts the adverse label. ``decided``
        has its predictions, where they may not be the labels of the highest score.
        """
        if self.cutoff is not None:
            return self.is_past(self.levels(outputs))
        if self.adverse != self.label or not (outputs.exclusive or self.is_probability):
            return None
        if not outputs.exclusive:
            return self.levels(outputs) >= 0.5
        labels = outputs.values.argmax(axis=1) if decided is None else np.array(decided)
        return np.asarray(labels == self.index)

    def decision(self, outputs: Outputs, decided: list[int] | None = None) -> Decision:
        """Return the decision on one row, given what ``declined`` takes."""
        declined = self.declined(outputs, decided)
        return Decision(
            adverse=self.adverse,
            cutoff=self.cutoff,
            label=self.label,
            sign=self.sign,
            level=float(self.levels(outputs)[0]),
            is_probability=self.is_probability,
            declined=None if declined is None else bool(declined[0]),
        )

    def words(self, level: float, declined: bool) -> str:
        """Return a line such as "Declined: 36% against a cut-off of 20%"."""
        return f"{outcome_word(declined)}: {against(level, self.cutoff, self.is_probability)}"


def outcome_word(declined: bool) -> str:
    return "Declined" if declined else "Approved"


def against(level: float, cutoff: float | None, is_probability: bool) -> str:
    shown = written(level, cutoff, is_probability)
    if cutoff is None:
        return shown
    return f"{shown} against a cut-off of {written_cutoff(cutoff, is_probability)}"


def written_cutoff(cutoff: float, is_probability: bool) -> str:
    return f"{100 * cutoff:.12g}%" if is_probability else f"{cutoff:,.12g}".replace("-", "−")


def written(level: float, cutoff: float | None, is_probability: bool) -> str:
    """Round a level to two figures or a whole number, but never onto or across the cut-off."""
    unit, suffix, edges = (100, "%", [0.0, 1.0]) if is_probability else (1, "", [])
    if cutoff is not None:
        edges.append(cutoff)
    has_extreme_cutoff = cutoff is not None and not _TINY < cutoff < 1 - _TINY
    if is_probability and not has_extreme_cutoff and not _TINY <= level <= 1 - _TINY:
        if level in edges:
            return f"{level:.0%}"
        return "under 0.01%" if level < 0.5 else "over 99.99%"
    magnitude = floor(log10(abs(unit * level))) if level else 1
    fewest = max(1 - magnitude, 0)
    for decimals in range(fewest, fewest + 15):
        rounded = round(unit * level, decimals)
        sides = ((rounded - float(f"{unit * edge:.12g}"), level - edge) for edge in edges)
        if all(np.sign(shown) == np.sign(true) for shown, true in sides):
            break
    return f"{rounded:,.{decimals}f}".replace("-", "−") + suffix
