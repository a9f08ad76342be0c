"""An applicant as a form beside the waterfall, in Chromium."""

import re

import pandas as pd
import pytest
from applicants import MODEL, ROW, TABLE, Held, explainer_of, serving_rows
from workbenches import reaches, until, waits_for

from chunkwise.explainers.rows.decisions import written


@pytest.fixture(scope="module")
def client():
    with serving_rows() as client:
        yield client


def enter(page, column, text, state="done"):
    page.get_by_label(column, exact=True).fill(text)
    reaches(page, state)


def verdict_on(row):
    [chance] = MODEL.predict_proba(pd.DataFrame([row]))[:, 0]
    outcome = "Declined" if chance >= 0.5 else "Approved"
    return f"{outcome}: {written(chance, 0.5, True)} against a cut-off of 50%"


def test_by_keyboard_a_changed_cell_gives_the_models_decision_and_the_saved_pages_chart(
    client, visit, open_page
):
    page = visit(client)
    reaches(page, "done")
    assert page.locator("legend").all_inner_texts() == ["capacity Ability to repay", "In no group"]
    for _ in range(2):  # past the versions
        page.keyboard.press("Tab")
    for text in ("31.5", "", "3"):
        page.keyboard.press("Tab")
        page.keyboard.press("Backspace")
        page.keyboard.type(text)
    page.keyboard.press("Tab")
    page.keyboard.type("cl")
    reaches(page, "done")
    row = ROW | {"debt": float("nan")}
    assert page.inner_text("h1 strong") == page.text_content("#status") == verdict_on(row)
    saved = open_page(explainer_of().explain(row).to_html())
    assert page.inner_html(".cw-fall") == saved.inner_html(".cw-first .cw-fall")
    assert page.inner_html(".cw-numbered") == saved.inner_html(".cw-numbered")

    page.click("#view summary")
    page.get_by_label("late").press("Enter")
    enter(page, "late", "0")
    assert page.locator("#view details[open]").count() == 1
    assert re.fullmatch(rf"{client.base_url}#version=\d+", page.url)  # with no cell in it


def test_a_bad_cell_is_marked_and_the_old_result_is_out_of_date(client, visit):
    page = visit(client)
    reaches(page, "done")
    enter(page, "income", "lots", "refused")
    field = page.locator("[aria-invalid=true]")
    assert field.input_value() == "lots"
    assert "'lots'" in page.inner_text(f"#{field.get_attribute('aria-describedby').split()[0]}")
    for media in ("print", "screen"):
        page.emulate_media(media=media)
        assert page.get_by_text("Out of date").is_visible()
    enter(page, "income", "31,5")  # as a file may have it
    assert (field.count(), page.get_by_text("Out of date").is_visible()) == (0, False)
    assert "income = 31.5" in page.text_content(".cw-fall")
    page.get_by_label("job").select_option(label="(missing)")
    reaches(page, "refused")
    assert (field.input_value(), page.inner_text("#status")) == ("null", "Correct job")


def test_a_late_reply_is_never_shown_beside_newer_cells(client, visit):
    page = visit(client)
    reaches(page, "done")
    # The first reply is kept back, as by a network that takes no notice of a request's end.
    page.evaluate("""() => {
      const real = window.fetch;
      window.fetch = async (address, { signal, ...options }) => {
        window.fetch = real;
        const body = await (await real(address, options)).json();
        return new Promise((give) => (window.release = () => give({ ok: true, json: () => body })));
      };
    }""")
    enter(page, "late", "0", "working")
    waits_for(page, "() => window.release")
    assert page.get_by_text("Out of date").is_visible()
    enter(page, "late", "3")
    shown = page.inner_text("#view")
    page.evaluate("async () => { release(); await new Promise((it) => setTimeout(it, 50)); }")
    assert page.inner_text("#view") == shown
    assert page.locator(".cw-fall li", has_text="late").locator("small").inner_text() == "3"


def test_versions_come_back_and_outlive_a_reload(client, visit):
    page = visit(client)
    reaches(page, "done")
    first = page.inner_text("h1 strong")
    for column, text in (("late", "2"), ("late", "3"), ("income", "20")):
        enter(page, column, text)
    last = page.inner_text("h1 strong")
    page.reload()
    reaches(page, "done")
    listed = [it.split(" → ") for it in page.locator("#versions option").all_inner_texts()]
    names, verdicts = zip(*listed, strict=True)
    assert names == ("1. The start", "2. late = 3", "3. income = 20")
    assert (verdicts[0], verdicts[2], page.inner_text("h1 strong")) == (first, last, last)
    assert page.inner_text("#before").endswith(verdicts[1])
    page.select_option("#versions", index=1)
    reaches(page, "done")
    assert page.inner_text("h1 strong") == verdicts[1] != last
    page.click("#again")
    reaches(page, "done")
    assert (page.inner_text("h1 strong"), page.locator("#versions option").count()) == (first, 1)


def test_a_change_can_be_tried_and_back_and_reload_keep_the_place(visit):
    vary = {"late": "down", "job": "any"}
    groups = {"all": {"columns": list(ROW), "vary": vary}}
    with serving_rows(explainer_of(groups=groups)) as client:
        page = visit(client)
        reaches(page, "done")
        for column in ("income", "debt", "late"):
            enter(page, column, str(ROW[column]))
        row = ROW | {"job": "nurse"}
        changes = explainer_of().recourse(row, vary).changes
        assert changes
        assert page.locator("#recourse tbody th").all_inner_texts() == list(changes)
        page.get_by_text("Method and figures").click()
        page.get_by_role("button", name="Try these values").click()
        page.wait_for_selector("h1:has-text('Approved')")
        assert page.inner_text("h1 strong") == verdict_on(row | changes)
        assert not page.is_visible("#try")
        page.go_back()
        page.wait_for_selector("h1:has-text('Declined')")
        page.reload()
        reaches(page, "done")
        assert page.inner_text("h1 strong") == verdict_on(row)
        assert page.locator("details[open] > summary").all_inner_texts() == ["Method and figures"]
        page.goto(f"{client.base_url}#version=99")
        page.wait_for_selector("#lost")
        assert page.locator("#versions").evaluate("it => it.selectedIndex") == 0


def test_a_slow_model_can_be_stopped_and_a_lost_server_is_named(chromium):
    model = Held()
    with chromium.tab() as page:
        with serving_rows(explainer_of(model)) as client:
            page.goto(str(client.base_url))
            reaches(page, "done")
            enter(page, "late", "7", "working")
            until(lambda: model.is_waiting)
            page.keyboard.press("Escape")
            reaches(page, "failed")
            until(lambda: client.queue._jobs[0].is_abandoned)
            model.go.set()
            page.click("#retry")
            reaches(page, "done")
        enter(page, "late", "1", "failed")
        assert "The server did not answer" in page.inner_text("#problem")
        assert page.get_by_text("Out of date").is_visible()


def test_names_and_categories_stay_text_on_a_phone_and_in_print(visit):
    name, long = "\"'><img src=x onerror=alert(1)>", "a long <i>category</i> " * 4 + "ends here"
    table = pd.DataFrame({name: [long, long, "__proto__", "null"] * 2, "__proto__": TABLE.late[:8]})
    groups = {"<u>group</u>": {"columns": [name], "wording": "</legend><b>Worded</b>"}}

    def model(rows):
        return rows[name].str.len() + rows["__proto__"]

    with serving_rows(explainer_of(model, table, groups, adverse="high", cutoff=50)) as client:
        page = visit(client, viewport={"width": 320, "height": 568})
        reaches(page, "done")
        assert page.locator("img, i, u, legend b").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 320
        page.emulate_media(media="print")
        assert (long in page.inner_text("form"), page.is_visible("select")) == (True, False)
        page.emulate_media(media="screen")
        page.get_by_label(name).select_option(label="__proto__")
        enter(page, "__proto__", "2")
        page.get_by_role("button", name="Reasons").click()
        assert page.inner_text("#status") == "Approved: 11 against a cut-off of 50"
        bar, heading = (page.locator(it).bounding_box() for it in (".wb-status", "h1"))
        assert (bar["y"], bar["height"] <= heading["y"] < 100) == (0, True)
