"""One window of a text as a game."""

import numpy as np

from chunkwise.attribution.game import Floats, Masks, Scorer
from chunkwise.explanation.cache import Scores
from chunkwise.explanation.game import ModelGame
from chunkwise.explanation.settings import Settings
from chunkwise.models.masker import Masker, Path
from chunkwise.models.outputs import Outputs
from chunkwise.text.spans import Span, nearest, tiling


class TextGame(ModelGame):
    def __init__(
        self,
        masker: Masker,
        spans: list[Span],
        chunk_of: list[int],
        asked: Settings,
        scores: Scores,
    ) -> None:
        self.masker, self.scores = masker, scores
        self.spans, self.chunk_of, self.players = spans, chunk_of, len(spans)
        self._removal, self._scale = str(asked.removal), asked.scale

    def __call__(self, masks: Masks) -> Floats:
        return self._score(self.spans, masks)

    def whole(self) -> Outputs:
        return self.scores.of(self.masker.whole())

    def again(self) -> Outputs:
        """Make the owner's call. Where the game's route is that too, make it in a mixed batch."""
        if self.masker.knows_tokens or not self.players:
            return self.masker.plain(self.scores.meter.tally)
        empty = self.masker.hide(self.spans, self._removal, np.zeros((1, self.players), bool))
        return self.scores.beside(self.masker.whole(), empty)

    def afresh(self, kept: Masks) -> Floats:
        masked = self.masker.hide(self.spans, self._removal, kept[None])
        outputs = masked.score(list(masked.inputs), self.scores.meter.tally)
        [scores] = outputs.on(outputs.resolve_scale(self._scale))
        return np.asarray(scores)

    def opened(self, player: int, children: list[Span]) -> tuple[Scorer, list[int]]:
        pieces = self.masker.players(tiling(children, self.spans[player]))
        spans, others = [*self.spans[:player], *pieces, *self.spans[player + 1 :]], self.players - 1

        def score(masks: Masks) -> Floats:
            in_order = [masks[:, :player], masks[:, others:], masks[:, player:others]]
            return self._score(spans, np.hstack(in_order))

        return score, nearest(pieces, children) if pieces else []

    def path(self, label: int) -> Path:
        scale = self.whole().resolve_scale(self._scale)
        return self.masker.path(self.spans, self._removal, scale, label, self.scores.meter.tally)

    def _score(self, spans: list[Span], masks: Masks) -> Floats:
        outputs = self.scores.of(self.masker.hide(spans, self._removal, masks))
        return outputs.on(outputs.resolve_scale(self._scale))
