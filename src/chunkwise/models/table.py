"""Models of table rows: scikit-learn estimators, and functions of a DataFrame."""

import os
from dataclasses import replace

import pandas as pd

from chunkwise.errors import ChunkwiseError, ModelError, brief, find_name
from chunkwise.models.base import ModelInfo
from chunkwise.models.function import FunctionModel
from chunkwise.models.load import load_model, names_an_object
from chunkwise.models.outputs import Outputs

_MOST_ROWS, _MOST_CELLS = 50_000, 1_000_000  # in one call, unless the user states a batch size


class TableModel:
    """This binds a model to one table's columns, and counts the rows that it predicts."""

    def __init__(self, model: object, columns: pd.Index, takes_arrays: bool = False) -> None:
        self._function = function = _loaded(model).function
        self.info = ModelInfo(function.name, details=(("outputs", function.kind),))
        self.rows_predicted = 0
        own_names = getattr(function.estimator, "feature_names_in_", None)
        self._own_names = None if own_names is None else list(own_names)
        by_name = {str(column): column for column in columns}
        self.columns = list(columns)  # those that the model reads, in its own order
        if self._own_names is not None:
            self.columns = [by_name[_column_for(name, by_name)] for name in self._own_names]
        elif hasattr(function.estimator, "n_features_in_"):  # fitted on an array
            takes_arrays = True
        self._takes_arrays = takes_arrays and self._own_names is None
        self.batch_size = function.options.batch_size or max(
            min(_MOST_ROWS, _MOST_CELLS // len(self.columns)), 1
        )

    def take_as_scores(self) -> None:
        """Use the answers as they come, whatever they are."""
        is_named = self._function.estimator is not None or self._function.kind == "scores"
        labels = self._function.labels if is_named else None
        self._function = replace(self._function, kind="scores", labels=labels)
        self.info = replace(self.info, details=(("outputs", "scores"),))

    def predict(self, rows: pd.DataFrame) -> Outputs:
        """Make one call, on at most ``batch_size`` rows of ``columns``."""
        if self._own_names is not None:
            rows = rows.set_axis(self._own_names, axis=1)
        given = (
            f"{'arrays' if self._takes_arrays else 'DataFrames'} of up to {self.batch_size:,} rows "
            "with the table's columns, so it must include any preprocessing"
        )
        self.rows_predicted += len(rows)
        return self._function.answer(rows.to_numpy() if self._takes_arrays else rows, "row", given)


def _loaded(model: object) -> FunctionModel:
    # A hub name is refused unseen, since trying it would load torch.
    is_hub_name = isinstance(model, str | os.PathLike) and not names_an_object(os.fspath(model))
    loaded = None if is_hub_name else load_model(model)
    if not isinstance(loaded, FunctionModel):
        raise ModelError(
            f"{brief(model)} is not a model of tables. Give a fitted scikit-learn model, a .skops "
            "file, a function of a DataFrame, or package.module:object."
        )
    return loaded


def _column_for(name: str, columns: dict[str, object]) -> str:
    try:
        return find_name("column", name, columns)
    except ChunkwiseError as error:
        raise ModelError(f"The table lacks a column that the model reads. {error}") from None
