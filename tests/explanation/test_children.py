"""Drill-down: finer chunks whose values add up to their parent's."""

from itertools import permutations

import numpy as np
import pytest
from support import brute_force, dividend_game, keyword_logits, keywords, logit, saturating

import chunkwise as cw
from chunkwise.attribution.owen import owen_values

TEXT = "The plot is dull. A superb cast, good music, one awful song. The sets are good."


def test_children_are_owen_values():
    e = cw.explain(saturating, TEXT, refine=1, estimator="exact")
    first, parent, last = e.chunks
    assert [child.text for child in parent.children] == [
        "A superb cast,",
        "good music,",
        "one awful song.",
    ]
    assert first.children == last.children == ()

    # The definition: every order of the sentences, and of the phrases within their own.
    gains = {child: [] for child in parent.children}
    for outer in permutations(e.chunks):
        for inner in permutations(parent.children):
            present = [chunk.text for chunk in outer[: outer.index(parent)]]
            for child in inner:
                before, after = logit(
                    saturating([" ".join(present), " ".join([*present, child.text])])
                )
                gains[child].append(after - before)
                present.append(child.text)
    assert [child.value for child in gains] == pytest.approx(
        [np.mean(each) for each in gains.values()]
    )


@pytest.mark.parametrize("method", ["shap", "shap-indirect", "ig"])
@pytest.mark.parametrize("window", [None, 8])
@pytest.mark.torch
@pytest.mark.network
def test_children_add_up_for_every_label(method, window):
    from tiny import tiny

    model = cw.load_model(tiny(), window=window)
    e = cw.explain(model, TEXT, method=method, long="windows", refine=2, refine_by="word")
    for label in e.labels:
        opened = [chunk for chunk in e.for_label(label).chunks if chunk.children]
        assert {chunk.start for chunk in opened} == {chunk.start for chunk in e.top(2)}
        for chunk in opened:
            assert sum(child.value for child in chunk.children) == pytest.approx(chunk.value)
            assert "".join(child.text for child in chunk.children) == chunk.text.replace(" ", "")


def test_sampled_children_of_an_additive_model_are_right():
    [top] = cw.explain(keywords, TEXT, refine=1, refine_by="word").top(1)
    texts, values = zip(*((child.text, child.value) for child in top.children), strict=True)
    assert values == pytest.approx(keyword_logits(texts))


def test_sampled_intervals_cover_the_enumerated_values():
    covered = []
    for seed in range(40):
        game, _ = dividend_game(9, seed)

        def score(masks, game=game):
            return np.tanh(game(masks) / 3)[:, None]

        def coarse(kept):
            return score(np.array([[min(at, 5) in kept for at in range(9)]]))[0, 0]

        parent = brute_force(coarse, 6)[5:], np.zeros(1)
        rng = np.random.default_rng(seed)
        truth, _ = owen_values(score, 5, 4, parent, 512, rng)
        values, stderr = owen_values(score, 5, 4, parent, 80, rng)
        assert values.sum() == pytest.approx(truth.sum())
        covered += list(abs(values - truth) < 1.96 * stderr)
    assert 0.88 <= np.mean(covered) < 1
