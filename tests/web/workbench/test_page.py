"""The workbench's questions, and the page itself in Chromium."""

import json
import re
from collections import Counter
from dataclasses import replace
from html import unescape
from itertools import product

import numpy as np
import pytest
import skops.io
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from support import ROOT, keywords, logit
from workbenches import (
    TICKET,
    Tab,
    Watched,
    answer_to,
    crowd_out,
    loaded,
    long_text,
    numbers_in,
    reaches,
    serving,
    shows,
    tickets,
    until,
)

import chunkwise as cw
from chunkwise.explainers.text.explainer import Explainer
from chunkwise.models.outputs import sigmoid
from chunkwise.text.document import Document
from chunkwise.views.wording import Wording
from chunkwise.web.workbench import browsing
from chunkwise.web.workbench.questions import changed

CHARGED = "I was charged twice, and the parcel came late."


def numbers_of(e):
    return [Wording(e).number(chunk.value) for chunk in e.chunks]


@pytest.mark.parametrize("sentences", [5, 8, 14])
def test_the_first_look_costs_no_call_and_changes_no_value(sentences):
    model, alone, text = Watched(), Watched(), long_text(sentences)
    # Unlike cw.explain, a server keeps to the calls that it has planned.
    e = Explainer(loaded(alone)).prepare(text).explain()
    with serving(loaded(model)) as client:
        (tab := Tab(client)).explain(text=text)
        assert model.seen == alone.seen + Counter([text])  # the kept prediction is checked
        assert tab.page() == e.to_html()


@pytest.mark.parametrize("defaults", [{}, {"budget": 60}])
def test_a_question_repeats_only_the_calls_that_check_the_model(defaults):
    model = Watched()
    with serving(loaded(model), **defaults) as client:
        (tab := Tab(client)).explain(text=TICKET)
        before, calls = numbers_in(tab.view()), model.calls
        tab.view(label=1, versus=0)
        assert model.calls == calls
        whole = model.seen[TICKET]
        tab.explain(text=TICKET)
        assert (model.calls, model.seen[TICKET]) == (calls + 1, whole + 1)
        tab.open(1)
        tab.open(1, 0)
        opened = numbers_in(tab.view())
        assert set(before) < set(opened)
        for _ in range(2):
            [edited] = tab.change({3: "No.", 0: None}).json()["sides"]
        assert edited == TICKET.replace("I want a refund.", "No.").removeprefix("Good morning. ")
        tab.explain(text=edited)
    # Each later question asks afresh about the whole text, the empty one and a few coalitions.
    repeated = {text for text, times in model.seen.items() if times > 1}
    assert len(repeated - {TICKET, edited, ""}) <= 3 * 4 < len(model.seen) / 4


@pytest.mark.filterwarnings("ignore:The model is not deterministic")
@pytest.mark.parametrize("as_labels", [False, True])
def test_findings_are_dropped_when_the_model_changes_but_not_for_its_noise(as_labels):
    def noisy(texts):
        logits = np.array([sign * (4 * ("late" in it) - 1) + rng.normal(0, 0.2) for it in texts])
        return [str(it > 0) for it in logits] if as_labels else sigmoid(logits)

    sign, rng = 1, np.random.default_rng(0)
    with serving(cw.load_model(noisy)) as client:
        [first, *_] = (tab := Tab(client)).explain(text="It is late. Thanks.")
        for at in range(20):
            tab.change({1: f"Try {at}."}).raise_for_status()
        sign = -1
        assert tab.change({1: None}).status_code == 410
        assert tab.explain(**tab.asked)[0]["start"] != first["start"]


def test_the_parts_are_those_of_refine():
    e = cw.explain(loaded(), TICKET, refine=1)
    with serving(loaded()) as client:
        (tab := Tab(client)).explain(text=TICKET)
        tab.open(e.chunks.index(e.top(1)[0]))
        assert numbers_in(tab.page()) == numbers_in(e.to_html())


def test_changes_fall_on_their_own_words():
    document, words = Document.of(("aa b", "ccc dd")), ["aa", "b", "ccc", "dd"]
    spans = [cw.Span(*found.span()) for found in re.finditer(r"\w+", document.text)]
    for fates in product(["keep", "cut", "", "é😀 longer"], repeat=4):
        fate_of = dict(zip(spans, fates, strict=True))
        edits = {at: f"<{it}>" for at, it in fate_of.items() if it not in ("keep", "cut")}
        cut = [at for at, it in fate_of.items() if it == "cut"]
        left = [
            {"keep": w, "cut": ""}.get(it, f"<{it}>") for w, it in zip(words, fates, strict=True)
        ]
        expected = " ".join(left[:2]).strip(), " ".join(left[2:]).strip()
        assert changed(document, edits, cut).input() == expected


@pytest.mark.parametrize(
    ("model", "said"),
    [
        (lambda texts: ["ill" if "awful" in it else "well" for it in texts], "says ill"),
        (cw.load_model(lambda it: list(map(len, it)), outputs="scores"), "gives a score of 23"),
        (
            cw.load_model(
                lambda it: np.outer(keywords(it), [1, 0.5]), labels=["a", "b"], multi_label=True
            ),
            "gives no label; the nearest is a probability 26.9%",
        ),
    ],
    ids=["hard labels", "a score", "labels that stand alone"],
)
def test_every_kind_of_answer_is_worded(model, said):
    with serving(cw.load_model(model)) as client:
        (tab := Tab(client)).explain(text="It is awful. Good good.")
        assert tab.change({0: None}).status_code == 200
        view = tab.view(changes=tab.named({0: None}))
        words = " ".join(unescape(re.sub("<[^>]*>", "", view)).split())
    assert words.startswith(f"The model {said} ")
    assert "With your change the model" in words


def test_sentences_that_need_each_other_are_named():
    def both(texts):
        return [0.9 if "late" in it and "again" in it else 0.2 for it in texts]

    with serving(cw.load_model(both)) as client:
        (tab := Tab(client)).explain(text="It is late. It rains. Not again.")
        assert "Both needed" in tab.view()


def test_what_cannot_be_asked_is_refused_and_old_sessions_make_room():
    with serving(loaded()) as client:
        (tab := Tab(client)).explain(text="Late. Thanks.")
        for reply, said in [
            (tab.change({0: None, 1: " "}), "no text"),
            (tab.change({2: None}), "no longer split into the chunks"),
            (tab.change({0: "a" * 5000}), "takes 5,000"),
            (tab.post("view", label=3), "from 0 to 2"),
            (tab.post("explain", text="Late.", by="this:s"), "Unknown granularity"),
            (tab.post("explain", place=0), "has no run"),
        ]:
            assert said in reply.json()["detail"]
        crowd_out(client)
        assert tab.post("view").status_code == 410


def test_a_change_never_falls_on_another_chunk_than_it_was_made_on():
    with serving(loaded()) as client:
        (tab := Tab(client)).explain(text="It is late. Thanks.")
        changes = tab.named({0: None})
        for other in (
            {"text": "It is late. Thanks.", "by": "word"},
            {"text": "It is fine. Thanks."},
        ):
            tab.explain(**other)
            assert tab.post("change", changes=changes).status_code == 422


def test_a_question_that_fails_leaves_no_verdict():
    with serving(loaded(), fixed="first") as client:
        assert "one side of a pair" in (tab := Tab(client)).lines(text="Late.")[-1]["detail"]
        assert "verdict" not in tab.view()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    records = [{"id": f"t{at}", "text": f"Ticket {at} is late. Don’t wait."} for at in range(25)]
    records += [{"id": "<b>x", "text": TICKET, "label": "1"}, {"id": "none", "text": " "}]
    return cw.explain_corpus(loaded(), records, tmp_path_factory.mktemp("run"), progress=False)


def test_a_runs_values_serve_only_for_the_model_that_made_them(run):
    model, stored = Watched(), list(run)[25].explanation
    with serving(loaded(model), run.folder) as client:
        (tab := Tab(client)).explain(place=25)
        # The prediction, and then the whole text and two coalitions as probes.
        assert (model.calls, tab.page()) == (1 + 3, replace(stored, title="<b>x").to_html())
        tab.open(1)
        assert set(numbers_of(stored)) < set(numbers_in(tab.view()))
        assert "no text for 'none'" in tab.post("explain", place=26).text

    retrained = loaded(lambda texts: tickets(texts)[:, ::-1], name="tickets")
    with serving(retrained, run.folder) as client:
        (tab := Tab(client)).explain(place=25)
        view = tab.view()
    assert "explained afresh" in view
    assert "says <strong><bdi>&lt;i&gt;other" in view


def test_a_runs_values_serve_only_for_the_chunks_that_are_found_today(run, monkeypatch):
    document = browsing.document_at(run.folder, None, 25)
    stored = document.stored
    record = json.loads(stored.explanation.to_json())
    # As if earlier rules had left out the first full stop.
    record["chunks"][0] |= {"end": 12, "text": "Good morning"}
    older = cw.Explanation.from_json(json.dumps(record))
    found = replace(document, stored=replace(stored, explanation=older))
    monkeypatch.setattr(browsing, "document_at", lambda *_: found)
    with serving(loaded(Watched()), run.folder) as client:
        (tab := Tab(client)).explain(place=25)
        assert "explained afresh" in tab.view()


@pytest.mark.parametrize("is_file", [True, False])
def test_a_retrained_model_with_the_same_score_gets_its_own_values(tmp_path, is_file):
    def model(good, dull):
        def function(texts):
            logits = [good * ("Good" in it) + dull * ("Dull" in it) for it in texts]
            return 1 / (1 + np.exp(np.negative(logits)))

        if not is_file:
            return cw.load_model(function)
        fitted = make_pipeline(CountVectorizer(), LogisticRegression()).fit(
            ["good", "dull"], [1, 0]
        )
        fitted[-1].coef_[0] = dull, good
        skops.io.dump(fitted, tmp_path / "m.skops")
        return cw.load_model(tmp_path / "m.skops")

    cw.explain_corpus(first := model(1, 2), ["Good. Dull."], tmp_path / "run", progress=False)
    for weights, is_other in [((1, 2), False), ((2, 1), True)]:
        with serving(served := model(*weights) if is_other else first, tmp_path / "run") as client:
            (tab := Tab(client)).explain(place=0)
            view, page = tab.view(), tab.page()
        e = cw.explain(served, "Good. Dull.")
        assert e.values == pytest.approx(weights)
        assert ("explained afresh" in view) == is_other
        assert numbers_in(page) == numbers_in(e.to_html())


def tab_to(page, name, key="Tab"):
    for _ in range(60):
        if page.evaluate("document.activeElement.id") == name:
            return
        page.keyboard.press(key)
    pytest.fail(f"{key} does not lead to {name}")


def whiskers(page):
    return page.evaluate("[...document.querySelectorAll('.cw-whisker')].map(it => it.offsetWidth)")


def test_from_start_to_finish_by_keyboard_alone(visit):
    model, e = Watched(), cw.explain(loaded(), TICKET)
    with serving(loaded(model)) as client:
        page = visit(client)
        keys, values = (
            page.keyboard,
            lambda: sorted(numbers_in(page.evaluate("$('chunks')?.innerHTML ?? ''"))),
        )
        model.hold_after(1)
        page.wait_for_selector("#text:focus")  # autofocus can come after the page has loaded
        keys.insert_text(TICKET)
        keys.press("Control+Enter")
        shows(page, "#verdict", answer_to(TICKET))  # after a single call
        assert not values()

        model.limit = 11  # the self-check, the baseline, and one for each sentence
        shows(page, "#view", "unfinished")
        rough = whiskers(page)
        keys.press("Escape")
        reaches(page, "stopped")  # while the model is still held
        until(lambda: client.queue._jobs[0].is_abandoned)
        model.release()
        assert (len(values()), model.calls < e.calls) == (8, True)
        tab_to(page, "resume")
        keys.press("Enter")
        reaches(page, "done")
        assert values() == sorted(numbers_of(e))
        final = whiskers(page)
        assert sum(final) < sum(rough) / 2
        assert Wording(e).sufficient_statement().claim.rstrip(":") in page.inner_text("#view")
        assert "The box was <b>red</b>." in page.inner_text(".cw-text")

        tab_to(page, "open-3")
        tab_to(page, "open-1", "ArrowDown")
        keys.press("Enter")
        shows(page, ".cw-parts", "and the parcel came late.")
        reaches(page, "done")
        assert page.evaluate("document.activeElement.id") == "hide-1"
        keys.press("Enter")
        shows(page, "#trial", answer_to(hidden := TICKET.replace(f"{CHARGED} ", "")))
        shows(page, "#trial", f"{Wording(e).number(logit(tickets([hidden])[0, 0]))} now")
        keys.press("Tab")
        tab_to(page, "edit-3", "ArrowUp")
        keys.press("Enter")
        assert page.input_value("#wording") == "I want a refund."
        keys.press("Control+a")
        keys.insert_text("It is <late>.")
        keys.press("Control+Enter")
        shows(
            page, "#trial", answer_to(edited := hidden.replace("I want a refund", "It is <late>"))
        )

        calls = model.calls
        tab_to(page, "label", "Shift+Tab")
        keys.press("ArrowDown")
        shows(page, ".cw-legend", "for delivery")
        assert set(numbers_of(e.for_label("delivery"))) < set(values())
        assert model.calls == calls
        keys.press("Tab")
        keys.press("ArrowDown")
        shows(page, ".cw-legend", "for billing")
        reaches(page, "done")
        contrast = cw.explain(loaded(), TICKET, label="delivery", versus="billing")
        assert set(numbers_of(contrast)) < set(values())
        tab_to(page, "save")
        with page.expect_download() as download:
            keys.press("Enter")
        saved = download.value.path().read_text("utf-8").split(' cw-first"')[1]
        assert sorted(numbers_in(saved.split('class="cw-panel')[0])) == sorted(
            numbers_in(page.content())
        )

        tab_to(page, "adopt")
        keys.press("Enter")
        shows(page, "#verdict", answer_to(edited))
        reaches(page, "done")
        assert page.input_value("#text") == edited
        assert values() == sorted(numbers_of(cw.explain(loaded(), edited)))


def test_files_and_a_run_on_a_phone(visit, run):
    model = Watched()
    with serving(loaded(model), run.folder) as client:
        phone = {"viewport": {"width": 360, "height": 740}, "has_touch": True}
        page = visit(client, color_scheme="dark", **phone)
        page.get_by_text("More documents").tap()
        shows(page, "#documents", "skipped")
        assert page.locator(".wb-document").count() == 27
        page.fill("#words", "don't T24")
        page.press("#words", "Enter")
        until(lambda: page.locator(".wb-document").count() == 1)
        page.fill("#words", "refund charged")
        page.press("#words", "Enter")
        page.get_by_role("button", name="<b>x predicted billing, labelled delivery").tap()
        reaches(page, "done")
        assert (page.input_value("#text"), model.calls) == (TICKET, 1 + 3)  # and witnesses
        assert page.locator("#verdict").bounding_box()["y"] < 370  # brought into view
        page.tap("#hide-1")
        page.tap("#undo")
        page.wait_for_selector("#trial", state="detached")
        assert page.evaluate("document.documentElement.scrollWidth") == 360

        page.set_input_files("#file", ROOT / "tests" / "files" / "samples" / "locked.pdf")
        shows(page, "#problem", "password")
        dropped = page.evaluate_handle(
            """() => { const it = new DataTransfer();
            it.items.add(new File(["<p>It is late.</p><p>Thanks.</p>"], "a.HTML")); return it; }"""
        )
        page.dispatch_event("#text", "drop", {"dataTransfer": dropped})
        shows(page, "#view", "The model was given")
        assert page.input_value("#text") == "It is late.\n\nThanks."

        model.hold_after(20)
        page.fill("#text", long_text(110))
        page.tap("#explain")
        until(lambda: page.title() and model.is_waiting)
        page.close()
        until(lambda: client.queue._jobs[0].is_abandoned)
        model.release()
