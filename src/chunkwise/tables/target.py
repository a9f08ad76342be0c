"""What a table's target is: one class against the rest, several classes, or an amount."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from chunkwise.arrays import Indices
from chunkwise.errors import InputError, brief, find_name
from chunkwise.models.outputs import label_key, matching_label
from chunkwise.models.tabular.dataset import Dataset

CLASSIFICATION, REGRESSION = TASKS = ("classification", "regression")
_MOST_NUMBERED_CLASSES = 10


@dataclass(frozen=True, eq=False)
class TargetColumn:
    """``values`` are amounts, or else each row's place in ``classes``."""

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
    named = None if adverse is None or task == REGRESSION else matching_label(adverse, classes)
    if task == REGRESSION and positive is not None:
        raise InputError("--positive names a class, and a regression has none; leave it out.")
    if task != REGRESSION and (len(classes) == 2 or positive is not None or named is not None):
        positive = positive_class(dataset, named if positive is None else positive)
        if named not in (None, positive):
            raise InputError(
                f"--positive is {brief(positive)} and --adverse is {brief(named)}; a cut-off is "
                "judged by how it detects the adverse class, so give just --adverse."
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
