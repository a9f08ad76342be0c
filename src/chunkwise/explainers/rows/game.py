"""A batch of one row as the engine's game, with its calls counted and its scores remembered."""

import numpy as np
import pandas as pd

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.exact import all_coalitions, looked_up
from chunkwise.attribution.game import Scorer, coalition_keys
from chunkwise.errors import InputError
from chunkwise.explainers.rows.batch import RowBatch
from chunkwise.explainers.rows.rounding import Rounding, clipping, counted_rounding, rounding_steps
from chunkwise.explanation.evaluator import Evaluator
from chunkwise.explanation.game import ModelGame
from chunkwise.explanation.shortcuts import ClosedSolution
from chunkwise.explanation.target import LabelTarget
from chunkwise.models.masker import BatchCounter, Masked
from chunkwise.models.outputs import PROBABILITY_FLOOR, Outputs
from chunkwise.models.tabular.imputation import beneath, predict_rows
from chunkwise.scheduler import pause
from chunkwise.text.spans import Span

_MOST_SCORED_TOGETHER = 8  # players, all of whose coalitions a closed form scores in one walk
_MIXED_BATCH = 16  # the rows of the batch in which the row is scored again
_ALWAYS_AFFORDABLE, _MOST_AFFORDABLE = 2**8, 2**14  # coalitions
_AFFORDABLE_ROWS = 500_000  # predicted, which decides between those two
_AFFORDABLE_BY_TERMS = 5_000_000


class RowGame(ModelGame):
    """One row's game, played by calling the model. A call scores a coalition's mixtures.

    If the background is a sample, the labels' own outputs are followed by their means over each
    of its parts, from which the sample's error is estimated.
    """

    def __init__(self, batch: RowBatch, spans: list[Span], evaluator: Evaluator) -> None:
        self.batch, self._context, self.counter = batch, batch.context, evaluator.counter
        self.spans, self.players, self.chunk_of = spans, len(spans), list(range(len(spans)))
        self.target = LabelTarget(self._context.settings.scale)
        self._background = self._context.background
        rows = _AFFORDABLE_BY_TERMS if self._context.has_cheap_mixtures else _AFFORDABLE_ROWS
        affordable = max(_ALWAYS_AFFORDABLE, rows // len(self._background.rows))
        self.affordable = min(affordable, _MOST_AFFORDABLE)
        self._of_row, self._of_mixtures = evaluator, evaluator.anew()
        self._mixtures_hit_floor, self._are_mixtures_exclusive = False, True
        # For each output: the furthest that a mixture's score lay from the row's own, and the
        # coarsest rounding of any coalition's score.
        self.reach, self._steps = np.zeros((2, 1))
        self._asked: set[bytes] = set()

    def __call__(self, masks: Masks) -> Floats:
        player_of = self.batch.player_of
        if self._context.settings.scale is None and not self._asked:
            # The background goes first and alone, so that a change of scale wastes only this call.
            self._score(np.zeros((1, len(player_of)), bool))
        self._asked.update(coalition_keys(masks))
        return self._score(masks[:, player_of])

    @property
    def is_known(self) -> bool:
        """Whether any coalition's score can now be had without a model call."""
        return len(self._asked) == 1 << self.players

    @property
    def is_exclusive(self) -> bool:
        return self._of_row.are_exclusive and self._are_mixtures_exclusive

    @property
    def hit_floor(self) -> bool:
        """Whether any score rests on a probability too near 0 or 1 for its log-odds."""
        return self._mixtures_hit_floor or self._of_row.hit_floor

    def whole(self) -> Outputs:
        return self._of_row.of(Masked([b"row"], bytes, lambda *_: self._predict(self.batch.rows)))

    def again(self) -> Outputs:
        """Score the row in a batch with some of the background, unless batches are of one."""
        batch, others = self.batch, min(_MIXED_BATCH, self._context.model.batch_size) - 1
        rows = beneath(self._background.rows.tail(others), batch.rows) if others else batch.rows
        outputs = self._predict(rows)
        # This catches noise, and a refitted model that happens to give the row its old answer.
        self._context.check_closed_form(rows, outputs)
        return outputs.row(len(rows) - 1)

    def repeated(self, masks: Masks) -> Floats:
        return np.array([self._afresh(kept) for kept in masks])

    def refined(self, player: int, children: list[Span]) -> tuple[Scorer, list[int]]:
        player_of = self.batch.player_of
        finer = player_of - (player_of > player)
        finer[player_of == player] = self.players - 1 + np.arange(len(children))
        return lambda masks: self._score(masks[:, finer]), list(range(len(children)))

    def _predict(self, rows: pd.DataFrame) -> Outputs:
        outputs = predict_rows(self._context.model, rows)
        self.counter.count(1)
        return outputs

    def _afresh(self, kept: Masks) -> Floats:
        if kept.all():
            return np.asarray(self._measure(self._predict(self.batch.rows))[0][0])
        own, _ = self._measure(self.whole())
        self.counter.count(1)
        averages = self.batch.averages(kept[None, self.batch.player_of], own, self._measure)
        return np.asarray(own[0] + averages.means[0, 0, 0])

    def _score(self, kept: Masks) -> Floats:
        """Score masks of pieces. With all of them kept, every mixture is the row itself."""
        whole, background = self.whole(), self._background
        scale = self.target.scale_of(whole)
        self._context.check_scale(scale, clipping(whole).max())
        own, own_steps = self._measure(whole)
        scores = np.tile(own, (len(kept), 1 + background.parts if background.is_sampled else 1))
        is_mixed = ~kept.all(axis=1)
        if not is_mixed.any():
            return scores

        def average(masks: list[Masks], counter: BatchCounter) -> Outputs:
            packed = self._packed_averages(np.array(masks), own)
            counter.count(len(masks))
            if self._context.text_columns:
                pause()  # a text may be long, and a server's other clients need not wait for it
            return Outputs(whole.labels, "scores", packed)

        at_once = max(self._context.model.batch_size // len(background.rows), 1)
        if self._context.terms:
            at_once = self._context.terms.masks_at_once
        question = f"{scale} {self.target.contrast}".encode()
        masked = Masked(kept[is_mixed], lambda mask: question + bytes(mask), average, at_once)
        packed = self._of_mixtures.of(masked, kept[is_mixed]).values
        means, reach, steps, flags = np.hsplit(packed, scores.shape[1] + own.size * np.arange(3))
        clipped, is_multi_label = flags.T

        self._context.check_scale(scale, clipped.max())
        self._mixtures_hit_floor |= bool(clipped.any())
        self._are_mixtures_exclusive &= not is_multi_label.any()
        self.reach = np.maximum(self.reach, reach.max(axis=0))
        self._steps = np.maximum(self._steps, np.vstack([steps, own_steps]).max(axis=0))
        self.bounds = Rounding(counted_rounding(self._steps, self.reach), self.players)
        scores[is_mixed] += means
        return scores

    def _packed_averages(self, kept: Masks, own: Floats) -> Floats:
        """Return each mask's averages as one line of numbers, which is what a cache can hold.

        The line ends with whether any answer had labels that do not compete.
        """
        is_multi_label, size = np.zeros(len(kept)), len(self._background.rows)

        def watch(numbers: Indices, outputs: Outputs) -> None:
            if not outputs.exclusive:
                is_multi_label[numbers[0] // size : numbers[-1] // size + 1] = 1

        averages = self.batch.averages(kept, own, self._measure, watch)
        return np.column_stack([*(it.reshape(len(kept), -1) for it in averages), is_multi_label])

    def _measure(self, outputs: Outputs) -> tuple[Floats, Floats]:
        """Return the scores of every label and of any contrast, and their steps of rounding."""
        scale, contrast = self.target.scale_of(outputs), self.target.contrast
        steps = rounding_steps(outputs, scale)
        if contrast is None:
            return self.target.scores(outputs), steps
        # A contrast is a log-ratio on any scale, so it cannot fall back on probabilities.
        pair = [contrast.label, contrast.rival]
        has_floor = scale == "probability" and outputs.kind.endswith("probabilities")
        if has_floor and (outputs.values[:, pair] < PROBABILITY_FLOOR).any():
            raise InputError(
                "The model gives one of these two labels a probability of 0 for some rows, so "
                "they have no log-ratio; leave `versus=` out, and explain each by itself."
            )
        of_contrast = rounding_steps(outputs, outputs.resolve_scale(None))[:, pair].sum(axis=1)
        return self.target.scores(outputs), np.column_stack([steps, of_contrast])


class ClosedGame(RowGame):
    """One row's game in closed form. Only the row itself and the checks go to the model."""

    def __init__(self, batch: RowBatch, spans: list[Span], evaluator: Evaluator) -> None:
        super().__init__(batch, spans, evaluator)
        assert batch.context.closed is not None
        self._closed = batch.context.closed
        self._every: Floats | None = None  # the scores of all coalitions

    def __call__(self, masks: Masks) -> Floats:
        if self.players > _MOST_SCORED_TOGETHER:
            return self._score(masks[:, self.batch.player_of])
        if self._every is None:
            self._every = self._score(all_coalitions(self.players)[:, self.batch.player_of])
        return looked_up(self._every, masks)

    @property
    def closed_form(self) -> ClosedSolution:
        return self

    @property
    def is_known(self) -> bool:
        return True

    @property
    def hit_floor(self) -> bool:
        return False  # its log-odds come from the terms, and not from probabilities

    def whole_scores(self) -> tuple[str, Floats]:
        self.batch.solved(self.whole())
        return self._closed.scale, self.batch.solution.scores[0]

    def values(self) -> tuple[Floats, Floats]:
        solved = self.batch.solved()
        self.bounds = Rounding(solved.rounding[0], self.players)
        return solved.values[0], solved.base[0]

    def opens(self, player: int) -> bool:
        return self._closed.opens(player)

    def values_within(self, player: int) -> Floats:
        places = self.batch.places[self.batch.player_of == player]
        return np.asarray(self.batch.solution.column_values([player])[0, places])

    def _score(self, kept: Masks) -> Floats:
        return np.asarray(self.batch.solution.coalitions(self.batch.by_column(kept))[0])
