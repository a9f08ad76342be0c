"""Proof that the game is the user's own model on the user's own text."""

import numpy as np

from chunkwise.errors import ModelError
from chunkwise.models.base import Reading, check_same_labels
from chunkwise.models.outputs import Outputs

# Past this a float32 probability has too few digits left to compare.
SUREST_LOG_ODDS = 8.0
NOT_DETERMINISTIC = "The model is not deterministic"


def self_check(reading: Reading, may_call_again: bool) -> str | None:
    """Compare the score with nothing removed to a plain call. Returns a warning, if one is due."""
    precision = reading.model.precision
    plain = reading.plain()
    difference = difference_between(reading.whole(), plain)
    if difference <= precision:
        return None
    if (
        reading.has_own_route
        and may_call_again
        and difference_between(plain, reading.plain()) <= precision
    ):
        raise ModelError(
            f"A plain call of the model differs by {difference:.3g} from the score about to be "
            "explained, so it does more than tokenize and classify. Wrap it in a function of a "
            "list of texts."
        )
    return noise_warning(difference, "text")


def noise_warning(difference: float, noun: str) -> str:
    return (
        f"{NOT_DETERMINISTIC}: two calls on the same {noun} differed by "
        f"{difference:.3g}. The values carry that noise, and their intervals may be too narrow."
    )


def difference_between(first: Outputs, second: Outputs) -> float:
    check_same_labels(first, second)
    if first.kind == "scores":  # of unknown size, so relative
        size = max(abs(first.values).max(), abs(second.values).max(), 1e-3)
        return float(abs(first.values - second.values).max() / size)
    both = np.clip([first.on("log-odds"), second.on("log-odds")], -SUREST_LOG_ODDS, SUREST_LOG_ODDS)
    return float(abs(both[0] - both[1]).max())
