"""What a pass of a network is reckoned to take, from its size and its device alone."""

from typing import Any

import torch

from chunkwise.text.document import Document

_OPERATIONS_A_SECOND = {"cpu": 7e10, "mps": 1e12}
_OPERATIONS_A_SECOND_ON_GPU = 1e13
_CHARACTERS_A_TOKEN = 4.5
_SECONDS_BESIDES = 1e-4  # for hiding chunks and making batches


def seconds_a_pass(module: Any, document: Document) -> float:
    """Each token meets each weight once, but for the embeddings, which are looked up."""
    layers = (part for part in module.modules() if not isinstance(part, torch.nn.Embedding))
    weights = sum(weight.numel() for part in layers for weight in part.parameters(recurse=False))
    tokens = sum(part.end - part.start for part in document.parts) / _CHARACTERS_A_TOKEN
    speed = _OPERATIONS_A_SECOND.get(module.device.type, _OPERATIONS_A_SECOND_ON_GPU)
    return float(_SECONDS_BESIDES + 2 * weights * tokens / speed)
