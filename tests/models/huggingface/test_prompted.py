"""A language model and a prompt, as users explain them."""

import json

import numpy as np
import pytest
import torch
import transformers as hf
from support import ROOT
from tiny import tiny
from tiny_prompted import (
    GPT2,
    PROMPT,
    SENTENCES,
    T5,
    TEXT,
    chances,
    language_model,
    log_odds_of_yes,
    plain_ids,
    prompted,
    rows_given,
)

import chunkwise as cw
from chunkwise.models.masker import NOT_COUNTED


@pytest.fixture(scope="module")
def pair():
    return language_model()


def test_values_are_those_of_the_plain_prompt_and_the_record_names_it(pair):
    def game(masks):
        texts = [" ".join(np.compress(kept, SENTENCES)) for kept in masks]
        return [log_odds_of_yes(pair, text) for text in texts]

    e = cw.explain(prompted(pair, name="judge"), TEXT, label="Yes")
    assert e.values == pytest.approx(cw.shapley(game, 4, estimator="exact").values, abs=1e-3)
    assert (e.model.name, dict(e.model.details)["prompt"]) == ("judge", PROMPT)
    assert not e.notes


@pytest.mark.parametrize(
    "settings",
    [{}, {"kind": "mpt"}, {"kind": "t5", "words": T5, "d_ff": 16, "decoder_start_token_id": 0}],
    ids=["shared", "plain", "encoder-decoder"],
)
def test_spellings_add_up_and_a_longer_label_is_not_also_the_shorter(settings):
    labels = ["not", "not good", "not good at all", "billing"]
    pair = language_model(says=[*labels, "Not", " not", " Good", "BILLING"], **settings)
    begins = []
    for label in labels:
        cases = (label, label.capitalize(), label.title(), label.upper())
        spelt = [space + case for case in cases for space in ("", " ")]
        distinct = {tuple(pair[1].encode(each)): each for each in spelt}
        begins.append(chances(pair, TEXT, distinct.values()).sum())
    expected = [begins[0] - begins[1], begins[1] - begins[2], *begins[2:]]
    model = prompted(pair, labels=labels)
    with model.borrowed():
        outputs = model.score([TEXT], NOT_COUNTED)
    assert outputs.on("probability")[0] == pytest.approx(expected / np.sum(expected), rel=1e-3)


def test_labels_that_hold_little_are_refused_or_remarked_on():
    with pytest.raises(cw.ModelError, match=r"hold only 0\.0% .* rather begin with 'Well'"):
        cw.explain(prompted(language_model(says=["Well"])), TEXT)
    model, tokenizer = language_model(says=["Yes", "No", "Well", "The", "I", "It"])
    with torch.no_grad():
        model.lm_head.weight.mul_(0.1)
    assert "under half" in " ".join(cw.explain(prompted((model, tokenizer)), TEXT).notes)


def test_the_rounding_of_bfloat16_is_in_the_intervals():
    model, tokenizer = language_model()
    full = cw.explain(prompted((model, tokenizer)), TEXT)
    half = cw.explain(prompted((model.bfloat16(), tokenizer)), TEXT, label=full.label)
    assert (full.exact, half.exact) == (True, False)
    assert (abs(half.values - full.values) <= 1.96 * half.stderr).all()
    assert half.stderr.max() < 0.1


def test_a_long_text_is_cut_before_the_question_and_shown_as_unread():
    pair = language_model("gpt2", GPT2, n_positions=30)
    model, text = prompted(pair, batch_size=1), f"{TEXT} {TEXT}"
    given = rows_given(pair[0])
    with pytest.warns(cw.ChunkwiseWarning, match="did not read"):
        e = cw.explain(model, text, label="Yes")
    [(start, end)] = e.unread
    assert end == len(text)
    assert e.chunks[-1].end <= start
    assert e.score == pytest.approx(log_odds_of_yes(pair, text[:start].rstrip()), abs=1e-3)
    assert plain_ids(pair[1], text[:start].rstrip()) in given
    windowed = cw.explain(model, text, long="windows", label="Yes")
    scores = [log_odds_of_yes(pair, text[start:end]) for start, end in windowed.windows]
    assert (windowed.unread, len(windowed.chunks)) == ((), 8)
    assert windowed.score == pytest.approx(np.mean(scores), abs=1e-3)


def test_tokens_are_the_models_own_and_a_bare_prompt_scores_the_empty_text():
    pair = language_model("gpt2", GPT2)
    e = cw.explain(prompted(pair, "{text}"), "Unwatchable", by="token", label="Yes")
    assert [chunk.text for chunk in e.chunks] == pair[1].tokenize("Unwatchable")
    assert e.base == pytest.approx(log_odds_of_yes(pair, "<|endoftext|>", "{text}"), abs=1e-3)


def test_a_pipeline_and_a_tuned_prompt_are_explained_as_they_are(pair):
    import peft

    pipeline = hf.pipeline("text-generation", model=pair[0], tokenizer=pair[1])
    tuning = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    tuned = peft.get_peft_model(language_model()[0], tuning), pair[1]
    for given, plain in ((pipeline, pair), (tuned, tuned)):
        e = cw.explain(prompted(given), "Bad. Very good.", label="Yes")
        expected = [log_odds_of_yes(plain, text) for text in ("", "Bad. Very good.")]
        assert [e.base, e.score] == pytest.approx(expected, abs=1e-3)


def test_refusals(pair):
    with pytest.raises(cw.ModelError, match="cannot answer a prompt"):
        prompted(tiny())
    with pytest.raises(cw.ModelError, match="needs its tokenizer"):
        prompted(pair[0])
    with pytest.raises(cw.InputError, match="which nothing fills"):
        cw.explain(prompted(pair), ("One.", "Two."))
    with pytest.raises(cw.InputError, match="`multi_label=` does not apply"):
        prompted(pair, multi_label=True)
    with pytest.raises(cw.InputError, match="cannot write the label '是'"):
        prompted(language_model(words=T5), labels=["是", "No"])


def test_a_run_resumes_with_its_own_prompt_alone(pair, tmp_path):
    records = [{"id": "a", "text": TEXT}, {"id": "b", "text": "Bad. Good."}]
    cw.explain_corpus(prompted(pair), records[:1], tmp_path / "run")
    with pytest.raises(cw.ChunkwiseError, match="prompt"):
        cw.explain_corpus(prompted(pair, PROMPT + " Now."), records, tmp_path / "run")
    run = cw.explain_corpus(prompted(pair), records, tmp_path / "run")
    assert [dict(it.explanation.model.details)["prompt"] for it in run] == [PROMPT] * 2


@pytest.mark.slow
def test_the_real_model_gives_a_golden_games_scores(reviews):
    game = json.loads((ROOT / "tests/golden/prompted/9424_1.json").read_text())
    sentences = [reviews[game["review"]][start:end] for start, end in game["spans"]]
    indices = [0, 0b10000000]
    texts = [" ".join(it for at, it in enumerate(sentences) if kept >> at & 1) for kept in indices]
    model = prompted(game["model"], game["prompt"])
    with model.borrowed():
        found = model.predict(texts, NOT_COUNTED).on("log-odds")[:, 1]
    # The other spellings, which the game leaves out, move these by under 0.003.
    assert found == pytest.approx([game["scores"][at] for at in indices], abs=3e-3)
