"""A text's game before a vectorizer and a linear model, worked out from the counts of its words."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution.analytic import AnalyticGame
from chunkwise.models.outputs import Outputs, sigmoid, softmax
from chunkwise.models.word_counts import PieceCounts, WordCounts
from chunkwise.text.separators import Separators
from chunkwise.text.spans import Span


class CountedGame(AnalyticGame):
    """``whole`` is an answer of the model's, which shows how it turns decisions into outputs."""

    def __init__(
        self,
        model: WordCounts,
        text: str,
        part: Span,
        separators: Separators,
        whole: Outputs,
        scores_of: Callable[[Outputs], Floats],
    ) -> None:
        self._separators, self._whole, self._scores_of = separators, whole, scores_of
        # The pieces that can be hidden alternate with the text between them, which always stays.
        edges = [part.start, *(edge for piece in separators.pieces for edge in piece), part.end]
        self._counted = PieceCounts(model, [text[start:end] for start, end in pairwise(edges)])
        self.players = separators.chunks
        self._groups: list[list[int]] = [[] for _ in range(self.players)]
        for at, player in enumerate(separators.owners):
            self._groups[player].append(2 * at + 1)
        has_separators = len(separators.pieces) > self.players
        self.are_gains_exact = not (self._counted.has_seams or has_separators)

    def __call__(self, masks: Masks) -> Floats:
        return self._scores(self._counted.decisions(_with_gaps(self._separators.kept(masks)), True))

    def nearly(self, masks: Masks) -> Floats:
        """Here no n-gram reaches across pieces, and a separator goes with its own chunk."""
        pieces = _with_gaps(masks[:, self._separators.owners])
        return self._scores(self._counted.decisions(pieces, False))

    def gains(self, masks: Masks) -> Floats:
        toggled = self._counted.toggled(_with_gaps(masks[:, self._separators.owners]), self._groups)
        changes = self._scores(toggled.reshape(masks.size, -1)).reshape(*masks.shape, -1)
        return np.where(masks, -1.0, 1.0)[..., None] * (changes - self.nearly(masks)[:, None])

    def _scores(self, decisions: Floats) -> Floats:
        is_margin = decisions.shape[1] < len(self._whole.labels)  # of the second of two classes
        if self._whole.kind == "multi-label probabilities":
            values = sigmoid(decisions)
        elif self._whole.kind == "probabilities":
            values = sigmoid(decisions * [-1, 1]) if is_margin else softmax(decisions)
        else:
            values = decisions * [-1, 1] if is_margin else decisions
        return self._scores_of(replace(self._whole, values=values, metadata=()))


def _with_gaps(kept: Masks) -> Masks:
    every = np.ones((len(kept), 2 * kept.shape[1] + 1), dtype=bool)
    every[:, 1::2] = kept
    return every
