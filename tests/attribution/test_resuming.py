"""One game serves several questions: each estimate starts from the calls of those before it."""

import numpy as np
import pytest

from chunkwise.attribution.estimators import estimates
from chunkwise.attribution.exact import enumerate_values
from chunkwise.attribution.game import CachedGame, History


def statements(players, is_stepped=False):
    """Two statements that rest on other players, each of three pieces that add up to it."""
    rng = np.random.default_rng(players)
    weights = 0.3 * rng.standard_normal((players, 6)) / players**0.5
    weights[[0, 1], :3] += 1.5
    weights[[4, 5, 6], 3:] += 1

    def score(masks):
        pieces = -np.logaddexp(0, 1 - masks @ weights)
        pieces = np.round(4 * pieces) if is_stepped else pieces
        return np.column_stack([pieces[:, :3].sum(axis=1), pieces[:, 3:].sum(axis=1), pieces])

    return score


def run(score, players, history, focus, budget, tolerance=0.1, seed=0, name="auto"):
    game = CachedGame(score, players, history)
    game.is_smooth = True
    return list(estimates(game, name, budget, tolerance, seed, focus))[-1]


@pytest.mark.parametrize(
    ("players", "is_stepped", "name"),
    [(14, False, "auto"), (14, True, "auto"), (110, False, "auto"), (14, False, "kernel")],
)
def test_going_round_comes_to_rest_and_pieces_add_up(players, is_stepped, name):
    score, history, calls = statements(players, is_stepped), History(), []
    for turn in range(6):
        focus = turn % 2
        found = run(score, players, history, focus, 16 * players, seed=turn, name=name)
        calls.append(len(history.scores))
        pieces = found.values[:, 2 + 3 * focus :][:, :3]
        assert pieces.sum(axis=1) == pytest.approx(found.values[:, focus], abs=1e-9)
    assert calls[3] == calls[5] <= 16 * players


def test_a_second_focus_costs_less_than_alone_and_is_as_right():
    score, shared, alone = statements(14), History(), History()
    run(score, 14, shared, 0, 224)
    before = len(shared.scores)
    found = run(score, 14, shared, 1, 224, seed=1)
    run(score, 14, alone, 1, 224, seed=1)
    assert len(shared.scores) - before < len(alone.scores) / 3
    truth = enumerate_values(score, 14).values[:, 1]
    assert np.linalg.norm(found.values[:, 1] - truth) < 0.1 * np.linalg.norm(truth)


def test_a_spent_budget_still_gives_an_estimate_from_every_call():
    score, history = statements(14), History()
    run(score, 14, history, 0, 80, tolerance=0)
    found = run(score, 14, history, 1, 40, tolerance=0.001)
    truth = enumerate_values(score, 14).values[:, 1]
    assert len(history.scores) == 80
    assert np.linalg.norm(found.values[:, 1] - truth) < 0.1 * np.linalg.norm(truth)
