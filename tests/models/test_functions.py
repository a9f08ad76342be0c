"""Explaining plain functions, whose right values can be worked out by hand."""

import numpy as np
import pandas as pd
import pytest
from support import REVIEW, REVIEW_VALUES, Spy, keyword_logits, keywords, saturating

import chunkwise as cw

LONG_REVIEW = " ".join(
    f"Part {number} is {word}."
    for number, word in enumerate(["superb", "dull", "awful", "good"] * 3)
)


def test_values_are_the_keywords_weights():
    e = cw.explain(keywords, REVIEW)
    assert (e.label, e.scale, e.exact, e.converged) == ("1", "log-odds", True, True)
    assert e.values == pytest.approx(REVIEW_VALUES)
    assert (e.base, e.score) == pytest.approx((0, 1.5))
    assert e.probability == pytest.approx(keywords([REVIEW])[0])
    assert [chunk.text for chunk in e.top(2)] == ["The cast is superb.", "The end is awful."]
    assert e.for_label("0").values == pytest.approx(-e.values)
    assert cw.explain(keywords, REVIEW, label=0).values == pytest.approx(-e.values)


def both(texts):
    return np.column_stack([1 - keywords(texts), keywords(texts)])


def by_score(row):
    named = [{"label": "bad", "score": row[0]}, {"label": "fine", "score": row[1]}]
    return sorted(named, key=lambda each: -each["score"])


@pytest.mark.parametrize(
    ("model", "label"),
    [
        (lambda texts: keywords(texts).tolist(), "1"),
        (lambda texts: keywords(texts)[:, None], "1"),
        (both, "1"),
        (lambda texts: pd.DataFrame(both(texts), columns=["bad", "fine"]), "fine"),
        (lambda texts: [{"fine": p, "bad": 1 - p} for p in keywords(texts)], "fine"),
        (lambda texts: [by_score(row) for row in both(texts)], "fine"),
        (cw.load_model(keywords, labels=["bad", "fine"]), "fine"),
        (cw.load_model(keyword_logits, outputs="logits"), "1"),
        (cw.load_model(keyword_logits, outputs="scores"), "score"),
    ],
)
def test_every_shape_of_output(model, label):
    e = cw.explain(model, REVIEW)
    assert e.label == label
    assert e.values == pytest.approx(REVIEW_VALUES)


def test_labels_that_stand_alone_are_not_renormalised():
    def model(texts):
        return [[4.0 * ("fee" in text), 4.0, -4.0] for text in texts]

    e = cw.explain(cw.load_model(model, outputs="logits", multi_label=True), "A fee. Hello.")
    assert [e.for_label(label).probability for label in "012"] == pytest.approx(
        [0.982, 0.982, 0.018], abs=1e-3
    )
    assert not e.exclusive


@pytest.mark.parametrize(
    ("scale", "expected"),
    [("logit", 2.0), ("log-odds", 2.0), ("probability", np.e**2 / (np.e**2 + 2) - 1 / 3)],
)
def test_scales_with_three_classes(scale, expected):
    model = cw.load_model(lambda ts: [[0, 2.0 * ("fee" in t), 0] for t in ts], outputs="logits")
    e = cw.explain(model, "A fee. Hello.", scale=scale)
    assert (e.label, e.scale) == ("1", scale)
    assert e.values == pytest.approx([expected, 0])
    assert (e.base_probability, e.probability) == pytest.approx((1 / 3, 0.787), abs=1e-3)


def test_probabilities_of_zero_and_one_stay_finite_and_are_noted():
    e = cw.explain(lambda texts: [float("awful" in text) for text in texts], REVIEW)
    assert e.values == pytest.approx([0, 0, 0, 2 * np.log(1e9), 0])
    assert "probability scale" in e.notes[0]


def test_the_model_gets_the_original_text_and_bounded_batches():
    text = "  Dr. Wu gave 2.5 mg.\r\n\r\nNo rash.\t😡 " + LONG_REVIEW
    spy = Spy(saturating)
    cw.explain(spy, text, tolerance=0)
    assert spy.seen[0] == text
    assert max(spy.batches) == 32


@pytest.mark.parametrize("budget", [15, 40, 100, None])
@pytest.mark.parametrize("refine", [0, 1])
def test_the_budget_covers_every_call_and_only_the_checks_repeat(budget, refine):
    spy = Spy(saturating)
    budget = budget and budget + 40 * refine
    e = cw.explain(spy, LONG_REVIEW, budget=budget, tolerance=0, refine=refine)
    # The whole text is asked about twice, and so are three coalitions if the budget has room.
    assert e.calls == len(spy.seen)
    assert e.calls - len(set(spy.seen)) in ((1, 2) if budget in (15, 55) else (4,))
    assert e.calls <= (budget or 16 * 12 + 9 + 96 * refine)
    assert e.base + e.values.sum() == pytest.approx(e.score, abs=1e-9)


def test_running_out_of_budget_is_noted():
    e = cw.explain(saturating, LONG_REVIEW, budget=20, tolerance=0.01)
    assert not e.converged
    assert "budget of 20 calls ran out" in e.notes[0]


@pytest.mark.parametrize("text", ["superb", "?!"])
def test_a_tiny_text_is_one_chunk_with_the_whole_difference(text):
    e = cw.explain(lambda texts: [0.9 if each else 0.5 for each in texts], text)
    assert e.values == pytest.approx([np.log(9)])
    assert e.flip is None


def test_repeated_sentences_are_told_apart_by_position():
    e = cw.explain(
        lambda texts: [0.9 if text.endswith("today. No pain.") else 0.5 for text in texts],
        "No pain. Fell today. No pain.",
    )
    assert [chunk.start for chunk in e.chunks] == [0, 9, 21]
    assert e.values == pytest.approx([0, np.log(3), np.log(3)])


@pytest.mark.parametrize("text", [REVIEW, LONG_REVIEW])
def test_a_constant_model_has_no_top_chunk(text):
    e = cw.explain(lambda texts: [0.7] * len(texts), text)
    assert not e.values.any()
    assert e.stderr.any() != e.exact
    assert e.top(3) == []


def test_order_changes_nothing():
    model = cw.load_model(saturating)
    first, second = (cw.explain(model, text) for text in (LONG_REVIEW, "Good. " + LONG_REVIEW))
    assert cw.explain(model, "Good. " + LONG_REVIEW) == second
    assert cw.explain(model, LONG_REVIEW) == first


def test_text_outside_the_users_spans_stays():
    text = "HEADER good. It is superb. It is awful. FOOTER"
    spy = Spy(keywords)
    e = cw.explain(spy, text, by=[(13, 26), (27, 39)])
    assert all(each.startswith("HEADER good.") and each.endswith("FOOTER") for each in spy.seen)
    assert [e.base, *e.values] == pytest.approx([1, 3, -2])
    assert cw.explain(keywords, text, by=lambda _: [(13, 26), (27, 39)]).chunks == e.chunks


@pytest.mark.parametrize("by", ["paragraph", "phrase", "word", "token"])
@pytest.mark.parametrize("method", ["shap", "shap-indirect"])
def test_each_granularity_gets_its_keywords_weights(by, method):
    text = "A superb cast, but a dull plot.\n\nAwful? No, good."
    e = cw.explain(keywords, text, by=by, method=method, tolerance=0)
    assert e.values == pytest.approx(keyword_logits([c.text for c in e.chunks]), abs=1e-9)


def test_a_function_of_pairs_gets_tuples():
    spy = Spy(lambda pairs: keywords([first for first, _ in pairs]))
    e = cw.explain(spy, ("It is superb. It is dull.", "Is it good?"), fixed="second")
    assert {second for _, second in spy.seen} == {"Is it good?"}
    assert e.values == pytest.approx([3, -0.5])


def test_the_flip_is_true_of_the_text_with_those_chunks_cut():
    text = "It is good. It is superb. It is dull. Also good. It is long."
    e = cw.explain(lambda texts: keywords([each + " dull dull" for each in texts]), text)
    assert (e.flip.chunks, e.flip.changed, e.flip.label) == ((0, 1), True, "0")
    assert 1 - e.flip.probability == pytest.approx(keywords(["Also good. dull dull dull"])[0])


def test_no_flip_is_claimed_where_there_is_none():
    e = cw.explain(keywords, " ".join(["It is good."] * 8))
    assert (len(e.flip.chunks), e.flip.changed, e.flip.label) == (5, False, "1")


def test_a_noisy_model_gets_a_warning():
    rng = np.random.default_rng(0)
    with pytest.warns(cw.ChunkwiseWarning, match="not deterministic"):
        e = cw.explain(lambda texts: keywords(texts) * rng.uniform(0.9, 1, len(texts)), REVIEW)
    assert "not deterministic" in e.notes[0]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda texts: [[-3.1, 2.2]] * len(texts), 'outputs="logits"'),
        (lambda texts: [0.5 if text else np.nan for text in texts], "NaN"),
        (lambda texts: [0.5], "1 rows for"),
        (lambda texts: 0.5, "for each input"),
        (lambda texts: [["positive"]] * len(texts), "for each input"),
        (lambda texts: [by_score(row)[0] for row in both(texts)], "every label every time"),
        (lambda texts: [1 / len(text) for text in texts], "ZeroDivisionError.*some of them empty"),
        (cw.load_model(both, labels=["a", "b", "c"]), "3 labels"),
        (42, "not a model"),
    ],
)
def test_a_broken_model_is_an_error_that_names_the_cause(model, message):
    with pytest.raises(cw.ChunkwiseError, match=message):
        cw.explain(model, REVIEW)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": ""}, "empty"),
        ({"text": " \n\u200b"}, "empty"),
        ({"text": "<br /><br />"}, "reads none"),
        ({"text": ("One.", " ")}, "One side of the pair is empty"),
        ({"text": ["One.", "Two."]}, "one at a time"),
        ({"text": "a" * 1_000_001}, "limit is 1,000,000"),
        ({"text": "Good. " * 3000}, "limit is 2,048"),
        ({"label": "yes"}, "Unknown label 'yes'; choose from 0, 1"),
        ({"label": 7}, "from 0 to 1"),
        ({"by": "sentences"}, "Did you mean 'sentence'"),
        ({"by": [(0, 9), (5, 12)]}, "overlap"),
        ({"by": [(0, 999)]}, "outside the text"),
        ({"by": str.split}, "character offsets"),
        ({"removal": "unk"}, 'use `removal="delete"`'),
        ({"scale": "logit"}, "no logit scale"),
        ({"method": "ig"}, 'use `method="shap"`'),
        ({"steps": 300}, 'is for `method="ig"`'),
        ({"budget": 4}, "at least 8"),
        ({"fixed": "first"}, "two texts"),
        ({"refine": 1, "refine_by": "paragraph"}, "choose from phrase"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_names_cause_and_remedy(options, message):
    with pytest.raises(cw.ChunkwiseError, match=message):
        cw.explain(keywords, **{"text": REVIEW, **options})


def test_an_option_that_would_do_nothing_is_refused():
    with pytest.raises(cw.ChunkwiseError, match="`device=` does not apply to a function"):
        cw.load_model(keywords, device="cpu")
    with pytest.raises(cw.ChunkwiseError, match="already loaded"):
        cw.load_model(cw.load_model(keywords), outputs="logits")
