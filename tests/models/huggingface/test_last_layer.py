"""The shortened last layer gives the plain model's answers, or is not used."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import REVIEW
from tiny import plain_logits, tiny

import chunkwise as cw
from chunkwise.models.huggingface.last_layer import LastLayer
from chunkwise.text.document import Document


def why_not(pair):
    model = cw.load_model(pair)
    with model.borrowed():
        [use] = model.read(Document.of(REVIEW)).shortcuts()
    assert (use.name, use.used) == ("last layer", use.reason is None)
    return use.reason


@pytest.mark.parametrize(
    "architecture", ["bert", "distilbert", "roberta", "xlm-roberta", "electra"]
)
def test_padded_batches_score_as_in_the_plain_model(architecture):
    model, tokenizer = tiny(architecture)
    for name, weight in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(weight, std=0.3)
    inputs = tokenizer([REVIEW, "So good."], padding=True, return_tensors="pt")
    with torch.no_grad():
        plain = model(**inputs).logits
        with LastLayer.checked(model).in_place(inputs["attention_mask"]):
            assert model.base_model(**inputs)[0].shape[1] == 1
            assert model(**inputs).logits.numpy() == pytest.approx(plain.numpy(), abs=1e-5)
        assert torch.equal(model(**inputs).logits, plain)


def test_a_layer_that_works_otherwise_is_run_as_it_is():
    model, tokenizer = tiny()
    model.bert.encoder.layer[-1].attention.self.scaling *= 3
    assert "differed from the network's own" in why_not((model, tokenizer))
    assert cw.explain((model, tokenizer), REVIEW).exact


def test_other_architectures_and_hooked_models_are_run_as_they_are():
    assert "architecture modernbert" in why_not(tiny("modernbert"))
    model, _ = pair = tiny()
    assert why_not(pair) is None
    model.bert.register_forward_hook(lambda *_: None)
    assert "has a hook" in why_not(pair)


def test_threads_may_share_a_model_with_each_other_and_its_owner():
    pair = tiny()
    model, texts = cw.load_model(pair), [REVIEW, "So good. A bit dull.", "Dull. Long. Awful."] * 2

    def explained(text):
        return cw.explain(model, text, removal="delete").values.tolist()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(explained, texts)) == list(map(explained, texts))
        with LastLayer.checked(pair[0]).in_place(torch.ones(7, 7)):
            meanwhile = pool.submit(plain_logits, pair, REVIEW).result()
    assert meanwhile.tolist() == plain_logits(pair, REVIEW).tolist()
