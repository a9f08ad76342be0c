"""Contrasts, pairs and sufficient sets as a reader meets them; and numbers and labels as shown."""

import re
from io import StringIO
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from rich.console import Console
from support import REVIEW, keywords

import chunkwise as cw
from chunkwise.cli import app
from chunkwise.views import render
from chunkwise.views.ranking import named_pairs

TICKET = "I was charged $40. It went out twice, so $80. The app crashed. Now it freezes. Bye."
LABELS = ["billing", "bug", "shipping", "praise", "other"]


def desk(texts):
    logits = np.zeros((len(texts), 5))
    logits[:, 0] = [3.0 * ("charged" in it and "twice" in it) for it in texts]
    logits[:, 1] = [2.0 * ("crash" in it or "freez" in it) for it in texts]
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


DESK = cw.load_model(desk, labels=LABELS)


def printed(e):
    console = Console(file=StringIO(), width=200)
    render.show(e, 5, console, details=True)
    return console.file.getvalue()


def test_the_page_contrasts_labels_without_scripts_and_prints_them_all(open_page):
    page = open_page(cw.explain(DESK, TICKET).to_html(), java_script_enabled=False)
    assert page.locator(".cw-lead blockquote").first.inner_text() == "I was charged $40."
    assert "With only these two sentences the label is still" in page.inner_text(".cw-enough")
    page.get_by_role("radio", name="billing against bug").check()
    values = page.locator(".cw-chart .cw-value:visible").all_inner_texts()
    assert [it.split()[0] for it in values] == ["+1.50", "+1.50", "−1.00", "−1.00", "0.00"]
    assert page.locator(".cw-legend .cw-against:visible").first.inner_text() == "for bug"
    page.emulate_media(media="print")
    chances = [f"{it} {p:.1%}" for it, p in zip(LABELS, desk([TICKET])[0], strict=True)]
    assert [it.strip() for it in page.locator("label:visible").all_inner_texts()] == chances


def test_both_needed_is_told_from_either_suffices():
    e = cw.explain(DESK, TICKET, versus="bug")
    shown = printed(e)
    assert "Both needed (+3.00, exact)" in shown
    assert "Either suffices (+2.00, exact)" in shown
    assert "+ for billing, − for bug" in shown
    assert "Other labels: bug 24.2%, shipping 3.3%, praise 3.3%, other 3.3%" in shown
    assert "With only these two sentences the label is still billing" in shown
    assert e.to_html().index("Both needed") < e.to_html().index("Either suffices")


@pytest.mark.parametrize(
    ("second", "together", "is_named"),
    [
        (2, 2, False),  # each counts for it alone, and more with the other
        (2, -1, False),
        (-2, 1, False),
        (1, -1, False),  # the weaker only repeats the stronger
        (0, -2, True),  # the second does nothing but undo the first
        (0, 3, True),
        (1, -4, True),  # each changes sides
    ],
)
def test_a_pair_is_named_only_where_it_changes_the_story(second, together, is_named):
    def score(texts):
        a, b = np.array([["One" in it, "Two" in it] for it in texts]).T
        return 1 / (1 + np.exp(-(0.5 + 2 * a + second * b + together * (a & b))))

    names = [it.name for it in named_pairs(cw.explain(score, "One. Two."))]
    assert names == ["One depends on the other"] * is_named


def test_noise_is_not_named_as_a_pair():
    rng = np.random.default_rng(0)

    def noisy(texts):
        return 1 / (1 + np.exp(-rng.normal([it.count("good") for it in texts], 0.5)))

    with pytest.warns(cw.ChunkwiseWarning, match="not deterministic"):
        e = cw.explain(noisy, "It is good. So good. Still good. Good, good.", versus=0)
    assert abs(e.pairs(1)[0].value) > 0.1 * e.values.max()
    assert named_pairs(e) == []


def test_the_sum_adds_up_as_it_is_shown():
    e = cw.explain(lambda it: [1 / (1 + np.exp(-0.104 - 1.004 * ("A" in t))) for t in it], "A. B.")
    html, rounding = e.to_html(), "The bars add up exactly before they are rounded."
    of_both_labels = ["+0.10", "+1.01", "+1.11", "−0.10", "−1.01", "−1.11"]
    assert re.findall("<dd>(.*?)<small>", html) == of_both_labels
    assert rounding in html
    assert rounding not in cw.explain(keywords, REVIEW).to_html()


def test_an_arabic_label_does_not_reorder_its_sentence():
    e = cw.explain(cw.load_model(keywords, labels=["سيء", "جيد"]), REVIEW)
    assert "becomes \u2068سيء\u2069 (" in e.to_html()


def test_a_truncated_text_is_not_called_whole():
    with pytest.warns(cw.ChunkwiseWarning):
        e = cw.explain(cw.load_model(keywords, window=12), REVIEW)
    for shown in (e.to_html(), printed(e)):
        assert "with the part that the model read" in shown
        assert "with the whole text" not in shown


def test_line_breaks_in_a_rows_text_are_not_shown_as_tags():
    table = pd.DataFrame({"x": [0.0, 1.0], "note": ["It is good.<br /><br />It is dull."] * 2})
    e = cw.explain_row(lambda it: keywords(list(it.note)), table.iloc[0], table, text="note")
    assert "br /" not in e.to_html() + printed(e)


def test_a_plot_has_the_values_and_owns_up_to_the_rest():
    figure = cw.explain(DESK, TICKET).versus("bug").plot(3)
    [axes] = figure.axes
    assert [bar.get_width() for bar in axes.patches] == pytest.approx([1.5, 1.5, -1])
    assert "Not shown: 2 other sentences, −1.00 in all" in figure.get_supxlabel()
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_the_command_draws_text_as_it_is_written(tmp_path):
    from typer.testing import CliRunner

    png, svg, text = tmp_path / "a.png", tmp_path / "a.svg", r"A good $\frac{ <b> $5. 映画 is dull."
    command = ["explain", text, "--model", "support:keywords", "--png", str(png), "--svg"]
    result = CliRunner().invoke(app, [*command, str(svg)])
    assert png.read_bytes().startswith(b"\x89PNG")
    assert {r"A good $\frac{ <b> $5.", "映画 is dull."} <= set(
        ElementTree.parse(svg).getroot().itertext()
    )
    assert result.stderr.count("drawn as boxes") == 1
    assert "its own name" in CliRunner().invoke(app, [*command, str(png)]).stderr


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_shaps_plots_name_each_chunk_once():
    import matplotlib.pyplot as plt
    import shap

    table = pd.DataFrame({"x": [0.0, 1.0], "y": [2.0, 3.0], "z": [5.0, 7.0]})
    row = cw.explain_row(lambda it: it.sum(axis=1) / 20, table.iloc[1], table, {"g": ["x", "y"]})
    assert list(row.to_shap().data) == ["x = 1; y = 3", "7"]
    shap.plots.bar(cw.explain(keywords, REVIEW).to_shap(), show=False)
    assert plt.gca().get_yticklabels()[0].get_text() == "sentence 1 = The cast is superb."
    plt.close()
