"""Nothing is lost, and the answer is the same however the run went."""

import json
import random
import resource
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from corpora import RECORDS, by_id, seen
from support import REVIEW, REVIEW_VALUES, ROOT, Spy, in_a_process, keywords, saturating

import chunkwise as cw
from chunkwise.options import declared

MODEL = "corpora:logged"
TEXTS = [f"Review {at} is good. It is dull." for at in range(30)]


def explain(model, corpus, out, **options):
    return cw.explain_corpus(model, corpus, out, progress=False, **options)


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CORPORA_FOLDER", str(folder := tmp_path_factory.mktemp("whole")))
        return by_id(explain(MODEL, RECORDS, folder))


@pytest.fixture
def arguments(tmp_path, monkeypatch):
    monkeypatch.setenv("CORPORA_FOLDER", str(tmp_path))
    pd.DataFrame(RECORDS).to_csv(tmp_path / "corpus.csv", index=False)
    return ["run", tmp_path / "corpus.csv", "--model", MODEL, "--out", tmp_path / "out"]


def test_each_result_can_be_repeated_alone(uninterrupted):
    e = uninterrupted["004"]
    assert not e.exact
    options = {name: getattr(e.settings, name) for name in declared(e.settings)}
    assert cw.explain(saturating, e.text, **options).outcomes == e.outcomes
    assert cw.explain(saturating, e.text).outcomes != e.outcomes


@pytest.mark.parametrize(("signal", "status"), [("SIGKILL", -9), ("SIGINT", 130)])
def test_a_killed_run_resumes(signal, status, arguments, tmp_path, command, uninterrupted):
    (tmp_path / "cue-009").write_text(signal)
    killed = in_a_process("-m", "chunkwise", *arguments)
    assert killed.returncode == status
    assert "Traceback" not in killed.stderr
    assert cw.Run(tmp_path / "out").counts["explained"] == 9
    (tmp_path / "seen").unlink()
    assert command(*arguments)[0] == 0
    assert by_id(cw.Run(tmp_path / "out")) == uninterrupted
    # The first three and the last are scored again, to see that the model is the same.
    assert {name for _, name in seen(tmp_path)} == {r["id"] for r in RECORDS[:3] + RECORDS[8:]}


def test_a_full_disk_loses_nothing(arguments, tmp_path, command, uninterrupted):
    def fill_up():
        resource.setrlimit(resource.RLIMIT_FSIZE, (180_000, 180_000))

    full = subprocess.run(
        [sys.executable, "-m", "chunkwise", *arguments, "--quiet"],
        capture_output=True,
        text=True,
        cwd=ROOT / "tests",
        preexec_fn=fill_up,
    )
    assert (full.returncode, full.stderr.count("\n")) == (1, 1)
    assert "make room" in full.stderr
    assert 0 < cw.Run(tmp_path / "out").counts["explained"] < len(RECORDS)
    assert command(*arguments)[0] == 0
    assert by_id(cw.Run(tmp_path / "out")) == uninterrupted


@pytest.mark.usefixtures("arguments")
def test_order_and_sharding_change_nothing(tmp_path, uninterrupted):
    shuffled = random.Random(0).sample(RECORDS, len(RECORDS))
    shards = [by_id(explain(MODEL, shuffled[at::2], tmp_path / str(at))) for at in range(2)]
    assert shards[0] | shards[1] == uninterrupted


@pytest.mark.slow
def test_ray_survives_a_killed_worker_and_a_deadly_document(arguments, tmp_path, uninterrupted):
    records = [*RECORDS[:18], {"id": "deadly", "text": "It is poison."}, *RECORDS[18:]]
    pd.DataFrame(records).to_csv(tmp_path / "corpus.csv", index=False)
    (tmp_path / "cue-009").write_text("SIGKILL")
    ran = in_a_process(
        "-m", "chunkwise", *arguments, "--executor", "ray", "--workers", "2", "--json"
    )
    assert ran.returncode == 3, ran.stderr
    assert json.loads(ran.stdout)["failed"] == 1
    run = cw.Run(tmp_path / "out")
    assert by_id(run) == uninterrupted | {"deadly": None}
    assert "worker died" in next(run.problems()).reason
    assert len({process for process, name in seen(tmp_path) if name == "009"}) > 1


@pytest.mark.slow
def test_on_the_callers_ray_models_load_once_and_the_cap_holds(tmp_path):
    ran = in_a_process("-m", "runs.jobs.on_a_cluster", tmp_path)
    assert ran.returncode == 0, ran.stderr
    found = json.loads(ran.stdout.splitlines()[-1])
    assert 31 < found["capped calls"] <= 57  # of 66: 9 for the last check, and 26 planned a text
    assert found["equals local"]
    assert (found["answers explained"], found["answers equal local"]) == (3, True)
    assert "max_restarts" not in ran.stderr + ran.stdout
    assert found["loads"] == found["processes"] <= 2
    assert found["gpus held"] == [0.5]
    assert found["without a gpu"] == {"CUDA_VISIBLE_DEVICES": "", "CHUNKWISE_API_TOKEN": "of node"}
    assert "changed during the run" in found["change"]
    assert found["kept after the change"] == 0
    assert found["addresses"] == ["127.0.0.1"]
    assert found["needs a token"]
    assert "Could not import nowhere:model" in found["error"]


def test_a_client_address_names_the_package_that_it_needs(tmp_path, monkeypatch):
    pytest.importorskip("ray")
    monkeypatch.setitem(sys.modules, "grpc", None)
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("It tried to connect."))
    with pytest.raises(cw.ChunkwiseError, match=r"pip install 'ray\[client\]'"):
        explain(keywords, TEXTS, tmp_path, executor="ray", address="ray://cluster.invalid:10001")


def test_limits_bound_a_run_and_it_goes_on_from_there(tmp_path, capsys):
    model = Spy(keywords)
    assert explain(model, iter(TEXTS), tmp_path, limit=4).counts["explained"] == 4
    model.seen.clear()
    cw.explain_corpus(model, TEXTS, tmp_path, max_calls=0)
    most = cw.Explainer(keywords).prepare(TEXTS[4]).cost().calls
    estimate = f"26 documents to explain, at up to about {round(26 * most, -1)} model calls"
    assert estimate in capsys.readouterr().err
    assert len(model.seen) == 9  # four whole texts, their first sentences, and the one they share
    before = cw.Run(tmp_path).calls
    model.seen.clear()
    run = explain(model, TEXTS, tmp_path, max_calls=45)
    assert 36 - most < run.calls - before <= 36
    assert len(model.seen) == 9 + run.calls - before + 7  # checks, on resuming and at the end
    assert run.counts["waiting"] > 0
    assert [
        result.text for result in explain(model, TEXTS, tmp_path) if result.explanation
    ] == TEXTS


def test_copies_are_explained_once_and_earlier_documents_are_set_aside(tmp_path):
    model = Spy(keywords)
    run = explain(model, [REVIEW] * 3, tmp_path)
    assert [list(each.explanation.values.round(6)) for each in run] == [REVIEW_VALUES] * 3
    assert run.calls == next(iter(run)).explanation.calls
    assert len(model.seen) == run.calls + 3  # the check at the end
    run = explain(model, TEXTS[:1], tmp_path)
    assert [result.text for result in run] == [TEXTS[0]]
    assert "not in this corpus: 3 documents" in run.notes[0]


def test_other_settings_or_another_model_are_refused(tmp_path):
    before = by_id(explain(lambda texts: keywords(texts), TEXTS[:2], tmp_path))
    for model, options, message in [
        (lambda texts: keywords(texts), {"by": "word"}, "by was 'sentence', not 'word'"),
        (lambda texts: keywords(texts), {"window": 9}, "another model"),
        (keywords, {}, "model was '<lambda>', not 'keywords'"),
        (lambda texts: saturating(texts), {}, "the same name, but scores"),
    ]:
        with pytest.raises(cw.ChunkwiseError, match=message):
            explain(model, TEXTS, tmp_path, **options)
    assert by_id(cw.Run(tmp_path)) == before


@pytest.mark.parametrize("options", [{"long": "windows", "window": 8}, {"scale": "probability"}])
def test_the_same_model_is_recognised(options, tmp_path):
    explain(saturating, [REVIEW], tmp_path, **options)
    assert explain(saturating, [REVIEW, "Good."], tmp_path, **options).counts["explained"] == 2


def test_a_second_writer_is_refused_but_a_reader_is_not(tmp_path):
    met = []

    def model(texts):
        if TEXTS[1] in texts and not met:
            with pytest.raises(cw.ChunkwiseError, match="Another run is writing") as refusal:
                explain(keywords, TEXTS, tmp_path)
            met.extend([refusal.value, cw.Run(tmp_path).counts["explained"]])
        return keywords(texts)

    assert explain(model, TEXTS[:3], tmp_path).counts["explained"] == 3
    assert met[1] == 1


def test_bad_documents_are_recorded_and_failures_retried(tmp_path):
    broken = {"dull"}

    def model(texts):
        return keywords(texts) * (np.nan if broken & set(" ".join(texts).split()) else 1)

    texts = ["Good.", " ", None, "x" * 1_000_001, *(f"{at} dull" for at in range(25)), "Fine."]
    run = explain(model, texts, tmp_path)
    assert run.counts == {"explained": 2, "failed": 25, "skipped": 3, "waiting": 0}
    reasons = [result.reason for result in run.problems()]
    assert all(
        word in it for word, it in zip(["empty", "item 3", "limit", "NaN"], reasons, strict=False)
    )
    broken.clear()
    assert explain(model, texts, tmp_path).counts["failed"] == 25
    assert explain(model, texts, tmp_path, retry_failed=True).counts["explained"] == 27


@pytest.mark.parametrize("working", [0, 5])
def test_a_model_that_fails_on_everything_stops_the_run(working, tmp_path):
    down = []

    def model(texts):
        down.extend(text for text in texts if text == TEXTS[working])
        if down:
            raise ConnectionError("no route")
        return keywords(texts)

    with pytest.raises(cw.ChunkwiseError, match=r"10 documents in a row failed.*no route"):
        explain(model, TEXTS, tmp_path)
    assert list(cw.Run(tmp_path).counts.values()) == [working, 10, 0, 20 - working]


def test_format_version_1_opens_and_resumes(tmp_path):
    shutil.copytree(ROOT / "tests" / "formats" / "run-1", tmp_path / "run")
    run = cw.Run(tmp_path / "run")
    assert [(each.id, each.truth, each.status) for each in run] == [
        ("007", "1", "explained"),
        ("008", "0", "skipped"),
        ("009", None, "waiting"),
    ]
    assert next(iter(run)).explanation.values == pytest.approx(REVIEW_VALUES)
    resumed = explain("support:keywords", {"007": REVIEW, "009": "So good."}, run.folder)
    assert resumed.counts["explained"] == 2
    with closing(sqlite3.connect(run.folder / "run.sqlite")) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(cw.ChunkwiseError, match="upgrade chunkwise"):
        cw.Run(run.folder)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--text-column", "txet"], "Did you mean 'text'"),
        (["--workers", "2"], "for the ray executor"),
        (["--executor", "ray", "--cpus-per-worker", "1.5"], "whole number, or a share"),
        (["--method", "ig"], "use --method shap"),
        (["--limit", "0"], "--limit must be"),
        (["--out", "/dev/null/run"], "Choose another folder"),
    ],
)
def test_bad_input_is_one_line(more, message, arguments, command):
    status, out, err = command(*arguments, *more)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err


def test_a_damaged_store_is_named_and_left_alone(arguments, tmp_path, command):
    (tmp_path / "out").mkdir()
    (path := tmp_path / "out" / "run.sqlite").write_text("not a database " * 99)
    for ran in (command(*arguments), command("export", path.parent)):
        assert (ran[0], "not a database" in ran[2]) == (1, True)
    assert path.read_text() == "not a database " * 99
