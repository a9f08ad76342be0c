"""The analysis against the paper, scikit-learn, SciPy and simulated participants."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import mutual_info_score
from support import ROOT, SCROLLING, shape_of

import chunkwise as cw
from chunkwise.study.inference import (
    clustered,
    compare,
    difference_of_means,
    within_person_correlation,
)
from chunkwise.study.recruitment import size_for

PAPER = {"control": (654, 750), "token": (519, 650), "sentence": (633, 750)}


@pytest.fixture(scope="module")
def table():
    """The paper's counts of right answers, shared among simulated people."""
    rng, rows = np.random.default_rng(0), []
    for condition, (right, total) in PAPER.items():
        for at, is_right in enumerate(rng.permutation(total) < right):
            truth = at % 2
            row = f"simulated {condition} {at // 50}", condition, truth, truth ^ (not is_right)
            rows.append([*row, round(rng.uniform(20, 60), 1), truth ^ (at % 10 == 0)])
    names = ["participant", "condition", "truth", "answer", "seconds", "prediction"]
    return pd.DataFrame(rows, columns=names)


@pytest.fixture
def analyze(command, tmp_path):
    def analyzed(table, *flags, **saving):
        table.to_csv(tmp_path / "answers.csv", index=False, **saving)
        return command("study", "analyze", tmp_path / "answers.csv", *flags)

    return analyzed


def simulated(rng, accuracy, people, correlation):
    """Each person's (right answers, 50), with abilities from a beta distribution."""
    size = 1 / correlation - 1
    right = rng.binomial(50, rng.beta(accuracy * size, (1 - accuracy) * size, people))
    return np.column_stack([right, np.full(people, 50)]).astype(float)


def test_the_papers_chi_squares(table, analyze):
    found = json.loads(analyze(table, "--json")[1])
    overall, pair = found["overall"], found["pairwise"][2]
    assert (round(overall["chi_square"], 2), overall["answers"], overall["significant"]) == (
        14.15,
        2150,
        True,
    )
    assert (pair["conditions"], round(pair["chi_square"], 2)) == (["token", "sentence"], 4.65)
    assert (round(pair["p"], 2), round(pair["alpha"], 3), pair["significant"]) == (
        0.03,
        0.017,
        False,
    )
    spreads = [round(each["deviations"]["accuracy"], 2) for each in found["conditions"].values()]
    assert spreads == [0.33, 0.4, 0.36]  # Table 3a
    sample = json.loads((ROOT / "tests" / "formats" / "study-1" / "analysis.json").read_text())
    assert shape_of(sample | {"planned": None}) <= shape_of(found | {"notes": ["."]})
    out = analyze(table, "--details")[1]
    assert "43 simulated participants" in " ".join(out.split())
    assert "4.65" in next(
        line for line in out.splitlines() if "sentence − token" in line and "not sig" in line
    )


def test_figures_against_pandas_and_scikit_learn(table, analyze):
    found = json.loads(analyze(table.rename(columns=str.title), "--json", sep=";", decimal=",")[1])
    own, figures = table[table.condition == "token"], found["conditions"]["token"]["figures"]
    people = [each for _, each in own.groupby("participant")]
    rates = [mutual_info_score(p.truth, p.answer) / np.log(2) / p.seconds.mean() for p in people]
    follows = own.answer == own.prediction
    expected = {"accuracy": 519 / 650, "seconds": own.seconds.sum() / 13, "itr": np.mean(rates)}
    expected["simulatability"] = follows.mean()
    expected["followed_wrong"] = follows[own.prediction != own.truth].mean()
    assert {name: figure["value"] for name, figure in figures.items()} == pytest.approx(expected)


def test_seconds_may_be_led_by_a_zero(table, analyze):
    whole = table.assign(seconds=table.seconds.astype(int) - 15)
    padded = whole.assign(seconds=whole.seconds.map("{:02}".format))
    first, second = (json.loads(analyze(each, "--json")[1]) for each in (whole, padded))
    assert first == second


@pytest.mark.parametrize("classes", [2, 5])
def test_itr_is_mutual_information_in_bits_a_second(classes):
    rng = np.random.default_rng(classes)
    truth, seconds = rng.integers(classes, size=60), rng.uniform(1, 9, 60)
    answers = np.where(rng.random(60) < 0.7, truth, rng.integers(classes, size=60))
    expected = mutual_info_score(truth, answers) / np.log(2) / seconds.mean()
    for times in (seconds, seconds.mean()):
        assert cw.metrics.information_transfer_rate(truth, answers, times) == pytest.approx(
            expected
        )
    for bad in ((truth, answers[1:], 1), (truth, answers, 0), ([], [], 1)):
        with pytest.raises(cw.ChunkwiseError):
            cw.metrics.information_transfer_rate(*bad)


def test_clustered_intervals_and_tests_are_students_on_peoples_means():
    rng = np.random.default_rng(0)
    first, second = simulated(rng, 0.7, 9, 0.05), simulated(rng, 0.8, 14, 0.05)
    one, other = first[:, 0] / 50, second[:, 0] / 50
    figure, welch = clustered(first), stats.ttest_ind(other, one, equal_var=False)
    assert (figure.low, figure.high) == pytest.approx(
        stats.ttest_1samp(one, 0).confidence_interval()
    )
    test = compare({"a": first, "b": second}, 0.05)
    assert test.p_by_participant == pytest.approx(welch.pvalue)
    assert (test.difference.low, test.difference.high) == pytest.approx(welch.confidence_interval())


def test_people_who_all_score_alike_get_the_interval_of_the_least_variance():
    found = difference_of_means([np.full(5, 0.9), np.full(5, 0.9)], 0.05, least_variance=0.01)
    assert (found.low, found.high) == pytest.approx((-0.2306, 0.2306), abs=1e-4)  # t of 8 is 2.306


@pytest.mark.parametrize("correlation", [1e-6, 0.05])
def test_false_alarms_come_about_one_time_in_twenty(correlation):
    rng = np.random.default_rng(0)
    tests = [
        compare({it: simulated(rng, 0.8, 15, correlation) for it in PAPER}, 0.05)
        for _ in range(1000)
    ]
    assert 0.025 <= np.mean([test.significant for test in tests]) <= 0.065
    # Where people differ, the paper's test alone cries wolf.
    assert (np.mean([test.p < 0.05 for test in tests]) > 0.3) == (correlation > 0.01)


def test_a_planted_effect_is_found_as_often_as_the_power_calculation_says():
    rng, people = np.random.default_rng(0), size_for((0.8, 0.85), 0.03, 50, 0.05, 0.2).participants
    studies = [
        {str(it): simulated(rng, it, people, 0.03) for it in (0.8, 0.85)} for _ in range(500)
    ]
    assert 0.75 <= np.mean([compare(each, 0.05 / 6).significant for each in studies]) <= 0.87
    found = [within_person_correlation(list(each.values())) for each in studies]
    assert np.mean(found) == pytest.approx(0.03, abs=0.003)


def test_unfinished_and_inattentive_people_are_left_out_and_counted(table, analyze):
    checks = table.groupby("participant").head(1).assign(attention_check="yes", truth=1, answer=1)
    checks.iloc[0, checks.columns.get_loc("answer")] = 0
    found = json.loads(analyze(pd.concat([table[:-1], checks]), "--json")[1])["conditions"]
    counts = [(it["participants"], it["inattentive"], it["unfinished"]) for it in found.values()]
    assert counts == [(14, 1, 0), (13, 0, 0), (14, 0, 1)]


def test_the_report_in_a_browser(table, analyze, tmp_path, open_page):
    analyze(table.replace({"token": "<b>[bold]x"}), "--html", tmp_path / "report.html")
    page = open_page(
        (tmp_path / "report.html").read_text("utf-8"), viewport={"width": 390, "height": 800}
    )
    assert page.locator(".cw-strip i").count() == 3 * 43
    page.get_by_text("Method and figures").click()
    assert all(it in page.inner_text("main") for it in ("<b>[bold]x", "A simulation", "14.15"))
    assert page.locator(".cw-scroll").evaluate_all(SCROLLING) == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.rename(columns={"seconds": "second"}), "Did you mean 'second'"),
        (lambda t: t.assign(seconds=-t.seconds), "On line 2 of"),
        (lambda t: t.assign(seconds=0), "took 0 seconds"),
        (lambda t: t.assign(answer="pos"), "spell them alike"),
    ],
)
def test_bad_answers_are_one_line(change, message, table, analyze):
    status, _, err = analyze(change(table))
    assert (status, err.count("\n"), message in err) == (1, 1, True)
