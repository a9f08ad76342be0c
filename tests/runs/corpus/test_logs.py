"""Reading a log of questions: the model gets each context as it was, and never its answer."""

import json

import numpy as np
import pandas as pd
import pytest
from answering import Copier
from logs import LOG, explain_log, pipeline
from support import keywords

import chunkwise as cw
from chunkwise.models.template import Template

ODD = {"id": "odd", "passages": ['It\'s "x", \\n or\ny.', "É"], "question": "Q", "answer": '["a"]'}
ROWS = pd.DataFrame([*LOG, ODD])
ASKED = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Denton?"}]
REPLY = {"role": "assistant", "content": "It opens."}
WRITERS = {
    "a.jsonl": lambda path: ROWS.to_json(path, orient="records", lines=True),
    "a.parquet": ROWS.to_parquet,
    "a.xlsx": lambda path: ROWS.to_excel(path, index=False),
    "pandas.csv": lambda path: ROWS.to_csv(path, index=False),
    "json.csv": lambda path: ROWS.assign(passages=ROWS.passages.map(json.dumps)).to_csv(path),
    "numpy.csv": lambda path: ROWS.assign(passages=ROWS.passages.map(np.array)).to_csv(path),
}


def read(log, model=pipeline, **options):
    """Each row's context and answer, or the reason why it is skipped."""
    chosen = {"progress": False, "max_calls": 0, "outputs": "answers"} | options
    return [it.reason or (it.text, it.answer) for it in cw.explain_corpus(model, log, **chosen)]


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_contexts_and_answers(name, tmp_path):
    WRITERS[name](tmp_path / name)
    assert read(tmp_path / name, text_column="passages,question", answer_column="Answer") == [
        ({"passages": it["passages"], "question": it["question"]}, it["answer"])
        for it in [*LOG, ODD]
    ]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"answer": None}, "The answer in 'answer' is blank"),
        ({"answer": " \n"}, "The answer in 'answer' is blank"),
        ({"answer": float("nan")}, "The answer in 'answer' is blank"),
        ({"answer": ["It opens."]}, "must be a text"),
        ({"answer": {"choices": []}}, "must be a text"),
        ({"answer": ASKED}, "does not end with a reply"),
        ({"passages": "['cut sh"}, "must be a list of texts"),
    ],
)
def test_a_bad_row_is_skipped_alone(change, reason):
    run = explain_log(Copier(), [LOG[0], LOG[1] | change, LOG[2]], max_calls=0)
    assert [it.status for it in run] == ["waiting", "skipped", "waiting"]
    assert next(run.problems()).reason.startswith("item 2 of the corpus: ")
    assert reason in next(run.problems()).reason


def test_an_answer_may_be_a_number_or_a_message():
    log = [{"q": "Denton?", "a": answer} for answer in (7, REPLY, [REPLY])]
    assert [it[1] for it in read(log, answer_column="a")] == ["7", "It opens.", "It opens."]


def test_the_answer_is_never_taken_for_context():
    long = "This answer is the only prose in the log."
    assert read([{"q": "Why?", "text": long}], answer_column="text") == [("Why?", long)]
    assert read([{"q": "Why?", "model_response": long}]) == [("Why?", None)]
    with pytest.raises(cw.InputError, match="name them in `text_column=`, from 'q' and 'said'"):
        read([{"q": "Why?", "said": long}])
    for named in ({"text_column": "question,answer"}, {"other_columns": "answer"}):
        with pytest.raises(cw.InputError, match="'answer' holds the answers"):
            explain_log(pipeline, **named)
    [note] = explain_log(Copier(), answer_column=None, max_calls=0).notes
    assert "To explain those in 'answer'" in note


def test_a_prompts_slots_name_the_columns():
    model = Copier()
    model.info = cw.ModelInfo("copier", details=Template.of("{question}\n{passages}").details)
    [first, *_] = read(LOG, model, answer_column="answer", outputs=None)
    assert first == ({key: LOG[0][key] for key in ("question", "passages")}, LOG[0]["answer"])


def test_a_chats_last_reply_is_its_answer(tmp_path):
    whole, expected = {"chat": [*ASKED, REPLY]}, [(ASKED, "It opens.")]
    pd.DataFrame([whole | {"topic": "hours"}]).to_csv(tmp_path / "a.csv", index=False)
    assert read([whole], answer_column="chat") == expected
    assert read(tmp_path / "a.csv", answer_column="chat") == expected
    assert read([whole | {"a": "It opens."}], answer_column="a") == expected
    assert read([{"chat": ASKED, "a": [REPLY]}], answer_column="a") == expected
    assert "is not the answer in 'a'" in read([whole | {"a": "No."}], answer_column="a")[0]
    with pytest.raises(cw.InputError, match="nothing left to answer"):
        read([whole])
    assert "nothing left to answer" in read([{"chat": ASKED}, {"chat": ASKED}, whole])[2]


def test_a_chat_beside_a_question_is_history_unless_it_ends_with_the_answer():
    chat, options = [*ASKED, REPLY], {"text_column": "chat,q", "answer_column": "a"}
    log = [{"chat": chat, "q": "When?", "a": it} for it in ("At six.", "At ten.", "It opens.")]
    assert [context["chat"] for context, _ in read(log, **options)] == [chat] * 3
    assert read(log[2:], **options) == [({"chat": ASKED, "q": "When?"}, "It opens.")]
    run = explain_log(Copier(), log, text_column="chat,q", answer_column=None, hold=[], max_calls=0)
    assert [note.code for note in run.notes] == ["replies-as-context"]


def test_labels_have_no_place():
    rated = [it | {"label": "helpful"} for it in LOG]
    assert {it.truth for it in explain_log(Copier(), rated, max_calls=0)} == {None}
    for option in ({"label": "yes"}, {"label_column": "label"}, {"versus": "no"}):
        with pytest.raises(cw.InputError, match="An answer has no labels"):
            explain_log(Copier(), rated, **option)
    with pytest.raises(cw.InputError, match="this one picks a label"):
        explain_log(cw.load_model(keywords))
