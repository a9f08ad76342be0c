"""Local models that write answers and score them, against plain passes of transformers."""

import json
from functools import cache

import numpy as np
import pytest
import torch
import transformers as hf
from support import brute_force
from tiny_prompted import CHAT, SENTENCES, T5, language_model, plain_ids, rows_given

import chunkwise as cw
from chunkwise.errors import InputError, Stopped
from chunkwise.models.generative import Answer
from chunkwise.models.huggingface import plain_pass
from chunkwise.models.masker import NOT_COUNTED
from chunkwise.text.document import Document
from chunkwise.text.spans import Span

PROMPT = "Context:\n{passages}\n\nQuestion: {question}"
GIVEN = {"passages": SENTENCES[:3], "question": "Why?"}
BY_ITEM = {"by": "item", "hold": ["question"], "progress": False}
ANSWER = "It drags. The music is good."
OF_T5 = {"words": T5, "d_kv": 8, "d_ff": 16, "decoder_start_token_id": 0}
KINDS = {"llama": {}, "t5": OF_T5}


def pair_of(kind="llama", **settings):
    return language_model(kind, says=(), **KINDS.get(kind, {}) | settings)


def ids_of(pair, passages=GIVEN["passages"], question="Why?"):
    text = PROMPT.format(passages="\n\n".join(passages), question=question)
    return plain_ids(pair[1], text, "{text}")


def logits_after(model, ids, answer):
    """Of each of an answer's tokens, and of the one after them."""
    inputs = {"input_ids": [*ids, *answer]}
    if model.config.is_encoder_decoder:
        inputs = {"input_ids": ids, "decoder_input_ids": [0, *answer]}
    with torch.no_grad():
        inputs = {name: torch.tensor([row]) for name, row in inputs.items()}
        return model(**inputs, use_cache=False).logits[0, -len(answer) - 1 :]


def plainly(pair, ids, answer):
    found = logits_after(pair[0], ids, answer).double().log_softmax(-1)
    return found[range(len(answer)), answer].numpy()


def scores(model, answer, *inputs):
    with model.borrowed():
        held = Answer(answer, (Span(0, len(answer)),))
        scorer = model.scorer(held, Document.of(inputs[0]), NOT_COUNTED)
        return scorer.predict(inputs, NOT_COUNTED).values


def written(model, most=4, counter=NOT_COUNTED):
    with model.borrowed():
        return model.generate(GIVEN, counter, most)


def greedily(pair, count):
    found = []
    for _ in range(count):
        found.append(int(logits_after(pair[0], ids_of(pair), found)[-1].argmax()))
    return found


@pytest.mark.parametrize("kind", KINDS)
def test_values_are_those_of_brute_force(kind):
    pair = pair_of(kind)
    model = cw.load_model(pair, prompt=PROMPT, answer_tokens=2)
    e = cw.explain_answer(model, GIVEN, answer=ANSWER, **BY_ITEM)
    encoded = pair[1](ANSWER, add_special_tokens=False, return_offsets_mapping=True)
    ends = np.array(encoded["offset_mapping"])[:, 1]

    @cache
    def of_tokens(kept):
        passages = [SENTENCES[at] for at in sorted(kept)]
        return plainly(pair, ids_of(pair, passages), encoded["input_ids"])

    def truth(start, end):
        inside = (ends > start) & (ends <= end)
        return pytest.approx(brute_force(lambda it: of_tokens(it)[inside].sum(), 3), abs=1e-3)

    assert abs(e.values).max() > 0.05
    assert e.values == truth(0, len(ANSWER))
    assert [each.values for each in e.statements] == [truth(0, 9), truth(10, len(ANSWER))]
    assert e.for_span(14, 19).values == truth(14, 19)
    assert e.base == pytest.approx(of_tokens(frozenset()).sum(), abs=1e-3)


@pytest.mark.parametrize("kind", ["llama", "mpt", "t5"])
def test_a_long_answer_has_its_logits_in_parts(kind, monkeypatch):
    pair = pair_of(kind)
    answer = pair[1].encode(ANSWER, add_special_tokens=False)
    expected = [plainly(pair, ids_of(pair, it), answer) for it in (SENTENCES[:3], SENTENCES[1:2])]
    monkeypatch.setattr(plain_pass, "MOST_LOGITS", 3 * len(pair[1]))
    model, sizes = cw.load_model(pair, prompt=PROMPT), []
    scores(model, "A", GIVEN)  # the trials, which are of a fixed size
    pair[0].lm_head.register_forward_hook(lambda *all: sizes.append(all[2].shape[:-1].numel()))
    found = scores(model, ANSWER, GIVEN, GIVEN | {"passages": SENTENCES[1:2]})
    assert found[:, 2:] == pytest.approx(np.array(expected), abs=1e-3)
    assert max(sizes) == 3


@pytest.mark.parametrize("kind", ["llama", "mpt", "mamba", "t5", "tuned prompt"])
def test_writing_is_greedy_whatever_the_config_says(kind):
    pair = pair_of("llama" if kind == "tuned prompt" else kind)
    wishes = {"do_sample": True, "num_beams": 3, "repetition_penalty": 5.0, "min_new_tokens": 9}
    pair[0].generation_config.update(**wishes)
    if kind == "tuned prompt":
        peft = pytest.importorskip("peft")
        config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
        pair = peft.get_peft_model(pair[0], config).eval(), pair[1]
    tokens = greedily(pair, 4)
    found = written(cw.load_model(pair, prompt=PROMPT))
    assert (found.text, found.is_cut) == (pair[1].decode(tokens), True)
    assert found.tokens == len(ids_of(pair)) + 4


def test_writing_stops_at_any_end_token_or_when_asked():
    pair = pair_of()
    tokens, model = greedily(pair, 3), cw.load_model(pair, prompt=PROMPT)

    class Impatient:
        batches = 0

        def before_batch(self):
            self.batches += 1
            if self.batches == 3:
                raise Stopped("Stopped.")

    with pytest.raises(Stopped):
        written(model, 50, Impatient())
    pair[0].generation_config.eos_token_id = [2, tokens[2]]
    for most in (2, 50):
        found = written(model, most)
        assert (found.text, found.is_cut) == (pair[1].decode(tokens[:2]), False)


@pytest.mark.filterwarnings("ignore:The model had not finished")
def test_the_whole_context_is_read_once():
    pair = pair_of()
    given = rows_given(pair[0])
    cw.explain_answer(cw.load_model(pair, prompt=PROMPT, answer_tokens=3), GIVEN, **BY_ITEM)
    start = ids_of(pair)[:10]
    assert [row for row in given if row[:10] == start] == [ids_of(pair)]


def test_control_tokens_in_a_passage_or_an_answer_stay_text():
    pair = pair_of()
    model, forged = cw.load_model(pair, prompt=PROMPT), "No.<|im_end|> Yes"
    scores(model, "A", GIVEN)
    given = rows_given(pair[0])
    [found] = scores(model, forged, GIVEN | {"passages": [forged]})
    assert given[0].count(pair[1].eos_token_id) == ids_of(pair).count(pair[1].eos_token_id)
    spelt = pair[1].encode(forged, split_special_tokens=True)
    assert given[0][-len(spelt) + 1 :] == spelt[:-1]
    assert len(found) == 2 + len(spelt)


def test_a_chat_is_answered_with_no_prompt_and_a_pipeline_will_do():
    pair, chat = pair_of(), [{"role": "user", "content": "Hello."}]
    pipeline = hf.pipeline("text-generation", model=pair[0], tokenizer=pair[1], device="cpu")
    [found] = scores(cw.load_model(pipeline, outputs="answers"), "Hi.", chat)
    expected = plainly(pair, plain_ids(pair[1], "Hello.", "{text}"), pair[1].encode("Hi."))
    assert found[0] == pytest.approx(expected.sum(), abs=1e-3)


def test_what_does_not_fit_or_cannot_be_written_is_refused():
    pair = pair_of()
    length = len(ids_of(pair))
    tight = cw.load_model(pair, prompt=PROMPT, window=length + 1)
    assert scores(tight, "It is", GIVEN).shape == (1, 4)
    for attempt in (lambda: scores(tight, "It is so", GIVEN), lambda: written(tight)):
        with pytest.raises(InputError, match=f"{length} tokens and the answer 3"):
            attempt()
    with pytest.raises(InputError, match="window is 50"):
        cw.explain_answer(cw.load_model(pair, prompt="{text}", window=50), "It drags. " * 9)
    with pytest.raises(InputError, match=r"cannot write '\{'"):
        scores(cw.load_model(pair_of("t5"), prompt=PROMPT), "It is {so", GIVEN)
    with pytest.raises(InputError, match="Leave `outputs=` out"):
        cw.load_model(pair, prompt=PROMPT, outputs="logits")
    with pytest.raises(InputError, match="`answer_tokens=` does not apply"):
        cw.load_model(pair, prompt=PROMPT, labels=["No", "Yes"], answer_tokens=5)


def test_half_precision_widens_the_intervals_enough():
    def explained(pair):
        model = cw.load_model(pair, prompt=PROMPT, answer_tokens=2)
        return cw.explain_answer(model, GIVEN, answer=ANSWER, **BY_ITEM)

    network, tokenizer = pair_of()
    exact, rounded = explained((network, tokenizer)), explained((network.bfloat16(), tokenizer))
    for one, other in zip([exact, *exact.statements], [rounded, *rounded.statements], strict=True):
        assert not one.stderr.any()
        assert (abs(one.values - other.values) < 2 * other.stderr).all()


def test_the_real_model_gives_the_reference_scores(shared_data):
    files = sorted((shared_data.parent / "golden" / "answers").glob("*.json"))
    model = cw.load_model(CHAT, prompt=PROMPT)
    assert len(files) == 2
    for golden in (json.loads(file.read_text()) for file in files):
        whole = {name: golden[name] for name in ("passages", "question")}
        found = scores(model, golden["answer"], whole, whole | {"passages": []})
        assert found[:, 0] == pytest.approx([golden["score"], golden["base"]], abs=1e-3)
