"""A shortcut is stronger, weaker, gone or reversed, in words that match its bars; and the gate."""

import json

import pytest
from footers import FOOTER, LABELS, tickets, weighing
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
    assert "34 more are missing from the second run" in c.objections(0.5)[0]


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
