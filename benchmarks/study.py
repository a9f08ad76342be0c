"""The study's verdict on simulated participants: false alarms, planted effects and guessers.

Usage: python benchmarks/study.py [STUDIES [SEED]]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from chunkwise.study.analysis import analyse
from chunkwise.study.recruitment import for_study, size_for
from chunkwise.study.store import CONDITIONS
from chunkwise.study.verdict import MEASURES, Group, judge, measures_of

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from crowds import Crowd, simulate

USUAL = Crowd()
SKEWED = Crowd(correlation=0.15, spread=0.8, skew=1, pauses=0.02)
# A crowd, the size of each condition, questions and classes.
NO_EFFECT = {
    "15 in each, 50 questions": (USUAL, (15, 15, 15), 50, 2),
    "40 in each, 12 questions": (USUAL, (40, 40, 40), 12, 2),
    "Very unlike people, skewed times, pauses": (SKEWED, (15, 15, 15), 20, 2),
    "The same, 4 against 30 and 12": (SKEWED, (4, 30, 12), 20, 2),
    "The same, 30 against 3 and 5": (SKEWED, (30, 3, 5), 20, 2),
    "3 in each, 10 questions, 5 classes": (USUAL, (3, 3, 3), 10, 5),
    "97% right, 25 against 5 and 5": (Crowd(accuracy=0.97, correlation=0.1), (25, 5, 5), 12, 2),
    "A fifth guess quickly, 6 against 20 and 20": (Crowd(guessers=0.2), (6, 20, 20), 10, 5),
}
# The sentence condition, the size of each condition, and the finding that is looked for.
PLANTED = {
    "60% less time, 15 in each": (replace(USUAL, seconds=2.4), 15, "time", "better"),
    "60% less time, 5 in each": (replace(USUAL, seconds=2.4), 5, "time", "better"),
    "30% less time, 15 in each": (replace(USUAL, seconds=4.2), 15, "time", "better"),
    "85% for 80% right, as planned": (replace(USUAL, accuracy=0.85), 0, "accuracy", "better"),
    "75% for 80% right, 60 in each": (replace(USUAL, accuracy=0.75), 60, "accuracy", "same"),
}


def groups_of(answers):
    """The paper's statistics are left out, since they would take most of the time."""
    groups = {}
    for name in CONDITIONS:
        people = [each.answers for each in answers.people if each.condition == name]
        measured = list(map(measures_of, people))
        values = {it: [each[it] for each in measured] for it in MEASURES}
        groups[name] = Group(values, sum(map(len, people)))
    return groups


def verdict_on(answers):
    return judge(groups_of(answers), "control", 0.05)


def watched(rng, sentence_accuracy):
    """Yield the verdicts of a plan that is too weak, after every 25 people in each condition.

    Each is of a running study, and then as if it were the only look.
    """
    plan, crowd = size_for((0.8, 0.85), 0.03, 20, 0.05, 0.2), Crowd(400, 0.51, 0.07)
    crowds = dict.fromkeys(CONDITIONS, crowd)
    crowds["sentence"] = replace(crowd, accuracy=sentence_accuracy)
    everyone = groups_of(simulate(rng, crowds, 20, 5))
    for people in range(25, 401, 25):
        groups = {
            name: Group({it: each[:people] for it, each in group.values.items()}, 20 * people)
            for name, group in everyone.items()
        }
        needed = for_study({it: each.values["accuracy"] for it, each in groups.items()}, plan, 0.05)
        looks = dict.fromkeys(MEASURES, plan.participants) | {"accuracy": needed.needed}
        yield judge(groups, "control", 0.05, looks), judge(groups, "control", 0.05)


def has_alarm(verdict):
    return any(effect.outcome != "unclear" for effect in verdict.effects.values())


def main(studies=1000, seed=2026):
    rng = np.random.default_rng(seed)
    print(f"With no effect, of {studies:,} studies, those that report one:")
    for name, (crowd, sizes, *design) in NO_EFFECT.items():
        crowds = {it: replace(crowd, people=n) for it, n in zip(CONDITIONS, sizes, strict=True)}
        verdicts = [verdict_on(simulate(rng, crowds, *design)) for _ in range(studies)]
        print(f"  {name}: {np.mean(list(map(has_alarm, verdicts))):.1%}", flush=True)

    print(f"With an effect of sentences, of {studies // 2:,} studies:")
    planned = size_for((0.8, 0.85), USUAL.correlation, 50, 0.05, 0.2).participants
    for name, (crowd, size, measure, finding) in PLANTED.items():
        crowds = zip(CONDITIONS, (USUAL, USUAL, crowd), strict=True)
        crowds = {it: replace(each, people=size or planned) for it, each in crowds}
        effects = [
            verdict_on(simulate(rng, crowds)).effects["sentence"] for _ in range(studies // 2)
        ]
        share = np.mean([each.findings[measure] == finding for each in effects])
        truths = {
            "accuracy": crowd.accuracy - USUAL.accuracy,
            "time": crowd.seconds / USUAL.seconds - 1,
        }
        ranges = [each.differences[measure] for each in effects]
        cover = np.mean([each.low <= truths[measure] <= each.high for each in ranges])
        print(f"  {name} ({size or planned}): {measure} is {finding!r} in {share:.1%};", end=" ")
        print(f"its interval holds the truth in {cover:.1%}", flush=True)

    guessers = Crowd(people=5 * studies, guessers=1, seconds=15)
    found = analyse(simulate(rng, {"control": guessers}, 10, 5)).conditions["control"]
    rate = found.measures["rate"]
    print(
        f"{guessers.people:,} guessers, 10 questions of 5 classes, about 3 s each: the paper's "
        f"rate is {found.figures['itr'].value:.3f} bits/s, and the corrected one {rate.value:.4f} "
        f"({rate.low:.4f} to {rate.high:.4f})."
    )


def looks(studies=1000, seed=2026):
    rng = np.random.default_rng(seed)
    alarms = [
        [list(map(has_alarm, both)) for both in watched(rng, 0.51)] for _ in range(studies // 2)
    ]
    running, as_one = np.any(alarms, axis=1).mean(axis=0)
    print(
        f"Of {len(alarms):,} studies with no effect and 16 looks each, {running:.1%} ever "
        f"report one, and {as_one:.1%} would if each look were taken for the only one."
    )
    found = [
        any(it.effects["sentence"].findings["accuracy"] == "better" for it, _ in watched(rng, 0.56))
        for _ in range(studies // 5)
    ]
    print(f"Of {len(found):,} with a gain of 5 points, {np.mean(found):.1%} find it.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
    looks(*map(int, sys.argv[1:]))
