"""Intervals still cover when drafts stand in, and drafts that are too far off are dropped."""

import json
from functools import partial

import numpy as np
import pytest
from support import ROOT, error

from chunkwise.attribution.estimators import estimates
from chunkwise.attribution.exact import all_coalitions, enumerate_values, shapley_weights
from chunkwise.attribution.game import CachedGame, TopK, is_tied
from chunkwise.attribution.gp.correction import Compared, Correction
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
    players, seconds, is_smooth = PLAYERS, 0.1, True

    def __init__(self, fault, size, cost=0.5, usual_error=0.02, real=model):
        self.name, self.fault, self.size, self.asked = f"{fault} {size}", FAULTS[fault], size, set()
        self.cost, self.usual_error, self.real = cost, usual_error, real

    def __call__(self, masks):
        self.asked |= set(index(masks))
        return self.real(masks) + self.size * self.fault(masks)[:, None]

    def costs(self, masks):
        return np.full(len(masks), self.cost)


def last(drafts, calls=160, tolerance=0.1, seed=0, leaders=None, real=None, focus=0):
    def estimate(game, budget, within, top):
        return estimates(game, "auto", budget, within, seed, focus, top)

    real, rng = real or CachedGame(model, PLAYERS), np.random.default_rng([seed, 1])
    real.is_smooth = True
    task = Task(real, calls, real.players + 2, tolerance, focus, leaders, rng, estimate)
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
    assert (found.stand_in, real_calls, found.estimate.exact) == ("noise 0.05", 5, False)
    assert error(found.estimate.values[:, 0], TRUTH) < 0.15
    assert found.estimate.relative_error(0) <= 0.1
    assert found.estimate.values.sum() == pytest.approx(SCORES[-1] - SCORES[0])


def test_a_draft_that_only_rounds_takes_one_check_which_still_catches_a_bad_one():
    found, real_calls = last([Faulty("noise", 0.02, usual_error=0.01)])
    assert (found.stand_in, real_calls) == ("noise 0.02", 3)
    assert last([Faulty("noise", 2, usual_error=0.01)])[0].stand_in is None


def test_scores_that_tie_by_rounding_are_not_taken_for_jumps():
    draft = Faulty("noise", 0, real=lambda masks: np.round(8 * model(masks)) / 8)
    found, _ = last([draft], tolerance=0.07)
    assert is_tied(draft.real(found.corrected.masks)[:, 0])
    assert not found.estimate.is_unreliable
    assert len(draft.asked) < 8 * PLAYERS


def test_the_corrections_closed_forms_are_those_of_its_kernel():
    every, rng = all_coalitions(PLAYERS), np.random.default_rng(0)
    draft, rows = Faulty("noise", 1)(every), np.r_[0, -1, rng.choice(1022, 12, replace=False) + 1]
    weights = shapley_weights(every)
    compared = Compared(every[rows], draft[rows], model(every)[rows])
    correction = Correction(compared, weights @ draft, 0.1, 0)
    expected = correction.corrected(every, draft)
    assert expected[rows] == pytest.approx(compared.real)
    found = correction.slope * weights @ draft + correction.estimate.values
    assert found == pytest.approx(weights @ expected, abs=1e-6)

    kernel = correction.kernel(every, draft)
    gain = kernel[:, rows] @ np.linalg.solve(kernel[np.ix_(rows, rows)], kernel[rows])
    covariance, own = weights @ (kernel - gain) @ weights.T, correction.estimate.covariance
    assert own / own.trace() == pytest.approx(covariance / covariance.trace(), abs=1e-6)


@pytest.mark.parametrize("fault", ["shrunk", "first half overrated"])
def test_a_cheap_drafts_bias_is_learnt_from_few_real_calls(fault):
    draft = Faulty(fault, 2, cost=0.05, usual_error=0.06)
    assert error(enumerate_values(draft, PLAYERS).values[:, 0], TRUTH) > 0.2
    draft.asked.clear()
    found, real_calls = last([draft])
    assert found.stand_in
    assert real_calls < 0.7 * last([])[1]
    assert error(found.estimate.values[:, 0], TRUTH) < 0.1


def test_a_finer_draft_corrects_a_rough_one():
    rough = partial(Faulty, "first half overrated", 2, cost=0.05, usual_error=0.06)
    found, real_calls = last([rough(), fine := Faulty("noise", 0.02, usual_error=0.01)])
    assert (found.stand_in, real_calls) == (rough().name, 6)
    assert len(fine.asked) > 4
    assert error(found.estimate.values[:, 0], TRUTH) < 0.1
    assert found.estimate.values.sum() == pytest.approx(SCORES[-1] - SCORES[0])
    # One that is far from the model corrects nothing.
    found, real_calls = last([rough(), Faulty("noise", 30, usual_error=0.01)])
    assert real_calls > 6
    assert error(found.estimate.values[:, 0], TRUTH) < 0.1


@pytest.mark.parametrize("fault", FAULTS)
def test_intervals_cover_where_the_drafts_error_is_most_of_the_error(fault):
    # The budget has no room to do without the draft, which claims to be far better than it is.
    found = [last([Faulty(fault, 2)], 40, 0.5, seed)[0] for seed in range(15)]
    assert sum(each.stand_in is not None for each in found) >= 10
    assert np.mean([covered(each.estimate) for each in found]) >= 0.9


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_draft_gives_way_early_to_the_next_or_to_the_model(fault):
    found, _ = last([draft := Faulty(fault, 30)])
    assert (found.stand_in, len(draft.asked)) == (None, 4)
    assert error(found.estimate.values[:, 0], TRUTH) < 0.15
    assert last([Faulty(fault, 30), Faulty("noise", 0.01)])[0].stand_in == "noise 0.01"


def test_a_noisy_draft_gives_way_after_a_round():
    found, _ = last([draft := Faulty("noise", 1.5)])
    assert found.stand_in is None
    assert len(draft.asked) <= 2 * PLAYERS
    assert error(found.estimate.values[:, 0], TRUTH) < 0.15


def test_a_second_noisy_draft_is_judged_by_the_size_that_the_first_found():
    first, second = Faulty("noise", 1.5), Faulty("noise", 1.0)
    assert last([first, second])[0].stand_in is None
    assert len(second.asked) == 4 < len(first.asked)


def test_outputs_that_add_up_have_values_that_do_whichever_is_in_focus():
    def parts(masks):
        first = np.tanh(masks[:, :3].sum(axis=1, keepdims=True)) * 4
        return np.hstack([model(masks), first, model(masks) - first])

    class OfParts(Faulty):
        def __call__(self, masks):
            return super().__call__(masks) - self.size * self.fault(masks)[:, None] * [
                0,
                0.25,
                0.75,
            ]

    real, draft = CachedGame(parts, PLAYERS), OfParts("shrunk", 1, 0.05, 0.06, parts)
    truth, calls = enumerate_values(parts, PLAYERS).values, []
    for focus in [0, 1, 2, 0, 1, 2, 0, 1, 2]:
        values = last([draft], real=real, focus=focus)[0].estimate.values
        assert values[:, 1] + values[:, 2] == pytest.approx(values[:, 0], abs=1e-7)
        assert error(values[:, focus], truth[:, focus]) < 0.15
        calls.append(real.calls + len(draft.asked))
    assert calls[5] == calls[8]


def test_a_spent_budget_keeps_to_the_draft():
    def both(masks):  # beside the second output, the draft's noise is huge
        return model(masks) * [1, 0.001]

    real, draft = CachedGame(both, PLAYERS), Faulty("noise", 0.05, real=both)
    last([draft], 50, 0.0, real=real)
    found, _ = last([draft], 50, real=real, focus=1)
    assert found.stand_in
    assert found.estimate.relative_error(1) > 0.5


def test_a_draft_serves_more_players_than_the_process_takes():
    weights = np.random.default_rng(0).standard_normal(120)

    class Scaled(DraftGame):
        name, players, usual_error, is_smooth, asked = "scaled", 120, 0.02, True, ()

        def __call__(self, masks):
            return 0.97 * masks @ weights[:, None]

        def costs(self, masks):
            return np.full(len(masks), 0.1)

    found, real_calls = last([Scaled()], 1920, real=CachedGame(lambda it: it @ weights, 120))
    assert found.stand_in
    assert real_calls <= 10
    assert error(found.estimate.values[:, 0], weights) < 0.028  # the draft's own is 0.03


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
