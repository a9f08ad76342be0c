"""A model's answers for mixed rows, worked out from its terms instead of by calling it.

This serves any function of sums: a link, calibration, a vote or a stack. The sums' outputs for all
of a row's mixtures come from a few walks down the trees, and the model's own code combines them.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.trees.bits import batches
from chunkwise.models.outputs import Outputs
from chunkwise.models.tabular.decomposition import Decomposition
from chunkwise.models.tabular.sums import SumGame

_MOST_CELLS = 2**22  # mixtures × outputs, that are held at once
_ANSWERS_AT_ONCE = 2**17  # enough to outweigh what scikit-learn spends on a call


class MixturesFromTerms:
    """Stands in for a model on the mixtures of any rows with one background."""

    def __init__(self, parts: Decomposition, background: pd.DataFrame, group_of: Indices) -> None:
        self.parts, self._size = parts, len(background)
        self._played = [SumGame(each, background, group_of) for each in parts.sums]
        self._width = sum(len(each.terms.intercept) for each in parts.sums)
        pairs = zip(parts.sums, self._played, strict=True)
        self.of_background = self._answers([it.outputs(played.features) for it, played in pairs])

    @property
    def masks_at_once(self) -> int:
        return max(_MOST_CELLS // (self._size * self._width), 1)

    def agrees(self, rows: pd.DataFrame, outputs: Outputs) -> Masks:
        return self.parts.agrees(rows, outputs)

    def predict(self, rows: pd.DataFrame) -> Outputs:
        return self._answers([each.outputs(each.features(rows)) for each in self.parts.sums])

    def predict_mixed(self, rows: pd.DataFrame, kept: Masks) -> Iterator[tuple[Indices, Outputs]]:
        """Yield answers with their mixtures' numbers: by row, then mask, then background row.

        ``kept`` is (masks, the model's columns).
        """
        size, given = self._size, [played.rows(rows) for played in self._played]
        for masks in batches(len(kept), 1, self.masks_at_once):
            games = zip(self._played, given, strict=True)
            scores = [played.outputs_of_mixtures(own, kept[masks]) for played, own in games]
            per_row = (masks.stop - masks.start) * size
            # Rows can share a batch only if their mixtures' numbers follow on.
            most = _ANSWERS_AT_ONCE if per_row == len(kept) * size else 1
            for some in batches(len(rows), per_row, most):
                taken = (np.concatenate(list(islice(it, some.stop - some.start))) for it in scores)
                outputs = [each.reshape(-1, each.shape[-1]) for each in taken]
                first = (some.start * len(kept) + masks.start) * size
                for run in batches(len(outputs[0]), 1, _ANSWERS_AT_ONCE):
                    numbers = np.arange(first + run.start, first + run.stop)
                    yield numbers, self._answers([each[run] for each in outputs])

    def _answers(self, outputs: list[Floats]) -> Outputs:
        """These have all their digits, even if the model's own are in single precision."""
        answers = self.parts.answers_from(outputs)
        # Sums across a few labels are much quicker with each label's numbers together.
        return replace(answers, values=np.asfortranarray(answers.values), epsilon=0.0)
