"""What the readers of all libraries make, and the forms of input that they share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from chunkwise.arrays import Floats, Indices
from chunkwise.attribution.linear import Features
from chunkwise.attribution.trees.ensemble import Ensemble

# Besides a place among the inputs, a feature's source may be one of these.
SEVERAL, CONSTANT = -1, -2


class NoStructure(Exception):
    """The model is no sum of trees or terms, or not one that can be read exactly.

    It has a message only where a user would expect a closed form, and should be told why not.
    """

    scale: str | None = None  # on which the model is a sum, if that much is known


@dataclass(frozen=True)
class Linear:
    coefficients: Floats  # (features, outputs)
    intercept: Floats


@dataclass(frozen=True)
class Structure:
    """This gives a model's outputs before any link, such as a sigmoid, from its features."""

    terms: Ensemble | Linear
    features: Callable[[Any], Features]  # from what the model's own predict takes
    sources: Indices  # for each feature, the one input of the last estimator that it is made from
    is_single: bool = False  # the library adds up in single precision
    steps: tuple[Any, ...] = ()  # of a pipeline, which come before the last estimator


def is_skipped(step: Any) -> bool:
    return step is None or (isinstance(step, str) and step == "passthrough")


def is_patched(estimator: Any) -> bool:
    """Say whether a method was replaced on the object itself, so its type proves nothing."""
    kind, own = type(estimator), getattr(estimator, "__dict__", {})
    return any(
        callable(value) and callable(getattr(kind, name, None)) for name, value in own.items()
    )


def numbers(given: Any, inputs: Indices, dtype: type, absent: float = 0.0) -> Floats:
    """Pick some inputs, rounded to ``dtype``. A category is its code, and a gap is NaN."""
    if issparse(given):
        cells = given.tocsc()[:, inputs].tocoo()
        picked = np.full(cells.shape, absent)
        picked[cells.row, cells.col] = cells.data
    elif isinstance(given := as_pandas(given), pd.DataFrame):
        picked = np.empty((len(given), len(inputs)), order="F")
        columns = [column for _, column in given.items()]
        for at, column in enumerate(columns[place] for place in inputs):
            if isinstance(column.dtype, pd.CategoricalDtype):
                column = column.cat.codes.where(column.notna())
            picked[:, at] = column.to_numpy(np.float64, na_value=np.nan)
    else:
        picked = np.asarray(given)[:, inputs]
    with np.errstate(over="ignore"):
        return np.asarray(picked.astype(dtype), np.float64)


def as_pandas(given: Any) -> Any:
    return given.to_pandas() if hasattr(given, "to_pandas") else given


def coded_as(given: Any, categories: dict[int, list[Any]]) -> Any:
    """Give a table's categorical columns, by place, the categories that a model was fitted on."""
    recoded = given.copy(deep=False)
    for place, fitted in categories.items():
        recoded.isetitem(place, given.iloc[:, place].cat.set_categories(fitted))
    return recoded


def categorical_places(given: Any) -> list[int]:
    dtypes = given.dtypes if isinstance(given, pd.DataFrame) else []
    return [at for at, dtype in enumerate(dtypes) if isinstance(dtype, pd.CategoricalDtype)]


def set_bits(words: Any) -> Indices:
    """Return the members of a set that is kept as 32-bit words."""
    octets = np.ascontiguousarray(words, "<u4").view(np.uint8)
    return np.flatnonzero(np.unpackbits(octets, bitorder="little"))
