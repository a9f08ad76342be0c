import io

import numpy as np
import pandas as pd
import pytest
from rich.console import Console
from support import REVIEW, keyword_logits, keywords

import chunkwise as cw
from chunkwise.views.ranking import rank
from chunkwise.views.render import show


def shown(explanation, **options):
    console = Console(file=io.StringIO(), width=100, **{"color_system": None, **options})
    show(explanation, 5, console, details=True)
    return console.file.getvalue()


def flat(explanation):
    return " ".join(shown(explanation).split())


def test_it_tells_the_whole_story():
    output = flat(cw.explain(cw.load_model(keywords, labels=["bad", "fine"]), REVIEW))
    for part in (
        "The model says fine (probability 81.8%)",
        "The cast is superb. [+3.00] The plot is dull. [−0.50] It is long. The end",
        "1 +3.00 exact The cast is superb. 2 −2.00 exact The end is awful.",
        "fine: baseline 0.00 (50.0%) with every sentence hidden; score +1.50 (81.8%)",
        "“The cast is superb.” Without this sentence the label becomes bad (81.8%).",
    ):
        assert part in output


def test_for_and_against_have_their_colours():
    output = shown(cw.explain(keywords, REVIEW), color_system="truecolor", no_color=False)
    assert "48;2;98;172;235mThe cast is superb." in output
    assert "48;2;242;158;66mThe end is awful." in output


def test_markup_and_escapes_stay_literal_and_harmless():
    nasty = "[bold]x[/] :smile: \x1b[2J\x9b\u202e\ud800"
    model = cw.load_model(keywords, labels=["other", nasty])
    output = shown(cw.explain(model, f"{nasty} is superb. It is dull."))
    assert output.count("[bold]x[/] :smile: ␛[2J���") >= 4
    assert not set(output) & set("\x1b\x9b\u202e\ud800")


def test_an_extreme_baseline_is_explained():
    model = cw.load_model(lambda texts: 6.2 + keyword_logits(texts), outputs="logits")
    output = flat(cw.explain(model, "It is awful. It is dull."))
    assert "baseline +6.20 (99.8%)" in output
    assert "leans toward 1 even with every sentence hidden" in output


def test_every_label_that_applies_is_named():
    model = cw.load_model(lambda texts: [[0.9, 0.8, 0.1]] * len(texts), labels=["a", "b", "c"])
    assert flat(cw.explain(model, REVIEW)).startswith(
        "The model says a (probability 90.0%; also b)"
    )


def test_a_constant_model_has_no_ranking():
    output = flat(cw.explain(lambda texts: [0.7] * len(texts), REVIEW))
    assert "No sentence changes the model's score" in output
    assert "Rank" not in output


def test_unread_text_is_marked():
    with pytest.warns(cw.ChunkwiseWarning):
        output = flat(cw.explain(cw.load_model(keywords, window=15), REVIEW))
    assert "[unread, 18 characters: The music is good.]" in output


def test_a_plain_score_has_no_label_to_flip():
    output = flat(cw.explain(cw.load_model(keyword_logits, outputs="scores"), REVIEW))
    assert output.startswith("The model gives a score of +1.50")
    assert "label" not in output


@pytest.mark.parametrize(
    ("estimates", "places"),
    [
        ([(3, 0.1), (-2, 0.1), (1, 0.1)], ["1", "2", "3"]),
        ([(3, 0.2), (2.4, 0.2), (1.8, 0.2), (0.3, 0.2)], ["1–2", "1–3", "2–3", "–"]),
        ([(3, 0), (2.999, 0), (0, 0)], ["1–2", "1–2", "–"]),
    ],
)
def test_overlapping_intervals_are_ties(estimates, places):
    chunks = [cw.Chunk(0, 1, "x", value, stderr) for value, stderr in estimates]
    assert [row.place for row in rank(chunks, 3)] == places


def test_a_row_has_its_decision_its_reasons_and_every_group():
    table = pd.DataFrame(0.0, index=range(2), columns=list("abcdefgh"))
    groups = {"debt": {"columns": ["a", "b"], "wording": "[red]Too much debt"}}
    row = dict.fromkeys(table, 0.1) | {"b": 2.0}

    def risk(rows):
        return 1 / (1 + np.exp(2 - rows.sum(axis=1)))

    output = flat(cw.explain_row(risk, row, table, groups, cutoff=0.3, adverse=1))
    assert output.startswith("Declined: 67% against a cut-off of 30%")
    assert "declining 1. [red]Too much debt (debt, +2.10): b = 2 2. c (+0.10): c = 0.1" in output
    assert "baseline −2.00 (the background's mean log-odds, which is not its" in output
    assert ("exact h" in output, "└ b" in output, "└ c" in output) == (True, True, False)
    assert "With typical values for debt, it would be approved, at 20% against" in output
