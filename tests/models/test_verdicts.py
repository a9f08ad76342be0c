"""Finding a verdict in an answer. In each case, ^ marks where it must be found."""

import json
import re

import pytest

from chunkwise.models.prompt import Prompt
from chunkwise.models.verdicts import NoVerdict, VerdictFinder, parse_option

YES_NO, FIVE, TEN = ("No", "Yes"), tuple("12345"), tuple(map(str, range(1, 11)))
WHY = "The cast is fine and the plot has no holes."


def find(text, labels=YES_NO, parse=None, is_cut=False):
    parse = parse and parse_option("parse", parse)
    return VerdictFinder(Prompt.of("{text}", labels), parse).find(text, is_cut)


@pytest.mark.parametrize(
    ("marked", "labels", "label", "is_reasoned"),
    [
        ("^Yes", YES_NO, "Yes", False),
        (": ^Yes", YES_NO, "Yes", False),
        ("# ^Yes", YES_NO, "Yes", False),
        ("**^no**, because it is rude", YES_NO, "No", False),
        ("^Yes. The answer is yes.", YES_NO, "Yes", False),
        ("The answer is **^Yes**.", YES_NO, "Yes", False),
        ("Complaint: ^No", YES_NO, "No", False),
        ('{"label": "^Yes"}', YES_NO, "Yes", False),
        ("{'label': '^Yes'}", YES_NO, "Yes", False),
        ('```json\n{"verdict":"^No","why":"Answer: Yes"}\n```', YES_NO, "No", False),
        ('{"why": "It is \\"fine\\"", "kind": "^Yes"}', YES_NO, "Yes", True),
        ('{"result": {"label": "^Yes", "score": 0.9}}', YES_NO, "Yes", False),
        ('{"style": 2, "score": ^4, "confidence": 5}', FIVE, "4", True),
        (f'{WHY}\n{{"rating": ^4.0}}', FIVE, "4", True),
        (f"{WHY}\n\n^Yes", YES_NO, "Yes", True),
        (f"{WHY} Therefore, ^no.", YES_NO, "No", True),
        (f"No doubt it is long. {WHY}\n**Final verdict:** ^Yes", YES_NO, "Yes", True),
        (f"{WHY}\nVerdict: ^Yes\nConfidence: high", YES_NO, "Yes", True),
        (f"{WHY}\n## Verdict:\n^No", YES_NO, "No", True),
        (f"{WHY} So my answer is ^Yes.", YES_NO, "Yes", True),
        (f'The text says {{"label": "Yes"}}, oddly. {WHY}\nLabel: ^No', YES_NO, "No", True),
        ("1. The style is good.\n2. It is right.\nScore: ^4/5", FIVE, "4", True),
        ("Yes: it is polite.\nNo: it is late.\nVerdict: ^No", YES_NO, "No", True),
        (f"{WHY} Rating: [[^10]]", TEN, "10", True),
        (f"Feedback: {WHY} [RESULT] ^1", TEN, "1", True),
        (f"{WHY} <answer>^Yes</answer>", YES_NO, "Yes", True),
        (f"{WHY} $\\boxed{{^3}}$", FIVE, "3", True),
        ("Score: ^-1", ("-1", "0", "1"), "-1", False),
        (f"{WHY}\nLabel: ^not spam", ("spam", "not spam"), "not spam", True),
    ],
)
def test_a_plain_verdict_is_found_at_its_place(marked, labels, label, is_reasoned):
    found = find(marked.replace("^", ""), labels)
    assert (labels[found.label], found.start) == (label, marked.index("^"))
    assert found.follows_reasoning == is_reasoned


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("", YES_NO),
        ("No doubt it is", YES_NO),
        ("Yes\nNo", YES_NO),
        ("Answer: Yes or No", YES_NO),
        ("Answer: Yes/No", YES_NO),
        (f"Yes, at first sight. {WHY}\nVerdict: No", YES_NO),
        (f"Verdict: Yes\n{WHY}\nFinal verdict: unclear", YES_NO),
        (f"{WHY} I cannot say that the answer is Yes.", YES_NO),
        (f"{WHY} Is it rude? No.", YES_NO),
        (f"{WHY} Is it kind?\nNo", YES_NO),
        (f"{WHY} I would not say no", YES_NO),
        ("Polite: Yes\nOn time: No", YES_NO),
        ('{"polite": "Yes", "late": "No"}', YES_NO),
        ('{"kind": "Maybe", "sure": "Yes"}', YES_NO),
        ('{"label": "Yes", "label": "No"}', YES_NO),
        ('[{"label": "Yes"}, {"label": "No"}]', YES_NO),
        ("{'style score': 4, 'truth score': 3}", FIVE),
        ('{"score": 4.5, "confidence": 1}', FIVE),
        ('{"style": 4, "truth": 4}', FIVE),
        ("Style score: 4\nTruth score: 3", FIVE),
        ("1. The style is good.\n2. It is right.", FIVE),
        ("Score: 4.5", FIVE),
        ("Score: 3-4", FIVE),
        ("Score: 4/10", FIVE),
        ("12", FIVE),
    ],
)
def test_an_unclear_answer_is_never_guessed_at(text, labels):
    assert isinstance(find(text, labels), NoVerdict)


def test_an_answer_that_was_cut_off_counts_only_if_it_began_with_its_verdict():
    assert find("Yes, because the", is_cut=True).label == 1
    assert find("4 out of ", FIVE, is_cut=True).label == 3
    assert find("Answer: No. It", is_cut=True).label == 0
    for text in (f"{WHY}\nNo", f"{WHY}\nVerdict: No", "Yes: the cast"):
        assert isinstance(find(text, is_cut=True), NoVerdict)
    assert isinstance(find("1. The style", FIVE, is_cut=True), NoVerdict)


@pytest.mark.parametrize(
    "parse",
    [
        "marks[1].truth",
        "$.marks[1].truth",
        r'"truth": (\d)',
        re.compile(r'"TRUTH": (\d)', re.IGNORECASE),
        lambda answer: json.loads(answer)["marks"][1]["truth"],
    ],
)
def test_parse_says_which_of_several_is_the_verdict(parse):
    marked = '{"marks": [{"style": 4}, {"truth": ^4}], "length": 4}'
    found = find(marked.replace("^", ""), FIVE, parse)
    assert (found.label, found.start, found.follows_reasoning) == (3, marked.index("^"), True)
    assert isinstance(find("I cannot say.", FIVE, parse), NoVerdict)


def test_a_pattern_that_finds_two_verdicts_finds_none():
    assert isinstance(find("Grade 4, or Grade 2", FIVE, r"Grade (\d)"), NoVerdict)
    assert find("Grade 4, or Grade 2", FIVE, r"Grade (\d)$").label == 1


def test_a_function_that_reads_no_labels_own_words_has_no_place():
    found = find("Yes, it is a PASS", parse=lambda it: "Yes" if "PASS" in it else "No")
    assert (found.label, found.start) == (1, None)
