"""Inputs with several fields, lists and chats, against brute force on plain calls."""

import datetime
import json
import pickle
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import chunkwise as cw

TICKET = {"subject": "Refund now.", "body": "It broke. I am angry.", "tier": "gold", "age": 3}
ASKED = {"question": "Who won?", "passages": ["Ann ran. Ann won.", "It rained.", "Bo lost."]}
CHAT = [
    {"role": "system", "content": "Be brief.\nNever swear.\nBe kind."},
    {"role": "user", "content": "Tell me off.", "name": "ann"},
]


def shapley(score, players):
    values = np.zeros(players)
    orders = list(permutations(range(players)))
    for order in orders:
        for at, player in enumerate(order):
            values[player] += score(set(order[: at + 1])) - score(set(order[:at]))
    return values / len(orders)


def joined(texts, kept, first=0, between=" "):
    return between.join(text for at, text in enumerate(texts, first) if at in kept)


def arbitrary(given):
    """A score in which every character, and where it stands, matters."""
    written = json.dumps(given)
    return float(np.sin(sum(at * ord(character) for at, character in enumerate(written))))


@pytest.fixture
def model():
    asked = []

    def score(inputs):
        asked.extend(inputs)
        return list(map(arbitrary, inputs))

    loaded = cw.load_model(score, outputs="scores")
    loaded.asked = asked
    return loaded


def ticket(kept):
    body = joined(["It broke.", "I am angry."], kept, 1)
    return TICKET | {"subject": joined(["Refund now."], kept), "body": body}


def test_a_function_gets_dicts_and_all_fields_play_in_one_game(model):
    e = cw.explain(model, TICKET, hold=["tier"])
    assert [(it.field, it.item, it.text) for it in e.chunks] == [
        ("subject", None, "Refund now."),
        ("body", None, "It broke."),
        ("body", None, "I am angry."),
    ]
    np.testing.assert_allclose(e.values, shapley(lambda it: arbitrary(ticket(it)), 3), atol=1e-12)
    assert all(list(it) == list(TICKET) and it["tier"] == "gold" for it in model.asked)
    notes = {note.code: note for note in e.notes}
    assert "'age'" in notes["not-text"]
    assert "explain_row" in notes["not-text"]
    assert "'tier'" in notes["held"]
    assert e.input == TICKET


def test_a_hidden_item_leaves_its_list_and_opens_into_sentences(model):
    def score(kept):
        return arbitrary(ASKED | {"passages": [ASKED["passages"][at] for at in sorted(kept)]})

    e = cw.explain(model, ASKED, by="item", hold="question", refine=3, estimator="exact")
    assert [(it.field, it.item) for it in e.chunks] == [("passages", at) for at in range(3)]
    np.testing.assert_allclose(e.values, shapley(score, 3), atol=1e-12)
    first = e.chunks[0]
    assert [(it.text, it.item) for it in first.children] == [("Ann ran.", 0), ("Ann won.", 0)]
    assert sum(child.value for child in first.children) == pytest.approx(first.value)
    assert not any("" in each["passages"] for each in model.asked)


def test_a_list_is_one_player_by_field(model):
    def score(kept):
        passages = ASKED["passages"] if 1 in kept else []
        return arbitrary({"question": joined(["Who won?"], kept), "passages": passages})

    e = cw.explain(model, ASKED, by="field", refine=2, estimator="exact")
    assert [(it.field, it.item) for it in e.chunks] == [("question", None), ("passages", None)]
    np.testing.assert_allclose(e.values, shapley(score, 2), atol=1e-12)
    assert [child.item for child in e.chunks[1].children] == [0, 1, 2]


def test_a_chats_lines_are_explained_and_its_messages_all_stay(model):
    lines = CHAT[0]["content"].splitlines(keepends=True)

    def score(kept):
        return arbitrary([{"role": "system", "content": joined(lines, kept, between="")}, CHAT[1]])

    e = cw.explain(model, CHAT, by="line", hold=["user", "assistant"])
    assert {(it.field, it.item, it.role) for it in e.chunks} == {("system", 0, "system")}
    np.testing.assert_allclose(e.values, shapley(score, 3), atol=1e-12)
    assert e.input == CHAT


def test_a_field_may_be_a_chat(model):
    e = cw.explain(model, {"policy": "No insults.", "chat": CHAT}, by="item", hold="system")
    assert [(it.field, it.item, it.role) for it in e.chunks] == [
        ("policy", None, None),
        ("chat", 1, "user"),
    ]
    assert {"policy": "", "chat": [CHAT[0], CHAT[1] | {"content": ""}]} in model.asked


@pytest.mark.parametrize("by", ["field", "item", "paragraph", "sentence", "word"])
def test_empty_fields_and_items_reach_the_model_as_they_were(model, by):
    given = {"a": "", "b": ["", "One. Two.", " "], "c": [], "d": None, "e": "Three."}
    e = cw.explain(model, given, by=by)
    assert e.score == pytest.approx(arbitrary(given))
    assert e.score - e.base == pytest.approx(e.values.sum())
    assert {chunk.field for chunk in e.chunks} == {"b", "e"}
    assert e.input == given


def test_a_field_comes_before_a_kind_of_the_same_name(model):
    given = {"body": "Fix it.\n\n-- \nAnn Lee\nAcme", "signature": "Sent from my phone."}
    assert {it.field for it in cw.explain(model, given, hold="signature").chunks} == {"body"}
    assert len(cw.explain(model, given, hold="signature").chunks) == 2
    assert len(cw.explain(model, {"body": given["body"]}, hold="signature").chunks) == 1


def test_a_function_may_edit_what_it_is_given():
    def score(inputs):
        return [len(each.pop("passages")) + len(each.pop("question")) for each in inputs]

    e = cw.explain(cw.load_model(score, outputs="scores"), ASKED, by="item")
    np.testing.assert_allclose(e.values, [8, 1, 1, 1])
    assert len(ASKED["passages"]) == 3


def test_a_flip_cuts_items_out():
    def risk(inputs):
        return [0.9 if "Bo lost." in each["passages"] else 0.1 for each in inputs]

    e = cw.explain(risk, ASKED, by="item", hold="question")
    assert (e.flip.chunks, e.flip.changed, e.sufficient.chunks) == ((2,), True, (2,))


def test_a_splitter_gets_each_text_alone(model):
    e = cw.explain(model, ASKED, by=lambda text: [(0, 2)], hold="question")
    assert [chunk.text for chunk in e.chunks] == ["An", "It", "Bo"]


def test_one_long_field_is_read_in_windows():
    model = cw.load_model(
        lambda its: [it["b"].count("x") for it in its], outputs="scores", window=8
    )
    given = {"a": "Keep this.", "b": "One x here. Two x here. Three x x. Four is last."}
    e = cw.explain(model, given, hold="a", long="windows")
    np.testing.assert_allclose(e.values, np.array([1, 1, 2, 0]) / 2, atol=1e-12)
    with pytest.raises(cw.InputError, match="only one of its texts"):
        cw.explain(model, given, long="windows")
    with pytest.warns(UserWarning, match="did not read"):
        assert cw.explain(model, given).unread


def test_it_is_stored_whole(model):
    given = TICKET | {"day": datetime.date(2026, 1, 2), "gap": np.nan, "n": np.int8(1), "c": CHAT}
    e = cw.explain(cw.load_model(lambda its: [len(str(it)) for it in its], outputs="scores"), given)
    again = cw.Explanation.from_json(e.to_json())
    assert again == e == pickle.loads(pickle.dumps(e))
    assert again.input == given | {"day": "2026-01-02", "gap": None}


TICKETS = pd.DataFrame(
    {
        "tier": ["gold", "free"] * 4,
        "body": ["It broke. Angry.", "Thanks.", "I am angry.", "It works."] * 2,
        "subject": ["Refund now", "Hello", "Broke", "Refund"] * 2,
        "age": range(8),
    }
)


def pipeline():
    steps = [
        (TfidfVectorizer(), "subject"),
        (TfidfVectorizer(), "body"),
        (OneHotEncoder(), ["tier"]),
    ]
    columns = make_column_transformer(*steps, remainder="passthrough")
    return make_pipeline(columns, LogisticRegression(C=30)).fit(TICKETS, [1, 0] * 4)


@pytest.mark.parametrize("form", [lambda it: it, lambda it: it.predict_proba])
@pytest.mark.parametrize("given", [TICKET, pd.Series(TICKET), TICKET | {"id": 7}])
def test_a_pipeline_gets_a_dataframe(form, given):
    model = pipeline()
    truth = shapley(lambda it: model.decision_function(pd.DataFrame([ticket(it)]))[0], 3)
    e = cw.explain(form(model), given, hold="tier", label=1)
    np.testing.assert_allclose(e.values, truth, atol=1e-9)


@pytest.mark.parametrize("gap", [None, np.nan])
@pytest.mark.parametrize("imputes", [True, False])
def test_a_gap_is_read_as_it_was_in_the_training_table(gap, imputes):
    table = TICKETS.assign(
        tier=TICKETS.tier.mask(TICKETS.age < 1), age=TICKETS.age.replace(0, np.nan)
    )
    tier = make_pipeline(*[SimpleImputer(strategy="most_frequent")] * imputes, OneHotEncoder())
    steps = (TfidfVectorizer(), "body"), (tier, ["tier"]), (SimpleImputer(), ["age"])
    model = make_pipeline(make_column_transformer(*steps), LogisticRegression()).fit(
        table, [1, 0] * 4
    )
    e = cw.explain(model, table.iloc[0].to_dict() | {"tier": gap, "age": gap}, label=1)
    assert e.score == pytest.approx(model.decision_function(table)[0])


def test_a_pipeline_that_reads_dicts_gets_dicts():
    records = TICKETS.to_dict("records")
    model = make_pipeline(DictVectorizer(), LogisticRegression()).fit(records, [1, 0] * 4)
    e = cw.explain(model, records[0], by="field", label=1)
    assert e.score == pytest.approx(model.decision_function(records[:1])[0])


def test_a_pipeline_that_was_fitted_on_dicts_gets_dicts():
    records = TICKETS.to_dict("records")
    bodies = FunctionTransformer(lambda rows: [row["body"] for row in rows])
    model = make_pipeline(bodies, TfidfVectorizer(), LogisticRegression()).fit(records, [1, 0] * 4)
    e = cw.explain(model, records[0], label=1)
    assert e.score == pytest.approx(model.decision_function(records[:1])[0])


def test_a_pipeline_says_what_it_cannot_take():
    with pytest.raises(cw.InputError, match="lacks 'tier'"):
        cw.explain(pipeline(), {"subject": "Hi", "body": "Hello.", "age": 1})
    with pytest.raises(cw.ModelError, match=r"category in place with `hold=`"):
        cw.explain(pipeline(), TICKET)
    with pytest.raises(cw.InputError, match="give a dict"):
        cw.explain(pipeline(), "It broke.")
    words = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(TICKETS.body, [1, 0] * 4)
    with pytest.raises(cw.InputError, match="not a dict of fields"):
        cw.explain(words, {"body": "It broke."})


@pytest.mark.parametrize(
    ("given", "options", "named"),
    [
        ({"body": "Hi.", "user": {"tier": 1}}, {}, "'user'"),
        ({"body": "Hi.", "tags": ["a", 2]}, {}, "Item 1 of the field 'tags'"),
        ({"body": "Hi.", "tags": [["a"]]}, {}, "Item 0 of the field 'tags'"),
        ({"docs": [{"title": "A", "text": "B"}]}, {}, "lacks 'role'.*'title'"),
        ({"body": b"Hi."}, {}, "'body'"),
        ({1: "Hi."}, {}, "name must be a string"),
        ({}, {}, "no fields"),
        ({"body": " ", "age": 3}, {}, "explain_row"),
        ([CHAT[0], {"role": "user"}], {}, "Message 1 lacks 'content'"),
        ([CHAT[0], "Hello"], {}, "Message 1 is 'Hello'"),
        ([{"role": "user", "content": [{"text": "Hi"}]}], {}, "Message 0 has the content"),
        ([CHAT[1] | {"tool_calls": [{}]}], {}, "'tool_calls'"),
        ([TICKET, TICKET], {}, "one at a time"),
        (TICKET, {"hold": "teir"}, "tier"),
        (CHAT, {"hold": "sytem"}, "system"),
        ("One text.", {"hold": "body"}, "signature"),
        (TICKET, {"hold": ["subject", "body", "tier"]}, "hold less"),
        ({"a": "", "b": "Hi."}, {"hold": "b"}, "hold less"),
        (TICKET, {"fixed": "first"}, "`hold=`"),
    ],
)
def test_a_bad_input_is_named_before_any_call(model, given, options, named):
    with pytest.raises(cw.InputError, match=named):
        cw.explain(model, given, **options)
    assert not model.asked
