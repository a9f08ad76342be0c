"""What a model says of a whole text, before and after a cut, as its owner would ask and read it."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.errors import ModelError, brief
from chunkwise.explainers.text.layout import Layout, in_windows
from chunkwise.explanation.instance import OWN_RULE, ModelDecision
from chunkwise.explanation.settings import Settings
from chunkwise.models.base import TextModel
from chunkwise.models.function import FunctionModel
from chunkwise.models.outputs import Outputs, labels_that_apply, probabilities_of
from chunkwise.notes import Note
from chunkwise.text.document import Document
from chunkwise.text.spans import Span, is_blank, merged

CUT_BRINGS_MORE = Note(
    "cut-brings-more",
    "Cutting sentences lets the model read more of the text, as it did in the check.",
)


class Prediction(NamedTuple):
    """What the model says of a whole text, as its owner would read it."""

    label: int | None  # None where labels stand alone and the one in question does not apply
    probabilities: Floats | None
    is_tied: bool = False  # another label scores just as high


class TextPredictor:
    """Asks the model about a text, whole or with chunks cut out, and reads its decision."""

    def __init__(self, model: TextModel, layout: Layout, settings: Settings) -> None:
        self._model, self._layout, self._settings = model, layout, settings
        self._evaluator = layout.games[0].evaluator
        # A model with no window has an answer of its own, whatever the mean over windows is.
        self.reads_it_all = len(layout.games) > 1 and not model.traits.has_known_window
        self.extra_calls = int(self.reads_it_all)
        self.has_cut = False
        self.notes: list[Note] = []
        self.cautions: list[Note] = []

    def decide(self, scores: Floats) -> ModelDecision:
        """Return the model's label for the text, where ``scores`` are those being explained."""
        highest, games, document = int(scores.argmax()), self._layout.games, self._layout.document
        self._read = [game.masker.seen for game in games]
        self._wholes = [game.whole() for game in games]
        if self.reads_it_all:
            self.reads_it_all = False
            with suppress(ModelError):  # a server may refuse so long a text after all
                self._wholes = [self._evaluator.of(self._model.read(document).cut([[]]))]
                self._read, self.reads_it_all = [document], True
        own = self._mean(self._wholes)
        decided = self._label(self._read, own, highest)
        if decided != own.argmax() and own[decided] < own.max():
            self.notes.append(OWN_RULE)
        if self.reads_it_all and own[highest] < own.max():
            labels = self._wholes[0].labels
            self.cautions.append(
                Note(
                    "windows-disagree",
                    f"Given the whole text the model says {brief(labels[decided])}, but the mean "
                    f"over windows, which the values explain, favours {brief(labels[highest])}. To "
                    "explain the model's own answer, leave the windows out.",
                )
            )
        return ModelDecision(decided, own_scores=own if self.reads_it_all else None)

    def now(self, predicted: int, exclusive: bool) -> Prediction:
        """Return the answer for the text as it stands. It may take a call of the model's rule."""
        return self._answer(self._read, self._wholes, predicted, exclusive)

    def without(
        self, cut: Sequence[Span], predicted: int, exclusive: bool, calls: int
    ) -> Prediction | None:
        """Ask about the text without some spans, unless that might take more than ``calls``."""
        found = self._ask(self._layout.document.without(cut), predicted, exclusive, calls)
        self.has_cut |= found is not None
        return found

    def rest_alone(
        self, cut: Sequence[Span], predicted: int, exclusive: bool, calls: int
    ) -> Prediction | None:
        """Ask the same, with any unread text cut too. An answer that is known needs no call."""
        left = self._layout.document.without(merged([*cut, *self._layout.unread]))
        is_known = not calls and self._evaluator.has(self._model.read(left).cut([[]]))
        return self._ask(left, predicted, exclusive, calls + is_known)

    def _ask(
        self, left: Document, predicted: int, exclusive: bool, calls: int
    ) -> Prediction | None:
        is_one = self.reads_it_all or is_blank(left.text)
        windows = [left] if is_one else in_windows(self._model, left, self._settings)
        # Windows that the cut has not moved are scored already.
        known = {ascii(game.masker.document.input()): game for game in self._layout.games}
        games = [known.get(ascii(window.input())) for window in windows]
        if games.count(None) > calls:
            return None
        maskers = [self._model.read(window) for window in windows]
        wholes = [
            game.whole() if game else self._evaluator.of(masker.cut([[]]))
            for game, masker in zip(games, maskers, strict=True)
        ]
        if any(metadata.refusal for whole in wholes for metadata in whole.metadata):
            return None  # the model gave none of the labels
        return self._answer([each.seen for each in maskers], wholes, predicted, exclusive)

    def _mean(self, wholes: list[Outputs]) -> Floats:
        scale = wholes[0].resolve_scale(self._settings.scale)
        return np.asarray(np.mean([whole.on(scale)[0] for whole in wholes], axis=0))

    def _label(self, read: list[Document], scores: Floats, if_tied: int) -> int:
        if len(read) == 1 and isinstance(self._model, FunctionModel):
            decided = self._model.decide([read[0].input()])
            if decided:
                return decided[0]
        return int(scores.argmax()) if scores.max() > scores[if_tied] else if_tied

    def _answer(
        self, read: list[Document], wholes: list[Outputs], predicted: int, exclusive: bool
    ) -> Prediction:
        scale, scores = wholes[0].resolve_scale(self._settings.scale), self._mean(wholes)
        probabilities = probabilities_of(scores, scale, exclusive)
        if exclusive:
            is_hard = wholes[0].kind == "one-hot probabilities"  # and so not sure to any degree
            label = self._label(read, scores, predicted)
            is_tied = int(np.isclose(scores, scores[label], rtol=1e-12, atol=1e-12).sum()) > 1
            return Prediction(label, None if is_hard else probabilities, is_tied)
        labels = wholes[0].labels
        applies = labels[predicted] in (labels_that_apply(labels, scores, scale) or ())
        applies = applies and not wholes[0].are_targets
        is_even = probabilities is not None and bool(probabilities[predicted] == 0.5)
        return Prediction(predicted if applies else None, probabilities, is_even)
