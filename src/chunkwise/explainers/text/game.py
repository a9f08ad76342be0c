"""One window of a text as a game."""

from collections.abc import Sequence
from functools import cache, cached_property, partial

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution.analytic import AnalyticGame
from chunkwise.attribution.game import Scorer
from chunkwise.explanation.bounds import ScoreBounds
from chunkwise.explanation.drafts import DraftGame, draft_shortcuts
from chunkwise.explanation.evaluator import Evaluator
from chunkwise.explanation.game import ModelGame
from chunkwise.explanation.settings import Settings
from chunkwise.explanation.shortcuts import AnalyticShortcut, Shortcut, Unavailable
from chunkwise.explanation.target import LabelTarget
from chunkwise.models.base import TextModel, Timed
from chunkwise.models.masker import Declined, Differentiable, Draft, Drafting, Masked, Masker, Path
from chunkwise.models.outputs import Outputs
from chunkwise.models.sklearn import EstimatorModel
from chunkwise.text.outline import Outline
from chunkwise.text.separators import Separators
from chunkwise.text.spans import Span, nearest, tiling

_SECONDS_WORTH_DRAFTS = 0.01  # a quicker call is mostly overhead, which a draft has too
_WORD_COUNTS = "the model's word counts and weights"


class TextGame(ModelGame):
    """The players are spans of one window, which the model's own masker hides."""

    bounds: ScoreBounds

    def __init__(
        self,
        model: TextModel,
        masker: Masker,
        spans: list[Span],
        chunk_of: list[int],
        settings: Settings,
        evaluator: Evaluator,
        outline: Outline | None,
    ) -> None:
        self.masker, self.evaluator = masker, evaluator
        self.spans, self.chunk_of, self.players = spans, chunk_of, len(spans)
        self.target, self.bounds = LabelTarget(settings.scale), ScoreBounds(model.traits.rounding)
        self.seconds = model.seconds(masker.seen) if isinstance(model, Timed) else None
        self.is_smooth = model.traits.is_smooth
        self._model, self._removal = model, str(settings.removal)
        self._outline = outline  # that says where the separators are
        self._whole: Outputs | None = None

    def __call__(self, masks: Masks) -> Floats:
        return self._score(self._separators, masks)

    def costs(self, masks: Masks) -> Floats | None:
        separators = self._separators
        return self.masker.costs(separators.pieces, self._removal, separators.kept(masks))

    @property
    def is_exclusive(self) -> bool:
        return self.evaluator.are_exclusive

    def whole(self) -> Outputs:
        # Not a cached_property: before Python 3.12 all instances share its lock, so a lane that
        # paused during this call would block every other lane.
        if self._whole is None:
            self._whole = self.evaluator.of(self.masker.whole())
        return self._whole

    def again(self) -> Outputs:
        """Make the owner's call. Where the game's route is that too, make it in a mixed batch."""
        if self.masker.knows_tokens or not self.players:
            return self.masker.plain(self.evaluator.counter)
        empty = self._hidden(self._separators, np.zeros((1, self.players), bool))
        return self.evaluator.beside(self.masker.whole(), empty)

    def repeated(self, masks: Masks) -> Floats:
        return self.target.scores(self.evaluator.again(self._hidden(self._separators, masks)))

    def has_time_for(self, calls: int) -> bool:
        return may_be_cheap(self._model) and self.evaluator.counter.has_time_for(calls)

    def refined(self, player: int, children: list[Span]) -> tuple[Scorer, list[int]]:
        pieces = self.masker.players(tiling(children, self.spans[player]))
        spans, others = [*self.spans[:player], *pieces, *self.spans[player + 1 :]], self.players - 1
        # Planning refines every chunk and scores none, so these are found only when needed.
        separators = cache(lambda: self._separators_of(spans))

        def score(masks: Masks) -> Floats:
            in_order = [masks[:, :player], masks[:, others:], masks[:, player:others]]
            return self._score(separators(), np.hstack(in_order))

        return score, nearest(pieces, children) if pieces else []

    def shortcuts(self) -> Sequence[Shortcut]:
        model, masker = self._model, self.masker
        if isinstance(model, EstimatorModel):
            return [AnalyticShortcut(_WORD_COUNTS, partial(self.from_word_counts, model))]
        if not isinstance(masker, Drafting):
            return []
        try:
            if (self.seconds or 0) < _SECONDS_WORTH_DRAFTS:
                raise Declined("a call is too quick to gain from them")
            passes = masker.draft_passes(self._separators.pieces, self._removal)
        except Declined as reason:
            return [Unavailable("draft passes", reason)]
        return draft_shortcuts(
            [_TextDraft(self, it, self._separators, self._of_drafts) for it in passes]
        )

    def from_word_counts(self, pipeline: EstimatorModel) -> AnalyticGame:
        """Return this game as arithmetic on a pipeline's weights. It has yet to be checked."""
        # SciPy is slow to import, and a model that is no pipeline does without it.
        from chunkwise.explainers.text.word_counts import CountedGame
        from chunkwise.models.word_counts import WordCounts

        seen = self.masker.seen
        if seen.form or len(seen.parts) > 1:
            raise Declined(f"the input is {'not one text' if seen.form else 'a pair of texts'}")
        counts = WordCounts.read(pipeline.steps)
        return CountedGame(
            counts, seen.text, seen.parts[0], self._separators, self.whole(), self.target.scores
        )

    def path(self, label: int) -> Path:
        whole = self.whole()
        self.bounds.record(None, whole, self.target)  # for its rounding; a path has no coalitions
        scale = self.target.scale_of(whole)
        assert isinstance(self.masker, Differentiable)
        return self.masker.path(self.spans, self._removal, scale, label, self.evaluator.counter)

    @cached_property
    def _of_drafts(self) -> Evaluator:
        return self.evaluator.anew()

    @cached_property
    def _separators(self) -> Separators:
        return self._separators_of(self.spans)

    def _separators_of(self, spans: list[Span]) -> Separators:
        # A token may begin with the line end before it, which would then give it the wrong owner.
        return Separators(self._outline, spans, line_ends=not self.masker.keeps_line_ends)

    def _hidden(self, separators: Separators, masks: Masks) -> Masked:
        return self.masker.hide(separators.pieces, self._removal, separators.kept(masks))

    def _score(self, separators: Separators, masks: Masks) -> Floats:
        outputs = self.evaluator.of(self._hidden(separators, masks), masks)
        self.bounds.record(masks if separators is self._separators else None, outputs, self.target)
        return self.target.scores(outputs)


def may_be_cheap(model: TextModel) -> bool:
    """Say whether a model is a black box whose calls are not known to be paid for."""
    return not (model.traits.is_smooth or model.traits.is_remote)


class _TextDraft(DraftGame):
    """A window's game as a draft pass scores it. Its answers are kept apart from the model's."""

    def __init__(
        self, real: TextGame, draft: Draft, separators: Separators, evaluator: Evaluator
    ) -> None:
        self._real, self._draft = real, draft
        self._separators, self._evaluator = separators, evaluator
        self.players, self.seconds, self.is_smooth = real.players, real.seconds, real.is_smooth
        self.name, self.usual_error = draft.name, draft.usual_error

    def __call__(self, masks: Masks) -> Floats:
        hidden = self._draft.hide(self._separators.kept(masks))
        return self._real.target.scores(self._evaluator.of(hidden, masks))

    def costs(self, masks: Masks) -> Floats:
        return self._draft.costs(self._separators.kept(masks))
