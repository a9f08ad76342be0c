"""What a fitted model records of its columns, and how to convert cells to what it expects."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from chunkwise.arrays import Indices, Masks
from chunkwise.errors import brief, folded, listed
from chunkwise.files.rows import as_text
from chunkwise.models.tabular.libraries import is_a, library_of, wrapped_by
from chunkwise.notes import Note

_ENCODERS = ("OneHotEncoder", "OrdinalEncoder", "TargetEncoder")


class ColumnInput:
    """What a model expects in one column. This base class accepts any cell as it is."""

    def accepts_dtype(self, dtype: object) -> bool:
        """Say whether every column of this dtype can go to the model unconverted."""
        return type(self) is ColumnInput

    def convert(self, column: pd.Series) -> tuple[Any, Masks]:
        """Return the column for the model, and which of its cells the model cannot take."""
        raise NotImplementedError

    def why_not(self, cell: object) -> str:
        """Say why a cell is refused, to complete the sentence of ``refusal``."""
        raise NotImplementedError

    def refusal(self, column: pd.Series, row: int) -> str:
        [cell] = column.iloc[[row]].tolist()
        found = "a missing cell" if _is_missing(cell) else brief(cell, 40)
        return f"Column {brief(column.name)} has {found}, but {self.why_not(cell)}."


@dataclass(frozen=True)
class Numbers(ColumnInput):
    may_be_missing: bool = True
    are_codes: bool = False  # of categories that were numbered before the model saw them

    def accepts_dtype(self, dtype: object) -> bool:
        return self.may_be_missing and pd.api.types.is_numeric_dtype(dtype)

    def convert(self, column: pd.Series) -> tuple[Any, Masks]:
        missing = column.isna().to_numpy()
        if not pd.api.types.is_numeric_dtype(column):
            # A category's own number is meant, never its code.
            column = pd.to_numeric(column.astype(object), errors="coerce").astype(np.float64)
        return column, column.isna().to_numpy() & ~(missing & self.may_be_missing)

    def why_not(self, cell: object) -> str:
        if _is_missing(cell):
            return "the model takes no missing cells; fill it as was done for fitting"
        if self.are_codes:
            return (
                "the model was fitted on numbered categories and does not record their names; "
                "give the same numbers"
            )
        return "the model was fitted on numbers there; encode the column as was done for fitting"


class Ones(ColumnInput):
    """The column of a regression's constant."""

    def convert(self, column: pd.Series) -> tuple[Any, Masks]:
        return column, (column != 1).to_numpy(bool, na_value=True)

    def why_not(self, cell: object) -> str:
        return "the model has its constant there; give just the columns that it was fitted on"


@dataclass(frozen=True)
class Categories(ColumnInput):
    """Categories that the model lists. Their order is the model's, whatever the table's is."""

    known: Sequence[Any]
    unseen_is_missing: bool = False

    def codes(self, column: pd.Series) -> Indices:
        """Return each cell's position in ``known``, or -1. The number 7 matches "7" too."""
        found, cells = pd.factorize(column)
        places = {as_text(each): at for at, each in enumerate(self.known)}
        places |= {each: at for at, each in enumerate(self.known)}
        distinct = [places.get(cell, places.get(as_text(cell), -1)) for cell in cells.tolist()]
        codes: Indices = np.array([*distinct, -1], np.intp)[found]
        return codes

    def convert(self, column: pd.Series) -> tuple[Any, Masks]:
        codes = self.codes(column)
        refused = (codes < 0) & column.notna().to_numpy() & (not self.unseen_is_missing)
        return pd.Categorical.from_codes(codes, pd.Index(self.known)), refused

    def why_not(self, cell: object) -> str:
        return f"the model knows only {listed(self.known, 6)}; correct the cell"


class Levels(Categories):
    """The levels of a formula's factor, which are passed as themselves and may not be missing."""

    def convert(self, column: pd.Series) -> tuple[Any, Masks]:
        codes = self.codes(column)
        return pd.Index(self.known).to_numpy()[codes], codes < 0


class OpenCategories(Categories):
    """Categories that are passed as themselves, to a model that has a bin for any other cell."""

    def accepts_dtype(self, dtype: object) -> bool:
        if isinstance(dtype, pd.StringDtype):
            return all(isinstance(each, str) for each in self.known)
        is_numeric = pd.api.types.is_numeric_dtype(dtype)
        return is_numeric and not any(isinstance(each, str) for each in self.known)

    def convert(self, column: pd.Series) -> tuple[Any, Masks]:
        codes, known = self.codes(column), np.array([*self.known, None], object)
        cells = np.where(codes < 0, column.to_numpy(object, na_value=np.nan), known[codes])
        return pd.Series(cells, column.index, cells.dtype), np.zeros(len(column), bool)


@dataclass(frozen=True)
class Unrecorded(ColumnInput):
    """Categories that the model does not list, so that only a pandas category gives their codes."""

    reason: str

    def accepts_dtype(self, dtype: object) -> bool:
        return isinstance(dtype, pd.CategoricalDtype)

    def convert(self, column: pd.Series) -> tuple[Any, Masks]:
        return column, np.ones(len(column), bool)

    def why_not(self, cell: object) -> str:
        return (
            f"{self.reason}. Give the column as a pandas category with the categories that it was "
            "fitted on, in the same order (a Parquet file keeps those of text)"
        )


class Hashed(ColumnInput):
    """CatBoost's categories: any text or whole number, of which it keeps only a hash."""

    def convert(self, column: pd.Series) -> tuple[Any, Masks]:
        found, cells = pd.factorize(column)
        texts = np.array([*map(as_text, cells.tolist()), ""], dtype=object)
        codes, distinct = pd.factorize(texts)  # as a category, each is hashed just once
        return pd.Categorical.from_codes(codes[found], distinct), found < 0

    def why_not(self, cell: object) -> str:
        return (
            "CatBoost takes no missing category and does not record what stood for one in "
            "fitting; fill the cell with that"
        )


@dataclass(frozen=True)
class Schema:
    """A fitted model's columns, as far as it records them."""

    names: list[str] | None = None  # its own, in its order
    width: int | None = None
    is_named: bool = False  # by its user: some libraries make up names for an array's columns
    inputs: Mapping[int, ColumnInput] = field(default_factory=dict)  # by position
    # Where the model records too little, the inputs are worked out from the dtypes of some rows.
    inputs_for: Callable[[pd.DataFrame], Mapping[int, ColumnInput]] | None = None
    needs_frame: bool = False  # since an array cannot hold its categories
    constant_at: int | None = None  # where a column of ones goes, which is not among the names
    notes: tuple[Note, ...] = ()


def schema_of(estimator: Any) -> Schema:
    """Ask the model's library, or else go by scikit-learn's conventions."""
    inner = _unwrapped(estimator)
    library = library_of(inner)
    schema: Schema | None = library.module().schema(inner) if library else None
    if schema is not None:
        return schema
    names = _names_in(estimator, "feature_names_in_") or _names_in(estimator, "feature_names_")
    if names is None:
        width = getattr(estimator, "n_features_in_", None)
        return Schema(width=int(width) if isinstance(width, int | np.integer) else None)
    return Schema(names, len(names), is_named=not are_made_up(names, "", "Column_"))


def _names_in(estimator: object, attribute: str) -> list[Any] | None:
    """Another library may use the attribute for something else, such as a method or a dict."""
    names = getattr(estimator, attribute, None)
    return list(names) if isinstance(names, list | tuple | np.ndarray | pd.Index) else None


def are_made_up(names: Sequence[str], *prefixes: str) -> bool:
    """Say whether names merely number the columns, after one of the prefixes."""
    return any(list(names) == [f"{start}{at}" for at in range(len(names))] for start in prefixes)


def encoded_categories(step: Any, names: Any = None) -> dict[str, set[object]]:
    """Return the categories of columns that go straight to an encoder, by their folded names.

    Steps are known by their classes, since other libraries keep other things under the same
    attributes: skrub's ``transformers_`` is a dict, and its ``categories_`` are one column's.
    """
    step = _unwrapped(step)
    names = _names_in(step, "feature_names_in_") or names
    if is_a(step, "sklearn", "Pipeline"):
        for _, inner in step.steps:
            if names is None or not is_a(inner, "sklearn", "SimpleImputer"):
                return encoded_categories(inner, names)
            names = inner.get_feature_names_out(names)  # an imputer leaves known cells alone
    if is_a(step, "sklearn", "ColumnTransformer"):
        found = (encoded_categories(inner) for _, inner, _ in getattr(step, "transformers_", ()))
        return {name: known for each in found for name, known in each.items()}
    if is_a(step, "sklearn", *_ENCODERS) and hasattr(step, "categories_") and names is not None:
        return {folded(n): set(known) for n, known in zip(names, step.categories_, strict=True)}
    if is_a(step, "sklearn", "BaseHistGradientBoosting"):  # which has an encoder of its own
        return encoded_categories(getattr(step, "_preprocessor", None))
    return {}


def _unwrapped(estimator: Any) -> Any:
    """Return the innermost model that is given the same columns."""
    if is_a(estimator, "sklearn", "Pipeline") and len(estimator.steps) == 1:
        return _unwrapped(estimator.steps[0][1])
    is_calibrated = is_a(estimator, "sklearn", "CalibratedClassifierCV")
    if is_calibrated and hasattr(estimator, "calibrated_classifiers_"):
        return _unwrapped(estimator.calibrated_classifiers_[0].estimator)
    inner = wrapped_by(estimator)
    return estimator if inner is None else _unwrapped(inner)


def _is_missing(cell: Any) -> bool:
    return bool(pd.api.types.is_scalar(cell) and pd.isna(cell))
