"""optbinning's ``Scorecard``: an estimator on its bins' weights of evidence, and its points.

The points are not read off the estimator, since rounding moves them, and an unseen category gets
the points of a missing cell but a weight of evidence of its own.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.pipeline import Pipeline

from chunkwise.arrays import Floats
from chunkwise.errors import ModelError, brief
from chunkwise.models.tabular.bins import Binning, Intervals, Members, binned
from chunkwise.models.tabular.libraries import (
    Methods,
    is_a,
    is_scorecard,
    package_of,
    wrapped_by,
)
from chunkwise.models.tabular.schema import ColumnInput, Numbers, OpenCategories, Schema
from chunkwise.models.tabular.structure import (
    Linear,
    NoStructure,
    Structure,
    is_patched,
    structure_of,
    unsupported,
)

# These give one number for a whole bin, which a piecewise binning does not.
_STEPWISE = ("OptimalBinning", "ContinuousOptimalBinning")
_UNSEEN = "chunkwise: no scorecard was fitted on this"


class Points(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A fitted scorecard as a regression that predicts its points."""

    def __init__(self, card: Any) -> None:
        self.card = card
        # A digest of a model's weights reads the attributes whose names end in an underscore.
        self.points_ = card.table().Points.to_numpy(np.float64, copy=True)

    def fit(self, X: object, y: object = None) -> "Points":
        """A pipeline asks for this method, though the scorecard is already fitted."""
        return self

    def predict(self, X: Any) -> Any:
        return self.card.score(X)


def in_points(model: Any) -> Any:
    """Turn a scorecard, or a pipeline or wrapper that ends in one, into a model of its points."""
    if is_scorecard(model):
        return Points(_fitted(model))
    if not is_a(model, "sklearn", "Pipeline"):
        return in_points(wrapped_by(model))
    *before, (name, last) = model.steps
    return Pipeline([*before, (name, in_points(last))])


def _fitted(card: Any) -> Any:
    if card.estimator_ is None:
        raise ModelError("This Scorecard is not fitted; call its fit first.")
    return card


def methods(model: Any, card: Any) -> Methods:
    """A scorecard has every method, whether or not its estimator has, and lists no classes."""
    inner = _fitted(card).estimator_
    names = ("predict_proba", "decision_function", "predict")
    offered = (name for name in names if hasattr(inner, name) and hasattr(model, name))
    found = Methods(**{name: getattr(model, name) for name in offered})
    found.classes_ = getattr(inner, "classes_", ())
    return found


def schema(model: Any) -> Schema | None:
    card = model.card if isinstance(model, Points) else model
    if not is_scorecard(card) or card.estimator_ is None:
        return None
    process = card.binning_process_
    names = list(process.variable_names)  # it asks even for those that it did not select
    inputs = {
        at: _input(process.get_binned_variable(names[at]))
        for at in process.get_support(indices=True).tolist()
    }
    return Schema(names, len(names), is_named=True, inputs=inputs, needs_frame=True)


def _input(variable: Any) -> ColumnInput:
    if _is_categorical(variable):
        return OpenCategories(_categories(variable))
    has_words = any(isinstance(code, str) for code in _special_codes(variable))
    return ColumnInput() if has_words else Numbers()


def _is_categorical(variable: Any) -> bool:
    return getattr(variable, "dtype", None) == "categorical"


def _special_codes(variable: Any) -> list[Any]:
    """They are a list, or a dict whose values are codes or lists of codes."""
    codes = variable.special_codes
    groups = codes.values() if isinstance(codes, dict) else [] if codes is None else [codes]
    cells = (cell for group in groups for cell in np.ravel(np.array(group, object)).tolist())
    return list(dict.fromkeys(filter(pd.notna, cells)))


def _categories(variable: Any) -> list[Any]:
    in_bins = [cell for members in variable.splits for cell in pd.Series(members).tolist()]
    return list(dict.fromkeys([*in_bins, *_special_codes(variable)]))


def structure(model: Any, width: int) -> Structure:
    card = model.card if isinstance(model, Points) else model
    if not is_scorecard(card):
        raise unsupported(f"a {type(model).__name__} is not a sum of trees or of linear terms")
    process = card.binning_process_
    _check_own(card, "Scorecard")
    _check_own(process, "BinningProcess")
    # The process is listed as a step, which shows where in its input each variable stands.
    selected = np.arange(process.get_support().sum())
    if card is not model:
        points = _looked_up(process, lambda rows: _points_by_variable(card, rows))
        terms = Linear(np.ones((len(selected), 1)), np.array([card.intercept_], np.float64))
        return Structure(terms, points, selected, steps=(process,))

    def as_fitted(rows: pd.DataFrame) -> Any:
        return card._transform(rows, None, card._metric_special, card._metric_missing)

    inner, evidence = structure_of(card.estimator_, len(selected)), _looked_up(process, as_fitted)
    if inner.steps or inner.joint:
        raise NoStructure("the estimator in its Scorecard makes features of its own")
    return replace(inner, features=lambda given: inner.features(evidence(given)), steps=(process,))


def _check_own(part: object, *names: str) -> None:
    """Only the library's own classes are known to give one number for each bin of one column."""
    kind = type(part)
    if package_of(kind) != "optbinning" or kind.__name__ not in names or is_patched(part):
        raise NoStructure(f"its {kind.__name__} is not optbinning's plain {' or '.join(names)}")


def _points_by_variable(card: Any, rows: pd.DataFrame) -> Floats:
    """An unseen category has the index -1, which the scorecard takes for its last bin."""
    indices = card.binning_process_.transform(
        rows, metric="indices", metric_special="empirical", metric_missing="empirical"
    )
    table = card.table()
    of_each = (table.Points[table.Variable == name].to_numpy()[indices[name]] for name in indices)
    return np.column_stack(list(of_each))


def _looked_up(process: Any, transform: Callable[[pd.DataFrame], Any]) -> Callable[[Any], Floats]:
    """Return a quick form of a function that gives a number for each selected variable's bin.

    The library takes milliseconds for one row, so it is asked once, about a cell from every bin.
    """
    selected = process.get_support(names=True).tolist()
    variables = map(process.get_binned_variable, selected)
    binnings, examples = zip(*map(_binning, variables), strict=True)
    most = max(map(len, examples))
    columns = {
        name: pd.Series(np.resize(cells, most), dtype=cells.dtype)
        for name, cells in zip(selected, examples, strict=True)
    }
    rows = pd.DataFrame(columns).reindex(columns=process.variable_names)
    table = np.asarray(transform(rows), np.float64)  # (bins, variables)

    def features(given: pd.DataFrame) -> Floats:
        places = dict(zip(given.columns.tolist(), count()))
        bins = binned(given, [places[name] for name in selected], binnings)
        found: Floats = table[bins.T, np.arange(len(selected))]
        return found

    return features


def _binning(variable: Any) -> tuple[Binning, Any]:
    """Return a variable's bins, and an array with a cell from each."""
    _check_own(variable, *_STEPWISE)
    if _is_categorical(variable):
        known = _categories(variable)
        members = Members(dict(zip(known, count(1))), unseen=len(known) + 1)
        return members, np.array([np.nan, *known, _UNSEEN], object)
    edges, special = np.asarray(variable.splits, np.float64), _special_codes(variable)
    if any(isinstance(code, str) for code in special):
        raise NoStructure(f"{brief(variable.name)} holds numbers, but has words as special codes")
    lowest = []
    for number in (-np.inf, *edges):
        while number in special:
            number = np.nextafter(number, np.inf)
        lowest.append(number)
    intervals = Intervals(edges, dict(zip(special, count(len(lowest) + 1))))
    return intervals, np.array([np.nan, *lowest, *special], np.float64)
