"""A shortcut is stronger, weaker, gone or reversed, in words that match its bars; and the gate."""

import json

import numpy as np
import pytest
from footers import FOOTER, LABELS, tickets, weighing
from scipy.special import softmax
from support import ROOT, shape_of

import chunkwise as cw
from chunkwise.runs.compare.differences import verdict_on

TICKETS = tickets(36)


@pytest.fixture(scope="module")
def runs():
    options = {"labels": LABELS, "progress": False}
    return {
        weight: cw.explain_corpus(weighing(weight), TICKETS, name=f"at {weight}", **options)
        for weight in (10, 0.9, 0, -5)
    }


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        (-0.98, -1.7, "stronger"),
        (-0.2, 2, "stronger"),
        (2, 1, "weaker"),
        (-2, -0.3, "weaker"),
        (2, -0.1, "gone"),
        (2, -0.4, "gone"),
        (2, -0.6, "reversed"),
        (-1, 2, "reversed"),
    ],
)
def test_the_word_goes_by_size_and_side(before, after, verdict):
    assert verdict_on(before, after) == verdict


@pytest.mark.parametrize(
    ("old", "new", "verdict", "said"),
    [
        (10, 0, "gone", "is gone. It counted for “complaint” in 18 documents"),
        # Under a tenth of the effect is left, but that still decides a third of its documents.
        (10, 0.9, "weaker", "Cutting it changed 12 of 18 decisions, and now changes 6 of 18."),
        (0.9, 10, "stronger", "is stronger. It counts for “complaint” in 18 documents"),
        (10, -5, "reversed", "It counted for “complaint”, and now for “fine”"),
    ],
)
def test_a_planted_footer(old, new, verdict, said, runs):
    c = cw.compare(runs[old], runs[new])
    [theme] = c.themes
    assert (theme.name, theme.verdict) == (FOOTER, verdict)
    assert said in " ".join(str(c).split())
    assert said in c._repr_html_()


def test_what_may_still_decide_is_not_gone_and_no_guess_is_counted(runs):
    unchecked = cw.explain_corpus(weighing(0.9), TICKETS, labels=LABELS, check_themes=0)
    [theme] = cw.compare(runs[10], unchecked).themes
    assert (theme.verdict, theme.decided_before, theme.decided_after) == ("weaker", (12, 18), None)


def test_gone_is_not_said_without_saying_that_nothing_checked_it(runs):
    unchecked = cw.explain_corpus(weighing(10), TICKETS, labels=LABELS, check_themes=0)
    said = "in 18 documents. The later run did not check it"
    assert said in " ".join(str(cw.compare(unchecked, runs[0])).split())


def test_the_gate(runs, command):
    folders = runs[0].folder, runs[0.9].folder  # 6 of 36 change
    status, _, err = command("compare", *folders, "--fail-above", "0.16")
    assert (status, "6 of 36 decisions changed" in err) == (4, True)
    assert command("compare", *folders, "--fail-above", "0.17")[0] == 0
    assert command("compare", *folders, "--fail-above", "17")[0] == 1
    sample = json.loads((ROOT / "tests" / "formats" / "comparison-2.json").read_text())
    assert shape_of(sample) <= shape_of(json.loads(command("compare", *folders, "--json")[1]))


def test_what_the_second_run_lacks_counts_against_the_gate(runs):
    part = cw.explain_corpus(weighing(0.9), TICKETS[:2], labels=LABELS, progress=False)
    c = cw.compare(runs[0], part)
    assert (c.flipped, c.missing) == (0, 34)
    assert "34 more are not explained in both runs" in c.objections(0.5)[0]
    assert cw.compare(part, runs[0]).objections(0) == []  # the corpus has grown


def test_an_unfinished_first_run_does_not_pass_on_the_little_that_it_has(runs):
    begun = cw.explain_corpus(weighing(0), TICKETS, labels=LABELS, progress=False, max_calls=60)
    c = cw.compare(begun, runs[0.9])
    assert (c.flipped, c.missing) == (0, begun.counts["waiting"])
    assert "not explained in both runs" in c.objections(0.1)[0]


def test_one_shortcut_has_one_colour_and_every_name_opens(runs, open_page):
    page = open_page(cw.compare(runs[0.9], runs[10]).to_html())
    assert page.title().startswith("From at 0.9 to at 10, on 36 documents")
    assert "log-odds" not in page.inner_text("main")
    page.wait_for_selector("#documents li")
    named = page.locator("#movers a").first.inner_text()
    page.locator("#movers a").first.click()
    assert page.locator("[open] [data-id]").all_inner_texts() == [named]
    bars = []
    for name in (named, "t1", "t3", "t5"):  # whose decisions differ, and stay or change
        page.goto(f"{page.url.partition('#')[0]}#doc={name}")
        page.wait_for_selector(".cw-opened .cw-value")
        bars += page.locator(".cw-value:visible").all_inner_texts()
        assert page.locator(".cw-bar-against:visible").count() == 0
    assert set(bars) == {"+0.90 → +10.00"}
    page.select_option("#flag", "now wrong")
    assert page.inner_text("#found") == "1–6 of 6"
    page.fill("#search", "t5")
    assert page.locator("[data-id]").all_inner_texts() == ["t5"]


def test_of_several_labels_each_has_its_own_chart_and_every_name_opens(open_page):
    cues = {"billing": "I was charged twice.", "delivery": "The van never came.", "other": None}

    def run(*weights):
        def model(texts):
            held = np.array([[str(cue) in text for cue in cues.values()] for text in texts])
            return softmax(held * [*weights, 0] + [0, 0, 1], axis=1)

        corpus = [f"Order {at} was a lamp. {[*cues.values()][at % 2]}" for at in range(16)]
        return cw.explain_corpus(model, corpus, labels=list(cues), progress=False, check_themes=0)

    page = open_page(cw.compare(run(6, 2), run(3, 7)).to_html())
    page.wait_for_selector("#documents li")
    legends = page.locator("#trends .cw-legend").all_inner_texts()
    charts = page.locator("#trends .cw-legend + *").all_inner_texts()
    assert [("delivery" in it, "billing" in it) for it in legends] == [(True, False), (False, True)]
    assert [("stronger" in it, "weaker" in it) for it in charts] == [(True, False), (False, True)]
    links = page.locator("#movers a").all()
    assert len(links) == 2
    for link in links:
        link.click()
        assert page.locator("[open] [data-id]").all_inner_texts() == [link.inner_text()]
