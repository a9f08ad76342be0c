"""A row against a background as a game."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.game import Scorer, coalition_keys
from chunkwise.errors import InputError
from chunkwise.explainers.rows.errors import (
    MOST_CLIPPING,
    Rounding,
    clipping,
    counted_rounding,
    rounding_steps,
)
from chunkwise.explainers.rows.fallback import Fallback
from chunkwise.explainers.rows.text_columns import Passage, with_cuts
from chunkwise.explanation.evaluator import Evaluator
from chunkwise.explanation.game import ModelGame
from chunkwise.explanation.target import LabelTarget
from chunkwise.models.counting import BatchCounter
from chunkwise.models.masker import Masked
from chunkwise.models.outputs import PROBABILITY_FLOOR, Outputs
from chunkwise.models.tabular.imputation import Sources, mixed_rows, predict_mixed, predict_rows
from chunkwise.models.tabular.model import TableModel
from chunkwise.text.spans import Span

MIXED_BATCH = 16
_ALWAYS_AFFORDABLE, _MOST_AFFORDABLE = 2**8, 2**14  # coalitions
_AFFORDABLE_ROWS = 500_000  # predicted, which decides between those two


class RowGame(ModelGame):
    """A score is the mean over the background, with the kept columns set to the row's.

    The players are the groups, and then the sentences of any passages. A hidden sentence is cut
    from the row's own text, which every mixture holds.

    ``table`` is the background with the row beneath it. If that is a sample, the labels' means
    over each of its ``parts`` follow the labels' own outputs: values are linear in the game, so
    their values show the sample's error.
    """

    def __init__(
        self,
        model: TableModel,
        table: pd.DataFrame,
        spans: list[Span],
        groups: Sequence[Sequence[Hashable]],
        passages: list[Passage],
        scale: str | None,
        parts: int,
        scores: Evaluator,
    ) -> None:
        self.spans, self.players, self.chunk_of = spans, len(spans), list(range(len(spans)))
        self.target = LabelTarget(scale)
        self.model, self.table, self._rows = model, table, len(table) - 1
        self._passages, self._scale, self._parts = passages, scale, parts
        # What is kept or hidden are pieces: the grouped columns, and then the sentences.
        self._columns = [column for members in groups for column in members]
        sizes = [*map(len, groups), *[1] * (self.players - len(groups))]
        self._player_of = np.repeat(self.chunk_of, sizes)
        affordable = max(_ALWAYS_AFFORDABLE, _AFFORDABLE_ROWS // self._rows)
        self.affordable = min(affordable, _MOST_AFFORDABLE)
        self.of_row, self._of_mixtures = scores, scores.anew()
        self.hit_floor, self._are_mixtures_exclusive = False, True
        # For each output: the furthest that a mixed row's score lay from the row's own, and the
        # coarsest rounding of any coalition's score.
        self.reach, self._steps = np.zeros((2, 1))
        self._asked: set[bytes] = set()

    def __call__(self, masks: Masks) -> Floats:
        if self._scale is None and not self._asked:
            # The background goes first and alone, so that a change of scale wastes only this call.
            self._score(np.zeros((1, len(self._player_of)), bool))
        self._asked.update(coalition_keys(masks))
        return self._score(masks[:, self._player_of])

    @property
    def is_known(self) -> bool:
        """Any coalition's score can now be had without a model call."""
        return len(self._asked) == 1 << self.players

    @property
    def is_exclusive(self) -> bool:
        return self.of_row.are_exclusive and self._are_mixtures_exclusive

    def whole(self) -> Outputs:
        return self.of_row.of(Masked([b"row"], bytes, lambda *_: self._last_of(1)))

    def again(self) -> Outputs:
        """Score the row in a batch with some of the background, unless batches are of one."""
        return self._last_of(min(MIXED_BATCH, self.model.batch_size))

    def repeated(self, masks: Masks) -> Floats:
        return np.array([self._afresh(kept) for kept in masks])

    def _afresh(self, kept: Masks) -> Floats:
        whole = self._last_of(1) if kept.all() else self.whole()
        [own] = self._scored(whole, scale := whole.resolve_scale(self._scale))
        if kept.all():
            return np.asarray(own)
        self.of_row.counter.count(1)
        pieces = kept[None, self._player_of]
        return np.asarray(own + self._averaged(pieces, own, scale)[0, : len(own)])

    def decision(self) -> list[int] | None:
        return self.model.decide(self.table.tail(1).reset_index(drop=True))

    def mixtures(self, kept: Masks) -> Iterator[pd.DataFrame]:
        """Yield the rows that one coalition's score is the mean of, a batch at a time."""
        table, count, sources_of = self._mixing(kept[None, self._player_of])
        return (rows for _, rows in mixed_rows(table, count, sources_of, self.model.batch_size))

    def refined(self, player: int, children: list[Span]) -> tuple[Scorer, list[int]]:
        is_opened = self._player_of == player
        finer = self._player_of - (self._player_of > player)
        finer[is_opened] = self.players - 1 + np.arange(len(children))
        return lambda masks: self._score(masks[:, finer]), list(range(len(children)))

    def _last_of(self, rows: int) -> Outputs:
        outputs = predict_rows(self.model, self.table.tail(rows))
        self.of_row.counter.count(1)
        return replace(outputs, values=outputs.values[-1:])

    def _score(self, kept: Masks) -> Floats:
        """Score masks of pieces. With all of them kept, every mixture is the row itself."""
        whole = self.whole()
        scale = whole.resolve_scale(self._scale)
        self._check_scale(scale, clipping(whole))
        own, mixed = self._scored(whole, scale)[0], ~kept.all(axis=1)
        scores = np.tile(own, (len(kept), 1 if self._parts == 1 else 1 + self._parts))

        def average(masks: list[Masks], counter: BatchCounter) -> Outputs:
            means = self._averaged(np.array(masks), own, scale)
            counter.count(len(masks))
            return Outputs(whole.labels, "scores", means)

        if mixed.any():
            at_once = max(self.model.batch_size // self._rows, 1)
            asked = f"{scale} {self.target.contrast}".encode()
            masked = Masked(kept[mixed], lambda it: asked + bytes(it), average, at_once)
            found = self._of_mixtures.of(masked, kept[mixed]).values
            means, reach, steps, facts = np.hsplit(found, scores.shape[1] + len(own) * np.arange(3))
            scores[mixed] += means
            self.hit_floor |= bool(facts[:, 0].any())
            self._are_mixtures_exclusive &= not facts[:, 1].any()
            self.reach = np.maximum(self.reach, reach.max(axis=0))
            steps = np.vstack([steps, self._rounding_steps(whole, scale)])
            self._steps = np.maximum(self._steps, steps.max(axis=0))
            self.bounds = Rounding(counted_rounding(self._steps, self.reach), self.players)
            self._check_scale(scale, facts[:, 0])
        return scores

    def _scored(self, outputs: Outputs, scale: str) -> Floats:
        """A contrast is a log-ratio on any scale, so it cannot fall back on probabilities."""
        if (
            self.target.contrast
            and scale == "probability"
            and outputs.kind.endswith("probabilities")
        ):
            pair = outputs.values[:, [self.target.contrast.label, self.target.contrast.rival]]
            if (pair < PROBABILITY_FLOOR).any():
                raise InputError(
                    "The model gives one of these two labels a probability of 0 for some rows, so "
                    "they have no log-ratio; leave versus out, and explain each by itself."
                )
        return LabelTarget(scale, self.target.contrast).scores(outputs)

    def _check_scale(self, scale: str, clipped: Floats) -> None:
        """Log-odds that come from the floor are arbitrary, so they are never used by default."""
        if scale == "log-odds" and self._scale is None and clipped.max() > MOST_CLIPPING:
            raise Fallback("certain")

    def _rounding_steps(self, outputs: Outputs, scale: str) -> Floats:
        steps = rounding_steps(outputs, scale)
        if self.target.contrast is None:
            return steps
        pair = [self.target.contrast.label, self.target.contrast.rival]
        of_contrast = rounding_steps(outputs, outputs.resolve_scale(None))[:, pair].sum(axis=1)
        return np.column_stack([steps, of_contrast])

    def _mixing(self, kept: Masks) -> tuple[pd.DataFrame, int, Sources]:
        """Return a table, the number of mixtures for these masks, and their cells' sources."""
        rows, table, width = self._rows, self.table, len(self._columns)
        own = np.full(len(kept), rows)  # where each mask's own cells are
        if self._passages:
            table, own = with_cuts(table, self._passages, kept[:, width:]), own + range(len(kept))

        def sources_of(numbers: Indices) -> dict[Hashable, Indices]:
            masks = numbers // rows
            sources = np.where(kept[masks, :width].T, own[masks], numbers % rows)
            texts = {passage.column: own[masks] for passage in self._passages}
            return dict(zip(self._columns, sources, strict=True)) | texts

        return table, len(kept) * rows, sources_of

    def _averaged(self, kept: Masks, own: Floats, scale: str) -> Floats:
        """Return each mask's mean differences from the row's score, and facts about its answers.

        For each output there follow the largest difference, and then the mean step of rounding.
        The line ends with the mean clipping, and whether any answer's labels did not compete.
        """
        rows, parts = self._rows, self._parts
        # Differences are summed, and not scores, so that a column that never matters gets 0.
        sums, facts = np.zeros((len(kept), parts, len(own))), np.zeros((len(kept), 2))
        reach, steps = np.zeros((2, len(kept), len(own)))
        for at, outputs in predict_mixed(self.model, *self._mixing(kept)):
            differences = self._scored(outputs, scale) - own
            np.add.at(sums, (at // rows, at % rows % parts), differences)
            masks, starts = np.unique(at // rows, return_index=True)
            reach[masks] = np.maximum(reach[masks], np.maximum.reduceat(abs(differences), starts))
            steps[masks] += np.add.reduceat(self._rounding_steps(outputs, scale), starts) / rows
            facts[masks, 0] += np.add.reduceat(clipping(outputs), starts) / rows
            facts[masks, 1] += not outputs.exclusive
        means = sums.sum(axis=1, keepdims=True) / rows
        if parts > 1:
            sizes = np.bincount(np.arange(rows) % parts)
            means = np.concatenate([means, sums / sizes[:, None]], axis=1)
        return np.column_stack([means.reshape(len(kept), -1), reach, steps, facts])
