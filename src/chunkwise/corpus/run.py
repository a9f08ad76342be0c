"""``cw.explain_corpus``: a model and many documents in, a folder of explanations out."""

import os
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import fields
from itertools import islice
from pathlib import Path
from typing import Any

from chunkwise.corpus.columns import Columns
from chunkwise.corpus.dispatch import Dispatcher
from chunkwise.corpus.documents import Corpus
from chunkwise.corpus.executors import EXECUTORS, Executor, Local
from chunkwise.corpus.on_ray import Cluster, on_ray
from chunkwise.corpus.progress import progress_of
from chunkwise.corpus.results import Run
from chunkwise.corpus.store import Store, writing
from chunkwise.corpus.worker import Job, Worker
from chunkwise.errors import InputError, brief, check_choice, check_whole, counted
from chunkwise.explanation.settings import Settings
from chunkwise.models.options import Options
from chunkwise.text.printable import one_line
from chunkwise.text.splitting import GRANULARITIES

_SETTINGS, _LOAD_OPTIONS = ([field.name for field in fields(kind)] for kind in (Settings, Options))
_DOCUMENTS_ASKED_AGAIN = 3
_DOCUMENTS_FOR_ESTIMATE = 100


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
    job = _job(model, label, options)
    check_choice("executor", executor, EXECUTORS)
    cluster = Cluster(address, workers, cpus_per_worker, gpus_per_worker)
    if executor == "local" and cluster != Cluster():
        raise InputError("An address, workers and their resources are for the ray executor.")
    limit = None if limit is None else check_whole("limit", limit, 1, sys.maxsize)
    max_calls = None if max_calls is None else check_whole("max_calls", max_calls, 0)
    stated = Columns(text_column, id_column, label_column, pair_column)
    documents = Corpus.open(corpus, stated, encoding, sheet)
    folder = Path(os.path.expanduser(out))

    def say(message: str) -> None:
        if progress:
            print(one_line(message), file=sys.stderr)

    with writing(folder) as store:
        settings = {**vars(job.settings), "label": None if label is None else str(label)}
        earlier = store.first_explanations(_DOCUMENTS_ASKED_AGAIN)
        if earlier:
            _check_same(folder, store.fact("settings"), settings, "other settings")
        with nullcontext(Local(job)) if executor == "local" else on_ray(job, cluster, say) as pool:
            identity = pool.ask(Worker.identity)
            if earlier:
                _check_same(folder, store.fact("model"), identity, "another model")
                _check_same_answers(folder, pool, earlier)
            if retry_failed or (store.fact("settings"), store.fact("model")) != (
                settings,
                identity,
            ):
                store.forget_failures()
            store.set_facts(settings=settings, model=identity)
            say(documents.columns.described())
            _take_in(store, documents, limit)
            for note in store.fact("notes"):
                say(f"Note: {note}")
            _work(store, pool, max_calls, say if progress else None)
    return Run(folder)


def _job(model: object, label: str | int | None, options: dict[str, Any]) -> Job:
    for name in options:
        check_choice("option", name, [*_SETTINGS, *_LOAD_OPTIONS])
    check_choice("granularity", options.get("by", "sentence"), GRANULARITIES)
    settings = Settings(**{name: value for name, value in options.items() if name in _SETTINGS})
    load_options = {name: value for name, value in options.items() if name in _LOAD_OPTIONS}
    return Job(model, load_options, settings, label)


def _check_same(folder: Path, then: dict[str, Any], now: dict[str, Any], what: str) -> None:
    """What a later release adds is not among ``then``, and is no difference."""
    if changes := [name for name in then if then[name] != now.get(name)]:
        told = "; ".join(f"{n} was {brief(then[n])}, not {brief(now.get(n))}" for n in changes)
        raise InputError(
            f"{folder} holds a run with {what} ({told}). Resume it as it was, or choose another "
            "folder."
        )


def _check_same_answers(folder: Path, pool: Executor, earlier: list[str]) -> None:
    if not pool.ask(Worker.agrees_with, earlier):
        raise InputError(
            f"{folder} holds a run with another model: this one has the same name, but scores the "
            "run's first documents differently. Restore the model, or choose another folder."
        )


def _take_in(store: Store, documents: Corpus, limit: int | None) -> None:
    kept = store.take_in(islice(documents, limit), has_ids=documents.columns.id is not None)
    notes = list(documents.table.notes.values())
    if kept and limit is None:
        notes.append(
            f"Explained earlier but not in this corpus: {counted(kept, 'document')}, kept at the "
            "end of the run."
        )
    if repeats := store.repeated_ids():
        notes.append(f"Some ids repeat ({counted(repeats, 'time')}); every document is kept.")
    store.set_facts(corpus=documents.table.name, notes=notes)


def _work(
    store: Store, pool: Executor, max_calls: int | None, say: Callable[[str], None] | None
) -> None:
    texts, size = store.work_left()
    if say and texts:
        spread = store.waiting(every=-(-texts // _DOCUMENTS_FOR_ESTIMATE))
        sample = list(islice(spread, _DOCUMENTS_FOR_ESTIMATE))
        most = pool.ask(Worker.most_calls, sample)
        calls = float(f"{sum(most) / max(len(sample), 1) * texts:.2g}")
        done = store.counts()["explained"]
        say(
            f"{f'Resuming after {done:,}. ' if done else ''}{counted(texts, 'document')} to "
            f"explain, at up to about {calls:,.0f} model calls."
        )
    with progress_of(texts, size, show=bool(say and texts)) as advance:
        Dispatcher(store, pool, max_calls).run(advance)
