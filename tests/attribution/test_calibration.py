"""Intervals hold on games that are not smooth. benchmarks/calibration.py has the whole table."""

import numpy as np
import pytest
from families import FAMILIES, covered, explained, label_only, smooth_with_a_jump, true_values
from support import GOLDEN, brute_force, error, table_game

import chunkwise as cw
from chunkwise.attribution.estimators import estimates
from chunkwise.attribution.game import CachedGame, coalition_keys


def assert_honest(results):
    assert np.mean([covered(e, truth).mean() for e, truth in results]) >= 0.9
    assert not any(e.converged and error(e.values, truth) > 0.2 for e, truth in results)
    # And not by being wide: they claim a few times the real error, or at most twice the
    # tolerance where a jump might have been missed and none was.
    claimed = np.median([e.error for e, _ in results])
    assert claimed < max(6 * np.median([error(e.values, truth) for e, truth in results]), 0.2)


def small_games(family, tens=1):
    for case, n in enumerate([8, 8, 8, 8, 8, 10, 10, 12, 12, 12] * tens):
        game = family(n, np.random.default_rng([500, case]))
        yield explained(game, n, seed=case), true_values(game, n)


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_every_family(family):
    assert_honest(list(small_games(family)))


def test_one_jump_in_a_smooth_game():
    results = list(small_games(smooth_with_a_jump, tens=15))
    assert np.mean([covered(e, truth).mean() for e, truth in results]) >= 0.93
    assert np.mean([e.converged and error(e.values, truth) > 0.2 for e, truth in results]) <= 0.02


@pytest.mark.parametrize(("n", "case", "seed"), [(60, 1, 10), (60, 12, 121), (110, 502, 0)])
def test_a_sharp_step_among_many_chunks_is_not_fitted_away(n, case, seed):
    """With the trend fitted to every call, or a bad fit averaged in, these cover under 60%."""
    game = label_only(n, np.random.default_rng([case, n]))
    assert covered(explained(game, n, seed=seed), true_values(game, n, 2**16)).mean() >= 0.85


@pytest.mark.parametrize(
    "game",
    [
        lambda z: 1.0 * (z @ [5, 3, 2, 1, 1, -1, -2, -2] > 3.5),
        lambda z: 1.0 * (z.sum(axis=1) >= 6),
        lambda z: np.round(1 / (1 + np.exp(z @ np.linspace(1, -3, 8))), 2),
        lambda z: np.where(z[:, :3].all(axis=1) & ~z[:, 3:6].any(axis=1), 0.9, 0.1),
    ],
    ids=["a label", "six of eight", "rounded", "a rule with exceptions"],
)
def test_games_that_fooled_the_release(game):
    truth = brute_force(lambda kept: game(np.isin(np.arange(8), list(kept))[None])[0], 8)
    results = [(explained(game, 8, seed=seed), truth) for seed in range(30)]
    assert_honest(results)
    assert all(e.stderr.all() for e, _ in results)


@pytest.mark.parametrize(("n", "budget"), [(12, None), (12, 45), (120, None)])
def test_nothing_seen_to_change_is_a_stated_doubt(n, budget):
    e = explained(lambda z: np.zeros(len(z)), n, budget=budget)
    assert (e.converged, e.stderr.all(), e.values.any()) == (False, True, False)
    assert "no value is known to be zero" in e.notes[0]
    assert "was seen to change" in e.to_html()


def test_a_budget_too_small_for_a_game_that_jumps_is_a_stated_doubt():
    e = explained(FAMILIES[0](12, np.random.default_rng(0)), 12, budget=50)
    assert not e.converged
    assert "moves in jumps" in e.notes[0]


def test_a_game_that_is_smooth_only_where_the_process_looked_is_found_out():
    weights = np.random.default_rng(0).normal(size=20)
    first = CachedGame(lambda z: z @ weights, 20)
    first.is_smooth = True
    list(estimates(first, "auto", None, 0.1, 0, 0))
    chosen = first.history.scores.keys() - first.history.tests

    def treacherous(masks):
        return masks @ weights + [3.0 * (key not in chosen) for key in coalition_keys(masks)]

    assert len(chosen) < first.calls <= 1.1 * len(chosen) <= 88
    assert cw.shapley(treacherous, 20, tolerance=0.1, smooth=True).calls > 300


def test_smooth_games_pay_under_a_tenth_more_than_the_releases_48_calls():
    calls = [
        cw.shapley(
            table_game(it["scores"]), len(it["spans"]), tolerance=0.1, seed=seed, smooth=True
        ).calls
        for it in GOLDEN.values()
        for seed in range(2)
    ]
    assert np.mean(calls) < 1.1 * 48


def test_a_tolerance_of_zero_is_no_failure():
    weights = np.random.default_rng(0).normal(size=12)
    assert cw.shapley(lambda z: z @ weights, 12, tolerance=0).converged
    assert explained(lambda z: z @ weights, 12, tolerance=0).converged
