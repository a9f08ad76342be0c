"""A real workbench on loopback, in this process, before models that a test can watch and hold."""

import json
import re
import socket
import threading
import time
from collections import Counter
from contextlib import contextmanager

import httpx
import numpy as np
import uvicorn

import chunkwise as cw
from chunkwise import scheduler
from chunkwise.options import declared
from chunkwise.views.numbers import percent
from chunkwise.web.options import WorkbenchLimits
from chunkwise.web.workbench import jobs
from chunkwise.web.workbench.app import Token, workbench
from chunkwise.web.workbench.questions import MOST_SESSIONS
from chunkwise.web.workbench.texts import served_texts

LABELS = ["billing", "delivery", "<i>other</i>"]
CUES = {"charged": (3, 0, 0), "refund": (1.5, 0, 0), "late": (0, 2.5, 0), "thanks": (0, 0, 1)}
TICKET = (
    "Good morning. I was charged twice, and the parcel came late. The box was <b>red</b>. "
    "I want a refund. My neighbour had none. It rained all week. The van was blue. Many thanks."
)


def tickets(texts):
    """Three labels. Every word counts a little, so that no two coalitions tie."""
    cues = np.array([[text.count(cue) for cue in CUES] for text in texts])
    wobble = np.array([[sum(text.encode("utf-8", "replace")) / 9000, 0, 0] for text in texts])
    odds = np.exp(4 * np.tanh((cues @ np.array(list(CUES.values())) + wobble) / 4))
    return odds / odds.sum(axis=1, keepdims=True)


def long_text(sentences, mark=""):
    return " ".join(f"Parcel {mark}{at**2} was {[*CUES][at % 4]}." for at in range(sentences))


class Watched:
    """Counts the texts that it is given. Past ``limit`` calls it waits until that is raised."""

    __name__ = "tickets"

    def __init__(self):
        self.seen, self.calls, self.limit, self.is_waiting = Counter(), 0, np.inf, False

    def __call__(self, texts):
        while self.calls >= self.limit:
            self.is_waiting = True
            time.sleep(0.002)
        self.is_waiting = False
        if any("explode" in text for text in texts):
            raise RuntimeError("no fuse")
        if any("quit" in text for text in texts):
            raise SystemExit(1)
        self.seen.update(texts)
        self.calls += len(texts)
        return tickets(texts)

    def hold_after(self, calls):
        self.limit = self.calls + calls

    def release(self):
        self.limit = np.inf


def loaded(function=tickets, **options):
    return cw.load_model(function, labels=LABELS, **options)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class Clock:
    """The clock of the deadlines. It moves only when told to, however slow the machine is."""

    def __init__(self, monkeypatch):
        self.now, self._looked_at, end_overdue = 0.0, {}, jobs.JobQueue._end_overdue

        def look(queue):
            now = self.now
            end_overdue(queue)
            self._looked_at[queue] = now

        monkeypatch.setattr(jobs.JobQueue, "_end_overdue", look)
        monkeypatch.setattr(jobs, "_SECONDS_TO_UNWIND", 0.01)
        for module in (jobs, scheduler):
            monkeypatch.setattr(module, "monotonic", lambda: self.now)

    def advance(self, queue, seconds):
        """Let time pass, and wait until the queue has ended whatever is then overdue."""
        self.now = now = self.now + seconds
        queue._news.put(None)
        until(lambda: self._looked_at.get(queue, -1) >= now)


@contextmanager
def serving(model, run=None, token=None, most_jobs=32, most_calls=2000, port=0, **defaults):
    """Yield a client of a new server, with its jobs as ``queue``."""
    defaults = {name: it.default for name, it in declared(cw.Settings).items()} | defaults
    limits = WorkbenchLimits(5000, most_calls, max_jobs=most_jobs)
    with client_of(served_texts(model, defaults, run, limits), token, port) as client:
        yield client


@contextmanager
def client_of(served, token=None, port=0):
    queue = served.queue
    token = Token(token) if isinstance(token, str) else token
    app = workbench(served, {"127.0.0.1", "localhost"}, None, token)
    config = uvicorn.Config(app, ws="none", log_level="error", timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", port), backlog=200) as listener, queue.running():
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        with httpx.Client(base_url=url, trust_env=False, timeout=60, verify=False) as client:
            client.queue = queue
            try:
                yield client
            finally:
                server.should_exit = True
                client.close()
                thread.join()


def begun(client, text, token="", **options):
    """Send a request to /explain, and return the connection without waiting for an answer."""
    body = json.dumps({"text": text, **options}).encode()
    connection = socket.create_connection((client.base_url.host, client.base_url.port), 60)
    head = "POST /explain HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    head += f"Authorization: Bearer {token}\r\n"
    connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
    return connection


class Tab:
    """Asks a server as its page does. Chunks go by their index in the text."""

    def __init__(self, client, session="s" * 32):
        self.client, self.session, self.asked, self.key = client, session, {}, ""

    def post(self, route, **fields):
        own = {} if route == "explain" else {"key": self.key}
        return self.client.post(f"workbench/{route}", json={"session": self.session} | own | fields)

    def lines(self, **asked):
        lines = list(map(json.loads, self.post("explain", **asked).text.splitlines()))
        self.asked, self.key = asked, lines[0].get("key")
        return lines

    def explain(self, **asked):
        lines = self.lines(**asked)
        assert lines[-1].get("is_done"), lines[-1]
        return lines

    def names(self):
        found = re.findall(r'data-at="(\d+)" data-chunk="(.*?)"', self.view())
        return {int(at): name for at, name in found}

    def open(self, *chunks, **shown):
        self.explain(**self.asked | shown | {"opened": list(map(self.names().get, chunks))})

    def named(self, changes):
        names = self.names()
        return {names.get(at, "none"): wording for at, wording in changes.items()}

    def change(self, changes):
        return self.post("change", changes=self.named(changes))

    def view(self, **shown):
        return self.post("view", **shown).raise_for_status().text

    def page(self, **shown):
        return self.post("page", **shown).raise_for_status().text


def crowd_out(client):
    """Open as many other tabs as the server has room for. Their texts are refused, at no call."""
    for other in range(MOST_SESSIONS):
        assert Tab(client, f"{other:032}").post("explain", text="a" * 5001).status_code == 413


def numbers_in(html):
    """The values of a view's or a page's bars."""
    return re.findall(r'class="cw-value">([^<]*?) ?<', html)


def answer_to(text):
    """The verdict that a page should show for ``tickets``."""
    [chances] = tickets([text])
    return f"says {LABELS[chances.argmax()]} probability {percent(chances.max())}"


def waits_for(page, condition, *arguments):
    """Wait until a function of JavaScript is true. Playwright's own wait has every frame drawn."""
    wait = f"""async (given) => {{
        for (const end = Date.now() + 60_000; Date.now() < end;) {{
            if (({condition})(...given)) return true;
            await new Promise((wake) => setTimeout(wake, 25));
        }}
    }}"""
    assert page.evaluate(wait, list(arguments)), arguments or condition


def shows(page, selector, words=""):
    """Wait until something that can be seen has these words."""
    is_shown = """(selector, words) => [...document.querySelectorAll(selector)].some((it) =>
        it.textContent.replace(/\\s+/g, " ").includes(words) && it.checkVisibility())"""
    waits_for(page, is_shown, selector, words)


def reaches(page, state):
    shows(page, f'#result[data-state="{state}"]')
