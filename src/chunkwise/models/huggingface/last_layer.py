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

# The layers, and in one: the query, key and value, and what follows attention.
_BERT = (
    "encoder.layer",
    attrgetter("attention.self.query", "attention.self.key", "attention.self.value"),
    lambda layer, attended, first: layer.feed_forward_chunk(
        layer.attention.output(attended, first)
    ),
)
_DISTILBERT = (
    "transformer.layer",
    attrgetter("attention.q_lin", "attention.k_lin", "attention.v_lin"),
    lambda layer, attended, first: layer.output_layer_norm(
        layer.ffn(mixed := layer.sa_layer_norm(layer.attention.out_lin(attended) + first)) + mixed
    ),
)
_LAYOUTS: dict[str, tuple[str, Callable[..., Any], Callable[..., Any]]] = {
    "BertForSequenceClassification": _BERT,
    "DistilBertForSequenceClassification": _DISTILBERT,
    "ElectraForSequenceClassification": _BERT,
    "RobertaForSequenceClassification": _BERT,
    "XLMRobertaForSequenceClassification": _BERT,
}


class LastLayer:
    def __init__(self, module: Any) -> None:
        layers, projections, rest = _LAYOUTS[type(module).__name__]
        self._layer = attrgetter(layers)(module.base_model)[-1]
        self._projections = projections(self._layer)
        self._rest = partial(rest, self._layer)
        self._heads = module.config.num_attention_heads

    @classmethod
    def of(cls, module: Any) -> "LastLayer | None":
        """Return None unless this is a stock model whose own last layer agrees."""
        parts = list(module.modules())
        is_stock = type(module).__module__.startswith("transformers.")
        is_altered = any("forward" in vars(part) or part._forward_hooks for part in parts[1:])
        if not is_stock or is_altered or getattr(module.config, "is_decoder", False):
            return None
        try:
            short = cls(module)
            return short if short._agrees(module) else None
        except Exception:  # another architecture, or a release that lays this one out otherwise
            return None

    @contextmanager
    def in_place(self, attention_mask: torch.Tensor) -> Iterator[None]:
        with answering(self._layer, lambda hidden, *_, **__: self.first(hidden, attention_mask)):
            yield

    def first(self, hidden: torch.Tensor, counts: torch.Tensor) -> Any:
        """Take (rows, tokens, width) to (rows, 1, width). A token counts so many times, or none."""
        query, key, value = self._projections
        rows, _, width = hidden.shape
        by_head = (self._heads, width // self._heads, width)
        asked = query(hidden[:, 0]).view(rows, *by_head[:2]) * by_head[1] ** -0.5
        # The keys' bias adds the same to every score, which the softmax ignores.
        scores = torch.einsum("rhd,hdw->rhw", asked, key.weight.view(by_head)) @ hidden.mT
        weights = (scores + counts[:, None].to(scores.dtype).log()).softmax(dim=-1)
        attended = torch.einsum("rhw,hdw->rhd", weights @ hidden, value.weight.view(by_head))
        return self._rest((attended.flatten(1) + value.bias)[:, None], hidden[:, :1])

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
def answering(part: torch.nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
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
