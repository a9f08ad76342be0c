"""Caches that release 0.1 made were paid for, so they still answer.

That release wrote ``tests/formats/caches-1``, by this module's ``explain`` of each kind.
"""

import os
import shutil
import sys

import httpx
import pytest
from models.http.chat_servers import PROMPT, OpenAi
from models.http.servers import Mlflow
from support import REVIEW, ROOT, keywords

import chunkwise as cw

SAMPLES = ROOT / "tests" / "formats" / "caches-1"
URL = "http://models.invalid"
MODELS = {
    "endpoint": (URL, {"protocol": "mlflow"}),
    "chat": (URL, {"served_model": "toy", "prompt": PROMPT, "labels": ["No", "Yes"]}),
    "function": (keywords, {}),
    "file": ("m.skops", {}),
}
# That release knew a local model by bytecode, which differs between versions of Python.
KINDS = [*MODELS] if sys.version_info[:2] == (3, 11) else ["endpoint", "chat"]


def explain(kind, cache):
    model, options = MODELS[kind]
    return cw.explain(cw.load_model(model, cache=cache, **options), REVIEW)


def reroute(server, patch):
    """A cache knows an endpoint by its URL, and a test's server has another port each time."""
    stream = httpx.Client.stream

    def rerouted(client, method, url, **request):
        return stream(client, method, str(url).replace(URL, server.url), **request)

    patch(httpx.Client, "stream", rerouted)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES, tmp_path / "copy"))
    os.utime("m.skops", ns=(0, 0))  # as it was then
    return "answers.sqlite"


@pytest.mark.parametrize("kind", KINDS)
def test_they_still_answer(kind, cache, serve, monkeypatch):
    reroute(serve(OpenAi if kind == "chat" else Mlflow), monkeypatch.setattr)
    first, second, alone = explain(kind, cache), explain(kind, cache), explain(kind, None)
    assert first.values == pytest.approx(alone.values)
    assert alone.calls - first.calls >= 2**5 - 5
    assert second.calls <= 5


def test_another_model_at_that_url_does_not_get_them_or_erase_them(cache, serve, monkeypatch):
    reroute(server := serve(Mlflow), monkeypatch.setattr)
    server.logits = lambda text: [0, 1.5 * ("long" in text)]  # the same for the whole text
    assert explain("endpoint", cache).values == pytest.approx([0, 0, 1.5, 0, 0])
    del server.logits
    e = explain("endpoint", cache)
    assert (e.values, e.calls < 2**5) == (pytest.approx([3, -0.5, 0, -2, 1]), True)
