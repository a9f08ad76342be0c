"""The job of a run over a log of questions, whose results are explanations of answers."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

from chunkwise.errors import InputError
from chunkwise.explainers.answers.explainer import AnswerExplainer
from chunkwise.explanation.answer import AnswerExplanation
from chunkwise.explanation.settings import Settings
from chunkwise.models.base import Billed, TextModel, samples_answers
from chunkwise.models.cache_file import decoded
from chunkwise.models.generative import Answer, AnswerScorer, GenerativeModel
from chunkwise.models.masker import NOT_COUNTED
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import STATEMENTS_MADE, Outputs
from chunkwise.models.template import Template
from chunkwise.models.verification import Probes
from chunkwise.notes import has_code
from chunkwise.runs.corpus.logs import LogOptions
from chunkwise.runs.corpus.payloads import answer_in, text_and_notes, unpacked_input
from chunkwise.runs.jobs.job import Work
from chunkwise.runs.model_job import (
    ModelJob,
    changed_splitter,
    check_model,
    fingerprint_of,
    load_for_job,
    recorded_settings,
    seed_for,
    settings_of,
)
from chunkwise.runs.rechecks import (
    PROBES_KEY,
    StoredProbes,
    document_of,
    for_a_document,
    most_probes,
    recheck,
    still_gives,
    still_scores,
    with_probes,
)
from chunkwise.text.custom_chunks import CustomSplitter
from chunkwise.text.document import Document, ModelInput
from chunkwise.text.spans import Span


def log_options(
    model: object, loading: ModelOptions, answer_column: str | None
) -> LogOptions | None:
    """Say how to read the corpus, if it is answers that are to be explained. This loads nothing."""
    if isinstance(model, GenerativeModel):
        slots = dict(model.info.details).get("slots")
        return LogOptions(answer_column, slots.split(", ") if slots else ())
    if loading.writes_answers:
        return LogOptions(
            answer_column, Template.of(loading.prompt).slots if loading.prompt else ()
        )
    if answer_column is None:
        return None
    if isinstance(model, TextModel) or loading.labels or loading.outputs:
        raise InputError(
            "`answer_column=` is for a model that writes answers, and this one picks a label. For "
            "true labels, use `label_column=`."
        )
    return LogOptions(answer_column)


@dataclass(frozen=True)
class AnswerJob(ModelJob):
    """A payload is a context, with its answer if the log has one."""

    verb = "explain"
    settings: Settings
    are_logged: bool
    splitter: CustomSplitter | None

    @cached_property
    def _model(self) -> GenerativeModel:
        is_said = isinstance(self.model, TextModel) or self.loading.writes_answers
        loading = self.loading if is_said else replace(self.loading, outputs="answers")
        return self._explainer(load_for_job(self.model, loading), self.settings).model

    def recorded_settings(self) -> dict[str, Any]:
        answers = "from the log" if self.are_logged else "by the model"
        return {"answers": answers} | recorded_settings(self.settings, self.splitter)

    def fingerprint(self) -> dict[str, object]:
        return fingerprint_of(self._model, self.model)

    def check(self, examples: Sequence[Any]) -> None:
        check_model(self._model, examples)

    def cautions(self) -> Sequence[str]:
        return self._model.traits.cautions

    def lanes(self) -> int:
        return self._model.lanes

    def held(self) -> AbstractContextManager[object]:
        return self._model.held()

    def plan(self, payload: Any) -> Work:
        text, notes_on_file = text_and_notes(payload)
        model, document = for_a_document(self._model), Document.of(text)
        settings = replace(settings_of(document, self.settings), seed=seed_for(text, self.settings))
        prepared = self._explainer(model, settings).prepare(document, answer_in(payload))
        cost = prepared.cost()

        def run() -> str:
            if isinstance(model, Billed):
                model.check_cap(cost.tokens or 0)
            e = prepared.explain()
            return with_probes(replace(e, notes=(*e.notes, *notes_on_file)).to_json(), model, text)

        probes = most_probes(model, len(prepared.chunks)) or 1
        return Work(
            most_calls=cost.calls,
            run=run,
            calls_made=lambda: prepared.spent.calls,
            calls_to_recheck=probes + self._model.calls_to_prepare,
            most_tokens=cost.tokens or 0,
        )

    def agrees_with(self, results: Sequence[str]) -> bool:
        with self._model.borrowed():
            return recheck([(self._model, [])], [self._scores_as_before(results)])

    def _scores_as_before(self, results: Sequence[str]) -> bool:
        """Each result's probes are put to the model as held to that result's answer."""
        verdicts = _Verdicts()
        for result in results:
            e, stored = (
                cast(AnswerExplanation, AnswerExplanation.from_json(result)),
                json.loads(result),
            )
            document, probes = document_of(e, stored), stored.get(PROBES_KEY, [])
            self._check_splitter(e, document)
            answer = Answer(e.answer, tuple(Span(it.start, it.end) for it in e.statements))
            scorer = self._model.scorer(answer, document, NOT_COUNTED)
            if scorer.scale != e.scale:  # a server may gain or lose its log-probabilities
                return False
            if probes and scorer.scale == STATEMENTS_MADE:
                verdicts.add(scorer, probes)
            elif not (still_gives(scorer, [probes]) if probes else _scores(scorer, e, document)):
                return False
        return verdicts.still_hold()

    def _check_splitter(self, e: AnswerExplanation, document: Document) -> None:
        if self.splitter:
            explainer = self._explainer(self._model, settings_of(document, self.settings))
            if explainer.prepare(document).chunks != [Span(it.start, it.end) for it in e.chunks]:
                raise changed_splitter(self.splitter)

    def _explainer(self, model: TextModel, settings: Settings) -> AnswerExplainer:
        return AnswerExplainer.from_settings(model, settings, self.splitter)


def _scores(scorer: AnswerScorer, e: AnswerExplanation, document: Document) -> bool:
    """Say whether the statements of a result with no probes still have their scores."""

    def ask() -> Any:
        return scorer.predict([document.input()], NOT_COUNTED).values[0, 1 : 1 + len(then)]

    then = [statement.score for statement in e.statements]
    return has_code(e.notes, "not-deterministic") or still_scores(ask(), ask, then, e.scale, scorer)


class _Verdicts:
    """Earlier verdicts on whether statements were made, each of which counts as a probe by itself.

    A model that samples would seldom repeat all of an answer's verdicts at once, and so would seem
    to have changed. One new answer still serves all the statements of its probe.
    """

    def __init__(self) -> None:
        self._probes: list[tuple[AnswerScorer, ModelInput, list[Outputs]]] = []  # and new answers
        self._earlier: dict[tuple[int, int], Outputs] = {}  # by probe and statement
        self._asked = Counter[tuple[int, int]]()

    def add(self, scorer: AnswerScorer, probes: StoredProbes) -> None:
        inputs = [unpacked_input(item) for item, _ in probes]
        fresh = scorer.predict(inputs, NOT_COUNTED)
        for at, (_, answer) in enumerate(probes):
            then = scorer.recalled(decoded(json.dumps(answer)))
            for statement in range(len(scorer.answer.statements)):
                self._earlier[len(self._probes), statement] = _verdict(then, statement)
            self._probes.append((scorer, inputs[at], [fresh.row(at)]))

    def still_hold(self) -> bool:
        probes = Probes(0, lambda: any(samples_answers(scorer) for scorer, *_ in self._probes))
        probes.ask({ascii(key).encode(): key for key in self._earlier}, self._ask)
        return probes.confirm({ascii(key).encode(): it for key, it in self._earlier.items()})

    def _ask(self, keys: list[tuple[int, int]]) -> list[Outputs]:
        found = []
        for probe, statement in keys:
            scorer, item, answers = self._probes[probe]
            if (turn := self._asked[probe, statement]) == len(answers):
                answers.append(scorer.predict([item], NOT_COUNTED))
            self._asked[probe, statement] += 1
            found.append(_verdict(answers[turn], statement))
        return found


def _verdict(outputs: Outputs, statement: int) -> Outputs:
    column = slice(1 + statement, 2 + statement)
    return replace(outputs, labels=outputs.labels[column], values=outputs.values[:, column])
