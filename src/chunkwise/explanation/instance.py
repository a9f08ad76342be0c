"""A subject is one input before one model: all that planning and running know of either."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.errors import InputError, listed
from chunkwise.explanation.cache import Evaluator
from chunkwise.explanation.game import CallRequest, ModelGame
from chunkwise.explanation.parts import Flip, Outcome, Sufficient
from chunkwise.explanation.progress import CallCounter
from chunkwise.explanation.settings import Settings
from chunkwise.models.base import ModelInfo, TextModel
from chunkwise.models.outputs import Outputs, check_same_labels
from chunkwise.text.spans import Span

OWN_RULE = (
    "The model decides by a rule of its own, such as a threshold, so its label is not the one with "
    "the highest score."
)


def which_target(labels: Sequence[str]) -> InputError:
    return InputError(
        f"This model predicts {len(labels):,} targets ({listed(labels)}). Say which one to "
        "explain, by name or index: label=0, or --label 0 on the command line."
    )


class Prediction(NamedTuple):
    """This is what the model says of a whole input, as its owner would read it."""

    label: int | None  # None where labels stand alone and the one in question does not apply
    probabilities: Floats | None
    is_tied: bool = False  # another label scores just as high


class Subject(ABC):
    """Making a subject calls no model. It serves for one run."""

    kind: ClassVar[str]  # what messages call it
    if_too_many_chunks: ClassVar[str]  # the remedy
    opens_every_chunk = False  # and not only the top ``refine``
    most_calls_for_h: ClassVar[int | None] = None  # for one game, however large the budget

    settings: Settings
    meter: CallCounter
    model: ModelInfo
    text: str  # as people are shown it
    chunks: list[Span]
    noun: str  # what a chunk is called
    games: Sequence[ModelGame]  # the score explained is the mean of theirs
    of_whole: Evaluator  # that hold the first game's whole
    inputs: int  # the words or columns that the model reads, which is local E's N_i
    precision = TextModel.precision
    tokens_a_call: int | None = None  # at most, roughly, where they are paid for
    has_own_route = False  # whether the games reach the model otherwise than ``again`` does
    calls_for_decision = 0  # beyond the games' own
    lanes = 1  # so many games are best solved at once
    may_be_cheap = False  # it is a black box whose calls are not known to be paid for
    most_repeats = 2  # of coalitions, to see whether the model is steady on them
    # Each label's score for the whole input, if the games' mean is not the model's own answer.
    own_scores: Floats | None = None
    is_sampled = False  # whether the games themselves are estimates

    @cached_property
    def games_of(self) -> dict[int, list[int]]:
        """This maps each chunk that plays at all to the games that it plays in."""
        found: dict[int, list[int]] = {}
        for at, game in enumerate(self.games):
            for chunk in dict.fromkeys(game.chunk_of):
                found.setdefault(chunk, []).append(at)
        return found

    @property
    def samples_answers(self) -> bool:
        """The model is known to draw its answers at random."""
        return False

    def calls_for_sufficient(self, is_enumerated: bool) -> int:
        """Return the calls to plan for ``sufficient``, beyond any that the flip leaves."""
        return 0

    def scores(self) -> tuple[Outputs, str, Floats]:
        """Return the first game's whole outputs, the scale, and each label's mean score."""
        wholes = [game.whole() for game in self.games]
        for whole in wholes:
            check_same_labels(wholes[0], whole)
        scale = wholes[0].resolve_scale(self.settings.scale)
        return wholes[0], scale, np.mean([whole.on(scale)[0] for whole in wholes], axis=0)

    @abstractmethod
    def again(self) -> Outputs:
        """Score the first game's whole input afresh, otherwise than the game did."""

    @abstractmethod
    def decision(self, scores: Floats) -> int:
        """Return the model's own label, which need not be the one of the highest score."""

    def named_label(self) -> str | None:
        """Return a label that the caller has named otherwise than by ``label``."""
        return None

    def usual_focus(self, predicted: int) -> int:
        """Return the label to explain if the caller names none."""
        return predicted

    @property
    @abstractmethod
    def is_exclusive(self) -> bool:
        """Exactly one label applied in every answer that the model has given."""

    @abstractmethod
    def children(self, chunk: int) -> list[Span]:
        """Return the finer chunks that one opens into, if any."""

    def to_open(self, outcomes: dict[int, Outcome], focus: int) -> list[int]:
        """Return the chunks to open, given the outcomes by label index."""
        return outcomes[focus].ranking()[: self.settings.refine]

    @abstractmethod
    def need_to_open(self, game: ModelGame, pieces: int) -> CallRequest:
        """Return the calls that it takes to share one player's value among so many pieces."""

    def place_of(self, span: Span, parent: Span | None = None) -> dict[str, Any]:
        """Return a chunk's ``kind``, ``speaker`` and ``turn``, as far as it has them."""
        return {}

    def generator(self, *step: int) -> np.random.Generator:
        """Return the random numbers for one step after the values."""
        return np.random.default_rng([self.settings.seed, *step])

    def by_label(self, values: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """Fold any outputs that the games have beyond the labels' into the labels' variance."""
        return values, variance

    def flip(
        self, values: Floats, margin: Callable[[Masks], Floats], predicted: int, calls: int
    ) -> Flip | None:
        """Ask the model whether its label survives without a few chunks.

        ``margin`` guesses at no cost how far that label leads when only some chunks are kept.
        """
        return None

    def sufficient(
        self,
        values: Floats,
        margin: Callable[[Masks], Floats],
        predicted: int,
        calls: int,
        is_exact: bool,
    ) -> Sufficient | None:
        """Ask the model whether its label survives on a few chunks alone."""
        return None

    def row_flip(self, guess: Callable[[Masks], Floats], scale: str, calls: int) -> Flip | None:
        """Ask the same of a decision that a rule makes from the scores, which ``guess`` guesses."""
        return None

    def cautions(self) -> list[str]:
        """Return the notes that deserve a warning too."""
        return []

    @abstractmethod
    def notes(self, scale: str, shortfall: str | None, crowding: str | None) -> list[str | None]:
        """Return the other notes in order, with the two that are about the values."""

    @abstractmethod
    def recorded(self, scale: str) -> dict[str, Any]:
        """Return an Explanation's ``settings``, ``parts``, ``unread``, ``windows`` and the like."""
