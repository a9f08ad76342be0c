"""Draft passes against the plain model, and what explaining with them leaves real."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from support import error
from tiny import logits, tiny

import chunkwise as cw
from chunkwise.explainers.text import game as text_game
from chunkwise.models.huggingface import device, drafts, transformer
from chunkwise.models.huggingface.drafts import PackedPass, check_packable, thinned, tokens_left
from chunkwise.models.huggingface.pooled import PooledClassifier, new_head
from chunkwise.models.huggingface.tokenization import Tokens
from chunkwise.models.masker import Declined

WORDS = ["good", "dull", "plot", "music", "long", "awful", "actors", "liked", "never", "again"]
TEXT = " ".join(
    " ".join(np.random.default_rng(at).choice(WORDS, 4 + 3 * at)).capitalize() + "."
    for at in range(8)
)


def tokens_of(tokenizer, *texts):
    encoded = tokenizer(*texts)
    types = encoded.get("token_type_ids")
    return Tokens(np.array(encoded["input_ids"]), types and np.array(types)), encoded


def pooled():
    model, tokenizer = tiny()
    return PooledClassifier(model.bert, new_head(16, 2, 0)).eval(), tokenizer


@pytest.fixture
def pair(monkeypatch):
    """A model that is drafted though it is small, and that thinning changes little."""
    monkeypatch.setattr(text_game, "_SECONDS_WORTH_DRAFTS", 0)
    monkeypatch.setattr(drafts, "low_precision", lambda _: None)
    monkeypatch.setattr(transformer, "low_precision", lambda _: None)
    model, tokenizer = tiny()
    model.bert.embeddings.position_embeddings.weight.data *= 0.01
    return model, tokenizer


@pytest.mark.parametrize("name", ["bert", "distilbert", "roberta", "electra", None])
def test_with_nothing_thinned_or_rounded_it_is_the_plain_model(name):
    model, tokenizer = tiny(name) if name else pooled()
    for key, weight in model.named_parameters():
        if key.endswith("bias"):
            torch.nn.init.normal_(weight, std=0.3)
    batch = [tokens_of(tokenizer, *it) for it in [[TEXT], ["So good."], ["Dull.", "So long."]]]
    with torch.no_grad():
        inputs = [{key: torch.tensor([row]) for key, row in it.items()} for _, it in batch]
        plain = torch.cat([model(**each)["logits"] for each in inputs])
    check_packable(model)
    for dtype, within in [(torch.float32, 1e-4), (torch.bfloat16, 0.1)]:
        for pads in (False, True):
            packed = PackedPass(model, dtype)
            packed.pads_attention = pads
            found = packed.logits([thinned(tokens) for tokens, _ in batch])
            assert error(found.numpy(), plain.numpy()) < within


@pytest.mark.parametrize("make", [tiny, pooled])
def test_thinning_is_exact_where_a_runs_tokens_are_alike(make):
    model, tokenizer = make()
    model.base_model.embeddings.position_embeddings.weight.data.zero_()
    ids = tokens_of(tokenizer, TEXT)[0].ids
    hidden = np.isin(np.arange(len(ids)), np.r_[3:40, 50:55, 60:67])
    tokens, packed = Tokens(np.where(hidden, 100, ids), None), PackedPass(model, torch.float32)
    assert len(thinned(tokens, hidden).places) == len(ids) - 24 - 2
    thin, whole = packed.logits([thinned(tokens, hidden), thinned(tokens)])
    assert thin.numpy() == pytest.approx(whole.numpy(), abs=1e-4)


def test_costs_count_the_tokens_that_are_computed():
    stays = np.repeat(np.random.default_rng(0).random((50, 40)) < 0.3, np.arange(40) % 5, axis=1)
    found = [thinned(Tokens(np.zeros(len(row), int), None), ~row) for row in stays]
    assert tokens_left(stays).tolist() == [len(each.places) for each in found]
    assert {each.counts.sum() for each in found} == {stays.shape[1]}


def test_other_and_altered_models_have_no_drafts():
    with pytest.raises(Declined, match="architecture modernbert"):
        check_packable(tiny("modernbert")[0])
    with pytest.raises(Declined, match="not GELU"):
        check_packable(tiny(hidden_act="relu")[0])
    model, _ = tiny()
    model.register_forward_hook(lambda *_: None)
    with pytest.raises(Declined, match="a hook"):
        check_packable(model)


def test_the_score_baseline_and_flip_are_real_and_the_intervals_cover(pair):
    before = {name: weight.clone() for name, weight in pair[0].state_dict().items()}
    drafted, exact = cw.explain(pair, TEXT), cw.explain(pair, TEXT, estimator="exact")
    assert "thinned" in drafted.draft
    assert (exact.draft, exact.exact, drafted.exact) == (None, True, False)
    assert (drafted.base, drafted.score) == pytest.approx((exact.base, exact.score), abs=1e-5)
    assert drafted.values.sum() == pytest.approx(drafted.score - drafted.base)
    stderr = np.array([chunk.stderr for chunk in drafted.chunks])
    assert (abs(drafted.values - exact.values) <= 1.96 * stderr).sum() >= 7
    assert drafted.values.tolist() == cw.explain(pair, TEXT).values.tolist()
    assert all(torch.equal(it, before[name]) for name, it in pair[0].state_dict().items())


@pytest.mark.parametrize(
    "options",
    [{"draft": False}, {"estimator": "kernel", "budget": 64}, {"tolerance": 0.01, "budget": 60}],
)
def test_some_settings_make_no_draft_pass(pair, monkeypatch, options):
    monkeypatch.delattr(PackedPass, "logits")
    assert cw.explain(pair, TEXT, **options).draft is None


def test_a_broken_draft_pass_is_dropped(pair, monkeypatch):
    own = PackedPass.logits
    monkeypatch.setattr(PackedPass, "logits", lambda *given: own(*given).flip(1))
    found, exact = cw.explain(pair, TEXT), cw.explain(pair, TEXT, estimator="exact")
    assert found.draft is None
    assert error(found.values, exact.values) < 0.2


def test_checks_stay_within_the_budget(pair):
    found = cw.explain(pair, TEXT, budget=40, tolerance=0)
    assert found.draft
    assert found.calls <= 40


@pytest.mark.parametrize("is_on_disk", [False, True])
def test_a_cache_keeps_drafts_apart_from_real_scores(pair, tmp_path, is_on_disk):
    cache = tmp_path / "cache" if is_on_disk else cw.Cache()
    first, second = (cw.explain(pair, TEXT, cache=cache) for _ in range(2))
    assert second.calls <= 6  # the self-check, and probes of a network that may have been trained
    assert (second.draft, second.values.tolist()) == (first.draft, first.values.tolist())
    after, fresh = (cw.explain(pair, TEXT, estimator="exact", cache=it) for it in (cache, None))
    assert after.calls >= fresh.calls - 6 - 5  # the ends and checks, and the flip
    assert after.values == pytest.approx(fresh.values, abs=1e-5)


def test_rounding_serves_deletion_too_unless_float32_is_asked_for(pair, monkeypatch, tmp_path):
    monkeypatch.setattr(transformer, "low_precision", lambda _: torch.bfloat16)
    assert cw.explain(pair, TEXT, removal="delete", tolerance=0.3).draft.endswith("in bfloat16")
    for part in pair:
        part.save_pretrained(tmp_path)
    model = cw.load_model(str(tmp_path), dtype="float32")
    assert cw.explain(model, TEXT, removal="delete", tolerance=0.3).draft is None
    assert cw.explain(model, TEXT).draft == "draft passes with runs of hidden tokens thinned"


def test_drafts_follow_a_model_that_is_trained_between_explanations(pair, monkeypatch):
    monkeypatch.setattr(drafts, "low_precision", lambda _: torch.bfloat16)
    model = cw.load_model(pair)
    cw.explain(model, TEXT, tolerance=0.3)
    pair[0].bert.encoder.layer[0].output.dense.weight.data *= 1.5
    later, fresh = (cw.explain(it, TEXT, tolerance=0.3) for it in (model, pair))
    assert later.draft
    assert later.values.tolist() == fresh.values.tolist()


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch lacks oneDNN")
def test_quick_products_give_the_plain_answers(monkeypatch):
    model, tokenizer = tiny()
    assert device.matmul_mode_for(model) is nullcontext
    inputs, own, made = tokenizer(TEXT), device._by_onednn, []
    monkeypatch.setattr(device, "_FEWEST_WEIGHTS", 1)
    monkeypatch.setattr(device, "_FEWEST_MULTIPLICATIONS", 1)
    monkeypatch.setattr(device, "_is_amd_with_avx512", lambda: True)
    monkeypatch.setattr(device, "_by_onednn", lambda *given: made.append(1) or own(*given))
    with device.matmul_mode_for(model)():
        found = logits(model, **inputs)
    assert found == pytest.approx(logits(model, **inputs), abs=1e-5)
    assert len(made) == 12
