"""No output replaces an input or a store, and a failure or a signal leaves nothing behind."""

import json
import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest
from support import REVIEW, ROOT, keywords

import chunkwise as cw
from chunkwise.files.output import replacing

MODEL = ["--model", "support:keywords", "--quiet"]
AUDIT = ["audit", "mine.csv", *MODEL, "--by", "sentence"]
CHUNKWISE = [sys.executable, "-m", "chunkwise"]


@pytest.fixture
def here(tmp_path, monkeypatch, command):
    """A folder with two corpora and their runs, a model's module, and a study."""
    monkeypatch.chdir(tmp_path)
    Path("mine.csv").write_text(f"id,text\n1,{REVIEW}\n2,So good. So dull.\n")
    Path("texts").mkdir()
    Path("texts/one.txt").write_text(REVIEW)
    Path("own.py").write_text("from support import keywords")
    Path("link.csv").symlink_to("mine.csv")
    shutil.copytree(ROOT / "tests" / "formats" / "study-1", "study")
    assert command("run", "mine.csv", *MODEL, "--out", "mine")[0] == 0
    assert command("run", "texts", "--model", "own:keywords", "--out", "of-texts")[0] == 0
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "arguments",
    [
        ["export", "mine", "--to", "mine.csv"],
        ["export", "mine", "--to", "link.csv"],
        ["export", "mine", "--to", "of-texts/run.sqlite", "--format", "csv"],
        ["export", "of-texts", "--to", "texts/one.txt", "--format", "csv"],
        ["export", "of-texts", "--to", "own.py", "--format", "csv"],
        [*AUDIT, "--out", "a", "--html", "a/run.sqlite"],
        [*AUDIT, "--out", "a", "--html", "a/run.sqlite-wal"],
        [*AUDIT, "--out", "a", "--html", "a/audit.json"],
        [*AUDIT, "--out", "a/b", "--html", "a"],
        [*AUDIT, "--out", "a", "--html", "own.py", "--twin", "own:keywords"],
        ["explain", REVIEW, *MODEL, "--html", "mine/run.sqlite"],
        ["explain", REVIEW, "--model", "own:keywords", "--html", "own.py"],
        ["score", "mine.csv", "--target", "id", "--html", "study/study.sqlite"],
        ["study", "analyze", "study", "--csv", "study/study.toml"],
        ["study", "analyze", "study", "--csv", "both", "--html", "both"],
    ],
    ids=" ".join,
)
def test_no_output_replaces_an_input_or_a_store(arguments, here, command):
    before = contents(here)
    status, _, err = command(*arguments)
    assert (status, err.count("\n")) == (1, 1)
    assert contents(here) == before


def test_an_audits_own_results_do_not_replace_its_corpus(here, command):
    Path("audit.json").write_text(corpus := json.dumps([{"text": REVIEW}]))
    assert "overwrite the input" in command("audit", "audit.json", *MODEL, "--out", ".")[2]
    assert Path("audit.json").read_text() == corpus


def test_a_runs_corpus_is_known_from_any_folder(here, monkeypatch):
    monkeypatch.chdir("texts")
    with pytest.raises(cw.InputError, match="overwrite the input"):
        cw.Run("../mine").export("../mine.csv")


def test_the_corpus_of_a_run_that_the_release_made_is_known_by_its_name(here):
    with sqlite3.connect("mine/run.sqlite") as db:
        db.execute("DELETE FROM facts WHERE name = 'files'")
    db.close()
    with pytest.raises(cw.InputError, match="overwrite the input"):
        cw.Run("mine").export("mine.csv")


def test_results_may_be_written_again_even_beside_their_inputs(here, command):
    for _ in range(2):
        assert command("export", "of-texts", "--to", "texts/all.csv")[0] == 0
        assert command("study", "analyze", "study", "--html", "study/study.html")[0] == 0
        assert command(*AUDIT, "--out", "new/a", "--html", "new/r.html")[0] == 0


def test_a_tilde_is_the_home_folder(here, command, monkeypatch):
    monkeypatch.setenv("HOME", str(here / "texts"))
    assert command(*AUDIT, "--out=~/a")[0] == 0
    assert command(*AUDIT, "--out=~/b", "--html=~/b/r.html")[0] == 0
    assert command("export", "mine", "--to=~/a/mine.csv")[0] == 0
    written = {str(path.relative_to("texts")) for path in Path("texts").glob("*/*")}
    assert written >= {"a/audit.html", "a/audit.json", "a/mine.csv", "b/r.html"}
    assert not Path("~").exists()


def test_two_threads_write_into_one_folder(tmp_path):
    both_are_open = Barrier(2, timeout=10)

    def write(name):
        with replacing(tmp_path / name) as stream:
            stream.write(name.encode())
            both_are_open.wait()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, ["first", "second"]))
    assert {it.name: it.read_text() for it in tmp_path.iterdir()} == {
        "first": "first",
        "second": "second",
    }
    (tmp_path / "plain").touch()
    assert (tmp_path / "first").stat().st_mode == (tmp_path / "plain").stat().st_mode


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    return cw.explain_corpus(keywords, [REVIEW] * 4000, folder, progress=False).folder


def launched(arguments, scratch, **options):
    (scratch / "tmp").mkdir()
    modules = os.pathsep.join([str(Path(cw.__file__).parents[1]), str(ROOT / "tests")])
    # Under a limit on the size of files, Python would leave its bytecode cut short.
    names = {"TMPDIR": str(scratch / "tmp"), "PYTHONPATH": modules, "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.Popen(
        [*CHUNKWISE, *map(str, arguments)],
        stderr=subprocess.PIPE,
        text=True,
        cwd=scratch,
        env=os.environ | names,
        **options,
    )


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
@pytest.mark.parametrize(
    "arguments",
    [
        ["explain", REVIEW, *MODEL],
        ["explain", REVIEW, *MODEL, "--json"],
        ["export", "RUN"],
        ["export", "RUN", "--format", "csv"],
        *(["export", "RUN", "--format", it, "--to", "-"] for it in ("xlsx", "parquet", "html")),
        ["export", "RUN", "--format", "xlsx", "--to", "/dev/full"],
    ],
    ids=lambda arguments: " ".join(arguments)[-28:],
)
def test_a_full_disk_is_one_line(arguments, long_run, tmp_path):
    arguments = [long_run if each == "RUN" else each for each in arguments]
    with open("/dev/full", "wb") as full:
        process = launched(
            arguments + ["--limit", "99"] * ("export" in arguments), tmp_path, stdout=full
        )
        [line] = process.communicate()[1].splitlines()
    assert (process.returncode, "No space left" in line) == (1, True)
    assert not contents(tmp_path)


@pytest.mark.parametrize("size", [2_000, 20_000])
def test_a_disk_that_fills_under_a_workbook_leaves_the_earlier_one(size, long_run, tmp_path):
    def fill_up():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    (tmp_path / "a.xlsx").write_text("earlier")
    arguments = ["export", long_run, "--to", "a.xlsx", "--limit", "99", "--overwrite"]
    process = launched(arguments, tmp_path, preexec_fn=fill_up)
    [line] = process.communicate()[1].splitlines()
    assert (process.returncode, "Could not write a.xlsx" in line) == (1, True)
    assert contents(tmp_path) == {tmp_path / "a.xlsx": b"earlier"}


def others_of(process):
    """The living processes of its session."""
    listed = subprocess.run(["ps", "-o", "pid=,stat=", "-s", str(process.pid)], capture_output=True)
    rows = [line.split() for line in listed.stdout.decode().splitlines()]
    return [pid for pid, state in rows if int(pid) != process.pid and "Z" not in state]


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    raise TimeoutError


def terminated(arguments, scratch, is_under_way):
    process = launched(arguments, scratch, start_new_session=True)
    wait_until(lambda: process.poll() is not None or is_under_way(process))
    process.send_signal(signal.SIGTERM)
    err = process.communicate(timeout=60)[1]
    assert (process.returncode, "Traceback" in err) == (143, False), err
    wait_until(lambda: not others_of(process))


def test_sigterm_removes_an_exports_drafts(long_run, tmp_path):
    def has_drafts(process):
        return len(list(tmp_path.rglob("*"))) > 6

    terminated(["export", long_run, "--to", "a.xlsx"], tmp_path, has_drafts)
    assert [path.name for path in tmp_path.rglob("*")] == ["tmp"]


@pytest.mark.slow
def test_sigterm_ends_the_workers_of_score(tmp_path):
    arguments = ["score", ROOT / "examples" / "loans.csv", "--target", "outcome", "--jobs", "2"]
    terminated(arguments, tmp_path, lambda process: len(others_of(process)) >= 3)


@pytest.mark.torch
@pytest.mark.slow
def test_sigterm_leaves_only_the_work_that_training_resumes_from(tmp_path):
    encoder = ROOT / "tests" / "formats" / "models-1" / "init-1"
    arguments = ["train", ROOT / "examples" / "reviews.csv", "--encoder", encoder, "--out", "out"]
    arguments += ["--tuned-layers", "0", "--epochs", "9999", "--patience", "9999"]
    terminated(arguments, tmp_path, lambda process: list(tmp_path.glob("out/*/*.safetensors")))
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["unfinished"]
