"""``cw.score``: a table in, the explainability and performance of its models out."""

from collections.abc import Iterable, Sequence

from chunkwise.errors import InputError, check_choice
from chunkwise.files.groups import GivenGroups
from chunkwise.files.rows import as_text
from chunkwise.metrics.score import THIRDS, checked_weights
from chunkwise.models.tabular.dataset import TableOptions, read_dataset
from chunkwise.models.tabular.model import loaded_for_tables
from chunkwise.progress import progress_bar
from chunkwise.tables.breakdown import with_breakdown
from chunkwise.tables.experiment import run_experiment
from chunkwise.tables.fitted import Choices, Example, score_model
from chunkwise.tables.scorecard import Scorecard

_DECIMAL_MARKS = {"point": ".", "comma": ","}


def score(
    data: object,
    target: str | None = None,
    groups: GivenGroups = None,
    *,
    model: object = None,
    positive: object = None,
    task: str | None = None,
    cutoff: float | None = None,
    adverse: object = None,
    scale: str | None = None,
    row: int | None = None,
    weights: Sequence[float] | None = None,
    summary: str = "max",
    sample: int | None = None,
    folds: int = 5,
    most_rows: int = 50_000,
    seed: int = 0,
    jobs: int | None = None,
    drop: Iterable[str] = (),
    keep: Iterable[str] = (),
    categorical: Iterable[str] = (),
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    progress: bool = True,
) -> Scorecard:
    """Score a table's models for explainability and performance.

    Args:
        data: A DataFrame, or a table's file.
        target: The column to predict. With a model it may be left out.
        groups: As for ``cw.explain_row``.
        model: A fitted model to score, as for ``cw.explain_row``. Without one, five learners
            are trained.
        positive: The class to detect; by default the rarer.
        task: ``"classification"`` or ``"regression"``, if it is unclear.
        cutoff: Decline at this probability or score.
        adverse: What is declined: a class, by default the positive; or ``"low"`` or ``"high"``.
        scale: Of I and the breakdown: ``"probability"``, ``"log-odds"``, ``"logit"`` or
            ``"score"``. By default the model's output as it comes.
        row: The row to break down, counted from 1; by default one at random.
        weights: Of the score's three terms; by default thirds.
        summary: What I is: the ``"max"`` or ``"mean"`` H, or the ``"total"`` H².
        sample: Rows to measure H on; by default 100 a fold.
        folds: Of cross-validation.
        most_rows: Learn from a sample of at most this many rows.
        seed: The same seed gives the same result.
        jobs: Processes to use; by default one a core, up to 8.
        drop: Columns to leave out.
        keep: Columns to use though they look like identifiers.
        categorical: Columns whose cells are categories, as typed.
        decimal: ``"point"`` or ``"comma"``, if the file leaves it open.
        encoding: The file's encoding, if it is not recognised.
        sheet: The workbook's sheet; by default the largest visible one.
        progress: Whether to show a bar on standard error.
    """
    if model is None and target is None:
        raise InputError("Give target, the column to predict; or model, to score your own.")
    if decimal is not None:
        check_choice("decimal mark", decimal, _DECIMAL_MARKS)
    choices = Choices(
        positive=None if positive is None else as_text(positive),
        weights=THIRDS if weights is None else checked_weights(weights),
        summary=summary,
        sample=sample,
        folds=folds,
        most_rows=most_rows,
        seed=seed,
        jobs=jobs,
        scale=scale,
        cutoff=cutoff,
        adverse=None if adverse is None else as_text(adverse),
        task=task,
        row=row,
    )
    listed = ([it] if isinstance(it, str) else list(it) for it in (categorical, drop, keep))
    reading = TableOptions(encoding, sheet, _DECIMAL_MARKS.get(decimal or ""), *listed)
    fitted = None if model is None else loaded_for_tables(model)
    dataset = read_dataset(data, target, groups, reading, fitted is None, fitted)
    example: Example | None
    if fitted is None:
        with progress_bar("Training five learners", progress) as advance:
            card, example = run_experiment(dataset, choices, advance)
    else:
        card, example = score_model(fitted, dataset, choices)
    return with_breakdown(card, example, dataset, choices)
