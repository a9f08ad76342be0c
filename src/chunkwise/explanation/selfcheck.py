"""Proof that the game is the user's own model on the user's own input."""

import numpy as np

from chunkwise.errors import ModelError
from chunkwise.explanation.subject import Subject
from chunkwise.models.outputs import Outputs, check_same_labels

# Past this a float32 probability has too few digits left to compare.
SUREST_LOG_ODDS = 8.0
NOT_DETERMINISTIC = "The model is not deterministic"


def self_check(subject: Subject, may_call_again: bool) -> str | None:
    """Compare the score with nothing hidden to a plain call. Return a warning, if one is due."""
    precision, game = subject.precision, subject.games[0]
    whole, plain = game.whole(), subject.plain()
    if subject.meter.recalled and (
        whole.labels != plain.labels or _difference(whole, plain) > precision
    ):
        subject.of_whole.forget()  # the model has changed since the cache's scores were made
        whole = game.whole()
    if (difference := _difference(whole, plain)) <= precision:
        return None
    if (
        subject.has_own_route
        and may_call_again
        and _difference(plain, subject.plain()) <= precision
    ):
        raise ModelError(
            f"A plain call of the model differs by {difference:.3g} from the score about to be "
            "explained, so it does more than tokenize and classify. Wrap it in a function of a "
            "list of texts."
        )
    return (
        f"{NOT_DETERMINISTIC}: two calls on the same {subject.kind} differed by "
        f"{difference:.3g}. The values carry that noise, and their intervals may be too narrow."
    )


def _difference(first: Outputs, second: Outputs) -> float:
    check_same_labels(first, second)
    if first.kind == "scores":  # of unknown size, so relative
        size = max(abs(first.values).max(), abs(second.values).max(), 1e-3)
        return float(abs(first.values - second.values).max() / size)
    both = np.clip([first.on("log-odds"), second.on("log-odds")], -SUREST_LOG_ODDS, SUREST_LOG_ODDS)
    return float(abs(both[0] - both[1]).max())
