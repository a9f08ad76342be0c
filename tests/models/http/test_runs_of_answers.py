"""Runs of answers on a real network, served or local: caps, caches and rechecks."""

import copy
import re

import pytest
import torch
from models.http.answer_servers import ScoringVllm
from models.http.test_scored_answers import PROMPT, pair_of

import chunkwise as cw

LOG = [
    {"passages": ["Tea is hot.", "It is far."], "question": question, "answer": "It is so."}
    for question in ("Why?", "Why so?", "Why tea?")
]
OPTIONS = {"by": "item", "hold": ["question"], "answer_column": "answer", "prompt": PROMPT}


def run_on(model, out, **options):
    served = {"served_model": "tiny", "answer_tokens": 16} if isinstance(model, str) else {}
    return cw.explain_corpus(model, LOG, out, **OPTIONS | served | options)


def values(run):
    return [value for result in run for value in result.explanation.values]


def retrained():
    network = copy.deepcopy(pair_of()[0])
    with torch.no_grad():
        network.lm_head.weight *= -1
    return network, pair_of()[1]


def test_a_served_run_keeps_to_its_caps_and_equals_a_local_one(serve, tmp_path, capsys):
    server = serve(ScoringVllm, pair=pair_of())
    run_on(server.url, tmp_path / "a", max_calls=0)
    assert re.search(r"up to about \d+ model calls and [\d,]+ tokens", capsys.readouterr().err)
    assert not server.tokens_billed
    assert 0 < run_on(server.url, tmp_path / "a", max_calls=60).counts["explained"] < 3
    server.tokens_billed = 0
    capped = run_on(server.url, tmp_path / "b", max_tokens=1200, budget=15)
    assert 0 < capped.counts["explained"] < 3
    assert 0 < capped.tokens <= server.tokens_billed <= 1200
    served, local = run_on(server.url, tmp_path / "a"), run_on(pair_of(), tmp_path / "c")
    assert values(served) == pytest.approx(values(local), abs=1e-3)


def test_another_network_prompt_or_measure_is_refused(serve, tmp_path):
    server = serve(ScoringVllm, pair=pair_of())
    for model, out in ((server.url, tmp_path / "a"), (pair_of(), tmp_path / "b")):
        run_on(model, out, limit=1)
        with pytest.raises(cw.InputError, match="prompt was"):
            run_on(model, out, prompt=f"{PROMPT}!")
    with pytest.raises(cw.InputError, match="its weights was"):
        run_on(retrained(), tmp_path / "b")
    with pytest.raises(cw.InputError, match="measure was None, not 'regeneration'"):
        run_on(server.url, tmp_path / "a", measure="regeneration")
    for change in ({"pair": retrained()}, {"echoes": lambda request: False}):
        with pytest.MonkeyPatch.context() as patch:
            for name, value in change.items():
                patch.setattr(server, name, value)
            with pytest.raises(cw.InputError, match="scores some of the run's documents differ"):
                run_on(server.url, tmp_path / "a")
    assert run_on(server.url, tmp_path / "a").counts["explained"] == 3
