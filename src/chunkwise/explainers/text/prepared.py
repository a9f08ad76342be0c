"""A text that is split and planned: its cost is known, and the model has not been called."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.errors import ModelError
from chunkwise.explainers.text.instance import TextSubject
from chunkwise.explanation.cache import CacheEntries
from chunkwise.explanation.pipeline import run
from chunkwise.explanation.plan import MOST_CHUNKS_CUT, Plan
from chunkwise.explanation.progress import CallCounter, Listener, Progress
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.refinement import Refiner
from chunkwise.explanation.settings import Settings
from chunkwise.models.base import TextModel
from chunkwise.models.late_labels import finding_labels
from chunkwise.models.outputs import Outputs, probabilities_of
from chunkwise.text.document import Document
from chunkwise.text.spans import Span

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class TextRequest:
    """What is asked about one text, whichever copy of the model answers."""

    document: Document
    settings: Settings
    spans: list[Span] | None = None  # the chunks, unless ``settings.by`` finds them
    # Whether hiding a chunk leaves a well-formed text. A user's own spans go to the character.
    keeps_separators: bool = True
    cache: CacheEntries | None = None
    seeks_sufficient: bool = True


@dataclass(frozen=True)
class TextPrediction:
    """The model's answer for a whole text, on the scale that an explanation would use."""

    outputs: Outputs  # for the first window
    scale: str
    scores: Floats  # of each label, as a mean over the windows
    predicted: int
    exclusive: bool
    cautions: list[str]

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
    is_enumerated: bool  # every coalition will be scored
    distinct_inputs: int  # that could be asked about at all, whatever the budget


@dataclass(frozen=True)
class Spent:
    """What the questions about a prepared text have taken so far."""

    calls: int
    recalled: int  # calls that a cache made unnecessary
    tokens: int


class PreparedText:
    """One text before one model. Each question starts afresh, except for what a cache holds."""

    def __init__(
        self, model: TextModel, request: TextRequest, label: str | int | None, finds_labels: bool
    ) -> None:
        self._model, self._request, self._label = model, request, label
        self._finds_labels = finds_labels
        self._counters: list[CallCounter] = []  # one for each question
        self._first = first = self._instance(model)
        self.chunks: list[Span] = first.chunks
        self.unread: list[Span] = first.layout.unread
        # For each window, its players: the chunks, or their tokens if the method sums tokens.
        self.players: list[list[Span]] = [game.spans for game in first.games]
        # The chunk that each of those belongs to, the windows one after another.
        self.chunk_of: list[int] = [at for game in first.games for at in game.chunk_of]
        self.calls_to_predict: int = len(first.games) + first.calls_for_decision
        self.tokens_a_call: int | None = first.tokens_a_call

    def cost(self, opened: Collection[int] = ()) -> Cost:
        """Return what ``explain`` will take, or refuse a budget or a text that cannot work."""
        plan = _opening(self._instance(self._model), opened) if opened else self._first_plan
        most = plan.calls if opened else Plan.of(self._first, is_capped=False).most_calls
        coalitions = sum(2 ** len(players) for players in self.players)
        checks = MOST_CHUNKS_CUT * len(self.players) + self._first.calls_for_decision
        return Cost(plan.calls, most, plan.tokens, plan.is_enumerated, coalitions + checks)

    @property
    def spent(self) -> Spent:
        return Spent(
            calls=sum(counter.calls for counter in self._counters),
            recalled=sum(counter.recalled for counter in self._counters),
            tokens=sum(counter.tokens or 0 for counter in self._counters),
        )

    def cut(self, chunks: Sequence[int]) -> list[Span]:
        """Return what goes from the text when these chunks are cut out, separators included."""
        return self._first.games[0].cut(self.chunks, chunks)

    def predict(self, progress: Listener | None = None) -> TextPrediction:
        """Ask the model about the whole text. ``progress`` is called after each batch."""

        def predict(instance: TextSubject) -> TextPrediction:
            counter = instance.meter
            if progress:
                counter.report = lambda: progress(
                    Progress(counter.calls, self.calls_to_predict, counter.stop, lambda: None)
                )
            outputs, scale, scores = instance.scores()
            if outputs.asides and (refusal := outputs.asides[0].refusal):
                raise ModelError(refusal)
            predicted = instance.decision(scores)
            return TextPrediction(
                outputs, scale, scores, predicted, instance.is_exclusive, instance.cautions()
            )

        return self._ask(predict)

    def scorer(self) -> tuple[Outputs, str, Floats, Callable[[Masks], Floats]]:
        """Return the whole text's outputs, scale and scores, and the game of the chunks.

        The game gives each label's score for each mask of kept chunks, and repeats no call.
        """
        instance = self._instance(self._model) if self._counters else self._first
        self._counters.append(instance.meter)

        def score(masks: Masks) -> Floats:
            each = [game(masks[:, game.chunk_of]) for game in instance.games]
            return np.asarray(np.mean(each, axis=0))

        return *instance.scores(), score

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

        def explain(instance: TextSubject) -> Explanation:
            if opened:
                plan = _opening(instance, opened)
            else:
                plan = Plan.of(instance, is_capped=not may_exceed_plan)
            if first_look:
                from chunkwise.web.workbench.first_look import looking_first

                plan = looking_first(plan)
            return run(plan, label, progress, warn=warn, values_only=values_only)

        return self._ask(explain, label, label_must_occur)

    @cached_property
    def _first_plan(self) -> Plan:
        return Plan.of(self._first)

    def _instance(self, model: TextModel) -> TextSubject:
        it = self._request
        return TextSubject(
            model,
            it.document,
            it.settings,
            it.spans,
            it.cache,
            it.keeps_separators,
            it.seeks_sufficient,
        )

    def _ask(
        self,
        question: Callable[[TextSubject], _Result],
        label: str | int | None = None,
        label_must_occur: bool = False,
    ) -> _Result:
        earlier = len(self._counters)

        def attempt(model: TextModel) -> _Result:
            is_first = model is self._model and not earlier
            instance = self._first if is_first else self._instance(model)
            # A later attempt counts the calls of the earlier ones again, as it replays them.
            self._counters[earlier:] = [instance.meter]
            return question(instance)

        with self._model.borrowed():
            if not self._finds_labels:
                return attempt(self._model)
            if label_must_occur:
                return finding_labels(self._model, attempt, wanted=label)
            return finding_labels(self._model, attempt, known=[] if label is None else [str(label)])


def _opening(subject: TextSubject, chunks: Collection[int]) -> Plan:
    plan, settings, subject.chosen = Plan.of(subject), subject.settings, frozenset(chunks)
    subject.settings = replace(settings, refine=settings.refine + len(chunks))
    opener, subject.settings = Refiner(subject, plan.method), settings
    calls = [need.usual for need in opener.needs]
    total = plan.calls - sum(plan.for_children) + sum(calls)
    return replace(plan, opener=opener, for_children=calls, calls=total)
