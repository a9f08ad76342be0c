"""What any explanation may have to say about itself, in words for the person who asked."""

from chunkwise.explanation.parts import Outcome
from chunkwise.metrics.score import MOST_CHUNKS_IN_MIND, SHARE_TO_HOLD
from chunkwise.models.outputs import PROBABILITY_FLOOR

HIT_FLOOR = (
    f"The model gave probabilities of 0 or 1, whose log-odds are infinite; they count as "
    f"{PROBABILITY_FLOOR:g} from 0 or 1. The probability scale suits such a model better."
)
VALUES_UNFINISHED = (
    "This explanation is unfinished: its values may still move, and an early estimate's intervals "
    "can be too narrow."
)
REST_UNFINISHED = (
    "This explanation is unfinished: its values are final, but no chunk has been opened or cut."
)


def too_many_chunks(outcome: Outcome, noun: str) -> str | None:
    score = outcome.explainability
    if score is None or score.outputs <= MOST_CHUNKS_IN_MIND:
        return None
    return (
        f"It takes {score.outputs:,} {noun}s to hold {SHARE_TO_HOLD:.0%} of the effect, more than "
        "the 7 ± 2 that a person can keep in mind. Larger chunks would be easier to follow."
    )
