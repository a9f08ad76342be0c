"""Another model behind the same URL is noticed, and the first one's answers wait for its return."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from models.http.chat_servers import PROMPT, OpenAi, Sampling, Vllm
from models.http.servers import Mlflow
from support import brute_force

import chunkwise as cw

WORDS = ["alpha", "beta", "gamma", "delta", "omega"]
CHAT = {"served_model": "toy", "prompt": PROMPT, "labels": ["No", "Yes"]}
MLFLOW = {"protocol": "mlflow", "labels": ["No", "Yes"]}
OLD, NEW = [0, 0, 0, 2], [2, 2, -2, 0]  # which add up alike


def text_of(count, number=0):
    return " ".join(f"Part {number} says {word}." for word in WORDS[:count])


def logit(weights, text):
    return sum(weight for word, weight in zip(WORDS, weights, strict=False) if word in text)


def scoring(weights):
    return lambda texts: [1 / (1 + np.exp(-logit(weights, text))) for text in texts]


def labelling(weights):
    return lambda texts: ["Yes" if logit(weights, text) > 0.5 else "No" for text in texts]


def answering(weights, noise=lambda: 0):
    def answers(text):
        p = 1 / (1 + np.exp(-logit(weights, text) - noise()))
        return {("Yes",): p, ("No",): 1 - p}

    return answers


def values_of_labels(weights):
    return brute_force(lambda kept: float(sum(weights[at] for at in kept) > 0.5), len(weights))


def explain(server, cache, text, options=MLFLOW):
    return cw.explain(cw.load_model(server.url, cache=cache, **options), text, label="Yes")


def run(server, cache, texts, out, job=cw.explain_corpus, **options):
    return job(server.url, texts, out, cache=cache, progress=False, **MLFLOW, **options)


def is_set_aside(e):
    return any("no longer gives the answers" in note for note in e.notes)


@pytest.mark.parametrize(
    ("model", "old", "new"),
    [
        (scoring, [0, 0, 0, 2.04], NEW),
        (scoring, OLD, NEW),
        (scoring, [1, 2, 0, -1, 0.5], [1, 0.5, 0, -1, 2]),
        (labelling, OLD, NEW),
        (labelling, [1, 1, 0, 0, 0], [1, 0, 0, 0, 0]),
        (labelling, [0, 1, 0, 0, 0], [0, 1, 0, 0, 1]),
    ],
)
def test_each_model_gets_its_own_answers_and_pays_for_them_once(serve, tmp_path, model, old, new):
    server, calls = serve(Mlflow), []
    for turn, weights in enumerate([old, new, old, new]):
        server.predict = model(weights)
        e = explain(server, tmp_path, text_of(len(old)))
        assert e.values == pytest.approx(weights if model is scoring else values_of_labels(weights))
        assert is_set_aside(e) == (turn == 1)
        calls.append(e.calls)
    assert max(calls[2:]) <= (6 if model is scoring else 11) < 2 ** len(old) <= min(calls[:2])
    assert sum(calls) == len(server.inputs)


def test_a_model_that_stays_loaded_is_checked_at_each_question(serve, tmp_path):
    server = serve(Vllm)
    model = cw.load_model(server.url, cache=tmp_path, **CHAT)
    for weights in (OLD, NEW):
        server.answers = answering(weights)
        assert cw.explain(model, text_of(4)).values == pytest.approx(weights, abs=1e-9)


def test_a_new_models_answers_about_other_texts_are_not_filed_with_the_old(serve, tmp_path):
    server = serve(Mlflow, predict=scoring(OLD))
    explain(server, tmp_path, text_of(4))
    server.predict = scoring(NEW)
    explain(server, tmp_path, text_of(4, 1))  # only the empty text is in the cache, and it agrees
    server.predict = scoring(OLD)
    for result in run(server, tmp_path, [text_of(4), text_of(4, 1)], None):
        assert result.explanation.values == pytest.approx(OLD, abs=1e-9)


@pytest.mark.parametrize("model", [scoring, labelling])
def test_a_run_never_mixes_them_and_a_rerun_costs_a_few_calls(serve, tmp_path, model):
    server, texts = serve(Mlflow, predict=model(OLD)), [text_of(4, at) for at in range(20)]
    run(server, tmp_path, texts[:17], tmp_path / "old", label="Yes")
    paid, server.predict = len(server.inputs), model(NEW)
    with pytest.raises(cw.InputError, match="another model"):
        run(server, tmp_path, texts, tmp_path / "old", label="Yes")
    for result in run(server, tmp_path, texts, tmp_path / "new", label="Yes"):
        truth = NEW if model is scoring else values_of_labels(NEW)
        assert result.explanation.values == pytest.approx(truth, abs=1e-9)
    server.predict, server.inputs = model(OLD), []
    again = run(server, tmp_path, texts[:17], tmp_path / "again", label="Yes")
    assert len(server.inputs) < paid / (10 if model is scoring else 4)
    values = [
        [it.explanation.values.tolist() for it in each]
        for each in (again, cw.Run(tmp_path / "old"))
    ]
    assert values[0] == values[1]


@pytest.mark.parametrize("model", [scoring, labelling])
@pytest.mark.parametrize(
    ("job", "options"), [(cw.explain_corpus, {}), (cw.audit, {"by": "sentence", "methods": "shap"})]
)
def test_a_swap_during_a_job_stops_it_and_spoils_no_cache(serve, tmp_path, model, job, options):
    def swap(handler, request):
        if texts[4] in request["inputs"]:
            server.predict = model(NEW)

    server, texts = serve(Mlflow, predict=model(OLD)), [text_of(4, at) for at in range(6)]
    server.proxy = swap
    with pytest.raises(cw.ModelError, match="changed during the run"):
        run(server, tmp_path, texts, tmp_path / "work", job, **options)
    del server.proxy
    server.predict = model(OLD)
    for result in run(server, tmp_path, texts, None, label="Yes"):
        truth = OLD if model is scoring else values_of_labels(OLD)
        assert result.explanation.values == pytest.approx(truth, abs=1e-9)


@pytest.mark.filterwarnings("ignore:The model is not deterministic")
@pytest.mark.parametrize("kind", [OpenAi, Sampling])
def test_noise_is_not_taken_for_another_model_nor_another_model_for_noise(serve, tmp_path, kind):
    rng, options = np.random.default_rng(0), CHAT | {"concurrency": 1}
    noise = (lambda: rng.normal(0, 0.2)) if kind is OpenAi else (lambda: -2)
    server = serve(kind, answers=answering([5, 1, 0, -1, 0], noise))
    # If a cached label was a rare draw, it is rightly asked for again. With seed 0 the baseline is.
    server.rng = np.random.default_rng(1)
    first = explain(server, tmp_path, text_of(5), options)
    reruns = [explain(server, tmp_path, text_of(5), options) for _ in range(4)]
    assert {(e.outcomes == first.outcomes, is_set_aside(e)) for e in reruns} == {(True, False)}
    assert np.mean([e.calls for e in reruns]) < first.calls / 2
    server.answers = answering([0, 1, 0, -1, 5], noise)
    assert "omega" in explain(server, tmp_path, text_of(5), options).top(1)[0].text


def test_a_run_of_a_noisy_model_is_rechecked_too(serve, tmp_path):
    rng, texts = np.random.default_rng(0), [text_of(4, at) for at in range(3)]
    server = serve(OpenAi, answers=answering(OLD, lambda: rng.normal(0, 0.1)))
    for count in (1, 2):
        cw.explain_corpus(server.url, texts[:count], tmp_path, progress=False, **CHAT)
    server.answers = answering(NEW, lambda: rng.normal(0, 0.1))
    with pytest.raises(cw.InputError, match="another model"):
        cw.explain_corpus(server.url, texts, tmp_path, progress=False, **CHAT)


def test_a_server_that_is_gone_leaves_its_answers_with_a_note(serve, tmp_path):
    server = serve(Mlflow, predict=scoring(NEW))
    explain(server, tmp_path, text_of(4))
    server.proxy = lambda *_: (404, "This model was retired")
    e = explain(server, tmp_path, text_of(4))
    assert (e.values, e.calls) == (pytest.approx(NEW, abs=1e-9), 0)
    assert "could not be asked whether its model is still the same" in e.notes[0]
    with pytest.raises(cw.ModelError, match="retired"):
        explain(server, tmp_path, text_of(5))


def reply(content, reason):
    return 200, {"choices": [{"message": {"content": content}, "finish_reason": reason}]}


@pytest.mark.parametrize(
    "failure", [reply("", "stop"), reply(None, "content_filter"), reply("Part 0 is rude", "stop")]
)
def test_failures_are_not_kept(serve, tmp_path, failure):
    server = serve(OpenAi, answers=answering(NEW), proxy=lambda *_: failure)
    cause = "content filter" if "content_filter" in str(failure) else "none of the labels"
    with pytest.raises(cw.ModelError, match=cause):
        explain(server, tmp_path, text_of(4), CHAT)
    server.proxy = lambda _, it: "alpha" not in it["messages"][0]["content"] and failure
    assert not explain(server, tmp_path, text_of(4), CHAT).exact
    assert b"Part 0" not in (tmp_path / "answers.sqlite").read_bytes()
    del server.proxy
    e = explain(server, tmp_path, text_of(4), CHAT)
    assert (e.values, e.exact) == (pytest.approx(NEW, abs=1e-9), True)


def test_a_failure_that_a_cache_already_holds_is_asked_again(serve, tmp_path):
    server = serve(OpenAi, answers=answering(NEW))
    explain(server, tmp_path, text_of(4), CHAT)
    with closing(sqlite3.connect(tmp_path / "answers.sqlite")) as db, db:
        for key, text in db.execute("SELECT input, json FROM answers").fetchall():
            if np.isclose(np.diff((answer := json.loads(text))["values"]), 2):
                answer["values"], answer["aside"]["refusal"] = [0, 0], "The model answered ''"
                db.execute("UPDATE answers SET json = ? WHERE input = ?", [json.dumps(answer), key])
    assert explain(server, tmp_path, text_of(4), CHAT).values == pytest.approx(NEW, abs=1e-9)


@pytest.mark.parametrize("model", [scoring, labelling])
@pytest.mark.parametrize("budget", [17, 20, 36])
def test_finding_another_model_does_not_pass_the_budget(serve, tmp_path, model, budget):
    server = serve(Mlflow)
    for weights in ([0, 0, 0, 2.04], NEW, OLD):
        server.predict, server.inputs = model(weights), []
        loaded = cw.load_model(server.url, cache=tmp_path, **MLFLOW)
        e = cw.explain(loaded, text_of(4), label="Yes", budget=budget, estimator="exact")
        assert e.values == pytest.approx(weights if model is scoring else values_of_labels(weights))
        assert e.calls == len(server.inputs) <= budget
