"""What is exported, what is declared, and what happens without an optional library."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from support import ROOT, in_a_process

import chunkwise as cw

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def plain(name):
    return re.match(r"[\w.-]+", name)[0].lower().replace("_", "-")


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    named = set(re.findall(r"`(?:cw\.|metrics\.)?(\w+)", reference))
    assert {*cw.__all__, *cw.metrics.__all__} - named == set()


@pytest.mark.torch
def test_what_is_imported_is_declared_and_nothing_else():
    modules = set()
    for path in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if hasattr(node, "module") else [a.name for a in node.names]
                modules |= {name.partition(".")[0] for name in names}
    modules.add("skops")  # which is imported by name
    modules -= {"catboost", "lightgbm", "xgboost"}  # whoever has such a model has its library
    installed = packages_distributions()
    imported = {plain(installed[it][0]) for it in modules - {*sys.stdlib_module_names, "chunkwise"}}
    extras = [
        it for name, it in PROJECT["optional-dependencies"].items() if name not in ("dev", "test")
    ]
    declared = {plain(it) for each in (PROJECT["dependencies"], *extras) for it in each}
    # One extra names another, and snowballstemmer imports its own compiled form.
    assert imported == declared - {"chunkwise", "pystemmer"}


REVIEWS = ROOT / "examples" / "reviews.csv"


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["explain", "So good."], "torch transformers"),
        (["run", REVIEWS, "--model", "some/name", "--out", "OUT"], "torch transformers"),
        (["audit", REVIEWS, "--model", "some/name", "--out", "OUT"], "torch transformers"),
        (["train", REVIEWS, "--out", "OUT", "--quiet"], "torch transformers"),
        (
            ["run", REVIEWS, "--model", "support:keywords", "--out", "OUT", "--executor", "ray"],
            "ray",
        ),
        (["study", "serve", "OUT"], "fastapi uvicorn werkzeug"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_a_missing_library_is_one_line_that_says_what_to_install(arguments, remedy, tmp_path):
    missing = ["torch", "transformers", "safetensors", "huggingface_hub", "ray", "fastapi"]
    script = f"import sys; sys.modules.update(dict.fromkeys({missing}))\n"
    script += "from chunkwise.cli import main; main()"
    ran = in_a_process("-c", script, *(tmp_path if it == "OUT" else it for it in arguments))
    [line] = ran.stderr.splitlines()
    assert (ran.returncode, line.endswith(f"pip install {remedy}")) == (1, True)
