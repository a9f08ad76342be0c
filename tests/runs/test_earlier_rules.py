"""Work that an earlier release began goes on by today's rules, and says so."""

import json
import sqlite3
import zlib

import pytest
from support import keywords

import chunkwise as cw

PROSE = "So good. So dull."
CHAT = "Customer: It is awful. So dull.\nAgent: It is superb."


def begun_by_the_first_release(job, texts, out):
    """Do the first text, and remove what that release did not record."""
    job(keywords, texts, out, limit=1, progress=False)
    with sqlite3.connect(out / "run.sqlite") as db:
        added = "'$.split_version', '$.draft', '$.hold', '$.splitter', '$.chunks'"
        db.execute(f"UPDATE facts SET value = json_remove(value, {added}) WHERE name = 'settings'")
        [[blob]] = db.execute("SELECT json FROM results")
        result = json.loads(zlib.decompress(blob))
        result.get("settings", {}).pop("split_version", None)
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
