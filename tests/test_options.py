"""An option's declaration, the signatures, the flags and the manual all say the same."""

import ast
import re
from inspect import signature

import pytest
import typer.main
from support import ROOT

import chunkwise as cw
from chunkwise.auditing.settings import SETTINGS
from chunkwise.cli import app
from chunkwise.models.options import ModelOptions
from chunkwise.options import declared, for_reader, naming_flags
from chunkwise.runs.corpus.options import CorpusOptions
from chunkwise.runs.jobs.options import JobOptions

COMMANDS = typer.main.get_command(app).commands
# For each group: the functions that name every option, the commands, and the manual's table.
GROUPS = {
    cw.Settings: ([cw.explain], ["explain", "run"], "usage.md#options"),
    ModelOptions: ([cw.load_model], ["explain", "run", "audit"], "models.md#options"),
    CorpusOptions: ([cw.explain_corpus, cw.audit], ["run", "audit", "train"], "corpus.md#reading"),
    JobOptions: ([cw.explain_corpus, cw.audit], ["run", "audit"], "corpus.md#running"),
}
EACH_GROUP = pytest.mark.parametrize("group", GROUPS, ids=lambda group: group.__name__)
NOT_STORED = {"label", "progress", "cache"}  # options of a call, and not of its result


def defaults(group):
    return {name: each.default for name, each in declared(group).items()}


def flags(command):
    return {each.opts[0][2:].replace("-", "_"): each.default for each in COMMANDS[command].params}


@EACH_GROUP
def test_signatures_have_every_option_with_its_default_and_its_meaning(group):
    for function in GROUPS[group][0]:
        arguments = {name: it.default for name, it in signature(function).parameters.items()}
        assert arguments.items() >= defaults(group).items()
        assert set(re.findall(r"^ +(\w+): ", function.__doc__, re.MULTILINE)) >= set(arguments)


def test_no_argument_goes_unread():
    assert set(signature(cw.explain).parameters) - set(declared(cw.Settings)) == {
        "model",
        "text",
        *NOT_STORED,
    }
    assert set(signature(cw.load_model).parameters) - set(declared(ModelOptions)) == {"model"}
    of_rows = {name: it.default for name, it in signature(cw.explain_row).parameters.items()}
    own = {"model", "row", "background", "groups", "sample", *NOT_STORED}
    own |= {"cutoff", "adverse", "text", "refine", "sources"}
    own |= {"reference", "min_value", "protected"}
    assert {(name, of_rows[name]) for name in of_rows.keys() - own} <= defaults(cw.Settings).items()


@EACH_GROUP
def test_commands_have_a_flag_for_every_option(group):
    expected = defaults(group) | ({"multi_label": False} if group is ModelOptions else {})
    for command in GROUPS[group][1]:
        assert flags(command).items() >= expected.items()


def test_an_audit_takes_every_option_that_it_does_not_set_itself():
    own = {"by", "method", "fixed", "refine", "refine_by", "versus"}
    assert set(SETTINGS) == declared(cw.Settings).keys() - own
    assert flags("audit").items() >= {(name, defaults(cw.Settings)[name]) for name in SETTINGS}


@EACH_GROUP
def test_the_manual_has_a_row_for_every_option_with_its_default(group):
    page, heading = GROUPS[group][2].split("#")
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    section = text.split(f"\n## {heading.capitalize()}\n")[1].split("\n## ")[0]
    rows = dict(re.findall(r"^\| `(\w+)` \| ([^|]*) \|", section, re.MULTILINE))
    assert rows.keys() - NOT_STORED == defaults(group).keys() - NOT_STORED
    for name, default in defaults(group).items():
        if default is not None:  # which the manual puts in words
            assert rows[name] == f"`{default}`"


def test_a_message_names_an_argument_in_python_and_a_flag_on_the_command_line():
    message = 'Use `long="windows"`, `draft=False`, `overwrite=True`, `budget=` or `other=1`.'
    assert for_reader(message) == message
    with naming_flags({name: f"--{name}" for name in ("long", "draft", "overwrite", "budget")}):
        shown = for_reader(message)
    assert shown == "Use --long windows, --no-draft, --overwrite, --budget or `other=1`."


def test_only_the_command_line_names_flags():
    """Elsewhere a flag may stand only in a whole shell command, or in a docstring."""
    commands = [*COMMANDS.values(), *COMMANDS["study"].commands.values()]
    ours = {it for each in commands for option in each.params for it in option.opts}
    found = []
    for path in (ROOT / "src" / "chunkwise").rglob("*.py"):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        docstrings = {id(it.value) for it in ast.walk(tree) if isinstance(it, ast.Expr)}
        for node in ast.walk(tree):
            if not isinstance(node, ast.Constant) or id(node) in docstrings or "cli" in path.parts:
                continue
            text = str(node.value)
            is_a_command = re.search(r"\bchunkwise [a-z]", text)
            if ours & set(re.findall(r"(?<![\w(-])--[\w-]+", text)) and not is_a_command:
                found.append(f"{path.name}: {text}")
    assert found == []
