"""LightGBM's models, read from the text that it saves them as."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from chunkwise.arrays import Floats
from chunkwise.attribution.trees.ensemble import Ensemble, Tree
from chunkwise.errors import ModelError, listed, needing
from chunkwise.models.outputs import Kind
from chunkwise.models.tabular.inputs import (
    as_pandas,
    categorical_places,
    coded_values,
    codes_of,
)
from chunkwise.models.tabular.libraries import Predictor, is_native, numbered_labels
from chunkwise.models.tabular.schema import Categories, ColumnInput, Numbers, Schema, are_made_up
from chunkwise.models.tabular.structure import Structure, set_bits, unsupported

_CLASSIFYING = ("binary", "multiclass", "multiclassova")
_KINDS: dict[str, Kind] = {
    **dict.fromkeys((*_CLASSIFYING, "cross_entropy"), "probabilities"),
    **dict.fromkeys(("regression", "regression_l1", "huber", "fair", "quantile", "mape"), "scores"),
    **dict.fromkeys(("poisson", "gamma", "tweedie", "lambdarank", "rank_xendcg"), "scores"),
}
_ZERO = float(np.float32(1e-35))  # anything smaller is 0 to LightGBM
# Each input makes three features, since a split may read it in any of three ways.
_PLAIN, _ZERO_IS_MISSING, _CODE = _WAYS = range(3)
# The bits of a split's decision type, and two of the values of the two bits above those.
_IS_CATEGORICAL, _MISSING_GOES_LEFT = 1, 2
_NOTHING_MISSING, _ZERO_MISSING = 0, 1


class _Header:
    """What a Booster's text says of the model as a whole."""

    def __init__(self, booster: Any) -> None:
        self._text = booster.model_to_string(num_iteration=1)
        self.objective, *parameters = self._line("objective=").split() or ["custom"]
        self.outputs: int = booster.num_model_per_iteration()
        # What turns the sum of the trees into logits, or into a regression's raw prediction.
        self.factor = float(dict(it.partition(":")[::2] for it in parameters).get("sigmoid", 1))
        if "\naverage_output\n" in self._text:  # a random forest
            has_best = booster.best_iteration > 0
            self.factor /= booster.best_iteration if has_best else booster.current_iteration()

    def declared_categorical(self) -> set[int]:
        """Return the positions of the columns that were split as categories, or named as such."""
        ranges = enumerate(self._line("feature_infos=").split())
        used = {at for at, values in ranges if values != "none" and not values.startswith("[")}
        stated = re.split(r"[,\]]", self._line("[categorical_feature: "))
        return used | {int(at) for at in stated if at.isdigit()}

    def _line(self, start: str) -> str:
        found = re.search(rf"(?m)^{re.escape(start)}(.*)$", self._text)
        return found[1] if found else ""


def _booster_of(model: Any) -> Any:
    """Return None for an estimator that is not fitted."""
    return model if is_native(model) else getattr(model, "booster_", None)


def read(path: Path) -> object:
    with needing("A LightGBM model", "lightgbm"):
        import lightgbm

    text = path.read_text("utf-8-sig")
    if "\nend of trees" not in text or text.count("\nparameters:") > text.count("end of param"):
        raise ModelError(f"{path} is a LightGBM model that has been cut short; copy it again.")
    # Given the trees' sizes, LightGBM reads them in threads, where any fault ends the process.
    return lightgbm.Booster(model_str=re.sub(r"(?m)^tree_sizes=.*\n", "", text))


def predictor(booster: Any) -> Predictor:
    if type(booster).__name__ == "CVBooster":
        raise ModelError("A CVBooster holds a model for each fold; give one of its boosters.")
    header = _Header(booster)
    objective, factor = header.objective, header.factor
    return Predictor(
        "LightGBM model",
        objective,
        _KINDS.get(objective),
        booster.predict,
        logits=lambda rows: factor * booster.predict(rows, raw_score=True),
        labels=numbered_labels(header.outputs) if objective in _CLASSIFYING else None,
        is_multi_label=objective == "multiclassova",
    )


def schema(model: Any) -> Schema | None:
    if (booster := _booster_of(model)) is None:
        return None
    names, declared = booster.feature_name(), _Header(booster).declared_categorical()
    # A list for each pandas category, in order. Which columns those were is not recorded.
    lists = booster.pandas_categorical or []
    numbers: dict[int, ColumnInput] = {
        at: Numbers(are_codes=at in declared) for at in range(len(names))
    }
    return Schema(
        names,
        len(names),
        is_named=not are_made_up(names, "", "Column_"),
        inputs=numbers | (_paired(declared, lists) if len(declared) == len(lists) else {}),
        inputs_for=partial(_inputs_for, numbers, declared, lists) if lists else None,
        needs_frame=bool(lists),
    )


def _inputs_for(
    numbers: dict[int, ColumnInput], declared: set[int], lists: list[list[Any]], rows: pd.DataFrame
) -> Mapping[int, ColumnInput]:
    """Work out from some rows which columns the lists of categories belong to.

    They need not be the declared ones: an ordered category has a list but is not declared, and
    a column of category numbers is declared but has no list.
    """
    dtypes = list(rows.dtypes)
    typed = {at for at, dtype in enumerate(dtypes) if not pd.api.types.is_numeric_dtype(dtype)}
    for places in (declared, typed, typed | declared):
        if len(places) != len(lists) or not typed <= places:
            continue
        paired = _paired(places, lists)
        if all(at in declared or _could_be(paired[at], rows.iloc[:, at]) for at in places):
            return numbers | paired
    if len(declared) == len(lists):  # a column of numbers holds text, which is refused later
        return numbers | _paired(declared, lists)
    raise ModelError(
        f"This LightGBM model records the categories of {len(lists)} of its columns, but not of "
        f"which: {listed([each[:3] for each in lists], 4)}. Give just those columns as text or as "
        "pandas categories; for a file, name them in `categorical=`."
    )


def _could_be(categories: Categories, column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype) or column.isna().all():
        return True
    is_text = any(isinstance(each, str) for each in categories.known)
    return is_text or bool((categories.codes(column) >= 0).any())


def _paired(places: set[int], lists: Sequence[list[Any]]) -> dict[int, Categories]:
    pairs = zip(sorted(places), lists, strict=True)
    return {at: Categories(known, unseen_is_missing=True) for at, known in pairs}


def structure(model: Any, width: int) -> Structure:
    booster = _booster_of(model)
    header = _Header(booster)
    # Like predict, this stops at the best iteration if there is one.
    _, *blocks = booster.model_to_string().partition("\nend of trees")[0].split("\nTree=")
    trees = [_tree(block, header.factor, at % header.outputs) for at, block in enumerate(blocks)]
    ensemble = Ensemble(trees, np.zeros(header.outputs))
    inputs, way = np.divmod(ensemble.used, len(_WAYS))
    codes = list(map(codes_of, booster.pandas_categorical or []))

    def features(given: Any) -> Floats:
        given = as_pandas(given)
        places = categorical_places(given)
        fitted = dict(zip(places, codes, strict=True)) if places else {}
        is_whole = isinstance(given, np.ndarray) and given.dtype.kind in "iu"
        cells = coded_values(given, inputs, np.float32 if is_whole else np.float64, fitted)
        cells = np.where(abs(cells) <= _ZERO, np.where(way == _ZERO_IS_MISSING, np.nan, 0), cells)
        return np.where(way == _CODE, np.trunc(cells), cells)

    return Structure(ensemble, features, inputs)


def _tree(block: str, factor: float, output: int) -> Tree:
    lines = dict(line.partition("=")[::2] for line in block.split("\n"))
    if lines.get("is_linear", "0") != "0":
        raise unsupported("its trees have a linear model in each leaf")

    def array(name: str, dtype: type = np.intp) -> Any:
        return np.array(lines.get(name, "").split(), dtype)

    value, threshold = array("leaf_value", np.float64), array("threshold", np.float64)
    decision, splits = array("decision_type"), len(value) - 1
    is_category, missing = decision & _IS_CATEGORICAL > 0, decision >> 2 & 3
    way = np.where(missing == _ZERO_MISSING, _ZERO_IS_MISSING, _PLAIN)
    way = np.where(is_category, _CODE, way)
    # A split that was fitted without missing cells takes one for 0.
    goes_left = decision & _MISSING_GOES_LEFT > 0
    missing_left = np.where(missing == _NOTHING_MISSING, threshold >= 0, goes_left) & ~is_category
    words, ends = array("cat_threshold", np.uint32), array("cat_boundaries")

    def with_leaves(of_splits: Any, filler: int = 0) -> Any:
        return np.concatenate([of_splits, np.full(len(value), filler)])

    # LightGBM writes leaf n as ~n. Here the leaves are numbered after the splits.
    left, right = array("left_child"), array("right_child")
    return Tree(
        left=with_leaves(np.where(left < 0, splits + ~left, left), -1),
        right=with_leaves(np.where(right < 0, splits + ~right, right), -1),
        feature=with_leaves(array("split_feature") * len(_WAYS) + way),
        threshold=with_leaves(threshold),
        missing_left=with_leaves(missing_left),
        value=np.concatenate([np.zeros(splits), factor * value]),
        output=output,
        categories={
            node: set_bits(words[ends[int(threshold[node])] : ends[int(threshold[node]) + 1]])
            for node in np.flatnonzero(is_category).tolist()
        },
    )
