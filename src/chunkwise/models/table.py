"""Models of table rows: scikit-learn estimators, and functions of a DataFrame."""

import os
from dataclasses import replace
from typing import Any

import pandas as pd

from chunkwise.errors import ChunkwiseError, ModelError, brief, find_name
from chunkwise.models.base import ModelInfo
from chunkwise.models.function import FunctionModel
from chunkwise.models.load import load_model, names_an_object
from chunkwise.models.outputs import Outputs

_MOST_ROWS, _MOST_CELLS = 50_000, 1_000_000  # in one call, unless the user states a batch size


class TableModel:
    """This binds a model to one table's columns, and counts the rows that it predicts."""

    def __init__(self, model: object, columns: pd.Index, form: str = "DataFrames") -> None:
        """``form`` is what the user's table was: DataFrames, arrays or sparse matrices."""
        self._function = function = _loaded(model).function
        self.info = ModelInfo(function.name, details=(("outputs", function.kind),))
        self.rows_predicted = 0
        self._own_names, width = _fitted_on(function.estimator)
        by_name = {str(column): column for column in columns}
        self.columns = list(columns)  # those that the model reads, in its own order
        if self._own_names is not None:
            self.columns = [by_name[_column_for(name, by_name)] for name in self._own_names]
            form = "DataFrames"
        elif width is not None:  # fitted on an array
            if width != len(columns):
                raise ModelError(
                    f"The model was fitted on {width:,} columns without names, and the table has "
                    f"{len(columns):,}; give exactly those, in the same order."
                )
            form = "arrays" if form == "DataFrames" else form
        self._form = form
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
        given = (
            f"{self._form} of up to {self.batch_size:,} rows with the table's columns, so it must "
            "include any preprocessing"
        )
        self.rows_predicted += len(rows)
        return self._function.answer(self._as_given(rows), "row", given)

    def decide(self, rows: pd.DataFrame) -> list[int] | None:
        """Return each row's label by the model's own rule, if that may not be the top score."""
        return self._function.decide(self._as_given(rows))

    @property
    def is_read_unasked(self) -> bool:
        """Nothing says what the answers mean: not the user, and not a classifier's classes."""
        function = self._function
        return function.kind == "probabilities" and not (
            function.options.outputs or function.labels
        )

    def _as_given(self, rows: pd.DataFrame) -> Any:
        if self._form == "sparse matrices":  # in which XGBoost takes what is absent for missing
            from scipy.sparse import csr_matrix

            return csr_matrix(rows.to_numpy())
        if self._form == "arrays":
            return rows.to_numpy()
        return rows if self._own_names is None else rows.set_axis(self._own_names, axis=1)


def _fitted_on(estimator: object) -> tuple[list[str] | None, int | None]:
    """Return the names of the columns that a model was fitted on, if they had any, and how many."""
    names = getattr(estimator, "feature_names_in_", None)
    names = getattr(estimator, "feature_names_", None) if names is None else names  # CatBoost
    if names is None:
        return None, getattr(estimator, "n_features_in_", None)
    # CatBoost and LightGBM make up names for an array's columns.
    made_up = ([f"{start}{at}" for at in range(len(names))] for start in ("", "Column_"))
    return None if list(names) in made_up else list(names), len(names)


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
