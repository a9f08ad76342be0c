"""How people reach a study: by a platform's link, through a proxy, and at a shared device."""

import shutil
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from studies import SECRET, STEPS, Simulated, field, in_process, rows, serving
from support import ROOT

from chunkwise.study.answers import from_study
from chunkwise.text.spans import Span
from chunkwise.web.survey.pages import _pieces


@pytest.fixture
def folder(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "formats" / "study-1", tmp_path / "study")
    (folder / "owner.secret").write_text(SECRET)
    for table in ("participants", "answers"):
        rows(folder, f"DELETE FROM {table}")
    return folder


class Forwarding(BaseHTTPRequestHandler):
    """Does what the manual asks of a proxy, for a study under /lab/."""

    def forward(self):
        if not self.path.startswith("/lab/"):
            return self.send_error(404)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {**self.headers, "X-Forwarded-For": "127.0.0.1", "X-Forwarded-Proto": "https"}
        behind = HTTPConnection("127.0.0.1", self.server.behind)
        behind.request(self.command, self.path.removeprefix("/lab"), body, headers)
        reply = behind.getresponse()
        self.send_response_only(reply.status)
        for header in reply.getheaders():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(reply.read())
        return behind.close()

    do_GET = do_POST = forward

    def log_message(self, *_):
        pass


@contextmanager
def https_proxy(folder):
    pem = folder / "proxy.pem"
    certificate = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    subprocess.run(["openssl", *certificate, "-keyout", pem, "-out", pem], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    with ThreadingHTTPServer(("127.0.0.1", 0), Forwarding) as proxy:
        proxy.socket = context.wrap_socket(proxy.socket, True, do_handshake_on_connect=False)
        threading.Thread(target=proxy.serve_forever, args=[0.05]).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


def test_from_a_platforms_link_through_an_https_proxy_and_back(folder, browser, tmp_path):
    rows(
        folder, "UPDATE questions SET text = text || '<br /><br />So.' WHERE prediction IS NOT NULL"
    )
    with https_proxy(tmp_path) as proxy:
        public = f"https://localhost:{proxy.server_port}/lab/"
        with (
            serving(folder, "--public-name", public, "--require-id") as server,
            browser.new_context(ignore_https_errors=True) as context,
        ):
            proxy.behind = server.port
            # The platform is another site, which browsers treat differently from a typed address.
            platform = f"http://127.0.0.1:{server.port}/platform"
            link = f'<a href="{public}?PROLIFIC_PID=jo+tag@x.org&STUDY_ID=1">Take part</a>'
            context.route(platform, lambda it: it.fulfill(body=link, content_type="text/html"))
            page, read = context.new_page(), []
            for first, last in ((1, 2), (3, STEPS)):  # they leave once, and come back by the link
                page.goto(platform)
                page.click("a")
                if first == 1:
                    page.check("[name=consent]")
                    page.click("button")
                for number in range(first, last + 1):
                    page.get_by_text(f"Text {number} of {STEPS}").wait_for()
                    read.append(page.inner_text(".cw-reading"))
                    page.evaluate(
                        "form.requestSubmit(Object.assign(buttons[0], {disabled: false}))"
                    )
                page.get_by_text("Text 3 of" if first == 1 else "Your completion code").wait_for()
            assert page.url.startswith(public)
            assert [(it["secure"], it["httpOnly"]) for it in context.cookies()] == [(True, True)]
            people = rows(folder, "SELECT platform_id, code_shown FROM participants")
            assert people == [("jo+tag@x.org", page.inner_text(".cw-code"))]
            assert sum(text.endswith("\n\nSo.") for text in read) == STEPS - 2
            assert "new participant" not in page.inner_text("main")


def test_the_next_person_at_a_shared_device_can_start(folder):
    with in_process(folder) as client:
        device = Simulated("/", "", client)
        device.start()
        assert "Start as a new participant" in device.finish()
        device.proof = field("proof", device.send("GET", "?new").text)
        device.agree()
        assert field("position", device.send("GET").text) == "0"
        # Nobody gets a fresh start in the middle, or another condition would be a click away.
        assert field("position", device.send("GET", "?new").text) == "0"
        last = device.finish()
    first, second = (code for [code] in rows(folder, "SELECT code_shown FROM participants"))
    assert (first in last, second in last) == (False, True)


def test_the_last_page_at_a_shared_device_leads_to_a_fresh_start(folder, browser):
    with serving(folder) as server, browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(server.url)
        page.check("[name=consent]")
        page.click("button")
        for _ in range(STEPS):
            page.locator("[name=choice]").first.click()
        code = page.inner_text(".cw-code")
        page.get_by_text("Start as a new participant").click()
        assert code not in page.content()
        page.check("[name=consent]")
        page.click("button")
        assert f"Text 1 of {STEPS}" in page.inner_text("body")
    assert rows(folder, "SELECT code_shown FROM participants") == [(code,), (None,)]


def test_a_slow_person_does_not_join_those_of_a_main_look_that_is_over(folder):
    with in_process(folder) as client:
        slow, quick = (Simulated("/", name, client) for name in ("slow", "quick"))
        for step in (slow.start, quick.start, quick.finish, slow.finish):
            client.cookies.clear()
            step()
    assert [person.name for person in from_study(folder).people] == ["quick", "slow"]


def test_a_highlight_never_shows_half_of_a_tag():
    text = "So <i>good</i>.<br /><br />BP <90 &amp; fine"
    marked = [Span(6, 10), Span(16, 18), Span(27, 29)]
    assert _pieces(text, marked) == ["So ", "good", ".", "", "\n\n", "BP", " <90 & fine"]
    assert _pieces("a <b> c", [Span(2, 5)]) == ["a ", "<b>", " c"]
