"""An instance is one input before one model: all that the pipeline knows of either."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.explanation.answer import Checks
from chunkwise.explanation.evaluator import Evaluator
from chunkwise.explanation.game import ModelGame
from chunkwise.explanation.methods import METHODS, Method
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.settings import Settings
from chunkwise.models.outputs import Outputs, check_same_labels
from chunkwise.notes import Note
from chunkwise.text.spans import Span

OWN_RULE = Note(
    "own-rule",
    "The model decides by a rule of its own, such as a threshold, so its label is not the one with "
    "the highest score.",
)


class Input(Protocol):
    """What is explained, as named fields: a text has one, a pair two, and a row its columns."""

    @property
    def kind(self) -> str:
        """What messages call it, such as "text" or "row"."""

    @property
    def fields(self) -> Mapping[str, str]:
        """Each field's content, as people are shown it."""

    @property
    def text(self) -> str:
        """All the fields written out. Chunks are spans of this."""


class ModelDecision(NamedTuple):
    predicted: int  # the model's own label, which need not be the one of the highest score
    default_label: int | None = None  # to explain if the caller names none, unless the predicted
    # Each label's score for the whole input, if the games' mean is not the model's own answer.
    own_scores: Floats | None = None


class Predictor(Protocol):
    """Asks the model for its decision on the whole input, as its owner would."""

    @property
    def extra_calls(self) -> int:
        """The calls that this takes beyond the games' own."""

    def decide(self, scores: Floats) -> ModelDecision:
        """``scores`` are those being explained, one for each label."""


class Recorder(Protocol):
    """Supplies the parts of an Explanation that depend on the kind of input."""

    def place_of(self, span: Span, parent: Span | None = None) -> dict[str, Any]:
        """Return a chunk's ``kind``, ``speaker``, ``field`` and the like, as far as it has them."""

    def cautions(self) -> Sequence[Note]:
        """Return the notes that deserve a warning too."""

    def notes(self, scale: str) -> Sequence[Note]: ...

    def fields(self, scale: str) -> dict[str, Any]:
        """Return the Explanation's ``model``, ``settings``, ``parts``, ``unread`` and the like."""


@dataclass(frozen=True)
class CallTraits:
    """What planning and the checks for noise must know of the model's calls."""

    precision: float  # how far two honest calls on one input may differ, in log-odds
    most_repeats: int  # of coalitions, to see whether the model is steady on them
    has_own_route: bool = False  # the games do not reach the model by an ordinary call
    may_be_cheap: bool = False  # it is a black box whose calls are not known to be paid for
    tokens_a_call: int | None = None  # at most, roughly, where they are paid for
    lanes: int = 1  # so many games are best solved at once
    # Whether it is known to draw its answers at random, which a server shows only as it answers.
    samples_answers: Callable[[], bool] = lambda: False


# A game that is itself a sample has further outputs, which show the sample's error. This turns
# their (values, variance) into the labels' alone, with that error added.
SamplingError = Callable[[Floats, Floats], tuple[Floats, Floats]]


@dataclass(frozen=True)
class Instance:
    """Making one calls no model. It counts its calls, so it serves for one explanation."""

    input: Input
    chunks: list[Span]
    noun: str  # what a chunk is called
    games: Sequence[ModelGame]  # the score explained is the mean of theirs
    evaluator: Evaluator  # of the first game; all the games share its counter and its caches
    settings: Settings
    traits: CallTraits
    predictor: Predictor
    recorder: Recorder
    sampling: SamplingError | None = None
    own_method: Method | None = None  # in place of the one that the settings name
    # Turns the record of all the outputs into what this kind of input gives its user.
    finish: Callable[[Explanation, Mapping[int, Checks]], Explanation] | None = None

    @property
    def method(self) -> Method:
        return self.own_method or METHODS[self.settings.method]

    @property
    def is_exclusive(self) -> bool:
        return all(game.is_exclusive for game in self.games)

    @cached_property
    def games_of(self) -> dict[int, list[int]]:
        """Map each chunk that plays at all to the games that it plays in."""
        found: dict[int, list[int]] = {}
        for at, game in enumerate(self.games):
            for chunk in dict.fromkeys(game.chunk_of):
                found.setdefault(chunk, []).append(at)
        return found

    def whole(self) -> tuple[Outputs, str, Floats]:
        """Return the first game's outputs with nothing hidden, the scale, and the mean scores."""
        outputs = [game.whole() for game in self.games]
        for each in outputs:
            check_same_labels(outputs[0], each)
        scales, scores = zip(*(game.whole_scores() for game in self.games), strict=True)
        return outputs[0], scales[0], np.mean(scores, axis=0)

    def with_sampling_error(self, values: Floats, variance: Floats) -> tuple[Floats, Floats]:
        return self.sampling(values, variance) if self.sampling else (values, variance)
