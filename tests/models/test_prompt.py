import pytest

from chunkwise import InputError
from chunkwise.models.prompt import Prompt

YES_NO = ("No", "Yes")


def test_other_braces_stay_text():
    prompt = Prompt.of('Reply {"a": {0}} to {text}, {label}', YES_NO)
    assert prompt.fill("{text} \\1 {x}") == 'Reply {"a": {0}} to {text} \\1 {x}, {label}'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_gives_the_same_prompt_however_it_was_saved(tmp_path, encoding):
    path = tmp_path / "prompt.txt"
    path.write_bytes("Café: {text}\r\nGood?\r\n".encode(encoding))
    assert Prompt.of(path, YES_NO) == Prompt.of(str(path), YES_NO)
    assert Prompt.of(path, YES_NO).text == "Café: {text}\nGood?"


@pytest.mark.parametrize(
    ("given", "labels", "message"),
    [
        ("Is {review} good?", YES_NO, "has no {text}, and is not the name of a file"),
        ("Long. " * 2000, YES_NO, "has no {text}"),
        (7, YES_NO, "must be a string"),
        ("{text}", None, "two or more labels"),
        ("{text}", ("Yes",), "two or more labels"),
        ("{text}", ("Yes", " yes"), "differ only in case or spacing"),
        ("{text}", ("Yes", " "), "blank"),
    ],
    ids=range(7),
)
def test_refusals(given, labels, message):
    with pytest.raises(InputError, match=message):
        Prompt.of(given, labels)


def test_a_file_without_the_place_is_named(tmp_path):
    (path := tmp_path / "prompt.txt").write_text("Is it good?")
    with pytest.raises(InputError, match=r"prompt\.txt has no \{text\}"):
        Prompt.of(path, YES_NO)


def test_answers_match_labels_whatever_their_case_and_spacing():
    prompt = Prompt.of("{text}", ("spam", "not spam", "not sure"))
    answers = [" SPAM", "**Not  spam.**", "not", "spammy", ""]
    assert list(map(prompt.label_of, answers)) == [0, 1, None, None, None]
    assert list(map(prompt.labels_begun_by, [" Not", "SP", "ham"])) == [[1, 2], [0], []]
