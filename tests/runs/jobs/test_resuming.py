"""Any job with any payload, and runs that are older, younger or still being read."""

import json
import re
import shutil
import sqlite3
from contextlib import closing

import pytest
import samples
from support import keywords

import chunkwise as cw
from chunkwise.runs.jobs import store
from chunkwise.runs.jobs.job import Job, Work
from chunkwise.runs.jobs.options import JobOptions
from chunkwise.runs.jobs.runner import JobInput, carry_out

TEXTS = [f"Review {at} is good. It is dull." for at in range(60)]


class Summing(Job):
    verb, noun = "sum", "row"
    recorded_settings = fingerprint = staticmethod(dict)

    def agrees_with(self, stored):
        return True

    def plan(self, payload):
        return Work(2, lambda: json.dumps(sum(payload.values())), lambda: 2)


def test_a_job_needs_no_text_and_no_model(tmp_path, capsys):
    rows = [{"a": 1, "b": 2}, {"a": "x"}, {"a": 5}, {"a": 6}]
    entries = [store.Entry(str(at), None, row, None) for at, row in enumerate(rows)]
    intake = JobInput("rows", entries, True, None, None, list, [])
    carry_out(Summing(), intake, tmp_path, JobOptions(max_calls=10), progress=True)
    assert "4 rows to sum, at up to about 8 model calls" in capsys.readouterr().err
    with store.reading(tmp_path, "sum") as done:
        found = [(it.payload, it.status, it.json) for it in done.entries(store.STATUSES)]
    statuses = ["explained", "failed", "explained", "waiting"]
    assert found == list(zip(rows, statuses, ["3", None, "5", None], strict=True))


def edit_settings(folder, change):
    with closing(sqlite3.connect(folder / "run.sqlite")) as db, db:
        [settings] = db.execute("SELECT value FROM facts WHERE name = 'settings'").fetchone()
        changed = json.dumps(change(json.loads(settings)))
        db.execute("UPDATE facts SET value = ? WHERE name = 'settings'", [changed])


@pytest.mark.parametrize(
    ("kind", "resume", "name", "other"),
    [
        ("run", samples.run_in, "draft", False),
        ("run", samples.run_in, "settle", 1),
        ("audit", samples.audit_in, "draft", False),
        ("audit", samples.audit_in, "hold", ["quoted"]),
    ],
)
def test_an_option_that_a_run_predates_had_its_default(kind, resume, name, other, tmp_path):
    folder = shutil.copytree(samples.HALF_DONE / kind, tmp_path / kind)
    with pytest.raises(cw.InputError, match=f"{name} was .*, not {re.escape(repr(other))}"):
        resume(folder, **{name: other})
    assert resume(folder).counts["waiting"] == 0


def test_a_run_with_a_later_releases_option_is_not_resumed_without_it(tmp_path):
    folder = shutil.copytree(samples.HALF_DONE / "run", tmp_path / "run")
    edit_settings(folder, lambda settings: settings | {"later": 3})
    with pytest.raises(cw.InputError, match="later was 3"):
        samples.run_in(folder)


def test_a_reader_part_way_holds_up_no_writer_and_sees_the_run_as_it_was(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_PATIENCE", 0.1)
    run = cw.explain_corpus(keywords, TEXTS, tmp_path, max_calls=200, progress=False)
    before, reader = list(run), iter(run)
    first = next(reader)
    again = cw.explain_corpus(keywords, ["So good.", *TEXTS[::-1]], tmp_path, progress=False)
    assert again.counts["explained"] == 61
    assert [first, *reader] == before
    assert {result.status for result in before} == {"explained", "waiting"}


def test_another_programs_lock_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_PATIENCE", 0.1)
    cw.explain_corpus(keywords, TEXTS[:1], tmp_path, progress=False)
    with closing(sqlite3.connect(tmp_path / "run.sqlite")) as db:
        db.executescript("BEGIN; SELECT * FROM texts")
        with pytest.raises(cw.InputError, match=r"Another program has .* locked"):
            cw.explain_corpus(keywords, TEXTS[:2], tmp_path, progress=False)
