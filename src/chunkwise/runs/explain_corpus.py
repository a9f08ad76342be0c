"""``cw.explain_corpus``: a model and many documents in, a folder of explanations out."""

import json
import os
import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from chunkwise.explainers.text.explainer import TextSubject
from chunkwise.explanation.cache import Evaluator
from chunkwise.explanation.methods import METHODS
from chunkwise.explanation.pipeline import run
from chunkwise.explanation.plan import Plan
from chunkwise.explanation.progress import CallCounter
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.selfcheck import NOT_DETERMINISTIC
from chunkwise.explanation.settings import Settings, named_settings
from chunkwise.models.base import TextModel
from chunkwise.models.late_labels import finding_labels
from chunkwise.models.load import files_of, inputs_of
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import Outputs
from chunkwise.options import declared, documenting, gathered
from chunkwise.private import scratch_folder
from chunkwise.runs.corpus.documents import Corpus, text_and_notes, with_notes
from chunkwise.runs.corpus.options import CorpusOptions
from chunkwise.runs.jobs.job import Work
from chunkwise.runs.jobs.options import JobOptions
from chunkwise.runs.jobs.runner import carry_out
from chunkwise.runs.model_job import (
    ModelJob,
    changed_splitter,
    check_option_names,
    identity_of,
    job_options,
    loaded_for,
    recorded_splitting,
    seed_for,
)
from chunkwise.runs.rechecks import (
    WITNESSES,
    after_recheck,
    for_a_document,
    most_witnesses,
    still_gives,
    still_scores,
    with_witnesses,
    without_cache,
)
from chunkwise.runs.results import Run
from chunkwise.scheduler import linear_if
from chunkwise.text.document import Document
from chunkwise.text.own import OwnSplitter
from chunkwise.text.spans import Span


@documenting(CorpusOptions, JobOptions)
def explain_corpus(
    model: object,
    corpus: object,
    out: str | os.PathLike[str] | None = None,
    *,
    text_column: str | None = None,
    id_column: str | None = None,
    label_column: str | None = None,
    pair_column: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    limit: int | None = None,
    max_calls: int | None = None,
    retry_failed: bool = False,
    executor: str = "local",
    address: str | None = None,
    workers: int | None = None,
    cpus_per_worker: float | None = None,
    gpus_per_worker: float | None = None,
    progress: bool = True,
    label: str | int | None = None,
    **options: Any,
) -> Run:
    """Explain every document, saving each as it is finished. The same call again resumes.

    Args:
        model: Anything that ``cw.load_model`` takes or returns.
        corpus: A table file, a folder of documents, a DataFrame, a dict or Series of texts by
            id, or an iterable of texts or of dicts.
        out: The folder for the results. Without one, they last only as long as the Run does.
        pair_column: The second text, for a model of pairs.
        progress: Whether to report on standard error.
        label: The label to explain; by default each document's predicted one.
        options: Those of ``cw.explain`` (``by`` cannot be spans), and of ``cw.load_model``.
    """
    arguments = dict(locals())
    check_option_names(options, list(declared(Settings)))
    settings, splitter = named_settings(options), OwnSplitter.of(options.get("by"))
    job = _Explaining(model, gathered(ModelOptions, options), settings, label, splitter)
    running = job_options(arguments, job.loading)
    of_corpus = gathered(CorpusOptions, arguments)
    with ExitStack() as cleaning:
        if out is None:
            out = cleaning.enter_context(scratch_folder())
        documents = Corpus.open(corpus, of_corpus, pair_column)
        files = [*inputs_of(model, options), *files_of(options.get("by"))]
        intake = documents.intake(with_notes(documents), files)
        done = Run(carry_out(job, intake, out, running, progress))
        weakref.finalize(done, cleaning.pop_all().close)
    return done


@dataclass(frozen=True)
class _Explaining(ModelJob):
    verb = "explain"
    settings: Settings
    label: str | int | None
    splitter: OwnSplitter | None

    def recorded(self) -> dict[str, Any]:
        label = None if self.label is None else str(self.label)
        splitting = recorded_splitting(self.settings, self.splitter)
        return {**vars(self.settings), **splitting, "label": label}

    @cached_property
    def _model(self) -> TextModel:
        model, settings = loaded_for(self.model, self.loading), self.settings
        METHODS[settings.method].removal(model, settings)  # refused once, and not by each document
        return model

    def lanes(self) -> int:
        return self._model.lanes

    def held(self) -> AbstractContextManager[object]:
        return self._model.held()

    def identity(self) -> dict[str, object]:
        return identity_of(self._model, self.model)

    def cautions(self) -> Sequence[str]:
        return self._model.cautions

    def agrees_with(self, stored: Sequence[str]) -> bool:
        witnesses = [json.loads(each).get(WITNESSES, []) for each in stored]
        with self._model.borrowed():
            agrees = all(
                self._agrees(Explanation.from_json(each), bool(own))
                for each, own in zip(stored, witnesses, strict=True)
            ) and still_gives(self._model, witnesses)
        after_recheck(self._model, agrees)
        return agrees

    def plan(self, payload: Any) -> Work:
        text, taken = text_and_notes(payload)
        settings = replace(self.settings, seed=seed_for(text, self.settings))
        document, loaded = Document.of(text), for_a_document(self._model)
        plans = [first := Plan.of(self._subject(document, settings, loaded))]

        def explained_by(model: TextModel) -> Explanation:
            if model is not loaded:  # it has begun again, with more labels
                plans.append(Plan.of(self._subject(document, settings, model)))
            return run(plans[-1], self.label)

        def result() -> str:
            loaded.check_cap(first.tokens or 0)
            with loaded.borrowed(), linear_if(loaded.lanes > 1 and first.is_enumerated):
                known = [] if self.label is None else [str(self.label)]
                e = finding_labels(loaded, explained_by, known=known)
            return with_witnesses(replace(e, notes=(*e.notes, *taken)).to_json(), loaded)

        def calls_made() -> int:
            return plans[-1].subject.meter.calls

        games = first.subject.games
        to_agree = most_witnesses(loaded, games[0].players) or len(games)
        return Work(first.calls, result, calls_made, to_agree, first.tokens or 0)

    def _subject(self, document: Document, settings: Settings, model: TextModel) -> TextSubject:
        own = self.splitter(document.text) if self.splitter else None
        return TextSubject(model, document, settings, own)

    def _agrees(self, e: Explanation, has_witnesses: bool) -> bool:
        if self.splitter:
            chunks = self._subject(Document(e.text, e.parts), self.settings, self._model).chunks
            if chunks != [Span(chunk.start, chunk.end) for chunk in e.chunks]:
                raise changed_splitter(self.splitter.name)
        if has_witnesses or any(note.startswith(NOT_DETERMINISTIC) for note in e.notes):
            return True
        document, side = Document(e.text, e.parts), int(self.settings.fixed == "first")
        windows = [document.with_part(side, span) for span in e.windows or [e.parts[side]]]

        def wholes_by(model: TextModel) -> list[Outputs]:
            return [
                Evaluator(CallCounter(), model=model).of(model.read(each).whole())
                for each in windows
            ]

        def ask() -> list[Outputs]:
            return finding_labels(without_cache(self._model), wholes_by, known=e.labels)

        def scores_in(wholes: list[Outputs]) -> Any:
            scores = np.mean([whole.on(whole.resolve_scale(scale))[0] for whole in wholes], axis=0)
            return scores[[wholes[0].labels.index(label) for label in e.labels]]

        scale = str(e.settings.scale)  # of the outcomes, even if the values are of a contrast
        now, then = ask(), [outcome.score for outcome in e.outcomes]
        return set(e.labels) <= set(now[0].labels) and still_scores(
            scores_in(now), lambda: scores_in(ask()), then, scale, self._model
        )
