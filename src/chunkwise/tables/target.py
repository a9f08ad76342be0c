"""A table's target, and how a model's outputs are matched to it.

The target is one class against the rest, several classes, or an amount.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from chunkwise.arrays import Indices
from chunkwise.errors import InputError, ModelError, brief, find_name, listed
from chunkwise.explainers.rows.decisions import Rule, check_rule, written_cutoff
from chunkwise.models.outputs import Outputs, label_key, matching_label
from chunkwise.models.tabular.dataset import Dataset
from chunkwise.tables.options import CLASSIFICATION, REGRESSION, ScoreOptions

_MOST_NUMBERED_CLASSES = 10


@dataclass(frozen=True, eq=False)
class TargetColumn:
    """The column to predict. ``values`` are amounts, or each row's position in ``classes``."""

    name: str
    values: Any
    classes: tuple[str, ...] = ()
    positive: str | None = None  # the second of the classes, when it faces all the others

    def take(self, rows: Indices) -> "TargetColumn":
        return replace(self, values=self.values[rows])


def read_target(
    dataset: Dataset, task: str | None, positive: str | None, adverse: str | None
) -> TargetColumn:
    """Unless the task is stated, fractions or many whole numbers are amounts."""
    assert dataset.target is not None
    name, cells = str(dataset.target_name), dataset.target
    classes = tuple(sorted(cells.unique()))
    if len(classes) == 1:
        raise InputError(
            f"The target {brief(name)} is {brief(classes[0])} in every row; it needs two classes."
        )
    named = None  # the class that is adverse, if one is
    if adverse is not None and task != REGRESSION:
        named = matching_label(adverse, classes)
    if task == REGRESSION and positive is not None:
        raise InputError("`positive=` names a class, and a regression has none; leave it out.")
    if task != REGRESSION and (len(classes) == 2 or positive is not None or named is not None):
        positive = positive_class(dataset, named if positive is None else positive)
        if named not in (None, positive):
            raise InputError(
                f"`positive=` is {brief(positive)} and `adverse=` is {brief(named)}; a cut-off is "
                "judged by how it detects the adverse class, so give just `adverse=`."
            )
        others = [each for each in classes if each != positive]
        rest = others[0] if len(others) == 1 else f"not {positive}"
        return TargetColumn(name, (cells == positive).to_numpy(np.intp), (rest, positive), positive)

    numbers = pd.to_numeric(cells, errors="coerce").to_numpy(np.float64)
    are_numbers = np.isfinite(numbers)
    if task is None and not np.isnan(numbers).any():
        are_few = len(classes) <= _MOST_NUMBERED_CLASSES
        task = CLASSIFICATION if are_few and (numbers == numbers.round()).all() else REGRESSION
    if task != REGRESSION:
        return TargetColumn(name, pd.Index(classes).get_indexer(cells), classes)
    if not are_numbers.all():
        odd = cells[~are_numbers]
        raise InputError(
            f"A regression needs finite numbers, and the target {brief(name)} is "
            f"{brief(odd.iloc[0])} on {dataset.unit} {odd.index[0]:,}."
        )
    return TargetColumn(name, numbers)


def positive_class(dataset: Dataset, stated: str | None) -> str:
    """Return the class that precision and recall are about: as stated, or the rarer."""
    assert dataset.target is not None
    counts = dataset.target.value_counts().sort_index(ascending=False)
    if stated is None:
        return str(counts.idxmin())
    alike = [name for name in counts.index if label_key(name) == label_key(stated)]
    return str(alike[0]) if len(alike) == 1 else find_name("class", stated, list(counts.index))


def output_for(name: str, outputs: Outputs) -> str:
    """Return the model's label for one of the target's classes."""
    if (label := matching_label(name, outputs.labels)) is None:
        raise ModelError(
            f"The model's classes are {listed(outputs.labels)}, and the target's {brief(name)} "
            "is not among them; name them with `labels=`, in the model's order."
        )
    return label


def scale_for(outputs: Outputs, options: ScoreOptions) -> str:
    """By default I is measured on what the model returns, as in the paper."""
    if options.scale is not None:
        return outputs.resolve_scale(options.scale)
    if outputs.kind == "scores":
        return "score"
    return "probability" if outputs.kind.endswith("probabilities") else "logit"


def rule_for(outputs: Outputs, target: TargetColumn | None, options: ScoreOptions) -> Rule | None:
    """Unless the user says what is adverse, the positive class is."""
    adverse = options.adverse
    if adverse is None and target is not None and target.positive is not None:
        if outputs.kind == "scores" and len(outputs.labels) == 1:
            raise ModelError(
                "The model gives one score, and the target has classes. Say which scores point to "
                f'{brief(target.positive)}, with `adverse="low"` or `adverse="high"`; or give '
                '`task="regression"`.'
            )
        adverse = output_for(target.positive, outputs)
    check_rule(options.cutoff, adverse)
    return None if adverse is None else Rule.of(options.cutoff, adverse, outputs)


def cutoff_in_words(rule: Rule | None) -> str | None:
    if rule is None or rule.cutoff is None:
        return None
    mark = written_cutoff(rule.cutoff, rule.is_probability)
    level = "probability" if rule.is_probability else "score"
    if rule.label != "score":
        level += f" of {brief(rule.label)}"
    side = f"{mark} or more" if rule.sign > 0 else f"under {mark}"
    return f"A row is declined when its {level} is {side}."
