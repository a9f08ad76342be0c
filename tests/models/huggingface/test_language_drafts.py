"""Drafts of a language model's passes: from cached keys, and with rounded products."""

import numpy as np
import pytest
import torch
from tiny_prompted import SENTENCES, T5, TEXT, language_model, prompted, rows_given

import chunkwise as cw
from chunkwise.models.generative import Answer
from chunkwise.models.huggingface import cached_keys, language, products
from chunkwise.models.masker import NOT_COUNTED, Declined
from chunkwise.text.document import Document
from chunkwise.text.spans import Span

PROMPT = "Context:\n{passages}\n\nQuestion: {question}"
FIELDS = {"question": "Why?", "passages": SENTENCES}
MASKS = np.arange(16)[:, None] >> np.arange(4) & 1 > 0
# Cached keys are right where a coalition has one chunk, or all the chunks up to some point.
ARE_RIGHT = (MASKS.sum(axis=1) == 1) | (MASKS[:, :-1] >= MASKS[:, 1:]).all(axis=1)


@pytest.fixture
def in_float32(monkeypatch):
    monkeypatch.setattr(language, "low_precision", lambda _: None)


@pytest.fixture
def in_bfloat16(monkeypatch):
    monkeypatch.setattr(language, "low_precision", lambda _: torch.bfloat16)


def scored(masked):
    return masked.score(list(masked.inputs), NOT_COUNTED).values


def masker_for(model, given=FIELDS, texts=SENTENCES):
    document = Document.of(given)
    if not hasattr(model, "after"):
        model = model.scorer(Answer("It is so", (Span(0, 8),)), document, NOT_COUNTED)
    spans, end = [], 0
    for text in texts:
        end = document.text.index(text, end) + len(text)
        spans.append(Span(end - len(text), end))
    return model.read(document), spans


def compared(model, *given, masks=MASKS):
    """Return the real scores, and each draft's by its name."""
    with model.borrowed():
        masker, spans = masker_for(model, *given)
        real = scored(masker.hide(spans, "delete", masks))
        return real, {
            it.name: scored(it.hide(masks)) for it in masker.draft_passes(spans, "delete")
        }


def answering(kind="llama", prompt=PROMPT, **settings):
    return cw.load_model(language_model(kind, says=(), **settings), prompt=prompt)


@pytest.mark.usefixtures("in_float32")
@pytest.mark.parametrize(
    ("kind", "settings"),
    [("llama", {}), ("qwen3", {"head_dim": 8}), ("gpt_neox", {"rotary_pct": 0.5})],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_cached_keys_are_exact_where_nothing_is_stale(kind, settings):
    real, drafts = compared(answering(kind, **settings))
    misses = abs(drafts["cached keys"] - real).max(axis=1)
    assert misses[ARE_RIGHT].max() < 1e-3 < misses[~ARE_RIGHT].max()


@pytest.mark.usefixtures("in_float32")
@pytest.mark.parametrize(
    ("prompt", "given", "texts"),
    [
        (PROMPT, FIELDS, SENTENCES),
        ("{text}", TEXT, SENTENCES),
        ("{text} Or: {text} So?", TEXT, SENTENCES),
        (
            "{b} and {a}?",
            {"a": "Sí 😀. Sí 😀.", "b": "X.\n\nY. Z."},
            ["Sí 😀.", "Sí 😀.", "X.", "Z."],
        ),
    ],
    ids=["items", "nothing after", "a slot twice", "repeats, bytes and held text"],
)
def test_with_one_layer_no_key_is_stale_so_every_draft_is_exact(prompt, given, texts):
    real, drafts = compared(answering(prompt=prompt, num_hidden_layers=1), given, texts)
    assert np.ptp(real[:, 0]) > 0.1
    assert drafts["cached keys"] == pytest.approx(real, abs=1e-3)


@pytest.mark.usefixtures("in_float32")
def test_labels_of_several_tokens_and_rows_padded_as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(cached_keys, "_ROW_BY_ROW", ())
    labels = ["Very bad", "Very good", "So so"]
    pair = language_model(says=labels, num_hidden_layers=1)
    real, drafts = compared(prompted(pair, labels=labels), TEXT)
    assert drafts["cached keys"] == pytest.approx(real, abs=1e-3)


@pytest.mark.usefixtures("in_float32")
def test_only_what_follows_the_context_is_computed_again():
    pair = language_model(says=())
    model = cw.load_model(pair, prompt=PROMPT)
    with model.borrowed():
        masker, spans = masker_for(model)
        [draft] = masker.draft_passes(spans, "delete")
        scored(draft.hide(MASKS[-1:]))
        given = rows_given(pair[0])
        scored(draft.hide(MASKS[[6, 13]]))
    after = "Question: Why?<|im_end|>\n<|im_start|>assistant\nIt is"
    assert [pair[1].decode(row) for row in given] == [2 * after]


@pytest.mark.usefixtures("in_float32")
@pytest.mark.parametrize(
    ("kind", "settings", "reason"),
    [
        ("gpt2", {}, "rotary"),
        ("cohere", {"logit_scale": 1.0}, "moved keys differed"),  # it pairs neighbouring numbers
        ("mistral", {"sliding_window": 20, "head_dim": 8}, "sliding window"),
        ("llama", {"attn_implementation": "eager"}, "scaled_dot_product_attention"),
    ],
    ids=["gpt2", "cohere", "mistral", "eager"],
)
def test_cached_keys_are_declined_where_they_are_not_verified(kind, settings, reason):
    with pytest.raises(Declined, match=reason):
        compared(answering(kind, **settings), masks=MASKS[-1:])


@pytest.mark.usefixtures("in_bfloat16")
@pytest.mark.parametrize("kind", ["llama", "gpt2", "t5"])
def test_rounded_passes_are_close_and_leave_the_weights_alone(kind):
    of_t5 = {"words": T5, "d_kv": 8, "d_ff": 16, "decoder_start_token_id": 0}
    pair = language_model(kind, says=(), **of_t5 if kind == "t5" else {})
    before = {name: it.clone() for name, it in pair[0].state_dict().items()}
    real, drafts = compared(cw.load_model(pair, prompt=PROMPT), masks=MASKS[ARE_RIGHT])
    assert list(drafts) == ["cached keys", "bfloat16"][kind != "llama" :]
    for found in drafts.values():
        assert 1e-4 < abs(found - real).max() < np.ptp(real[:, 0]) / 5
    assert all(torch.equal(it, before[name]) for name, it in pair[0].state_dict().items())


def test_a_weight_is_rounded_once_until_it_changes_and_within_a_limit(monkeypatch):
    network, _ = language_model()
    one, other = (layer.mlp.up_proj.weight for layer in network.model.layers)
    monkeypatch.setattr(products, "MOST_BYTES_COPIED", one.nbytes // 2)
    arithmetic = products.Products(network, torch.bfloat16)
    assert arithmetic.rounded(one) is arithmetic.rounded(one) is not one
    assert arithmetic.rounded(other) is other
    with torch.no_grad():
        assert torch.equal(arithmetic.rounded(one.mul_(2)), one.bfloat16())


@pytest.mark.usefixtures("in_bfloat16")
def test_drafts_have_keys_of_their_own_and_a_named_dtype_is_not_rounded(tmp_path):
    for part in language_model(says=()):
        part.save_pretrained(tmp_path)
    for dtype, count in ((None, 3), ("float32", 2)):
        model = cw.load_model(tmp_path, prompt=PROMPT, dtype=dtype)
        with model.borrowed():
            masker, spans = masker_for(model)
            ways = [it.hide(MASKS) for it in masker.draft_passes(spans, "delete")]
        ways.append(masker.hide(spans, "delete", MASKS))
        assert len({way.as_bytes(it) for way in ways for it in way.inputs}) == count * len(MASKS)
