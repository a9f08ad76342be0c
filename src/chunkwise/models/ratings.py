"""Labels that stand for numbers, and the rating that a model gives on average."""

from collections.abc import Mapping
from dataclasses import replace
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.errors import InputError, brief
from chunkwise.models.outputs import AnswerMetadata, Outputs, sigmoid

RATING = "rating"


class Ratings(tuple[str, ...]):
    """Labels that each stand for a number. They go wherever plain labels do."""

    numbers: tuple[float, ...]

    @classmethod
    def of(cls, name: str, given: Mapping[Any, Any]) -> "Ratings":
        for label, number in given.items():
            if not (isinstance(number, Real) and isfinite(number)):
                raise InputError(
                    f"`{name}=` gives {brief(number)} for {brief(label)}. A dict must give each "
                    'answer its number, as in {"poor": 1, "good": 2}; plain names go in a list.'
                )
        ratings = cls(map(str, given))
        ratings.numbers = tuple(map(float, given.values()))
        if len(set(ratings.numbers)) < 2:
            raise InputError(
                f"`{name}=` must give at least two different numbers, or no rating could change."
            )
        return ratings

    @property
    def limits(self) -> tuple[float, float]:
        return min(self.numbers), max(self.numbers)

    def extremes(self, low: Floats, high: Floats) -> tuple[float, float]:
        """Return the least and the most rating that bounds on the labels' log-odds allow."""
        numbers, least, most = np.array(self.numbers), sigmoid(low), sigmoid(high)

        def filling(order: Any) -> float:
            # Each label has its least probability, and what is left goes to those that come first.
            room = (most - least)[order]
            added = np.clip(1 - least.sum() - (room.cumsum() - room), 0, room)
            return float(np.average(numbers[order], weights=least[order] + added))

        rising = np.argsort(numbers)
        return filling(rising), filling(rising[::-1])

    def nearby(self, masses: Floats) -> Floats:
        """Return, for each label, the mass of its own number and the next one on each side."""
        ranks = np.unique(self.numbers, return_inverse=True)[1]
        found: Floats = (abs(ranks[:, None] - ranks) <= 1) @ masses
        return found


def rating_details(labels: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    """Return the numbers' part of a ``ModelInfo``, if the labels have any."""
    if not isinstance(labels, Ratings):
        return ()
    return (("ratings", ", ".join(f"{number:.15g}" for number in labels.numbers)),)


def expected_rating(outputs: Outputs, labels: tuple[str, ...]) -> Outputs:
    """Weigh the labels' numbers by their probabilities. Plain labels' outputs stay as they are."""
    if not isinstance(labels, Ratings):
        return outputs

    def bounded(meta: AnswerMetadata) -> AnswerMetadata:
        if not meta.low:
            return meta
        least, most = labels.extremes(np.array(meta.low), np.array(meta.high))
        return replace(meta, low=(least,), high=(most,))

    return Outputs(
        (RATING,),
        "scores",
        outputs.on("probability") @ np.array(labels.numbers)[:, None],
        metadata=tuple(map(bounded, outputs.metadata)),
        rated_from=outputs.kind,
        limits=labels.limits,
    )
