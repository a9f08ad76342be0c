"""Independent truths and small models for the tests."""

import json
import os
import subprocess
import sys
from functools import cache
from itertools import combinations
from math import factorial
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
SHARED = Path(os.environ.get("CHUNKWISE_SHARED", ROOT.parent / "shared"))
DEMO_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
GOLDEN = {
    path.stem: json.loads(path.read_text())
    for path in sorted((ROOT / "tests" / "golden").glob("*.json"))
}

# In a browser, how many of some elements must be swiped to be seen whole.
SCROLLING = "all => all.filter(it => it.scrollWidth > it.clientWidth).length"

WEIGHTS = {"superb": 3.0, "good": 1.0, "dull": -0.5, "awful": -2.0}
REVIEW = "The cast is superb. The plot is dull. It is long. The end is awful. The music is good."
REVIEW_VALUES = [3.0, -0.5, 0.0, -2.0, 1.0]


def keyword_logits(texts):
    return np.array([sum(w * text.count(word) for word, w in WEIGHTS.items()) for text in texts])


def keywords(texts):
    """Additive in log-odds, so a chunk's value is the sum of its keywords' weights."""
    return 1 / (1 + np.exp(-keyword_logits(texts)))


def saturating(texts):
    """Not additive on any scale."""
    return 1 / (1 + np.exp(-4 * np.tanh(keyword_logits(texts) / 2)))


def logit(probability):
    return np.log(probability / (1 - probability))


def error(estimate, truth):
    return np.linalg.norm(np.subtract(estimate, truth)) / np.linalg.norm(truth)


def brute_force(value, n):
    """Shapley values from the definition. ``value`` takes a frozenset of kept players."""
    value = cache(value)
    return np.array(
        [
            sum(
                factorial(size) * factorial(n - size - 1) / factorial(n)
                * (value(frozenset({*others, player})) - value(frozenset(others)))
                for size in range(n)
                for others in combinations(set(range(n)) - {player}, size)
            )
            for player in range(n)
        ]
    )  # fmt: skip


def dividend_game(n, seed):
    """A game with terms of up to four players, and its values: each term is shared equally."""
    rng = np.random.default_rng(seed)
    terms = [[player] for player in range(n)]
    terms += [rng.choice(n, min(n, rng.integers(2, 5)), replace=False) for _ in range(n)]
    dividends = rng.normal(size=len(terms))
    truth = np.zeros(n)
    for term, dividend in zip(terms, dividends, strict=True):
        truth[term] += dividend / len(term)

    def game(masks):
        return np.column_stack([masks[:, term].all(axis=1) for term in terms]) @ dividends + 0.5

    return game, truth


def table_game(scores):
    return lambda masks: np.array(scores)[masks @ (1 << np.arange(masks.shape[1]))]


def in_a_process(*arguments, **environment):
    return subprocess.run(
        [sys.executable, *arguments],
        capture_output=True,
        text=True,
        env=os.environ | environment,
        cwd=ROOT / "tests",
    )


def shape_of(value, path=""):
    """Every field of some JSON, with its type."""
    if isinstance(value, dict):
        return {each for key in value for each in shape_of(value[key], f"{path}.{key}")}
    if isinstance(value, list):
        return {each for item in value for each in shape_of(item, f"{path}[]")}
    return set() if value is None else {(path, type(value))}


class Spy:
    """A game or model that remembers what it was asked."""

    def __init__(self, function):
        self.function, self.seen, self.batches = function, [], []

    def __call__(self, batch):
        self.seen += [row.tobytes() if isinstance(row, np.ndarray) else row for row in batch]
        self.batches.append(len(batch))
        return self.function(batch)


def require(present, reason):
    """Skip a test that lacks something, except in CI, where it must fail."""
    import pytest  # not at the top: the wheels' smoke test uses this module's models without it

    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
