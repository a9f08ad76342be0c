"""From a model's answers with and without some text, to the figures of a ``Reliance``."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from chunkwise.explainers.text.decisions import TextDecision
from chunkwise.metrics.intervals import Interval, wilson
from chunkwise.models.outputs import written_decision
from chunkwise.runs.reliance.record import Reliance, Trial


class Answered(NamedTuple):
    """The model's two answers about one document."""

    id: str
    key: Hashable  # the same for copies of a text
    text: str  # that was cut or inserted
    with_it: TextDecision
    without: TextDecision
    truth: frozenset[str] | None
    document: str = ""


def tallied(answers: Sequence[Answered], label: str | None, **facts: Any) -> Reliance:
    """``label`` is by default the one that the text pushes most. ``facts`` are the other fields."""
    if answers and label is None:
        label = _most_pushed(answers)
    trials = [_trial(it, str(label)) for it in answers]
    keyed = [(it.key, trial) for it, trial in zip(answers, trials, strict=True)]
    decided = [(key, it.decisions, it.truth) for key, it in keyed if it.decisions]
    judged = [each for each in decided if each[2] is not None]
    labels = tuple({name: None for it in answers for name in it.with_it.labels})
    return Reliance(
        trials=tuple(sorted(trials, key=lambda it: (not it.changed, -abs(it.effect)))),
        share=share_of([(key, was != now) for key, (was, now), _ in decided]),
        label=label,
        rivals=labels if len(labels) == 2 and answers[0].with_it.exclusive else (),
        scale=answers[0].with_it.scale if answers else "probability",
        effect=_mean_of([(key, it.effect) for key, it in keyed]),
        accuracy_with=share_of([(key, both[0] == truth) for key, both, truth in judged]),
        accuracy_without=share_of([(key, both[1] == truth) for key, both, truth in judged]),
        **facts,
    )


def _trial(it: Answered, label: str) -> Trial:
    was, now = it.with_it.predicted_labels, it.without.predicted_labels
    return Trial(
        it.id,
        it.text,
        None if was is None or now is None else (written_decision(was), written_decision(now)),
        # A function that gives only labels has not been seen to give all of them every time.
        (it.with_it.scores.get(label, 0.0), it.without.scores.get(label, 0.0)),
        None if it.truth is None else written_decision(it.truth),
        it.document,
    )


def _most_pushed(answers: Sequence[Answered]) -> str:
    """Of rival labels, return the one that gains most; of others, the one that moves most."""
    totals = defaultdict[str, float](float)
    for it in answers:
        for sign, decision in ((1, it.with_it), (-1, it.without)):
            for label, score in decision.scores.items():
                totals[label] += sign * score
    are_rivals = answers[0].with_it.exclusive
    return max(totals, key=lambda label: totals[label] if are_rivals else abs(totals[label]))


def share_of(keyed: Sequence[tuple[Hashable, bool]]) -> Interval | None:
    if not keyed:
        return None
    share = sum(holds for _, holds in keyed) / len(keyed)
    return Interval(share, *wilson(share, _effective_size(keyed)), len(keyed))


def _mean_of(keyed: Sequence[tuple[Hashable, float]]) -> Interval | None:
    from scipy.special import stdtrit

    if not keyed:
        return None
    values, size = np.array([value for _, value in keyed]), _effective_size(keyed)
    mean = float(values.mean())
    if size < 2:
        return Interval(mean, None, None, len(keyed))
    margin = float(stdtrit(size - 1, 0.975) * values.std()) / sqrt(size - 1)
    return Interval(mean, mean - margin, mean + margin, len(keyed))


def _effective_size(keyed: Sequence[tuple[Hashable, object]]) -> float:
    """Copies all count in a figure, but tell no more than one of them does. This is Kish's size."""
    return len(keyed) ** 2 / sum(count**2 for count in Counter(it for it, _ in keyed).values())
