"""The search for a change in a model's own trees or linear terms, which can prove its answer."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from math import inf, prod
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.trees.bits import batches
from chunkwise.attribution.trees.ensemble import Ensemble
from chunkwise.attribution.trees.nearest import nearest_point
from chunkwise.explainers.rows.decisions import Rule
from chunkwise.explainers.rows.recourse.by_model import Trials
from chunkwise.explainers.rows.recourse.space import (
    SAME_SIZE,
    Axis,
    ChangedRows,
    along_each,
    best_trades,
)
from chunkwise.models.outputs import Outputs
from chunkwise.models.tabular.decomposition import Decomposition
from chunkwise.models.tabular.sums import Sum

_MOST_JOINED = 250_000  # options of columns that share a feature
_PAIRS_FOR_A_BOUND, _PAIRS_FOR_A_PROOF = 4096, 4_000_000
_RISING_LINKS = ("identity", "sigmoid", "exp", "probit")


class TermsMisread(Exception):
    """The terms do not give the model's own answer for this row or its change, or give none."""


class Terms:
    """What a model's terms say of the columns that may vary, whatever the row.

    If the model is one sum, and the rule a cut on it, a row's *merit* is that sum, signed so that
    more is better. The model's own sum is rounded otherwise, so near the cut only it can decide.
    """

    def __init__(self, parts: Decomposition, rule: Rule, places: list[int], is_cut: bool) -> None:
        """``places`` are among the model's columns. ``is_cut`` rules out a threshold of its own."""
        self._parts = parts
        self._sources = [each.sources[:, places] for each in parts.sums]  # (features, columns)
        self._sets = _sharing_features(np.vstack(self._sources))
        self._cut = _cut_of(parts, rule) if is_cut else None

    def search(self, trials: Trials, rows: ChangedRows, own: Outputs) -> tuple[list[Axis], bool]:
        """Confirm the best change that the terms show, and say whether it is proved the smallest.

        Also return the axes, without options that the terms cannot tell from a smaller one.
        """
        axes, too_many, room = [], [], _MOST_JOINED
        for columns in self._sets:
            members = [rows.axes[at] for at in columns]
            joined = prod(map(len, members)) if len(members) > 1 else 0
            if joined > room:
                too_many += members
            else:
                room -= joined
                axes.append(reduce(Axis.joined, members))
        if not axes:
            return too_many, False
        axes, read, outputs = self._distinct(rows, axes)
        if self._parts.is_one_sum:
            agrees = self._parts.fits[0].agrees(outputs[0], own.values)
        else:
            agrees = self._parts.agrees(rows.frame(rows.values_at(axes, _origin(axes)[None])), own)
        if not agrees.all():
            raise TermsMisread
        if too_many or self._cut is None:
            return axes + too_many, False
        (weights, cut), terms = self._cut, self._parts.sums[0].terms
        # Rounding grows with the terms that are added, and the row's own sum shows their size.
        leeway = 2 * self._parts.fits[0].leeway(abs(outputs[0]) + abs(cut) + 1).item()
        if isinstance(terms, Ensemble):
            return axes, self._in_trees(trials, axes, terms, read, weights, cut, leeway)
        gains = [weights @ (it - it[:, :1]) for it in read]
        return axes, _in_linear_terms(trials, axes, gains, cut - (outputs[0] @ weights)[0], leeway)

    def _distinct(
        self, rows: ChangedRows, axes: list[Axis]
    ) -> tuple[list[Axis], list[Floats], list[Floats]]:
        """Keep the smallest of the options that the terms treat alike.

        Also return the first sum's reading of each axis, and each sum's outputs for the row.
        """
        points = along_each(_origin(axes), [np.arange(len(axis)) for axis in axes])
        values, sums = rows.values_at(axes, points), self._parts.sums
        try:
            runs = batches(len(values), 1, sums[0].model.batch_size)
            frames = (rows.frame(values[run]) for run in runs)
            blocks = [[_reading(each, frame) for each in sums] for frame in frames]
        except Exception as error:  # of a pipeline's step; asking the model will tell the user
            raise TermsMisread from error
        readings = [np.hstack(own) for own in zip(*blocks, strict=True)]
        if not all(np.isfinite(each).all() for each in readings):
            raise TermsMisread
        distinct, read, start = [], [], 0
        for axis in axes:
            own = [each[:, start : start + len(axis)] for each in readings]
            kept = _first_of_each(np.vstack([it[(it != it[:, :1]).any(axis=1)] for it in own]))
            distinct.append(axis.only(kept))
            read.append(own[0][:, kept])
            start += len(axis)
        outputs = [
            each.terms.outputs(own[:, :1]) if isinstance(each.terms, Ensemble) else own[:, :1].T
            for each, own in zip(sums, readings, strict=True)
        ]
        return distinct, read, outputs

    def _in_trees(
        self,
        trials: Trials,
        axes: list[Axis],
        trees: Ensemble,
        bins: Sequence[Floats],
        weights: Floats,
        cut: float,
        leeway: float,
    ) -> bool:
        # A feature that no axis changes goes one way for every option, so any axis will do for it.
        axis_of = np.array([self._sources[0][:, it.columns].any(axis=1) for it in axes]).argmax(0)
        sizes = [axis.sizes for axis in axes]
        found = nearest_point(trees, weights, bins, sizes, axis_of, cut - leeway, cut + leeway)
        if len(found.doubtful):
            is_affordable = len(found.doubtful) <= trials.left
            trials.ask(axes, found.doubtful[: trials.left])
            found = replace(found, is_proved=found.is_proved and is_affordable)
        if found.point is not None and not trials.confirm(axes, found.point):
            raise TermsMisread
        return found.is_proved


def _in_linear_terms(
    trials: Trials, axes: list[Axis], gains: list[Floats], needed: float, leeway: float
) -> bool:
    """A point on the cut, as a scorecard's often is, is proved only if the model approves it."""
    for least in (needed - leeway, needed + leeway):
        rough = best_trades(axes, gains, _PAIRS_FOR_A_BOUND, inf, least)
        below = rough.sizes.min(initial=inf) + SAME_SIZE
        front = best_trades(axes, gains, _PAIRS_FOR_A_PROOF, below, least)
        is_proved, points = front.is_whole and least < needed, [*front.points, *rough.points]
        if not points or trials.confirm(axes, points[0]):
            return is_proved
    raise TermsMisread


def _reading(each: Sum, frame: pd.DataFrame) -> NDArray[Any]:
    """Return all that a sum takes from some rows: its trees' bins, or its outputs. (…, rows)"""
    features = each.features(frame)
    if isinstance(each.terms, Ensemble):
        return each.terms.bins(features)
    return each.outputs(features).T


def _first_of_each(readings: Floats) -> Indices:
    """Return the positions of the columns that differ from all before them."""
    codes = np.zeros(readings.shape[1], np.int64)
    for own in readings:
        numbers, distinct = pd.factorize(own)
        codes = pd.factorize(codes * len(distinct) + numbers)[0]
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def _origin(axes: Sequence[Axis]) -> Indices:
    return np.zeros(len(axes), np.intp)


def _sharing_features(sources: Masks) -> list[list[int]]:
    """Split the columns into sets, so that no feature is made from the columns of two."""
    label = np.arange(sources.shape[1])
    for own in np.unique(sources[sources.sum(axis=1) > 1], axis=0):
        label[np.isin(label, label[own])] = label[own].min()
    return [np.flatnonzero(label == each).tolist() for each in np.unique(label)]


def _cut_of(parts: Decomposition, rule: Rule) -> tuple[Floats, float] | None:
    """Return the weights that make a merit of the sum's outputs, and the merit that is needed.

    That takes one output, or two rival ones, and a link that only rises.
    """
    link = parts.fits[0].link
    are_rivals = len(link.mix) == 2 and link.name == "sigmoid" and link.mix.all()
    if not (parts.is_one_sum and link.name in _RISING_LINKS and (len(link.mix) == 1 or are_rivals)):
        return None
    weights = np.array([-1.0, 1.0] if are_rivals else [1.0])

    def declined(merits: Floats) -> Masks:
        found = rule.declined(parts.answers_from([np.outer(merits, weights) / len(weights)]))
        assert found is not None
        return found

    reach = 1e30 if link.name == "identity" else 500.0
    at_least, at_most = declined(np.array([-reach, reach]))
    if at_least == at_most:
        return None
    weights = weights if at_least else -weights
    powers = np.geomspace(1e-30, reach, 128)
    merits = np.concatenate([-powers[::-1], powers])
    for _ in range(7):  # each narrows the gap 255 times, so the last leaves only rounding
        first = int(declined(merits).argmin())
        merits = np.linspace(merits[first - 1], merits[first], 256)
    return weights, float(merits[-1])
