"""Fields and chats through POST /explain, the start-up probe and the workbench in Chromium."""

import json
import socket
from select import select

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from workbenches import LABELS, Tab, loaded, serving, shows, tickets, waits_for

import chunkwise as cw
from chunkwise.views.numbers import percent
from chunkwise.web.workbench.offers import Offer, probed

TICKET = {"subject": "Charged twice", "body": "It was late. I want a refund.", "tier": "gold"}
ASKED = {"question": "Was it late?", "passages": ["It was late. No refund.", "Many thanks."]}
CHAT = [
    {"role": "system", "content": "Be brief.\nNever offer a refund."},
    {"role": "user", "content": "I was charged.", "name": "ann"},
]
ROWS = pd.DataFrame([TICKET, {"subject": "Hi", "body": "Many thanks.", "tier": "free"}] * 2)
ROWS["seats"] = [1, 2, 3, 4]


def of_any(inputs):
    return tickets(list(map(json.dumps, inputs)))


def watched():
    def score(inputs):
        asked.extend(map(json.dumps, inputs))
        return of_any(inputs)

    asked = []
    return loaded(score), asked


def pipeline(*texts):
    steps = [*((TfidfVectorizer(), it) for it in texts), (OneHotEncoder(), ["tier"])]
    columns = make_column_transformer(*steps, remainder="passthrough")
    rows = ROWS[[*texts, "tier", "seats"]]
    return make_pipeline(columns, LogisticRegression(C=30)).fit(rows, ["urgent", "calm"] * 2)


@pytest.fixture(scope="module")
def served():
    model, asked = watched()
    with serving(model) as client:
        yield client, model, asked


@pytest.mark.parametrize(
    ("key", "given", "options"),
    [
        ("fields", TICKET | {"seats": 3.0, "vip": True, "gap": None}, {"hold": ["tier"]}),
        ("fields", ASKED | {"history": CHAT}, {"by": "item", "hold": ["question", "user"]}),
        ("fields", {"\ud83d": "Late \ud83d.", "text": "Thanks.", "model": "x"}, {}),
        ("messages", CHAT, {"by": "line", "hold": ["user"]}),
    ],
)
def test_the_answer_is_that_of_explain(served, key, given, options):
    client, model, _ = served
    asked = {"content": json.dumps({key: given, **options})}
    asked["headers"] = {"Content-Type": "application/json"}
    e = cw.explain(model, given, **options)
    assert client.post("explain", **asked).text == e.to_json()
    assert client.post("explain?format=html", **asked).text == e.to_html()


@pytest.mark.parametrize(
    ("body", "status", "said"),
    [
        ({"fields": {"body": "Hi.", "user": {"tier": 1}}}, 422, "The field 'user'"),
        ({"fields": {"body": "Hi.", "tags": ["a", 2]}}, 422, "Item 1 of the field 'tags'"),
        ('{"fields": {"body": "Hi.", "body": "No."}}', 422, "'body' is given twice"),
        ({"fields": TICKET, "hold": ["teir"]}, 422, "Did you mean 'tier'"),
        ({"fields": {}}, 422, "no fields"),
        ({"fields": ["Hi."]}, 422, "must be of type object or null"),
        ({"messages": [CHAT[0], {"role": "user"}]}, 422, "Message 1 lacks 'content'"),
        ({"messages": ["Hi.", "Ho."]}, 422, "give messages such as"),
        ({"messages": CHAT[0]}, 422, "must be of type array of object"),
        ({"text": "Hi.", "messages": CHAT}, 422, "has 'text' and 'messages'; give one"),
        ({"text": None}, 422, "has no input"),
        ({"fields": TICKET, "pair": "Hi."}, 422, "give 'text' with it"),
        ({"text": TICKET}, 422, 'an object of fields as "fields"'),
        (TICKET, 422, 'an object of fields as "fields"'),
        ({"fields": {"a": "a" * 2000, "b": ["b" * 1500] * 2}}, 413, "5,002 characters"),
        ({"messages": [CHAT[0] | {"name": "n" * 5000}]}, 413, "this server takes 5,000"),
        ({"fields": {"n" * 5000: "Hi."}}, 413, "this server takes 5,000"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_input_is_named_before_any_call(served, body, status, said):
    client, _, asked = served
    calls, content = len(asked), body if isinstance(body, str) else json.dumps(body)
    reply = client.post("explain", content=content, headers={"Content-Type": "application/json"})
    assert (reply.status_code, len(asked)) == (status, calls)
    assert said in reply.json()["detail"]


def by_key(rows):
    return tickets([f"{row['subject']} {row.get('body', '')}" for row in rows])


def in_a_frame(rows):
    return tickets(pd.DataFrame(rows).body)


def of_chats(chats):
    return tickets([chat[-1]["content"] for chat in chats])


def test_the_probe_finds_what_a_model_takes():
    assert probed(loaded(), ()) == Offer()
    assert probed(loaded(by_key), ()) == Offer("fields", {"subject": "text", "body": "text"})
    assert probed(loaded(in_a_frame), ["tier"]).fields == {"tier": "text"}
    assert probed(loaded(in_a_frame), ()).may_read_rows
    assert probed(loaded(of_chats), ()) == Offer("chat")
    kinds = {"subject": "text", "body": "text", "tier": "text", "seats": "value"}
    offer = probed(cw.load_model(pipeline("subject", "body")), ())
    assert offer == Offer("fields", kinds, ("tier",), is_complete=True)
    for of_rows in (pipeline(), lambda rows: np.asarray(rows) @ [1.0, 2.0]):
        with pytest.raises(cw.InputError, match="give `background=`"):
            probed(cw.load_model(of_rows), ())


def test_the_servers_hold_is_checked_at_the_start_and_is_the_default():
    model, ticket = cw.load_model(pipeline("subject", "body")), TICKET | {"seats": 2}
    words = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(ROWS.body, [0, 1] * 2)
    for each, name in ((model, "tier"), (cw.load_model(words), "quoted")):
        misspelt = serving(each, hold=[f"{name}x"])
        with pytest.raises(cw.InputError, match=f"Did you mean '{name}'"), misspelt:
            pass
    with serving(model, hold=["tier"]) as client:
        reply = client.post("explain", json={"fields": ticket})
        assert reply.text == cw.explain(model, ticket, hold="tier").to_json()
        reply = client.post("explain", json={"fields": TICKET})
        assert (reply.status_code, "lacks 'seats'" in reply.text) == (422, True)


def explained(page):
    with page.expect_response("**/workbench/explain"):
        page.click("#explain")
    shows(page, '#result[data-state="done"] #chunks')


def act(page, action, words):
    with page.expect_response("**/workbench/view"):
        page.locator("#chunks > li", has_text=words).get_by_role("button", name=action).click()


def says(page, selector, given):
    [chances] = of_any([given])
    words = f"says {LABELS[chances.argmax()]} probability {percent(chances.max())}"
    shows(page, selector, words)


def test_a_reviewer_enters_fields_and_changes_them(served, visit):
    client, _, asked = served
    page = visit(client)
    page.get_by_label("Fields", exact=True).check()
    for at, (name, kind) in enumerate(
        [("question", "text"), ("spare", "text"), ("passages", "list"), ("2", "not text")]
    ):
        if at:
            page.click("#add-field")
        field = page.locator(".wb-field").nth(at)
        field.get_by_label("The field's name").fill(name)
        field.get_by_label("What it holds").select_option(label=kind)
    page.locator(".wb-field").nth(1).get_by_label("Remove this field").click()
    page.get_by_label("question", exact=True).fill(ASKED["question"])
    page.locator(".wb-field").first.get_by_label("Hold", exact=True).check()
    page.get_by_label("passages, item 1").fill(ASKED["passages"][0])
    page.get_by_role("button", name="Add an item").click()
    page.keyboard.insert_text(ASKED["passages"][1])
    page.get_by_label("2", exact=True).fill("three")
    page.select_option("#by", "item")
    page.click("#explain")
    page.locator("#problem", has_text="The field '2' is 'three', which is not a number").wait_for()

    page.get_by_label("2", exact=True).fill("3.0")
    explained(page)
    given = ASKED | {"2": 3.0}
    assert json.dumps(given) in asked  # in its order, and still a float
    assert sorted(page.locator("#chunks .cw-source").all_inner_texts()) == [
        "passages, item 1",
        "passages, item 2",
    ]
    act(page, "Open", "No refund")
    page.locator(".cw-parts", has_text="No refund.").wait_for()
    shows(page, '#result[data-state="done"]')
    act(page, "Hide", "No refund")
    says(page, "#trial", given | {"passages": ["Many thanks."]})
    act(page, "Hide", "Many thanks")
    says(page, "#trial", given | {"passages": []})
    page.locator("#chunks > li", has_text="Many thanks").get_by_role("button", name="Edit").click()
    page.fill("#wording", "I was charged.\n\nTwice.")
    page.click("#try")
    says(page, "#trial", edited := given | {"passages": ["I was charged.\n\nTwice."]})
    page.click("#adopt")
    says(page, "#verdict", edited)
    page.locator("#view .cw-name", has_text="question held in place").wait_for()
    entries = page.evaluate("[...$('fields').querySelectorAll('.wb-entry')].map(it => it.value)")
    assert entries == [ASKED["question"], *edited["passages"], "3.0"]


def test_a_dropped_chat_keeps_its_roles_and_names(served, visit, tmp_path):
    client, _, asked = served
    (path := tmp_path / "chat.json").write_text(json.dumps([*CHAT, CHAT[1]]))
    page = visit(client, viewport={"width": 360, "height": 700})
    page.get_by_label("A chat").check()
    page.select_option("#by", "line")
    page.get_by_label("Hold this role").nth(1).check()
    page.set_input_files("#file", path)
    shows(page, '#result[data-state="done"] #chunks')
    assert [it.is_checked() for it in page.get_by_label("Hold this role").all()] == [0, 1, 1]
    page.get_by_label("Remove message 3").click()
    explained(page)
    says(page, "#verdict", CHAT)
    assert page.locator("#chunks .cw-source").all_inner_texts() == ["system"] * 2
    act(page, "Hide", "Never offer")
    says(page, "#trial", cut := [CHAT[0] | {"content": "Be brief.\n"}, CHAT[1]])
    assert json.dumps(cut) in asked
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_pipelines_columns_are_offered(visit):
    fitted, ticket = pipeline("subject", "body"), TICKET | {"seats": 2}
    with serving(cw.load_model(fitted)) as client:
        page = visit(client)
        for name, value in ticket.items():
            page.get_by_label(name, exact=True).fill(str(value))
        explained(page)
        chance = fitted.predict_proba(pd.DataFrame([ticket]))[0, 1]
        assert f"urgent probability {percent(chance)}" in page.inner_text("#verdict")
        assert "tier held in place" in page.inner_text("#view")


def test_a_whole_list_can_be_hidden_but_not_reworded(served):
    items, tab = [{"text": text} for text in ASKED["passages"]], Tab(served[0])
    fields = [{"name": name, "kind": "list", "items": items} for name in "ab"]
    tab.explain(fields=fields, by="field")
    assert "edit-0" not in tab.view()
    reply = tab.change({0: "No."})
    assert (reply.status_code, "explain by item" in reply.text) == (422, True)
    reply = tab.change({0: None})
    assert reply.json() == {"fields": [fields[0] | {"items": []}, fields[1]]}


def test_a_runs_document_fills_the_form(visit, tmp_path):
    model, given = loaded(of_any), TICKET | {"seats": 3.0}
    options = {"text_column": "subject,body,tier", "other_columns": "seats", "hold": "tier"}
    rows = [given | {"body": "Many thanks."}, given]
    run = cw.explain_corpus(model, rows, tmp_path, progress=False, **options)
    with serving(model, run.folder) as client:
        page = visit(client)
        page.fill("#words", "late")
        page.keyboard.press("Enter")
        waits_for(page, "() => document.querySelectorAll('.wb-document').length === 1")
        page.locator(".wb-document", has_text="Charged twice · It was late.").click()
        page.locator("#view", has_text="These values are the run's own").wait_for()
        assert page.get_by_label("seats", exact=True).input_value() == "3.0"
        explained(page)
        says(page, "#verdict", given)
        assert "tier held in place" in page.inner_text("#view")


@pytest.mark.parametrize(
    ("prompt", "offer"),
    [
        ("Is {answer} right for {question}?", {"answer": "text", "question": "text"}),
        ("Is {text} kind?", {}),
    ],
)
def test_a_prompts_slots_are_offered_with_no_call(prompt, offer):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/v1"
        model = cw.load_model(url, served_model="m", prompt=prompt, labels=["yes", "no"])
        assert probed(model, ()).fields == offer
        assert not select([silent], [], [], 0)[0]
