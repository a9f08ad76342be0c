"""Do highlights help? Each kind is compared with none, with one correction for all the tests.

People are compared on three measures: accuracy, time and a corrected information rate.
"""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import ceil, exp, expm1, lgamma, log2

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.metrics.information import information_transfer_rate
from chunkwise.metrics.intervals import Interval
from chunkwise.study.answers import Answer
from chunkwise.study.inference import difference_of_means
from chunkwise.study.recruitment import MAIN_SHARE, level_at_any_time

MEASURES = ("accuracy", "time", "rate")
AS_ACCURATE = 0.05  # the most by which two accuracies may differ and be called the same
_FEWEST = 3  # people in a condition; two say next to nothing of how people differ
_LARGEST_LOG_RATIO = 50  # with a few people far apart, an interval's end could overflow
_MEASURE_NAMES = {"accuracy": "accuracy", "time": "speed", "rate": "information rate"}
# Each outcome in words, in the order in which the answer lists them: harm first.
_CLAUSES = {
    "harms": "did harm on {worse}",
    "mixed": "did harm on {worse} but helped on {better}",
    "helps": "helped on {better}",
    "partly": "helped on {better}, but a loss of accuracy is not ruled out",
    "unclear": "made no clear difference",
    "too few": "had too few people to judge",
}
_NO_CONTROL = (
    "Cannot say: no condition is called control. Name the one without highlights with `control=`."
)


@dataclass(frozen=True)
class Group:
    """The people who count in one condition."""

    values: Mapping[str, Sequence[float]]  # by measure: each person's, in the order they finished
    answers: int


@dataclass(frozen=True)
class Effect:
    """What one kind of highlight did, compared with none."""

    outcome: str  # "helps", "partly", "mixed", "harms", "unclear" or "too few"
    sentence: str
    findings: dict[str, str]  # by measure: "better", "worse", "unclear"; accuracy may be "same"
    # Accuracy and rate minus the control's, and time's relative change from the control's.
    # All the intervals of a verdict hold together, with a chance of 1 - alpha.
    differences: dict[str, Interval]


@dataclass(frozen=True)
class Verdict:
    answer: str
    control: str | None
    effects: dict[str, Effect]
    tests: int
    alpha: float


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


def judge(
    groups: Mapping[str, Group],
    control: str | None,
    alpha: float,
    main_looks: Mapping[str, int] | None = None,
) -> Verdict:
    """Give the verdict, with the effects in the order of its answer.

    For a study that may be looked at again and again, ``main_looks`` says by measure at how many
    people its main look comes. Without them, this is taken to be the only look.
    """
    if control is None:
        return Verdict(_NO_CONTROL if groups else _answer({}), None, {}, 0, alpha)
    enough = {name for name, group in groups.items() if len(group.values["time"]) >= _FEWEST}
    tested = enough - {control} if control in enough else set()
    tests = len(MEASURES) * len(tested)
    effects = {}
    for name, group in groups.items():
        if name in tested:
            effects[name] = _effect(name, groups[control], group, alpha / tests, main_looks)
        elif name != control:
            needed = f"{_FEWEST} people must finish with them and {_FEWEST} without"
            effects[name] = Effect("too few", f"To judge {_kind_of(name)}, {needed}.", {}, {})
    effects = dict(sorted(effects.items(), key=lambda it: list(_CLAUSES).index(it[1].outcome)))
    return Verdict(_answer(effects), control, effects, tests, alpha)


def _effect(
    name: str, control: Group, group: Group, alpha: float, main_looks: Mapping[str, int] | None
) -> Effect:
    differences = {
        measure: _at_any_time(measure, (control, group), alpha, main_looks[measure])
        if main_looks
        else _difference(measure, (control, group), alpha)
        for measure in MEASURES
    }
    findings = {measure: _finding(measure, each) for measure, each in differences.items()}
    may_cost_accuracy = (differences["accuracy"].low or 0) < -AS_ACCURATE
    sentence = _sentence(name, findings, differences)
    return Effect(_outcome(findings, may_cost_accuracy), sentence, findings, differences)


def _at_any_time(measure: str, pair: Sequence[Group], alpha: float, main_look: int) -> Interval:
    """Return an interval that holds however often the study has been looked at."""
    people, main_look = min(len(each.values[measure]) for each in pair), max(main_look, _FEWEST)
    level = level_at_any_time((1 - MAIN_SHARE) * alpha, people / main_look)
    now = _difference(measure, pair, level)
    if people < main_look:
        return now
    main = _difference(measure, pair, MAIN_SHARE * alpha, first=main_look)
    # Both hold, so their overlap does. It is stretched to the estimate if later people moved that.
    low, high = max(now.low or 0, main.low or 0), min(now.high or 0, main.high or 0)
    return Interval(now.value, min(low, now.value), max(high, now.value), now.count)


def _difference(
    measure: str, pair: Sequence[Group], alpha: float, first: int | None = None
) -> Interval:
    """Compare two conditions, or only the ``first`` so many people of each."""
    both = [np.array(each.values[measure][:first]) for each in pair]
    if measure == "accuracy":
        asked = [each.answers / len(each.values[measure]) for each in pair]
        answers = [count * len(each) for count, each in zip(asked, both, strict=True)]
        return _in_accuracy(both, answers, alpha)
    return _in_time(both, alpha) if measure == "time" else difference_of_means(both, alpha)


def _in_accuracy(both: list[Floats], answers: Sequence[float], alpha: float) -> Interval:
    # People who all score alike do not prove that everyone would: allow for two answers more.
    least_variance = sum(2 / each**2 for each in answers)
    found = difference_of_means(both, alpha, least_variance, within=1.0)
    if _finding("accuracy", found) in ("better", "worse"):
        # A difference must also exceed the binomial noise that the paper's test allows for.
        share = np.concatenate(both).mean()
        binomial = sum(share * (1 - share) / each for each in answers)
        return difference_of_means(both, alpha, max(least_variance, binomial), within=1.0)
    return found


def _in_time(both: list[Floats], alpha: float) -> Interval:
    """Times are skewed, so their logarithms are compared."""
    logs = difference_of_means([np.log(each) for each in both], alpha)
    value, low, high = (
        expm1(min(end or 0, _LARGEST_LOG_RATIO)) for end in (logs.value, logs.low, logs.high)
    )
    return Interval(value, low, high, logs.count)


def _finding(measure: str, difference: Interval) -> str:
    low, high = difference.low or 0, difference.high or 0
    if low > 0:
        return "worse" if measure == "time" else "better"
    if high < 0:
        return "better" if measure == "time" else "worse"
    return "same" if measure == "accuracy" and max(-low, high) <= AS_ACCURATE else "unclear"


def _outcome(findings: dict[str, str], may_cost_accuracy: bool) -> str:
    is_better, is_worse = "better" in findings.values(), "worse" in findings.values()
    if is_worse:
        # Speed is no gain when it costs right answers, unless the information rate rises too.
        is_haste = findings["accuracy"] == "worse" and findings["rate"] != "better"
        return "mixed" if is_better and not is_haste else "harms"
    if is_better:
        return "partly" if may_cost_accuracy else "helps"
    return "unclear"


def _answer(effects: Mapping[str, Effect]) -> str:
    """Answer "do highlights help?" in one sentence."""
    outcomes = {effect.outcome for effect in effects.values()}
    if outcomes <= {"too few"}:
        return "Too early to say: too few have finished to compare highlights with none."
    if "helps" in outcomes and not outcomes & {"mixed", "harms"}:
        opening = "Yes"
    elif outcomes & {"helps", "partly", "mixed"}:
        opening = "In part"
    elif "harms" in outcomes:
        opening = "No" if outcomes == {"harms"} else "Some did harm"
    else:
        opening = "Not shown"
    kinds_by_clause: dict[str, list[str]] = {}
    for name, effect in effects.items():
        kinds_by_clause.setdefault(_clause(effect), []).append(_kind_of(name))
    clauses = "; ".join(f"{_joined(kinds)} {clause}" for clause, kinds in kinds_by_clause.items())
    return f"{opening}: {clauses}."


def _clause(effect: Effect) -> str:
    def measures(finding: str) -> str:
        found = [name for name, each in effect.findings.items() if each == finding]
        return _joined([_MEASURE_NAMES[name] for name in found])

    clause = _CLAUSES[effect.outcome].format(better=measures("better"), worse=measures("worse"))
    if effect.outcome == "harms" and measures("better"):
        clause += ", though people were faster"
    return clause


def _sentence(name: str, findings: Mapping[str, str], differences: Mapping[str, Interval]) -> str:
    opening = f"With {_kind_of(name)} rather than none,"
    if set(findings.values()) == {"unclear"}:
        return f"{opening} there was no clear difference in accuracy, time or information rate."
    points, change = 100 * abs(differences["accuracy"].value), 100 * abs(differences["time"].value)
    # Rounding must not give 0% or 100% faster.
    percent = f"{change:,.0f}%" if 1 <= change <= 99 or change >= 100 else f"{change:.4g}%"
    accuracy = {
        "better": f"{points:.1f} points more accurate",
        "worse": f"{points:.1f} points less accurate",
        "same": "as accurate",
        "unclear": "not clearly more or less accurate",
    }[findings["accuracy"]]
    time = {
        "better": f"{percent} faster",
        "worse": f"{percent} slower",
        "unclear": "not clearly faster or slower",
    }[findings["time"]]
    rate = {"better": "higher", "worse": "lower", "unclear": "not clearly higher or lower"}
    were = f"{accuracy}, and {time}"
    if findings["accuracy"] == "unclear" and findings["time"] != "unclear":
        were = f"{time}, and {accuracy}"  # or the "not" would seem to cover both
    return f"{opening} people were {were}; their information rate was {rate[findings['rate']]}."


def _kind_of(condition: str) -> str:
    is_ours = condition in ("token", "word", "sentence")
    return f"{condition} highlights" if is_ours else f"“{condition}” highlights"


def _joined(words: Sequence[str]) -> str:
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} and {words[-1]}"
