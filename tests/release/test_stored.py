"""What the release stored opens whole, and what it left half done goes on."""

import csv
import json
import pickle
import shutil

import httpx
import pytest
from release import cases, surface
from release.cases import HERE, assert_holds
from studies import Simulated, field, serving
from support import ROOT

import chunkwise as cw

FORMATS = ROOT / "tests" / "formats"
FINISHED = json.loads((HERE / "stored" / "finished.json").read_text())
EXPLANATIONS = json.loads((HERE / "results.json").read_text())
del EXPLANATIONS["game"]


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(HERE / "stored", tmp_path / "stored")


@pytest.mark.parametrize("name", EXPLANATIONS)
def test_explanations_open_whole(name):
    e = cw.Explanation.from_json(json.dumps(EXPLANATIONS[name]))
    assert_holds(json.loads(e.to_json()), EXPLANATIONS[name], rounding=0)
    assert e.label in e.to_html()


def test_a_half_done_run_resumes(stored):
    before = [result for result in cw.Run(stored / "run") if result.explanation]
    assert 0 < len(before) < len(FINISHED["run"])
    run = cases.run_in(stored / "run")
    assert list(run)[: len(before)] == before
    for name, record in cases.records_of(run).items():
        cases.assert_same_quantity(record, FINISHED["run"][name])
    assert run.counts["explained"] == len(FINISHED["run"])


@pytest.mark.parametrize("format", ["jsonl", "csv", "parquet", "xlsx", "html"])
def test_a_half_done_run_exports(format, stored):
    [note] = cw.Run(stored / "run").export(target := stored / f"run.{format}")
    assert "Not yet explained" in note
    assert target.stat().st_size


def test_the_columns_of_an_export(stored):
    cw.Run(stored / "run").export(stored / "run.csv")
    header = next(csv.reader((stored / "run.csv").read_text().splitlines()))
    assert ",".join(header).startswith(
        "id,document,status,truth,predicted,label,probability,base,score,converged,chunk,start,"
        "end,text,value,stderr,notes"
    )


def test_a_half_done_audit_resumes(stored):
    assert 0 < cases.audit_in(stored / "audit", max_calls=0).documents < 4
    now, then = json.loads(cases.audit_in(stored / "audit").to_json()), FINISHED["audit"]
    # The calls rise, as a few coalitions are asked twice to see that each model is steady.
    assert then["calls"] < now["calls"] < 2 * then["calls"]
    assert_holds(now | {"calls": then["calls"]}, then)


def test_pickled_results_open():
    results = pickle.loads((HERE / "stored" / "results.pickle").read_bytes())
    (selector, constructor), features = results.pop("features")
    assert_holds(constructor.transform(selector.transform(cases.ROWS[:3])).tolist(), features)
    then = json.loads((HERE / "surface.json").read_text())["attributes"]
    for kind, result in results.items():
        assert surface.attributes_of(result).keys() >= then[kind].keys()
    assert "superb" in results["explanation"].to_html()
    assert "Sentence SHAP" in results["audit"].to_html()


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
