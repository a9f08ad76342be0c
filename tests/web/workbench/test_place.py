"""The workbench keeps the reader's place and work. The main flows run in Firefox too."""

import shutil
from contextlib import contextmanager
from importlib import import_module

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from support import require
from workbenches import (
    TICKET,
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
    waits_for,
)

import chunkwise as cw
from chunkwise.views.wording import Wording

TEXT = "I was charged, and it is late. I want a refund, and thanks. It rains."
HIDDEN = "I want a refund, and thanks. It rains."
EDITED = "I want a refund, and thanks. It is late."


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    records = [{"id": f"t{at}", "text": f"Ticket {at} is late."} for at in range(45)]
    records += [{"id": "a/b #1", "text": TEXT}, {"id": "t3", "text": "The same id. Thanks."}]
    return cw.explain_corpus(loaded(), records, tmp_path_factory.mktemp("run"), progress=False)


@pytest.fixture(scope="module")
def served(run):
    with serving(loaded(model := Watched()), run.folder) as client:
        client.model = model
        yield client


@pytest.fixture
def client(served):
    yield served
    served.model.release()


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    path = shutil.which("firefox-esr") or shutil.which("firefox")
    require(path, "Firefox is not on the PATH")
    with import_module("firefox").launched(path, tmp_path_factory.mktemp("firefox")) as launched:
        yield launched


@pytest.fixture(params=["chromium", "firefox"])
def either(request):
    return request.getfixturevalue(request.param)


@contextmanager
def tab(browser, url, **options):
    with browser.tab(**options) as page:
        page.goto(str(url))
        yield page


def explain(page, text):
    page.fill("#text", text)
    page.click("#explain")
    shows(page, "#verdict", answer_to(text))
    reaches(page, "done")


def hide_and_edit(page):
    page.click("#hide-0")
    shows(page, "#trial", answer_to(HIDDEN))
    page.click("#edit-2")
    page.fill("#wording", "It is late.")
    page.click("#try")
    shows(page, "#trial", answer_to(EDITED))
    reaches(page, "done")


def retrained(texts):
    return tickets(texts)[:, [1, 0, 2]]


def back(page):
    page.evaluate("history.back()")


def values(page):
    return sorted(numbers_in(page.inner_html("#chunks")))


def values_of(e):
    chunks = [each for chunk in e.chunks for each in (chunk, *chunk.children)]
    return sorted(Wording(e).number(chunk.value) for chunk in chunks)


def versions(page):
    return page.evaluate("[...document.querySelectorAll('#versions option')].map(it => it.text)")


def documents(page):
    return page.evaluate("document.querySelectorAll('.wb-document').length")


def has_text(page, text):
    waits_for(page, "text => document.getElementById('text').value === text", text)


@pytest.mark.browser
def test_versions_keep_their_changes_and_values_through_back_and_reload(either, client):
    with tab(either, client.base_url) as page:
        explain(page, TEXT)
        hide_and_edit(page)
        page.click("#adopt")
        shows(page, "#verdict", answer_to(EDITED))
        reaches(page, "done")
        assert values(page) == values_of(cw.explain(loaded(), EDITED))
        assert versions(page)[1].startswith("2. Version 1 with 2 changes → delivery, probability")

        calls = client.model.calls
        back(page)
        has_text(page, TEXT)
        page.reload()
        reaches(page, "done")
        assert values(page) == values_of(cw.explain(loaded(), TEXT))
        shows(page, "#trial", answer_to(EDITED))
        page.select_option("#versions", index=1)
        has_text(page, EDITED)
        shows(page, "#verdict", answer_to(EDITED))
        assert client.model.calls == calls
        assert page.evaluate("location.href").rstrip("#") == str(client.base_url)


@pytest.mark.browser
def test_a_search_and_a_document_outlive_reload_and_back_and_a_link_shows_the_same(either, client):
    def is_as_left(page):
        shows(page, "#title", "a/b #1")
        reaches(page, "done")
        shows(page, ".cw-legend", "for delivery")
        assert page.input_value("#text") == TEXT

    with tab(either, client.base_url) as page:
        page.fill("#words", "refund")
        page.press("#words", "Enter")
        waits_for(page, "() => document.querySelectorAll('.wb-document').length === 1")
        page.click(".wb-document")
        reaches(page, "done")
        page.select_option("#label", index=1)
        is_as_left(page)
        link = page.evaluate("location.href")
        assert link == f"{client.base_url}#doc=a%2Fb+%231&label=1"

        page.reload()
        is_as_left(page)
        shows(page, ".wb-document[aria-current]")
        assert (page.input_value("#words"), documents(page)) == ("refund", 1)
        back(page)
        shows(page, "#intro")
        assert page.input_value("#words") == "refund"
        back(page)
        shows(page, "[data-act=more]")
    with tab(either, link) as page:
        is_as_left(page)


def test_a_link_names_one_document_or_says_that_there_is_none(chromium, client):
    with tab(chromium, f"{client.base_url}#doc=t99") as page:
        shows(page, "#problem", "The run has no document with the id 't99'")
        page.fill("#words", "same id")
        page.press("#words", "Enter")
        page.get_by_text("The same id.").click()
        reaches(page, "done")
        assert page.url.endswith("#doc=t3&at=46")
        with page.expect_download() as saved:
            page.click("#save")
        assert saved.value.suggested_filename == "t3.html"
        assert "<bdi>t3</bdi>" in saved.value.path().read_text("utf-8")
        page.goto(f"{client.base_url}#doc=t3")
        has_text(page, "Ticket 3 is late.")


@pytest.mark.browser
def test_a_draft_outlives_a_reload_a_document_and_a_file(either, client, tmp_path):
    (file := tmp_path / "letter.txt").write_text(HIDDEN)
    with tab(either, client.base_url) as page:
        page.fill("#text", "Half a thought")
        page.reload()
        has_text(page, "Half a thought")
        page.click("[data-id=t1]")
        has_text(page, "Ticket 1 is late.")
        back(page)
        has_text(page, "Half a thought")

        page.fill("#text", "Another thought")
        page.set_input_files("#file", file)
        shows(page, "#title", "letter.txt")
        reaches(page, "done")
        assert versions(page)[2] == "3. Another thought (not explained)"
        page.click("#edit-1")
        page.fill("#wording", "It pou")
        page.reload()
        assert page.input_value("#wording") == "It pou"
        page.click("#try + button")
        page.select_option("#versions", index=2)
        has_text(page, "Another thought")


def test_fields_are_kept_too_until_the_reader_forgets_all(chromium, client):
    with tab(chromium, client.base_url) as page:
        explain(page, "It is private and late.")
        page.get_by_label("Fields", exact=True).check()
        page.get_by_label("The field's name").fill("body")
        page.get_by_label("body", exact=True).fill("A private matter.")
        page.reload()
        assert page.get_by_label("body", exact=True).input_value() == "A private matter."
        shows(page, "#outdated", "the form has changed")
        page.once("dialog", lambda dialog: dialog.accept())
        page.click("#forget")
        page.reload()
        assert "private" not in page.evaluate("JSON.stringify(sessionStorage)") + page.content()


def test_a_full_storage_gives_up_old_values_before_any_text(chromium, client):
    fill = """() => { for (let size = 1 << 23, at = 0; size >= 1; size /= 2)
        while (tabStorage.set(`filler ${at++}`, "x".repeat(size))); }"""
    with tab(chromium, client.base_url) as page:
        explain(page, TEXT)
        page.evaluate(fill)
        explain(page, "It is late.")
        assert page.locator("#unkept").is_hidden()
        page.reload()
        page.select_option("#versions", index=0)
        shows(page, "#verdict", answer_to(TEXT))  # by asking again
        page.fill("#text", "a" * 100_000)
        shows(page, "#unkept", "a reload would lose")


def test_an_edit_that_the_model_has_not_answered_is_shown_and_included(chromium, client):
    with tab(chromium, client.base_url) as page:
        explain(page, TEXT)
        page.click("#hide-0")
        shows(page, "#trial", answer_to(HIDDEN))
        client.model.hold_after(0)
        page.click("#edit-2")
        page.fill("#wording", "It is late.")
        page.evaluate("() => { for (const id of ['try', 'stop']) $(id).click(); }")
        shows(page, "#trial", "The model has not yet answered your changes")
        shows(page, "#chunks ins", "It is late.")
        page.click("#adopt")
        shows(page, "#status", "your changes will then be explained")
        client.model.release()
        shows(page, "#verdict", answer_to(EDITED))
        assert page.input_value("#text") == EDITED


def test_changes_are_sent_again_after_other_tabs_have_taken_their_room(chromium, client):
    with tab(chromium, client.base_url) as page:
        explain(page, TEXT)
        page.click("#open-1")
        shows(page, ".cw-parts", "and thanks.")
        hide_and_edit(page)
        before = values(page)
        crowd_out(client)
        page.click("#hide-1")
        shows(page, "#trial", answer_to("It is late."))
        reaches(page, "done")
        assert values(page) == before


@pytest.mark.browser
def test_a_restart_loses_nothing_and_the_model_that_answered_is_named(either):
    with tab(either, "about:blank") as page:
        with serving(loaded(), token="the first token") as first:
            page.goto(f"{first.base_url}?token=the first token")
            explain(page, TEXT)
            hide_and_edit(page)
            before = values(page)
        page.click("#hide-1")
        shows(page, "#problem", "The server did not answer")
        shows(page, "#outdated", "Out of date")
        assert values(page) == before

        with serving(loaded(retrained), token="another", port=first.base_url.port):
            page.click("#resume")
            shows(page, "#problem", "has printed a new link")
            page.goto(f"{first.base_url}?token=another")
            shows(page, "#trial", "says billing")  # of "It is late.", which was delivery
            reaches(page, "done")
            assert page.inner_html("#model") == "retrained"
            assert values(page) == values_of(cw.explain(loaded(retrained), TEXT))
            assert page.inner_html("#chunks").count("wb-changed") == 3


def test_values_from_before_a_restart_name_their_model_and_a_broken_answer_keeps_its_own(chromium):
    model = Watched()
    with tab(chromium, "about:blank") as page:
        with serving(loaded(model)) as first:
            page.goto(str(first.base_url))
            explain(page, TEXT)
            model.hold_after(11)
            page.fill("#text", TICKET)
            page.click("#explain")
            shows(page, "#view", "unfinished")
        shows(page, "#problem", "The server did not answer")
        assert (len(values(page)), page.inner_text("#resume")) == (8, "Try again")
        model.release()
        with serving(loaded(name="second"), port=first.base_url.port):
            page.click("#resume")
            reaches(page, "done")
            assert page.inner_text("#model") == "second"
            back(page)
            shows(page, "#outdated", "by the model tickets, from before the server restarted")
            assert ["(out of date)" in it for it in versions(page)] == [True, False]
            page.click("#resume")
            reaches(page, "done")


def test_a_model_or_a_document_that_has_changed_is_never_mixed_with_the_old(chromium, tmp_path):
    def write_run(text):
        cw.explain_corpus(loaded(), [{"id": "a", "text": text}], tmp_path, progress=False)

    write_run(TEXT)
    in_use = [tickets]
    with (
        serving(loaded(lambda texts: in_use[-1](texts)), tmp_path) as client,
        tab(chromium, f"{client.base_url}#doc=a") as page,
    ):
        reaches(page, "done")
        in_use.append(retrained)
        page.click("#hide-1")
        shows(page, "#trial", "With your change")
        reaches(page, "done")
        assert values(page) == values_of(cw.explain(loaded(retrained), TEXT))
        shows(page, "#verdict", "says delivery")

        in_use.append(tickets)
        page.click("#explain")
        shows(page, "#verdict", answer_to(TEXT))
        reaches(page, "done")

        write_run(HIDDEN)
        page.click("#explain")
        shows(page, "#verdict", answer_to(HIDDEN))
        assert (page.input_value("#text"), len(versions(page))) == (HIDDEN, 2)
        page.click("#edit-0")
        back(page)
        has_text(page, TEXT)
        assert page.locator("#editor").is_hidden()  # since its sentence is another version's


def test_a_refused_file_marks_the_result_and_an_encoding_can_be_chosen(chromium, client):
    def drop(page, content, name="note.txt"):
        page.set_input_files("#file", {"name": name, "mimeType": "", "buffer": content})

    with tab(chromium, client.base_url) as page:
        explain(page, TEXT)
        drop(page, b"%PDF-1.4 and no more", "broken.pdf")
        reaches(page, "failed")
        shows(page, "#outdated", "Out of date")
        assert (page.inner_text("#status"), page.locator("#recode:visible").count()) == (
            "No answer",
            0,
        )
        drop(page, "Très late.".encode("cp1252"))
        has_text(page, "Très late.")
        shows(page, "#problem", "if that is wrong, give its encoding below.")
        page.select_option("#encoding", "cp1250")
        has_text(page, "Trčs late.")


def test_a_second_text_is_never_out_of_sight_and_its_failure_says_what_to_do(chromium):
    words = make_pipeline(CountVectorizer(), LogisticRegression()).fit(["good", "dull"], [1, 0])
    with (
        serving(cw.load_model(words.predict_proba)) as client,
        tab(chromium, client.base_url) as page,
    ):
        page.click("#more summary")
        page.fill("#pair", "Left behind.")
        page.click("#more summary")
        page.fill("#text", "Good.")
        page.click("#explain")
        shows(page, "#problem", "empty the box “A second text”")
        page.fill("#pair", "")  # which it could not, if the box were still folded
        page.click("#explain")
        reaches(page, "done")


def test_a_rival_label_has_its_own_phrases_and_the_change_is_on_its_scale(chromium, client):
    e = cw.explain(loaded(), TEXT, label="billing", versus="delivery", refine=3)
    with tab(chromium, client.base_url) as page:
        explain(page, TEXT)
        page.click("#open-0")
        shows(page, ".cw-parts", "and it is late.")
        page.select_option("#versus", "1")
        shows(page, ".cw-legend", "for delivery")
        for at in (1, 2):
            reaches(page, "done")
            page.click(f"#open-{at}")
        reaches(page, "done")
        assert values(page) == values_of(e)
        page.click("#hide-0")
        before, after = (Wording(e).level(np.log(a / b)) for a, b, _ in tickets([TEXT, HIDDEN]))
        shows(page, "#trial", f"{before} before, {after} now")


def test_quick_clicks_do_what_was_meant(chromium, client):
    with tab(chromium, client.base_url) as page:
        page.dblclick("[data-act=more]")
        waits_for(page, "() => document.querySelectorAll('.wb-document').length >= 40")
        page.evaluate("() => { for (const _ of 'ab') documents.lastElementChild.click(); }")
        page.wait_for_selector("[data-act=more]", state="detached")
        assert (documents(page), versions(page)) == (47, [])
        page.reload()
        waits_for(page, "() => document.querySelectorAll('.wb-document').length === 47")

        explain(page, TEXT)
        client.model.hold_after(0)
        page.click("#open-0")
        until(lambda: page.title() and client.model.is_waiting)
        page.click("#open-1")
        client.model.release()
        reaches(page, "done")
        assert page.locator(".cw-parts .cw-line").count() == 4


def test_new_values_leave_an_open_list_alone(chromium, client):
    with tab(chromium, client.base_url) as page:
        client.model.hold_after(11)
        page.fill("#text", TICKET)
        page.click("#explain")
        shows(page, "#view", "unfinished")
        page.click("#label")
        shows(page, "#label:open")
        client.model.release()
        reaches(page, "done")
        assert page.locator("#label:open").count() == 1


def test_a_small_phone_and_a_keyboard_reach_the_changes(chromium, client):
    with tab(chromium, client.base_url, viewport={"width": 320, "height": 568}) as page:
        explain(page, long_text(6))
        page.locator("#chunks button").first.click()
        shows(page, "#trial", "With your change")
        reaches(page, "done")
        assert page.locator("#trial").bounding_box()["height"] < 568 / 5
        assert page.evaluate("document.documentElement.scrollWidth") == 320
        presses = 0
        while page.evaluate("document.activeElement.id") != "adopt" and presses < 20:
            page.keyboard.press("Tab")
            presses += 1
        assert presses <= 5
        page.keyboard.press("Shift+Tab")
        page.keyboard.press("Control+Enter")
        shows(page, "#versions", "Version 1 with 1 change")
