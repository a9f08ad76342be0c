"""The real demo model against values computed independently of this package."""

import numpy as np
import pytest
from support import GOLDEN, brute_force, error

import chunkwise as cw
from chunkwise.models.masker import NOT_COUNTED
from chunkwise.text.document import Document
from chunkwise.text.spans import Span


@pytest.mark.parametrize("name", GOLDEN)
def test_coalitions_score_as_in_the_golden_games(demo_model, reviews, name):
    golden = GOLDEN[name]
    spans = [Span(*span) for span in golden["spans"]]
    rows = np.array([0, -1, *np.random.default_rng(0).integers(2 ** len(spans), size=8)])
    with demo_model.borrowed():
        masker = demo_model.read(Document.of(reviews[golden["review"]]))
        masks = rows[:, None] >> np.arange(len(spans)) & 1 > 0
        masked = masker.hide(spans, golden["removal"], masks)
        outputs = masked.score(list(masked.inputs), NOT_COUNTED)
    scores = outputs.on("log-odds")[:, outputs.labels.index(golden["label"])]
    assert scores == pytest.approx(np.array(golden["scores"])[rows], abs=1e-3)


def test_exact_values_match(demo_model, reviews):
    golden = GOLDEN["3225_3-delete"]
    text = reviews[golden["review"]]
    # Of the first six sentences, with the others held; benchmarks/golden_exact.py does them all.
    e = cw.explain(demo_model, text, by=golden["spans"][:6], estimator="exact", removal="delete")
    scores = golden["scores"][-(2**6) :]
    assert e.label == golden["label"]
    truth = brute_force(lambda kept: scores[sum(1 << at for at in kept)], 6)
    assert e.values == pytest.approx(truth, abs=1e-3)


def test_the_defaults_come_close_at_a_fraction_of_the_calls(demo_model, reviews):
    golden = GOLDEN["1741_10-unk"]
    e = cw.explain(demo_model, reviews[golden["review"]], by=golden["spans"])
    assert e.converged
    assert e.calls <= 166
    assert error(e.values, golden["shapley"]) < 0.15


def test_integrated_gradients_match_captum(demo_model, reviews):
    golden = GOLDEN["1741_10-unk"]
    e = cw.explain(demo_model, reviews[golden["review"]], by=golden["spans"], method="ig")
    assert e.converged
    assert e.calls <= 100
    assert error(e.values, golden["integrated_gradients"]) < 0.02
    assert e.values.sum() == pytest.approx(e.score - e.base, rel=0.01)
