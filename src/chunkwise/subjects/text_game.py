"""One window of a text as a game."""

from collections.abc import Sequence
from functools import cache, cached_property, partial

import numpy as np

from chunkwise.attribution.game import Floats, Masks, Scorer
from chunkwise.attribution.replica import Replica
from chunkwise.explanation.bounds import Leeway
from chunkwise.explanation.cache import Scores
from chunkwise.explanation.game import DraftGame, ModelGame
from chunkwise.explanation.settings import Settings
from chunkwise.models.masker import Masked, Masker, Path
from chunkwise.models.outputs import Outputs
from chunkwise.subjects.text_draft import TextDraft
from chunkwise.text.joints import Joints
from chunkwise.text.outline import Outline
from chunkwise.text.spans import Span, nearest, tiling

_SECONDS_WORTH_DRAFTS = 0.01  # a quicker call is mostly overhead, which a draft has too


class TextGame(ModelGame):
    leeway: Leeway
    steps: Sequence[object] = ()  # of the model, if it is a pipeline
    may_be_cheap = False

    def __init__(
        self,
        masker: Masker,
        spans: list[Span],
        chunk_of: list[int],
        asked: Settings,
        scores: Scores,
        outline: Outline | None,
    ) -> None:
        self.masker, self.scores, self.leeway = masker, scores, Leeway()
        self.spans, self.chunk_of, self.players = spans, chunk_of, len(spans)
        self._removal, self._scale = str(asked.removal), asked.scale
        self._outline = outline  # that says where the joints are

    def __call__(self, masks: Masks) -> Floats:
        return self._score(self._joints, masks)

    def whole(self) -> Outputs:
        return self.scores.of(self.masker.whole())

    def again(self) -> Outputs:
        """Make the owner's call. Where the game's route is that too, make it in a mixed batch."""
        if self.masker.knows_tokens or not self.players:
            return self.masker.plain(self.scores.meter.tally)
        empty = self._hidden(self._joints, np.zeros((1, self.players), bool))
        return self.scores.beside(self.masker.whole(), empty)

    def afresh(self, kept: Masks) -> Floats:
        return np.asarray(self.repeated(kept[None])[0])

    def repeated(self, masks: Masks) -> Floats:
        outputs = self.scores.again(self._hidden(self._joints, masks))
        return self.scored(outputs, outputs.resolve_scale(self._scale))

    def has_time_for(self, calls: int) -> bool:
        return self.may_be_cheap and self.scores.meter.has_time_for(calls)

    def opened(self, player: int, children: list[Span]) -> tuple[Scorer, list[int]]:
        pieces = self.masker.players(tiling(children, self.spans[player]))
        spans, others = [*self.spans[:player], *pieces, *self.spans[player + 1 :]], self.players - 1
        joints = cache(lambda: self._joints_of(spans))  # a plan opens all, and scores none

        def score(masks: Masks) -> Floats:
            in_order = [masks[:, :player], masks[:, others:], masks[:, player:others]]
            return self._score(joints(), np.hstack(in_order))

        return score, nearest(pieces, children) if pieces else []

    def replica(self) -> Replica | None:
        if not self.steps or len(self.masker.seen.parts) > 1:
            return None
        # SciPy is slow to import, and a model that is no pipeline does without it.
        from chunkwise.models.word_counts import WordCounts
        from chunkwise.subjects.counted_game import CountedGame

        if (model := WordCounts.of(self.steps)) is None:
            return None
        seen, whole = self.masker.seen, self.whole()
        scores_of = partial(self.scored, scale=whole.resolve_scale(self._scale))
        return CountedGame(model, seen.text, seen.parts[0], self._joints, whole, scores_of)

    def drafts(self) -> list[DraftGame]:
        if (self.seconds or 0) < _SECONDS_WORTH_DRAFTS:
            return []
        found = self.masker.drafts(self._joints.pieces, self._removal)
        return [TextDraft(self, it, self._joints, self._of_drafts, self._scale) for it in found]

    def path(self, label: int) -> Path:
        scale = (whole := self.whole()).resolve_scale(self._scale)
        self.leeway.record(None, whole, scale)  # for its rounding, as a path scores no coalition
        return self.masker.path(self.spans, self._removal, scale, label, self.scores.meter.tally)

    def cut(self, chunks: list[Span], chosen: Sequence[int]) -> list[Span]:
        """Return what goes from the text itself when some of these chunks are cut out."""
        return Joints(self._outline, chunks, line_ends=True).cut(chosen, len(chunks))

    @cached_property
    def _of_drafts(self) -> Scores:
        return self.scores.anew()

    @cached_property
    def _joints(self) -> Joints:
        return self._joints_of(self.spans)

    def _joints_of(self, spans: list[Span]) -> Joints:
        # A token may begin with the line end before it, which would then give it the wrong owner.
        return Joints(self._outline, spans, line_ends=not self.masker.knows_tokens)

    def _hidden(self, joints: Joints, masks: Masks) -> Masked:
        return self.masker.hide(joints.pieces, self._removal, joints.kept(masks))

    def _score(self, joints: Joints, masks: Masks) -> Floats:
        outputs = self.scores.of(self._hidden(joints, masks), masks)
        scale = outputs.resolve_scale(self._scale)
        self.leeway.record(masks if joints is self._joints else None, outputs, scale, self.contrast)
        return self.scored(outputs, scale)
