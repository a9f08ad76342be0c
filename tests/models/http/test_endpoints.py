"""HTTP models, against servers on loopback that hold each protocol to its rules."""

import html
import json
from base64 import b64encode
from urllib.parse import quote

import numpy as np
import pytest
from models.http.servers import Tei, Toolkit
from support import REVIEW, REVIEW_VALUES, keyword_logits

import chunkwise as cw
from chunkwise.models.http import client
from chunkwise.models.masker import NOT_COUNTED

TEXTS = [f"Review {at} is good. It is dull." for at in range(128)]
ROUTES = [
    (Toolkit, "/"),
    (Toolkit, "/predict"),
    (Tei, ""),
    (Tei, "/predict"),
    (Tei, "/invocations"),
]


def score(model, texts):
    return model.predict(texts, NOT_COUNTED).on("log-odds")[:, 1]


def without_info(handler, request):
    return None if request else (403, "Forbidden")


@pytest.mark.parametrize(("kind", "path"), ROUTES)
@pytest.mark.parametrize("options", [{}, {"batch_size": 2}, {"outputs": "logits"}])
def test_each_server_is_recognised_at_each_of_its_paths(serve, kind, path, options):
    server = serve(kind)
    e = cw.explain(cw.load_model(server.url + path, **options), REVIEW)
    assert e.label == "fine"
    assert e.values == pytest.approx(REVIEW_VALUES)
    assert len(server.inputs) == e.calls
    assert {len(sides) for sides in server.inputs} == {1}  # two texts are never taken for a pair
    assert [route for route, _, request in server.requests if not request] == [("GET", "/info")]
    assert server.busiest <= 4


def test_a_gateway_that_hides_info_never_gives_a_wrong_answer(serve):
    url = serve(Tei, proxy=without_info).url
    for model in (
        cw.load_model(url + "/predict", outputs="logits"),
        cw.load_model(url, outputs="logits", protocol="tei"),
    ):
        assert cw.explain(model, REVIEW).values == pytest.approx(REVIEW_VALUES)
    with pytest.raises(cw.ModelError, match='set `protocol="tei"`'):
        score(cw.load_model(url, outputs="logits"), TEXTS[:4])


def test_a_server_of_embeddings_is_refused(serve):
    with pytest.raises(cw.ModelError, match="serves embeddings"):
        cw.explain(serve(Tei, kind="embedding").url, REVIEW)


@pytest.mark.parametrize(("kind", "path"), ROUTES)
def test_pairs_alone_and_in_batches(serve, kind, path):
    server = serve(kind)
    e = cw.explain(server.url + path, (REVIEW, "Is it good?"), fixed="second")
    assert e.values == pytest.approx(REVIEW_VALUES)
    assert {sides[1] for sides in server.inputs} == {"Is it good?"}
    assert 1 in server.batch_sizes()


def test_the_manuals_remedy_for_a_multi_label_model_on_tei(serve):
    server = serve(Tei, logits=lambda text: [2.0, keyword_logits([text])[0]])
    model = cw.load_model(server.url, outputs="logits", multi_label=True)
    found = model.predict(["good"], NOT_COUNTED).on("probability")
    assert found[0] == pytest.approx([0.8808, 0.7311], abs=1e-4)
    with pytest.raises(cw.ChunkwiseError, match='set `outputs="logits"`'):
        cw.explain(cw.load_model(server.url, multi_label=True), REVIEW)


@pytest.mark.parametrize("kind", [Toolkit, Tei])
def test_labels_name_an_unnamed_models_outputs_in_order(serve, kind):
    unnamed, names = [f"LABEL_{at}" for at in range(12)], list("lkjihgfedcba")
    logits = [3.0, 0, 7, 1, 11, 5, 2, 9, 4, 10, 6, 8]
    url = serve(kind, labels=unnamed, logits=lambda text: logits).url
    for labels, expected in [(names, logits), (unnamed[::-1], logits[::-1])]:
        found = cw.load_model(url, labels=labels, outputs="logits").predict(["a", "b"], NOT_COUNTED)
        assert (list(found.labels), found.values.tolist()) == (labels, [expected] * 2)
    with pytest.raises(cw.ModelError, match="`labels=` has 2 names"):
        cw.explain(cw.load_model(url, labels=["no", "yes"]), REVIEW)


def test_labels_do_not_rename_real_names_whose_order_is_unknown(serve):
    with pytest.raises(cw.ModelError, match="'bad', 'fine'"):
        cw.explain(cw.load_model(serve(Toolkit).url, labels=["no", "yes"]), REVIEW)


@pytest.mark.parametrize(("largest", "status"), [(3, 413), (0, 422)])
def test_batches_shrink_until_the_server_takes_them(serve, largest, status):
    def limit(handler, request):
        if request and isinstance(request["inputs"], list) and len(request["inputs"]) > largest:
            return status, "no"

    server = serve(Toolkit, proxy=limit)
    e = cw.explain(server.url, REVIEW)
    assert e.values == pytest.approx(REVIEW_VALUES)
    assert len(server.inputs) == e.calls


def test_teis_stated_limit_is_kept(serve):
    server = serve(Tei, largest_batch=5)
    cw.explain(server.url, REVIEW)
    assert max(server.batch_sizes()) == 5


def test_one_bad_text_leaves_the_batch_size_alone(serve):
    server = serve(Toolkit, proxy=lambda _, request: "poison" in str(request) and (400, "no"))
    model = cw.load_model(server.url)
    with pytest.raises(cw.ModelError, match="400"):
        score(model, [*TEXTS[:20], "poison"])
    server.requests.clear()
    assert score(model, TEXTS) == pytest.approx([0.5] * 128)
    assert server.batch_sizes() == [32] * 4


def test_the_batch_size_recovers_from_a_passing_refusal(serve):
    server = serve(Toolkit)
    score(model := cw.load_model(server.url), TEXTS[:1])
    refusals = [(400, "no")]
    server.proxy = lambda *_: refusals and refusals.pop()
    score(model, TEXTS[:16])
    assert server.batch_sizes() == [1, 16, 8, 8]
    for _ in range(4):
        assert score(model, TEXTS) == pytest.approx([0.5] * 128)
    assert server.batch_sizes()[-4:] == [32] * 4


def test_a_busy_server_is_given_time(serve, waits, capsys):
    replies = [(503, ""), (500, ""), (408, ""), (429, "", ("retry-after", "7"))]
    server = serve(Toolkit, proxy=lambda _, request: request and replies and replies.pop(0))
    assert cw.explain(server.url, REVIEW).values == pytest.approx(REVIEW_VALUES)
    assert waits == [0.5, 1, 2, 7]
    assert "again in 7 seconds" in capsys.readouterr().err


@pytest.mark.parametrize("kind", [Toolkit, Tei])
def test_a_cold_start_is_announced_and_waited_for(serve, kind, waits, capsys):
    server = serve(kind, proxy=lambda *_: sum(waits) < 240 and (503, "Service Unavailable"))
    assert cw.explain(server.url, REVIEW).values == pytest.approx(REVIEW_VALUES)
    assert 240 <= sum(waits) <= 248
    said = capsys.readouterr().err.splitlines()
    assert len(said) == 4
    assert said[0].endswith("may be starting; waiting up to 10 minutes.")
    assert {headers["x-scale-up-timeout"] for _, headers, _ in server.requests} == {"30"}


def test_a_run_waits_once_for_a_server_that_never_starts(serve, waits, tmp_path):
    server = serve(Toolkit, proxy=lambda *_: (503, ""))
    model = cw.load_model(server.url)
    with pytest.raises(cw.ModelError, match="has not started in 10 minutes"):
        cw.explain_corpus(model, TEXTS, tmp_path, progress=False)
    assert 600 <= sum(waits) <= 608
    waits.append(3600)  # a later outage gets its own wait
    server.proxy = lambda *_: sum(waits) < 4500 and (503, "")
    assert score(model, ["good"]) == pytest.approx([1])


def test_other_requests_stop_retrying_once_one_has_failed_for_good(serve, monkeypatch):
    server = serve(Toolkit)
    model = cw.load_model(server.url, protocol="huggingface", batch_size=1)
    server.proxy = lambda _, request: (401 if request["inputs"] == "a" else 503, "")
    monkeypatch.setattr(client, "_FIRST_WAIT", 0.01)
    monkeypatch.setattr(client, "_COLD_START", 20)
    with pytest.raises(cw.ModelError, match="401"):
        score(model, ["a", "b"])
    assert len(server.requests) < 12  # as many as 20 seconds would hold


@pytest.mark.parametrize(
    ("reply", "message", "waited"),
    [
        ((500, ""), "tried 6 times", 15.5),
        ((401, ""), "CHUNKWISE_API_TOKEN .on a Ray cluster, on every node", 0),
        ((402, ""), "wants payment", 0),
        ((408, ""), "timed out there", 15.5),
        ((413, ""), "too long", 0),
        ((424, ""), "model behind it failed", 0),
        ((429, "", ("retry-after", "600")), "asks for a wait of 10 minutes", 0),
        ((503, "", ("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT")), "asks for a wait", 0),
        ((307, ""), "redirects are not followed", 0),
        ((200, "<html>"), "expected a list", 0),
    ],
)
def test_failures_name_their_cause(serve, waits, reply, message, waited):
    server = serve(Toolkit, proxy=lambda _, request: request and reply)
    with pytest.raises(cw.ModelError, match=message):
        cw.explain(server.url, REVIEW)
    assert sum(waits) == waited


SECRET = 'Zq7x/Wv9k+Jm4p"Hy2t&Lc8r='
SPELLINGS = [
    str,
    lambda text: json.dumps(text).replace("/", "\\/").replace("&", "\\u0026"),
    lambda text: json.dumps(json.dumps(text)),
    lambda text: "".join(f"\\u{ord(each):04x}" for each in text),
    lambda text: quote(text, safe=""),
    html.escape,
    lambda text: text.split()[-1][:16],
]
REPLIES = [
    lambda echo: (401, echo),
    lambda echo: (200, echo),
    lambda echo: (200, [echo]),
    lambda echo: (200, [{"label": echo, "score": 0.4}, {"label": "fine", "score": 0.6}]),
    lambda echo: (200, [{"label": "fine", "score": echo}]),
]


@pytest.mark.parametrize("place", ["token", "password", "name", "query"])
def test_an_echoed_secret_is_in_no_message(serve, monkeypatch, place):
    server, in_url = serve(Toolkit), quote(SECRET, safe="")
    monkeypatch.setenv("CHUNKWISE_API_TOKEN", SECRET if place == "token" else "")
    login = {"password": f"me:{SECRET}", "name": f"{SECRET}:"}.get(place)
    prefix = {"password": f"me:{in_url}@", "name": f"{in_url}@"}.get(place, "")
    url = server.url.replace("//", f"//{prefix}") + (f"/?key={in_url}" * (place == "query"))
    model = cw.load_model(url, protocol="huggingface")
    encoded = b64encode((login or SECRET).encode()).decode()
    echoes = [spell(SECRET) for spell in SPELLINGS] + [f"Basic {encoded}"] * (place != "query")
    for reply in [shape(echo) for echo in echoes for shape in REPLIES]:
        server.proxy = lambda *_, reply=reply: reply
        with pytest.raises(cw.ModelError) as failure:
            score(model, ["good"])
        assert "***" in str(failure.value)
        for piece in ("Zq7x", "Wv9k", "Lc8r", "u005a", encoded[:8]):
            assert piece not in str(failure.value), reply


def test_an_echoed_token_is_not_stored(serve, monkeypatch, tmp_path):
    monkeypatch.setenv("CHUNKWISE_API_TOKEN", SECRET)
    server = serve(Toolkit, proxy=lambda handler, _: (200, [handler.headers["authorization"]]))
    [result] = cw.explain_corpus(server.url, [REVIEW], tmp_path, progress=False)
    assert "***" in result.reason
    assert b"Zq7x" not in (tmp_path / "run.sqlite").read_bytes()


def test_credentials_are_sent_and_in_no_result(serve, monkeypatch):
    monkeypatch.setenv("CHUNKWISE_API_TOKEN", "secret-token\n")
    server = serve(Tei)
    e = cw.explain(server.url + "/predict?key=secret-key", REVIEW)
    assert {headers["authorization"] for _, headers, _ in server.requests} == {
        "Bearer secret-token"
    }
    assert "secret" not in e.to_json() + e.to_html()
    with_password = server.url.replace("//", "//me:secret-word@")
    assert "secret" not in cw.explain(with_password, REVIEW).to_json()


def test_a_url_given_for_a_table_is_refused_without_quoting_its_credentials(serve):
    server = serve(Toolkit)
    url = server.url.replace("//", "//me:secret-word@") + "/?key=secret-key"
    for model in (url, cw.load_model(url)):
        with pytest.raises(cw.ModelError, match="An endpoint is given texts") as refusal:
            cw.explain_row(model, np.zeros(2), np.eye(2))
        assert "secret" not in str(refusal.value)
    assert not server.requests


@pytest.mark.parametrize(
    "change",
    [
        {"labels": ("fine", "bad")},
        {"labels": ("no", "yes")},
        {"logits": lambda text: np.array([0, 2]) * keyword_logits([text])},
    ],
)
def test_a_run_notices_that_the_endpoint_has_changed(serve, change, tmp_path):
    server = serve(Tei)
    cw.explain_corpus(server.url, TEXTS[:3], tmp_path, progress=False)
    server.proxy = lambda _, request: TEXTS[5] in str(request) and vars(server).update(change)
    with pytest.raises(cw.ModelError, match="changed during the run"):
        cw.explain_corpus(server.url, TEXTS[:8], tmp_path, progress=False)
    assert [each.status for each in cw.Run(tmp_path)] == ["explained"] * 3 + ["waiting"] * 5


def test_a_silent_server_times_out(serve, waits):
    server = serve(Toolkit)
    server.may_answer.clear()
    with pytest.raises(cw.ChunkwiseError, match=r"within 0\.05 seconds"):
        cw.explain(cw.load_model(server.url, timeout=0.05), REVIEW)


def test_a_stopped_server(waits):
    with Toolkit() as stopped:
        pass
    with pytest.raises(cw.ChunkwiseError, match="Could not reach"):
        cw.explain(stopped.url, REVIEW)
