"""The paper's classifier: an encoder, mean pooling, 512 ReLU units and a classification layer.

Its folder is the encoder as ``save_pretrained`` writes it, with the head in a file beside it.
"""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers.utils import cached_file

from chunkwise.errors import ModelError, check_format

FORMAT_VERSION = 1
_VERSION_KEY = "chunkwise_format_version"  # in config.json
_HEAD_FILE = "head.safetensors"
_UNITS = 512


class PooledClassifier(torch.nn.Module):
    """The model that ``chunkwise train`` makes, with the interface of a transformers one."""

    def __init__(self, encoder: Any, head: torch.nn.Module) -> None:
        super().__init__()
        self.base_model, self.head, self.config = encoder, head, encoder.config

    @property
    def device(self) -> Any:
        return self.base_model.device

    @property
    def dtype(self) -> Any:
        return self.base_model.dtype

    def get_input_embeddings(self) -> Any:
        return self.base_model.get_input_embeddings()

    def forward(self, **inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"logits": self.head(mean_pooled(self.base_model, inputs))}

    def save(self, folder: Path) -> None:
        setattr(self.config, _VERSION_KEY, FORMAT_VERSION)
        self.base_model.save_pretrained(folder)
        save_file(self.head.state_dict(), folder / _HEAD_FILE)

    @classmethod
    def load(
        cls, encoder: Any, source: str, revision: str | None, offline: bool
    ) -> "PooledClassifier":
        config = encoder.config
        check_format(source, getattr(config, _VERSION_KEY), FORMAT_VERSION, ModelError)
        head = new_head(config.hidden_size, len(config.id2label), seed=0)
        path = cached_file(source, _HEAD_FILE, revision=revision, local_files_only=offline)
        head.load_state_dict(load_file(path))
        return cls(encoder, head.to(encoder.dtype)).eval()


def is_pooled(config: Any) -> bool:
    return hasattr(config, _VERSION_KEY)


def new_head(width: int, classes: int, seed: int) -> torch.nn.Module:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        linear = torch.nn.Linear
        return torch.nn.Sequential(linear(width, _UNITS), torch.nn.ReLU(), linear(_UNITS, classes))


def mean_pooled(encoder: Any, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
    """Average over the tokens that are not padding: (texts, width)."""
    hidden: torch.Tensor = encoder(**inputs)[0]
    weights = inputs["attention_mask"][..., None].to(hidden.dtype)
    return (hidden * (weights / weights.sum(dim=1, keepdim=True))).sum(dim=1)
