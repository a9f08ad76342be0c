"""Putting a corpus's edits to a model, and seeing whether it repeats itself."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from chunkwise.errors import DeviceError, InputError, ModelError, blaming_the_device
from chunkwise.explainers.text.decisions import Decider, TextDecision
from chunkwise.progress import progress_bar
from chunkwise.runs.reliance.edits import Edit
from chunkwise.text.document import Document

_AT_ONCE = 16  # documents, so that both versions of each make up a usual batch
_FAILURES_IN_A_ROW = 10
# The changed documents that are asked about again. Noise in a score shows on nearly any repeat,
# but a label that is drawn at random comes again at least half the time.
REPEATS_OF_LABELS, _REPEATS_OF_SCORES = 5, 2

Answer = tuple[TextDecision, ...] | str  # one for each version of a document, or why it failed


class Question(NamedTuple):
    """A distinct document's edit, and what the model reads of each version of it."""

    edit: Edit
    versions: tuple[list[Document], ...]  # with, and without

    @property
    def calls(self) -> int:
        return sum(map(len, self.versions))


def answers_to(decider: Decider, questions: Sequence[Question], progress: bool) -> Iterator[Answer]:
    """Yield the answers in order. A document on which the model fails does not stop the others."""
    failures = 0
    with progress_bar("Asking the model", progress) as advance:
        for start in range(0, len(questions), _AT_ONCE):
            for answer in _together(decider, questions[start : start + _AT_ONCE]):
                failures = failures + 1 if isinstance(answer, str) else 0
                if failures == _FAILURES_IN_A_ROW:
                    raise ModelError(
                        f"Stopped, since {failures} documents in a row failed. The last: {answer}"
                    )
                yield answer
            advance(min(start + _AT_ONCE, len(questions)), len(questions))


def _together(decider: Decider, questions: Sequence[Question]) -> Iterator[Answer]:
    try:
        with blaming_the_device():
            found = iter(decider.decide([it for each in questions for it in each.versions]))
    except DeviceError:
        raise
    except (InputError, ModelError) as error:
        if len(questions) == 1:
            yield str(error)
        else:
            for question in questions:
                yield from _together(decider, [question])
    else:
        yield from (tuple(next(found) for _ in each.versions) for each in questions)


def is_noisy(
    decider: Decider, answered: Sequence[tuple[Question, tuple[TextDecision, ...]]], slack: float
) -> bool:
    """Ask again about a few documents whose decision changed, which is where noise would show.

    ``slack`` is how far two scores of a steady model may differ.
    """
    changed = [it for it in answered if TextDecision.differs_from(*it[1])]
    gives_labels = all(set(it.scores.values()) <= {0, 1} for _, both in changed for it in both)
    changed = changed[: REPEATS_OF_LABELS if gives_labels else _REPEATS_OF_SCORES]
    again = answers_to(decider, [question for question, _ in changed], progress=False)
    return any(
        _differ(first, second, slack)
        for (_, earlier), later in zip(changed, again, strict=True)
        if not isinstance(later, str)
        for first, second in zip(earlier, later, strict=True)
    )


def _differ(first: TextDecision, second: TextDecision, slack: float) -> bool:
    return first.differs_from(second) or any(
        abs(score - second.scores.get(label, 0.0)) > slack * max(abs(score), 1)
        for label, score in first.scores.items()
    )
