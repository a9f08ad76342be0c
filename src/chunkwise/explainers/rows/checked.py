"""The checked statements of many declined rows: the fewest groups that, if typical, would approve.

A row that is explained alone has its statement from ``flip.py``, which asks the model about the
whole background. That would take hundreds of times as long as the row's values do in closed form.
So there the means come from the closed form, for many rows at once, and the model confirms a few of
the mixtures behind each statement.
"""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from math import comb, isclose
from typing import NamedTuple

import numpy as np
import pandas as pd

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.exact import all_coalitions, looked_up
from chunkwise.errors import ModelError
from chunkwise.explainers.rows.batch import RowBatch
from chunkwise.explainers.rows.flip import RuleOnMeans
from chunkwise.explainers.rows.instance import explain_alone
from chunkwise.explainers.rows.prepared import PreparedRows
from chunkwise.explanation.parts import RowFlip
from chunkwise.models.tabular.imputation import mixed_rows

_MOST_SCORED_TOGETHER = 8  # groups, all of whose sets a closed form scores in one walk
_MOST_SETS = 70  # of one size, which covers every size for 8 groups
_MIXTURES_CONFIRMED = 8


class CheckedRow(NamedTuple):
    """A declined row's statement. If nothing changes the decision, it has the nearest set."""

    groups: list[str]  # that are made typical; a sentence that is cut stands beside its column
    changed: bool
    level: float  # to compare with the cut-off
    is_certain: bool  # that no fewer would do; or, if nothing changed, that no set would


def checked_rows(
    prepared: PreparedRows, rows: pd.DataFrame, scores: pd.Series
) -> dict[int, CheckedRow | None]:
    """Return the statements of some declined rows, by their index. None is for one not tested.

    ``scores`` are those that the rows had when they were explained.
    """
    found: dict[int, CheckedRow | None] = dict.fromkeys(rows.index)
    if prepared.context.closed and len(rows):
        for frame in prepared.context.reader.read(rows).frames:
            with suppress(ModelError):  # on some mixture, so each of these rows is tried alone
                found |= _in_closed_form(prepared, frame)
    for row in (row for row, statement in found.items() if statement is None):
        with suppress(ModelError):
            found[row] = _alone(prepared, rows.loc[[row]], scores[row])
    return found


def _alone(prepared: PreparedRows, row: pd.DataFrame, score: float) -> CheckedRow | None:
    context = prepared.context.on_scale(prepared.info.scale)  # a copy
    context.options = replace(context.options, refine=0)
    e = explain_alone(context, row, prepared.info.label, None)
    is_same_model = isclose(e.score, score, rel_tol=1e-4, abs_tol=1e-4)  # it may have been refitted
    if not (is_same_model and isinstance(flip := e.flip, RowFlip)):
        return None
    chunks = [(e.column_of(e.chunks[at]), e.chunks[at].text) for at in flip.chunks]
    names = [text if column is None else f"{column}: “{text}”" for column, text in chunks]
    return CheckedRow(names, flip.changed, flip.level, flip.is_certain)


def _in_closed_form(prepared: PreparedRows, rows: pd.DataFrame) -> dict[int, CheckedRow]:
    """Leave out any row whose mixtures the model does not confirm."""
    context, info, batch = prepared.context, prepared.info, RowBatch(prepared.context, rows)
    assert info.rule is not None
    answers = context.model.predict(batch.rows)
    if info.rule.cutoff is None and context.model.decide(batch.rows, answers) not in (
        None,
        answers.values.argmax(axis=1).tolist(),
    ):
        return {}  # the model has a rule of its own, which cannot be applied to a mean score
    decider = RuleOnMeans(info.rule, info.scale, answers.exclusive, level=0.0, declined=True)
    search = _Search(batch, decider)
    is_confirmed = _confirmed(batch, search.kept)
    names = np.array(list(info.groups), object)
    levels, changes = (
        decider.levels(search.scores).tolist(),
        decider.changes(search.scores).tolist(),
    )
    return {
        rows.index[at]: CheckedRow(
            names[~search.kept[at]].tolist(), changes[at], levels[at], bool(search.is_certain[at])
        )
        for at in np.flatnonzero(is_confirmed).tolist()
    }


class _Search:
    """For each row of a batch, the smallest set that changes the decision, or else the nearest.

    All sets of each size are compared while they are few. After that a row's groups are added in
    the order of their values, and the set is not certain to be the smallest.
    """

    def __init__(self, batch: RowBatch, decider: RuleOnMeans) -> None:
        self._batch, self._decider, count = batch, decider, len(batch.rows)
        self.kept, self.scores = np.ones((count, batch.players), bool), batch.solution.scores.copy()
        self.is_certain, self._leads = np.ones(count, bool), np.full(count, np.inf)
        self._every: Floats | None = None  # the scores of all sets, if they are few
        if batch.players <= _MOST_SCORED_TOGETHER:
            self._every = self._scores(list(range(count)), all_coalitions(batch.players))
        left, size = np.arange(count), 1
        while len(left) and size <= batch.players and (size == 1 or self._is_small(size)):
            sets = np.array(list(combinations(range(batch.players), size)))
            kept = np.ones((len(sets), batch.players), bool)
            np.put_along_axis(kept, sets, False, axis=1)
            offers = zip(left.tolist(), self._scores(left.tolist(), kept), strict=True)
            left, size = left[[not self._offer(row, kept, it) for row, it in offers]], size + 1
        for row in left.tolist() if size <= batch.players else ():
            self._grow(row, size)

    def _is_small(self, size: int) -> bool:
        return comb(self._batch.players, size) <= _MOST_SETS

    def _scores(self, rows: list[int], kept: Masks) -> Floats:
        """(rows, sets, labels)"""
        if self._every is not None:
            return looked_up(self._every[rows].swapaxes(0, 1), kept).swapaxes(0, 1)
        batch = self._batch
        assert batch.context.closed is not None
        solution = batch.context.closed.solve(batch.rows.take(rows))
        return solution.coalitions(batch.by_column(kept[:, batch.player_of]))

    def _offer(self, row: int, kept: Masks, scores: Floats) -> bool:
        """Keep the best of these sets if it is the best so far. Say if it changes the decision."""
        leads, changes = self._decider.leads(scores), self._decider.changes(scores)
        # Equal leads keep the groups' order, as they do for a row alone.
        best = np.lexsort([np.round(leads / (abs(leads).max() or 1), 9), ~changes])[0]
        if changes[best] or leads[best] < self._leads[row]:
            self.kept[row], self.scores[row], self._leads[row] = (
                kept[best],
                scores[best],
                leads[best],
            )
        return bool(changes[best])

    def _grow(self, row: int, smallest: int) -> None:
        rule = self._decider.rule
        strength = rule.sign * self._batch.solution.values[row, :, rule.index]
        place = np.argsort(-strength, kind="stable").argsort()
        kept = place >= np.arange(smallest, len(place) + 1)[:, None]
        [scores] = self._scores([row], kept)
        offers = (self._offer(row, kept[[at]], scores[[at]]) for at in range(len(kept)))
        # Every smaller set was ruled out, so the first size is still certain.
        self.is_certain[row] = next((at for at, changed in enumerate(offers) if changed), -1) == 0


def _confirmed(batch: RowBatch, kept: Masks) -> Masks:
    """Say for each row whether the model gives some of its mixtures the closed form's answers."""
    context, size = batch.context, len(batch.context.background.rows)
    assert context.closed is not None
    count = min(size, _MIXTURES_CONFIRMED)
    others = np.random.default_rng(0).choice(size, count, replace=False)

    def sources_of(numbers: Indices) -> dict[Hashable, Indices]:
        row, other = np.divmod(numbers, count)
        players = zip(batch.columns, batch.player_of, strict=True)
        return {name: np.where(kept[row, at], size + row, others[other]) for name, at in players}

    def agreeing() -> Iterator[Masks]:
        assert context.closed is not None
        total, model = len(kept) * count, context.model
        for _, mixtures in mixed_rows(batch.table, total, sources_of, model.batch_size):
            yield context.closed.agrees(mixtures, model.predict(mixtures))

    return np.asarray(np.concatenate(list(agreeing())).reshape(-1, count).all(axis=1))
