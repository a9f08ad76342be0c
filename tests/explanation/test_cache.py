"""A kept cache spares calls, and changes nothing else."""

from dataclasses import replace

import numpy as np
import pytest
import tabular
from support import REVIEW, REVIEW_VALUES, Spy, keywords, saturating

import chunkwise as cw

TEXT = f"So good, and yet so dull. {REVIEW} A superb, superb end."
ROWS = tabular.DATA[["x1", "x2", "x3", "x4", "x5", "cat"]]


def but_for_calls(e):
    return replace(e, calls=0)


@pytest.mark.parametrize("options", [{}, {"long": "windows"}])
def test_opening_a_sentence_repeats_only_the_calls_that_check_the_model(options):
    spy, cache = Spy(saturating), cw.Cache()
    model = cw.load_model(spy, window=16 if options else None)
    cw.explain(model, TEXT, cache=cache, **options)
    earlier, spy.seen = spy.seen, []
    opened = cw.explain(model, TEXT, cache=cache, refine=2, **options)
    assert opened.calls == len(spy.seen) > 1
    # Each window's whole text and one of them twice, the empty text, and a few coalitions.
    assert len([text for text in spy.seen if text in earlier]) <= len(opened.windows or "1") + 5
    assert but_for_calls(opened) == but_for_calls(cw.explain(model, TEXT, refine=2, **options))


@pytest.mark.parametrize(
    "options",
    [{"budget": 12}, {"scale": "probability"}, {"label": 0}, {"by": "phrase"}, {"seed": 1}],
)
def test_any_second_question_gets_the_answer_that_it_would_alone(options):
    cw.explain(saturating, TEXT, cache=(cache := cw.Cache()), estimator="exact")
    alone, cached = (cw.explain(saturating, TEXT, cache=it, **options) for it in (None, cache))
    assert but_for_calls(cached) == but_for_calls(alone)
    assert cached.calls < alone.calls


def test_a_stopped_explanation_goes_on_from_its_cache():
    spy, cache = Spy(saturating), cw.Cache()
    model = cw.load_model(spy, batch_size=4)
    with pytest.raises(cw.Stopped):
        cw.explain(model, TEXT, cache=cache, progress=lambda it: it.calls > 9 and it.stop())
    e, alone = cw.explain(model, TEXT, cache=cache), cw.explain(saturating, TEXT)
    assert e.outcomes == alone.outcomes
    assert alone.calls < len(spy.seen) <= alone.calls + 6


def test_models_that_agree_on_the_whole_text_are_kept_apart():
    cache = cw.Cache()
    for word in ("superb", "awful"):
        e = cw.explain(
            lambda texts, word=word: [0.9 if word in it else 0.1 for it in texts],
            REVIEW,
            cache=cache,
        )
        assert word in e.top(1)[0].text


def test_a_model_that_has_changed_is_asked_afresh():
    state, cache = {"model": saturating}, cw.Cache()

    def model(texts):
        return state["model"](texts)

    cw.explain(model, REVIEW, cache=cache)
    state["model"] = keywords
    e = cw.explain(model, REVIEW, cache=cache)
    assert e.values == pytest.approx(REVIEW_VALUES)
    assert not e.notes


@pytest.mark.parametrize("only_labels", [False, True])
def test_a_change_that_leaves_the_whole_text_alone_is_noticed(only_labels):
    weights, cache = {}, cw.Cache()

    def model(texts):
        scores = [sum(it for word, it in weights.items() if word in text) for text in texts]
        return ["yes" if it > 1 else "no" for it in scores] if only_labels else scores

    options = {"labels": ["no", "yes"]} if only_labels else {"outputs": "scores"}
    loaded = cw.load_model(model, **options)
    for cast, music in [(2, 0), (0, 2)]:
        weights.update(cast=cast, music=music)
        e = cw.explain(loaded, REVIEW, cache=cache)
        assert e.values == pytest.approx(np.array([cast, 0, 0, 0, music]) / (1 + only_labels))


def test_a_change_that_leaves_the_rows_own_score_alone_is_noticed():
    row, weights, cache = ROWS.iloc[3], {}, cw.Cache()

    def model(rows):
        return sum(weight * (rows[name] - row[name]) for name, weight in weights.items())

    for x1, x2 in [(1, 0), (0, 1)]:
        weights.update(x1=x1, x2=x2)
        e = cw.explain_row(model, row, ROWS, scale="score", cache=cache)
        apart = (row[["x1", "x2"]] - ROWS[["x1", "x2"]].mean()).to_numpy(float)
        assert e.values[:2] == pytest.approx(apart * [x1, x2])


def certain(rows):
    return np.where(rows.x1 > 1, 1.0, tabular.logistic(rows))


@pytest.mark.parametrize(
    "second",
    [
        {},
        {"label": 0},
        {"groups": None},
        {"scale": "log-odds"},
        {"scale": "score"},
        {"sample": 50},
        {"row": ROWS.iloc[4]},
        {"background": ROWS[:70]},
    ],
)
def test_a_rows_second_question(second):
    first = {"row": ROWS.iloc[3], "background": ROWS, "groups": tabular.GROUPS, "refine": 3}
    cw.explain_row(certain, **first, cache=(cache := cw.Cache()))
    alone, cached = (cw.explain_row(certain, **first | second, cache=it) for it in (None, cache))
    assert but_for_calls(cached) == but_for_calls(alone)
    assert (cached.calls < alone.calls / 2) == (second.keys() <= {"label"})


def test_anything_else_is_no_cache():
    with pytest.raises(cw.InputError, match=r"cw\.Cache\(\)"):
        cw.explain(keywords, REVIEW, cache={})
