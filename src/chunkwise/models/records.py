"""How a fitted model is given inputs that have fields: as the table that it was fitted on."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from chunkwise.errors import InputError, listed
from chunkwise.text.document import Document

# Steps that would have recorded a DataFrame's columns, had they been fitted on one.
_READERS_OF_DICTS = ("DictVectorizer", "FeatureHasher", "FunctionTransformer")


def takes_frames(estimator: Any) -> bool:
    may_read_dicts = type(_first_step(estimator)).__name__ in _READERS_OF_DICTS
    return hasattr(estimator, "fit") and (bool(_columns_of(estimator)) or not may_read_dicts)


def reads_only_strings(estimator: Any) -> bool:
    """Given a DataFrame, a vectorizer would read the columns' names as the texts."""
    return type(_first_step(estimator)).__module__ == "sklearn.feature_extraction.text"


def check_columns(estimator: Any, document: Document) -> None:
    """Refuse an input that lacks a column which the model was fitted on."""
    columns, form = _columns_of(estimator), document.form
    if form and form.names:
        if missing := [name for name in columns if name not in form.names]:
            raise InputError(
                f"The input lacks {listed(missing)}, which the model was fitted on; its fields "
                f"are {listed(form.names)}."
            )
    elif columns and len(document.parts) == 1 and _picks_columns(estimator):
        raise InputError(
            f"The model was fitted on a table with the columns {listed(columns)}, so give a dict "
            "of those fields."
        )


def as_frame(estimator: Any, records: Sequence[Any]) -> Any:
    import pandas as pd

    frame = pd.DataFrame(deepcopy(list(records)))
    frame = frame[_columns_of(estimator) or list(frame)]
    # A column of nothing but gaps does not show its type, as it did among the training rows.
    for name in frame.columns[frame.isna().all()]:
        if frame[name].dtype.kind in "fO":
            fitted = _fitted_text(estimator, name)
            gap = None if any(cell is None for cell in fitted) else np.nan
            frame[name] = pd.Series([gap] * len(frame), dtype=object if fitted else float)
    return frame


def _fitted_text(estimator: Any, name: str) -> list[Any]:
    """Return the texts that an encoder or an imputer learnt for a column, with any gap."""
    first = _first_step(estimator)
    for inner in getattr(first, "named_transformers_", {"": first}).values():
        step = _first_step(inner)
        if name in (columns := _columns_of(step)):
            learnt = getattr(step, "categories_", getattr(step, "statistics_", None))
            cells = [] if learnt is None else np.ravel(learnt[columns.index(name)]).tolist()
            if any(isinstance(cell, str) for cell in cells):
                return cells
    return []


def _picks_columns(estimator: Any) -> bool:
    return type(_first_step(estimator)).__name__ == "ColumnTransformer"


def _first_step(estimator: Any) -> Any:
    estimator = getattr(estimator, "best_estimator_", estimator)
    steps = getattr(estimator, "steps", None)
    return _first_step(steps[0][1]) if isinstance(steps, list) and steps else estimator


def _columns_of(estimator: Any) -> list[str]:
    """Return the columns that a model was fitted on, if it records them."""
    names = getattr(estimator, "feature_names_in_", getattr(estimator, "feature_names_", None))
    return [] if names is None else list(map(str, names))
