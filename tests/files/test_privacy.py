"""What holds users' texts is for its owner alone, from its first moment."""

import os
import shutil
import sqlite3

import pandas as pd
import pytest
from support import REVIEW, ROOT, keywords

import chunkwise as cw
from chunkwise.models.cache_file import CacheFile

FORMATS = ROOT / "tests" / "formats"


@pytest.fixture(autouse=True)
def lax_umask():
    usual = os.umask(0)
    yield
    os.umask(usual)


def open_to_others(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.stat().st_size)
    return sorted(path.name for path in files if path.stat().st_mode & 0o077)


@pytest.mark.parametrize("job", [cw.explain_corpus, cw.audit])
def test_a_store_and_its_log_are_private_throughout(job, tmp_path, monkeypatch):
    (folder := tmp_path / "mine").mkdir(0o755)
    connect, modes, names = sqlite3.connect, set(), set()

    def connecting(path, *more, **options):
        modes.add(os.stat(path).st_mode & 0o777)
        return connect(path, *more, **options)

    def model(texts):
        names.update(path.name for path in folder.iterdir())
        modes.update(path.stat().st_mode & 0o777 for path in folder.glob("run.sqlite*"))
        return keywords(texts)

    monkeypatch.setattr(sqlite3, "connect", connecting)
    job(model, [REVIEW], folder, by="sentence", progress=False)
    assert (modes, names >= {"run.sqlite-wal", "run.sqlite-shm"}) == ({0o600}, True)
    assert folder.stat().st_mode & 0o777 == 0o755


def test_a_folder_that_we_make_is_private_with_its_exports(tmp_path):
    run = cw.explain_corpus(keywords, [REVIEW], tmp_path / "run", progress=False)
    temporary = cw.explain_corpus(keywords, [REVIEW], progress=False)
    assert {it.folder.stat().st_mode & 0o777 for it in (run, temporary)} == {0o700}


def test_an_earlier_store_becomes_private_once_it_is_written_to(tmp_path):
    folder = shutil.copytree(FORMATS / "run-1", tmp_path / "run")
    (folder / "run.sqlite").chmod(0o644)
    assert cw.Run(folder).counts["explained"] == 1
    assert open_to_others(folder) == ["run.sqlite"]
    cw.explain_corpus("support:keywords", {"007": REVIEW}, folder, progress=False)
    assert open_to_others(folder) == []


def test_a_cache_is_private_and_a_strangers_file_is_left_alone(tmp_path):
    shutil.copy(FORMATS / "cache-1.sqlite", tmp_path / "earlier")
    (tmp_path / "earlier").chmod(0o644)
    (tmp_path / "notes").write_text("Not a cache, but long enough to be looked at. " * 9)
    CacheFile(tmp_path / "earlier")
    CacheFile(tmp_path / "new")
    with pytest.raises(cw.InputError):
        CacheFile(tmp_path / "notes")
    assert open_to_others(tmp_path) == ["notes"]


def test_a_studys_runs_are_private(tmp_path, command):
    rows = [(f"So {word}. Order {at}.", at % 2) for at, word in enumerate(["dull", "good"] * 3)]
    pd.DataFrame(rows, columns=["text", "label"]).to_csv(tmp_path / "in.csv", index=False)
    arguments = [tmp_path / "in.csv", "--model", "support:keywords", "--questions", "4"]
    assert command("study", "create", *arguments, "--out", tmp_path / "study")[0] == 0
    assert len(list((tmp_path / "study").rglob("*.sqlite"))) == 3
    assert open_to_others(tmp_path / "study") == ["study.toml"]
