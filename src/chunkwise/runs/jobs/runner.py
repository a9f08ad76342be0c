"""Starting or resuming a job: it is checked against what its folder holds, and then run.

The check compares settings and fingerprints. A fingerprint maps names such as "model" and "its
file" to descriptions and digests.
"""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from math import ceil
from pathlib import Path
from time import monotonic
from typing import Any

from chunkwise.errors import InputError, brief, counted
from chunkwise.importing import IMPORT_PATH
from chunkwise.notes import Note
from chunkwise.progress import duration, progress_bar, quiet_if, roughly, say, shows_bars
from chunkwise.runs.jobs.dispatch import (
    RESULTS_RECHECKED,
    Dispatcher,
    Executor,
    local_executor,
    model_agrees,
)
from chunkwise.runs.jobs.job import Job, estimated_cost
from chunkwise.runs.jobs.options import JobOptions
from chunkwise.runs.jobs.ray import ray_executor
from chunkwise.runs.jobs.store import Entry, Store, writing
from chunkwise.runs.jobs.tasks import TaskQueue

Fingerprint = dict[str, Any]

# For each digest of files: the entries that only give a name to the same model.
_NAMES_OF = {
    "its file": ("model", "its name", "file", "adapter of"),
    "the twin's file": ("twin",),
    "the untrained's file": ("untrained",),
}


def is_digest(entry: str) -> bool:
    return entry.endswith((" file", " weights"))


def new_digests(then: Fingerprint, now: Fingerprint) -> set[str]:
    """Return the entries in which the second fingerprint has a digest that the first lacks.

    An entry holds no digest, one, or one for each fitted model that an object has loaded so far.
    """
    return {
        entry
        for entry in filter(is_digest, now)
        if set((now[entry] or "").split()) - set((then.get(entry) or "").split())
    }


def updated(then: Fingerprint, now: Fingerprint) -> Fingerprint:
    """Return the fingerprint to record, with any digests that the present model merely lacks."""
    return now | {entry: then[entry] for entry in new_digests(now, then) - new_digests(then, now)}


def differing(then: Fingerprint, now: Fingerprint, may_edit_code: bool = False) -> list[str]:
    """Return the entries in which two fingerprints show different models.

    A digest that one of them merely lacks is no difference: release 0.1 recorded none, and an
    object may load a model on first use. The same files under another name are the same model,
    but a module's objects differ by their names alone.
    """
    replaced = new_digests(then, now) & new_digests(now, then)
    ignored = set(filter(is_digest, then | now)) - replaced
    for files, names in _NAMES_OF.items():
        is_module = any(IMPORT_PATH.fullmatch(str(now.get(name))) for name in names)
        if is_module and may_edit_code:
            ignored.add(files)
        elif not is_module and now.get(files) and now[files] == then.get(files):
            ignored.update(names)
    return [name for name in then | now if name not in ignored and then.get(name) != now.get(name)]


# Settings that an earlier release did not record, with what its work counts as having used.
# Any other setting that a store lacks counts as None.
_ADDED_SETTINGS = {"split_version": 1, "draft": True, "chunks": "sentence"}
_EARLIER_RULES = Note(
    "earlier-rules",
    "This folder was begun by an earlier release, which had other rules for finding chunks. What "
    "that release finished stays as it is, unless a file's text is now read differently, and the "
    "rest is split by today's rules. To split every document the same way, start a new folder.",
)
# A digest that is new to a run will vouch for all of its results, so many are rechecked first.
_RECHECKS_FOR_A_NEW_DIGEST = 200
# Without a terminal for a bar, progress is printed after so many seconds.
_FIRST_LINE, _BETWEEN_LINES = 10.0, 60.0


@dataclass(frozen=True)
class JobInput:
    """A job's entries, and what is known of where they come from."""

    name: str
    entries: Iterable[Entry]
    has_ids: bool  # of their own, and not merely numbers
    limit: int | None
    description: str | None  # of how they were read
    notes: Callable[[], Iterable[str]]  # complete only once the entries have been read
    files: list[Path]  # that the job reads, and that no output may replace
    examples: Sequence[Any] = ()  # for ``Job.check``


def carry_out(
    job: Job, source: JobInput, out: str | os.PathLike[str], options: JobOptions, progress: bool
) -> Path:
    """Do whatever work the folder lacks, and return the folder."""
    folder = Path(os.path.expanduser(out))
    tell = say if progress else lambda message: None
    with quiet_if(not progress), writing(folder, job.verb) as store:
        earlier = _EarlierWork(store, job, folder)
        settings = earlier.check_settings()
        is_local = options.executor == "local"
        with local_executor(job) if is_local else ray_executor(job, options, tell) as executor:
            examples = source.examples  # apart from the source, which Ray could not pickle
            executor.call(lambda own: own.check(examples))
            fingerprint = earlier.check_model(executor, options.retry_failed)
            if redone := earlier.forget_work_of_another_model(executor):
                what = counted(redone, job.noun)
                tell(f"Note: The model changed before the run was cut off; redoing {what}.")
            if options.retry_failed or earlier.has_changed:
                store.tasks.forget_failures()
                store.follow_ups.forget_failures()
            store.set_facts(job=job.verb, settings=settings, model=fingerprint)
            if source.description:
                tell(source.description)
            cautions = executor.call(lambda own: own.cautions())
            for note in _store_entries(store, source, job.noun, [*earlier.notes, *cautions]):
                tell(f"Note: {note}")
            _do_what_waits(store, executor, job, options.max_calls, progress)
    return folder


class _EarlierWork:
    """What a folder already holds. Once it has a result, neither settings nor model may change."""

    def __init__(self, store: Store, job: Job, folder: Path) -> None:
        self._store, self._job, self._folder = store, job, folder
        self._results = store.tasks.first_results(RESULTS_RECHECKED)
        self.has_changed = False  # in settings or model, so that failures are worth trying again
        self.notes: list[str] = []

    def check_settings(self) -> dict[str, Any]:
        """Return the settings to record."""
        now: dict[str, Any] = json.loads(json.dumps(self._job.recorded_settings()))
        then = {name: value for name, value in _ADDED_SETTINGS.items() if name in now}
        then |= self._store.fact("settings") or {}
        if self._results and then.get("split_version", 0) < now.get("split_version", 0):
            # The store keeps the older version, so that the note is repeated on every resume.
            now["split_version"] = then["split_version"]
            self.notes.append(_EARLIER_RULES)
        changed = [name for name in then | now if then.get(name) != now.get(name)]
        self._refuse_changes("other settings", changed, then, now)
        return now

    def check_model(self, executor: Executor, retry_failed: bool) -> dict[str, Any]:
        """Compare the model's fingerprint and its answers. Return the fingerprint to record."""
        store, job = self._store, self._job
        then, now = store.fact("model") or {}, executor.call(lambda own: own.fingerprint())
        # Code that has failed on some entries has to be edited before they are tried again.
        may_edit_code = retry_failed and store.counts()["failed"] > 0
        self._refuse_changes("another model", differing(then, now, may_edit_code), then, now)
        if not self._results:
            return now
        count = job.rechecks_on_resuming
        if count and new_digests(then, now):
            count = _RECHECKS_FOR_A_NEW_DIGEST
        spread = store.tasks.checked_results(count)
        others = [result for result in spread if result not in self._results]
        if not model_agrees(executor, [*self._results, *others]):
            raise InputError(
                f"{self._folder} holds a run with another model: this one has the same name, but "
                f"scores some of the run's {job.noun}s differently. Restore the model, or "
                f"{job.to_start_again}."
            )
        return updated(then, now)

    def forget_work_of_another_model(self, executor: Executor) -> int:
        """A run that was cut off may have ended on another model, which has since been put back.

        Returns how many results wait to be done again.
        """
        last = self._store.tasks.last_unchecked()
        if last and last not in self._results and not model_agrees(executor, [last]):
            return self._store.tasks.forget_unchecked()
        self._store.tasks.keep_unchecked()
        return 0

    def _refuse_changes(
        self, what: str, changed: list[str], then: dict[str, Any], now: dict[str, Any]
    ) -> None:
        if not changed:
            return
        self.has_changed = True
        if self._results:
            changes = "; ".join(
                f"{'the digest of ' if is_digest(name) else ''}{name} was {brief(then.get(name))}, "
                f"not {brief(now.get(name))}"
                for name in changed
            )
            raise InputError(
                f"{self._folder} holds a run with {what} ({changes}). Resume it as it was, or "
                f"{self._job.to_start_again}."
            )


def _store_entries(store: Store, source: JobInput, noun: str, notes: Sequence[str]) -> list[str]:
    """Store the entries and the run's notes, and return the notes."""
    files = [*(store.fact("files") or []), *(str(path.resolve()) for path in source.files)]
    store.set_facts(files=list(dict.fromkeys(files)))
    store.set_entries(source.entries, source.has_ids, source.limit)
    notes = [*source.notes(), *notes]
    if repeats := store.repeated_ids():
        text = f"Some ids repeat ({counted(repeats, 'time')}); every {noun} is kept."
        notes.append(Note("repeated-ids", text))
    store.set_facts(corpus=source.name)
    store.set_notes(notes)
    return [*notes, *store.notes_on_set_aside(noun)]


def _do_what_waits(
    store: Store, executor: Executor, job: Job, max_calls: int | None, progress: bool
) -> None:
    """Do the job's tasks, and once they are all done, its follow-ups."""
    if tasks := store.tasks.work_left()[0]:
        if progress:
            earlier = store.counts()["explained"]
            resuming = f"Resuming after {earlier:,}. " if earlier else ""
            say(f"{resuming}{job.to_do(tasks)}, {_estimate(store.tasks, executor, job)}")
        max_calls = _do_tasks(store.tasks, executor, job.noun, max_calls, progress)
    store.follow_ups.ask(() if store.tasks.work_left()[0] else job.follow_ups(store))
    if checks := store.follow_ups.work_left()[0]:
        if progress:
            cost = _estimate(store.follow_ups, executor, job)
            say(f"{counted(checks, 'check')} {job.following_up}, {cost}")
        _do_tasks(store.follow_ups, executor, "check", max_calls, progress)


def _do_tasks(
    queue: TaskQueue, executor: Executor, noun: str, max_calls: int | None, progress: bool
) -> int | None:
    """Return the calls that the cap leaves."""
    (tasks, size), dispatcher = queue.work_left(), Dispatcher(queue, executor, noun, max_calls)
    started, done, size_done = monotonic(), 0, 0
    prints_lines, next_line = progress and not shows_bars(), started + _FIRST_LINE
    with progress_bar("", progress) as advance:
        for finished in dispatcher.run():
            done += len(finished)
            size_done += sum(task.size for task in finished)  # a task's time goes by its size
            now = monotonic()
            left = duration((now - started) * (size - size_done) / max(size_done, 1))
            line = f"{done:,} of {tasks:,} {noun}s; about {left} left"
            advance(size_done, size, line)
            if prints_lines and now >= next_line and done < tasks:
                say(f"{line}.")
                next_line = now + _BETWEEN_LINES
    return dispatcher.calls_left


def _estimate(queue: TaskQueue, executor: Executor, job: Job) -> str:
    """Say what the waiting tasks will cost, from the plans of some that are spread among them."""
    tasks = queue.work_left()[0]
    spread = queue.waiting(every=ceil(tasks / job.tasks_for_estimate))
    sample = list(islice(spread, job.tasks_for_estimate))
    of_sample = executor.call(partial(estimated_cost, tasks=sample))
    calls, tokens, later = (cost / max(len(sample), 1) * tasks for cost in of_sample)
    billed = f" and {roughly(tokens)} tokens" if tokens else ""
    then = f" Then up to {roughly(later)} more calls {job.following_up}." if later else ""
    return f"at up to about {roughly(calls)} model calls{billed}.{then}"
