"""Text beside columns."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from support import brute_force

import chunkwise as cw

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 3)), columns=list("abc")).assign(
    subject=["Thanks.", "Refund please."] * 6, body=["All is well.", "It broke. I am angry."] * 6
)
SENTENCES = ["Refund <now>.", "It broke twice.", "I am angry.", "Thanks."]
ROW = {"a": 1.0, "b": -0.5, "c": 2.0, "subject": SENTENCES[0], "body": " ".join(SENTENCES[1:])}
OPTIONS = {"groups": {"ab": ["a", "b"]}, "text": ["subject", "body"]}


def urgency(d):
    body, refund = d.body.fillna(""), d.subject.str.contains("Refund")
    angry, broke = body.str.contains("angry"), body.str.contains("broke")
    return d.a * angry * refund + np.tanh(d.b * d.c + broke) + body.str.len() / 20


def mixtures(kept):
    """The players are ab, c, the subject's sentence and the body's three."""
    cells = {
        name: ROW[name] for at, names in enumerate(["ab", "c"]) if at in kept for name in names
    }
    body = " ".join(SENTENCES[at - 2] for at in sorted(kept) if at > 2)
    return TABLE.assign(**cells, subject=SENTENCES[0] * (2 in kept), body=body)


@pytest.mark.parametrize("dtype", [object, "string"])
def test_sentences_and_groups_share_one_game(dtype):
    table = TABLE.astype({"subject": dtype, "body": dtype})

    def model(d):
        assert d.dtypes.equals(table.dtypes)
        return urgency(d).astype(float)

    e = cw.explain_row(model, ROW, table, scale="score", **OPTIONS)
    assert [chunk.text for chunk in e.chunks] == ["ab", "c", *SENTENCES]
    assert list(map(e.column_of, e.chunks)) == [None, None, "subject", "body", "body", "body"]
    assert e.values == pytest.approx(brute_force(lambda kept: urgency(mixtures(kept)).mean(), 6))
    assert sum(it.value for it in e.chunks[0].children) == pytest.approx(e.values[0])
    assert cw.Explanation.from_json(e.to_json()) == e


def test_the_statement_cuts_sentences_and_a_reason_quotes_one():
    e = cw.explain_row(urgency, ROW, TABLE, cutoff=0.5, adverse="high", **OPTIONS)
    kept = set(range(6)) - set(e.flip.chunks)
    assert e.flip.level == pytest.approx(urgency(mixtures(kept)).mean())
    assert (e.flip.changed, e.flip.chunks) == (True, (3, 4))
    assert all(urgency(mixtures(set(range(6)) - {at})).mean() >= 0.5 for at in range(6))
    assert (e.reasons()[0].group, e.reasons()[0].cell) == ("body", e.top(1)[0].text)
    page = e.to_html()
    assert "Without these 2 sentences, it would be approved" in page
    assert "Refund &lt;now&gt;." in page
    assert "<now>" not in page


@pytest.mark.parametrize("cell", [None, np.nan, "", " "])
def test_a_cell_with_no_text_reaches_the_model_as_it_is(cell):
    e = cw.explain_row(urgency, ROW | {"body": cell}, TABLE, scale="score", **OPTIONS)
    assert [chunk.text for chunk in e.chunks] == ["ab", "c", SENTENCES[0]]
    assert e.score == pytest.approx(np.tanh(-1) + (cell == " ") / 20)
    assert "has no text" in e.to_html()


def test_text_alone_equals_a_texts_explanation():
    model = make_pipeline(
        make_column_transformer((TfidfVectorizer(), "body")), LogisticRegression()
    )
    model.fit(TABLE[["body"]], [0, 1] * 6)
    body = "Customer: It broke. I am angry.\nAgent: All is well.\nCustomer: Thanks."
    e = cw.explain_row(model, ROW | {"body": body}, TABLE, text="body")
    alone = cw.explain(lambda it: model.predict_proba(pd.DataFrame({"body": it})), body)
    assert e.values == pytest.approx(alone.values)


def test_a_text_column_leaves_its_group_with_a_note():
    e = cw.explain_row(urgency, ROW, TABLE, {"all": ["a", "body"]}, text=["body"], scale="score")
    assert [column.text for column in e.chunks[0].children] == ["a"]
    assert "not within a group: 'body'" in e.notes[0]


def test_a_cache_keeps_other_games_apart():
    cache = cw.Cache()
    for text in (["subject"], None, ["body"], ["body", "subject"], ["subject", "body"]):
        alone, cached = (
            cw.explain_row(urgency, ROW, TABLE, text=text, scale="score", cache=it)
            for it in (None, cache)
        )
        assert cached.values == pytest.approx(alone.values)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": ["bodi"]}, "Did you mean 'body'"),
        ({"text": ["a"]}, "cannot hold a text"),
        ({"background": TABLE.astype({"body": "category"})}, "cannot hold a text"),
        ({"row": ROW | {"body": 7}, "background": TABLE.astype({"body": object})}, "not a text"),
        ({"row": {"body": ""}, "background": TABLE[["body"]]}, "no text in them"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(cw.InputError, match=message):
        cw.explain_row(
            **{"model": urgency, "row": ROW, "background": TABLE, "text": "body"} | options
        )
