"""Shortcuts: ways to solve a game with few or no calls of the model.

A shortcut is used only once the model has confirmed it. One that gives way says why, and the
result records that in ``shortcuts``.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution.analytic import AnalyticGame, analytic_values
from chunkwise.attribution.game import (
    CachedGame,
    Estimate,
    Scorer,
    TopK,
    empty_and_full,
    random_coalitions,
)
from chunkwise.models.masker import Declined, ShortcutUse

CLOSED_FORM = "closed form"
_COALITIONS_CHECKED = 8  # besides the empty and the full one
_ROUNDING = 1e-5  # of single precision, as a share of the scores' size


@dataclass
class Task:
    """One game to solve. The calls of the model and of its drafts all count within ``calls``."""

    game: CachedGame  # the model's own
    calls: int
    least_calls: int  # that the estimator must be left
    tolerance: float
    focus: int
    top_k: TopK | None
    rng: np.random.Generator
    # The estimator, as estimate(game, calls, tolerance, top_k).
    estimate: Callable[[CachedGame, int, float, TopK | None], Iterator[Estimate]]


class Corrected(NamedTuple):
    """The coalitions that a draft scored, and what the model is expected to say of them."""

    masks: Masks  # the empty and the full one first
    scores: Scorer  # of those, at no call
    # What is not known of the draft's error, which further drafts would not lower.
    variance: Floats  # (players, outputs)
    covariance: Floats  # of the output in focus


class Round(NamedTuple):
    estimate: Estimate
    base: Floats
    game: CachedGame | None = None  # whose scores the estimate was made from, if any
    stand_in: str | None = None  # what scored most coalitions, if not the model
    corrected: Corrected | None = None  # if that was a draft


class Shortcut(Protocol):
    name: str

    def solve(self, task: Task) -> Iterator[Round]:
        """Yield ever better estimates, or raise ``Declined``, which voids any already yielded."""


def solve(
    task: Task, shortcuts: Sequence[Shortcut]
) -> Iterator[tuple[Round, tuple[ShortcutUse, ...]]]:
    """Use the first shortcut that holds, or else the estimator. Each round says what was tried."""
    declined: tuple[ShortcutUse, ...] = ()
    for shortcut in shortcuts:
        try:
            for found in shortcut.solve(task):
                yield found, (*declined, ShortcutUse(shortcut.name, True))
        except Declined as reason:
            declined += (ShortcutUse(shortcut.name, False, str(reason)),)
        else:
            return
    calls = max(task.calls - task.game.history.draft_calls, task.least_calls)
    for estimate in task.estimate(task.game.resumed(), calls, task.tolerance, task.top_k):
        yield Round(estimate, task.game.ends()[0], task.game), declined


class Unavailable:
    """A shortcut that is known from the start not to suit the model, so that this is recorded."""

    def __init__(self, name: str, reason: Declined) -> None:
        self.name, self._reason = name, str(reason)

    def solve(self, task: Task) -> Iterator[Round]:
        raise Declined(self._reason)


class ClosedSolution(Protocol):
    """The values of a game whose model can be read, such as a sum of trees."""

    def values(self) -> tuple[Floats, Floats]:
        """Return the Shapley values (players, labels), and the base."""

    def opens(self, player: int) -> bool:
        """Say whether a player's pieces have a closed form too. If not, they are estimated."""

    def values_within(self, player: int) -> Floats:
        """Return the Owen values of one player's pieces: (pieces, labels)."""


class ClosedFormShortcut:
    """Exact values with no call. The game checks its closed form on the model's whole answer."""

    name = CLOSED_FORM

    def __init__(self, solution: ClosedSolution, game: Scorer) -> None:
        self._solution, self._game = solution, game

    def solve(self, task: Task) -> Iterator[Round]:
        values, base = self._solution.values()
        yield Round(replace(Estimate.certain(values), surrogate=self._game), base)


class AnalyticShortcut:
    """A game that is arithmetic on the model's weights, checked on a few coalitions.

    ``build`` returns that game, or raises ``Declined`` if the model cannot be read so.
    """

    def __init__(self, name: str, build: Callable[[], AnalyticGame]) -> None:
        self.name, self._build = name, build

    def solve(self, task: Task) -> Iterator[Round]:
        real, players = task.game, task.game.players
        if task.calls - task.least_calls < _COALITIONS_CHECKED:
            raise Declined("the budget has too few calls to check it against the model")
        analytic = self._build()
        sizes = np.linspace(1, players - 1, _COALITIONS_CHECKED).round().astype(np.intp)
        for masks in empty_and_full(players), random_coalitions(sizes, players, task.rng):
            scores = real(masks)
            if abs(analytic(masks) - scores).max() > _ROUNDING * max(abs(scores).max(), 1):
                raise Declined("its scores differ from the model's")
        estimate = analytic_values(analytic, task.tolerance, task.focus, task.rng)
        yield Round(estimate, real.ends()[0], stand_in=self.name)
