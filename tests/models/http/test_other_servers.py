"""MLflow, KServe, vLLM's /classify and shapes of the user's own."""

import json

import numpy as np
import pytest
from models.http.chat_servers import PROMPT, OpenAi
from models.http.servers import Classify, Kserve, Mlflow, Server, Toolkit
from support import REVIEW, REVIEW_VALUES, keyword_logits, keywords

import chunkwise as cw
from chunkwise.models.http.client import parsed_url
from chunkwise.models.http.secrets import token_for

LABELS = ["bad", "fine"]
SHORT = "The cast is superb. The end is awful."
KEY = "Zq7xWv9kJm4pHy2tLc8r"


def by_text(row):
    return lambda texts: [row(float(p)) for p in keywords(texts)]


@pytest.mark.parametrize(
    ("kind", "path", "options"),
    [
        (Mlflow, "", {"protocol": "mlflow"}),
        (Mlflow, "/invocations", {"request": "inputs", "response": "predictions"}),
        (Kserve, "/v1/models/toy:predict", {"protocol": "kserve"}),
        (Kserve, "/", {"protocol": "kserve", "served_model": "toy"}),
        (Classify, "/classify", {"protocol": "vllm"}),
        (Classify, "/v1", {"protocol": "vllm", "served_model": "toy", "outputs": "logits"}),
    ],
)
def test_each_protocol(serve, kind, path, options):
    server = serve(kind)
    e = cw.explain(cw.load_model(server.url + path, labels=LABELS, **options), REVIEW)
    assert (e.label, e.calls) == ("fine", len(server.inputs))
    assert e.values == pytest.approx(REVIEW_VALUES)
    assert len(server.requests) == 4  # the whole, the self-check, the rest, and some repeats


@pytest.mark.parametrize(
    "row",
    [
        lambda p: p,
        lambda p: [p],
        lambda p: {"fine": p, "bad": 1 - p},
        lambda p: {"1": p, "0": 1 - p},
        lambda p: [{"label": "fine", "score": p}, {"label": "bad", "score": 1 - p}],
    ],
)
def test_shapes_of_scores(serve, row):
    model = cw.load_model(serve(Mlflow, predict=by_text(row)).url, protocol="mlflow", labels=LABELS)
    assert cw.explain(model, SHORT, label="fine").values == pytest.approx([3, -2])


@pytest.mark.parametrize(
    "row",
    [
        lambda p: int(p > 0.5),
        lambda p: float(p > 0.5),
        lambda p: p > 0.5,
        lambda p: [int(p > 0.5)],
        lambda p: [int(p <= 0.5), int(p > 0.5)],
        lambda p: {"0": int(p > 0.5)},
        lambda p: LABELS[p > 0.5],
        lambda p: {"prediction": LABELS[p > 0.5].upper()},
        lambda p: {"label": f"LABEL_{p > 0.5:d}", "score": max(p, 1 - p)},
        lambda p: [{"label": LABELS[p > 0.5], "score": max(p, 1 - p)}],
    ],
)
def test_a_winner_or_a_class_number_is_never_a_probability(serve, row):
    url = serve(Mlflow, predict=by_text(row)).url
    with pytest.raises(cw.ModelError, match=r"no probability.*predict_proba"):
        cw.explain(cw.load_model(url, protocol="mlflow"), SHORT)
    e = cw.explain(cw.load_model(url, protocol="mlflow", labels=LABELS), SHORT)
    assert (e.label, e.scale, e.values.tolist()) == ("fine", "probability", [1, 0])
    assert "only a label" in e.notes[0]


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        (lambda p: 1, {"outputs": "probabilities"}, "no probability"),
        (lambda p: 2, {}, "answered 2, which is not among"),
        (lambda p: 1.0 if p > 0.6 else p, {}, "and then fractions"),
        (lambda p: {"0": p}, {}, "may be only the winner's"),
        (lambda p: {"label": "fine", "score": p}, {}, "may be only the winner's"),
        (lambda p: [1, p], {}, "do not add up to 1"),
    ],
)
def test_what_could_be_either_is_refused(serve, row, options, message):
    url = serve(Kserve, predict=by_text(row)).url + "/v1/models/toy"
    with pytest.raises(cw.ModelError, match=message):
        cw.explain(cw.load_model(url, protocol="kserve", labels=LABELS, **options), SHORT)


def test_probabilities_that_kserve_rounds_to_zero_are_bounded(serve):
    def predict(texts):
        return [{"0": round(1 - p, 4), "1": round(p, 4)} for p in keywords(texts).tolist()]

    url = serve(Kserve, predict=predict).url + "/v1/models/toy"
    e = cw.explain(
        cw.load_model(url, protocol="kserve"), "So superb, superb, superb, superb. So dull."
    )
    assert e.values == pytest.approx([12, -0.5], abs=2.5)
    assert (abs(e.values - [12, -0.5]) < 1.96 * e.stderr).all()


def test_vllm_is_held_to_what_it_says(serve):
    url = serve(Classify, knows_use_activation=False).url
    with pytest.raises(cw.ModelError, match="'fine' at place 1"):
        cw.explain(cw.load_model(url, protocol="vllm", labels=LABELS[::-1]), SHORT)
    with pytest.raises(cw.ModelError, match="when asked for logits"):
        cw.explain(cw.load_model(url, protocol="vllm", outputs="logits"), SHORT)
    with pytest.raises(cw.InputError, match="no pairs"):
        cw.explain(cw.load_model(url, protocol="vllm"), (SHORT, "Is it?"))


class Own(Server):
    def respond(self, route, request):
        texts = request["job"]["docs"]
        if isinstance(texts, str):
            return 200, {"result": [{"p": self.row(texts)}]}
        return (
            (413, "")
            if len(texts) > 8
            else (200, {"result": [{"p": self.row(it)} for it in texts]})
        )

    def row(self, text):
        self.inputs.append(text)
        return [0.0, float(keyword_logits([text])[0])]


@pytest.mark.parametrize(
    ("request_", "response"),
    [
        ("job.docs", "result[].p"),
        ({"job": {"docs": "{texts}"}, "v": 2}, "$.result[*].p"),
        ('{"job": {"docs": "{text}"}}', "result[0].p"),
        (
            lambda texts: {"job": {"docs": texts}},
            lambda it: np.array([r["p"] for r in it["result"]]),
        ),
    ],
)
def test_a_shape_of_the_users_own(serve, request_, response):
    server, text = serve(Own), REVIEW.replace("long", '"}, {texts} \\')
    model = cw.load_model(server.url, request=request_, response=response, outputs="logits")
    assert cw.explain(model, text).values == pytest.approx(REVIEW_VALUES)
    assert server.inputs[0] == text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"request": {"docs": "texts"}}, "must have either"),
        ({"request": "{broken"}, "must be JSON"),
        ({"response": "result"}, "needs `request=` or `protocol=`"),
        ({"request": "job.docs", "response": "a[b"}, "must be a path"),
        ({"request": "job.docs", "response": "results"}, "say with `response=` where"),
        ({"request": "job.docs", "response": lambda it: it["no"]}, "response function failed"),
        ({"protocol": "kserve"}, "Give `served_model=`"),
        ({"headers": KEY}, "each header's name and its value"),
        ({"headers": {"X-Key": f"{KEY}\nHost: a"}}, "no header can hold"),
        ({"headers": "X-Key: ${NO_SUCH_KEY}"}, "variable NO_SUCH_KEY"),
    ],
)
def test_a_shape_that_cannot_work(serve, options, message):
    with pytest.raises(cw.ChunkwiseError, match=message) as failure:
        cw.explain(cw.load_model(serve(Own).url, **options), SHORT)
    assert KEY not in str(failure.value)


@pytest.mark.parametrize(
    "headers",
    [{"X-Api-Key": KEY}, json.dumps({"X-Api-Key": "${MY_KEY}"}), "X-Api-Key: ${MY_KEY}"],
)
def test_headers_are_sent_and_never_stored(serve, monkeypatch, tmp_path, headers):
    monkeypatch.setenv("MY_KEY", KEY)
    server = serve(Mlflow)
    server.proxy = lambda it, request: "odd" in str(request) and (401, it.headers["x-api-key"])
    request = {"inputs": "{texts}", "api_key": KEY[::-1]}
    options = {"headers": headers, "request": request, "cache": tmp_path / "answers"}
    good, bad = cw.explain_corpus(
        server.url, [SHORT, "An odd one."], tmp_path / "run", protocol="mlflow", **options
    )
    assert {headers["x-api-key"] for _, headers, _ in server.requests} == {KEY}
    assert "401: '***'" in bad.reason
    stored = b"".join(it.read_bytes() for it in tmp_path.rglob("*") if it.is_file())
    for key in (KEY, KEY[::-1]):
        assert key not in good.explanation.to_json() + stored.decode(errors="replace")


def test_a_key_goes_only_to_the_server_that_it_is_for(serve, monkeypatch, tmp_path):
    monkeypatch.delenv("CHUNKWISE_API_TOKEN", raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert token_for(parsed_url("https://api.openai.com/v1")) == KEY
    chat, own, twin = serve(OpenAi), serve(Toolkit), serve(Toolkit)
    cw.explain(
        cw.load_model(chat.url, prompt=PROMPT, labels=["No", "Yes"], served_model="a"), SHORT
    )
    options = {"by": ["sentence"], "methods": ["shap"], "runs": 2, "progress": False}
    cw.audit(own.url, [SHORT], tmp_path, twin=twin.url, headers={"X-Key": KEY}, **options)
    for server in (chat, own, twin):
        assert {KEY in str(headers) for _, headers, _ in server.requests} == {server is own}
