"""A file made ready to learn from: its features, its target, and what was left out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from chunkwise.errors import InputError, brief, counted, find_name, folded, listed
from chunkwise.files.frame import read_frame
from chunkwise.files.rows import as_text
from chunkwise.files.table import open_table
from chunkwise.models.function import FunctionModel
from chunkwise.models.outputs import label_key
from chunkwise.models.table import TableModel
from chunkwise.tables.groups import GivenGroups, Groups, groups_among, read_groups, restricted

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|index|no|nr|ref|ssn|iban)[\W_\d]*$|^id[\W_]|^unnamed|^__index)"
    r"|[a-z](Id|ID)$|(?i:^(row|customer|client|account|loan|user|case)[\W_]?(id|number|num)$)"
)
_FEWEST_TO_JUDGE = 20  # rows


@dataclass(frozen=True)
class TableOptions:
    """These say how to read a file, where that cannot be told from the file."""

    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None  # the mark
    categorical: Sequence[str] = ()
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()


@dataclass(frozen=True)
class Dataset:
    name: str
    features: pd.DataFrame
    target_name: str | None
    target: pd.Series | None  # as text
    groups: Groups
    notes: tuple[str, ...]


def read_dataset(
    path: Path,
    target: str | None,
    groups: GivenGroups,
    options: TableOptions,
    for_learning: bool,
    model: object = None,
) -> Dataset:
    """Unless it is ``for_learning``, every column stays untidied, since ``model`` picks its own."""
    stated = read_groups(groups)
    expected = [str(column) for members in stated.values() for column in members]
    table = open_table(path, [*filter(None, [target]), *expected], options.encoding, options.sheet)
    target = None if target is None else find_name("column", target, table.columns)
    categorical, drop, keep = (
        [find_name("column", name, table.columns) for name in names]
        for names in (options.categorical, options.drop, options.keep)
    )
    found = groups_among(stated, table.columns)
    grouped = [str(column) for members in found.values() for column in members]
    if target in grouped or target in drop:
        where = "be dropped" if target in drop else "be in a group"
        raise InputError(f"{brief(target)} is the target, so it cannot {where}; take it out.")
    columns = [name for name in table.columns if name not in drop]
    estimator = model.function.estimator if isinstance(model, FunctionModel) else None
    learnt = _fitted_categories(estimator)
    fitted = {name: learnt.get(folded(name), set()) for name in columns if name != target}
    frame = read_frame(table, columns, categorical, options.decimal, {} if for_learning else fitted)
    features, notes, classes = frame.data, list(frame.notes), None

    if target is not None:
        known = features[target].notna()
        if not known.any():
            raise InputError(f"The target {brief(target)} is empty in every row; choose another.")
        if not known.all():
            first = table.place(features.index[~known][0])
            rows = counted(int((~known).sum()), "row")
            notes.append(f"Left out for having no {brief(target)}: {rows}, the first on {first}.")
        features = features[known]
        classes = features.pop(target).astype(object).map(as_text)
    if model is not None:
        _check_no_percentages(model, features.columns, frame.percentages)
        notes += filter(None, (_unseen(features[name], fitted[name]) for name in features))
    for name, column in features.select_dtypes("number").items():
        if np.isinf(column).any():
            place = table.place(column.index[np.isinf(column)][0])
            raise InputError(f"Column {brief(name)} is infinite on {place}; correct or empty it.")

    for name in list(features):
        kind = "dates" if name in frame.dates else _not_a_feature(name, features[name])
        if kind is None or name in keep or (name in categorical and kind == "dates"):
            continue
        if name in grouped or not for_learning:
            reason = "is used because a group names it" if for_learning else "goes to the model"
            notes.append(f"{brief(name)} seems to hold {kind}, and {reason} (see --drop).")
        else:
            notes.append(f"{brief(name)} seems to hold {kind}, and is left out (see --keep).")
            features = features.drop(columns=name)
    if features.empty:
        raise InputError(f"{table.name} has no columns to use as features; see --keep and --drop.")
    return Dataset(table.name, features, target, classes, restricted(found, features), tuple(notes))


def positive_class(dataset: Dataset, stated: str | None) -> str:
    """Return the class that precision and recall are about: as stated, or the rarer of two."""
    assert dataset.target is not None
    counts = dataset.target.value_counts().sort_index(ascending=False)
    if len(counts) == 1:
        raise InputError(
            f"The target {brief(dataset.target_name)} is {brief(counts.index[0])} in every row; "
            "it needs two classes."
        )
    if stated is not None:
        alike = [name for name in counts.index if label_key(name) == label_key(stated)]
        return str(alike[0]) if len(alike) == 1 else find_name("class", stated, list(counts.index))
    if len(counts) > 2:
        raise InputError(
            f"The target {brief(dataset.target_name)} has {len(counts):,} different values "
            f"({listed(counts.index[::-1], 5)}); name one with --positive, to face the rest."
        )
    return str(counts.idxmin())


def _fitted_categories(step: Any, names: Any = None) -> dict[str, set[object]]:
    """Return, by folded name, the categories of the columns that go straight to an encoder."""
    names = getattr(step, "feature_names_in_", names)
    if hasattr(step, "steps"):
        for _, inner in step.steps:
            if not (hasattr(inner, "statistics_") and names is not None):
                return _fitted_categories(inner, names)
            names = inner.get_feature_names_out(names)  # an imputer leaves known cells alone
    if hasattr(step, "transformers_"):
        found = (_fitted_categories(inner) for _, inner, _ in step.transformers_)
        return {name: known for each in found for name, known in each.items()}
    if hasattr(step, "categories_") and names is not None:
        return {folded(n): set(known) for n, known in zip(names, step.categories_, strict=True)}
    return _fitted_categories(step.best_estimator_) if hasattr(step, "best_estimator_") else {}


def _unseen(column: pd.Series, known: set[object]) -> str | None:
    """An encoder may pass over a category that it does not know, and say nothing."""
    cells = [cell for cell in column.dropna() if cell not in known] if known else []
    if not cells:
        return None
    return (
        f"In {brief(column.name)}, the model was not fitted on {listed(dict.fromkeys(cells), 4)} "
        f"({counted(len(cells), 'cell')}); it knows {listed(sorted(known, key=str), 4)}."
    )


def _check_no_percentages(model: object, columns: pd.Index, percentages: dict[str, str]) -> None:
    for name in TableModel(model, columns).columns if percentages else ():
        if name in percentages:
            raise InputError(
                f"Column {brief(name)} has {percentages[name]}, and the model may have been fitted "
                "on fractions or on percentages. Save the column as the plain numbers that it was "
                "fitted on, or if it takes the text, name the column in --categorical."
            )


def _not_a_feature(name: str, column: pd.Series) -> str | None:
    known = column.dropna()
    if len(known) < _FEWEST_TO_JUDGE:
        return None
    known = known.astype(str) if known.dtype == object else known  # lists cannot be counted
    share = known.nunique() / len(known)
    if not pd.api.types.is_numeric_dtype(known):
        many = share > (0.2 if _ID_NAME.search(name) else 0.5) and known.nunique() > 10
        return "identifiers or free text" if many else None
    if pd.api.types.is_bool_dtype(known) or (known % 1).any():
        return None
    # Amounts are seldom all different, and hardly ever close together or in order as well.
    counts_up = known.is_monotonic_increasing or known.max() - known.min() < 2 * len(known)
    same_length = known.min() >= 1e5 and len(str(int(known.min()))) == len(str(int(known.max())))
    is_named = bool(_ID_NAME.search(name)) and share > 0.2
    is_serial = share == 1 and (counts_up or (same_length and known.min() >= 1e7))
    return "identifiers" if is_named or is_serial else None
