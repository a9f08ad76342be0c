"""A row whose values come from the model's closed form, once that is checked against the model."""

from functools import cached_property
from typing import Any

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.explainers.rows.closed_form import ClosedForm
from chunkwise.explainers.rows.errors import Rounding
from chunkwise.explainers.rows.fallback import Fallback
from chunkwise.explainers.rows.game import RowGame
from chunkwise.explanation.shortcuts import ClosedSolution
from chunkwise.models.outputs import Outputs


class ClosedGame(RowGame):
    """Coalitions cost no model call. The row itself and any check still go to the model."""

    def __init__(self, closed: ClosedForm, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._closed, self.row = closed, self.table.tail(1).reset_index(drop=True)

    @property
    def closed_form(self) -> ClosedSolution:
        return self

    def __call__(self, masks: Masks) -> Floats:
        return np.asarray(self._closed.coalitions(self.row, masks)[0])

    @property
    def is_known(self) -> bool:
        return True

    def whole_scores(self) -> tuple[str, Floats]:
        self._agreeing(self.whole())
        return self._closed.scale, self._closed.scores(self.row)[0]

    def again(self) -> Outputs:
        """The self-check's second answer is held to the closed form too, so noise falls back."""
        return self._agreeing(super().again())

    def values(self) -> tuple[Floats, Floats]:
        values = self._closed.values(self.row)
        self.bounds = Rounding(self._closed.rounding(values)[0], self.players)
        return values[0], self._closed.base

    def values_within(self, player: int) -> Floats:
        return np.asarray(self._by_piece[self._player_of == player])

    def _agreeing(self, outputs: Outputs) -> Outputs:
        if not np.all(self._closed.agrees(self.row, outputs)):
            raise Fallback("failed check")
        return outputs

    @cached_property
    def _by_piece(self) -> Floats:
        places = {column: at for at, column in enumerate(self.table)}
        [by_column] = self._closed.column_values(self.row)
        return np.asarray(by_column[[places[column] for column in self._columns]])
