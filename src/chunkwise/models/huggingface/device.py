"""Devices: choosing one, sizing its passes, running out of its memory, and its fastest matmul."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from math import inf
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from chunkwise.errors import ModelError, describe

# CUDA's allocator has an exception of its own. Its driver, cuBLAS and MPS raise RuntimeError.
_OUT_OF_MEMORY = (
    "CUDA error: out of memory",
    "CUBLAS_STATUS_ALLOC_FAILED",
    "MPS backend out of memory",
    "Invalid buffer size",  # of MPS: more than its largest buffer
)
# oneDNN compiles and keeps a kernel for each shape, so rows come in multiples of this.
ROWS_A_STEP = 16
# A layer of this many weights pays for the call. A narrow one does so only in a long pass.
_FEWEST_WEIGHTS, _FEWEST_IF_NARROW, _FEWEST_MULTIPLICATIONS = 100_000, 2**14, 2**24
_USUAL_WIDTH = 512


@dataclass(frozen=True)
class Policy:
    """How passes are sized on one kind of device."""

    tokens: int  # in a pass, padding included
    stretch: float  # the largest ratio of a pass's longest row to its shortest
    padding: float  # the most padding tokens in a pass
    tries_padding: bool  # pad architectures not known to ignore padding, and check the result
    prompt_padding: int  # the most for one prompt; each token costs a vocabulary-long row of logits
    lanes: int  # how many documents, and how many windows of each, are worked on at once
    most_tokens: int  # in a narrow classifier's pass

    def tokens_for(self, width: int | None) -> int:
        """A narrow network fits more tokens in the cache, and needs them to repay its Python."""
        scaled = self.tokens * _USUAL_WIDTH // (width or _USUAL_WIDTH)
        return max(self.tokens, min(scaled, self.most_tokens))


# Larger batches fall out of the cache and run slower. These run near the cores' peak, so int8
# weights (which move the logits) and a process for each core gain nothing. Nor do lanes, since the
# passes and the arithmetic need the same cores.
ON_CPU = Policy(1024, 1.1, inf, tries_padding=False, prompt_padding=16, lanes=1, most_tokens=4096)
# A pass has a fixed cost, which is worth some padding to save.
ON_GPU = Policy(16384, inf, 2048, tries_padding=True, prompt_padding=64, lanes=8, most_tokens=16384)


def policy_for(device: torch.device) -> Policy:
    return ON_CPU if device.type == "cpu" else ON_GPU


def choose_device(name: str | None) -> torch.device:
    if name is None:
        if torch.cuda.is_available():
            return torch.device("cuda")
        return torch.device("mps" if torch.mps.is_available() else "cpu")
    kind = "mps" if torch.mps.is_available() else "cuda"
    try:
        return torch.empty(0, device=f"{kind}:{name}" if name.isdigit() else name).device
    except Exception as error:
        raise ModelError(
            f"The device {name!r} is not available here ({describe(error)}); use "
            '`device="cpu"`, or leave it out to take a GPU if there is one.'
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
    if isinstance(error, torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in _OUT_OF_MEMORY)


def float32_rounding(device: torch.device) -> torch.dtype | None:
    """Return the type as coarse as this device's float32 products, if they are coarser.

    TF32 has float16's digits. Several settings and variables turn it on, and only some devices
    obey them, so this multiplies two numbers that each coarser type would round to 1.
    """
    rows = torch.ones(64, 256, dtype=torch.float32, device=device)
    rows[0], rows[1] = 1 + 2**-9, 1 + 2**-12
    found = functional.linear(rows, torch.eye(256, dtype=torch.float32, device=device))
    coarse, fine = found[:2, 0].tolist()
    return torch.bfloat16 if coarse == 1 else torch.float16 if fine == 1 else None


def low_precision(device: torch.device) -> torch.dtype | None:
    """Return a type in which this device multiplies faster than in float32, if there is one."""
    if device.type == "cuda":
        generation, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if generation >= 8 else torch.float16 if generation == 7 else None
    return torch.bfloat16 if _prefers_onednn(device, torch.bfloat16) else None


def matmul_mode_for(module: torch.nn.Module) -> Callable[[], AbstractContextManager[object]]:
    """Return a context manager in which a network gives its usual answers, perhaps sooner."""
    layers = (part for part in module.modules() if type(part) is torch.nn.Linear)
    is_large = any(layer.in_features * layer.out_features >= _FEWEST_IF_NARROW for layer in layers)
    return OneDnnMatmuls if is_large and _is_amd_with_avx512() else nullcontext


def _prefers_onednn(device: torch.device, dtype: torch.dtype) -> bool:
    onednn: Any = torch.backends.mkldnn
    if device.type != "cpu" or not (onednn.is_available() and onednn.enabled):
        return False
    if dtype == torch.bfloat16:
        return bool(torch.cpu._is_avx512_bf16_supported())
    return dtype == torch.float32 and _is_amd_with_avx512()


@cache
def _is_amd_with_avx512() -> bool:
    """torch multiplies float32 with MKL, which is a third slower there than oneDNN."""
    listing = Path("/proc/cpuinfo")  # the oldest torch that we support cannot name the vendor
    is_amd = listing.exists() and b"AuthenticAMD" in listing.read_bytes()
    return is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512"


class OneDnnMatmuls(TorchFunctionMode):
    """A context in which this thread's large float32 linear layers are run by oneDNN."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is functional.linear and not kwargs and _suits_onednn(*args):
            return onednn_linear(*args)
        return func(*args, **(kwargs or {}))


def _suits_onednn(rows: torch.Tensor, weight: torch.Tensor, _bias: object = None) -> bool:
    return (
        type(weight) in (torch.Tensor, torch.nn.Parameter)
        and weight.layout == torch.strided
        and rows.dtype == weight.dtype == torch.float32
        and _prefers_onednn(weight.device, weight.dtype)
        and weight.ndim == 2
        and weight.numel() >= _FEWEST_IF_NARROW
        and rows.shape[:-1].numel() >= ROWS_A_STEP
        and (
            weight.numel() >= _FEWEST_WEIGHTS
            or rows.numel() * len(weight) >= _FEWEST_MULTIPLICATIONS
        )
        and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
    )


def rounded_copy(weight: torch.Tensor, dtype: torch.dtype, is_linear: bool) -> torch.Tensor:
    """Round a weight. A linear layer's may be in oneDNN's own order, for ``onednn_linear``."""
    copy = weight.detach().to(dtype)
    if is_linear and copy.ndim == 2 and _prefers_onednn(weight.device, dtype):
        copy = torch.ops.mkldnn._reorder_linear_weight(copy.contiguous(), ON_CPU.tokens)
    return copy


def onednn_linear(
    rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    flat = rows.reshape(-1, rows.shape[-1]).to(weight.dtype)
    count, spare = len(flat), -len(flat) % ROWS_A_STEP
    flat = functional.pad(flat, (0, 0, 0, spare)) if spare else flat
    bias = None if bias is None else bias.to(weight.dtype)
    # torch has no public way to send one layer to oneDNN.
    found: torch.Tensor = torch.ops.mkldnn._linear_pointwise(flat, weight, bias, "none", [], "")
    return found[:count].reshape(*rows.shape[:-1], -1)
