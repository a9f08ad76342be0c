"""The options of scores and trainings are declared once, and signatures and flags agree."""

import re
from inspect import signature

import pytest
import typer.main

import chunkwise as cw
from chunkwise.auditing.training.recipe import Recipe
from chunkwise.cli import app
from chunkwise.models.tabular.options import TableOptions
from chunkwise.options import declared
from chunkwise.tables.options import ScoreOptions


@pytest.mark.parametrize(
    ("name", "group"), [("score", ScoreOptions), ("score", TableOptions), ("train", Recipe)]
)
def test_every_option_is_an_argument_and_a_flag_with_its_default_and_meaning(name, group):
    function, command = getattr(cw, name), typer.main.get_command(app).commands[name]
    arguments, flags = signature(function).parameters, {it.name: it for it in command.params}
    assert set(re.findall(r"^ +(\w+): ", function.__doc__, re.MULTILINE)) >= set(arguments)
    for option, declaration in declared(group).items():
        default, meaning = declaration.default, declaration.metadata["meaning"]
        assert arguments[option].default == default
        assert f"{option}: {meaning}" in function.__doc__
        assert flags[option].help == meaning
        if isinstance(default, tuple):
            listed = flags[option].default.split(",") if flags[option].default else ()
            assert tuple(map(float, listed)) == default
        else:
            assert flags[option].default == default
