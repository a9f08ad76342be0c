"""``cw.explain_corpus``: a model and many documents in, a folder of explanations out."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from chunkwise.corpus.columns import Columns
from chunkwise.corpus.documents import Corpus
from chunkwise.corpus.on_ray import Cluster
from chunkwise.corpus.results import Run
from chunkwise.corpus.run import Running, carry_out
from chunkwise.corpus.worker import Job, Worker, identity_of, seed_for
from chunkwise.errors import check_choice
from chunkwise.explanation.progress import Meter
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.selfcheck import NOT_DETERMINISTIC, SUREST_LOG_ODDS
from chunkwise.explanation.settings import Settings
from chunkwise.explanation.text import check_method, explain_document
from chunkwise.models.base import TextModel
from chunkwise.models.load import load_model
from chunkwise.models.options import Options
from chunkwise.text.document import Document, ModelInput
from chunkwise.text.splitting import GRANULARITIES


def explain_corpus(
    model: object,
    corpus: object,
    out: str | os.PathLike[str],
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
        corpus: A table file, a folder of ``.txt`` files, a DataFrame, a dict or Series of texts
            by id, or an iterable of texts or of dicts.
        out: The folder for the results.
        text_column: Like ``id_column`` and ``label_column`` (of true labels), found by itself
            where that is unambiguous.
        pair_column: The second text, for a model of pairs.
        encoding: The files' encoding, if it is not recognised.
        sheet: A workbook's sheet; by default the largest.
        limit: Take only the corpus's first documents.
        max_calls: Stop before a document that might take this call past so many model calls.
        retry_failed: Try the documents that failed before again.
        executor: ``"local"``, or ``"ray"``, which takes the next four.
        address: A Ray cluster to join; by default a private local one is started.
        workers: By default, as many as there is room for.
        cpus_per_worker: By default 1.
        gpus_per_worker: By default 1 for a named Hugging Face model if Ray has GPUs, else 0.
        progress: Whether to report on standard error.
        label: The label to explain; by default each document's predicted one.
        options: Those of ``cw.explain``, with ``by`` as a name, and of ``cw.load_model``.
    """
    chosen, load_options = split_options(options, [field.name for field in fields(Settings)])
    check_choice("granularity", chosen.get("by", "sentence"), GRANULARITIES)
    job = _Explaining(model, load_options, Settings(**chosen), label)
    cluster = Cluster(address, workers, cpus_per_worker, gpus_per_worker)
    running = Running(limit, max_calls, retry_failed, executor, cluster, progress)
    stated = Columns(text_column, id_column, label_column, pair_column)
    documents = Corpus.open(corpus, stated, encoding, sheet)
    return Run(carry_out(job, documents, documents, out, running))


def split_options(
    options: dict[str, Any], settings: list[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those named as settings, and those of ``cw.load_model``."""
    for name in options:
        check_choice("option", name, [*settings, *(field.name for field in fields(Options))])
    chosen = {name: value for name, value in options.items() if name in settings}
    return chosen, {name: value for name, value in options.items() if name not in settings}


@dataclass(frozen=True)
class _Explaining(Job):
    verb = "explain"
    settings: Settings
    label: str | int | None

    def recorded(self) -> dict[str, Any]:
        return {**vars(self.settings), "label": None if self.label is None else str(self.label)}

    def worker(self) -> Worker:
        return _Explainer(self)


class _Explainer(Worker):
    def __init__(self, job: _Explaining) -> None:
        self._job = job

    @cached_property
    def _model(self) -> TextModel:
        model = load_model(self._job.model, **self._job.load_options)
        check_method(model, self._job.settings)
        return model

    def identity(self) -> dict[str, object]:
        return identity_of(self._model, self._job.model)

    def agrees_with(self, stored: Sequence[str]) -> bool:
        with self._model.borrowed():
            return all(self._agrees(Explanation.from_json(each)) for each in stored)

    def _result(self, text: ModelInput, meter: Meter) -> str:
        job = self._job
        settings = replace(job.settings, seed=seed_for(text, job.settings))
        found, _ = explain_document(
            self._model, Document.of(text), None, settings, job.label, meter
        )
        return found.to_json()

    def _agrees(self, e: Explanation) -> bool:
        if any(note.startswith(NOT_DETERMINISTIC) for note in e.notes):
            return True
        document, side = Document(e.text, e.parts), int(self._job.settings.fixed == "first")
        wholes = [
            self._model.read(document.with_part(side, span), lambda calls: None).whole()
            for span in e.windows or [e.parts[side]]
        ]
        if not set(e.labels) <= set(wholes[0].labels):
            return False
        scores = np.mean([whole.on(whole.resolve_scale(e.scale))[0] for whole in wholes], axis=0)
        now = scores[[wholes[0].labels.index(label) for label in e.labels]]
        return same_scores(now, [outcome.score for outcome in e.outcomes], e.scale, self._model)


def same_scores(now: Any, then: Any, scale: str, model: TextModel) -> bool:
    if scale == "log-odds":
        now, then = np.clip([now, then], -SUREST_LOG_ODDS, SUREST_LOG_ODDS)
    return bool(np.allclose(now, then, rtol=model.precision, atol=model.precision))
