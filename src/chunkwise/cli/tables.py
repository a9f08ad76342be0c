"""The commands for tables: ``chunkwise reasons`` and ``score``."""

import gc
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from chunkwise.cli import options
from chunkwise.cli.messages import (
    SOME_NOT_DONE,
    UNFINISHED,
    Files,
    results_only,
    resumable,
    say_notes,
    write_and_show,
)
from chunkwise.cli.options import Chosen, Flags, argument, flag, option
from chunkwise.errors import InputError
from chunkwise.explainers.rows.options import RowOptions
from chunkwise.files.output import OutputFile, Work, output_files
from chunkwise.models.load import files_of, load_model, names_an_object
from chunkwise.models.options import ModelOptions
from chunkwise.models.tabular.options import TableOptions
from chunkwise.options import declared
from chunkwise.progress import say
from chunkwise.runs.jobs.options import JobOptions
from chunkwise.tables.options import ScoreOptions
from chunkwise.views import render

# --top decides how many groups are opened, and a contrast is for one row at a time.
ROW_FLAGS = [name for name in declared(RowOptions) if name not in ("refine", "versus")]
TABLE_FLAGS = ["encoding", "sheet", "decimal", "categorical", "drop"]
MODEL_FLAGS = ["outputs", "labels", "batch_size", "allow_pickle"]
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
GROUPS = option(
    None, "A TOML file of groups, or south-german-credit, hmeq or taiwan-credit.", "FILE"
)


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Run the garbage collector less often, which saves about 6% of the time on 5,000 rows.

    Imports and blocks of rows make many objects and few cycles, so its searches find little.
    """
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
    groups: str | None = GROUPS,
    id_column: str | None = option(None, "The column of ids; by default rows are counted.", "NAME"),
    top: int = option(4, "The most reasons for a row.", "N"),
    out: Path | None = option(
        None, "The table of reasons to write: .xlsx, .csv or .parquet.", "FILE"
    ),
    html: Path | None = option(
        None, "The page to write, with the groups' importance and a chart for each row.", "FILE"
    ),
    overwrite: bool = options.OVERWRITE,
    id: str | None = option(None, "Explain just the row with this id, in full.", "ID"),
    by: str | None = option(None, "Also give importance by this column's segments.", "NAME"),
    columns: bool = flag(
        "--columns", "Find each reason's main column even if that takes many more model calls."
    ),
    work: Path | None = option(None, "Keep the run in this folder, even once finished.", "DIR"),
    details: bool = options.DETAILS,
    as_json: bool = options.JSON,
    quiet: bool = options.QUIET,
    *,
    explaining: Annotated[Chosen, Flags(RowOptions, ROW_FLAGS)],
    reading: Annotated[Chosen, Flags(TableOptions, TABLE_FLAGS)],
    running: options.Running,
    loading: Annotated[Chosen, Flags(ModelOptions, MODEL_FLAGS)],
) -> None:
    """Give the reasons for the decision on each row of a table."""
    check_model_name(model)
    row_options, table_options = RowOptions(**explaining), TableOptions(**reading)
    job_options = JobOptions(**running)
    inputs = [file, background, *files_of(groups, model)]
    outputs = _outputs(out, html, id, inputs, overwrite)

    from chunkwise.runs.reasons.job import FileReasons, remove_run

    with results_only():
        rows = FileReasons(
            file,
            background,
            model,
            groups,
            options=row_options,
            table_options=table_options,
            loading=ModelOptions(**loading),
            id_column=id_column,
            by=by,
            top=top,
            columns=columns,
        )
        explanation = None if id is None else rows.explain_one(id)
    if explanation is not None:
        pages: Files = dict.fromkeys(outputs, partial(render.to_html, top=top))
        return write_and_show(explanation, as_json, pages, top, details)

    first = outputs[0].path
    folder = work or first.with_name(f"{first.name}.run")
    with resumable(folder):
        with results_only():
            portfolio, blocks = rows.run(folder, inputs, job_options, progress=not quiet)
        if blocks["waiting"]:
            say("Stopped at --max-calls, so no file was written or replaced. To go on, run again.")
            raise typer.Exit(UNFINISHED)
        left_out = []  # notes on what the files have no room for
        for each in outputs:
            with each.open() as stream:
                left_out += render.export_reasons(portfolio, stream, each.format)
    try:
        has_failures = portfolio.summary.failed > 0
        if as_json:
            print(json.dumps(render.summary(portfolio), indent=2))
        else:
            render.show(portfolio, details=details)
    finally:  # the folder holds the rows' cells, so it goes even if nobody reads what is printed
        if work is None and not blocks["failed"]:
            remove_run(folder)
    say_notes(left_out)
    say(f"Wrote {' and '.join(str(each.path) for each in outputs)}")
    if blocks["failed"]:
        say("The model failed on whole blocks of rows. To try those again, add --retry-failed.")
    if has_failures:
        raise typer.Exit(SOME_NOT_DONE)


def _outputs(
    out: Path | None, html: Path | None, id: str | None, inputs: list[Path], overwrite: bool
) -> list[OutputFile]:
    from chunkwise.explainers.rows.portfolio import export_format

    if id is not None and out is not None:
        raise InputError("--id shows one row, here or with --html or --json; leave --out out.")
    if id is None and not (out or html):
        raise InputError("Give --out reasons.xlsx or --html report.html; or --id, for one row.")
    format = export_format(out) if out else ""
    work = Work.REASONS if id is None else Work.EXPLANATION
    files = output_files(work, (out, format), (html, "html"), inputs=inputs, overwrite=overwrite)
    return [each for each in files if each is not None]


def score(
    data: Path = argument(..., "A table: CSV, JSON, Parquet, Excel and others.", "DATA"),
    target: str | None = option(None, "The column to predict.", "COLUMN"),
    groups: str | None = GROUPS,
    model: str | None = option(
        None, "Score your fitted model: its file, or package.module:object.", "NAME"
    ),
    as_json: bool = options.JSON,
    details: bool = options.DETAILS,
    html: Path | None = options.HTML,
    overwrite: bool = options.OVERWRITE,
    quiet: bool = options.QUIET,
    *,
    scoring: Annotated[Chosen, Flags(ScoreOptions)],
    reading: Annotated[Chosen, Flags(TableOptions)],
    loading: Annotated[Chosen, Flags(ModelOptions, ["outputs", "labels", "allow_pickle"])],
) -> None:
    """Score a table's models for explainability and performance."""
    if model is None and (loading["outputs"] or loading["labels"]):
        raise InputError("--outputs and --labels describe your own model; give --model too.")
    if model is not None:
        check_model_name(model)
    inputs = [data, *files_of(groups, model)]
    [page] = output_files(Work.SCORECARD, (html, "html"), inputs=inputs, overwrite=overwrite)

    from chunkwise.tables.score import score as run

    with results_only():
        fitted = None if model is None else load_model(model, **loading)
        card = run(data, target, groups, model=fitted, progress=not quiet, **scoring, **reading)
    write_and_show(card, as_json, {page: render.to_html}, details=details)


def check_model_name(model: str) -> None:
    """Refuse a hub name or a URL without loading it. It is not quoted, since it may hold a key."""
    if not names_an_object(model):
        raise InputError(
            "--model takes a .skops file, a booster's .txt, .json, .ubj or .cbm file, or "
            "package.module:object."
        )
