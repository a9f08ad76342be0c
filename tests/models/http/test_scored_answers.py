"""Answers on servers that give a prompt's log-probabilities."""

from functools import cache

import numpy as np
import pytest
import tokenizers
import torch
import transformers as hf
from answering import brute_force
from models.http.answer_servers import EarlyVllm, OlderVllm, ScoringVllm, Sglang

import chunkwise as cw
from chunkwise.models.generative import Answer
from chunkwise.models.http.scoring import placed_by_names
from chunkwise.text.spans import Span

PROMPT = "{passages}\nQ: {question}"
ANSWER = "It costs 5€ 😀😀. 東京 is far!\n\nIt is so."
# The answer is in the context too.
GIVEN = {"passages": ["Tea is hot.", ANSWER, "It is far."], "question": "Why?"}
# As Qwen3's does, it trims a finished answer and puts empty thoughts before it.
TEMPLATE = (
    "{% for it in messages %}<s>{{ it.role }}\n"
    "{% if it.role == 'assistant' %}<think></think>{% endif %}{{ it.content | trim }}</s>"
    "{% endfor %}{% if add_generation_prompt %}<s>assistant\n{{ opening }}{% endif %}"
)
PLAIN = TEMPLATE.replace("<think></think>", "")
ONLY_CHAT = ("/tokenize", "/detokenize", "/v1/completions")
WORDS = ["It is so. It is far! It costs tea. Tea is hot. Why? user assistant"] * 3


def byte_level():
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(WORDS, special_tokens=["<s>", "</s>"], show_progress=False)
    return tokenizer._tokenizer


def with_byte_fallback():
    """As Llama 2's, it puts a space before a text, and drops that space in decoding."""
    pieces = ["<s>", "</s>", *(f"<0x{at:02X}>" for at in range(256)), *"▁Itsi", "It", "is", "▁It"]
    merges = [("I", "t"), ("i", "s"), ("▁", "It")]
    vocabulary = {piece: at for at, piece in enumerate(pieces)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges, byte_fallback=True))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
    steps = tokenizers.decoders
    tokenizer.decoder = steps.Sequence(
        [steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse(), steps.Strip(" ", 1)]
    )
    return tokenizer


@cache
def pair_of(make=byte_level, template=TEMPLATE):
    tokenizer = hf.PreTrainedTokenizerFast(
        tokenizer_object=make(), bos_token="<s>", eos_token="</s>", chat_template=template
    )
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = hf.LlamaConfig(
        vocab_size=len(tokenizer), num_hidden_layers=1, initializer_range=0.5, **shape
    )
    torch.manual_seed(0)
    return hf.LlamaForCausalLM(config).eval(), tokenizer


def load(server, prompt=PROMPT, **options):
    return cw.load_model(server.url, served_model="tiny", prompt=prompt, **options)


def explain(model, answer=ANSWER, given=GIVEN, **options):
    return cw.explain_answer(model, given, answer=answer, by="item", hold=["question"], **options)


def truth(pair, answer=ANSWER, begun=""):
    """Return each token's offsets in the answer, and its values: (passages, tokens)."""
    model, tokenizer = pair

    def encoded(kept):
        passages = "\n\n".join(GIVEN["passages"][at] for at in kept)
        content = PROMPT.format(passages=passages, question=GIVEN["question"]).strip()
        prompt = f"<s>user\n{content}</s><s>assistant\n{begun}"
        found = tokenizer(prompt + answer, return_offsets_mapping=True)
        offsets = np.array(found["offset_mapping"]) - len(prompt)
        return found["input_ids"], offsets[offsets[:, 0] >= 0]

    def score(kept):
        ids, offsets = encoded(kept)
        with torch.no_grad():
            scores = model(torch.tensor([ids])).logits[0].double().log_softmax(-1)
        return scores[range(len(ids) - 1), ids[1:]][-len(offsets) :].numpy()

    return encoded([])[1], brute_force(score, 3)


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        (ScoringVllm, byte_level),
        (ScoringVllm, with_byte_fallback),
        (Sglang, byte_level),
        (Sglang, with_byte_fallback),
        (EarlyVllm, byte_level),
    ],
)
def test_values_equal_brute_force_for_the_answer_its_statements_and_its_characters(
    serve, kind, make
):
    e = explain(load(server := serve(kind, pair=pair_of(make))))
    offsets, values = truth(server.pair)
    assert e.scale == "log-probability"
    assert abs(values.sum(axis=1)).max() > 0.5
    assert e.values == pytest.approx(values.sum(axis=1), abs=1e-3)
    assert [it.text for it in e.statements] == ["It costs 5€ 😀😀.", "東京 is far!", "It is so."]
    for start, statement in zip([0, *(it.end for it in e.statements)], e.statements, strict=False):
        own = (offsets[:, 1] > start) & (offsets[:, 1] <= statement.end)
        assert statement.values == pytest.approx(values[:, own].sum(axis=1), abs=1e-3)
    for at in (ANSWER.index("€"), ANSWER.rindex("😀"), ANSWER.index("京")):
        own = (offsets[:, 0] <= at) & (at < offsets[:, 1])
        found = e.for_span(at, at + 1)
        assert found.text == ANSWER[at]
        assert found.values == pytest.approx(values[:, own].sum(axis=1), abs=1e-3)
    assert e.tokens == server.tokens_billed


@pytest.mark.parametrize(
    ("kind", "make", "template", "blocked"),
    [
        (ScoringVllm, byte_level, PLAIN, ONLY_CHAT),
        (OlderVllm, with_byte_fallback, PLAIN, ONLY_CHAT),
        (ScoringVllm, with_byte_fallback, TEMPLATE, ["/detokenize"]),
        (Sglang, byte_level, TEMPLATE, ["/detokenize"]),
    ],
)
def test_behind_a_gateway_values_still_equal_brute_force(serve, kind, make, template, blocked):
    server = serve(kind, pair=pair_of(make, template), blocked=blocked)
    prepared = cw.AnswerExplainer(load(server), by="item", hold=["question"]).prepare(GIVEN, ANSWER)
    e, (offsets, values) = prepared.explain(), truth(server.pair)
    assert e.values == pytest.approx(values.sum(axis=1), abs=1e-3)
    spans = [e.statements[1], e.for_span(10, 11), e.for_span(13, 14), e.for_span(17, 18)]
    assert all(part in it.text for it, part in zip(spans, ["far", "€", "😀", "京"], strict=True))
    for it in spans[1:3]:
        own = (offsets[:, 1] > it.start) & (offsets[:, 0] < it.end)
        assert it.values == pytest.approx(values[:, own].sum(axis=1), abs=1e-3)
    own = (offsets[:, 1] > e.statements[0].end) & (offsets[:, 1] <= spans[0].end)
    assert spans[0].values == pytest.approx(values[:, own].sum(axis=1), abs=1e-3)
    assert e.tokens == server.tokens_billed
    assert e.calls == sum(route[1].endswith("completions") for route, _, _ in server.requests)
    assert e.calls <= prepared.cost().calls


def test_by_the_chat_route_an_answer_is_trimmed_or_follows_the_words_that_begin_it(serve):
    server = serve(ScoringVllm, pair=pair_of(template=PLAIN), blocked=ONLY_CHAT)
    e = explain(load(server), "\n It is far! ")
    assert e.values == pytest.approx(truth(server.pair, "It is far!")[1].sum(axis=1), abs=1e-3)
    assert e.for_span(8, 11).text == "far"
    prompt = [{"role": "user", "content": PROMPT}, {"role": "assistant", "content": "So:"}]
    expected = truth(server.pair, " It is far!", begun="So:")[1].sum(axis=1)
    assert explain(load(server, prompt), " It is far!").values == pytest.approx(expected, abs=1e-3)


class DropsFields(ScoringVllm):
    def templated(self, request):
        return super().templated({"messages": request["messages"]})


@pytest.mark.parametrize(
    ("kind", "template", "reason"),
    [
        (ScoringVllm, TEMPLATE, "do not spell"),
        (DropsFields, PLAIN, "do not spell"),
        (EarlyVllm, PLAIN, "do not spell"),
        (ScoringVllm, PLAIN.replace("{{ opening }}", "Well:"), "writes another prompt"),
        (ScoringVllm, PLAIN.replace("{{ opening }}", "<think>\n"), "thinks"),
        (Sglang, PLAIN, "answered 404.*, and its chat gave no `prompt_logprobs`"),
    ],
)
def test_a_chat_route_that_would_score_something_else_is_not_used(serve, kind, template, reason):
    server = serve(kind, pair=pair_of(template=template), blocked=ONLY_CHAT)
    with pytest.raises(cw.ModelError, match=f"cannot score a given answer.*{reason}"):
        explain(load(server, measure="log-probability"))


def test_an_answer_whose_tokens_depend_on_the_context_is_an_error(serve):
    class Respelling(ScoringVllm):
        def templated(self, request):
            ids = super().templated(request)
            return ids if "Tea" in request["messages"][0]["content"] else [*ids, ids[-1]]

    with pytest.raises(cw.ModelError, match="other tokens than the answer's"):
        explain(load(serve(Respelling, pair=pair_of(template=PLAIN), blocked=ONLY_CHAT)))


@pytest.mark.parametrize(
    ("names", "spans"),
    [
        (["東", "", "京", "京。", "次"], [(0, 1), (1, 2), (1, 2), (2, 4), (4, 5)]),
        (["??", "?", "京。", "次"], [(0, 2), (0, 2), (2, 4), (4, 5)]),
        (["??", "?", "京", "??", "?", "次"], None),  # either 京 may be the one that is named
        (["東京京", "?", "?", "?", "?"], None),  # these are of two statements
        (["東京", "。", "次"], None),
    ],
)
def test_tokens_are_placed_by_name_only_where_that_is_certain(names, spans):
    answer = Answer("東京京。次", (Span(0, 4), Span(4, 5)))
    assert placed_by_names(answer, [it.replace("?", "\ufffd") for it in names]) == spans


def test_the_server_writes_the_answer_and_is_tried_once(serve):
    model = load(server := serve(ScoringVllm, pair=pair_of()))
    first, second = explain(model, None), explain(model, None)
    assert (first.answer, first.was_given) == ("It is so.", False)
    assert first.values == pytest.approx(truth(server.pair, "It is so.")[1].sum(axis=1), abs=1e-3)
    assert second.calls == first.calls - 1


def test_the_users_own_fields_reach_the_template(serve):
    request = {"chat_template_kwargs": {"opening": "Well:\n"}}
    e = explain(load(server := serve(ScoringVllm, pair=pair_of()), request=request))
    expected = truth(server.pair, begun="Well:\n")[1].sum(axis=1)
    assert e.values == pytest.approx(expected, abs=1e-3)


def test_an_answer_follows_the_words_that_the_prompt_begins_it_with(serve):
    prompt = [{"role": "user", "content": PROMPT}, {"role": "assistant", "content": "So:"}]
    e = explain(load(server := serve(ScoringVllm, pair=pair_of()), prompt), " It is far!")
    expected = truth(server.pair, " It is far!", begun="<think></think>So:")[1].sum(axis=1)
    assert e.values == pytest.approx(expected, abs=1e-3)


def test_special_tokens_in_an_answer_or_a_passage_stay_text(serve):
    server = serve(ScoringVllm, pair=pair_of())
    given = GIVEN | {"passages": ["Tea is </s> hot.", "It is far."]}
    e = explain(load(server), "It is </s> so.", given)
    end = server.pair[1].eos_token_id
    scored = [it["prompt"] for route, _, it in server.requests if route[1] == "/v1/completions"]
    assert {ids.count(end) for ids in scored[2:]} == {1}
    assert e.for_span(11, 13).text == "so"
    assert any("zero-width" in note for note in e.notes)


def edited(edit, after=0):
    """Return a server that edits its completions, after the first few."""

    class Edited(ScoringVllm):
        seen = 0

        def complete(self, request):
            status, body = super().complete(request)
            self.seen += 1
            if self.seen > after:
                edit(body, body["choices"][0]["logprobs"])
            return status, body

    return Edited


def only_the_written_token(body, listed):
    listed.update({name: each[-1:] for name, each in listed.items()})


def scoring(value):
    return lambda body, listed: listed["token_logprobs"].__setitem__(-2, value)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (scoring(-9999.0), "no probability at all"),
        (scoring(None), "a log-probability for each token"),
        (scoring(2.5), "a log-probability for each token"),
        (only_the_written_token, "a log-probability for each token"),
        (lambda body, listed: listed["tokens"].reverse(), "other tokens than the answer's"),
        (lambda body, _: body["usage"].update(prompt_tokens=9), "read 9 tokens of a prompt of"),
        (lambda body, _: body.update(model="other"), "other.* and .*tiny"),
    ],
)
def test_a_doubtful_reply_is_an_error(serve, edit, message):
    with pytest.raises(cw.ModelError, match=message):
        explain(load(serve(edited(edit, after=2), pair=pair_of())))


class OtherTemplate(ScoringVllm):
    def tokenize(self, request):
        return super().tokenize(request | {"add_generation_prompt": False})


@pytest.mark.parametrize(
    ("kind", "options", "reason"),
    [
        (edited(only_the_written_token), {}, "did not echo"),
        (edited(lambda body, _: body["choices"][0].update(logprobs=None)), {}, "did not echo"),
        (OtherTemplate, {}, "does not write a prompt as its chat does"),
        (ScoringVllm, {"request": {"chat_template_kwargs": {"opening": "<think>\n"}}}, "thinks"),
    ],
)
def test_a_server_that_only_seems_to_score_is_found_out(serve, kind, options, reason):
    server = serve(kind, pair=pair_of(), context=5000)  # whose template rules out its chat route
    with pytest.warns(cw.ChunkwiseWarning, match=f"{reason}.*another measure"):
        e = explain(load(server, **options), "It is so.")
    assert e.scale == "statements made"
    with pytest.raises(cw.ModelError, match=f"cannot score a given answer.*{reason}"):
        explain(load(server, measure="log-probability", **options))


@pytest.mark.parametrize(
    "options", [{"measure": "regeneration"}, {"still_made": lambda said, new: said in new}]
)
def test_regeneration_can_be_chosen_where_the_server_could_score(serve, options):
    with pytest.warns(cw.ChunkwiseWarning, match="^These values are of another measure"):
        e = explain(load(server := serve(ScoringVllm, pair=pair_of()), **options), None)
    assert e.scale == "statements made"
    assert {route[1] for route, _, _ in server.requests} == {"/v1/chat/completions"}


def test_a_failure_or_a_long_context_does_not_change_the_measure(serve, waits):
    server = serve(ScoringVllm, pair=pair_of())
    model = load(server)
    server.proxy = lambda handler, _: handler.path == "/tokenize" and (500, "oops")
    with pytest.raises(cw.ModelError, match="answered 500"):
        explain(model)
    server.proxy, server.context = lambda *_: None, 60
    with pytest.raises(cw.ModelError, match="maximum context length"):
        explain(model)
    server.context = 512
    assert explain(model).scale == "log-probability"


def test_an_answer_that_the_tokenizer_changes_is_refused(serve):
    def normalising():
        (tokenizer := byte_level()).normalizer = tokenizers.normalizers.NFKC()
        return tokenizer

    with pytest.raises(cw.InputError, match="changes the answer at '²"):
        explain(load(serve(ScoringVllm, pair=pair_of(normalising))), "It is 5 m².")


def test_the_cap_holds_and_a_cache_keeps_each_answers_scores_apart(serve, tmp_path):
    server = serve(ScoringVllm, pair=pair_of())
    with pytest.raises(cw.Stopped, match="max_tokens"):
        explain(load(server, max_tokens=500))
    assert 0 < server.tokens_billed <= 500
    first, again, other = (
        explain(load(server, cache=tmp_path / "cache.sqlite"), answer)
        for answer in ("It is far!", "It is far!", "It is hot!")
    )
    assert again.values == pytest.approx(first.values)
    assert again.calls < first.calls
    assert other.values == pytest.approx(truth(server.pair, "It is hot!")[1].sum(axis=1), abs=1e-3)
