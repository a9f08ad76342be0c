"""An adapter's folder is explained as PEFT's own model, and recorded as itself."""

import json

import peft
import pytest
import torch
import transformers as hf
from small import TEXT, network, saved, words

import chunkwise as cw
from chunkwise.models.masker import NOT_COUNTED


def trained(folder, config, kind="bert", auto=hf.AutoModelForSequenceClassification, **settings):
    """Return an adapted model, whose base is saved with no head unless it is a language model."""
    is_classifier = auto is hf.AutoModelForSequenceClassification
    saved(folder / "base", network(kind, hf.AutoModel if is_classifier else auto), words())
    model = peft.get_peft_model(auto.from_pretrained(folder / "base", **settings), config)
    for weight in model.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.3)
    return model.eval()


def lora(**settings):
    return peft.LoraConfig(**{"task_type": "SEQ_CLS", "target_modules": "all-linear"} | settings)


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("bert", lora()),
        ("distilbert", lora(exclude_modules=["pre_classifier"])),  # as PEFT 0.22 does unasked
        ("roberta", lora()),
        ("llama", lora()),
        ("bert", peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=2)),
    ],
    ids=["bert", "distilbert", "roberta", "llama", "prompt"],
)
def test_a_folder_gives_what_peft_gives(kind, config, tmp_path):
    model = trained(tmp_path, config, kind, num_labels=3)
    e = cw.explain(folder := saved(tmp_path / "adapter", model), TEXT, scale="probability")
    ids = torch.tensor([words().encode(TEXT)])
    own = model(input_ids=ids, attention_mask=torch.ones_like(ids)).logits.softmax(-1)[0].tolist()
    assert [outcome.probability for outcome in e.outcomes] == pytest.approx(own, abs=1e-5)
    assert e.model.name == str(folder)
    assert dict(e.model.details)["adapter of"] == str(tmp_path / "base")


def test_a_configuration_beside_it_names_the_labels(tmp_path):
    model = trained(tmp_path, lora(), id2label={0: "keep", 1: "refund", 2: "ask"})
    e = cw.explain(folder := saved(tmp_path / "adapter", model, model.config, words()), TEXT)
    assert (e.labels, e.model.name) == (("keep", "refund", "ask"), str(folder))


def test_a_language_models_adapter_answers_a_prompt(tmp_path):
    model = trained(tmp_path, lora(task_type="CAUSAL_LM"), "llama", hf.AutoModelForCausalLM)
    folder = saved(tmp_path / "adapter", model)
    for given in (folder, tmp_path / "base", (model, words())):
        with pytest.raises(cw.ChunkwiseError, match=r"prompt=.*labels="):
            cw.load_model(given)
    asking = {"prompt": "{text} query:", "labels": ["superb", "dull"]}
    named, own = (cw.load_model(it, **asking) for it in (folder, (model, words())))
    scores = [it.score([TEXT], NOT_COUNTED).values for it in (named, own)]
    assert (scores[0], named.info.name) == (pytest.approx(scores[1], abs=1e-4), str(folder))


def test_an_adapter_that_would_answer_wrongly_is_refused(tmp_path):
    def refused(folder, message, **changes):
        path = folder / "adapter_config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))
        with pytest.raises(cw.ChunkwiseError, match=message):
            cw.load_model(folder)

    refused(saved(tmp_path / "headless", trained(tmp_path, lora(task_type=None))), "Neither the")
    folder = saved(tmp_path / "adapter", model := trained(tmp_path, lora()))
    deeper = saved(tmp_path / "deeper", network(auto=hf.AutoModel, num_hidden_layers=2), words())
    refused(
        folder,
        "missing adapter keys",
        base_model_name_or_path=str(deeper),
        target_modules=["query"],
    )
    refused(folder, "base_model_name_or_path", base_model_name_or_path=str(tmp_path / "gone"))
    model.save_pretrained(tmp_path / "pickled", safe_serialization=False)
    refused(tmp_path / "pickled", "`allow_pickle=True`")
    assert cw.explain(cw.load_model(tmp_path / "pickled", allow_pickle=True), TEXT).values.any()
