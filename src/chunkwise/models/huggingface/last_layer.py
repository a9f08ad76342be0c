"""The layouts of BERT-like classifiers, and a shortcut through their last layer.

Their head reads only the first position, so the last layer is computed for that one alone. One
query needs no keys or values either: q · (W x) = (Wᵀ q) · x, and Σ p (W x) = W (Σ p x). So the
layer costs next to nothing, which saves a sixth of a six-layer model.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import torch

from chunkwise.errors import describe
from chunkwise.models.huggingface.anatomy import is_stock, replacing_forward
from chunkwise.models.masker import Declined


class Layout(NamedTuple):
    """Where a BERT-like architecture keeps the parts that the shortcut computes with."""

    classifier: str  # the name of its class for sequence classification
    layers: str  # the path from the encoder to its list of layers
    projections: tuple[str, ...]  # the paths in a layer to its query, key and value
    # From a layer, its attention's result and its input, to its output.
    after_attention: Callable[[Any, Any, Any], Any]


def _after_bert_attention(layer: Any, attended: Any, given: Any) -> Any:
    return layer.feed_forward_chunk(layer.attention.output(attended, given))


def _after_distilbert_attention(layer: Any, attended: Any, given: Any) -> Any:
    mixed = layer.sa_layer_norm(layer.attention.out_lin(attended) + given)
    return layer.output_layer_norm(layer.ffn(mixed) + mixed)


_ROBERTA = Layout(
    "RobertaForSequenceClassification",
    "encoder.layer",
    tuple(f"attention.self.{name}" for name in ("query", "key", "value")),
    _after_bert_attention,
)
_LAYOUTS = {  # by the configuration's model_type
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA._replace(classifier="XLMRobertaForSequenceClassification"),
    "electra": _ROBERTA._replace(classifier="ElectraForSequenceClassification"),
    "bert": _ROBERTA._replace(classifier="BertForSequenceClassification"),
    "distilbert": Layout(
        "DistilBertForSequenceClassification",
        "transformer.layer",
        tuple(f"attention.{name}_lin" for name in "qkv"),
        _after_distilbert_attention,
    ),
}


def layout_of(module: Any) -> Layout:
    """Raise ``Declined`` for any architecture but a BERT-like encoder."""
    config = module.config
    if config.model_type not in _LAYOUTS:
        raise Declined(f"the architecture {config.model_type} is not one of {', '.join(_LAYOUTS)}")
    if getattr(config, "is_decoder", False):
        raise Declined("the network is configured as a decoder")
    return _LAYOUTS[config.model_type]


class LastLayer:
    """A BERT-like classifier's last layer, computed for the first position alone."""

    def __init__(self, module: Any) -> None:
        layout = layout_of(module)
        self._layer = attrgetter(layout.layers)(module.base_model)[-1]
        self._projections = attrgetter(*layout.projections)(self._layer)
        self._after_attention = partial(layout.after_attention, self._layer)
        self._heads = module.config.num_attention_heads

    @classmethod
    def checked(cls, module: Any, is_rounded: bool = False) -> "LastLayer":
        """Raise ``Declined`` unless this is a stock model, whose own last layer gives the same."""
        if not is_stock(module) or type(module).__name__ != layout_of(module).classifier:
            raise Declined(f"{type(module).__name__} is not a stock BERT-like classifier")
        parts = list(module.modules())[1:]
        if any("forward" in vars(part) or part._forward_hooks for part in parts):
            raise Declined("a layer of the network has a hook or a patched forward")
        try:
            last_layer = cls(module)
            agrees = last_layer._agrees(module, is_rounded)
        except Exception as error:  # such as a release of transformers with another layout
            raise Declined(f"its trial failed ({describe(error)})") from error
        if not agrees:
            raise Declined("in a trial it differed from the network's own last layer")
        return last_layer

    def in_place(self, mask: torch.Tensor) -> AbstractContextManager[None]:
        """Inside the block, the network runs this in place of its own last layer."""
        return replacing_forward(self._layer, lambda hidden, *_, **__: self.first(hidden, mask))

    def first(self, hidden: torch.Tensor, mask: torch.Tensor) -> Any:
        """Return the first position's output: (rows, tokens, width) to (rows, 1, width).

        ``mask`` (rows, tokens) has 0 for padding, and otherwise 1.
        """
        query, key, value = self._projections
        rows, _, width = hidden.shape
        by_head = (self._heads, width // self._heads, width)
        asked = query(hidden[:, 0]).view(rows, *by_head[:2]) * by_head[1] ** -0.5
        # The keys' bias adds the same to every score, which the softmax ignores.
        scores = torch.einsum("rhd,hdw->rhw", asked, key.weight.view(by_head)) @ hidden.mT
        weights = (scores + mask[:, None].to(scores.dtype).log()).softmax(dim=-1)
        attended = torch.einsum("rhw,hdw->rhd", weights @ hidden, value.weight.view(by_head))
        return self._after_attention((attended.flatten(1) + value.bias)[:, None], hidden[:, :1])

    @torch.no_grad()
    def _agrees(self, module: Any, is_rounded: bool) -> bool:
        if any(type(part) is not torch.nn.Linear for part in self._projections):
            return False
        shape, noise = (1, 5, module.config.hidden_size), torch.Generator().manual_seed(0)
        hidden = torch.randn(shape, generator=noise).to(module.device, module.dtype)
        plain, short = self._layer(hidden)[:, :1], self.first(hidden, hidden.new_ones(1, 5))
        rounding = 3e-2 if is_rounded else 1e-4
        return bool((plain - short).norm() <= rounding * plain.norm())
