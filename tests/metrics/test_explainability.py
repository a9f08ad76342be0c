"""The score E: the paper's table, and local E against the definition of H."""

from itertools import product

import numpy as np
import pytest
from support import GOLDEN, REVIEW, Spy, keywords, logit, saturating, table_game

import chunkwise as cw

TABLE_1 = [(30, 30, 0.556), (7, 7, 0.5233), (7, 5, 0.5251)]


def test_the_papers_table():
    scores = [cw.explainability(*row, weights=(0.333,) * 3) for row in TABLE_1]
    assert [round(score, 4) for score in scores] == [0.1701, 0.2539, 0.2723]
    assert round(100 * (scores[2] / scores[0] - 1), 2) == 60.14


def test_each_formula():
    assert cw.metrics.explainability_of_chunks(4) == 0.25
    assert cw.metrics.explainability_with_interaction(4, 0.25) == 1
    assert cw.metrics.explainability_unweighted(4, 2, 0.25) == 1.5
    assert cw.explainability(4, 2, 0.25) == pytest.approx(0.5)
    assert cw.explainability(4, 2, 0.25, weights=np.array([0, 0.5, 0.5])) == 0.625


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0, 1, 0), "inputs is a number of chunks"),
        ((1, float("nan"), 0), "outputs is a number of chunks"),
        ((1, 1, 1.2), "from 0 to 1"),
        ((1, 1, 0, (0.33, 0.33, 0.33)), "add up to 1"),
        ((1, 1, 0, (1.5, -0.5, 0)), "none negative"),
        ((1, 1, 0, (0.5, 0.5)), "three numbers"),
    ],
)
def test_bad_terms_are_refused(arguments, message):
    with pytest.raises(cw.ChunkwiseError, match=message):
        cw.explainability(*arguments)


def largest_h(value, n):
    """Friedman's H from its definition, over all coalitions as an n-dimensional array."""
    scores = np.array([value(kept) for kept in product([False, True], repeat=n)]).reshape([2] * n)
    scores -= scores.mean()
    own = [scores.mean(tuple(set(range(n)) - {j}), keepdims=True) for j in range(n)]
    residuals = (scores - own[j] - scores.mean(j, keepdims=True) for j in range(n))
    return max(np.sqrt((residual**2).sum() / (scores**2).sum()) for residual in residuals)


def of_text(model, pieces):
    return lambda kept: logit(model([" ".join(np.array(pieces)[list(kept)])])[0])


def test_an_additive_model_by_hand():
    score = cw.explain(keywords, REVIEW).explainability
    # 3 + 2 + 1 of 6.5 is the first to reach 90%.
    assert (score.inputs, score.outputs) == (len(REVIEW.split()), 3)
    assert score.interaction == pytest.approx(0, abs=1e-9)
    assert score.terms == pytest.approx([1 / 57, 1 / 9, 1 / 3])
    assert score.value == pytest.approx(cw.explainability(19, 3, 0))


@pytest.mark.parametrize(
    ("options", "within"),
    [({}, 1e-9), ({"estimator": "kernel"}, 1e-9), ({"method": "shap-indirect"}, 0.05)],
)
def test_interaction_is_h_on_the_game_of_the_chunks(options, within):
    e = cw.explain(saturating, REVIEW, **options)
    truth = largest_h(of_text(saturating, [chunk.text for chunk in e.chunks]), 5)
    assert truth > 0.1
    assert e.explainability.interaction == pytest.approx(truth, abs=within)


@pytest.mark.parametrize("estimator", ["auto", "kernel"])
def test_estimated_interaction_is_near_the_truth_on_real_games(estimator):
    misses = []
    for game in GOLDEN.values():
        names = [f"w{at}" for at in range(len(game["spans"]))]
        score = table_game(game["scores"])

        def model(texts, names=names, score=score):
            return score(np.array([np.isin(names, text.split()) for text in texts]))

        loaded = cw.load_model(model, outputs="scores")
        e = cw.explain(loaded, " ".join(names), by="word", estimator=estimator)
        truth = largest_h(lambda kept, score=score: score(np.array([kept]))[0], len(names))
        misses.append(abs(e.explainability.interaction - truth))
    assert np.mean(misses) < 0.07


def test_windows_that_share_a_chunk():
    text = "superb good dull one two three four awful good superb dull five six seven eight awful"
    spans = [(0, 6), (7, 11), (12, 53), (54, 58), (59, 85)]
    model = cw.load_model(saturating, window=8)
    e = cw.explain(model, text, by=spans, long="windows", label="1")
    assert any(a < window.end < b for window in e.windows for a, b in spans)

    def mean_score(kept):
        letters = np.array(list(text))
        for (start, end), stays in zip(spans, kept, strict=True):
            letters[start:end] = letters[start:end] if stays else " "
        return logit(saturating(["".join(letters[a:b]) for a, b in e.windows])).mean()

    assert e.explainability.interaction == pytest.approx(largest_h(mean_score, 5))


def test_words_score_below_sentences_and_are_too_many_to_hold():
    text = "It is good good good. " * 4
    by_word, by_sentence = (cw.explain(keywords, text, by=by) for by in ("word", "sentence"))
    assert (by_word.explainability.outputs, by_sentence.explainability.outputs) == (11, 4)
    assert by_word.explainability.value < by_sentence.explainability.value
    assert ["7 ± 2" in "".join(e.notes) for e in (by_word, by_sentence)] == [True, False]


def test_past_a_hundred_chunks_it_stays_within_the_budget():
    model = Spy(saturating)
    e = cw.explain(model, REVIEW * 5, by="word", budget=900)
    assert len(e.chunks) > 100
    assert len(model.seen) == e.calls <= 900
    assert 0 < e.explainability.interaction <= 1


def test_a_constant_model_has_a_score():
    score = cw.explain(lambda texts: [0.3] * len(texts), REVIEW * 2).explainability
    assert (score.outputs, score.interaction) == (1, 0)
