"""Endpoints that are given fields and chats, and the tensors of Triton and KServe V2."""

import datetime
import enum
import json
from decimal import Decimal
from math import prod

import numpy as np
import pandas as pd
import pytest
from models.http.servers import Classify, Kserve, Mlflow, Server, Tei, Toolkit
from support import REVIEW, REVIEW_VALUES, brute_force, keywords, logit, saturating

import chunkwise as cw

LABELS = ["bad", "fine"]
TICKET = {"subject": "So good.", "body": "It is superb. The end is awful.", "age": 3}
CHAT = [{"role": "system", "content": "Be good."}, {"role": "user", "content": "So dull."}]
V2 = "/v2/models/toy/infer"


def chances(records):
    """The fields interact, and are not interchangeable."""
    texts = [it["subject"] * it["age"] + it["body"] for it in records]
    return [[1 - p, p] for p in saturating(texts).tolist()]


def ticket_values():
    def value(kept):
        body = [it for at, it in [(1, "It is superb."), (2, "The end is awful.")] if at in kept]
        record = TICKET | {"subject": "So good." * (0 in kept), "body": " ".join(body)}
        return logit(chances([record])[0][1])

    return pytest.approx(brute_force(value, 3))


class Echo(Server):
    """Takes any JSON, as TorchServe's handlers and BentoML's services may."""

    def respond(self, route, request):
        self.inputs += (inputs := self.records(request))
        return 200, self.predict(inputs)


class Triton(Server):
    """Follows the Open Inference Protocol, and Triton's ``tritonserver.cc`` for the metadata.

    With no ``declared`` inputs it is one of KServe's own servers (``kserve/utils/utils.py``).
    """

    declared, outputs, is_flat = (), 1, True

    def predict(self, texts):
        return [[1 - p, p] for p in keywords(texts).tolist()]

    def respond(self, route, request):
        keys = ("name", "datatype", "shape")
        if route == ("GET", "/v2/models/toy"):
            return 200, {"inputs": [dict(zip(keys, it, strict=True)) for it in self.declared]}
        if route != ("POST", V2):
            return 404, {"error": "Not Found"}
        tensors = {it["name"]: it for it in request["inputs"]}
        if any(prod(it["shape"]) != len(it["data"]) for it in tensors.values()):
            return 400, {"error": "unexpected number of elements"}
        for name, datatype, shape in self.declared:
            if name not in tensors or tensors[name]["datatype"] != datatype:
                return 400, {"error": f"expected the input {name}"}
            given = tensors[name]["shape"]
            if len(given) != len(shape) or any(a not in (-1, b) for a, b in zip(shape, given)):  # noqa: B905
                return 400, {"error": f"unexpected shape for input {name}"}
        inputs = request["inputs"][0]["data"]
        if len(self.declared) > 1 or request.get("parameters") == {"content_type": "pd"}:
            inputs = pd.DataFrame({k: it["data"] for k, it in tensors.items()}).to_dict("records")
        self.inputs += inputs
        rows = np.array(self.predict(inputs))
        rows = rows[0] if self.declared and self.declared[0][2] == [1] else rows
        output = {"datatype": "FP64", "shape": rows.shape}
        output["data"] = (rows.ravel() if self.is_flat else rows).tolist()
        return 200, {"outputs": [output] * self.outputs}


@pytest.mark.parametrize(
    ("kind", "options", "key"),
    [
        (Mlflow, {"protocol": "mlflow"}, "dataframe_records"),
        (Kserve, {"protocol": "kserve", "served_model": "toy"}, "instances"),
    ],
)
def test_a_protocol_gets_records(serve, kind, options, key):
    server = serve(kind, predict=chances)
    e = cw.explain(cw.load_model(server.url, labels=LABELS, **options), TICKET)
    assert e.values == ticket_values()
    assert server.requests[0][2] == {key: [TICKET]}


def test_kserves_own_servers_get_records_as_one_table(serve, waits):
    class Sklearn(Server):
        def respond(self, route, request):
            try:
                table = pd.concat(map(pd.DataFrame, request["instances"]))
            except ValueError as error:
                return 500, {"error": str(error)}
            return 200, {"predictions": chances(table.to_dict("records"))}

    model = cw.load_model(serve(Sklearn).url, protocol="kserve", served_model="toy")
    assert cw.explain(model, TICKET).values == ticket_values()


@pytest.mark.parametrize(
    ("request_", "records"),
    [
        ("job.tickets", lambda it: it["job"]["tickets"]),
        ({"ticket": "{text}"}, lambda it: [it["ticket"]]),
        ({"subject": "{subject}", "body": "{body}", "age": "{age}"}, lambda it: [it]),
        (lambda records: [records], lambda it: it[0]),
    ],
)
def test_a_request_of_the_users_own(serve, request_, records):
    server = serve(Echo, records=records, predict=chances)
    model = cw.load_model(server.url, request=request_)
    assert cw.explain(model, TICKET).values == ticket_values()
    for text in ("{body}", "{texts}", "123", "null", '", "age": 0, "x": "\\'):
        server.inputs.clear()
        cw.explain(model, TICKET | {"subject": text})
        assert server.inputs[0] == TICKET | {"subject": text}


def test_a_field_named_text_fills_its_own_slot(serve):
    server = serve(Echo, records=lambda it: [it["a"]], predict=lambda it: keywords(it).tolist())
    model = cw.load_model(server.url, request={"a": "{text}", "b": "{count}"})
    cw.explain(model, {"text": REVIEW, "count": 7})
    assert server.requests[0][2] == {"a": REVIEW, "b": 7}


def test_a_chat_is_sent_as_messages(serve):
    def predict(chats):
        return keywords(list(map(json.dumps, chats))).tolist()

    server = serve(Echo, records=lambda it: [it["messages"]], predict=predict)
    e = cw.explain(cw.load_model(server.url, request={"messages": "{text}"}), CHAT)
    assert (e.values, server.inputs[0]) == (pytest.approx([1, -0.5]), CHAT)


def test_single_values_are_written_as_json_has_them(serve):
    server = serve(Mlflow, predict=chances)
    model = cw.load_model(server.url, protocol="mlflow")
    given = {
        "age": np.int64(3),
        "gaps": float("nan"),
        "never": pd.NaT,
        "unknown": pd.NA,
        "at": datetime.datetime(2020, 1, 2, 3),
        "tier": enum.Enum("Tier", {"GOLD": "gold"}).GOLD,
        "paid": np.True_,
    }
    cw.explain(model, TICKET | given)
    gaps = dict.fromkeys(["gaps", "never", "unknown"])
    sent = TICKET | gaps | {"at": "2020-01-02T03:00:00", "tier": "gold", "paid": True}
    assert json.dumps(server.inputs[0]) == json.dumps(sent)


@pytest.mark.parametrize(
    ("kind", "path", "options", "given", "message"),
    [
        (Tei, "", {"protocol": "tei"}, TICKET, "tei protocol has no fields"),
        (Toolkit, "", {"protocol": "huggingface"}, CHAT, "has no chats"),
        (Toolkit, "", {}, TICKET, "give `protocol=`, or `request=`"),
        (Classify, "", {"protocol": "vllm"}, TICKET, "has no fields"),
        (Mlflow, "", {"protocol": "mlflow"}, CHAT, "has no chats"),
        (Mlflow, "", {"protocol": "mlflow"}, TICKET | {"due": Decimal(1)}, "'due'.*JSON"),
        (Mlflow, "", {"protocol": "mlflow"}, TICKET | {"due": np.inf}, "'due'.*JSON"),
        (Triton, V2, {}, ("A.", "B."), "V2 protocol has no pairs"),
        (Triton, V2, {}, TICKET | {"tags": ["a"]}, "'tags'.*one text or number"),
        (Triton, V2, {}, TICKET | {"age": None}, "'age' is None"),
        (Echo, "", {"request": {"a": "{subject}", "b": "{body}"}}, TICKET, "no slot for 'age'"),
        (Echo, "", {"request": {"a": "{title}"}}, TICKET, "a slot for 'title'"),
        (Echo, "", {"request": {"a": "{title}"}}, REVIEW, "a slot for 'title'"),
        (Echo, "", {"request": {"a": "{texts}", "b": "{age}"}}, TICKET, "cannot have '{age}'"),
    ],
)
def test_what_has_no_place_is_refused_before_any_call(serve, kind, path, options, given, message):
    server = serve(kind)
    with pytest.raises(cw.InputError, match=message):
        cw.explain(cw.load_model(server.url + path, **options), given)
    assert not server.requests


@pytest.mark.parametrize("is_flat", [True, False])
@pytest.mark.parametrize("shape", [None, [-1], [-1, 1], [1]])
def test_a_text_as_a_tensor(serve, shape, is_flat):
    declared = [("TEXT", "BYTES", shape)] if shape else []
    server = serve(Triton, declared=declared, is_flat=is_flat)
    e = cw.explain(cw.load_model(server.url + V2, labels=LABELS), REVIEW)
    assert (e.label, e.values) == ("fine", pytest.approx(REVIEW_VALUES))
    assert (len(server.requests) < 8) == (shape != [1])  # a model that batches is sent batches


@pytest.mark.parametrize("is_declared", [True, False])
def test_fields_as_tensors(serve, is_declared):
    types = {"body": "BYTES", "age": "INT32", "subject": "BYTES"}
    declared = [(name, it, [-1, 1]) for name, it in types.items() if is_declared]
    server = serve(Triton, declared=declared, predict=chances)
    model = cw.load_model(server.url + V2, protocol="kserve")
    assert cw.explain(model, TICKET).values == ticket_values()


@pytest.mark.parametrize(
    ("declared", "given", "message"),
    [
        ([("input_ids", "INT64", [-1, -1])], REVIEW, "if the model takes tokens"),
        ([("a", "BYTES", [-1]), ("b", "BYTES", [-1])], REVIEW, "takes 'a'.*'b'; give a dict"),
        ([("body", "BYTES", [-1])], TICKET, "no input 'subject'.*'age'"),
        ([("body", "BYTES", [-1]), ("n", "INT64", [-1])], {"body": "A.", "n": 0.5}, "hold 0.5"),
    ],
)
def test_tensors_must_be_those_that_the_model_declares(serve, declared, given, message):
    server = serve(Triton, declared=declared)
    with pytest.raises(cw.InputError, match=message):
        cw.explain(server.url + V2, given)
    assert [method for (method, _), _, _ in server.requests] == ["GET"]


def tensor(texts, count):
    return {"inputs": [{"name": "x", "datatype": "BYTES", "shape": [count, 1], "data": texts}]}


@pytest.mark.parametrize(
    "request_", [None, tensor("{texts}", "{count}"), lambda texts: tensor(texts, len(texts))]
)
def test_a_path_to_a_flat_tensor_gives_its_rows(serve, request_):
    url = serve(Triton, declared=[("x", "BYTES", [-1, 1])], outputs=2).url + V2
    with pytest.raises(cw.ModelError, match="has 2 outputs"):
        cw.explain(cw.load_model(url, request=request_), REVIEW)
    model = cw.load_model(url, request=request_, response="outputs[1].data")
    assert cw.explain(model, REVIEW).values == pytest.approx(REVIEW_VALUES)
