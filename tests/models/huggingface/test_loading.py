"""Models by name and by folder, and what goes wrong with each."""

import json

import pytest
import torch
import transformers as hf
from support import REVIEW, REVIEW_VALUES, keywords
from tiny import tiny

import chunkwise as cw


def saved(folder, model, tokenizer=None):
    for part in filter(None, (model, tokenizer)):
        part.save_pretrained(folder)
    return folder


def test_a_folder_gives_what_the_objects_give(tmp_path):
    pair = tiny()
    e = cw.explain(saved(tmp_path, *pair), REVIEW)
    assert e.outcomes == cw.explain(pair, REVIEW).outcomes
    assert e.model.name == str(tmp_path)


def test_a_named_model_may_run_in_lower_precision(tmp_path):
    folder = saved(tmp_path, *tiny())
    full, half = (cw.explain(cw.load_model(folder, dtype=it), REVIEW) for it in (None, "bfloat16"))
    assert [dict(e.model.details)["dtype"] for e in (full, half)] == ["float32", "bfloat16"]
    assert half.values == pytest.approx(full.values, abs=0.1)
    with pytest.raises(cw.ChunkwiseError, match="`dtype=` does not apply to a loaded"):
        cw.load_model(tiny(), dtype=torch.bfloat16)
    with pytest.raises(cw.ChunkwiseError, match="Did you mean 'bfloat16'"):
        cw.load_model(folder, dtype="bfloat")


def test_a_hub_model_records_its_commit(demo_model):
    assert len(demo_model.info.revision) == 40


def test_a_model_without_a_trained_head_is_refused(tmp_path):
    model, tokenizer = tiny()
    saved(tmp_path, model.bert, tokenizer)
    fresh = hf.AutoModelForSequenceClassification.from_pretrained(tmp_path)
    for given in (tmp_path, (fresh, tokenizer)):
        with pytest.raises(cw.ChunkwiseError, match="no trained head"):
            cw.load_model(given)
    with pytest.raises(cw.ChunkwiseError, match="no head"):
        cw.explain((model.bert, tokenizer), REVIEW)
    with pytest.raises(cw.ChunkwiseError, match="needs its tokenizer"):
        cw.load_model(model)
    torch.nn.init.normal_(fresh.classifier.bias)  # as fine-tuning would
    assert cw.explain((fresh, tokenizer), REVIEW).values.any()


@pytest.mark.parametrize("template", ["This {topic} is {}.", "It is {{}}.", "{} or {}."])
def test_a_zero_shot_template_with_an_unfilled_slot_is_refused(template):
    pair = tiny(id2label={0: "contradiction", 1: "entailment"})
    with pytest.raises(cw.InputError, match="nothing else in braces"):
        cw.load_model(pair, candidate_labels=["a", "b"], hypothesis_template=template)
    model = cw.load_model(pair, candidate_labels=["a", "{b}"], hypothesis_template="{{It}} is {}.")
    assert model.template.hypotheses == ("{It} is a.", "{It} is {b}.")


def test_incomplete_folders_are_refused(tmp_path):
    with pytest.raises(cw.ChunkwiseError, match="no model folder"):
        cw.load_model(tmp_path / "absent")
    with pytest.raises(cw.ChunkwiseError, match=r"no config\.json"):
        cw.load_model(tmp_path)
    with pytest.raises(cw.ChunkwiseError, match="tokenizer"):
        cw.load_model(saved(tmp_path, tiny()[0]))


def test_pickled_weights_need_permission(tmp_path):
    model, _ = pair = tiny()
    (saved(tmp_path, *pair) / "model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(cw.ChunkwiseError, match="`allow_pickle=True`"):
        cw.load_model(tmp_path)
    e = cw.explain(cw.load_model(tmp_path, allow_pickle=True), REVIEW)
    assert e.outcomes == cw.explain(pair, REVIEW).outcomes


def test_a_configuration_beside_weights_of_another_format_gets_advice(tmp_path):
    (saved(tmp_path, *tiny()) / "model.safetensors").rename(tmp_path / "model.gguf")
    with pytest.raises(cw.ChunkwiseError, match="For another format, such as GGUF"):
        cw.load_model(tmp_path)


def test_a_repositorys_own_code_never_runs(tmp_path):
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(cw.ChunkwiseError, match="its own code"):
        cw.load_model(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cuda:99"}, "not available"),
        ({"window": 4096}, "at most 512"),
        ({"candidate_labels": ["a", "b"]}, "no entailment label"),
        ({"timeout": 5}, "does not apply"),
    ],
)
def test_bad_options_for_a_transformer(options, message):
    with pytest.raises(cw.ChunkwiseError, match=message):
        cw.load_model(tiny(), **options)


def test_a_function_may_return_a_tensor_with_a_gradient():
    def model(texts):
        return torch.tensor(keywords(texts), requires_grad=True)

    assert cw.explain(model, REVIEW).values == pytest.approx(REVIEW_VALUES)
