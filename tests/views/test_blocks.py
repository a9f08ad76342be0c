"""The blocks and their two renderers, and a new report built from them."""

import io
import subprocess
import sys
from dataclasses import dataclass
from typing import get_args

import numpy as np
import pandas as pd
import pytest
from markupsafe import escape
from rich.console import Console
from sklearn.linear_model import LogisticRegression
from support import REVIEW, keywords

import chunkwise as cw
from chunkwise.errors import brief, describe
from chunkwise.explanation.parts import Chunk
from chunkwise.metrics.intervals import Interval
from chunkwise.options import naming_flags
from chunkwise.views import blocks as b
from chunkwise.views import html as templating
from chunkwise.views import render, terminal
from chunkwise.views.numbers import NumberFormat, decimals_for

HEADINGS = ["", "sentence SHAP", "indirect SHAP", "token SHAP", "sentence IG", "token IG"]
CELLS = ["by construction", "unclear", "−1,234,567.89", "by construction", "by construction"]
NASTY = "<img src=x>[bold]\x1b[2J\u202e\u2068"

# The whole of a new report, as docs/development.md describes it.
NEW_REPORT = """
from chunkwise.views.blocks import Bar, Bars, Notes, Paragraph, Report, Section, name
from chunkwise.views.numbers import NumberFormat


def report(result, view):
    number = NumberFormat(2, signed=True)
    bars = [Bar(name(text), value, number(value)) for text, value in result.effects.items()]
    blocks = [
        Paragraph(f"{len(bars)} phrases were cut.", "answer"),
        Section("Effects", [Bars(bars)], "Bars to the right raise the score."),
        Notes(result.notes),
    ]
    return Report("Phrases", "Does it rely on this?", blocks)
"""


@dataclass
class Phrases:
    effects: dict
    notes: list


def printed(blocks, width=100):
    console = Console(file=io.StringIO(), width=width)
    terminal.print_report(b.Report("", "", blocks), console)
    return console.file.getvalue()


def as_html(blocks):
    return templating.fragment(b.Report("", "", blocks), styled=False)


def test_a_new_report_is_one_file_and_one_row(tmp_path, monkeypatch, capsys, open_page):
    (tmp_path / "phrases_report.py").write_text(NEW_REPORT)
    monkeypatch.syspath_prepend(tmp_path)
    result = Phrases({"<b>Sent</b> from": 3.0, "Regards": -1.5}, ["It is a small sample."])
    with pytest.raises(TypeError, match="no report on a Phrases"):
        render.to_html(result)
    monkeypatch.setitem(render.REPORTS, "Phrases", "phrases_report")

    render.show(result)
    assert [line.rstrip() for line in capsys.readouterr().out.splitlines()] == [
        "2 phrases were cut.",
        "",
        "Effects",
        "+3.00  <b>Sent</b> from",
        "−1.50  Regards",
        "",
        "Note: It is a small sample.",
    ]
    page = open_page(render.to_html(result))
    assert page.title() == "Phrases · chunkwise"
    assert page.locator(".cw-quote").all_inner_texts() == list(result.effects)
    up, down = (bar.bounding_box() for bar in page.locator(".cw-bar").all())
    assert up["width"] / down["width"] == pytest.approx(2, rel=0.02)
    assert down["x"] + down["width"] == pytest.approx(up["x"], abs=1)


def test_every_block_has_both_renderers_and_keeps_text_as_text():
    bar = b.Bar(NASTY, 1, NASTY, NASTY, detail=NASTY, place=NASTY)
    inner = [b.Paragraph([b.strong(NASTY), b.Span(NASTY, "choice", NASTY[:11]), b.Message(NASTY)])]
    segment = b.Segment(NASTY, "for", Chunk(0, 1, NASTY, 1.0, 0.0), 1)
    items = [b.Item([segment]), b.Item([segment], 1), b.Item([segment], 2, NASTY, NASTY)]
    field = b.Field(items, NASTY, NASTY)
    effects = {(0, 1): [b.Effect(0, "for", 1, NASTY, NASTY)]}
    parts = {0: (NASTY, [((0, 1), NASTY)])}
    context = b.Context([field], effects, parts, (NASTY, NASTY), NASTY, NASTY)
    everywhere = [
        b.Texts([field]),
        b.Statements(
            NASTY, [b.Choice([NASTY] * 3, "model", NASTY, NASTY, inner)], 0, context, NASTY
        ),
        *inner,
        b.Quote(NASTY),
        b.Notes([NASTY]),
        b.Numbered([NASTY]),
        b.Section(NASTY, inner, NASTY),
        b.Box(inner),
        b.Fold(NASTY, inner),
        b.Multiples({NASTY: inner[0]}),
        b.Switch([b.Panel(NASTY, inner), b.Panel(NASTY, inner, NASTY)], 0, NASTY, NASTY),
        b.Legend((NASTY, NASTY), has_unclear=True),
        b.Figures([(NASTY, NASTY, NASTY)]),
        b.Table([NASTY, NASTY], [b.Row(NASTY, [b.Cell(NASTY, NASTY)])], caption=NASTY),
        b.Bars([bar], [NASTY] * 4),
        b.Waterfall(bar, [bar], bar),
        b.Highlights([field], NumberFormat(1), lambda _: "exact", (NASTY, NASTY), NASTY),
    ]
    only_on_a_page = [
        b.Histograms({NASTY: [1, 2]}),
        b.Strips({NASTY: ([0, 1], Interval(0.5, 0, 1, 2))}, NumberFormat(1)),
        b.Listing("rows", "", [b.Filter("a", "a", "A", "labels", {"": NASTY})], ""),
    ]
    assert {*map(type, everywhere + only_on_a_page), b.Embedded} == set(get_args(b.Block))
    for block in everywhere + only_on_a_page:
        html, text = as_html([block]), printed([block], width=200)
        assert "&lt;img src=x&gt;[bold]␛[2J��" in html
        assert "<img" not in html
        assert ("<img src=x>[bold]␛[2J��" in text) == (block in everywhere)
        assert not set(html + text) & set("\x1b\u202e\u2068")


def test_an_argument_is_a_flag_in_a_command_and_code_elsewhere():
    notes = [b.Notes(['Raise `budget=`, or give `long="<cut>"`. It says `<b>`.'])]
    assert "Raise <code>budget=</code>, or give <code>long=&#34;&lt;cut" in as_html(notes)
    with naming_flags({"budget": "--budget"}):
        assert "Raise --budget, or give <code>long=" in as_html(notes)
        assert "It says `&lt;b&gt;`." in as_html(notes)
        assert printed(notes).startswith('Note: Raise --budget, or give `long="<cut>"`.')


@pytest.mark.parametrize(
    "quotation",
    [
        brief("use `budget=3`"),
        brief("it's `budget=3`"),
        brief("`budget=3` and much more", 16),
        "“`budget=3`”",
        f"({describe(ValueError('set `budget=3`'))})",
    ],
)
def test_what_a_note_quotes_is_never_taken_for_an_argument(quotation):
    notes = [b.Notes([f"The model's column has {quotation}; raise `budget=`."])]
    assert f"{escape(quotation)}; raise <code>budget=</code>." in as_html(notes)
    with naming_flags({"budget": "--budget"}):
        assert f"{escape(quotation)}; raise --budget." in as_html(notes)
        assert f"{quotation}; raise --budget." in printed(notes)


def test_a_scorecard_leaves_the_names_of_its_target_and_label_alone(capsys):
    x = np.random.default_rng(0).normal(size=60)
    table = pd.DataFrame({"x": x, "y": x[::-1], "`seed=1`": np.where(x > 0, "`row=2`", "no")})
    model = LogisticRegression().fit(table[["x", "y"]], table["`seed=1`"])
    card = cw.score(table, "`seed=1`", model=model, positive="`row=2`", progress=False)
    with naming_flags({"seed": "--seed", "row": "--row"}):
        render.show(card)
        views = [" ".join(capsys.readouterr().out.split()), card.to_html()]
    for view in views:
        assert "that `seed=1` is `row=2`" in view
        assert "drawn at random (see --row)" in view


def test_a_text_s_page_compiles_one_file_of_macros(monkeypatch):
    """Compiling takes most of the time of a process's first page."""
    monkeypatch.setattr(templating, "_MACRO_FILES", ("blocks.html",))
    templating._macro.cache_clear()
    assert "What mattered most" in cw.explain(keywords, REVIEW, refine=1).to_html()


@pytest.mark.parametrize("width", [74, 80, 91, 100])
def test_no_word_or_number_is_broken_if_all_can_fit(width):
    table = b.Table(HEADINGS, [b.Row("Same on a rerun", list(map(b.Cell, CELLS)))])
    words = " ".join(["Checks", *HEADINGS, "Same on a rerun", *CELLS]).split()
    assert sorted(printed([b.Section("Checks", [table])], width).split()) == sorted(words)


def test_numbers():
    signed = NumberFormat(2, signed=True)
    assert list(map(signed, [1234.5, -0.126, -0.004, 0.004])) == [
        "+1,234.50",
        "−0.13",
        "0.00",
        "0.00",
    ]
    assert NumberFormat(0, factor=100).interval(-0.052, 0.3) == "−5 to 30"
    assert [decimals_for(it, digits=2) for it in (500, 0.05, 0.001, 1e-9, 0)] == [2, 3, 4, 6, 2]


def test_views_load_only_when_they_are_called():
    program = (
        "import sys, chunkwise as cw\n"
        "model = lambda texts: [0.2 + 0.5 * ('good' in it) for it in texts]\n"
        "e = cw.explain(model, 'So good. We left.')\n"
        "before = set(sys.modules)\n"
        "e.to_html()\n"
        "heavy = {'pandas', 'scipy', 'torch', 'matplotlib'}\n"
        "print('jinja2' in before, sorted(heavy & (set(sys.modules) - before)))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("False []\n", "")
