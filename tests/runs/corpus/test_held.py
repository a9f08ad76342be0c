"""What was held in place is in no theme, so themes, reports and comparisons say that it was."""

import numpy as np
from shortcuts import filler

import chunkwise as cw

_RNG = np.random.default_rng(0)
MAILS = [f"{filler(_RNG)}\n\n" + "Sent from my phone" * (at % 2) for at in range(10)]


def by_footer(texts):
    return [0.9 if "phone" in "".join(text) else 0.2 for text in texts]


def test_a_footer_that_is_held_does_not_vanish_without_a_word(tmp_path):
    plain = cw.explain_corpus(by_footer, MAILS).themes()
    assert (plain[0].name, plain.notes) == ("Sent from my phone", ())
    run = cw.explain_corpus(by_footer, MAILS, hold=["quoted", "signature"])
    themes = run.themes()
    held, absent = themes.notes
    assert list(themes) == []
    assert "in no theme: every signature (in 5 documents)." in held
    assert absent == "No quoted reply was found to hold in place."
    assert held in repr(themes)
    assert held in run.export(tmp_path / "report.html")
    on_a_page = held.replace("`hold=`", "<code>hold=</code>")
    assert on_a_page in (tmp_path / "report.html").read_text("utf-8")
    comparison = cw.compare(run, run)
    assert held in comparison.notes
    assert on_a_page in comparison.to_html()


def test_so_is_the_side_of_a_pair_that_is_fixed():
    pairs = [{"text": "Which phone?", "reply": filler(_RNG)} for _ in range(3)]
    [note] = cw.explain_corpus(by_footer, pairs, pair_column="reply", fixed="first").themes().notes
    assert "in no theme: the first text of each pair." in note


def test_and_what_a_splitter_leaves_out():
    run = cw.explain_corpus(by_footer, MAILS, by=lambda text: [(0, text.index(".") + 1)])
    [note] = run.themes().notes
    assert "leaves out of its chunks (in 5 documents)" in note
