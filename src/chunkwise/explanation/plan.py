"""A plan shares the budget among the steps of an explanation. It makes no model call."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from chunkwise.attribution.estimators import MOST_PLAYERS, enumerates
from chunkwise.attribution.exceptions import MOST_EXTRA_CALLS
from chunkwise.errors import InputError, counted
from chunkwise.explanation import local_score
from chunkwise.explanation.game import CallRequest, ModelGame
from chunkwise.explanation.instance import Subject
from chunkwise.explanation.methods import METHODS, Method
from chunkwise.explanation.refinement import Refiner

MOST_CHUNKS_CUT = 5  # by the flip, at a call each
MOST_SETS_KEPT = 3  # in search of the least text that keeps the label
_SELF_CHECK = 1


@dataclass(frozen=True)
class Plan:
    subject: Subject
    method: Method
    opener: Refiner
    calls: int  # the budget in all, with the self-check and the flip
    for_games: list[int]
    for_local_score: int
    for_children: list[int]
    beyond_budget: int = 0  # further calls that each game may make in search of exceptions

    @classmethod
    def of(cls, subject: Subject, is_capped: bool = True) -> "Plan":
        """A job or a server ``is_capped`` at the calls planned.

        For any other caller, the search for a cheap black box's exceptions may go beyond them.
        """
        settings, games = subject.settings, subject.games
        method = METHODS[settings.method]
        most = max(0 if game.is_solved else game.players for game in games)
        if most > MOST_PLAYERS and not method.uses_gradients:
            raise InputError(
                f"The model reads {most:,} chunks at once and the limit is {MOST_PLAYERS:,}; "
                f"{subject.if_too_many_chunks}."
            )
        opener = Refiner(subject, method)
        needs = [
            method.need(game, settings) if game.players else CallRequest(1, 1) for game in games
        ]
        needs += [local_score.need(subject, method), *opener.needs]
        shares, calls = _share_budget(needs, subject)
        for_local_score, *for_children = shares[len(games) :]
        for_games = shares[: len(games)]
        plan = cls(subject, method, opener, calls, for_games, for_local_score, for_children)
        may_go_on = subject.may_be_cheap and settings.budget is None and not is_capped
        if may_go_on and settings.estimator == "auto" and not plan.is_enumerated:
            return replace(plan, beyond_budget=MOST_EXTRA_CALLS // len(games))
        return plan

    @property
    def games(self) -> Sequence[ModelGame]:
        return self.subject.games

    @property
    def most_calls(self) -> int:
        return self.calls + self.beyond_budget * len(self.for_games)

    @property
    def spare(self) -> int:
        """These calls are set aside for no step, and so are the self-check's and the flip's."""
        return self.calls - sum(self.for_games) - self.for_local_score - sum(self.for_children)

    @property
    def tokens(self) -> int | None:
        """This is about the most that the calls will cost, where they are paid for by the token."""
        return self.subject.tokens_a_call and self.subject.tokens_a_call * self.calls

    @property
    def is_enumerated(self) -> bool:
        """Every coalition of every game will be scored."""
        asked, games = self.subject.settings, self.subject.games
        return not self.method.uses_gradients and all(
            calls >= 1 << game.players
            and enumerates(game, asked.estimator, 1 << game.players, asked.tolerance)
            for game, calls in zip(games, self.for_games, strict=True)
            if game.players
        )

    def described(self) -> str:
        chunks, games = counted(len(self.subject.chunks), self.subject.noun), len(self.for_games)
        return chunks if games == 1 else f"{chunks} in {games:,} windows"


def _share_budget(needs: list[CallRequest], subject: Subject) -> tuple[list[int], int]:
    """Return the calls for each step, and the total with those of the checks and the flip."""
    budget, checks = subject.settings.budget, _SELF_CHECK + subject.calls_for_decision
    for_flip = MOST_CHUNKS_CUT * len(subject.games)  # a cut can move every window after it
    if budget is None:
        usual = [need.usual for need in needs]
        of_games = zip(usual, subject.games, strict=False)
        is_enumerated = all(calls == 1 << game.players for calls, game in of_games)
        checks += subject.most_repeats
        return usual, sum(usual) + checks + for_flip + subject.calls_for_sufficient(is_enumerated)
    least = sum(need.least for need in needs) + checks
    if budget < least:
        raise InputError(
            f"A budget of {budget:,} calls is too small for this {subject.kind} and these "
            f"settings; give at least {least:,}, or use larger chunks."
        )
    spare = budget - least
    spare -= min(for_flip + subject.most_repeats, spare // 4)
    weights = [need.usual * (need.usual > need.least) for need in needs]
    total = max(sum(weights), 1)
    shares = [need.least + spare * w // total for need, w in zip(needs, weights, strict=True)]
    return shares, budget
