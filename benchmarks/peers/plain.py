"""What a peer's user would write: a well-batched loop over the unchanged model, and its speed."""

import time

import numpy as np
import torch
from common import error

from chunkwise.attribution.game import random_coalitions

_TOKENS_PER_BATCH = (512, 1024, 2048, 4096)
_TEXTS_PER_BATCH = 256
_TRIALS = 3


class PlainLoop:
    """Scores one batch of coalitions. ``rows`` is the size of batch found to be fastest."""

    def __init__(self, game):
        self._game, self._rng = game, np.random.default_rng(0)
        if hasattr(game.model, "network"):
            self._score, self._encoded = self._of_tokens, list(map(self._encode, game.windows))
            longest = max(len(ids) for ids, _ in self._encoded)
            sizes = [max(1, tokens // longest) for tokens in _TOKENS_PER_BATCH]
        else:
            self._score, sizes = self._of_texts, [_TEXTS_PER_BATCH]
        masks = self.some_coalitions(4)
        assert error(self(masks), game(masks)) < 1e-3, "the loop plays another game"
        trials = [[self._timed(rows) / rows for rows in sizes] for _ in range(_TRIALS)]
        self.rows = sizes[np.median(trials, axis=0).argmin()]
        self._seconds = self._calls = 0

    def __call__(self, masks):
        return self._score(masks)

    def run_for(self, seconds):
        """Adds to the record of its speed. A shared machine drifts, so call it between rivals."""
        until = self._seconds + seconds
        while self._seconds < until:
            self._seconds += self._timed(self.rows)
            self._calls += self.rows

    @property
    def seconds_a_call(self):
        return self._seconds / self._calls

    def some_coalitions(self, count):
        players = self._game.players
        return random_coalitions(self._rng.integers(1, players, count), players, self._rng)

    def _timed(self, rows):
        masks, started = self.some_coalitions(rows), time.perf_counter()
        self(masks)
        return time.perf_counter() - started

    def _encode(self, window):
        text = window.masker.document.parts[0].of(self._game.text)
        encoded = self._game.model.tokenizer._tokenizer(text, return_offsets_mapping=True)
        starts = (
            np.array(encoded["offset_mapping"])[1:-1, 0] + window.masker.document.parts[0].start
        )
        holds = np.zeros((self._game.players, len(starts) + 2), dtype=bool)  # chunk by token
        for chunk, span in zip(window.chunk_of, window.spans, strict=True):
            holds[chunk, 1:-1] = (span.start <= starts) & (starts < span.end)
        return torch.tensor(encoded["input_ids"]), holds

    @torch.inference_mode()
    def _of_tokens(self, masks):
        model, label, scores = self._game.model, self._game.label, []
        for ids, holds in self._encoded:
            batch = torch.where(
                torch.from_numpy(~masks @ holds), model.tokenizer.fillers["unk"], ids
            )
            output = model.network.module(input_ids=batch, attention_mask=torch.ones_like(batch))
            logits = output["logits"]
            others = logits[:, np.arange(logits.shape[1]) != label]
            scores.append((logits[:, label] - others.logsumexp(dim=1)).numpy())
        return np.mean(scores, axis=0)

    def _of_texts(self, masks):
        game = self._game
        sentences = np.array([span.of(game.text) for span in game.windows[0].spans], object)
        texts = [" ".join(sentences[kept]) for kept in masks]
        return (2 * game.label - 1) * game.model.function.estimator.decision_function(texts)
