"""Carrying a job through a corpus: checked against what the folder holds, then resumed."""

import os
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from chunkwise.corpus.columns import Columns
from chunkwise.corpus.dispatch import Dispatcher
from chunkwise.corpus.documents import Corpus, Item
from chunkwise.corpus.executors import EXECUTORS, Executor, Local
from chunkwise.corpus.on_ray import Cluster, on_ray
from chunkwise.corpus.progress import progress_of
from chunkwise.corpus.store import Store, writing
from chunkwise.corpus.worker import Job, Worker
from chunkwise.errors import InputError, brief, check_choice, check_whole, counted
from chunkwise.text.printable import one_line

_DOCUMENTS_ASKED_AGAIN = 3
_DOCUMENTS_FOR_ESTIMATE = 100


@dataclass(frozen=True)
class Running:
    """How far and where a job runs. None of it changes any document's result."""

    limit: int | None
    max_calls: int | None
    retry_failed: bool
    executor: str
    cluster: Cluster
    progress: bool

    def __post_init__(self) -> None:
        check_choice("executor", self.executor, EXECUTORS)
        if self.executor == "local" and self.cluster != Cluster():
            raise InputError("An address, workers and their resources are for the ray executor.")
        if self.limit is not None:
            check_whole("limit", self.limit, 1, sys.maxsize)
        if self.max_calls is not None:
            check_whole("max_calls", self.max_calls, 0)

    def say(self, message: str) -> None:
        if self.progress:
            print(one_line(message), file=sys.stderr)


def carry_out(
    job: Job, corpus: Corpus, items: Iterable[Item], out: str | os.PathLike[str], how: Running
) -> Path:
    """``items`` are the corpus's documents, as the job's workers take them."""
    folder, is_local = Path(os.path.expanduser(out)), how.executor == "local"
    with writing(folder, job.verb) as store:
        settings, earlier = job.recorded(), store.first_results(_DOCUMENTS_ASKED_AGAIN)
        if earlier:
            _check_same(folder, store.fact("settings"), settings, "other settings")
        with nullcontext(Local(job)) if is_local else on_ray(job, how.cluster, how.say) as pool:
            identity = pool.ask(Worker.identity)
            if earlier:
                _check_same(folder, store.fact("model"), identity, "another model")
                _check_same_answers(folder, pool, earlier)
            is_as_before = store.fact("settings") == settings and store.fact("model") == identity
            if how.retry_failed or not is_as_before:
                store.forget_failures()
            store.set_facts(job=job.verb, settings=settings, model=identity)
            if corpus.columns != Columns("text", "id", "label"):  # which leaves nothing to tell
                how.say(corpus.columns.described())
            _take_in(store, corpus, items, how.limit)
            for note in store.fact("notes"):
                how.say(f"Note: {note}")
            _work(store, pool, job.verb, how)
    return folder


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


def _take_in(store: Store, corpus: Corpus, items: Iterable[Item], limit: int | None) -> None:
    kept = store.take_in(islice(items, limit), has_ids=corpus.columns.id is not None)
    notes = list(corpus.table.notes.values())
    if kept and limit is None:
        notes.append(
            f"Finished earlier but not in this corpus: {counted(kept, 'document')}, kept at the "
            "end of the run."
        )
    if repeats := store.repeated_ids():
        notes.append(f"Some ids repeat ({counted(repeats, 'time')}); every document is kept.")
    store.set_facts(corpus=corpus.table.name, notes=notes, kept=kept)


def _work(store: Store, pool: Executor, verb: str, how: Running) -> None:
    texts, size = store.work_left()
    if how.progress and texts:
        spread = store.waiting(every=-(-texts // _DOCUMENTS_FOR_ESTIMATE))
        sample = list(islice(spread, _DOCUMENTS_FOR_ESTIMATE))
        most = pool.ask(Worker.most_calls, sample)
        calls = float(f"{sum(most) / max(len(sample), 1) * texts:.2g}")
        done = store.counts()["explained"]
        how.say(
            f"{f'Resuming after {done:,}. ' if done else ''}{counted(texts, 'document')} to "
            f"{verb}, at up to about {calls:,.0f} model calls."
        )
    with progress_of(texts, size, show=bool(how.progress and texts)) as advance:
        Dispatcher(store, pool, how.max_calls).run(advance)
