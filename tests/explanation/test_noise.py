"""A model's noise, and its dependence on the batch, are noticed and carried into the intervals."""

import numpy as np
import pandas as pd
import pytest
from families import covered, explained
from support import REVIEW, REVIEW_VALUES, keyword_logits

import chunkwise as cw

pytestmark = pytest.mark.filterwarnings("ignore:The model is not deterministic")


@pytest.mark.parametrize("n", [1, 4, 12])
def test_noise_is_in_the_intervals(n):
    rng, results = np.random.default_rng(n), []
    for seed in range(60 if n < 12 else 12):
        weights = rng.normal(size=n)
        e = explained(lambda z, w=weights: z @ w + 0.2 * rng.normal(size=len(z)), n, seed=seed)
        assert not e.exact
        assert cw.Explanation.from_json(e.to_json()).noise == e.noise > 0
        results.append((covered(e, weights).mean(), e.noise, e.converged and e.error > 0.1))
    cover, noise, wrongly_converged = np.mean(results, axis=0)
    assert (cover > 0.9, wrongly_converged) == (True, 0)
    assert 0.2 < noise < 0.45  # two calls differ by 0.28


def of_the_batch(texts):
    """As dynamic quantisation does, this rounds more coarsely the larger a batch's values are."""
    logits = keyword_logits(texts) + 0.37
    step = (abs(logits).max() + len(texts) - 1) / 12
    return np.round(logits / step) * step


def test_dependence_on_the_batch_is_noticed_and_never_cached():
    model, cache = cw.load_model(of_the_batch, outputs="logits"), cw.Cache()
    for _ in range(2):
        with pytest.warns(cw.ChunkwiseWarning, match="rest of the batch"):
            e = cw.explain(model, REVIEW, cache=cache)
        assert not e.exact
        assert (abs(e.values - REVIEW_VALUES) < 3 * e.stderr).all()
        assert e.score == pytest.approx(of_the_batch([REVIEW])[0])


def test_a_rows_dependence_on_the_batch_is_noticed():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3))).add_prefix("c")
    with pytest.warns(cw.ChunkwiseWarning, match="rest of the batch"):
        e = cw.explain_row(lambda d: d.c0 - d.c1.mean(), table.iloc[0], table, scale="score")
    assert (e.exact, e.noise > 0) == (False, True)


def test_a_sampled_background_covers_and_converges_only_as_far_as_it_can():
    table = pd.DataFrame(np.random.default_rng(0).lognormal(size=(4000, 3))).add_prefix("c")

    def explain(row, seed):
        options = {"scale": "score", "sample": 400, "seed": seed}
        return cw.explain_row(lambda d: d.to_numpy().sum(axis=1), row, table, **options)

    truth = (table.iloc[0] - table.mean()).to_numpy()
    assert (
        0.92 < np.mean([covered(explain(table.iloc[0], seed), truth) for seed in range(80)]) < 0.99
    )
    typical = explain(table.mean(), 0)
    assert (typical.converged, typical.error > 0.5) == (False, True)
    assert "sample of the background" in typical.notes[0]


def sampling(chance, rng, answer):
    """Return a function that draws its answer, and so is steady only where it is sure."""
    return lambda texts: [answer(chance(text), rng) for text in texts]


def chance_of_a_complaint(text):
    return [0, 0.4, 0.7, 1][sum(word in text for word in ("late", "broken", "rude"))]


COMPLAINT = "It came late. The lamp is broken. I live in York. The driver was rude."


@pytest.mark.parametrize(
    "answer",
    [
        lambda p, rng: "yes" if rng.random() < p else "no",
        lambda p, rng: float(rng.random() < p),
        lambda p, rng: rng.binomial(5, p) / 5,
    ],
    ids=["a label", "0 or 1", "a share of votes"],
)
def test_a_model_that_is_steady_only_on_the_whole_text_is_noisy(answer):
    rng, truth = np.random.default_rng(0), np.array([1, 1, 0, 1]) / 3
    model = sampling(chance_of_a_complaint, rng, answer)
    found = [cw.explain(model, COMPLAINT, scale="probability", seed=seed) for seed in range(40)]
    assert np.mean([e.noise > 0 and not e.exact and e.stderr.all() for e in found]) >= 0.95
    assert np.mean([covered(e, truth) for e in found]) >= 0.93


def test_a_steady_function_of_labels_stays_exact():
    e = cw.explain(lambda texts: ["yes" if "late" in it else "no" for it in texts], COMPLAINT)
    assert (e.exact, e.noise, e.values.tolist()) == (True, 0, [1, 0, 0, 0])


def test_noise_is_judged_against_the_scores_range_and_not_their_size():
    rng, weights = np.random.default_rng(0), np.array([3.0, -2, 1])
    e = explained(lambda z: 1.2e7 + z @ weights + rng.normal(size=len(z)), 3)
    assert (e.exact, 0.5 < e.noise < 3) == (False, True)
