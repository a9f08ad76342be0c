"""The Information Transfer Rate: how much a person's answers say of the truth, per second."""

from collections import Counter
from collections.abc import Hashable, Iterable
from math import log2

import numpy as np
from numpy.typing import ArrayLike

from chunkwise.errors import InputError, brief


def information_transfer_rate(
    truth: Iterable[Hashable], answers: Iterable[Hashable], seconds: ArrayLike
) -> float:
    """Return the mutual information of answers and truth, in bits, over an answer's mean time.

        I = Σ p(true, answer) · log₂ [p(true, answer) / (p(true) · p(answer))]

    Args:
        truth: The true class of each question, of any number of classes.
        answers: One person's answer to each.
        seconds: The time that each answer took, or their mean.
    """
    try:
        pairs = Counter(zip(truth, answers, strict=True))
        times = np.asarray(seconds, dtype=np.float64)
    except (TypeError, ValueError):
        pairs, times = Counter(), np.empty(0)
    if not (total := pairs.total()) or times.shape not in ((), (total,)):
        raise InputError("Give a true label, an answer and a time for each question, at least one.")
    if not (np.isfinite(times).all() and times.min() >= 0 and times.mean() > 0):
        raise InputError(f"seconds must be times above 0, not {brief(seconds)}.")
    of_truth, of_answer = Counter[Hashable](), Counter[Hashable]()
    for (true, answer), count in pairs.items():
        of_truth[true] += count
        of_answer[answer] += count
    bits = sum(
        count / total * log2(count * total / (of_truth[true] * of_answer[answer]))
        for (true, answer), count in pairs.items()
    )
    return max(bits, 0.0) / float(times.mean())
