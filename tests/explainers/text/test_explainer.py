"""A prepared explainer gives what ``cw.explain`` gives, and its results say how they were made."""

import copy
import json
import pickle

import numpy as np
import pytest
from samples import FORMATS
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from support import REVIEW, Spy, keywords, saturating

import chunkwise as cw

LONGER = f"{REVIEW} So good, and yet so dull! A superb, superb score. It ends. Go. Or not."
TEXTS = [REVIEW, LONGER, "So good."]


@pytest.mark.parametrize(
    "options", [{}, {"by": "phrase", "refine": 1, "label": 0}, {"by": [(0, 2), (3, 8)]}]
)
def test_it_equals_explain_whatever_was_explained_before(options):
    options = {"budget": 200, "seed": 3, **options}
    explainer = cw.Explainer(saturating, **options)
    expected = [cw.explain(saturating, text, **options) for text in TEXTS]
    assert [explainer.explain(text) for text in TEXTS] == expected
    assert [explainer.explain(text) for text in reversed(TEXTS)] == expected[::-1]


def test_a_label_can_be_chosen_for_one_text():
    explainer = cw.Explainer(keywords, label=0)
    assert [explainer.explain(REVIEW, label=it).label for it in (1, None)] == ["1", "0"]


def test_making_one_calls_no_model_and_refuses_bad_options():
    spy = Spy(keywords)
    assert cw.Explainer(spy, by="word").settings.by == "word"
    with pytest.raises(cw.InputError, match="Did you mean 'budget'"):
        cw.Explainer(spy, budgte=9)
    with pytest.raises(cw.InputError, match="needs the gradients"):
        cw.Explainer(spy, method="ig")
    with pytest.raises(cw.InputError, match=r"must be a cw\.Cache"):
        cw.Explainer(spy, cache={})
    assert spy.seen == []


def test_its_cache_serves_a_second_question():
    explainer = cw.Explainer(saturating, cache=cw.Cache(), budget=200)
    first, second = explainer.explain(LONGER), explainer.explain(LONGER)
    assert second.calls < first.calls / 4
    assert np.array_equal(second.values, first.values)


def pipeline(classifier):
    texts = ["so good", "superb and good", "so dull", "dull and awful", "good", "awful"]
    return make_pipeline(TfidfVectorizer(), classifier).fit(texts, [1, 1, 0, 0, 1, 0])


def test_a_shortcut_that_is_used_is_on_record():
    e = cw.explain(pipeline(LogisticRegression()), LONGER)
    assert e.shortcuts == (cw.ShortcutUse(e.draft, used=True),)
    assert cw.Explanation.from_json(e.to_json()).shortcuts == e.shortcuts
    assert cw.explain(pipeline(LogisticRegression()), LONGER, draft=False).shortcuts == ()


def test_a_shortcut_that_gives_way_says_why():
    [use] = cw.explain(pipeline(LogisticRegression()), LONGER, budget=20).shortcuts
    assert (use.used, "too few calls" in use.reason) == (False, True)


def test_a_shortcut_that_cannot_read_the_model_says_so():
    e = cw.explain(pipeline(KNeighborsClassifier(3)), LONGER, budget=100)
    [use] = e.shortcuts
    assert (use.used, e.draft) == (False, None)
    assert "too few calls" not in use.reason


def test_notes_are_strings_whose_codes_survive_storing_and_copying():
    with pytest.warns(cw.ChunkwiseWarning):
        e = cw.explain(cw.load_model(keywords, window=8), REVIEW, hold=["quoted"])
    codes = [note.code for note in e.notes]
    assert {"unread", "nothing-held"} <= set(codes)
    assert json.loads(e.to_json())["notes"] == list(e.notes)
    copies = cw.Explanation.from_json(e.to_json()), pickle.loads(pickle.dumps(e)), copy.deepcopy(e)
    for other in copies:
        assert [note.code for note in other.notes] == codes


def test_notes_stored_without_codes_get_those_that_are_acted_on():
    record = json.loads((FORMATS / "explanation-1.json").read_text())
    record["notes"] = ["The model is not deterministic, or its answer depends on …", "Another."]
    notes = cw.Explanation.from_json(json.dumps(record)).notes
    assert [note.code for note in notes] == ["not-deterministic", "uncoded"]


def test_a_whole_number_is_named_as_an_argument():
    with pytest.raises(cw.InputError, match="`budget=` must be a whole number from 1 to"):
        cw.Explainer(keywords, budget=0.5)
