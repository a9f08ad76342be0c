"""Runs of fields and chats: what the model gets, and what exports, themes and comparisons say."""

import datetime
import json
from decimal import Decimal
from math import isnan

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from tiny_prompted import language_model, prompted

import chunkwise as cw
from chunkwise.runs.corpus.payloads import packed_input, unpacked_input
from chunkwise.runs.jobs.store import reading
from chunkwise.runs.themes.means import Mean
from chunkwise.runs.themes.recurring import RecurringChunks

TICKETS = pd.DataFrame(
    {
        "id": ["a", "b", "c", "d"],
        "subject": ["Refund now", None, "Hello", "Refund"],
        "body": ["It broke. Refund now", "Thanks.", "I am angry.", "It works. Fine."],
        "tier": ["gold", "free", "free", "gold"],
        "age": [3, 12.5, None, 40],
    }
)
COLUMNS = {"text_column": "subject,body", "other_columns": "tier,age"}
WRITERS = {
    "a.csv": lambda path: TICKETS.to_csv(path, index=False),
    "b.csv": lambda path: TICKETS.to_csv(path, index=False, sep=";", decimal=","),
    "a.parquet": TICKETS.to_parquet,
    "a.xlsx": lambda path: TICKETS.to_excel(path, index=False),
}


def chat(*said, roles=("system", "user", "assistant")):
    return [{"role": role, "content": text} for role, text in zip(roles, said, strict=False)]


CHATS = [chat("Be kind.", "I am angry. Help.", "Sorry."), chat("Be kind.", "Hello.")]
CHATS[0][1]["name"] = "ann"


def by_length(inputs):
    return [1 / (1 + len(str(each))) for each in inputs]


def by_refund(tickets, weight=2):
    return [
        weight * ("Refund" in it["subject"]) - ("Refund" in it["body"]) + (it["tier"] == "gold")
        for it in tickets
    ]


def explain(corpus, out=None, model=by_length, **options):
    return cw.explain_corpus(model, corpus, out, progress=False, **options)


def inputs(corpus, **options):
    return [result.text or result.reason for result in explain(corpus, max_calls=0, **options)]


@pytest.fixture
def saved(tmp_path):
    def path_of(content, name="corpus.csv"):
        (tmp_path / name).write_text(content)
        return tmp_path / name

    return path_of


@pytest.fixture(scope="module")
def pipeline():
    columns = make_column_transformer(
        (TfidfVectorizer(), "subject"),
        (TfidfVectorizer(), "body"),
        (OneHotEncoder(), ["tier"]),
        (SimpleImputer(), ["age"]),
    )
    table = TICKETS.drop(columns="id").fillna({"subject": ""})
    return make_pipeline(columns, LogisticRegression()).fit(table, [1, 0, 1, 0]), table


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_fields_that_pandas_would(name, tmp_path):
    WRITERS[name](tmp_path / name)
    found = inputs(tmp_path / name, **COLUMNS)
    assert isnan(found[2]["age"])
    expected = TICKETS.drop(columns="id").fillna({"subject": ""})
    pd.testing.assert_frame_equal(pd.DataFrame(found), expected)


def test_a_pipeline_scores_each_row_as_it_does_in_its_own_table(pipeline, tmp_path):
    model, table = pipeline
    run = explain(TICKETS, tmp_path, model, label=1, **COLUMNS)
    found = [result.explanation for result in run]
    np.testing.assert_allclose([e.score for e in found], model.decision_function(table))
    hidden = model.decision_function(table.assign(subject="", body=""))
    np.testing.assert_allclose([e.base for e in found], hidden)
    assert explain(TICKETS, tmp_path, model, label=1, **COLUMNS).calls == run.calls
    again = cw.explain(model, next(iter(run)).text, label=1, hold=found[0].settings.hold)
    np.testing.assert_allclose(again.values, found[0].values)


@pytest.mark.parametrize(
    ("named", "expected"),
    [
        ("Title, long", "A."),
        ("body,Title, long", {"body": "B.", "Title, long": "A."}),
        ("title, long, Body", {"title, long": "A.", "Body": "B."}),
        (["Title, long", "body"], {"Title, long": "A.", "body": "B."}),
        ("body", "B."),
        ("body,", {"body": "B."}),
        (["body"], {"body": "B."}),
    ],
)
def test_columns_are_named_with_commas_or_in_a_list(named, expected, saved):
    [found] = inputs(saved('"Title, long",body\nA.,B.\n'), text_column=named)
    assert json.dumps(found) == json.dumps(expected)  # in the same order


@pytest.mark.parametrize(
    ("cells", "named", "expected"),
    [
        (["007", "120"], "x:text", ["007", "120"]),
        (["007", "120"], "x:number", [7, 120]),
        (["007", "A12"], "x", ["007", "A12"]),
        (["1", "2.50", "NA", ""], "x", [1, 2.5, np.nan, np.nan]),
        (["12345678901234567891"], "x", [12345678901234567891]),
        (["TRUE", "false"], "x", [True, False]),
        (["36 months", "60 months"], "x", ["36 months", "60 months"]),
        (["NA", "EU"], "x:text", ["NA", "EU"]),
    ],
)
def test_a_csvs_other_columns_are_typed(cells, named, expected, saved):
    path = saved("text,x\n" + "".join(f"Hi.,{cell}\n" for cell in cells))
    assert repr([each["x"] for each in inputs(path, other_columns=named)]) == repr(expected)


def test_a_bad_row_is_skipped_alone_and_names_its_field(saved):
    path = saved("a,b,n\n" + "Hi.,Yes.,1\n" * 6 + "Hi.,Yes.,many\n,,2\n")
    *good, word, empty = inputs(path, text_column="a,b", other_columns="n")
    assert good == [{"a": "Hi.", "b": "Yes.", "n": 1}] * 6
    assert all(each in word for each in ("line 8", "'n' has 'many'", "'n:text'"))
    assert "no text in 'a' and 'b'" in empty
    rows = [{"q": "Who?", "docs": ["A.", "B."]}] * 3 + [{"q": 7}]
    rows += [{"q": "Who?", "docs": docs} for docs in ("A.", ["A.", 2])] + [{"q": ["Who?"]}]
    *_, without, plain, mixed, nested = inputs(rows, text_column="q,docs")
    assert without == {"q": "7", "docs": []}
    assert "'docs' must be a list of texts" in plain
    assert "Item 1 of the field 'docs'" in mixed
    assert "'q' must be a text" in nested


def test_a_typed_column_without_text_stays_as_it_is():
    rows = [{"body": "Hi.", "age": 3, "text": None}, {"body": "Bye.", "age": None, "text": "A."}]
    assert inputs(rows, text_column=["age", "body", "text"]) == [
        {"age": 3, "body": "Hi.", "text": ""},
        {"age": None, "body": "Bye.", "text": "A."},
    ]


def test_a_column_of_messages_is_a_chat(saved, tmp_path):
    records = [{"id": at, "messages": each} for at, each in enumerate(CHATS)]
    pd.DataFrame(records).to_parquet(tmp_path / "a.parquet")
    corpora = [
        *(CHATS, iter(CHATS), dict(enumerate(CHATS)), records, pd.DataFrame(records)),
        *(tmp_path / "a.parquet", pd.read_parquet(tmp_path / "a.parquet")),
        saved("\n".join(map(json.dumps, records)), "a.jsonl"),
        saved("\n".join(map(json.dumps, CHATS)), "b.jsonl"),
        saved(json.dumps(CHATS), "a.json"),
    ]
    assert [inputs(corpus) for corpus in corpora] == [CHATS] * len(corpora)
    assert inputs(saved(json.dumps(records[0]), "one.jsonl")) == CHATS[:1]
    assert inputs(records, text_column=["messages"])[0] == {"messages": CHATS[0]}


def test_what_may_be_misread_gets_a_note(saved):
    path = saved('q,docs,n\nWho?,"[""A."", ""B.""]",3\n')
    codes = [note.code for note in explain(path, text_column="q,docs,n", max_calls=0).notes]
    assert codes == ["lists-as-text", "numbers-as-text"]
    [note] = explain(saved("text,n\nHi.,3\nHo.,many\n"), other_columns="n", max_calls=0).notes
    assert "'n:number'" in note
    [note] = explain([{"text": "A summary.", "log": CHATS[0]}], max_calls=0).notes
    assert "messages in 'log' are not read" in note


@pytest.mark.parametrize(
    ("corpus", "options", "named"),
    [
        (TICKETS, {"text_column": "subject,bdy"}, "Did you mean 'body'"),
        (TICKETS, COLUMNS | {"other_columns": "teir"}, "Did you mean 'tier'"),
        (TICKETS, COLUMNS | {"other_columns": "body"}, "named twice"),
        (TICKETS, COLUMNS | {"hold": "subjet"}, "Did you mean 'subject'"),
        (TICKETS, COLUMNS | {"hold": ["subject", "body"]}, "hold less"),
        (TICKETS, {"text_column": "body", "hold": "signatur"}, "Did you mean 'signature'"),
        (TICKETS, {"text_column": "age,", "hold": "signature"}, "no column of text"),
        (TICKETS, {"text_column": []}, "no column of text"),
        (CHATS, {"hold": "sytem"}, "Did you mean 'system'"),
        ("text,zip\nHi.,120\nHi.,007\n", {"other_columns": "zip"}, "'007' on line 3.*'zip:text'"),
        ("text;sum\nHi.;1.200\n", {"other_columns": "sum"}, "'1.200' on line 2"),
    ],
)
@pytest.mark.parametrize("work", [cw.explain_corpus, cw.audit])
def test_a_mistake_is_refused_at_the_start(work, corpus, options, named, saved, tmp_path):
    corpus = saved(corpus) if isinstance(corpus, str) else corpus
    with pytest.raises(cw.InputError, match=named):
        work(by_length, corpus, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("work", [cw.explain_corpus, cw.audit])
def test_so_is_a_model_that_takes_none_of_the_inputs(work, pipeline, tmp_path):
    with pytest.raises(cw.InputError, match=r"lacks 'tier' and 'age'.*`other_columns=`"):
        work(pipeline[0], TICKETS, tmp_path, text_column="subject,body")
    with reading(tmp_path, None) as store:
        assert not any(store.counts().values())


@pytest.mark.torch
def test_and_a_slot_with_no_field():
    model = prompted(language_model(), "{subject}\n{bdy}\nGood? Answer Yes or No.")
    with pytest.raises(cw.InputError, match=r"\{bdy\}.*nothing fills"):
        explain(TICKETS, model=model, text_column="subject,body")


def test_a_held_role_need_not_be_in_every_chat():
    chats = [chat("Hi.", "Ho.", roles=("human", "function")), chat("Hi.", roles=("human",))]
    run = explain(chats, hold="function")
    assert [[chunk.role for chunk in it.explanation.chunks] for it in run] == [["human"]] * 2
    assert cw.compare(run, explain(chats[::-1], hold="function")).compared == 2


def test_values_come_back_from_the_store_as_they_were():
    given = {
        "text": "Hi.",
        "notes": ["a"],
        "day": datetime.date(2026, 1, 2),
        "at": pd.Timestamp("2026-01-02 03:04:05.000000006+01:00"),
        "seen": datetime.datetime(2026, 1, 2, 3),
        "took": datetime.timedelta(days=400, microseconds=1),
        "sum": Decimal("1.50"),
        "gap": np.nan,
        "log": [{"role": "user", "content": "Hi.", "type": datetime.time(3, 4)}],
    }
    stored = json.dumps(packed_input(given), allow_nan=False)
    assert repr(unpacked_input(json.loads(stored))) == repr(given)


@pytest.mark.parametrize("has_probes", [True, False])
def test_a_resumed_run_rechecks_the_model_on_the_same_values(has_probes, tmp_path, monkeypatch):
    if not has_probes:  # as for a model that is known by its files
        monkeypatch.setattr("chunkwise.runs.rechecks.most_probes", lambda *_: 0)
    day, weight = datetime.date(2026, 1, 2), [1]
    rows = [
        {"title": "", "witnesses": f"Text {at}. More.", "day": day, "n": np.nan} for at in range(3)
    ]

    def model(given):
        scores = [len(it["witnesses"]) + it["day"].day + isnan(it["n"]) for it in given]
        return np.array(scores) * weight[0]

    options = {"text_column": "title,witnesses", "other_columns": "day,n", "outputs": "scores"}
    explain(rows, tmp_path, model, limit=2, **options)
    run = explain(rows, tmp_path, model, **options)
    assert run.counts["explained"] == 3
    run.export(tmp_path / "all.jsonl")
    exported = cw.Explanation.from_json((tmp_path / "all.jsonl").read_text().splitlines()[0])
    assert exported.input == {
        "title": "",
        "witnesses": "Text 0. More.",
        "day": "2026-01-02",
        "n": None,
    }
    weight[0] = 2
    with pytest.raises(cw.InputError, match="another model"):
        explain(rows, tmp_path, model, **options)


def test_an_edited_value_is_another_document_and_a_purge_erases_the_old(tmp_path):
    explain(TICKETS.assign(tier="zq-gone"), tmp_path, **COLUMNS)
    assert explain(TICKETS, tmp_path, **COLUMNS).purge() == 4
    assert b"zq-gone" not in (tmp_path / "run.sqlite").read_bytes()


def test_exports_have_one_schema(tmp_path):
    rows = [{"docs": ["A.", "B."], "log": CHATS[1], "q": "Who?"}]
    explain(rows, text_column="q,docs,log").export(tmp_path / "a.parquet")
    explain(["Hi."]).export(tmp_path / "b.parquet")
    fields, plain = (pd.read_parquet(tmp_path / name) for name in ("a.parquet", "b.parquet"))
    assert list(fields) == list(plain)
    assert plain[["field", "item", "role"]].isna().all(axis=None)
    assert fields[["field", "item", "role"]].astype(object).fillna("").to_numpy().tolist() == [
        ["q", "", ""],
        ["docs", 0, ""],
        ["docs", 1, ""],
        ["log", 0, "system"],
        ["log", 1, "user"],
    ]


def test_a_failed_document_is_exported_with_its_input(tmp_path):
    explain(TICKETS[2:3], model=lambda _: 1 / 0, **COLUMNS).export(tmp_path / "a.jsonl")
    given = json.loads((tmp_path / "a.jsonl").read_text())["text"]
    assert given == {"subject": "Hello", "body": "I am angry.", "tier": "free", "age": None}


MANY = [
    {
        "subject": ["Refund me please.", "Good morning.", ""][at % 3],
        "body": f"Order {'abcdefghijkl'[at]}x came." + " Refund me please." * (at % 2),
        "tier": "gold",
    }
    for at in range(12)
]


def run_of_many(model=by_refund, rows=MANY, text_column="subject,body"):
    return explain(
        rows, None, model, text_column=text_column, other_columns="tier", outputs="scores"
    )


def test_the_same_sentence_in_two_fields_is_two_themes():
    run = run_of_many()
    themes = run.themes()
    assert [(it.name, it.field, round(it.effect, 9), len(it.documents)) for it in themes] == [
        ("Refund me please.", "subject", 2, 4),
        ("Refund me please.", "body", -1, 6),
    ]
    sizes = {name: (it.value, it.count) for name, it in themes.field_importance.items()}
    assert sizes == {"subject": (pytest.approx(2 / 3), 12), "body": (pytest.approx(1 / 2), 12)}
    assert run.field_importance() == themes.field_importance
    assert "in no theme: 'tier'" in themes.notes[0]
    index = RecurringChunks()
    for number, result in enumerate(run):
        index.add(number, result.explanation)
    recurring = [(it.where, it.documents) for it in index.strongest(5)[0]]
    index.close()
    assert recurring == [("subject", 4), ("body", 6)]


def test_and_so_it_is_from_two_roles():
    def model(given):
        weights = {"user": 3, "assistant": 1}
        return [
            sum(weights[m["role"]] * ("angry" in m["content"]) for m in it["log"]) for it in given
        ]

    roles = ("user", "assistant")
    rows = [
        {"log": chat(f"I am angry. Order {at}.", "I am angry.", roles=roles)} for at in (1, 2, 3)
    ]
    themes = explain(rows, None, model, text_column=["log"], outputs="scores").themes()
    assert [(it.where, round(it.effect, 9)) for it in themes] == [
        ("log (user)", 3),
        ("log (assistant)", 1),
    ]


def test_a_field_that_barely_matters_has_no_theme():
    def model(given):
        return [("Refund" in it["subject"]) + 1e-4 * ("Refund" in it["body"]) for it in given]

    assert [theme.field for theme in run_of_many(model).themes()] == ["subject"]


def test_zeros_join_a_mean_as_other_values_do():
    at_once, singly = Mean(), Mean()
    for value in (3, 5):
        at_once.add(value)
    at_once.add_zeros(3)
    for value in (3, 5, 0, 0, 0):
        singly.add(value)
    assert at_once == singly


def test_a_comparison_pairs_whole_inputs_and_chunks_within_their_fields():
    rows = [*MANY[:-1], MANY[-1] | {"tier": "free"}]
    later = run_of_many(lambda given: by_refund(given, 5), rows, "body,subject")
    found = cw.compare(run_of_many(), later)
    assert found.compared == 11
    shifts = [(it.field, it.text, round(it.value, 9)) for c in found.changes for it in c.shifts]
    assert shifts == [("subject", "Refund me please.", 3)] * 4
    assert [(it.where, it.verdict) for it in found.themes] == [("subject", "stronger")]
    assert json.loads(found.to_json())["changes"][0]["shifts"][0]["field"] == "subject"


def test_an_audit_hides_only_the_texts_and_resumes(tmp_path):
    asked = []

    def model(given):
        asked.extend(given)
        return [1 / (1 + np.exp(-score)) for score in by_refund(given)]

    options = {"text_column": "subject,body", "other_columns": "tier", "progress": False}
    cw.audit(model, MANY, tmp_path / "a", limit=2, by="sentence", methods="shap", **options)
    found = cw.audit(model, MANY, tmp_path / "a", by="sentence", methods="shap", **options)
    assert (found.documents, found.counts["failed"]) == (12, 0)
    assert found.explainers["sentence SHAP"].figures["comprehensiveness_gain"].value > 0
    assert {(tuple(it), it["tier"]) for it in asked} == {(("subject", "body", "tier"), "gold")}
    explain(MANY, None, model, text_column="subject,body", other_columns="tier").export(
        tmp_path / "run.jsonl"
    )
    given = cw.audit(model, MANY, tmp_path / "b", attributions=tmp_path / "run.jsonl", **options)
    assert (
        given.explainers["given"].figures["comprehensiveness"]
        == (found.explainers["sentence SHAP"].figures["comprehensiveness"])
    )


def test_the_command_takes_fields_and_says_which_matter(command, tmp_path):
    TICKETS.to_csv(path := tmp_path / "a.csv", index=False)
    columns = ["--text-column", "subject", "--text-column", "body", "--other-columns", "tier,age"]
    model = ["--model", f"{__name__}:by_refund", "--outputs", "scores"]
    status, out, err = command("run", path, *columns, *model, "--out", tmp_path / "run")
    assert (status, "subject 1, body 0.25." in out) == (0, True)
    assert "'tier' (as text) and 'age' (as numbers) passed on" in err


def test_studies_and_training_refuse_fields(command, tmp_path):
    TICKETS.assign(label=[0, 1, 0, 1]).to_csv(path := tmp_path / "a.csv", index=False)
    with pytest.raises(cw.InputError, match="Training takes plain texts"):
        cw.train(path, tmp_path / "models", text_column="subject,body")
    create = ["study", "create", "--out", tmp_path / "study"]
    of_corpus = [*create, path, "--model", "not.loaded:model", "--text-column"]
    assert "A study takes plain texts" in command(*of_corpus, "subject,body")[2]
    run = explain(CHATS)
    assert "is of fields or chats" in command(*create, "--run", run.folder, "--run", run.folder)[2]
