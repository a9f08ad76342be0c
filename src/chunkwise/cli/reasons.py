"""``chunkwise reasons``."""

import gc
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from chunkwise.cli import options
from chunkwise.cli.messages import (
    SOME_NOT_DONE,
    UNFINISHED,
    results_only,
    resumable,
    say_notes,
    write_and_show,
)
from chunkwise.cli.options import Chosen, Flags, argument, flag, names, option
from chunkwise.errors import InputError, check_choice, check_whole
from chunkwise.explanation.settings import Settings
from chunkwise.files.output import OutputFile, Work, output_files
from chunkwise.models.load import files_of, load, names_an_object
from chunkwise.models.options import ModelOptions
from chunkwise.progress import say
from chunkwise.runs.jobs.options import JobOptions

if TYPE_CHECKING:
    from chunkwise.runs.reasons.job import ReasonsJob
    from chunkwise.runs.reasons.run import ReasonsRun
    from chunkwise.runs.reasons.source import RowFile

_FORMATS = ("xlsx", "csv", "parquet", "html")
_DECIMAL_MARKS = {"point": ".", "comma": ","}
_MOST_REASONS = 100
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Imports and blocks of rows make many objects and few cycles, and each search takes long."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@_collecting_seldom()
def reasons(
    file: Path = argument(..., "The rows to explain: CSV, Parquet, Excel and others.", "FILE"),
    model: str = option(..., "A fitted model's file, or package.module:object.", "NAME"),
    background: Path = option(..., "The rows to compare with, such as the training rows.", "FILE"),
    groups: str | None = option(None, "A TOML file of groups, or a shipped mapping.", "FILE"),
    id_column: str | None = option(None, "The column of ids; by default rows are counted.", "NAME"),
    top: int = option(4, "The most reasons for a row.", "N"),
    out: Path | None = option(None, "A line for each row: .xlsx, .csv or .parquet.", "FILE"),
    html: Path | None = option(None, "A report, with importance and each row's waterfall.", "FILE"),
    overwrite: bool = options.OVERWRITE,
    cutoff: float | None = option(None, "Decline from this probability or score.", "X"),
    adverse: str | None = option(None, "The bad outcome's label, or low or high.", "LABEL"),
    id: str | None = option(None, "Explain just the row with this id, in full.", "ID"),
    by: str | None = option(None, "Also give importance by this column's segments.", "NAME"),
    columns: bool = flag("--columns", "With no closed form, still find each reason's main column."),
    text: str | None = option(None, "Columns of text, whose sentences may be reasons.", "A,B"),
    label: str | None = option(
        None, "The label, or the regression's target, to explain; by default the adverse.", "NAME"
    ),
    scale: str | None = option(
        None, "By default a closed form's; else log-odds, or probability if that is 0 or 1.", "NAME"
    ),
    sample: int | None = option(None, "The most background rows; by default all, or 1,000.", "N"),
    categorical: str | None = option(None, "Columns whose cells are categories, as typed.", "A,B"),
    drop: str | None = option(None, "Columns that the model must not be given.", "A,B"),
    decimal: str | None = option(None, "point or comma, if a file leaves it open.", "MARK"),
    work: Path | None = option(None, "Keep the run in this folder, even once finished.", "DIR"),
    as_json: bool = options.JSON,
    quiet: bool = options.QUIET,
    *,
    of_table: options.OfTable,
    explaining: Annotated[
        Chosen, Flags(Settings, ["estimator", "tolerance", "budget", "seed", "language"])
    ],
    running: options.Running,
    loading: Annotated[
        Chosen, Flags(ModelOptions, ["outputs", "labels", "batch_size", "allow_pickle"])
    ],
) -> None:
    """Give the reasons for each row of a table, resumably."""
    if not names_an_object(model):
        raise InputError(f"--model takes a model's file or package.module:object, not {model}.")
    if decimal is not None:
        check_choice("decimal mark", decimal, _DECIMAL_MARKS)
    inputs = [file, background, *files_of(groups, model)]
    outputs = _outputs(out, html, id, inputs, overwrite)
    settings, how_far = Settings(scale=scale, **explaining), JobOptions(**running)

    from chunkwise.explainers.rows.decisions import check_rule
    from chunkwise.models.tabular.dataset import TableOptions
    from chunkwise.runs.reasons.job import Choices, ReasonsJob
    from chunkwise.runs.reasons.run import ReasonsRun, remove_run, run_job
    from chunkwise.runs.reasons.source import read_both

    check_rule(cutoff, adverse)
    top, texts = check_whole("top", top, 1, _MOST_REASONS), names(text)
    choices = Choices(settings, label, top, columns, cutoff, adverse, texts, sample)
    reading = TableOptions(
        **of_table,
        decimal=_DECIMAL_MARKS.get(decimal or ""),
        categorical=[*(names(categorical) or ()), *(texts or ())],
        drop=names(drop) or (),
    )
    with results_only():
        fitted = load(model, of_model := ModelOptions(**loading))
        rows, usual = read_both(file, background, fitted, groups, reading, id_column, by)
        job = ReasonsJob(model, of_model, usual, choices, rows.types(fitted, usual), rows.digest)
    if id is not None:
        return _one(job, fitted, rows, id, as_json, outputs)

    first = outputs[0].path
    folder = work or first.with_name(f"{first.name}.run")
    with resumable(folder):
        with results_only():
            job.prepared(fitted)
            job, blocks = run_job(job, rows, inputs, folder, how_far, progress=not quiet)
        if blocks["waiting"]:
            say("Stopped at --max-calls, so no file was written or replaced. To go on, run again.")
            raise typer.Exit(UNFINISHED)
        left_out = _write(run := ReasonsRun(folder, job, rows), outputs)
    try:
        _show(run, as_json)
    finally:  # the folder holds the rows' cells, so it goes even if nobody reads what is printed
        if work is None and not blocks["failed"]:
            remove_run(folder)
    say_notes(left_out)
    say(f"Wrote {' and '.join(str(each.path) for each in outputs)}")
    if blocks["failed"]:
        say("The model failed on whole blocks of rows. To try those again, add --retry-failed.")
    if run.tally.failed:
        raise typer.Exit(SOME_NOT_DONE)


def _outputs(
    out: Path | None, html: Path | None, id: str | None, inputs: list[Path], overwrite: bool
) -> list[OutputFile]:
    if id is not None and out is not None:
        raise InputError("--id shows one row, here or with --html or --json; leave --out out.")
    if id is None and not (out or html):
        raise InputError("Give --out reasons.xlsx or --html report.html; or --id, for one row.")
    format = out.suffix.lower().removeprefix(".") if out else ""
    if out and format not in _FORMATS:
        raise InputError(f"{out} does not say its format; end it in .xlsx, .csv or .parquet.")
    work = Work.REASONS if id is None else Work.EXPLANATION
    files = output_files(work, (out, format), (html, "html"), inputs=inputs, overwrite=overwrite)
    return [each for each in files if each is not None]


def _write(run: "ReasonsRun", outputs: list[OutputFile]) -> list[str]:
    """Return notes on anything that the files leave out."""
    from chunkwise.views.portfolio import write_report
    from chunkwise.views.reasons import write_table

    left_out = []
    for each in outputs:
        with each.open() as to:
            is_page = each.format == "html"
            left_out += write_report(run, to) if is_page else write_table(run, to, each.format)
    return left_out


def _show(run: "ReasonsRun", as_json: bool) -> None:
    from chunkwise.views.reasons import show, summary

    if as_json:
        print(json.dumps(summary(run), indent=2))
    else:
        show(run)


def _one(
    job: "ReasonsJob",
    model: object,
    rows: "RowFile",
    id: str,
    as_json: bool,
    pages: list[OutputFile],
) -> None:
    from chunkwise.runs.reasons.source import typed
    from chunkwise.views import tables, terminal

    row, problems, notes = typed(rows.only(id.strip()), job.types)
    if problems:
        raise InputError(f"The row {id} cannot be explained. {problems[0]}")
    with results_only():
        explanation = job.prepared(model, refine=False).one(row)
    of_files = (*rows.notes(), *notes.values(), *job.background.notes)
    explanation = replace(explanation, notes=(*explanation.notes, *of_files))
    show = partial(terminal.show, console=tables.console(), top=job.choices.top)
    write_and_show(explanation, as_json, show, dict.fromkeys(pages, type(explanation).to_html))
