"""The explainability score E of Islam et al.: fewer chunks and less interaction score higher."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import isfinite
from numbers import Real

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.errors import InputError, brief

Weights = tuple[float, float, float]

THIRDS: Weights = (1 / 3, 1 / 3, 1 / 3)
MOST_CHUNKS_IN_MIND = 9  # a person can keep 7 ± 2 chunks in mind
SHARE_TO_HOLD = 0.9  # of the absolute attribution, for ``chunks_needed``
_WEIGHTS_MAY_MISS = 0.005  # the paper's own table has 0.333 three times


def explainability_of_chunks(chunks: float) -> float:
    """Return formula 1: ``1 / N_c``, from 0 to 1."""
    return 1 / _count("chunks", chunks)


def explainability_with_interaction(chunks: float, interaction: float) -> float:
    """Return formula 2: ``1 / N_c + (1 − I)``, from 0 to 2."""
    return explainability_of_chunks(chunks) + 1 - _strength(interaction)


def explainability_unweighted(inputs: float, outputs: float, interaction: float) -> float:
    """Return formula 4: ``1 / N_i + 1 / N_o + (1 − I)``, from 0 to 3."""
    return sum(_terms(inputs, outputs, interaction))


def explainability(
    inputs: float, outputs: float, interaction: float, weights: Iterable[float] = THIRDS
) -> float:
    """Return formula 5: ``w₁ / N_i + w₂ / N_o + w₃ (1 − I)``, from 0 to 1.

    Args:
        inputs: N_i, the chunks that go into the model.
        outputs: N_o, the chunks that the explanation is given in.
        interaction: I, from 0 to 1, as ``cw.interaction_strength(...).value`` gives it.
        weights: Three that add up to 1 within 0.005. They are used as given.
    """
    return sum(_weighted(_terms(inputs, outputs, interaction), checked_weights(weights)))


@dataclass(frozen=True)
class Explainability:
    """The score E and its parts, which matter because the first two terms tend to decide it."""

    inputs: int
    outputs: int
    interaction: float
    weights: Weights = THIRDS

    @property
    def terms(self) -> tuple[float, ...]:
        """Return ``w₁ / N_i``, ``w₂ / N_o`` and ``w₃ (1 − I)``."""
        return _weighted(_terms(self.inputs, self.outputs, self.interaction), self.weights)

    @property
    def value(self) -> float:
        return sum(self.terms)

    def to_dict(self) -> dict[str, object]:
        return {"value": self.value, "terms": self.terms, **vars(self)}


def chunks_needed(values: Floats) -> int:
    """Return the fewest chunks that hold 90% of the absolute attribution; 1 if there is none."""
    held = np.cumsum(np.sort(abs(values))[::-1])
    return int(np.searchsorted(held, SHARE_TO_HOLD * held[-1] * (1 - 1e-9))) + 1


def checked_weights(weights: object) -> Weights:
    given = list(weights) if isinstance(weights, Iterable) else []
    if len(given) == 3 and all(_is_number(weight) and weight >= 0 for weight in given):
        first, second, third = map(float, given)
        if round(abs(first + second + third - 1), 12) <= _WEIGHTS_MAY_MISS:
            return first, second, third
    raise InputError(
        f"weights must be three numbers, none negative, that add up to 1, not {brief(weights)}."
    )


def _terms(inputs: float, outputs: float, interaction: float) -> tuple[float, ...]:
    return 1 / _count("inputs", inputs), 1 / _count("outputs", outputs), 1 - _strength(interaction)


def _weighted(terms: tuple[float, ...], weights: Weights) -> tuple[float, ...]:
    return tuple(weight * term for weight, term in zip(weights, terms, strict=True))


def _count(name: str, value: float) -> float:
    if not (_is_number(value) and value >= 1):
        raise InputError(f"{name} is a number of chunks, at least 1, not {brief(value)}.")
    return float(value)


def _strength(value: float) -> float:
    if not (_is_number(value) and 0 <= value <= 1):
        raise InputError(
            f"interaction must be from 0 to 1, not {brief(value)}; the value of "
            "cw.interaction_strength() is clipped to that range."
        )
    return float(value)


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and isfinite(value)
