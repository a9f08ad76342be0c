"""The manual's examples run and print what it shows, and its links and flags are real."""

import re
import shutil

import pytest
import typer.main
from support import ROOT

from chunkwise.cli import app

PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [
        ROOT / "README.md",
        ROOT / "examples/README.md",
        *sorted(ROOT.glob("docs/**/*.md")),
    ]
}
FENCED = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)
# A Python block, and the output that the manual shows directly below it, if any.
EXAMPLE = re.compile(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]+")


def pages_with_examples():
    for page, text in PAGES.items():
        code = "".join(code for code, _ in EXAMPLE.findall(text))
        needs_the_hub = re.search("distilbert/|MiniLM|t5|SmolLM", code)
        marks = [pytest.mark.torch, pytest.mark.network] if needs_the_hub else []
        if code:
            yield pytest.param(page, marks=marks)


@pytest.mark.parametrize("page", list(pages_with_examples()))
def test_examples_run_and_print_what_is_shown(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    names = {}
    for code, shown in EXAMPLE.findall(PAGES[page]):
        exec(compile(code, page, "exec"), names)
        printed = capsys.readouterr().out
        if shown:
            assert printed.split() == shown.split()


def links():
    """Each link within the project, as the file that it leads to and its anchor."""
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            yield ((ROOT / page).parent / target if target else ROOT / page).resolve(), anchor


def test_links_lead_to_files():
    targets = {path for path, _ in links()}
    assert targets
    assert [path for path in targets if not path.exists()] == []


def test_links_to_sections_lead_to_headings():
    def anchors(path):
        prose = FENCED.sub("", path.read_text(encoding="utf-8"))
        headings = re.findall(r"^#+ (.+)", prose, re.MULTILINE)
        return {re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings}

    sections = [(path, anchor) for path, anchor in links() if anchor]
    assert sections
    assert [(path.name, anchor) for path, anchor in sections if anchor not in anchors(path)] == []


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\]\(([^)#]+)", PAGES["README.md"]))
    assert PAGES.keys() - linked == {"README.md"}


def flags_by_command():
    """The flags of each command and benchmark, under the words that call it."""
    top = typer.main.get_command(app).commands
    commands = {f"chunkwise {name}": command for name, command in top.items()}
    commands |= {f"chunkwise study {name}": it for name, it in top["study"].commands.items()}
    flags = {
        name: {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
        for name, command in commands.items()
    }
    for script in ROOT.glob("benchmarks/*.py"):
        source = script.read_text(encoding="utf-8")
        flags[f"benchmarks/{script.name}"] = set(
            re.findall(r'add_argument\(\s*"(--[\w-]+)', source)
        )
    return flags


def shown_flags(text):
    """Each flag of a page, with the command that a reader would take it to belong to.

    That is the command on the same shell line or in the same backticks. A flag that stands alone
    belongs to the command that the page named last, or to any command if it has named none yet.
    """
    command = None
    for match in re.finditer(rf"{FENCED.pattern}|`([^`]+)`", text, re.DOTALL):
        language, block, inline = match.groups()
        if language == "sh":
            snippets = block.replace("\\\n", " ").splitlines()
        else:
            snippets = [" ".join(inline.split())] if inline else []
        for snippet in snippets:
            named = re.search(r"chunkwise (?:study )?[a-z]+|benchmarks/\w+\.py", snippet)
            if named:
                command = named.group()
            if named or snippet.startswith("--"):
                yield from ((command, flag) for flag in FLAG.findall(snippet) if flag != "--help")


def unknown_flags(text, flags):
    flags = {**flags, None: set().union(*flags.values())}
    return [(name, flag) for name, flag in shown_flags(text) if flag not in flags.get(name, ())]


def test_every_flag_belongs_to_the_command_that_it_is_shown_with():
    flags = flags_by_command()
    unknown = {page: unknown_flags(text, flags) for page, text in PAGES.items()}
    assert {page: found for page, found in unknown.items() if found} == {}


def test_a_flag_of_another_command_is_caught():
    page = (
        "`--top` exists, but not `--bottom`. `chunkwise run` takes `--out`, but not `--folds`.\n"
        "```sh\nchunkwise study serve study --port 80 \\\n  --no-token\n```\n"
    )
    assert unknown_flags(page, flags_by_command()) == [
        (None, "--bottom"),
        ("chunkwise run", "--folds"),
        ("chunkwise study serve", "--no-token"),
    ]
