"""Exact values against a whole background, for trees and linear models."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd

from chunkwise.attribution.game import Floats, Masks
from chunkwise.attribution.linear import LinearGame
from chunkwise.attribution.trees.game import TreeGame
from chunkwise.models.outputs import Outputs
from chunkwise.models.structure.base import Linear
from chunkwise.models.table import TableModel
from chunkwise.tables.decomposition import Decomposition, Link, decomposed

_MOST_CELLS = 5 * 10**10  # leaves × background rows, about a minute's work


class ClosedForm:
    """A model's game for any row, on a scale where the model is a sum of terms.

    Rows are DataFrames with the model's columns and the background's dtypes. Groups come in the
    order given, and columns in the order of ``TableModel.columns``.
    """

    def __init__(self, parts: Decomposition, group_of: list[int], scale: str, link: Link) -> None:
        self.scale, self.labels = scale, parts.answers.labels
        self._parts, self._link = parts, link
        played = parts.table_features, parts.column_of, np.array(group_of)
        self._game = (
            LinearGame(parts.terms.coefficients, parts.terms.intercept, *played)
            if isinstance(parts.terms, Linear)
            else TreeGame(parts.terms, *played)
        )

    @property
    def base(self) -> Floats:
        """This is the background's mean score for each label."""
        return self._link.before(self._game.base)

    def scores(self, rows: pd.DataFrame) -> Floats:
        """Return (rows, labels)."""
        return self._link.before(self._game.scores(self._parts.features(rows)))

    def values(self, rows: pd.DataFrame) -> Floats:
        """Return Shapley values, which add up to score − base: (rows, groups, labels)."""
        return self._game.values(self._parts.features(rows)) @ self._link.mix

    def column_values(self, rows: pd.DataFrame) -> Floats:
        """Return Owen values, which add up to their group's value: (rows, columns, labels)."""
        return self._game.column_values(self._parts.features(rows)) @ self._link.mix

    def opened(self, rows: pd.DataFrame, group: int) -> Floats:
        """Return ``column_values`` for one group alone: (rows, its columns, labels)."""
        return self._game.opened(self._parts.features(rows), group) @ self._link.mix

    def coalitions(self, rows: pd.DataFrame, masks: Masks) -> Floats:
        """Score masks (masks, groups) of the groups that are kept: (rows, masks, labels)."""
        return self._link.before(self._game.coalitions(self._parts.features(rows), masks))

    def agrees(self, rows: pd.DataFrame, outputs: Outputs) -> Masks:
        """Say for each row whether the form may stand in for the model, which gave ``outputs``."""
        return self._parts.agrees(rows, outputs)


def closed_form(
    model: TableModel,
    background: pd.DataFrame,
    groups: Mapping[str, Sequence[Hashable]],
    scale: str | None,
) -> ClosedForm | None:
    """Return the model's closed form on a scale, or by default on the one where it has any.

    ``groups`` holds each of the model's columns once.
    """
    if (parts := decomposed(model, background)) is None:
        return None
    leaves = 0 if isinstance(parts.terms, Linear) else len(parts.terms.leaves)
    if leaves * len(background) > _MOST_CELLS:
        return None
    offered = parts.additive_scales
    if (scale := scale or next(iter(offered), "")) not in offered:
        return None
    group_of = {column: at for at, members in enumerate(groups.values()) for column in members}
    return ClosedForm(parts, [group_of[column] for column in model.columns], scale, offered[scale])
