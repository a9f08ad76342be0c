"""Estimating from drafts, with what they get wrong measured and put into the intervals.

Shapley values are linear in the game, so drafts move them by the values of d = model − draft.
Those are a least-squares projection of d, with each size k weighted by 1 / (k (n − k)). Whether d
is noise or bias, their squared length is therefore at most 2 H(n − 1) times the weighted mean of
d², H being the harmonic number. A few coalitions, scored both ways, estimate that mean.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import sqrt

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution.estimators import USUAL_TOLERANCE, estimator_for
from chunkwise.attribution.game import CachedGame, Estimate, Game, TopK, random_coalitions
from chunkwise.explanation.shortcuts import Round, Task
from chunkwise.models.masker import Declined

_PAIRS_CHECKED, _MOST_PAIRS_CHECKED = 2, 6
_PLAYERS_A_PAIR = 16
_LEAST_A_PLAYER = 2  # calls that the checks must leave the estimator
# Shares of the tolerance. A draft is tried if it usually takes no more than the first. Past the
# second, making up for it would cost the calls that it saves.
_SHARE_EXPECTED, _MOST_SHARE = 0.5, 0.7
_MARGIN = 1.15  # since the values' size is known only roughly at first
_CALLS_A_PLAYER_AT_USUAL_TOLERANCE = 6


class DraftGame(Game):
    """A quicker approximation of a model's game. Its empty and full coalitions are exact."""

    name: str
    usual_error: float  # that it adds to the values, relative to their size


@dataclass
class _Checks:
    """What the drafts of one game share. The first to be tried fills it in."""

    aim: float = 0.0  # the relative error that the values should reach
    coalitions: Masks | None = None  # that are scored both ways
    are_paid_for: bool = False  # the model has scored them


class DraftShortcut:
    """Estimates the values of a draft, if it is close enough to the model."""

    def __init__(self, draft: DraftGame, checks: _Checks) -> None:
        self.draft, self.name, self._checks = draft, draft.name, checks

    def solve(self, task: Task) -> Iterator[Round]:
        players, focus, tolerance = task.game.players, task.focus, task.tolerance
        checks = self._checks
        if checks.coalitions is None:
            # A tolerance of 0 asks for what the budget can give. The error falls as 1 / calls.
            usual_calls = _CALLS_A_PLAYER_AT_USUAL_TOLERANCE * players
            checks.aim = tolerance or USUAL_TOLERANCE * usual_calls / task.calls
            checks.coalitions = _coalitions_to_check(players, task.rng)
        aim, error = checks.aim, self._measured_error(task, checks.coalitions)
        game = CachedGame(self.draft, players)
        top_k = task.top_k and _TopKWithDraftError(**vars(task.top_k), added=error.covariance)
        found = next(task.estimate(game, task.calls, tolerance, top_k))
        share = error.share_of(found)
        # Going back to the model is worth it only if the budget allows as many calls again.
        if share <= _MOST_SHARE * aim or task.calls < 2 * game.calls:
            left = sqrt(1 - min(_MARGIN * share / aim, _MARGIN * _MOST_SHARE) ** 2)
            for found in task.estimate(game, task.calls, tolerance * left, top_k):
                yield Round(error.added_to(found), game.ends()[0], game, stand_in=self.name)
            is_to_blame = found.relative_error(focus) <= tolerance and not found.is_settled
            misses_tolerance = error.added_to(found).relative_error(focus) > tolerance
            if not (is_to_blame and misses_tolerance) or task.calls < 2 * game.calls:
                return
        task.calls -= game.calls - 2  # the empty and the full coalition are the model's, and kept
        raise Declined("its error is too large a share of the tolerance")

    def _measured_error(self, task: Task, checked: Masks) -> "_DraftError":
        """Score a few coalitions both ways, and decline a draft that cannot meet the aim."""
        real, players, aim = task.game, task.game.players, self._checks.aim
        if self.draft.usual_error > _SHARE_EXPECTED * aim:
            raise Declined("it is usually too rough for this tolerance")
        least = max(estimator_for("auto", players).least_calls(players), _LEAST_A_PLAYER * players)
        cost = len(checked) if self._checks.are_paid_for else 2 * len(checked)
        if task.calls - cost < least:
            raise Declined("the budget has too few calls to check it against the model")
        scores = real(checked)
        error = _DraftError.of(scores - self.draft(checked), players, task.focus)
        task.calls -= cost
        self._checks.are_paid_for = True
        # Values are seldom longer than twice the scores' range, so this needs no estimate.
        if error.size > _MOST_SHARE * aim * 2 * np.ptp(np.r_[scores, real.ends()][:, task.focus]):
            raise Declined("its scores are too far from the model's")
        return error


def draft_shortcuts(drafts: list[DraftGame]) -> list[DraftShortcut]:
    checks = _Checks()
    return [DraftShortcut(draft, checks) for draft in drafts]


def _coalitions_to_check(players: int, rng: np.random.Generator) -> Masks:
    """Draw sizes by their weight. Complements come too, so that no player's error goes unseen."""
    pairs = min(max(players // _PLAYERS_A_PAIR, _PAIRS_CHECKED), _MOST_PAIRS_CHECKED)
    sizes = np.arange(1, players)
    weights = np.cumsum(1 / (sizes * (players - sizes)))
    strata = (np.arange(pairs) + rng.random(pairs)) / (2 * pairs)
    small = random_coalitions(sizes[np.searchsorted(weights, strata * weights[-1])], players, rng)
    return np.concatenate([small, ~small])


@dataclass(frozen=True)
class _DraftError:
    variance: Floats  # that drafts add to any one value, for each output
    covariance: Floats
    focus: int

    @classmethod
    def of(cls, differences: Floats, players: int, focus: int) -> "_DraftError":
        harmonic = (1 / np.arange(1, players)).sum()
        variance = 2 * harmonic * (differences**2).mean(axis=0) / players
        # The ends are real, so the errors add up to nothing.
        centred = (players * np.eye(players) - 1) / (players - 1)
        return cls(variance, variance[focus] * centred, focus)

    @property
    def size(self) -> float:
        return sqrt(np.trace(self.covariance))

    def share_of(self, found: Estimate) -> float:
        return self.size / max(float(np.linalg.norm(found.values[:, self.focus])), 1e-150)

    def added_to(self, found: Estimate) -> Estimate:
        variance, covariance = found.variance + self.variance, found.covariance + self.covariance
        return replace(found, variance=variance, covariance=covariance, exact=False)


@dataclass(frozen=True)
class _TopKWithDraftError(TopK):
    added: Floats

    def are_known(self, values: Floats, covariance: Floats) -> bool:
        return super().are_known(values, covariance + self.added)
