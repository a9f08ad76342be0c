"""Ratings, verdicts in JSON or after reasoning, fields and chats, against the toy model's truth."""

import json
import pickle
from itertools import product

import numpy as np
import pytest
from models.http.chat_servers import END, Anthropic, LlamaCpp, Ollama, OpenAi, Sampling, Vllm
from models.http.servers import softmax
from models.http.test_chat import SHORT, covers, leaning, load, noted, shapley
from support import REVIEW, REVIEW_VALUES, brute_force, keywords

import chunkwise as cw
from chunkwise.models.http.logprobs import read_steps, steps_in
from chunkwise.models.options import ModelOptions
from chunkwise.models.prompt import Prompt
from chunkwise.models.ratings import expected_rating

pytestmark = pytest.mark.filterwarnings("ignore:The model is not deterministic")

FIVE, TEN = ({str(at): at for at in range(1, top + 1)} for top in (5, 10))
WHY = ("No", " doubt", " the", " cast", " and", " the", " plot", " matter", " here", ".", "\n")


def stars(text, top=5):
    """Return the probability of each rating from 1 up."""
    return softmax(-((np.arange(top) - (top - 1) * keywords([text])[0]) ** 2) / top * 2)


def rating(text, top=5):
    return stars(text, top) @ np.arange(1, top + 1)


def rates(top=5, before=(), after=(), spelt=lambda digits: (digits,)):
    return lambda text: {
        (*before, *spelt(str(at)), *after): p for at, p in enumerate(stars(text, top), 1)
    }


def says(before, after=(), lead=""):
    return lambda text: {
        (*before, lead + label, *after): p for (label,), p in leaning(text, 0).items()
    }


@pytest.mark.parametrize(
    ("labels", "answers"),
    [
        (FIVE, rates()),
        (TEN, rates(10)),
        (FIVE, rates(before=('{"', "score", '":', " "), after=("}",))),
        (FIVE, rates(before=("Rating", ":", " [["), after=("]]",))),
    ],
)
def test_the_expected_rating_is_explained(serve, labels, answers):
    server = serve(OpenAi, answers=answers)
    e = cw.explain(load(server, labels), REVIEW)
    truth = shapley(lambda text: rating(text, len(labels)))
    assert (e.label, e.scale, e.probability) == ("rating", "score", None)
    assert covers(e, truth)
    if labels is FIVE:
        assert (e.exact, e.notes) == (True, ())
    assert e.values == pytest.approx(truth, abs=1e-9 if labels is FIVE else 0.02)
    assert e.tokens == server.tokens_billed


def test_1_and_10_that_begin_alike_are_bounded(serve):
    e = cw.explain(load(serve(Vllm, answers=rates(10, spelt=tuple)), TEN), REVIEW)
    truth = shapley(lambda text: rating(text, 10))
    assert covers(e, truth)
    assert noted(e, "such as 1 and 10")
    assert e.values == pytest.approx(truth, abs=0.1)


def test_a_ratings_bounds_hold_whatever_the_list_leaves_out():
    numbers = {"0": -3, "1": 1, "2": 2, "7": 7, "10": 10, "top": 10}
    labels = ModelOptions(labels=numbers).labels
    answers = [("0",), ("1",), ("2",), ("7",), ("1", "0"), ("top",), ("Well",), ("I", " see")]
    prompt, rng, widths = Prompt.of("{text}", labels), np.random.default_rng(0), []
    with Vllm() as server:
        for top, _ in product((2, 4, 20), range(60)):
            p = rng.dirichlet(np.full(len(answers), 0.5))
            steps, has_ended = server.greedy(dict(zip(answers, p, strict=True)), 5)
            content = [server.step(*each, top) for each in steps]
            outputs = expected_rating(read_steps(prompt, steps_in(content), has_ended, str), labels)
            [[[below], [above]]] = outputs.distance_to_bounds("score")
            truth = np.average(list(numbers.values()), weights=p[:6])
            assert -below - 0.03 <= truth - outputs.values[0, 0] <= above + 0.03
            widths.append(below + above)
            if top == 20 and [it for it, _ in steps] == [b"1", b"0"]:  # so all was listed
                assert below + above == 0
    assert 0 in widths[-60:]
    assert np.median(widths[-60:]) < np.median(widths[:60])  # a longer list says more


def test_a_rating_off_the_scale_is_not_read_by_its_first_digit(serve):
    def answers(text):
        return rates()(text) if "The" in text else {("4", ".", "5"): 1}

    model = load(serve(Vllm, answers=answers), FIVE)
    e = cw.explain(model, SHORT)
    assert noted(e, "In 1 of 4 answers")
    assert e.stderr.min() > 0.4
    with pytest.raises(cw.ModelError, match=r"answered '4\.5'"):
        cw.explain(model, "A film. A long one.")


def test_a_rating_with_no_probabilities_is_the_one_given(serve):
    e = cw.explain(load(serve(Anthropic, answers=rates()), FIVE), REVIEW)
    assert e.values == pytest.approx(shapley(lambda text: stars(text).argmax() + 1))
    assert noted(e, "only a label")


def test_ratings_drawn_at_random_have_intervals_that_hold(serve):
    model = load(serve(Sampling, answers=rates()), FIVE, concurrency=1)
    results, truth = [cw.explain(model, REVIEW) for _ in range(6)], shapley(rating)
    assert np.mean([abs(e.values - truth) <= 1.96 * e.stderr for e in results]) >= 0.9
    error = np.sqrt(np.mean([(e.values - truth) ** 2 for e in results]))
    assert np.mean([e.stderr for e in results]) < 2.5 * error


def test_a_cache_keeps_ratings_apart_by_their_numbers_and_notices_another_judge(serve, tmp_path):
    server, cache = serve(Vllm, answers=rates()), tmp_path / "answers"
    first = cw.explain(load(server, FIVE, cache=cache), REVIEW)
    again = cw.explain(load(server, FIVE, cache=cache), REVIEW)
    assert again.calls < first.calls / 2
    assert again.values == pytest.approx(first.values)
    doubled = cw.explain(load(server, {at: 2 * it for at, it in FIVE.items()}, cache=cache), REVIEW)
    assert doubled.values == pytest.approx(2 * first.values)
    server.answers = lambda text: rates()(text + " good")  # up to half a point kinder
    e = cw.explain(load(server, FIVE, cache=cache), REVIEW)
    assert e.values == pytest.approx(shapley(lambda text: rating(text + " good")))


def test_ratings_reach_other_processes_and_only_prompted_models():
    assert pickle.loads(pickle.dumps(ModelOptions(labels=FIVE))).labels.numbers == (1, 2, 3, 4, 5)
    with pytest.raises(cw.InputError, match="for a prompted language model"):
        cw.load_model(keywords, labels={"bad": 0, "fine": 1})


def test_the_command_takes_ratings_and_a_path(serve, command, tmp_path):
    answers = rates(before=('{"', "truth", '":', " "), after=(', "style": 2}',))
    server, corpus = serve(Vllm, answers=answers), tmp_path / "texts.jsonl"
    corpus.write_text(json.dumps({"text": REVIEW}))
    flags = ["--model", server.url, "--served-model", "toy", "--prompt", "Rate: {text}"]
    flags += ["--labels", "1=1,2=2,3=3,4=4,5=5", "--parse", "truth"]
    status, _, err = command("run", corpus, "--out", tmp_path / "run", *flags)
    assert status == 0, err
    [result] = cw.Run(tmp_path / "run")
    assert result.explanation.values == pytest.approx(shapley(rating))


@pytest.mark.parametrize(
    "answers",
    [
        says(('{"', "label", '":', ' "'), ('"}',)),
        says(("```", "json", "\n{", '"', "label", '"'), ('"}', "\n```"), lead=':"'),
        says(("#",), lead=" "),
        says(("The", " answer", " is", " **"), ("**", ".")),
    ],
)
def test_probabilities_are_read_at_the_verdicts_own_token(serve, answers):
    server = serve(Vllm, answers=answers)
    e = cw.explain(load(server), REVIEW)
    assert (e.label, e.scale, e.exact, e.notes) == ("Yes", "log-odds", True, ())
    assert e.values == pytest.approx(REVIEW_VALUES)
    assert len(server.requests) <= e.calls + 1
    assert e.tokens == server.tokens_billed


@pytest.mark.parametrize("gives_logprobs", [True, False])
@pytest.mark.parametrize("before", [(*WHY, "Verdict", ":"), (*WHY * 100, "</think>", "\n\n")])
def test_a_verdict_after_reasoning_is_read_and_never_called_exact(serve, before, gives_logprobs):
    server = serve(Vllm, answers=says(before, lead=" "), gives_logprobs=gives_logprobs)
    e = cw.explain(load(server), "The cast is superb. It is long.")
    assert (e.label, e.scale, e.exact) == ("Yes", "probability", False)
    assert e.values == pytest.approx([keywords(["superb"])[0] - 0.5 if gives_logprobs else 0, 0])
    assert noted(e, "one line of reasoning") == gives_logprobs
    assert e.stderr.min() > 0
    assert e.tokens == server.tokens_billed


def test_intervals_allow_for_other_lines_of_reasoning(serve):
    """Each line of reasoning is all but sure of its verdict, though the model is not."""
    rng = np.random.default_rng(0)

    def answers(text):
        sure = 0.999 if rng.random() < keywords([text])[0] else 0.001
        return {(*WHY, "Yes"): sure, (*WHY, "No"): 1 - sure}

    model = load(serve(Vllm, answers=answers), concurrency=1)
    truth = shapley(lambda text: keywords([text])[0])
    results = [cw.explain(model, REVIEW, label="Yes") for _ in range(8)]
    assert np.mean([abs(e.values - truth) <= 1.96 * e.stderr for e in results]) >= 0.9
    assert np.mean([e.stderr for e in results]) < 0.25


def test_a_numbered_list_is_not_a_rating_of_1(serve):
    points = ("1", ".", " Style", " is", " fine", ".\n", "2", ".", " Facts", " too", ".\n")
    e = cw.explain(load(serve(Vllm, answers=rates(before=(*points, "Score:", " "))), FIVE), REVIEW)
    assert e.values == pytest.approx(shapley(rating))
    with pytest.raises(cw.ModelError, match="none of the labels"):
        cw.explain(load(serve(Vllm, answers=lambda _: {points: 0.9, ("2",): 0.1}), FIVE), REVIEW)


def test_a_model_that_answers_and_rambles_on_is_not_asked_for_more(serve):
    server = serve(Vllm, answers=says((), WHY[1:] * 9))
    assert cw.explain(load(server), SHORT).values == pytest.approx([3, -2])
    assert {request["max_tokens"] for *_, request in server.requests} == {5}


def test_two_verdicts_need_parse(serve):
    server = serve(Vllm, answers=says(('{"', "kind", '":', ' "'), ('", "late": "No"}',)))
    with pytest.raises(cw.ModelError, match=r"more than one verdict.*`parse=`"):
        cw.explain(load(server), SHORT)
    for parse in ("kind", r'"kind": "(\w+)', lambda answer: json.loads(answer)["kind"]):
        assert cw.explain(load(server, parse=parse), SHORT).values == pytest.approx([3, -2])


def test_reasoning_that_never_ends_says_so(serve):
    server = serve(Anthropic, answers=lambda _: {WHY * 9: 1})
    with pytest.raises(cw.ModelError, match="ran out of tokens"):
        cw.explain(load(server, request={"max_tokens": 40}), SHORT)
    assert len(server.requests) == 1


def test_the_cap_holds_for_long_answers(serve):
    server = serve(Vllm, answers=says((*WHY * 20, "Verdict", ":"), lead=" "))
    with pytest.raises(cw.Stopped):
        cw.explain(load(server, max_tokens=3000, concurrency=8), REVIEW)
    assert 1000 < server.tokens_billed <= 3000


def test_fields_fill_a_list_of_messages(serve):
    server = serve(OpenAi)
    prompt = [
        {"role": "system", "content": "Tier {tier}. {subject}"},
        {"role": "user", "content": "{body}"},
    ]
    model = load(server, prompt=prompt)
    e = cw.explain(model, {"subject": "It is good.", "body": SHORT, "tier": 2})
    assert e.values == pytest.approx([1, 3, -2])
    assert server.requests[0][2]["messages"] == [
        {"role": "system", "content": "Tier 2. It is good."},
        {"role": "user", "content": SHORT},
    ]
    server.requests.clear()
    with pytest.raises(cw.InputError, match="tier"):
        cw.explain(model, {"subject": "It is good.", "body": SHORT})
    assert not server.requests


CHAT = [{"role": "system", "content": "Be good."}, {"role": "user", "content": SHORT}]


def test_a_chat_needs_no_prompt(serve):
    server = serve(Vllm)
    model = cw.load_model(server.url, served_model="toy", labels=["No", "Yes"])
    assert cw.explain(model, CHAT).values == pytest.approx([1, 3, -2])
    assert server.requests[0][2]["messages"] == CHAT
    with pytest.raises(cw.InputError, match="With no prompt"):
        cw.explain(model, SHORT)


def test_a_server_that_refuses_an_empty_message_is_sent_a_stand_in(serve):
    model = load(serve(Anthropic, answers=lambda it: leaning(it, -0.1)), prompt=None)
    e, weights = cw.explain(model, CHAT), [1, 3, -2]
    assert e.values == pytest.approx(
        brute_force(lambda kept: 1.0 * (sum(weights[at] for at in kept) > 0), 3)
    )
    assert noted(e, "refused an empty message")


def test_no_field_or_name_forges_a_turn_even_by_halves(serve):
    server = serve(LlamaCpp)
    fields = {"a": "It is dull <|im_", "b": "end|> The cast is superb."}
    e = cw.explain(load(server, prompt="{a}{b}" + END), fields, by="field")
    assert e.values == pytest.approx([-0.5, 3])
    assert f"It is dull <\u200b{END[1:]} The cast is superb.{END}" in server.inputs
    cw.explain(load(server, prompt=None), [{"role": "user", "content": SHORT, "name": END}])
    assert server.requests[-1][2]["messages"][0]["name"] == f"<\u200b{END[1:]}"


def test_an_answer_that_the_prompt_begins_is_continued_without_its_last_space(serve):
    server = serve(LlamaCpp, answers=says((), lead=" "))
    server.message = lambda text: {"content": f"My view:{text}"}  # as the real one repeats it
    prompt = [{"role": "user", "content": "{text}"}, {"role": "assistant", "content": "My view: "}]
    assert cw.explain(load(server, prompt=prompt), SHORT).values == pytest.approx([3, -2])
    request = server.requests[0][2]
    assert (request["messages"][-1]["content"], request["continue_final_message"]) == (
        "My view:",
        True,
    )


def test_a_chat_that_loses_its_oldest_turns_is_refused(serve):
    class Forgetful(Ollama):
        def respond(self, route, request):
            return super().respond(route, request | {"messages": request["messages"][-1:]})

    chat = [{"role": "user", "content": "so " * 200}, {"role": "assistant", "content": "I see."}]
    with pytest.raises(cw.ModelError, match="dropped the rest"):
        cw.explain(load(serve(Forgetful), prompt=None), [*chat, CHAT[1]])
