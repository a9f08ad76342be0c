"""Choosing a device, the way each kind is fed, and the signs that one is out of memory."""

from dataclasses import dataclass
from math import inf
from typing import Any

import torch

from chunkwise.errors import ModelError

# CUDA's allocator has an exception of its own. Its driver, cuBLAS and MPS raise RuntimeError.
_OUT_OF_MEMORY = (
    "CUDA error: out of memory",
    "CUBLAS_STATUS_ALLOC_FAILED",
    "MPS backend out of memory",
    "Invalid buffer size",  # of MPS: more than its largest buffer
)


@dataclass(frozen=True)
class Policy:
    """How passes are sized on one kind of device."""

    tokens: int  # in a pass, padding included
    stretch: float  # the largest ratio of a pass's longest row to its shortest
    padding: float  # the most padding tokens in a pass
    tries_padding: bool  # pad architectures not known to ignore padding, and check the result
    prompt_padding: int  # the most for one prompt; each token costs a vocabulary-long row of logits
    lanes: int  # how many documents, and how many windows of each, are worked on at once


# Larger batches fall out of the cache and run slower. These run near the cores' peak, so int8
# weights (which move the logits) and a process for each core gain nothing. Nor do lanes, since the
# passes and the arithmetic need the same cores.
ON_CPU = Policy(1024, 1.1, inf, tries_padding=False, prompt_padding=16, lanes=1)
# A pass has a fixed cost, which is worth some padding to save.
ON_GPU = Policy(16384, inf, 2048, tries_padding=True, prompt_padding=64, lanes=8)


def policy_for(device: torch.device) -> Policy:
    return ON_CPU if device.type == "cpu" else ON_GPU


def choose_device(name: str | None) -> torch.device:
    if name is None:
        gpu = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else None
        return torch.device(gpu or "cpu")
    try:
        return torch.empty(0, device=name).device
    except Exception as error:
        raise ModelError(
            f'The device {name!r} is not available here; use `device="cpu"`, or leave it out to '
            "take a GPU if there is one."
        ) from error


def moved(module: Any, device: torch.device) -> Any:
    try:
        return module.to(device)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise ModelError(
            f"The model does not fit in the memory of {device}. Free some, or use "
            '`dtype="bfloat16"` or `device="cpu"`.'
        ) from error


def is_out_of_memory(error: BaseException | None) -> bool:
    if isinstance(error, ModelError):
        return is_out_of_memory(error.__cause__)
    is_said = isinstance(error, RuntimeError) and any(sign in str(error) for sign in _OUT_OF_MEMORY)
    return is_said or isinstance(error, torch.OutOfMemoryError)
