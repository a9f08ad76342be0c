"""The inputs of each output of a library's transformer, where its exact type proves them.

Types are compared by name, so that no library is imported for a model that does not use it.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_selection import SelectorMixin

from chunkwise.models.tabular.libraries import package_of

Terms = Iterable[Iterable[int]]  # for each output, the positions of its inputs

_ONE_TO_ONE = {
    "sklearn": {
        *("Binarizer", "MaxAbsScaler", "MinMaxScaler", "OrdinalEncoder", "PowerTransformer"),
        *("QuantileTransformer", "RobustScaler", "StandardScaler"),
    },
    "optbinning": {
        *("ContinuousOptimalBinning", "ContinuousOptimalPWBinning", "MulticlassOptimalBinning"),
        *("OptimalBinning", "OptimalBinningSketch", "OptimalPWBinning"),
    },
    "skrub": {"CheckInputDataFrame", "SquashingScaler"},
}
_CATEGORY_ENCODERS = {
    f"{name}Encoder"
    for name in (
        *("BackwardDifference", "BaseN", "Binary", "CatBoost", "Count", "CountTarget", "GLMM"),
        *("Gray", "Hashing", "Helmert", "JamesStein", "LeaveOneOut", "MEstimate", "MultiHot"),
        *("OneHot", "Ordinal", "Polynomial", "Quantile", "RankHot", "Sum", "Target", "WOE"),
    )
}
# skrub's steps for one column whose result for a cell does not depend on the other rows. Not among
# them are ToCategorical, whose codes do, and GapEncoder, which iterates until a batch converges.
_SKRUB_BY_CELL = {
    *("CatEncoder", "CleanNullStrings", "DatetimeEncoder", "Drop", "DropUninformative"),
    *("DurationToFloat", "MinHashEncoder", "PassThrough", "StringEncoder", "ToDatetime"),
    *("ToFloat", "ToStr"),
}


def terms_of(step: Any, names: Sequence[Hashable] | None, width: int) -> Terms | None:
    """``names`` are those of the step's inputs, unless it is given an array."""
    package, kind = package_of(type(step)), type(step).__name__
    if (package, kind) == ("sklearn", "PolynomialFeatures"):
        return map(np.flatnonzero, step.powers_)
    if (package, kind) == ("chunkwise", "ConstructedFeatures"):
        return (_places(members, step._columns) for members in step.groups_.values())
    if package == "category_encoders" and kind in _CATEGORY_ENCODERS:
        return _of_category_encoder(step, names)
    inputs = _one_input_each(step, names, width)
    return None if inputs is None else ([at] for at in inputs)


def keeps_to_each_row(step: Any) -> bool:
    """Say whether a step that is given one column surely makes a row's outputs from its cell."""
    if package_of(type(step)) == "skrub" and type(step).__name__ in _SKRUB_BY_CELL:
        return True
    return terms_of(step, None, 1) is not None


def _one_input_each(step: Any, names: Sequence[Hashable] | None, width: int) -> Any:
    package, kind, places = package_of(type(step)), type(step).__name__, np.arange(width)
    match package, kind:
        case _ if kind in _ONE_TO_ONE.get(package, ()):
            return places
        case "sklearn", "OneHotEncoder":
            return np.repeat(places, step._n_features_outs)
        case "sklearn", "KBinsDiscretizer":
            return places if step.encode == "ordinal" else np.repeat(places, step.n_bins_)
        case "sklearn", "SplineTransformer" | "TargetEncoder":
            return np.repeat(places, len(step.get_feature_names_out()) // width)
        case "sklearn", "MissingIndicator":
            return step.features_
        case "sklearn", "SimpleImputer":  # it drops the columns that were empty when it was fitted
            is_nan = step.statistics_ != step.statistics_  # not pd.isna: a column of None is kept
            kept = places[step.keep_empty_features | ~is_nan]
            return np.append(kept, step.indicator_.features_) if step.add_indicator else kept
        case "sklearn", _ if isinstance(step, SelectorMixin):
            return step.get_support(indices=True)
        case "chunkwise", "DomainSelector":
            return np.flatnonzero(step.support_)
        case "optbinning", "BinningProcess":
            chosen = step.get_support(indices=True)
            by_name = (step.variable_names[at] for at in chosen)
            return chosen if names is None else _places(by_name, names)
        case "skrub", "SelectCols" | "DropCols" if names is not None:
            return _places(step.columns_ if kind == "SelectCols" else step.kept_cols_, names)
        case "skrub", "SimilarityEncoder":
            return np.repeat(places, [len(each) for each in step.categories_])
    return None


def _of_category_encoder(step: Any, names: Sequence[Hashable] | None) -> Terms | None:
    """Find each output by its name. One that two inputs could have made counts for both."""
    fitted = list(step.feature_names_in_)
    if (
        names not in (None, fitted)
        or callable(step.handle_unknown)
        or callable(step.handle_missing)
    ):
        return None
    inputs = defaultdict(list, {name: [at] for at, name in enumerate(fitted)})
    for name, members in getattr(step, "composite_members_", {}).items():
        inputs[name] += _places(members, fitted)
    given = {name: list(places) for name, places in inputs.items()}
    for column, outputs in _expansions(step):
        for name in outputs:
            inputs[name] += given[column]
    made = list(step.get_feature_names_out())
    return [inputs[name] for name in made] if all(name in inputs for name in made) else None


def _expansions(step: Any) -> Iterable[tuple[Hashable, Iterable[Hashable]]]:
    """Yield each column that an encoder replaces by others, with their names."""
    kind, mapping = type(step).__name__, getattr(step, "mapping", None) or {}
    if kind == "HashingEncoder":
        hashes = [f"col_{at}" for at in range(step.n_components)]
        return [(column, hashes) for column in step.cols]
    if kind == "MultiHotEncoder":
        return [(each["col"], each["columns"]) for each in mapping]
    if kind in ("CatBoostEncoder", "LeaveOneOutEncoder"):  # their tables hold sums and counts
        return []
    pairs = (
        mapping.items()
        if isinstance(mapping, dict)
        else ((it["col"], it["mapping"]) for it in mapping)
    )
    return [(column, table.columns) for column, table in pairs if isinstance(table, pd.DataFrame)]


def _places(wanted: Iterable[Hashable], names: Sequence[Hashable]) -> list[int]:
    place_of = {name: at for at, name in enumerate(names)}
    return [place_of[name] for name in wanted]
