"""Models as training, adapters and quantization leave them."""

from copy import deepcopy

import numpy as np
import peft
import pytest
import torch
import transformers as hf
from support import brute_force
from tiny import log_odds, plain_logits, tiny

import chunkwise as cw
from chunkwise.models.huggingface.shared_encoder import sharing_encoders, untrained_copy

SENTENCES = ["The cast is superb.", "The plot drags on.", "I left.", "Why not?"]
TEXT = " ".join(SENTENCES)
ADAPTERS = {
    "lora": lambda: peft.LoraConfig(task_type="SEQ_CLS"),
    "prompt": lambda: peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=4),
}
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(quantiz|fan_in_fan_out|pin_memory)",
    "ignore:(The model did not read|The checkpoint was saved as)",
)


def by_single_calls(pair, sentences=SENTENCES):
    """Shapley values over the owner's calls, each on one text with sentences deleted."""

    def value(kept):
        text = "".join(" " * bool(at) + each for at, each in enumerate(sentences) if at in kept)
        return log_odds(plain_logits(pair, text), 1)

    return brute_force(value, len(sentences))


def with_trainer(model, tokenizer, folder, **settings):
    examples = [{**tokenizer("Good."), "label": label} for label in (0, 1, 1)]
    quiet = {"report_to": [], "save_strategy": "no", "disable_tqdm": True, "use_cpu": True}
    arguments = hf.TrainingArguments(folder, max_steps=2, **quiet, **settings.pop("arguments", {}))
    hf.Trainer(model, arguments, train_dataset=examples, **settings).train()
    return model.eval()


def own_loss(outputs, labels, **_):
    return torch.nn.functional.cross_entropy(outputs.logits, labels)


def with_own_loop(model, tokenizer, fused=False):
    optimizer = torch.optim.AdamW([w for w in model.parameters() if w.requires_grad], fused=fused)
    inputs, labels = tokenizer("Good.", return_tensors="pt"), torch.tensor([1])
    (model(**inputs, labels=labels).loss if fused else own_loss(model(**inputs), labels)).backward()
    optimizer.step()
    optimizer.zero_grad()
    return model


def headless(architecture, folder):
    """Return a tokenizer, and a function that loads a checkpoint under a new head."""
    model, tokenizer = tiny(architecture, pad_token_id=0)
    model.base_model.save_pretrained(folder / "base")
    load = hf.AutoModelForSequenceClassification.from_pretrained
    return tokenizer, lambda **settings: load(folder / "base", **settings)


def assert_refused(model, tokenizer):
    with pytest.raises(cw.ChunkwiseError, match="no trained head"):
        cw.load_model((model, tokenizer))


def assert_explained(*pair):
    e = cw.explain(pair, "Good. Long.", label=1)
    assert e.score == pytest.approx(log_odds(plain_logits(pair, "Good. Long."), 1), abs=1e-4)


def test_a_model_straight_from_a_trainer_in_mixed_precision(tmp_path, monkeypatch):
    monkeypatch.setenv(
        "ACCELERATE_MIXED_PRECISION", "bf16"
    )  # or Trainer's setting would outlive us
    model, tokenizer = pair = tiny()
    with_trainer(*pair, tmp_path, arguments={"bf16": True})
    forward, own = model.forward, plain_logits(pair, TEXT)
    assert torch.tensor(own).bfloat16().tolist() == own.tolist()
    for given in (pair, hf.pipeline("text-classification", model=model, tokenizer=tokenizer)):
        e = cw.explain(given, TEXT, removal="delete", label=1)
        assert e.score == pytest.approx(log_odds(own, 1), abs=1e-5)
        assert e.values == pytest.approx(by_single_calls(pair), abs=0.02)
    assert model.forward is forward


def cautions_on(*pair):
    return " ".join(cw.load_model(pair).traits.cautions)


@pytest.mark.parametrize("architecture", ["distilbert", "modernbert", "xlnet"])
def test_a_new_head_is_refused_until_it_is_trained(architecture, tmp_path):
    tokenizer, load = headless(architecture, tmp_path)
    assert_refused(load(), tokenizer)
    assert_refused(load(dtype="bfloat16", problem_type="multi_label_classification"), tokenizer)
    for fused in (False, True):
        assert_explained(trained := with_own_loop(load(), tokenizer, fused), tokenizer)
        assert cautions_on(trained, tokenizer) == ""


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_a_decoders_new_head_is_said_to_be_new(architecture, tmp_path):
    """It has no bias to tell by, so only the configuration shows anything."""
    tokenizer, load = headless(architecture, tmp_path)
    for model in (load(), deepcopy(load()), load(problem_type="multi_label_classification")):
        assert "head was added when it was loaded" in cautions_on(model, tokenizer)
    trained, rescaled = with_trainer(load(), tokenizer, tmp_path), load()
    rescaled.score.weight.data *= 5
    for model in (trained, rescaled):
        assert cautions_on(model, tokenizer) == ""
    assert_explained(by_own_loss := with_own_loop(load(), tokenizer), tokenizer)
    by_own_loss.save_pretrained(tmp_path / "saved")
    assert cautions_on(by_own_loss, tokenizer) == ""


@pytest.mark.parametrize("architecture", ["distilbert", "roberta"])
def test_a_new_head_that_was_saved_is_named_by_every_route(architecture, tmp_path, command):
    tokenizer, load = headless(architecture, tmp_path)
    for part in (load(num_labels=3), tokenizer):
        part.save_pretrained(folder := tmp_path / "saved")
    again = hf.AutoModelForSequenceClassification.from_pretrained(folder)
    pipeline = hf.pipeline("text-classification", model=again, tokenizer=tokenizer)
    for given in (folder, (again, tokenizer), pipeline):
        with pytest.warns(cw.ChunkwiseWarning, match="looks untrained"):
            assert "looks untrained" in cw.explain(given, "Good. Long.").notes[0]
    assert "untrained" in command("explain", "Good. Long.", "--model", folder)[1]
    assert cautions_on(with_own_loop(again, tokenizer), tokenizer) == ""


@pytest.mark.parametrize(
    "size", [{"num_labels": 5}, {"num_labels": 1, "problem_type": "regression"}]
)
def test_a_head_that_was_resized_is_named(size, tmp_path):
    model, tokenizer = tiny("distilbert")
    model.save_pretrained(tmp_path)
    resized = type(model).from_pretrained(tmp_path, ignore_mismatched_sizes=True, **size)
    assert "ignore_mismatched_sizes" in cautions_on(resized, tokenizer)
    assert "looks untrained" in cautions_on(
        torch.ao.quantization.quantize_dynamic(resized, {torch.nn.Linear}), tokenizer
    )


def test_trained_heads_with_no_bias_are_not_called_untrained(demo_model):
    ranker = cw.load_model("cross-encoder/ms-marco-MiniLM-L6-v2")
    assert not ranker.network.module.classifier.bias.any()  # its loss compared pairs
    assert (ranker.traits.cautions, demo_model.traits.cautions) == ((), ())

    fitted_elsewhere, tokenizer = tiny()
    torch.nn.init.normal_(fitted_elsewhere.classifier.weight, std=2)
    torch.nn.init.zeros_(fitted_elsewhere.classifier.bias)
    assert cautions_on(fitted_elsewhere, tokenizer) == ""

    decoder, tokenizer = tiny("gpt2", architectures=["GPT2ForSequenceClassification"])
    assert cautions_on(peft.get_peft_model(decoder, ADAPTERS["lora"]()), tokenizer) == ""


@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize("architecture", ["bert", "gpt2"])
def test_an_adapter_is_refused_until_it_is_trained(architecture, adapter, tmp_path):
    tokenizer, load = headless(architecture, tmp_path)
    model = peft.get_peft_model(load(), ADAPTERS[adapter]())
    assert_refused(model, tokenizer)
    assert_explained(with_own_loop(model, tokenizer).eval(), tokenizer)
    model.save_pretrained(tmp_path / "adapter")
    again = peft.PeftModel.from_pretrained(load(), tmp_path / "adapter")
    assert_explained(again, tokenizer)
    if adapter == "lora":
        assert_explained(again.merge_and_unload(), tokenizer)


@pytest.mark.parametrize("architecture", ["bert", "gpt2"])
def test_an_adapter_saved_without_its_head_is_refused_once_loaded(architecture, tmp_path):
    tokenizer, load = headless(architecture, tmp_path)
    model = with_own_loop(peft.get_peft_model(load(), peft.LoraConfig()), tokenizer)
    assert_explained(model.eval(), tokenizer)
    model.save_pretrained(tmp_path / "adapter")
    assert_refused(peft.PeftModel.from_pretrained(load(), tmp_path / "adapter"), tokenizer)


@pytest.mark.parametrize(
    ("architecture", "adapter", "window"),
    [("roberta", "lora", 14), ("roberta", "prompt", 10), ("bert", "prompt", 12)],
)
def test_a_long_text_fills_the_positions_that_an_adapter_leaves(architecture, adapter, window):
    base, tokenizer = tiny(architecture, max_position_embeddings=16)
    model, _ = pair = peft.get_peft_model(base, ADAPTERS[adapter]()).eval(), tokenizer
    trainable = [weight.requires_grad for weight in model.parameters()]
    plain = plain_logits(pair, TEXT, truncation=True, max_length=window)
    with pytest.raises((IndexError, RuntimeError)):
        plain_logits(pair, TEXT, truncation=True, max_length=window + 1)
    for method in ("shap", "ig"):
        e = cw.explain(pair, TEXT, label=1, method=method)
        assert e.score == pytest.approx(log_odds(plain, 1), abs=1e-5)
        assert e.base + e.values.sum() == pytest.approx(e.score, abs=0.02)
        assert e.unread
    assert [weight.requires_grad for weight in model.parameters()] == trainable


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_an_adapters_untrained_copy_has_a_head_of_its_own(adapter):
    base, tokenizer = tiny()
    trained = cw.load_model((peft.get_peft_model(base, ADAPTERS[adapter]()).eval(), tokenizer))
    models = {"trained": trained, "untrained": untrained_copy(trained, seed=1)}
    scores = []
    for name, (model, _) in sharing_encoders(models).items():
        scores.append(cw.explain(model, "Good. Long.", label=1).score)
        own = plain_logits((models[name].network.module, tokenizer), "Good. Long.")
        assert scores[-1] == pytest.approx(log_odds(own, 1), abs=1e-5)
    assert abs(scores[0] - scores[1]) > 0.01


@pytest.mark.parametrize("architecture", ["bart", "t5"])
def test_an_end_token_in_the_text(architecture):
    pair, sentences = tiny(architecture), ["It is</s> so.", "It is not so.", "We left."]
    text = " ".join(sentences)
    ids = pair[1](text)["input_ids"]
    assert ids.count(pair[1].eos_token_id) == 2
    e = cw.explain(pair, text, label=1)
    assert e.score == pytest.approx(log_odds(plain_logits(pair, text), 1), abs=1e-5)
    alone = cw.explain(cw.load_model(pair, batch_size=1), text, label=1)
    assert e.values == pytest.approx(alone.values, abs=1e-5)
    deleted = cw.explain(pair, text, label=1, removal="delete")
    assert deleted.values == pytest.approx(by_single_calls(pair, sentences), abs=1e-4)


@pytest.mark.parametrize("layers", [{torch.nn.Linear}, {"bert.encoder.layer.1.output"}])
def test_dynamic_int8_is_scored_one_text_at_a_time(layers):
    model, tokenizer = tiny()
    pair = torch.ao.quantization.quantize_dynamic(model, layers), tokenizer
    truth = by_single_calls(pair)
    assert np.abs(truth - by_single_calls((model, tokenizer))).max() > 1e-4
    e = cw.explain(pair, TEXT, removal="delete", label=1)
    assert e.values == pytest.approx(truth, abs=1e-6)
    assert e.exact
    with pytest.raises(cw.ChunkwiseError, match='use `method="shap"`'):
        cw.explain(pair, TEXT, method="ig")


def test_a_quantized_head_that_was_never_trained_is_refused(tmp_path):
    tokenizer, load = headless("bert", tmp_path)
    assert_refused(torch.ao.quantization.quantize_dynamic(load(), {torch.nn.Linear}), tokenizer)
