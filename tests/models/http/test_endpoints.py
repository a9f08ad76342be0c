"""HTTP models, against a server on loopback that holds each protocol to its rules."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import REVIEW, REVIEW_VALUES, keyword_logits, keywords

import chunkwise as cw


class Refusal(Exception):
    pass


def scored(sides, raw):
    [fine] = (keyword_logits if raw else keywords)(sides[:1])
    scores = {"bad": 0.0 if raw else 1 - fine, "fine": fine}
    return sorted(
        ({"label": label, "score": float(score)} for label, score in scores.items()),
        key=lambda each: -each["score"],
    )


def tei(request, server):
    """A string, a list of one or two strings (one input), or a list of such lists (a batch)."""
    inputs = request["inputs"]
    single = isinstance(inputs, str) or isinstance(inputs[0], str)
    batch = [[inputs] if isinstance(inputs, str) else inputs] if single else inputs
    if any(len(sides) > 2 or not all(sides) for sides in batch):
        raise Refusal(422)
    rows = server.score(batch, request.get("raw_scores"))
    return rows[0] if single else rows


def hugging_face(request, server):
    """One input or a list, each a string or {text, text_pair}; the top label unless top_k."""
    inputs, parameters = request["inputs"], request.get("parameters", {})
    if isinstance(inputs, list) and server.one_at_a_time:
        raise Refusal(422)
    batch = [
        [each] if isinstance(each, str) else [each["text"], each["text_pair"]]
        for each in (inputs if isinstance(inputs, list) else [inputs])
    ]
    rows = server.score(batch, parameters.get("function_to_apply") == "none")
    rows = [row[: parameters.get("top_k", 1)] for row in rows]
    return rows if isinstance(inputs, list) else rows[0]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        server.tokens.add(self.headers["authorization"])
        with server.lock:
            server.busy += 1
            server.busiest = max(server.busiest, server.busy)
            status = server.failures.pop(0) if server.failures else 200
        server.may_answer.wait(5)
        body = f"no good: {self.headers['authorization']} at {self.path}"
        if status == 200 and not self.path.startswith("/page"):
            try:
                protocol = tei if self.path.startswith("/predict") else hugging_face
                body = json.dumps(protocol(request, server))
            except Refusal as refusal:
                [status] = refusal.args
        with server.lock:
            server.busy -= 1
        self.send_response(status)
        if status == 429:
            self.send_header("retry-after", "7")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    largest_batch = 32
    one_at_a_time = False
    busy = busiest = 0

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock, self.may_answer = threading.Lock(), threading.Event()
        self.may_answer.set()
        self.failures, self.inputs, self.tokens = [], [], set()

    def score(self, batch, raw):
        if len(batch) > self.largest_batch:
            raise Refusal(413)
        self.inputs += batch
        return [scored(sides, raw) for sides in batch]

    def handle_error(self, *_):
        pass  # a client that has timed out has hung up


@pytest.fixture
def server():
    with Server() as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.may_answer.set()
        running.shutdown()


@pytest.fixture
def waits(monkeypatch):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    return slept


@pytest.mark.parametrize("path", ["/predict", "/"])
@pytest.mark.parametrize("options", [{}, {"batch_size": 2}, {"outputs": "logits"}])
def test_both_protocols(server, path, options):
    e = cw.explain(cw.load_model(server.url + path, **options), REVIEW)
    assert e.label == "fine"
    assert e.values == pytest.approx(REVIEW_VALUES)
    assert len(server.inputs) == e.calls
    assert {len(sides) for sides in server.inputs} == {1}  # two texts are never taken for a pair
    assert server.busiest <= 4


@pytest.mark.parametrize("path", ["/predict", "/"])
def test_pairs(server, path):
    e = cw.explain(server.url + path, (REVIEW, "Is it good?"), fixed="second")
    assert e.values == pytest.approx(REVIEW_VALUES)
    assert {sides[1] for sides in server.inputs} == {"Is it good?"}


@pytest.mark.parametrize(("limit", "value"), [("largest_batch", 3), ("one_at_a_time", True)])
def test_batches_shrink_until_the_server_takes_them(server, limit, value):
    setattr(server, limit, value)
    e = cw.explain(server.url, REVIEW)
    assert e.values == pytest.approx(REVIEW_VALUES)
    assert len(server.inputs) == e.calls


def test_a_busy_server_is_given_time(server, waits):
    server.failures = [503, 500, 429]
    assert cw.explain(server.url, REVIEW).values == pytest.approx(REVIEW_VALUES)
    assert waits == [0.5, 1, 7]


@pytest.mark.parametrize(
    ("path", "failures", "message"),
    [
        ("/", [503] * 6, "tried 6 times"),
        ("/", [401], "CHUNKWISE_API_TOKEN"),
        ("/", [413], "too long"),
        ("/", [307], "redirects are not followed"),
        ("/page", [], "expected a list"),
    ],
)
def test_failures_name_a_remedy_and_no_secret(server, waits, monkeypatch, path, failures, message):
    monkeypatch.setenv("CHUNKWISE_API_TOKEN", "secret-token")
    server.failures = failures
    with pytest.raises(cw.ChunkwiseError, match=message) as failure:
        cw.explain(f"{server.url}{path}?key=secret-key", REVIEW)
    assert "secret" not in str(failure.value)


def test_the_token_is_sent_and_never_stored(server, monkeypatch):
    monkeypatch.setenv("CHUNKWISE_API_TOKEN", "secret-token\n")
    e = cw.explain(server.url + "/predict?key=secret-key", REVIEW)
    assert server.tokens == {"Bearer secret-token"}
    assert "secret" not in e.to_json() + e.to_html()
    with_password = server.url.replace("//", "//me:secret-word@")
    assert "secret" not in cw.explain(with_password, REVIEW).to_json()


def test_a_silent_server_times_out(server, waits):
    server.may_answer.clear()
    with pytest.raises(cw.ChunkwiseError, match=r"within 0\.05 seconds"):
        cw.explain(cw.load_model(server.url, timeout=0.05), REVIEW)


def test_a_stopped_server(waits):
    with Server() as stopped:
        pass
    with pytest.raises(cw.ChunkwiseError, match="Could not reach"):
        cw.explain(stopped.url, REVIEW)
