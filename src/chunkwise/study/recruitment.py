"""How many people a study needs, and how it may be looked at while they come.

A running study's results can be seen at any time, and its owner stops once they like them. So each
test has one main look, at a number of people that does not depend on the difference seen, and that
look gets most of alpha. The rest pays for intervals that hold at all other sizes at once.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import asin, ceil, erfc, log, sqrt
from statistics import NormalDist, variance

from chunkwise.errors import InputError, brief, counted

MAIN_SHARE = 0.9  # of a test's alpha
_TESTS = 6  # among which the verdict shares alpha: two kinds of highlight, on three measures
_MIXTURE = 30  # makes the other looks' intervals least wasteful at about half of the plan
_NEAR_ENOUGH = 1.15  # a plan that falls short by less has nearly its power, and is kept
_FEWEST_FOR_SPREAD = 10  # degrees of freedom
_quantile = NormalDist().inv_cdf


@dataclass(frozen=True)
class SampleSize:
    """How many people a study needs, with the assumptions behind that number."""

    accuracies: tuple[float, ...]
    correlation: float  # between two answers of one person
    alpha: float
    beta: float
    participants: int  # in each condition


@dataclass(frozen=True)
class Recruitment:
    """How many people it takes to find a difference in accuracy, given how much they differ."""

    difference: float
    needed: int  # in each condition
    more: dict[str, int]  # by condition
    sentence: str


def size_for(
    accuracies: tuple[float, ...], correlation: float, questions: int, alpha: float, beta: float
) -> SampleSize:
    """Return how many people it takes to tell two accuracies apart, with a power of 1 - beta."""
    in_range = len(accuracies) == 2 and all(0 <= each <= 1 for each in accuracies)
    if not in_range or abs(accuracies[0] - accuracies[1]) < 1e-4:
        raise InputError(
            f"The effect must be two different accuracies, not {brief(accuracies)}; give "
            "`effect=0.80,0.85`, say."
        )
    if not (1e-9 < alpha < 0.5 and 1e-9 < beta < 0.5 and 0 <= correlation <= 1):
        raise InputError("alpha and beta must be between 0 and 0.5, and correlation from 0 to 1.")
    # On the scale of Cohen's h, one answer has a variance of 1 whatever the accuracy.
    h = 2 * asin(sqrt(accuracies[0])) - 2 * asin(sqrt(accuracies[1]))
    of_a_person = (1 + (questions - 1) * correlation) / questions
    people = people_for(h, of_a_person, MAIN_SHARE * alpha / _TESTS, beta)
    return SampleSize(accuracies, correlation, alpha, beta, people)


def people_for(difference: float, of_a_person: float, alpha: float, beta: float) -> int:
    """Count the people that each of two groups needs in a t-test, given a person's variance."""
    z = -_quantile(alpha / 2)
    people = 2 * of_a_person * ((z - _quantile(beta)) / difference) ** 2
    # Guenther's correction: the spread between people has to be estimated from these few.
    return max(ceil(people + z**2 / 4), 2)


def level_at_any_time(alpha: float, share_of_plan: float) -> float:
    """Return the level for a test that may be repeated as people come, and errs by alpha in all.

    This is Robbins's normal mixture boundary.
    """
    grown = _MIXTURE * share_of_plan
    z = sqrt((1 + 1 / grown) * (log(1 + grown) - 2 * log(alpha)))
    return max(erfc(z / sqrt(2)), 1e-100)


def for_study(
    accuracies: Mapping[str, Sequence[float]], plan: SampleSize, alpha: float
) -> Recruitment:
    """Size a study again by its spread. ``accuracies`` are people's, in the order they finished.

    Only the planned people count, so that the number stands still once they have come.
    """
    difference, planned = abs(plan.accuracies[0] - plan.accuracies[1]), plan.participants
    level, needed, why = MAIN_SHARE * alpha / _TESTS, planned, ""
    spread = _pooled_variance([each[:planned] for each in accuracies.values()])
    if spread and (found := people_for(difference, spread, level, plan.beta)) > (
        _NEAR_ENOUGH * planned
    ):
        power = NormalDist().cdf(difference / sqrt(2 * spread / planned) + _quantile(level / 2))
        needed = found
        why = (
            f" People differ more than was expected, so the planned {planned:,} would have a "
            f"chance of only {power:.0%}."
        )
    more = _shortfall(accuracies, needed)
    opening = _takes(difference, needed, plan.beta)
    if any(more.values()):
        sentence = (
            f"The study needs {_in_all(more)}. {opening}{why} Until they have finished, only a "
            "large effect on accuracy can show. Looking early does not add to the chance of a "
            "false alarm."
        )
    else:
        sentence = (
            f"The study needs no more people. {opening} To look for a smaller difference, create "
            "a new study."
        )
    return Recruitment(difference, needed, more, sentence)


def for_table(
    accuracies: Mapping[str, Sequence[float]], difference: float, level: float, beta: float
) -> Recruitment | None:
    """Size a table of answers. It has no plan, so its one look has used up all of alpha."""
    if not (spread := _pooled_variance(list(accuracies.values()))):
        return None
    needed = people_for(difference, spread, level, beta)
    more, opening = _shortfall(accuracies, needed), _takes(difference, needed, beta)
    sentence = f"{opening} These answers have that many."
    if any(more.values()):
        sentence = (
            f"{opening} That is {_in_all(more)} than these answers have. Recruit the whole number "
            "afresh: adding people to a table that has been judged raises the chance of a false "
            "alarm."
        )
    return Recruitment(difference, needed, more, sentence)


def _pooled_variance(groups: Sequence[Sequence[float]]) -> float | None:
    """Return the variance within conditions, which says nothing of the difference between them."""
    groups = [each for each in groups if len(each) > 1]
    freedom = sum(len(each) - 1 for each in groups)
    if freedom < _FEWEST_FOR_SPREAD:
        return None
    return sum(variance(each) * (len(each) - 1) for each in groups) / freedom


def _shortfall(accuracies: Mapping[str, Sequence[float]], needed: int) -> dict[str, int]:
    return {name: max(needed - len(each), 0) for name, each in accuracies.items()}


def _takes(difference: float, needed: int, beta: float) -> str:
    return (
        f"Finding a difference of {100 * difference:.3g} points in accuracy, with a chance of "
        f"about {1 - beta:.0%}, takes {needed:,} people in each condition."
    )


def _in_all(more: Mapping[str, int]) -> str:
    total = counted(sum(more.values()), "more participant")
    if len(set(more.values())) == 1:
        return f"{total} ({max(more.values()):,} in each condition)"
    return f"{total} ({', '.join(f'{count:,} in {name}' for name, count in more.items() if count)})"
