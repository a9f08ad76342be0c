"""One window of a text as a game."""

from collections.abc import Sequence
from functools import cache, cached_property, partial

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution.analytic import AnalyticGame
from chunkwise.attribution.game import Scorer
from chunkwise.explanation.bounds import ScoreBounds
from chunkwise.explanation.cache import Evaluator
from chunkwise.explanation.game import DraftGame, ModelGame
from chunkwise.explanation.settings import Settings
from chunkwise.models.masker import Draft, Masked, Masker, Path
from chunkwise.models.outputs import Outputs
from chunkwise.text.outline import Outline
from chunkwise.text.separators import Separators
from chunkwise.text.spans import Span, nearest, tiling


class TextDraft(DraftGame):
    """``scores`` are its own, apart from the real game's."""

    def __init__(
        self,
        real: ModelGame,
        draft: Draft,
        joints: Separators,
        scores: Evaluator,
        scale: str | None,
    ) -> None:
        self._real, self._draft, self._joints = real, draft, joints
        self._scores, self._scale = scores, scale
        self.players, self.seconds = real.players, real.seconds
        self.is_smooth = real.is_smooth
        self.name, self.usual_error = draft.name, draft.usual_error

    def __call__(self, masks: Masks) -> Floats:
        is_end = masks.all(axis=1) | ~masks.any(axis=1)
        found = np.empty((len(masks), len(self._real.whole().labels) + bool(self._real.contrast)))
        if is_end.any():
            found[is_end] = self._real(masks[is_end])
        if not is_end.all():
            outputs = self._scores.of(self._draft.hide(self._joints.kept(masks[~is_end])))
            found[~is_end] = self._real.scored(outputs, outputs.resolve_scale(self._scale))
        return found

    def costs(self, masks: Masks) -> Floats | None:
        return self._draft.costs(self._joints.kept(masks))


_SECONDS_WORTH_DRAFTS = 0.01  # a quicker call is mostly overhead, which a draft has too


class TextGame(ModelGame):
    leeway: ScoreBounds
    steps: Sequence[object] = ()  # of the model, if it is a pipeline
    may_be_cheap = False

    def __init__(
        self,
        masker: Masker,
        spans: list[Span],
        chunk_of: list[int],
        asked: Settings,
        scores: Evaluator,
        outline: Outline | None,
    ) -> None:
        self.masker, self.scores, self.leeway = masker, scores, ScoreBounds()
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

    def replica(self) -> AnalyticGame | None:
        if not self.steps or len(self.masker.seen.parts) > 1:
            return None
        # SciPy is slow to import, and a model that is no pipeline does without it.
        from chunkwise.explainers.text.word_counts import CountedGame
        from chunkwise.models.word_counts import WordCounts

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
        return Separators(self._outline, chunks, line_ends=True).cut(chosen, len(chunks))

    @cached_property
    def _of_drafts(self) -> Evaluator:
        return self.scores.anew()

    @cached_property
    def _joints(self) -> Separators:
        return self._joints_of(self.spans)

    def _joints_of(self, spans: list[Span]) -> Separators:
        # A token may begin with the line end before it, which would then give it the wrong owner.
        return Separators(self._outline, spans, line_ends=not self.masker.knows_tokens)

    def _hidden(self, joints: Separators, masks: Masks) -> Masked:
        return self.masker.hide(joints.pieces, self._removal, joints.kept(masks))

    def _score(self, joints: Separators, masks: Masks) -> Floats:
        outputs = self.scores.of(self._hidden(joints, masks), masks)
        scale = outputs.resolve_scale(self._scale)
        self.leeway.record(masks if joints is self._joints else None, outputs, scale, self.contrast)
        return self.scored(outputs, scale)
