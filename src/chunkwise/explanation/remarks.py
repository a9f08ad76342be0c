"""Notes on the answers behind an explanation: those that were bounded, odd, or not checked."""

from collections import Counter
from collections.abc import Sequence

from chunkwise.explanation.cache import Evaluator
from chunkwise.models.base import TextModel
from chunkwise.models.outputs import ONLY_LABELS


def notes_on_answers(model: TextModel, scores: Sequence[Evaluator]) -> list[str]:
    answers = [answer for each in scores for answer in each.answers()]
    asides = [batch.asides[at] for batch, at in answers if batch.asides]
    remarks = Counter(remark for aside in asides for remark in aside.remarks)
    notes = [f"In {n:,} of {len(answers):,} answers {it}." for it, n in sorted(remarks.items())]
    if answers and answers[0][0].kind == "one-hot probabilities":
        notes.append(ONLY_LABELS)
    if (recall := scores[0].recall) and recall.unreachable:
        notes.append(
            "Every answer is from the cache, and the server could not be asked whether its model "
            f"is still the same: {recall.unreachable}"
        )
    elif recall and recall.has_set_aside:
        notes.append(
            "The model no longer gives the answers that the cache holds for it, so it was asked "
            "afresh. Those answers are kept, and serve again if the earlier model comes back."
        )
    return notes
