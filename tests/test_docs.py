"""The manual's examples run, and its links and options are real."""

import re
import shutil

import pytest
import typer.main
from support import ROOT

from chunkwise.cli import app

PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
TEXTS = {name: path.read_text(encoding="utf-8") for name, path in PAGES.items()}
EXAMPLES = {
    name: "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    for name, text in TEXTS.items()
    if "```python" in text
}
OF_THE_HUB = [pytest.mark.torch, pytest.mark.network]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=OF_THE_HUB if re.search("distilbert/|MiniLM|t5", code) else [])
        for name, code in EXAMPLES.items()
    ],
)
def test_examples_run(name, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    exec(compile(EXAMPLES[name], name, "exec"), {})


def test_links_lead_somewhere():
    links = [
        PAGES[name].parent / target
        for name, text in TEXTS.items()
        for target in re.findall(r"\]\((?!http)([^)#]+)", text)
    ]
    assert links
    assert [link for link in links if not link.exists()] == []


def test_links_to_sections_lead_to_headings():
    def anchors(page):
        headings = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings}

    links = [
        (PAGES[name].parent / target if target else PAGES[name], anchor)
        for name, text in TEXTS.items()
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", text)
    ]
    assert links
    assert [(page.name, anchor) for page, anchor in links if anchor not in anchors(page)] == []


def test_every_flag_in_the_manual_exists():
    top = typer.main.get_command(app).commands
    commands = [*top.values(), *top["study"].commands.values()]
    options = [each for command in commands for each in command.params]
    flags = {flag for each in options for flag in (*each.opts, *each.secondary_opts)}
    for script in (ROOT / "benchmarks" / name for name in ("paper.py", "calibration.py")):
        flags |= set(re.findall(r'add_argument\("(--\w+)', script.read_text()))
    assert set(re.findall(r"(?<=[ `])--[a-z][a-z-]+", "".join(TEXTS.values()))) <= {
        *flags,
        "--help",
    }
