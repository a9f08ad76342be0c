"""What a model decides about whole inputs, as its owner would ask it. Nothing is explained."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from chunkwise.errors import ModelError
from chunkwise.explainers.text.layout import in_windows
from chunkwise.explanation.evaluator import Evaluator
from chunkwise.explanation.progress import CallCounter
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.settings import Settings
from chunkwise.models.base import TextModel
from chunkwise.models.function import FunctionModel
from chunkwise.models.late_labels import ANY_OTHER, finding_labels
from chunkwise.models.masker import Masked
from chunkwise.models.outputs import labels_that_apply, probabilities_of
from chunkwise.text.document import Document
from chunkwise.text.spans import is_blank


@dataclass(frozen=True)
class TextDecision:
    """A model's answer to one input. Its attributes mean what an Explanation's do."""

    predicted_labels: tuple[str, ...] | None  # None for a model that gives only scores
    exclusive: bool
    # By label: its probability; 1 or 0 from a model that gives only a label; or its plain score.
    scores: dict[str, float]
    scale: str  # "probability" or "score"

    @classmethod
    def of(cls, e: Explanation) -> "TextDecision":
        """Return the answer that an explanation records for its whole input."""
        own, is_plain = dict(e.whole_text), e.settings.scale == "score"
        scores = {}
        for it in e.outcomes:
            otherwise = it.score if is_plain else float(it.label == e.predicted)
            scores[it.label] = otherwise if it.probability is None else it.probability
        scale = "score" if is_plain else "probability"
        return cls(e.predicted_labels, e.exclusive, scores | own, scale)

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(self.scores)

    def differs_from(self, other: "TextDecision") -> bool:
        """Say whether the decisions differ, whatever the scores do."""
        return set(self.predicted_labels or ()) != set(other.predicted_labels or ())


class Decider:
    """Asks one model for decisions, and counts what they cost.

    Args:
        model: The model.
        settings: Of these, only what decides a long text's windows counts, and the scale of the
            mean over them.
        known: Labels that a function has given before, if it never named them all.
    """

    def __init__(self, model: TextModel, settings: Settings, known: Sequence[str] = ()) -> None:
        self._model, self._settings, self._known = model, settings, known
        self.calls = 0
        self.tokens: int | None = None  # where the server counts them

    def read(self, document: Document) -> list[Document]:
        """Return what the model is given of a document: one input for each call."""
        is_one = is_blank(document.text) or not self._model.traits.has_known_window
        windows = [document] if is_one else in_windows(self._model, document, self._settings)
        return [self._model.read(window).seen for window in windows]

    def decide(
        self, documents: Sequence[list[Document]], exclusive: bool | None = None
    ) -> list[TextDecision]:
        """Ask afresh about documents, each as ``read`` gives it.

        A few answers may add up to 1 by chance, so say if the labels are known to be ``exclusive``.
        """
        counter = CallCounter()

        def attempt(model: TextModel) -> list[TextDecision]:
            counter.calls = 0  # a later attempt replays the calls of the earlier ones
            return self._decisions(model, Evaluator(counter, None, model), documents, exclusive)

        try:
            with self._model.borrowed():
                return finding_labels(self._model, attempt, known=self._known)
        finally:
            self.calls += counter.calls
            if counter.tokens is not None:
                self.tokens = (self.tokens or 0) + counter.tokens

    def _decisions(
        self,
        model: TextModel,
        evaluator: Evaluator,
        documents: Sequence[list[Document]],
        exclusive: bool | None,
    ) -> list[TextDecision]:
        inputs = [window.input() for windows in documents for window in windows]
        outputs = evaluator.of(Masked(inputs, lambda it: ascii(it).encode(), model.predict))
        if refusal := next((it.refusal for it in outputs.metadata if it.refusal), None):
            raise ModelError(refusal)
        exclusive = outputs.exclusive if exclusive is None else exclusive
        labels, scale = outputs.labels, outputs.resolve_scale(self._settings.scale)
        by_rule = model.decide(inputs) if exclusive and isinstance(model, FunctionModel) else None
        every, rows, found = outputs.on(scale), iter(range(len(inputs))), []
        for windows in documents:
            own = list(islice(rows, len(windows)))
            scores = every[own].mean(axis=0)
            decided = None if outputs.are_targets else labels_that_apply(labels, scores, scale)
            if exclusive:
                decided = (labels[by_rule[own[0]] if by_rule and not own[1:] else scores.argmax()],)
            chances = probabilities_of(scores, scale, exclusive)
            levels = np.asarray(scores if chances is None else chances).tolist()
            by_label = {it: at for it, at in zip(labels, levels, strict=True) if it != ANY_OTHER}
            unit = "score" if chances is None else "probability"
            found.append(TextDecision(decided, exclusive, by_label, unit))
        return found
