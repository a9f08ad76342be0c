"""The workbench's questions to the model. Each runs as a job, on its session's scores."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from chunkwise.arrays import Floats
from chunkwise.errors import InputError, ModelError
from chunkwise.explainers.text.explainer import TextSubject
from chunkwise.explanation.cache import CacheEntries
from chunkwise.explanation.parts import Outcome
from chunkwise.explanation.pipeline import run
from chunkwise.explanation.plan import Plan
from chunkwise.explanation.progress import Progress
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.refinement import Refiner
from chunkwise.explanation.settings import Settings, named_settings
from chunkwise.models.base import TextModel
from chunkwise.models.late_labels import finding_labels
from chunkwise.models.outputs import probabilities_of
from chunkwise.runs.jobs.identity import differing, is_digest
from chunkwise.runs.model_job import same_scores
from chunkwise.runs.rechecks import still_gives
from chunkwise.text.document import Document
from chunkwise.text.own import OwnSplitter
from chunkwise.text.spans import Span, is_blank
from chunkwise.web.workbench.browsing import Explained
from chunkwise.web.workbench.first_look import looking_first
from chunkwise.web.workbench.service import Service
from chunkwise.web.workbench.turns import Job

Changes = Mapping[int, str | None]  # by a chunk's index: its new wording, or None to cut it out


@dataclass(frozen=True)
class Question:
    document: Document
    settings: Settings
    splitter: OwnSplitter | None = None  # one that was named when the server started
    notes: tuple[str, ...] = ()  # on where the text came from
    label: str | None = None  # that a run was held to

    @classmethod
    def of(cls, given: object, options: Mapping[str, Any], notes: tuple[str, ...]) -> "Question":
        return cls(
            Document.of(given), named_settings(options), OwnSplitter.of(options["by"]), notes
        )


@dataclass(frozen=True)
class Prediction:
    labels: tuple[str, ...]
    predicted: int
    scale: str
    scores: Floats
    probabilities: Floats | None
    exclusive: bool
    windows: int
    cautions: list[str]


@dataclass(frozen=True)
class Trial:
    """This is the model's answer to a text with some chunks cut out or reworded."""

    changes: Changes
    document: Document
    prediction: Prediction


class _Subject(TextSubject):
    chosen: frozenset[int] = frozenset()

    def to_open(self, outcomes: dict[int, Outcome], focus: int) -> list[int]:
        return sorted({*super().to_open(outcomes, focus), *self.chosen})


@dataclass(frozen=True)
class Inquiry:
    service: Service
    question: Question
    kept: CacheEntries
    job: Job

    def explain(self, stored: Explained | None) -> Explanation:
        """Tell the prediction, then each estimate. ``stored`` serves if it is this model's."""
        self.service.check_cost(Plan.of(subject := self._subject(self.service.model)).calls)
        self.job.tell(prediction=(prediction := self._predict(self.question.document)))
        # An earlier release may have split the text otherwise, and chunks go by their index.
        spans = stored and [Span(chunk.start, chunk.end) for chunk in stored.explanation.chunks]
        if stored and spans == list(subject.chunks) and self._is_own(stored, prediction):
            return stored.explanation
        return self._run(frozenset())

    def open(self, chunks: frozenset[int]) -> Explanation:
        """The values are worked out again from the kept scores, so only the parts cost calls."""
        return self._run(chunks)

    def try_out(self, changes: Changes) -> Trial:
        subject = self._subject(self.service.model)
        hidden = [at for at, wording in changes.items() if wording is None]
        cut = subject.games[0].cut(subject.chunks, hidden)
        edits = {subject.chunks[at]: it for at, it in changes.items() if it is not None}
        document = changed(self.question.document, edits, cut)
        if any(is_blank(part.of(document.text)) for part in document.parts):
            raise InputError("That would leave no text for the model to read; keep some.")
        self.service.check_size(document)
        return Trial(changes, document, self._predict(document))

    def _subject(self, model: TextModel, document: Document | None = None) -> _Subject:
        question, document = self.question, document or self.question.document
        own = question.splitter(document.text) if question.splitter else None
        return _Subject(model, document, question.settings, own, self.kept)

    def _predict(self, document: Document) -> Prediction:
        def predicted_by(model: TextModel) -> Prediction:
            subject = self._subject(model, document)
            stop = subject.meter.stop
            subject.meter.report = lambda: self.job.give_way(stop)
            whole, scale, scores = subject.scores()
            if whole.asides and (refusal := whole.asides[0].refusal):
                raise ModelError(refusal)
            predicted, exclusive = subject.decision(scores), subject.is_exclusive
            is_hard = whole.kind == "one-hot probabilities"  # and so not sure to any degree
            chances = None if is_hard else probabilities_of(scores, scale, exclusive)
            about = exclusive, len(subject.games), subject.cautions()
            return Prediction(whole.labels, predicted, scale, scores, chances, *about)

        return finding_labels(self.service.model, predicted_by)

    def _is_own(self, stored: Explained, now: Prediction) -> bool:
        """Know the model as a run does on resuming: by its name, its digests and the witnesses."""
        model, e = self.service.model, stored.explanation
        if (e.model, e.labels) != (model.info, now.labels):
            return False
        digests = {entry: it for entry, it in stored.model.items() if is_digest(entry)}
        if differing(digests, self.service.digests):
            return False
        if not same_scores(now.scores, [it.score for it in e.outcomes], now.scale, model):
            return False
        with model.borrowed():
            return still_gives(model, [stored.witnesses])

    def _run(self, opened: frozenset[int]) -> Explanation:
        def explained_by(model: TextModel) -> Explanation:
            subject, latest = self._subject(model), None

            def completed(e: Explanation) -> Explanation:
                # The page says what the values rest on, whichever question paid for it.
                calls = e.calls + subject.meter.recalled
                return replace(e, calls=calls, notes=(*e.notes, *self.question.notes))

            def report(progress: Progress) -> None:
                nonlocal latest
                self.job.tell(calls=(progress.calls + subject.meter.recalled, progress.most_calls))
                if not opened and (estimate := progress.estimate) and estimate is not latest:
                    self.job.tell(estimate=completed(latest := estimate))
                self.job.give_way(progress.stop)

            plan = _opening(subject, opened) if opened else looking_first(Plan.of(subject))
            self.service.check_cost(plan.calls)
            return completed(run(plan, self.question.label, report, warn=True))

        with self.service.model.borrowed():
            return finding_labels(self.service.model, explained_by)


def _opening(subject: _Subject, chunks: frozenset[int]) -> Plan:
    """The parts get calls on top of the budget, so that the values keep theirs and do not move."""
    plan, settings, subject.chosen = Plan.of(subject), subject.settings, chunks
    subject.settings = replace(settings, refine=settings.refine + len(chunks))
    opener, subject.settings = Refiner(subject, plan.method), settings
    calls = [need.usual for need in opener.needs]
    total = plan.calls - sum(plan.for_children) + sum(calls)
    return replace(plan, opener=opener, for_children=calls, calls=total)


def changed(document: Document, edits: Mapping[Span, str], cut: list[Span]) -> Document:
    """Reword some spans, and cut others out as the flip does. No two of them overlap."""

    def moved(span: Span) -> Span:
        growth = [(it.end, len(new) - (it.end - it.start)) for it, new in edits.items()]
        return Span(*(edge + sum(by for end, by in growth if end <= edge) for edge in span))

    text = document.text
    for span in sorted(edits, reverse=True):
        text = text[: span.start] + edits[span] + text[span.end :]
    return Document(text, tuple(map(moved, document.parts))).without(list(map(moved, cut)))
