"""The draft pass of a BERT-like classifier: sequences end to end, with no padding between them.

A token may stand for several: the logarithm of their count is added to its attention scores.
The model's weights are only read, and nothing in it is changed.
"""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from chunkwise.models.huggingface.anatomy import is_altered
from chunkwise.models.huggingface.last_layer import LastLayer
from chunkwise.models.huggingface.pooled import PooledClassifier
from chunkwise.models.huggingface.products import ROWS_A_STEP, Product
from chunkwise.models.huggingface.thinning import Thinned


class _Layout(NamedTuple):
    layers: str
    linear: tuple[str, ...]  # query, key, value, attention's output, and the feed-forward's two
    norms: tuple[str, str]
    activation: str  # its name in the configuration


_BERT = _Layout(
    "encoder.layer",
    (
        *(f"attention.self.{name}" for name in ("query", "key", "value")),
        *(f"{name}.dense" for name in ("attention.output", "intermediate", "output")),
    ),
    ("attention.output.LayerNorm", "output.LayerNorm"),
    "hidden_act",
)
_DISTILBERT = _Layout(
    "transformer.layer",
    (*(f"attention.{name}_lin" for name in ("q", "k", "v", "out")), "ffn.lin1", "ffn.lin2"),
    ("sa_layer_norm", "output_layer_norm"),
    "activation",
)
_LAYOUTS = dict.fromkeys(("bert", "electra", "roberta", "xlm-roberta"), _BERT)
_LAYOUTS["distilbert"] = _DISTILBERT
# From the last layer's first position, (rows, 1, width), to logits. Others have only a classifier.
_HEADS: dict[str, Callable[[Any, torch.Tensor], torch.Tensor]] = {
    "bert": lambda module, first: module.classifier(module.bert.pooler(first)),
    "distilbert": lambda module, it: module.classifier(module.pre_classifier(it[:, 0]).relu()),
}


def can_pack(module: Any) -> bool:
    """Say whether this is a stock model, whose every layer does what the pass here does."""
    config, layout = module.config, _LAYOUTS.get(module.config.model_type)
    is_stock = type(module).__module__.startswith("transformers.")
    if layout is None or not (is_stock or type(module) is PooledClassifier):
        return False
    if getattr(config, layout.activation) != "gelu" or getattr(config, "is_decoder", False):
        return False
    if is_altered(module) or (is_stock and LastLayer.of(module) is None):
        return False
    layers = attrgetter(layout.layers)(module.base_model)
    linear = [part for layer in layers for part in attrgetter(*layout.linear)(layer)]
    return all(type(part) is torch.nn.Linear for part in linear) and all(
        weight.device == module.device for weight in module.parameters()
    )


class PackedPass:
    """Products are in ``dtype``; the sums between layers, and the head, are in the model's own."""

    def __init__(self, module: Any, dtype: torch.dtype) -> None:
        self._module, self._heads = module, module.config.num_attention_heads
        layout = _LAYOUTS[module.config.model_type]
        layers = list(attrgetter(layout.layers)(module.base_model))
        self.pads_attention = module.device.type != "cpu"  # where that costs less than a loop
        self._last = None if isinstance(module, PooledClassifier) else LastLayer(module)
        self._layers = [
            (
                [
                    Product(part, dtype, then_gelu=at == 4)
                    for at, part in enumerate(attrgetter(*layout.linear)(layer))
                ],
                attrgetter(*layout.norms)(layer),
            )
            for layer in (layers[:-1] if self._last else layers)
        ]

    @torch.no_grad()
    def logits(self, batch: Sequence[Thinned]) -> torch.Tensor:
        module, device = self._module, self._module.device
        lengths = np.array([len(each.places) for each in batch])
        starts = lengths.cumsum() - lengths
        counts = np.zeros((len(batch), lengths.max()), np.float32)
        for line, each in zip(counts, batch, strict=True):
            line[: len(each.counts)] = each.counts
        # Both are (rows, longest). Past its end a row repeats its last token, with a count of 0.
        weights = torch.from_numpy(counts).to(device)
        at = starts[:, None] + np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
        in_rows, bias = torch.from_numpy(at).to(device), weights.log()

        distinct, copies = self._embedded(batch)
        hidden = distinct[copies]
        for depth, ((*projections, out, up, down), (first, second)) in enumerate(self._layers):
            # Before any attention, a token is the same in every sequence that has it in its place.
            inputs = (hidden if depth else distinct).to(out.dtype)
            found = [each(inputs) if depth else each(inputs)[copies] for each in projections]
            if not self.pads_attention:
                attended = torch.zeros_like(found[0])
                for row, (start, length) in enumerate(zip(starts, lengths, strict=True)):
                    own = [each[None, start : start + length] for each in found]
                    attended[start : start + length] = self._attend(own, bias[[row], :length])[0]
            else:
                attended = self._attend([each[in_rows] for each in found], bias).flatten(0, 1)
                attended = attended[self._filled(np.flatnonzero(counts))]
            hidden = first(hidden + out(attended))
            hidden = second(hidden + down(up(hidden)))

        logits: torch.Tensor
        if self._last is None:
            shares = (weights / weights.sum(dim=1, keepdim=True)).to(hidden.dtype)
            logits = module.head((shares[:, None] @ hidden[in_rows])[:, 0])
        else:
            head = _HEADS.get(module.config.model_type)
            summary = self._last.first(hidden[in_rows], weights)
            logits = head(module, summary) if head else module.classifier(summary)
        return logits

    def _embedded(self, batch: Sequence[Thinned]) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the distinct tokens' embeddings, and which of them each token of the batch is."""
        encoder = self._module.base_model
        tokens, index = np.unique(
            np.concatenate([each.columns() for each in batch], axis=1), axis=1, return_inverse=True
        )
        ids, places, types = self._filled(tokens)
        reserved = encoder.embeddings.position_embeddings.padding_idx
        places = places + (0 if reserved is None else reserved + 1)  # as RoBERTa counts
        has_types = hasattr(encoder.embeddings, "token_type_embeddings")
        sides = {"token_type_ids": types[None]} if has_types else {}
        [found] = encoder.embeddings(input_ids=ids[None], position_ids=places[None], **sides)
        if widen := getattr(encoder, "embeddings_project", None):  # ELECTRA's
            found = widen(found)
        return found, self._filled(index.ravel())

    def _filled(self, index: NDArray[np.integer]) -> torch.Tensor:
        """Repeat the last entry, up to a length that the products have a kernel for."""
        spare = [(0, 0)] * (index.ndim - 1) + [(0, -index.shape[-1] % (2 * ROWS_A_STEP))]
        filled = np.pad(index, spare, mode="edge")
        return torch.from_numpy(filled).to(self._module.device)

    def _attend(self, projected: list[torch.Tensor], bias: torch.Tensor) -> torch.Tensor:
        """Take queries, keys and values of (rows, tokens, width) to that shape."""
        by_head = (*projected[0].shape[:2], self._heads, -1)
        query, key, value = (it.reshape(by_head).transpose(1, 2) for it in projected)
        mask = bias[:, None, None].to(query.dtype)
        found = functional.scaled_dot_product_attention(query, key, value, mask)
        return found.transpose(1, 2).flatten(2)
