"""Fields, lists and chats in every view of an explanation."""

import io
import json

import numpy as np
import pytest
from rich.console import Console

import chunkwise as cw
from chunkwise.views.render import show

WEIGHTS = {"refund": 2.0, "Thanks": -0.5, "Twice": 1.0, "gold": 0.25, "Ann won": 3.0, "swear": 2.0}
TICKET = {
    "subject": "Twice charged",
    "body": "I want a refund. Thanks.",
    "tier": "gold",
    "seats": 40,
    "notes": "",
    "tags": [],
}
ASKED = {"question": "Who won?", "passages": ["Ann ran. Ann won.", "", "Thanks, Bo."]}
CHAT = [
    {"role": "system", "content": "Be brief.\nNever swear."},
    {"role": "user", "content": "Thanks.", "name": "ann"},
    {"role": "user", "content": "A refund."},
]


def scores(inputs):
    written = map(json.dumps, inputs)
    return np.array([sum(by for cue, by in WEIGHTS.items() if cue in it) - 1 for it in written])


def urgent(inputs):
    return 1 / (1 + np.exp(-scores(inputs)))


def lines_of(explanation, width=100):
    console = Console(file=io.StringIO(), width=width, color_system=None)
    show(explanation, 5, console, details=True)
    return [line.rstrip() for line in console.file.getvalue().splitlines()]


def input_in(lines):
    """Return the lines that show the input, which is the last stretch to have a rule."""
    stretches = "\n".join(lines).split("\n\n")
    return [each for each in stretches if "│" in each][-1].split("\n")


def flat(explanation):
    return " ".join(" ".join(lines_of(explanation)).split())


def test_a_terminal_shows_each_field_under_its_name():
    e = cw.explain(urgent, TICKET, hold="tier")
    assert input_in(lines_of(e)) == [
        "subject",
        "  │ Twice charged [+1.00]",
        "body",
        "  │ I want a refund. [+2.00] Thanks. [−0.50]",
        "tier (held in place)",
        "  │ gold",
        "seats (not text, so left as given)",
        "  │ 40",
        "notes (empty)",
        "tags (empty)",
    ]
    said = flat(e)
    assert "exact body: I want a refund. 2 +1.00 exact subject: Twice charged" in said
    assert "baseline −0.75 (32.1%) with every sentence hidden except what is held" in said
    assert "With only this sentence and what is held, the label is still" in said
    assert "is held" not in flat(cw.explain(urgent, TICKET))


def test_a_chat_is_shown_as_a_chat():
    e = cw.explain(urgent, CHAT, by="line", hold="system")
    assert input_in(lines_of(e)) == [
        "1. system (held in place)",
        "   │ Be brief.",
        "   │ Never swear.",
        "2. user (name “ann”)",
        "   │ Thanks. [−0.50]",
        "3. user",
        "   │ A refund. [+2.00]",
    ]
    assert "exact user, message 3: A refund." in flat(e)
    assert "exact system: Never swear." in flat(cw.explain(urgent, CHAT, by="line"))


@pytest.mark.parametrize(
    ("given", "options", "phrases"),
    [
        (ASKED, {"by": "item", "hold": "question"}, ["every item hidden", "leaves its list"]),
        (ASKED, {"by": "item"}, ["every part hidden", "Without this item", "passages, item 1:"]),
        (ASKED, {"by": "field", "refine": 1}, ["(+2.50 as a whole)", "└ item 3: Thanks, Bo."]),
        (CHAT, {"by": "item"}, ["every message hidden", "stays in the chat", "the whole chat"]),
        ({"a": "Hi.", "b": CHAT[:2]}, {}, ["b (system): Never swear.", "2. user (name “ann”)"]),
    ],
)
def test_the_wording_fits_what_a_chunk_is(given, options, phrases):
    said = flat(cw.explain(urgent, given, **options))
    assert [phrase for phrase in phrases if phrase not in said] == []


@pytest.mark.parametrize("gap", ["\n", "\r", "\u2028", "\x0b", " " * 70, " x" * 17 + " "])
def test_no_text_or_name_can_pass_for_a_heading_in_a_terminal(gap):
    forged = f"A refund{gap}FORGED (held in place){gap}FORGED"
    given = {
        "body": forged,
        f"x{gap}FORGED": [forged],
        "chat": [{"role": forged, "content": forged}],
    }
    for width in (40, 41, 42, 80):
        lines = lines_of(cw.explain(urgent, given, by="field"), width)
        assert any("FORGED" in line for line in lines)
        assert not [
            line for line in lines if "FORGED" in line[:10] and line[:6].strip() == "FORGED"
        ]
        inside = input_in(lines)
        assert sum("│" not in line for line in inside) == 4  # three names and a role


def test_what_was_not_read_in_the_middle_of_a_whole_list_is_marked():
    given = {"passages": ["Ann won the race and Bo lost", "Thanks to you both all"]}
    with pytest.warns(UserWarning, match="did not read"):
        e = cw.explain(cw.load_model(urgent, window=8), given, by="field")
    assert [" ".join(line.split()) for line in input_in(lines_of(e))[1:]] == [
        "1. │ Ann won the race [unread, 11 characters: and Bo lost]",
        "2. │ Thanks to you both [unread, 3 characters: all]",
    ]


def test_one_fields_markup_leaves_anothers_alone():
    e = cw.explain(urgent, {"page": "<p>A refund.</p>", "rule": "Write <b> &amp; <i>."})
    assert input_in(lines_of(e))[1:] == [
        "  │ A refund. [+2.00]",
        "rule",
        "  │ Write <b> &amp; <i>.",
    ]


@pytest.mark.parametrize("quantity", ["rating", "similarity"])
def test_a_rating_or_a_similarity_is_called_one(quantity):
    model = cw.load_model(scores, outputs="scores", labels=[quantity])
    e = cw.explain(model, ("Who won?", "Ann won. Thanks."), fixed="first")
    for view in (flat(e), e.to_html()):
        assert f"The model gives a {quantity} of 1.50" in view
        assert f"raises the {quantity}" in view
        assert f"for {quantity}" not in view
        assert "first text" in view
    assert "cosine" not in e.to_html()  # which only the loader of embeddings can vouch for


def test_a_retrievers_page_says_that_its_score_is_a_cosine():
    def embed(texts):
        return [[1.0, "won" in text] for text in texts]

    model = cw.load_model(embed, outputs="similarity")
    page = cw.explain(model, ("Who won?", "Ann won. Thanks."), fixed="first").to_html()
    assert "The model gives a similarity of 1.00" in page
    assert "is the cosine" in page


def test_a_page_keeps_names_outside_the_texts(open_page):
    nasty = "<img src=x>\u202e"
    given = ASKED | {
        nasty: "tier\nA refund.",
        "n": None,
        "chat": [{"role": nasty, "content": "Hi"}],
    }
    e = cw.explain(urgent, given, by="item", hold="question", refine=1)
    page = open_page(e.to_html(), viewport={"width": 360, "height": 700})
    assert page.locator(".cw-name:visible").all_inner_texts() == [
        "question held in place",
        "passages",
        "<img src=x>�",
        "n not text, so left as given",
        "chat",
        "1 <img src=x>�",
    ]
    items = page.locator(".cw-item:visible").all_inner_texts()
    assert [it.split("\n") for it in items] == [
        ["1", "Ann ran. Ann won."],
        ["2", "empty"],
        ["3", "Thanks, Bo."],
    ]
    assert page.locator(".cw-first .cw-quote .cw-source").all_inner_texts() == [
        "passages, item 1",
        "<img src=x>�",
        "passages, item 3",
        "chat (<img src=x>�)",
    ]
    assert page.locator(".cw-flip .cw-source").first.inner_text() == "passages, item 1"
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_frame_a_plot_and_shap_say_where_each_chunk_is_from():
    e = cw.explain(urgent, ASKED | {"tier": "gold"}, by="item", hold="tier")
    frame = e.to_frame()
    assert frame.field.tolist() == ["question", "passages", "passages"]
    assert frame["item"].fillna(-1).tolist() == [-1, 0, 2]
    assert "field" not in cw.explain(urgent, "A refund.").to_frame()
    ticks = [it.get_text() for it in e.plot().axes[0].get_yticklabels()]
    assert ticks[:2] == ["passages, item 1: “Ann ran. Ann won.”", "passages, item 3: “Thanks, Bo.”"]
    converted = e.to_shap()
    assert list(converted.display_data) == ["question", "passages, item 1", "passages, item 3"]
    assert converted.data[-1] == "[passages, item 3] Thanks, Bo. "


def run_of(score):
    orders = [f"Order {name}." for name in "abcdefghijkl"]
    rows = [
        {"subject": "I want a refund.", "body": f"{order} {'I want a refund.' * (at % 2)}"}
        for at, order in enumerate(orders)
    ]
    model = cw.load_model(lambda its: list(map(score, its)), outputs="scores", labels=["rating"])
    return cw.explain_corpus(model, rows, text_column="subject,body", progress=False)


def test_the_reports_of_runs_tell_one_sentence_in_two_fields_apart(open_page, tmp_path):
    old = run_of(lambda it: 2 * ("refund" in it["subject"]) - ("refund" in it["body"]))
    old.export(tmp_path / "run.html")
    page = open_page((tmp_path / "run.html").read_text(encoding="utf-8"))
    page.wait_for_selector("#documents li")

    def rows(section):
        return [" ".join(it.split()) for it in page.locator(f"#{section} li").all_inner_texts()]

    assert rows("recurring") == [
        "12 texts subject I want a refund. 2 raises the rating",
        "6 texts body I want a refund. 1 lowers the rating",
    ]
    assert [row.split()[:2] for row in rows("fields")] == [["subject", "2.00"], ["body", "0.50"]]
    assert "subject: I want a refund." in page.inner_text("#documents li")

    new = run_of(lambda it: 5 * ("refund" in it["subject"]) + ("refund" in it["body"]))
    movers = flat(cw.compare(old, new)).partition("that changed most")[2]
    assert "+2.00 → +5.00 subject: I want a refund." in movers
    assert "−1.00 → +1.00 body: I want a refund." in movers


def test_an_audit_says_what_was_held(tmp_path):
    rows = [{"body": f"A refund. Thanks, {name}.", "tier": "gold"} for name in ("Ann", "Bo")]
    options = {"text_column": "body,tier", "by": "sentence", "methods": "shap", "progress": False}
    audit = cw.audit(urgent, rows, tmp_path, hold=["tier"], **options)
    assert "Held in place, and so never highlighted: 'tier'." in flat(audit)
