"""Functions that are async, or answer with the names of labels."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from enum import Enum

import numpy as np
import pandas as pd
import pytest
from support import REVIEW, REVIEW_VALUES, Spy, brute_force, keyword_logits, keywords

import chunkwise as cw

SENTENCES = [f"{each.rstrip('.')}." for each in REVIEW.split(". ")]
LABELS = ["bad", "fine", "furious", "none"]


def verdict(text):
    """Neither the whole text nor the empty one is "bad" or "furious"."""
    [score] = keyword_logits([text])
    return "none" if not text else "fine" if score > 0 else "furious" if score < -2 else "bad"


def verdicts(texts):
    return list(map(verdict, texts))


def truth(label):
    def value(kept):
        return float(verdict(" ".join(SENTENCES[at] for at in sorted(kept))) == label)

    return brute_force(value, len(SENTENCES))


async def later(answer):
    await asyncio.sleep(0)
    return answer


async def async_keywords(texts):
    return await later(keywords(texts))


@pytest.mark.parametrize(
    "model", [async_keywords, lambda texts: [later(each) for each in keywords(texts)]]
)
def test_an_async_function_inside_a_running_loop_and_outside(model):
    async def cell():
        return cw.explain(model, REVIEW)

    with ThreadPoolExecutor() as pool:  # the browser's tests leave a loop running on this thread
        outside = pool.submit(cw.explain, model, REVIEW).result()
        inside = pool.submit(asyncio.run, cell()).result()
    for e in (outside, inside):
        assert e.values == pytest.approx(REVIEW_VALUES)


def test_an_async_function_keeps_its_loop_between_calls():
    gate = asyncio.Semaphore(1)  # which is tied to the first loop on which it is waited for

    async def one(text):
        async with gate:
            return await later(keywords([text])[0])

    e = cw.explain(lambda texts: list(map(one, texts)), REVIEW)
    assert e.values == pytest.approx(REVIEW_VALUES)


def test_an_async_failure_is_the_models():
    async def broken(texts):
        raise KeyError("quota")

    with pytest.raises(cw.ChunkwiseError, match=r"The model failed \(KeyError: 'quota'"):
        cw.explain(broken, REVIEW)


Verdict = Enum("Verdict", LABELS)


@pytest.mark.parametrize(
    "model",
    [
        lambda texts: np.array(verdicts(texts)),
        lambda texts: pd.Series(verdicts(texts), dtype="category"),
        lambda texts: [Verdict[each] for each in verdicts(texts)],
        lambda texts: later([f" {each.title()}.\n" for each in verdicts(texts)]),
    ],
    ids=["array", "series", "enum", "async and untidy"],
)
def test_stated_labels(model):
    e = cw.explain(cw.load_model(model, labels=LABELS), REVIEW, estimator="exact")
    assert (e.label, e.scale, e.score) == ("fine", "probability", 1)
    for label in LABELS:
        assert e.for_label(label).values == pytest.approx(truth(label))


@pytest.mark.parametrize("text", [REVIEW, REVIEW + " It is dull. It is good." * 4])
def test_labels_that_turn_up_late_cost_nothing_and_change_nothing(text):
    found, stated = Spy(verdicts), Spy(verdicts)
    e = cw.explain(found, text)
    assert list(e.labels) == LABELS
    assert e.outcomes == cw.explain(cw.load_model(stated, labels=LABELS), text).outcomes
    assert e.calls == len(found.seen) == len(stated.seen)


def test_a_label_that_the_whole_text_lacks_can_be_asked_about():
    e = cw.explain(verdicts, REVIEW, label="furious", estimator="exact")
    assert (e.predicted, e.flip.label) == ("fine", "bad")
    assert e.values == pytest.approx(truth("furious"))
    with pytest.raises(cw.ChunkwiseError, match="never answered 'furios'"):
        cw.explain(verdicts, REVIEW, label="furios")


def test_playing_answers_back_does_not_hide_noise():
    turns = iter(range(10**6))
    with pytest.warns(cw.ChunkwiseWarning, match="not deterministic"):
        e = cw.explain(lambda texts: ["abc"[next(turns) % 3] for _ in texts], REVIEW)
    assert e.stderr.all()


def test_a_corpus_resumes_and_each_document_has_its_own_labels(tmp_path):
    texts = {"a": REVIEW, "b": "It is good. It is long."}
    cw.explain_corpus(verdicts, texts, tmp_path, limit=1, progress=False)
    first, second = cw.explain_corpus(verdicts, texts, tmp_path, progress=False)
    assert first.explanation.label == "fine"
    assert second.explanation.labels == ("bad", "fine", "none")


def test_a_function_that_always_says_the_same():
    e = cw.explain(lambda texts: ["fine"] * len(texts), REVIEW)
    assert (e.predicted, e.exclusive, e.values.any()) == ("fine", True, False)


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_cache_serves_labels_that_were_not_stated(on_disk, tmp_path):
    cache, model = tmp_path / "cache" if on_disk else cw.Cache(), Spy(verdicts)
    first = cw.explain(model, REVIEW, cache=cache)
    assert first.calls == len(model.seen)
    model.seen.clear()
    assert cw.explain(model, REVIEW, cache=cache).outcomes == first.outcomes
    assert len(model.seen) <= 12 < first.calls / 2  # the checks that it is the same model


def test_digits_name_labels_and_decimals_are_numbers():
    assert cw.explain(lambda texts: ["5" if it else "1" for it in texts], "Hi.").label == "5"
    e = cw.explain(lambda texts: [f"{it:.12f}" for it in keywords(texts)], REVIEW)
    assert e.values == pytest.approx(REVIEW_VALUES)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (cw.load_model(verdicts, labels=["fine", "bad"]), "'none', which is not among"),
        (lambda texts: texts, "not free text"),
        (lambda texts: "fine", "a label for each"),
        (lambda texts: [verdict(it) if it else None for it in texts], "the empty text included"),
    ],
)
def test_answers_that_are_no_labels(model, message):
    with pytest.raises(cw.ChunkwiseError, match=message):
        cw.explain(model, REVIEW)
