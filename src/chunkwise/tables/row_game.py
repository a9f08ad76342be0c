"""A row against a background as a game, and the calls that explaining it takes."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from chunkwise.attribution import interplay
from chunkwise.attribution.game import Floats, Indices, Ledger, Masks, Scorer
from chunkwise.attribution.owen import FEWEST_ORDERS, owen_values
from chunkwise.attribution.shapley import MOST_PLAYERS, fewest_calls, leaves_a_stand_in, plan_calls
from chunkwise.errors import InputError
from chunkwise.explanation.budget import Need, share_budget
from chunkwise.models.outputs import Outputs
from chunkwise.models.table import TableModel
from chunkwise.tables.mixing import predict_mixed

PARTS_OF_SAMPLE = 20
_ALWAYS_ENUMERATED = 256  # coalitions
_ENUMERATED_ROWS = 500_000  # more coalitions too, if they take no more predictions than this
_ORDERS = 32


class RowGame:
    """The mean score over the background, with the kept columns set to the row's.

    Its outputs are the labels. Against a sample of the background, the labels' means over each
    part of that sample follow: values are linear in the game, so theirs show the sample's error.
    """

    def __init__(
        self, model: TableModel, table: pd.DataFrame, whole: Outputs, scale: str, share: float
    ) -> None:
        self._model, self._table, self._scale, self._share = model, table, scale, share
        self._whole = whole.on(scale)[0]
        self._parts = 1 if share == 1 else PARTS_OF_SAMPLE
        self._ledger = Ledger(self._score)

    @property
    def calls(self) -> int:
        return self._ledger.calls + 1  # the row itself is scored twice

    def among(self, players: Sequence[Sequence[Hashable]]) -> Scorer:
        player_of = {column: at for at, members in enumerate(players) for column in members}
        order = [player_of[column] for column in self._table]
        return lambda masks: self._ledger(masks[:, order])

    def within(
        self,
        chunks: list[list[Hashable]],
        at: int,
        parent: tuple[Floats, Floats],
        calls: int,
        rng: np.random.Generator,
    ) -> tuple[Floats, Floats]:
        """One group's value and standard error, shared among its columns."""
        columns, others = chunks[at], chunks[:at] + chunks[at + 1 :]
        if len(columns) == 1:
            return self.summarised(parent[0][None], parent[1][None])
        score = self.among([*others, *([column] for column in columns)])
        return self.summarised(*owen_values(score, len(others), len(columns), parent, calls, rng))

    def summarised(self, values: Floats, stderr: Floats) -> tuple[Floats, Floats]:
        """Values and standard errors for each label."""
        labels = len(self._whole)
        if self._parts == 1:
            return values, stderr
        spread = values[:, labels:].reshape(len(values), self._parts, labels).var(axis=1, ddof=1)
        of_sample = spread / self._parts * (1 - self._share)
        return values[:, :labels], np.sqrt(stderr[:, :labels] ** 2 + of_sample)

    def _score(self, kept: Masks) -> Floats:
        rows = len(self._table) - 1  # the last is the row explained
        mixed = np.flatnonzero(~kept.all(axis=1))

        def recipe(numbers: Indices) -> dict[Hashable, Indices]:
            sources = np.where(kept[mixed[numbers // rows]].T, rows, numbers % rows)
            return dict(zip(self._table, sources, strict=True))

        # Differences from the row's own score, so that a column that never matters gets 0.
        sums = np.zeros((len(kept), self._parts, len(self._whole)))
        for numbers, outputs in predict_mixed(self._model, self._table, len(mixed) * rows, recipe):
            places = mixed[numbers // rows], numbers % rows % self._parts
            np.add.at(sums, places, outputs.on(self._scale) - self._whole)
        means = sums.sum(axis=1, keepdims=True) / rows
        if self._parts > 1:
            sizes = np.bincount(np.arange(rows) % self._parts)
            means = np.concatenate([means, sums / sizes[:, None]], axis=1)
        scores: Floats = (means + self._whole).reshape(len(kept), -1)
        return scores


class RowPlan:
    """The calls for the groups' values, for local E, and for the columns of each group."""

    def __init__(
        self,
        chunks: list[list[Hashable]],
        rows: int,
        estimator: str,
        tolerance: float,
        budget: int | None,
    ) -> None:
        players = len(chunks)
        if players > MOST_PLAYERS:
            raise InputError(
                f"The row has {players:,} chunks and the limit is {MOST_PLAYERS:,}; group them."
            )
        cheap = min(max(_ALWAYS_ENUMERATED, _ENUMERATED_ROWS // rows), 2**14)
        usual = plan_calls(players, None, tolerance, estimator).calls
        least = fewest_calls(players, estimator)
        if estimator == "auto" and 2**players <= cheap:
            usual = 2**players
        paid = not leaves_a_stand_in(players, estimator)
        needs = [
            Need(least, usual),
            Need(paid * interplay.FEWEST_CALLS, paid * interplay.USUAL_CALLS),
        ]
        for size in map(len, chunks):
            every = 2 ** (players - 1 + size) * (size > 1)
            fewest, sampled = (min(every, n * (size + 1)) for n in (FEWEST_ORDERS, _ORDERS))
            needs.append(Need(fewest, every if every <= cheap else sampled))
        (self.for_values, self.for_score, *self.for_columns), self.budget = share_budget(
            needs, budget, "row"
        )
        enumerates = estimator == "auto" and 2**players <= min(cheap, self.for_values)
        self.estimator = "exact" if enumerates else estimator
