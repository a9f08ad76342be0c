"""``chunkwise explain --answer``."""

import json
from functools import partial

import pytest
from answering import ANSWER, Copier, context

import chunkwise as cw

COPIER = Copier()
OF_COPIER = ("--model", f"{__name__}:COPIER", "--by", "item", "--hold", "question")


def echoes(texts):
    return [text.partition(".")[0] + "." for text in texts]


@pytest.fixture
def run(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.json").write_text(json.dumps(context()))
    (tmp_path / "said.txt").write_bytes(f"\ufeff{ANSWER}\r\n".encode("utf-16-le"))
    (tmp_path / "blank.txt").write_text("\n")
    return partial(command, "explain")


@pytest.mark.parametrize(
    ("flags", "answer"),
    [
        ([], None),
        (["--answer"], None),
        (["--answer", "--seed=0"], None),
        (["--answer", "- Paris is in France."], "- Paris is in France."),
        (["--answer-file", "said.txt"], ANSWER),
        (["--answer", "-"], "Rain fell."),
    ],
)
def test_it_explains_what_python_would(run, flags, answer):
    status, out, _ = run("--input", "in.json", "--json", *OF_COPIER, *flags, stdin=b"Rain fell.\n")
    e = cw.explain_answer(Copier(), context(), answer=answer, by="item", hold=["question"])
    assert (status, cw.Explanation.from_json(out)) == (0, e)


def test_the_flag_makes_a_function_answer_and_its_files_can_be_written_again(run, tmp_path):
    files = ("--html", "a.html", "--png", "a.png", "--svg", "a.svg")
    for _ in range(2):
        status, out, _ = run(
            "We shut. It rains.", "--answer", *files, "--model", f"{__name__}:echoes"
        )
        assert status == 0
    assert "“We shut.” (from the context)" in out
    assert "another measure" in (tmp_path / "a.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--answer", "We shut."], "so it is the answer; put the text first"),
        (["Text.", "--answer", "--jsno"], "No such option"),
        (["Text.", "--answer", ""], "The answer is empty"),
        (["Text.", "--answer", "said.txt"], "use --answer-file"),
        (["Text.", "--answer-file", "blank.txt"], "blank.txt is empty"),
        (["Text.", "--answer", "A.", "--answer-file", "said.txt"], "not both"),
        (["--input", "-", "--answer-file", "-"], "the context or the answer"),
        (["Text.", "--answer", "--labels", "No,Yes"], "--labels makes the model pick"),
        (["Text.", "--answer", "--label", "Yes"], "leave out --label"),
        (["Text.", "--answer-file", "said.txt", "--html", "said.txt", "--overwrite"], "said.txt"),
    ],
)
def test_what_cannot_work_is_refused_with_a_remedy(run, arguments, said):
    status, out, err = run(*arguments, "--model", f"{__name__}:echoes")
    assert (bool(status), out) == (True, "")
    assert said in err
