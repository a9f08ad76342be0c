"""Reliance, and a run's checks of its themes, on a model that is paid for by the token."""

import pytest
from models.http.chat_servers import PROMPT, Vllm

import chunkwise as cw

TEXTS = [f"Film {at} is dull. It is superb." for at in range(4)]


def judge(server, **more):
    options = {"protocol": "openai", "served_model": "toy", "prompt": PROMPT} | more
    return cw.load_model(server.url, labels=["No", "Yes"], **options)


def test_every_token_is_counted_and_the_cap_holds(serve):
    found = cw.reliance(judge(server := serve(Vllm)), TEXTS, "superb", progress=False)
    assert (len(found.changed), found.tokens) == (4, server.tokens_billed)
    with pytest.raises(cw.Stopped):
        cw.reliance(judge(server, max_tokens=100), TEXTS, "superb", progress=False)
    assert server.tokens_billed == found.tokens


def test_a_runs_tokens_include_its_checks(serve):
    run = cw.explain_corpus(judge(serve(Vllm)), TEXTS, progress=False)
    assert len(run.themes()[0].reliance.changed) == 4
    assert run.tokens > sum(result.explanation.tokens for result in run)


def test_checks_that_the_cap_on_tokens_stopped_are_not_paid_for_again(serve, tmp_path):
    def run(check_themes=8, **more):
        model, billed = judge(server, **more), server.tokens_billed
        done = cw.explain_corpus(model, TEXTS, tmp_path, progress=False, check_themes=check_themes)
        return done.checks_waiting, server.tokens_billed - billed

    server = serve(Vllm)
    run(0)
    cap = run(0)[1] + 120  # resuming, and then a few checks
    first, second = run(max_tokens=cap)[0], run(max_tokens=cap)[0]
    assert second < first < 8
