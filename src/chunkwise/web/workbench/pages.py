"""The workbench's page, and the parts of it that are drawn again as answers come."""

from dataclasses import replace
from pathlib import Path
from typing import cast
from weakref import WeakKeyDictionary

import numpy as np

from chunkwise.errors import InputError, check_whole
from chunkwise.explainers.answers.prepared import PreparedAnswer
from chunkwise.explainers.text.prepared import TextPrediction
from chunkwise.explanation.answer import MOVED, AnswerExplanation, Statement
from chunkwise.explanation.parts import Chunk
from chunkwise.explanation.record import Explanation
from chunkwise.models.outputs import labels_that_apply
from chunkwise.text.form import ROLES
from chunkwise.text.outline import GRANULARITIES
from chunkwise.text.printable import one_line
from chunkwise.text.spans import Span
from chunkwise.views.answer_wording import AnswerWording, about, heading
from chunkwise.views.blocks import Choice, Direction
from chunkwise.views.fields import fields
from chunkwise.views.html import Axis, script_named, templates
from chunkwise.views.numbers import significant
from chunkwise.views.ranking import Ranked, direction_of, effects_on, largest_effect, rank
from chunkwise.views.reports.answer import choice_of
from chunkwise.views.reports.explanation import pairs_section
from chunkwise.views.reports.run_overview import searchable
from chunkwise.views.wording import Wording, quantity_of, word_verdict
from chunkwise.web.workbench.browsing import SearchResults
from chunkwise.web.workbench.offers import Offer
from chunkwise.web.workbench.questions import Findings, Service, is_one_text

_SCRIPT, SCRIPT_HASH = script_named("workbench_frame.js", "workbench_fields.js", "workbench.js")
_LABELS_SHOWN = 6
# Contrasts and pairs take up to a second to fit, and hiding a sentence should not wait for that.
_DRAWN: "WeakKeyDictionary[Findings, _Values]" = WeakKeyDictionary()


def home(service: Service, run: Path | None, offer: Offer) -> str:
    return _render(
        "workbench.html",
        script=_SCRIPT,
        model=service.model.info.name,
        defaults=service.defaults,
        writes_answers=service.writes_answers,
        shape=offer.shape,
        offer={"fields": list(offer.fields.items()), "hold": [*service.hold, *offer.categories]},
        roles=ROLES,
        granularities=GRANULARITIES,
        run=run.resolve().name if run else None,
    )


def documents(found: SearchResults) -> str:
    return _render("workbench_documents.html", found=found, text_of=searchable)


def view(findings: Findings, label: int | None, versus: int | None, statement: int) -> str:
    """Draw what is known so far. Labels go by index, since a page may be unable to spell them."""
    now = replace(findings)  # a copy, since the event loop may add to the original meanwhile
    if isinstance(now.prediction, PreparedAnswer):
        return _view_of_answer(now, now.prediction, statement)
    values, trial = _DRAWN.get(findings), now.trial
    if now.explanation and not (values and values.is_of(now.explanation, label, versus)):
        values = _DRAWN[findings] = _Values(now.explanation, label, versus)
    return _render(
        "workbench_view.html",
        findings=now,
        verdict=_Verdict(now.prediction) if now.prediction else None,
        values=values,
        changes=trial.changes if trial else {},
        after=_Verdict(cast(TextPrediction, trial.prediction)) if trial else None,
    )


def _view_of_answer(now: Findings, answered: PreparedAnswer, statement: int) -> str:
    answer, values = answered.answer(), None
    check_whole("statement", statement, 0, len(answer.statements) - 1)
    choices = [Choice([span.of(answer.text)]) for span in answer.statements]
    if isinstance(e := now.explanation, AnswerExplanation):
        values = _OfStatement(e, e.statements[statement])
        choices = [choice_of(it, values.words) for it in e.statements]
    return _render(
        "workbench_answer.html",
        findings=now,
        heading=heading(was_given=now.question.answer is not None),
        statements=choices,
        chosen=statement,
        notes=values.words.warnings() if values else answered.cautions,
        values=values,
        changes=now.trial.changes if now.trial else {},
        after=now.trial.prediction if now.trial else None,
    )


def saved(explanation: Explanation, label: int | None, versus: int | None) -> str:
    return _as_chosen(explanation, label, versus).to_html()


def _as_chosen(explanation: Explanation, label: int | None, versus: int | None) -> Explanation:
    def named(index: int) -> str:
        return explanation.labels[check_whole("label", index, 0, len(explanation.labels) - 1)]

    chosen = explanation if label is None else explanation.for_label(named(label))
    if versus is None or named(versus) == chosen.label:
        return chosen
    return chosen.versus(named(versus))


def _render(template: str, **shown: object) -> str:
    return templates().get_template(template).render(**shown)


class _Verdict:
    """A prediction in words, which is known before there is an explanation."""

    def __init__(self, prediction: TextPrediction) -> None:
        self._prediction, self.cautions = prediction, prediction.cautions
        labels, scores = prediction.labels, prediction.scores
        probabilities = prediction.probabilities
        predicted = labels[prediction.predicted]
        applying: tuple[str, ...] | None = (predicted,)
        if not prediction.exclusive:
            applying = labels_that_apply(labels, scores, prediction.scale)
        self.opening, self.name, self.sure = word_verdict(
            one_line(predicted),
            None if applying is None else list(map(one_line, applying)),
            None if probabilities is None else float(probabilities[prediction.predicted]),
            significant(scores[0], 4) if applying is None else "",
            prediction.windows,
            quantity_of(labels),
        )
        self.has_degrees = probabilities is not None or prediction.scale == "score"

        # The likeliest labels are listed, unless the verdict's probability already tells them all.
        self.chances: list[tuple[str, float]] = []
        if probabilities is not None and len(labels) > (2 if prediction.exclusive else 1):
            order = np.argsort(-probabilities, kind="stable")[:_LABELS_SHOWN]
            self.chances = [(labels[at], float(probabilities[at])) for at in order]
        self.labels_left_out = len(labels) - len(self.chances) if self.chances else 0

    def score_of(self, label: str) -> float | None:
        """A function's labels may be known only from its answers, so this one may be missing."""
        labels = self._prediction.labels
        return float(self._prediction.scores[labels.index(label)]) if label in labels else None


class _Chunks:
    """An explanation's chunks as a text and as a list of bars, each with its actions."""

    def __init__(self, e: Explanation, least_reach: float = 0.0) -> None:
        self.e, self.fields, self._largest = e, fields(e), largest_effect(e)
        self.rows = rank(e.chunks, self._largest)
        self._places = {chunk.start: at for at, chunk in enumerate(e.chunks)}
        drawn = [each for chunk in e.chunks for each in (chunk, *chunk.children)]
        self.axis = Axis([0.0, least_reach, *(end for chunk in drawn for end in chunk.interval)])

    def index(self, chunk: Chunk) -> int:
        return self._places[chunk.start]

    def can_edit(self, chunk: Chunk) -> bool:
        return is_one_text(self.e.parts, Span(chunk.start, chunk.end))

    def direction(self, chunk: Chunk) -> Direction:
        return direction_of(chunk, self._largest)


class _Values(_Chunks):
    """What is shown of an explanation, for the chosen label and rival."""

    def __init__(self, whole: Explanation, label: int | None, versus: int | None) -> None:
        self.whole, self._label, self.versus, self.problem = whole, label, versus, None
        try:
            e = _as_chosen(whole, label, versus)
        except InputError as error:
            e = _as_chosen(whole, label, None)
            self.problem = str(error)
        super().__init__(e)
        self.words, self.pairs = Wording(e), pairs_section(e)

    def is_of(self, whole: Explanation, label: int | None, versus: int | None) -> bool:
        return whole is self.whole and (label, versus) == (self._label, self.versus)


class _OfStatement(_Chunks):
    """What is shown of an answer, for one statement. It colours what the saved page would."""

    def __init__(self, whole: AnswerExplanation, statement: Statement) -> None:
        super().__init__(about(whole, statement), MOVED[whole.scale])
        self.statement, self.words = statement, AnswerWording(whole)
        self.checks = list(self.words.checks(statement))
        lit = effects_on(statement)
        self._lit = {each for chunk in lit for each in (chunk, *chunk.children)}
        others = [
            Ranked(it.chunk, "unclear", 0, 0) for it in self.rows if it.chunk not in self._lit
        ]
        self.rows = [*rank(lit, self._largest), *others]
        for item in (item for field in self.fields for item in field.items):
            for segment in item.segments:
                if segment.chunk:
                    segment.role = self.direction(segment.chunk)

    def direction(self, chunk: Chunk) -> Direction:
        return super().direction(chunk) if chunk in self._lit else "unclear"
