"""A text that is split and planned: its cost is known, and the model has not been called."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.errors import ModelError
from chunkwise.explainers.text.instance import TextPlanner
from chunkwise.explainers.text.layout import TextRequest
from chunkwise.explanation.parts import MOST_CHUNKS_CUT
from chunkwise.explanation.pipeline import run
from chunkwise.explanation.progress import CallCounter, Listener, Progress
from chunkwise.explanation.record import Explanation
from chunkwise.models.base import TextModel
from chunkwise.models.late_labels import finding_labels
from chunkwise.models.outputs import Outputs, probabilities_of
from chunkwise.notes import Note
from chunkwise.text.spans import Span

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class TextPrediction:
    """The model's answer for a whole text, on the scale that an explanation would use."""

    outputs: Outputs  # for the first window
    scale: str
    scores: Floats  # of each label, as a mean over the windows
    predicted: int
    exclusive: bool
    windows: int
    cautions: list[Note]

    @property
    def labels(self) -> tuple[str, ...]:
        return self.outputs.labels

    @property
    def probabilities(self) -> Floats | None:
        """A plain score has none, and nor has a model that gives only a label."""
        if self.outputs.kind == "one-hot probabilities":
            return None
        return probabilities_of(self.scores, self.scale, self.exclusive)


@dataclass(frozen=True)
class Cost:
    """The most that an explanation will take."""

    calls: int
    most_calls: int  # if the search for a cheap model's exceptions may exceed the plan
    tokens: int | None  # roughly, where the model is paid for by the token
    distinct_inputs: int  # that could be asked about at all, whatever the budget


@dataclass(frozen=True)
class Spent:
    """What the questions about a prepared text have taken so far."""

    calls: int
    recalled: int  # calls that a cache made unnecessary
    tokens: int

    @classmethod
    def by(cls, counters: Sequence[CallCounter]) -> "Spent":
        return cls(
            calls=sum(counter.calls for counter in counters),
            recalled=sum(counter.recalled for counter in counters),
            tokens=sum(counter.tokens or 0 for counter in counters),
        )


class PreparedText:
    """One text before one model. Each question starts afresh, except for what a cache holds."""

    def __init__(
        self, model: TextModel, request: TextRequest, label: str | int | None, finds_labels: bool
    ) -> None:
        self._model, self._request, self._label = model, request, label
        self._finds_labels = finds_labels
        self._counters: list[CallCounter] = []  # one for each question
        self._first = TextPlanner(model, request)  # which also serves the first question
        instance, layout = self._first.instance, self._first.layout
        self.chunks: list[Span] = layout.chunks
        self.unread: list[Span] = layout.unread
        # For each window, its players: the chunks, or their tokens if the method sums tokens.
        self.players: list[list[Span]] = [game.spans for game in layout.games]
        # The chunk that each of those belongs to, the windows one after another.
        self.chunk_of: list[int] = [at for game in layout.games for at in game.chunk_of]
        self.calls_to_predict: int = len(layout.games) + instance.predictor.extra_calls
        self.tokens_a_call: int | None = instance.traits.tokens_a_call

    def cost(self, opened: Collection[int] = ()) -> Cost:
        """Return what ``explain`` will take, or refuse a budget or a text that cannot work."""
        plan = self._first.plan(opened)
        coalitions = sum(2 ** len(players) for players in self.players)
        checks = MOST_CHUNKS_CUT * len(self.players) + plan.instance.predictor.extra_calls
        most_calls = plan.calls if opened else plan.uncapped().most_calls
        return Cost(plan.calls, most_calls, plan.tokens, coalitions + checks)

    @property
    def spent(self) -> Spent:
        return Spent.by(self._counters)

    def cut(self, chunks: Sequence[int]) -> list[Span]:
        """Return what goes from the text when these chunks are cut out, separators included."""
        return self._first.layout.cut(chunks)

    def predict(self, progress: Listener | None = None) -> TextPrediction:
        """Ask the model about the whole text. ``progress`` is called after each batch."""

        def predict(planner: TextPlanner) -> TextPrediction:
            instance, counter = planner.instance, planner.instance.evaluator.counter
            if progress:
                counter.report = lambda: progress(
                    Progress(counter.calls, self.calls_to_predict, counter.stop, lambda: None)
                )
            outputs, scale, scores = instance.whole()
            if outputs.metadata and (refusal := outputs.metadata[0].refusal):
                raise ModelError(refusal)
            predicted = instance.predictor.decide(scores).predicted
            exclusive, windows = instance.is_exclusive, len(instance.games)
            cautions = list(instance.recorder.cautions())
            return TextPrediction(outputs, scale, scores, predicted, exclusive, windows, cautions)

        return self._ask(predict)

    def scorer(self) -> tuple[Outputs, str, Floats, Callable[[Masks], Floats]]:
        """Return the whole text's outputs, scale and scores, and the game of the chunks.

        The game gives each label's score for each mask of kept chunks, and repeats no call.
        """
        instance = self._planner(self._model, len(self._counters)).instance

        def score(masks: Masks) -> Floats:
            each = [game(masks[:, game.chunk_of]) for game in instance.games]
            return np.asarray(np.mean(each, axis=0))

        return *instance.whole(), score

    def explain(
        self,
        label: str | int | None = None,
        progress: bool | Listener | None = False,
        *,
        warn: bool = False,
        values_only: bool = False,
        opened: Collection[int] = (),
        first_look: bool = False,
        may_exceed_plan: bool = False,
        label_must_occur: bool = False,
    ) -> Explanation:
        """Explain the text.

        Args:
            label: The label to explain, in place of the explainer's own.
            progress: As for ``cw.explain``.
            warn: Raise the cautions as warnings, and return an unfinished result if the model's
                own cap on tokens stops the work. A job leaves this off, and stores no such result.
            values_only: Skip the steps after the values, which stay the same.
            opened: More chunks to open. Their calls come on top of the budget.
            first_look: Give ``progress`` rough values early, at no extra call.
            may_exceed_plan: Let the search for exceptions go on while calls are cheap.
            label_must_occur: Refuse a label that a function with unnamed labels never gives.
        """
        label = self._label if label is None else label

        def explain(planner: TextPlanner) -> Explanation:
            plan = planner.plan(opened)
            if may_exceed_plan:
                plan = plan.uncapped()
            return run(
                plan, label, progress, warn=warn, values_only=values_only, first_look=first_look
            )

        return self._ask(explain, label, label_must_occur)

    def _planner(self, model: TextModel, question: int) -> TextPlanner:
        """Lay the text out for one attempt at a question, and count its calls."""
        is_first = model is self._model and not self._counters
        planner = self._first if is_first else TextPlanner(model, self._request)
        # A later attempt replays the calls of the earlier ones, and so counts them too.
        self._counters[question:] = [planner.instance.evaluator.counter]
        return planner

    def _ask(
        self,
        question: Callable[[TextPlanner], _Result],
        label: str | int | None = None,
        label_must_occur: bool = False,
    ) -> _Result:
        number = len(self._counters)

        def attempt(model: TextModel) -> _Result:
            return question(self._planner(model, number))

        with self._model.borrowed():
            if not self._finds_labels:
                return attempt(self._model)
            if label_must_occur:
                return finding_labels(self._model, attempt, wanted=label)
            return finding_labels(self._model, attempt, known=[] if label is None else [str(label)])
