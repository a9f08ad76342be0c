"""Blocks, their kinds, and what is left when chunks are cut out."""

from html.parser import HTMLParser
from itertools import pairwise, product

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from chunkwise.text.markup import BLOCK_TAG, INLINE_TAG
from chunkwise.text.outline import Outline
from chunkwise.text.separators import Separators
from chunkwise.text.spans import Span, is_blank, without


def outlined(text, by="sentence"):
    outline = Outline(text, [whole := Span(0, len(text))], "en")
    return outline, outline.split(whole, by)


def parts(text, by="sentence"):
    outline, spans = outlined(text, by)
    return [(outline.block_of(span).kind, span.of(text)) for span in spans]


def left(text, *cut):
    outline, spans = outlined(text)
    return without(text, Span(0, len(text)), Separators(outline, spans, True).cut(cut, len(spans)))


OUTLOOK = "From: Support\nSent: Monday\nSubject: Lamp\n\nTry a new bulb.\n\nThanks,\nSupport"
CODE = "```py\nx = 1. # One. Two\n\ny = 2\n```"
WRAPPED = (
    "The film opens in a town where nobody has any work to speak of, and it runs to\n"
    "10. That is far too late for a child of that age, whatever the posters may say\n"
    "- and they say a lot."
)


@pytest.mark.parametrize(
    "expected",
    [
        [(None, "No luck."), ("quoted", OUTLOOK)],
        [(None, "No luck."), ("quoted", "-----Original Message-----\nIt is fine. Really.")],
        [(None, "No."), ("quoted", "On 3 May, A <a@example.com>\nwrote:\n\n> Yes.\n>\n> Why?")],
        [("quoted", "> Is it on?"), (None, "It is."), ("quoted", "> Sure?"), (None, "Yes.")],
        [(None, "Glucose was\n>200 twice")],
        [(None, "Call me."), ("signature", "--\nA. Buyer\nHead of Sales"), (None, "P.S. Hurry.")],
        [(None, "Call me."), ("signature", "Thanks,\nAl"), (None, "Please cancel my order.")],
        [(None, "Call me."), (None, "Thanks!"), (None, "I will try that tomorrow.")],
        [(None, "Call me."), ("signature", "Sent from my phone")],
        [("field", "From: Al"), ("field", "To: Help"), ("field", "Subject: Lamp"), (None, "No.")],
        [("field", "Patient: A. Buyer"), ("field", "Age: 67"), ("field", "Smoker: no")],
        [("heading", "Steps\n====="), ("code", CODE), (None, "It fails.")],
        [
            ("heading", "7. TERMINATION"),
            ("clause", "7.1 It ends if:"),
            ("clause", "(a) you say so"),
        ],
        [("item", "- a long point that\n  goes on"), ("item", "- another")],
        [("row", "| A | B |\n|---|---|"), ("row", "| One. Two. | 2 |")],
        [("row", "Fee\t40"), ("row", "Fine\t75")],
    ],
    ids=lambda expected: "-".join(str(kind) for kind, _ in expected),
)
def test_blocks_and_their_kinds(expected):
    assert parts("\n".join(text for _, text in expected)) == expected


def test_a_wrapped_line_may_begin_as_a_list_item_does():
    cut = WRAPPED.index(" That")
    assert parts(WRAPPED) == [(None, WRAPPED[:cut]), (None, WRAPPED[cut + 1 :])]


def test_block_level_html_parts_chunks_and_lies_outside_them():
    text = (
        '<h1>Bug</h1><div class="a">Slow</div><ul><li>One<li><em>Two. Three.</em></ul><table><tr>'
        "<td>a</td>\n<td>B</td></tr></table><blockquote><p>Yes.</p><p>No.</p></blockquote>a<b c>d"
    )
    assert parts(text) == [
        ("heading", "Bug"),
        (None, "Slow"),
        *[("item", each) for each in ("One", "Two.", "Three.")],
        ("row", "<td>a</td>\n<td>B</td>"),
        ("quoted", "<blockquote><p>Yes.</p><p>No.</p></blockquote>"),
        (None, "a<b c>d"),
    ]


@pytest.mark.parametrize(
    "form",
    [
        "{name}: {said}",
        "[09:1{at}] {name}: {said}",
        "12/03/26, 09:1{at} - {name}: {said}",
        "{name} (9:1{at} AM): {said}",
        "**{name}:** {said}\n",
        "<{name}> {said}",
        "{name}  9:1{at} AM\n{said}\n",
    ],
)
def test_turns_as_chat_programs_write_them(form):
    said = [("Ann", "hi. It broke."), ("Bo Li", "why?"), ("Ann", "no idea\nHelp"), ("Bo Li", "ok")]
    turns = [form.format(name=name, said=it, at=at) for at, (name, it) in enumerate(said)]
    outline, spans = outlined(text := "\n".join(turns), "turn")
    assert [span.of(text) for span in spans] == [turn.strip() for turn in turns]
    found = [(it.kind, it.speaker, it.turn) for it in map(outline.block_of, spans)]
    assert found == [("turn", name, 1 + at // 2) for at, (name, _) in enumerate(said)]


def test_lines_are_lines_in_any_block():
    text = "One. Two\nthree<br>four\n\n> a\n> b"
    assert [it for _, it in parts(text, "line")] == ["One. Two", "three", "four", "> a", "> b"]


def test_a_quoted_reply_that_is_all_there_is_gets_opened():
    assert [it for _, it in parts("> It is\n> fine. Try it.")] == ["It is\n> fine.", "Try it."]


CHAT = "Customer: It broke. Refund it.\nAgent: Sorry.\nCustomer: Thanks"


@pytest.mark.parametrize(
    ("text", "cut", "expected"),
    [
        (CHAT, [0], "Customer: Refund it.\nAgent: Sorry.\nCustomer: Thanks"),
        (CHAT, [0, 1], "Agent: Sorry.\nCustomer: Thanks"),
        (CHAT, [2], "Customer: It broke. Refund it.\nCustomer: Thanks"),
        (CHAT, [0, 1, 2, 3], ""),
        ("Agent: Hi.\nHelp me.\nCustomer: No.", [0], "Agent:\nHelp me.\nCustomer: No."),
        ("1. Open it. Wait.\n   - a\n   - b\n2. Save", [0, 2], "1. Wait.\n   - b\n2. Save"),
        ("- a\r\n- b\r\n- c", [1], "- a\r\n- c"),
        ("<p>It is <b>slow. It hangs</b> a lot.</p>", [0], "<p><b> It hangs</b> a lot.</p>"),
        ("A stray <b> here. Fine.", [0], "Fine."),
        ("One.\n\nTwo.\n\nThree.", [1], "One.\n\n\n\nThree."),
    ],
)
def test_what_is_left_after_a_cut(text, cut, expected):
    assert left(text, *cut) == expected


class Nesting(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.open = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.open.append(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag


def test_every_cut_of_a_page_leaves_its_tags_in_pairs():
    text = "<ul><li>Oh <i>no! Go <b>on!</b> Be</i> it!</li>"
    text += "<li><a id=x>Go! Do!</a></li></ul><pre>I</pre>"
    count = len(outlined(text)[1])
    assert count == 6
    for gone in product([False, True], repeat=count):
        assert not Nesting(left(text, *(at for at in range(count) if gone[at]))).open


AWKWARD = [
    *"aB7.!?,:\"'()<>|#*-\n\n\r\t é好。…😡\x00\u200b\ufeff\x1c\x85\f\u0301\ud800\u2028\u2029",
    *["Dr. ", "word " * 12, ". The ", "\n- ", "\n1. ", "\n> ", "\n```\n", "\n---", "\n\n"],
    *["\nAgent: ", "\n[09:14] Al: ", "\nThanks,\n", "\nOn 3 May, A wrote:\n", "\nPlan:", "\n## "],
    *["\nFrom: Al\nSent: May\nSubject: ", "\n---- Original Message ----\n", "\n> > ", "\n--\nAl\n"],
    *["<p>", "</p>", "<b>", "</b>", "<br>", "<li>", "<blockquote>", "</blockquote>"],
]
LETTER = regex.compile(r"[\p{L}\p{N}]")


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.sampled_from(AWKWARD) | st.characters(), max_size=40).map("".join),
    st.sampled_from(["turn", "paragraph", "line", "sentence", "phrase", "word"]),
)
def test_chunks_are_in_order_and_apart_and_lose_no_word(text, by):
    outline, spans = outlined(text, by)
    assert all(first.end <= second.start for first, second in pairwise(spans))
    assert not any(is_blank(span.of(text)) for span in spans)
    tags = [it.span() for pattern in (BLOCK_TAG, INLINE_TAG) for it in pattern.finditer(text)]
    covered = {at for span in [*spans, *tags] for at in range(*span)}
    assert all(letter.start() in covered for letter in LETTER.finditer(text))
    pieces = Separators(outline, spans, line_ends=True).pieces
    assert all(first.start < first.end <= second.start for first, second in pairwise(pieces))
    if not tags:
        assert is_blank(without(text, Span(0, len(text)), pieces).replace(">", ""))


def test_a_passages_marker_stays_while_any_of_it_does():
    text = "[1] Pets are banned.\n\n[2] Rent is due Monday. We refund late fees."
    assert left(text, 1) == "[1] Pets are banned.\n\n[2] We refund late fees."
    assert left(text, 1, 2).strip() == "[1] Pets are banned."


@pytest.mark.parametrize("between", ["\n\n", "\n"])
@pytest.mark.parametrize(
    "form",
    [
        *["[{}] ", "[{}]: ", "[{}]\n", "[^{}]: ", "**[{}]** ", "【{}】", "#{} ", "<{}> ", "[S{}] "],
        *["[Doc {}] ", "[doc{}] ", "Passage {}: ", "Source {} - ", "Document {}:\n"],
        *["Document [{}] (Title: Lease. Part 2) ", "[lease.pdf, p. {}] ", '<doc id="{}">'],
    ],
)
def test_passages_as_prompts_mark_them(form, between):
    first, second = form.format(1), form.format(2)
    text = f"{first}Keys are free. Pets are banned.{between}{second}Rent is due. We refund fees."
    assert len(parts(text)) == 4
    kept = f"{first} Pets are banned. {second} We refund fees."
    assert "".join(left(text, 0, 2).split()) == "".join(kept.split())


@pytest.mark.parametrize(
    ("text", "cut", "expected"),
    [
        ("[7] Rent is due. We refund.", [0], "[7] We refund."),
        (
            "[1] no pets! no keys!\n[2] rent is due! we pay!",
            [2],
            "[1] no pets! no keys!\n[2] we pay!",
        ),
        ("[1] No pets. [2] Rent is due. We refund.", [0, 1], "[2] We refund."),
        ("Context: [1] No pets. No keys. [2] Pay.", [1], "Context: [1] No keys. [2] Pay."),
        ("[1] No pets.\n\nNo keys.\n\n[2] Pay.", [0], "[1] No keys. [2] Pay."),
        ("[1] Rules:\n- no pets\n- no keys\n\nIs it so?", [0, 1], "[1] - no keys Is it so?"),
        ("[1] No pets.\n\n[2] Pay.\n\nIs it so?", [1], "[1] No pets. Is it so?"),
        ("Notes\n\n[1] See it. [9] Read on.", [2], "Notes [1] See it. [9]"),
    ],
)
def test_how_far_a_passage_reaches(text, cut, expected):
    assert left(text, *cut).split() == expected.split()


@pytest.mark.parametrize(
    "cited",
    [
        "Pets are banned [1].",
        "Pets are banned.[1]",
        "Pets are banned. [1]",
        "[3] showed that pets are banned.",
        "[1], [2] and [3] ban pets.",
        "[1](https://example.com) bans pets.",
        "The ban was first shown by\n[3] Smith and others.",
        "Source 1 says that pets are banned.",
        "#1 Rule of the house is no pets.",
    ],
)
def test_a_citation_is_no_marker_and_goes_with_its_sentence(cited):
    text = f"{cited} Rent is due. [2] We refund fees."
    assert {kind for kind, _ in parts(text)} == {None}
    assert left(text, 0) == "Rent is due. [2] We refund fees."


def test_a_page_number_is_no_part_of_the_signature_above_it():
    text = "We will pay.\n\nYours sincerely,\nJo Bloggs\n\n\fPage 1\f"
    found = Outline(text, [Span(0, len(text))], "en").blocks
    assert [block.kind for block in found] == [None, "signature", "furniture"]
