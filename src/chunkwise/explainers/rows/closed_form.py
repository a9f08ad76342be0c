"""Exact values against a whole background, on the scale where a model is one sum of terms."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.cubes import opening, players_in_each
from chunkwise.models.outputs import Outputs
from chunkwise.models.tabular.decomposition import Decomposition
from chunkwise.models.tabular.links import Link
from chunkwise.models.tabular.structure import Linear, NoStructure
from chunkwise.models.tabular.sums import SumGame

_MOST_CELLS = 5 * 10**10  # leaves × background rows, about a minute's work
# A feature of several players makes the pipeline's steps run over the background for each row. A
# few such passes are allowed for any background, and more for a small one.
FEW_PASSES, _MOST_ROWS_STEPPED = 8, 250_000
_MOST_PASSES_TO_OPEN = 64
_WORK_AT_ONCE = 5 * 10**9  # rows × leaves × background rows of walking: a few seconds


class ClosedForm:
    """A model's game for any row.

    Rows are DataFrames with just the model's columns, and the background's dtypes. Groups are
    numbered as in ``group_of``, and columns as in ``TableModel.columns``.
    """

    def __init__(self, parts: Decomposition, group_of: Indices, scale: str, link: Link) -> None:
        self.scale, self.labels, self.group_of = scale, parts.answers.labels, group_of
        self.parts, self._link, [self._sum] = parts, link, parts.sums
        self._played = SumGame(self._sum, self._sum.table, group_of)
        self.base: Floats = link.before(self._played.game.base)  # the mean score for each label
        self._widths = np.bincount(group_of)
        players = players_in_each(self._sum.sources, group_of)
        self._spans_groups = bool((players > 1).any())
        # The groups that have a feature made from several of their columns.
        joining = self._sum.sources[self._sum.sources.sum(axis=1) > 1].any(axis=0)
        self._joins_columns = set(group_of[joining].tolist())
        self._opens: dict[int, bool] = {}

    def opens(self, group: int) -> bool:
        """Say whether a group's columns have a closed form too. If not, they are estimated."""
        if self._widths[group] == 1 or not (self._spans_groups or group in self._joins_columns):
            return True
        if group not in self._opens:
            terms, (player_of, _) = self._sum, opening(self.group_of, group)
            has_room = terms.has_room_for_versions(player_of, len(terms.table))
            self._opens[group] = (
                has_room and terms.passes_of_steps(player_of) <= _MOST_PASSES_TO_OPEN
            )
        return self._opens[group]

    def opens_quickly(self, group: int) -> bool:
        """Say whether a group's columns cost little more than the values of the groups do."""
        return self.opens(group) if self._spans_groups else group not in self._joins_columns

    @property
    def rows_at_once(self) -> float:
        """The most rows that a block should have, so that progress is shown and saved often."""
        if not self._spans_groups:
            return np.inf
        per_row = self._sum.leaves + 10_000 * self._sum.passes_of_steps(self.group_of)
        return max(_WORK_AT_ONCE // (per_row * len(self._sum.table)), 1)

    @property
    def adds_columns(self) -> bool:
        """Whether the model is a sum of terms that each read one column."""
        return isinstance(self._sum.terms, Linear) and self._reads_columns_apart

    @property
    def is_row_by_row(self) -> bool:
        """Whether a row's answer is known not to depend on the rest of its batch."""
        return not self._sum.may_look_across_rows

    @property
    def _reads_columns_apart(self) -> bool:
        return not self._sum.may_look_across_rows and (self._sum.sources.sum(axis=1) <= 1).all()

    def cell_classes(self) -> Indices | None:
        """Number the background's cells so that, in a column, the trees treat equal numbers alike.

        That can be told only for trees whose every feature is made from one column.
        """
        terms, sources = self._sum.terms, self._sum.sources
        if isinstance(terms, Linear) or not self._reads_columns_apart:
            return None
        bins = terms.bins(self._sum.table_features).T
        of_columns = (bins[:, own] for own in sources[terms.viewed].T)
        numbers = [np.unique(it, axis=0, return_inverse=True)[1].ravel() for it in of_columns]
        return np.column_stack(numbers)

    def prepare(self) -> None:
        """Do now all the work that would otherwise be done as the rows come."""
        self._played.game.prepare()
        for group in np.flatnonzero(self._widths > 1).tolist():
            if self.opens_quickly(group):
                self._played.game.prepare(group)

    def solve(self, rows: pd.DataFrame) -> "Solution":
        return Solution(self, rows)

    def agrees(self, rows: pd.DataFrame, outputs: Outputs) -> Masks:
        """Say for each row whether the form may stand in for the model, which gave ``outputs``."""
        return self.parts.agrees(rows, outputs)


class Solution:
    """The games of some rows, whose features are worked out only once.

    Attributes:
        values: The Shapley values, which add up to score − base: (rows, groups, labels).
    """

    def __init__(self, form: ClosedForm, rows: pd.DataFrame) -> None:
        self._form, self._frame, self._game = form, rows, form._played.game
        self._rows = form._played.rows(rows)
        self._of_outputs = self._game.values(self._rows)
        self.values: Floats = self._of_outputs @ form._link.mix

    @property
    def scores(self) -> Floats:
        """(rows, labels)"""
        return np.asarray(self._form.base + self.values.sum(axis=1))

    @property
    def rounding(self) -> Floats:
        """How far the model's own rounding may move any of the values: (rows, labels)."""
        return self._form.parts.fits[0].rounding(self.values.sum(axis=1))

    def agrees(self, answers: Outputs) -> Masks:
        """Say for each row whether the values add up to the model's own answer."""
        form, outputs = self._form, self._game.base + self._of_outputs.sum(axis=1)
        adds_up = form.parts.fits[0].agrees(outputs, answers.values)
        if form._sum.may_look_across_rows:
            adds_up &= form.agrees(self._frame, answers)
        return adds_up

    def values_within(self, group: int, some: Indices | None = None) -> Floats:
        """Return the Owen values of a group's columns, for ``some`` rows: (rows, columns, labels).

        They add up to the group's value. The form must say that it ``opens`` the group.
        """
        form = self._form
        if form._widths[group] == 1:
            return self.values[slice(None) if some is None else some, group][:, None]
        rows = self._rows
        if some is not None:
            rows = form._played.rows(self._frame.take(some), rows.features[some])
        return np.asarray(self._game.values(rows, group) @ form._link.mix)

    def column_values(self, groups: Iterable[int] | None = None) -> Floats:
        """Return (rows, columns, labels), which is NaN outside ``groups``; by default all."""
        group_of, (rows, every, labels) = self._form.group_of, self.values.shape
        found = np.full((rows, len(group_of), labels), np.nan)
        for group in range(every) if groups is None else groups:
            found[:, group_of == group] = self.values_within(group)
        return found

    def coalitions(self, kept: Masks) -> Floats:
        """Score masks (masks, columns) of the columns that are kept: (rows, masks, labels)."""
        means = np.array([scores[:, 0] for scores in self._game.scores(self._rows, kept)])
        return self._form._link.before(means)


def closed_form(parts: Decomposition, group_of: Indices, scale: str | None) -> ClosedForm:
    """Return the model's closed form on a scale, or by default on the one where it has any.

    Without one, this raises ``NoStructure``.
    """
    offered = parts.additive_scales
    if scale is None:
        scale = next(iter(offered), None)
    if scale is None or scale not in offered:
        where = "any scale" if scale is None else f"the {scale} scale"
        raise NoStructure(f"it is not a sum of terms on {where}", is_noteworthy=False)
    if reason := parts.obstacle or _too_much_work(parts, group_of):
        raise NoStructure(reason, scale=scale)
    return ClosedForm(parts, group_of, scale, offered[scale])


def _too_much_work(parts: Decomposition, group_of: Indices) -> str | None:
    [terms] = parts.sums
    if terms.leaves * len(terms.table) > _MOST_CELLS:
        return f"its {terms.leaves:,} leaves are too many for so large a background"
    size = len(terms.table)
    is_quick = terms.passes_of_steps(group_of) <= max(FEW_PASSES, _MOST_ROWS_STEPPED / size)
    if not (is_quick and terms.has_room_for_versions(group_of, size)):
        return "its features combine too many groups for so large a background"
    return None
