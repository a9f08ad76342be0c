"""What ``vary`` allows each column: a list of readable values, and what a move to each counts."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from math import ceil, floor, inf, isnan
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from chunkwise.arrays import Floats
from chunkwise.errors import InputError, brief, check_choice, find_name, listed
from chunkwise.explanation.recourse import in_full
from chunkwise.files.rows import as_text
from chunkwise.models.tabular.columns import NumberScale
from chunkwise.models.tabular.reader import RowReader

# Without a charge for each column, the smallest change would often nudge many by a step or two.
_FOR_A_COLUMN = 0.1
_FOR_ANOTHER_KIND = 1.0  # a new category, or a value for a missing cell
_STEPS_FROM_MIDDLE = 5000  # further out, steps are ten times as long, and so on
_MOST_VALUES = 100_000  # of a column whose step is given
_MOST_COLUMNS, _MOST_IN_ALL = 50, 500_000
_SIGNS = {"down": -1, "up": 1, "any": 0}
_KEYS = ("direction", "min", "max", "step", "values", "fill")
_EXAMPLE = '{"amount": "down", "debt": (20, 45), "security": ["car", "house"]}'


@dataclass(frozen=True, eq=False)
class Allowed:
    """The values that one column may be given."""

    column: Hashable
    values: NDArray[Any]  # numbers in ascending order, or categories
    words: str
    fills: bool  # whether a missing cell may be given a value
    scale: NumberScale | None = None  # categories have none
    sign: int = 0  # of a move; 0 allows both

    def value(self, at: int) -> Any:
        [value] = self.values[at : at + 1].tolist()
        return int(value) if self.scale and value.is_integer() else value

    def sizes(self, own: Any) -> Floats:
        """Return the size of the move from a row's cell to each value, or infinity if barred."""
        if pd.isna(own) and not self.fills:
            return np.full(len(self.values), inf)
        if self.scale is None:
            is_own = [not pd.isna(own) and value == own for value in self.values]
            return np.where(is_own, inf, _FOR_A_COLUMN + _FOR_ANOTHER_KIND)
        if pd.isna(own):
            distances = abs(self.values - self.scale.middle) / self.scale.spread
            return np.asarray(_FOR_A_COLUMN + _FOR_ANOTHER_KIND + distances)
        if not isinstance(
            own, Real | Decimal | np.bool_
        ):  # a word among the numbers, such as "n/a"
            return np.full(len(self.values), inf)
        # In single precision, the 0.1 that was meant is held as 0.10000000149.
        moves = self.values - float(str(own) if isinstance(own, np.float32) else own)
        sizes: Floats = _FOR_A_COLUMN + abs(moves) / self.scale.spread
        sizes[(moves == 0) | (self.sign * moves < 0)] = inf
        return sizes


def read_vary(vary: object, reader: RowReader, protected: Collection[str]) -> list[Allowed]:
    """Return what is allowed, in the model's order of columns."""
    if not isinstance(vary, Mapping) or not vary:
        raise InputError(
            f"`vary=` must say how each column may change, as in {_EXAMPLE}, not {brief(vary)}."
        )
    names, rules = {str(column): column for column in reader.types}, {}
    for name, rule in vary.items():
        try:
            column = names[find_name("column", name, names)]
        except InputError as error:
            raise InputError(f"Only a column that the model reads can vary. {error}") from None
        if str(column) in protected:
            raise InputError(
                f"{brief(column)} is protected, so it cannot vary; take it out of vary."
            )
        if column in rules:
            raise InputError(f"{brief(column)} is given two ways to vary; give it one.")
        rules[column] = rule
    found = []
    for column in filter(rules.__contains__, reader.types):
        try:
            found.append(_allowed(column, rules[column], reader))
        except InputError as error:
            raise InputError(f"{brief(column)} cannot vary as it is told to. {error}") from None
    if len(found) > _MOST_COLUMNS or sum(len(each.values) for each in found) > _MOST_IN_ALL:
        raise InputError(
            f"At most {_MOST_COLUMNS} columns can vary, with {_MOST_IN_ALL:,} values in all; name "
            "fewer, or give them larger steps."
        )
    return found


def _allowed(column: Hashable, rule: object, reader: RowReader) -> Allowed:
    scale, seen = reader.facts[column].scale, list(reader.facts[column].categories)
    is_category = bool(seen)
    if not (seen or scale):
        raise InputError(
            "The background has neither numbers nor categories there, so leave it out; or an "
            "earlier chunkwise saved this explainer, so make it again."
        )
    table = _as_table(rule, is_category)
    direction = table.get("direction", "any")
    check_choice("direction", direction, _SIGNS)
    fills = table.get("fill", direction == "any")
    if not isinstance(fills, bool):
        raise InputError(f"Its fill must be true or false, not {brief(fills)}.")
    if "values" in table and not (_is_list(table["values"]) and len(table["values"])):
        raise InputError(f"Its values must be a list of some, not {brief(table['values'])}.")
    if is_category:
        is_ordered = direction != "any" or bool(table.keys() & {"min", "max", "step"})
        if not is_ordered:
            return _categories(column, table, seen, fills)
        if scale is None or not all(map(_is_number, seen)):
            raise InputError(
                'It holds categories, which have no order; give "any", or list some of '
                f"{listed(sorted(seen, key=as_text))}."
            )
        table = {"values": seen, **table}  # numbers that the model takes as categories
    assert scale is not None
    values, words = _numbers(table, scale)
    words = words if direction == "any" else f"{direction}, {words}"
    return Allowed(column, values, words, fills, scale, _SIGNS[direction])


def _as_table(rule: Any, is_category: bool) -> Mapping[str, Any]:
    if isinstance(rule, Mapping):
        for key in rule:
            check_choice("key", key, _KEYS)
        return rule
    if isinstance(rule, str) and (rule in _SIGNS or not is_category):
        return {"direction": rule}
    is_pair = isinstance(rule, tuple | list) and len(rule) == 2
    is_range = is_pair and all(end is None or _is_number(end) for end in rule)
    # A tuple of two numbers is surely meant as a range, even where the numbers are categories.
    if is_range and (isinstance(rule, tuple) or not is_category):
        return {key: end for key, end in zip(("min", "max"), rule, strict=True) if end is not None}
    if is_category:
        return {"values": rule if _is_list(rule) else [rule]}
    raise InputError(
        'Give "down", "up", "any", a range such as [20, 45], or a table such as '
        f'{{"values": [12, 24, 36]}}, not {brief(rule)}.'
    )


def _categories(
    column: Hashable, table: Mapping[str, Any], seen: list[Any], fills: bool
) -> Allowed:
    by_text = {as_text(each): each for each in sorted(seen, key=as_text)}
    names = list(by_text)
    if "values" in table:
        asked = {find_name("category", as_text(each), by_text) for each in table["values"]}
        names = [name for name in names if name in asked]
    words = " or ".join(names) if "values" in table else "any category"
    return Allowed(column, np.fromiter(map(by_text.get, names), object), words, fills)


def _numbers(table: Mapping[str, Any], scale: NumberScale) -> tuple[Floats, str]:
    """Return the allowed numbers, and the same in words."""
    stated = [table[key] for key in ("min", "max", "step") if key in table]
    if wrong := [it for it in (*stated, *table.get("values", ())) if not _is_number(it)]:
        raise InputError(f"It holds numbers, and {brief(wrong[0])} is not one.")
    known = f"The background's numbers run from {in_full(scale.low)} to {in_full(scale.high)}"
    low, high = float(table.get("min", -inf)), float(table.get("max", inf))
    if low > high:
        raise InputError(f"Its range runs from {low:g} down to {high:g}; put the lower first.")
    low, high, step = max(low, scale.low), min(high, scale.high), table.get("step")
    if "values" in table:
        values = np.unique(np.array(list(table["values"]), np.float64))
        if step is not None:
            raise InputError("Its values are listed, by you or by the model, so it takes no step.")
        if values[0] < scale.low or values[-1] > scale.high:
            raise InputError(f"{known}; list only values in that range.")
        values = values[(low <= values) & (values <= high)]
    else:
        values = _usual_steps(low, high, scale) if step is None else _given_steps(low, high, step)
    if not len(values):
        raise InputError(f"{known}, and its range allows none; widen it, or give a smaller step.")
    first, last = map(in_full, values[[0, -1]].tolist())
    words = f"between {first} and {last} in steps of {in_full(step or scale.step)}"
    if step is None and np.diff(values).max(initial=0) > 2 * scale.step:
        words += ", or longer ones far from the median"
    if "values" in table:
        words = " or ".join(map(in_full, values.tolist()))
    if scale.is_whole and (values % 1).any():
        raise InputError("It holds whole numbers, so its values and its step must be whole.")
    return values, words


def _given_steps(low: float, high: float, step: float) -> Floats:
    if not 0 < step < inf:
        raise InputError(f"Its step must be a number above 0, not {step}.")
    if (high - low) / step > _MOST_VALUES:
        raise InputError(
            f"Steps of {step:g} make over {_MOST_VALUES:,} values; give a larger step, or a min "
            "and a max."
        )
    return _multiples(low, high, Decimal(str(step)))


def _usual_steps(low: float, high: float, scale: NumberScale) -> Floats:
    """Lengthen the steps far from the median, so that an outlier does not make millions."""
    parts, step = [], Decimal(str(scale.step))
    while True:
        reach = float(step * _STEPS_FROM_MIDDLE)
        near = max(low, scale.middle - reach), min(high, scale.middle + reach)
        parts.append(_multiples(*near, step))
        if near == (low, high):
            return np.unique(np.concatenate(parts))
        step *= 10


def _multiples(low: float, high: float, step: Decimal) -> Floats:
    """Return the floats that the multiples are read as: 0.3, and not 3 × 0.1."""
    if low > high:
        return np.empty(0)
    first, last = ceil(Decimal(str(low)) / step), floor(Decimal(str(high)) / step)
    over, under = step.as_integer_ratio()
    return (float(first) + np.arange(last + 1 - first)) * float(over) / float(under)


def _is_number(given: object) -> bool:
    return isinstance(given, Real) and not isinstance(given, bool) and not isnan(given)


def _is_list(given: object) -> bool:
    is_list = isinstance(given, Sequence | set | frozenset | np.ndarray)
    return is_list and not isinstance(given, str)
