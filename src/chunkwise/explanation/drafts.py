"""Estimating from drafts, with what they get wrong measured and put into the intervals.

Shapley values are linear in the game, so drafts move them by the values of d = model − draft.
Those are a least-squares projection of d, with each size k weighted by 1 / (k (n − k)). Whether d
is noise or bias, their squared length is therefore at most 2 H(n − 1) times the weighted mean of
d², H being the harmonic number. A few coalitions, scored both ways, estimate that mean.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import sqrt
from typing import NamedTuple

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution.estimators import USUAL_TOLERANCE, estimator_for
from chunkwise.attribution.game import CachedGame, Estimate, random_coalitions
from chunkwise.attribution.top_k import TopK
from chunkwise.explanation.game import DraftGame

_PAIRS_CHECKED, _MOST_PAIRS_CHECKED = 2, 6
_PLAYERS_A_PAIR = 16
_LEAST_A_PLAYER = 2  # calls that the checks must leave the estimator
# Shares of the tolerance. A draft is tried if it usually takes no more than the first. Past the
# second, making up for it would cost the calls that it saves.
_SHARE_EXPECTED, _MOST_SHARE = 0.5, 0.7
_MARGIN = 1.15  # since the values' size is known only roughly at first
_CALLS_A_PLAYER_AT_USUAL_TOLERANCE = 6

# Solve(game, calls, tolerance, leaders) is the estimator. Its first round is the same whatever
# the tolerance, so starting it again repeats no call.
Solve = Callable[[CachedGame, int, float, TopK | None], Iterator[Estimate]]


class Round(NamedTuple):
    estimate: Estimate
    game: CachedGame  # that it was made from
    draft: str | None


def drafted_rounds(
    real: CachedGame,
    drafts: list[DraftGame],
    solve: Solve,
    goal: tuple[int, float, TopK | None],
    focus: int,
    rng: np.random.Generator,
) -> Iterator[Round]:
    """Use the first draft that is close enough, or else the model. ``goal`` is as for ``solve``."""
    (calls, tolerance, leaders), players = goal, real.players
    least = max(estimator_for("auto", players).least_calls(players), _LEAST_A_PLAYER * players)
    # A tolerance of 0 asks for what the budget can give, and the error falls about as 1 / calls.
    aim = tolerance or USUAL_TOLERANCE * _CALLS_A_PLAYER_AT_USUAL_TOLERANCE * players / calls
    checked = _coalitions_to_check(players, rng) if drafts else np.empty((0, players), bool)
    unpaid = len(checked)  # the model's scores of these serve for every draft
    for draft in drafts:
        if draft.usual_error > _SHARE_EXPECTED * aim or calls - unpaid - len(checked) < least:
            continue
        scores = real(checked)
        doubt = _Doubt.of(scores - draft(checked), players, focus)
        calls, unpaid = calls - unpaid - len(checked), 0
        # Values are seldom longer than twice the scores' range, so this needs no estimate.
        if doubt.size > _MOST_SHARE * aim * 2 * np.ptp(np.r_[scores, real.ends()][:, focus]):
            continue

        game = CachedGame(draft, players)
        wary = leaders and _WaryLeaders(**vars(leaders), added=doubt.covariance)
        found = next(solve(game, calls, tolerance, wary))
        share = doubt.share_of(found)
        # Starting again is worth it only if the budget allows as many calls again.
        if share <= _MOST_SHARE * aim or calls < 2 * game.calls:
            left = sqrt(1 - min(_MARGIN * share / aim, _MARGIN * _MOST_SHARE) ** 2)
            for found in solve(game, calls, tolerance * left, wary):
                yield Round(doubt.added_to(found), game, draft.name)
            is_to_blame = found.relative_error(focus) <= tolerance and not found.is_settled
            is_short = doubt.added_to(found).relative_error(focus) > tolerance
            if not (is_to_blame and is_short) or calls < 2 * game.calls:
                return
        calls -= game.calls - 2  # the ends are the model's own, and are kept
    for found in solve(real, calls, tolerance, leaders):
        yield Round(found, real, None)


def _coalitions_to_check(players: int, rng: np.random.Generator) -> Masks:
    """Draw sizes by their weight. Complements come too, so that no player's error goes unseen."""
    pairs = min(max(players // _PLAYERS_A_PAIR, _PAIRS_CHECKED), _MOST_PAIRS_CHECKED)
    sizes = np.arange(1, players)
    weights = np.cumsum(1 / (sizes * (players - sizes)))
    strata = (np.arange(pairs) + rng.random(pairs)) / (2 * pairs)
    small = random_coalitions(sizes[np.searchsorted(weights, strata * weights[-1])], players, rng)
    return np.concatenate([small, ~small])


@dataclass(frozen=True)
class _Doubt:
    variance: Floats  # that drafts add to any one value, for each output
    covariance: Floats
    focus: int

    @classmethod
    def of(cls, differences: Floats, players: int, focus: int) -> "_Doubt":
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
class _WaryLeaders(TopK):
    added: Floats

    def are_known(self, values: Floats, covariance: Floats) -> bool:
        return super().are_known(values, covariance + self.added)
