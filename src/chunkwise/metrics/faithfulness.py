"""Whether the model really depends on the chunks that an attribution ranks highest."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from chunkwise.arrays import Floats, Indices, Masks

# Coalitions -> the model's confidence in its original label, and whether it still predicts it.
LabelConfidence = Callable[[Masks], tuple[Floats, Masks]]

_STEPS_AT_ONCE = 8


@dataclass(frozen=True)
class Faithfulness:
    """Three measures of how far the model depends on the top of one ranking of chunks."""

    infidelity: float  # the share of tokens dropped before the label changes; 1 if it never does
    never_changed: float  # 1 or 0 for one ranking
    comprehensiveness: float  # confidence lost without the top chunks: higher is better
    sufficiency: float  # confidence lost with only the top chunks: lower is better


def faithfulness(judge: LabelConfidence, order: Indices, shares: Floats, top: int) -> Faithfulness:
    """Measure infidelity (Zafar et al., appendix F), comprehensiveness and sufficiency (ERASER).

    ``order`` ranks the chunks, ``shares`` is each one's share of the text's tokens, and ``top`` is
    how many chunks count as the top.
    """
    place = np.argsort(order)
    (whole, without, only), _ = judge(np.array([place >= 0, place >= top, place < top]))
    lost = float(whole - without), float(whole - only)
    for start in range(1, len(order) + 1, _STEPS_AT_ONCE):
        dropped = np.arange(start, min(start + _STEPS_AT_ONCE, len(order) + 1))
        if not (holds := judge(place >= dropped[:, None])[1]).all():
            return Faithfulness(float(shares[order[: dropped[holds.argmin()]]].sum()), 0, *lost)
    return Faithfulness(1, 1, *lost)
