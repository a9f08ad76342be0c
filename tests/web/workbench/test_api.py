"""POST /explain, its bounds and its guards, on a real server on loopback."""

import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPResponse
from select import select

import httpx
import pytest
from support import REVIEW, ROOT
from workbenches import TICKET, Watched, begun, loaded, long_text, serving, tickets, until

import chunkwise as cw
from chunkwise.options import declared
from chunkwise.web.guard import Refusal

TOKEN = "sixteen letters!"


@pytest.fixture(scope="module")
def model():
    return Watched()


@pytest.fixture(scope="module")
def client(model):
    with serving(loaded(model, batch_size=8), most_jobs=12) as client:
        yield client


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"label": "delivery", "versus": 0},
        {"label": "delivery", "seed": 3, "tolerance": 0, "budget": 40, "hold": ["quoted"]},
        {"by": [[0, 13], [14, 60]], "refine": 1, "label": 2, "scale": "probability"},
    ],
)
def test_the_answer_is_that_of_explain(client, options):
    e = cw.explain(loaded(batch_size=8), TICKET, **options)
    asked = {"json": {"text": TICKET, **options}}
    assert client.post("explain", **asked).text == e.to_json()
    assert client.post("explain?format=html", **asked).text == e.to_html()
    page = client.post("explain", **asked, headers={"Accept": "text/html"})
    assert (page.text, page.headers["Content-Type"]) == (e.to_html(), "text/html; charset=utf-8")


def test_a_broken_character_comes_back(client):
    body = json.dumps({"text": "It was late \ud83d. Thanks."})
    reply = client.post("explain", content=body, headers={"Content-Type": "application/json"})
    assert cw.Explanation.from_json(reply.text).text == "It was late \ud83d. Thanks."


def test_the_servers_options_are_the_defaults():
    with serving(loaded(), by="word", seed=5) as client:
        settings = client.post("explain", json={"text": "Late.", "seed": 1}).json()["settings"]
    assert (settings["by"], settings["seed"]) == ("word", 1)


@pytest.mark.parametrize(
    ("body", "status", "said"),
    [
        ({"text": "Late.", "model": "support:keywords"}, 422, "cannot name a model"),
        ({"text": "Late.", "by": "this:s"}, 422, "Unknown granularity"),
        ({"text": "Late.", "cache": "scores.sqlite"}, 422, "Unknown field 'cache'"),
        ({"text": "Late.", "budjet": 9}, 422, "Did you mean 'budget'"),
        ({"text": "Late.", "draft": "no"}, 422, "must be of type boolean"),
        ({"text": "Late.", "budget": True}, 422, "must be of type integer or null"),
        ({"text": "Late.", "seed": "3"}, 422, "must be of type integer"),
        ({"text": "Late.", "hold": "quoted"}, 422, "must be of type array of string"),
        ({"text": "Late.", "by": [[0, "5"]]}, 422, "string or array of array of integer"),
        ({"text": "Late.", "by": "\ud83d"}, 422, "Unknown granularity"),
        ({"text": "Late.", "\ud83d": 1}, 422, "Unknown field"),
        ({"text": "Late.", "tolerance": -1}, 422, "tolerance"),
        ({"text": "Late.", "by": [[0, 99]]}, 422, "outside the text"),
        ({"text": "Late.", "budget": 2001}, 422, "this server allows 2,000"),
        ({"text": long_text(12), "estimator": "exact"}, 422, "this server allows 2,000"),
        ({"text": ["Late."]}, 422, "must be of type string"),
        ({"text": " "}, 422, "empty"),
        ({}, 422, "lacks 'text'"),
        ([], 422, "one JSON object"),
        ({"text": "a" * 2500, "pair": "b" * 2501}, 413, "5,001 characters"),
        ({"text": "a" * 200_000}, 413, "too large"),
        ("{'text': 1}", 400, "not JSON"),
        ("[" * 50_000, 400, "not JSON"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_refused_before_any_call(client, model, body, status, said):
    calls, content = model.calls, body if isinstance(body, str) else json.dumps(body)
    reply = client.post("explain", content=content, headers={"Content-Type": "application/json"})
    assert (reply.status_code, model.calls) == (status, calls)
    assert said in reply.json()["detail"]
    assert "this" not in sys.modules


@pytest.mark.parametrize("text", ["It may explode.", "I quit."])
def test_a_failing_model_ends_only_its_own_request(client, text):
    reply = client.post("explain", json={"text": text})
    assert (reply.status_code, "The model failed" in reply.text) == (502, True)
    assert client.post("explain", json={"text": "Late."}).status_code == 200


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 403),
        ({"Host": "rebound.example", "Origin": "http://rebound.example"}, 421),
        ({"Content-Type": "text/plain"}, 415),
    ],
)
@pytest.mark.parametrize("path", ["explain", "workbench/explain"])
def test_another_site_cannot_drive_it(client, model, path, headers, status):
    calls = model.calls
    reply = client.post(path, json={"text": "Late."}, headers=headers)
    assert (reply.status_code, model.calls) == (status, calls)
    assert not any(name.startswith("access-control") for name in reply.headers)


def test_a_link_may_lead_to_the_page_and_nothing_comes_from_outside(client):
    page = client.get("", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})
    assert (page.status_code, page.headers["X-Content-Type-Options"]) == (200, "nosniff")
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]
    assert not re.search("https?://", page.text)
    assert [client.get(path).status_code for path in ("docs", "redoc")] == [404, 404]


def test_the_description_fits_the_answers(client):
    description = client.get("openapi.json").json()
    paths = description["paths"]
    assert list(paths) == ["/explain", "/health"]

    def resolved(schema):
        name = schema.get("$ref", "").rpartition("/")[2]
        return description["components"]["schemas"][name] if name else schema

    def schema(part):
        return resolved(part["content"]["application/json"]["schema"])

    asked = schema(paths["/explain"]["post"]["requestBody"])["properties"]
    assert asked.keys() == {"text", "pair", "fields", "messages", "label", *declared(cw.Settings)}
    defaults = {name: it["default"] for name, it in asked.items() if "default" in it}
    answer = client.post("explain", json={"text": "Late.", **defaults}).json()
    described = schema(paths["/explain"]["post"]["responses"]["200"])["properties"]
    assert described.keys() <= answer.keys()
    assert resolved(described["chunks"]["items"])["properties"].keys() <= answer["chunks"][0].keys()
    health = schema(paths["/health"]["get"]["responses"]["200"])["properties"]
    assert health.keys() == client.get("health").json().keys()


def test_a_token_guards_all_but_health_and_guesses_are_slow():
    with serving(loaded(), token=TOKEN) as client:
        assert client.get("health").json() == {"status": "ok", "jobs": 0, "stuck": 0}
        for path in ("", "openapi.json", "explain", "workbench/view"):
            assert client.post(path, json={}).headers["WWW-Authenticate"].startswith("Basic")
        assert client.get("", auth=("anyone", TOKEN)).status_code == 200
        described = client.get("openapi.json", headers={"Authorization": f"Bearer {TOKEN}"})
        assert described.json()["security"] == [{"token": []}]
        guesses = [client.get("", auth=("", "wrong")).status_code for _ in range(14)]
        assert (guesses[0], guesses[-1]) == (401, 429)


def test_the_search_for_exceptions_gives_way_to_a_low_cap():
    with serving(loaded(model := Watched()), most_calls=400) as client:
        reply = client.post("explain", json={"text": long_text(10)})
    assert reply.status_code == 200
    assert reply.json()["calls"] == model.calls <= 400


def test_a_refusal_names_a_requests_own_fields_and_the_servers_flags(client):
    detail = client.post("explain", json={"text": "Late.", "budget": 2001}).json()["detail"]
    assert detail.endswith("or start the server with a higher --max-calls.")
    assert Refusal(422, "Give `budget=`.").message == "Give `budget=`."
    assert Refusal(502, "Give `labels=`.").message == "Give --labels."


def test_the_rate_is_bounded(monkeypatch):
    monkeypatch.setattr("chunkwise.web.guard.monotonic", lambda: 0.0)
    with serving(loaded()) as client:
        replies = [client.get("nothing") for _ in range(301)]
        assert [it.status_code for it in replies] == [404] * 300 + [429]
        assert replies[-1].headers["Retry-After"]
        assert client.get("health").status_code == 200


def test_a_short_job_passes_a_long_one_and_a_client_that_leaves_costs_no_more(client, model):
    model.hold_after(10)
    start, long = model.calls, begun(client, long_text(110))  # of about 1,800 calls
    until(lambda: model.is_waiting)
    with ThreadPoolExecutor() as pool:
        short = pool.submit(client.post, "explain", json={"text": "Late. Thanks."})
        until(lambda: len(client.queue) == 2)
        model.hold_after(1000)
        assert short.result().status_code == 200
    model.hold_after(0)
    until(lambda: model.is_waiting)
    long.close()
    until(lambda: client.queue._jobs[0].is_abandoned)
    calls = model.calls
    model.release()
    until(lambda: not client.queue)
    assert calls - start < 1100
    assert model.calls - calls <= 8  # the batch in hand


def test_fifty_clients_get_the_same_answers_as_alone_or_a_refusal(client, model):
    texts = [long_text(4 + at % 4, f"{at}-") for at in range(50)]
    model.hold_after(5)
    leaving = [begun(client, text) for text in texts[:4]]
    until(lambda: len(client.queue) == 4)
    staying = {text: begun(client, text) for text in texts[4:]}
    # Those past the queue's twelve are refused while the model is still held.
    until(lambda: len(select(staying.values(), [], [], 0)[0]) == 38)
    for connection in leaving:
        connection.close()
    model.release()
    statuses = []
    for text, connection in staying.items():
        with connection, HTTPResponse(connection) as reply:
            reply.begin()
            body = reply.read().decode()
        statuses.append(reply.status)
        if reply.status == 200:
            assert body == cw.explain(loaded(batch_size=8), text).to_json()
        else:
            assert ("busy" in body, reply.headers["Retry-After"]) == (True, "2")
    assert sorted(statuses) == [200] * 8 + [503] * 38
    until(lambda: not client.queue)


def test_a_fault_of_our_own_is_logged_without_its_text(client, monkeypatch, capfd):
    monkeypatch.setattr(cw.Explanation, "to_json", lambda e: {}[e.text])
    assert client.post("explain", json={"text": "A private matter."}).status_code == 500
    logged = "".join(capfd.readouterr())
    assert ("KeyError" in logged, "private" in logged) == (True, False)


@pytest.mark.parametrize(
    ("flags", "token", "said"),
    [
        (["--no-token", "--host", "0.0.0.0"], "", "only on loopback"),
        (["--no-token", "--public-name", "models.example"], TOKEN, "only on loopback"),
        ([], "short", "16 or more"),
        (["--run", "no-such-folder"], "", "There is no run"),
        (["--max-jobs", "0"], "", "max-jobs"),
        (["--budget", "60", "--max-calls", "50"], "", "--budget is 60 and --max-calls is 50"),
        (["--method", "ig"], "", "needs the gradients"),
    ],
)
def test_it_does_not_start_unless_it_can_serve_safely(command, monkeypatch, flags, token, said):
    monkeypatch.setenv("CHUNKWISE_TOKEN", token)
    status, _, message = command("serve", "--model", "support:keywords", "--port", 0, *flags)
    assert (status, said in message) == (1, True)


def test_the_command_serves_until_ctrl_c_and_logs_no_text_or_token():
    server = subprocess.Popen(
        [
            sys.executable,
            "-m",
            "chunkwise",
            "serve",
            "--model",
            "workbenches:tickets",
            "--port",
            "0",
        ],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd=ROOT / "tests",
        env=os.environ | {"CHUNKWISE_TOKEN": TOKEN},
    )
    try:
        url = re.search(r"http://127.0.0.1:\d+/", server.stdout.readline())[0]
        with httpx.Client(base_url=url, trust_env=False, timeout=60, auth=("", TOKEN)) as client:
            answer = client.post("explain", json={"text": REVIEW}).json()
            assert client.post("explain", json={"text": REVIEW, "label": "dull"}).is_client_error
            long = begun(client, long_text(60), TOKEN, draft=False, tolerance=0, budget=9000)
            until(lambda: client.get("health").json()["jobs"])
        server.send_signal(signal.SIGINT)
        with long:
            assert long.recv(12) == b"HTTP/1.1 503"
        server.wait(60)
        with server.stdout:
            [logged] = server.stdout.readlines()
    finally:
        server.kill()
    assert answer["chunks"] == json.loads(cw.explain(tickets, REVIEW).to_json())["chunks"]
    assert (server.returncode, "password" in logged, TOKEN in logged) == (130, True, False)
