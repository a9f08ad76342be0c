"""The measures of an audit against cases worked by hand."""

from itertools import permutations

import numpy as np
import pytest

import chunkwise as cw
from chunkwise.auditing.record import verdict_of
from chunkwise.auditing.summary import measures_of
from chunkwise.metrics.faithfulness import Faithfulness, faithfulness
from chunkwise.metrics.intervals import Interval, bootstrapped

FALLING = [8, 7, 6, 5, 4, 3, 2, 1]


@pytest.mark.parametrize(
    ("other", "top", "expected"),
    [
        ([7, 8, 0, 0, 0, 0, 0, 0], 0.25, 1),
        ([9, 0, 9, 0, 0, 0, 0, 0], 0.25, 1 / 3),
        ([-9, -9, 1, 1, 0, 0, 0, 0], 0.25, 0),  # by signed value
        ([0] * 8, 0.25, 1),  # ties go to the earlier chunk
        ([1, 1, 0, 1, 0, 0, 0, 0], 0.3, 2 / 4),  # 2.4 chunks are three
    ],
)
def test_jaccard(other, top, expected):
    assert cw.metrics.jaccard(FALLING, other, top=top) == pytest.approx(expected)


def test_a_tenth_of_thirty_is_three():
    assert cw.metrics.jaccard(np.arange(30), np.r_[99, np.arange(1, 30)], top=0.1) == 2 / 4


def test_overlap_is_the_median_over_pairs():
    runs = [FALLING, FALLING, [9, 0, 9, 0, 0, 0, 0, 0], FALLING[::-1]]  # 1, ⅓, 0, ⅓, 0, 0
    assert cw.metrics.overlap(runs) == pytest.approx(1 / 6)


@pytest.mark.parametrize("top", [0.25, 0.5, 0.9])
def test_chance_is_the_mean_over_all_rankings(top):
    every = [cw.metrics.jaccard(FALLING[:5], order, top) for order in permutations(range(5))]
    assert cw.metrics.chance_jaccard(5, top) == pytest.approx(np.mean(every))


@pytest.mark.parametrize("given", [([1, 2], [1]), ([], []), ([np.nan], [1]), ([1], [1], 25)])
def test_what_cannot_be_compared_is_refused(given):
    with pytest.raises(cw.ChunkwiseError):
        cw.metrics.jaccard(*given)


@pytest.mark.parametrize(
    ("order", "bias", "expected"),
    [
        ([0, 1, 2, 3], 0.3, (0.1, 0, 0.4, 0.1)),  # 0.8 falls to 0.4 at once
        ([3, 1, 2, 0], 0.3, (1.0, 0, -0.1, 0.6)),  # 0.9, 0.75, 0.7, 0.3
        ([1, 0, 2, 3], 0.3, (0.3, 0, 0.15, 0.35)),  # 0.65, 0.25
        ([0, 1, 2, 3], 0.7, (1.0, 1, 0.4, 0.1)),  # never under 0.6
    ],
)
def test_infidelity_comprehensiveness_and_sufficiency(order, bias, expected):
    def judge(masks):
        sureness = bias + masks @ [0.4, 0.15, 0.05, -0.1]
        return sureness, sureness > 0.5

    found = faithfulness(judge, np.array(order), np.array([0.1, 0.2, 0.3, 0.4]), top=1)
    assert vars(found) == pytest.approx(vars(Faithfulness(*expected)))


def test_a_documents_measures():
    faithful = {"infidelity": 0.2, "never_changed": 0, "comprehensiveness": 0.5, "sufficiency": 0.1}
    own = {
        "spans": [[0, 5], [6, 10], [11, 15], [16, 20]],
        "values": {"trained": [[3, 2, 1, 0]], "twin": [[5, 0, 0, 0]], "untrained": [[0, 1, 0, 0]]},
        "faithfulness": faithful,
        "random": dict.fromkeys(faithful, 0.3),
        "deterministic": True,
        "other_removal": [0, 0, 0, 1],
    }
    result = {"explainers": {"it": own}, "rationales": [[4, 7]]}
    result["predictions"] = {"trained": {"label": "a"}, "twin": {"label": "a"}}
    expected = {"twin": 1, "twin_chance": 0.25, "twin_corrected": 1, "untrained_corrected": -1 / 3}
    expected |= {"removal": 0, "stability": 1, "rationales": 1, "rationales_random": 0.5}
    expected |= {"infidelity_gain": 0.1, "comprehensiveness_gain": 0.2, "sufficiency_gain": 0.2}
    found = measures_of(result, "it", 0.25)
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert "stability_corrected" not in found
    result["predictions"]["twin"]["label"] = "b"
    assert "twin" not in measures_of(result, "it", 0.25)


def test_the_bootstrap_matches_the_normal_interval():
    sample = np.random.default_rng(0).normal(size=400)
    margin, found = 1.96 * sample.std() / 20, bootstrapped(sample)
    assert (found.low, found.high) == pytest.approx(
        sample.mean() + np.r_[-margin, margin], abs=0.01
    )
    assert bootstrapped(sample[::-1]).low == found.low


@pytest.mark.parametrize(
    ("check", "measure", "interval", "documents", "verdict"),
    [
        ("twin", "corrected", (0.6, 0.9), 10, "held"),
        ("twin", "corrected", (0.6, 0.9), 9, "unclear"),
        ("twin", "corrected", (0.4, 0.9), 10, "unclear"),
        ("untrained", "corrected", (0.6, 0.9), 10, "failed"),
        ("infidelity", "gain", (-0.05, 0.05), 10, "failed"),
        ("infidelity", "gain", (-0.05, 0.3), 10, "unclear"),
    ],
)
def test_verdicts(check, measure, interval, documents, verdict):
    figure = Interval(np.mean(interval), *interval, documents)
    assert verdict_of(check, {f"{check}_{measure}": figure}) == verdict
