"""Table 3 and the tests of Zafar et al., as a frozen record that views only read."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from itertools import combinations

import numpy as np

from chunkwise.errors import InputError, brief
from chunkwise.metrics.information import information_transfer_rate
from chunkwise.metrics.intervals import Interval
from chunkwise.study.answers import Answer, Answers, Person
from chunkwise.study.inference import Tallies, Test, clustered, compare, within_person_correlation
from chunkwise.study.store import CONDITIONS
from chunkwise.version import __version__

FORMAT_VERSION = 1
_SIMULATED = "simulated"  # how the id of a scripted participant starts


@dataclass(frozen=True)
class Condition:
    participants: int  # who count
    unfinished: int
    inattentive: int
    answers: int
    correct: int
    # accuracy, seconds (for the whole survey), itr; with predictions, also simulatability and
    # followed_wrong
    figures: dict[str, Interval]
    deviations: dict[str, float]  # the paper's ±: over answers for accuracy, else over people
    each: dict[str, list[float]]  # every participant's accuracy, seconds and itr


@dataclass(frozen=True)
class Analysis:
    source: str
    simulated: bool
    planned: int | None  # participants in each condition
    conditions: dict[str, Condition]
    overall: Test | None
    pairwise: list[Test]
    correlation: float  # between two answers of one person
    notes: list[str]
    version: str = field(default=__version__)

    def to_json(self, indent: int | None = None) -> str:
        record = {"format_version": FORMAT_VERSION, **asdict(self)}
        return json.dumps(record, indent=indent, allow_nan=False)


def analyse(answers: Answers, alpha: float = 0.05) -> Analysis:
    if not 0 < alpha < 1:
        raise InputError(f"alpha must be between 0 and 1, not {brief(alpha)}.")
    met = {person.condition for person in answers.people}
    names = [name for name in CONDITIONS if name in met] + sorted(met - set(CONDITIONS))
    enrolled = {name: [it for it in answers.people if it.condition == name] for name in names}
    right = {
        name: _tallies(kept, lambda it: it.answer == it.truth)
        for name, people in enrolled.items()
        if (kept := list(filter(_counts, people)))
    }
    pairs = list(combinations(right, 2))
    notes = list(answers.notes)
    if answers.planned and min(len(right.get(name, ())) for name in CONDITIONS) < answers.planned:
        notes.append(
            f"The plan is {answers.planned:,} people in each condition. Until then the tests may "
            "miss an effect, and stopping at the first significant result inflates false alarms."
        )
    return Analysis(
        source=answers.source,
        simulated=any(person.name.lower().startswith(_SIMULATED) for person in answers.people),
        planned=answers.planned,
        conditions={name: _condition(people) for name, people in enrolled.items()},
        overall=compare(right, alpha) if pairs else None,
        pairwise=[compare({it: right[it] for it in pair}, alpha / len(pairs)) for pair in pairs],
        correlation=within_person_correlation(list(right.values())),
        notes=notes,
    )


def _counts(person: Person) -> bool:
    return person.finished and person.attentive and bool(person.answers)


def _tallies(
    people: list[Person],
    event: Callable[[Answer], bool],
    among: Callable[[Answer], bool] = lambda _: True,
) -> Tallies:
    events = [list(map(event, filter(among, person.answers))) for person in people]
    return np.array([(sum(each), len(each)) for each in events], np.float64).reshape(-1, 2)


def _condition(enrolled: list[Person]) -> Condition:
    people = list(filter(_counts, enrolled))
    right = _tallies(people, lambda it: it.answer == it.truth)
    each = {
        "accuracy": (right[:, 0] / right[:, 1]).tolist(),
        "seconds": [sum(it.seconds for it in person.answers) for person in people],
        "itr": list(map(_rate, people)),
    }

    def follows(it: Answer) -> bool:
        return it.answer == it.prediction

    shares = {
        "accuracy": right,
        "simulatability": _tallies(people, follows, lambda it: it.prediction is not None),
        "followed_wrong": _tallies(
            people, follows, lambda it: it.prediction not in (None, it.truth)
        ),
    }
    figures = {name: clustered(tallies, high=1) for name, tallies in shares.items()}
    deviations = {}
    if accuracy := figures["accuracy"]:
        deviations["accuracy"] = (accuracy.value * (1 - accuracy.value)) ** 0.5
    for name in ("seconds", "itr"):
        figures[name] = clustered(np.column_stack([each[name], np.ones(len(people))]))
        deviations |= {name: float(np.std(each[name], ddof=1))} if len(people) > 1 else {}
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
    )


def _rate(person: Person) -> float:
    truth, answers, _, seconds = zip(*person.answers, strict=True)
    if not any(seconds):
        raise InputError(f"Every answer of {brief(person.name)} took 0 seconds; correct the times.")
    return information_transfer_rate(truth, answers, seconds)
