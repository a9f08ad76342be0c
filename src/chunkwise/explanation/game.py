"""A game whose scores are a model's, and what the pipeline may ask of it besides scores."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution.analytic import AnalyticGame
from chunkwise.attribution.game import Game, Scorer
from chunkwise.explanation.bounds import ScoreBounds
from chunkwise.explanation.contrast import Contrast
from chunkwise.models.masker import Path
from chunkwise.models.outputs import Outputs
from chunkwise.text.spans import Span


class CallRequest(NamedTuple):
    """These are the calls that a step of an explanation takes."""

    least: int
    usual: int  # what the step gets when the user sets no budget


class DraftGame(Game):
    """This is nearly a model's game, and quicker. Its two ends are the model's own."""

    name: str
    usual_error: float  # that it adds to the values, relative to their size


class ModelGame(Game):
    """Its outputs are the labels' scores, on the scale that was asked for, and any contrast."""

    spans: list[Span]  # where each player stands in the subject's text
    chunk_of: list[int]  # the chunk that each player is, or is part of
    leeway: ScoreBounds | None = None  # if a model's scores may be only bounded
    is_solved = False  # its values are known in closed form, and its coalitions cost no call
    contrast: Contrast | None = None  # which a run sets, once it knows the labels

    def scored(self, outputs: Outputs, scale: str) -> Floats:
        """Turn the model's answers into this game's outputs."""
        scores = outputs.on(scale)
        return np.column_stack([scores, self.contrast.of(outputs)]) if self.contrast else scores

    @abstractmethod
    def whole(self) -> Outputs:
        """Return the model's outputs with nothing hidden, by the same route as any score."""

    @abstractmethod
    def afresh(self, kept: Masks) -> Floats:
        """Score one coalition again, alone and whatever is remembered, for each label."""

    def repeated(self, masks: Masks) -> Floats:
        """Score several coalitions again. One may come twice."""
        return np.array([self.afresh(kept) for kept in masks])

    @abstractmethod
    def opened(self, player: int, children: list[Span]) -> tuple[Scorer, list[int]]:
        """Return the game of the other players and then one's pieces, and each piece's child."""

    def replica(self) -> AnalyticGame | None:
        """Return what may be the same game as arithmetic. It has yet to be checked."""
        return None

    def drafts(self) -> list[DraftGame]:
        """Return the drafts that may be worth their checks, the quickest first."""
        return []

    def solution(self) -> tuple[Floats, Floats]:
        """Return a solved game's Shapley values (players, labels), and its base."""
        raise NotImplementedError

    def solution_within(self, player: int) -> Floats:
        """Return the Owen values of the pieces of a solved game's player: (pieces, labels)."""
        raise NotImplementedError

    def path(self, label: int) -> Path:
        """Fade the players in from a baseline. Only a model with gradients offers this."""
        raise NotImplementedError
