"""What cannot be explained gets advice that fits it."""

import pytest

import chunkwise as cw


@pytest.mark.parametrize(
    ("files", "given", "advice"),
    [
        (["m.GGUF"], "m.GGUF", "llama.cpp or Ollama"),
        (["m.gguf", "config.json"], "", "llama.cpp or Ollama"),
        (["MLmodel", "model.pkl"], "", "--protocol mlflow"),
        (["config.cfg", "meta.json"], "", "spaCy"),
        (["saved_model.pb"], "", "TensorFlow"),
        (["best.pt"], "best.pt", "torch checkpoint"),
        (["model_head.pkl", "model.safetensors"], "", "SetFit model, whose head is a pickle"),
        (["a.onnx", "b.onnx"], "", "'a.onnx' and 'b.onnx'; give the path"),
    ],
)
def test_files_of_other_kinds(files, given, advice, tmp_path):
    for name in files:
        (tmp_path / name).write_text("{}")
    with pytest.raises(cw.ChunkwiseError, match=advice):
        cw.load_model(tmp_path / given)
