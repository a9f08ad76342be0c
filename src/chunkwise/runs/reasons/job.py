"""A file's reasons as a job: blocks of rows in, stored results out, here or on Ray."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

from chunkwise.errors import InputError, check_whole, counted
from chunkwise.explainers.rows.explainer import RowExplainer
from chunkwise.explainers.rows.options import RowOptions
from chunkwise.explainers.rows.portfolio import Portfolio
from chunkwise.explainers.rows.portfolio_source import Origin
from chunkwise.explainers.rows.prepared import PreparedRows
from chunkwise.explanation.record import Explanation
from chunkwise.files.cells import ColumnType
from chunkwise.models.function import FunctionModel
from chunkwise.models.load import load, load_for_tables
from chunkwise.models.options import ModelOptions
from chunkwise.models.tabular.findings import Fallback, Finding
from chunkwise.models.tabular.options import TableOptions
from chunkwise.notes import Note, code_of
from chunkwise.progress import say
from chunkwise.runs.jobs.job import Job, Work
from chunkwise.runs.jobs.options import JobOptions
from chunkwise.runs.jobs.runner import JobInput, carry_out
from chunkwise.runs.jobs.store import FILE_NAME, Entry, reading, writing
from chunkwise.runs.jobs.tasks import decoded
from chunkwise.runs.reasons import stored
from chunkwise.runs.reasons.source import BackgroundFile, Payload, TypedRows, read_both, typed

_MOST_REASONS = 100
_BLOCK_SIZE = "the rows in a block"  # in a fingerprint
_PROBE_ROWS = 16  # of each block, and of the background, on which the model is later asked again
_NO_MAIN_COLUMNS = Note(
    "no-main-columns",
    "Where a group's columns have no quick closed form, its main column takes much more work, and "
    "is left out. To have them all, add `columns=True`.",
)


@dataclass(frozen=True)
class ReasonsJob(Job):
    """The work of explaining one file's rows. Its fields decide every result."""

    verb, noun = stored.VERB, "block"
    to_start_again = "delete that folder to start again"
    tasks_for_estimate = 1

    model_name: str
    loading: ModelOptions
    background: BackgroundFile
    options: RowOptions
    top: int  # the most reasons for a row
    columns: bool  # whether main columns are found even where that takes model calls
    types: list[ColumnType]
    file_digest: str
    findings: tuple[Finding, ...] = ()  # that earlier blocks made about the model
    begun_with: int | None = None  # rows in a block, in the run that is resumed
    loaded: FunctionModel | None = field(default=None, compare=False)  # if this process has it

    def __getstate__(self) -> dict[str, Any]:
        """Send Ray's workers no model: each loads and prepares its own."""
        return {each.name: getattr(self, each.name) for each in fields(self)} | {"loaded": None}

    @cached_property
    def model(self) -> FunctionModel:
        return self.loaded or load_for_tables(load(self.model_name, self.loading))

    @cached_property
    def prepared(self) -> PreparedRows:
        """The explainer of the blocks, which opens into columns only the reasons that it keeps."""
        prepared = self.explainer(refine=self.top).prepare()
        return prepared.after(*self.findings) if self.findings else prepared

    @property
    def block_size(self) -> int:
        """Larger blocks are only for quick rows, and not for a run that was begun without them."""
        prepared, usual = self.prepared, self.prepared.usual_block_size
        opens_groups = self.columns or prepared.info.when or prepared.info.protected
        is_slow = opens_groups and not prepared.finds_columns_cheaply
        return usual if is_slow or self.begun_with == usual else prepared.block_size

    def explainer(self, refine: int | None) -> RowExplainer:
        background, options = self.background, vars(replace(self.options, refine=refine))
        return RowExplainer(
            self.model, background.table, background.groups, as_typed=background.as_typed, **options
        )

    def recorded_settings(self) -> dict[str, Any]:
        return {
            "format": stored.FORMAT_VERSION,
            "the file": self.file_digest,
            "the background": self.background.digest(),
            "groups": self.background.groups,
            "reading": [(each.kind, each.mark, each.as_typed) for each in self.types],
            "top": self.top,
            "columns": self.columns,
            **vars(self.options),
            "outputs": self.loading.outputs,
            "labels": self.loading.labels,
        }

    def fingerprint(self) -> dict[str, object]:
        """A retrained model may agree on every probe row, so its digests are compared too."""
        info = self.prepared.info
        return {
            "its name": Path(info.model).name,
            "its scale": info.scale,
            **self.model.provenance.digests(),
            _BLOCK_SIZE: self.block_size,
        }

    def agrees_with(self, results: Sequence[str]) -> bool:
        info = self.prepared.info
        for result in map(decoded, results):
            if any(result["facts"]["is_closed"]) and not info.is_closed:
                return False  # its closed form is no longer trusted
            probe = result["witness"]  # its name in stored runs
            now, then = self._answers(probe["rows"]), np.array(probe["answers"])
            is_same = np.shape(now) == then.shape and np.allclose(now, then, rtol=1e-4, atol=1e-6)
            if not (is_same or info.is_noisy):
                return False
        return True

    def to_do(self, tasks: int) -> str:
        rows = counted(self.block_size, "row")
        return f"{counted(tasks, 'block')} of up to {rows} to explain"

    def plan(self, payload: Payload) -> Work:
        prepared, (rows, problems, reading_notes) = self.prepared, self._typed(payload)
        most_calls, model = prepared.most_calls(rows, self.columns), prepared.context.model
        predicted_before = model.rows_predicted

        def run() -> str:
            block, reasons = prepared.explain_with_reasons(rows, self.top, self.columns, problems)
            explained = np.flatnonzero(block.facts["problem"].isna())[:_PROBE_ROWS]
            cells = [[column[at] for at in explained] for column in payload["cells"]]
            probe = {"problems": [], "cells": cells}
            witness = {"rows": probe, "answers": self._answers(probe)}
            return stored.stored_form(block, reasons, reading_notes, witness)

        def calls_made() -> int:
            """As for one row, a call is the whole background's worth of predictions."""
            predicted = model.rows_predicted - predicted_before
            return min(ceil(predicted / prepared.info.background), most_calls)

        return Work(most_calls, run, calls_made)

    def _answers(self, payload: Payload) -> list[list[float]]:
        return self.prepared.probe(self._typed(payload).rows, _PROBE_ROWS)

    def _typed(self, payload: Payload) -> TypedRows:
        dtypes = self.background.table.dtypes
        return typed(payload, self.types, set(dtypes.index[dtypes == np.float64]))


class FileReasons:
    """A file of rows, its background and their model, read and checked, and ready to explain."""

    def __init__(
        self,
        file: Path,
        background: Path,
        model: str,
        groups: str | None,
        *,
        options: RowOptions,
        table_options: TableOptions,
        loading: ModelOptions,
        id_column: str | None,
        by: str | None,
        top: int,
        columns: bool,
        recourse: bool = True,
    ) -> None:
        top = check_whole("top", top, 1, _MOST_REASONS)
        as_typed = (*table_options.categorical, *(options.text or ()))
        table_options = replace(table_options, categorical=as_typed)
        loaded = load_for_tables(load(model, loading))
        self._file, usual = read_both(
            file, background, loaded, groups, table_options, id_column, by
        )
        options, on_protected = usual.watching(options)
        usual = replace(usual, notes=(*on_protected, *usual.notes))
        if not recourse:
            kept = {
                name: {key: it[key] for key in it if key != "vary"} if isinstance(it, dict) else it
                for name, it in usual.groups.items()
            }
            usual = replace(usual, groups=kept)
        # As the options spell them, so that the output's header does not vary with the file's.
        self._id_and_segment = id_column or None, by or None
        self._background_name = background.name
        types, digest = self._file.types(loaded, usual), self._file.digest
        self._job = ReasonsJob(
            model, loading, usual, options, top, columns, types, digest, loaded=loaded
        )

    def explain_one(self, id: str) -> Explanation:
        """Explain the row with this id in full, with the notes on how the files were read."""
        job = self._job
        row, problems, reading_notes = typed(self._file.only(id.strip()), job.types)
        if problems:
            raise InputError(f"The row {id} cannot be explained. {problems[0]}")
        explanation = job.explainer(refine=None).prepare().explain_row(row).opened()
        on_files = (*self._file.notes(), *reading_notes.values(), *job.background.notes)
        coded = (Note(code_of(note), note) for note in on_files)
        return replace(explanation, notes=(*explanation.notes, *coded), title=id.strip())

    def run(
        self, folder: Path, inputs: list[Path], options: JobOptions, progress: bool
    ) -> tuple[Portfolio, dict[str, int]]:
        """Start or resume. Return what the folder then holds, and its count of blocks by status.

        What one block finds out about the model, such as that its closed form is wrong, holds for
        them all. The run then starts again, and stores the finding in case it is resumed.
        """
        job = self._job
        block_size = job.block_size  # first, so that a refusal leaves no folder behind
        with writing(folder, job.verb) as store:
            findings, earlier_calls = store.fact("findings") or [], store.calls()
            begun_with = (store.fact("model") or {}).get(_BLOCK_SIZE, block_size)
        if findings or begun_with != block_size:
            job = replace(job, findings=tuple(findings), begun_with=begun_with)
        payloads = enumerate(self._file.payloads(job.block_size), 1)
        entries = (Entry(str(number), None, payload, None) for number, payload in payloads)
        source = JobInput(self._file.name, entries, True, None, None, list, inputs)
        try:
            carry_out(job, source, folder, options, progress)
        except Fallback as fallback:
            with reading(folder, job.verb) as store:
                spent = store.calls() - earlier_calls
            remove_run(folder)
            with writing(folder, job.verb) as store:
                store.set_facts(findings=[*findings, fallback.finding])
            if progress:
                say("The model must be explained in another way, so every row is done again.")
            if options.max_calls:
                options = replace(options, max_calls=max(options.max_calls - spent, 1))
            return self.run(folder, inputs, options, progress)
        stored.store_description(folder, job.prepared.info, self._origin(job), job.background)
        with reading(folder, job.verb) as store:
            counts = store.counts()
        # A workbook's checked statements must not call a model past the user's cap.
        may_ask = job.prepared.context.closed or not options.max_calls
        return Portfolio(stored.StoredRows(folder, job.prepared if may_ask else None)), counts

    def _origin(self, job: ReasonsJob) -> Origin:
        file, columns = self._file, [each.name for each in job.types]
        notes: list[str] = [*file.notes(), *job.background.notes]
        if not (job.prepared.finds_columns_cheaply or job.columns):
            notes.insert(0, _NO_MAIN_COLUMNS)
        origin = Origin(file.name, columns, file.unit, *self._id_and_segment, job.top, tuple(notes))
        return replace(origin, background=self._background_name)


def remove_run(folder: Path) -> None:
    """Remove a run's own files, and its folder if they were all that it held."""
    for name in (FILE_NAME, "run.lock"):
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()
