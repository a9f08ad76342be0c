"""The pages with a list, in a browser. test_exports.py holds a run's escaping and its limits."""

import numpy as np
import pandas as pd
import pytest
from shortcuts import WORDINGS, corpus_of, filler, reviews, with_shortcut
from support import keywords

import chunkwise as cw

RECORDS = reviews(70)
ODD = {
    "waste": "What a waste<br />of time. I don't like the café.",
    "apart": "Time passed. Such waste. I don’t know, 7 of 10 (or 17).",
    "17": "It is (long).",
}


@pytest.fixture(scope="module")
def html(tmp_path_factory):
    odd = [{"id": name, "text": text} for name, text in ODD.items()]
    corpus = [*odd, *corpus_of(RECORDS)]
    run = cw.explain_corpus(with_shortcut, corpus, labels=["disliked", "liked"])
    return exported(run, tmp_path_factory.mktemp("report"))


def exported(run, folder):
    run.export(folder / "report.html")
    return (folder / "report.html").read_text(encoding="utf-8")


def ready(page):
    page.wait_for_selector("#documents li")
    return page


def ids(page):
    return page.locator("[data-id]").all_inner_texts()


def state(page):
    """All that an address should bring back."""
    fields = [page.input_value(each) for each in ("#search", "#label", "#flag")]
    opened = page.locator("#documents [open] [data-id]").all_inner_texts()
    return fields, page.is_visible("#having"), page.inner_text("#found"), ids(page), opened


def test_from_a_theme_to_a_document_and_back(html, open_page):
    page = ready(open_page(html, viewport={"width": 390, "height": 800}))
    planted = [each["id"] for each in RECORDS if each["wordings"]]
    top, steps = page.locator("#themes li").first, [state(page)]
    assert top.locator(".cw-place").inner_text().split() == [str(len(planted)), "texts"]
    assert top.locator(".cw-value").inner_text().split() == ["4.00", "4.00", "to", "4.00"]
    top.locator("summary").click()
    assert sum(each in top.inner_text() for each in WORDINGS) == 5
    assert "last" in page.inner_text("#places")

    top.get_by_role("button").click()
    assert set(page.locator("[data-quote]").all_inner_texts()) <= set(WORDINGS)
    steps.append(state(page))
    page.click("#next")
    assert sorted(steps[-1][3] + ids(page)) == sorted(planted)
    steps.append(state(page))
    page.locator(".cw-entry").last.press("Enter")
    assert "The model says liked" in page.inner_text(".cw-opened h1")
    steps.append(state(page))

    assert "pushed 3 of the 3 mistakes" in page.inner_text("#mistakes")
    page.locator("#mistakes").get_by_role("button").click()
    assert sorted(ids(page)) == ["1", "3", "5"]
    steps.append(state(page))
    page.select_option("#label", "liked")
    steps.append(state(page))
    page.locator("#search").press_sequentially("ticket")  # one step, for all its keys
    steps.append(state(page))
    page.click(".cw-entry")
    assert page.inner_text(".cw-first .cw-text mark") == "ticket"
    assert page.evaluate("document.documentElement.scrollWidth") <= 390

    last = state(page)
    page.reload()
    assert state(ready(page)) == last
    assert page.inner_text(".cw-first .cw-text mark") == "ticket"
    for step in reversed(steps):
        page.go_back()
        assert state(page) == step


def test_search_finds_what_was_meant_and_marks_it(html, open_page):
    page = ready(open_page(html))
    for query, found, marked in [
        ("don’t", ["waste", "apart"], ["don't", "don’t"]),
        ('"waste of time"', ["waste"], ["waste of time"]),
        ("TIME  such", ["apart"], ["Time", "Such"]),
        ("cafe", ["waste"], ["café"]),
        ("7", ["7", "apart"], ["7", "7"]),
        ("(long", ["17"], ["(long"]),
        ("br", [], []),
    ]:
        page.fill("#search", query)
        assert (ids(page), page.locator("mark").all_inner_texts()) == (found, marked)


def test_an_address_names_one_of_two_alike_ids_and_nonsense_in_it_is_passed_over(html, open_page):
    page = ready(open_page(html))
    page.fill("#search", "17")
    page.locator(".cw-entry").nth(1).click()
    sent, start = page.url, page.url.partition("#")[0]
    page.goto(f"{start}#with=constructor&page=99&label=none&doc=none")
    assert page.inner_text("#found") == "51–73 of 73"
    assert "has the id “none”" in page.inner_text("#unknown")
    page.goto(sent)
    assert page.inner_text(".cw-first .cw-text") == RECORDS[17]["text"]
    assert page.is_hidden("#unknown")


def test_the_address_shows_the_hit_that_was_opened_last_and_holds_no_search(html, open_page):
    page = ready(open_page(html))
    page.fill("#search", "ticket")
    page.locator(".cw-entry").first.click()
    page.wait_for_selector(".cw-opened .cw-text")
    page.locator(".cw-entry").nth(1).click()
    meant, link = ids(page)[1], page.locator("[open] > .cw-tools a").get_attribute("href")
    start, _, sent = page.url.partition("#")
    assert (f"#{sent}", state(page)[-1]) == (link, [meant])
    assert "ticket" not in sent

    other = "disliked" if "disliked" not in page.inner_text("[open] [data-label]") else "liked"
    for address in (sent, f"{sent}&label={other}"):  # a filter does not hide it
        page.goto("about:blank")
        page.goto(f"{start}#{address}")
        page.wait_for_selector(".cw-opened .cw-text")
        assert state(page)[-1] == [meant]
        assert 0 <= round(page.locator("#documents > li > [open]").bounding_box()["y"]) < 720

    page.emulate_media(media="print")
    assert page.locator("[data-id]:visible").all_inner_texts() == [meant]
    assert page.is_hidden("#themes")


def test_search_ignores_vowel_marks_and_takes_whole_words_on_request(open_page, tmp_path):
    texts = ["WiFi الخدمة ممتازة جدًا", "Modern art.", "A party, for a start.", "ガス", "カス"]
    page = ready(open_page(exported(cw.explain_corpus(keywords, texts), tmp_path)))
    assert page.locator("[data-quote]").first.get_attribute("dir") == "rtl"

    def marked(query):
        page.fill("#search", query)
        return page.locator("mark").all_inner_texts()

    assert marked("جدا") == ["جدًا"]
    assert marked("ガス") == ["ガス"]
    assert marked("art") == ["art"] * 3
    page.check("#whole")
    page.reload()
    assert ready(page).locator("[data-quote]").all_inner_texts() == ["Modern art."]


def test_a_footer_is_counted_after_unpunctuated_text_and_in_copies(open_page, tmp_path):
    rng, footer = np.random.default_rng(0), "Sent from a superb phone."
    texts = [f"{filler(rng)[: -1 if at < 4 else None]} {footer}" for at in range(12)]
    texts += [texts[0], texts[5], *(f"{filler(rng)} {filler(rng)}" for _ in range(20))]
    page = ready(open_page(exported(cw.explain_corpus(keywords, texts), tmp_path)))
    for section in map(page.locator, ("#recurring", "#themes")):
        assert section.locator(".cw-place").inner_text().split() == ["14", "texts"]
        section.get_by_role("button").click()
        assert page.inner_text("#found") == "1–14 of 14"


@pytest.mark.parametrize("count", [7, 15])
def test_tiles_hold_every_prediction_and_numbered_truths_are_named(count, open_page, tmp_path):
    labels = [f"kind {chr(97 + at)}" for at in range(count)]

    def model(texts):
        scores = np.array([[1 + 9 * (label in text) for label in labels] for text in texts])
        return scores / scores.sum(axis=1, keepdims=True)

    corpus = [{"text": f"Of {label}", "label": at} for at, label in enumerate(labels)]
    page = ready(open_page(exported(cw.explain_corpus(model, corpus, labels=labels), tmp_path)))
    tiles = page.locator(".cw-figures dd").filter(has_text="predicted").all_inner_texts()
    assert sum(int(each.split()[0]) for each in tiles) == count
    assert page.locator("[data-truth]").all_inner_texts() == [f"true label: {it}" for it in labels]


def test_a_listed_row_has_the_waterfall_of_its_own_page_and_a_place_in_the_address(open_page):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=["a", "b", "<i>c"])

    def risk(rows):
        return 1 / (1 + np.exp(-(rows.to_numpy() @ [2, -1, 0.5] + rows.a * rows.b)))

    def waterfall(page):
        """Return each mark's class, and its left edge and width in per cent."""
        marks = page.locator(".cw-fall:visible .cw-plot > span").evaluate_all(
            "all => all.map(it => [it.className, it.style.left, it.style.width || '0%'])"
        )
        places = [float(it.removesuffix("%")) for _, *both in marks for it in both]
        return [kind for kind, *_ in marks], places

    portfolio = cw.explain_rows(risk, table, table, adverse=1)
    worst = int(portfolio.scores.score.argmax())
    page = open_page(portfolio.to_html())
    page.select_option("#order", "most adverse first")
    page.click(".cw-entry")
    page.reload()
    page.wait_for_selector(".cw-fall")
    assert page.locator("[open] [data-id]").all_inner_texts() == [str(worst)] == ids(page)[:1]
    assert page.locator("i").count() == 0
    kinds, places = waterfall(page)
    own_kinds, own_places = waterfall(open_page(portfolio[worst].to_html()))
    assert (kinds, len(kinds)) == (own_kinds, 2 + 3 * 2 + 1)
    assert places == pytest.approx(own_places, abs=0.02)
