"""Draft passes against the plain model, and what explaining with them leaves real."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from support import error
from tiny import logits, tiny

import chunkwise as cw
from chunkwise.explainers.text import game as text_game
from chunkwise.models.huggingface import device, transformer
from chunkwise.models.huggingface.network import Network
from chunkwise.models.huggingface.pooled import PooledClassifier, new_head
from chunkwise.models.masker import NOT_COUNTED, Declined
from chunkwise.text.document import Document
from chunkwise.text.outline import words

WORDS = ["good", "dull", "plot", "music", "long", "awful", "actors", "liked", "never", "again"]
TEXT = " ".join(
    " ".join(np.random.default_rng(at).choice(WORDS, 4 + 3 * at)).capitalize() + "."
    for at in range(8)
)


def pooled():
    model, tokenizer = tiny()
    return PooledClassifier(model.bert, new_head(16, 2, 0)).eval(), tokenizer


@pytest.fixture
def pair(monkeypatch):
    """A model that is drafted though it is small, on any processor.

    So narrow a network's scores move by a seventh of their spread in bfloat16, hence float16.
    """
    monkeypatch.setattr(text_game, "_SECONDS_WORTH_DRAFTS", 0)
    monkeypatch.setattr(transformer, "low_precision", lambda _: torch.float16)
    return tiny()


def both_ways(pair, removal="delete"):
    """With random words hidden: real and drafted scores, costs over the whole's, and masks."""
    model, spans = cw.load_model(pair), words(TEXT, Document.of(TEXT).parts[0])
    masks, masker = (
        np.random.default_rng(0).random((6, len(spans))) < 0.6,
        model.read(Document.of(TEXT)),
    )
    with model.borrowed():
        [draft] = masker.draft_passes(spans, removal)
        ways = masker.hide(spans, removal, masks), draft.hide(masks)
        real, drafted = (it.score(list(it.inputs), NOT_COUNTED).values for it in ways)
    return real, drafted, draft.costs(masks) / draft.costs(np.ones_like(masks)), masks


@pytest.mark.filterwarnings("ignore:The last layer")
@pytest.mark.parametrize("name", ["bert", "distilbert", "modernbert", "gpt2", "t5", None])
def test_any_architecture_is_drafted_closely(name, monkeypatch):
    monkeypatch.setattr(transformer, "low_precision", lambda _: torch.bfloat16)
    for removal in ("delete", "unk") if name in ("bert", None) else ("delete",):
        real, drafted, *_ = both_ways(tiny(name) if name else pooled(), removal)
        assert 1e-5 < error(drafted, real) < 0.06
        logits = torch.tensor(drafted)  # if they were rounded too, scores would tie
        assert (logits.bfloat16() != logits).any()


def test_deleted_tokens_cost_nothing(pair):
    *_, costs, masks = both_ways(pair)
    assert costs == pytest.approx((masks.sum(axis=1) + 10) / (masks.shape[1] + 10), abs=0.04)
    assert (both_ways(pair, "unk")[2] == 1).all()


@pytest.mark.parametrize("fault", [lambda out: out * torch.inf, lambda out: out.numpy()])
def test_a_pass_that_fails_when_rounded_is_made_in_full(pair, fault):
    pair[0].bert.pooler.register_forward_hook(
        lambda _, __, out: out if out.dtype == torch.float32 else fault(out)
    )
    real, drafted, *_ = both_ways(pair)
    assert drafted == pytest.approx(real, abs=1e-5)


def test_a_network_in_half_precision_has_no_draft(pair):
    with pytest.raises(Declined, match="does not compute in float32"):
        both_ways((pair[0].bfloat16(), pair[1]))


def test_the_score_baseline_and_flip_are_real_and_the_intervals_cover(pair):
    before = {name: weight.clone() for name, weight in pair[0].state_dict().items()}
    drafted, exact = cw.explain(pair, TEXT), cw.explain(pair, TEXT, estimator="exact")
    assert drafted.draft == "draft passes in float16"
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
    monkeypatch.delattr(Network, "rounded_logits")
    assert cw.explain(pair, TEXT, **options).draft is None


def test_a_broken_draft_pass_is_dropped(pair, monkeypatch):
    own = Network.rounded_logits
    monkeypatch.setattr(Network, "rounded_logits", lambda *given: own(*given)[:, ::-1])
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
    # A network that may have been trained is probed until three partial coalitions agree: that is
    # the self-check, the ends and one check both ways, and one more.
    assert second.calls <= 8 < first.calls / 3
    assert (second.draft, second.values.tolist()) == (first.draft, first.values.tolist())
    after, fresh = (cw.explain(pair, TEXT, estimator="exact", cache=it) for it in (cache, None))
    assert after.calls >= fresh.calls - 6 - 5  # the ends and checks, and the flip
    assert after.values == pytest.approx(fresh.values, abs=1e-5)


def test_rounding_serves_deletion_too_unless_float32_is_asked_for(pair, tmp_path):
    assert cw.explain(pair, TEXT, removal="delete", tolerance=0.3).draft.endswith("in float16")
    for part in pair:
        part.save_pretrained(tmp_path)
    model = cw.load_model(str(tmp_path), dtype="float32")
    assert cw.explain(model, TEXT, removal="delete", tolerance=0.3).draft is None


def test_drafts_follow_a_model_that_is_trained_between_explanations(pair):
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
    inputs, own, made = tokenizer(TEXT), device.onednn_linear, []
    monkeypatch.setattr(device, "_FEWEST_WEIGHTS", 1)
    monkeypatch.setattr(device, "_FEWEST_IF_NARROW", 1)
    monkeypatch.setattr(device, "_is_amd_with_avx512", lambda: True)
    monkeypatch.setattr(device, "onednn_linear", lambda *given: made.append(1) or own(*given))
    with device.matmul_mode_for(model)():
        found = logits(model, **inputs)
    assert found == pytest.approx(logits(model, **inputs), abs=1e-5)
    assert len(made) == 12
