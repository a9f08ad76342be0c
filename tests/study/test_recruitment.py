"""How many more people a study needs, and looks at it on the way, with simulated participants."""

import json
from dataclasses import replace

import numpy as np
import pytest
from crowds import Crowd, as_table, simulate
from scipy import stats
from statsmodels.stats.power import TTestIndPower

from chunkwise.study.analysis import analyse
from chunkwise.study.create import _sample_size
from chunkwise.study.options import StudyOptions
from chunkwise.study.recruitment import for_study, level_at_any_time, people_for, size_for
from chunkwise.study.store import CONDITIONS
from chunkwise.study.verdict import Group, judge
from chunkwise.views import render
from chunkwise.views.reports.study import owners_page, summary

PLAN = size_for((0.8, 0.85), 0.03, 20, 0.05, 0.2)
LEVEL = 0.9 * 0.05 / 6


def study(crowd, classes=2, seed=0, **others):
    crowds = dict.fromkeys(CONDITIONS, crowd) | others
    return replace(simulate(np.random.default_rng(seed), crowds, 20, classes), plan=PLAN)


@pytest.mark.parametrize(("effect", "alpha", "beta"), [(0.2, 0.05, 0.2), (0.9, LEVEL, 0.1)])
def test_the_size_is_that_of_an_exact_t_test(effect, alpha, beta):
    exact = TTestIndPower().solve_power(effect, alpha=alpha, power=1 - beta)
    assert people_for(3 * effect, 9, alpha, beta) == np.ceil(exact)


def test_a_plan_that_is_met_but_too_weak_says_how_many_more_in_every_view():
    found = analyse(study(Crowd(PLAN.participants, accuracy=0.51, correlation=0.07), classes=5))
    spread = np.mean([np.var(it.each["accuracy"], ddof=1) for it in found.conditions.values()])
    solver, effect = TTestIndPower(), 0.05 / spread**0.5
    needed = solver.solve_power(effect, alpha=LEVEL, power=0.8)
    assert found.recruitment.needed == pytest.approx(needed, abs=1)
    assert needed == pytest.approx(290, rel=0.15)

    more = found.recruitment.needed - PLAN.participants
    said = (
        f"needs {3 * more} more participants ({more} in each condition). Finding a difference of 5"
    )
    for view in (summary(found), render.to_text(found), render.to_html(found), found.to_json()):
        assert said in " ".join(view.split())
    assert "Still needed" in owners_page(found, [], "proof")
    power = int(found.recruitment.sentence.split("only ")[1].split("%")[0])
    assert power == pytest.approx(100 * solver.power(effect, PLAN.participants, LEVEL), abs=2)


def test_the_number_needed_ignores_the_difference_and_stands_still():
    rng = np.random.default_rng(0)
    people = {name: rng.normal(0.5, 0.17, 400) for name in CONDITIONS}
    at_plan = for_study({it: each[: PLAN.participants] for it, each in people.items()}, PLAN, 0.05)
    later = for_study(people | {"token": people["token"] + 0.04}, PLAN, 0.05)
    assert later.needed == at_plan.needed > PLAN.participants
    assert later.sentence.startswith("The study needs no more people.")


def test_looks_after_every_person_err_no_more_than_alpha_in_all():
    sums = np.random.default_rng(0).normal(size=(4000, 500)).cumsum(axis=1)
    people = np.arange(1, 501)
    bounds = stats.norm.isf([level_at_any_time(0.05, each / 100) / 2 for each in people])
    z = abs(sums) / np.sqrt(people)
    assert 0.015 < (z > bounds).any(axis=1).mean() <= 0.05
    assert (z > 1.96).any(axis=1).mean() > 0.4


def test_only_the_main_look_gets_most_of_alpha():
    def low(people, gap, main_look=40):
        noise = np.resize([-1.0, 1.0], people)
        values = {"accuracy": 0.5 + noise / 10, "time": np.exp(noise), "rate": noise}
        groups = {"control": values, "token": values | {"rate": noise + gap}}
        groups = {name: Group(each, 50 * people) for name, each in groups.items()}
        looks = main_look and dict.fromkeys(values, main_look)
        return judge(groups, "control", 0.05, looks).effects["token"].differences["rate"].low

    margin = stats.t.isf(0.9 * 0.05 / 3 / 2, 78) * np.sqrt(2 / 39)
    assert low(40, 0.7) == low(44, 0.7) == pytest.approx(0.7 - margin)
    assert low(38, 0.7) < 0 < low(38, 0.7, None)  # too early
    assert low(60, 0.5) < 0 < low(60, 0.5, None)  # a second try after the main look
    assert low(20, 2) > 0  # a large effect shows early
    assert low(400, 0.5) > 0  # and more people still count


def test_a_table_says_what_it_would_take(command, tmp_path):
    as_table(study(Crowd(12))).to_csv(tmp_path / "a.csv")
    found = json.loads(command("study", "analyze", tmp_path / "a.csv", "--json")[1])["recruitment"]
    assert found["more"] == dict.fromkeys(CONDITIONS, found["needed"] - 12)
    assert "Recruit the whole number afresh" in found["sentence"]


def test_a_pilot_is_sized_on_highlights_against_none(tmp_path):
    table = as_table(study(Crowd(30, accuracy=0.85), control=Crowd(30, accuracy=0.7)))
    table.to_csv(tmp_path / "a.csv")
    size = _sample_size(StudyOptions(pilot=tmp_path / "a.csv"))
    right = (table.truth == table.answer).groupby(table.condition).mean()
    assert size.accuracies == pytest.approx((right["control"], right.max()))
    assert size.participants < 25


def test_harm_comes_first():
    found = analyse(study(Crowd(30), sentence=Crowd(30, accuracy=0.5)))
    assert found.verdict.answer.startswith(
        "Some did harm: sentence highlights did harm on accuracy"
    )
    assert "With sentence highlights" in summary(found).splitlines()[2]


def test_the_main_look_at_accuracy_waits_until_the_number_needed_stands():
    def width(in_token):
        answers = study(Crowd(PLAN.participants, correlation=0.01), token=Crowd(in_token))
        difference = analyse(answers).verdict.effects["sentence"].differences["accuracy"]
        return difference.high - difference.low

    assert width(PLAN.participants - 1) > 1.4 * width(PLAN.participants)
