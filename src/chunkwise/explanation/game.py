"""A game whose scores are a model's: a masker hides players, and a target reads the outputs."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution.game import CachedGame, Game, History, Scorer
from chunkwise.explanation.bounds import ScoreBounds
from chunkwise.explanation.shortcuts import ClosedSolution, Shortcut
from chunkwise.explanation.target import Target
from chunkwise.models.masker import Path
from chunkwise.models.outputs import Outputs
from chunkwise.text.spans import Span

# A closed form's coalitions cost no call, but past this there are too many to score them all.
MOST_SOLVED_PLAYERS = 12


class CallRequest(NamedTuple):
    """The calls that one part of an explanation asks the plan for."""

    least: int
    usual: int  # what it gets when the user sets no budget


class ModelGame(Game):
    """A game with one output for each column of its target."""

    spans: list[Span]  # where each player stands in the input's text
    chunk_of: list[int]  # the chunk that each player is, or is part of
    target: Target
    bounds: ScoreBounds | None = None  # if the model's scores may be rounded or only bounded
    _history: tuple[Target, History] | None = None

    def remembering(self) -> CachedGame:
        """Return this game with its history: estimates start from whatever is scored through it.

        The history lasts as long as the target, so each explanation begins afresh.
        """
        if self._history is None or self._history[0] is not self.target:
            self._history = self.target, History()
        return CachedGame(self, self.players, self._history[1])

    def remember(self, history: History) -> None:
        self._history = self.target, history

    @property
    def closed_form(self) -> ClosedSolution | None:
        """With one, the values are known and coalitions cost no call."""
        return None

    @property
    @abstractmethod
    def is_exclusive(self) -> bool:
        """Whether exactly one label applied in every answer so far."""

    @abstractmethod
    def whole(self) -> Outputs:
        """Return the model's outputs with nothing hidden, by the same route as any score."""

    def whole_scores(self) -> tuple[str, Floats]:
        """Return the scale, and each label's score with nothing hidden."""
        whole = self.whole()
        scale = self.target.scale_of(whole)
        return scale, whole.on(scale)[0]

    @abstractmethod
    def again(self) -> Outputs:
        """Score the whole input afresh, in another batch or by another route than ``whole``."""

    @abstractmethod
    def repeated(self, masks: Masks) -> Floats:
        """Score coalitions again, whatever is remembered. One may come twice."""

    @abstractmethod
    def refined(self, player: int, children: list[Span]) -> tuple[Scorer, list[int]]:
        """Split one player into pieces, and return the finer game and each piece's child.

        The finer game's players are the other players, and then the pieces.
        """

    def shortcuts(self) -> Sequence[Shortcut]:
        """Return what may stand in for the model, the quickest first."""
        return []


@runtime_checkable
class DifferentiableGame(Protocol):
    def path(self, label: int) -> Path:
        """Fade the players in from a baseline, giving one label's gradients along the way."""
