"""``cw.explain_corpus``: a model and many documents in, a folder of explanations out."""

import json
import os
import weakref
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import starmap
from typing import Any

from chunkwise.errors import InputError, brief, check_whole
from chunkwise.explainers.text.explainer import Explainer
from chunkwise.explainers.text.holding import Holding
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.settings import Settings, named_settings
from chunkwise.models.base import Billed
from chunkwise.models.generative import GenerativeModel
from chunkwise.models.load import files_of, inputs_of
from chunkwise.models.options import ModelOptions
from chunkwise.notes import has_code
from chunkwise.options import declared, documenting, gathered
from chunkwise.private import scratch_folder
from chunkwise.runs.answer_job import AnswerJob, log_options
from chunkwise.runs.corpus.documents import Corpus, with_notes
from chunkwise.runs.corpus.options import THEMES_CHECKED, CorpusOptions
from chunkwise.runs.corpus.payloads import text_and_notes
from chunkwise.runs.jobs.job import Work
from chunkwise.runs.jobs.options import JobOptions
from chunkwise.runs.jobs.runner import carry_out
from chunkwise.runs.jobs.store import Store
from chunkwise.runs.model_job import (
    ModelJob,
    changed_splitter,
    check_model,
    check_option_names,
    fingerprint_of,
    job_options,
    load_for_job,
    recorded_settings,
    seed_for,
    settings_for,
    settings_of,
)
from chunkwise.runs.rechecks import (
    PROBES_KEY,
    document_of,
    for_a_document,
    most_probes,
    recheck,
    still_scores_windows,
    with_probes,
)
from chunkwise.runs.results import Run
from chunkwise.runs.themes.checks import plan_check
from chunkwise.text.custom_chunks import CustomSplitter
from chunkwise.text.document import Document
from chunkwise.text.spans import Span


@documenting(CorpusOptions, JobOptions)
def explain_corpus(
    model: object,
    corpus: object,
    out: str | os.PathLike[str] | None = None,
    *,
    text_column: str | Sequence[str] | None = None,
    other_columns: str | Sequence[str] | None = None,
    id_column: str | None = None,
    label_column: str | None = None,
    pair_column: str | None = None,
    answer_column: str | None = None,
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
    check_themes: int = THEMES_CHECKED,
    **options: Any,
) -> Run:
    """Explain every document, saving each as it is finished. The same call again resumes.

    Args:
        model: Anything that ``cw.load_model`` takes or returns. If it writes answers, each
            document is a context, and what is explained is its answer.
        corpus: A table file, a folder of documents, a DataFrame, a dict or Series of texts by
            id, or an iterable of texts, of dicts or of chats.
        out: The folder for the results. Without one, they last only as long as the Run does.
        other_columns: Columns that the model reads beside the texts, and that are not explained.
        pair_column: The second text, for a model of pairs.
        answer_column: A log's answers, or its chats that end with one. Without it, a model that
            writes answers is asked for its own.
        progress: Whether to report on standard error.
        label: The label to explain; by default each document's predicted one.
        check_themes: How many of the top themes to cut from their documents at the end, to count
            the decisions that change. Each takes one call for a document that has it.
        options: Those of ``cw.explain`` (``by`` cannot be spans), and of ``cw.load_model``.
    """
    arguments = dict(locals())
    check_option_names(options, declared(Settings))
    check_themes = check_whole("check_themes", check_themes, 0)
    settings, splitter = named_settings(options), CustomSplitter.of(options.get("by"))
    loading, reading = gathered(ModelOptions, options), gathered(CorpusOptions, arguments)
    running = job_options(arguments, loading)
    of_log = log_options(model, loading, answer_column)
    for name in ("label", "label_column") if of_log else ():
        if arguments[name] is not None:
            raise InputError(f"An answer has no labels, so leave out `{name}=`.")
    with ExitStack() as cleanup:
        if out is None:
            out = cleanup.enter_context(scratch_folder())
        documents = Corpus.open(corpus, reading, pair_column, None, other_columns, of_log)
        settings = settings_for(documents, settings)
        job: ModelJob = (
            AnswerJob(model, loading, settings, answer_column is not None, splitter)
            if of_log
            else ExplainJob(model, loading, settings, label, splitter, check_themes)
        )
        files = [*inputs_of(model, options), *files_of(options.get("by"))]
        source = documents.job_input(with_notes(documents), files)
        run = Run(carry_out(job, source, out, running, progress))
        weakref.finalize(run, cleanup.pop_all().close)
    return run


@dataclass(frozen=True)
class ExplainJob(ModelJob):
    """The job of a corpus run. A payload is an input, and its result is an explanation."""

    verb = "explain"
    following_up = "to see which decisions rest on the top themes"
    settings: Settings
    label: str | int | None
    splitter: CustomSplitter | None
    check_themes: int = THEMES_CHECKED

    @cached_property
    def _explainer(self) -> Explainer:
        model = load_for_job(self.model, self.loading)
        if isinstance(model, GenerativeModel):  # which its name did not show
            raise InputError(
                f"{brief(self.model)} writes answers. To explain a log's, give `answer_column=`; "
                'to explain its own, give `outputs="answers"`.'
            )
        return Explainer.from_settings(model, self.settings, self.splitter)

    def recorded_settings(self) -> dict[str, Any]:
        label = None if self.label is None else str(self.label)
        return recorded_settings(self.settings, self.splitter) | {"label": label}

    def fingerprint(self) -> dict[str, object]:
        return fingerprint_of(self._explainer.model, self.model)

    def check(self, examples: Sequence[Any]) -> None:
        check_model(self._explainer.model, examples)

    def cautions(self) -> Sequence[str]:
        return self._explainer.model.traits.cautions

    def lanes(self) -> int:
        return self._explainer.model.lanes

    def held(self) -> AbstractContextManager[object]:
        return self._explainer.model.held()

    def plan(self, payload: Any) -> Work:
        text, notes_on_file = text_and_notes(payload)
        model = for_a_document(self._explainer.model)
        document = Document.of(text)
        settings = replace(settings_of(document, self.settings), seed=seed_for(text, self.settings))
        prepared = Explainer.from_settings(model, settings, self.splitter).prepare(document)
        cost = prepared.cost()

        def run() -> str:
            if isinstance(model, Billed):
                model.check_cap(cost.tokens or 0)
            e = prepared.explain(self.label)
            return with_probes(replace(e, notes=(*e.notes, *notes_on_file)).to_json(), model, text)

        windows = prepared.players
        return Work(
            most_calls=cost.calls,
            run=run,
            calls_made=lambda: prepared.spent.calls,
            calls_to_recheck=most_probes(model, len(windows[0])) or len(windows),
            most_tokens=cost.tokens or 0,
            calls_to_follow_up=min(self.check_themes, len(prepared.chunks)) * len(windows),
        )

    def follow_ups(self, store: Store) -> Iterable[tuple[int, list[int]]]:
        if not self.check_themes or store.counts()["explained"] < 2:
            return ()
        from chunkwise.runs.themes.measuring import questions_on_themes  # which loads SciPy

        return questions_on_themes(store, self.check_themes)

    def plan_follow_up(self, result: str, question: list[int]) -> Work:
        e, model = Explanation.from_json(result), for_a_document(self._explainer.model)
        return plan_check(model, e, document_of(e, json.loads(result)), question)

    def agrees_with(self, results: Sequence[str]) -> bool:
        model, probes, without_probes = self._explainer.model, [], []
        for result in results:
            e, stored = Explanation.from_json(result), json.loads(result)
            document = document_of(e, stored)
            self._check_splitter(e, document)
            probes.append(stored.get(PROBES_KEY, []))
            if not probes[-1]:
                without_probes.append((e, document))
        with model.borrowed():
            return recheck([(model, probes)], starmap(self._scores_as_before, without_probes))

    def _check_splitter(self, e: Explanation, document: Document) -> None:
        if self.splitter:
            settings = settings_of(document, self.settings)
            explainer = Explainer.from_settings(self._explainer.model, settings, self.splitter)
            if explainer.prepare(document).chunks != [Span(it.start, it.end) for it in e.chunks]:
                raise changed_splitter(self.splitter)

    def _scores_as_before(self, e: Explanation, document: Document) -> bool:
        """Say whether the model still gives an explanation's scores for the whole text."""
        if has_code(e.notes, "not-deterministic"):
            return True
        settings = settings_of(document, self.settings)
        side = Holding(document, settings).free[0]
        windows = [document.with_part(side, span) for span in e.windows or [e.parts[side]]]
        scores = {outcome.label: outcome.score for outcome in e.outcomes}
        scale = str(e.settings.scale)  # of the outcomes, even if the values are of a contrast
        return still_scores_windows(self._explainer.model, windows, scores, scale, settings)
