"""What a model's folder holds, seen without importing transformers, which is slow or absent."""

import os
from pathlib import Path

from chunkwise.errors import ModelError

ADAPTER_CONFIG = "adapter_config.json"
SETFIT_HEAD = "model_head.pkl"
FOR_OTHER_FORMATS = (
    "For another format, such as GGUF, MLflow, spaCy or Keras, serve the model and give its URL "
    "with `protocol=`, or load it yourself and pass a function of a list of texts"
)


def files_at(name: str) -> list[Path]:
    """Return what a folder holds, or a file itself, or nothing for a name on the hub."""
    path = Path(os.path.expanduser(name))
    if os.path.isdir(path):
        return sorted(path.glob("*"))
    return [path] if os.path.isfile(path) else []


def check_transformers_folder(name: str) -> None:
    """Refuse a file, or a folder that transformers did not write. A hub name passes."""
    path = Path(os.path.expanduser(name))
    configs = ("config.json", ADAPTER_CONFIG)
    if os.path.isfile(path):
        raise ModelError(
            f"{name} is a file; give the model's folder, or a .skops file. {FOR_OTHER_FORMATS}."
        )
    if os.path.isdir(path) and not any((path / config).is_file() for config in configs):
        inside = sorted(found.parent for config in configs for found in path.glob(f"*/{config}"))
        if inside:
            remedy = f"a model in it, such as {inside[0]}"
        else:
            remedy = f"what save_pretrained wrote. {FOR_OTHER_FORMATS}"
        raise ModelError(f"The folder {name} has no config.json; give {remedy}.")


def onnx_graphs(name: str) -> list[Path]:
    """Return the ONNX files at a path, which exporters may put in a folder onnx below it."""
    below = sorted(Path(os.path.expanduser(name)).glob("onnx/*"))
    return [file for file in (*files_at(name), *below) if file.suffix == ".onnx"]
