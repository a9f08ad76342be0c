"""``chunkwise score``."""

from pathlib import Path
from typing import Annotated

from chunkwise.cli import options
from chunkwise.cli.messages import results_only, write_and_show
from chunkwise.cli.options import Chosen, Flags, argument, names, numbers, option
from chunkwise.errors import InputError
from chunkwise.files.output import Work, output_files
from chunkwise.models.load import files_of, load_model, names_an_object
from chunkwise.models.options import ModelOptions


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
    positive: str | None = option(None, "The class to detect; by default the rarer.", "VALUE"),
    task: str | None = option(None, "classification or regression, if it is unclear.", "NAME"),
    cutoff: float | None = option(None, "Decline at this probability or score.", "X"),
    adverse: str | None = option(
        None, "What is declined: a class, by default the positive; or low or high.", "LABEL"
    ),
    scale: str | None = option(
        None, "Of I and the breakdown: probability (the default), log-odds, logit or score.", "NAME"
    ),
    row: int | None = option(None, "The row to break down, from 1; by default at random.", "N"),
    weights: str | None = option(None, "Of the score's three terms; by default thirds.", "A,B,C"),
    summary: str = option("max", "What I is: the max or mean H, or the total H².", "NAME"),
    sample: int | None = option(None, "Rows to measure H on; by default 100 a fold.", "N"),
    folds: int = option(5, "Folds of cross-validation.", "N"),
    most_rows: int = option(50_000, "Learn from a sample of at most this many rows.", "N"),
    seed: int = options.SEED,
    jobs: int | None = option(None, "Processes to use; by default one a core, up to 8.", "N"),
    drop: str | None = option(None, "Columns to leave out.", "A,B"),
    keep: str | None = option(None, "Columns to use though they look like identifiers.", "A,B"),
    categorical: str | None = option(None, "Columns whose cells are categories, as typed.", "A,B"),
    decimal: str | None = option(None, "point or comma, if the file leaves it open.", "MARK"),
    *,
    of_table: options.OfTable,
    loading: Annotated[Chosen, Flags(ModelOptions, ["outputs", "labels", "allow_pickle"])],
) -> None:
    """Score a table's models for explainability and performance."""
    if model is None and target is None:
        raise InputError("Give --target, the column to predict; or --model, to score your own.")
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
    from chunkwise.views import scorecard

    chosen: Chosen = of_table | {"decimal": decimal, "progress": not quiet, "jobs": jobs}
    chosen |= {"positive": positive, "task": task, "cutoff": cutoff, "adverse": adverse}
    chosen |= {"scale": scale, "row": row, "summary": summary, "sample": sample, "seed": seed}
    chosen |= {"folds": folds, "most_rows": most_rows}
    chosen["weights"] = None if weights is None else numbers("--weights", weights, float)
    for name, columns in {"drop": drop, "keep": keep, "categorical": categorical}.items():
        chosen[name] = names(columns) or ()
    with results_only():
        fitted = None if model is None else load_model(model, **loading)
        card = run(data, target, groups, model=fitted, **chosen)
    write_and_show(card, as_json, scorecard.show, {page: scorecard.page})
