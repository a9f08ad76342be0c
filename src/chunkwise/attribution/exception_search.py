"""Searches a black box for exceptions: rules that none of the calls so far has triggered.

A production function is often a smooth model plus rules, such as "if these three sentences are
present and those two absent, subtract 8". No fit can show a rule that the calls never met, so a
black box is searched before its values are called converged. There are three safeguards:

- ``probes`` chooses coalitions that meet nearly every condition on five players.
- ``finds_exception`` compares the fit with further calls, for as long as they are cheap.
- ``allowing_for_exceptions`` keeps the errors above a floor.
"""

from dataclasses import replace
from functools import lru_cache
from itertools import combinations
from math import comb

import numpy as np
from numpy.typing import NDArray

from chunkwise.arrays import Indices, Masks
from chunkwise.attribution.exact import all_coalitions
from chunkwise.attribution.game import CachedGame, Estimate, Goal, random_coalitions, unseen_among

# A condition names this many players, and says of each whether it is present. A rule with a longer
# condition applies so rarely that it must be very large to move the values.
_PLAYERS_IN_A_CONDITION = 5
_UNMET_AFTER_PROBING = 0.005  # probing stops when only this share of the conditions is unmet
_UNMET_IF_SEARCHED = 0.03  # with more than this share unmet, an estimate is not called converged
_MOST_SETS = comb(16, _PLAYERS_IN_A_CONDITION)  # of players; past that, a sample stands for all
_CANDIDATES = 16  # for each probe
_ROWS_AT_ONCE = 64

MOST_EXTRA_CALLS = 1024
_EXTRA_CALLS_AT_ONCE = 32
_TIMES_THE_LARGEST_MISS = 2.0  # an extra call that the fit misses by more is an exception
_TIMES_THE_ERROR = 10.0  # a rule on five players moves the values by about a tenth of its own size


class _Conditions:
    """Records which conditions the calls have met: for each set of five players, 32 bits."""

    def __init__(self, seen: Masks, enough: float) -> None:
        self._sets = _sets_of(seen.shape[1])  # (players in a condition, sets)
        self._met = np.zeros(self._sets.shape[1], np.uint32)
        for start in range(0, len(seen), _ROWS_AT_ONCE):
            self.add(seen[start : start + _ROWS_AT_ONCE])
            if self.share_unmet <= enough:
                break

    @property
    def share_unmet(self) -> float:
        return 1 - float(np.bitwise_count(self._met).mean()) / (1 << len(self._sets))

    def add(self, masks: Masks) -> None:
        self._met |= np.bitwise_or.reduce(self._bits(masks), axis=1)

    def newly_met(self, masks: Masks) -> Indices:
        """Count, for each coalition, the conditions that it would be the first to meet."""
        counts: Indices = np.count_nonzero(self._bits(masks) & ~self._met[:, None], axis=0)
        return counts

    def _bits(self, masks: Masks) -> NDArray[np.uint32]:
        """Return the one condition that each coalition meets in each set: (sets, coalitions)."""
        kept = np.ascontiguousarray(masks.T).view(np.uint8)
        codes = sum(kept[players] << place for place, players in enumerate(self._sets))
        bits: NDArray[np.uint32] = np.left_shift(np.uint32(1), codes, dtype=np.uint32)
        return bits


@lru_cache(maxsize=128)
def _sets_of(players: int) -> Indices:
    size = min(players, _PLAYERS_IN_A_CONDITION)
    if comb(players, size) <= _MOST_SETS:
        return np.array(list(combinations(range(players), size))).T
    drawn = np.random.default_rng(0).integers(players, size=(3 * _MOST_SETS, size))
    are_distinct = np.diff(np.sort(drawn), axis=1).all(axis=1)
    return np.asarray(drawn[are_distinct][:_MOST_SETS].T, np.intp)


def probes(
    game: CachedGame, most: int, rng: np.random.Generator, unmet: float = _UNMET_AFTER_PROBING
) -> Masks:
    """Choose up to ``most`` new coalitions, until only the share ``unmet`` of conditions is left.

    Each is the best of a few random candidates, which halves the calls that chance would need.
    """
    chosen: list[Masks] = []
    if not game.is_smooth and most > 0:
        conditions = _Conditions(game.seen(), unmet)
        while len(chosen) < most and conditions.share_unmet > unmet:
            candidates = rng.random((_CANDIDATES, game.players)) < 0.5
            if (gains := conditions.newly_met(candidates)).any():
                chosen.append(candidates[gains.argmax()])
                conditions.add(chosen[-1][None])
    return np.array(chosen, dtype=bool).reshape(-1, game.players)


def is_searched(game: CachedGame) -> bool:
    """Say whether the calls so far leave little room for a rule that none of them has met."""
    if game.is_smooth or game.is_complete:
        return True
    return _Conditions(game.seen(), _UNMET_IF_SEARCHED).share_unmet <= _UNMET_IF_SEARCHED


def exception_bound(game: CachedGame) -> float | None:
    """Return the largest share of coalitions that an undiscovered rule could apply to.

    By the rule of three, a rule that applies to more than 3 / calls of them would have shown in 95%
    of searches. A smooth game has no rules, and gives None.
    """
    if game.is_smooth:
        return None
    calls = game.calls + game.extra_calls
    unseen = 1 - calls / (1 << game.players)
    return min(3 / calls, unseen)


def allowing_for_exceptions(estimate: Estimate, game: CachedGame, focus: int) -> Estimate:
    """Put a floor under a black box's variances, however well its calls are fitted.

    A rule that applies to one coalition in ``calls`` may well have been missed. If it is as large
    as the largest value (or 1, if all are zero), it moves the values by about largest / calls. So

        variance ≥ (share of coalitions not seen) · (largest / calls)²
    """
    if game.is_smooth or estimate.exact:
        return estimate
    unseen = 1 - game.calls / (1 << game.players)
    largest = abs(estimate.values).max(axis=0)
    least = unseen * (np.where(largest > 0, largest, 1) / game.calls) ** 2
    variance = np.maximum(estimate.variance, least)
    added = (variance - estimate.variance)[:, focus]
    return replace(estimate, variance=variance, covariance=estimate.covariance + np.diag(added))


def least_miss_that_matters(estimate: Estimate, goal: Goal) -> float:
    """Return the size under which a rule would move the values by less than their error."""
    return _TIMES_THE_ERROR * estimate.error(goal.focus)


def finds_exception(game: CachedGame, goal: Goal, estimate: Estimate, largest_miss: float) -> bool:
    """Make extra calls while they are cheap, and say whether the fit badly missed any of them.

    How far the search gets depends on the clock. So only the exceptions are added to the game's
    ``seen`` coalitions, and if there are none, a seed still gives one result.
    """
    if game.is_smooth or estimate.surrogate is None:
        return False
    surrogate, focus, seen = estimate.surrogate, goal.focus, game.seen()
    least = max(_TIMES_THE_LARGEST_MISS * largest_miss, least_miss_that_matters(estimate, goal))
    offset = np.median((game(seen) - surrogate(seen))[:, focus])
    most = min(MOST_EXTRA_CALLS, goal.budget + goal.beyond_budget - game.calls - game.extra_calls)
    if most <= 0 or not game.has_time_for(_EXTRA_CALLS_AT_ONCE):
        return False
    # A generator of its own, so that later draws do not depend on whether there was time.
    unseen = _unseen_coalitions(seen, most, goal.rng.spawn(1)[0])
    for start in range(0, len(unseen), _EXTRA_CALLS_AT_ONCE):
        masks = unseen[start : start + _EXTRA_CALLS_AT_ONCE]
        misses = abs((game.extra(masks) - surrogate(masks))[:, focus] - offset)
        if (misses > least).any():
            game(masks[misses > least])
            return True
        if not game.has_time_for(_EXTRA_CALLS_AT_ONCE):
            break
    return False


def _unseen_coalitions(seen: Masks, most: int, rng: np.random.Generator) -> Masks:
    """Return all the coalitions not yet seen if they are few, or else ``most`` at random."""
    players = seen.shape[1]
    if 1 << players <= most + len(seen):
        drawn = rng.permutation(all_coalitions(players))
    else:  # sizes near the middle most often have some players present and others absent
        drawn = random_coalitions(rng.binomial(players, rng.beta(3, 3, 3 * most)), players, rng)
    return unseen_among(drawn, seen)[:most]
