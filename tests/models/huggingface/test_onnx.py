"""An ONNX export is explained as its original is, and as ONNX Runtime answers."""

import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from onnxruntime.quantization import quantize_dynamic
from small import SENTENCES, TEXT, network, saved, words
from support import brute_force, in_a_process

import chunkwise as cw

pytestmark = pytest.mark.filterwarnings("ignore")
INPUTS = ["input_ids", "attention_mask", "token_type_ids"]
MODEL = network(id2label={0: "keep", 1: "refund"})


class Exported(torch.nn.Module):
    def __init__(self, ending):
        super().__init__()
        self.model, self.ending = MODEL, ending

    def forward(self, *inputs):
        named = dict(zip(INPUTS, inputs, strict=True))
        return self.ending(self.model(**named, output_hidden_states=True))


def export(folder, ending=lambda it: it.logits, output="logits", width=None, file="model.onnx"):
    sample = words()(["It ends."], padding="max_length", max_length=width or 9, return_tensors="pt")
    axes = None if width else {name: {0: "texts", 1: "tokens"} for name in INPUTS}
    (path := saved(folder, MODEL.config, words()) / file).parent.mkdir(exist_ok=True)
    names = {"input_names": INPUTS, "output_names": [output], "dynamic_axes": axes}
    inputs = tuple(sample[name] for name in INPUTS)
    torch.onnx.export(Exported(ending).eval(), inputs, path, dynamo=False, **names)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return export(tmp_path_factory.mktemp("onnx"))


def assert_as_the_original(given, text=TEXT, window=None):
    original = cw.load_model((MODEL, words()), window=window)
    e, own = cw.explain(given, text), cw.explain(original, text)
    assert (e.labels, e.unread, e.model.name) == (("keep", "refund"), own.unread, str(given))
    assert [e.score, *e.values] == pytest.approx([own.score, *own.values], abs=1e-4)


@pytest.mark.parametrize("text", [TEXT, (TEXT, "It ends."), "The cast is the plot " * 20 + TEXT])
def test_a_folder_is_explained_as_its_original(folder, text):
    assert_as_the_original(folder, text)


def test_an_export_of_fixed_width_that_ends_in_a_softmax(tmp_path):
    export(tmp_path, lambda it: it.logits.softmax(-1), "out", width=14, file="onnx/net.onnx")
    assert_as_the_original(tmp_path, window=14)


def test_dynamic_int8_is_explained_as_it_answers_one_text(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    quantize_dynamic(folder / "model.onnx", file := tmp_path / "model_int8.onnx")
    session = onnxruntime.InferenceSession(file)

    def margin(*texts):
        [logits] = session.run(None, dict(words()(list(texts), padding=True, return_tensors="np")))
        return logits[0, 1] - logits[0, 0]

    assert margin("It ends.") != pytest.approx(margin("It ends.", TEXT), abs=1e-3)
    truth = brute_force(lambda kept: margin(" ".join(SENTENCES[at] for at in sorted(kept))), 4)
    e = cw.explain(file, TEXT, removal="delete", label="refund", estimator="exact")
    assert (e.values, e.noise) == (pytest.approx(truth, abs=1e-5), 0)
    assert dict(e.model.details)["file"] == "model_int8.onnx"
    with pytest.raises(cw.ChunkwiseError, match=r"its folder or its \.onnx file"):
        cw.load_model(session)


def test_graphs_that_are_no_classifiers(tmp_path):
    export(tmp_path, lambda it: it.hidden_states[-1], "last_hidden_state")
    with pytest.raises(cw.ChunkwiseError, match=r"no trained head.*'last_hidden_state'"):
        cw.load_model(tmp_path)
    (tmp_path / "model.onnx").write_bytes(np.arange(99).tobytes())
    with pytest.raises(cw.ChunkwiseError, match="export it again"):
        cw.load_model(tmp_path)
    (tmp_path / "config.json").unlink()
    with pytest.raises(cw.ChunkwiseError, match=r"no config\.json beside"):
        cw.load_model(tmp_path)


@pytest.mark.slow
def test_torch_is_not_needed(folder):
    script = "import sys; sys.modules['torch'] = None; from chunkwise.cli import main; main()"
    ran = in_a_process("-c", script, "explain", TEXT, "--model", folder, "--json")
    assert (ran.returncode, ran.stderr) == (0, "")
    assert cw.Explanation.from_json(ran.stdout).values == pytest.approx(
        cw.explain(folder, TEXT).values
    )
