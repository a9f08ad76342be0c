"""A sum of trees against a background, as a game for each row that it is asked about."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.trees.background import ROWS_AT_ONCE, Background
from chunkwise.attribution.trees.bits import batches
from chunkwise.attribution.trees.coalitions import add_scores
from chunkwise.attribution.trees.ensemble import Bins, Ensemble
from chunkwise.attribution.trees.values import add_values


class TreeGame:
    """The players are groups of columns, and each of the trees' features belongs to a column."""

    def __init__(
        self, ensemble: Ensemble, background: Floats, column_of: Indices, group_of: Indices
    ) -> None:
        self._ensemble, self._column_of, self._group_of = ensemble, column_of, group_of
        self._groups, self._outputs = int(group_of.max()) + 1, len(ensemble.intercept)
        self._background = Background(ensemble, ensemble.bins(background))
        self._asked: Counter[int | None] = Counter()  # rows so far, by the group that was opened

    @cached_property
    def base(self) -> Floats:
        """This is the background's mean output."""
        nobody = np.zeros((1, self._groups), bool)
        return np.asarray(self._coalitions(nobody, self._background.bins[:, :1])[0, 0])

    def scores(self, features: Floats) -> Floats:
        return self._in_batches(self._ensemble.outputs, features)

    def values(self, features: Floats) -> Floats:
        """Return the groups' Shapley values: (rows, groups, outputs)."""
        return self._in_batches(partial(self._values, None), features)

    def column_values(self, features: Floats) -> Floats:
        """Return the columns' Owen values: (rows, columns, outputs)."""
        widths = np.bincount(self._group_of)
        found = np.zeros((len(features), len(self._group_of), self._outputs))
        if (is_alone := widths[self._group_of] == 1).any():
            found[:, is_alone] = self.values(features)[:, self._group_of[is_alone]]
        for group in np.flatnonzero(widths > 1).tolist():
            found[:, self._group_of == group] = self._opened(features, group)
        return found

    def _opened(self, features: Floats, group: int) -> Floats:
        """Return the Owen values of one group's columns: (rows, its columns, outputs)."""
        return self._in_batches(partial(self._values, group), features)

    def coalitions(self, features: Floats, masks: Masks) -> Floats:
        """Return the mean output with some groups set to each row's: (rows, masks, outputs)."""
        return self._in_batches(partial(self._coalitions, masks), features)

    def _in_batches(self, work: Callable[[Bins], Floats], features: Floats) -> Floats:
        runs = batches(len(features), 1, ROWS_AT_ONCE)
        return np.concatenate([work(self._ensemble.bins(features[run])) for run in runs])

    def _values(self, opened: int | None, bins: Bins) -> Floats:
        player_of, first, players = self._group_of, 0, self._groups
        if opened is not None:  # its columns become players, numbered after the groups
            first, is_piece = self._groups, self._group_of == opened
            player_of = np.where(is_piece, first + np.cumsum(is_piece) - 1, player_of)
            players = int(is_piece.sum())
        self._asked[opened] += bins.shape[1]
        found = np.zeros((players, self._outputs, bins.shape[1]))
        for against in self._background.against(player_of[self._column_of], first):
            add_values(found, against, bins, first, self._asked[opened])
        return found.transpose(2, 0, 1)

    def _coalitions(self, masks: Masks, bins: Bins) -> Floats:
        found = np.zeros((len(masks), self._outputs, bins.shape[1]))
        for against in self._background.against(self._group_of[self._column_of]):
            add_scores(found, against, bins, masks)
        return found.transpose(2, 0, 1) + self._ensemble.intercept
