"""One job's work for the page: explaining a question, opening a chunk, or trying a change."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Generic, TypeVar

from chunkwise.errors import InputError, ModelError
from chunkwise.explainers.answers.explainer import AnswerExplainer
from chunkwise.explainers.answers.prepared import PreparedAnswer
from chunkwise.explainers.text.explainer import Explainer
from chunkwise.explainers.text.prepared import PreparedText, TextPrediction
from chunkwise.explanation.cache import Cache
from chunkwise.explanation.progress import Progress
from chunkwise.explanation.recall import probes_of
from chunkwise.explanation.record import Explanation
from chunkwise.models.generative import Generation
from chunkwise.models.outputs import Outputs
from chunkwise.runs.jobs.runner import differing, is_digest
from chunkwise.runs.rechecks import same_scores, still_gives, without_cache
from chunkwise.text.document import Document
from chunkwise.text.spans import Span, is_blank
from chunkwise.web.workbench.browsing import StoredExplanation
from chunkwise.web.workbench.jobs import QueuedJob
from chunkwise.web.workbench.questions import (
    Changes,
    Contrast,
    Findings,
    Opening,
    Service,
    Trial,
    changed,
    chunk_name,
    is_one_text,
)

_Prepared = TypeVar("_Prepared", PreparedText, PreparedAnswer)
_STORED = "These values are the run's own: the model gives this text the same scores as it did."
_OF_A_PAIR = (
    "The model was given two texts. If it reads one at a time, empty the box “A second text”, and "
    "press Explain."
)


class Inquiry(ABC, Generic[_Prepared]):
    """It adds to the findings, says when it has, and gives way after each batch.

    Versions of a text share one cache, since hiding an edited chunk undoes the edit.
    """

    def __init__(self, service: Service, findings: Findings, cache: Cache, job: QueuedJob) -> None:
        self._service, self._findings, self._job, self._cache = service, findings, job, cache
        self._question = findings.question

    @abstractmethod
    def _explain(self, stored: StoredExplanation | None) -> Explanation:
        """Find the prediction and then each estimate, unless a run's ``stored`` values serve."""

    @abstractmethod
    def _prepared(self, contrast: Contrast = None) -> _Prepared:
        """Return the question, split and planned."""

    @abstractmethod
    def _ask(self, document: Document, options: Mapping[str, Any]) -> TextPrediction | Generation:
        """Return what the model says of another version of the text."""

    def has_model_changed(self) -> bool:
        """Say whether what was found earlier is by another model, and so must not be added to."""
        return False

    def explain(self, stored: StoredExplanation | None) -> None:
        if not self._findings.is_finished:
            self._findings.explanation, self._findings.is_finished = self._explain(stored), True
            self._job.publish(is_fresh=True)

    def open(self, chunks: frozenset[str], contrast: Contrast) -> None:
        """Explain the text with these chunks opened. Cached answers cost no call."""
        earlier = self._findings.openings.get(contrast)
        if chunks <= (earlier.chunks if earlier else frozenset()):
            return
        self._job.publish(is_opening=True)
        prepared = self._prepared(contrast)
        indices = frozenset(at for name, at in self._indices(prepared).items() if name in chunks)
        if indices:
            self._findings.openings[contrast] = Opening(chunks, self._explained(prepared, indices))

    def _indices(self, prepared: _Prepared) -> dict[str, int]:
        text = self._question.document.text
        return {chunk_name(text, *span): at for at, span in enumerate(prepared.chunks)}

    def _explained(self, prepared: _Prepared, chunks: frozenset[int]) -> Explanation:
        self._service.check_cost(prepared.cost(chunks).calls)
        latest, before = None, prepared.spent.recalled

        def with_recalled(calls: int) -> int:
            # The page counts the calls that the values rest on, whichever question paid for them.
            return calls + prepared.spent.recalled - before

        def completed(explanation: Explanation) -> Explanation:
            notes = (*explanation.notes, *self._question.notes)
            return replace(explanation, calls=with_recalled(explanation.calls), notes=notes)

        def report(progress: Progress) -> None:
            nonlocal latest
            self._job.publish(calls=(with_recalled(progress.calls), progress.most_calls))
            # While a chunk is being opened, the finished values stay on the page.
            estimate = None if chunks else progress.estimate
            # A copy of the tab may have asked the same, and finished first.
            if estimate is not None and estimate is not latest and not self._findings.is_finished:
                latest, self._findings.explanation = estimate, completed(estimate)
                self._job.publish(is_fresh=True)
            self._job.give_way(progress)

        return completed(
            prepared.explain(progress=report, warn=True, opened=chunks, first_look=not chunks)
        )

    def try_out(self, changes: Changes) -> Trial:
        prepared = self._prepared()
        indices = self._indices(prepared)
        if not changes.keys() <= indices.keys():
            raise InputError(
                "The text is no longer split into the chunks that you changed. Press Undo all, and "
                "make the changes again."
            )
        cut = prepared.cut([indices[name] for name, wording in changes.items() if not wording])
        edits = {prepared.chunks[indices[name]]: it for name, it in changes.items() if it}
        if not all(is_one_text(self._question.document.parts, span) for span in edits):
            raise InputError("That chunk is a whole list. To edit an item, explain by item.")
        document = changed(self._question.document, edits, cut)
        # A field or a message may be empty, but not a side of a pair.
        blanks = [is_blank(part.of(document.text)) for part in document.parts]
        if all(blanks) if document.form else any(blanks):
            raise InputError("That would leave no text for the model to read; keep some.")
        self._service.check_size(document)
        options = self._question.options
        if not edits and len(changes) == len(prepared.chunks):  # only what is held may be left
            options = {**options, "hold": None}
        return self._findings.keep(Trial(changes, document, self._ask(document, options)))


class LabelInquiry(Inquiry[PreparedText]):
    """About a model that picks a label, or gives a score."""

    def has_model_changed(self) -> bool:
        """A function or an endpoint can change under its name, so the whole text is asked again."""
        model, question = self._service.model, self._question
        then, explanation = self._findings.prediction, self._findings.explanation
        if model.provenance.is_fixed or explanation is None or not isinstance(then, TextPrediction):
            return False

        def ask(_: object) -> list[Outputs]:
            explainer = Explainer(without_cache(model), **question.options)
            return [self._predict(explainer.prepare(question.document)).outputs]

        probes = probes_of(model)
        probes.ask({b"whole": None}, ask)
        return not probes.confirm({b"whole": then.outputs}, had_varied=bool(explanation.noise))

    def _explain(self, stored: StoredExplanation | None) -> Explanation:
        findings, prepared = self._findings, self._prepared()
        self._service.check_cost(prepared.cost().calls)
        findings.prediction = prediction = self._predict(prepared)
        self._job.publish(is_fresh=True)
        if stored and self._is_current(stored, prepared, prediction):
            findings.origin = _STORED
            return stored.explanation
        try:
            return self._explained(self._prepared(), frozenset())
        except ModelError:
            if findings.explanation is None:  # the self-check may have disowned the prediction
                findings.prediction = None
            raise

    def _predict(self, prepared: PreparedText) -> TextPrediction:
        document = self._question.document
        try:
            return prepared.predict(self._job.give_way)
        except ModelError as error:
            if document.form or len(document.parts) == 1:
                raise
            raise ModelError(f"{_OF_A_PAIR} {error}") from error

    def _prepared(self, contrast: Contrast = None) -> PreparedText:
        chosen = {"label": contrast[0], "versus": contrast[1]} if contrast else {}
        return self._prepare(self._question.document, {**self._question.options, **chosen})

    def _ask(self, document: Document, options: Mapping[str, Any]) -> TextPrediction:
        return self._prepare(document, options).predict(self._job.give_way)

    def _prepare(self, document: Document, options: Mapping[str, Any]) -> PreparedText:
        explainer = Explainer(self._service.model, cache=self._cache, **options)
        return explainer.prepare(document, shares_cache=True)

    def _is_current(
        self, stored: StoredExplanation, prepared: PreparedText, now: TextPrediction
    ) -> bool:
        """Say whether a run's explanation is of today's chunks, and by the served model.

        The model is recognised as a run does on resuming: by its name, its files' digests and
        its answers to the stored probes.
        """
        model, explanation = self._service.model, stored.explanation
        if [Span(chunk.start, chunk.end) for chunk in explanation.chunks] != prepared.chunks:
            return False
        if (explanation.model, explanation.labels) != (model.info, now.labels):
            return False
        digests = {name: value for name, value in stored.model.items() if is_digest(name)}
        if differing(digests, self._service.digests):
            return False
        scores_then = [outcome.score for outcome in explanation.outcomes]
        if not same_scores(now.scores, scores_then, now.scale, model):
            return False
        with model.borrowed():
            return still_gives(model, [stored.probes])


class AnswerInquiry(Inquiry[PreparedAnswer]):
    """About a model that writes answers. A run's answer is always explained afresh."""

    def _explain(self, stored: StoredExplanation | None) -> Explanation:
        prepared = self._prepared()
        self._service.check_cost(prepared.cost().calls)
        prepared.answer(self._job.give_way)
        # The first answer to come is the one explained, even if its job has been stopped.
        self._findings.prediction = self._findings.prediction or prepared
        self._job.publish(is_fresh=True)
        return self._explained(self._prepared(), frozenset())

    def _prepared(self, contrast: Contrast = None) -> PreparedAnswer:
        if isinstance(answered := self._findings.prediction, PreparedAnswer):
            return answered
        question = self._question
        return self._explainer(question.options).prepare(
            question.document, question.answer, shares_cache=True
        )

    def _ask(self, document: Document, options: Mapping[str, Any]) -> Generation:
        return self._explainer(options).prepare(document).written(self._job.give_way)

    def _explainer(self, options: Mapping[str, Any]) -> AnswerExplainer:
        return AnswerExplainer(self._service.model, cache=self._cache, **options)
