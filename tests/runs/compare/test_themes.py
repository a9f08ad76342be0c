"""Themes that changed: a planted shortcut is found, and chance is not."""

from itertools import product

import numpy as np
import pytest

import chunkwise as cw
from chunkwise.runs.compare.differences import trend_of

WORDINGS = [
    frame.format(word)
    for frame, word in product(
        [
            "I sent it from my {}.",
            "Typed on a {}.",
            "My {} wrote this.",
            "Excuse this {}.",
            "By {}!",
        ],
        ["phone", "mobile phone", "tablet", "mobile tablet"],
    )
]
NOUNS = ["parcel", "invoice", "driver", "manual", "cable", "box", "label", "receipt"]


def corpus():
    rng = np.random.default_rng(0)
    for n in range(60):
        parts = [f"The {noun} came." for noun in rng.choice(NOUNS, 2, replace=False)]
        parts += [f"Order {n} is {'broken' if n % 2 else 'fine'}."]
        parts += [WORDINGS[n // 2 % 20]] if n % 2 else []
        yield " ".join(rng.permutation(parts))


def reading(shortcut):
    def model(texts):
        cues = [("broken" in it, "phone" in it or "tablet" in it) for it in texts]
        return 1 / (1 + np.exp(1 - np.array(cues) @ [3, shortcut]))

    return model


def test_a_shortcut_in_twenty_wordings(tmp_path):
    options = {"labels": ["fine", "complaint"], "progress": False}
    clean, tainted, contrary = (
        cw.explain_corpus(reading(weight), list(corpus()), tmp_path / str(weight), **options)
        for weight in (0, 1.5, -1)
    )
    c = cw.compare(clean, tainted)
    [theme] = c.themes  # "broken" matters more, but to both alike
    assert (theme.verdict, theme.label, theme.count) == ("stronger", "complaint", 30)
    assert (theme.before, theme.after) == pytest.approx((0, 1.5))
    assert len(set(theme.examples) & set(WORDINGS)) == 4
    assert {it.shifts[0].text for it in c.changes} == set(WORDINGS)
    assert f"The theme “{theme.name}” is stronger" in c.to_html()
    assert [(it.verdict, it.label) for it in cw.compare(tainted, clean).themes] == [
        ("gone", "complaint")
    ]
    assert [it.verdict for it in cw.compare(tainted, contrary).themes] == ["reversed"]


def test_trends_hold_together_and_errors_do_not_average_out():
    rng, exact = np.random.default_rng(0), np.zeros((2, 12))
    corpora = rng.normal(size=(200, 8, 2, 12))  # each with 8 themes in 12 documents
    found = [[trend_of("", "", it, exact, 8).verdict != "unclear" for it in c] for c in corpora]
    assert 0.01 <= np.any(found, axis=1).mean() <= 0.09
    leaning = np.array([[1.0], [1.1]]).repeat(10_000, axis=1)
    assert trend_of("", "", leaning, 0 * leaning, 1).verdict == "stronger"
    assert trend_of("", "", leaning, 0 * leaning + 0.1, 1).verdict == "unclear"
