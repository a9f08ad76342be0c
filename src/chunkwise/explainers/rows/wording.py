"""Which of the user's phrases is true of a cell: missing, a category, or high or low.

"High" claims two things, and both are checked. The cell is above the background's median, and the
model does hold that against the row: with a lower number in its place, the row scores better. The
first alone can mislead. An income just above the median counts against a row if only the highest
incomes are rewarded, and the reason is not that it is high.

The lower number is the lower quartile for a cell in the top quarter, since trees are often flat
from the median up. For any other it is the median, so that a middling cell is not called high by a
model that rewards both ends.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import isfinite
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from chunkwise.arrays import Floats
from chunkwise.errors import InputError, ModelError, brief, check_choice, folded
from chunkwise.explanation.phrases import HIGH, LOW, MISSING, Phrase, is_missing
from chunkwise.files.cells import BOOLEAN_WORDS, ColumnType
from chunkwise.files.rows import as_text
from chunkwise.models.outputs import Outputs
from chunkwise.models.tabular.columns import as_floats
from chunkwise.models.tabular.imputation import predict_rows
from chunkwise.models.tabular.model import TableModel
from chunkwise.models.tabular.reader import shown

_STEPS_OF_ROUNDING = 4  # that two answers in one batch may differ by, though the model means none


@dataclass(frozen=True)
class ColumnWording:
    """One column's phrases. A saved explainer stores these fields by name."""

    conditions: dict[str, Phrase]  # for missing, high and low
    values: dict[str, Phrase]  # by category or number, as text
    # For high and low, cells of the background: its lower quartile, the two whose mean is its
    # median, and its upper quartile.
    quartiles: tuple[int | float, ...] = ()

    @classmethod
    def of(
        cls,
        stated: Mapping[str, Mapping[str, str]],
        type: ColumnType,
        background: pd.Series,
        compared_with: pd.Series,
    ) -> "ColumnWording":
        """Match the user's conditions to a column, and refuse one that none of its cells can meet.

        A category comes first, so a column of bands may have one that is called high.
        """
        conditions, values = dict[str, Phrase](), dict[str, Phrase]()
        is_amount = type.kind == "number" and not type.categories
        names = [MISSING, HIGH, LOW] if is_amount else [MISSING]
        for key, phrase in stated.items():
            value = None if folded(key) == MISSING else _value_named(key, type, background)
            if value is None and folded(key) not in names:
                categories = sorted(map(as_text, filter(pd.notna, type.categories)))
                others = BOOLEAN_WORDS if type.kind == "boolean" else categories
                check_choice(f"condition for {brief(type.name)}:", key, [*names, *others])
            name, table = (folded(key), conditions) if value is None else (value, values)
            if name in table:
                raise InputError(
                    f"{brief(type.name)} has two wordings for {brief(name)}; keep one."
                )
            table[name] = Phrase(phrase["wording"], phrase.get("code"), name)
        has_sides = HIGH in conditions or LOW in conditions
        return cls(conditions, values, _quartiles(compared_with) if has_sides else ())

    def as_stated(self) -> dict[str, str | dict[str, str | None]]:
        """Return the phrases as a group's ``when`` gives them for a column."""
        return {
            condition: {"wording": it.wording, "code": it.code} if it.code else str(it.wording)
            for condition, it in (self.conditions | self.values).items()
        }

    def met_by(self, cell: Any) -> tuple[Phrase | None, float | None]:
        """Return the phrase whose condition a cell meets.

        For high or low, also return the number to try in the cell's place.
        """
        if (
            cell is None
            or cell is pd.NA
            or cell != cell
            or (type(cell) is str and is_missing(cell))
        ):
            return self.conditions.get(MISSING), None
        if self.values and (phrase := self.values.get(_as_value(cell))):
            return phrase, None
        if not self.quartiles or isinstance(cell, str):
            return None, None
        number, (first, below, above, third) = float(cell), self.quartiles
        if number > (below + above) / 2 and HIGH in self.conditions:
            return self.conditions[HIGH], first if number >= third else below
        if number < (below + above) / 2 and LOW in self.conditions:
            return self.conditions[LOW], third if number <= first else above
        return None, None


def has_gap(cell: object) -> bool:
    return is_missing(shown(cell))


def gaps_in(column: pd.Series) -> Any:
    """Say which of a column's cells are missing."""
    gaps = column.isna().to_numpy()
    if column.dtype.kind in "biufmM":
        return gaps
    texts = {cell for cell in column.tolist() if isinstance(cell, str)}
    blanks = list(filter(is_missing, texts))
    return gaps | column.isin(blanks).to_numpy() if blanks else gaps


class Trial(NamedTuple):
    """A row, by its position, with another number in one column."""

    row: int
    column: Hashable
    number: float


def directions(model: TableModel, rows: pd.DataFrame, trials: Sequence[Trial]) -> Floats:
    """Say whether each row's own cell raises (1) or lowers (−1) its score: (trials, labels).

    That is beside its trial's number. It is 0 for no difference, or if the model refuses the trial.
    """
    try:
        return asked_with_trials(model, rows, trials)[1]
    except ModelError:
        # If it fails on the row itself too, no trial is to blame.
        labels = len(predict_rows(model, rows.iloc[[trials[0].row]]).labels)
    if len(trials) == 1:
        return np.zeros((1, labels))
    half = len(trials) // 2
    return np.vstack([directions(model, rows, part) for part in (trials[:half], trials[half:])])


def asked_with_trials(
    model: TableModel, rows: pd.DataFrame, trials: Sequence[Trial]
) -> tuple[Outputs, Floats]:
    """Return the answers for the trials' own rows and then the trials, and the ``directions``."""
    own, place = np.unique([trial.row for trial in trials], return_inverse=True)
    changes: dict[Hashable, dict[int, float]] = {}
    for at, trial in enumerate(trials, len(own)):
        changes.setdefault(trial.column, {})[at] = trial.number
    sources, columns = np.r_[own, own[place]], {}
    for name, column in rows.items():
        cells = column.array.take(sources)
        if name in changes:
            cells[list(changes[name])] = list(changes[name].values())
        # A frame is quicker to make of arrays, but pandas would infer a dtype for one of objects.
        columns[name] = pd.Series(cells, dtype=column.dtype) if column.dtype == object else cells
    answers = predict_rows(model, pd.DataFrame(columns, copy=False))
    return answers, _signs(answers, place, len(own))


def trials_of(when: Mapping[str, ColumnWording], row: pd.DataFrame) -> list[Trial]:
    """Return a trial for each of one row's cells that has a phrase for being high or low."""
    met = ((name, when[str(name)].met_by(row[name].array[0])) for name in row if str(name) in when)
    return [Trial(0, name, number) for name, (_, number) in met if number is not None]


def directions_on_numbers(
    predict: Callable[[Floats], Outputs], columns: list[Hashable], row: Floats, trials: list[Trial]
) -> Floats:
    """Return the ``directions`` of a bare booster's one row, with no DataFrame."""
    table = row.repeat(1 + len(trials), axis=0)
    for at, trial in enumerate(trials, 1):
        table[at, columns.index(trial.column)] = trial.number
    return _signs(predict(table), [0] * len(trials), 1)


def _signs(answers: Outputs, own: Any, first_trial: int) -> Floats:
    """Each row is asked again beside its trials, since rounding may vary from batch to batch."""
    scores = answers.on("probability") if answers.kind == "logits" else answers.values
    before, after = scores[own], scores[first_trial:]
    rounding = _STEPS_OF_ROUNDING * (answers.epsilon or np.finfo(float).eps) * abs(before)
    return np.where(abs(before - after) > rounding, np.sign(before - after), 0.0)


def _value_named(key: str, type: ColumnType, background: pd.Series) -> str | None:
    """Return the cell that a condition names, as text, or None if it names none."""
    if type.kind == "boolean":
        return str(BOOLEAN_WORDS[folded(key)]) if folded(key) in BOOLEAN_WORDS else None
    if type.categories:
        category = type.category_of(key)
        return _as_value(category) if type.has(category) else None
    if type.kind != "number":  # text of too many different values to count as categories
        return key if background.astype(object).eq(key).any() else None
    with suppress(ValueError):
        if isfinite(number := float(key)):
            return _as_value(number)
    return None


def _as_value(cell: object) -> str:
    """Write a cell so that 7 and 7.0 are alike, and 0.1 in single and in double precision."""
    if isinstance(cell, float | np.floating):
        return as_text(float(cell)) if float(cell).is_integer() else f"{cell:.7g}"
    return str(cell)


def _quartiles(column: pd.Series) -> tuple[float, ...]:
    numbers = as_floats(column)
    numbers = np.sort(numbers[np.isfinite(numbers)])
    if not len(numbers):
        return ()
    last = len(numbers) - 1
    cells = numbers[[last // 4, last // 2, last - last // 2, last - last // 4]].tolist()
    return tuple(map(int, cells) if column.dtype.kind in "iu" else cells)
