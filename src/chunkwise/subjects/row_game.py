"""A row against a background as a game."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from chunkwise.attribution.game import Floats, Indices, Masks, Scorer
from chunkwise.explanation.cache import Scores
from chunkwise.explanation.game import ModelGame
from chunkwise.models.masker import Masked
from chunkwise.models.outputs import Outputs, Tally
from chunkwise.models.table import TableModel
from chunkwise.tables.imputation import predict_mixed, predict_rows
from chunkwise.text.spans import Span

PARTS_OF_SAMPLE = 20
_MIXED_BATCH = 16
_ALWAYS_AFFORDABLE, _MOST_AFFORDABLE = 2**8, 2**14  # coalitions
_AFFORDABLE_ROWS = 500_000  # predicted, which decides between those two


class RowGame(ModelGame):
    """A score is the mean over the background, with the kept columns set to the row's.

    ``table`` is the background with the row beneath it. If that is a sample, the labels' means
    over each of its ``parts`` follow the labels' own outputs: values are linear in the game, so
    their values show the sample's error.
    """

    def __init__(
        self,
        model: TableModel,
        table: pd.DataFrame,
        groups: list[tuple[Span, list[Hashable]]],
        scale: str | None,
        parts: int,
        scores: Scores,
    ) -> None:
        self.spans, self._groups = [name for name, _ in groups], [members for _, members in groups]
        self.players, self.chunk_of = len(groups), list(range(len(groups)))
        self._model, self._table, self._rows = model, table, len(table) - 1
        self._scale, self._parts = scale, parts
        affordable = max(_ALWAYS_AFFORDABLE, _AFFORDABLE_ROWS // self._rows)
        self.affordable = min(affordable, _MOST_AFFORDABLE)
        self.of_row, self._of_mixtures = scores, scores.anew()
        self.hit_floor, self.are_exclusive = False, True

    def __call__(self, masks: Masks) -> Floats:
        return self._among(self._groups)(masks)

    def whole(self) -> Outputs:
        return self.of_row.of(Masked([b"row"], bytes, lambda _, tally: self._last_of(1)))

    def again(self) -> Outputs:
        """Score the row in a batch with some of the background, unless batches are of one."""
        return self._last_of(min(_MIXED_BATCH, self._model.batch_size))

    def afresh(self, kept: Masks) -> Floats:
        whole = self._last_of(1) if kept.all() else self.whole()
        [own] = whole.on(scale := whole.resolve_scale(self._scale))
        if kept.all():
            return np.asarray(own)
        self.of_row.meter.tally(1)
        columns = kept[None, self._players_of(self._groups)]
        return np.asarray(own + self._averaged(columns, own, scale)[0, : len(own)])

    def decision(self) -> list[int] | None:
        return self._model.decide(self._table.tail(1).reset_index(drop=True))

    def _last_of(self, rows: int) -> Outputs:
        outputs = predict_rows(self._model, self._table.tail(rows))
        self.of_row.meter.tally(1)
        return replace(outputs, values=outputs.values[-1:])

    def opened(self, player: int, children: list[Span]) -> tuple[Scorer, list[int]]:
        columns = [[column] for column in self._groups[player]]
        others = self._groups[:player] + self._groups[player + 1 :]
        return self._among([*others, *columns]), list(range(len(columns)))

    def _among(self, players: Sequence[Sequence[Hashable]]) -> Scorer:
        return lambda masks: self._score(masks[:, self._players_of(players)])

    def _players_of(self, players: Sequence[Sequence[Hashable]]) -> list[int]:
        player_of = {column: at for at, members in enumerate(players) for column in members}
        return [player_of[column] for column in self._table]

    def _score(self, kept: Masks) -> Floats:
        """Score masks of columns. With all of them kept, every mixture is the row itself."""
        whole = self.whole()
        scale = whole.resolve_scale(self._scale)
        own, mixed = whole.on(scale)[0], ~kept.all(axis=1)
        scores = np.tile(own, (len(kept), 1 if self._parts == 1 else 1 + self._parts))

        def average(masks: list[Masks], tally: Tally) -> Outputs:
            means = self._averaged(np.array(masks), own, scale)
            tally(len(masks))
            return Outputs(whole.labels, "scores", means)

        if mixed.any():
            at_once = max(self._model.batch_size // self._rows, 1)
            masked = Masked(kept[mixed], lambda it: scale.encode() + bytes(it), average, at_once)
            means = self._of_mixtures.of(masked).values
            scores[mixed] += means[:, :-2]
            self.hit_floor |= bool(means[:, -2].any())
            self.are_exclusive &= not means[:, -1].any()
        return scores

    def _averaged(self, kept: Masks, own: Floats, scale: str) -> Floats:
        """Return each mask's mean differences from the row's score, and then two flags.

        They say whether an answer hit the floor, and whether one had labels that do not compete.
        """
        rows, parts = self._rows, self._parts

        def sources_of(numbers: Indices) -> dict[Hashable, Indices]:
            sources = np.where(kept[numbers // rows].T, rows, numbers % rows)
            return dict(zip(self._table, sources, strict=True))

        # Differences are summed, and not scores, so that a column that never matters gets 0.
        sums, flags = np.zeros((len(kept), parts, len(own))), np.zeros((len(kept), 2))
        for at, outputs in predict_mixed(self._model, self._table, len(kept) * rows, sources_of):
            np.add.at(sums, (at // rows, at % rows % parts), outputs.on(scale) - own)
            flags[at[outputs.at_floor] // rows, 0] = 1
            flags[at // rows, 1] += not outputs.exclusive
        means = sums.sum(axis=1, keepdims=True) / rows
        if parts > 1:
            sizes = np.bincount(np.arange(rows) % parts)
            means = np.concatenate([means, sums / sizes[:, None]], axis=1)
        return np.column_stack([means.reshape(len(kept), -1), flags])
