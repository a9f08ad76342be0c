"""A model that looks a complete game's scores up, so that chunkwise can be run with no network."""

import numpy as np

from answers import plain
from chunkwise.models.base import ModelInfo, Timed, Traits
from chunkwise.models.generative import AnswerScorer, Generation, GenerativeModel
from chunkwise.models.masker import MOST_INPUTS_AT_ONCE, Masker
from chunkwise.text.spans import Span

_SECONDS_A_TOKEN = 0.004  # as chunkwise reckons the real model, which decides how it spends calls


class Replayed(GenerativeModel):
    traits = Traits(is_smooth=True)

    def __init__(self, game):
        self.game, self.info = game, ModelInfo(plain.MODEL)

    def check_input(self, document):
        pass

    def fits(self, document):
        return True

    def read(self, document):
        return Masker(document, document, self.predict, MOST_INPUTS_AT_ONCE)

    def generate(self, item, counter, most_tokens):
        """What the model writes without a source is not recorded, and no figure depends on it."""
        counter.count(1)
        return Generation("")

    def scorer(self, answer, document, counter):
        assert answer.text == self.game.asked.answer
        return _Scorer(self, answer, [Span(*span) for span in plain.token_spans(answer.text)])


class _Scorer(AnswerScorer, Timed):
    def predict(self, inputs, counter):
        game = self.model.game
        masks = np.zeros((len(inputs), len(game.asked.passages)), bool)
        for mask, item in zip(masks, inputs, strict=True):
            at = -1
            for passage in item["passages"]:  # two may be the same
                mask[at := game.asked.passages.index(passage, at + 1)] = True
        counter.count(len(inputs))
        return self.outputs(game(masks))

    def read(self, document):
        return Masker(document, document, self.predict, MOST_INPUTS_AT_ONCE)

    def seconds(self, document):
        return _SECONDS_A_TOKEN * len(
            plain.tokens(plain.chat(**document.input()) + self.answer.text)
        )
