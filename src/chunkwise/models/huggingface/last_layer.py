"""Where the head reads only the first position, the last layer is computed for that one alone.

One query needs no keys or values either: q · (W x) = (Wᵀ q) · x, and Σ p (W x) = W (Σ p x). So
the layer costs next to nothing, which saves a sixth of a six-layer model.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from threading import get_ident
from typing import Any

import torch

from chunkwise.errors import describe
from chunkwise.models.huggingface.anatomy import is_stock, layout_of
from chunkwise.models.shortcuts import Declined


class LastLayer:
    """A BERT-like classifier's last layer, computed for the first position alone."""

    def __init__(self, module: Any) -> None:
        layout = layout_of(module)
        self._layer = attrgetter(layout.layers)(module.base_model)[-1]
        self._projections = attrgetter(*layout.linear[:3])(self._layer)
        self._after_attention = partial(layout.after_attention, self._layer)
        self._heads = module.config.num_attention_heads

    @classmethod
    def checked(cls, module: Any) -> "LastLayer":
        """Raise ``Declined`` unless this is a stock model, whose own last layer gives the same."""
        if not is_stock(module) or type(module).__name__ != layout_of(module).classifier:
            raise Declined(f"{type(module).__name__} is not a stock BERT-like classifier")
        parts = list(module.modules())[1:]
        if any("forward" in vars(part) or part._forward_hooks for part in parts):
            raise Declined("a layer of the network has a hook or a patched forward")
        try:
            last_layer = cls(module)
            agrees = last_layer._agrees(module)
        except Exception as error:  # such as a release of transformers with another layout
            raise Declined(f"its trial failed ({describe(error)})") from error
        if not agrees:
            raise Declined("in a trial it differed from the network's own last layer")
        return last_layer

    @contextmanager
    def in_place(self, attention_mask: torch.Tensor) -> Iterator[None]:
        """Inside the block, the network runs this in place of its own last layer."""
        with replacing_forward(
            self._layer, lambda hidden, *_, **__: self.first(hidden, attention_mask)
        ):
            yield

    def first(self, hidden: torch.Tensor, counts: torch.Tensor) -> Any:
        """Return the first position's output: (rows, tokens, width) to (rows, 1, width).

        ``counts`` (rows, tokens) says how many tokens each one stands for; padding has 0.
        """
        query, key, value = self._projections
        rows, _, width = hidden.shape
        by_head = (self._heads, width // self._heads, width)
        asked = query(hidden[:, 0]).view(rows, *by_head[:2]) * by_head[1] ** -0.5
        # The keys' bias adds the same to every score, which the softmax ignores.
        scores = torch.einsum("rhd,hdw->rhw", asked, key.weight.view(by_head)) @ hidden.mT
        weights = (scores + counts[:, None].to(scores.dtype).log()).softmax(dim=-1)
        attended = torch.einsum("rhw,hdw->rhd", weights @ hidden, value.weight.view(by_head))
        return self._after_attention((attended.flatten(1) + value.bias)[:, None], hidden[:, :1])

    @torch.no_grad()
    def _agrees(self, module: Any) -> bool:
        if any(type(part) is not torch.nn.Linear for part in self._projections):
            return False
        shape, noise = (1, 5, module.config.hidden_size), torch.Generator().manual_seed(0)
        hidden = torch.randn(shape, generator=noise).to(module.device, module.dtype)
        plain, short = self._layer(hidden)[:, :1], self.first(hidden, hidden.new_ones(1, 5))
        rounding = 1e-4 if torch.finfo(module.dtype).bits >= 32 else 3e-2
        return bool((plain - short).norm() <= rounding * plain.norm())


@contextmanager
def replacing_forward(part: torch.nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    """Inside the block, a part of a network runs another function instead of its own.

    Only on this thread: on another, its owner may be using the same model in production.
    """
    own, plain, thread = vars(part).get("forward"), part.forward, get_ident()
    vars(part)["forward"] = lambda *given, **named: (forward if get_ident() == thread else plain)(
        *given, **named
    )
    try:
        yield
    finally:
        del vars(part)["forward"]
        vars(part).update({"forward": own} if own else {})
