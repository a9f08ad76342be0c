"""The scores of coalitions of passages, kept on disk so that each is computed once."""

from dataclasses import dataclass
from hashlib import sha256
from itertools import compress

import numpy as np
from common import ROOT

from answers import plain
from answers.questions import QUESTIONS, Question

RECORDED = ROOT / "benchmarks" / "recorded" / "answers"
_ANSWER_TOKENS = 36
_SEED = 1_000_000  # no method uses it
_PAIRS_AT_ONCE = 80


@dataclass(frozen=True)
class Game:
    asked: Question
    masks: np.ndarray  # (coalitions, passages): the passages that are kept
    scores: np.ndarray  # (coalitions, tokens of the answer): log-probabilities

    def __call__(self, masks):
        """Look coalitions up in a complete game."""
        return self.scores[np.asarray(masks, bool) @ (1 << np.arange(self.masks.shape[1]))]

    def columns(self, start, end):
        """Say which of the answer's tokens overlap a span of it."""
        starts, ends = np.transpose(plain.token_spans(self.asked.answer))
        return (starts < end) & (ends > start)


def chats(asked, masks):
    return [plain.chat(compress(asked.passages, mask), asked.question) for mask in masks]


def complete_games():
    """Yield each question with the answer to explain, and all its coalitions in float32."""
    written = None
    for at, asked in enumerate(QUESTIONS):
        masks = (np.arange(2 ** len(asked.passages))[:, None] >> range(len(asked.passages))) % 2 > 0
        if not (path := _path(asked)).exists():
            if written is None:
                whole = [plain.chat(it.passages, it.question) for it in QUESTIONS[at:]]
                written = dict(enumerate(plain.greedy(whole, _ANSWER_TOKENS), at))
            answer = asked.answered(written[at]).answer
            scores = plain.sharing_prefixes(chats(asked, masks), answer, "float32")
            _save(path, written=written[at], scores=scores)
        with np.load(path) as kept:
            yield Game(asked.answered(str(kept["written"])), masks, kept["scores"].astype(float))


def sampled_game(asked, pairs):
    """Return at least so many pairs of a coalition and its complement, with bfloat16 products.

    They are the empty coalition, each passage alone, and then draws from the Shapley kernel.
    """
    path, players = _path(asked), len(asked.passages)
    scores = np.empty((0, len(plain.tokens(asked.answer))), np.float32)
    if path.exists():
        with np.load(path) as kept:
            scores = kept["scores"]
    masks = _paired(players, max(pairs, len(scores) // 2))
    while len(scores) < len(masks):
        more = 2 * (_PAIRS_AT_ONCE + (0 if len(scores) else players + 1))
        new, row = np.unique(masks[len(scores) :][:more], axis=0, return_inverse=True)
        found = plain.sharing_prefixes(chats(asked, new), asked.answer, "bfloat16")
        _save(path, scores=(scores := np.vstack([scores, found[row]])))
    return Game(asked, masks, scores.astype(float))


def kernel(players):
    """The Shapley kernel's share of each size of coalition, from 1 to all but one."""
    sizes = np.arange(1, players)
    return (weights := 1 / (sizes * (players - sizes))) / weights.sum()


def _paired(players, pairs):
    rng, shares = np.random.default_rng(_SEED), kernel(players)[1:-1]
    halves = [np.zeros(players, bool), *np.eye(players, dtype=bool)]
    while len(halves) < pairs:
        size = 2 + rng.choice(len(shares), p=shares / shares.sum())
        halves.append(rng.permutation(players) < size)
    return np.array([mask for half in halves for mask in (half, ~half)])


def _path(asked):
    known_by = plain.MODEL, plain.PROMPT, asked.question, asked.passages, asked.answer
    return RECORDED / f"{sha256(ascii(known_by).encode()).hexdigest()[:16]}.npz"


def _save(path, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(partial := path.with_suffix(".partial.npz"), **arrays)
    partial.replace(path)
