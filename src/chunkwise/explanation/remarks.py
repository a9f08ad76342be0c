"""Notes on the answers behind an explanation: those that were bounded, odd, or from long ago."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime

from chunkwise.explanation.cache import Scores
from chunkwise.models.base import TextModel
from chunkwise.models.outputs import ONLY_LABELS


def notes_on_answers(model: TextModel, scores: Sequence[Scores]) -> list[str]:
    answers = [answer for each in scores for answer in each.answers()]
    asides = [batch.asides[at] for batch, at in answers if batch.asides]
    remarks = Counter(remark for aside in asides for remark in aside.remarks)
    notes = [f"In {n:,} of {len(answers):,} answers {it}." for it, n in sorted(remarks.items())]
    if answers and answers[0][0].kind == "one-hot probabilities":
        notes.append(ONLY_LABELS)
    shelf = scores[0].shelf
    if model.is_remote and shelf and shelf.oldest < model.loaded_at:
        since = datetime.fromtimestamp(shelf.oldest, UTC)
        notes.append(
            f"Answers stored since {since:%Y-%m-%d %H:%M} UTC were taken from the cache, and the "
            "server was not asked again. If its model has changed, give a new revision."
        )
    return notes
