"""A plan shares the budget among an input's games and the steps after them. It calls no model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple, Protocol

from chunkwise.attribution.estimators import MOST_PLAYERS, enumerates
from chunkwise.attribution.exception_search import MOST_EXTRA_CALLS
from chunkwise.errors import InputError, counted
from chunkwise.explanation.game import CallRequest, ModelGame
from chunkwise.explanation.instance import Instance
from chunkwise.explanation.result import PartialResult

_SELF_CHECK = 1


class StepCalls(NamedTuple):
    """What a step asks the plan for."""

    requests: Sequence[CallRequest] = ()  # each gets a share of the budget for itself
    reserve: int = 0  # calls to leave spare, for a step that makes do with whatever is left


class Step(Protocol):
    """Something that is worked out after the values, such as local E or a flip."""

    def calls(self, is_enumerated: bool) -> StepCalls:
        """``is_enumerated`` says whether the games will by default score every coalition."""

    def apply(self, result: PartialResult, shares: Sequence[int]) -> PartialResult:
        """``shares`` are the calls that each of the step's requests was given."""


@dataclass(frozen=True)
class Plan:
    instance: Instance
    calls: int  # the whole budget, with the checks and the steps
    for_games: list[int]
    steps: list[tuple[Step, list[int]]]  # each with its shares of the budget
    beyond_budget: int = 0  # further calls that each game may make in search of exceptions

    @classmethod
    def of(cls, instance: Instance, steps: Sequence[Step]) -> "Plan":
        _check_players(instance)
        games, settings = instance.games, instance.settings
        of_games = [
            instance.method.request(game, settings) if game.players else CallRequest(1, 1)
            for game in games
        ]
        is_enumerated = all(
            request.usual == 1 << game.players
            for request, game in zip(of_games, games, strict=True)
        )
        of_steps = [step.calls(is_enumerated) for step in steps]
        requests = [*of_games, *(request for each in of_steps for request in each.requests)]
        reserve = instance.traits.most_repeats + sum(each.reserve for each in of_steps)
        shares, calls = _share_budget(instance, requests, reserve)
        left = iter(shares)
        for_games = list(islice(left, len(games)))
        for_steps = [list(islice(left, len(each.requests))) for each in of_steps]
        return cls(instance, calls, for_games, list(zip(steps, for_steps, strict=True)))

    def uncapped(self) -> "Plan":
        """Let the search for a cheap black box's exceptions go beyond the calls planned.

        A job or a server does not, since it has promised to stay within them.
        """
        settings = self.instance.settings
        if not self.instance.traits.may_be_cheap or settings.budget is not None:
            return self
        if settings.estimator != "auto" or self.is_enumerated:
            return self
        return replace(self, beyond_budget=MOST_EXTRA_CALLS // len(self.games))

    def with_step(self, old: Step, step: Step) -> "Plan":
        """Replace a step. It gets its usual calls on top of the budget, so no value moves."""
        at = next(at for at, (each, _) in enumerate(self.steps) if each is old)
        shares = [request.usual for request in step.calls(self.is_enumerated).requests]
        calls = self.calls - sum(self.steps[at][1]) + sum(shares)
        steps = [*self.steps[:at], (step, shares), *self.steps[at + 1 :]]
        return replace(self, calls=calls, steps=steps)

    @property
    def games(self) -> Sequence[ModelGame]:
        return self.instance.games

    @property
    def most_calls(self) -> int:
        return self.calls + self.beyond_budget * len(self.games)

    @property
    def for_steps(self) -> int:
        return sum(sum(shares) for _, shares in self.steps)

    @property
    def spare(self) -> int:
        """The calls that are nobody's share. The checks and the steps' reserves come from them."""
        return self.calls - sum(self.for_games) - self.for_steps

    @property
    def tokens(self) -> int | None:
        """About the most that the calls will cost, where they are paid for by the token."""
        each = self.instance.traits.tokens_a_call
        return each * self.calls if each else None

    @property
    def is_enumerated(self) -> bool:
        """Whether every coalition of every game will be scored."""
        settings = self.instance.settings
        return not self.instance.method.uses_gradients and all(
            calls >= 1 << game.players
            and enumerates(game, settings.estimator, 1 << game.players, settings.tolerance)
            for game, calls in zip(self.games, self.for_games, strict=True)
            if game.players
        )

    def described(self) -> str:
        chunks = counted(len(self.instance.chunks), self.instance.noun)
        return chunks if len(self.games) == 1 else f"{chunks} in {len(self.games):,} windows"


def _check_players(instance: Instance) -> None:
    most = max(0 if game.closed_form else game.players for game in instance.games)
    if most > MOST_PLAYERS and not instance.method.uses_gradients:
        raise InputError(
            f"The model reads {most:,} chunks at once and the limit is {MOST_PLAYERS:,}; use "
            "larger chunks, such as paragraphs or groups of columns, or smaller windows of text."
        )


def _share_budget(
    instance: Instance, requests: list[CallRequest], reserve: int
) -> tuple[list[int], int]:
    """Return each request's share, and the calls in all."""
    budget, checks = instance.settings.budget, _SELF_CHECK + instance.predictor.extra_calls
    if budget is None:
        usual = [request.usual for request in requests]
        return usual, sum(usual) + checks + reserve
    least = sum(request.least for request in requests) + checks
    if budget < least:
        raise InputError(
            f"A budget of {budget:,} calls is too small for this {instance.input.kind} and these "
            f"settings; give at least {least:,}, or use larger chunks."
        )
    spare = budget - least
    spare -= min(reserve, spare // 4)  # on a tight budget, the values come first
    weights = [request.usual if request.usual > request.least else 0 for request in requests]
    total = max(sum(weights), 1)
    return [
        request.least + spare * weight // total
        for request, weight in zip(requests, weights, strict=True)
    ], budget
