"""Models of table rows: fitted models of several libraries, and functions of a DataFrame."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from operator import is_
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

from chunkwise.arrays import Floats
from chunkwise.errors import ChunkwiseError, ModelError, brief, counted, find_name, folded, listed
from chunkwise.files.cells import ColumnType
from chunkwise.models.base import ModelInfo
from chunkwise.models.function import FunctionModel
from chunkwise.models.outputs import Outputs
from chunkwise.models.tabular.libraries import package_of
from chunkwise.models.tabular.schema import (
    Categories,
    ColumnInput,
    Hashed,
    Numbers,
    Ones,
    Schema,
    encoded_categories,
    schema_of,
)
from chunkwise.models.tabular.structure import is_patched
from chunkwise.notes import Note

_MOST_ROWS, _MOST_CELLS = 50_000, 1_000_000  # in one call, unless the user states a batch size
_MOST_REMEMBERED = 1000  # categories of one column
_NEAR_TIE = 1e-5  # libraries break ties differently, and some before they round to probabilities
_BOOSTERS = {
    "catboost.CatBoost",
    "catboost.CatBoostClassifier",
    "catboost.CatBoostRegressor",
    "lightgbm.Booster",
    "lightgbm.LGBMClassifier",
    "lightgbm.LGBMRegressor",
    "xgboost.Booster",
    "xgboost.XGBClassifier",
    "xgboost.XGBRegressor",
}
_PICK_TOP_SCORE = {
    "interpret.ExplainableBoostingClassifier",
    "sklearn.CalibratedClassifierCV",
    "sklearn.DecisionTreeClassifier",
    "sklearn.ExtraTreesClassifier",
    "sklearn.GradientBoostingClassifier",
    "sklearn.HistGradientBoostingClassifier",
    "sklearn.LogisticRegression",
    "sklearn.LogisticRegressionCV",
    "sklearn.RandomForestClassifier",
}


class _Conversion(NamedTuple):
    """How the column at one place becomes what the model expects there."""

    at: int
    expected: ColumnInput
    # What single categories became, since converting one takes longer than many a prediction.
    remembered: dict[tuple[type, object], pd.Categorical]

    def of(self, rows: pd.DataFrame) -> Any:
        """Return the column for the model, or None if it will do as it is."""
        column = rows.iloc[:, self.at]
        cell = column.array[0] if len(column) == 1 else None
        is_plain_text = type(cell) is str and not isinstance(column.dtype, pd.CategoricalDtype)
        if is_plain_text and isinstance(self.expected, Hashed):
            return None
        key = (type(cell), cell) if isinstance(cell, str | int | np.integer) else None
        if key in self.remembered:
            return self.remembered[key].copy()
        converted, refused = self.expected.convert(column)
        if refused.any():
            raise ModelError(self.expected.refusal(column, int(refused.argmax())))
        is_category = isinstance(converted, pd.Categorical) and not converted.isna().any()
        if key and is_category and len(self.remembered) < _MOST_REMEMBERED:
            self.remembered[key] = converted.copy()
        return converted


class TableModel:
    """A model bound to one table's columns. It counts the rows that it predicts."""

    def __init__(self, model: FunctionModel, columns: pd.Index, form: str = "DataFrames") -> None:
        """``form`` is what the user's table was: DataFrames, arrays or sparse matrices."""
        self._function = function = model.function
        self.info = ModelInfo(model.info.name, details=(("outputs", function.kind),))
        self.rows_predicted, self.given_form = 0, form
        self.estimator: Any = function.estimator  # the fitted object, if there is one
        self._schema = schema = _for_table(schema_of(self.estimator), columns)
        self.notes = schema.notes
        self.columns: list[Hashable] = list(columns)  # those that the model reads, in its own order
        if schema.is_named:
            self.columns = _columns_for(schema.names or [], columns)
        if schema.is_named or (schema.needs_frame and form != "sparse matrices"):
            form = "DataFrames"
        elif schema.width is not None and form == "DataFrames":
            form = "arrays"
        self._form = form
        self._last_converted: tuple[list[Any], list[_Conversion]] = [], []
        self.batch_size = function.options.batch_size or max(
            min(_MOST_ROWS, _MOST_CELLS // len(self.columns)), 1
        )

    def take_as_scores(self) -> None:
        """Treat the answers as plain scores, even if they look like probabilities."""
        keeps_labels = self._function.estimator is not None or self._function.kind == "scores"
        labels = self._function.labels if keeps_labels else None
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

    def on_numbers(self, rows: pd.DataFrame) -> Callable[[Floats], Outputs] | None:
        """Return a way to ask a bare booster about an array, if it answers these rows just alike.

        One row then takes a tenth of the time, since neither side makes or checks a DataFrame.
        """
        model, kind = self.estimator, type(self.estimator)
        name = f"{package_of(kind)}.{kind.__name__}"
        is_numeric = all(isinstance(it, np.dtype) and it.kind in "if" for it in rows.dtypes)
        if name not in _BOOSTERS or is_patched(model) or not is_numeric or self._to_convert(rows):
            return None
        if self._form == "sparse matrices":  # whose absent cells XGBoost reads as missing
            return None
        usual = self.predict(rows)

        def predict(cells: Floats) -> Outputs:
            if not name.startswith("lightgbm.LGBM"):
                return replace(usual, values=self._function.answer(cells, "row", "arrays").values)
            # LightGBM's estimators warn that an array has no names, so their booster is asked.
            answers = model.booster_.predict(cells, num_threads=1).reshape(len(cells), -1)
            is_binary = answers.shape[1] < len(usual.labels)
            return replace(
                usual, values=np.hstack([1 - answers, answers]) if is_binary else answers
            )

        with suppress(ModelError):
            if np.array_equal(predict(rows.to_numpy(np.float64)).values, usual.values):
                return predict
        return None

    @property
    def may_have_own_rule(self) -> bool:
        """Whether its label could be another than that of the top score, as with a threshold."""
        return self._function.rule is not None and not _picks_top_score(self.estimator)

    def picks_top_score(self, answers: Outputs) -> bool:
        """Say whether the model's own labels for these answers must be those of the top score."""
        if self._function.rule is None:
            return True
        if not (answers.exclusive and _picks_top_score(self.estimator)):
            return False
        runner_up, top = np.sort(answers.values, axis=1)[:, -2:].T
        return bool((top - runner_up > _NEAR_TIE).all())

    def decide(self, rows: pd.DataFrame, answers: Outputs | None = None) -> list[int] | None:
        """Return each row's label by the model's own rule, if that may not be the top score.

        The rows' ``answers`` spare most models a second call.
        """
        if self._function.rule is None or (answers is not None and self.picks_top_score(answers)):
            return None
        return self._function.decide(self.as_given(rows))

    @property
    def assumes_probabilities(self) -> bool:
        """Whether the answers are taken for probabilities only because that is the default."""
        function = self._function
        is_stated = bool(function.options.outputs or function.labels)
        return function.kind == "probabilities" and not is_stated

    @property
    def gives_only_labels(self) -> bool:
        """Say whether the user gave a classifier's ``predict`` method, and not the classifier."""
        is_classifier = len(getattr(self.estimator, "classes_", ())) > 0
        return is_classifier and getattr(self._function.call, "__name__", None) == "predict"

    def as_given(self, rows: pd.DataFrame) -> Any:
        """Return rows of ``columns`` as the model's own predict takes them."""
        if isinstance(rows, np.ndarray):  # as for ``on_numbers``
            return rows
        schema, conversions = self._schema, self._to_convert(rows)
        given = rows.copy(deep=False)
        for conversion in conversions:
            if (column := conversion.of(rows)) is not None:
                given.isetitem(conversion.at, column)
        if self._form == "DataFrames" and schema.names not in (None, given.columns.tolist()):
            given.columns = schema.names
        if schema.constant_at is not None:
            given.insert(schema.constant_at, "const", 1.0, allow_duplicates=True)
        if self._form == "sparse matrices":  # not an array: XGBoost reads absent cells as missing
            return csr_matrix(given.to_numpy())
        if self._form == "DataFrames":
            return given
        return given.to_numpy(np.float64, na_value=np.nan) if schema.inputs else given.to_numpy()

    def recorded_types(self, rows: pd.DataFrame | None = None) -> dict[Any, ColumnType]:
        """Return what the model records of each column's type; "text" where it records nothing.

        Some ``rows`` help if it records categories but not their columns. A column is ``as_typed``
        if the model keeps only hashes of its categories.
        """
        schema, encoded = self._schema, encoded_categories(self.estimator)
        inputs = schema.inputs if rows is None else self._inputs_for(rows)
        # Until the model's categories have been matched to columns, any column may hold text.
        are_matched = any(isinstance(each, Categories) for each in inputs.values())
        is_settled = schema.inputs_for is None or are_matched
        found = {}
        for at, column in enumerate(self.columns):
            expected, name = inputs.get(at), str(column)
            known = encoded.get(folded(name), ())
            categories = list(expected.known if isinstance(expected, Categories) else known)
            kind = "number" if isinstance(expected, Numbers) and is_settled else "text"
            is_hashed = isinstance(expected, Hashed)
            found[column] = ColumnType(name, kind, categories, as_typed=is_hashed)
        return found

    def problems(self, rows: pd.DataFrame) -> dict[int, str]:
        """Say, by position, which rows hold a cell that the model is known to refuse."""
        return {row: why for row, (_, why) in self.refusals(rows).items()}

    def refusals(self, rows: pd.DataFrame) -> dict[int, tuple[Hashable, str]]:
        """Return the same ``problems``, each with its column."""
        found: dict[int, tuple[Hashable, str]] = {}
        for at, expected, _ in self._to_convert(rows):
            column = rows.iloc[:, at]
            _, refused = expected.convert(column)
            for row in np.flatnonzero(refused).tolist():
                found.setdefault(row, (column.name, expected.refusal(column, row)))
        return found

    def unseen(self, rows: pd.DataFrame) -> list[Note]:
        """Return a note on each column that has categories which the model was not fitted on."""
        notes = []
        for name, recorded in self.recorded_types(rows).items():
            if not recorded.categories:
                continue
            column = rows[name].dropna()
            if unseen := [cell for cell in column.unique().tolist() if not recorded.has(cell)]:
                cells = counted(int(column.isin(unseen).sum()), "cell")
                text = (
                    f"In {brief(name)}, the model was not fitted on {listed(unseen, 4)} ({cells}); "
                    f"it knows {listed(sorted(recorded.categories, key=str), 4)}."
                )
                notes.append(Note("unseen-category", text))
        return notes

    def _inputs_for(self, rows: pd.DataFrame) -> Mapping[int, ColumnInput]:
        schema = self._schema
        return schema.inputs_for(rows) if schema.inputs_for else schema.inputs

    def _to_convert(self, rows: pd.DataFrame) -> list[_Conversion]:
        dtypes, (last_dtypes, last_found) = rows.dtypes.tolist(), self._last_converted
        # By identity, since categorical dtypes are equal whatever their categories' order.
        if len(dtypes) == len(last_dtypes) and all(map(is_, dtypes, last_dtypes)):
            return last_found
        inputs = self._inputs_for(rows)
        unfit = (at for at, each in inputs.items() if not _takes_as_it_is(each, dtypes[at]))
        found = [_Conversion(at, inputs[at], {}) for at in unfit]
        # A model may match its categories to columns by their cells, but not if those are text.
        if self._schema.inputs_for is None or all(_lists_text(it.expected) for it in found):
            self._last_converted = dtypes, found
        return found


def _lists_text(expected: ColumnInput) -> bool:
    return isinstance(expected, Categories) and any(isinstance(it, str) for it in expected.known)


def _takes_as_it_is(expected: ColumnInput, dtype: Any) -> bool:
    if type(expected) is Categories and isinstance(dtype, pd.CategoricalDtype):
        own, known = (
            [(type(it), it) for it in each] for each in (dtype.categories, expected.known)
        )
        return own == known and not dtype.ordered
    return expected.accepts_dtype(dtype)


def _picks_top_score(estimator: Any) -> bool:
    """Say whether a model's class proves that its ``predict`` gives the label of the top score."""
    kind = type(estimator)
    name = f"{package_of(kind)}.{kind.__name__}"
    if "predict" in getattr(estimator, "__dict__", ()):
        return False
    if name == "sklearn.Pipeline":
        return _picks_top_score(estimator.steps[-1][1])
    if name == "optbinning.Scorecard":
        return _picks_top_score(estimator.estimator_)
    if name == "catboost.CatBoostClassifier":
        return len(estimator.classes_) > 2 or estimator.get_probability_threshold() == 0.5
    if name == "xgboost.XGBClassifier":
        return estimator.objective in ("binary:logistic", "multi:softprob")
    if name == "lightgbm.LGBMClassifier":
        return not callable(estimator.objective)
    return name in _PICK_TOP_SCORE


def _may_be_one_answer(outputs: Outputs) -> bool:
    """Say whether scores are one number a row, or the probabilities of rival classes."""
    as_probabilities = replace(outputs, kind="probabilities")
    return len(outputs.labels) == 1 or (outputs.values.min() >= 0 and as_probabilities.exclusive)


def _for_table(schema: Schema, columns: pd.Index) -> Schema:
    """Match a model that has no column names of the user's to the table, by position if need be."""
    if schema.is_named or schema.width is None:
        return schema
    if schema.names and set(schema.names) <= set(map(str, columns)):
        return replace(schema, is_named=True)
    if schema.constant_at is not None and len(columns) == schema.width + 1:
        # The table already has the column of ones.
        inputs: dict[int, ColumnInput] = dict.fromkeys(range(len(columns)), schema.inputs[0])
        return replace(schema, inputs=inputs | {schema.constant_at: Ones()}, constant_at=None)
    if schema.width != len(columns):
        raise ModelError(
            f"The model was fitted on {schema.width:,} columns without names, and the table has "
            f"{len(columns):,}; give exactly those, in the same order."
        )
    return schema


def _columns_for(names: list[str], columns: pd.Index) -> list[Any]:
    by_name = {str(column): column for column in columns}
    respelt = {name.replace(" ", "_"): name for name in by_name}  # as LightGBM keeps them
    try:
        wanted = (name if name in by_name else respelt.get(name, name) for name in names)
        return [by_name[find_name("column", name, by_name)] for name in wanted]
    except ChunkwiseError as error:
        raise ModelError(f"The table lacks a column that the model reads. {error}") from None
