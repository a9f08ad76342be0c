"""What earlier releases stored opens whole, and what they left half done goes on.

The samples of caches, reasons, trained models, scorecards and comparisons are tested beside the
code that reads them.
"""

import csv
import json
import pickle
import re
import shutil

import httpx
import pandas as pd
import pytest
import tabular
from logs import LOG, explain_log, pipeline
from samples import FORMATS, HALF_DONE, assert_holds, audit_in, run_in
from studies import Simulated, field, serving

import chunkwise as cw

RELEASES = ["f3ce884", "25cb7d5"]
FINISHED = json.loads((HALF_DONE / "finished.json").read_text())
EXPLANATIONS = {
    f"{release} {name}": record
    for release in RELEASES
    for name, record in json.loads((FORMATS / f"explanations-{release}.json").read_text()).items()
}


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(HALF_DONE, tmp_path / "stored")


@pytest.mark.parametrize("name", EXPLANATIONS)
def test_explanations_open_whole(name):
    e = cw.Explanation.from_json(json.dumps(EXPLANATIONS[name]))
    assert_holds(json.loads(e.to_json()), EXPLANATIONS[name], rounding=0)
    assert e.label in e.to_html()


def test_kept_scores_still_answer_questions():
    plain, contrast = (EXPLANATIONS[f"25cb7d5 {name}"] for name in ("three labels", "versus"))
    e, direct = (cw.Explanation.from_json(json.dumps(each)) for each in (plain, contrast))
    assert e.for_label(direct.label).versus("a").values == pytest.approx(direct.values)


def test_a_half_done_run_resumes(stored):
    before = [result for result in cw.Run(stored / "run") if result.explanation]
    assert 0 < len(before) < len(FINISHED["run"])
    run = run_in(stored / "run")
    assert list(run)[: len(before)] == before
    assert run.counts["explained"] == len(FINISHED["run"])
    for result in run:
        then = cw.Explanation.from_json(json.dumps(FINISHED["run"][result.id]))
        now = result.explanation
        assert [chunk.text for chunk in now.chunks] == [chunk.text for chunk in then.chunks]
        assert (now.base, now.score) == pytest.approx((then.base, then.score))
        # The bound is of the stored errors alone, so that wider ones cannot pass.
        assert (abs(now.values - then.values) <= 4 * then.stderr + 1e-4).all()


@pytest.mark.parametrize("format", ["jsonl", "csv", "parquet", "xlsx", "html"])
def test_a_half_done_run_exports(format, stored):
    [note] = cw.Run(stored / "run").export(target := stored / f"run.{format}")
    assert "Not yet explained" in note
    if format in ("jsonl", "csv", "html"):
        done = next(result for result in cw.Run(stored / "run") if result.explanation)
        # A page holds its documents as escaped data, so look for a word and not a sentence.
        word = max(re.findall(r"[a-z]+", done.text), key=len)
        assert word in target.read_text(encoding="utf-8")
    else:
        table = (pd.read_parquet if format == "parquet" else pd.read_excel)(target)
        assert table["value"].dropna().tolist() == pytest.approx(
            cw.Run(stored / "run").to_frame()["value"].dropna().tolist()
        )


def test_the_columns_of_an_export(stored):
    cw.Run(stored / "run").export(stored / "run.csv")
    header = next(csv.reader((stored / "run.csv").read_text().splitlines()))
    assert ",".join(header).startswith(
        "id,document,status,truth,predicted,label,probability,base,score,converged,chunk,start,"
        "end,text,value,stderr,notes"
    )


def test_an_answers_explanation_opens_whole():
    stored = (FORMATS / "answer-1.json").read_text()
    e = cw.Explanation.from_json(stored)
    assert_holds(json.loads(e.to_json()), json.loads(stored), rounding=0)
    first, second, own = e.statements
    assert ([it.of(e.answer) for it in first.unsourced], second.stand_ins) == (
        ["Ottoline"],
        ((2, 4),),
    )
    assert own.origin == "model"
    halves = e.for_span(0, 13).values + e.for_span(14, first.end).values
    assert halves == pytest.approx(first.values, abs=1e-5)
    assert "Ottoline" in e.to_html()


def test_a_half_done_run_of_answers_resumes(tmp_path):
    folder = shutil.copytree(FORMATS / "answers-run-1", tmp_path / "run")
    before = list(cw.Run(folder))
    assert [it.status for it in before] == ["explained", "explained", "waiting"]
    assert [it.answer for it in before] == [row["answer"] for row in LOG]
    assert before[1].explanation.statements[0].values.tolist() == [0, 0, 1]
    run = explain_log(pipeline, out=folder, budget=20)
    assert (list(run)[:2], run.counts["explained"]) == (before[:2], 3)


def test_a_half_done_audit_resumes(stored):
    assert 0 < audit_in(stored / "audit", max_calls=0).documents < 4
    now, then = json.loads(audit_in(stored / "audit").to_json()), dict(FINISHED["audit"])
    # The calls rise, as a few coalitions are asked twice to see that each model is steady.
    assert then["calls"] < now["calls"] < 2 * then["calls"]
    assert len(now["notes"]) >= len(then.pop("notes"))
    assert_holds(now | {"calls": then["calls"]}, then)


@pytest.mark.parametrize("release", RELEASES)
def test_pickled_transformers_open(release):
    sample = (FORMATS / f"transformers-{release}.pickle").read_bytes()
    (selector, constructor), features = pickle.loads(sample)
    rows = tabular.DATA[["x1", "x2", "x3", "x4", "x5", "cat"]][:3]
    assert_holds(constructor.transform(selector.transform(rows)).tolist(), features)


def test_a_study_serves_on_its_routes(tmp_path, command):
    folder = shutil.copytree(FORMATS / "study-1", tmp_path / "study")
    (folder / "owner.secret").write_text(secret := "the owner's own secret")
    with serving(folder) as server, httpx.Client() as client:
        newcomer = Simulated(server.url, "simulated-newcomer", client)
        assert newcomer.start().status_code == 303
        while position := field("position", newcomer.send("GET").text):
            assert newcomer.answer(position, 0, time=900).status_code == 303
        assert "Thank you" in newcomer.send("GET").text
        bearer = {"Authorization": f"Bearer {secret}"}
        for path in ("results", "answers.csv"):
            assert client.get(server.url + path).status_code == 401
            assert client.get(server.url + path, headers=bearer).status_code == 200
            assert (reply := client.get(server.url + path, auth=("zoë", secret))).status_code == 200
    assert reply.text.startswith("participant,condition,question,truth,prediction,answer,seconds")
    assert "simulated-newcomer" in reply.text

    def people(analysis):
        kinds = ("participants", "unfinished", "inattentive")
        return sum(each[kind] for each in analysis["conditions"].values() for kind in kinds)

    before = json.loads((folder / "analysis.json").read_text())
    assert people(json.loads(command("study", "analyze", folder, "--json")[1])) == (
        people(before) + 1
    )
