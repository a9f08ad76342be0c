"""Intervals still cover when drafts stand in, and drafts that are too far off are dropped."""

import json

import numpy as np
import pytest
from support import ROOT, error

from chunkwise.attribution.estimators import estimates
from chunkwise.attribution.exact import enumerate_values
from chunkwise.attribution.game import CachedGame, TopK
from chunkwise.explanation.drafts import DraftGame, draft_shortcuts
from chunkwise.explanation.shortcuts import Task, solve

GOLDEN = json.loads((ROOT / "tests" / "golden" / "1741_10-unk.json").read_text())
SCORES, TRUTH, PLAYERS = np.array(GOLDEN["scores"]), np.array(GOLDEN["shapley"]), 10
NOISE = np.random.default_rng(0).standard_normal(len(SCORES))
# Each moves the score by about 1, where the values' length is 9.3.
FAULTS = {
    "noise": lambda masks: NOISE[index(masks)],
    "one chunk misread": lambda masks: 1.0 * masks[:, 3],
    "shrunk": lambda masks: -0.2 * SCORES[index(masks)],
    "first half overrated": lambda masks: 0.4 * masks @ np.repeat([1, -1], 5),
}


def index(masks):
    return masks @ (1 << np.arange(PLAYERS))


def model(masks):
    return SCORES[index(masks), None]


class Faulty(DraftGame):
    players, usual_error, seconds = PLAYERS, 0.02, 0.001

    def __init__(self, fault, size):
        self.name, self.fault, self.size, self.asked = f"{fault} {size}", FAULTS[fault], size, set()

    def __call__(self, masks):
        is_inner = masks.any(axis=1) & ~masks.all(axis=1)
        self.asked |= set(index(masks[is_inner]))
        return model(masks) + (self.size * self.fault(masks) * is_inner)[:, None]


def last(drafts, calls=160, tolerance=0.1, seed=0, leaders=None):
    def estimate(game, budget, within, top):
        return estimates(game, "auto", budget, within, seed, 0, top)

    real, rng = CachedGame(model, PLAYERS), np.random.default_rng([seed, 1])
    task = Task(real, calls, 0, tolerance, 0, leaders, rng, estimate)
    *_, (found, tried) = solve(task, draft_shortcuts(drafts))
    # Each draft that was tried is on record, with a reason if it gave way.
    assert [use.name for use in tried if use.used] == ([found.stand_in] if found.stand_in else [])
    assert all(use.reason for use in tried if not use.used)
    assert real.calls + sum(len(draft.asked) for draft in drafts) <= calls
    return found, real.calls


def covered(estimate):
    return abs(estimate.values[:, 0] - TRUTH) <= 1.96 * np.sqrt(estimate.variance[:, 0])


def test_a_close_draft_answers_all_but_the_ends_and_the_checks():
    found, real_calls = last([Faulty("noise", 0.05)])
    assert (found.stand_in, real_calls, found.estimate.exact) == ("noise 0.05", 6, False)
    assert error(found.estimate.values[:, 0], TRUTH) < 0.15
    assert found.estimate.relative_error(0) <= 0.1
    assert found.estimate.values.sum() == pytest.approx(SCORES[-1] - SCORES[0])


@pytest.mark.parametrize("fault", FAULTS)
def test_the_bound_holds_for_noise_and_bias(fault):
    draft = Faulty(fault, 1)
    moved = enumerate_values(lambda it: draft(it) - model(it), PLAYERS).values
    every = (np.arange(1, 1023)[:, None] >> np.arange(PLAYERS) & 1).astype(bool)
    sizes = every.sum(axis=1)
    weights = 1 / (np.bincount(sizes)[sizes] * sizes * (PLAYERS - sizes))
    mean = np.average((draft(every) - model(every))[:, 0] ** 2, weights=weights)
    assert (moved**2).sum() <= 2 * (1 / np.arange(1, PLAYERS)).sum() * mean + 1e-9


@pytest.mark.parametrize("fault", FAULTS)
def test_intervals_cover_where_the_drafts_error_is_most_of_the_error(fault):
    class Trusted(Faulty):
        usual_error = 0.0

    # The first round takes over half of this budget, so a poor draft is kept.
    found = [last([Trusted(fault, 2)], 50, 0.5, seed)[0] for seed in range(6)]
    assert sum(each.stand_in is not None for each in found) >= 4
    assert np.mean([covered(each.estimate) for each in found]) >= 0.9


@pytest.mark.parametrize("size", [1.5, 30])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_draft_gives_way_to_the_next_or_to_the_model(fault, size):
    found, _ = last([Faulty(fault, size)])
    assert found.stand_in is None
    assert error(found.estimate.values[:, 0], TRUTH) < 0.15
    assert last([Faulty(fault, size), Faulty("noise", 0.01)])[0].stand_in == "noise 0.01"


def test_a_tight_tolerance_or_a_small_budget_tries_no_draft():
    for goal in [(160, 0.02), (400, 0.0), (24, 0.1)]:
        found, _ = last([draft := Faulty("noise", 0.1)], *goal)
        assert found.stand_in is None
        assert not draft.asked


def test_leaders_are_known_only_with_the_drafts_error_allowed_for():
    leaders = TopK(3, tuple(range(PLAYERS)))
    for seed in range(4):
        estimate = last([Faulty("noise", 0.2)], seed=seed, leaders=leaders)[0].estimate
        assert estimate.is_settled or estimate.relative_error(0) <= 0.1
        if estimate.is_settled:
            assert leaders.are_known(estimate.values[:, 0], estimate.covariance)
