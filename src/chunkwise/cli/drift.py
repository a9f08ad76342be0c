"""``chunkwise drift``: two periods under one model, as files of rows or as the folders of runs."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from chunkwise.cli import options
from chunkwise.cli.messages import NOT_PASSED, SOME_NOT_DONE, results_only, write_and_show
from chunkwise.cli.options import Chosen, Flags, argument, flag_for, option
from chunkwise.cli.tables import GROUPS, MODEL_FLAGS, ROW_FLAGS, TABLE_FLAGS, check_model_name
from chunkwise.errors import InputError, listed
from chunkwise.explainers.rows.options import RowOptions
from chunkwise.files.binary import is_parquet_folder
from chunkwise.files.output import Work, output_files
from chunkwise.models.load import files_of
from chunkwise.models.options import ModelOptions
from chunkwise.models.tabular.options import TableOptions
from chunkwise.notes import has_code
from chunkwise.private import scratch_folder
from chunkwise.progress import say
from chunkwise.runs.jobs.options import JobOptions
from chunkwise.views import render

if TYPE_CHECKING:
    from chunkwise.runs.compare.run import Comparable
    from chunkwise.runs.drift.record import Drift


def drift(
    a: Path = argument(
        ...,
        "The earlier period: a file of rows, or a folder from chunkwise reasons --work or "
        "chunkwise run --out.",
        "A",
    ),
    b: Path = argument(..., "The later period, of other rows or texts.", "B"),
    fail_above: float | None = option(
        None,
        "Exit with 4 if the mean score, or a group's or theme's part in it, clearly moved by more "
        "than this, on the values' scale.",
        "X",
    ),
    fail_above_psi: float | None = option(
        None, "Exit with 4 if a stability index is above this, and beyond chance.", "X"
    ),
    model: str | None = option(None, "For files: the model, as for chunkwise reasons.", "NAME"),
    background: Path | None = option(
        None, "For files: the rows that both are compared with, such as the training rows.", "FILE"
    ),
    groups: str | None = GROUPS,
    id_column: str | None = option(None, "For files: the column of ids.", "NAME"),
    top: int = option(4, "For files: how many reasons of a row count toward the rates.", "N"),
    as_json: bool = options.JSON,
    html: Path | None = options.HTML,
    details: bool = options.DETAILS,
    overwrite: bool = options.OVERWRITE,
    quiet: bool = options.QUIET,
    *,
    explaining: Annotated[Chosen, Flags(RowOptions, ROW_FLAGS)],
    reading: Annotated[Chosen, Flags(TableOptions, TABLE_FLAGS)],
    loading: Annotated[Chosen, Flags(ModelOptions, MODEL_FLAGS)],
) -> None:
    """Say how a model's scores moved from one period to the next, and what moved them."""
    from chunkwise.runs.compare.run import inputs_of
    from chunkwise.runs.drift.record import LEFT_OUT, check_limit
    from chunkwise.runs.drift.run import drift as between

    check_limit("fail_above", fail_above)
    check_limit("fail_above_psi", fail_above_psi)
    if missing := [path for path in (a, b) if not path.exists()]:
        raise InputError(f"There is no file or folder {missing[0]}.")
    files = [path for path in (a, b) if not path.is_dir() or is_parquet_folder(path)]
    row_options, label = RowOptions(**explaining), explaining["label"]
    if not files:
        for_files = {"model": model, "background": background, "groups": groups}
        _check_unused(
            for_files | {"id_column": id_column, "top": None if top == 4 else top}, row_options
        )
    elif model is None or background is None:
        raise InputError(
            f"{files[0]} is a file, so its rows must be explained: give --model and --background, "
            "as for chunkwise reasons. For texts, give the folders of two runs of chunkwise run."
        )
    else:
        check_model_name(model)
    inputs = [*files, background, *files_of(groups, model)]
    inputs += [each for path in (a, b) if path not in files for each in inputs_of(path)]
    [page] = output_files(Work.DRIFT, (html, "html"), inputs=inputs, overwrite=overwrite)

    with ExitStack() as folders, results_only():
        periods: dict[Path, Comparable] = {a: a, b: b}
        if model is not None and background is not None:
            from chunkwise.runs.reasons.job import FileReasons

            # Both are read and checked before either is explained.
            ready = {
                file: FileReasons(
                    file,
                    background,
                    model,
                    groups,
                    options=row_options,
                    table_options=TableOptions(**reading),
                    loading=ModelOptions(**loading),
                    id_column=id_column,
                    by=None,
                    top=top,
                    columns=False,
                    recourse=False,
                )
                for file in files
            }
            for file, rows in ready.items():
                folder = folders.enter_context(scratch_folder()) / "rows"
                periods[file], _ = rows.run(folder, [], JobOptions(), progress=not quiet)
        found = between(periods[a], periods[b], label=None if len(files) == 2 else label)
    write_and_show(found, as_json, {page: render.to_html}, details=details)
    _gate(found, fail_above, fail_above_psi)
    if has_code(found.notes, LEFT_OUT):
        raise typer.Exit(SOME_NOT_DONE)


def _check_unused(given: dict[str, object], row_options: RowOptions) -> None:
    """Refuse the flags for explaining files, rather than let a user think that they took effect."""
    usual = vars(RowOptions(label=row_options.label))
    unused = [name for name, value in given.items() if value is not None]
    unused += [name for name, value in vars(row_options).items() if value != usual[name]]
    if unused:
        raise InputError(
            "Both are folders that are already explained, so leave out "
            f"{', '.join(map(flag_for, unused))}."
        )


def _gate(found: "Drift", change: float | None, psi: float | None) -> None:
    has_failed = False
    for flag, limit, name in (("--fail-above", change, "change"), ("--fail-above-psi", psi, "psi")):
        if limit is None:
            continue
        if clear := found.above(**{name: limit}, clear_only=True):
            say(f"Did not pass {flag} {limit:g}: {listed(clear)} clearly went past it.")
            has_failed = True
        elif unsure := found.above(**{name: limit}, clear_only=False):
            say(
                f"Passed {flag} {limit:g}: {listed(unsure)} went past it, but that could be chance."
            )
        else:
            say(f"Passed {flag} {limit:g}.")
    if has_failed:
        raise typer.Exit(NOT_PASSED)
