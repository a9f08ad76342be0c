"""``chunkwise score``."""

from pathlib import Path
from typing import Annotated

from chunkwise.cli import options
from chunkwise.cli.messages import results_only, write_and_show
from chunkwise.cli.options import Chosen, Flags, argument, option
from chunkwise.errors import InputError
from chunkwise.files.output import Work, output_files
from chunkwise.models.load import files_of, load_model, names_an_object
from chunkwise.models.options import ModelOptions
from chunkwise.models.tabular.options import TableOptions
from chunkwise.tables.options import ScoreOptions
from chunkwise.views import render


def score(
    data: Path = argument(..., "A table: CSV, JSON, Parquet, Excel and others.", "DATA"),
    target: str | None = option(None, "The column to predict.", "COLUMN"),
    groups: str | None = option(
        None, "A TOML file of groups, or south-german-credit, hmeq or taiwan-credit.", "FILE"
    ),
    model: str | None = option(
        None, "Score your fitted model: its file, or package.module:object.", "NAME"
    ),
    as_json: bool = options.JSON,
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
    if model is not None and not names_an_object(model):
        raise InputError(
            "--model takes a .skops file, a booster's .txt, .json, .ubj or .cbm file, or "
            f"package.module:object, not {model}."
        )
    inputs = [data, *files_of(groups, model)]
    [page] = output_files(Work.SCORECARD, (html, "html"), inputs=inputs, overwrite=overwrite)

    from chunkwise.tables.score import score as run

    with results_only():
        fitted = None if model is None else load_model(model, **loading)
        card = run(data, target, groups, model=fitted, progress=not quiet, **scoring, **reading)
    write_and_show(card, as_json, render.show, {page: render.to_html})
