"""A file's reasons, run to the end and summed up: what the views of it read."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from chunkwise.explainers.rows.block import FACTS
from chunkwise.explainers.rows.fallback import Fallback
from chunkwise.explainers.rows.importance import Importance
from chunkwise.explainers.rows.solved import describe
from chunkwise.explainers.rows.summary import Tally
from chunkwise.explanation.parts import Reason
from chunkwise.progress import say
from chunkwise.runs.jobs.options import JobOptions
from chunkwise.runs.jobs.runner import JobInput, carry_out
from chunkwise.runs.jobs.store import FILE_NAME, Entry, reading, writing
from chunkwise.runs.reasons.job import ReasonsJob, finished
from chunkwise.runs.reasons.source import RowFile

_PROBLEMS_KEPT = 5
_NO_COLUMNS = (
    "With no closed form for its columns, each reason's main column takes much more work, and is "
    "left out. To have them, add --columns."
)


class Line(NamedTuple):
    """This is one row with all that was found for it. What it lacks is None."""

    id: str
    number: int  # where it is in the file
    segment: str | None
    cells: tuple[Any, ...]  # of the model's columns, as the file has them
    values: list[float]
    stderr: list[float]
    reasons: list[Reason]
    predicted: str | None
    decision: str | None
    probability: float | None
    score: float | None
    base: float | None
    is_closed: bool | None
    problem: str | None
    notes: str | None


def run_job(
    job: ReasonsJob,
    file: RowFile,
    inputs: list[Path],
    folder: Path,
    options: JobOptions,
    progress: bool,
) -> tuple[ReasonsJob, dict[str, int]]:
    """Start or resume. Return the job as it ended, and the number of blocks of each status.

    What one block finds out about the model, such as that its closed form is wrong, holds for them
    all. The run then starts again, and keeps the finding in case it is resumed.
    """
    with writing(folder := folder.expanduser(), job.verb) as store:
        findings, earlier_calls = store.fact("findings") or [], store.calls()
    job = job.after(findings)
    payloads = enumerate(file.payloads(job.blocks.size), 1)
    entries = (Entry(str(number), None, payload, None) for number, payload in payloads)
    intake = JobInput(file.name, entries, True, None, None, list, inputs)
    try:
        describe(carry_out(job, intake, folder, options, progress), job)
    except Fallback as fallback:
        with reading(folder, job.verb) as store:
            spent = store.calls() - earlier_calls
        remove_run(folder)
        with writing(folder, job.verb) as store:
            store.set_facts(findings=[*findings, fallback.finding])
        if progress:
            say("The model must be explained in another way, so every row is done again.")
        left = options.max_calls and max(options.max_calls - spent, 1)
        return run_job(job, file, inputs, folder, replace(options, max_calls=left), progress)
    with reading(folder, job.verb) as store:
        return job, store.counts()


def remove_run(folder: Path) -> None:
    """Remove a run's own files, and its folder if they were all that it held."""
    for name in (FILE_NAME, "run.lock"):
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


class ReasonsRun:
    """Counts and importance cover every row. The rows themselves are streamed from the store."""

    def __init__(self, folder: Path, job: ReasonsJob, file: RowFile) -> None:
        self._folder, self.file, self.about = folder, file, job.blocks.about
        self.columns, self.top = [own.name for own in job.types], job.choices.top
        self.tally, importance, of_reading = Tally(self.about), Importance(), dict[str, str]()
        self.has_columns = False  # whether any reason names its main column
        for payload, block, reasons, notes in finished(folder, self.about):
            self.has_columns = self.has_columns or any(
                Reason(*each).column for own in reasons for each in own
            )
            self.tally.add(block)
            importance.add(block.values, block.stderr, payload["segments"] or 0)
            of_reading |= {kind: note for kind, note in notes.items() if kind not in of_reading}
        if self.tally.has_errors:  # as the model's rounding may give, even to a closed form
            self.about = replace(self.about, is_exact=False)
        self.explained = self.tally.rows - self.tally.failed
        self.importance: pd.DataFrame = importance.overall()
        self.by_segment = importance.by_segment() if file.by and self.explained else None
        is_grouped = len(self.about.groups) < len(self.columns)
        self.notes = [
            *self.tally.notes(),
            *[_NO_COLUMNS] * (is_grouped and not (job.blocks.opens_groups or job.choices.columns)),
            *file.notes(),
            *of_reading.values(),
            *job.background.notes,
        ]

    def lines(self) -> Iterator[Line]:
        for payload, block, reasons, _ in finished(self._folder, self.about):
            facts = block.facts.astype(object).where(block.facts.notna(), None)
            yield from map(
                Line,
                payload["ids"],
                payload["numbers"],
                payload["segments"] or [None] * len(facts),
                zip(*payload["cells"], strict=True),
                block.values.to_numpy().tolist(),
                block.stderr.to_numpy().tolist(),
                ([Reason(*each) for each in own] for own in reasons),
                *(facts[name].tolist() for name in FACTS),
            )

    def first_problems(self) -> list[Line]:
        failed = (line for line in self.lines() if line.problem)
        return list(islice(failed, min(self.tally.failed, _PROBLEMS_KEPT)))
