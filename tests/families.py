"""Families of games on which intervals must hold. benchmarks/calibration.py adds real models.

Each takes the number of players and a generator, and returns a function of a boolean matrix.
"""

from dataclasses import replace

import numpy as np

import chunkwise as cw
from chunkwise.attribution.exact import enumerate_values
from chunkwise.attribution.regression import paired_estimates


def _margin(n, rng):
    weights = rng.standard_t(4, n)
    middle = weights.sum() * rng.uniform(0.3, 0.7)
    return lambda z: (z @ weights - middle) / np.linalg.norm(weights) * 2


def label_only(n, rng):
    margin = _margin(n, rng)
    return lambda z: 1.0 * (margin(z) > 0)


def rules_with_vetoes(n, rng):
    rules = [rng.permutation(n)[: rng.integers(3, 6)] for _ in range(rng.integers(1, 4))]
    return lambda z: 1.0 * np.any([z[:, r[2:]].all(1) & ~z[:, r[:2]].all(1) for r in rules], 0)


def votes(n, rng):
    voters = rng.permutation(n)[: rng.integers(6, n + 1)]
    needed = int(len(voters) * rng.uniform(0.3, 0.8)) + 1
    return lambda z: 1.0 * (z[:, voters].sum(axis=1) >= needed)


def max_pooling(n, rng):
    features, head = rng.exponential(size=(n, 3)) ** 1.5, rng.normal(size=3)
    return lambda z: np.column_stack([(z * each).max(axis=1) for each in features.T]) @ head


def smooth_with_a_jump(n, rng):
    margin, other = _margin(n, rng), _margin(n, rng)
    return lambda z: np.tanh(margin(z)) + 1.0 * (other(z) > 0.5)


def relu_network(n, rng):
    first, second = rng.normal(size=(n, 12)) / n**0.5, rng.normal(size=12)
    bias = rng.normal(size=12) / 3
    return lambda z: np.maximum(z @ first + bias, 0) @ second


def with_a_veto(present, absent, size=-8.0, link=lambda total: total):
    """Return a family of sums, each with a rule that needs some chunks present and some absent."""

    def family(n, rng):
        weights, order = rng.normal(0, 0.5, n), rng.permutation(n)
        needed, barred = order[:present], order[present : present + absent]
        return lambda z: link(z @ weights) + size * (z[:, needed].all(1) & ~z[:, barred].any(1))

    return family


def veto_of_four(n, rng):
    return with_a_veto(2, 2)(n, rng)


def veto_of_five(n, rng):
    return with_a_veto(3, 2)(n, rng)


FAMILIES = [label_only, rules_with_vetoes, votes, max_pooling, smooth_with_a_jump, relu_network]
VETOES = [veto_of_four, veto_of_five]


def true_values(game, n, calls=2**17):
    """Enumerate, or regress on far more coalitions than any estimate gets."""

    def score(masks):
        blocks = np.array_split(masks, -(-len(masks) // 4096))
        return np.concatenate([game(block) for block in blocks])[:, None]

    if 2**n <= calls:
        return enumerate_values(score, n).values[:, 0]
    return next(paired_estimates(score, n, [calls], 0, np.random.default_rng(10**6))).values[:, 0]


def explained(game, n, is_network=False, **options):
    """Put a game through ``cw.explain``, as a model that sees which words of a text are left."""

    def model(texts):
        masks = np.zeros((len(texts), n), dtype=bool)
        for kept, text in zip(masks, texts, strict=True):
            kept[[int(word[1:]) for word in text.split()]] = True
        return game(masks)

    text = " ".join(f"w{at:03}" for at in range(n))
    spans = [(5 * at, 5 * at + 4) for at in range(n)]
    loaded = cw.load_model(model, outputs="scores", batch_size=256)
    # A network that chunkwise loads itself is smooth.
    loaded.traits = replace(loaded.traits, is_smooth=is_network)
    return cw.explain(loaded, text, by=spans, **{"progress": False, **options})


def covered(e, truth):
    return abs(e.values - truth) <= 1.96 * e.stderr + 1e-6 * abs(truth).max() + 1e-12
