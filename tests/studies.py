"""A small study, a real server for it on loopback, and simulated participants."""

import re
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager

import httpx
from anyio.from_thread import start_blocking_portal
from support import ROOT

from chunkwise.study.store import opened
from chunkwise.study.wording import read_wording

# The model is wrong about the last two. No id may reach a browser.
DOCUMENTS = [
    {
        "id": f"hidden-{label}-{at}",
        "label": label,
        "text": f"Film {at} is <b>long</b>. It is {word}. So it ends.",
    }
    for at, (word, label) in enumerate(
        [("superb", "liked"), ("awful", "hated")] * 2 + [("good", "hated"), ("dull", "liked")]
    )
]
MODEL = ["--model", "support:keywords", "--labels", "hated,liked"]
SECRET = "the owner's own secret"
STEPS = len(DOCUMENTS) + 2  # with the attention checks


class Server:
    def __init__(self, folder, *flags):
        self._command = [sys.executable, "-m", "chunkwise", "study", "serve", folder, *flags]
        self.port = 0

    def start(self):
        command = [*self._command, "--port", str(self.port)]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=ROOT)
        first = self.process.stderr.readline()
        assert "Serving at http://127.0.0.1:" in first, first
        self.port = int(re.search(r":(\d+)/", first)[1])
        self.url = f"http://127.0.0.1:{self.port}/"

    def kill(self):
        """As kill -9 does. Returns what it had logged."""
        self.process.kill()
        return self.process.communicate()[1]


@contextmanager
def serving(folder, *flags):
    server = Server(folder, *flags)
    try:
        server.start()
        yield server
    finally:
        server.kill()


@contextmanager
def in_process(folder, hosts=None):
    """Yield a client of the app itself, which starts far sooner than a server."""
    from fastapi.testclient import TestClient

    from chunkwise.web.survey.app import survey

    def app():
        study = stack.enter_context(opened(folder, to_serve=True))
        study.open_with(wording := read_wording(folder, study.facts["labels"]))
        return survey(folder, study, wording, SECRET, False, hosts)

    # The store's connection belongs to the thread of the event loop.
    with start_blocking_portal() as portal:
        stack = ExitStack()
        try:
            client = TestClient(portal.call(app), "http://localhost", follow_redirects=False)
            client.portal = portal
            yield client
        finally:
            portal.call(stack.close)


def rows(folder, query):
    with closing(sqlite3.connect(folder / "study.sqlite")) as db, db:
        return db.execute(query).fetchall()


def field(name, html):
    found = re.search(rf'name="{name}" value="([^"]*)"', html)
    return found and found[1]


class Simulated:
    """Asks again until it gets an answer, as the page's script does."""

    def __init__(self, url, name, client):
        self._url, self._client, self.name, self.cookie = url, client, name, ""
        self.retries = 0

    def send(self, method, path="", **options):
        for _ in range(600):
            try:
                headers = {"Cookie": self.cookie}
                reply = self._client.request(method, self._url + path, headers=headers, **options)
                if reply.status_code not in (429, 503):
                    self.cookie = reply.headers.get("set-cookie", self.cookie).split(";")[0]
                    return reply
            except httpx.TransportError:
                pass
            self.retries += 1
            time.sleep(0.5)
        raise TimeoutError

    def arrive(self):
        reply = self.send("GET", params={"participant": self.name})
        self.proof = field("proof", reply.text)
        return reply

    def agree(self, **more):
        form = {"proof": self.proof, "participant": self.name, "consent": "yes", **more}
        return self.send("POST", "start", data=form)

    def start(self):
        self.arrive()
        return self.agree()

    def finish(self):
        """Give the first label to every text that is left, and return the last page."""
        while position := field("position", page := self.send("GET").text):
            assert self.answer(position, 0).status_code == 303
        return page

    def answer(self, position, choice, **more):
        form = {"proof": self.proof, "position": position, "choice": choice, **more}
        return self.send("POST", "answer", data=form)
