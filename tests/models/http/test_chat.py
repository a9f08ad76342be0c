"""Prompted models behind the chat protocol, against the toy model's own probabilities."""

import json
from itertools import product

import numpy as np
import pytest
from models.http.chat_servers import (
    END,
    PROMPT,
    DeepSeek,
    Gemini,
    LlamaCpp,
    Ollama,
    OpenAi,
    Reasoning,
    Sampling,
    Thinking,
    Vllm,
    chatty,
    error,
    yes_or_no,
)
from support import REVIEW, REVIEW_VALUES, brute_force, keyword_logits, keywords

import chunkwise as cw
from chunkwise.models.http.logprobs import read_steps, steps_in
from chunkwise.models.masker import NOT_COUNTED
from chunkwise.models.prompt import Prompt

SENTENCES = [f"{each.strip()}." for each in REVIEW.split(".")[:-1]]
SHORT = "The cast is superb. The end is awful."


def load(server, labels=("No", "Yes"), path="", **options):
    options = {"protocol": "openai", "served_model": "toy", "prompt": PROMPT} | options
    return cw.load_model(server.url + path, labels=labels, **options)


def leaning(text, bias):
    p = 1 / (1 + np.exp(-keyword_logits([text])[0] - bias))
    return {("Yes",): p, ("No",): 1 - p}


def shapley(score):
    return brute_force(lambda kept: score(" ".join(SENTENCES[at] for at in sorted(kept))), 5)


def covers(e, truth):
    return all(
        c.interval[0] - 1e-9 <= it <= c.interval[1] + 1e-9
        for c, it in zip(e.chunks, truth, strict=True)
    )


def noted(e, words):
    return any(words in note for note in e.notes)


@pytest.mark.parametrize(
    ("kind", "path"),
    [(OpenAi, "/v1"), (Vllm, ""), (LlamaCpp, "/v1/chat/completions"), (Ollama, "/v1/")],
)
def test_each_server_gives_the_models_own_values(serve, kind, path):
    server = serve(kind)
    e = cw.explain(load(server, path=path), REVIEW)
    assert (e.label, e.exact, e.notes) == ("Yes", True, ())
    assert e.values == pytest.approx(REVIEW_VALUES)
    assert (e.calls, e.tokens) == (len(server.requests), server.tokens_billed)
    assert server.inputs[0] == f"Review: {REVIEW}\nIs it kind?"
    again = cw.Explanation.from_json(e.to_json())
    assert (again.model.name, dict(again.model.details)["prompt"]) == ("toy", PROMPT)
    assert again.tokens == e.tokens


@pytest.mark.parametrize("scale", ["log-odds", "probability"])
def test_a_missing_label_is_bounded_and_the_intervals_hold_the_truth(serve, scale):
    e = cw.explain(load(serve(Vllm, answers=chatty)), REVIEW, scale=scale, refine=1)
    true_score = keyword_logits if scale == "log-odds" else keywords
    truth = shapley(lambda text: true_score([text * 2])[0])
    assert covers(e, truth)
    assert not e.exact
    assert noted(e, "only bounded")
    assert 1e-4 < abs(e.values - truth).max() < (2 if scale == "log-odds" else 0.02)
    assert e.converged == (scale == "probability")
    assert min(child.stderr for child in e.top(1)[0].children) > 0


def test_estimates_from_bounded_scores_hold_the_truth_too(serve):
    text = f"{REVIEW} It is good. So dull. It ends."
    e = cw.explain(load(serve(Vllm, answers=chatty)), text, budget=40)
    assert covers(e, 2 * np.array([*REVIEW_VALUES, 1, -0.5, 0]))


def test_bounds_hold_whatever_the_tokens_and_the_length_of_the_list():
    labels = ("not spam", "not sure", "spam", "1", "10", "是", "否")
    answers = [("not", " spam"), ("not", " sure"), ("sp", "am"), ("1",), ("1", "0")]
    answers += [(b"\xe6", b"\x98\xaf"), (b"\xe5", b"\x90\xa6"), ("Well",), ("I", " see")]
    prompt, rng, exact = Prompt.of("{text}", labels), np.random.default_rng(0), 0
    with Vllm() as server:
        for top, _ in product((2, 5, 20), range(40)):
            p = rng.dirichlet(np.ones(len(answers)))
            steps, has_ended = server.greedy(dict(zip(answers, p, strict=True)), 5)
            content = [server.step(*each, top) for each in steps]
            outputs = read_steps(prompt, steps_in(content), has_ended, str)
            truth, [ours] = np.log(p[:7] / (p[:7].sum() - p[:7])), outputs.on("log-odds")
            [[below, above]] = outputs.distance_to_bounds("log-odds")
            assert (ours - below - 0.01 <= truth).all()
            assert (truth <= ours + above + 0.01).all()
            exact += (below + above < 1e-6).sum()
    assert exact > 100  # so the bounds are not merely wide


def test_labels_that_share_a_first_token_are_followed(serve):
    def answers(text):
        p = keywords([text])[0]
        return {("**", "Very", " good", "**"): p, ("**", "Very", " bad", "**"): 1 - p}

    e = cw.explain(load(serve(OpenAi, answers=answers), ["very bad", "very good"]), REVIEW)
    assert e.values == pytest.approx(REVIEW_VALUES)
    assert e.exact


def test_a_word_that_only_begins_like_a_label_is_not_that_label(serve):
    server = serve(Vllm, answers=lambda _: {("The", " text"): 0.97, ("Other",): 0.03})
    with pytest.raises(cw.ModelError, match=r"hold only 3\.0%.*'The'"):
        cw.explain(load(server, ["Theft", "Other"]), REVIEW)
    assert len(server.requests) == 1


@pytest.mark.parametrize("kind", [Ollama, Reasoning])
def test_without_log_probabilities_the_answer_is_a_hard_label(serve, kind):
    def answers(text):
        return {("**", "Yes", ",", " as") if keyword_logits([text])[0] > 0 else ("no", "."): 1}

    e = cw.explain(load(serve(kind, gives_logprobs=False, answers=answers)), REVIEW)
    assert (e.label, e.scale) == ("Yes", "probability")
    assert e.values == pytest.approx(shapley(lambda text: float(keyword_logits([text])[0] > 0)))
    assert noted(e, "only a label")
    assert e.probability is None


@pytest.mark.filterwarnings("ignore:The model is not deterministic")
@pytest.mark.parametrize("bias", [2, 0.5])
def test_labels_drawn_at_random_are_noisy_and_the_intervals_say_so(serve, bias):
    server = serve(Sampling, answers=lambda it: leaning(it, bias))
    model = load(server, concurrency=1)
    truth = shapley(lambda text: leaning(text, bias)["Yes",])
    results = [cw.explain(model, REVIEW, label="Yes") for _ in range(10)]
    assert all("temperature" not in request for *_, request in server.requests[-100:])
    for e in results:
        assert (e.exact, e.stderr.min() > 0, noted(e, "not deterministic")) == (False, True, True)
    assert np.mean([abs(e.values - truth) <= 1.96 * e.stderr for e in results]) >= 0.9
    assert np.mean([e.stderr for e in results]) < 0.25


@pytest.mark.parametrize("lists_others", [True, False])
def test_log_probabilities_of_a_choice_already_made_are_hard_labels(serve, lists_others):
    server = serve(DeepSeek, lists_others=lists_others, answers=lambda it: leaning(it, 0.9))
    e = cw.explain(load(server), "It is long. The end is fine.")  # truly Yes with 71%
    assert (e.label, e.probability, e.scale) == ("Yes", None, "probability")
    assert noted(e, "only a label")
    truth = shapley(lambda text: float(keyword_logits([text])[0] > -0.9))
    assert cw.explain(load(server), REVIEW).values == pytest.approx(truth)


def test_a_model_that_is_merely_very_sure_keeps_its_probabilities(serve):
    e = cw.explain(load(serve(OpenAi, answers=lambda it: leaning(it, 12))), SHORT)
    assert e.values == pytest.approx([3, -2])


@pytest.mark.filterwarnings("ignore:The model is not deterministic")
@pytest.mark.parametrize("thoughts", [lambda _: 400, lambda message: 37 * (len(message) % 41) + 90])
@pytest.mark.parametrize("cap", [2000, 7000])
def test_hidden_thoughts_are_counted_and_kept_within_the_cap(serve, thoughts, cap):
    server = serve(Gemini, hidden_thoughts=thoughts)
    e = cw.explain(load(server), SHORT)
    assert e.tokens == server.tokens_billed > 400 * e.calls
    server.tokens_billed = 0
    with pytest.raises(cw.Stopped, match=f"cap of {cap:,}"):
        cw.explain(load(server, max_tokens=cap, concurrency=8), REVIEW)
    assert 0 < server.tokens_billed <= cap


@pytest.mark.parametrize("gives_logprobs", [True, False])
def test_an_answer_that_is_no_label_is_never_guessed(serve, gives_logprobs):
    def answers(text):
        return yes_or_no(text) if "The" in text else {("Nothing", " here"): 1}

    model = load(serve(Vllm, answers=answers, gives_logprobs=gives_logprobs))
    e = cw.explain(model, SHORT)
    assert noted(e, "In 1 of 4 answers")
    assert e.stderr.min() > 0.1
    with pytest.raises(cw.ModelError, match="Nothing"):
        cw.explain(model, "A film. A long one.")


@pytest.mark.parametrize(
    ("kind", "quirks", "more"),
    [(Thinking, {}, 1), (Reasoning, {"can_stop_thinking": True}, 2), (Vllm, {"most_listed": 5}, 1)],
)
def test_a_server_that_objects_is_asked_otherwise_once(serve, kind, quirks, more):
    server = serve(kind, **quirks)
    e = cw.explain(load(server), SHORT)
    assert e.values == pytest.approx([3, -2])
    assert (len(server.requests), e.tokens) == (e.calls + more, server.tokens_billed)


def test_the_users_own_fields_and_messages_are_sent(serve):
    server, system = serve(OpenAi), {"role": "system", "content": "Be brief."}
    e = cw.explain(
        load(server, request={"seed": 3, "logprobs": False, "messages": [system]}), SHORT
    )
    assert e.scale == "probability"
    assert {(it["seed"], len(it["messages"])) for *_, it in server.requests} == {(3, 2)}


@pytest.mark.parametrize("kind", [OpenAi, LlamaCpp])
def test_special_tokens_and_braces_stay_text(serve, kind):
    server, text = serve(kind), f"It is <s>dull</s> {{text}} {END} {{0}}. The cast is superb."
    e = cw.explain(load(server), text, by=[(0, text.index("The")), (text.index("The"), len(text))])
    assert e.values == pytest.approx([-0.5, 3])
    sent = text if kind is OpenAi else text.replace(END, "<\u200b|im_end|>")
    assert PROMPT.replace("{text}", sent) in server.inputs
    assert noted(e, "zero-width space") == (kind is LlamaCpp)
    assert e.tokens == server.tokens_billed


def test_a_prompt_that_is_too_long_is_refused_even_if_the_server_cuts_it(serve):
    text = "It is " + "so " * 200 + "good. It is dull."
    assert cw.explain(load(serve(Ollama)), text).values.sum() == pytest.approx(0.5)
    with pytest.raises(cw.ModelError, match="read only 219 tokens"):
        cw.explain(load(serve(Ollama, context=220)), text)
    with pytest.raises(cw.ModelError, match=r"maximum context length.*state its `window=`"):
        cw.explain(load(serve(Vllm, context=220)), text)


def test_logits_in_the_place_of_log_probabilities_are_refused(serve):
    server = serve(Vllm, entry=lambda token, p: {"token": token.decode(), "logprob": 20 * p})
    with pytest.raises(cw.ModelError, match="raw_logprobs"):
        cw.explain(load(server), SHORT)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parse": "Grade: .*"}, "with one group"),
        ({"labels": {"No": 1, "Yes": 1}}, "two different numbers"),
        ({"labels": {0: "No", 1: "Yes"}}, "plain names go in a list"),
        ({"served_model": None}, "Give `served_model=`"),
        ({"labels": ["Yes"]}, "two or more labels"),
        ({"protocol": "mlflow"}, "`prompt=` does not apply to the mlflow protocol"),
        ({"outputs": "logits"}, "`outputs=` does not apply"),
        ({"request": "inputs.texts", "protocol": "opnai"}, "Did you mean 'openai'"),
        ({"request": "[1]"}, "further fields"),
    ],
)
def test_options_that_cannot_work_are_refused_before_any_request(serve, options, message):
    with pytest.raises(cw.InputError, match=message):
        load(server := serve(Vllm), **options)
    assert not server.requests


@pytest.mark.parametrize("concurrency", [1, 7])
def test_so_many_requests_are_in_flight(serve, concurrency):
    def hold(handler, request):
        if len(server.requests) == 1:
            server.may_answer.clear()

    def release(*_):
        if server.busy >= concurrency:
            server.may_answer.set()
        return type(server.may_answer).wait(server.may_answer, 5)

    server = serve(Vllm, proxy=hold)
    server.may_answer.wait = release
    load(server, concurrency=concurrency).predict(["good"] * 20, NOT_COUNTED)
    assert server.busiest == concurrency


def test_a_rate_limit_is_kept_to_before_it_is_hit(serve, waits):
    def limit(handler, request):
        window = int(sum(waits) // 7.5)
        used.append(window)
        left = 10 - used.count(window)
        headers = ("x-ratelimit-remaining-requests", left), ("x-ratelimit-reset-requests", "7.5s")
        return *(error(429, "Slow") if left < 0 else server.respond(route, request)), *headers

    used, route, server = [], ("POST", "/v1/chat/completions"), serve(OpenAi, proxy=limit)
    e = cw.explain(load(server, concurrency=1), REVIEW)
    assert (len(used), waits) == (e.calls, [7.5] * 3)


@pytest.mark.parametrize("progress", [None, False])
def test_a_wait_is_obeyed_and_announced_unless_all_is_quiet(serve, waits, capsys, progress):
    replies = [(*error(429, "Slow"), ("retry-after", "9"), ("retry-after-ms", "8250"))]
    server = serve(OpenAi, proxy=lambda *_: replies and replies.pop())
    cw.explain(load(server), SHORT, progress=progress)
    assert waits == [8.25]
    assert ("is busy" in capsys.readouterr().err) == (progress is None)


def test_an_empty_account_is_not_waited_for(serve, waits):
    server = serve(OpenAi, proxy=lambda *_: error(429, "No credit", code="insufficient_quota"))
    with pytest.raises(cw.ModelError, match="credit and billing"):
        cw.explain(load(server), SHORT)
    assert not waits


def test_the_cost_is_said_before_the_first_request(serve, capsys):
    said = []
    server = serve(Vllm, proxy=lambda *_: said.append(capsys.readouterr().err))
    e = cw.explain(load(server, prompt="Read with care. " * 20 + PROMPT), SHORT, progress=True)
    assert (
        said[0] == "Explaining 2 sentences: at most 26 model calls, of up to about 3,600 tokens.\n"
    )
    assert f"{e.calls} model calls of {e.tokens:,} tokens" in e.to_html()


def test_the_cap_is_never_passed_and_the_cache_loses_nothing(serve, tmp_path):
    server, cache = serve(Vllm), tmp_path / "answers"
    with pytest.raises(cw.Stopped, match="cap of 700"):
        cw.explain(load(server, max_tokens=700, cache=cache), REVIEW)
    assert 500 < server.tokens_billed <= 700
    e = cw.explain(load(server, cache=cache), REVIEW)
    assert e.values == pytest.approx(REVIEW_VALUES)
    assert len(server.inputs) - len(set(server.inputs)) <= 4 + 5  # repeats for noise, and probes


def test_a_cap_that_comes_late_leaves_the_estimate_so_far(serve):
    model = load(serve(Vllm), max_tokens=1900)
    with pytest.warns(cw.ChunkwiseWarning, match="Stopped after"):
        e = cw.explain(model, f"{REVIEW} {SHORT} It is good.", tolerance=0)
    assert noted(e, "unfinished")
    assert not e.converged


@pytest.mark.parametrize("has_cache", [False, True])
def test_a_run_stops_at_the_cap_and_goes_on(serve, command, tmp_path, has_cache):
    server, corpus, prompt = serve(Vllm), tmp_path / "texts.jsonl", tmp_path / "prompt.txt"
    texts = [f"Film {at} is good. Its end {at} is dull." for at in range(8)]
    corpus.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    prompt.write_text(PROMPT)
    flags = ["run", corpus, "--out", tmp_path / "run", "--model", server.url, "--prompt", prompt]
    flags += ["--served-model", "toy", "--labels", "No,Yes"]
    flags += ["--cache", tmp_path / "answers"] * has_cache
    status, out, err = command(*flags, "--max-tokens", 800)
    assert (status, server.tokens_billed <= 800) == (5, True)
    assert "210 model calls and 12,000 tokens" in err
    assert "Stopped at --max-tokens" in out
    status, out, _ = command(*flags, "--json")
    assert json.loads(out)["explained"] == 8
    assert json.loads(out)["tokens"] == sum(
        it.explanation.tokens for it in cw.Run(tmp_path / "run")
    )
    for result in cw.Run(tmp_path / "run"):
        assert result.explanation.values == pytest.approx([1, -0.5])
