import json
import textwrap

import pandas as pd
import pytest
from support import ROOT

import chunkwise as cw
from chunkwise.text.languages import language_code, language_note
from chunkwise.text.outline import Outline, windows
from chunkwise.text.spans import Span, without


def split(text, by, language):
    whole = Span(0, len(text))
    return Outline(text, [whole], language).split(whole, by)


def pieces(text, by="sentence", language="en"):
    return [span.of(text) for span in split(text, by, language)]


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
        ("John F. Kennedy met J. Smith. So did I.", ["John F. Kennedy met J. Smith.", "So did I."]),
        ("It is No. 5 on p. 12. See Sched. 2.", ["It is No. 5 on p. 12.", "See Sched. 2."]),
        (
            "Come at 5 p.m. Monday. Bring pens etc. Bye.",
            ["Come at 5 p.m. Monday.", "Bring pens etc.", "Bye."],
        ),
        ("great food. bad wine. i left", ["great food.", "bad wine.", "i left"]),
        ("It is known.[3] Others differ.", ["It is known.[3]", "Others differ."]),
        ("See http://a.example/b.asp?Id=1 now.", ["See http://a.example/b.asp?Id=1 now."]),
        ('"Stop!" she said. 7. It ends.', ['"Stop!" she said.', "7. It ends."]),
        ("「行く。」と言った。雨だ。", ["「行く。」と言った。", "雨だ。"]),
        ('צה"ל הודיע. ד"ר כהן בא.', ['צה"ל הודיע.', 'ד"ר כהן בא.']),
        ('הוא טס לארה"ב. זה הכול.', ['הוא טס לארה"ב.', "זה הכול."]),
    ],
)
def test_sentences(text, expected):
    assert pieces(text) == expected


CASES = [
    json.loads(line) for line in (ROOT / "tests/golden/chunks.jsonl").read_bytes().splitlines()
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"], ids=["LF", "CRLF"])
def test_chunks_are_those_that_a_reader_expects(case, line_end):
    found = pieces(case["text"].replace("\n", line_end), language=case["language"])
    assert found == [chunk.replace("\n", line_end) for chunk in case["chunks"]]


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
    found = windows(
        Outline(text, [whole := Span(0, len(text))], "en"),
        whole,
        lambda span: len(span.of(text).split()) <= 12,
    )
    assert [span.of(text).count(".") for span in found] == [4, 3, 2]
    assert " ".join(span.of(text) for span in found) == text


def test_lines_of_a_sentence_each_stay_whole(shared_data):
    texts = pd.read_csv(shared_data / "review_polarity.csv.gz", nrows=30).text
    lines = [
        (line.strip(), found) for t in texts for found in [pieces(t)] for line in t.splitlines()
    ]
    assert sum(line in found for line, found in lines) >= 0.95 * len(lines)


@pytest.mark.parametrize("width", [60, 72, 80])
def test_wrapping_changes_no_sentence(reviews, width):
    same = []
    for text in list(reviews.values())[:40]:
        found = pieces(textwrap.fill(text, width, break_long_words=False, break_on_hyphens=False))
        same += [each.split() in [it.split() for it in found] for each in pieces(text)]
    assert sum(same) >= 0.98 * len(same)


@pytest.mark.parametrize(
    ("name", "least"), [("en_ewt", 0.9), ("de_gsd", 0.9), ("zh_gsd", 0.97), ("ja_gsd", 0.97)]
)
def test_boundaries_agree_with_the_treebanks(shared_data, name, least):
    found, true = set(), set()
    lines = (shared_data / f"ud_{name}.jsonl").read_text(encoding="utf-8").splitlines()
    for at, document in enumerate(map(json.loads, lines)):
        spans = split(document["text"], "sentence", name[:2])
        found |= {(at, end) for _, end in spans[:-1]}
        true |= {(at, end) for _, end in document["sentences"][:-1]}
    assert 2 * len(found & true) / (len(found) + len(true)) >= least
