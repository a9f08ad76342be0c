import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import GOLDEN, Spy, brute_force, dividend_game, error, table_game

import chunkwise as cw
from chunkwise.attribution.gp import adaptive


def z_scores(result, truth):
    return abs(result.values - truth) / result.stderr


@pytest.mark.parametrize("n", [1, 2, 3, 6])
def test_enumeration_follows_the_definition(n):
    scores = np.random.default_rng(n).normal(size=2**n)
    result = cw.shapley(table_game(scores), n, estimator="exact")
    truth = brute_force(lambda kept: scores[sum(1 << player for player in kept)], n)
    assert result.values == pytest.approx(truth, abs=1e-12)
    assert (result.exact, result.converged, result.calls) == (True, True, 2**n)
    assert not result.stderr.any()


@pytest.mark.parametrize("name", GOLDEN)
def test_enumeration_matches_the_golden_values(name):
    game = GOLDEN[name]
    result = cw.shapley(table_game(game["scores"]), len(game["spans"]), estimator="exact")
    assert result.values == pytest.approx(game["shapley"], abs=1e-5)


@pytest.mark.parametrize(("budget", "bound"), [(64, 0.08), (128, 0.04), (256, 0.016)])
def test_error_and_coverage_on_real_games(budget, bound):
    errors, covered = [], []
    for game in GOLDEN.values():
        for seed in range(2):
            scores, players = table_game(game["scores"]), len(game["spans"])
            result = cw.shapley(scores, players, budget, seed=seed, smooth=True)
            errors.append(error(result.values, game["shapley"]))
            covered += list(z_scores(result, game["shapley"]) < 1.96)
    assert np.exp(np.mean(np.log(errors))) <= bound
    assert 0.88 <= np.mean(covered) <= 0.99


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    n=st.integers(1, 14),
    extra=st.integers(0, 90),
    estimator=st.sampled_from(["auto", "kernel"]),
    tolerance=st.sampled_from([0, 0.1]),
    seed=st.integers(0, 99),
)
def test_values_add_up_within_budget_and_without_repeats(n, extra, estimator, tolerance, seed):
    game, truth = dividend_game(n, seed)
    spy = Spy(game)
    budget = extra + (n + 2 if estimator == "auto" else 3 * n + 8)
    result = cw.shapley(spy, n, budget, tolerance, seed, estimator=estimator)
    assert result.values.sum() == pytest.approx(truth.sum(), abs=1e-9)
    assert result.score - result.base == pytest.approx(truth.sum())
    assert result.calls == len(spy.seen) == len(set(spy.seen)) <= budget
    assert np.isfinite(result.stderr).all()
    if estimator == "auto" and not tolerance:
        assert result.calls == min(budget, 2**n)


@pytest.mark.parametrize(
    ("n", "estimator", "budget", "bound"),
    [(20, "auto", 240, 0.1), (150, "auto", 2400, 0.2), (12, "kernel", None, 0.1)],
)
def test_intervals_cover_the_closed_form(n, estimator, budget, bound):
    covered = []
    for seed in range(6):
        game, truth = dividend_game(n, seed)
        spy = Spy(game)
        result = cw.shapley(spy, n, budget, seed=seed, estimator=estimator, smooth=True)
        assert error(result.values, truth) < bound
        assert len(spy.seen) == len(set(spy.seen)) <= (budget or 2 * n + 2048)
        covered += list(z_scores(result, truth) < 1.96)
    assert 0.88 <= np.mean(covered) < 1


@pytest.mark.parametrize(("n", "estimator"), [(9, "auto"), (9, "kernel"), (120, "auto")])
def test_a_seed_repeats_and_another_differs(n, estimator):
    game, _ = dividend_game(n, 0)
    first, again, other = (
        cw.shapley(game, n, 5 * n, seed=seed, estimator=estimator).values for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("n", [12, 30, 200])
def test_an_additive_game_stops_early_and_is_right(n):
    weights = np.random.default_rng(0).normal(size=n)
    result = cw.shapley(lambda masks: masks @ weights, n, tolerance=0.1, smooth=True)
    assert result.values == pytest.approx(weights, abs=1e-9)
    assert result.converged
    assert result.calls <= 5 * n


@pytest.mark.parametrize("n", [4, 12, 150])
def test_a_constant_game_gives_zeros_that_are_sure_only_if_all_was_seen(n):
    result = cw.shapley(lambda masks: np.full(len(masks), 3.0), n, tolerance=0.1)
    assert not result.values.any()
    assert result.converged == result.exact == (not result.stderr.any())


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_scores_unit_does_not_matter(unit):
    game, truth = dividend_game(10, 0)
    assert error(cw.shapley(lambda masks: unit * game(masks), 10, 128).values, unit * truth) < 0.05


def test_one_set_of_calls_serves_every_output():
    (first, first_truth), (second, second_truth) = dividend_game(11, 1), dividend_game(11, 2)
    spy = Spy(lambda masks: np.column_stack([first(masks), second(masks), -first(masks)]))
    result = cw.shapley(spy, 11, 200)
    assert len(spy.seen) == 200
    assert result.values[:, 2] == pytest.approx(-result.values[:, 0])
    assert error(result.values[:, 0], first_truth) < 0.03
    assert error(result.values[:, 1], second_truth) < 0.15
    assert (abs(result.values[:, 1] - second_truth) < 3 * result.stderr[:, 1]).all()


def test_running_out_of_budget_says_how_to_go_further():
    game, _ = dividend_game(14, 0)
    result = cw.shapley(game, 14, 40, tolerance=0.01)
    assert not result.converged
    assert "raise the budget" in result.advice
    assert cw.shapley(game, 14, tolerance=0.2).advice is None


def test_calls_past_what_the_process_can_hold_still_help(monkeypatch):
    monkeypatch.setattr(adaptive, "MOST_CALLS", 60)
    game, truth = dividend_game(14, 3)
    spy = Spy(game)
    few, many = cw.shapley(game, 14, 60), cw.shapley(spy, 14, 3000)
    assert error(many.values, truth) < error(few.values, truth) / 2
    assert many.values.sum() == pytest.approx(truth.sum())
    assert z_scores(many, truth).max() < 4
    assert len(spy.seen) == len(set(spy.seen)) <= 3000


def total(masks):
    return masks.sum(axis=1)


@pytest.mark.parametrize(
    ("game", "options", "message"),
    [
        (total, {"n": 0}, "number of players"),
        (total, {"n": 5000}, "2,048"),
        (total, {"budget": 5}, "at least 12"),
        (total, {"budget": 100, "estimator": "exact"}, "at least 1,024"),
        (total, {"n": 21, "estimator": "exact"}, "at most 20"),
        (total, {"tolerance": float("nan")}, "tolerance"),
        (total, {"seed": -1}, "seed"),
        (total, {"estimator": "kernal"}, "Did you mean 'kernel'"),
        (lambda masks: total(masks)[1:], {}, "shape"),
        (lambda masks: total(masks) * np.nan, {}, "NaN"),
        (lambda masks: ["yes"] * len(masks), {}, "numbers"),
    ],
)
def test_bad_requests_are_refused(game, options, message):
    with pytest.raises(cw.ChunkwiseError, match=message):
        cw.shapley(game, **{"n": 10, **options})
