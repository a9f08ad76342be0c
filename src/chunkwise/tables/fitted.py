"""The choices behind a scorecard, and the scorecard of a model that the user has fitted."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from chunkwise.errors import InputError, ModelError, brief, check_choice, check_whole, listed
from chunkwise.explainers.rows.decisions import Rule, check_rule
from chunkwise.files.groups import Groups
from chunkwise.metrics.score import THIRDS, Explainability, Weights, checked_weights
from chunkwise.models.outputs import HIT_FLOOR, SCALES, Outputs, matching_label
from chunkwise.models.tabular.dataset import Dataset
from chunkwise.models.tabular.imputation import BoundModel, predict_rows
from chunkwise.tables.interaction import SUMMARIES, interaction_strength
from chunkwise.tables.performance import output_for, performance
from chunkwise.tables.scorecard import Difference, Entry, Scorecard
from chunkwise.tables.target import CLASSIFICATION, REGRESSION, TASKS, TargetColumn, read_target

_NO_INTERACTION = 5e-4  # an H that is printed as 0.000, and may be float32's rounding
_NAME_THE_TARGETS = "name them all with --labels, in the model's order, and give one to --target"


@dataclass(frozen=True)
class Choices:
    positive: str | None = None
    weights: Weights = THIRDS
    summary: str = "max"
    sample: int | None = None
    folds: int = 5
    most_rows: int = 50_000
    seed: int = 0
    jobs: int | None = None  # changes no result
    scale: str | None = None
    cutoff: float | None = None
    adverse: str | None = None
    task: str | None = None
    row: int | None = None  # to break down, counted from 1

    def __post_init__(self) -> None:
        checked_weights(self.weights)
        check_choice("summary", self.summary, SUMMARIES)
        check_whole("folds", self.folds, 2, 20)
        check_whole("most rows", self.most_rows, 100)
        check_whole("seed", self.seed, 0, 2**32 - 1)
        if self.sample is not None:
            check_whole("sample", self.sample, 20)
        if self.jobs is not None:
            check_whole("jobs", self.jobs, 1, 256)
        if self.scale is not None:
            check_choice("scale", self.scale, SCALES)
        if self.task is not None:
            check_choice("task", self.task, TASKS)
        check_rule(self.cutoff, "")  # what is adverse may follow from the target


@dataclass(frozen=True, eq=False)
class Example:
    """This is all that it takes to break one row's prediction down."""

    model: object
    background: pd.DataFrame
    row: pd.DataFrame
    position: int  # among the dataset's features
    groups: Groups
    setting: str
    learner: str
    rule: Rule | None
    target: str | None = None  # which of a regression's several outputs


def score_model(
    model: object, dataset: Dataset, choices: Choices
) -> tuple[Scorecard, Example | None]:
    """Score a model column by column, and if there are groups, group by group."""
    position = chosen_row(dataset, choices)
    modelled = BoundModel.of(model, dataset.features, dataset.groups, "The table")
    if choices.scale == "score":
        modelled.model.take_as_scores()
    name, notes = modelled.model.info.name, list(modelled.notes)
    outputs = _predictions(modelled, dataset, notes)
    label = None
    if outputs.are_targets and dataset.target_name is not None:
        outputs = _of_one_target(outputs, dataset.target_name)
        [label] = outputs.labels
    scale = scale_for(outputs, choices)
    if scale == "log-odds" and outputs.at_floor.any():
        notes.append(HIT_FLOOR)
    target = _target_for(outputs, dataset, choices)
    rule = rule_for(outputs, target, choices)
    decided = modelled.model.decide(modelled.table) if target and target.classes else None
    by_fold = {key: [value] for key, value in performance(target, outputs, decided, rule).items()}
    if target is not None:
        notes.append("Performance is on the rows given, and flatters a model trained on them.")

    entries = []
    for setting in ("columns", "groups")[: 1 + bool(dataset.groups)]:
        strength = interaction_strength(
            model,
            dataset.features,
            dataset.groups if setting == "groups" else None,
            summary=choices.summary,
            scale=choices.scale,
            label=label,
            sample=choices.sample,
            seed=choices.seed,
        )
        notes += strength.notes
        each = strength.per_chunk
        score = Explainability(modelled.table.shape[1], len(each), strength.value, choices.weights)
        entries.append(
            Entry(setting, name, score, strength.stderr, by_fold, each, strongest([each]))
        )
    example = None
    if outputs.are_targets and rule is None:
        notes.append(
            f"I is pooled over the model's {len(outputs.labels):,} targets, and no row is broken "
            f"down. To score one target, {_NAME_THE_TARGETS}."
        )
    else:
        table, row = modelled.table, modelled.table.iloc[[position]]
        example = Example(model, table, row, position, modelled.chunks, setting, name, rule, label)
    card = scorecard(dataset, choices, target, name, entries, entries, (), notes)
    return replace(card, scale=scale, cutoff=cutoff_in_words(rule)), example


def chosen_row(dataset: Dataset, choices: Choices) -> int:
    """Return the position of the row to break down: as stated, or as in the paper, at random."""
    if choices.row is None:
        return int(np.random.default_rng(choices.seed).integers(len(dataset.features)))
    number = dataset.numbers[check_whole("row", choices.row, 1, len(dataset.numbers)) - 1]
    if number not in dataset.features.index:
        raise InputError(
            f"Row {choices.row:,} has no {brief(dataset.target_name)} and is left out; choose "
            "another."
        )
    return int(dataset.features.index.get_loc(number))


def scale_for(outputs: Outputs, choices: Choices) -> str:
    """By default I is measured on what the model returns, as in the paper."""
    if choices.scale is not None:
        return outputs.resolve_scale(choices.scale)
    if outputs.kind == "scores":
        return "score"
    return "probability" if outputs.kind.endswith("probabilities") else "logit"


def rule_for(outputs: Outputs, target: TargetColumn | None, choices: Choices) -> Rule | None:
    """Unless the user says what is adverse, the positive class is."""
    adverse = choices.adverse
    if adverse is None and target is not None and target.positive is not None:
        if outputs.kind == "scores" and len(outputs.labels) == 1:
            raise ModelError(
                f"The model gives one score, and the target has classes. Say which scores point to "
                f"{brief(target.positive)}, with --adverse low or high; or give --task regression."
            )
        adverse = output_for(target.positive, outputs)
    check_rule(choices.cutoff, adverse)
    return None if adverse is None else Rule.of(choices.cutoff, adverse, outputs)


def cutoff_in_words(rule: Rule | None) -> str | None:
    if rule is None or rule.cutoff is None:
        return None
    mark = f"{100 * rule.cutoff:.12g}%" if rule.is_probability else f"{rule.cutoff:,.12g}"
    level = "probability" if rule.is_probability else "score"
    level += "" if rule.label == "score" else f" of {brief(rule.label)}"
    side = f"{mark} or more" if rule.sign > 0 else f"under {mark}"
    return f"A row is declined when its {level} is {side}."


def strongest(fits: Iterable[dict[str, float]]) -> dict[str, int]:
    """Count the fits in which each chunk has the largest H."""
    interacting = (each for each in fits if max(each.values()) >= _NO_INTERACTION)
    return dict(Counter(max(each, key=each.__getitem__) for each in interacting).most_common())


def scorecard(
    dataset: Dataset,
    choices: Choices,
    target: TargetColumn | None,
    model: str | None,
    summary: Sequence[Entry],
    entries: Sequence[Entry],
    differences: Sequence[Difference],
    notes: Sequence[str],
) -> Scorecard:
    groups = {name: list(map(str, columns)) for name, columns in dataset.groups.items()}
    grouped = {column for columns in groups.values() for column in columns}
    unused = ("positive", "jobs", *(("folds", "most_rows") if model else ()))
    return Scorecard(
        data=dataset.name,
        rows=len(dataset.features),
        target=dataset.target_name,
        positive=target.positive if target else None,
        positive_rows=int(target.values.sum()) if target and target.positive else None,
        model=model,
        groups=groups,
        ungrouped=[column for column in dataset.features if column not in grouped],
        summary=tuple(summary),
        entries=tuple(entries),
        differences=tuple(differences),
        notes=tuple(dict.fromkeys([*dataset.notes, *notes])),
        settings={name: value for name, value in vars(choices).items() if name not in unused},
        task=None if target is None else CLASSIFICATION if target.classes else REGRESSION,
        classes=target.classes if target else (),
    )


def _predictions(modelled: BoundModel, dataset: Dataset, notes: list[str]) -> Outputs:
    """Predict every row, and if that fails, say where in the file the cause lies."""
    if problems := modelled.model.problems(modelled.table):
        number = dataset.features.index[first := min(problems)]
        raise InputError(
            f"The model cannot take {len(problems):,} of the rows of {dataset.name}, the first on "
            f"{dataset.unit} {number:,}. {problems[first]}"
        )
    empty = listed(name for name, column in modelled.table.items() if column.isna().all())
    try:
        outputs = predict_rows(modelled.model, modelled.table)
    except ModelError as error:
        if not empty:
            raise
        raise InputError(
            f"Every row of {dataset.name} is empty in {empty}, and the model fails on that; fill "
            "the cells, or give the model a step that imputes them."
        ) from error
    notes += [f"The model reads {empty}, empty in every row."] if empty else []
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


def _target_for(outputs: Outputs, dataset: Dataset, choices: Choices) -> TargetColumn | None:
    """Where the target could be classes or amounts, the model's outputs tell which."""
    if dataset.target is None:
        if choices.positive is not None or choices.task is not None:
            raise InputError("--positive and --task describe the target; give --target too.")
        return None
    task = choices.task
    if task is None and choices.positive is None and dataset.target.nunique() > 2:
        task = {1: REGRESSION, 2: None}.get(len(outputs.labels), CLASSIFICATION)
    return read_target(dataset, task, choices.positive, choices.adverse)
