"""A model that hangs on one text: that question fails alone, and the server says so."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from threading import Event, Thread

import pytest
from workbenches import (
    LABELS,
    Clock,
    answer_to,
    client_of,
    loaded,
    long_text,
    reaches,
    serving,
    shows,
    tickets,
    until,
)

import chunkwise as cw
from chunkwise.scheduler import pause
from chunkwise.web.guard import Refusal
from chunkwise.web.workbench import jobs

SOUND, HANGING = "It is late. Thanks.", "It will hang. Thanks."


class Hanging:
    """Not safe for threads: it keeps its batch in an attribute. "hang" sleeps, and "spin" loops."""

    __name__ = "tickets"

    def __init__(self):
        self.go, self.batch, self.hung, self.went_on = Event(), [], 0, False

    def __call__(self, texts):
        self.batch = texts
        self.hung += any("spin" in text or "hang" in text for text in texts)
        while any("spin" in text for text in texts):
            time.sleep(0.001)
        if any("hang" in text for text in texts):
            self.go.wait()
            self.batch, self.went_on = ["spoilt"] * len(self.batch), True
        time.sleep(0.001)
        return tickets(self.batch)


@pytest.fixture
def model():
    yield (model := Hanging())
    model.go.set()


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


def explained(client, text):
    return client.post("explain", json={"text": text})


def timed_out(client, model, clock, text, seconds=20):
    """Return the reply to a text that hangs the model, which must be given just so long."""
    with ThreadPoolExecutor() as pool:
        before, reply = model.hung, pool.submit(explained, client, text)
        until(lambda: model.hung > before)
        clock.advance(client.queue, seconds - 0.5)
        had_ended = not client.queue
        clock.advance(client.queue, 0.5)
        assert not had_ended
        return reply.result()


def health(client):
    reply = client.get("health")
    return reply.json().get("status", reply.status_code)


def test_one_text_hangs_the_model_while_a_second_client_works(model, clock):
    right = cw.explain(loaded(), SOUND).to_json()
    with serving(loaded(model)) as client, ThreadPoolExecutor() as pool:
        first = pool.submit(explained, client, HANGING)
        until(lambda: model.hung)
        second = pool.submit(explained, client, SOUND)
        until(lambda: len(client.queue) == 2)
        clock.advance(client.queue, 19)
        assert (health(client), model.batch) == ("slow", [HANGING])  # it is left alone until then
        clock.advance(client.queue, 1)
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


def served_by(command, monkeypatch, function, *flags):
    """Return a client of what the command would serve."""
    served = []
    monkeypatch.setattr("workbenches.tickets", function)
    monkeypatch.setattr("chunkwise.web.workbench.app.serve", lambda make, *_: served.append(make()))
    assert not command("serve", "--model", "workbenches:tickets", *flags)[0]
    return client_of(served[0])


def test_a_loop_in_python_is_ended_at_the_deadline_that_was_given(
    model, clock, command, monkeypatch
):
    with served_by(command, monkeypatch, model, "--deadline", 7) as client:
        assert timed_out(client, model, clock, "It will spin.", 7).status_code == 504
        until(lambda: not client.queue.stuck())
        assert health(client) == "degraded"  # until a question is answered
        assert (explained(client, SOUND).status_code, health(client)) == (200, "ok")


def test_a_call_may_take_as_long_as_the_trial_at_the_start_did(model, clock, command, monkeypatch):
    def slow_at_first(texts):
        clock.now = max(clock.now, 25)
        return model(texts)

    monkeypatch.setattr(import_module("chunkwise.cli.serve"), "monotonic", lambda: clock.now)
    with served_by(command, monkeypatch, slow_at_first) as client:
        assert timed_out(client, model, clock, HANGING, 3 * 25).status_code == 504


def test_stuck_calls_are_bounded_and_health_fails_if_nothing_is_answered(model, clock, monkeypatch):
    monkeypatch.setattr(jobs, "_MOST_STUCK", 4)
    with serving(loaded(model)) as client:
        states = [
            (timed_out(client, model, clock, f"{at} hang."), health(client))[1] for at in range(3)
        ]
        assert states == ["degraded", "degraded", 503]
        assert (explained(client, SOUND).status_code, health(client)) == (200, "degraded")
        timed_out(client, model, clock, HANGING)
        assert (explained(client, SOUND).status_code, health(client)) == (503, 503)
        model.go.set()
        until(lambda: not client.queue.stuck())
        assert (explained(client, SOUND).status_code, health(client)) == (200, "ok")


def test_a_network_is_never_called_beside_a_stuck_pass(model, clock):
    network = loaded(model)
    network.traits = replace(network.traits, is_smooth=True)
    with serving(network) as client, ThreadPoolExecutor() as pool:
        first = pool.submit(explained, client, HANGING)
        until(lambda: model.hung)
        second = pool.submit(explained, client, SOUND)
        until(lambda: len(client.queue) == 2)
        clock.advance(client.queue, 120)
        assert [it.result().status_code for it in (first, second)] == [504, 503]
        assert model.batch == [HANGING]


@pytest.mark.parametrize(("seconds", "batch_size"), [(5, None), (0.125, 500)])
def test_a_model_that_takes_long_over_each_text_is_not_taken_to_hang(clock, seconds, batch_size):
    def slow(texts):
        batches.append(seconds * len(texts))
        clock.advance(client.queue, batches[-1])
        return tickets(texts)

    batches, asked = [], {"text": long_text(8 if batch_size else 5), "estimator": "exact"}
    with serving(loaded(slow, batch_size=batch_size)) as client:
        assert client.post("explain", json=asked).status_code == 200
    assert max(batches) > 20


def test_work_that_grows_with_each_round_is_given_longer_until_it_hangs(clock):
    def work(job):
        for seconds in (4, 30, 200, 2000):  # as fitting a long text takes on a busy machine
            clock.advance(queue, seconds)
            pause()

    async def ask():
        with queue.running():
            await queue.add(work).result()

    queue = jobs.JobQueue(None, 1)
    with ThreadPoolExecutor() as pool, pytest.raises(Refusal, match="for 2000 seconds"):
        pool.submit(asyncio.run, ask()).result()


@contextmanager
def endpoint(status_of, headers=()):
    """Yield the model at a classifier's URL. ``status_of`` is given each request's texts."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["texts"]
            body = json.dumps(tickets(texts).tolist()).encode()
            self.send_response(status := status_of(texts))
            for header in [("Content-Length", len(body)), *(headers if status != 200 else ())]:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        try:
            yield cw.load_model(url, labels=LABELS, request=lambda texts: {"texts": texts})
        finally:
            server.shutdown()


def values_in(reply):
    return [chunk["value"] for chunk in reply.raise_for_status().json()["chunks"]]


def test_others_do_not_wait_for_an_endpoint_that_refuses_one_text(clock):
    def status_of(texts):
        refused.extend(text for text in texts if "hang" in text)
        return 503 if any("hang" in text for text in texts) else 200

    refused = []
    with endpoint(status_of) as model, ThreadPoolExecutor() as pool, serving(model) as client:
        first = pool.submit(explained, client, HANGING)
        until(lambda: refused)
        clock.advance(client.queue, 1)
        second = explained(client, SOUND)
        assert not first.done()
        assert values_in(second) == pytest.approx(cw.explain(loaded(), SOUND).values)
        clock.advance(client.queue, 59)
        assert first.result().status_code == 504
        until(lambda: not client.queue.stuck())  # so it has stopped trying again


@pytest.mark.parametrize("headers", [[("Retry-After", 60)], []])
def test_a_rate_limit_is_waited_out_past_the_deadline(clock, monkeypatch, headers):
    def sleep(seconds):  # both the client's own waits and its retries' are long
        if seconds < 0.1:
            return really_sleep(seconds)
        clock.advance(client.queue, seconds)

    really_sleep = time.sleep
    with (
        endpoint(lambda _: 429 if clock.now < 100 else 200, headers) as model,
        serving(model) as client,
        monkeypatch.context() as patch,
    ):
        patch.setattr("chunkwise.models.http.client.monotonic", lambda: clock.now)
        patch.setattr(time, "sleep", sleep)
        reply = explained(client, SOUND)
    assert values_in(reply) == pytest.approx(cw.explain(loaded(), SOUND).values)


def test_a_page_can_stop_a_hung_question_and_is_told_when_one_times_out(model, clock, visit):
    with serving(loaded(model)) as client:
        first, second = visit(client), visit(client)
        for page, text in ((first, HANGING), (second, SOUND)):
            page.fill("#text", text)
            page.click("#explain")
            until(lambda: model.hung)
        first.click("#stop")
        reaches(first, "stopped")
        clock.advance(client.queue, 20)
        shows(second, "#verdict", answer_to(SOUND))
        reaches(second, "done")

        first.fill("#text", "They hang too.")
        first.click("#explain")
        until(lambda: first.title() and model.hung == 2)
        clock.advance(client.queue, 20)
        shows(first, "#problem", "The model gave no answer for 20 seconds")
        reaches(first, "failed")
        assert first.input_value("#text") == "They hang too."
