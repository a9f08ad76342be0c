"""A model that hangs on one text: that question fails alone, and the server says so."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

import pytest
from workbenches import LABELS, answer_to, loaded, reaches, serving, shows, tickets, until

import chunkwise as cw
from chunkwise.web.workbench import jobs

SOUND, HANGING = "It is late. Thanks.", "It will hang. Thanks."


class Hanging:
    """Not safe for threads: it keeps its batch in an attribute. "hang" sleeps, and "spin" loops."""

    __name__ = "tickets"

    def __init__(self):
        self.go, self.batch, self.hung, self.went_on = Event(), [], 0, False

    def __call__(self, texts):
        self.batch = texts
        while any("spin" in text for text in texts):
            time.sleep(0.001)
        if any("hang" in text for text in texts):
            self.hung += 1
            self.go.wait()
            self.batch, self.went_on = ["spoilt"] * len(self.batch), True
        time.sleep(0.001)
        return tickets(self.batch)


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(jobs, "_SECONDS_TO_UNWIND", 0.05)
    yield (model := Hanging())
    model.go.set()


def explained(client, text):
    return client.post("explain", json={"text": text})


def expire(client):
    """Let the call in hand pass its deadline, without putting one on calls that are only slow."""
    [job] = (it for it in client.queue._jobs if it.turn_began < float("inf"))
    job.turn_began -= 3600
    client.queue._news.put(None)


def timed_out(client, model, text):
    with ThreadPoolExecutor() as pool:
        before, reply = model.hung, pool.submit(explained, client, text)
        until(lambda: model.hung > before)
        expire(client)
        return reply.result()


def health(client):
    reply = client.get("health")
    return reply.json().get("status", reply.status_code)


def test_one_text_hangs_the_model_while_a_second_client_works(model, monkeypatch):
    monkeypatch.setattr(jobs, "_SECONDS_OF_A_SLOW_TURN", 0.0)
    right = cw.explain(loaded(), SOUND).to_json()
    with serving(loaded(model)) as client, ThreadPoolExecutor() as pool:
        first = pool.submit(explained, client, HANGING)
        until(lambda: model.hung)
        second = pool.submit(explained, client, SOUND)
        until(lambda: len(client.queue) == 2)
        assert (health(client), model.batch) == ("slow", [HANGING])  # it is left alone until then
        expire(client)
        assert (first.result().status_code, second.result().text) == (504, right)
        assert "no answer for 20 seconds" in first.result().text
        assert "--deadline" in first.result().text
        assert client.get("health").json() == {"status": "degraded", "jobs": 0, "stuck": 1}

        again = explained(client, HANGING)
        assert (again.status_code, "this very input" in again.text, model.hung) == (504, True, 1)
        model.go.set()
        until(lambda: health(client) == "ok")
        assert not model.went_on  # the call woke, and ran no further line
        assert explained(client, SOUND).text == right


def test_a_loop_in_python_is_ended_at_the_deadline_that_was_given(model, command, monkeypatch):
    served = []
    monkeypatch.setattr("chunkwise.web.workbench.app.serve", lambda make, *_: served.append(make()))
    assert not command("serve", "--model", "workbenches:tickets", "--deadline", 7)[0]
    assert served[0].queue._deadline == 7
    with serving(loaded(model)) as client:
        client.queue._deadline = 0.2
        assert explained(client, "It will spin.").status_code == 504
        until(lambda: not client.queue.stuck())
        assert health(client) == "degraded"  # until a question is answered
        client.queue._deadline = None
        assert (explained(client, SOUND).status_code, health(client)) == (200, "ok")


def test_stuck_calls_are_bounded_and_health_fails_if_nothing_is_answered(model, monkeypatch):
    monkeypatch.setattr(jobs, "_MOST_STUCK", 4)
    with serving(loaded(model)) as client:
        states = [(timed_out(client, model, f"{at} hang."), health(client))[1] for at in range(3)]
        assert states == ["degraded", "degraded", 503]
        assert (explained(client, SOUND).status_code, health(client)) == (200, "degraded")
        timed_out(client, model, HANGING)
        assert (explained(client, SOUND).status_code, health(client)) == (503, 503)
        model.go.set()
        until(lambda: not client.queue.stuck())
        assert (explained(client, SOUND).status_code, health(client)) == (200, "ok")


def test_a_network_is_never_called_beside_a_stuck_pass(model):
    network = loaded(model)
    network.traits = replace(network.traits, is_smooth=True)
    with serving(network) as client, ThreadPoolExecutor() as pool:
        first = pool.submit(explained, client, HANGING)
        until(lambda: model.hung)
        second = pool.submit(explained, client, SOUND)
        until(lambda: len(client.queue) == 2)
        expire(client)
        assert [it.result().status_code for it in (first, second)] == [504, 503]
        assert model.batch == [HANGING]


def test_a_model_that_takes_long_over_each_text_is_not_taken_to_hang(monkeypatch):
    def slow(texts):
        time.sleep(0.05 * len(texts))
        sizes.append(len(texts))
        return tickets(texts)

    sizes = []
    with serving(loaded(slow)) as client:
        explained(client, "Warm up.")
        client.queue._patience = 1.0
        assert explained(client, "One. Two. Three. Four. Five.").status_code == 200
    assert 0.05 * max(sizes) > 1.0


@contextmanager
def endpoint():
    """Yield the URL of a classifier that answers 503 to one text, and a list of those requests."""
    refused = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["texts"]
            is_refused = any("hang" in text for text in texts)
            refused.extend([texts] * is_refused)
            body = json.dumps(tickets(texts).tolist()).encode()
            self.send_response(503 if is_refused else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", refused
        server.shutdown()


def test_others_do_not_wait_for_an_endpoint_that_refuses_one_text():
    with endpoint() as (url, refused), ThreadPoolExecutor() as pool:
        model = cw.load_model(url, labels=LABELS, request=lambda texts: {"texts": texts})
        with serving(model) as client:
            first = pool.submit(explained, client, HANGING)
            until(lambda: refused)
            second = explained(client, SOUND).json()
            assert not first.done()
            values = [chunk["value"] for chunk in second["chunks"]]
            assert values == pytest.approx(cw.explain(loaded(), SOUND).values)
            expire(client)
            assert first.result().status_code == 504
            until(lambda: not client.queue.stuck())  # so it has stopped trying again


def test_a_page_can_stop_a_hung_question_and_is_told_when_one_times_out(model, visit):
    with serving(loaded(model)) as client:
        first, second = visit(client), visit(client)
        for page, text in ((first, HANGING), (second, SOUND)):
            page.fill("#text", text)
            page.click("#explain")
            until(lambda: model.hung)
        first.click("#stop")
        reaches(first, "stopped")
        expire(client)
        shows(second, "#verdict", answer_to(SOUND))
        reaches(second, "done")

        first.fill("#text", "They hang too.")
        first.click("#explain")
        until(lambda: first.title() and model.hung == 2)
        expire(client)
        shows(first, "#problem", "The model gave no answer for 20 seconds")
        reaches(first, "failed")
        assert first.input_value("#text") == "They hang too."
