"""Draft passes: a cheaper, approximate forward pass of a BERT-like classifier.

A draft may be *rounded*, so that its matrix products are in half precision. It may be *thinned*: in
a run of hidden tokens a few stand for the rest, by adding the logarithm of their count to their
attention scores. Sequences are *packed* end to end, with no padding between them. The model's
weights are only read, and nothing in it is changed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.models.huggingface.anatomy import dtype_name, first_position, is_altered
from chunkwise.models.huggingface.device import ROWS_A_STEP, FastLinear, low_precision
from chunkwise.models.huggingface.heads import Readout
from chunkwise.models.huggingface.last_layer import LastLayer, layout_of
from chunkwise.models.huggingface.masker import logits_of_inputs
from chunkwise.models.huggingface.network import Network, as_floats
from chunkwise.models.huggingface.pooled import PooledClassifier
from chunkwise.models.huggingface.tokenization import Tokens
from chunkwise.models.masker import BatchCounter, Declined, Draft, Masked
from chunkwise.models.outputs import Outputs

_AT_EACH_END = 2  # tokens of a hidden run, kept because words attend most to their neighbours
_ONE_IN = 4  # 1 in 8 would save a further 7% of the tokens, for nearly twice the error
_ERROR_OF_THINNING = 0.025  # that it usually adds to DistilBERT's values, relative to their size
_COST_OF_ROUNDED = 0.55
_FIXED_COST = 8  # of a sequence, in tokens
# Thinning pays for its checks only if it leaves at most this share of a typical coalition's tokens.
_MOST_LEFT = 0.85


@dataclass(frozen=True, eq=False)
class Thinned:
    """A sequence in which only some of the tokens are computed."""

    tokens: Tokens  # all of them
    places: Indices  # of those that are computed
    counts: Indices  # how many each of those stands for

    def columns(self) -> Indices:
        """Return the ids, places and types of the tokens that are computed: (3, tokens)."""
        ids, types = self.tokens.ids, self.tokens.types
        sides = np.zeros_like(self.places) if types is None else types[self.places]
        return np.array([ids[self.places], self.places, sides])

    def as_bytes(self) -> bytes:
        return self.columns().tobytes() + self.counts.tobytes()


def thinned(tokens: Tokens, hidden: Masks | None = None) -> Thinned:
    """Keep the ends of each hidden run, and one token from each even part of the rest."""
    counts = np.ones(len(tokens.ids), np.intp)
    edges = np.flatnonzero([] if hidden is None else np.diff(hidden, prepend=False, append=False))
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        if (inner := end - start - 2 * _AT_EACH_END) > 1:
            shares = -(-inner // _ONE_IN)
            cuts = start + _AT_EACH_END + np.arange(shares + 1) * inner // shares
            counts[cuts[0] : cuts[-1]] = 0
            counts[(cuts[:-1] + cuts[1:]) // 2] = np.diff(cuts)
    [places] = counts.nonzero()
    return Thinned(tokens, places, counts[places])


def tokens_left(stays: Masks) -> Indices:
    """Count what ``thinned`` leaves of each row of (sequences, tokens)."""
    places = np.arange(stays.shape[1], dtype=np.int32)
    # Each hidden token's place in its run, from 1. One in so many past the ends adds a share.
    in_run = places - np.maximum.accumulate(np.where(stays, places, -1), axis=1)
    inner = in_run - 2 * _AT_EACH_END
    left: Indices = ((inner <= 0) | (inner % _ONE_IN == 1)).sum(axis=1)
    return left


def check_packable(module: Any) -> None:
    """Raise ``Declined`` unless every layer of a network does what ``PackedPass`` does."""
    layout = layout_of(module)
    if getattr(module.config, layout.activation) != "gelu":
        raise Declined("the network's activation is not GELU")
    if is_altered(module):
        raise Declined("the network has a hook or a patched forward")
    if type(module) is not PooledClassifier:
        LastLayer.checked(module, is_rounded=torch.finfo(module.dtype).bits < 32)
    layers = attrgetter(layout.layers)(module.base_model)
    linear = [part for layer in layers for part in attrgetter(*layout.linear)(layer)]
    if any(type(part) is not torch.nn.Linear for part in linear):
        raise Declined("some of the network's linear layers are quantized or adapted")
    if any(weight.device != module.device for weight in module.parameters()):
        raise Declined("the network is spread over several devices")


class PackedPass:
    """The forward pass of a BERT-like classifier, over thinned sequences.

    Matrix products are in ``dtype``. The residual sums and the head are in the model's own type.
    """

    def __init__(self, module: Any, dtype: torch.dtype) -> None:
        self._module, self._heads = module, module.config.num_attention_heads
        layout = layout_of(module)
        self._classify: Callable[[Any, torch.Tensor], torch.Tensor] = layout.head
        layers = list(attrgetter(layout.layers)(module.base_model))
        self.pads_attention = module.device.type != "cpu"  # where that costs less than a loop
        self._last = None if isinstance(module, PooledClassifier) else LastLayer(module)
        self._layers = [
            (
                [
                    FastLinear(part, dtype, then_gelu=at == 4)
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
                attended = attended[self._padded(np.flatnonzero(counts))]
            hidden = first(hidden + out(attended))
            hidden = second(hidden + down(up(hidden)))

        logits: torch.Tensor
        if self._last is None:
            shares = (weights / weights.sum(dim=1, keepdim=True)).to(hidden.dtype)
            logits = module.head((shares[:, None] @ hidden[in_rows])[:, 0])
        else:
            logits = self._classify(module, self._last.first(hidden[in_rows], weights))
        return logits

    def _embedded(self, batch: Sequence[Thinned]) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the distinct tokens' embeddings, and which of them each token of the batch is."""
        encoder = self._module.base_model
        tokens, index = np.unique(
            np.concatenate([each.columns() for each in batch], axis=1), axis=1, return_inverse=True
        )
        ids, places, types = self._padded(tokens)
        places = places + first_position(self._module)
        has_types = hasattr(encoder.embeddings, "token_type_embeddings")
        sides = {"token_type_ids": types[None]} if has_types else {}
        [found] = encoder.embeddings(input_ids=ids[None], position_ids=places[None], **sides)
        if widen := getattr(encoder, "embeddings_project", None):  # ELECTRA's
            found = widen(found)
        return found, self._padded(index.ravel())

    def _padded(self, index: NDArray[np.integer]) -> torch.Tensor:
        """Repeat the last entry up to a round length, so that oneDNN can reuse its kernels."""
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


class Drafter:
    """The runner of a network's draft passes.

    It keeps rounded copies of the weights, so a new one is made each time the network is borrowed:
    its owner may have trained it in between.
    """

    def __init__(self, network: Network, may_round: bool) -> None:
        self._network, self._may_round = network, may_round
        self._passes: dict[torch.dtype, PackedPass] = {}

    @cached_property
    def obstacle(self) -> str | None:
        """Why the network has no draft pass, if it has none."""
        try:
            check_packable(self._network.module)
        except Declined as declined:
            return str(declined)
        return None

    @cached_property
    def rounding(self) -> str | None:
        """The name of the type in which drafts multiply, if it is coarser than the model's."""
        module = self._network.module
        may_round = self._may_round and module.dtype == torch.float32
        dtype = low_precision(module.device) if may_round else None
        return dtype_name(dtype) if dtype else None

    def logits(self, sequences: Sequence[Thinned], counter: BatchCounter) -> Floats:
        lengths, found = [len(each.places) for each in sequences], dict[int, Floats]()
        run = partial(self._batch, sequences)
        for rows, logits in self._network.in_passes(run, lengths, counter):
            found.update(zip(rows, logits, strict=True))
        return np.array([found[row] for row in range(len(sequences))])

    def _batch(self, sequences: Sequence[Thinned], rows: list[int]) -> Floats:
        batch = [sequences[row] for row in rows]
        if self.rounding:
            logits = as_floats(self._pass(getattr(torch, self.rounding)).logits(batch))
            if np.isfinite(logits).all():  # float16 can overflow
                return logits
        return as_floats(self._pass(self._network.module.dtype).logits(batch))

    def _pass(self, dtype: torch.dtype) -> PackedPass:
        if dtype not in self._passes:
            self._passes[dtype] = PackedPass(self._network.module, dtype)
        return self._passes[dtype]


def thinned_draft(
    drafter: Drafter,
    readout: Readout,
    owned: list[tuple[Tokens, Indices]],
    hidden: Callable[[Tokens, Masks], Tokens],
    spans: int,
) -> Draft:
    """Return one document's thinned draft, or raise ``Declined``.

    Args:
        owned: Each sequence, with the span that each of its tokens belongs to, or -1.
        hidden: Puts a filler in place of those tokens of a sequence that do not stay.
        spans: How many spans there are.
    """
    if drafter.obstacle:
        raise Declined(drafter.obstacle)
    of_whole = _COST_OF_ROUNDED if drafter.rounding else 1.0

    def stays(masks: Masks, owner: Indices) -> Masks:
        return np.pad(masks, ((0, 0), (0, 1)), constant_values=True)[:, owner]

    def costs(masks: Masks) -> Floats:
        each = [tokens_left(stays(masks, owner)) + _FIXED_COST for _, owner in owned]
        whole = sum(len(owner) + _FIXED_COST for _, owner in owned)
        return np.asarray(of_whole * np.sum(each, axis=0) / whole, np.float64)

    def score(inputs: list[list[Thinned]], counter: BatchCounter) -> Outputs:
        return readout.outputs(logits_of_inputs(drafter.logits, inputs, counter))

    def hide(masks: Masks) -> Masked:
        def sequence(tokens: Tokens, staying: Masks) -> Thinned:
            return thinned(hidden(tokens, staying), ~staying)

        def as_bytes(sequences: list[Thinned]) -> bytes:
            # The prefix keeps a draft apart from the model's own score, in every cache.
            return f"draft {drafter.rounding}".encode() + b"".join(map(Thinned.as_bytes, sequences))

        inputs = ([sequence(it, stays(kept[None], at)[0]) for it, at in owned] for kept in masks)
        return Masked(inputs, as_bytes, score)

    of_every_size = np.random.default_rng(0).random((33, spans)) < np.linspace(0, 1, 33)[:, None]
    if costs(of_every_size).mean() > _MOST_LEFT * of_whole:
        raise Declined("thinning would save too little")
    rounded = f" in {drafter.rounding}" if drafter.rounding else ""
    name = f"draft passes{rounded} with runs of hidden tokens thinned"
    return Draft(name, _ERROR_OF_THINNING, hide, costs)
