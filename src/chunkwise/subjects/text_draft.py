"""A text's game as draft passes score it."""

import numpy as np

from chunkwise.attribution.game import Floats, Masks
from chunkwise.explanation.cache import Scores
from chunkwise.explanation.game import DraftGame, ModelGame
from chunkwise.models.masker import Draft
from chunkwise.text.joints import Joints


class TextDraft(DraftGame):
    """``scores`` are its own, apart from the real game's."""

    def __init__(
        self, real: ModelGame, draft: Draft, joints: Joints, scores: Scores, scale: str | None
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
