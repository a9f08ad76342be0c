"""The token that ``chunkwise serve`` generates, through the command and in Chromium."""

import re

import pytest
from fastapi.testclient import TestClient
from workbenches import LABELS, TICKET, loaded, serving

import chunkwise as cw
from chunkwise.web.workbench.app import Token

PRIVATE = "Ann Lee was charged twice."
SEARCH = {"words": "", "start": 0}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "complaints"
    cw.explain_corpus(loaded(), [PRIVATE, TICKET], folder, progress=False)
    return folder


def test_nothing_of_a_run_is_read_without_the_token(run, command, capsys, monkeypatch):
    def serve(site, app, *_):
        link = re.match(r"Serving at (\S+)", capsys.readouterr().err)[1]
        with TestClient(app, link.partition("?")[0]) as client:
            check(client, link, link.partition("?token=")[2])
        checked.append(link)

    def check(client, link, token):
        opened = client.get(link)
        assert ("complaints" in opened.text, "set-cookie" in opened.headers) == (True, False)
        for reply in (
            client.get(""),
            client.get("?token="),
            client.get("", params={"token": token[:-1]}),
            client.get("openapi.json"),
            client.post("explain", json={"text": "Late."}),
            client.post("workbench/search", json=SEARCH),
            client.post("workbench/explain", json={"session": "s" * 32, "place": 0}),
        ):
            assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
            assert "link that chunkwise serve printed" in reply.text
            assert not re.search(f"complaints|Ann Lee|{token}", reply.text)

        bearer = {"Authorization": f"Bearer {token}"}
        assert PRIVATE in client.post("workbench/search", json=SEARCH, headers=bearer).text
        for given in ({"headers": bearer}, {"auth": ("", token)}, {"params": {"token": token}}):
            answer = client.post("explain", json={"text": PRIVATE}, **given).json()
            assert answer["predicted"] == "billing"

    checked, model = [], ("--model", "workbenches:tickets", "--labels", ",".join(LABELS))
    monkeypatch.setattr("chunkwise.web.listening.Site.serve", serve)
    monkeypatch.setenv("CHUNKWISE_TOKEN", "")
    assert (command("serve", "--port", 0, "--run", run, *model)[0], len(checked)) == (0, 1)


def test_two_links_work_in_one_browser_and_after_reloads(run, browser):
    other_token = "another server's token"
    with (
        serving(loaded(), run, Token("generated", is_in_link=True)) as own,
        serving(loaded(), run, other_token) as other,
        browser.new_context() as context,
    ):
        link = f"{own.base_url}?token=generated"
        first, second = context.new_page(), context.new_page()
        first.goto(link)
        second.goto(str(other.base_url.copy_set_param("token", other_token)))
        for page in (first, second):
            page.reload()
            page.get_by_text(PRIVATE).click()
            page.wait_for_selector("[data-state=done]")
            assert "billing" in page.inner_text("#verdict")
        first.goto(link.partition("?")[0])
        assert first.inner_text("body").startswith("This server needs its token. Open the whole")


@pytest.fixture
def start_here(command, monkeypatch):
    """Run the command up to serving. Give what it said, and a client of its app."""

    def start(*flags, token=""):
        apps = []
        monkeypatch.setattr("chunkwise.web.listening.Site.serve", lambda *it: apps.append(it[1]))
        monkeypatch.setenv("CHUNKWISE_TOKEN", token)
        status, out, said = command("serve", "--model", "support:keywords", "--port", 0, *flags)
        assert not status
        return out + said, TestClient(apps[0], "http://localhost")

    return start


def test_each_start_has_a_new_token_and_a_proxys_link_has_it_too(start_here):
    earlier = re.search(r"token=(\w+)", start_here()[0])[1]
    said, client = start_here("--public-name", "models.example/lab")
    token = re.search(r"https://models\.example/lab/\?token=(\w{32,})", said)[1]
    assert [client.get(f"/?token={it}").status_code for it in (earlier, token)] == [401, 200]


def test_the_users_own_token_is_never_printed(start_here):
    said, client = start_here("--public-name", "models.example", token="a-long-lived-secret")
    assert not re.search("token=|long-lived", said)
    assert client.get("/").headers["WWW-Authenticate"].startswith("Basic")
    assert client.get("/", auth=("", "a-long-lived-secret")).status_code == 200


def test_no_token_opens_it_and_says_so(start_here):
    said, client = start_here("--no-token")
    assert ("token=" in said, "every user of this machine" in said) == (False, True)
    assert client.get("/").status_code == 200
