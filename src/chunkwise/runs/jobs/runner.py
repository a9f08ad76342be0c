"""Carrying a job through its entries: checked against what the folder holds, then resumed."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from time import monotonic
from typing import Any

from chunkwise.errors import InputError, brief, counted
from chunkwise.notes import Note
from chunkwise.progress import duration, progress_bar, quiet_if, roughly, say, shows_bars
from chunkwise.runs.jobs.dispatch import RESULTS_ASKED_AGAIN, Dispatcher, Executor
from chunkwise.runs.jobs.identity import differing, is_digest, new_digests, updated
from chunkwise.runs.jobs.job import Job
from chunkwise.runs.jobs.local import locally
from chunkwise.runs.jobs.options import JobOptions
from chunkwise.runs.jobs.ray import on_ray
from chunkwise.runs.jobs.store import Entry, Store, writing

# Settings that an earlier release did not record, with what its work counts as having used.
# Any other setting that a store lacks counts as None.
_ADDED_SETTINGS = {"split_version": 1, "draft": True, "chunks": "sentence"}
_EARLIER_RULES = Note(
    "earlier-rules",
    "This folder was begun by an earlier release, whose rules for finding chunks knew only prose. "
    "What that release finished stays as it is, and the rest is split by today's rules, which also "
    "follow e-mails, chats and lists. To split every document the same way, start a new folder.",
)
_RESULTS_FOR_A_NEW_DIGEST = 200
_FIRST_LINE, _BETWEEN_LINES = 10.0, 60.0  # seconds, where there is no terminal for a bar


@dataclass(frozen=True)
class JobInput:
    """These are the entries of a job, and what is known of where they come from."""

    name: str
    entries: Iterable[Entry]
    has_ids: bool  # of their own, and not merely numbers
    limit: int | None
    description: str | None  # of how they were read
    notes: Callable[[], Iterable[str]]  # complete only once they have been read
    files: list[Path]  # that the job reads, and that no output may replace


def carry_out(
    job: Job, intake: JobInput, out: str | os.PathLike[str], options: JobOptions, progress: bool
) -> Path:
    folder, tell = Path(os.path.expanduser(out)), say if progress else lambda message: None
    with quiet_if(not progress), writing(folder, job.verb) as store:
        earlier = store.first_results(RESULTS_ASKED_AGAIN)
        settings, remark = job.recorded(), None
        then = {name: value for name, value in _ADDED_SETTINGS.items() if name in settings}
        then |= store.fact("settings") or {}
        if earlier and then.get("split_version", 0) < settings.get("split_version", 0):
            # The store keeps the older version, so that the note is repeated on every resume.
            settings, remark = settings | {"split_version": then["split_version"]}, _EARLIER_RULES
        changes = _changes(then, settings)
        if earlier and changes:
            raise _refusal(job, folder, "other settings", changes)
        is_local = options.executor == "local"
        with locally(job) if is_local else on_ray(job, options, tell) as pool:
            identity = pool.ask("identity")
            known = store.fact("model") or {}
            # Code that has failed on some entries has to be edited before they are tried again.
            is_mending = options.retry_failed and bool(store.counts()["failed"])
            of_model = _described(differing(known, identity, is_mending), known, identity)
            if earlier and of_model:
                raise _refusal(job, folder, "another model", of_model)
            others = [it for it in _sample(store, job, known, identity) if it not in earlier]
            if earlier and not pool.ask("agrees_with", [*earlier, *others]):
                raise InputError(
                    f"{folder} holds a run with another model: this one has the same name, but "
                    f"scores some of the run's {job.noun}s differently. Restore the model, or "
                    f"{job.to_start_again}."
                )
            # A run that was cut off may have ended on another model, since put back.
            last = store.last_unchecked()
            if last and last not in earlier and not pool.ask("agrees_with", [last]):
                redone = counted(store.forget_unchecked(), job.noun)
                tell(f"Note: The model changed before the run was cut off; redoing {redone}.")
            store.keep_unchecked()
            if options.retry_failed or changes or of_model:
                store.forget_failures()
            identity = updated(known, identity) if earlier else identity
            store.set_facts(job=job.verb, settings=settings, model=identity)
            if intake.description:
                tell(intake.description)
            for note in _take_in(store, intake, job.noun, [remark, *pool.ask("cautions")]):
                tell(f"Note: {note}")
            _work(store, pool, job, options.max_calls, progress)
    return folder


def _changes(then: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """A name that one side lacks counts as None there."""
    return _described([name for name in then | now if then.get(name) != now.get(name)], then, now)


def _described(changed: list[str], then: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [
        f"{'the digest of ' if is_digest(name) else ''}{name} was {brief(then.get(name))}, "
        f"not {brief(now.get(name))}"
        for name in changed
    ]


def _sample(store: Store, job: Job, then: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Return the results, besides the first, that the model must still agree with on resuming.

    A digest that is new to the run will vouch for all of them, so then many are asked again.
    """
    count, is_new = job.results_asked_on_resuming, bool(new_digests(then, now))
    return store.checked_results(_RESULTS_FOR_A_NEW_DIGEST if is_new and count else count)


def _refusal(job: Job, folder: Path, what: str, changes: list[str]) -> InputError:
    return InputError(
        f"{folder} holds a run with {what} ({'; '.join(changes)}). Resume it as it was, or "
        f"{job.to_start_again}."
    )


def _take_in(store: Store, intake: JobInput, noun: str, remarks: list[str | None]) -> list[str]:
    """Store the entries, and return the notes on them."""
    files = [*(store.fact("files") or []), *(str(path.resolve()) for path in intake.files)]
    store.set_facts(files=list(dict.fromkeys(files)))
    store.take_in(intake.entries, intake.has_ids, intake.limit)
    notes = [*intake.notes(), *filter(None, remarks)]
    if repeats := store.repeated_ids():
        notes.append(f"Some ids repeat ({counted(repeats, 'time')}); every {noun} is kept.")
    store.set_facts(corpus=intake.name, notes=notes)
    return [*notes, *store.notes_on_set_aside(noun)]


def _work(store: Store, pool: Executor, job: Job, max_calls: int | None, progress: bool) -> None:
    tasks, size = store.work_left()
    if progress := bool(progress and tasks):
        spread = store.waiting(every=-(-tasks // job.tasks_for_estimate))
        sample = list(islice(spread, job.tasks_for_estimate))
        calls, tokens = (
            sum(pool.ask(cost, sample)) / max(len(sample), 1) * tasks
            for cost in ("most_calls", "most_tokens")
        )
        billed = f" and {roughly(tokens)} tokens" if tokens else ""
        earlier = store.counts()["explained"]
        say(
            f"{f'Resuming after {earlier:,}. ' if earlier else ''}{job.to_do(tasks)}, at up "
            f"to about {roughly(calls)} model calls{billed}."
        )
    started, done, size_done = monotonic(), 0, 0
    next_line, in_lines = started + _FIRST_LINE, progress and not shows_bars()
    with progress_bar("", progress) as advance:
        for finished in Dispatcher(store, pool, job.noun, max_calls).run():
            done, now = done + len(finished), monotonic()
            size_done += sum(task.size for task in finished)  # time goes by size
            left = duration((now - started) * (size - size_done) / max(size_done, 1))
            advance(
                size_done, size, line := f"{done:,} of {tasks:,} {job.noun}s; about {left} left"
            )
            if in_lines and now >= next_line and done < tasks:
                say(f"{line}.")
                next_line = now + _BETWEEN_LINES
