"""``chunkwise score``."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from chunkwise.cli import options
from chunkwise.cli.messages import results_only
from chunkwise.cli.options import Chosen, Flags, names, numbers, option
from chunkwise.errors import InputError, check_choice
from chunkwise.files.output import check_writable, write_file
from chunkwise.metrics.score import THIRDS, checked_weights
from chunkwise.models.load import files_of, load_model, names_an_object
from chunkwise.models.options import ModelOptions
from chunkwise.progress import progress_bar, say

_DECIMAL_MARKS = {"point": ".", "comma": ","}

_Data = Annotated[Path, Argument(help="A CSV, TSV, JSON, Parquet or Excel file.", metavar="DATA")]
_Target = Annotated[str | None, option("The column to predict.", "COLUMN")]
_Groups = Annotated[
    str | None,
    option("A TOML file of groups, or south-german-credit, hmeq or taiwan-credit.", "FILE"),
]
_Model = Annotated[
    str | None, option("Score your fitted model: a .skops file or package.module:object.", "NAME")
]
_Positive = Annotated[str | None, option("The class to detect; by default the rarer.", "VALUE")]
_Weights = Annotated[str | None, option("Of the score's three terms; by default thirds.", "A,B,C")]
_Summary = Annotated[str, option("What I is: the max or mean H, or the total H².", "NAME")]
_Sample = Annotated[int | None, option("Rows to measure H on; by default 100 a fold.", "N")]
_Folds = Annotated[int, option("Folds of cross-validation.", "N")]
_MostRows = Annotated[int, option("Learn from a sample of at most this many rows.", "N")]
_Jobs = Annotated[int | None, option("Processes to use; by default one a core, up to 8.", "N")]
_Drop = Annotated[str | None, option("Columns to leave out.", "A,B")]
_Keep = Annotated[str | None, option("Columns to use though they look like identifiers.", "A,B")]
_Categorical = Annotated[str | None, option("Columns whose cells are categories, as typed.", "A,B")]
_Decimal = Annotated[str | None, option("point or comma, if the file leaves it open.", "MARK")]


@options.command
def score(
    data: _Data,
    target: _Target = None,
    groups: _Groups = None,
    model: _Model = None,
    as_json: options.Json = False,
    html: options.Html = None,
    quiet: options.Quiet = False,
    positive: _Positive = None,
    weights: _Weights = None,
    summary: _Summary = "max",
    sample: _Sample = None,
    folds: _Folds = 5,
    most_rows: _MostRows = 50_000,
    seed: options.Seed = 0,
    jobs: _Jobs = None,
    drop: _Drop = None,
    keep: _Keep = None,
    categorical: _Categorical = None,
    decimal: _Decimal = None,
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
        raise InputError(f"--model takes a .skops file or package.module:object, not {model}.")
    if decimal is not None:
        check_choice("decimal mark", decimal, _DECIMAL_MARKS)
    if html is not None:
        check_writable(html, data, *files_of(groups, model))

    from chunkwise.tables.dataset import TableOptions, read_dataset
    from chunkwise.tables.experiment import run_experiment
    from chunkwise.tables.scoring import Choices, score_model
    from chunkwise.views import scorecard

    shares = THIRDS if weights is None else checked_weights(numbers("--weights", weights, float))
    choices = Choices(positive, shares, summary, sample, folds, most_rows, seed, jobs)
    listed = (names(each) or () for each in (categorical, drop, keep))
    reading = TableOptions(
        of_table["encoding"], of_table["sheet"], _DECIMAL_MARKS.get(decimal or ""), *listed
    )
    with results_only():
        dataset = read_dataset(data, target, groups, reading, for_learning=model is None)
        if model is None:
            with progress_bar("Training five learners", not quiet) as progress:
                card = run_experiment(dataset, choices, progress)
        else:
            card = score_model(load_model(model, **loading), dataset, choices)

    if as_json:
        print(card.to_json(indent=2))
        for note in card.notes:
            say(f"Note: {note}")
    else:
        scorecard.show(card)
    if html is not None:
        write_file(html, scorecard.page(card))
        say(f"Wrote {html}")
