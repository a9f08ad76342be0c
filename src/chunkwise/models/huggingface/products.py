"""A network's matrix products, sooner: rounded if allowed, and without masked ones."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from chunkwise.models.huggingface.anatomy import input_device, is_dispatched
from chunkwise.models.huggingface.device import matmul_mode_for, onednn_linear, rounded_copy

MOST_BYTES_COPIED = 2**31  # of rounded weights. The rest are rounded again in each pass
_QUERIES_A_BLOCK = 128
_MOST_KEYS_UNFUSED = 1024  # plain products hold every pair's weight in memory
_KEYS_A_STEP = 32  # oneDNN compiles and keeps a kernel for each shape
# Among a product's arguments. GPT-2's layers use the second.
_PLACE_OF_WEIGHT: dict[object, int] = {functional.linear: 1, torch.addmm: 2}
_Block = tuple[int, slice, slice]  # a row, some of its queries, and the keys that they see


class Products:
    """The arithmetic of a network's passes. Its own weights are never changed.

    With a ``dtype``, products are rounded to that type. The residual stream and the logits are not.
    ``reorders`` keeps the rounded weights in oneDNN's own order, which saves a fifth of
    DistilBERT's passes, and adds an eighth to a small language model's.
    """

    def __init__(
        self, module: Any, dtype: torch.dtype | None = None, reorders: bool = False
    ) -> None:
        self.dtype, self._module, self._reorders = dtype, module, reorders
        self._matmul_mode = matmul_mode_for(module)
        self._is_offloaded = is_dispatched(module)  # so its weights are made anew for each pass
        # By a weight's identity and use: that weight, its state when it was rounded, and the copy.
        self._copies: dict[object, tuple[torch.Tensor, tuple[int, int], torch.Tensor]] = {}

    @contextmanager
    def in_use(self) -> Iterator[None]:
        device = input_device(self._module).type
        rounding = torch.autocast(device, self.dtype) if self.dtype else nullcontext()
        is_needed = self.dtype or device == "cpu"
        mode = _Mode(self, _head_of(self._module)) if is_needed else nullcontext()
        with torch.no_grad(), rounding, self._matmul_mode(), mode:
            yield

    def rounded(self, weight: torch.Tensor, is_linear: bool = False) -> torch.Tensor:
        """Return a kept copy of a weight, or the weight itself for autocast to round."""
        is_lasting = type(weight) is torch.nn.Parameter and not weight.is_inference()
        # A GPU rounds quickly, and has no memory to spare.
        if not self.dtype or self._is_offloaded or not (is_lasting and weight.is_cpu):
            return weight
        is_linear &= self._reorders
        state, kept = (
            (weight.data_ptr(), weight._version),
            self._copies.get(key := (id(weight), is_linear)),
        )
        if kept is None or kept[1] != state:
            held = sum(each.nbytes // 2 for each, _, _ in self._copies.values())
            if kept is None and held + weight.nbytes // 2 > MOST_BYTES_COPIED:
                return weight
            kept = self._copies[key] = weight, state, rounded_copy(weight, self.dtype, is_linear)
        return kept[2]


def _head_of(module: Any) -> torch.Tensor | None:
    """Return the weight that gives a language model's logits, or a classifier's."""
    head = getattr(module, "get_output_embeddings", lambda: None)()
    if head is None:
        labels = module.config.num_labels
        layers = [part for part in module.modules() if isinstance(part, torch.nn.Linear)]
        head = next((it for it in reversed(layers) if it.out_features == labels), None)
    return getattr(head, "weight", None)


class _Mode(TorchFunctionMode):
    """One pass, on this thread alone."""

    def __init__(self, products: Products, head: torch.Tensor | None) -> None:
        super().__init__()
        self._products, self._head = products, head
        self._blocks: dict[int, tuple[torch.Tensor, list[_Block]]] = {}  # by the mask's identity

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.scaled_dot_product_attention and _is_masked(args, kwargs):
            return self._attention(*args, mask=kwargs["attn_mask"], scale=kwargs.get("scale"))
        if func is functional.scaled_dot_product_attention and _sees_all(args, kwargs):
            return attention(args[0], args[1], args[2], None, kwargs.get("scale"))
        if self._products.dtype and not kwargs:
            at = _PLACE_OF_WEIGHT.get(func)
            if at and args[at] is self._head:
                # At 30, bfloat16 moves in steps of an eighth. Even at 4 scores would tie, and the
                # estimator would take the game for one that moves in steps.
                with torch.autocast(args[0].device.type, enabled=False):
                    return func(args[0].float(), *args[1:])
            if at:
                weight = self._products.rounded(args[at], is_linear=func is functional.linear)
                args = *args[:at], weight, *args[at + 1 :]
                func = onednn_linear if weight.is_mkldnn else func
        return func(*args, **kwargs)

    def _attention(
        self, *states: torch.Tensor, mask: torch.Tensor, scale: float | None
    ) -> torch.Tensor:
        queries, keys, values = states
        if id(mask) not in self._blocks:
            self._blocks[id(mask)] = mask, list(_blocks_of(mask))
        dtype = self._products.dtype or values.dtype
        found = values.new_empty((*queries.shape[:3], values.shape[3]), dtype=dtype)
        for row, asking, seen in self._blocks[id(mask)][1]:
            one = slice(row, row + 1)
            found[one, :, asking] = attention(
                queries[one, :, asking],
                keys[one, :, seen],
                values[one, :, seen],
                mask[one, :, asking, seen],
                scale,
            )
        return found


def attention(
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    mask: torch.Tensor | None,
    scale: float | None,
) -> torch.Tensor:
    """Attend. Each of the first three is (rows, heads, tokens, size), and the mask is additive."""
    if queries.is_cpu and torch.is_autocast_enabled("cpu"):
        # The fused kernel is no quicker in bfloat16, and plain products are twice as quick.
        weights = (queries * (scale or queries.shape[-1] ** -0.5)) @ keys.mT
        weights = weights if mask is None else weights.add_(mask.to(weights.dtype))
        return weights.softmax(-1) @ values
    return functional.scaled_dot_product_attention(queries, keys, values, mask, scale=scale)


def _sees_all(args: Any, kwargs: dict[str, Any]) -> bool:
    """Say whether this is an encoder's attention, with no padding, over a short text."""
    has_more = any(value for name, value in kwargs.items() if name not in ("attn_mask", "scale"))
    if kwargs.get("attn_mask") is not None or has_more or len(args) != 3:
        return False
    return bool(args[0].shape == args[1].shape and args[0].shape[-2] <= _MOST_KEYS_UNFUSED)


def _is_masked(args: Any, kwargs: dict[str, Any]) -> bool:
    """Say whether this is attention on the CPU, under one additive mask for all heads."""
    mask = kwargs.get("attn_mask")
    has_more = any(value for name, value in kwargs.items() if name not in ("attn_mask", "scale"))
    if mask is None or has_more or len(args) != 3 or not (mask.is_cpu and mask.is_floating_point()):
        return False
    queries, keys, _ = args
    shape = len(queries), 1, queries.shape[-2], keys.shape[-2]
    return bool(mask.shape == shape and queries.shape[:2] == keys.shape[:2])


def _blocks_of(mask: torch.Tensor) -> Iterator[_Block]:
    """Cut attention into blocks, without the keys at either end that a block does not see."""
    sees = mask[:, 0] > torch.finfo(mask.dtype).min / 2
    rows, queries, keys = sees.shape
    for row in range(rows):
        for start in range(0, queries, _QUERIES_A_BLOCK):
            asking = slice(start, start + _QUERIES_A_BLOCK)
            seen = sees[row, asking].any(dim=0).nonzero()[:, 0].tolist() or [0, keys - 1]
            stop = seen[-1] + 1
            yield row, asking, slice(max(seen[0] - (seen[0] - stop) % _KEYS_A_STEP, 0), stop)
