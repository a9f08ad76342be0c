"""``cw.score``: the explainability and performance of a fitted model, or of five learners."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from chunkwise.errors import InputError, ModelError, brief, listed
from chunkwise.files.groups import GivenGroups
from chunkwise.metrics.score import Explainability
from chunkwise.models.function import FunctionModel
from chunkwise.models.load import load_for_tables
from chunkwise.models.outputs import HIT_FLOOR, Outputs, matching_label
from chunkwise.models.tabular.dataset import Dataset, read_dataset
from chunkwise.models.tabular.imputation import BoundModel, predict_rows
from chunkwise.models.tabular.options import TableOptions
from chunkwise.notes import Note
from chunkwise.options import documenting, gathered
from chunkwise.progress import progress_bar
from chunkwise.tables.breakdown import Example, chosen_row, with_breakdown
from chunkwise.tables.experiment import run_experiment
from chunkwise.tables.interaction import interaction_strength
from chunkwise.tables.options import CLASSIFICATION, REGRESSION, ScoreOptions
from chunkwise.tables.performance import performance
from chunkwise.tables.scorecard import Entry, Scorecard, new_scorecard, strongest
from chunkwise.tables.target import TargetColumn, cutoff_in_words, read_target, rule_for, scale_for

_NAME_THE_TARGETS = "name them all with `labels=`, in the model's order, and give one to `target=`"
_MAY_FLATTER = Note(
    "performance-not-held-out",
    "Performance is on the rows given, and flatters a model trained on them.",
)


@documenting(ScoreOptions, TableOptions)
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
        progress: Whether to show a bar on standard error.
    """
    if model is None and target is None:
        raise InputError("Give `target=`, the column to predict; or `model=`, to score your own.")
    options, reading = gathered(ScoreOptions, locals()), gathered(TableOptions, locals())
    if model is not None:
        fitted = load_for_tables(model, options.scale)
        dataset = read_dataset(data, target, groups, reading, model=fitted)
        return _score_fitted(fitted, dataset, options)
    dataset = read_dataset(data, target, groups, reading)
    with progress_bar("Training five learners", progress) as advance:
        card, example = run_experiment(dataset, options, advance)
    return with_breakdown(card, example, dataset, options.seed)


def _score_fitted(model: FunctionModel, dataset: Dataset, options: ScoreOptions) -> Scorecard:
    """Score a model column by column, and if there are groups, group by group."""
    position = chosen_row(dataset, options)
    bound = BoundModel.of(model, dataset.features, dataset.groups, "The table")
    if options.scale == "score":
        bound.model.take_as_scores()
    name, notes = bound.model.info.name, list[str](bound.notes)
    outputs = _predictions(bound, dataset, notes)
    label = None
    if outputs.are_targets and dataset.target_name is not None:
        outputs = _of_one_target(outputs, dataset.target_name)
        [label] = outputs.labels
    scale = scale_for(outputs, options)
    if scale == "log-odds" and outputs.at_floor.any():
        notes.append(HIT_FLOOR)
    target = _target_for(outputs, dataset, options)
    rule = rule_for(outputs, target, options)
    decided = bound.model.decide(bound.table) if target and target.classes else None
    by_fold = {key: [value] for key, value in performance(target, outputs, decided, rule).items()}
    if target is not None:
        notes.append(_MAY_FLATTER)

    entries = []
    for setting in ["columns", "groups"] if dataset.groups else ["columns"]:
        strength = interaction_strength(
            model,
            dataset.features,
            dataset.groups if setting == "groups" else None,
            summary=options.summary,
            scale=options.scale,
            label=label,
            sample=options.sample,
            seed=options.seed,
        )
        notes += strength.notes
        each = strength.per_chunk
        score = Explainability(
            bound.table.shape[1], len(each), strength.value, options.term_weights
        )
        entries.append(
            Entry(setting, name, score, strength.stderr, by_fold, each, strongest([each]))
        )
    has_one_output = rule is not None or not outputs.are_targets
    if not has_one_output:
        text = (
            f"I is pooled over the model's {len(outputs.labels):,} targets, and no row is broken "
            f"down. To score one target, {_NAME_THE_TARGETS}."
        )
        notes.append(Note("targets-pooled", text))
    card = new_scorecard(
        dataset,
        options,
        target,
        model=name,
        notes=notes,
        summary=tuple(entries),
        entries=tuple(entries),
        differences=(),
        scale=scale,
        cutoff=cutoff_in_words(rule),
    )
    if not has_one_output:
        return card
    row = bound.table.iloc[[position]]
    example = Example(model, bound.table, row, position, bound.chunks, setting, name, rule, label)
    return with_breakdown(card, example, dataset, options.seed)


def _predictions(bound: BoundModel, dataset: Dataset, notes: list[str]) -> Outputs:
    """Predict every row, and if that fails, say where in the file the cause lies."""
    if problems := bound.model.problems(bound.table):
        first = min(problems)
        number = dataset.features.index[first]
        raise InputError(
            f"The model cannot take {len(problems):,} of the rows of {dataset.name}, the first on "
            f"{dataset.unit} {number:,}. {problems[first]}"
        )
    empty = listed(name for name, column in bound.table.items() if column.isna().all())
    try:
        outputs = predict_rows(bound.model, bound.table)
    except ModelError as error:
        if not empty:
            raise
        raise InputError(
            f"Every row of {dataset.name} is empty in {empty}, and the model fails on that; fill "
            "the cells, or give the model a step that imputes them."
        ) from error
    if empty:
        notes.append(Note("empty-columns", f"The model reads {empty}, empty in every row."))
    return outputs


def _of_one_target(outputs: Outputs, name: str) -> Outputs:
    """Keep the one output of a regression that is named after the target's column."""
    if (label := matching_label(name, outputs.labels)) is None:
        raise ModelError(
            f"The model predicts {len(outputs.labels):,} targets ({listed(outputs.labels)}), and "
            f"none is called {brief(name)}; {_NAME_THE_TARGETS}."
        )
    values = outputs.values[:, [outputs.labels.index(label)]]
    return replace(outputs, labels=(label,), values=values, are_targets=False)


def _target_for(outputs: Outputs, dataset: Dataset, options: ScoreOptions) -> TargetColumn | None:
    """Where the target could be classes or amounts, the model's outputs tell which."""
    if dataset.target is None:
        if options.positive is not None or options.task is not None:
            raise InputError("`positive=` and `task=` describe the target; give `target=` too.")
        return None
    task = options.task
    if task is None and options.positive is None and dataset.target.nunique() > 2:
        task = {1: REGRESSION, 2: None}.get(len(outputs.labels), CLASSIFICATION)
    return read_target(dataset, task, options.positive, options.adverse)
