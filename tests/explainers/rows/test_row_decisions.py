"""A row's decision, its adverse reasons and its checked statement."""

import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from support import ROOT, logit

import chunkwise as cw

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 6)), columns=list("abcdef"))
GROUPS = {"ab": {"columns": ["a", "b"], "wording": "Too much <debt>"}, "cd": ["c", "d"]}
PLAYERS = [["a", "b"], ["c", "d"], ["e"], ["f"]]
ROW = {"a": 0.5, "b": 2.0, "c": -1.0, "d": 0.2, "e": 1.0, "f": -0.5}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def risk(d):
    bad = sigmoid(-2 + d.a * d.e + d.b + d.c + np.sin(2 * d.c) * d.f + d.f + 0.5 * d.d * d.b * d.e)
    return pd.DataFrame({"good": 1 - bad, "bad": bad})


def points(d):
    return 650 - 10 * d.a - 40 * d.b - 30 * d.c + 5 * d.d - 20 * d.e


def visible(e):
    return " ".join(re.sub(r"<style>.*?</style>|<[^>]+>", "", e.to_html(), flags=re.DOTALL).split())


def with_typical(row, players, hidden, table=TABLE):
    kept = [column for at, each in enumerate(players) if at not in hidden for column in each]
    return table.assign(**{column: row[column] for column in kept})


def test_the_cut_off_decides_and_not_the_likelier_label():
    def model(d):
        return sigmoid(logit(0.36) + d.b - ROW["b"])

    e = cw.explain_row(model, ROW, TABLE, GROUPS, cutoff=0.2, adverse=1)
    assert (e.predicted, e.label, e.decision.declined) == ("0", "1", True)
    assert "Declined: 36% against a cut-off of 20%" in e.to_html()
    assert cw.Explanation.from_json(e.to_json()) == e
    assert (e.settings.cutoff, e.settings.adverse) == (0.2, "1")
    [reason] = e.reasons()
    assert (reason.group, reason.column, reason.wording) == ("ab", "b", "Too much <debt>")
    assert e.for_label("0").reasons() == [reason]
    assert "Too much &lt;debt&gt;" in e.to_html()
    approved = cw.explain_row(model, ROW, TABLE, GROUPS, cutoff=0.4, adverse=1)
    assert "Approved: 36% against a cut-off of 40%" in approved.to_html()
    assert "eclin" not in visible(approved)


def test_a_scorecards_reasons_are_the_points_lost():
    e = cw.explain_row(points, ROW, TABLE, GROUPS, cutoff=600, adverse="low")
    assert "Declined: 576 against a cut-off of 600" in e.to_html()
    away = pd.Series(ROW) - TABLE.mean()
    first, second = e.reasons()
    assert (first.group, first.column, second.group) == ("ab", "b", "e")
    assert (first.value, first.column_value) == pytest.approx(
        (-10 * away.a - 40 * away.b, -40 * away.b)
    )
    assert (e.flip.chunks, e.flip.changed, e.flip.probability) == ((0,), True, None)
    high = cw.explain_row(points, ROW, TABLE, GROUPS, adverse="high")
    assert [reason.group for reason in high.reasons()] == ["cd"]
    assert (high.decision.declined, high.flip) == (None, None)
    assert "What raises the score most" in visible(high)


def test_an_uncertain_reason_keeps_its_place_and_is_marked():
    table = pd.DataFrame({"wild": np.tile([-50.0, 50.0], 200), "calm": 0.0})
    row, options = {"wild": 12.0, "calm": 0.5}, {"adverse": "high", "sample": 40, "seed": 1}
    e = cw.explain_row(lambda d: d.wild + d.calm, row, table, **options)
    assert e.chunks[0].interval[0] < 0 < e.chunks[0].value
    assert [(it.group, it.uncertain) for it in e.reasons()] == [("wild", True), ("calm", False)]
    assert visible(e).count("Uncertain") == 1


@pytest.mark.parametrize("scale", ["log-odds", "probability"])
def test_the_statement_has_the_fewest_groups_that_brute_force_finds(scale):
    rng, sizes = np.random.default_rng(1), set()
    every = [hidden for size in range(1, 5) for hidden in combinations(range(4), size)]
    for _ in range(16):
        row, cutoff = dict(zip(TABLE, rng.normal(0.8, 1.0, 6), strict=True)), rng.uniform(0.1, 0.4)
        options = {"cutoff": cutoff, "adverse": "bad", "scale": scale, "refine": 0}
        e = cw.explain_row(risk, row, TABLE, GROUPS, **options)
        each = {hidden: risk(with_typical(row, PLAYERS, hidden)).bad for hidden in [(), *every]}
        levels = {
            hidden: bad.mean() if scale == "probability" else sigmoid(logit(bad).mean())
            for hidden, bad in each.items()
        }
        declined = levels[()] >= cutoff
        changing = [hidden for hidden in every if (levels[hidden] >= cutoff) != declined]
        assert (e.decision.declined, e.flip.changed) == (declined, bool(changing))
        assert e.flip.is_certain
        assert e.flip.level == pytest.approx(levels[e.flip.chunks])
        assert e.flip.share == ((each[e.flip.chunks] >= cutoff) != declined).mean()
        if changing:
            assert e.flip.chunks in changing
            assert len(e.flip.chunks) == len(changing[0])
        sizes.add(len(changing[0]) if changing else 0)
    assert sizes >= {0, 1, 2}


@pytest.mark.parametrize("cutoff", [0.1, 0.2, 0.3, 0.7])
@pytest.mark.parametrize("scale", ["log-odds", "probability"])
def test_rounding_does_not_move_a_row_that_is_on_the_cut_off(cutoff, scale):
    def model(d):
        return np.where(d.b == ROW["b"], cutoff, 0.9)

    e = cw.explain_row(model, ROW, TABLE, GROUPS, cutoff=cutoff, adverse=1, scale=scale, refine=0)
    assert (e.decision.declined, e.flip.changed, e.flip.is_certain) == (True, False, True)
    assert "No set of groups, were they typical, would change the decision" in visible(e)


def test_a_mean_that_few_rows_carry_is_called_so():
    def model(d):
        return 1.0 - 1000 * (d.a > 1.5)

    e = cw.explain_row(model, ROW, TABLE, GROUPS, cutoff=0, adverse="high")
    assert (e.flip.changed, e.flip.share) == (True, (TABLE.a > 1.5).mean())
    assert "on average it would be approved" in visible(e)


def test_a_statement_from_an_estimate_is_true_and_claims_no_more():
    table = pd.DataFrame(np.random.default_rng(2).normal(size=(20, 16))).add_prefix("c")
    row, players = dict.fromkeys(table, 1.0), [[column] for column in table]

    def model(d):
        return d.sum(axis=1) + d.c0 * d.c1

    options = {"adverse": "high", "cutoff": 10, "estimator": "kernel", "budget": 200}
    e = cw.explain_row(model, row, table, **options)
    assert e.flip.level == pytest.approx(
        model(with_typical(row, players, e.flip.chunks, table)).mean()
    )
    assert (e.flip.changed, e.flip.level < 10, e.flip.is_certain) == (True, True, False)
    assert "Fewer might do" in visible(e)
    assert e.calls <= 200


def test_with_no_cut_off_the_model_decides():
    model = LogisticRegression().fit(TABLE, np.where(TABLE.b + TABLE.e > 1, "bad", "good"))
    e = cw.explain_row(model, ROW, TABLE, GROUPS, adverse="bad")
    assert (e.decision.declined, e.flip.changed, e.flip.level < 0.5) == (True, True, True)
    assert "the label would no longer be bad" in visible(e)
    # A threshold inside the model cannot be applied to a mean, so nothing is claimed.
    strict = FixedThresholdClassifier(model, threshold=0.05, pos_label="bad")
    e = cw.explain_row(strict.fit(TABLE, model.predict(TABLE)), ROW, TABLE, GROUPS, adverse="bad")
    assert (e.decision.declined, e.flip) == (True, None)
    assert "Not tested" in visible(e)


def test_only_the_reasons_asked_for_are_opened():
    options = {"cutoff": 600, "adverse": "low"}
    every, one, none = (
        cw.explain_row(points, ROW, TABLE, GROUPS, refine=it, **options) for it in (None, 1, 0)
    )
    assert none.calls == 2**4 + 4 < one.calls < every.opened().calls
    assert one.reasons(1) == every.reasons(1)
    assert [len(chunk.children) for chunk in one.chunks] == [2, 0, 1, 1]
    assert [(it.group, it.column) for it in none.reasons()] == [("ab", None), ("e", "e")]
    assert "a = 0.5; b = 2" in visible(none)
    assert cw.Explanation.from_json(none.to_json()) == none


def test_the_baseline_cannot_be_taken_for_the_rate():
    e = cw.explain_row(risk, ROW, TABLE, GROUPS, label="bad")
    assert e.base_probability < 0.8 * risk(TABLE).bad.mean()
    assert f"{e.base_probability:.1%}" not in visible(e)
    assert "not its mean probability" in visible(e)
    e = cw.explain_row(risk, ROW, TABLE, GROUPS, label="bad", scale="probability")
    assert f"{risk(TABLE).bad.mean():.1%}" in visible(e)


def test_a_stored_decision_opens():
    e = cw.Explanation.from_json((ROOT / "tests/formats/row-decision-1.json").read_text())
    assert (e.decision.declined, e.flip.changed) == (True, True)
    assert {reason.group for reason in e.reasons()} == {"capacity", "note"}
    assert "Declined: " in e.to_html()
