"""What a peer's user would write: a well-batched loop over the unchanged model, and its speed."""

import time
from functools import cache

import numpy as np
import torch
from common import error
from transformers import AutoModelForCausalLM, AutoTokenizer

from chunkwise.attribution.game import random_coalitions
from peers.cases import PROMPT

_TOKENS_PER_BATCH = (512, 1024, 2048)
_TEXTS_PER_BATCH, _PROMPTS_PER_BATCH = 256, 16
_PROMPT_TOKENS_PER_BATCH = 1024
_TRIALS = 2


class PlainLoop:
    """Scores one batch of coalitions. ``rows`` is the size of batch found to be fastest."""

    def __init__(self, game):
        self._game, self._rng = game, np.random.default_rng(0)
        if "prompt" in dict(game.model.info.details):
            self._score, sizes = self._of_prompts, [_PROMPTS_PER_BATCH]
        elif hasattr(game.model, "network"):
            self._score, self._encoded = self._of_tokens, list(map(self._encode, game.windows))
            longest = max(len(ids) for ids, _ in self._encoded)
            sizes = [max(1, tokens // longest) for tokens in _TOKENS_PER_BATCH]
        else:
            self._score, sizes = self._of_texts, [_TEXTS_PER_BATCH]
        masks = self.some_coalitions(4)
        # Joining sentences drops a speaker's name with the first of a turn, and we keep it.
        allowed = {self._of_prompts: 0.05, self._of_texts: 0.2}.get(self._score, 1e-3)
        assert error(self(masks), game(masks)) < allowed, "the loop plays another game"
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

    def _of_prompts(self, masks):
        """It reads only "Yes" and "No", and so differs a little from the sum over spellings."""
        game = self._game
        document = game.windows[0].masker.seen
        texts = [document.input(game.layout.cut(np.flatnonzero(~it))) for it in masks]
        return (2 * game.label - 1) * plainly(*_language_model(game.model.info.name), PROMPT, texts)

    def _of_texts(self, masks):
        game = self._game
        sentences = np.array([span.of(game.text) for span in game.windows[0].spans], object)
        texts = [" ".join(sentences[kept]) for kept in masks]
        return (2 * game.label - 1) * game.model.function.estimator.decision_function(texts)


@cache
def _language_model(name):
    network = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    return network, AutoTokenizer.from_pretrained(name)


def plainly(network, tokenizer, prompt, texts):
    """Score texts as a careful user would: batched by length, with the last logits alone."""
    chats = [[{"role": "user", "content": prompt.replace("{text}", text)}] for text in texts]
    rows = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    waiting, found = sorted(range(len(rows)), key=lambda at: -len(rows[at])), np.empty(len(rows))
    no, yes = tokenizer.convert_tokens_to_ids(["No", "Yes"])
    while waiting:
        batch = waiting[: max(1, _PROMPT_TOKENS_PER_BATCH // len(rows[waiting[0]]))]
        batch = [at for at in batch if 1.1 * len(rows[at]) >= len(rows[batch[0]])]
        ids = {"input_ids": [rows[at] for at in batch]}
        inputs = tokenizer.pad(ids, padding_side="left", return_tensors="pt")
        with torch.no_grad():
            logits = network(**inputs, logits_to_keep=1, use_cache=False).logits[:, -1]
        found[batch] = logits[:, yes] - logits[:, no]
        del waiting[: len(batch)]
    return found
