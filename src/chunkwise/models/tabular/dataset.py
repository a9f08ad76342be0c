"""A table made ready to learn from: its features, its target, and what was left out."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from chunkwise.errors import InputError, brief, counted, find_name
from chunkwise.files.cells import ColumnType
from chunkwise.files.frame import read_frame
from chunkwise.files.groups import GivenGroups, Groups, groups_among, read_groups, restricted
from chunkwise.files.rows import Table, as_text, frame_table
from chunkwise.files.table import open_table
from chunkwise.models.function import FunctionModel
from chunkwise.models.tabular.inputs import as_pandas
from chunkwise.models.tabular.model import TableModel
from chunkwise.models.tabular.options import TableOptions
from chunkwise.models.tabular.reader import RowReader
from chunkwise.notes import Note

# A name that makes a column of mostly different values more likely to hold identifiers.
_HINTS_AT_IDENTIFIERS = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|index|no|nr|ref|ssn|iban)[\W_\d]*$|^id[\W_]|^unnamed|^__index)"
    r"|[a-z](Id|ID)$|(?i:^(row|customer|client|account|loan|user|case)[\W_]?(id|number|num)$)"
)
_FEWEST_TO_JUDGE = 20  # rows


@dataclass(frozen=True)
class Dataset:
    name: str
    features: pd.DataFrame
    target_name: str | None
    target: pd.Series | None  # as text
    groups: Groups
    notes: tuple[str, ...]
    unit: str  # what the index of the features counts in the file, such as lines
    numbers: pd.Index  # of every row of the file, even one that has no target
    units: Mapping[str, str]  # that were taken off columns of numbers
    as_typed: tuple[str, ...]  # the columns that the user does not want respelt


def read_dataset(
    data: object,
    target: str | None,
    groups: GivenGroups,
    options: TableOptions,
    model: FunctionModel | None = None,
    sizes: Mapping[str, Any] | None = None,
) -> Dataset:
    """Read a file or a DataFrame, for a fitted ``model``, or without one to learn from.

    For learning, spellings are merged and identifiers are left out. A fitted model gets its
    columns as they are. ``sizes`` are the typical sizes of the same columns in another table,
    which help to tell whether 46.600 has a decimal point or a thousands mark.
    """
    for_learning, stated = model is None, read_groups(groups)
    expected = [str(column) for members in stated.values() for column in members]
    table = _opened(data, [*filter(None, [target]), *expected], options)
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
    fitted = {} if for_learning else {name: ColumnType(name) for name in columns if name != target}
    as_typed, bound = list(categorical), None
    if model is not None:
        bound = TableModel(model, pd.Index(list(fitted)))
        recorded = bound.recorded_types()
        # A column that the model does not read is left as text, so that it can cause no error.
        as_typed += [name for name in fitted if name not in recorded or recorded[name].as_typed]
        fitted = recorded
    frame = read_frame(table, columns, as_typed, options.decimal_mark, fitted, sizes=sizes)
    features, notes, classes = frame.data, list(frame.notes), None

    if target is not None:
        features = _with_target(features, target, table, notes)
        classes = features.pop(target).astype(object).map(as_text)
    if bound is not None:
        for name, wanted in fitted.items():
            if features[name].isna().all() and any(isinstance(it, str) for it in wanted.categories):
                features[name] = features[name].astype(object)  # an encoder of text refuses floats
        reader = RowReader(bound, features[bound.columns], categorical)
        features[bound.columns] = reader.background
        notes += reader.notes
    _check_finite(features, table)

    for name in list(features if for_learning else fitted):
        kind = "dates" if name in frame.dates else _not_a_feature(name, features[name])
        if kind is None or name in keep or (name in categorical and kind == "dates"):
            continue
        if not for_learning:
            fate = "goes to the model (see `drop=`)"
        elif name in grouped:
            fate = "is used because a group names it (see `drop=`)"
        else:
            fate = "is left out (see `keep=`)"
            features = features.drop(columns=name)
        notes.append(Note("not-a-feature", f"{brief(name)} seems to hold {kind}, and {fate}."))
    if features.empty:
        raise InputError(
            f"{table.name} has no columns to use as features; see `keep=` and `drop=`."
        )
    return Dataset(
        name=table.name,
        features=features,
        target_name=target,
        target=classes,
        groups=restricted(found, features),
        notes=tuple(notes),
        unit=table.unit,
        numbers=frame.data.index,
        units=frame.units,
        as_typed=tuple(name for name in features if name in categorical),
    )


def _opened(data: Any, expected: list[str], options: TableOptions) -> Table:
    if isinstance(data, str | os.PathLike):
        return open_table(data, expected, options.encoding, options.sheet)
    frame = as_pandas(data)
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"The table must be a DataFrame or a file's name, not {brief(data)}.")
    if (named := frame.rename(columns=str)).columns.has_duplicates:
        raise InputError("The DataFrame has two columns of the same name; rename one.")
    return frame_table(named, "the DataFrame")


def _with_target(rows: pd.DataFrame, target: str, table: Table, notes: list[str]) -> pd.DataFrame:
    """Return the rows whose target is known, and add a note on any others."""
    is_known = rows[target].notna()
    if not is_known.any():
        raise InputError(f"The target {brief(target)} is empty in every row; choose another.")
    if not is_known.all():
        first = table.place(rows.index[~is_known][0])
        count = counted(int((~is_known).sum()), "row")
        text = f"Left out for having no {brief(target)}: {count}, the first on {first}."
        notes.append(Note("rows-without-target", text))
    return rows[is_known]


def _check_finite(features: pd.DataFrame, table: Table) -> None:
    for name, column in features.select_dtypes("number").items():
        if np.isinf(column).any():
            place = table.place(column.index[np.isinf(column)][0])
            raise InputError(f"Column {brief(name)} is infinite on {place}; correct or empty it.")


def _not_a_feature(name: str, column: pd.Series) -> str | None:
    """Say what a column seems to hold, if that is nothing to learn from."""
    known = column.dropna()
    if len(known) < _FEWEST_TO_JUDGE:
        return None
    known = known.astype(str) if known.dtype == object else known  # lists cannot be counted
    share = known.nunique() / len(known)
    if not pd.api.types.is_numeric_dtype(known):
        many = share > (0.2 if _HINTS_AT_IDENTIFIERS.search(name) else 0.5) and known.nunique() > 10
        return "identifiers or free text" if many else None
    if pd.api.types.is_bool_dtype(known) or (known % 1).any():
        return None
    # Amounts are seldom all different, and hardly ever close together or in order as well.
    counts_up = known.is_monotonic_increasing or known.max() - known.min() < 2 * len(known)
    same_length = known.min() >= 1e5 and len(str(int(known.min()))) == len(str(int(known.max())))
    is_named = bool(_HINTS_AT_IDENTIFIERS.search(name)) and share > 0.2
    is_serial = share == 1 and (counts_up or (same_length and known.min() >= 1e7))
    return "identifiers" if is_named or is_serial else None
