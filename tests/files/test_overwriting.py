"""Only an output of the same kind is replaced, files come before printing, and drafts go."""

import io
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from support import REVIEW, ROOT

import chunkwise as cw
from chunkwise.cli import main
from chunkwise.files.output import OutputFile, OutputKind, Work, output_kind

FORMATS = ROOT / "tests" / "formats"
# Written by release 0.1.0. The pages and the PNG are cut short, since only their start is read.
EARLIER = FORMATS / "outputs-1"
MODEL = ["--model", "support:keywords", "--quiet"]
LOANS = ["loans.csv", "--model", "lender:model", "--quiet"]
COMMANDS = {
    Work.EXPLANATION: ["explain", REVIEW, *MODEL],
    Work.RUN: ["export", "r"],
    Work.AUDIT: ["audit", "reviews.csv", *MODEL, "--by", "sentence", "--out", "a"],
    Work.COMPARISON: ["compare", "r", "r"],
    Work.STUDY: ["study", "analyze", "study"],
    Work.REASONS: ["reasons", *LOANS, "--background", "loans.csv", "--drop", "bad"],
    Work.SCORECARD: ["score", *LOANS, "--target", "bad", "--jobs", "1"],
}
OUTPUTS = [
    *((Work.EXPLANATION, f"--{it}", it) for it in ("html", "png", "svg")),
    *((Work.RUN, "--to", it) for it in ("jsonl", "csv", "parquet", "xlsx", "html")),
    *((Work.REASONS, "--out", it) for it in ("csv", "parquet", "xlsx")),
    *((work, "--html", "html") for work in COMMANDS if work not in (Work.EXPLANATION, Work.RUN)),
    (Work.STUDY, "--csv", "csv"),
]


@pytest.fixture
def here(tmp_path, monkeypatch, command):
    (folder := tmp_path / "p").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    Path("reviews.csv").write_text(f"id,text\n1,{REVIEW}\n2,So good. So dull.\n")
    rows = [(at % 7, at % 5, int(at % 7 > 3)) for at in range(60)]
    pd.DataFrame(rows, columns=["debt", "age", "bad"]).to_csv("loans.csv", index=False)
    Path("lender.py").write_text("model = lambda rows: (rows.debt + rows.age + 1) / 12")
    shutil.copytree(FORMATS / "study-1", "study")
    assert command("run", "reviews.csv", *MODEL, "--out", "r")[0] == 0
    return folder


@pytest.mark.parametrize(("work", "flag", "format"), OUTPUTS)
def test_a_users_file_needs_overwrite_and_our_own_does_not(work, flag, format, here, command):
    if format in ("png", "svg"):
        pytest.importorskip("matplotlib")
    (path := Path(f"mine.{format}")).write_text("id,text\n1,My own work.\n")
    status, out, err = command(*COMMANDS[work], flag, path)
    assert (status, out, "--overwrite" in err) == (1, "", True)
    assert path.read_text() == "id,text\n1,My own work.\n"
    assert command(*COMMANDS[work], flag, path, "--overwrite")[0] == 0
    assert output_kind(path) == OutputKind(work, format)
    OutputFile(path, work, format).write("The next result.")
    assert path.read_text() == "The next result."


@pytest.mark.parametrize("path", sorted(EARLIER.iterdir()), ids=lambda path: path.name)
def test_the_outputs_of_release_0_1_are_known(path):
    assert output_kind(path) == OutputKind(Work[path.stem.upper()], path.suffix[1:])


def test_an_output_of_another_kind_is_kept(here, command):
    shutil.copy(EARLIER / "reasons.html", "page.html")
    status, _, err = command(*COMMANDS[Work.EXPLANATION], "--html", "page.html")
    assert (status, "a table's reasons as html" in err) == (1, True)
    assert Path("page.html").read_bytes() == (EARLIER / "reasons.html").read_bytes()


def test_files_that_only_resemble_ours_are_not_known(here):
    run = cw.Run("r")
    run.export("x.csv")
    pd.read_csv("x.csv").assign(checked="yes").to_csv("annotated.csv", index=False)
    pd.read_csv("x.csv").assign(checked="yes").to_parquet("annotated.parquet")
    pd.read_csv("x.csv").to_excel("saved again.xlsx", sheet_name="Chunks", index=False)
    Path("corpus.jsonl").write_text('{"id": "1", "truth": "a", "status": "new", "text": "Hi."}\n')
    Path("blog.html").write_text(
        f"<!doctype html><html><head><title>Mine</title>{(EARLIER / 'run.html').read_text()}"
    )
    for name in ("run.xlsx", "run.parquet", "audit.json", "explanation.png"):
        Path(f"broken {name}").write_bytes((EARLIER / name).read_bytes()[:20])
    assert [path.name for path in here.glob("*.*") if output_kind(path)] == ["x.csv"]


def test_a_moved_projects_corpus_is_kept(here, command, monkeypatch):
    before = Path("reviews.csv").read_bytes()
    monkeypatch.chdir(here.rename(here.with_name("q")))
    assert command("export", "r", "--to", "reviews.csv")[0] == 1
    with pytest.raises(cw.InputError, match="overwrite=True"):
        cw.Run("r").export("reviews.csv")
    assert Path("reviews.csv").read_bytes() == before
    cw.Run("r").export("reviews.csv", overwrite=True)
    assert Path("reviews.csv").read_text().startswith("id,document,status")


def test_an_export_that_became_the_input_is_kept_even_after_a_move(here, command, monkeypatch):
    cw.Run("r").export("x.csv")
    before = Path("x.csv").read_bytes()
    assert command("run", "x.csv", *MODEL, "--text-column", "text", "--out", "again")[0] == 0
    assert "overwrite the input" in command("export", "again", "--to", "x.csv", "--overwrite")[2]
    monkeypatch.chdir(here.rename(here.with_name("q")))
    assert "has since moved" in command("export", "again", "--to", "x.csv")[2]
    assert Path("x.csv").read_bytes() == before


@pytest.mark.parametrize("more", [[], ["--overwrite"]])
def test_a_splitters_module_and_a_cache_are_never_replaced(more, here, command):
    Path("cutter.py").write_text(source := "whole = lambda text: [(0, len(text))]")
    shutil.copy(FORMATS / "cache-1.sqlite", "paid.csv")
    explain = [*COMMANDS[Work.EXPLANATION], "--by", "cutter:whole"]
    assert "overwrite the input" in command(*explain, "--html", "cutter.py", *more)[2]
    assert "stored work" in command("export", "r", "--to", "paid.csv", *more)[2]
    assert Path("cutter.py").read_text() == source
    assert Path("paid.csv").read_bytes() == (FORMATS / "cache-1.sqlite").read_bytes()


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    file = OutputFile(tmp_path / "page.html", Work.EXPLANATION, "html")
    file.path.write_text("Mine")
    with pytest.raises(cw.InputError, match="not one of chunkwise's outputs"):
        file.write("Ours")
    assert file.path.read_text() == "Mine"


def test_a_studys_export_follows_the_rule(here):
    analysis = cw.analyze_study("study")
    Path("mine.json").write_text("{}")
    with pytest.raises(cw.InputError, match="overwrite=True"):
        analysis.export("mine.json")
    analysis.export("mine.json", overwrite=True)
    analysis.export("mine.json")
    assert Path("mine.json").read_text() == analysis.to_json(2) + "\n"


def test_an_empty_file_and_an_open_stream_are_written_to(here):
    Path("empty.csv").touch()
    cw.Run("r").export("empty.csv")
    with open("log", "wb", buffering=0) as log:
        log.write(b"before\n")
        cw.Run("r").export(f"/dev/fd/{log.fileno()}", "csv")
        log.write(b"after\n")
    assert Path("log").read_bytes() == b"before\n" + Path("empty.csv").read_bytes() + b"after\n"


@pytest.mark.parametrize("as_json", [[], ["--json"]])
@pytest.mark.parametrize("work", [work for work in COMMANDS if work is not Work.RUN])
def test_files_are_written_though_the_reader_has_gone(work, as_json, here, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    more = {Work.STUDY: ["--csv", "also.csv"], Work.REASONS: ["--out", "also.csv"]}.get(work, [])
    gone = io.TextIOWrapper(io.FileIO(writer, "w"), "utf-8", write_through=True)
    with gone, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", gone)
        patch.setattr(sys, "stderr", gone)
        with pytest.raises(SystemExit):
            main([*COMMANDS[work], "--html", "page.html", *more, *as_json])
    assert output_kind(Path("page.html")) == OutputKind(work, "html")
    assert Path("also.csv").exists() == bool(more)
    assert not list(here.glob("*.run"))


def test_a_killed_writers_draft_is_cleared_and_a_live_ones_is_not(tmp_path):
    writing = f"""
from pathlib import Path
from chunkwise.files.output import replacing
with replacing(Path({str(tmp_path)!r}, "theirs")) as stream:
    print(stream.write(b"half"), flush=True)
    input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", writing], **pipes) as writer:
        writer.stdout.readline()
        [draft] = tmp_path.iterdir()
        assert draft.stat().st_mode & 0o077 == 0
        OutputFile(tmp_path / "first", Work.RUN, "csv").write("whole")
        assert (draft / "draft").exists()
        writer.send_signal(signal.SIGKILL)
    assert (draft / "draft").exists()
    OutputFile(tmp_path / "second", Work.RUN, "csv").write("whole")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["first", "second"]


def test_a_draft_of_release_0_1_is_cleared_once_it_is_old(tmp_path):
    names = [".chunkwise-old_0001", ".chunkwise-new_0001", ".chunkwise-my notes"]
    for name in names:
        (tmp_path / name).mkdir()
        (tmp_path / name / "draft").write_text("half")
        for path in (tmp_path / name / "draft", tmp_path / name):
            os.utime(path, None if "new" in name else (0, 0))
    OutputFile(tmp_path / "out", Work.RUN, "csv").write("whole")
    assert {path.name for path in tmp_path.iterdir()} == {*names[1:], "out"}


@pytest.mark.parametrize(
    "job",
    [
        ["run", "reviews.csv", *MODEL, "--out", "new"],
        COMMANDS[Work.AUDIT],
        [*COMMANDS[Work.REASONS], "--out", "old.csv"],
    ],
    ids=lambda job: job[0],
)
def test_a_job_that_stops_at_its_cap_says_unfinished(job, here, command):
    shutil.copy(EARLIER / "reasons.csv", "old.csv")
    # An estimate is all that 0 asks of a run, but reasons names a file that it does not write.
    assert command(*job, "--max-calls", "0")[0] == (5 if job[0] == "reasons" else 0)
    assert command(*job, "--max-calls", "1")[0] == 5
    assert Path("old.csv").read_bytes() == (EARLIER / "reasons.csv").read_bytes()
    assert command(*job)[0] == 0


def test_a_study_that_stops_at_its_cap_says_unfinished(here, command, monkeypatch):
    def capped(*_, **__):
        raise cw.Stopped("Stopped at --max-tokens.")

    monkeypatch.setattr("chunkwise.study.create.explain_corpus", capped)
    Path("labelled.csv").write_text("text,label\nSo good.,1\nSo dull.,0\n")
    status, _, err = command(
        "study", "create", "labelled.csv", *MODEL, "--questions", 2, "--out", "s"
    )
    assert (status, "--max-tokens" in err) == (5, True)
