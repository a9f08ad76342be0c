import numpy as np
import pytest

import chunkwise as cw
from chunkwise.explainers.rows.decisions import Rule, against, written
from chunkwise.files.groups import read_entries, read_groups
from chunkwise.models.outputs import Outputs

RISK = Outputs(("bad", "good"), "probabilities", np.array([[0.1, 0.9], [0.2, 0.8], [0.6, 0.4]]))
POINTS = Outputs(("score",), "scores", np.array([[599.0], [600], [601]]))


@pytest.mark.parametrize(
    ("cutoff", "adverse", "outputs", "declined"),
    [
        (0.2, "bad", RISK, [False, True, True]),
        (None, "BAD", RISK, [False, False, True]),
        (600, "low", POINTS, [True, False, False]),
        (600, "high", POINTS, [False, True, True]),
        (0.2, "low", Outputs(("low", "high"), "probabilities", RISK.values), [False, True, True]),
    ],
)
def test_who_is_declined(cutoff, adverse, outputs, declined):
    assert Rule.of(cutoff, adverse, outputs).declined(outputs).tolist() == declined


def test_a_score_with_no_cut_off_has_a_direction_and_no_decision():
    rule = Rule.of(None, "low", POINTS)
    assert (rule.sign, rule.declined(POINTS)) == (-1, None)


@pytest.mark.parametrize(
    ("cutoff", "adverse", "outputs", "message"),
    [
        (0.2, None, RISK, "needs `adverse=`"),
        (20, "bad", RISK, "give 0.2"),
        ("0.2", "bad", RISK, "must be a number"),
        (float("nan"), "low", POINTS, "must be a number"),
        (0.2, 1, RISK, "'bad' and 'good'"),
        (0.2, "high", RISK, "'bad' and 'good'"),
        (0.2, "bad", Outputs(RISK.labels, "one-hot probabilities", np.eye(2)), "only labels"),
        (600, "bad", POINTS, '"low" or "high"'),
    ],
)
def test_a_rule_is_never_guessed(cutoff, adverse, outputs, message):
    with pytest.raises(cw.InputError, match=message):
        Rule.of(cutoff, adverse, outputs)


def test_the_words():
    assert Rule.of(0.2, "bad", RISK).words(0.3612, True) == "Declined: 36% against a cut-off of 20%"
    assert against(599.7, 600, False) == "599.7 against a cut-off of 600"
    assert against(0.07, 0.07, True) == "7.0% against a cut-off of 7%"
    shown = [written(level, 0.2, True) for level in (0.19996, 0.0036, 0.997, 1e-8, 0, 1)]
    assert shown == ["19.996%", "0.36%", "99.7%", "under 0.01%", "0%", "100%"]


def test_rounding_never_crosses_the_cut_off():
    rng = np.random.default_rng(0)
    for _ in range(500):
        cutoff = round(rng.uniform(0.02, 0.98), rng.integers(2, 5))
        level = cutoff + rng.normal() * 10.0 ** -rng.integers(3, 9)
        shown = float(written(level, cutoff, True)[:-1])
        assert np.sign(shown - round(100 * cutoff, 6)) == np.sign(level - cutoff)


def test_wording_in_a_groups_file(tmp_path):
    (path := tmp_path / "groups.toml").write_text(
        'plain = ["a"]\ninline = {columns = ["b"], wording = "Few savings"}\n'
        '[capacity]\ncolumns = ["c", "d"]\nwording = "Too much debt"\n'
    )
    assert read_groups(path) == {"plain": ["a"], "inline": ["b"], "capacity": ["c", "d"]}
    entries = read_entries(path, read_groups(path)).values()
    assert [it.get("wording") for it in entries] == [None, "Few savings", "Too much debt"]


@pytest.mark.parametrize(
    "entry", [{"wording": "x"}, {"columns": ["a"], "words": "x"}, {"columns": ["a"], "wording": 1}]
)
def test_a_misspelt_group_is_refused(entry):
    with pytest.raises(cw.InputError, match="wording = "):
        read_groups({"capacity": entry})
