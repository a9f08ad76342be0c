"""How many people a study needs to find a given difference in accuracy."""

from dataclasses import dataclass
from math import asin, ceil, sqrt
from statistics import NormalDist

from chunkwise.errors import InputError, brief

_TESTS = 6  # among which the verdict shares alpha: two kinds of highlight, on three measures


@dataclass(frozen=True)
class Size:
    accuracies: tuple[float, ...]
    correlation: float  # between two answers of one person
    alpha: float
    beta: float
    participants: int  # in each condition


def independent_answers(first: float, second: float, alpha: float, beta: float) -> float:
    """Count the answers a group needs in a two-sided test of proportions, by Cohen's h."""
    h, z = 2 * asin(sqrt(first)) - 2 * asin(sqrt(second)), NormalDist().inv_cdf
    return 2 * ((z(1 - alpha / 2) + z(1 - beta)) / h) ** 2


def size_for(
    accuracies: tuple[float, ...], correlation: float, questions: int, alpha: float, beta: float
) -> Size:
    in_range = len(accuracies) == 2 and all(0 <= each <= 1 for each in accuracies)
    if not in_range or abs(accuracies[0] - accuracies[1]) < 1e-4:
        raise InputError(
            f"The effect must be two different accuracies, not {brief(accuracies)}; give "
            "--effect 0.80,0.85, say."
        )
    if not (1e-9 < alpha < 0.5 and 1e-9 < beta < 0.5 and 0 <= correlation <= 1):
        raise InputError("alpha and beta must be between 0 and 0.5, and correlation from 0 to 1.")
    answers = independent_answers(accuracies[0], accuracies[1], alpha / _TESTS, beta)
    people = answers * (1 + (questions - 1) * correlation) / questions
    # Guenther's correction: the spread between people has to be estimated from these few.
    people += NormalDist().inv_cdf(1 - alpha / _TESTS / 2) ** 2 / 4
    return Size(accuracies, correlation, alpha, beta, max(ceil(people), 2))
