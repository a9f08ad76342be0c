"""Faster matrix multiplication, where the hardware has a better route than torch's default."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

# oneDNN compiles and keeps a kernel for each shape, so rows come in multiples of this.
ROWS_A_STEP = 16
_FEWEST_WEIGHTS = 100_000  # a smaller product does not pay for the call


def low_precision(device: torch.device) -> torch.dtype | None:
    """Return a type in which this device multiplies faster than in float32, if there is one."""
    if device.type == "cuda":
        generation, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if generation >= 8 else torch.float16 if generation == 7 else None
    return torch.bfloat16 if _prefers_onednn(device, torch.bfloat16) else None


def matmul_mode_for(module: torch.nn.Module) -> Callable[[], AbstractContextManager[object]]:
    """Return a context manager in which a network gives its usual answers, perhaps sooner."""
    layers = (part for part in module.modules() if type(part) is torch.nn.Linear)
    is_large = any(layer.in_features * layer.out_features >= _FEWEST_WEIGHTS for layer in layers)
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


class FastLinear:
    """A linear layer in a chosen precision. It copies the weights only if it rounds them."""

    def __init__(self, layer: torch.nn.Linear, dtype: torch.dtype, then_gelu: bool = False) -> None:
        self._weight, self._bias = layer.weight.detach().to(dtype), layer.bias.detach().to(dtype)
        self.dtype = dtype
        self._is_onednn, self._then_gelu = _prefers_onednn(layer.weight.device, dtype), then_gelu
        if self._is_onednn and dtype != layer.weight.dtype:
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, 1024)

    def __call__(self, rows: torch.Tensor) -> torch.Tensor:
        rows = rows.to(self.dtype)
        if self._is_onednn:
            return _by_onednn(rows, self._weight, self._bias, self._then_gelu)
        found = functional.linear(rows, self._weight, self._bias)
        return functional.gelu(found) if self._then_gelu else found


class OneDnnMatmuls(TorchFunctionMode):
    """A context in which this thread's large float32 linear layers are run by oneDNN."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is functional.linear and not kwargs and _suits_onednn(*args):
            rows, weight, bias = args[0], args[1], args[2] if len(args) > 2 else None
            flat = rows.flatten(0, -2)
            count, spare = len(flat), -len(flat) % ROWS_A_STEP
            flat = functional.pad(flat, (0, 0, 0, spare)) if spare else flat
            return _by_onednn(flat, weight, bias)[:count].reshape(*rows.shape[:-1], -1)
        return func(*args, **(kwargs or {}))


def _suits_onednn(rows: torch.Tensor, weight: torch.Tensor, _bias: object = None) -> bool:
    return (
        type(weight) in (torch.Tensor, torch.nn.Parameter)
        and weight.layout == torch.strided
        and rows.dtype == weight.dtype == torch.float32
        and _prefers_onednn(weight.device, weight.dtype)
        and weight.ndim == 2
        and weight.numel() >= _FEWEST_WEIGHTS
        and rows.shape[:-1].numel() >= ROWS_A_STEP
        and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
    )


def _by_onednn(
    rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, then_gelu: bool = False
) -> torch.Tensor:
    # torch has no public way to send one float32 layer to oneDNN, or to fuse GELU into it.
    then: tuple[str, list[float], str] = ("gelu", [], "none") if then_gelu else ("none", [], "")
    found: torch.Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, *then)
    return found
