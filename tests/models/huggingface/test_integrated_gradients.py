import numpy as np
import pytest
import torch
from captum.attr import IntegratedGradients, LayerIntegratedGradients
from support import error
from tiny import ARCHITECTURES, record_ids, tiny

import chunkwise as cw
from chunkwise.attribution.integrated_gradients import adaptive_integrals, gauss_legendre

TEXT = "The cast is superb. The plot drags."


def by_captum(pair, score):
    """Each sentence's sum, at 100 Gauss-Legendre steps."""
    model, tokenizer = pair
    encoded = tokenizer(TEXT, return_offsets_mapping=True, return_tensors="pt")
    ids, ends = encoded["input_ids"], encoded["offset_mapping"][0, :, 1]
    baseline = torch.where(ends > 0, tokenizer.unk_token_id, ids)
    method = LayerIntegratedGradients(
        lambda x: score(model(x).logits), model.get_input_embeddings()
    )
    tokens = method.attribute(ids, baseline, n_steps=100).sum(dim=-1)[0].detach()
    return [float(tokens[ends <= 19].sum()), float(tokens[ends > 19].sum())]


@pytest.mark.parametrize("architecture", [name for name in ARCHITECTURES if name != "bart"])
def test_both_rules_agree_with_captum(architecture):
    pair = tiny(architecture, **({"pad_token_id": 0} if architecture == "gpt2" else {}))
    truth = by_captum(pair, lambda logits: logits[:, 1] - logits[:, 0])
    fixed = cw.explain(pair, TEXT, method="ig", steps=100, label=1)
    assert error(fixed.values, truth) < 1e-3
    adaptive = cw.explain(pair, TEXT, method="ig", label=1)
    assert adaptive.converged
    assert error(adaptive.values, truth) < 0.02
    assert adaptive.for_label("LABEL_0").values == pytest.approx(-adaptive.values)


@pytest.mark.parametrize(
    ("scale", "score"),
    [
        ("logit", lambda logits: logits[:, 2]),
        ("probability", lambda logits: logits.softmax(dim=1)[:, 2]),
        ("log-odds", lambda logits: logits[:, 2] - logits[:, :2].logsumexp(dim=1)),
    ],
)
def test_each_scale_with_three_classes(scale, score):
    pair = tiny(num_labels=3)
    with torch.no_grad():
        e = cw.explain(pair, TEXT, method="ig", steps=100, label=2, scale=scale)
    assert error(e.values, by_captum(pair, score)) < 1e-3
    assert e.labels == ("LABEL_2",)
    assert e.to_html()


def test_zero_shot_gradients_are_complete():
    pair = tiny(id2label={0: "entailment", 1: "neutral", 2: "contradiction"})
    model = cw.load_model(pair, candidate_labels=["film", "food", "sport"])
    e, shapley = cw.explain(model, TEXT, method="ig"), cw.explain(model, TEXT)
    assert e.values.sum() == pytest.approx(shapley.values.sum(), rel=0.01)


def test_batches_do_not_grow_with_the_steps():
    model, _ = pair = tiny(max_position_embeddings=4096, num_hidden_layers=1)
    sizes = []
    model.classifier.register_forward_hook(lambda _m, _i, output: sizes.append(len(output)))
    seen = record_ids(model)
    e = cw.explain(
        cw.load_model(pair, window=4096), "Routine clause. " * 1334, method="ig", steps=5
    )
    assert max(sizes) == 1
    assert e.calls == len(seen) <= 16
    assert len(seen[0]) > 4000


def test_too_few_steps_are_flagged_and_not_rescaled():
    e = cw.explain(tiny(initializer_range=1.0), TEXT, method="ig", steps=4)
    assert not e.converged
    assert "did not converge" in e.notes[0]
    assert e.values.sum() != pytest.approx(e.score - e.base, rel=0.01)


def test_an_encoder_decoder_is_sent_to_shap():
    with pytest.raises(cw.ChunkwiseError, match='use `method="shap"`'):
        cw.explain(tiny("bart"), TEXT, method="ig")


@pytest.mark.parametrize("architecture", ["longformer", "xlnet"])
def test_a_network_that_pads_or_transposes_its_tokens(architecture):
    model, tokenizer = pair = tiny(architecture)
    encoded = tokenizer(TEXT, return_offsets_mapping=True, return_tensors="pt")
    ends = encoded.pop("offset_mapping")[0, :, 1]
    ids, embed = encoded.pop("input_ids"), model.get_input_embeddings()
    baseline = torch.where(ends > 0, tokenizer.unk_token_id, ids)
    if architecture == "longformer":  # which it works out from the ids, where it has them
        encoded["global_attention_mask"] = (torch.arange(len(ends)) == 0).long()[None]

    def score(vectors):
        others = {name: row.expand(len(vectors), -1) for name, row in encoded.items()}
        logits = model(inputs_embeds=vectors, **others).logits
        return logits[:, 1] - logits[:, 0]

    # As many steps as tokens, so that a batch's shape cannot say which way round it is.
    steps = len(ends)
    tokens = IntegratedGradients(score).attribute(embed(ids), embed(baseline), n_steps=steps)
    tokens = tokens.sum(dim=-1)[0].detach()
    truth = [float(tokens[ends <= 19].sum()), float(tokens[ends > 19].sum())]
    assert error(cw.explain(pair, TEXT, method="ig", steps=steps, label=1).values, truth) < 1e-3


@pytest.mark.parametrize("obstacle", ["detached", "reversed"])
def test_gradients_that_cannot_be_followed_are_sent_to_shap(obstacle):
    model, _ = pair = tiny()
    embeddings = model.get_input_embeddings()
    if obstacle == "detached":
        embeddings.register_forward_hook(lambda _m, _i, output: output.detach())
    else:
        embeddings.register_forward_pre_hook(lambda _m, given: given[0].flip(1))
    with pytest.raises(cw.ChunkwiseError, match='use `method="shap"`') as refusal:
        cw.explain(pair, TEXT, method="ig")
    assert "tokenizer" not in str(refusal.value)


def step_and_ramp(points):
    """Player 0 makes a steep step of height 2 part-way along; player 1 rises evenly to 1."""
    step = np.tanh(500 * (points - 0.37))
    return step + points, np.column_stack([500 * (1 - step**2), np.ones(len(points))])


def test_a_steep_step_is_found_where_the_fixed_rule_misses_it():
    steps = []

    def counted(points):
        steps.extend(points)
        return step_and_ramp(points)

    *_, found = adaptive_integrals(counted, np.arange(2), 300, 0.01)
    assert found.values == pytest.approx([2, 1], rel=0.01)
    assert len(steps) == len(set(steps)) < 60
    assert not gauss_legendre(step_and_ramp, 60, 3.0).settled(np.arange(2), 0.01)
    *_, cut_short = adaptive_integrals(step_and_ramp, np.arange(2), 18, 0.01)
    assert not cut_short.settled(np.arange(2), 0.01)


def test_values_must_settle_even_where_their_errors_cancel():
    def cancelling(points):
        wave = 20 * np.cos(20 * points)
        return points, np.column_stack([wave + 1, -wave])

    *_, found = adaptive_integrals(cancelling, np.arange(2), 300, 0.001)
    assert found.values == pytest.approx([np.sin(20) + 1, -np.sin(20)], abs=0.003)
