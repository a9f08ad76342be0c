"""Folders and ``--file`` take documents as they arrive, and results say what was taken."""

import json
import shutil
import sqlite3

import pandas as pd
import pytest
from support import ROOT, Spy, keywords

import chunkwise as cw

SAMPLES = ROOT / "tests" / "files" / "samples"
MAIL = "Subject: Good\nContent-Transfer-Encoding: base64\n\nSXQgaXMgYXdmdWwu\n"
MAIL_TEXT = "Subject: Good\n\nIt is awful."


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "inbox").mkdir()
    for name in ("locked.pdf", "restricted.pdf"):
        shutil.copy(SAMPLES / name, folder)
    texts = {"a.eml": MAIL, "b.txt": "It is good.", "c.txt": "It is dull.", "~$a.docx": "Zoë"}
    for name, text in (texts | {"d.html": "<p>It is good.", "e.png": ""}).items():
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def explained(folder, **options):
    return cw.explain_corpus(keywords, folder, folder.parent / "out", progress=False, **options)


def test_a_file_on_the_command_line(folder, command):
    page = folder / "why.html"
    model = ["--model", "support:keywords"]
    status, out, _ = command(
        "explain", "--file", folder / "a.eml", *model, "--json", "--html", page
    )
    e = cw.Explanation.from_json(out)
    assert (status, e.text, e.top(1)[0].text) == (0, MAIL_TEXT, "It is awful.")
    assert "subject and plain-text body" in e.notes[-1]
    assert "subject and plain-text body" in page.read_text(encoding="utf-8")
    status, _, err = command("explain", "--file", folder / "locked.pdf", *model)
    assert (status, len(err.splitlines()), "is encrypted" in err) == (1, 1, True)


def test_each_document_has_its_own_notes_and_a_locked_one_is_skipped(folder):
    run = explained(folder)
    found = {result.id: result for result in run}
    assert list(found) == ["a.eml", "b.txt", "c.txt", "d.html", "locked.pdf", "restricted.pdf"]
    assert found["a.eml"].text == found["a.eml"].explanation.text == MAIL_TEXT
    assert found["b.txt"].text == found["d.html"].text
    assert found["b.txt"].explanation.notes == ()
    assert "that the page shows" in found["d.html"].explanation.notes[0]
    [skipped] = run.problems()
    assert (skipped.status, "is encrypted" in skipped.reason) == ("skipped", True)
    assert "from 1 e-mail, 1 web page and 1 PDF" in run.notes[0]
    assert "2 files not .txt" in run.notes[1]


def test_a_report_among_the_documents_is_not_one_and_replaces_none(folder):
    run = explained(folder)
    for _ in range(2):
        run.export(folder / "report.html")
    assert sum(explained(folder).counts.values()) == 6
    with pytest.raises(cw.ChunkwiseError, match="overwrite the input"):
        run.export(folder / "d.html")


@pytest.mark.parametrize("job", [cw.explain_corpus, cw.audit])
def test_work_begun_when_only_texts_were_read_goes_on_with_every_kind(job, folder, tmp_path):
    (texts := tmp_path / "texts").mkdir()
    shutil.copy(folder / "b.txt", texts)
    job(model := Spy(keywords), texts, out := tmp_path / "out", progress=False)
    with sqlite3.connect(out / "run.sqlite") as db:  # the release's note, word for word
        note = json.dumps([f"Passed over in {folder}: 6 files not .txt."])
        db.execute("REPLACE INTO facts VALUES ('notes', ?)", [note])
    db.close()
    notes = " ".join(job(model, folder, out, progress=False).notes)
    assert ("2 files not .txt" in notes, "6 files" in notes) == (True, False)
    assert {"It is dull.", MAIL_TEXT} <= set(model.seen)


def test_parquet_files_with_a_readme_are_still_a_table(tmp_path):
    (folder := tmp_path / "data").mkdir()
    pd.DataFrame({"text": ["Good."]}).to_parquet(folder / "train.parquet")
    (folder / "README.md").write_text("# About")
    run = explained(folder)
    assert ([result.text for result in run], "README.md" in run.notes[-1]) == (["Good."], True)
