"""Exact values against a whole background, for trees and linear models."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution.exact import all_coalitions, enumerate_values
from chunkwise.attribution.linear import Features, LinearGame
from chunkwise.attribution.trees.game import TreeGame
from chunkwise.models.outputs import Outputs
from chunkwise.models.tabular.decomposition import Decomposition, Link, decomposed
from chunkwise.models.tabular.imputation import gathered_rows
from chunkwise.models.tabular.model import TableModel
from chunkwise.models.tabular.structure import Linear, NoStructure

_MOST_CELLS = 5 * 10**10  # leaves × background rows, about a minute's work
_MOST_COMBINED = 6  # columns of a group that a step may combine; each subset is solved apart


class ClosedForm:
    """A model's game for any row, on a scale where the model is a sum of terms.

    Rows are DataFrames with the model's columns and the background's dtypes. Groups come in the
    order given, and columns in the order of ``TableModel.columns``.
    """

    def __init__(self, parts: Decomposition, scale: str, link: Link) -> None:
        self.scale, self.labels = scale, parts.answers.labels
        self._parts, self._link = parts, link
        self._game = self._game_against(parts.table_features)
        # Where a step combines columns, their values are still exact, but are found row by row.
        self.opens_rows_together = not parts.groups_with_interactions

    @property
    def base(self) -> Floats:
        """The background's mean score for each label."""
        return self._link.before(self._game.base)

    def scores(self, rows: pd.DataFrame) -> Floats:
        """Return (rows, labels)."""
        return self._link.before(self._game.scores(self._parts.features(rows)))

    def values(self, rows: pd.DataFrame) -> Floats:
        """Return Shapley values, which add up to score − base: (rows, groups, labels)."""
        return self._game.values(self._parts.features(rows)) @ self._link.mix

    def rounding(self, values: Floats) -> Floats:
        """Return how far the model's own rounding may move any of ``values``: (rows, labels)."""
        return self._parts.rounding(values.sum(axis=1))

    def column_values(self, rows: pd.DataFrame) -> Floats:
        """Return Owen values, which add up to their group's value: (rows, columns, labels)."""
        found = self._game.column_values(self._parts.features(rows))
        for group in self._parts.groups_with_interactions:
            for at in range(len(rows)):
                found[at, self._parts.group_of == group] = self._combined(rows.iloc[[at]], group)
        return found @ self._link.mix

    def coalitions(self, rows: pd.DataFrame, masks: Masks) -> Floats:
        """Score masks (masks, groups) of the groups that are kept: (rows, masks, labels)."""
        return self._link.before(self._game.coalitions(self._parts.features(rows), masks))

    def agrees(self, rows: pd.DataFrame, outputs: Outputs) -> Masks:
        """Say for each row whether the form may stand in for the model, which gave ``outputs``."""
        return self._parts.agrees(rows, outputs)

    def _game_against(self, background: Features) -> LinearGame | TreeGame:
        parts = self._parts
        played = background, parts.column_of, parts.group_of
        if isinstance(parts.terms, Linear):
            return LinearGame(parts.terms.coefficients, parts.terms.intercept, *played)
        return TreeGame(parts.terms, *played)

    def _combined(self, row: pd.DataFrame, group: int) -> Floats:
        """Return the Owen values of columns that a step may combine: (its columns, outputs).

        Copy some of them from the row into the whole background. The group's value against that
        background is what its other columns still add, so the Owen values are the Shapley values
        of minus that.
        """
        parts, size = self._parts, len(self._parts.table)
        columns, features = parts.table.columns[parts.group_of == group], parts.features(row)
        table = pd.concat([parts.table, row[parts.table.columns]], ignore_index=True)
        usual = dict.fromkeys(table, np.arange(size))
        still_added = []
        for kept in all_coalitions(len(columns)):
            background = gathered_rows(
                table, usual | dict.fromkeys(columns[kept], np.full(size, size))
            )
            game = self._game_against(parts.features(background))
            still_added.append(game.values(features)[0, group])
        return enumerate_values(lambda _: -np.array(still_added), len(columns)).values


def closed_form(
    model: TableModel,
    background: pd.DataFrame,
    groups: Mapping[str, Sequence[Hashable]],
    scale: str | None,
) -> ClosedForm:
    """Return the model's closed form on a scale, or by default on the one where it has any.

    ``groups`` holds each of the model's columns once. Without one, this raises ``NoStructure``.
    """
    parts = decomposed(model, background, groups)
    offered = parts.additive_scales
    if scale is None:
        scale = next(iter(offered), None)
    if scale is None or scale not in offered:
        where = "any scale" if scale is None else f"the {scale} scale"
        raise NoStructure(f"it is not a sum of terms on {where}", is_noteworthy=False)
    if reason := parts.obstacle or _too_much_work(parts):
        raise NoStructure(reason, scale=scale)
    return ClosedForm(parts, scale, offered[scale])


def _too_much_work(parts: Decomposition) -> str | None:
    leaves = 0 if isinstance(parts.terms, Linear) else len(parts.terms.leaves)
    if leaves * len(parts.table) > _MOST_CELLS:
        return f"its {leaves:,} leaves are too many for so large a background"
    if (np.bincount(parts.group_of)[parts.groups_with_interactions] > _MOST_COMBINED).any():
        return f"a step of its pipeline may combine over {_MOST_COMBINED} columns of a group"
    return None
