"""Messages name Python's arguments, and the command line shows its own flags in their place."""

import re
from pathlib import Path

import pytest
import typer

from chunkwise.cli import app, options
from chunkwise.errors import InputError
from chunkwise.explanation.settings import Settings
from chunkwise.options import for_reader
from chunkwise.progress import say

ADVICE = 'Give `corpus=`, `as_json=True`, `long="windows"`, `draft=False` or `max_calls=`.'


def messages_of(function, capsys, *also):
    own = typer.Typer()
    own.command()(options.command(function, *also))
    return own(["a.csv"], standalone_mode=False), capsys.readouterr().err.splitlines()


def test_messages_and_errors_show_only_the_flags_that_the_command_has(capsys):
    def advise(
        corpus: Path = options.CORPUS,
        as_json: bool = options.JSON,
        *,
        explaining: options.Explaining,
    ):
        say(ADVICE)
        raise InputError(ADVICE)

    shown = "Give CORPUS, --json, --long windows, --no-draft or `max_calls=`."
    assert messages_of(advise, capsys) == (1, [shown, f"Error: {shown}"])
    assert for_reader(ADVICE) == ADVICE  # once the command has ended


def test_a_run_shows_flags_in_the_reasons_for_its_failures(tmp_path, capsys):
    (tmp_path / "texts.csv").write_text("text\nGood. Bad.\n")
    command = ["run", str(tmp_path / "texts.csv"), "--out", str(tmp_path / "run")]
    command += ["--model", "workbenches:tickets", "--text-column", "text,"]  # it fails on a dict
    assert app(command, standalone_mode=False) == 3
    assert re.search(r"Failed: 1 \(.* in place with --hold\.\)", capsys.readouterr().out)


@pytest.mark.parametrize("command", [["score"], ["reasons", "--background", "b.csv"]])
def test_a_refused_url_is_not_repeated_since_it_may_hold_a_key(command, capsys):
    arguments = [*command, "a.csv", "--model", "http://127.0.0.1/model?key=hunter2"]
    assert app(arguments, standalone_mode=False) == 1
    said = capsys.readouterr().err
    assert "--model takes" in said
    assert "hunter2" not in said


def test_the_notes_of_an_earlier_command_show_its_flags(capsys):
    def advise(corpus: Path = options.CORPUS):
        say('Use `long="windows"`.')

    assert messages_of(advise, capsys)[1] == ['Use `long="windows"`.']
    assert messages_of(advise, capsys, Settings)[1] == ["Use --long windows."]
