"""Estimating from a draft, corrected by as many of the model's own scores as it turns out to need.

The ordinary estimator finds the draft's values, and a ``Correction`` learns how the model's follow
from them. Each has an error, and calls go to whichever lowers their sum most for its cost. A draft
gives way once correcting it would cost as much as doing without it.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, islice
from math import inf, sqrt
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution.estimators import USUAL_TOLERANCE, estimator_for
from chunkwise.attribution.game import (
    CachedGame,
    Estimate,
    Game,
    History,
    Scorer,
    TopK,
    coalition_keys,
    empty_and_full,
    random_coalitions,
    unseen_among,
)
from chunkwise.attribution.gp.effort import one_thread
from chunkwise.explanation.shortcuts import Corrected, Round, Task
from chunkwise.models.masker import Declined

if TYPE_CHECKING:
    from chunkwise.attribution.gp.correction import Correction

_CALLS_A_PLAYER_AT_USUAL_TOLERANCE = 6

# Before the first round. A draft is tried if its usual error is under a share of the aim. A cheap
# one may be rougher, if the budget has calls to spare for doing without it.
_SHARE_EXPECTED, _SHARE_IF_CHEAP = 0.5, 2.0
_CHEAP = 0.35  # of the model's cost
_AMPLE_A_PLAYER = 10
_LEAST_A_PLAYER = 2  # calls that the checks must leave the estimator
_PLAYERS_A_CHECK, _MOST_CHECKS = 24, 8
_ERROR_OF_ROUNDING = 0.01  # so fine a draft errs alike everywhere, and takes fewer checks
_CHECKS_OF_FINER = 4  # the ends among them
_FAR, _FAR_IF_CHEAP = 2.5, 4.0  # times the aim, as a share of the scores' range
_FAR_FROM_VALUES = 0.5  # the same, as a share of the values' length
_MOST_SHARE_AT_FIRST = 0.7  # of the aim, that is set aside for the draft's error

# In planning.
_MARGIN = 0.99
_LEAST_SHARE_OF_OWN = 0.25  # of the variance, or drafts would use up the budget
_MOST_CANDIDATES, _RANDOM_CANDIDATES = 256, 96
_LEAST_CORRECTED, _GROWTH = 4, 0.6  # in a round, as a number and as a share of those so far

# In giving way.
_FEWEST_A_PLAYER = 3  # calls that even an easy game takes
_CALLS_RESERVED = 1.5  # times those that doing without the draft should take
_COMPARED_IF_CHEAP = 12  # coalitions, before a cheap draft is given up


class DraftGame(Game):
    """A quicker approximation of a model's game. Its costs are in the same unit as the model's."""

    is_rounded = True
    name: str
    usual_error: float  # that it adds to the values, relative to their size

    @abstractmethod
    def costs(self, masks: Masks) -> Floats: ...


class DraftShortcut:
    """Estimates from a draft. Where that needs much correcting, a ``finer`` draft does it."""

    def __init__(self, draft: DraftGame, finer: DraftGame | None = None) -> None:
        self.name, self._draft, self._finer = draft.name, draft, finer

    def solve(self, task: Task) -> Iterator[Round]:
        declined, key = task.game.history.declined, (self.name, task.focus)
        try:
            if key in declined:
                raise Declined(declined[key])
            yield from _Levels(task, self._draft, self._finer).rounds()
        except Declined as reason:
            declined[key] = str(reason)
            raise

    def checked(self, task: Task) -> CachedGame:
        """Return the draft's game as its first round will find it, or raise ``Declined``."""
        return _Levels(task, self._draft, self._finer).rough


def draft_shortcuts(drafts: list[DraftGame]) -> list[DraftShortcut]:
    """``drafts`` come quickest first, and so the last is the finest."""
    return [DraftShortcut(it, None if it is drafts[-1] else drafts[-1]) for it in drafts]


class _Plan(NamedTuple):
    """The cheapest way that is foreseen to reach the aim."""

    cost: float
    corrected: Masks  # coalitions to score with the model, or with the finer draft
    variance: float  # that the draft's own estimate may then have


class _Levels:
    """One focus's estimate from a draft, the model, and perhaps a finer draft between them."""

    def __init__(self, task: Task, draft: DraftGame, finer: DraftGame | None) -> None:
        self._task, self._real, self._focus = task, task.game, task.focus
        self._draft, self._finer, self._players = draft, finer, task.game.players
        # A tolerance of 0 asks for what the budget can give. The error falls as 1 / calls.
        usual_calls = _CALLS_A_PLAYER_AT_USUAL_TOLERANCE * self._players
        self._aim = task.tolerance or USUAL_TOLERANCE * usual_calls / task.calls
        self._may_vary = draft.usual_error > _ERROR_OF_ROUNDING
        self._checks = self._coalitions_to_check()
        of_model = _costs(self._real, self._checks).sum()
        self._is_cheap = draft.costs(self._checks).sum() < _CHEAP * of_model
        self._refuse_at_sight()
        self._real(self._checks)
        self._game_of(draft)(self._checks)
        self.rough = self._game_of(draft)  # anew, so that it resumes from the checks
        self.rough.history.tests.update(coalition_keys(self._checks[2:]))  # they are random too
        if self._may_give_way() and self._is_far(self.rough, self._checks, self._is_cheap):
            raise Declined("its scores are too far from the model's")

    def rounds(self) -> Iterator[Round]:
        """Take turns at estimating the draft's own values and at correcting them."""
        task, focus = self._task, self._focus
        share = min(self._draft.usual_error / self._aim, _MOST_SHARE_AT_FIRST)
        tolerance, top_k = task.tolerance * sqrt(1 - share**2), task.top_k
        # A rough draft must not take the whole budget before it has been corrected.
        kept_back = self._calls_left() // 2 if share > _SHARE_EXPECTED else self._may_vary
        for turn in count():
            left = self._calls_left()
            budget = max(self.rough.calls + left - kept_back, task.least_calls)
            for own in task.estimate(self.rough, budget, tolerance, top_k):
                self.rough.history.sizes[focus] = size = float(np.linalg.norm(own.values[:, focus]))
                self._check_least_explained(own)
                yield (found := self._round(own))
                plan = self._plan(own, found)
                # More drafts would be wasted, unless corrections bring the aim within reach.
                if is_cut_short := bool(plan and plan.cost == inf and len(plan.corrected)):
                    break
            while plan and len(plan.corrected):
                self._correct(plan.corrected)
                yield (found := self._round(own))
                plan = self._plan(own, found)
            kept_back = 0
            if is_cut_short:
                continue
            if plan is None or (turn and left == self._calls_left()):
                return
            tolerance = sqrt(plan.variance) / (size or 1)
            tolerance = min(tolerance, _MARGIN * own.relative_error(focus)) * (task.tolerance > 0)
            assert found.corrected
            added = found.corrected.covariance
            top_k = task.top_k and _TopKWithDraftError(**vars(task.top_k), added=added)

    def _check_least_explained(self, own: Estimate) -> None:
        """Once for a game, ask the model about the draft that a plain sum explains worst.

        An error that shows in only some coalitions is likeliest there, and random checks miss it.
        """
        if not self._may_vary or self._real.calls > len(self._checks) or self._calls_left() <= 0:
            return
        masks = self.rough.seen()
        if (is_open := _is_middling(masks) & ~self._real.has(masks)).any():
            misses = (self.rough(masks) - masks @ own.values)[is_open, self._focus]
            self._real(masks[is_open][[abs(misses - np.median(misses)).round(9).argmax()]])

    def _round(self, own: Estimate) -> Round:
        """Correct the draft's own estimate."""
        correction = self._correction(own)
        added = correction.estimate + self._error_of_finer(own)
        estimate = replace(own * correction.slope + added, is_unreliable=own.is_unreliable)
        top_k = self._task.top_k
        values, covariance = estimate.values[:, self._focus], estimate.covariance
        is_settled = top_k is not None and top_k.are_known(values, covariance)
        surrogate = own.surrogate and partial(_corrected, correction, own.surrogate)
        seen = self.rough.seen_from_ends()
        scores = partial(_corrected, correction, self.rough)
        return Round(
            replace(estimate, surrogate=surrogate, is_settled=is_settled),
            self._real.ends()[0],
            self._real,
            self._draft.name,
            Corrected(seen, scores, added.variance, added.covariance),
        )

    def _correction(self, own: Estimate) -> "Correction":
        return self._fitted(self.rough, self._draft.usual_error, *self._compared(), own)

    def _fitted(
        self, draft: Scorer, usual_error: float, masks: Masks, scores: Floats, own: Estimate
    ) -> "Correction":
        # SciPy is slow to import, and enumeration does without it.
        from chunkwise.attribution.gp.correction import Compared, Correction

        compared = Compared(masks, draft(masks), scores)
        with one_thread():
            return Correction(compared, own.values, usual_error, self._focus)

    def _compared(self) -> tuple[Masks, Floats]:
        """Return the drafted coalitions that have a better score too, and those scores."""
        drafted = self.rough.seen_from_ends()
        masks = drafted[is_real := self._real.has(drafted)]
        if fine := self._fine():
            others = drafted[fine.has(drafted) & ~is_real]
            if len(others):
                return np.vstack([masks, others]), np.vstack([self._real(masks), fine(others)])
        return masks, self._real(masks)

    def _error_of_finer(self, own: Estimate) -> Estimate:
        """Allow for the finer draft's whole error, if it has stood in for the model."""
        if not (self._finer and (fine := self._fine())):
            return Estimate.certain(0 * own.values)
        masks = fine.seen_from_ends()
        masks = masks[self._real.has(masks)]
        correction = self._fitted(fine, self._finer.usual_error, masks, self._real(masks), own)
        error = correction.estimate
        moved = error.values + (correction.slope - 1) * own.values
        covariance = error.covariance + np.outer(moved[:, self._focus], moved[:, self._focus])
        return Estimate(0 * moved, error.variance + moved**2, covariance)

    def _fine(self) -> CachedGame | None:
        """Return the finer draft's game, if it has been checked and found close to the model."""
        if self._finer is None or not (fine := self._game_of(self._finer)).is_resumed:
            return None
        return None if self._is_far(fine, self._checks[:_CHECKS_OF_FINER]) else fine

    def _plan(self, own: Estimate, found: Round) -> _Plan | None:
        """Weigh further drafts against corrections, and give way if the two cost too much.

        None means that no more calls are needed, or that none are left.
        """
        is_within = found.estimate.relative_error(self._focus) <= self._task.tolerance
        if is_within or found.estimate.is_settled or self._calls_left() <= 0:
            return None
        focus, correction, drafted = self._focus, self._correction(own), self.rough.seen()
        allowed = (_MARGIN * self._aim * np.linalg.norm(found.estimate.values[:, focus])) ** 2
        of_own = own.variance[:, focus].sum() * correction.slope**2
        of_correction = correction.estimate.variance[:, focus].sum()
        room = allowed - (found.estimate.variance[:, focus].sum() - of_own - of_correction)
        # The calls that the model alone would take. A variance falls about as 1 / calls², though
        # that overstates them after the first round, or if the draft is noisy.
        usual = _CALLS_A_PLAYER_AT_USUAL_TOLERANCE * self._players * USUAL_TOLERANCE / self._aim
        alone = min(len(drafted) * sqrt(of_own / (allowed or 1)), max(usual, len(drafted)))
        needed = max(min(alone, usual), _FEWEST_A_PLAYER * self._players)
        of_a_draft = _costs(self.rough, drafted).mean()

        def more_drafts(variance: float) -> float:
            return max(alone * sqrt(allowed / (variance or 1)) - len(drafted), 0)

        def plan(cost: float, corrected: Masks, left: float) -> _Plan:
            if left >= room - _LEAST_SHARE_OF_OWN * allowed:
                return _Plan(inf, corrected, of_own)
            cost += of_a_draft * more_drafts(room - left)
            return _Plan(cost, corrected, (room - left) / correction.slope**2)

        each = _costs(self._fine() or self._real, drafted).mean()
        worth = each * max(needed - len(self._compared()[0]), 0)
        is_to_blame = room - of_correction < (1 - _LEAST_SHARE_OF_OWN) * allowed
        may_give_way = is_to_blame and self._calls_left() >= max(needed, self._least_calls())

        best = uncorrected = plan(0, drafted[:0], of_correction)
        cost, taken = 0.0, drafted[:0]
        with one_thread():
            offers = correction.offers(*self._candidates(own))
            for offer, left in islice(offers, self._calls_left() // 2):
                cost, taken = cost + offer.cost, np.vstack([taken, offer.masks])
                if cost >= min(best.cost, worth if may_give_way else inf):
                    break
                best = min(best, plan(cost, taken, left), key=lambda it: it.cost)
        # Correcting must leave calls enough to do without the draft after all.
        drafting = more_drafts(best.variance)
        spare = self._calls_left() - _CALLS_RESERVED * needed + len(self._compared()[0])
        is_risky = len(best.corrected) > 0 and 2 * len(best.corrected) + drafting > spare
        if is_risky and more_drafts(uncorrected.variance) <= self._calls_left():
            best, is_risky = uncorrected, False
        if may_give_way and (best.cost > worth or is_risky):
            # A few more calls may show a cheap draft's error to be simple, and serve without it.
            is_early = len(self._compared()[0]) < _COMPARED_IF_CHEAP and spare > _COMPARED_IF_CHEAP
            if self._is_cheap and is_early and len(taken):
                return _Plan(inf, taken, of_own)
            raise Declined("correcting it would cost as much as doing without it")
        if best.cost == inf:  # the aim is out of reach, so lower the larger of the two errors
            return _Plan(inf, taken if of_correction > of_own else taken[:0], of_own / 2)
        return best

    def _candidates(self, own: Estimate) -> tuple[Masks, Floats, Floats]:
        """Return coalitions that could be compared, their drafts or guesses at them, and costs."""
        players, rng, better = self._players, self._task.rng, self._fine() or self._real
        drafted = self.rough.seen()[-_MOST_CANDIDATES:]
        sizes = rng.integers(1, players, _RANDOM_CANDIDATES)
        others = unseen_among(random_coalitions(sizes, players, rng), drafted)
        masks = np.vstack([drafted, others])
        scores = np.vstack([self.rough(drafted), self.rough.ends()[0] + others @ own.values])
        costs = _costs(better, masks) + _costs(self.rough, masks) * ~self.rough.has(masks)
        is_open = _is_middling(masks) & ~(self._real.has(masks) | better.has(masks))
        return masks[is_open], scores[is_open], costs[is_open]

    def _correct(self, masks: Masks) -> None:
        """Take up the finer draft if it saves more than its own checks cost."""
        most = max(_LEAST_CORRECTED, int(_GROWTH * len(self._compared()[0])))
        checks = self._checks[:_CHECKS_OF_FINER]
        if self._finer and not (fine := self._game_of(self._finer)).is_resumed:
            saved = (_costs(self._real, masks) - _costs(fine, masks)).sum()
            if saved > _costs(fine, checks).sum() and self._calls_left() > len(checks) + 2 * most:
                fine(checks)
        (self._fine() or self._real)(masks[:most])
        self.rough(masks[:most])

    def _coalitions_to_check(self) -> Masks:
        """Return the ends, and a few coalitions of middling sizes.

        They are not complements, in which an error that is a sum over players would only mirror.
        """
        players, history, rng = self._players, self._real.history, self._task.rng
        if history.checks is None:
            is_rough = self._draft.usual_error > _SHARE_EXPECTED * USUAL_TOLERANCE
            checks = min(1 + self._may_vary + is_rough + players // _PLAYERS_A_CHECK, _MOST_CHECKS)
            shares = 0.2 + 0.6 * (rng.permutation(checks) + rng.random(checks)) / checks
            inner = random_coalitions((players * shares).round().astype(np.intp), players, rng)
            ends = empty_and_full(players)
            history.checks = np.vstack([ends, unseen_among(inner, ends)])
        return history.checks

    def _refuse_at_sight(self) -> None:
        """Decline a draft that is not worth a single call."""
        checks, rough = self._checks, self._game_of(self._draft)
        is_ample = self._task.calls >= _AMPLE_A_PLAYER * self._players
        share = _SHARE_IF_CHEAP if self._is_cheap and is_ample else _SHARE_EXPECTED
        if self._may_give_way() and self._draft.usual_error > share * self._aim:
            raise Declined("it is usually too rough for this tolerance")
        unpaid = sum(int((~game.has(checks)).sum()) for game in (rough, self._real))
        least = max(self._least_calls() - rough.calls, 0)
        if self._calls_left() - unpaid < least:
            raise Declined("the budget has too few calls to check it against the model")

    def _is_far(self, draft: CachedGame, masks: Masks, is_cheap: bool = False) -> bool:
        """Judge by the scores' range, and more strictly if a rougher draft has sized the values."""
        real = self._real(masks)[:, self._focus]
        miss = np.sqrt(np.mean((draft(masks)[:, self._focus] - real) ** 2))
        limit = (_FAR_IF_CHEAP if is_cheap else _FAR) * float(np.ptp(real))
        for history in self._real.history.drafts.values():
            if history is draft.history:
                break
            if self._focus in history.sizes:
                limit = _FAR_FROM_VALUES * history.sizes[self._focus]
        return bool(miss > limit * self._aim)

    def _may_give_way(self) -> bool:
        """An earlier estimate may have spent the budget on this draft, so that it has to serve."""
        is_untried = self._game_of(self._draft).calls <= len(self._checks)
        return is_untried or self._calls_left() >= self._least_calls()

    def _least_calls(self) -> int:
        least = estimator_for("auto", self._players).least_calls(self._players)
        return max(least, _LEAST_A_PLAYER * self._players)

    def _calls_left(self) -> int:
        return self._task.calls - self._real.calls - self._real.history.draft_calls

    def _game_of(self, draft: DraftGame) -> CachedGame:
        history = self._real.history.drafts.setdefault(draft.name, History())
        return CachedGame(draft, self._players, history)


def _costs(game: Game, masks: Masks) -> Floats:
    costs = game.costs(masks)
    return np.ones(len(masks)) if costs is None else costs


def _is_middling(masks: Masks) -> Masks:
    """A draft may be exact with one player kept or hidden, which says nothing of the rest."""
    return np.asarray(np.minimum(masks.sum(axis=1), (~masks).sum(axis=1)) > 1)


def _corrected(correction: "Correction", draft: Scorer, masks: Masks) -> Floats:
    return correction.corrected(masks, draft(masks))


@dataclass(frozen=True)
class _TopKWithDraftError(TopK):
    added: Floats

    def are_known(self, values: Floats, covariance: Floats) -> bool:
        return super().are_known(values, covariance + self.added)
