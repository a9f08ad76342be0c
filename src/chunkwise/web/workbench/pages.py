"""The workbench's page, and the parts of it that are drawn again as answers come."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np

from chunkwise.errors import InputError, check_whole
from chunkwise.explainers.answers.prepared import PreparedAnswer
from chunkwise.explainers.text.prepared import TextPrediction
from chunkwise.explanation.answer import MOVED, AnswerExplanation, Statement
from chunkwise.explanation.parts import Chunk
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.target import levels_of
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
from chunkwise.views.reports.explanation import findings_section, pairs_section
from chunkwise.views.reports.run_overview import searchable
from chunkwise.views.wording import Wording, quantity_of, word_verdict
from chunkwise.web.workbench.browsing import SearchResults
from chunkwise.web.workbench.offers import Offer
from chunkwise.web.workbench.questions import (
    Changes,
    Contrast,
    Findings,
    Service,
    chunk_name,
    is_one_text,
)

_SCRIPT, SCRIPT_HASH = script_named(
    "address.js",
    "workbench_frame.js",
    "workbench_fields.js",
    "workbench_versions.js",
    "workbench_run.js",
    "workbench_view.js",
    "workbench.js",
)
_LABELS_SHOWN = 6
_ENCODINGS = {
    "utf-8": "Unicode",
    "utf-16": "Unicode",
    "cp1252": "Western European",
    "mac-roman": "Western European, Mac",
    "cp850": "Western European, DOS",
    "cp1250": "Central European",
    "iso-8859-2": "Central European",
    "cp1257": "Baltic",
    "cp1254": "Turkish",
    "cp1253": "Greek",
    "cp1251": "Cyrillic",
    "koi8-r": "Cyrillic",
    "cp1255": "Hebrew",
    "cp1256": "Arabic",
    "cp874": "Thai",
    "cp1258": "Vietnamese",
    "gb18030": "Simplified Chinese",
    "big5": "Traditional Chinese",
    "cp932": "Japanese",
    "euc-jp": "Japanese",
    "cp949": "Korean",
}
# Contrasts and pairs take up to a second to fit, and hiding a sentence should not wait for that.
_DRAWN: "WeakKeyDictionary[Findings, _Values]" = WeakKeyDictionary()


@dataclass(frozen=True)
class Shown:
    """What a page wants to see. Labels go by index, since a page may be unable to spell them."""

    label: int | None
    versus: int | None
    statement: int
    opened: Collection[str]
    changes: Changes


def home(service: Service, run: Path | None, offer: Offer, start: str) -> str:
    return _render(
        "workbench.html",
        script=_SCRIPT,
        model=service.model.info.name,
        start=start,
        defaults=service.defaults,
        writes_answers=service.writes_answers,
        shape=offer.shape,
        offer={"fields": list(offer.fields.items()), "hold": [*service.hold, *offer.categories]},
        roles=ROLES,
        encodings=_ENCODINGS,
        granularities=GRANULARITIES,
        run=run.resolve().name if run else None,
    )


def documents(found: SearchResults) -> str:
    return _render("workbench_documents.html", found=found, text_of=searchable)


def view(findings: Findings, shown: Shown) -> str:
    """Draw what is known so far."""
    now = replace(findings)  # a copy, since a job may add to the original meanwhile
    e, opened = _latest(now, shown)
    trial = now.trial_of(shown.changes)
    common = {"findings": now, "shown": shown, "opened": opened}
    if isinstance(now.prediction, PreparedAnswer):
        after = trial.prediction if trial else None
        return _view_of_answer(now.prediction, e, shown.statement, after=after, **common)
    values = _DRAWN.get(findings)
    if e and not (values and values.is_of(e, shown)):
        values = _DRAWN[findings] = _Values(e, shown)
    return _render(
        "workbench_view.html",
        verdict=_Verdict(now.prediction) if now.prediction else None,
        values=values,
        after=_Verdict(cast(TextPrediction, trial.prediction)) if trial else None,
        **common,
    )


def _view_of_answer(
    answered: PreparedAnswer, e: Explanation | None, statement: int, **common: Any
) -> str:
    answer, values = answered.answer(), None
    check_whole("statement", statement, 0, len(answer.statements) - 1)
    choices = [Choice([span.of(answer.text)]) for span in answer.statements]
    if isinstance(e, AnswerExplanation):
        values = _OfStatement(e, e.statements[statement])
        choices = [choice_of(it, values.words) for it in e.statements]
    return _render(
        "workbench_answer.html",
        heading=heading(was_given=common["findings"].question.answer is not None),
        answer=answer.text,
        statements=choices,
        notes=values.words.warnings() if values else answered.cautions,
        values=values,
        **common,
    )


def saved(findings: Findings, shown: Shown) -> str:
    e = _latest(findings, shown)[0] or findings.explained()
    return replace(
        _as_chosen(e, shown.label, shown.versus), title=findings.question.title
    ).to_html()


def contrast_of(explanation: Explanation, label: int | None, versus: int | None) -> Contrast:
    own = explanation.label if label is None else _label_at(explanation, label)
    rival = own if versus is None else _label_at(explanation, versus)
    return None if rival == own else (own, rival)


def _latest(findings: Findings, shown: Shown) -> tuple[Explanation | None, Collection[str]]:
    """Return the explanation to show, and the names of the chunks that it has opened."""
    if (e := findings.explanation) is None:
        return None, ()
    opening = findings.openings.get(contrast_of(e, shown.label, shown.versus))
    return (opening.explanation, opening.chunks) if opening else (e, ())


def _label_at(explanation: Explanation, index: int) -> str:
    return explanation.labels[check_whole("label", index, 0, len(explanation.labels) - 1)]


def _as_chosen(explanation: Explanation, label: int | None, versus: int | None) -> Explanation:
    contrast = contrast_of(explanation, label, versus)
    if contrast == (explanation.label, explanation.rival):  # so it keeps its opened chunks
        return explanation
    chosen = explanation if label is None else explanation.for_label(_label_at(explanation, label))
    return chosen.versus(contrast[1]) if contrast else chosen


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
        self._has_degrees = probabilities is not None or prediction.scale == "score"

        # The likeliest labels are listed, unless the verdict's probability already tells them all.
        self.chances: list[tuple[str, float]] = []
        if probabilities is not None and len(labels) > (2 if prediction.exclusive else 1):
            order = np.argsort(-probabilities, kind="stable")[:_LABELS_SHOWN]
            self.chances = [(labels[at], float(probabilities[at])) for at in order]
        self.labels_left_out = len(labels) - len(self.chances) if self.chances else 0

    def score_as(self, e: Explanation) -> float | None:
        """Return the score on the scale of an explanation's bars, if the prediction tells it."""
        labels, scores = self._prediction.labels, self._prediction.scores
        # A function's labels may be known only from its answers, so these may be missing.
        if not (self._has_degrees and {e.label, e.rival or e.label} <= {*labels}):
            return None
        if e.rival is None:
            return float(scores[labels.index(e.label)])
        if self._prediction.windows > 1:  # a mean of contrasts is not the contrast of the means
            return None
        levels = levels_of(scores, self._prediction.scale)
        return float(levels[labels.index(e.label)] - levels[labels.index(e.rival)])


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

    def name(self, chunk: Chunk) -> str:
        return chunk_name(self.e.text, chunk.start, chunk.end)

    def can_edit(self, chunk: Chunk) -> bool:
        return is_one_text(self.e.parts, Span(chunk.start, chunk.end))

    def direction(self, chunk: Chunk) -> Direction:
        return direction_of(chunk, self._largest)


class _Values(_Chunks):
    """What is shown of an explanation, for the chosen label and rival."""

    def __init__(self, whole: Explanation, shown: Shown) -> None:
        label, versus = shown.label, shown.versus
        self.whole, self._label, self.versus, self.problem = whole, label, versus, None
        try:
            e = _as_chosen(whole, label, versus)
        except InputError as error:
            e = _as_chosen(whole, label, None)
            self.problem = str(error)
        super().__init__(e)
        self.words, self.findings, self.pairs = Wording(e), findings_section(e), pairs_section(e)

    def is_of(self, whole: Explanation, shown: Shown) -> bool:
        return whole is self.whole and (shown.label, shown.versus) == (self._label, self.versus)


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
