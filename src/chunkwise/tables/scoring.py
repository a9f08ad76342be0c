"""The choices behind a scorecard, and the scorecard of a model that the user has fitted."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from chunkwise.errors import InputError, ModelError, brief, check_choice, check_whole, listed
from chunkwise.metrics.score import THIRDS, Explainability, Weights, checked_weights
from chunkwise.models.outputs import Outputs, matching_label
from chunkwise.tables.dataset import Dataset, positive_class
from chunkwise.tables.imputation import Modelled, predict_rows
from chunkwise.tables.interaction import SUMMARIES, interaction_strength
from chunkwise.tables.performance import performance
from chunkwise.tables.scorecard import Difference, Entry, Scorecard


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


def score_model(model: object, dataset: Dataset, choices: Choices) -> Scorecard:
    """Score a model column by column, and if there are groups, group by group."""
    modelled = Modelled.of(model, dataset.features, dataset.groups, "The table")
    notes, positive, measured = list(modelled.notes), None, {}
    if dataset.target is not None:
        positive = positive_class(dataset, choices.positive)
        outputs = predict_rows(modelled.model, modelled.table)
        at = _output_for(positive, outputs)
        truth = (dataset.target == positive).to_numpy(bool)
        scores = outputs.on(outputs.resolve_scale(None))
        decided = modelled.model.decide(modelled.table) or scores.argmax(axis=1)
        measured = performance(truth, np.equal(decided, at), scores[:, at])
        notes.append("Performance is on the rows given, and flatters a model trained on them.")
    elif choices.positive is not None:
        raise InputError("--positive names a class of the target; give --target too.")

    entries = []
    for setting in ("columns", "groups")[: 1 + bool(dataset.groups)]:
        strength = interaction_strength(
            model,
            dataset.features,
            dataset.groups if setting == "groups" else None,
            summary=choices.summary,
            sample=choices.sample,
            seed=choices.seed,
        )
        notes += strength.notes
        chunks = modelled.table.shape[1], len(strength.per_chunk)
        score = Explainability(*chunks, strength.value, choices.weights)
        by_fold = {measure: [value] for measure, value in measured.items()}
        entries.append(Entry(setting, modelled.model.info.name, score, strength.stderr, by_fold))
    name = modelled.model.info.name
    return scorecard(dataset, choices, positive, name, entries, entries, (), notes)


def scorecard(
    dataset: Dataset,
    choices: Choices,
    positive: str | None,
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
        positive=positive,
        positive_rows=None if dataset.target is None else int((dataset.target == positive).sum()),
        model=model,
        groups=groups,
        ungrouped=[column for column in dataset.features if column not in grouped],
        summary=tuple(summary),
        entries=tuple(entries),
        differences=tuple(differences),
        notes=tuple(dict.fromkeys([*dataset.notes, *notes])),
        settings={name: value for name, value in vars(choices).items() if name not in unused},
    )


def _output_for(positive: str, outputs: Outputs) -> int:
    if (label := matching_label(positive, outputs.labels)) is None:
        raise ModelError(
            f"The model's classes are {listed(outputs.labels)}, and the target's {brief(positive)} "
            "is not among them; name them with --labels, in the model's order."
        )
    return outputs.labels.index(label)
