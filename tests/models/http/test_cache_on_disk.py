"""A cache on disk spares calls, outlives a kill, and never answers for another model."""

import json
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import httpx
import numpy as np
import pytest
from models.http.chat_servers import PROMPT, OpenAi, Vllm, chatty, yes_or_no
from models.http.servers import Mlflow
from support import REVIEW, REVIEW_VALUES, ROOT, Spy, keywords, saturating

import chunkwise as cw
from chunkwise.models.cache_file import CacheFile

CHAT = {"served_model": "toy", "prompt": PROMPT, "labels": ["No", "Yes"]}
SHORT = "The cast is superb. The end is awful."
PROBES = 5  # the whole text, the empty one, and three coalitions
TEXTS = [f"Film {at} is good. Its end {at} is dull. Act {at} is superb." for at in range(6)]


def test_a_killed_run_keeps_every_answer_but_those_in_flight(serve, tmp_path):
    def kill(handler, request):
        if len(server.requests) >= 30 and process.poll() is None:
            process.kill()
            process.wait()

    server, corpus = serve(OpenAi, proxy=kill), tmp_path / "texts.jsonl"
    corpus.write_text("".join(json.dumps({"text": text}) + "\n" for text in TEXTS))
    out, cache = tmp_path / "run", tmp_path / "answers.sqlite"
    flags = ["run", corpus, "--out", out, "--cache", cache, "--model", server.url, "--quiet"]
    flags += ["--prompt", PROMPT, "--labels", "No,Yes", "--served-model", "toy"]
    with subprocess.Popen(
        [sys.executable, "-m", "chunkwise", *flags, "--concurrency=2"]
    ) as process:
        pass
    assert cw.Run(out).counts["explained"] == 2
    with closing(sqlite3.connect(cache)) as db:
        [[stored]] = db.execute("SELECT count(*) FROM answers")
    assert 1 <= len(server.requests) - stored <= 2
    run = cw.explain_corpus(server.url, corpus, out, cache=cache, progress=False, **CHAT)
    for result in run:
        assert result.explanation.values == pytest.approx([1, -0.5, 3])


@pytest.mark.filterwarnings("ignore:The model is not deterministic")
def test_a_rerun_finds_the_same_noise_and_bounds_for_a_few_calls(serve, tmp_path):
    rng = np.random.default_rng(0)
    server = serve(Vllm, answers=lambda text: chatty(text + " dull" * rng.integers(9)))
    first, second = (
        cw.explain(cw.load_model(server.url, cache=tmp_path, **CHAT), REVIEW) for _ in "12"
    )
    assert first.noise > 0
    assert len(server.requests) - first.calls == second.calls < first.calls / 3
    assert replace(second, calls=first.calls, tokens=first.tokens) == first
    assert b"superb" not in (tmp_path / "answers.sqlite").read_bytes()


def test_a_second_question_costs_only_new_calls(serve, tmp_path):
    server = serve(Mlflow)
    model = cw.load_model(server.url, protocol="mlflow")
    cw.explain(model, REVIEW, cache=tmp_path)
    earlier, server.inputs = set(server.inputs), []
    opened = cw.explain(model, REVIEW, cache=tmp_path, refine=1)
    assert opened.calls == len(server.inputs) > 0
    assert len(earlier & set(server.inputs)) == PROBES
    alone = cw.explain(model, REVIEW, refine=1)
    assert (alone.outcomes, alone.calls > len(earlier)) == (opened.outcomes, True)


@pytest.mark.parametrize(
    ("change", "is_same"),
    [
        ({"prompt": f"Now: {PROMPT}"}, False),
        ({"served_model": "other"}, False),
        ({"labels": ["Yes", "No"]}, False),
        ({"revision": "2"}, False),
        ({"request": {"seed": 1}}, False),
        ({"headers": {"x-model-deployment": "green"}}, False),
        ({"headers": {"api-key": "a new key"}, "name": "Ours", "concurrency": 2}, True),
    ],
)
def test_what_makes_a_served_model_another(serve, tmp_path, change, is_same):
    url = serve(Vllm).url
    first = cw.explain(cw.load_model(url, cache=tmp_path, **CHAT), TEXTS[0])
    e = cw.explain(cw.load_model(url, cache=tmp_path, **CHAT | change), TEXTS[0])
    assert e.calls == (PROBES if is_same else first.calls)


def test_answers_of_a_new_snapshot_are_not_mixed_with_the_old(serve, tmp_path):
    server = serve(OpenAi)
    first = cw.explain(model := cw.load_model(server.url, cache=tmp_path, **CHAT), TEXTS[0])
    server.version = "-2027-01-01"
    assert cw.explain(model, TEXTS[0]).calls == first.calls > PROBES

    server.proxy = lambda *_: setattr(server, "version", f"-{len(server.requests) // 4}")
    with pytest.raises(cw.ModelError, match="from one model and some from another"):
        cw.explain(model, REVIEW)


def test_answers_in_flight_are_kept_when_another_fails(serve, tmp_path):
    refused = PROMPT.replace("{text}", "The cast is superb.")
    server = serve(Vllm, proxy=lambda _, it: it["messages"][0]["content"] == refused and (401, ""))
    model = cw.load_model(server.url, cache=tmp_path, **CHAT)
    with pytest.raises(cw.ModelError, match="401"):
        cw.explain(model, REVIEW)
    del server.proxy
    with closing(sqlite3.connect(tmp_path / "answers.sqlite")) as db:
        assert db.execute("SELECT count(*) FROM answers").fetchone() == (len(server.inputs),)
    assert cw.explain(model, REVIEW).values == pytest.approx(REVIEW_VALUES)


def test_an_audit_and_a_study_pay_once(serve, command, tmp_path):
    server, corpus = serve(Vllm, answers=yes_or_no), tmp_path / "texts.csv"
    corpus.write_text("text,label\nGood. Superb. So it is.,Yes\nSo dull. Awful. It is.,No\n")
    flags = [corpus, "--model", server.url, "--prompt", PROMPT, "--labels", "No,Yes", "--quiet"]
    flags += ["--served-model", "toy", "--cache", tmp_path / "answers"]
    status, out, _ = command("audit", *flags, "--out", tmp_path / "audit", "--json")
    rechecked = server.inputs[-6:]  # three inputs of each document, at the end
    assert (status, set(rechecked) <= set(server.inputs[:-6])) == (0, True)
    assert 0.9 * server.tokens_billed < json.loads(out)["tokens"] < server.tokens_billed
    earlier, server.inputs = set(server.inputs), []
    assert command("study", "create", *flags, "--out", tmp_path / "study", "--questions", 2)[0] == 0
    assert len(server.inputs) < len(earlier) / 3


def test_a_function_is_asked_again_only_about_a_few_inputs(tmp_path):
    spy = Spy(saturating)
    first, second = (cw.explain(spy, REVIEW, cache=tmp_path / "new" / "file") for _ in "12")
    assert (spy.seen[first.calls], len(spy.seen) - first.calls) == (REVIEW, PROBES)
    assert replace(second, calls=first.calls) == first


def test_a_function_that_has_changed_is_asked_afresh(tmp_path):
    state = {"model": saturating}

    def model(texts):
        return state["model"](texts)

    cw.explain(model, REVIEW, cache=tmp_path)
    state["model"] = lambda texts: keywords([f"{text} good" for text in texts])
    assert cw.explain(model, SHORT, cache=tmp_path).base == pytest.approx(1)
    assert cw.explain(model, REVIEW, cache=tmp_path).values == pytest.approx(REVIEW_VALUES)


def test_functions_that_agree_on_the_whole_text_are_kept_apart(tmp_path):
    def spotting(word):
        return lambda texts: [0.9 if word in text else 0.1 for text in texts]

    for word in ("superb", "awful"):
        assert word in cw.explain(spotting(word), REVIEW, cache=tmp_path).top(1)[0].text


def test_many_writers_share_a_new_file(tmp_path):
    def explained(text):
        return cw.explain(cw.load_model(keywords, batch_size=2), text, cache=tmp_path)

    with ThreadPoolExecutor(6) as pool:
        for e in pool.map(explained, TEXTS * 2):
            assert e.values == pytest.approx([1, -0.5, 3])
    assert {explained(text).calls for text in TEXTS} == {PROBES}


def test_another_file_is_refused_and_left_alone(tmp_path):
    (text := tmp_path / "texts.csv").write_text("text\nA film.\n")
    with closing(sqlite3.connect(other := tmp_path / "other.sqlite")) as db:
        db.execute("CREATE TABLE mine (a)")
    CacheFile(later := tmp_path / "later.sqlite")
    with closing(sqlite3.connect(later)) as db:
        db.execute("PRAGMA user_version = 2")
    for path, message in {
        text: "as a cache",
        other: "not a chunkwise cache",
        later: "upgrade",
    }.items():
        before = path.read_bytes()
        with pytest.raises(cw.InputError, match=message):
            cw.load_model(keywords, cache=path)
        assert path.read_bytes() == before


def test_a_function_whose_whole_text_is_unchanged_is_still_asked_afresh(tmp_path):
    weights = {}

    def model(texts):
        return [sum(it for word, it in weights.items() if word in text) for text in texts]

    for cast, music in [(3, 1), (1, 3), (3, 1)]:
        weights.update(cast=cast, music=music)
        e = cw.explain(cw.load_model(model, outputs="scores", cache=tmp_path), REVIEW)
        assert e.values == pytest.approx([cast, 0, 0, 0, music])
    assert e.calls <= PROBES + 1


def test_the_cache_is_for_its_owner_alone(tmp_path):
    cw.explain(keywords, SHORT, cache=(cache := tmp_path / "new" / "answers.sqlite"))
    assert (cache.stat().st_mode & 0o777, cache.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    cache.chmod(0o644)
    cw.explain(keywords, SHORT, cache=cache)
    assert cache.stat().st_mode & 0o777 == 0o600


def test_the_first_format_is_still_read(tmp_path, monkeypatch, waits):
    def refuse(*_, **__):
        raise httpx.ConnectError("Nothing is sent.")

    monkeypatch.setattr("httpx.Client.stream", refuse)
    shutil.copy(ROOT / "tests" / "formats" / "cache-1.sqlite", tmp_path / "answers.sqlite")
    chat = CHAT | {"prompt": "Review: {text}\nIs it {{kind}}?"}
    e = cw.explain(cw.load_model("http://127.0.0.1:18734", cache=tmp_path, **chat), SHORT)
    assert (e.calls, e.exact) == (0, False)
    assert e.base_probability == pytest.approx(0.5)
