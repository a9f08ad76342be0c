"""The analysis of a study's answers: the verdict, then Table 3 and the tests of Zafar et al."""

import json
from collections.abc import Callable
from dataclasses import dataclass, fields
from itertools import combinations
from math import exp
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from chunkwise.errors import InputError, brief, find_name
from chunkwise.formats import dump
from chunkwise.metrics.information import information_transfer_rate
from chunkwise.metrics.intervals import Interval
from chunkwise.notes import Note
from chunkwise.study.answers import Answer, Answers, Person
from chunkwise.study.inference import Fractions, Test, clustered, compare, within_person_correlation
from chunkwise.study.options import StudyOptions
from chunkwise.study.recruitment import Recruitment, for_study, for_table
from chunkwise.study.store import CONDITIONS
from chunkwise.study.verdict import AS_ACCURATE, MEASURES, Group, Verdict, judge, measures_of
from chunkwise.version import __version__

FORMAT_VERSION = 1
_SIMULATED = "simulated"  # how the id of a scripted participant starts
_CONTROLS = ("control", "none", "no_highlights")
_UNEVEN = 0.2  # a gap between two conditions' shares of people left out that is worth a note


@dataclass(frozen=True)
class Condition:
    """The figures of one condition: no highlights, or one kind."""

    participants: int  # who finished and passed the attention checks
    unfinished: int
    inattentive: int
    answers: int
    correct: int
    # accuracy, seconds (for the whole survey), itr; with predictions, also simulatability and
    # followed_wrong
    figures: dict[str, Interval]
    deviations: dict[str, float]  # the paper's ±: over answers for accuracy, else over people
    each: dict[str, list[float]]  # every participant's accuracy, seconds and itr
    medians: dict[str, float]  # of those
    measures: dict[str, Interval]  # that the verdict compares: accuracy, time, rate
    by_person: dict[str, list[float]]  # every participant's value of those


@dataclass(frozen=True)
class Analysis:
    verdict: Verdict
    source: str
    simulated: bool
    planned: int | None  # participants in each condition
    recruitment: Recruitment | None  # None for a table too small to show its spread
    conditions: dict[str, Condition]
    overall: Test | None
    pairwise: list[Test]
    correlation: float  # between two answers of one person
    notes: list[str]
    version: str = __version__

    def to_json(self, indent: int | None = None) -> str:
        record = {each.name: getattr(self, each.name) for each in fields(Analysis)}
        record = {"format_version": FORMAT_VERSION, **dump(record)}
        return json.dumps(record, indent=indent, allow_nan=False)


def analyse(answers: Answers, alpha: float | None = None, control: str | None = None) -> Analysis:
    plan = answers.plan
    if alpha is None:
        alpha = plan.alpha if plan else StudyOptions.alpha
    if not (isinstance(alpha, Real) and 1e-12 < alpha < 1):
        raise InputError(f"alpha must be between 0 and 1, not {brief(alpha)}.")
    present = {person.condition for person in answers.people}
    names = [name for name in CONDITIONS if name in present] + sorted(present - set(CONDITIONS))
    enrolled = {name: [it for it in answers.people if it.condition == name] for name in names}
    conditions = {name: _condition(people) for name, people in enrolled.items()}
    correct = {
        name: _fractions(counted, _is_correct)
        for name, people in enrolled.items()
        if (counted := list(filter(_is_counted, people)))
    }
    pairs = list(combinations(correct, 2))

    groups: dict[str, Group] = {}
    if plan:  # a study has all its conditions before anyone has joined them
        groups = dict.fromkeys(CONDITIONS, Group(dict.fromkeys(MEASURES, ()), 0))
    groups |= {name: Group(each.by_person, each.answers) for name, each in conditions.items()}
    if control is None:
        control = next((name for name in _CONTROLS if name in groups), None)
    else:
        control = find_name("control condition", control, names)
    accuracies = {name: group.values["accuracy"] for name, group in groups.items()}
    recruitment = None
    if plan:
        recruitment = for_study(accuracies, plan, alpha)
        main_looks = dict.fromkeys(MEASURES, plan.participants) | {"accuracy": recruitment.needed}
        sizes = list(map(len, accuracies.values()))
        if min(sizes) < plan.participants:  # the number needed may still move, so that look waits
            main_looks["accuracy"] = max(recruitment.needed, max(sizes) + 1)
        verdict = judge(groups, control, alpha, main_looks)
    else:
        verdict = judge(groups, control, alpha)
        if verdict.tests:
            level = alpha / verdict.tests
            recruitment = for_table(accuracies, AS_ACCURATE, level, StudyOptions.beta)
    return Analysis(
        verdict=verdict,
        source=answers.source,
        simulated=any(person.name.lower().startswith(_SIMULATED) for person in answers.people),
        planned=plan.participants if plan else None,
        recruitment=recruitment,
        conditions=conditions,
        overall=compare(correct, alpha) if pairs else None,
        pairwise=[compare({it: correct[it] for it in pair}, alpha / len(pairs)) for pair in pairs],
        correlation=within_person_correlation(list(correct.values())),
        notes=[*answers.notes, *_notes_on_dropout(verdict, conditions)],
    )


def _notes_on_dropout(verdict: Verdict, conditions: dict[str, Condition]) -> list[Note]:
    """Warn of uneven dropout: if the slow give up in one condition, the others look faster."""

    def left_out(name: str) -> float:
        gone = conditions[name].unfinished + conditions[name].inattentive
        return gone / (gone + conditions[name].participants)

    control = str(verdict.control)
    return [
        Note(
            "uneven-dropout",
            f"{left_out(name):.0%} of those in {name} are left out, and {left_out(control):.0%} in "
            f"{control}. A difference may come from who stayed, and not from the highlights.",
        )
        for name, effect in verdict.effects.items()
        if effect.outcome not in ("unclear", "too few")
        and abs(left_out(name) - left_out(control)) >= _UNEVEN
    ]


def _is_correct(answer: Answer) -> bool:
    return answer.answer == answer.truth


def _is_counted(person: Person) -> bool:
    return person.finished and person.attentive and bool(person.answers)


def _fractions(
    people: list[Person],
    event: Callable[[Answer], bool],
    among: Callable[[Answer], bool] = lambda _: True,
) -> Fractions:
    """Count for each person the answers with an ``event``, out of those that are ``among``."""
    events = [list(map(event, filter(among, person.answers))) for person in people]
    return np.array([(sum(each), len(each)) for each in events], np.float64).reshape(-1, 2)


def _condition(enrolled: list[Person]) -> Condition:
    people = list(filter(_is_counted, enrolled))
    right = _fractions(people, _is_correct)
    each = {
        "accuracy": (right[:, 0] / right[:, 1]).tolist(),
        "seconds": [sum(it.seconds for it in person.answers) for person in people],
        "itr": list(map(_information_rate, people)),
    }

    def follows(it: Answer) -> bool:
        return it.answer == it.prediction

    shares = {
        "accuracy": right,
        "simulatability": _fractions(people, follows, lambda it: it.prediction is not None),
        "followed_wrong": _fractions(
            people, follows, lambda it: it.prediction not in (None, it.truth)
        ),
    }
    figures = {name: clustered(fractions, high=1) for name, fractions in shares.items()}
    deviations = {}
    if accuracy := figures["accuracy"]:
        deviations["accuracy"] = (accuracy.value * (1 - accuracy.value)) ** 0.5
    for name in ("seconds", "itr"):
        figures[name] = clustered(np.column_stack([each[name], np.ones(len(people))]))
        if len(people) > 1:
            deviations[name] = float(np.std(each[name], ddof=1))
    measured = [measures_of(person.answers) for person in people]
    by_person = {name: [each[name] for each in measured] for name in MEASURES}
    inattentive = sum(person.finished and not person.attentive for person in enrolled)
    return Condition(
        participants=len(people),
        unfinished=len(enrolled) - len(people) - inattentive,
        inattentive=inattentive,
        answers=int(right[:, 1].sum()),
        correct=int(right[:, 0].sum()),
        figures={name: figure for name, figure in figures.items() if figure},
        deviations=deviations,
        each=each,
        medians={name: float(np.median(values)) for name, values in each.items() if values},
        measures=_means(by_person) if people else {},
        by_person=by_person,
    )


def _means(by_person: dict[str, list[float]]) -> dict[str, Interval]:
    """Return each measure's mean over people. Times are skewed, so theirs is geometric."""

    def mean(values: ArrayLike, low: float = -np.inf, high: float = np.inf) -> Interval:
        found = clustered(np.column_stack([values, np.ones_like(values)]), low, high)
        assert found is not None
        return found

    logs = mean(np.log(by_person["time"]))
    low, high = (None if end is None else exp(end) for end in (logs.low, logs.high))
    return {
        "accuracy": mean(by_person["accuracy"], 0, 1),
        "time": Interval(exp(logs.value), low, high, logs.count),
        "rate": mean(by_person["rate"]),
    }


def _information_rate(person: Person) -> float:
    truth, answers, _, seconds = zip(*person.answers, strict=True)
    if not any(seconds):
        raise InputError(f"Every answer of {brief(person.name)} took 0 seconds; correct the times.")
    return information_transfer_rate(truth, answers, seconds)
