"""A run holds the corpus as last given. What left it is kept out of sight, until it is purged."""

import json
import sqlite3
import zlib
from contextlib import closing
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
from support import Spy, keywords

import chunkwise as cw
from chunkwise.web.workbench.browsing import search

MODEL = ["--model", "support:keywords", "--quiet"]
BEFORE = {
    "a": "Good lamp. My card is 4111-SECRET.",
    "b": "So dull. Plain enough.",
    "zq-gone": "Quillfeather wrote this. So good.",
    "d": "Good chair. Dull colour.",
}
AFTER = {"a": "Good lamp. My card is [removed].", "b": BEFORE["b"], "d": BEFORE["d"]}
PRIVATE = ["4111-SECRET", "Quillfeather", "zq-gone"]


def explain(texts, folder, model=keywords, **options):
    return cw.explain_corpus(model, texts, folder, progress=False, name="keywords", **options)


def texts_of(run):
    return {result.id: result.text for result in run}


def traces(folder):
    """Return the private words in any file's bytes, or in a compressed stream among them."""
    held = b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())
    for at in (at for at in range(len(held)) if held[at : at + 2] == b"\x78\x01"):
        try:
            held += zlib.decompressobj().decompress(held[at:])
        except zlib.error:
            continue
    return [word for word in PRIVATE if word.encode() in held]


@pytest.fixture
def redacted(tmp_path):
    explain(BEFORE, tmp_path / "run")
    return explain(AFTER, tmp_path / "run")


def test_every_view_holds_the_corpus_as_last_given(redacted, tmp_path):
    fresh = explain(AFTER, tmp_path / "fresh")
    assert list(redacted) == list(fresh)
    assert (redacted.counts, redacted.calls) == (fresh.counts, fresh.calls)
    assert redacted.to_frame().equals(fresh.to_frame())
    assert redacted.themes().to_frame().equals(fresh.themes().to_frame())
    assert cw.compare(redacted, fresh).to_json() == cw.compare(fresh, fresh).to_json()
    assert [len(search(redacted.folder, it, 0).documents) for it in ("4111", "lamp")] == [0, 1]
    for format in ("jsonl", "csv", "parquet", "html"):
        [note] = redacted.export(ours := tmp_path / f"ours.{format}")
        fresh.export(theirs := tmp_path / f"theirs.{format}")
        assert ours.read_bytes() == theirs.read_bytes()
        assert "not in this corpus: 2 documents" in note


def test_a_redacted_file_without_ids_is_not_exported(tmp_path, command):
    for texts in (BEFORE, AFTER):
        pd.DataFrame({"text": texts.values()}).to_csv(tmp_path / "in.csv", index=False)
        status, out, err = command("run", tmp_path / "in.csv", *MODEL, "--out", tmp_path / "run")
    assert (status, out.startswith("3 documents"), "chunkwise purge" in err) == (0, True, True)
    lines = command("export", tmp_path / "run")[1].splitlines()
    assert [json.loads(line)["text"] for line in lines] == list(AFTER.values())
    assert command("export", tmp_path / "run", "--with-set-aside")[1].count("\n") == 5


def test_a_run_on_the_wrong_corpus_costs_no_result(tmp_path):
    before = list(explain(BEFORE, tmp_path))
    assert texts_of(explain({"x": "Another file."}, tmp_path)) == {"x": "Another file."}
    assert list(explain(BEFORE, tmp_path, max_calls=0)) == before


def test_a_run_cut_off_while_reading_changes_nothing(tmp_path):
    def cut_off():
        yield from (f"Quillfeather {number}." for number in range(2000))
        raise KeyboardInterrupt

    before = list(explain(AFTER, tmp_path))
    with pytest.raises(KeyboardInterrupt):
        explain(cut_off(), tmp_path)
    assert traces(tmp_path) == ["Quillfeather"]
    assert cw.Run(tmp_path).purge() == 0
    assert (list(cw.Run(tmp_path)), traces(tmp_path)) == (before, [])


def test_a_limit_keeps_what_is_still_in_the_corpus_and_only_that(tmp_path):
    explain(BEFORE, tmp_path)
    run = explain(AFTER | {"e": "Not yet asked for."}, tmp_path, limit=1)
    assert texts_of(run) == AFTER
    assert run.purge() == 2
    assert (texts_of(run), run.counts["explained"], traces(tmp_path)) == (AFTER, 3, [])


def test_an_endless_corpus_is_not_read_past_its_limit(tmp_path):
    explain(BEFORE, tmp_path)
    assert len(list(explain((f"Good {number}." for number in count()), tmp_path, limit=2))) == 2
    assert explain(BEFORE, tmp_path, max_calls=0).counts["explained"] == 4


def test_checks_of_the_model_leave_alone_what_is_set_aside(redacted):
    explain(AFTER | {"e": "Good again."}, redacted.folder, model := Spy(keywords))
    assert BEFORE["b"] in model.seen
    assert not [text for text in model.seen for word in PRIVATE if word in text]


def test_a_purge_leaves_no_byte_of_them_in_the_folder(tmp_path, command):
    folder = explain(BEFORE, tmp_path).folder
    for format in ("html", "xlsx", "parquet"):
        assert command("export", folder, "--format", format)[0] == 0
    before = list(explain(AFTER, folder))
    with closing(sqlite3.connect(folder / "run.sqlite")) as db:  # as most builds of SQLite delete
        db.executescript(
            "PRAGMA secure_delete = OFF; CREATE TABLE old AS SELECT * FROM texts; DROP TABLE old"
        )
    assert traces(folder) == PRIVATE
    status, out, _ = command("purge", folder)
    assert (status, out.startswith("Erased 2 documents"), traces(folder)) == (0, True, [])
    assert {path.name for path in folder.iterdir()} <= {"run.sqlite", "run.lock"}
    assert (list(cw.Run(folder)), cw.Run(folder).notes) == (before, ())
    assert explain(AFTER, folder, max_calls=0).counts["explained"] == 3


def test_a_purge_removes_no_file_that_the_user_named(redacted):
    (redacted.folder / "report.html").write_text("<p>My own report")
    redacted.export(redacted.folder / "all.csv")
    with pytest.warns(cw.ChunkwiseWarning, match="may still hold the erased texts: 'all.csv'"):
        redacted.purge()
    assert {"report.html", "all.csv"} <= {path.name for path in redacted.folder.iterdir()}


def test_a_mistyped_folder_is_not_created_by_a_purge(tmp_path, command):
    status, _, err = command("purge", tmp_path / "nowhere")
    assert (status, "There is no run" in err, list(tmp_path.iterdir())) == (1, True, [])


@pytest.mark.parametrize("is_run_again", [False, True])
def test_what_release_0_1_kept_at_the_end_is_set_aside(redacted, is_run_again):
    with closing(sqlite3.connect(redacted.folder / "run.sqlite")) as db:
        db.executescript(
            "ALTER TABLE documents DROP COLUMN set_aside; REPLACE INTO facts VALUES ('kept', '2')"
        )
    assert texts_of(redacted) == AFTER
    if is_run_again:
        assert texts_of(explain(AFTER, redacted.folder, max_calls=0)) == AFTER
    assert redacted.purge() == 2
    assert (texts_of(redacted), traces(redacted.folder)) == (AFTER, [])


def test_an_audit_is_of_the_corpus_as_last_given_and_can_be_purged(tmp_path, command):
    def audit(texts, folder, **more):
        options = {"by": "sentence", "methods": "shap", "progress": False}
        return cw.audit(keywords, texts, tmp_path / folder, **options, **more)

    audit(BEFORE, "audit")
    assert audit(AFTER, "audit").to_json() == audit(AFTER, "fresh").to_json()
    assert audit(AFTER, "audit", limit=2).documents == 2
    assert traces(tmp_path / "audit") == PRIVATE
    assert command("purge", tmp_path / "audit")[0] == 0
    assert traces(tmp_path / "audit") == []
    assert audit(AFTER, "audit", max_calls=0).documents == 3


def test_an_export_from_before_a_redaction_is_not_audited_against_the_new_text(tmp_path):
    explain(BEFORE, tmp_path / "run").export(export := tmp_path / "old.jsonl")
    longer = AFTER | {"a": "Good lamp. My card is [removed by the team]."}
    found = cw.audit(keywords, longer, tmp_path / "audit", attributions=export, progress=False)
    assert (found.documents, found.counts["skipped"]) == (2, 1)
    assert any("attributions are of another text" in note for note in found.notes)
