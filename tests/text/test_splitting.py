import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chunkwise as cw
from chunkwise.text.languages import language_code, language_note
from chunkwise.text.spans import Span, is_blank, without
from chunkwise.text.outline import Outline, split
from chunkwise.text.windows import windows


def pieces(text, by="sentence", language="en"):
    return [span.of(text) for span in split(text, Span(0, len(text)), by, language)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Great start.<br /><br />Then it drags.", ["Great start.", "Then it drags."]),
        ("No stop<BR><br/>here", ["No stop", "here"]),
        ("A hard\nwrapped\r\nline. Next.", ["A hard\nwrapped\r\nline.", "Next."]),
        ("Dr. Wu gave 2.5 mg.\r\n\r\nNo rash.", ["Dr. Wu gave 2.5 mg.", "No rash."]),
        ("Dr.\xa0Wu\xa0left.\xa0Why?", ["Dr.\xa0Wu\xa0left.", "Why?"]),
        ("A title\r \rThe body.", ["A title", "The body."]),
        ("It failed.Again. Why?", ["It failed.", "Again.", "Why?"]),
        ("No pain. Fell today. No pain.", ["No pain.", "Fell today.", "No pain."]),
        ("我被多扣款了。请退款！", ["我被多扣款了。", "请退款！"]),
        ("Paid 😡😡 twice. Łódź office.", ["Paid 😡😡 twice.", "Łódź office."]),
        ("Half \ud83d of it. Fine.", ["Half \ud83d of it.", "Fine."]),
        ('He said "No. Never." Then left.', ['He said "No. Never."', "Then left."]),
        ("\ufeff  ?!  ", ["?!"]),
    ],
)
def test_sentences(text, expected):
    assert pieces(text) == expected


def test_the_language_decides_what_is_an_abbreviation():
    text = "Er kam am 3. Mai bzw. Dienstag an. Gut."
    assert pieces(text, language="de") == ["Er kam am 3. Mai bzw. Dienstag an.", "Gut."]
    assert len(pieces(text)) > 2
    assert language_code("pt-BR") == "pt"
    with pytest.raises(cw.ChunkwiseError, match="ISO 639-1"):
        language_code("elvish")


def test_a_language_may_be_named():
    names = ["english", "German", "SLOVENE", "Scottish Gaelic", "Luba-Katanga"]
    assert list(map(language_code, names)) == ["en", "de", "sl", "gd", "lu"]
    text = "Er kam am 3. Mai bzw. Dienstag an. Gut."
    assert len(cw.explain(lambda texts: [0.5] * len(texts), text, language="german").chunks) == 2


def test_a_language_without_rules_of_its_own_gets_a_note():
    assert [language_note(each) for each in ("en", "german", "pt-BR", "uk")] == [None] * 4
    for typed, name in {"hu": "Hungarian", "sv-SE": "Swedish", "turkish": "Turkish"}.items():
        assert f"no rules for {name}" in language_note(typed)


def test_a_long_quotation_is_split_into_its_sentences():
    sentence = "This is one of many sentences inside a pair of quotes."
    found = pieces('"' + " ".join([sentence] * 55) + '"')
    assert found == ['"' + sentence, *[sentence] * 53, sentence + '"']


@pytest.mark.parametrize(("unit", "ending"), [("and so on, ", ","), ("on ", "on"), ("好", "好")])
def test_an_endless_sentence_is_cut_at_its_best_boundaries(unit, ending):
    found = pieces(unit * (3000 // len(unit)))
    assert all(100 <= len(piece) <= 400 and piece.endswith(ending) for piece in found)


def test_a_long_block_splits_as_its_parts_do():
    sentences = [f"Dr. Wu saw patient number {number} today." for number in range(600)]
    assert pieces(" ".join(sentences)) == sentences


@pytest.mark.parametrize(
    ("by", "text", "expected"),
    [
        ("paragraph", "A. B.\r\n\r\nC\nD.<br /><br />E<br>F", ["A. B.", "C\nD.", "E<br>F"]),
        (
            "phrase",
            "Well, the cast is good but the plot drags; I left early.",
            ["Well, the cast is good", "but the plot drags;", "I left early."],
        ),
        ("word", "Don't re-read 2.5 mg!? 😡", ["Don't", "re-read", "2.5", "mg", "!?", "😡"]),
        ("word", "नमस्ते दुनिया 退款", ["नमस्ते", "दुनिया", "退", "款"]),
    ],
)
def test_other_granularities(by, text, expected):
    assert pieces(text, by) == expected


AWKWARD = [
    *"aB.!?,\"'()\n\r\t é好。…😡\x00\u200b\u0301\ud800\u2028",
    "Dr. ",
    "word " * 30,
    ". The ",
]


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.sampled_from(AWKWARD), max_size=40).map("".join),
    st.sampled_from(["paragraph", "sentence", "phrase", "word"]),
)
def test_chunks_are_in_order_and_leave_only_blanks(text, by):
    spans = split(text, Span(0, len(text)), by, "en")
    assert all(first.end <= second.start for first, second in pairwise(spans))
    assert not any(is_blank(span.of(text)) for span in spans)
    assert without(text, Span(0, len(text)), spans) == "" or not spans


@pytest.mark.parametrize(
    ("removed", "left"),
    [([], " A. B. C. "), ([(1, 3)], " B. C. "), ([(4, 6)], " A. C. "), ([(7, 9)], " A. B.")],
)
def test_cutting_leaves_no_double_space(removed, left):
    assert without(" A. B. C. ", Span(0, 10), [Span(*span) for span in removed]) == left


@pytest.mark.parametrize(
    ("text", "removed", "left"),
    [("and/or", (3, 4), "and or"), ("cast, but", (4, 6), "cast but"), ("退，款", (1, 2), "退款")],
)
def test_cutting_joins_no_words(text, removed, left):
    assert without(text, Span(0, len(text)), [Span(*removed)]) == left


def test_windows_hold_whole_sentences_and_end_in_no_scrap():
    text = " ".join(["One two three."] * 9)
    found = windows(Outline(text, [whole := Span(0, len(text))], "en"), whole, lambda span: len(span.of(text).split()) <= 12)
    assert [span.of(text).count(".") for span in found] == [4, 3, 2]
    assert " ".join(span.of(text) for span in found) == text


@pytest.mark.parametrize(("name", "least"), [("en_ewt", 0.9), ("de_gsd", 0.9), ("zh_gsd", 0.93)])
def test_boundaries_agree_with_the_treebanks(shared_data, name, least):
    found, true = set(), set()
    lines = (shared_data / f"ud_{name}.jsonl").read_text(encoding="utf-8").splitlines()
    for at, document in enumerate(map(json.loads, lines)):
        spans = split(document["text"], Span(0, len(document["text"])), "sentence", name[:2])
        found |= {(at, end) for _, end in spans[:-1]}
        true |= {(at, end) for _, end in document["sentences"][:-1]}
    assert 2 * len(found & true) / (len(found) + len(true)) >= least
