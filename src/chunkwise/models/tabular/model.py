"""Models of table rows: fitted models of several libraries, and functions of a DataFrame."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from chunkwise.errors import ChunkwiseError, InputError, ModelError, brief, find_name, folded
from chunkwise.files.cells import ColumnType
from chunkwise.models.base import ModelInfo
from chunkwise.models.function import FunctionModel
from chunkwise.models.load import load_model, names_an_object
from chunkwise.models.outputs import Outputs
from chunkwise.models.tabular.columns import (
    Categories,
    ColumnInput,
    Hashed,
    Numbers,
    Ones,
    Schema,
    refusal,
    unseen_note,
)
from chunkwise.models.tabular.schema import encoded_categories, schema_of

_MOST_ROWS, _MOST_CELLS = 50_000, 1_000_000  # in one call, unless the user states a batch size


class TableModel:
    """This binds a model to one table's columns, and counts the rows that it predicts."""

    def __init__(self, model: object, columns: pd.Index, form: str = "DataFrames") -> None:
        """``form`` is what the user's table was: DataFrames, arrays or sparse matrices."""
        loaded = loaded_for_tables(model)
        self._function = function = loaded.function
        self.info = ModelInfo(loaded.info.name, details=(("outputs", function.kind),))
        self.rows_predicted = 0
        self.estimator: Any = function.estimator  # the fitted object, if there is one
        self._schema = schema = _for_table(schema_of(self.estimator), columns)
        self.notes = schema.notes
        self.columns = list(columns)  # those that the model reads, in its own order
        if schema.is_named:
            self.columns = _columns_for(schema.names or [], columns)
        if schema.is_named or (schema.needs_frame and form != "sparse matrices"):
            form = "DataFrames"
        elif schema.width is not None and form == "DataFrames":
            form = "arrays"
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
        function = self._function
        outputs = function.answer(self.as_given(rows), "row", given)
        # Taken as scores, a function's answer may be one number or a number for each stated label.
        stated = function.options.labels or ()
        if not function.labels and outputs.labels == tuple(map(str, range(len(stated)))):
            return replace(outputs, labels=stated)
        are_classes = function.labels or function.options.outputs not in (None, "scores")
        if outputs.kind == "scores" and self.estimator is None and not are_classes:
            # Nothing says that these are classes, so the largest must not pass for a prediction.
            return replace(outputs, are_targets=not _may_be_one_answer(outputs))
        return outputs

    def decide(self, rows: pd.DataFrame) -> list[int] | None:
        """Return each row's label by the model's own rule, if that may not be the top score."""
        return self._function.decide(self.as_given(rows))

    @property
    def is_read_unasked(self) -> bool:
        """Nothing says what the answers mean: not the user, and not a classifier's classes."""
        function = self._function
        return function.kind == "probabilities" and not (
            function.options.outputs or function.labels
        )

    @property
    def gives_only_labels(self) -> bool:
        """Say whether the user gave a classifier's ``predict`` method, and not the classifier."""
        is_classifier = len(getattr(self.estimator, "classes_", ())) > 0
        return is_classifier and getattr(self._function.call, "__name__", None) == "predict"

    def as_given(self, rows: pd.DataFrame) -> Any:
        """Return rows of ``columns`` as the model's own predict takes them."""
        schema, given = self._schema, rows.copy(deep=False)
        for at, takes in self._to_convert(rows):
            column, refused = takes.convert(rows.iloc[:, at])
            if refused.any():
                raise ModelError(refusal(takes, rows.iloc[:, at], int(refused.argmax())))
            given.isetitem(at, column)
        if self._form == "DataFrames" and schema.names is not None:
            given.columns = schema.names
        if schema.constant_at is not None:
            given.insert(schema.constant_at, "const", 1.0, allow_duplicates=True)
        if self._form == "sparse matrices":  # in which XGBoost takes what is absent for missing
            from scipy.sparse import csr_matrix

            return csr_matrix(given.to_numpy())
        if self._form == "DataFrames":
            return given
        return given.to_numpy(np.float64, na_value=np.nan) if schema.takes else given.to_numpy()

    def recorded_types(self, rows: pd.DataFrame | None = None) -> dict[Any, ColumnType]:
        """Return what the model records of each column's type. Most record nothing, which is text.

        Some ``rows`` help where it records categories but not their columns. A column that is
        ``as_typed`` holds categories of which the model keeps no list.
        """
        schema, encoded = self._schema, encoded_categories(self.estimator)
        takes = schema.takes_for(rows) if schema.takes_for and rows is not None else schema.takes
        is_open = schema.takes_for and not any(isinstance(it, Categories) for it in takes.values())
        found = {}
        for at, column in enumerate(self.columns):
            own, name = takes.get(at), str(column)
            known = own.known if isinstance(own, Categories) else encoded.get(folded(name), ())
            kind = "number" if isinstance(own, Numbers) and not is_open else "text"
            found[column] = ColumnType(name, kind, list(known), as_typed=isinstance(own, Hashed))
        return found

    def problems(self, rows: pd.DataFrame) -> dict[int, str]:
        """Say, by position, which rows hold a cell that the model is known to refuse."""
        found: dict[int, str] = {}
        for at, takes in self._to_convert(rows):
            column = rows.iloc[:, at]
            for row in np.flatnonzero(takes.convert(column)[1]).tolist():
                found.setdefault(row, refusal(takes, column, row))
        return found

    def unseen(self, rows: pd.DataFrame) -> list[str]:
        """Return a note on each column with categories that the model records no fitting on."""
        notes = []
        for name, own in self.recorded_types(rows).items():
            column = rows[name].dropna() if own.categories else pd.Series()
            if unseen := [cell for cell in column.unique().tolist() if not own.has(cell)]:
                notes.append(
                    unseen_note(name, column[column.isin(unseen)].tolist(), own.categories)
                )
        return notes

    def _to_convert(self, rows: pd.DataFrame) -> list[tuple[int, ColumnInput]]:
        schema, dtypes = self._schema, list(rows.dtypes)
        takes = schema.takes_for(rows) if schema.takes_for else schema.takes
        return [(at, each) for at, each in takes.items() if not each.takes_all(dtypes[at])]


def _may_be_one_answer(outputs: Outputs) -> bool:
    """Say whether scores are one number a row, or the probabilities of rival classes."""
    as_probabilities = replace(outputs, kind="probabilities")
    return len(outputs.labels) == 1 or (outputs.values.min() >= 0 and as_probabilities.exclusive)


def _for_table(schema: Schema, columns: pd.Index) -> Schema:
    """Check that a model whose columns have no names of the user's can go by position."""
    if schema.is_named or schema.width is None:
        return schema
    if schema.names and set(schema.names) <= set(map(str, columns)):
        return replace(schema, is_named=True)
    if schema.constant_at is not None and len(columns) == schema.width + 1:
        takes: dict[int, ColumnInput] = dict.fromkeys(range(len(columns)), schema.takes[0])
        return replace(schema, takes=takes | {schema.constant_at: Ones()}, constant_at=None)
    if schema.width != len(columns):
        raise ModelError(
            f"The model was fitted on {schema.width:,} columns without names, and the table has "
            f"{len(columns):,}; give exactly those, in the same order."
        )
    return schema


def loaded_for_tables(model: object) -> FunctionModel:
    # A hub name is refused unseen, since trying it would load torch.
    is_hub_name = isinstance(model, str | os.PathLike) and not names_an_object(os.fspath(model))
    loaded = None if is_hub_name else load_model(model)
    if not isinstance(loaded, FunctionModel):
        raise ModelError(
            f"{brief(model)} is not a model of tables. Give a fitted model, its file (.skops, "
            ".txt, .json, .ubj or .cbm), a function of a DataFrame, or package.module:object."
        )
    if loaded.cache is not None:
        raise InputError(
            "A cache file keeps answers about texts. For a table, load the model without cache, "
            "and pass cache=cw.Cache() to explain_row."
        )
    return loaded


def _columns_for(names: list[str], columns: pd.Index) -> list[Any]:
    by_name = {str(column): column for column in columns}
    respelt = {name.replace(" ", "_"): name for name in by_name}  # as LightGBM keeps them
    try:
        own = (name if name in by_name else respelt.get(name, name) for name in names)
        return [by_name[find_name("column", name, by_name)] for name in own]
    except ChunkwiseError as error:
        raise ModelError(f"The table lacks a column that the model reads. {error}") from None
