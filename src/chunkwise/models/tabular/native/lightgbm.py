"""LightGBM's Booster, and its text file."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from chunkwise.errors import ModelError, listed, needing
from chunkwise.models.outputs import Kind
from chunkwise.models.tabular.columns import Categories, ColumnInput, Numbers, Schema, are_made_up
from chunkwise.models.tabular.native.predictor import Predictor, numbered

_CLASSIFYING = ("binary", "multiclass", "multiclassova")
_KINDS: dict[str, Kind] = {
    **dict.fromkeys((*_CLASSIFYING, "cross_entropy"), "probabilities"),
    **dict.fromkeys(("regression", "regression_l1", "huber", "fair", "quantile", "mape"), "scores"),
    **dict.fromkeys(("poisson", "gamma", "tweedie", "lambdarank", "rank_xendcg"), "scores"),
}


def is_native(model: object) -> bool:
    return hasattr(model, "model_to_string")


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
    text = booster.model_to_string(num_iteration=1)
    objective = (_entry(text, "objective=") or "custom").split()[0]
    slope = re.search(r"sigmoid:(\S+)", _entry(text, "objective="))
    factor = float(slope[1]) if slope else 1.0
    if "\naverage_output\n" in text:  # a random forest's raw score is its trees' sum
        factor /= (
            booster.best_iteration if booster.best_iteration > 0 else booster.current_iteration()
        )
    return Predictor(
        "LightGBM model",
        objective,
        _KINDS.get(objective),
        booster.predict,
        lambda rows: factor * booster.predict(rows, raw_score=True),
        numbered(booster.num_model_per_iteration()) if objective in _CLASSIFYING else None,
        are_apart=objective == "multiclassova",
    )


def schema(model: Any) -> Schema | None:
    booster = model if is_native(model) else getattr(model, "booster_", None)
    if booster is None:
        return None
    names, text = booster.feature_name(), booster.model_to_string(num_iteration=1)
    ranges = enumerate(_entry(text, "feature_infos=").split())
    declared = {at for at, values in ranges if values != "none" and not values.startswith("[")}
    stated = re.split(r"[,\]]", _entry(text, "[categorical_feature: "))
    declared |= {int(at) for at in stated if at.isdigit()}
    # A list for each pandas category, in order. Which columns those were is not recorded.
    lists = booster.pandas_categorical or []
    takes: dict[int, ColumnInput] = {
        at: Numbers(are_codes=at in declared) for at in range(len(names))
    }
    return Schema(
        names,
        len(names),
        is_named=not are_made_up(names, "", "Column_"),
        takes=takes | (_paired(declared, lists) if len(declared) == len(lists) else {}),
        takes_for=partial(_takes_for, takes, declared, lists) if lists else None,
        needs_frame=bool(lists),
    )


def _takes_for(
    numbers: dict[int, ColumnInput], declared: set[int], lists: list[list[Any]], rows: pd.DataFrame
) -> Mapping[int, ColumnInput]:
    """An ordered category has a list and is not declared; numbered ones are declared without."""
    dtypes = list(rows.dtypes)
    typed = {at for at, dtype in enumerate(dtypes) if not pd.api.types.is_numeric_dtype(dtype)}
    for places in (declared, typed, typed | declared):
        if len(places) != len(lists) or not typed <= places:
            continue
        paired = _paired(places, lists)
        if all(at in declared or _could_be(paired[at], rows.iloc[:, at]) for at in places):
            return numbers | paired
    if len(declared) == len(lists):  # then there is text among numbers, which they refuse
        return numbers | _paired(declared, lists)
    raise ModelError(
        f"This LightGBM model records the categories of {len(lists)} of its columns, but not of "
        f"which: {listed([each[:3] for each in lists], 4)}. Give just those columns as text or as "
        "pandas categories (on the command line, name them in --categorical)."
    )


def _could_be(categories: Categories, column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype) or column.isna().all():
        return True
    is_text = any(isinstance(each, str) for each in categories.known)
    return is_text or bool((categories.codes(column) >= 0).any())


def _paired(places: set[int], lists: Sequence[list[Any]]) -> dict[int, Categories]:
    pairs = zip(sorted(places), lists, strict=True)
    return {at: Categories(known, unseen_is_missing=True) for at, known in pairs}


def _entry(text: str, start: str) -> str:
    found = re.search(rf"(?m)^{re.escape(start)}(.*)$", text)
    return found[1] if found else ""
