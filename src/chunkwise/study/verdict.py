"""Do highlights help? Each kind against none, with one correction for all the tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import expm1

import numpy as np

from chunkwise.metrics.intervals import Interval
from chunkwise.study import statements
from chunkwise.study.inference import difference_of_means
from chunkwise.study.measures import MEASURES

FEWEST = 3  # people in a condition; two say next to nothing of how people differ
AS_ACCURATE = 0.05  # the most by which two accuracies may differ and be called the same


@dataclass(frozen=True)
class Group:
    """These are the people who count in one condition."""

    values: Mapping[str, Sequence[float]]  # of each person, by measure
    answers: int


@dataclass(frozen=True)
class Effect:
    """This is what one kind of highlight did, against none."""

    outcome: str  # "helps", "partly", "mixed", "harms", "unclear" or "too few"
    sentence: str
    findings: dict[str, str]  # by measure: "better", "worse", "unclear"; accuracy may be "same"
    # Accuracy and rate less the control's, and time as a share of the control's, less 1.
    # All the intervals of a verdict hold together, with a chance of 1 - alpha.
    differences: dict[str, Interval]


@dataclass(frozen=True)
class Verdict:
    answer: str
    control: str | None
    effects: dict[str, Effect]
    tests: int
    alpha: float


def judge(groups: Mapping[str, Group], control: str | None, alpha: float) -> Verdict:
    if control is None:
        return Verdict(
            statements.NO_CONTROL if groups else statements.answer({}), None, {}, 0, alpha
        )
    enough = {name for name, group in groups.items() if len(group.values["time"]) >= FEWEST}
    tested = enough - {control} if control in enough else set()
    tests = len(MEASURES) * len(tested)
    effects = {
        name: _effect(name, groups[control], group, alpha / tests)
        if name in tested
        else Effect("too few", statements.too_few(name, FEWEST), {}, {})
        for name, group in groups.items()
        if name != control
    }
    outcomes = {name: (each.outcome, each.findings) for name, each in effects.items()}
    return Verdict(statements.answer(outcomes), control, effects, tests, alpha)


def _effect(name: str, control: Group, group: Group, alpha: float) -> Effect:
    def both(measure: str) -> list[np.ndarray]:
        return [np.array(each.values[measure]) for each in (control, group)]

    logs = difference_of_means(list(map(np.log, both("time"))), alpha)
    # With a few people far apart, an end can be too large for a float.
    ends = (expm1(min(end or 0, 50)) for end in (logs.value, logs.low, logs.high))
    differences = {
        "accuracy": _in_accuracy(both("accuracy"), (control.answers, group.answers), alpha),
        "time": Interval(next(ends), next(ends), next(ends), logs.count),
        "rate": difference_of_means(both("rate"), alpha),
    }
    findings = {measure: _finding(measure, each) for measure, each in differences.items()}
    may_cost_accuracy = (differences["accuracy"].low or 0) < -AS_ACCURATE
    sentence = statements.sentence(name, findings, differences)
    return Effect(_outcome(findings, may_cost_accuracy), sentence, findings, differences)


def _in_accuracy(both: list[np.ndarray], answers: tuple[int, int], alpha: float) -> Interval:
    # People who all score alike do not prove that everyone would: allow for two answers more.
    least = sum(2 / each**2 for each in answers)
    found = difference_of_means(both, alpha, least, within=1)
    if _finding("accuracy", found) in ("better", "worse"):
        # Nor may their likeness make a difference of what the paper's test puts down to luck.
        share = np.concatenate(both).mean()
        by_luck = sum(share * (1 - share) / each for each in answers)
        return difference_of_means(both, alpha, max(least, by_luck), within=1)
    return found


def _finding(measure: str, difference: Interval) -> str:
    low, high = difference.low or 0, difference.high or 0
    if low > 0 or high < 0:
        return "better" if (low > 0) != (measure == "time") else "worse"
    return "same" if measure == "accuracy" and max(-low, high) <= AS_ACCURATE else "unclear"


def _outcome(findings: dict[str, str], may_cost_accuracy: bool) -> str:
    is_better, is_worse = (word in findings.values() for word in ("better", "worse"))
    if is_worse:
        # Speed is no gain when it costs right answers, unless more information comes a second.
        is_haste = findings["accuracy"] == "worse" and findings["rate"] != "better"
        return "mixed" if is_better and not is_haste else "harms"
    if is_better:
        return "partly" if may_cost_accuracy else "helps"
    return "unclear"
