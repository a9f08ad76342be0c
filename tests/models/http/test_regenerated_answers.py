"""Answers on servers that cannot score a given one."""

import numpy as np
import pytest
from models.http.answer_servers import llama_cpp_pages, retelling, tgi_pages
from models.http.chat_servers import (
    Anthropic,
    Azure,
    Gpt5,
    LlamaCpp,
    Ollama,
    OpenAi,
    ThinkingGemini,
    Vllm,
    error,
)

import chunkwise as cw

pytestmark = pytest.mark.filterwarnings("ignore::chunkwise.ChunkwiseWarning")
PROMPT = "Context: {passages}\nQuestion: {question}"
GIVEN = {"passages": ["Harlow shuts at 7.", "It rained.", "Fees are 3 euros."], "question": "So?"}
ANSWER = "Harlow shuts at 7. Fees are 3 euros. Paris is in France."
VALUES = np.array([[1, 0, 0], [0, 0, 1], [0, 0, 0]])


def load(server, prompt=PROMPT, **options):
    return cw.load_model(server.url + server.path, served_model="toy", prompt=prompt, **options)


def explain(model, given=GIVEN, **options):
    return cw.explain_answer(model, given, by="item", hold=["question"], **options)


def values_of(e):
    return np.array([it.values for it in e.statements])


def asked(server, path):
    return [request for route, _, request in server.requests if route[1] == path]


@pytest.mark.parametrize(
    ("kind", "pages", "reason"),
    [
        (OpenAi, None, "it answered 404"),
        (LlamaCpp, llama_cpp_pages, "its /tokenize gave no tokens"),
        (Vllm, tgi_pages, "it answered 422"),
    ],
)
def test_a_server_that_cannot_score_is_asked_again_and_the_result_says_why(
    serve, kind, pages, reason
):
    server = serve(kind, answers=retelling, proxy=pages or (lambda *_: None))
    model = load(server)
    planned = cw.AnswerExplainer(model, by="item", hold=["question"]).prepare(GIVEN).cost()
    assert not server.requests
    with pytest.warns(cw.ChunkwiseWarning, match=f"{reason}.*another measure"):
        e = explain(model)
    assert (e.answer, e.scale) == (ANSWER, "statements made")
    assert values_of(e) == pytest.approx(VALUES)
    assert e.statements[0].necessary.answer == "Fees are 3 euros. Paris is in France."
    assert e.tokens == server.tokens_billed <= planned.tokens
    assert e.calls == len(server.inputs) <= planned.calls
    explain(model)
    assert len(asked(server, "/tokenize")) == 1
    assert not any("logprobs" in it for it in asked(server, server.path))


def test_a_chat_needs_no_prompt(serve):
    chat = [{"role": "user", "content": "Harlow shuts at 7. It rained."}]
    e = cw.explain_answer(load(serve(Anthropic, answers=retelling), None), chat)
    assert e.statements[0].values == pytest.approx([1, 0])


def thinking_aloud(text):
    [tokens] = retelling(text)
    return {("<think>", *[" Harlow shuts at 7."] * 40, "</think>", "\n\n", *tokens): 1.0}


@pytest.mark.parametrize("answer", [None, ANSWER])
@pytest.mark.parametrize(
    ("kind", "answers"), [(Gpt5, retelling), (ThinkingGemini, retelling), (Vllm, thinking_aloud)]
)
def test_a_reasoning_model_is_left_to_think_and_its_answer_is_what_it_shows(
    serve, kind, answers, answer
):
    server = serve(kind, answers=answers)
    e = explain(load(server, answer_tokens=20), answer=answer)
    assert e.answer == ANSWER
    assert values_of(e) == pytest.approx(VALUES)
    assert e.stderr.all()
    assert any("thinks before it answers" in note for note in e.notes)
    sent = {name for request in asked(server, server.path) for name in request}
    assert not sent & {"reasoning_effort", "chat_template_kwargs"}


def test_an_answer_that_is_cut_off_leaves_its_statements_in_doubt(serve):
    def rambling(text):
        [tokens] = retelling(text)
        return {(*["Hm. "] * (0 if "rained" in text else 30), *tokens): 1.0}

    e = explain(load(serve(OpenAi, answers=rambling), answer_tokens=20))
    assert any("cut off at `answer_tokens=`" in note for note in e.notes)
    # Uncut, the rain would count for nothing.
    assert (abs(values_of(e) - VALUES) <= [1.96 * it.stderr + 1e-9 for it in e.statements]).all()
    assert all(1 not in it.sources for it in e.statements)


def test_no_check_rests_on_an_answer_that_was_cut_off(serve):
    def rambling(text):
        [tokens] = retelling(text)
        return {(*tokens, *[" Hm."] * (30 if ": It rained.\n\nFees" in text else 0)): 1.0}

    first, second, _ = explain(load(serve(OpenAi, answers=rambling), answer_tokens=20)).statements
    assert (first.origin, first.necessary) == ("context", None)
    assert second.necessary.chunks == (2,)


@pytest.mark.parametrize("passages", [1, 3])
def test_a_blocked_answer_to_no_context_does_not_make_the_context_a_source(serve, passages):
    server = serve(Azure, answers=retelling, blocks=lambda text: "Context: \n" in text)
    e = explain(load(server), GIVEN | {"passages": GIVEN["passages"][:passages]})
    first, *_, own = e.statements
    assert (own.text, own.score - own.base, own.margin) == ("Paris is in France.", 1, 1)
    assert (own.origin, own.sources, own.enough) == ("unclear", (), None)
    assert e.for_span(0, len(e.answer)).margin == len(e.statements)
    assert first.origin == ("context" if passages > 1 else "unclear")
    assert not e.converged
    assert cw.Explanation.from_json(e.to_json()).statements == e.statements


def test_a_filter_that_blocks_a_checks_answer_loses_only_that(serve):
    blocked = error(400, "Filtered.", code="content_filter")
    server = serve(Azure, answers=retelling)
    server.proxy = lambda _, request: request.get("max_tokens", 256) < 256 and blocked
    necessary = explain(load(server)).statements[0].necessary
    assert (necessary.chunks, necessary.changed, necessary.answer) == ((0,), True, None)


def test_a_given_answer_that_is_too_long_to_be_written_again_is_refused(serve):
    with pytest.raises(cw.ModelError, match="raise `answer_tokens=`"):
        explain(load(serve(OpenAi, answers=retelling), answer_tokens=4), answer=ANSWER)


def test_a_blocked_request_is_no_verdict_on_the_statements(serve):
    server = serve(Azure, answers=retelling, blocks=lambda text: "rained" not in text)
    e = explain(load(server))
    assert any("declined to answer" in note for note in e.notes)
    assert all(1 not in it.sources for it in e.statements)
    server.blocks = lambda text: True
    for answer in (None, ANSWER):
        with pytest.raises(cw.ModelError, match="content filter"):
            explain(load(server), answer=answer)


def test_a_prompt_that_the_server_cuts_in_silence_is_an_error(serve):
    given = GIVEN | {"passages": ["It rained and rained. " * 50, "Harlow shuts at 7."]}
    with pytest.raises(cw.ModelError, match="dropped the rest unseen"):
        explain(load(serve(Ollama, answers=retelling, context=150)), given)


def test_the_cap_holds(serve):
    server = serve(OpenAi, answers=retelling)
    with pytest.raises(cw.Stopped, match="max_tokens"):
        explain(load(server, max_tokens=200, answer_tokens=20))
    assert 0 < server.tokens_billed <= 200


def test_scores_must_come_from_the_model_that_wrote_the_answer(serve):
    server = serve(OpenAi, answers=retelling)
    server.proxy = lambda handler, _: vars(server).update(version=f"-{bool(server.inputs)}")
    with pytest.raises(cw.ModelError, match="from one model and its scores from another"):
        explain(load(server))


def test_a_key_reaches_every_page_and_no_result(serve):
    server = serve(OpenAi, answers=retelling)
    url = f"{server.url}/v1?api_key=hush-hush-1"
    headers = {"X-Api-Key": "hush-hush-2"}
    e = explain(cw.load_model(url, served_model="toy", prompt=PROMPT, headers=headers))
    assert {sent["X-Api-Key"] for _, sent, _ in server.requests} == {"hush-hush-2"}
    assert "hush" not in e.to_json()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parse": "a.b"}, "`parse=` does not apply"),
        ({"outputs": "answers", "labels": ["No", "Yes"]}, "`labels=` does not apply"),
        ({"labels": ["No", "Yes"], "measure": "regeneration"}, "`measure=` does not apply"),
        ({"outputs": "answers", "protocol": "tei"}, "writes no answers"),
        ({"outputs": "logits"}, "leave `outputs=` out"),
        ({"measure": "log-probability", "still_made": min}, "is for regeneration"),
        ({"answer_tokens": 9, "request": {"max_tokens": 9}}, "not both"),
    ],
)
def test_options_that_cannot_work_are_refused_on_loading(options, message):
    with pytest.raises(cw.InputError, match=message):
        cw.load_model("http://127.0.0.1:9", served_model="toy", prompt=PROMPT, **options)
