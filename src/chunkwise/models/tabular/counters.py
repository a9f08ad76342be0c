"""CatBoost's splits on categories, each as a feature of 0 or 1, on whole rows and on mixed ones.

A counter (CTR) is a statistic of the training rows that are alike in a *projection*: some
categories, and the outcomes of some splits. It is looked up by a key, which CatBoost makes by
folding those *elements* into a hash. That fold is a weighted sum modulo 2**64, so a mixed row's key
is the part from the explained row plus the part from the background's row.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from chunkwise.arrays import Floats, Indices
from chunkwise.attribution.trees.bits import Bits, words_for
from chunkwise.compiled import compiled
from chunkwise.models.tabular.structure import SEVERAL

Keys = NDArray[np.uint64]
Records = NDArray[np.void]

# An element is a category's hash, or whether a cell equals a hash, or whether it is over a border.
HASH, EQUAL, OVER, OVER_OR_MISSING = range(4)
_MULTIPLIER = 0x4906BA494954CB65
NO_KEY = np.uint64(2**64 - 1)  # marks an empty slot, in CatBoost's export as here

# Fields named "start" and "stop" give a record's run of items in another array.
_TERM = np.dtype([("column", "i8"), ("kind", "i8"), ("operand", "f8"), ("weight", "u8")])
_PROJECTION = np.dtype([("start", "i8"), ("stop", "i8"), ("table", "i8"), ("slots", "i8")])
_SPLIT = np.dtype([("projection", "i8"), ("values", "i8"), ("border", "f8"), ("result", "i8")])
_CLASS = np.dtype([("key", "u8"), ("start", "i8"), ("stop", "i8")])
_RUN = np.dtype([("start", "i8"), ("stop", "i8")])


class Element(NamedTuple):
    input: int
    kind: int
    operand: float = 0.0


Projection = tuple[Element, ...]


@dataclass(frozen=True, eq=False)
class Counter:
    projection: Projection
    keys: Keys
    values: NDArray[np.float32]  # for each key, and then for any other


class CounterSplit(NamedTuple):
    """A feature that is 1 where a counter is over a border."""

    counter: Counter
    border: float


def one_hot(place: int, category: int) -> CounterSplit:
    """Return the test for one category, as a split on a counter that knows no other."""
    key = np.array([category * _MULTIPLIER**2 % 2**64], np.uint64)
    return CounterSplit(Counter((Element(place, HASH),), key, np.array([1, 0], np.float32)), 0.5)


class Counters:
    """A model's splits on counters, by feature. Those of several inputs are its ``JointFeatures``.

    ``cells`` gives (rows, ``places``): each category as its hash, and each number as a float32.
    """

    def __init__(
        self, splits: Mapping[int, CounterSplit], places: Indices, cells: Callable[[Any], Floats]
    ) -> None:
        self._splits, self._read = splits, cells
        self._column = {place: column for column, place in enumerate(places.tolist())}
        self._made_from = {
            feature: tuple(sorted({element.input for element in split.counter.projection}))
            for feature, split in splits.items()
        }
        self.inputs: Mapping[int, tuple[int, ...]] = {
            feature: it for feature, it in self._made_from.items() if len(it) > 1
        }

        sharing: dict[Projection, list[Counter]] = defaultdict(list)
        for counter in dict.fromkeys(split.counter for split in splits.values()):
            sharing[counter.projection].append(counter)
        self._number = {projection: at for at, projection in enumerate(sharing)}
        tables, values = [], dict[Any, Any]()
        for counters in sharing.values():
            table, by_counter = _hash_table(counters)
            tables.append(table)
            values |= by_counter
        self._keys, self._values = np.concatenate(tables), np.concatenate([*values.values()])
        self._terms, runs = self._laid_out([(it, _inputs(it)) for it in sharing])
        self._projections = _records(
            _PROJECTION, runs["start"], runs["stop"], _runs(tables)["start"], [*map(len, tables)]
        )
        start_of = dict(zip(values, _runs(values.values())["start"], strict=True))
        self._by_feature = {
            feature: (self._number[counter.projection], start_of[counter], border, feature)
            for feature, (counter, border) in splits.items()
        }
        self._in_order = np.array(sorted(self._by_feature.values()), _SPLIT)

    def source(self, feature: int) -> int:
        return SEVERAL if feature in self.inputs else self._made_from[feature][0]

    def cells(self, given: Any) -> Floats:
        return self._read(given)

    def fill(self, features: Floats, cells: Floats) -> None:
        """Write the splits' outcomes into ``features``, which is (features, rows)."""
        tables = self._projections, self._keys, self._values
        _fill(features, np.ascontiguousarray(cells), self._in_order, self._terms, *tables)

    def against(
        self, background: Floats, mixtures: Sequence[tuple[int, tuple[int, ...]]]
    ) -> Callable[[Floats], Bits]:
        """Return a function from a row's cells to the background rows that each mixture sends left.

        A *cut* is a projection with the inputs that are kept. Background rows that are alike in its
        other elements form a class, which needs only one look-up for all the splits on it.
        """
        background, words = np.ascontiguousarray(background), words_for(len(background))
        cuts: dict[tuple[Projection, frozenset[int]], int] = {}
        asked = []
        for at, (feature, kept) in enumerate(mixtures):
            cut = self._splits[feature].counter.projection, frozenset(kept)
            _, values, border, _ = self._by_feature[feature]
            asked.append((cuts.setdefault(cut, len(cuts)), values, border, at))
        if not (asked and words):
            return lambda _: np.zeros((len(asked), words), np.uint64)
        splits = np.array(sorted(asked), _SPLIT)  # in which a "projection" is now a cut

        terms, runs = self._laid_out(cuts)
        projections = self._projections[[self._number[projection] for projection, _ in cuts]]
        projections["start"], projections["stop"] = runs["start"], runs["stop"]
        partitions, classes = _Partitions(background, self._column), []
        for projection, inputs in cuts:
            hidden = _inputs(projection) - inputs
            examples, members = partitions.by(
                frozenset(it for it in projection if it.input in hidden)
            )
            keys = _keys(self._laid_out([(projection, hidden)])[0], background[examples])
            classes.append(_records(_CLASS, keys, members["start"], members["stop"]))
        of_background = _runs(classes), np.concatenate(classes), *partitions.members()
        of_model = splits, terms, projections, self._keys, self._values

        def going_left(cells: Floats) -> Bits:
            found = np.zeros((len(splits), words), np.uint64)
            _mix(found, np.reshape(cells, len(self._column)), *of_model, *of_background)
            return found

        return going_left

    def _laid_out(
        self, parts: Iterable[tuple[Projection, frozenset[int]]]
    ) -> tuple[Records, Records]:
        """Return the terms that some inputs add to each projection's key, and each one's run."""
        terms = [
            [
                (self._column[place], kind, operand, pow(_MULTIPLIER, len(whole) - at + 1, 2**64))
                for at, (place, kind, operand) in enumerate(whole)
                if place in inputs
            ]
            for whole, inputs in parts
        ]
        return np.array([*chain.from_iterable(terms)], _TERM), _runs(terms)


class _Partitions:
    """The background's rows in classes, each kept as the words of its bitset that are not zero.

    So a partition never takes more words than there are rows, however many classes it has.
    """

    def __init__(self, background: Floats, column: Mapping[int, int]) -> None:
        self._background, self._column = background, column
        self._codes: dict[Element, Indices] = {}
        self._known: dict[frozenset[Element], tuple[Indices, Records]] = {}
        self._words: list[tuple[NDArray[np.int32], Bits]] = []
        self._stored = 0

    def by(self, elements: frozenset[Element]) -> tuple[Indices, Records]:
        """Return a row of each class that is alike in some elements, and its run in ``members``."""
        if elements not in self._known:
            codes, *others = map(self._coded, elements)
            for other in others:
                codes = pd.factorize(codes * (other.max() + 1) + other)[0]
            examples, stops, places, bits = _gathered(codes)
            starts = np.append(0, stops[:-1])
            runs = _records(_RUN, self._stored + starts, self._stored + stops)
            self._known[elements] = examples, runs
            self._words.append((places, bits))
            self._stored += len(bits)
        return self._known[elements]

    def members(self) -> tuple[NDArray[np.int32], Bits]:
        """Return each word's place in its bitset, and the word."""
        places, bits = map(np.concatenate, zip(*self._words, strict=True))
        return places, bits

    def _coded(self, element: Element) -> Indices:
        if element not in self._codes:
            term = np.array([(self._column[element.input], *element[1:], 1)], _TERM)
            self._codes[element] = pd.factorize(_keys(term, self._background))[0]
        return self._codes[element]


def _inputs(projection: Projection) -> frozenset[int]:
    return frozenset(element.input for element in projection)


def _records(dtype: np.dtype[np.void], *fields: Any) -> Records:
    found = np.empty(len(fields[0]), dtype)
    for name, field in zip(dtype.names or (), fields, strict=True):
        found[name] = field
    return found


def _runs(parts: Iterable[Any]) -> Records:
    """Return where each part lies once they are joined."""
    ends = np.cumsum([0, *map(len, parts)])
    return _records(_RUN, ends[:-1], ends[1:])


def _hash_table(counters: list[Counter]) -> tuple[Keys, dict[Counter, NDArray[np.float32]]]:
    """Put one projection's keys in a table that is at most half full, with its counters by slot.

    The search for an unseen key ends at an empty slot, which holds the value for such keys.
    """
    count = len(pd.unique(np.concatenate([counter.keys for counter in counters])))
    table, values = np.full(2 << (count - 1).bit_length(), NO_KEY), {}
    for counter in counters:
        slots = _insert(table, counter.keys)
        values[counter] = np.full(len(table), counter.values[-1])
        values[counter][slots] = counter.values[:-1]
    return table, values


@compiled
def _slot(keys: Keys, table: int, slots: int, key: np.uint64) -> int:
    """Return the slot that has a key, or else the empty one where it would go."""
    slot = int(key >> np.uint64(33)) & (slots - 1)
    while keys[table + slot] != key and keys[table + slot] != NO_KEY:
        slot = (slot + 1) & (slots - 1)
    return slot


@compiled
def _insert(table: Keys, keys: Keys) -> Indices:
    slots = np.empty(len(keys), np.intp)
    for at in range(len(keys)):
        slots[at] = _slot(table, 0, len(table), keys[at])
        table[slots[at]] = keys[at]
    return slots


@compiled
def _term(term: Any, cell: float) -> Any:
    if term.kind == HASH:
        return term.weight * np.uint64(np.int64(cell))  # a hash is signed
    if term.kind == EQUAL:
        return term.weight * np.uint64(cell == term.operand)
    is_over = (cell > term.operand) | ((term.kind == OVER_OR_MISSING) & np.isnan(cell))
    return term.weight * np.uint64(is_over)


@compiled
def _keys(terms: Records, cells: Floats) -> Keys:
    keys = np.zeros(len(cells), np.uint64)
    for term in terms:
        for row in range(len(cells)):
            keys[row] += _term(term, cells[row, term.column])
    return keys


@compiled
def _fill(
    features: Floats,
    cells: Floats,
    splits: Records,
    terms: Records,
    projections: Records,
    keys: Keys,
    values: NDArray[np.float32],
) -> None:
    slots, last = np.empty(len(cells), np.intp), -1
    for split in splits:
        if split.projection != last:
            last, it = split.projection, projections[split.projection]
            for row, key in enumerate(_keys(terms[it.start : it.stop], cells)):
                slots[row] = _slot(keys, it.table, it.slots, key)
        for row in range(len(cells)):
            features[split.result, row] = values[split.values + slots[row]] > split.border


@compiled
def _gathered(codes: Indices) -> tuple[Indices, Indices, NDArray[np.int32], Bits]:
    """Return a row of each class, where its words stop, and the words' places and bits."""
    count = codes.max() + 1
    examples, sizes = np.full(count, -64, np.intp), np.zeros(count, np.intp)
    for row, code in enumerate(codes):
        sizes[code] += examples[code] >> 6 != row >> 6
        examples[code] = row
    stops, latest = np.cumsum(sizes), np.full(count, -1, np.intp)
    places, bits = np.empty(stops[-1], np.int32), np.zeros(stops[-1], np.uint64)
    for row, code in enumerate(codes):
        sizes[code] -= latest[code] != row >> 6  # now the words that are still to come
        latest[code] = row >> 6
        at = stops[code] - sizes[code] - 1
        places[at] = row >> 6
        bits[at] |= np.uint64(1) << np.uint64(row & 63)
    return examples, stops, places, bits


@compiled
def _mix(
    found: Bits,
    cells: Floats,
    splits: Records,
    terms: Records,
    cuts: Records,
    keys: Keys,
    values: NDArray[np.float32],
    classes_of: Records,
    classes: Records,
    places: NDArray[np.int32],
    bits: Bits,
) -> None:
    """Fill ``found``, (mixtures, words). ``splits`` are sorted by cut, counter and border.

    A class joins only the first split of a counter that sends it left. The splits on the higher
    borders then take it over from the one before, so many borders cost little more than one.
    """
    most = 0
    for run in classes_of:
        most = max(most, run.stop - run.start)
    slots, first, last = np.empty(most, np.intp), 0, -1
    while first < len(splits):
        number, start, stop = splits[first].projection, splits[first].values, first + 1
        while stop < len(splits) and splits[stop].projection == number:
            if splits[stop].values != start:
                break
            stop += 1
        cut, run = cuts[number], classes_of[number]
        if number != last:
            last, kept = number, np.uint64(0)
            for at in range(cut.start, cut.stop):
                kept += _term(terms[at], cells[terms[at].column])
            for at in range(run.start, run.stop):
                slots[at - run.start] = _slot(keys, cut.table, cut.slots, kept + classes[at].key)
        for at in range(run.start, run.stop):
            value, level = values[start + slots[at - run.start]], first
            while level < stop and value > splits[level].border:
                level += 1
            if level < stop:
                mixture = splits[level].result
                for word in range(classes[at].start, classes[at].stop):
                    found[mixture, places[word]] |= bits[word]
        for level in range(first + 1, stop):
            mixture, lower = splits[level].result, splits[level - 1].result
            for word in range(found.shape[1]):
                found[mixture, word] |= found[lower, word]
        first = stop
