"""The workbench and the API before a model that writes answers."""

import json
from threading import Event

import pytest
from answering import ANSWER, PASSAGES, QUESTION, Copier, context
from workbenches import TICKET, Tab, loaded, numbers_in, serving, shows, until, waits_for

import chunkwise as cw
from chunkwise.text.document import Document
from chunkwise.web.workbench.entries import entered
from chunkwise.web.workbench.offers import probed

BY_ITEM = {"by": "item", "hold": ("question",)}
ASKED = entered(Document.of(context())) | {"hold": ["question"]}


def test_the_api_gives_what_python_does_and_has_no_labels():
    with serving(Copier(), **BY_ITEM) as client:
        for answer in (None, ANSWER):
            reply = client.post("explain", json={"fields": context(), "answer": answer})
            e = cw.explain_answer(Copier(), context(), answer=answer, **BY_ITEM)
            assert cw.Explanation.from_json(reply.text) == e
        described = client.get("openapi.json").json()
        schemas = described["components"]["schemas"]
        assert set(schemas["AnswerReply"]["required"]) <= set(reply.json())
        assert set(schemas["StatementReply"]["required"]) <= set(reply.json()["statements"][0])
        for more, status in [
            ({"label": 0}, 422),
            ({"answer": " "}, 422),
            ({"answer": "a" * 5000}, 413),
        ]:
            assert client.post("explain", json={"fields": context(), **more}).status_code == status
    with serving(loaded()) as client:
        assert client.post("explain", json={"text": TICKET, "answer": ANSWER}).status_code == 422
        assert Tab(client).post("explain", text=TICKET, answer=ANSWER).status_code == 422


@pytest.mark.filterwarnings("ignore:The model had not finished")
def test_opening_a_passage_keeps_the_answer_and_writes_nothing_again():
    model = Copier()
    model.answer_tokens = 6
    with serving(model, **BY_ITEM) as client:
        (tab := Tab(client)).explain(**ASKED)
        before, written = tab.view(), len(model.written)
        tab.open(0)
        after = tab.view()
        assert len(model.written) == written
        assert len(numbers_in(after)) == len(numbers_in(before)) + 2
        assert set(numbers_in(before)) < set(numbers_in(after))
        for view in (after, tab.page()):
            assert "had not finished its answer" in view
            assert "as it was given" not in view
        assert tab.post("view", statement=9).status_code == 422
        tab.change(dict.fromkeys(range(6))).raise_for_status()
        assert model.written[-1] == context([])


def test_the_answer_shows_first_and_outlives_a_stop():
    model = Copier()
    scorer, may_score = model.scorer, Event()
    model.scorer = lambda *given: may_score.wait(60) and scorer(*given)
    with serving(model, **BY_ITEM) as client:
        asked = {"session": (tab := Tab(client)).session} | ASKED
        with client.stream("POST", "workbench/explain", json=asked) as reply:
            lines = map(json.loads, reply.iter_lines())
            tab.key = next(lines)["key"]
            next(line for line in lines if line.get("is_fresh"))
            early = tab.view()
        until(lambda: client.queue._jobs[0].is_abandoned)
        may_score.set()
        assert ("Paris is in France." in early, numbers_in(early)) == (True, [])
        tab.explain(**ASKED)
        assert len(numbers_in(tab.view())) == len(PASSAGES)
    assert model.written.count(context()) == 1


def test_a_run_s_answer_is_the_one_explained(tmp_path):
    log = tmp_path / "log.jsonl"
    log.write_text(json.dumps(context() | {"said": "Rain fell all week."}) + "\n")
    options = {"text_column": "passages,question", "answer_column": "said", "progress": False}
    run = cw.explain_corpus(Copier(), log, tmp_path / "run", **options, **BY_ITEM)
    with serving(Copier(), run=run.folder) as client:
        assert (
            "answered <bdi>Rain fell"
            in client.post("workbench/search", json={"words": "", "start": 0}).text
        )
        first = (tab := Tab(client)).explain(place=0)[0]["input"]
        assert (first["answer"], first["by"]) == ("Rain fell all week.", "item")
        assert "Without <bdi>passage 6</bdi>" in tab.view()


def test_the_form_begins_with_what_the_options_name():
    function = cw.load_model(lambda inputs: 1 / 0, outputs="answers")
    assert probed(function, ["question"], "item").fields == {"": "list", "question": "text"}
    assert probed(function, ["user"]).shape == "chat"


def test_an_answer_is_explored_in_a_browser(visit, tmp_path):
    def lights(passages):
        lit = "[...document.querySelectorAll('.cw-text .cw-for')].map((it) => it.textContent)"
        waits_for(page, f"(wanted) => JSON.stringify({lit}) === JSON.stringify(wanted)", passages)

    (tmp_path / "asked.json").write_text(json.dumps(context()))
    with serving(Copier(), **BY_ITEM) as client:
        page = visit(client)
        assert page.locator("#more, #label").count() == 0
        page.get_by_role("radio", name="Fields").check()
        page.locator("#file").set_input_files(tmp_path / "asked.json")
        shows(page, "#status", "Done")
        lit = page.locator(".cw-text .cw-for")
        assert lit.all_inner_texts() == PASSAGES[:1]
        assert QUESTION in page.locator(".wb-columns").inner_text()

        page.locator("[name=statement]").first.press("ArrowDown")
        lights([PASSAGES[2], PASSAGES[4]])
        page.keyboard.press("ArrowDown")  # the focus has outlived the drawing
        shows(page, ".cw-checks", "from the model itself")
        assert lit.count() == 0

        page.locator("#hide-0").click()
        then = "Membership takes two forms. Paris is in France."
        shows(page, "#trial blockquote")
        assert page.inner_text("#trial blockquote") == then

        page.locator("#answer").fill("Rain fell all week.\n")
        page.keyboard.press("Control+Enter")
        lights(PASSAGES[5:])
        shows(page, "#status", "Done")
        assert page.inner_text("#verdict") == "The answer, as it was given"
