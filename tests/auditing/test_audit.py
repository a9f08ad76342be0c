"""The audit passes a right explainer and fails broken ones."""

import json
import shutil
from dataclasses import replace

import numpy as np
import planted
import pytest
from support import ROOT, SCROLLING, Spy, in_a_process, shape_of

import chunkwise as cw
from chunkwise.auditing.record import objections
from chunkwise.runs.jobs.store import reading

REPORTS = [planted.report(number) for number in range(60)]
MODELS = [
    "--model",
    "planted:trained",
    "--twin",
    "planted:twin",
    "--untrained",
    "planted:untrained",
]
HOSTILE = "<b>[bold]tool"


def audit(model, corpus, out, **options):
    return cw.audit(model, corpus, out, progress=False, **options)


def stored(folder):
    with reading(folder, "audit") as store:
        return [json.loads(each.json) for each in store.entries(["explained"])]


def lines_of(tool, scores_of):
    for record in REPORTS:
        spans = [(c.start, c.end) for c in cw.explain(planted.trained, record["text"]).chunks]
        for role in ("trained", "trained", "twin", "untrained"):
            line = {"id": record["id"], "spans": spans, "scores": scores_of(spans)}
            yield line | {"tool": tool, "role": role}


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    rng = np.random.default_rng(0)
    theirs = [
        *lines_of("ignores the model", lambda spans: [-start for start, _ in spans]),
        *lines_of(HOSTILE, lambda spans: rng.random(len(spans))),
    ]
    return audit(
        planted.trained,
        REPORTS,
        tmp_path_factory.mktemp("audit"),
        twin=planted.twin,
        untrained=planted.untrained,
        attributions=theirs,
        methods="shap",
        by="sentence",
        estimator="exact",
    )


@pytest.fixture
def corpus(tmp_path):
    (path := tmp_path / "reports.jsonl").write_text("\n".join(map(json.dumps, REPORTS[:6])))
    return path


def test_exact_shapley_passes_on_planted_evidence(found):
    exact = found.explainers["sentence SHAP"]
    assert list(exact.checks.values()) == ["held"] * 4 + ["by construction"]
    assert exact.verdict == "held"
    assert (exact.figures["rationales"].value, exact.figures["twin"].value) == (1, 1)
    # The log-odds are 5 with both sentences of evidence, and −2 without.
    lost = 1 / (1 + np.exp(-5)) - 1 / (1 + np.exp(2))
    assert exact.figures["comprehensiveness"].value == pytest.approx(lost)
    assert exact.figures["sufficiency"].value == pytest.approx(0)
    assert exact.figures["infidelity"].value == pytest.approx(2 / 5)
    assert exact.histograms["twin"] == [0] * 9 + [60]


def test_broken_explainers_fail(found):
    ignoring, random = found.explainers["ignores the model"], found.explainers[HOSTILE]
    assert (ignoring.verdict, random.verdict) == ("failed", "failed")
    assert (ignoring.checks["untrained"], ignoring.checks["infidelity"]) == ("failed", "failed")
    assert [random.checks[it] for it in ("twin", "stability", "infidelity")] == ["failed"] * 3
    assert random.figures["twin_corrected"].low < 0 < random.figures["twin_corrected"].high


def test_the_report_in_a_browser(found, open_page):
    page = open_page(found.to_html(), viewport={"width": 390, "height": 800})
    lead = page.inner_text(".cw-lead")
    assert "Sentence SHAP passed every check made." in lead
    assert f"{HOSTILE} failed. It fails “" in lead
    assert "It fails “Depend on training”: its highlights owe little to what the model" in lead
    assert "Jaccard" not in page.inner_text("body")
    page.click(".cw-details > summary")
    headings = page.locator("h2").all_inner_texts()
    names = page.locator("[data-verdict]").evaluate_all("all => all.map(it => it.dataset.heading)")
    assert set(names) <= set(headings)  # a check and its figures go by one name
    assert page.inner_text(".cw-histograms [role] small >> nth=0") == "100%"
    assert page.locator(".cw-scroll").evaluate_all(SCROLLING) == 0
    assert page.locator(".cw-histograms figure").count() == 6
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.parametrize(
    ("flags", "statuses", "why"),
    [
        (MODELS, (0, 0), ""),
        ([*MODELS[:2], *MODELS[4:]], (0, 4), "not tested for 'sentence SHAP': “Same for a twin”"),
        ([*MODELS[:5], "planted:twin"], (4, 4), "failed for 'sentence SHAP': “Depend on training”"),
        ([*MODELS, "--limit", "3"], (0, 4), "unclear for 'sentence SHAP': “Matter to the model”"),
        ([*MODELS, "--max-calls", "0"], (4, 4), "no document was audited"),
    ],
)
def test_the_gate(flags, statuses, why, tmp_path, command):
    (corpus := tmp_path / "reports.jsonl").write_text("\n".join(map(json.dumps, REPORTS[:12])))
    arguments = ["audit", corpus, *flags, "--out", tmp_path / "out", "--by", "sentence"]
    arguments += ["--methods", "shap", "--estimator", "exact"]
    failed, unclear = (command(*arguments, "--fail-on", it) for it in ("failed", "unclear"))
    assert (failed[0], unclear[0]) == statuses
    assert why in unclear[2]
    assert command(*arguments)[0] == 0
    status, _, message = command(*arguments, "--fail-on", "fail")
    assert (status, "Did you mean 'failed'?" in message) == (1, True)


def test_the_gate_stops_what_is_unfinished_or_untested(found):
    exact = found.explainers["sentence SHAP"]
    unfinished = replace(found, explainers={"x": exact}, counts=found.counts | {"waiting": 2})
    assert list(objections(unfinished, "unclear")) == ["2 documents not yet audited"]
    assert not list(objections(unfinished, "failed"))
    checks = dict.fromkeys(exact.checks, "not tested") | {"stability": "by construction"}
    untested = replace(found, explainers={"x": replace(exact, checks=checks)})
    assert list(objections(untested, "failed")) == ["no check could be made of 'x'"]


@pytest.mark.slow
def test_the_command_resumes_and_equals_ray(corpus, tmp_path, command):
    def arguments(out):
        return ["audit", corpus, *MODELS, "--estimator", "kernel", "--budget", "99", "--out", out]

    status, out, _ = command(*arguments(tmp_path / "here"), "--limit", "2")
    assert (status, "too small to tell" in out) == (0, True)
    here = json.loads(command(*arguments(tmp_path / "here"), "--json")[1])
    ran = in_a_process(
        "-m", "chunkwise", *arguments(tmp_path / "ray"), "--executor", "ray", "--workers", "1"
    )
    assert ran.returncode == 0, ran.stderr
    assert json.loads((tmp_path / "ray" / "audit.json").read_text()) == here
    assert list(here["explainers"]) == ["sentence SHAP", "indirect SHAP", "token SHAP"]
    sample = json.loads((ROOT / "tests" / "formats" / "audit-1" / "audit.json").read_text())
    assert shape_of(sample) - {(".settings.methods[]", str)} <= shape_of(here)
    assert (
        json.loads(command(*arguments(tmp_path / "here"), "--json", "--limit", "3")[1])["documents"]
        == 3
    )
    assert "holds an audit" in command("export", tmp_path / "here")[2]


def test_format_version_1_opens(tmp_path):
    shutil.copytree(ROOT / "tests" / "formats" / "audit-1", tmp_path / "old")
    options = {"methods": "shap", "by": "sentence", "twin": "planted:twin", "max_calls": 0}
    found = audit("planted:trained", REPORTS[:3], tmp_path / "old", **options)
    assert (found.documents, found.counts["waiting"]) == (2, 1)
    assert found.explainers["sentence SHAP"].figures["twin"].value == 1


def test_indirect_values_are_the_tokens_own_at_no_cost(tmp_path):
    calls = []
    for name, methods in (("both", ["shap", "shap-indirect"]), ("direct", ["shap"])):
        audit(model := Spy(planted.trained), REPORTS[:1], tmp_path / name, methods=methods, runs=1)
        calls.append(len(model.seen))
    [result] = stored(tmp_path / "both")
    tokens, summed = (
        result["explainers"][it]["values"]["trained"][0] for it in ("token SHAP", "indirect SHAP")
    )
    assert summed == pytest.approx(np.reshape(tokens, (5, 4)).sum(axis=1))
    assert calls[0] - calls[1] <= 2**5  # only the faithfulness of one more ranking of sentences


def test_an_exported_run_can_be_audited(corpus, tmp_path):
    cw.explain_corpus(planted.trained, corpus, tmp_path / "run").export(tmp_path / "run.jsonl")
    found = audit(planted.trained, REPORTS[:7], tmp_path / "a", attributions=tmp_path / "run.jsonl")
    assert found.explainers["given"].figures["rationales"].value == 1
    assert "no attributions: 1" in found.notes[0]


@pytest.mark.torch
@pytest.mark.network
def test_an_untrained_copy_shares_the_encoder_which_runs_once(tmp_path):
    from tiny import record_ids, tiny

    from chunkwise.models.huggingface.shared_encoder import sharing_encoders, untrained_copy

    network, tokenizer = tiny("bert", id2label=dict(enumerate("abc")))
    before = {name: weight.clone() for name, weight in network.state_dict().items()}
    model = cw.load_model((network, tokenizer))
    copy = untrained_copy(model, 0)
    assert copy.network.module.bert is network.bert
    assert not copy.network.module.classifier.weight.equal(network.classifier.weight)
    (own, family), (other, same) = sharing_encoders({"own": model, "other": copy}).values()
    alone = cw.explain(copy, text := "So good. A bit dull. The end.").values
    cw.explain(own, text)
    seen = record_ids(network)
    assert cw.explain(other, text).values == pytest.approx(alone, abs=1e-5)
    assert family is same
    assert len(seen) <= 2  # the flip's own texts; every coalition was known

    found = audit(model, [text], tmp_path, estimator="kernel", budget=99, runs=2, steps=5)
    assert len(found.explainers) == 5
    assert set(found.differences) == {"sentence SHAP", "indirect SHAP", "sentence IG"}
    assert found.explainers["sentence SHAP"].figures["removal"].count == 1
    assert all(weight.equal(before[name]) for name, weight in network.state_dict().items())


def test_a_model_whose_labels_have_changed_places_is_another_model(tmp_path):
    swapped = []

    def model(texts):
        return 1 - planted.trained(texts) if swapped else planted.trained(texts)

    audit(model, REPORTS[:2], tmp_path, by="sentence", methods="shap")
    swapped.append(True)
    with pytest.raises(cw.ChunkwiseError, match="differently"):
        audit(model, REPORTS[:3], tmp_path, by="sentence", methods="shap")


@pytest.mark.parametrize("estimator", ["auto", "kernel"])
def test_the_cap_on_calls_holds(estimator, tmp_path):
    model = Spy(planted.trained)
    found = audit(
        model, REPORTS, tmp_path, by="sentence", methods="shap", estimator=estimator, max_calls=500
    )
    assert 0 < found.documents < 60
    assert found.calls + 9 == len(model.seen) <= 500  # a recheck of three documents


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ({"id": "000", "spans": [[0, 4]], "scores": [1, 2]}, "one finite score for each"),
        ({"id": "000", "scores": [1]}, "needs an id, spans and scores"),
        ({"id": "000", "spans": [[0, 4]], "scores": [1], "role": "twn"}, "Did you mean 'twin'"),
        ({"id": "nobody", "spans": [[0, 4]], "scores": [1]}, "No document has any"),
    ],
)
def test_bad_attributions_are_one_line(line, message, corpus, tmp_path, command):
    (path := tmp_path / "theirs.jsonl").write_text(json.dumps(line | {"tool": "x"}))
    status, _, err = command(
        "audit", corpus, *MODELS, "--out", tmp_path / "a", "--attributions", path, "--quiet"
    )
    assert (status, err.count("\n"), message in err) == (1, 1, True)
