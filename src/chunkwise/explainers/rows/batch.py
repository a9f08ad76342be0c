"""The games of a batch of rows. One row that is explained alone is a batch of one.

A coalition keeps some of a row's columns. Its score is the model's mean score over the mixtures:
the background's rows, each with the kept columns set to the row's own cells.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.exact import all_coalitions, enumerate_values
from chunkwise.explainers.rows.closed_form import Solution
from chunkwise.explainers.rows.context import RowContext
from chunkwise.explainers.rows.layout import Passage, with_cuts
from chunkwise.explainers.rows.rounding import clipping, counted_rounding, rounding_steps
from chunkwise.models.outputs import Outputs
from chunkwise.models.tabular.findings import Fallback
from chunkwise.models.tabular.imputation import (
    Sources,
    beneath,
    mixed_rows,
    predict_mixed,
    predict_rows,
)

_MIXTURES_ASKED_AGAIN = 8  # for each row: a model may be steady on real rows and noisy on these
# From the model's answers to the scores of interest and their steps of rounding: (rows, outputs).
Measure = Callable[[Outputs], tuple[Floats, Floats]]
# Called with each batch of the model's answers, and the numbers of the mixtures that they are for.
Watcher = Callable[[Indices, Outputs], None]


class Averages(NamedTuple):
    """What the mixtures show of each row's coalitions. Every array begins (rows, coalitions)."""

    # The mean difference from the row's own score, over the whole background and then over each
    # part of a sample: (..., 1 + parts, outputs). Values are linear in the game, so the values of
    # the parts show the sample's error.
    means: Floats
    reach: Floats  # the largest such difference: (..., outputs)
    steps: Floats  # the mean step of rounding: (..., outputs)
    clipping: Floats  # how far the probability floor moved the log-odds, on average


class RowValues(NamedTuple):
    """The Shapley values of a batch. The last axis of every array is for the labels explained."""

    values: Floats  # (rows, groups, labels)
    variance: Floats  # that sampling the background adds to each value
    base: Floats  # (rows, labels)
    rounding: Floats  # the most that the model's rounding moves any value: (rows, labels)
    hit_floor: bool = False


class RowBatch:
    """Rows against the background, with the two ways to their values: closed form and mixtures.

    ``rows`` are one frame from the context's reader. Only a batch of one may have ``passages``.
    Masks are over pieces: the groups' columns in order, and then the passages' sentences. A hidden
    sentence is cut from the row's own text, which every mixture holds.
    """

    def __init__(
        self, context: RowContext, rows: pd.DataFrame, passages: Sequence[Passage] = ()
    ) -> None:
        self.context, self.rows, self.passages = context, rows.reset_index(drop=True), passages
        self.columns = [column for members in context.groups.values() for column in members]
        sentences = sum(len(passage.sentences) for passage in passages)
        sizes = [*map(len, context.groups.values()), *[1] * sentences]
        self.players = len(sizes)
        self.player_of: Indices = np.repeat(np.arange(self.players), sizes)  # for each piece
        self._size, self._parts = len(context.background.rows), context.background.parts
        self._solution: Solution | None = None
        self._by_terms: Outputs | None = None

    @property
    def places(self) -> Indices:
        """The place of each of the groups' columns among the model's."""
        place_of = {column: at for at, column in enumerate(self.context.model.columns)}
        return np.array([place_of[column] for column in self.columns], np.intp)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The background with the rows beneath it."""
        return beneath(self.context.background.rows, self.rows)

    @property
    def solution(self) -> Solution:
        """The rows' games in closed form."""
        if self._solution is None:  # not a cached_property, whose lock all threads would share
            assert self.context.closed is not None
            self._solution = self.context.closed.solve(self.rows)
        return self._solution

    def solved(self, answers: Outputs | None = None) -> RowValues:
        """Return every label's values from the closed form, checked on the model's ``answers``."""
        closed, solution = self.context.closed, self.solution
        assert closed is not None
        if answers is not None and not solution.agrees(answers).all():
            raise Fallback("failed check")
        values, base = solution.values, np.tile(closed.base, (len(self.rows), 1))
        return RowValues(values, np.zeros_like(values), base, solution.rounding)

    def values_within(self, group: int, label: int, some: Indices | None = None) -> Floats:
        """Return the values of a group's columns from the closed form: (rows, columns)."""
        # A solution has the columns in the model's order, and a batch in the group's.
        places = self.places[self.player_of == group].argsort().argsort()
        return self.solution.values_within(group, some)[:, places, label]

    def by_column(self, kept: Masks) -> Masks:
        """Put masks of the groups' columns in the order of the model's."""
        return kept[:, np.argsort(self.places)]

    def enumerated(self, answers: Outputs, scale: str, label: int) -> RowValues:
        """Return one label's values by scoring every coalition. ``answers`` are the rows' own."""

        def measure(outputs: Outputs) -> tuple[Floats, Floats]:
            return outputs.on(scale)[:, [label]], rounding_steps(outputs, scale)[:, [label]]

        own, own_steps = measure(answers)
        # The empty coalition has the same mixtures for every row, and the full one is the row.
        masks = all_coalitions(self.players)[1:-1, self.player_of]
        empty = self._averages_of_background(own, measure)
        between = self._checked_averages(masks, own, measure)
        full = Averages(
            means=np.zeros_like(empty.means),
            reach=np.zeros_like(empty.reach),
            steps=own_steps[:, None],
            clipping=clipping(answers)[:, None],
        )
        every = Averages(*(np.hstack(parts) for parts in zip(empty, between, full, strict=True)))
        self.context.check_scale(scale, every.clipping.max())

        rows, coalitions, estimates, _ = every.means.shape
        scores = every.means.swapaxes(0, 1).reshape(coalitions, -1)
        values = enumerate_values(lambda _: scores, self.players).values
        reach = every.reach.max(axis=1)
        values, variance = self.context.background.with_variance(
            values.reshape(self.players, rows, estimates), reach
        )
        return RowValues(
            values=values.swapaxes(0, 1),
            variance=variance.swapaxes(0, 1),
            base=own + empty.means[:, 0, 0],
            rounding=counted_rounding(every.steps.max(axis=1), reach),
            hit_floor=scale == "log-odds" and bool(every.clipping.any()),
        )

    def averages(
        self, kept: Masks, own: Floats, measure: Measure, watch: Watcher | None = None
    ) -> Averages:
        """Score each row's mixtures for these masks. ``own`` has the rows' scores."""
        sums = _Sums(self._comparable(own, measure), len(kept), self._size, self._parts)
        if terms := self.context.terms:
            answers = terms.predict_mixed(self.rows, self.by_column(kept))
        else:
            answers = predict_mixed(self.context.model, *self._mixing(kept))
        for numbers, outputs in answers:
            if watch:
                watch(numbers, outputs)
            sums.add(numbers, *measure(outputs), clipping(outputs))
        return sums.averages()

    def mixtures(self, kept: Masks) -> Iterator[pd.DataFrame]:
        """Yield the mixtures for these masks, as many at a time as the model takes."""
        batches = mixed_rows(*self._mixing(kept), self.context.model.batch_size)
        return (rows for _, rows in batches)

    def _comparable(self, own: Floats, measure: Measure) -> Floats:
        """Return the rows' scores as their mixtures are scored, so that rounding makes no value."""
        if not (terms := self.context.terms):
            return own
        if self._by_terms is None:
            self._by_terms = terms.predict(self.rows)
        return measure(self._by_terms)[0]

    def _mixing(self, kept: Masks) -> tuple[pd.DataFrame, int, Sources]:
        """Return a table, the number of mixtures, and the table's row that each cell comes from.

        Mixtures are numbered by row, then by mask, and then by the background's row.
        """
        size, table, passages = self._size, self.table, self.passages
        if passages:  # the row is repeated for each mask, with that mask's sentences cut
            table = with_cuts(table, passages, kept[:, len(self.columns) :])
        # Columns that are kept and hidden together, as a group's are, share one list of sources.
        alike: dict[bytes, list[int]] = {}
        for at in range(len(self.columns)):
            alike.setdefault(kept[:, at].tobytes(), []).append(at)

        def sources_of(numbers: Indices) -> dict[Hashable, Indices]:
            coalition, other = np.divmod(numbers, size)
            row, mask = np.divmod(coalition, len(kept))
            own = size + (mask if passages else row)
            sources = {passage.column: own for passage in passages}
            for places in alike.values():
                source = np.where(kept[:, places[0]][mask], own, other)
                sources |= {self.columns[at]: source for at in places}
            return sources

        return table, len(self.rows) * len(kept) * size, sources_of

    def _averages_of_background(self, own: Floats, measure: Measure) -> Averages:
        """Average the empty coalition for every row, from one prediction of the background."""
        model, terms = self.context.model, self.context.terms
        outputs = terms.of_background if terms else predict_rows(model, self.table.head(self._size))
        numbers = np.arange(len(own) * self._size)
        measured = (*measure(outputs), clipping(outputs))
        sums = _Sums(self._comparable(own, measure), 1, self._size, self._parts)
        sums.add(numbers, *(np.concatenate([each] * len(own)) for each in measured))
        return sums.averages()

    def _checked_averages(self, kept: Masks, own: Floats, measure: Measure) -> Averages:
        """Average, and fall back unless the model confirms a few of each row's mixtures."""
        per_row = len(kept) * self._size
        count = min(per_row, _MIXTURES_ASKED_AGAIN)
        picked = np.random.default_rng(0).choice(per_row, count, replace=False)
        repeated = np.sort(np.add.outer(np.arange(len(own)) * per_row, picked), axis=None)
        first_answers: dict[int, Floats] = {}

        def keep_answers(numbers: Indices, outputs: Outputs) -> None:
            start, end = np.searchsorted(repeated, [numbers[0], numbers[-1] + 1])
            first_answers.update(enumerate(outputs.values[repeated[start:end] - numbers[0]], start))

        averages = self.averages(kept, own, measure, keep_answers)
        table, _, sources_of = self._mixing(kept)
        first = np.array([first_answers[at] for at in range(len(repeated))])
        model, terms = self.context.model, self.context.terms
        asked = mixed_rows(table, len(first), lambda at: sources_of(repeated[at]), model.batch_size)
        for at, mixtures in asked:
            again = model.predict(mixtures)
            before = replace(again, values=first[at])
            if again.close_to(before):
                continue
            if terms is None:
                raise Fallback("noisy")
            # A steep link may magnify the model's own rounding, which `agrees` allows for.
            if not (
                terms.agrees(mixtures, again).all() and terms.predict(mixtures).close_to(before)
            ):
                raise Fallback("failed check")
        return averages


class _Sums:
    """Running totals for each row's coalitions, since their mixtures may not fit in memory."""

    def __init__(self, own: Floats, masks: int, size: int, parts: int) -> None:
        (rows, outputs), count = own.shape, len(own) * masks
        self._shape, self._size, self._parts = (rows, masks), size, parts
        self._own = np.repeat(own, masks, axis=0)
        self._differences = np.zeros((count, parts, outputs))
        self._reach, self._steps = np.zeros((2, count, outputs))
        self._clipping = np.zeros(count)

    def add(self, numbers: Indices, scores: Floats, steps: Floats, clipped: Floats) -> None:
        """Add the mixtures with these consecutive numbers."""
        size, parts, outputs = self._size, self._parts, scores.shape[1]
        touched = np.arange(numbers[0] // size, numbers[-1] // size + 1)  # coalitions
        starts = np.maximum(touched * size - numbers[0], 0)
        lengths = np.diff(starts, append=len(numbers))
        # Differences are summed, and not scores, so that a column that never matters gets 0.
        differences = scores - np.repeat(self._own[touched], lengths, axis=0)
        slots = np.repeat(touched * parts, lengths)
        if parts > 1:
            slots += numbers % size % parts
        # Adding one by one makes a sum the same however the mixtures fall into batches.
        cells = slots[:, None] * outputs + np.arange(outputs)
        np.add.at(self._differences.reshape(-1), cells.ravel(), differences.ravel())
        furthest = np.maximum.reduceat(abs(differences), starts)
        self._reach[touched] = np.maximum(self._reach[touched], furthest)
        self._steps[touched] += np.add.reduceat(steps, starts) / size
        self._clipping[touched] += np.add.reduceat(clipped, starts) / size

    def averages(self) -> Averages:
        means = self._differences.sum(axis=1, keepdims=True) / self._size
        if self._parts > 1:
            sizes = np.bincount(np.arange(self._size) % self._parts)
            means = np.concatenate([means, self._differences / sizes[:, None]], axis=1)
        totals = means, self._reach, self._steps, self._clipping
        return Averages(*(each.reshape(*self._shape, *each.shape[1:]) for each in totals))
