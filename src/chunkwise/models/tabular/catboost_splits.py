"""The splits in CatBoost's JSON, and the features that they read of numbers and categories."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from chunkwise.arrays import Floats, Indices
from chunkwise.attribution.trees.ensemble import Ensemble
from chunkwise.errors import ModelError, brief
from chunkwise.models.tabular.cityhash import city_hash
from chunkwise.models.tabular.counters import (
    EQUAL,
    HASH,
    NO_KEY,
    OVER,
    OVER_OR_MISSING,
    Counter,
    Counters,
    CounterSplit,
    Element,
    Keys,
    one_hot,
)
from chunkwise.models.tabular.inputs import as_pandas, input_values
from chunkwise.models.tabular.structure import Structure, unsupported

_Json = dict[str, Any]
_FEW_ROWS = 16  # up to here, one array of objects is quicker than asking pandas for each column


class SplitReader:
    """Numbers the features as splits are read: a column of numbers, or else a 0/1 for a split."""

    def __init__(self, info: _Json, tables: Mapping[str, _Json]) -> None:
        self._floats = {it["feature_index"]: it for it in info.get("float_features", [])}
        categories = info.get("categorical_features", [])
        self._places = {it["feature_index"]: it["flat_feature_index"] for it in categories}
        # Splits are numbered through the numbers' borders, the one-hot values, then the counters.
        first = sum(len(it["borders"] or ()) for it in self._floats.values())
        first += sum(len(it.get("values", ())) for it in categories)
        parsed = {name: _parsed(table) for name, table in tables.items()}
        counted: list[CounterSplit] = []
        for it in info.get("ctrs", []):
            keys, counts = parsed[it["identifier"]]
            values = _values(it, counts, tables[it["identifier"]]["counter_denominator"])
            counter = Counter(tuple(map(self._element, it["elements"])), keys, values)
            counted += [CounterSplit(counter, _single(border)) for border in it["borders"] or ()]
        self._counted = dict(enumerate(counted, first))
        self._known: dict[int, tuple[int, float, bool]] = {}  # by the split's number
        self._numbers: dict[int, int] = {}  # each input's feature
        self._splits: dict[int, CounterSplit] = {}  # by feature

    def read(self, split: _Json) -> tuple[int, float, bool]:
        """Return a split's feature and threshold, and whether missing cells go left."""
        if split["split_index"] not in self._known:
            self._known[split["split_index"]] = self._first_read(split)
        return self._known[split["split_index"]]

    def _first_read(self, split: _Json) -> tuple[int, float, bool]:
        feature = len(self._numbers) + len(self._splits)
        if split["split_type"] == "FloatFeature":
            place, kind, border = self._over(split)
            return self._numbers.setdefault(place, feature), border, kind == OVER
        if split["split_type"] == "OneHotFeature":
            place = self._places[split["cat_feature_index"]]
            self._splits[feature] = one_hot(place, split["value"])
        else:
            self._splits[feature] = self._counted[split["split_index"]]
        return feature, 0.5, True

    def _over(self, split: _Json) -> Element:
        number = self._floats[split["float_feature_index"]]
        is_highest = number["has_nans"] and number["nan_value_treatment"] == "AsTrue"
        kind = OVER_OR_MISSING if is_highest else OVER
        return Element(number["flat_feature_index"], kind, _single(split["border"]))

    def _element(self, element: _Json) -> Element:
        if element["combination_element"] == "float_feature":
            return self._over(element)
        place = self._places[element["cat_feature_index"]]
        if element["combination_element"] == "cat_feature_value":
            return Element(place, HASH)
        return Element(place, EQUAL, element["value"])

    def structure(self, ensemble: Ensemble) -> Structure:
        """Complete the trees whose splits were read. They use every feature, so numbers stay."""
        plain = np.array([*self._numbers], np.intp)
        if not self._splits:
            return Structure(ensemble, lambda given: input_values(given, plain, np.float32), plain)
        counted = {it.input for split in self._splits.values() for it in split.counter.projection}
        categorical = counted & {*self._places.values()}
        numbers = np.array([*plain, *sorted(counted - categorical - {*plain})], np.intp)
        categories = np.array(sorted(categorical), np.intp)
        counters = Counters(
            self._splits,
            np.concatenate([numbers, categories]),
            lambda given: _cells(given, numbers, categories),
        )
        of_numbers = np.array([*self._numbers.values()], np.intp)
        sources = np.empty(len(plain) + len(self._splits), np.intp)
        sources[of_numbers] = plain
        sources[[*self._splits]] = [*map(counters.source, self._splits)]

        def features(given: Any) -> Floats:
            cells = counters.cells(given)
            found = np.empty((len(sources), len(cells)))
            found[of_numbers] = cells[:, : len(plain)].T
            counters.fill(found, cells)
            return found.T

        return Structure(ensemble, features, sources, joint=counters if counters.inputs else None)


def _single(number: float) -> float:
    return float(np.float32(number))


def _parsed(table: _Json) -> tuple[Keys, Floats]:
    """Return a table's keys, and their counts with a row of zeros after them for any other key."""
    flat, stride = table["hash_map"], table["hash_stride"]
    keys = np.array([*map(int, flat[::stride])], np.uint64)
    counts = np.array([[*flat[at::stride], 0] for at in range(1, stride)], np.float64).T
    is_real = keys != NO_KEY
    return keys[is_real], counts[np.append(is_real, True)]


def _values(counter: _Json, counts: Floats, denominator: int) -> NDArray[np.float32]:
    """Work a counter out in single precision, step by step as CatBoost does: borders lie close."""
    kind, target = counter["ctr_type"], counter["target_border_idx"]
    if kind == "Borders":
        part, whole = counts[:, target + 1 :].sum(axis=1), counts.sum(axis=1)
    elif kind == "Buckets":
        part, whole = counts[:, target], counts.sum(axis=1)
    elif kind in ("Counter", "FeatureFreq"):
        part, whole = counts[:, 0], np.full(len(counts), denominator)
    elif kind in ("BinarizedTargetMeanValue", "FloatTargetMeanValue"):
        part, whole = counts.T
    else:
        raise unsupported(f"it has counters of an unknown type, {kind}")
    names = "prior_numerator", "prior_denomerator", "shift", "scale"  # its own spelling
    above, below, shift, scale = (np.float32(counter[name]) for name in names)
    with np.errstate(divide="ignore", invalid="ignore"):
        share = (part.astype(np.float32) + above) / (whole.astype(np.float32) + below)
        return np.asarray((share + shift) * scale, np.float32)


def _cells(given: Any, numbers: Indices, categories: Indices) -> Floats:
    """Return some inputs that are numbers, and then the hashes of some that are categories."""
    given = as_pandas(given)
    is_frame = isinstance(given, pd.DataFrame)
    if is_frame and len(given) > _FEW_ROWS:
        plain = input_values(given, numbers, np.float32)
        hashes = np.array([_hashes(given.iloc[:, place]) for place in categories]).T
        return np.hstack([plain, hashes])
    given = given.to_numpy(object) if is_frame else np.asarray(given, object)
    picked, found = given[:, numbers], np.empty((len(given), len(numbers) + len(categories)))
    picked[pd.isna(picked)] = np.nan
    with np.errstate(over="ignore"):
        found[:, : len(numbers)] = picked.astype(np.float32)
    picked = given[:, categories]
    is_few = len(given) <= _FEW_ROWS
    hashed = np.array([*map(_hash, picked.flat)]) if is_few else _hashes(picked.ravel())
    found[:, len(numbers) :] = hashed.reshape(picked.shape)
    return found


def _hashes(cells: Any) -> Floats:
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    return np.asarray(np.array([*map(_hash, distinct.tolist())], np.float64)[codes])


def _hash(category: object) -> int:
    """Return the low 32 bits of the hash of a category's text, with a sign as CatBoost has them."""
    if isinstance(category, str):
        text = category.encode()
    elif isinstance(category, bytes):
        text = category
    elif isinstance(category, Integral | np.bool_):
        text = b"%d" % int(category)
    else:
        raise ModelError(
            f"CatBoost takes text or whole numbers as categories, but got {brief(category)}."
        )
    return (city_hash(text) + 2**31) % 2**32 - 2**31
