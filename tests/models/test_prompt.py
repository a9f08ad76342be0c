import pytest

from chunkwise import InputError
from chunkwise.models.prompt import Prompt

YES_NO = ("No", "Yes")


@pytest.mark.parametrize(
    "written",
    [
        'Reply {"a": {0}} to {text}',
        '{text} Answer as {"verdict": {"label": "Yes", "why": {}}}, with one of {Yes, No}.',
        '{"input": {"review": {text}}}',
        '{{"doubled": "JSON"}} {text} }} and {{ {text}',
    ],
)
def test_other_braces_stay_text_and_the_prompt_keeps_its_identity(written):
    prompt, text = Prompt.of(written, YES_NO), "{text} \\1 {question} {{x}}"
    assert prompt.fill(text) == written.replace("{text}", text)
    assert prompt.details == (("prompt", written), ("labels", "No, Yes"))


@pytest.mark.parametrize(
    "slot",
    [
        "{question}",
        "{user_query2}",
        "{Text}",
        "{вопрос}",
        "{row.title}",
        "{few-shot}",
        "{ question }",
        "{docs[0]}",
        "{question!r}",
    ],
)
@pytest.mark.parametrize("form", ["Does {text} answer %s?", '{"q": {"of": %s}} {text}'])
def test_a_slot_that_nothing_fills_is_refused(form, slot):
    with pytest.raises(InputError, match="nothing fills") as refusal:
        Prompt.of(form % slot, YES_NO)
    assert f"write {{{slot}}} to send {slot}" in str(refusal.value)


def test_an_unfilled_slot_is_refused_before_the_model_loads(command, tmp_path):
    (path := tmp_path / "prompt.txt").write_text("Question: {question}\nPassage: {text}")
    flags = ["--model", "./no-such-model", "--labels", "No,Yes", "--prompt", path]
    status, _, message = command("explain", "Rent is due.", *flags)
    assert (status, "{question}" in message, message.count("\n")) == (1, True, 1)


@pytest.mark.parametrize(
    "written",
    ["{{question}} {text}", "{text} is no {{text}}", "{{{text}}}", "\\box{{{{a}}}}{text}{{b}}"],
)
def test_doubled_braces_around_a_name_are_read_as_python_reads_them(written):
    assert Prompt.of(written, YES_NO).fill("{{a}}") == written.format(text="{{a}}")


def test_a_prompt_is_known_by_what_is_sent():
    """A cache filled by sending {question} literally answers the escaped prompt, and no other."""
    assert Prompt.of("{{question}} {text}", YES_NO).details[0] == ("prompt", "{question} {text}")
    alike = ["{text} {text}", "{{text}} {text}", "{text} {{text}}"]
    assert len({Prompt.of(each, YES_NO).details for each in alike}) == 3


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
        ("Is {{text}} good?", YES_NO, "with single braces"),
        (7, YES_NO, "must be a string"),
        ("{text}", None, "two or more labels"),
        ("{text}", ("Yes",), "two or more labels"),
        ("{text}", ("Yes", " yes"), "differ only in case or spacing"),
        ("{text}", ("Yes", " "), "blank"),
    ],
    ids=range(8),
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
