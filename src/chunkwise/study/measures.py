"""What the verdict compares of each person: accuracy, time and a corrected information rate."""

from collections import Counter
from collections.abc import Hashable, Sequence
from functools import lru_cache
from math import ceil, exp, lgamma, log2

from chunkwise.metrics.information import information_transfer_rate
from chunkwise.study.answers import Answer


def measures_of(answers: Sequence[Answer]) -> dict[str, float]:
    truth, given, _, seconds = zip(*answers, strict=True)
    time = without_pauses(seconds)
    bits = information_transfer_rate(truth, given, 1) - bits_by_chance(truth, given)
    right = sum(each.answer == each.truth for each in answers)
    return {"accuracy": right / len(answers), "time": time, "rate": bits / time}


def without_pauses(seconds: Sequence[float]) -> float:
    """Return the mean time, with the slowest fifth counted as the next slowest.

    A median would also survive a pause, but is blind to time lost on the harder half of the texts.
    """
    ordered = sorted(seconds)
    longest = ordered[max(len(ordered) - ceil(len(ordered) / 5) - 1, 0)]
    if longest == 0:  # the mean must stay above 0, since its logarithm is taken
        longest = ordered[-1]
    return sum(min(each, longest) for each in ordered) / len(ordered)


def bits_by_chance(truth: Sequence[Hashable], answers: Sequence[Hashable]) -> float:
    """Return the mean mutual information over every shuffle of these answers.

    A guesser's answers are one such shuffle, so subtracting this gives guessers a mean of 0 bits.
    """
    of_truth, of_answer = Counter(truth).values(), Counter(answers).values()
    return sum(_expected_term(row, column, len(truth)) for row in of_truth for column in of_answer)


@lru_cache(maxsize=10_000)
def _expected_term(row: int, column: int, total: int) -> float:
    """Return one cell's part of that mean. Given the margins, its count is hypergeometric."""

    def log_ways(of: int, chosen: int) -> float:
        return lgamma(of + 1) - lgamma(chosen + 1) - lgamma(of - chosen + 1)

    def chance(count: int) -> float:
        ways = log_ways(row, count) + log_ways(total - row, column - count)
        return exp(ways - log_ways(total, column))

    counts = range(max(row + column - total, 1), min(row, column) + 1)
    return sum(chance(n) * n / total * log2(n * total / (row * column)) for n in counts)
