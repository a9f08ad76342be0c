"""Messages name Python's arguments, and the command line shows its own flags in their place."""

from pathlib import Path

import typer

from chunkwise.cli import options
from chunkwise.errors import InputError
from chunkwise.explanation.settings import Settings
from chunkwise.options import for_reader
from chunkwise.progress import say

ADVICE = 'Give `corpus=`, `as_json=True`, `long="windows"`, `draft=False` or `max_calls=`.'


def messages_of(function, capsys, *also):
    app = typer.Typer()
    app.command()(options.command(function, *also))
    return app(["a.csv"], standalone_mode=False), capsys.readouterr().err.splitlines()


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


def test_the_notes_of_an_earlier_command_show_its_flags(capsys):
    def advise(corpus: Path = options.CORPUS):
        say('Use `long="windows"`.')

    assert messages_of(advise, capsys)[1] == ['Use `long="windows"`.']
    assert messages_of(advise, capsys, Settings)[1] == ["Use --long windows."]
