"""A black box is searched for exceptions before its values are called converged."""

from itertools import combinations, product

import numpy as np
import pytest
from families import covered, explained, true_values, with_a_veto
from support import Spy, error

import chunkwise as cw
from chunkwise.explanation import progress


@pytest.fixture
def dear(monkeypatch):
    """No call counts as cheap, as with a function that waits for a server."""
    monkeypatch.setattr(progress, "CHEAP_SECONDS", 0)


def assert_never_sure_and_wrong(family, cases, sizes=range(10, 15)):
    results = []
    for case in range(cases):
        n = sizes[case % len(sizes)]
        game = family(n, np.random.default_rng([700, case]))
        results.append((explained(game, n, seed=case), true_values(game, n)))
    assert not any(e.converged and error(e.values, truth) > 0.2 for e, truth in results)
    assert np.mean([covered(e, truth).mean() for e, truth in results]) >= 0.93


@pytest.mark.parametrize(("present", "absent"), [(2, 2), (3, 2)])
def test_a_veto_on_a_plain_sum(present, absent):
    assert_never_sure_and_wrong(with_a_veto(present, absent), 20, [14])


def test_a_bonus_on_a_model_that_saturates():
    assert_never_sure_and_wrong(with_a_veto(2, 3, 10, lambda total: 2 * np.tanh(total / 2)), 15)


def test_a_veto_on_a_model_that_moves_in_steps():
    assert_never_sure_and_wrong(with_a_veto(1, 3, -6, lambda total: np.round(4 * total) / 4), 15)


@pytest.mark.usefixtures("dear")
def test_a_veto_is_found_where_calls_are_dear_too():
    assert_never_sure_and_wrong(with_a_veto(2, 2), 15)


@pytest.mark.usefixtures("dear")
@pytest.mark.parametrize("n", [8, 12])
def test_before_converging_nearly_every_condition_on_five_chunks_is_met(n):
    seen, weights = [], np.random.default_rng(n).normal(size=n)
    e = explained(lambda z: seen.append(z) or z @ weights, n)
    masks = np.concatenate(seen)
    met = [
        (masks[:, chunks] == kept).all(axis=1).any()
        for chunks in combinations(range(n), 5)
        for kept in product([False, True], repeat=5)
    ]
    assert e.converged
    assert np.mean(met) >= 0.995
    assert e.calls < 16 * n


def test_the_clock_changes_the_calls_and_not_the_result(monkeypatch):
    weights = np.random.default_rng(0).normal(size=10)
    cheap = explained(lambda z: np.tanh(z @ weights / 3), 10)
    monkeypatch.setattr(progress, "CHEAP_SECONDS", 0)
    dear = explained(lambda z: np.tanh(z @ weights / 3), 10)
    assert (cheap.outcomes, cheap.flip, cheap.pairs()) == (dear.outcomes, dear.flip, dear.pairs())
    assert dear.calls < 160 < 2**10 < cheap.calls
    assert cheap.exception_bound == 0 < dear.exception_bound < 0.04
    assert "searched for exceptions" in dear.to_html()
    assert cw.Explanation.from_json(dear.to_json()).exception_bound == dear.exception_bound


def test_a_rule_too_rare_for_the_budget_is_found_while_calls_are_cheap():
    game = with_a_veto(4, 4, -200)(10, np.random.default_rng(0))
    assert not any(explained(game, 10, seed=seed).converged for seed in range(4))


@pytest.mark.parametrize("budget", [None, 130, 400])
def test_the_stated_cost_and_the_users_budget_bound_the_search(budget):
    most, game = [], with_a_veto(4, 3)(12, np.random.default_rng(1))
    for model in game, lambda z: z @ np.sqrt(np.arange(1, 13)):
        e = explained(model, 12, budget=budget, progress=lambda it: most.append(it.most_calls))
        assert e.calls <= most[0] == most[-1] == (budget or most[0])


def test_a_budget_with_no_room_for_the_search_is_not_converged():
    weights = np.random.default_rng(0).normal(size=12)
    e = explained(lambda z: z @ weights, 12, budget=60)
    assert (e.converged, e.error < 0.1) == (False, True)
    assert "look for exceptions" in e.notes[0]
    assert not cw.shapley(lambda z: z @ weights, 12, 50, tolerance=0.1).converged
    assert cw.shapley(lambda z: z @ weights, 12, 50, tolerance=0.1, smooth=True).converged


@pytest.mark.parametrize(("n", "estimator"), [(12, "auto"), (16, "kernel"), (120, "auto")])
def test_a_plain_sum_that_was_only_sampled_has_no_error_of_zero(n, estimator):
    weights = np.random.default_rng(0).normal(size=n)
    spy = Spy(lambda z: z @ weights)
    found = cw.shapley(spy, n, tolerance=0.1, estimator=estimator)
    assert found.values == pytest.approx(weights)
    assert found.converged
    assert found.stderr.min() > 1e-4
    assert found.calls == len(spy.seen) == len(set(spy.seen))


def test_an_exception_that_is_found_as_the_budget_runs_out_is_in_the_intervals():
    results = []
    for case in range(15):
        game = with_a_veto(3, 2)(10, np.random.default_rng([701, case]))
        results.append((cw.shapley(game, 10, 115, 0.1, case), true_values(game, 10)))
    assert not any(e.converged and error(e.values, truth) > 0.2 for e, truth in results)
    assert np.mean([covered(e, truth).mean() for e, truth in results]) >= 0.93
