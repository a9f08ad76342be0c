"""The answer comes first, in plain words that claim no more than is known."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import REVIEW, Spy, keyword_logits, keywords

import chunkwise as cw
from chunkwise.views import blocks, palette, render
from chunkwise.views.html import templates
from chunkwise.views.wording import Wording

MODEL = cw.load_model(keywords, labels=["bad", "fine"])
JARGON = r"(?i)log-odds|shapley|baseline|E = |model call|interaction|coalition"
TICKET = "I was charged twice. Please fix it today. Thanks."
PHONE = {"width": 320, "height": 568}
# In a browser, the numbers in sight that run over two lines or past the page's edge.
BROKEN_NUMBERS = r"""() => {
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), broken = [];
  const numbers = /[+−]?\d[\d,.]+/g;
  while (texts.nextNode()) for (const number of texts.currentNode.data.matchAll(numbers)) {
    const range = new Range();
    range.setStart(texts.currentNode, number.index);
    range.setEnd(texts.currentNode, number.index + number[0].length);
    const boxes = [...range.getClientRects()];
    if (boxes.length > 1 || boxes.some(it => it.right > innerWidth)) broken.push(number[0]);
  }
  return broken;
}"""


def tags(texts):
    logits = [[6 * ("charged" in it) - 2, 3 * ("today" in it) - 2, -3] for it in texts]
    return 1 / (1 + np.exp(-np.array(logits)))


TAGS = cw.load_model(tags, labels=["billing", "urgent", "spam"], multi_label=True)


def flat(text):
    return " ".join(str(text).split())


def with_estimates(*estimates):
    e = cw.explain(MODEL, "It is superb. " + "It is long. " * (len(estimates) - 1))
    pairs = zip(e.chunks, estimates, strict=True)
    chunks = tuple(replace(it, value=value, stderr=error) for it, (value, error) in pairs)
    return replace(e, outcomes=tuple(replace(it, chunks=chunks) for it in e.outcomes), exact=False)


def test_print_gives_the_decision_what_decided_it_and_the_check():
    e = cw.explain(MODEL, REVIEW)
    assert flat(e).startswith(
        "The model says fine (probability 81.8%) "
        "What counts most for fine is this sentence: “The cast is superb.” "
        "Without this sentence the label becomes bad (81.8%). "
        "With only this sentence the label is still fine (95.3%). "
        "Checked by cutting the text and asking the model again. Rank"
    )
    assert not re.search(f"{JARGON}|details", str(e))
    assert repr(e).startswith("<Explanation of 'fine'")


def test_printing_a_row_does_not_call_the_model():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 6)), columns=list("abcdef"))
    calls = Spy(len)

    def risk(rows):
        calls([len(rows)])
        return 1 / (1 + np.exp(-np.tanh(rows.sum(axis=1))))

    e = cw.explain_row(risk, table.iloc[0], table, {"debts": [*"abc"], "assets": [*"def"]})
    before = len(calls.batches)
    assert "debts" in str(e)
    assert len(calls.batches) == before
    e.to_html()
    assert len(calls.batches) > before


def test_the_command_prints_the_method_only_when_asked(command):
    asked = "explain", REVIEW, "--model", "support:keywords"
    plain, detailed = command(*asked)[1], command(*asked, "--details")[1]
    assert not re.search(JARGON, plain)
    assert plain.endswith("Method and figures: add --details.\n")
    assert all(word in flat(detailed) for word in ("log-odds", "baseline", "E = ", "model calls"))
    assert "--details" not in detailed


@pytest.mark.parametrize(
    ("estimates", "claim", "named"),
    [
        ([(3, 0.1), (1, 0.1), (-5, 0.1)], "What counts most for fine is this sentence:", [3]),
        ([(3, 0.3), (2.5, 0.3), (1, 0.1)], "is a tie between these two sentences:", [3, 2.5]),
        ([(3, 0), (2.999, 0), (1, 0)], "is a tie between these two sentences:", [3, 2.999]),
        ([(1, 0.1), (2, 1.5), (0, 0.1)], "is a tie between these two sentences:", [1, 2]),
        ([(0.02, 0), (0, 0), (-5, 0)], "What counts most for fine is this sentence:", [0.02]),
        ([(1, 0.2)] * 4, "Too many sentences are close to tell which counts most for fine.", []),
        ([(1, 0.6), (-2, 0.1)], "No sentence clearly counts for fine.", []),
    ],
)
def test_nothing_is_called_strongest_unless_the_intervals_allow(estimates, claim, named):
    [said] = Wording(with_estimates(*estimates)).decided()
    assert said.claim.endswith(claim)
    assert [chunk.value for chunk in said.chunks] == named


def test_a_label_that_was_asked_about_leads_and_is_the_one_checked(open_page):
    e = cw.explain(TAGS, TICKET, label="urgent")
    assert (e.predicted, e.checked_label, e.flip.chunks) == ("billing", "urgent", (1,))
    assert e.flip.probability == pytest.approx(tags(["I was charged twice. Thanks."])[0, 1])
    page = open_page(cw.Explanation.from_json(e.to_json()).to_html())
    assert page.inner_text("h1") == "The model says urgent probability 73.1%; also billing"
    assert flat(page.inner_text(".cw-lead")).startswith(
        "What counts most for urgent is this sentence: Please fix it today. "
        "Without this sentence the label urgent no longer applies (11.9%)."
    )
    assert "billing" not in page.inner_text(".cw-lead")


def test_a_label_that_is_not_given_is_said_not_to_be():
    said = flat(cw.explain(TAGS, "I was charged. Thanks.", label="urgent"))
    assert said.startswith("The model does not say urgent (probability 11.9%; it says billing)")
    assert "Without" not in said
    said = flat(cw.explain(MODEL, REVIEW, label="bad"))
    assert said.startswith(
        "The model does not say bad (probability 18.2%; it says fine) "
        "What counts most against bad is this sentence: “The cast is superb.” "
        "Without this sentence the label becomes bad (81.8%). "
        "Checked by cutting the text and asking the model again. "
        "What counts most for bad is this sentence: “The end is awful.”"
    )


def test_a_label_that_the_text_argues_against_is_put_down_to_the_model():
    leaning = cw.load_model(lambda texts: 6 + keyword_logits(texts), outputs="logits")
    assert flat(cw.explain(leaning, "It is awful. It is good.")).startswith(
        "The model says 1 (probability 99.3%) The model leans toward 1 even with every sentence "
        "hidden. The text as a whole counts against that label, but not enough to change it."
    )


def test_placeholder_labels_come_with_how_to_name_them(command):
    asked = "explain", REVIEW, "--model", "support:keywords", "--labels"
    assert "the labels' names in --labels" in flat(command(*asked, "LABEL_0,LABEL_1")[1])
    assert "Note" not in command(*asked, "bad,fine")[1]


def test_a_result_and_its_page_name_their_document(command, tmp_path, open_page):
    file, html = tmp_path / "From Ann & Bo.txt", tmp_path / "why.html"
    file.write_text(REVIEW)
    asked = "explain", "--file", file, "--model", "support:keywords", "--html", html, "--json"
    assert cw.Explanation.from_json(command(*asked)[1]).title == file.name
    assert command(*asked)[0] == 0  # it is still known for an explanation's page
    page = open_page(html.read_text(encoding="utf-8"))
    assert file.name in page.title()
    assert re.fullmatch(f"{file.name} · Model: .*keywords", page.inner_text(".chunkwise > p"))


def test_a_long_text_s_answer_warning_and_chart_come_before_it(open_page):
    text = f"{'It is long and it goes on. ' * 50}\n\n" * 8 + REVIEW + " It is not read." * 5
    with pytest.warns(cw.ChunkwiseWarning):
        e = cw.explain(cw.load_model(keywords, window=2818), text, by="paragraph")
    page = open_page(e.to_html(), viewport={"width": 1280, "height": 800})
    tops = [
        page.locator(f"{each}:visible").first.bounding_box()["y"]
        for each in ("h1", ".cw-lead", ".cw-note", ".cw-bar", ".cw-text")
    ]
    assert tops == sorted(tops)
    assert tops[3] < 800
    assert not re.search(JARGON, page.inner_text("body"))
    page.get_by_text("Method and figures").locator("visible=true").click()
    assert "Shapley" in page.inner_text("body")
    assert "did not read" in str(e)
    assert len(str(e).splitlines()) < 40


def test_a_note_cannot_be_folded_away():
    with pytest.raises(ValueError, match="never folded"):
        blocks.details(blocks.View(is_page=True), [blocks.Notes(["Beware."])])


@pytest.mark.parametrize("size", [-70_269.88, 4.1e9])
def test_numbers_stay_whole_on_a_phone(open_page, size):
    model = cw.load_model(lambda texts: size * keyword_logits(texts), outputs="scores")
    table = pd.DataFrame({"rooms": [0.0, 3.0], "age": [1.0, 0.0]})
    row = cw.explain_row(
        lambda it: size * it.sum(axis=1), table.iloc[1], table.iloc[:1], scale="score"
    )
    for e in (cw.explain(model, REVIEW), row):
        page = open_page(e.to_html().replace("<details", "<details open"), viewport=PHONE)
        assert f"{abs(3 * size):,.2f}" in page.inner_text("body")
        assert page.evaluate(BROKEN_NUMBERS) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


@pytest.mark.parametrize(
    ("text", "direction"),
    [
        ("WiFi لا يعمل في الغرفة أبدا superb. الموظفون لطفاء جدا.", "rtl"),
        ("مرحبا is all that the superb clerk could say. We left.", "ltr"),
    ],
)
def test_a_text_runs_the_way_of_most_of_its_letters(open_page, text, direction):
    page = open_page(cw.explain(MODEL, text).to_html())
    for each in (".cw-text", ".cw-lead blockquote", ".cw-quote bdi"):
        shown = page.locator(f"{each}:visible").first
        assert shown.evaluate("it => getComputedStyle(it).direction") == direction


def test_pages_have_the_palette_of_plots():
    css = templates().get_template("base.css").render()
    for side, colour in palette.COLOURS.items():
        assert f"--{side}: {' '.join(map(str, bytes.fromhex(colour[1:])))};" in css


def test_a_notebook_gets_no_list_that_needs_a_script(monkeypatch):
    listing = blocks.Listing("rows", "", [], "")
    monkeypatch.setattr(render, "_report", lambda *_, **__: blocks.Report("", "", [listing]))
    drawn = render.Drawn()._repr_html_()
    assert "The saved page also lists the rows" in drawn
    assert "<input" not in drawn
