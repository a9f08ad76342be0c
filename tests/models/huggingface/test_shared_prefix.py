"""Shared beginnings are computed once, and give what the plain pass gives."""

import numpy as np
import pytest
import torch
from tiny_prompted import (
    PROMPT,
    SENTENCES,
    T5,
    TEXT,
    language_model,
    log_odds_of_yes,
    plain_ids,
    prompted,
    rows_given,
)

import chunkwise as cw
from chunkwise.models.huggingface import prefix_tree
from chunkwise.models.masker import NOT_COUNTED
from chunkwise.text.document import Document

TEXTS = [
    " ".join(it for at, it in enumerate(SENTENCES) if kept >> at & 1) for kept in (15, 0, 7, 6, 11)
]
EXAMPLES = "Review: Fine.\nYes\n" * 20 + PROMPT
SLIDING = {"sliding_window": 12, "head_dim": 8}


def scores(model):
    with model.borrowed():
        found = [model.predict(part, NOT_COUNTED) for part in (TEXTS[:1], TEXTS[1:])]
    return np.concatenate([each.on("log-odds")[:, 1] for each in found])


@pytest.mark.parametrize(
    ("kind", "settings", "shares"),
    [
        ("llama", {}, True),
        ("gpt2", {}, True),
        ("mistral", SLIDING, True),
        ("gemma2", SLIDING | {"final_logit_softcapping": None}, True),
        ("mpt", {}, False),  # ALiBi
        ("gpt_neo", {"attention_types": [[["global", "local"], 1]], "window_size": 60}, False),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, False),
        # This passes the trial, and would differ only past its first chunk.
        ("llama4_text", {"attention_chunk_size": 32, "intermediate_size_mlp": 8}, False),
        ("t5", {"words": T5, "d_kv": 8, "d_ff": 16, "decoder_start_token_id": 0}, False),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_every_architecture_gives_the_plain_pass(kind, settings, shares):
    pair = language_model(kind, **settings)
    model = prompted(pair)
    assert scores(model) == pytest.approx([log_odds_of_yes(pair, it) for it in TEXTS], abs=1e-3)
    given = rows_given(pair[0])
    scores(model)
    plainly = sum(len(plain_ids(pair[1], text)) for text in TEXTS)
    assert (sum(map(len, given)) < plainly) == shares
    masker = model.read(Document.of(TEXT))
    with model.borrowed():
        masker.plain(NOT_COUNTED)
    [use] = masker.shortcuts()
    assert (use.name, use.used, use.reason is None) == ("shared prefix", shares, shares)


def test_instructions_are_read_once_and_order_changes_nothing():
    pair = language_model()
    model, alone = prompted(pair, EXAMPLES), cw.explain(prompted(pair, EXAMPLES), TEXT)
    cw.explain(model, "The plot drags. Another film.")
    given = rows_given(pair[0])
    after = cw.explain(model, TEXT)
    assert after.values.tolist() == alone.values.tolist()
    whole = plain_ids(pair[1], TEXT, EXAMPLES)
    assert [row[: len(whole)] for row in given if row[:20] == whole[:20]] == [whole]
    assert sum(map(len, given)) < after.calls * len(whole) / 4


def test_memory_is_bounded_and_a_prompt_may_take_several_passes(monkeypatch):
    pair = language_model()
    expected = cw.explain(prompted(pair), TEXT).values
    per_token = 2 * 2 * 8 * 4  # layers, keys and values, a head's size, bytes
    monkeypatch.setattr(prefix_tree, "MOST_BYTES", 80 * per_token)
    monkeypatch.setitem(prefix_tree._NODES_PER_PASS, "cpu", 4)
    model, held = prompted(pair), []

    def look(_, __, inputs):
        store = inputs.get("cache", inputs.get("past_key_values"))
        held.append(getattr(store, "nbytes", 0) // per_token)

    pair[0].register_forward_pre_hook(look, with_kwargs=True)
    assert cw.explain(model, TEXT).values == pytest.approx(expected, abs=1e-4)
    assert 80 < max(held) < 80 + 40
    assert held[-1] > 0  # it did not fall back


def test_weights_that_change_between_documents_are_noticed():
    pair = language_model()
    model = prompted(pair)
    before = scores(model)
    with torch.no_grad():
        pair[0].model.layers[0].self_attn.v_proj.weight.mul_(-1)
    expected = [log_odds_of_yes(pair, text) for text in TEXTS]
    assert abs(before - expected).max() > 0.1
    assert scores(model) == pytest.approx(expected, abs=1e-3)


def test_an_interrupted_pass_leaves_nothing_behind():
    pair = language_model()
    model = prompted(pair)
    expected = scores(model)

    def interrupt(*_):
        raise KeyboardInterrupt

    hook = pair[0].model.layers[1].register_forward_pre_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        scores(model)
    hook.remove()
    assert scores(model).tolist() == expected.tolist()
