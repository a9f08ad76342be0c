"""A plan shares the budget among the steps of an explanation. It makes no model call."""

from dataclasses import dataclass

from chunkwise.attribution.estimators import MOST_PLAYERS
from chunkwise.errors import InputError, counted
from chunkwise.explanation import local_score
from chunkwise.explanation.budget import Need, share_budget
from chunkwise.explanation.children import Opener
from chunkwise.explanation.methods import METHODS, Method
from chunkwise.explanation.subject import Subject


@dataclass(frozen=True)
class Plan:
    subject: Subject
    method: Method
    opener: Opener
    calls: int  # the most in all, with the self-check and the flip
    for_games: list[int]
    for_local_score: int
    for_children: list[int]

    @classmethod
    def of(cls, subject: Subject) -> "Plan":
        settings, games = subject.settings, subject.games
        method = METHODS[settings.method]
        if (most := max(it.players for it in games)) > MOST_PLAYERS and not method.uses_gradients:
            raise InputError(
                f"The model reads {most:,} chunks at once and the limit is {MOST_PLAYERS:,}; "
                f"{subject.if_too_many_chunks}."
            )
        opener = Opener(subject, method)
        needs = [method.need(game, settings) if game.players else Need(1, 1) for game in games]
        needs += [local_score.need(subject, method), *opener.needs]
        shares, calls = share_budget(needs, settings.budget, subject.kind)
        for_local_score, *for_children = shares[len(games) :]
        return cls(
            subject, method, opener, calls, shares[: len(games)], for_local_score, for_children
        )

    @property
    def spare(self) -> int:
        """These calls are set aside for no step, and so are the self-check's and the flip's."""
        return self.calls - sum(self.for_games) - self.for_local_score - sum(self.for_children)

    def described(self) -> str:
        chunks, games = counted(len(self.subject.chunks), self.subject.noun), len(self.for_games)
        return chunks if games == 1 else f"{chunks} in {games:,} windows"
