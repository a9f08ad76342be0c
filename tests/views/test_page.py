"""The page, in real Chromium."""

import re

import pytest
from support import REVIEW, keywords, saturating

import chunkwise as cw

MODEL = cw.load_model(keywords, labels=["bad", "fine"])
NASTY = "BP <90 & falling <!-- see <b>note</style><script>alert(1)</script>\"' {{7*7}}"


def visible(page, selector):
    return page.locator(f"{selector}:visible")


def style(locator, name):
    return locator.first.evaluate("(node, name) => getComputedStyle(node)[name]", name)


def luminance(colour):
    channels = [int(each) / 255 for each in re.findall(r"\d+", colour)[:3]]
    return sum(w * c**2.2 for w, c in zip((0.2126, 0.7152, 0.0722), channels, strict=True))


def test_it_shows_the_verdict_the_text_the_chart_and_the_sum(open_page):
    page = open_page(cw.explain(MODEL, REVIEW).to_html())
    assert page.locator("h1").inner_text() == "The model says fine probability 81.8%"
    assert "Without this sentence the label becomes bad" in page.locator(".cw-flip").inner_text()
    assert page.locator(".cw-lead blockquote").all_inner_texts() == ["The cast is superb."]
    assert visible(page, ".cw-text").inner_text() == REVIEW
    visible(page, ".cw-details > summary").click()
    sums = visible(page, ".cw-figures dd").all_inner_texts()
    assert [each.split()[0] for each in sums] == ["0.00", "+1.50", "+1.50"]
    superb, awful = (visible(page, ".cw-bar").nth(at).bounding_box() for at in (0, 1))
    assert superb["width"] / awful["width"] == pytest.approx(3 / 2, rel=0.02)
    assert awful["x"] + awful["width"] == pytest.approx(superb["x"], abs=1)


def test_the_label_switch_works_without_scripts(open_page):
    page = open_page(cw.explain(MODEL, REVIEW).to_html(), java_script_enabled=False)
    assert visible(page, ".cw-text .cw-for").first.inner_text() == "The cast is superb."
    page.get_by_role("radio", name="bad").check()
    assert visible(page, ".cw-panel").count() == 1
    assert visible(page, ".cw-text .cw-against").first.inner_text() == "The cast is superb."


def test_estimates_have_whiskers_and_ties(open_page):
    text = " ".join(f"Part {at} is {word}." for at, word in enumerate(["good", "dull"] * 5))
    page = open_page(cw.explain(saturating, text, budget=40).to_html())
    assert visible(page, ".cw-whisker").count() == 10
    assert visible(page, ".cw-place").first.inner_text().split() == ["1–5", "tie"]


def test_a_refined_chunk_opens(open_page):
    page = open_page(cw.explain(MODEL, REVIEW, refine=1).to_html())
    children = visible(page, ".cw-parts > .cw-line .cw-quote")
    assert children.count() == 0
    visible(page, ".cw-parts summary").click()
    assert children.all_inner_texts() == ["The", "cast", "is", "superb", "."]


def test_users_text_stays_text(open_page):
    text = f"{NASTY} is superb.\n\nQuoted $40 but billed $75. 我被多扣款了。请退款！"
    page = open_page(cw.explain(cw.load_model(keywords, labels=["x", NASTY]), text).to_html())
    assert visible(page, ".cw-text").inner_text() == text
    assert page.locator("h1 strong").inner_text() == NASTY
    assert NASTY in page.title()
    assert page.locator("script, b").count() == 0


def test_unread_text_is_drawn_as_unread(open_page):
    with pytest.warns(cw.ChunkwiseWarning):
        page = open_page(cw.explain(cw.load_model(keywords, window=15), REVIEW).to_html())
    assert visible(page, ".cw-text .cw-unread").inner_text() == "The music is good."
    assert visible(page, ".cw-line").count() == 4
    assert "did not read 18" in page.locator(".cw-note").first.inner_text()


def test_it_fits_a_phone(open_page):
    model = cw.load_model(keywords, labels=["no" * 60, "yes" * 40])
    html = cw.explain(model, REVIEW + " " + "x" * 300).to_html()
    page = open_page(html, viewport={"width": 320, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    assert visible(page, ".cw-plot").first.bounding_box()["width"] > 100


def test_dark_mode_is_dark_and_prints_light(open_page):
    page = open_page(cw.explain(MODEL, REVIEW).to_html(), color_scheme="dark")
    root = page.locator(".chunkwise")
    assert luminance(style(root, "backgroundColor")) < 0.05 < 0.7 < luminance(style(root, "color"))
    page.emulate_media(media="print")
    assert luminance(style(root, "color")) < 0.05
    assert visible(page, ".cw-switch input").count() == 0
    assert visible(page, ".cw-panel").count() == 1


def test_direction_does_not_depend_on_colour(open_page):
    page = open_page(cw.explain(MODEL, REVIEW).to_html())
    lines = [
        style(visible(page, f".cw-text .cw-{way}"), "borderBottomStyle")
        for way in ("for", "against")
    ]
    assert lines == ["solid", "dashed"]


def test_notebook_outputs_keep_to_themselves(open_page):
    fragment = cw.explain(MODEL, REVIEW)._repr_html_()
    bare = open_page("<!doctype html><h1>Mine</h1>")
    page = open_page(f"<!doctype html><meta charset=utf-8><h1>Mine</h1>{fragment}{fragment}")
    assert style(page.locator("h1"), "font") == style(bare.locator("h1"), "font")
    page.get_by_role("radio", name="bad").first.check()
    legends = visible(page, ".cw-legend").all_inner_texts()
    assert [each.split()[1] for each in legends] == ["bad", "bad", "fine", "fine"]
    assert page.locator(".mathjax_ignore.tex2jax_ignore .cw-text").count() == 4
