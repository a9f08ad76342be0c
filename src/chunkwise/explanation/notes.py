"""What an explanation has to say about itself, in words for the person who asked."""

from chunkwise.attribution.shapley import budget_advice
from chunkwise.errors import counted
from chunkwise.explanation.layout import Layout
from chunkwise.explanation.methods import IG_TOLERANCE, Shares
from chunkwise.explanation.record import Outcome
from chunkwise.explanation.settings import Settings
from chunkwise.metrics.score import MOST_CHUNKS_IN_MIND, SHARE_TO_HOLD
from chunkwise.models.outputs import PROBABILITY_FLOOR
from chunkwise.text.spans import encodable

HIT_FLOOR = (
    f"The model gave probabilities of 0 or 1, whose log-odds are infinite; they count as "
    f"{PROBABILITY_FLOOR:g} from 0 or 1. The probability scale suits such a model better."
)


def job(layout: Layout, settings: Settings) -> str:
    chunks, windows = counted(len(layout.chunks), settings.by), len(layout.windows)
    return chunks if windows == 1 else f"{chunks} in {windows:,} windows"


def converged(outcome: Outcome, shares: list[Shares], settings: Settings) -> bool:
    if settings.method == "ig":
        return all(share.settled for share in shares)
    return outcome.error <= settings.tolerance


def shortfall(
    outcome: Outcome, shares: list[Shares], settings: Settings, budget: int
) -> str | None:
    if converged(outcome, shares, settings):
        return None
    if settings.method != "ig":
        wanted = settings.tolerance > 0  # a tolerance of 0 asks for the budget to run out
        return budget_advice(budget, outcome.error, settings.tolerance) if wanted else None
    gap = max(share.gap for share in shares)
    if gap <= IG_TOLERANCE and not settings.tolerance:
        return None
    remedy = "raise steps or leave it out" if settings.steps else "raise the budget"
    return (
        f"Integrated Gradients did not converge: the values miss score − base by {gap:.1%} and "
        f"their estimated error is {outcome.error:.1%}. To go further, {remedy}, or use SHAP."
    )


def too_many_chunks(outcome: Outcome, noun: str) -> str | None:
    score = outcome.explainability
    if score is None or score.outputs <= MOST_CHUNKS_IN_MIND:
        return None
    return (
        f"It takes {score.outputs:,} {noun}s to hold {SHARE_TO_HOLD:.0%} of the effect, more than "
        "the 7 ± 2 that a person can keep in mind. Larger chunks would be easier to follow."
    )


def unread(layout: Layout, settings: Settings) -> str | None:
    if not layout.unread:
        return None
    missed = sum(span.end - span.start for span in layout.unread)
    total = len(layout.document.text)
    remedy = ' To explain it all, use windows (--long windows, or long="windows").'
    return (
        f"The model did not read {missed:,} of the text's {total:,} characters, which are past "
        f"its window.{remedy if settings.long == 'truncate' else ''}"
    )


def remarks(layout: Layout, settings: Settings) -> list[str]:
    readings = [window.reading for window in layout.windows]
    text = layout.document.text
    found = []
    if len(readings) > 1:
        found.append(
            f"The text is too long to be read at once. What is explained is the mean of the "
            f"model's {settings.scale} over {len(readings):,} windows, each read alone."
        )
    if settings.scale == "log-odds" and any(reading.hit_floor for reading in readings):
        found.append(HIT_FLOOR)
    if not readings[0].has_own_route and (settings.by == "token" or settings.method != "shap"):
        found.append("This model's tokenizer is not known, so words stand for its tokens.")
    if readings[0].has_own_route and encodable(text) != text:
        found.append("The text has broken characters (lone surrogates); the model read them as �.")
    return found
