"""Models that are known by their files or their class, and advice on those that cannot be used."""

import inspect
import logging
import os
from functools import partial
from pathlib import Path
from typing import Any

from chunkwise.errors import ModelError, listed, needing
from chunkwise.models import sklearn
from chunkwise.models.base import TextModel
from chunkwise.models.options import ModelOptions

_WRAP_IT = (
    "load it yourself, and pass a function of a list of texts (on the command line, "
    "package.module:function)"
)
# By a file's name or ending, alone or in a folder: what it is, and what to do.
_ADVICE = {
    ".gguf": (
        "a GGUF language model; serve it with llama.cpp or Ollama, and give the server's URL with "
        '--protocol openai (protocol="openai"), a prompt and labels'
    ),
    "MLmodel": (
        "an MLflow model; serve it with `mlflow models serve`, and give the server's URL with "
        '--protocol mlflow (protocol="mlflow")'
    ),
    "config.cfg": f"a spaCy pipeline; {_WRAP_IT} that returns each one's cats",
    "openvino_model.xml": f"an OpenVINO model; give the original, or {_WRAP_IT}",
    ".ftz": f"a fastText model; {_WRAP_IT}",
    **dict.fromkeys(
        [".keras", ".h5", ".tflite", "saved_model.pb"], f"a TensorFlow or Keras model; {_WRAP_IT}"
    ),
    **dict.fromkeys([".pt", ".pth", ".ckpt"], f"a torch checkpoint; {_WRAP_IT}"),
}


def from_path(name: str, options: ModelOptions) -> TextModel | None:
    """Return None for what is best left to transformers."""
    path = Path(os.path.expanduser(name))
    files = sorted(path.glob("*")) if os.path.isdir(path) else [path] * os.path.isfile(path)
    if head := next((it for it in files if it.name == "model_head.pkl"), None):
        if not options.allow_pickle:
            raise ModelError(
                f"{name} is a SetFit model, whose head is a pickle, which can run any code. If you "
                "trust it, pass --allow-pickle (allow_pickle=True)."
            )
        with needing("A SetFit model", "sentence-transformers"):
            from chunkwise.models.encoders import from_setfit_folder

        return from_setfit_folder(name, head, options)
    is_pickled = any(it.match("*_model*.bin") and "openvino" not in it.name for it in files)
    if any(it.suffix == ".safetensors" for it in files) or (is_pickled and options.allow_pickle):
        return None
    if graphs := [it for it in (*files, *sorted(path.glob("onnx/*"))) if it.suffix == ".onnx"]:
        return _onnx(name, graphs, options)
    for mark, advice in {} if is_pickled else _ADVICE.items():
        if any(mark in (file.name, file.suffix.lower()) for file in files):
            raise ModelError(f"{name} is {advice}.")
    return None


def from_object(model: Any, name: str | None, options: ModelOptions) -> TextModel | None:
    """Return None for any object but a sentence encoder's classifier."""
    parts = model if isinstance(model, tuple) and len(model) == 2 else (model,)
    heads = [it for it in parts if sklearn.is_estimator(it) and not _is_encoder(it)]
    encoder = next(filter(_is_encoder, (*parts, *_held_by_first_step(model))), None)
    is_setfit = _is_encoder(getattr(model, "model_body", None)) and hasattr(model, "model_head")
    if not (is_setfit or (encoder is not None and heads)):
        for part in parts:
            _refuse_lookalikes(part)
        return None
    from chunkwise.models import encoders

    if is_setfit:
        return encoders.from_setfit(model, name, options)
    load = encoders.from_pair if len(parts) == 2 else encoders.from_pipeline
    return load(encoder, heads[0], name, options)


def _onnx(name: str, graphs: list[Path], options: ModelOptions) -> TextModel:
    chosen = [it for it in graphs if it.name == "model.onnx"] or graphs
    if len(chosen) > 1 and chosen[0].name != "model.onnx":
        names = listed(it.name for it in graphs)
        raise ModelError(f"{name} holds {names}; give the path of the one to explain.")
    if options.prompt is not None:
        raise ModelError(f"{name} is in ONNX, which cannot be prompted here; give the original.")
    logging.getLogger("transformers").addFilter(_is_not_about_torch)
    with needing("An ONNX model", "onnxruntime", "transformers"):
        from chunkwise.models.huggingface.onnx import onnx_model

    return onnx_model(name, chosen[0], options)


def _is_not_about_torch(record: logging.LogRecord) -> bool:
    """Without torch, transformers warns on import that no model will be available."""
    return "PyTorch was not found" not in str(record.msg)


def _is_a(thing: object, package: str, *classes: str) -> bool:
    """Test without importing the package, which may take seconds or be absent."""
    kinds = (it for it in type(thing).__mro__ if it.__module__.split(".")[0] == package)
    return any(kind.__name__ in classes for kind in kinds)


def _is_encoder(thing: object) -> bool:
    return _is_a(thing, "sentence_transformers", "SentenceTransformer")


def _held_by_first_step(model: object) -> list[object]:
    """A pipeline's first step may keep an encoder, its ``encode``, or a function that calls it."""
    steps = getattr(model, "steps", None) if _is_a(model, "sklearn", "Pipeline") else None
    held = list(getattr(steps[0][1], "__dict__", {}).values()) if steps else []
    held = [it.func if isinstance(it, partial) else it for it in held]
    for function in list(filter(inspect.isfunction, held)):
        outer = inspect.getclosurevars(function)
        held += [*outer.nonlocals.values(), *outer.globals.values()]
    return [it.__self__ if inspect.ismethod(it) else it for it in held]


def _refuse_lookalikes(model: object) -> None:
    if _is_encoder(model):
        raise ModelError(
            "A SentenceTransformer gives embeddings, and not labels. Fit a scikit-learn classifier "
            "on them and pass (encoder, classifier), or use a SetFit model."
        )
    if _is_a(model, "sentence_transformers", "CrossEncoder"):
        raise ModelError(
            "Give a CrossEncoder's name or folder, or pass (its.model, its.tokenizer)."
        )
    if _is_a(model, "onnxruntime", "InferenceSession") or _is_a(model, "optimum", "ORTModel"):
        raise ModelError(
            "Give an ONNX model as its folder or its .onnx file, with config.json and the "
            "tokenizer beside it; or wrap it in a function of a list of texts."
        )
