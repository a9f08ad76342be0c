"""Each provider's line of the manual, and the odd replies that providers give."""

import re

import httpx
import pytest
from models.http.chat_servers import (
    PROMPT,
    Anthropic,
    Azure,
    Gpt5,
    LlamaCpp,
    Ollama,
    OpenAi,
    ThinkingGemini,
    Vllm,
    chatty,
    error,
)
from models.http.test_chat import SHORT, covers, leaning, load, noted
from support import REVIEW, REVIEW_VALUES, ROOT

import chunkwise as cw

pytestmark = pytest.mark.filterwarnings("ignore:The model is not deterministic")

HARD = [1, 0]  # the values of SHORT's sentences for the likelier label


def undecided_is_no(text):
    return leaning(text, -0.1)


@pytest.mark.parametrize(
    ("name", "kind", "values"),
    [
        ("OpenAI", OpenAi, [3, -2]),
        ("OpenAI", Gpt5, HARD),
        ("Azure", Azure, [3, -2]),
        ("Anthropic", Anthropic, HARD),
        ("Gemini", ThinkingGemini, HARD),
        ("vLLM", Vllm, [3, -2]),
        ("llama.cpp", LlamaCpp, [3, -2]),
        ("Ollama", Ollama, [3, -2]),
    ],
)
def test_the_manuals_line_works(serve, monkeypatch, name, kind, values):
    page = (ROOT / "docs/judges.md").read_text(encoding="utf-8")
    [(url, header)] = re.findall(rf"^\| {name} \| `(\S+)` \| (?:`([^`]+: [^`]+)`)?", page, re.M)
    for variable in re.findall(r"\$\{(\w+)\}", header):
        monkeypatch.setenv(variable, "a-key-of-ours")
    server = serve(kind, answers=undecided_is_no)
    model = cw.load_model(
        server.url + httpx.URL(url).path,  # the host is the mock's
        served_model="toy",
        prompt=PROMPT,
        labels=["No", "Yes"],
        headers=header or None,
    )
    e = cw.explain(model, SHORT)
    assert e.values == pytest.approx(values)
    assert e.tokens == server.tokens_billed
    assert e.exact == (kind not in (Gpt5, ThinkingGemini))
    if header:
        assert server.requests[-1][1][header.split(":")[0]].endswith("a-key-of-ours")


def test_llama_cpp_is_asked_for_a_list_that_holds_the_rarer_labels(serve):
    def timed(handler, request):
        status, body = server.respond(("POST", server.path), request)
        return status, body | {"timings": {"prompt_n": 1}}  # which only it sends

    server = serve(LlamaCpp, answers=chatty, proxy=timed)
    e = cw.explain(load(server), REVIEW)
    assert (e.exact, e.values / 2) == (True, pytest.approx(REVIEW_VALUES))
    assert (len(server.requests), e.tokens) == (e.calls + 1, server.tokens_billed)


def test_a_gemini_that_can_stop_thinking_is_asked_to(serve):
    server = serve(ThinkingGemini, answers=undecided_is_no, can_stop_thinking=True)
    assert cw.explain(load(server, path="/v1beta/openai"), SHORT).values == pytest.approx(HARD)
    assert server.requests[-1][2]["max_tokens"] == 5


def test_thoughts_that_outgrow_their_room_get_advice_on_room(serve):
    server = serve(Gpt5, answers=undecided_is_no, thoughts=5000)
    with pytest.raises(cw.ModelError, match=r"ran out of tokens.*max_completion_tokens"):
        cw.explain(load(server), SHORT)
    model = load(server, request={"max_completion_tokens": 16000})
    assert cw.explain(model, SHORT).values == pytest.approx(HARD)


def test_a_filtered_coalition_is_bounded_and_a_filtered_text_says_so(serve):
    server = serve(Azure, blocks=lambda message: message == PROMPT.format(text="The end is awful."))
    model = load(server, path="/openai/v1")
    e = cw.explain(model, REVIEW)
    assert covers(e, REVIEW_VALUES)
    assert noted(e, "content filter")
    with pytest.raises(cw.ModelError, match=r"content filter.*triggering Azure"):
        cw.explain(model, "The end is awful.")


def reply_of(**choice):
    return 200, {"choices": [{"index": 0, "finish_reason": "stop", **choice}]}


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (reply_of(message={"content": None, "refusal": "I can't help."}), "refused.*I can't help"),
        (reply_of(finish_reason="content_filter: PROHIBITED_CONTENT"), "content filter"),
        (reply_of(finish_reason="content_filter", message={"content": "Yes"}), "content filter"),
        ((200, {"error": {"code": 402, "message": "No credit"}}), "200 with an error.*billing"),
        ((200, {"error": {"code": 502, "message": "Provider down"}}), "Provider down.*6 times"),
        (error(429, "Slow"), "every request for 3 minutes"),
    ],
)
def test_a_reply_that_is_no_answer_names_its_cause(serve, waits, reply, message):
    with pytest.raises(cw.ModelError, match=message):
        cw.explain(load(serve(OpenAi, proxy=lambda *_: reply)), SHORT)
    assert sum(waits) < 190


def test_an_error_inside_a_200_is_retried(serve, waits):
    failed = {"error": {"code": 502, "message": "Provider returned error"}}
    replies = [(200, failed), reply_of(finish_reason="error", message={"content": "No"}, **failed)]
    e = cw.explain(load(serve(OpenAi, proxy=lambda *_: replies and replies.pop())), SHORT)
    assert (e.values, waits) == (pytest.approx([3, -2]), [0.5, 1])


def test_a_limit_by_the_minute_is_waited_out(serve, waits):
    server = serve(OpenAi, proxy=lambda *_: sum(waits) < 60 and error(429, "Slow"))
    assert cw.explain(load(server), SHORT).values == pytest.approx([3, -2])
    assert 60 <= sum(waits) < 70


def test_googles_wait_is_read_from_the_body(serve, waits):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "37.5s"}]
    replies = [(429, [{"error": {"code": 429, "details": details}}])]
    cw.explain(load(serve(OpenAi, proxy=lambda *_: replies and replies.pop())), SHORT)
    assert waits == [37.5]


def test_content_may_be_a_list_of_parts(serve):
    def message(text):
        thought = {"type": "thinking", "thinking": [{"type": "text", "text": "No"}]}
        return {"content": [thought, {"type": "text", "text": text}]}

    server = serve(Anthropic, answers=undecided_is_no, message=message)
    assert cw.explain(load(server), SHORT).values == pytest.approx(HARD)


@pytest.mark.parametrize(
    "path", ["/invocations", "/openai/deployments/toy/chat/completions?api-version=2024-10-21"]
)
def test_a_whole_url_is_used_as_it_is(serve, path):
    server = serve(OpenAi, path=path.split("?")[0])
    assert cw.explain(load(server, path=path), SHORT).values == pytest.approx([3, -2])


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/responses", "/v1/completions", "/api/chat"])
def test_another_api_is_refused_by_name(serve, path):
    with pytest.raises(cw.InputError, match=f"ends in .*{path.split('/')[-1]}, which is"):
        load(serve(OpenAi), path=path)
