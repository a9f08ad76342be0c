"""Servers on loopback that behave as the real ones' source says, whatever our client expects.

``Toolkit`` follows huggingface-inference-toolkit (``webservice_starlette.py``, ``handler.py``) and
transformers' text classification pipeline. ``Tei`` follows text-embeddings-inference
(``router/src/http/server.rs``, ``types.rs``, ``core/src/infer.rs``).
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from support import keyword_logits


def softmax(logits):
    return np.exp(logits - np.logaddexp.reduce(logits))


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        server, route = self.server, (self.command, self.path.split("?")[0])
        request = json.loads(self.rfile.read(int(self.headers["content-length"] or 0)) or "null")
        with server.lock:
            server.requests.append((route, self.headers, request))
            server.busy += 1
            server.busiest = max(server.busiest, server.busy)
        server.may_answer.wait(5)
        status, body, *headers = server.proxy(self, request) or server.respond(route, request)
        with server.lock:
            server.busy -= 1
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    labels = ("bad", "fine")
    busy = busiest = 0

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock, self.may_answer = threading.Lock(), threading.Event()
        self.may_answer.set()
        self.requests, self.inputs = [], []

    def proxy(self, handler, request):
        """A test puts a function here, which may answer in the server's place."""

    def logits(self, text):
        return [0.0, keyword_logits([text])[0]]

    def ranked(self, sides, activation):
        self.inputs.append(sides)
        scores = activation(np.array(self.logits(sides[0]))).tolist()
        pairs = sorted(zip(scores, self.labels, strict=True), reverse=True)
        return [{"label": label, "score": score} for score, label in pairs]

    def batch_sizes(self):
        sent = [request["inputs"] for _, _, request in self.requests if request]
        return [1 if isinstance(inputs, str) else len(inputs) for inputs in sent]

    def handle_error(self, *_):
        pass  # a client that has timed out has hung up


class Toolkit(Server):
    def respond(self, route, request):
        if route not in [("POST", "/"), ("POST", "/predict")]:
            return 404, "Not Found"
        inputs, parameters = request["inputs"], request.get("parameters", {})
        try:
            if isinstance(inputs, dict):  # it becomes keyword arguments
                return 200, self.pipeline(**inputs, **parameters)
            return 200, self.pipeline(inputs, **parameters)
        except Exception as error:  # whatever goes wrong is a 400
            return 400, {"error": str(error)}

    def pipeline(self, inputs, top_k=None, function_to_apply=None, **_):
        def one(item):
            if isinstance(item, list):
                raise ValueError("A pair must be a dictionary.")
            sides = [item] if isinstance(item, str) else [item["text"], item["text_pair"]]
            row = self.ranked(sides, np.array if function_to_apply == "none" else softmax)
            return row[:top_k] if top_k else row[0]

        if isinstance(inputs, list):
            return [one(item) for item in inputs]
        return one(inputs) if top_k else [one(inputs)]


class Tei(Server):
    kind, largest_batch = "classifier", 32

    def respond(self, route, request):
        if route == ("GET", "/info"):
            about = {"id2label": dict(enumerate(self.labels))}
            return 200, {
                "model_type": {self.kind: about},
                "max_client_batch_size": self.largest_batch,
            }
        if route not in [("POST", "/"), ("POST", "/predict"), ("POST", "/invocations")]:
            return 404, ""
        # A string, or a list of one or two strings, is one input. A batch is a list of such lists.
        inputs = [request["inputs"]] if isinstance(request["inputs"], str) else request["inputs"]
        is_single = isinstance(inputs[0], str)
        batch = [inputs] if is_single else inputs
        if wrong := [sides for sides in batch if not isinstance(sides, list) or len(sides) > 2]:
            return 422, (
                "Failed to deserialize the JSON body into the target type: inputs: invalid length "
                f"{len(wrong[0])}, expected a string, a pair of strings [string, string] or a batch"
            )
        if len(batch) > self.largest_batch or not all(map(all, batch)):
            return 413, {"error": "too many, or empty", "error_type": "Validation"}
        # The softmax is applied whatever kind of problem the model was trained for.
        rows = [self.ranked(it, np.array if request.get("raw_scores") else softmax) for it in batch]
        return 200, rows[0] if is_single else rows


class Mlflow(Server):
    """Follows ``mlflow/pyfunc/scoring_server``. ``predict`` stands for the logged model."""

    def predict(self, texts):
        return [softmax(np.array(self.logits(text))).tolist() for text in texts]

    def respond(self, route, request):
        if route != ("POST", "/invocations"):
            return 404, {"detail": "Not Found"}
        forms = request.keys() & {"inputs", "instances", "dataframe_split", "dataframe_records"}
        if len(forms) != 1:
            return 400, {"error_code": "BAD_REQUEST", "message": "exactly one of the input fields"}
        self.inputs += (inputs := request[forms.pop()])
        return 200, {"predictions": self.predict(inputs)}


class Kserve(Mlflow):
    """Follows ``kserve/protocol/rest/v1_endpoints.py``."""

    def respond(self, route, request):
        if route != ("POST", "/v1/models/toy:predict"):
            return 404, {"error": "Model with name does not exist."}
        self.inputs += request["instances"]
        return 200, {"predictions": self.predict(request["instances"])}


class Classify(Server):
    """Follows ``vllm/entrypoints/pooling/classify``, serving a decoder."""

    knows_use_activation = True

    def respond(self, route, request):
        if route != ("POST", "/classify") or request.get("model", "toy") != "toy":
            return 404, {"error": {"message": "The model does not exist.", "code": 404}}
        if not all(request["input"]):
            return 400, {"error": {"message": "The decoder prompt cannot be empty", "code": 400}}
        self.inputs += request["input"]
        is_raw = self.knows_use_activation and request.get("use_activation") is False
        rows = [
            (np.array if is_raw else softmax)(np.array(self.logits(it))) for it in request["input"]
        ]
        data = [
            {"index": at, "label": self.labels[row.argmax()], "probs": row.tolist()}
            for at, row in enumerate(rows)
        ]
        return 200, {"object": "list", "model": "toy", "data": data}
