"""Work that an earlier release began goes on by today's rules, and says so."""

import json
import sqlite3
import zlib

import pytest
from support import keywords

import chunkwise as cw
from chunkwise.text.outline import Outline
from chunkwise.text.sentences import sentences

PROSE = "So good. So dull."
CHAT = "Customer: It is awful. So dull.\nAgent: It is superb."


def begun_by_the_first_release(job, texts, out):
    """Do the first text, and remove what that release did not record."""
    job(keywords, texts, out, limit=1, progress=False)
    with sqlite3.connect(out / "run.sqlite") as db:
        added = "'$.split_version', '$.draft', '$.hold', '$.splitter', '$.chunks'"
        db.execute(f"UPDATE facts SET value = json_remove(value, {added}) WHERE name = 'settings'")
    db.close()
    edit_result(out, lambda result: result.get("settings", {}).pop("split_version", None))


def edit_result(out, change):
    with sqlite3.connect(out / "run.sqlite") as db:
        [[blob]] = db.execute("SELECT json FROM results")
        change(result := json.loads(zlib.decompress(blob)))
        db.execute("UPDATE results SET json = ?", [zlib.compress(json.dumps(result).encode())])
    db.close()


@pytest.mark.parametrize("job", [cw.explain_corpus, cw.audit])
def test_it_goes_on_with_a_note_that_stays(job, tmp_path):
    begun_by_the_first_release(job, [PROSE, CHAT], tmp_path)
    with pytest.raises(cw.InputError, match="hold was None"):
        job(keywords, [PROSE, CHAT], tmp_path, hold=["quoted"], progress=False)
    for _ in range(2):
        done = job(keywords, [PROSE, CHAT], tmp_path, progress=False)
        assert done.counts["waiting"] == done.counts["failed"] == 0
        assert "begun by an earlier release" in " ".join(done.notes)


def test_a_mixed_run_keeps_what_it_holds_and_its_themes_say_that_it_is_mixed(tmp_path):
    begun_by_the_first_release(cw.explain_corpus, [PROSE, CHAT], tmp_path)
    [before] = cw.Run(tmp_path)
    assert "earlier release" not in " ".join(cw.Run(tmp_path).themes().notes)
    run = cw.explain_corpus(keywords, [PROSE, CHAT], tmp_path, progress=False)
    old, new = run
    assert (old, old.explanation.settings.split_version) == (before, 1)
    assert new.explanation.chunks == cw.explain(keywords, CHAT).chunks
    assert "earlier release's rules: 1 document." in " ".join(run.themes().notes)


def test_a_comparison_does_not_set_chunks_of_two_rules_against_each_other(tmp_path):
    texts = [CHAT, PROSE]
    begun_by_the_first_release(cw.explain_corpus, texts, tmp_path)

    def with_another_first_chunk(result):
        for outcome in [result, *result["other_labels"]]:
            outcome["chunks"][0] |= {"start": 0, "end": 9, "text": CHAT[:9], "value": 5.0}

    edit_result(tmp_path, with_another_first_chunk)
    mixed = cw.explain_corpus(keywords, texts, tmp_path, progress=False)
    found = cw.compare(mixed, cw.explain_corpus(keywords, texts, progress=False))
    assert (found.compared, len(found.changes)) == (2, 0)
    assert [note.code for note in found.notes] == ["split-differently"]


def test_a_runs_notes_keep_their_codes_and_an_earlier_releases_have_none(tmp_path):
    corpus = [{"id": 1, "text": PROSE}, {"id": 1, "text": CHAT}]
    run = cw.explain_corpus(keywords, corpus, tmp_path, progress=False)
    assert [note.code for note in run.notes] == ["repeated-ids"]
    with sqlite3.connect(tmp_path / "run.sqlite") as db:
        db.execute("""REPLACE INTO facts VALUES ('notes', '["One.", "Two."]')""")
    db.close()
    assert [(note, note.code) for note in run.notes] == [("One.", "uncoded"), ("Two.", "uncoded")]


@pytest.mark.parametrize("job", [cw.explain_corpus, cw.audit])
def test_a_result_in_windows_and_without_probes_is_rechecked(job, tmp_path):
    def model(texts):
        return keywords(texts) * state["factor"]

    def resume():
        options = {"methods": "shap", "by": "sentence"} if job is cw.audit else {}
        text = "So good. It is dull. It is superb. So awful."
        return job(model, [text], tmp_path, long="windows", window=8, progress=False, **options)

    state = {"factor": 1}
    resume()
    edit_result(tmp_path, lambda result: result.pop("witnesses"))
    assert resume().counts["waiting"] == 0
    state["factor"] = 0.5
    with pytest.raises(cw.InputError, match="scores some of the run's documents differently"):
        resume()


@pytest.mark.parametrize("unit", ["sentence", "token"])
def test_an_audit_is_rechecked_in_the_windows_of_its_own_rules(unit, tmp_path, monkeypatch):
    def model(texts):
        return keywords(texts) * state["factor"]

    def audit(out):
        options = {"methods": "shap", "by": unit, "long": "windows", "window": 8}
        return cw.audit(model, [chat], out, runs=1, progress=False, **options)

    def score_in(out):
        found = []
        edit_result(out, lambda result: found.append(result["predictions"]["trained"]["score"]))
        return found[0]

    def as_prose(outline, region, by):
        return sentences(outline.text, region, "en")

    chat, state = "Ann: awful\nBo: dull\nAnn: good it is, yes it is\nBo: superb", {"factor": 1}
    with monkeypatch.context() as patched:
        patched.setattr(Outline, "split", as_prose)
        audit(tmp_path / "old")
    edit_result(tmp_path / "old", lambda result: result.pop("witnesses"))
    audit(tmp_path / "new")
    assert score_in(tmp_path / "old") != pytest.approx(score_in(tmp_path / "new"))
    assert audit(tmp_path / "old").documents == 1
    state["factor"] = 0.5
    with pytest.raises(cw.InputError, match="scores some of the run's documents differently"):
        audit(tmp_path / "old")
