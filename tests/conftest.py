import atexit
import csv
import gc
import gzip
import io
import shutil
import signal
import sys
from collections import Counter
from functools import cache
from importlib.util import find_spec

import pytest
import typer.main
from support import DEMO_MODEL, ROOT, SHARED, require

import chunkwise as cw
from chunkwise.cli import main

# Every module in these imports torch, so an install without it must not even collect them.
OF_TORCH = [ROOT / "tests" / "models" / "huggingface", ROOT / "tests" / "auditing" / "training"]
collect_ignore = [] if find_spec("torch") else OF_TORCH
MARKS_OF_FIXTURES = {
    "browser": ["browser"],
    "demo_model": ["torch", "network"],
    "experiment": ["slow"],
    "shared_data": ["shared"],
}


def pytest_configure():
    # A shell's background jobs start out ignoring Ctrl-C, and pass that on to their children.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector from visiting all that the libraries hold, again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        atexit.register(gc.unfreeze)  # so that objects are finalised before their modules are
        gc.set_threshold(20_000)
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        marks = ["torch", "network"] if item.path.parent in OF_TORCH else []
        marks += [mark for name in item.fixturenames for mark in MARKS_OF_FIXTURES.get(name, ())]
        for mark in marks:
            item.add_marker(mark)
    if hasattr(config, "workerinput"):
        longest_files_first(items)


def longest_files_first(items):
    """Parallel workers take whole files in this order, and should all end on short ones."""
    lengths = Counter()
    for item in items:
        is_long = item.get_closest_marker("slow") or "demo_model" in item.fixturenames
        lengths[item.path] += 50 if is_long else 10 if item.get_closest_marker("browser") else 1
    items.sort(key=lambda item: -lengths[item.path])


def pytest_make_parametrize_id(val, argname):
    # Archives hold the time they were made, and parallel workers must agree on tests' names.
    return argname if isinstance(val, bytes) else None


parser_for = cache(typer.main.get_command)  # which Typer would build again for every call


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs the command line here, and gives its exit status, output and messages."""
    monkeypatch.setattr(typer.main, "get_command", parser_for)

    def ran(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as ended:
            main(list(map(str, arguments)))
        return ended.value.code, *capsys.readouterr()

    return ran


@pytest.fixture(scope="session")
def shared_data():
    require((SHARED / "data").is_dir(), "the data sets in ../shared are not here")
    return SHARED / "data"


@pytest.fixture(scope="session")
def reviews(shared_data):
    with gzip.open(shared_data / "imdb.csv.gz", "rt", encoding="utf-8", newline="") as file:
        return {row["id"]: row["text"] for row in csv.DictReader(file)}


@pytest.fixture(scope="session")
def demo_model():
    return cw.load_model(DEMO_MODEL)


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    # The whole browser draws its own toolbars for each context, which takes three times as long.
    names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    require(path, "Chromium is not on the PATH")
    offline = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=offline)


@pytest.fixture
def open_page(browser, tmp_path):
    """Opens HTML from a file; at the end, nothing else may have been asked for or gone wrong."""
    contexts, trouble = [], []

    def opened(html, **options):
        path = tmp_path / "page.html"
        path.write_text(html, encoding="utf-8")
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request))
        page.on("console", trouble.append)
        page.on("dialog", trouble.append)
        page.goto(path.as_uri())
        return page

    yield opened
    for context in contexts:
        context.close()
    assert not trouble
