"""The user's word on which columns a step makes each feature from, and a test of that word.

The test can show that a declaration is wrong, and never that it is right: a rule may join two
columns for one pair of values that was not tried. So a result that rests on one says so.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from chunkwise.arrays import Indices, Masks
from chunkwise.errors import InputError, brief, describe, find_name, listed
from chunkwise.notes import Note

Sources = list[frozenset[int]]  # for each feature, the positions of the columns it is made from

_ROWS = 1000  # that are drawn for the test, besides those with an unusual cell
_CHANGES = 1000  # that are tried in all, unless that leaves a column fewer than the least
_LEAST_CHANGES, _MOST_CHANGES = 5, 24  # of one column
_EXAMPLE = '`sources={"LTV": ["LOAN", "VALUE"]}`'


class Declaration:
    """What ``sources=`` declares. Give it to the trace of each pipeline, and then ``conclude``."""

    def __init__(self, declared: Mapping[str, Sequence[str]], columns: Sequence[Hashable]) -> None:
        self._columns = [str(column) for column in columns]
        self._place_of = {name: at for at, name in enumerate(self._columns)}
        self._declared = {
            feature: frozenset(self._place(feature, name) for name in names)
            for feature, names in declared.items()
        }
        self._made: set[str] = set()  # the names of the outputs of every step so far
        self._trusted: list[str] = []  # the steps whose sources are known only by declaration

    def notice(self, step: Any, made: Any) -> None:
        """Take note of a step's features, which may be declared even if there was no need."""
        self._made.update(_feature_names(step, made))

    def tested(self, step: Any, sources: Sources, given: Any, made: Any) -> Sources:
        """Return the declared sources of what a step made, unless the given rows contradict them.

        ``sources`` are those of the step's own inputs.
        """
        kind, names = type(step).__name__, _feature_names(step, made)
        known = {name: frozenset([at]) for name, at in self._place_of.items()}
        if isinstance(given, pd.DataFrame):
            known |= dict(zip(map(str, given.columns), sources, strict=True))
        known |= self._declared
        if missing := [name for name in names if name not in known]:
            raise InputError(self._undeclared(kind, missing, names))
        found = [known[name] for name in names]
        for column, moved in _effects(step, sources, given):
            for at in np.flatnonzero(moved):
                if column not in found[at]:
                    raise InputError(self._contradiction(kind, names[at], found[at], column))
        self._trusted.append(kind)
        return found

    def conclude(self) -> list[Note]:
        """Refuse a declared feature that no step makes. Return a note if one was relied on."""
        if unmade := [name for name in self._declared if name not in self._made]:
            near = get_close_matches(unmade[0], self._made, n=1)
            raise InputError(
                f"`sources=` declares {listed(unmade)}, which no step of the model makes; "
                + (f"did you mean {brief(near[0])}?" if near else "name a step's outputs.")
            )
        if not self._trusted:
            return []
        steps = ", ".join(dict.fromkeys(self._trusted))
        text = (
            f"The values rest on `sources=` for the columns that each feature of {steps} is made "
            "from. Changing cells of the background did not contradict it, but cannot prove it."
        )
        return [Note("declared-sources", text)]

    def _place(self, feature: str, column: str) -> int:
        try:
            return self._place_of[find_name("column", column, self._place_of)]
        except InputError as error:
            raise InputError(f"In `sources=`, for {brief(feature)}: {error}") from None

    def _undeclared(self, kind: str, missing: list[str], names: list[str]) -> str:
        unused = [name for name in self._declared if name not in self._made]
        hint = f" It declares {listed(unused)}, which this step does not make." if unused else ""
        if names == [str(at) for at in range(len(names))]:
            hint += " Its outputs have no names, so they are counted from 0."
        return (
            f"The step {kind} makes {listed(missing)}, which `sources=` does not declare; list the "
            f"columns of each, as in {_EXAMPLE}.{hint}"
        )

    def _contradiction(self, kind: str, feature: str, declared: frozenset[int], at: int) -> str:
        columns = listed(self._columns[each] for each in sorted(declared)) or "no column"
        return (
            f"By `sources=`, the step {kind} makes {brief(feature)} from {columns}, but it also "
            f"changes with {brief(self._columns[at])}; declare all the columns of {brief(feature)}."
        )


def width_of(table: Any) -> int:
    shape: Sequence[int] = getattr(table, "shape", ())
    return shape[1] if len(shape) == 2 else 1


def _feature_names(step: Any, made: Any) -> list[str]:
    if isinstance(made, pd.DataFrame):
        return [str(name) for name in made.columns]
    width = width_of(made)
    with suppress(Exception):  # the method is optional, and often needs names that it never got
        if len(names := step.get_feature_names_out()) == width:
            return [str(name) for name in names]
    return [str(at) for at in range(width)]


def _effects(step: Any, sources: Sources, given: Any) -> Iterator[tuple[int, Masks]]:
    """Change each of the table's columns in several ways, and mark the outputs that move.

    It gets other rows' cells at random, and then each of its unusual and its common cells in every
    row, since a rule often asks for one gap, extreme or category.
    """
    rng, table = np.random.default_rng(0), pd.DataFrame(given)
    columns = sorted(frozenset().union(*sources))
    changes = int(np.clip(_CHANGES // len(columns), _LEAST_CHANGES, _MOST_CHANGES))
    notable = [_notable_rows(cells, changes - 1) for _, cells in table.items()]
    drawn = rng.choice(len(table), min(len(table), _ROWS), replace=False)
    rows = np.union1d(drawn, np.concatenate(notable)[:_ROWS])
    base = (
        table.take(rows).reset_index(drop=True) if isinstance(given, pd.DataFrame) else given[rows]
    )
    usual = _cells(step, base)
    if _moved(usual, _cells(step, base)).any():
        raise InputError(
            f"The step {type(step).__name__} gives two results for the same rows, so no columns "
            "explain its features; leave out `sources=`."
        )
    for column in columns:
        inputs = [at for at, each in enumerate(sources) if column in each]
        fixed = np.concatenate([notable[at] for at in inputs])[: changes - 1]
        for donors in (
            rng.choice(len(table), len(rows)),
            *(np.full(len(rows), it) for it in fixed),
        ):
            changed = _cells(step, _with_cells(base, given, inputs, donors), usual.shape)
            yield column, _moved(usual, changed)


def _notable_rows(cells: pd.Series, most: int) -> Indices:
    """Return a row with a gap, one with each extreme and with zero, and then with common values."""
    codes, values = pd.factorize(cells.infer_objects())  # a gap's code is -1
    wanted = [-1]
    if pd.api.types.is_numeric_dtype(values) and len(values):
        wanted += [values.argmin(), values.argmax(), *np.flatnonzero(values == 0)]
    wanted += np.argsort(-np.bincount(codes + 1)[1:], kind="stable")[:most].tolist()
    found = [row for code in dict.fromkeys(wanted) for row in np.flatnonzero(codes == code)[:1]]
    return np.array(found[:most])


def _with_cells(base: Any, given: Any, inputs: list[int], donors: Indices) -> Any:
    changed = base.copy()
    for at in inputs:
        if isinstance(base, pd.DataFrame):
            changed.isetitem(at, given.iloc[donors, at].reset_index(drop=True))
        else:
            changed[:, at] = given[donors, at]
    return changed


def _cells(step: Any, rows: Any, shape: tuple[int, ...] | None = None) -> Any:
    """Return what a step makes of some rows: (rows, outputs)."""
    try:
        made = step.transform(rows.copy())
        cells = np.asarray(made.toarray() if issparse(made) else made)
        return cells.reshape(shape or (len(rows), -1))
    except Exception as error:
        raise InputError(
            f"`sources=` cannot be tested, because the step {type(step).__name__} does not make "
            f"the same features from mixed rows ({describe(error)}); leave it out."
        ) from error


def _moved(before: Any, after: Any) -> Masks:
    was_gap, is_gap = pd.isna(before), pd.isna(after)
    differs, is_filled = was_gap != is_gap, ~(was_gap | is_gap)
    differs[is_filled] = before[is_filled] != after[is_filled]
    return np.asarray(differs.any(axis=0))
