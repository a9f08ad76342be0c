"""A row whose values come from the model's closed form, once that is checked against the model."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from chunkwise.arrays import Floats, Masks
from chunkwise.explainers.rows.closed_form import ClosedForm
from chunkwise.explainers.rows.errors import Rounding
from chunkwise.explainers.rows.explainer import RowExplainer
from chunkwise.explainers.rows.fallback import Fallback
from chunkwise.explainers.rows.game import RowGame
from chunkwise.explainers.rows.instance import RowSubject
from chunkwise.explanation.cache import Cache
from chunkwise.models.outputs import Outputs


class ClosedGame(RowGame):
    """Coalitions cost no model call. The row itself and any check still go to the model."""

    is_solved = True

    def __init__(self, closed: ClosedForm, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._closed, self.row = closed, self.table.tail(1).reset_index(drop=True)

    def __call__(self, masks: Masks) -> Floats:
        return np.asarray(self._closed.coalitions(self.row, masks)[0])

    @property
    def is_known(self) -> bool:
        return True

    def solution(self) -> tuple[Floats, Floats]:
        values = self._closed.values(self.row)
        self.leeway = Rounding(self._closed.rounding(values)[0], self.players)
        return values[0], self._closed.base

    def solution_within(self, player: int) -> Floats:
        return np.asarray(self._by_piece[self._player_of == player])

    @cached_property
    def _by_piece(self) -> Floats:
        places = {column: at for at, column in enumerate(self.table)}
        [by_column] = self._closed.column_values(self.row)
        return np.asarray(by_column[[places[column] for column in self._columns]])


class ClosedRowSubject(RowSubject):
    route = "closed form"

    def __init__(self, explainer: RowExplainer, row: object, cache: Cache | None = None) -> None:
        assert explainer.closed is not None
        self._closed = explainer.closed
        super().__init__(explainer, row, cache)

    def _background(self) -> pd.DataFrame:
        return self._explainer.modelled.table

    def _game(self, *arguments: Any) -> RowGame:
        self._own = ClosedGame(self._closed, *arguments)
        return self._own

    def again(self) -> Outputs:
        """The self-check's second answer is held to the closed form too, so noise falls back."""
        return self._agreeing(super().again())

    def scores(self) -> tuple[Outputs, str, Floats]:
        whole = self._agreeing(self._own.whole())
        return whole, self._closed.scale, self._closed.scores(self._own.row)[0]

    def _agreeing(self, outputs: Outputs) -> Outputs:
        if not np.all(self._closed.agrees(self._own.row, outputs)):
            raise Fallback("failed check")
        return outputs
