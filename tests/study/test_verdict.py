"""The verdict against SciPy, brute force and simulated participants."""

import json
import shutil
from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from crowds import Crowd, as_table, simulate
from scipy import stats
from sklearn.metrics import mutual_info_score
from support import ROOT

from chunkwise.errors import InputError
from chunkwise.study.analysis import analyse
from chunkwise.study.results import analyze_study
from chunkwise.study.verdict import Group, bits_by_chance, judge, without_pauses


def crowds(seed, questions=50, classes=2, **conditions):
    return simulate(np.random.default_rng(seed), conditions, questions, classes)


def group(accuracy=0.8, time=6, rate=0.05, people=40, spread=0.03):
    """People who lie evenly about these means."""
    steps = np.linspace(-1, 1, people)
    values = {"accuracy": accuracy + spread * steps, "time": time * np.exp(steps / 5)}
    return Group(values | {"rate": rate + steps / 100}, 50 * people)


def test_equal_accuracy_in_40_per_cent_of_the_time(command, tmp_path):
    usual = as_table(crowds(0, control=Crowd(people=40, correlation=1e-6)))
    usual["seconds"] *= 299 / usual.groupby("participant").seconds.sum().mean()
    quick = usual.assign(condition="sentence", seconds=usual.seconds * 119 / 299)
    pd.concat([usual, usual.assign(condition="token"), quick]).to_csv(tmp_path / "a.csv")
    out = command(
        "study", "analyze", tmp_path / "a.csv", "--details", "--html", tmp_path / "a.html"
    )[1]
    for view in (" ".join(out.split()), (tmp_path / "a.html").read_text("utf-8")):
        assert "Yes: sentence highlights helped on speed and information rate; token" in view
        assert "people were as accurate, and 60% faster; their information rate was higher" in view
        assert view.index("60% faster") < view.index("χ²")
        assert "±" not in view


@pytest.mark.parametrize(
    ("sentence", "answer"),
    [
        (group(), "Not shown: token highlights and sentence highlights made no clear difference."),
        (group(0.9), "Yes: sentence highlights helped on accuracy; token highlights made no"),
        (group(time=9), "Some did harm: sentence highlights did harm on speed; token highlights"),
        (
            group(0.7, 3, 0.1),
            "In part: sentence highlights did harm on accuracy but helped on speed and information",
        ),
        (group(0.5, 2, 0), "Some did harm: sentence highlights did harm on accuracy and infor"),
        (group(time=3, spread=0.2), "In part: sentence highlights helped on speed, but a loss of"),
        (group(time=1, people=2), "Not shown: token highlights made no clear difference; sentence"),
    ],
)
def test_one_answer(sentence, answer):
    groups = {"control": group(), "token": group(), "sentence": sentence}
    assert judge(groups, "control", 0.05).answer.startswith(answer)


def test_as_accurate_only_when_the_interval_says_so():
    def said(**both):
        verdict = judge({"control": group(**both), "token": group(**both)}, "control", 0.05)
        return "as accurate" in verdict.effects["token"].sentence

    assert said()
    assert not said(people=5, spread=0.1)
    perfect = Group({"accuracy": [1] * 4, "time": [2] * 4, "rate": [0.5] * 4}, answers=24)
    effect = judge({"control": perfect, "token": perfect}, "control", 0.05).effects["token"]
    assert set(effect.findings.values()) == {"unclear"}


def test_intervals_are_the_wider_of_welchs_and_students_shared_among_six():
    sizes = {"control": Crowd(20), "token": Crowd(6, spread=0.05), "sentence": Crowd(9, spread=1)}
    found = analyse(crowds(1, **sizes))
    assert found.verdict.tests == 6
    for name, effect in found.verdict.effects.items():
        for measure, difference in effect.differences.items():
            to, back = (np.log, np.expm1) if measure == "time" else (np.array, np.array)
            both = [to(found.conditions[it].by_person[measure]) for it in (name, "control")]
            tests = (stats.ttest_ind(*both, equal_var=it) for it in (True, False))
            widest = max((it.confidence_interval(1 - 0.05 / 6) for it in tests), key=np.ptp)
            assert (difference.low, difference.high) == pytest.approx(back(widest))


def test_few_false_alarms_in_small_unequal_skewed_groups():
    """benchmarks/study.py has the same at full size, from single answers."""
    rng, alarms = np.random.default_rng(0), []
    for _ in range(400):
        groups = {}
        for name, people in {"control": 25, "token": 4, "sentence": 8}.items():
            right = rng.binomial(12, rng.beta(9, 1, people)) / 12
            time = rng.lognormal(2, 0.8, people)
            values = {"accuracy": right, "time": time, "rate": right**4 / time}
            groups[name] = Group(values, 12 * people)
        effects = judge(groups, "control", 0.05).effects.values()
        alarms.append(any(each.outcome != "unclear" for each in effects))
    assert 0 < np.mean(alarms) <= 0.06


def test_an_overall_difference_with_no_pair_gets_one_answer(command, tmp_path):
    answers = crowds(0, control=Crowd(12), token=Crowd(12), sentence=Crowd(12))
    for at, person in enumerate(answers.people):
        right = 36 + at % 12
        right += {"control": -4, "token": -4, "sentence": -1}[person.condition] + (
            at in range(24, 30)
        )
        person.answers[:] = [
            each._replace(answer=each.truth if n < right else 1 - each.truth, seconds=16 - at % 12)
            for n, each in enumerate(person.answers)
        ]
    found = analyse(answers)
    assert (found.overall.significant, any(it.significant for it in found.pairwise)) == (
        True,
        False,
    )
    as_table(answers).to_csv(tmp_path / "a.csv")
    out = " ".join(command("study", "analyze", tmp_path / "a.csv")[1].split())
    assert "help? Not shown: token highlights and sentence highlights made no clear diff" in out
    assert "differs" not in out


def test_bits_by_chance_is_the_mean_over_every_shuffle():
    truth, answers = [0, 0, 1, 1, 1, 2], [0, 1, 1, 1, 1, 3]
    shuffled = [mutual_info_score(truth, each) for each in set(permutations(answers))]
    assert bits_by_chance(truth, answers) == pytest.approx(np.mean(shuffled) / np.log(2))


def test_guessers_win_on_the_papers_rate_and_score_nothing_on_the_corrected_one():
    guessers = Crowd(200, guessers=1, seconds=15)
    found = analyse(crowds(2, 10, 5, control=Crowd(30, seconds=15), token=guessers))
    control, token = found.conditions.values()
    assert token.figures["itr"].value > 2 * control.figures["itr"].value
    assert token.measures["rate"].low < 0 < token.measures["rate"].high
    assert abs(token.measures["rate"].value) < 0.01
    assert (
        found.verdict.answer
        == "No: token highlights did harm on accuracy, though people were faster."
    )


def test_a_pause_of_an_hour_moves_the_mean_but_not_the_verdict():
    assert without_pauses([1, 2, 3, 4, 3600]) == pytest.approx(
        stats.mstats.winsorize(np.array([1, 2, 3, 4, 3600]), (0, 0.2)).mean()
    )
    assert [without_pauses(it) for it in ([7], [0, 0, 0, 0, 5])] == [7, 1]
    answers = crowds(3, 10, control=Crowd(), sentence=Crowd(seconds=2.4))
    before, last = analyse(answers), answers.people[-1].answers
    last[0] = last[0]._replace(seconds=3600)
    after = analyse(answers)
    control, sentence = after.conditions.values()
    assert sentence.figures["seconds"].value > control.figures["seconds"].value
    assert (
        sentence.medians["seconds"]
        == np.median(sentence.each["seconds"])
        < control.medians["seconds"]
    )
    times = [it.verdict.effects["sentence"].differences["time"].value for it in (before, after)]
    assert times[1] == pytest.approx(times[0], abs=0.01)
    assert after.verdict.effects["sentence"].findings["time"] == "better"


def test_a_gain_among_those_who_stayed_is_doubted():
    answers = crowds(4, control=Crowd(), sentence=Crowd(seconds=2))
    assert analyse(answers).notes == []
    answers.people[-6:] = [replace(each, finished=False) for each in answers.people[-6:]]
    assert analyse(answers).notes[0].startswith("40% of those in sentence are left out, and 0%")


def test_the_control_is_named_and_never_guessed(command, tmp_path):
    as_table(crowds(5, plain=Crowd(), marked=Crowd(seconds=2))).to_csv(path := tmp_path / "a.csv")
    assert analyze_study(path).verdict.answer.startswith("Cannot say: no condition is called")
    found = json.loads(command("study", "analyze", path, "--control", "Plain", "--json")[1])
    assert found["verdict"]["effects"]["marked"]["findings"]["time"] == "better"
    assert "Did you mean 'plain'" in command("study", "analyze", path, "--control", "plan")[2]
    with pytest.raises(InputError, match="this is no study"):
        analyze_study(path).export(tmp_path / "b.csv")


def test_python_gives_the_commands_outputs(command, tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "formats" / "study-1", tmp_path / "<b>")
    flags = ["--json", "--html", tmp_path / "a.html", "--csv", tmp_path / "a.csv"]
    (tmp_path / "a.json").write_text(command("study", "analyze", folder, *flags)[1])
    found = analyze_study(str(folder))
    for suffix in ("json", "html", "csv"):
        found.export(tmp_path / f"b.{suffix}")
        assert len({(tmp_path / f"{it}.{suffix}").read_text("utf-8") for it in "ab"}) == 1
    assert "Do highlights help? Too early to say" in repr(found)
    cell = found._repr_html_()
    assert (cell.startswith("<div"), "<b>:" in cell, "&lt;b&gt;:" in cell) == (True, False, True)
    for wrong in (
        lambda: found.export(tmp_path / "b.txt"),
        lambda: analyze_study(folder, alpha="x"),
        lambda: analyze_study(folder, control="token"),
    ):
        with pytest.raises(InputError):
            wrong()
